//! Turns a kernel into steps over a small set of reused slots.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::mem;
use std::ops::Range;
use std::sync::atomic::AtomicU64;

use fearless_simd::Level;
use gpu_core::{Error, ErrorKind};
use gpu_ir::Target;
use gpu_ir::code::{
    Atomic, Barrier, Binary, Expression, Instruction, Kernel, Memory, Operand, Place, Register, Type, Unary,
};

use crate::access::{Access, Space};
use crate::analysis::{Analysis, crosses_lanes, id, operands};
use crate::arithmetic::Output;
use crate::chain::{Chain, Chains, Kind, Link, Op, Use};
use crate::machine::{Operation, Step};
use crate::mask::Mask;
use crate::order::Order;
use crate::products::Half;
use crate::races::{self, Touch};
use crate::registers::{Layout, Shape, Slot, truth};
use crate::{arithmetic, atomic, loose, moves, subgroup};

/// A value that holds throughout a launch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Input {
    Constant(Type, u64),
    Argument(Type, u32),
}

pub struct Program {
    name: String,
    pub body: Box<[Step]>,
    pub chains: Chains,
    pub everyone: Mask,
    pub subgroup_size: usize,
    pub inputs: Vec<(Input, Slot)>,
    pub local_id: Slot,
    pub group_id: Slot,
    pub register_lines: usize,
    pub workgroup_bytes: usize,
    /// The workgroup arrays, then every lane's private ones.
    pub array_bytes: usize,
    pub strict: bool,
    pub level: Level,
    /// How long a workgroup took when it last ran: never zero.
    pub nanos_per_group: AtomicU64,
}

impl Program {
    pub fn failure(&self, what: String) -> Error {
        Error::new(ErrorKind::Driver, format!("kernel `{}` failed: {what}", self.name))
    }
}

/// Compiles a valid kernel. A strict program has extra steps that check it as it runs.
pub fn compile(kernel: &Kernel, target: &Target, strict: bool, level: Level) -> Program {
    let analysis = Analysis::of(Order { kernel, moves_loads: !strict });
    let lanes = kernel.workgroup_size as usize;
    let mut layout = Layout::new(lanes);
    let mut compiler = Compiler {
        kernel,
        analysis: &analysis,
        strict,
        target,
        level,
        subgroup_size: kernel.subgroup_size.unwrap_or(target.subgroup_size) as usize,
        everyone: Mask::first(lanes),
        local_id: layout.push(Shape::new(Type::U32, false)),
        group_id: layout.push(Shape::new(Type::U32, true)),
        activity: layout.push(Shape::new(Type::Bool, false)),
        // A slot that is reused earlier in a loop would not carry these into the next round.
        slots: (analysis.values.iter())
            .map(|value| value.escapes.then(|| layout.push(Shape::new(value.ty, !value.varying))))
            .collect(),
        layout,
        inputs: HashMap::new(),
        free: HashMap::new(),
        deaths: BinaryHeap::new(),
        retired: Vec::new(),
        steps: Vec::new(),
        uniform_links: Vec::new(),
        links: Vec::new(),
        chains: Vec::new(),
        knows_activity: false,
    };
    Program {
        name: kernel.name.clone(),
        body: compiler.block(0..analysis.nodes.len()),
        chains: Chains::new(&compiler.chains, level),
        everyone: compiler.everyone,
        subgroup_size: compiler.subgroup_size,
        local_id: compiler.local_id,
        group_id: compiler.group_id,
        register_lines: compiler.layout.lines(),
        workgroup_bytes: kernel.workgroup_bytes() as usize,
        array_bytes: compiler.private_offset(kernel.private_arrays.len()),
        inputs: compiler.inputs.into_iter().collect(),
        strict,
        level,
        nanos_per_group: AtomicU64::new(u64::MAX),
    }
}

struct Compiler<'a> {
    kernel: &'a Kernel,
    analysis: &'a Analysis<'a>,
    strict: bool,
    target: &'a Target,
    level: Level,
    subgroup_size: usize,
    everyone: Mask,
    local_id: Slot,
    group_id: Slot,
    layout: Layout,
    /// Each value's slot, once it has one.
    slots: Vec<Option<Slot>>,
    inputs: HashMap<Input, Slot>,
    /// The slots to reuse. The last one freed is the likeliest to be in cache.
    free: HashMap<Shape, Vec<Slot>>,
    /// When each value that holds a reusable slot gives it up.
    deaths: BinaryHeap<Reverse<(usize, usize)>>,
    /// The uniform values that have died, and that `links` may still read.
    retired: Vec<usize>,
    /// The block so far is these steps, then the uniform links, and then the others. So a uniform value is computed
    /// ahead of its place, and breaks no chain.
    steps: Vec<Step>,
    uniform_links: Vec<Link>,
    links: Vec<Link>,
    chains: Vec<Chain>,
    /// Whether each lane is active, and whether that is up to date.
    activity: Slot,
    knows_activity: bool,
}

impl Compiler<'_> {
    fn block(&mut self, positions: Range<usize>) -> Box<[Step]> {
        self.end_chains();
        let outer = mem::take(&mut self.steps);
        self.knows_activity = false;
        let mut position = positions.start;
        while position < positions.end {
            if !self.analysis.is_dead(position) {
                self.free_slots(position);
                if self.strict
                    && let Some(check) = self.check(self.analysis.nodes[position].instruction)
                {
                    self.push(Step::Run(check));
                }
                self.instruction(position);
            }
            position = self.analysis.nodes[position].end;
        }
        self.end_chains();
        self.knows_activity = false;
        mem::replace(&mut self.steps, outer).into()
    }

    fn instruction(&mut self, position: usize) {
        let node = &self.analysis.nodes[position];
        let step = match *node.instruction {
            Instruction::Let(result, ref expression) => return self.expression(position, result, expression),
            Instruction::Set(variable, value) => {
                let (from, to) = (self.source(position, value), self.analysis.variable(variable));
                return self.copy(from, to, self.analysis.is_partial_set(position, variable));
            }
            Instruction::Load { ref results, from, .. } => {
                let results: Vec<_> = results.iter().map(|&result| self.slot(id(result))).collect();
                Step::Run(moves::load(self.level, self.access(from), &results))
            }
            Instruction::Store { ref values, to, .. } => {
                let values: Vec<_> = values.iter().map(|&value| self.operand(value)).collect();
                Step::Run(moves::store(self.level, self.access(to), &values))
            }
            Instruction::Atomic { result, op, at, value } => {
                let expected = if let Atomic::CompareExchange(expected) = op { expected } else { value };
                let slots = [self.slot(id(result)), self.operand(value), self.operand(expected)];
                Step::Run(atomic::operation(self.level, self.access(at), op, slots))
            }
            Instruction::Barrier(_) => return,
            Instruction::Matrix(_) => unreachable!("matrix steps have been expanded"),
            Instruction::If { condition, .. } => Step::If {
                condition: self.operand(condition),
                then: self.block(position + 1..node.otherwise),
                otherwise: self.block(node.otherwise..node.end),
            },
            Instruction::Loop(_) => Step::Loop(self.block(position + 1..node.end)),
            Instruction::Break => Step::Break,
            Instruction::Return => Step::Return,
        };
        self.push(step);
    }

    fn expression(&mut self, position: usize, result: Register, expression: &Expression) {
        if let Some(&Half { is_high, factors }) = self.analysis.halves.get(&result) {
            let op = if is_high { Op::MulHigh } else { Op::Binary(Binary::Mul, Kind::Unsigned) };
            let sources = factors.map(|factor| self.source(position, factor));
            return self.link(op, sources.into(), id(result));
        }
        let (result, ty) = (id(result), self.kernel.registers[id(result)]);
        self.slots[result] = match *expression {
            Expression::Argument(position) => Some(self.input(Input::Argument(ty, position))),
            Expression::LocalId => Some(self.local_id),
            Expression::GroupId => Some(self.group_id),
            _ => None,
        };
        let out = Output { slot: self.slot(result), level: self.level };
        let operands = operands(expression);
        let typical = operands.get(usize::from(matches!(expression, Expression::Select(..))));
        let from = typical.map_or(ty, |&operand| self.kernel.type_of(operand));
        let sources: Vec<_> = operands.into_iter().map(|operand| self.source(position, operand)).collect();
        let x: Vec<_> = sources.iter().map(|source| source.slot).collect();
        if let Some(loose) = loose::operation(self.target, expression, from, out, &x) {
            return self.compute(result, loose);
        }
        if let Some(op) = Op::of(expression, from, self.target.fused_fma) {
            return self.link(op, sources, result);
        }
        if let Expression::Unary(op, _) = *expression
            && let Some((op, mask)) = as_bitwise(op).filter(|_| from.bytes() < 8)
        {
            let mask = self.source(position, Operand::Constant(Type::U32, mask.into()));
            return self.link(Op::Binary(op, Kind::Unsigned), vec![sources[0], mask], result);
        }
        let width = self.subgroup_size;
        let operation = match *expression {
            Expression::Argument(_) | Expression::LocalId | Expression::GroupId => return,
            Expression::Get(variable) => {
                let slot = self.slot(self.analysis.variable(variable));
                return self.copy(Use::new(slot, false), result, false);
            }
            Expression::Bitcast(_) => return self.copy(sources[0], result, false),
            Expression::Unary(op, _) => arithmetic::unary(op, from, out, x[0]),
            Expression::Binary(op, ..) => arithmetic::binary(op, ty, out, x[0], x[1]),
            Expression::Compare(op, ..) => arithmetic::compare(op, from, out, x[0], x[1]),
            Expression::Fma(..) => arithmetic::fma(self.target.fused_fma, ty, out, [x[0], x[1], x[2]]),
            Expression::Select(..) => arithmetic::select(out, [x[0], x[1], x[2]]),
            Expression::Convert(_) => arithmetic::convert(from, ty, out, x[0]),
            Expression::Shuffle(mode, _, selector) => {
                match Op::swap(mode, selector, width) {
                    Some(_) if x[0].is_uniform() => self.link(Op::Copy, vec![sources[0]], result),
                    Some(op) => self.link(op, vec![sources[0]], result),
                    None => self.compute(result, subgroup::shuffle(mode, width, out, x[0], x[1])),
                }
                if !self.strict {
                    return;
                }
                subgroup::spoil_shuffle(mode, width, out.slot, x[1])
            }
            Expression::Ballot { word, .. } => subgroup::ballot(word, width, out, x[0]),
            Expression::SubgroupReduce(op, _) => subgroup::reduce(op, ty, width, out.slot, x[0]),
            Expression::SubgroupScan(_) => subgroup::scan(ty, width, out.slot, x[0]),
        };
        self.compute(result, operation);
    }

    /// A partial copy leaves the inactive lanes as they are.
    fn copy(&mut self, from: Use, value: usize, is_partial: bool) {
        let out = Output { slot: self.slot(value), level: self.level };
        if from.slot == out.slot {
            return;
        }
        if is_partial && !mem::replace(&mut self.knows_activity, true) {
            // The same lanes are active for the links so far, so it can go ahead of them.
            self.steps.push(Step::Run(arithmetic::activity(Output { slot: self.activity, ..out })));
        }
        let [activity, old] = [self.activity, out.slot].map(|slot| Use::new(slot, false));
        match (self.shape(value).wide, is_partial) {
            (true, true) => self.compute(value, arithmetic::select(out, [activity.slot, from.slot, old.slot])),
            (true, false) => self.compute(value, arithmetic::copy(out, from.slot)),
            (false, true) => self.link(Op::Select, vec![activity, from, old], value),
            (false, false) => self.link(Op::Copy, vec![from], value),
        }
    }

    fn link(&mut self, op: Op, sources: Vec<Use>, value: usize) {
        let link = Link { op, sources, out: Use::new(self.slot(value), false) };
        if link.out.slot.is_uniform() {
            self.make_way_for(value);
            self.uniform_links.push(link);
        } else {
            self.links.push(link);
        }
    }

    /// Adds an operation that gives a value and does nothing else.
    fn compute(&mut self, value: usize, operation: Operation) {
        if self.slot(value).is_uniform() {
            self.make_way_for(value);
            self.end_chain(true);
            self.steps.push(Step::Run(operation));
        } else {
            self.push(Step::Run(operation));
        }
    }

    /// Makes sure that no link so far reads what a uniform value replaces.
    fn make_way_for(&mut self, value: usize) {
        if self.analysis.is_in_variable(value) && !self.links.is_empty() {
            self.end_chains();
        }
    }

    fn push(&mut self, step: Step) {
        self.end_chains();
        self.steps.push(step);
    }

    fn end_chain(&mut self, is_uniform: bool) {
        let links = mem::take(if is_uniform { &mut self.uniform_links } else { &mut self.links });
        if !links.is_empty() {
            self.steps.push(Step::Chain { number: self.chains.len(), is_uniform });
            self.chains.push(Chain::new(links));
        }
    }

    fn end_chains(&mut self) {
        self.end_chain(true);
        self.end_chain(false);
        for value in mem::take(&mut self.retired) {
            self.free_slot(value);
        }
    }

    fn source(&mut self, position: usize, operand: Operand) -> Use {
        let slot = self.operand(operand);
        let ends_here =
            |value| !self.analysis.is_in_variable(value) && self.analysis.values[value].dies == position + 1;
        // The links of the other chain come between uniform ones, and may have read it.
        let is_last_use =
            !slot.is_uniform() && matches!(operand, Operand::Register(register) if ends_here(id(register)));
        Use::new(slot, is_last_use)
    }

    /// What a strict program does before an instruction.
    fn check(&mut self, instruction: &Instruction) -> Option<Operation> {
        let whole = (!self.kernel.partial_subgroups).then_some(self.everyone);
        let (place, count, touch) = match *instruction {
            Instruction::Let(_, ref expression) if crosses_lanes(expression) => {
                return whole.map(|everyone| races::whole_subgroups(everyone, self.subgroup_size));
            }
            Instruction::Barrier(Barrier::Subgroup) => return Some(races::subgroup_barrier(whole, self.subgroup_size)),
            Instruction::Barrier(_) => return Some(races::workgroup_barrier(self.everyone)),
            Instruction::Load { ref results, from, .. } => (from, results.len(), Touch::Read),
            Instruction::Store { ref values, to, .. } => (to, values.len(), Touch::Write),
            Instruction::Atomic { at, .. } => (at, 1, Touch::Atomic),
            _ => return None,
        };
        matches!(place.memory, Memory::Workgroup(_)).then(|| races::watch(self.access(place), count, touch))
    }

    fn access(&mut self, place: Place) -> Access {
        let Kernel { buffers, workgroup_arrays, private_arrays, .. } = self.kernel;
        let space = match place.memory {
            Memory::Buffer(buffer) => Space::Buffer { buffer, written: buffers[buffer as usize].written },
            Memory::Workgroup(array) => {
                let (before, this) = (&workgroup_arrays[..array as usize], &workgroup_arrays[array as usize..][..1]);
                Space::Workgroup { array, offset: bytes(before), bytes: bytes(this) }
            }
            Memory::Private(array) => {
                let bytes = bytes(&private_arrays[array as usize..][..1]);
                Space::Private { array, offset: self.private_offset(array as usize), bytes }
            }
        };
        let wide_index = self.kernel.type_of(place.index).bytes() == 8;
        Access { space, unit: place.unit, index: self.operand(place.index), wide_index }
    }

    fn private_offset(&self, array: usize) -> usize {
        let Kernel { workgroup_arrays, private_arrays, workgroup_size, .. } = self.kernel;
        bytes(workgroup_arrays) + bytes(&private_arrays[..array]) * *workgroup_size as usize
    }

    fn operand(&mut self, operand: Operand) -> Slot {
        match operand {
            Operand::Register(register) => self.slot(id(register)),
            Operand::Constant(Type::Bool, bits) => self.input(Input::Constant(Type::U32, truth(bits != 0).into())),
            Operand::Constant(ty, bits) => self.input(Input::Constant(ty.unsigned(), bits)),
        }
    }

    fn input(&mut self, input: Input) -> Slot {
        let (Input::Constant(ty, _) | Input::Argument(ty, _)) = input;
        *self.inputs.entry(input).or_insert_with(|| self.layout.push(Shape::new(ty, true)))
    }

    fn slot(&mut self, value: usize) -> Slot {
        let home = self.analysis.values[value].home;
        let shape = self.shape(home);
        *self.slots[home].get_or_insert_with(|| {
            self.deaths.push(Reverse((self.analysis.values[home].dies, home)));
            self.free.entry(shape).or_default().pop().unwrap_or_else(|| self.layout.push(shape))
        })
    }

    fn free_slots(&mut self, position: usize) {
        while let Some(&Reverse((dies, value))) = self.deaths.peek()
            && dies <= position
        {
            self.deaths.pop();
            if self.shape(value).uniform { self.retired.push(value) } else { self.free_slot(value) }
        }
    }

    fn free_slot(&mut self, value: usize) {
        self.free.entry(self.shape(value)).or_default().extend(self.slots[value]);
    }

    fn shape(&self, value: usize) -> Shape {
        let value = &self.analysis.values[value];
        Shape::new(value.ty, !value.varying)
    }
}

/// An op on 32 bits as one with a mask.
fn as_bitwise(op: Unary) -> Option<(Binary, u32)> {
    match op {
        Unary::Not => Some((Binary::Xor, u32::MAX)),
        Unary::Neg => Some((Binary::Xor, 1 << 31)),
        Unary::Abs => Some((Binary::And, u32::MAX >> 1)),
        _ => None,
    }
}

fn bytes(arrays: &[gpu_ir::code::Array]) -> usize {
    arrays.iter().map(|array| array.len as usize * array.ty.bytes() as usize).sum()
}
