//! Checking indices that come from a tensor, in the kernel that uses them.

use std::sync::Arc;

use gpu_ir::internal::Type;
use gpu_ir::{Array, Value, global_id, when};

use super::{Argument, Binder, Grid, Launch, Out, Tracer};
use crate::internal::{Any, RawTensor};
use crate::runtime::{Access, Block, BoundBlock, Check, LEDGER_SLOTS, RECORD_BYTES, Runtime};
use crate::{Error, ErrorKind, Result};

const RECORD_WORDS: usize = RECORD_BYTES / size_of::<u32>();

/// Lets a kernel report a bad index, in the name of this op, to all who read what comes of its outputs.
#[derive(Clone, Copy, Debug)]
pub struct CheckIndices(pub &'static str);

/// [`CheckIndices`] inside a kernel.
#[derive(Clone, Copy, Debug)]
pub struct IndexChecker {
    record: Array<u32>,
    op: Value<u32>,
}

impl Argument for CheckIndices {
    type Traced = IndexChecker;

    fn bind(&self, binder: &mut Binder<'_>) {
        let ledger = match binder.runtime.ledger_block() {
            Ok(ledger) => ledger,
            Err(error) => return binder.fail(error),
        };
        // A record's start is its first scalar.
        let argument = binder.bound.scalars.len();
        Records(ledger, LEDGER_SLOTS).bind(binder);
        let buffer = binder.bound.positions.last().map_or(0, |&position| position as usize);
        if binder.bound.check.replace(Check { buffer, argument }).is_some() {
            binder.fail(Error::new(ErrorKind::Compile, "a kernel has two `CheckIndices`"));
        }
        binder.runtime.fault_number(self.0).bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> IndexChecker {
        IndexChecker { record: Records::declare(tracer), op: 0u32.trace(tracer) }
    }
}

/// So many fault records, as a kernel's argument.
struct Records<'a>(&'a Arc<Block>, usize);

impl Records<'_> {
    fn declare(tracer: &mut Tracer) -> Array<u32> {
        tracer.block(Type::U32.into(), true).assume()
    }
}

impl Argument for Records<'_> {
    type Traced = Array<u32>;

    fn bind(&self, binder: &mut Binder<'_>) {
        let block = BoundBlock::new(self.0, self.1 * RECORD_BYTES, Access::default());
        binder.block(block, Type::U32.into(), 0, self.1 * RECORD_WORDS);
    }

    fn trace(&self, tracer: &mut Tracer) -> Array<u32> {
        Self::declare(tracer)
    }
}

impl Runtime {
    /// Queues the move of a recording's faults to the ledger's slots from `first` on, which leaves its records empty.
    pub(crate) fn move_faults(&self, records: &Arc<Block>, count: usize, first: usize) -> Result<()> {
        let arguments = (Records(records, count), Records(self.ledger_block()?, LEDGER_SLOTS), first);
        let grid = Grid { groups: count.div_ceil(32), size: 32 };
        let launch = Launch::new(self, "move_faults", grid, arguments, |(from, to, first)| {
            let (from, to) = (from.skip(global_id() * RECORD_WORDS), to.skip((first + global_id()) * RECORD_WORDS));
            when(from.load(0).ne(0), || {
                (0..RECORD_WORDS).for_each(|word| to.store(word, from.load(word)));
                from.store(0, 0);
            });
        });
        launch.run()
    }
}

impl RawTensor {
    /// Gives an empty result, which no kernel writes, the bad indices of the work that checked them.
    pub fn inherit_faults(&self, checked: &Self) -> Result<()> {
        Launch::new(self.runtime(), "inherit_faults", Grid { groups: 1, size: 1 }, (checked, Out(self)), |_| {}).run()
    }
}

impl IndexChecker {
    /// Whether an index of any integer type is in `0..size`, and the index, or 0 if not. A bad one is reported.
    pub fn check(self, index: Any, size: Value<usize>) -> (Value<bool>, Value<usize>) {
        let valid = Self::is_valid(index, size);
        when(!valid, || self.report(index, size));
        (valid, valid.select(index.cast::<usize>(), 0))
    }

    /// Whether an index is in `0..size`, without reporting it.
    pub fn is_valid(index: Any, size: Value<usize>) -> Value<bool> {
        // A negative index becomes larger than any size.
        if index.ty().bytes() == size.ty().bytes() {
            index.cast::<usize>().lt(size)
        } else {
            index.cast::<u64>().lt(size.cast::<u64>())
        }
    }

    /// Reports an index as bad. The launch's first report is kept.
    pub fn report(self, index: Any, size: Value<usize>) {
        when(self.record.atomic_compare_exchange(0, 0, self.op).eq(0), || {
            for (word, number) in [(2u32, index.cast::<u64>()), (4, size.cast::<u64>())] {
                self.record.atomic_store(word, number.cast::<u32>());
                self.record.atomic_store(word + 1, (number >> 32).cast::<u32>());
            }
        });
    }
}
