//! Device memory, reused without waiting: the queue is in order, so a block's next user runs after its last one.

use std::any::Any;
use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Mutex};

use super::{Opaque, Runtime, lock};
use crate::{Error, ErrorKind, Result};

const SMALLEST_BLOCK: usize = 256;
/// Block sizes between one power of two and the next, which bounds the waste at an eighth.
const SIZES_PER_DOUBLING: usize = 8;

/// The bytes of device memory that a device's tensors take, from [`Device::memory_usage`](crate::Device::memory_usage).
///
/// Sizes are rounded up by at most an eighth. Borrowed memory and the driver's own are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// Held by tensors and recordings.
    pub used: u64,
    /// Free, and kept for the next tensors.
    pub cached: u64,
    /// The most that was ever `used` at once.
    pub peak: u64,
}

/// One allocation, which goes back where it came from on drop.
pub(crate) struct Block {
    pub memory: Box<Opaque>,
    pub capacity: usize,
    source: Source,
}

enum Source {
    Pool(Arc<Mutex<Pool>>),
    /// Dropping the owner lets it free the memory.
    Lender {
        _owner: Box<dyn Any + Send + Sync>,
        runtime: Arc<Runtime>,
    },
}

impl Block {
    /// Memory that `owner` keeps alive.
    pub fn borrowed(runtime: &Arc<Runtime>, memory: Box<Opaque>, bytes: usize, owner: Box<Opaque>) -> Self {
        Self { memory, capacity: bytes, source: Source::Lender { _owner: owner, runtime: runtime.clone() } }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        match &self.source {
            Source::Pool(pool) => lock(pool).keep(mem::replace(&mut self.memory, Box::new(())), self.capacity),
            // A lost device has nothing left in flight.
            Source::Lender { runtime, .. } => _ = runtime.driver.wait(),
        }
    }
}

#[derive(Default)]
pub(super) struct Pool {
    free: HashMap<usize, Vec<Box<Opaque>>>,
    usage: MemoryUsage,
    limit: Option<u64>,
}

impl Pool {
    fn keep(&mut self, memory: Box<Opaque>, capacity: usize) {
        self.free.entry(capacity).or_default().push(memory);
        self.usage.used -= capacity as u64;
        self.usage.cached += capacity as u64;
    }

    /// Counts a block as used from now on, so that threads that allocate at once cannot pass the limit together.
    fn reserve(&mut self, capacity: usize) -> Result<()> {
        let (used, wanted) = (self.usage.used, self.usage.used + capacity as u64);
        if let Some(limit) = self.limit.filter(|&limit| wanted > limit) {
            let message = format!("{capacity} more bytes, with {used} in use, are past the memory limit of {limit}");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        self.usage.used = wanted;
        Ok(())
    }

    fn note_peak(&mut self) {
        self.usage.peak = self.usage.peak.max(self.usage.used);
    }
}

impl Runtime {
    pub(super) fn take_block(&self, capacity: usize) -> Result<Arc<Block>> {
        let mut pool = lock(&self.pool);
        pool.reserve(capacity)?;
        let memory = if let Some(memory) = pool.free.get_mut(&capacity).and_then(Vec::pop) {
            pool.usage.cached -= capacity as u64;
            memory
        } else {
            // Devices that share the host's memory start swapping before they report being full.
            let roomy = (self.info().memory / 4 * 3).min(pool.limit.unwrap_or(u64::MAX));
            let crowded = pool.usage.used + pool.usage.cached > roomy;
            drop(pool);
            let allocated = self.allocate(capacity, crowded);
            pool = lock(&self.pool);
            allocated.inspect_err(|_| pool.usage.used -= capacity as u64)?
        };
        pool.note_peak();
        Ok(Arc::new(Block { memory, capacity, source: Source::Pool(self.pool.clone()) }))
    }

    fn allocate(&self, capacity: usize, crowded: bool) -> Result<Box<Opaque>> {
        if crowded {
            self.release_cached_memory()?;
        }
        match self.driver.allocate(capacity) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.release_cached_memory()?;
                self.driver.allocate(capacity)
            }
            result => result,
        }
    }

    pub(crate) fn memory_usage(&self) -> MemoryUsage {
        lock(&self.pool).usage
    }

    pub(crate) fn memory_limit(&self) -> Option<u64> {
        lock(&self.pool).limit
    }

    pub(crate) fn set_memory_limit(&self, limit: Option<u64>) -> Result<()> {
        let mut pool = lock(&self.pool);
        pool.limit = limit;
        let is_past = limit.is_some_and(|limit| pool.usage.used + pool.usage.cached > limit);
        drop(pool);
        if is_past { self.release_cached_memory() } else { Ok(()) }
    }

    pub(crate) fn release_cached_memory(&self) -> Result<()> {
        let mut pool = lock(&self.pool);
        let (_blocks, bytes) = (mem::take(&mut pool.free), mem::take(&mut pool.usage.cached));
        drop(pool);
        // Queued work may still use the blocks, so they are freed after this.
        if bytes == 0 { Ok(()) } else { self.driver.wait() }
    }

    /// The size of the block that holds so many bytes.
    pub(super) fn capacity_for(&self, bytes: usize) -> Result<usize> {
        let limit = usize::try_from(self.info().max_allocation).unwrap_or(usize::MAX).min(isize::MAX as usize) & !15;
        if bytes > limit {
            let device = &self.info().name;
            let kind = if bytes as u64 > self.info().memory { ErrorKind::OutOfMemory } else { ErrorKind::Unsupported };
            return Err(Error::new(
                kind,
                format!("a tensor of {bytes} bytes is past the limit of {limit} on {device}"),
            ));
        }
        if self.testing.poison {
            return Ok(bytes.max(1).next_multiple_of(16));
        }
        let bytes = bytes.max(SMALLEST_BLOCK);
        Ok(bytes.next_multiple_of((1 << bytes.ilog2()) / SIZES_PER_DOUBLING).min(limit))
    }
}
