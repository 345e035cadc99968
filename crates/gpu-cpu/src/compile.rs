//! Turns a kernel into steps over a small set of reused slots.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;
use std::sync::atomic::AtomicU64;

use gpu_core::{Error, ErrorKind};
use gpu_ir::Target;
use gpu_ir::code::{Atomic, Barrier, Expression, Instruction, Kernel, Memory, Operand, Place, Register, Type};

use crate::access::{self, Access, Space};
use crate::analysis::{Analysis, crosses_lanes, id, operands};
use crate::machine::{Operation, Step};
use crate::mask::Mask;
use crate::races::{self, Touch};
use crate::registers::{Layout, Shape, Slot, truth};
use crate::{arithmetic, subgroup};

/// A value that holds throughout a launch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Input {
    Constant(Type, u64),
    Argument(Type, u32),
}

pub struct Program {
    name: String,
    pub body: Box<[Step]>,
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
    /// How long a workgroup took when it last ran: never zero.
    pub nanos_per_group: AtomicU64,
}

impl Program {
    pub fn failure(&self, what: String) -> Error {
        Error::new(ErrorKind::Driver, format!("kernel `{}` failed: {what}", self.name))
    }
}

/// Compiles a valid kernel. A strict program has extra steps that check it as it runs.
pub fn compile(kernel: &Kernel, target: &Target, strict: bool) -> Program {
    let analysis = Analysis::of(kernel);
    let lanes = kernel.workgroup_size as usize;
    let mut layout = Layout::new(lanes);
    let mut compiler = Compiler {
        kernel,
        analysis: &analysis,
        strict,
        target,
        subgroup_size: kernel.subgroup_size.unwrap_or(target.subgroup_size) as usize,
        everyone: Mask::first(lanes),
        local_id: layout.push(Shape::new(Type::U32, false)),
        group_id: layout.push(Shape::new(Type::U32, true)),
        // A slot that is reused earlier in a loop would not carry these into the next round.
        slots: (analysis.values.iter())
            .map(|value| value.escapes.then(|| layout.push(Shape::new(value.ty, !value.varying))))
            .collect(),
        layout,
        inputs: HashMap::new(),
        free: HashMap::new(),
        deaths: BinaryHeap::new(),
    };
    Program {
        name: kernel.name.clone(),
        body: compiler.block(0..analysis.nodes.len()),
        everyone: compiler.everyone,
        subgroup_size: compiler.subgroup_size,
        local_id: compiler.local_id,
        group_id: compiler.group_id,
        register_lines: compiler.layout.lines(),
        workgroup_bytes: kernel.workgroup_bytes() as usize,
        array_bytes: compiler.private_offset(kernel.private_arrays.len()),
        inputs: compiler.inputs.into_iter().collect(),
        strict,
        nanos_per_group: AtomicU64::new(u64::MAX),
    }
}

struct Compiler<'a> {
    kernel: &'a Kernel,
    analysis: &'a Analysis<'a>,
    strict: bool,
    target: &'a Target,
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
}

impl Compiler<'_> {
    fn block(&mut self, positions: Range<usize>) -> Box<[Step]> {
        let mut steps = Vec::new();
        let mut position = positions.start;
        while position < positions.end {
            if !self.analysis.is_dead(position) {
                self.free_slots(position);
                if self.strict {
                    steps.extend(self.check(self.analysis.nodes[position].instruction).map(Step::Run));
                }
                steps.extend(self.step(position));
            }
            position = self.analysis.nodes[position].end;
        }
        steps.into()
    }

    fn step(&mut self, position: usize) -> Option<Step> {
        let node = &self.analysis.nodes[position];
        Some(match *node.instruction {
            Instruction::Let(result, ref expression) => Step::Run(self.expression(result, expression)?),
            Instruction::Set(variable, value) => {
                let (from, to) = (self.operand(value), self.slot(self.analysis.variable(variable)));
                let ty = self.kernel.type_of(value);
                let partial = self.analysis.is_partial_set(position, variable);
                Step::Run(if partial { arithmetic::copy_active(ty, to, from) } else { arithmetic::copy(ty, to, from)? })
            }
            Instruction::Load { ref results, from, .. } => {
                let results: Vec<_> = results.iter().map(|&result| self.slot(id(result))).collect();
                Step::Run(access::load(self.access(from), &results))
            }
            Instruction::Store { ref values, to, .. } => {
                let values: Vec<_> = values.iter().map(|&value| self.operand(value)).collect();
                Step::Run(access::store(self.access(to), &values))
            }
            Instruction::Atomic { result, op, at, value } => {
                let expected = if let Atomic::CompareExchange(expected) = op { expected } else { value };
                let slots = [self.slot(id(result)), self.operand(value), self.operand(expected)];
                Step::Run(access::atomic(self.access(at), op, slots))
            }
            Instruction::Barrier(_) => return None,
            Instruction::Matrix(_) => unreachable!("matrix steps have been expanded"),
            Instruction::If { condition, .. } => Step::If {
                condition: self.operand(condition),
                then: self.block(position + 1..node.otherwise),
                otherwise: self.block(node.otherwise..node.end),
            },
            Instruction::Loop(_) => Step::Loop(self.block(position + 1..node.end)),
            Instruction::Break => Step::Break,
            Instruction::Return => Step::Return,
        })
    }

    /// What computes a register, unless its value is already in some slot.
    fn expression(&mut self, result: Register, expression: &Expression) -> Option<Operation> {
        let ty = self.kernel.registers[id(result)];
        self.slots[id(result)] = match *expression {
            Expression::Argument(position) => Some(self.input(Input::Argument(ty, position))),
            Expression::LocalId => Some(self.local_id),
            Expression::GroupId => Some(self.group_id),
            _ => None,
        };
        let out = self.slot(id(result));
        let operands = operands(expression);
        let from = operands.first().map_or(ty, |&first| self.kernel.type_of(first));
        let x: Vec<_> = operands.into_iter().map(|operand| self.operand(operand)).collect();
        if let Some(loose) = crate::loose::operation(self.target, expression, from, out, &x) {
            return Some(loose);
        }
        let width = self.subgroup_size;
        Some(match *expression {
            Expression::Argument(_) | Expression::LocalId | Expression::GroupId => return None,
            Expression::Get(variable) => arithmetic::copy(ty, out, self.slot(self.analysis.variable(variable)))?,
            Expression::Bitcast(_) => arithmetic::copy(ty, out, x[0])?,
            Expression::Unary(op, _) => arithmetic::unary(op, from, out, x[0]),
            Expression::Binary(op, ..) => arithmetic::binary(op, ty, out, x[0], x[1]),
            Expression::Compare(op, ..) => arithmetic::compare(op, from, out, x[0], x[1]),
            Expression::Fma(..) => arithmetic::fma(self.target.fused_fma, ty, out, [x[0], x[1], x[2]]),
            Expression::Select(..) => arithmetic::select(ty, out, [x[0], x[1], x[2]]),
            Expression::Convert(_) => arithmetic::convert(from, ty, out, x[0]),
            Expression::Shuffle(mode, ..) => subgroup::shuffle(mode, width, self.strict, [out, x[0], x[1]]),
            Expression::Ballot { word, .. } => subgroup::ballot(word, width, out, x[0]),
            Expression::SubgroupReduce(op, _) => subgroup::reduce(op, ty, width, out, x[0]),
            Expression::SubgroupScan(_) => subgroup::scan(ty, width, out, x[0]),
        })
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
            self.free.entry(self.shape(value)).or_default().extend(self.slots[value]);
        }
    }

    fn shape(&self, value: usize) -> Shape {
        let value = &self.analysis.values[value];
        Shape::new(value.ty, !value.varying)
    }
}

fn bytes(arrays: &[gpu_ir::code::Array]) -> usize {
    arrays.iter().map(|array| array.len as usize * array.ty.bytes() as usize).sum()
}
