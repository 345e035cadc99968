//! Matrix steps as plain instructions, for a stand-in that has no matrix unit but is to run a GPU's very kernel.
//!
//! Which lane holds what is written out here from the vendors' manuals, apart from the layouts that kernels are built
//! with, so that each checks the other.

use std::borrow::Cow;
use std::collections::HashMap;

use super::factors::TF32_BITS;
use super::instruction::{Factor, Holding, MatrixStep, MatrixUnit, Role, Slot, SwizzledFactor};
use super::layout::{Axis, Layout};
use super::sums::add_plainly;
use super::tile::{Cells, Padding};
use super::{Any, turned};
use crate::builder::{BuildError, Opener, rebuild, with_builder};
use crate::code::{Expression, Instruction, Kernel, Memory, Operand, Place, Register, Type, Unit, Variable};
use crate::kind::Dyn;
use crate::node::{Node, Source};
use crate::{Array, Target, Value, Var, break_if, repeat_while, subgroup, when};

/// What a copy leaves in its place until it is awaited: NaN in every float type.
const NOT_YET: u64 = 0x7ffa_7ffa_7ffa_7ffa;

/// The kernel without [`Instruction::Matrix`].
///
/// # Errors
/// If it becomes too long, or is a pipeline.
pub fn expand_matrices<'a>(kernel: &'a Kernel, target: &Target) -> Result<Cow<'a, Kernel>, BuildError> {
    let (mut has_steps, mut copies) = (false, Vec::new());
    kernel.for_each_instruction(|instruction| {
        has_steps |= matches!(instruction, Instruction::Matrix(_));
        if let Instruction::Matrix(MatrixStep::StartCopy { to, .. }) = instruction {
            copies.push((to.memory, to.unit));
        }
    });
    if !has_steps {
        return Ok(Cow::Borrowed(kernel));
    }
    let expanded = rebuild(kernel, target, || {
        let slots = kernel.opaque_unit.map(|unit| Slots::new(unit, &kernel.slots));
        Expander { kernel, slots, copies: Copies::new(copies), gathered: HashMap::new() }.block(&kernel.body);
    });
    expanded.map(Cow::Owned)
}

struct Expander<'a> {
    kernel: &'a Kernel,
    slots: Option<Slots>,
    copies: Copies,
    /// For a factor's registers, all the terms of the lines that this lane's sums need.
    gathered: HashMap<(Role, Vec<Operand>), Vec<Vec<Any>>>,
}

impl Expander<'_> {
    fn block(&mut self, block: &[Instruction]) {
        for instruction in block {
            let (opener, blocks) = match instruction {
                Instruction::If { condition, then, otherwise } => (Opener::Then(*condition), vec![then, otherwise]),
                Instruction::Loop(body) => (Opener::Loop, vec![body]),
                Instruction::Matrix(step) => {
                    self.step(step);
                    continue;
                }
                _ => {
                    with_builder(|builder| builder.push(instruction.clone()));
                    continue;
                }
            };
            with_builder(|builder| builder.open(opener));
            for block in blocks {
                self.block(block);
                with_builder(|builder| builder.close());
            }
        }
    }

    fn value(&self, operand: Operand) -> Any {
        let source = match operand {
            Operand::Register(Register(id)) => {
                Source::Register { owner: with_builder(|builder| builder.owner).unwrap_or(0), id }
            }
            Operand::Constant(_, bits) => Source::Constant(bits),
        };
        Any::new(Node { ty: self.kernel.type_of(operand), source })
    }

    fn step(&mut self, step: &MatrixStep) {
        match *step {
            MatrixStep::MultiplyAdd { unit, ref left, ref right, ref sums, ref results } => {
                let (left, right) = (self.gather(unit, Role::Left, left), self.gather(unit, Role::Right, right));
                let row = |row: &[Operand]| row.iter().map(|&sum| self.value(sum)).collect();
                let mut sums: Vec<_> = sums.chunks(right.len()).map(row).collect();
                add_plainly(&mut sums, &left, &right);
                define(results, sums.concat());
            }
            MatrixStep::SharedMultiplyAdd { factor, ref left, right, ref sums, adds } => {
                let unit = MatrixUnit { factor, shape: [16, 8, 16], lanes: 32, holding: Holding::Nvidia };
                let (left, owner) =
                    (self.gather(unit, Role::Left, left), with_builder(|builder| builder.owner).unwrap_or(0));
                let sum = |&Variable(id): &Variable| {
                    Var::of(Any::new(Node { ty: Type::F32, source: Source::Variable { owner, id } }))
                };
                for (first, four) in (0u32..).step_by(8).zip(Vec::from_iter(sums.iter().map(sum)).chunks(4)) {
                    let before = |sum: &Var<Dyn>| if adds { sum.get() } else { Any::number(Type::F32, 0) };
                    let mut rows: Vec<Vec<_>> = four.chunks(2).map(|row| row.iter().map(before).collect()).collect();
                    let columns =
                        self.two_columns(factor, right, subgroup::lane() % 4 * 2 + first, left[0].len() as u32);
                    add_plainly(&mut rows, &left, &columns);
                    four.iter().zip(rows.concat()).for_each(|(sum, value)| sum.set(value));
                }
            }
            MatrixStep::LoadBlocks { ref results, row, transposed } => {
                let (array, start, lane) = (array(row), self.value(row.index).assume::<u32>(), subgroup::lane());
                let word = |row: Value<u32>, pair: Value<u32>| array.load(subgroup::shuffle(start, row) + pair);
                let half = |row| word(row, lane / 8) >> (lane / 4 % 2 * 16) & 0xffffu32;
                let block = |first: u32| match transposed {
                    false => word(lane / 4 + first, lane % 4),
                    true => half(lane % 4 * 2 + first) | half(lane % 4 * 2 + (first + 1)) << 16u32,
                };
                define(results, (0..).step_by(8).take(results.len()).map(block).collect());
            }
            MatrixStep::Pack { result, factor, low, high } => {
                let [low, high] = [low, high].map(|value| self.value(value).encode(factor.format()));
                define(&[result], vec![low | high << 16u32]);
            }
            MatrixStep::StartCopy { from, to, present } => {
                let (from_index, to_index) = (self.value(from.index), self.value(to.index));
                self.copies.start((from, from_index), (to, to_index.assume()), self.value(present).assume());
            }
            MatrixStep::GroupCopies => self.copies.groups.update(|groups| groups + 1),
            MatrixStep::AwaitCopies(in_flight) => self.copies.land(in_flight),
            MatrixStep::Pipeline(_) => _ = with_builder(|builder| builder.lacks("subgroups that wait for each other")),
            _ => {
                let slots = self.slots.as_ref().expect("the builder notes a kernel's opaque unit");
                slots.step(step, |place| array(place).skip(self.value(place.index).assume::<u32>()));
            }
        }
    }

    /// The terms of an even column and of the next.
    fn two_columns(&self, factor: Factor, right: SwizzledFactor, first: Value<u32>, terms: u32) -> Vec<Vec<Any>> {
        let start = self.value(right.start.index).assume::<u32>();
        let pair = |line: Value<u32>, element: Value<u32>| {
            let word = start + element / 64 * right.block_words + line * 32 + element % 64 / 2;
            terms_of(factor, array(right.start).load(word ^ (word / 32 % 8 * 4)), true)
        };
        if !right.along_terms {
            return turned(&(0..terms).map(|term| pair(term.into(), first)).collect::<Vec<_>>());
        }
        [first, first + 1]
            .map(|column| (0..terms).step_by(2).flat_map(|term| pair(column, term.into())).collect())
            .into()
    }

    fn gather(&mut self, unit: MatrixUnit, role: Role, registers: &[Operand]) -> Vec<Vec<Any>> {
        let key = (role, registers.to_vec());
        if let Some(lines) = self.gathered.get(&key).filter(|lines| lines[0][0].is_in_scope()) {
            return lines.clone();
        }
        let (lane, held): (_, Vec<_>) = (subgroup::lane(), registers.iter().map(|&each| self.value(each)).collect());
        let is_paired = unit.factor.format().bytes() == 2;
        let terms = |word: Any| terms_of(unit.factor, word, is_paired);
        let lines: Vec<Vec<Any>> = match (unit.holding, role) {
            // Four neighbouring lanes hold a line. A lane's sums are in the rows `lane / 4` and 8 below, and in the
            // columns `lane % 4 * 2` and the next.
            (Holding::Nvidia, _) => {
                let line = |words: Vec<Any>, first: Value<u32>| {
                    let spread = |word| (0..4).map(move |next: u32| subgroup::shuffle(word, first + next));
                    words.into_iter().flat_map(spread).flat_map(terms).collect()
                };
                let rows = unit.shape[0] as usize / 8;
                let row = |row| line(held.iter().copied().skip(row).step_by(rows).collect(), lane & !3);
                let column = |next: u32| line(held.clone(), (lane % 4 * 2 + next) * 4);
                if role == Role::Left { (0..rows).map(row).collect() } else { (0..2).map(column).collect() }
            }
            // A register is a row, whose terms run across the lanes. A lane's sums are the column that it holds.
            (_, Role::Left) => {
                let terms = |word| terms_of(unit.factor, word, unit.lanes < unit.shape[2]);
                let row = |&row: &Any| (0..unit.lanes).flat_map(|lane| terms(subgroup::shuffle(row, lane))).collect();
                held.iter().map(row).collect()
            }
            _ => vec![held.into_iter().flat_map(terms).collect()],
        };
        self.gathered.insert(key, lines.clone());
        lines
    }
}

fn terms_of(factor: Factor, word: Any, is_paired: bool) -> Vec<Any> {
    match factor {
        Factor::F64 => vec![word],
        Factor::Tf32 => vec![(word.bitcast_to(Type::U32) & TF32_BITS).bitcast_to(Type::F32)],
        _ if is_paired => vec![(word & 0xffffu32).decode(factor.format()), (word >> 16u32).decode(factor.format())],
        _ => vec![(word & 0xffffu32).decode(factor.format())],
    }
}

fn define(registers: &[Register], values: Vec<Any>) {
    with_builder(|builder| {
        for (&register, value) in registers.iter().zip(values) {
            let (value, always) = (builder.operand(value.node), Operand::Constant(Type::Bool, 1));
            builder.push(Instruction::Let(register, Expression::Select(always, value, value)));
        }
    });
}

fn array(place: Place) -> Array<Dyn> {
    Array::over(place.memory, place.unit.register())
}

/// Opaque fragments as variables. They are dealt out unlike the elements of sums, so that a missing barrier is a race.
struct Slots {
    unit: MatrixUnit,
    layout: Layout,
    variables: Vec<(Role, Vec<Vec<Var<Dyn>>>)>,
}

impl Slots {
    fn new(unit: MatrixUnit, roles: &[Role]) -> Self {
        let ([m, n, k], across) = (unit.shape, (1 << (unit.lanes.ilog2() / 2)).max(unit.lanes / unit.shape[0]));
        let columns = Axis { spacing: 1, lanes: across, run: 1 };
        let layout =
            Layout::with_all_terms(unit.shape, Axis { spacing: across, lanes: unit.lanes / across, run: 1 }, columns);
        let (rows, columns) = (m / layout.rows.lanes, n / across);
        let variables = roles.iter().map(|&role| {
            let [lines, each] = match role {
                Role::Left => [rows, k],
                Role::Right => [columns, k],
                Role::Sums => [rows, columns],
            };
            (role, (0..lines).map(|_| (0..each).map(|_| Var::new(Any::number(Type::F32, 0))).collect()).collect())
        });
        Self { unit, layout, variables: variables.collect() }
    }

    fn get(&self, Slot(slot): Slot) -> Vec<Vec<Any>> {
        self.variables[slot as usize].1.iter().map(|line| line.iter().map(|each| each.get()).collect()).collect()
    }

    fn set(&self, Slot(slot): Slot, values: impl IntoIterator<Item = Any>) {
        self.variables[slot as usize].1.iter().flatten().zip(values).for_each(|(each, value)| each.set(value));
    }

    fn step(&self, step: &MatrixStep, array_at: impl Fn(Place) -> Array<Dyn>) {
        let (Layout { rows, columns, left_terms: terms, .. }, unit) = (self.layout, self.unit);
        let sums_at = |place, pitch| {
            let padding = Padding { per_cell: 1, pitch, skew: 0 };
            Cells::new(array_at(place).bitcast_to(Type::F32), padding, unit.size_of(Role::Sums))
        };
        match *step {
            MatrixStep::Clear(sums) => self.set(sums, std::iter::repeat(Any::number(Type::F32, 0))),
            MatrixStep::Load { to, from, pitch, by_columns } => {
                let role = self.variables[to.0 as usize].0;
                let (mut axes, mut size) = match role {
                    Role::Sums => return self.set(to, sums_at(from, pitch).read([rows, columns]).concat()),
                    Role::Left => ([rows, terms], unit.size_of(role)),
                    Role::Right => ([terms, columns], unit.size_of(role)),
                };
                if by_columns {
                    axes.reverse();
                    size.reverse();
                }
                let words = Cells::new(array_at(from), Padding { per_cell: 2, pitch, skew: 0 }, size).read(axes);
                let row = |row: &Vec<Any>| {
                    row.iter().flat_map(|&word| terms_of(unit.factor, word, axes[1].run > 1)).collect()
                };
                let read: Vec<Vec<_>> = words.iter().map(row).collect();
                self.set(to, if by_columns == (role == Role::Left) { turned(&read) } else { read }.concat());
            }
            MatrixStep::Store { from, to, pitch } => {
                sums_at(to, pitch).write([rows, columns], &self.get(from), |x, _| x)
            }
            MatrixStep::AddProduct { sums, left, right } => {
                let mut values = self.get(sums);
                add_plainly(&mut values, &self.get(left), &self.get(right));
                self.set(sums, values.concat());
            }
            MatrixStep::Scale { sums, by } => {
                self.set(sums, self.get(sums).concat().into_iter().zip(self.get(by).concat()).map(|(x, by)| x * by));
            }
            _ => unreachable!("the step has no opaque fragment"),
        }
    }
}

/// An invocation's copies in flight, which land as late as they may. Each is its group, its array and place there, and
/// its four words.
struct Copies {
    arrays: Vec<(Memory, Unit)>,
    capacity: u32,
    queue: Option<Array<u32>>,
    started: Var<u32>,
    landed: Var<u32>,
    groups: Var<u32>,
}

impl Copies {
    const WORDS: u32 = 7;

    /// For the destination of each copy in the text, which a loop may have in flight a few times over.
    fn new(destinations: Vec<(Memory, Unit)>) -> Self {
        let (capacity, mut arrays) = (4 * destinations.len() as u32, Vec::new());
        for destination in destinations {
            if !arrays.contains(&destination) {
                arrays.push(destination);
            }
        }
        let [started, landed, groups] = [(); 3].map(|()| Var::new(0u32));
        let queue = (capacity > 0).then(|| Array::private(capacity * Self::WORDS));
        Self { arrays, capacity, queue, started, landed, groups }
    }

    fn entry(&self, number: Value<u32>) -> Option<Array<u32>> {
        Some(self.queue?.skip(number % self.capacity * Self::WORDS))
    }

    fn start(&self, (from, index): (Place, Any), (to, cell): (Place, Value<u32>), present: Value<bool>) {
        let Some(entry) = self.entry(self.started.get()) else { return };
        let which = self.arrays.iter().position(|&array| array == (to.memory, to.unit)).unwrap_or(0) as u32;
        let head = [self.groups.get(), which.into(), cell].into_iter().chain([0.into(); 4]);
        (0u32..).zip(head).for_each(|(word, value)| entry.store(word, value));
        when(present, || {
            let first = if from.unit == Unit::U16 { index / 2u32 } else { index * (from.unit.bytes() / 4) };
            let words = Array::over(from.memory, Type::U32).emit_load(Unit::Word(Type::U32), first, 4);
            (3u32..).zip(words).for_each(|(word, value)| entry.store(word, value.assume::<u32>()));
        });
        array(to).store_many(cell, &vec![Any::number(to.unit.register(), NOT_YET); 16 / to.unit.bytes() as usize]);
        self.started.update(|started| started + 1);
    }

    fn land(&self, in_flight: u32) {
        repeat_while(
            || self.landed.get().lt(self.started.get()),
            || {
                let Some(entry) = self.entry(self.landed.get()) else { return };
                break_if((entry.load(0) + in_flight).ge(self.groups.get()));
                let words: Vec<_> = (3..Self::WORDS).map(|word| entry.load(word).erase()).collect();
                for (which, &(memory, unit)) in (0u32..).zip(&self.arrays) {
                    let long = |pair: &[Any]| pair[0].cast_to(Type::U64) | pair[1].cast_to(Type::U64) << 32u32;
                    let cells = if unit.bytes() == 8 { words.chunks(2).map(long).collect() } else { words.clone() };
                    let store = || Array::over(memory, unit.register()).store_many(entry.load(2), &cells);
                    when(entry.load(1).eq(which), store);
                }
                self.landed.update(|landed| landed + 1);
            },
        );
    }
}
