//! Checking indices that come from a tensor, in the kernel that uses them.

use std::sync::Arc;

use gpu_ir::internal::Type;
use gpu_ir::{Array, Value, when};

use super::{Argument, Binder, Grid, Launch, Tracer};
use crate::Result;
use crate::internal::Any;
use crate::runtime::{Block, FAULT_BYTES, Runtime};

/// Lets a kernel report a bad index, in the name of this op, at the calling thread's next read or wait.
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
        match binder.runtime.fault_record() {
            Ok(record) => (Record(&record), binder.runtime.fault_number(self.0)).bind(binder),
            Err(error) => binder.fail(error),
        }
    }

    fn trace(&self, tracer: &mut Tracer) -> IndexChecker {
        IndexChecker { record: Record::declare(tracer), op: 0u32.trace(tracer) }
    }
}

/// A fault record, as a kernel's argument.
struct Record<'a>(&'a Arc<Block>);

impl Record<'_> {
    fn declare(tracer: &mut Tracer) -> Array<u32> {
        tracer.block(Type::U32.into(), true).assume()
    }
}

impl Argument for Record<'_> {
    type Traced = Array<u32>;

    fn bind(&self, binder: &mut Binder<'_>) {
        binder.block(self.0, FAULT_BYTES, Type::U32.into(), 0, FAULT_BYTES / 4);
    }

    fn trace(&self, tracer: &mut Tracer) -> Array<u32> {
        Self::declare(tracer)
    }
}

impl Runtime {
    /// Queues the move of a recording's fault into this thread's record, which keeps an earlier one.
    pub(crate) fn adopt_fault(&self, recordings: &Arc<Block>) -> Result<()> {
        let own = self.fault_record()?;
        let records = (Record(recordings), Record(&own));
        let launch = Launch::new(self, "adopt_fault", Grid { groups: 1, size: 1 }, records, |(from, to)| {
            when(from.load(0).ne(0), || {
                let copy_word = |word: usize| to.store(word, from.load(word));
                when(to.load(0).eq(0), || (0..FAULT_BYTES / 4).for_each(copy_word));
                from.store(0, 0);
            });
        });
        launch.run()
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

    /// Reports an index as bad. The first report since the thread's last read is kept.
    pub fn report(self, index: Any, size: Value<usize>) {
        when(self.record.atomic_compare_exchange(0, 0, self.op).eq(0), || {
            for (word, number) in [(2u32, index.cast::<u64>()), (4, size.cast::<u64>())] {
                self.record.atomic_store(word, number.cast::<u32>());
                self.record.atomic_store(word + 1, (number >> 32).cast::<u32>());
            }
        });
    }
}
