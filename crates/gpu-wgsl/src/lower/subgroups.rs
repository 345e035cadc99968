//! Subgroup operations, which in WGSL cover whichever lanes reach them.

use gpu_core::internal::Any;
use gpu_core::{Error, ErrorKind};
use gpu_ir::internal::{Dyn, Type};
use gpu_ir::subgroup::{self, ballot, lane, shuffle, shuffle_up, shuffle_xor};
use gpu_ir::{Value, Var, branch, for_range, target};
use naga::{
    BuiltIn, CollectiveOperation as Span, Direction, Expression, GatherMode, Handle, Statement, SubgroupOperation as Op,
};

use super::number::Number;
use super::{Lowering, Numbers, Result, grid};
use crate::program::Program;
use crate::source::Mistake;

/// WGSL promises subgroups of at least this many lanes.
const QUAD: u32 = 4;

/// What a shader asks of a device's subgroups.
#[derive(Clone, Copy, Default)]
pub struct Lanes {
    /// Whether it has any subgroup operation.
    are_used: bool,
    /// How many its quad operations need, and its shuffles.
    for_quads: u32,
    for_shuffles: u32,
    /// Its `@subgroup_size`.
    fixed: Option<u32>,
}

impl Lanes {
    /// Refuses a device whose subgroups would give other values than the shader was written for.
    pub fn check(self, program: &Program, size: u32) -> gpu_core::Result<()> {
        let takes = |wanted: &[BuiltIn]| grid::built_ins(program).any(|built_in| wanted.contains(&built_in));
        let adapts = takes(&[BuiltIn::SubgroupSize, BuiltIn::NumSubgroups]);
        let depends = self.are_used || adapts || takes(&[BuiltIn::SubgroupId, BuiltIn::SubgroupInvocationId]);
        let need = match self.fixed {
            Some(fixed) if fixed != size && depends => format!("`@subgroup_size` asks for subgroups of {fixed}"),
            _ if size < self.for_quads => format!("quad operations need subgroups of at least {QUAD}"),
            _ if size < self.for_shuffles && !adapts => {
                format!("the shader's shuffles need subgroups of at least {}", self.for_shuffles)
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Unsupported, format!("{need}, and this device's have {size}")))
    }
}

impl Lowering<'_> {
    /// Notes the entry point's `@subgroup_size`.
    pub(super) fn fix_subgroup_size(&mut self, size: Handle<Expression>) -> Result<()> {
        let width = self.program.entry().workgroup_size[0];
        let size = self.number(size)?.known().filter(|&size| size.is_power_of_two() && width.is_multiple_of(size));
        if size.is_none() {
            return self.mistake("`@subgroup_size` must be a power of two that divides the workgroup's size in x");
        }
        self.plan.lanes.fixed = size;
        Ok(())
    }

    /// The expression that a statement defines, and its value.
    pub(super) fn subgroup_operation(&mut self, statement: &Statement) -> Result<(Handle<Expression>, Numbers)> {
        let (result, values): (_, Vec<Any>) = match *statement {
            Statement::SubgroupBallot { result, predicate } => {
                let holds = predicate.map_or(Ok(Number::flag(true)), |predicate| self.number(predicate))?;
                let words = ballot(holds.condition()).into_iter().chain([0.into(); 3]);
                (result, words.take(4).map(Value::erase).collect())
            }
            Statement::SubgroupGather { mode, argument, result } => {
                // A lane that does not exist gives an unspecified value, so any other will do.
                let from = self.source_lane(mode)? % subgroup::size();
                (result, self.numbers(argument)?.iter().map(|x| shuffle(x.get(), from)).collect())
            }
            Statement::SubgroupCollectiveOperation { op, collective_op, argument, result } => {
                (result, self.numbers(argument)?.iter().map(|x| collective(op, collective_op, x.get())).collect())
            }
            _ => return self.unsupported(),
        };
        self.plan.lanes.are_used = true;
        self.tally.size += 32 * values.len();
        self.spend(32 * values.len())?;
        Ok((result, values.into_iter().map(Number::opaque).collect()))
    }

    fn source_lane(&mut self, mode: GatherMode) -> Result<Value<u32>> {
        if matches!(mode, GatherMode::QuadBroadcast(_) | GatherMode::QuadSwap(_)) {
            self.plan.lanes.for_quads = QUAD;
        }
        let mut amount = |operand| {
            let amount = self.number(operand)?;
            let needed = amount.known().map_or(QUAD, |lane| lane.saturating_add(1));
            self.plan.lanes.for_shuffles = self.plan.lanes.for_shuffles.max(needed);
            Ok::<_, Mistake>(amount.get().cast::<u32>())
        };
        Ok(match mode {
            GatherMode::BroadcastFirst => match ballot(true.into())[..] {
                [low, high] => low.eq(0).select(high.trailing_zeros() + 32, low.trailing_zeros()),
                ref words => words[0].trailing_zeros(),
            },
            GatherMode::Broadcast(from) | GatherMode::Shuffle(from) => amount(from)?,
            GatherMode::ShuffleDown(distance) => lane() + amount(distance)?,
            GatherMode::ShuffleUp(distance) => lane() - amount(distance)?,
            GatherMode::ShuffleXor(mask) => lane() ^ amount(mask)?,
            GatherMode::QuadBroadcast(from) => lane() & !3 | amount(from)? & 3,
            GatherMode::QuadSwap(Direction::X) => lane() ^ 1,
            GatherMode::QuadSwap(Direction::Y) => lane() ^ 2,
            GatherMode::QuadSwap(Direction::Diagonal) => lane() ^ 3,
        })
    }
}

fn collective(op: Op, span: Span, x: Any) -> Any {
    let is_native = target().subgroup_arithmetic && x.ty().bytes() == 4;
    match (op, span) {
        (Op::All, _) => subgroup::all(x.assume()).erase(),
        (Op::Any, _) => subgroup::any(x.assume()).erase(),
        (Op::Add, Span::Reduce) if is_native => subgroup::sum(x),
        (Op::Add, Span::InclusiveScan) if is_native => subgroup::inclusive_sum(x),
        (Op::Add, Span::ExclusiveScan) if x.ty().is_integer() => collective(op, Span::InclusiveScan, x) - x,
        _ => {
            let active = ballot(true.into());
            let count = active.iter().fold(Value::from(0u32), |count, word| count + word.count_ones());
            let result = Var::<Dyn>::new(identity(op, x));
            branch(
                count.eq(subgroup::size()),
                || result.set(over_all(op, span, x)),
                || over_active(op, span, x, &active, result),
            );
            result.get()
        }
    }
}

fn identity(op: Op, x: Any) -> Any {
    match op {
        Op::Mul => x.like(1),
        Op::Add | Op::Xor => x.like(0),
        // The others are only reduced, and are not changed by taking a value twice.
        _ => x,
    }
}

fn combine(op: Op, a: Any, b: Any) -> Any {
    match op {
        Op::Add => a + b,
        Op::Mul => a * b,
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        Op::And | Op::All => a & b,
        Op::Or | Op::Any => a | b,
        Op::Xor => a ^ b,
    }
}

/// In a logarithmic number of steps, which takes every lane.
fn over_all(op: Op, span: Span, x: Any) -> Any {
    let steps = (0..subgroup::size().ilog2()).map(|power| 1u32 << power);
    match span {
        Span::Reduce => steps.fold(x, |total, mask| combine(op, total, shuffle_xor(total, mask))),
        Span::InclusiveScan => {
            steps.fold(x, |sum, step| lane().ge(step).select(combine(op, shuffle_up(sum, step), sum), sum))
        }
        Span::ExclusiveScan => {
            lane().eq(0).select(identity(op, x), shuffle_up(over_all(op, Span::InclusiveScan, x), 1))
        }
    }
}

/// One lane at a time, into `total`.
fn over_active(op: Op, span: Span, x: Any, active: &[Value<u32>], total: Var<Dyn>) {
    let mask = (0u32..)
        .zip(active)
        .fold(Any::number(Type::U64, 0), |mask, (at, word)| mask | word.cast_to(Type::U64) << (32 * at));
    for_range::<u32>(0u32, subgroup::size(), 1u32, |other| {
        let counts = match span {
            Span::Reduce => true.into(),
            Span::InclusiveScan => other.le(lane()),
            Span::ExclusiveScan => other.lt(lane()),
        };
        let combined = combine(op, total.get(), shuffle(x, other));
        total.set(((mask >> other & 1).ne(0) & counts).select::<Dyn>(combined, total.get()));
    });
}
