//! What the compiler learns of a kernel: which values are needed, which are the same in all lanes, how long each
//! lives, and which can share a variable's storage.

use std::collections::HashMap;
use std::{iter, mem};

use gpu_ir::code::{Atomic, Expression, Instruction, Memory, Operand, Register, Type, Variable};

use crate::order::Order;
use crate::products::{Half, halves};

/// An instruction in the flattened kernel, where those nested in it come right after it.
pub struct Node<'a> {
    pub instruction: &'a Instruction,
    /// Where an `If`'s second branch starts.
    pub otherwise: usize,
    /// The position after it and all that is nested in it.
    pub end: usize,
    parent: Option<usize>,
    /// An `If` that lanes may take differently, or a `Loop` that they may leave at different times.
    divergent: bool,
}

/// A register or a variable.
#[derive(Clone)]
pub struct Value {
    pub ty: Type,
    /// Whether it may differ between the lanes that can read it.
    pub varying: bool,
    /// A variable that is used outside the block that first sets it, and so lives throughout.
    pub escapes: bool,
    /// The position from which its storage is free.
    pub dies: usize,
    /// The value whose storage it uses: itself, or a variable.
    pub home: usize,
    born: Option<usize>,
    needed: bool,
}

pub struct Analysis<'a> {
    pub nodes: Vec<Node<'a>>,
    /// The registers, then the variables.
    pub values: Vec<Value>,
    pub halves: HashMap<Register, Half>,
    first_variable: usize,
}

impl<'a> Analysis<'a> {
    pub fn of(order @ Order { kernel, .. }: Order<'a>) -> Self {
        let value =
            |(home, &ty)| Value { ty, varying: false, escapes: false, dies: 0, home, born: None, needed: false };
        let values = kernel.registers.iter().chain(&kernel.variables).enumerate().map(value).collect();
        let mut analysis =
            Self { nodes: Vec::new(), values, halves: halves(kernel), first_variable: kernel.registers.len() };
        analysis.flatten(order, &kernel.body, None);
        while analysis.spread_need() {}
        analysis.find_lifetimes();
        while analysis.spread_variation() {}
        analysis.read_variables_in_place();
        analysis.write_variables_in_place();
        analysis
    }

    pub fn variable(&self, variable: Variable) -> usize {
        self.first_variable + variable.0 as usize
    }

    /// Whether a value is kept in a variable's storage.
    pub fn is_in_variable(&self, value: usize) -> bool {
        self.values[value].home >= self.first_variable
    }

    pub fn is_dead(&self, position: usize) -> bool {
        match *self.nodes[position].instruction {
            Instruction::Let(register, _) => !self.values[id(register)].needed,
            Instruction::Set(variable, _) => !self.values[self.variable(variable)].needed,
            _ => false,
        }
    }

    /// Whether lanes that are inactive at a `Set` may read the variable later.
    pub fn is_partial_set(&self, position: usize, variable: Variable) -> bool {
        self.entered_since_birth(position, self.variable(variable)).any(|outer| self.nodes[outer].divergent)
    }

    fn flatten(&mut self, order: Order<'a>, block: &'a [Instruction], parent: Option<usize>) {
        for instruction in order.of(block) {
            let position = self.nodes.len();
            self.nodes.push(Node { instruction, otherwise: 0, end: 0, parent, divergent: false });
            match instruction {
                Instruction::If { then, otherwise, .. } => {
                    self.flatten(order, then, Some(position));
                    self.nodes[position].otherwise = self.nodes.len();
                    self.flatten(order, otherwise, Some(position));
                }
                Instruction::Loop(body) => self.flatten(order, body, Some(position)),
                _ => {}
            }
            self.nodes[position].end = self.nodes.len();
        }
    }

    /// The `If`s and `Loop`s around a position, innermost first.
    fn around(&self, position: usize) -> impl Iterator<Item = usize> {
        iter::successors(self.nodes[position].parent, |&outer| self.nodes[outer].parent)
    }

    fn entered_since_birth(&self, position: usize, value: usize) -> impl Iterator<Item = usize> {
        let born = self.values[value].born.unwrap_or(0);
        self.around(position).take_while(move |&outer| outer >= born)
    }

    fn is_loop(&self, position: usize) -> bool {
        matches!(self.nodes[position].instruction, Instruction::Loop(_))
    }

    fn end_of_block(&self, position: usize) -> usize {
        match self.nodes[position].parent.map(|parent| &self.nodes[parent]) {
            Some(parent) if position < parent.otherwise => parent.otherwise,
            Some(parent) => parent.end,
            None => self.nodes.len(),
        }
    }

    fn reads(&self, position: usize) -> Vec<usize> {
        match *self.nodes[position].instruction {
            Instruction::Let(_, Expression::Get(variable)) => vec![self.variable(variable)],
            Instruction::Let(result, _) if self.halves.contains_key(&result) => {
                registers_among(self.halves[&result].factors.into()).into_iter().map(id).collect()
            }
            ref instruction => registers_read(instruction).into_iter().map(id).collect(),
        }
    }

    fn writes(&self, position: usize) -> Vec<usize> {
        match *self.nodes[position].instruction {
            Instruction::Let(result, _) | Instruction::Atomic { result, .. } => vec![id(result)],
            Instruction::Set(variable, _) => vec![self.variable(variable)],
            Instruction::Load { ref results, .. } => results.iter().copied().map(id).collect(),
            _ => vec![],
        }
    }

    /// Marks what live instructions read, and says whether any of it is news.
    fn spread_need(&mut self) -> bool {
        let mut changed = false;
        for position in (0..self.nodes.len()).rev() {
            if !self.is_dead(position) {
                for value in self.reads(position) {
                    changed |= raise(&mut self.values[value].needed);
                }
            }
        }
        changed
    }

    fn find_lifetimes(&mut self) {
        for position in 0..self.nodes.len() {
            if !self.is_dead(position) {
                for value in [self.reads(position), self.writes(position)].concat() {
                    self.keep_alive(value, position);
                }
            }
        }
    }

    fn keep_alive(&mut self, value: usize, position: usize) {
        let born = *self.values[value].born.get_or_insert(position);
        if self.values[value].escapes || position >= self.end_of_block(born) {
            let value = &mut self.values[value];
            (value.escapes, value.born, value.dies) = (true, Some(0), usize::MAX);
            return;
        }
        // A loop's next round needs again what came from outside it.
        let outermost_loop = self.entered_since_birth(position, value).filter(|&outer| self.is_loop(outer)).last();
        let dies = outermost_loop.map_or(position + 1, |outer| self.nodes[outer].end);
        self.values[value].dies = self.values[value].dies.max(dies);
    }

    /// Marks what follows from the values and branches known to vary, and says whether any of it is news.
    fn spread_variation(&mut self) -> bool {
        let mut changed = false;
        for position in 0..self.nodes.len() {
            if self.is_dead(position) || !self.varies(position) {
                continue;
            }
            for value in self.writes(position) {
                changed |= raise(&mut self.values[value].varying);
            }
            let divergent = match self.nodes[position].instruction {
                Instruction::If { .. } => Some(position),
                Instruction::Break => self.around(position).find(|&outer| self.is_loop(outer)),
                _ => None,
            };
            changed |= divergent.is_some_and(|node| raise(&mut self.nodes[node].divergent));
        }
        changed
    }

    fn varies(&self, position: usize) -> bool {
        let by_nature = match *self.nodes[position].instruction {
            Instruction::Let(_, ref expression) => *expression == Expression::LocalId || crosses_lanes(expression),
            Instruction::Set(variable, _) => self.is_partial_set(position, variable),
            Instruction::Load { from, .. } => matches!(from.memory, Memory::Private(_)),
            Instruction::Atomic { .. } => true,
            Instruction::Break => {
                self.around(position).take_while(|&outer| !self.is_loop(outer)).any(|outer| self.nodes[outer].divergent)
            }
            _ => false,
        };
        by_nature || self.reads(position).into_iter().any(|value| self.values[value].varying)
    }

    /// Spares `Get` its copy where the variable keeps its value for as long as the register lives.
    fn read_variables_in_place(&mut self) {
        let mut next_set = vec![usize::MAX; self.values.len()];
        for position in (0..self.nodes.len()).rev() {
            match *self.nodes[position].instruction {
                Instruction::Set(variable, _) => next_set[self.variable(variable)] = position,
                Instruction::Let(register, Expression::Get(variable)) => {
                    let (variable, dies) = (self.variable(variable), self.values[id(register)].dies);
                    if dies <= next_set[variable] {
                        self.values[id(register)].home = variable;
                        self.values[variable].dies = self.values[variable].dies.max(dies);
                    }
                }
                _ => {}
            }
        }
    }

    /// Spares `Set` its copy where the value is computed just before it, for it alone.
    fn write_variables_in_place(&mut self) {
        for position in 1..self.nodes.len() {
            if let Instruction::Set(variable, Operand::Register(register)) = *self.nodes[position].instruction
                && let Instruction::Let(result, expression) = self.nodes[position - 1].instruction
                && *result == register
                && !operands(expression).is_empty()
                && !crosses_lanes(expression)
                && !self.is_dead(position)
                && !self.is_partial_set(position, variable)
                && self.values[id(register)].dies == position + 1
                && self.values[id(register)].varying == self.values[self.variable(variable)].varying
            {
                self.values[id(register)].home = self.variable(variable);
            }
        }
    }
}

/// A register's place in [`Analysis::values`].
pub fn id(register: Register) -> usize {
    register.0 as usize
}

/// Sets a flag, and says whether it was clear.
fn raise(flag: &mut bool) -> bool {
    !mem::replace(flag, true)
}

pub fn crosses_lanes(expression: &Expression) -> bool {
    use Expression::{Ballot, Shuffle, SubgroupReduce, SubgroupScan};
    matches!(expression, Shuffle(..) | Ballot { .. } | SubgroupReduce(..) | SubgroupScan(_))
}

/// What an instruction reads itself, apart from those nested in it.
pub fn registers_read(instruction: &Instruction) -> Vec<Register> {
    registers_among(match *instruction {
        Instruction::Let(_, ref expression) => operands(expression),
        Instruction::Set(_, value) | Instruction::If { condition: value, .. } => vec![value],
        Instruction::Load { from, .. } => vec![from.index],
        Instruction::Store { ref values, to, .. } => [&values[..], &[to.index]].concat(),
        Instruction::Atomic { op: Atomic::CompareExchange(old), at, value, .. } => vec![at.index, value, old],
        Instruction::Atomic { at, value, .. } => vec![at.index, value],
        Instruction::Barrier(_) | Instruction::Loop(_) | Instruction::Break | Instruction::Return => vec![],
        Instruction::Matrix(_) => unreachable!("matrix steps have been expanded"),
    })
}

fn registers_among(operands: Vec<Operand>) -> Vec<Register> {
    let register = |operand| if let Operand::Register(register) = operand { Some(register) } else { None };
    operands.into_iter().filter_map(register).collect()
}

pub fn operands(expression: &Expression) -> Vec<Operand> {
    use Expression::*;
    match *expression {
        Argument(_) | LocalId | GroupId | Get(_) => vec![],
        Unary(_, a)
        | Convert(a)
        | Bitcast(a)
        | Ballot { condition: a, .. }
        | SubgroupReduce(_, a)
        | SubgroupScan(a) => {
            vec![a]
        }
        Binary(_, a, b) | Compare(_, a, b) | Shuffle(_, a, b) => vec![a, b],
        Fma(a, b, c) | Select(a, b, c) => vec![a, b, c],
    }
}
