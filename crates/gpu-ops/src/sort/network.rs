//! Short rows, sorted by a bitonic network in workgroup memory, several to a workgroup.
//!
//! Entries compare by key and then by position, which makes the sort stable. When only the first few are wanted, runs
//! grow to that length and no further: each two are then merged into one of their better half.

use gpu_core::internal::{Any, AnyArray, Const, Grid, Launch, Out, RawTensor, knob};
use gpu_core::{DType, Result};
use gpu_ir::internal::Type;
use gpu_ir::{
    Array, Value, Var, barrier, break_if, for_range, group_id, local_id, repeat, target, when, workgroup_size,
};

use super::candidates::{Candidates, Entry};
use super::order::Order;
use crate::collective::{State, StateVar};

/// An invocation holds the entries that this many stages of the network connect.
const HELD_BITS: u32 = 3;
const HELD: u32 = 1 << HELD_BITS;
/// The radix sort is faster for longer rows.
const MAX_LEN: usize = 4096;

/// The most candidates in a row.
pub(super) fn capacity(x: &RawTensor, order: Order) -> usize {
    let target = x.runtime().target();
    let in_memory = target.workgroup_memory as usize / (order.key_dtype().size() + 4);
    let most = MAX_LEN.min(in_memory).min((target.max_workgroup_size * HELD) as usize);
    knob("sort_network").unwrap_or(1 << most.ilog2())
}

/// The first `count` of each row's candidates, in order, and their positions.
pub(super) fn first(candidates: &Candidates<'_>, count: usize) -> Result<(RawTensor, RawTensor)> {
    let (x, rows) = (candidates.x, candidates.x.shape()[0]);
    let outputs = (x.new_uninitialized(x.dtype(), &[rows, count])?, x.new_uninitialized(DType::I64, &[rows, count])?);
    let bits = |len: usize| len.next_power_of_two().ilog2().max(HELD_BITS);
    let (row_bits, run_bits) = (bits(candidates.len()), bits(count));
    let size = x.runtime().workgroup_size().max(1 << (row_bits - HELD_BITS));
    let grid = Grid { groups: rows.div_ceil(((size * HELD) >> row_bits) as usize), size };
    let sizes = (rows, count as u32, row_bits, run_bits, Const(run_bits < row_bits));
    let arguments = (candidates, Out(&outputs.0), Out(&outputs.1), sizes);
    let launch = Launch::new(x.runtime(), "sort_network", grid, arguments, |arguments| {
        let (candidates, values, positions, (rows, count, row_bits, run_bits, discards)) = arguments;
        let (board, team_bits) = (Board::new(candidates.coder.key_type()), row_bits - HELD_BITS);
        let first_row = group_id() * (Value::from(workgroup_size()) >> team_bits);
        let (row, member) = ((first_row + (local_id() >> team_bits)).min(rows - 1), local_id() & low_mask(team_bits));
        let numbers: Vec<_> = (0..HELD).map(|held| member + (Value::from(held) << team_bits)).collect();
        board.start(candidates.load(row, &numbers), row_bits);
        for_range(HELD_BITS + 1, run_bits + 1, 1, |bits| board.merge(bits, row_bits, true.into()));
        if discards {
            for_range(1u32, row_bits - run_bits + 1, 1, |halvings| {
                let is_busy = local_id().lt(Value::from(workgroup_size()) >> halvings);
                board.halve(run_bits, is_busy);
                board.merge(run_bits, row_bits - halvings, is_busy);
            });
        }
        for_range(
            local_id(),
            Value::from(workgroup_size() * HELD) >> (row_bits - run_bits),
            workgroup_size(),
            |slot| {
                let (row, rank) = (first_row + (slot >> run_bits), slot & low_mask(run_bits));
                when(row.lt(rows) & rank.lt(count), || {
                    let (key, position) = board.load(slot);
                    values
                        .store(row * count + rank, candidates.coder.element(key, || candidates.element(row, position)));
                    positions.store(row * count + rank, position.cast_to(Type::I64));
                });
            },
        );
    });
    // SAFETY: candidates clamp what they load, the board holds whole rows, and stores are checked against the outputs.
    unsafe { launch.run_unchecked()? };
    Ok(outputs)
}

fn low_mask(bits: Value<u32>) -> Value<u32> {
    (Value::from(1u32) << bits) - 1
}

/// The workgroup's rows, side by side. Each is made of sorted runs, which rise and fall in turn.
struct Board {
    keys: AnyArray,
    positions: Array<u32>,
}

impl Board {
    fn new(key: Type) -> Self {
        let len = workgroup_size() * HELD;
        Self { keys: AnyArray::workgroup_of(key, len), positions: Array::workgroup(len) }
    }

    /// Makes a run of each invocation's entries.
    fn start(&self, mut entries: Vec<Entry>, row_bits: Value<u32>) {
        for bits in 1..HELD_BITS {
            for (number, run) in entries.chunks_mut(1 << bits).enumerate() {
                sort_bitonic(run, (number % 2 == 1).into());
            }
        }
        let first = local_id() * HELD;
        sort_bitonic(&mut entries, is_falling(first, HELD_BITS.into(), row_bits));
        (0u32..).zip(entries).for_each(|(held, entry)| self.store(first + held, entry));
        barrier();
    }

    /// Sorts each bitonic stretch of `run_bits` into a run.
    fn merge(&self, run_bits: Value<u32>, row_bits: Value<u32>, is_busy: Value<bool>) {
        let bits_left = Var::<u32>::new(run_bits);
        repeat(|| {
            // The last round may repeat a stage or two, which changes nothing.
            let low = bits_left.get().max(HELD_BITS) - HELD_BITS;
            when(is_busy, || {
                let first = (local_id() >> low << (low + HELD_BITS)) | (local_id() & low_mask(low));
                let slots: Vec<_> = (0..HELD).map(|held| bank(first) ^ bank(Value::from(held) << low)).collect();
                let mut entries: Vec<_> =
                    slots.iter().map(|&at| (self.keys.load(at), self.positions.load(at))).collect();
                sort_bitonic(&mut entries, is_falling(first, run_bits, row_bits));
                for (at, (key, position)) in slots.into_iter().zip(entries) {
                    self.keys.store(at, key);
                    self.positions.store(at, position);
                }
            });
            barrier();
            break_if(low.eq(0));
            bits_left.set(low);
        });
    }

    /// Replaces each two runs by their better half, which is bitonic, and closes the gaps.
    fn halve(&self, run_bits: Value<u32>, is_busy: Value<bool>) {
        let first = local_id() * HELD;
        let kept = StateVar::new(vec![(Any::number(self.keys.ty(), 0), Value::from(0u32)); HELD as usize]);
        when(is_busy, || {
            let rising = first + (first >> run_bits << run_bits);
            let better = |held: u32| {
                let (a, b) = (self.load(rising + held), self.load(rising + held + (Value::from(1u32) << run_bits)));
                a.only_where(precedes(a, b), &b)
            };
            kept.set((0..HELD).map(better).collect());
        });
        barrier();
        when(is_busy, || (0u32..).zip(kept.get()).for_each(|(held, entry)| self.store(first + held, entry)));
        barrier();
    }

    fn load(&self, slot: Value<u32>) -> Entry {
        (self.keys.load(bank(slot)), self.positions.load(bank(slot)))
    }

    fn store(&self, slot: Value<u32>, (key, position): Entry) {
        self.keys.store(bank(slot), key);
        self.positions.store(bank(slot), position);
    }
}

/// Where a slot lies in memory, so that no stride of the network makes neighbouring invocations share a bank. It
/// distributes over `^`. A CPU has no banks, and moves neighbours together.
fn bank(slot: Value<u32>) -> Value<u32> {
    if target().lockstep { slot } else { slot ^ (slot >> HELD_BITS & 31) }
}

fn is_falling(slot: Value<u32>, run_bits: Value<u32>, row_bits: Value<u32>) -> Value<bool> {
    ((slot & low_mask(row_bits)) >> run_bits & 1).ne(0)
}

fn precedes(a: Entry, b: Entry) -> Value<bool> {
    // On a CPU, 64-bit arithmetic is interpreted.
    if a.0.ty() == Type::U64 || target().lockstep {
        return a.0.lt(b.0) | (a.0.eq(b.0) & a.1.lt(b.1));
    }
    let joined = |(key, position): Entry| key.cast::<u64>() << 32 | position.cast::<u64>();
    joined(a).lt(joined(b))
}

fn sort_bitonic(entries: &mut [Entry], falling: Value<bool>) {
    if entries.len() > 1 {
        let (low, high) = entries.split_at_mut(entries.len() / 2);
        for (a, b) in low.iter_mut().zip(high.iter_mut()) {
            let in_order = precedes(*a, *b) ^ falling;
            (*a, *b) = (a.only_where(in_order, b), b.only_where(in_order, a));
        }
        sort_bitonic(low, falling);
        sort_bitonic(high, falling);
    }
}
