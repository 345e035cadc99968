//! Device memory, reused without waiting: the queue is in order, so a block's next user runs after its last one.

use std::any::Any;
use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::fast::RandomState;

use super::bystanders::Birth;
use super::sharing::Place;
use super::skipped::Skips;
use super::{History, Opaque, Runtime, lock};
use crate::backend::Binding;
use crate::{DeviceKind, Error, ErrorKind, Result};

const SMALLEST_BLOCK: usize = 256;
/// Block sizes between one power of two and the next, which bounds the waste at an eighth.
const SIZES_PER_DOUBLING: usize = 8;
/// Blocks from this size on come in four times as many, since a few of them are most of a model's memory.
const LARGE_BLOCK: usize = 64 << 20;
/// The widest gap between block sizes, so that a tensor can take nearly all of a large device.
const LARGEST_STEP: usize = 256 << 20;
/// Cached bytes that are never worth giving back, or wasting room in a block for.
const SLACK: u64 = 128 << 20;
/// With this many times the peak of used memory in the cache, the sizes are not repeating.
const HOARD: u64 = 4;

/// The bytes of device memory that a device's tensors take, from [`Device::memory_usage`](crate::Device::memory_usage).
///
/// It counts whole blocks, of 256 bytes or more. One is usually at most an eighth larger than its tensor, and at worst
/// a half.
/// Borrowed memory, the driver's own and the 128 KiB in which kernels report bad indices are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// Held by tensors and recordings.
    pub used: u64,
    /// Free, and kept for the next tensors.
    pub cached: u64,
    /// The most that was `used` at once, since the device was opened or the
    /// [last reset](crate::Device::reset_peak_memory).
    pub peak: u64,
}

/// One allocation, which goes back where it came from on drop.
pub(crate) struct Block {
    pub memory: Box<Opaque>,
    pub capacity: usize,
    pub history: History,
    pub(super) birth: Birth,
    pub(super) skips: Skips,
    /// Set once another library has the memory too.
    pub(super) place: OnceLock<Place>,
    source: Source,
}

enum Source {
    Pool(Arc<Mutex<Pool>>),
    /// For as long as the device is open.
    Driver,
    /// Dropping the owner lets it free the memory.
    Lender {
        _owner: Box<dyn Any + Send + Sync>,
        runtime: Arc<Runtime>,
    },
}

impl Block {
    /// Memory that `owner` keeps alive.
    pub fn borrowed(runtime: &Arc<Runtime>, memory: Box<Opaque>, bytes: usize, owner: Box<Opaque>) -> Self {
        Self::new(memory, bytes, Source::Lender { _owner: owner, runtime: runtime.clone() })
    }

    /// One without memory, for planning launches that never reach the driver.
    pub fn stand_in() -> Arc<Self> {
        Arc::new(Self::new(Box::new(()), 0, Source::Driver))
    }

    /// The first `bytes` of it, for a launch.
    pub fn binding(&self, bytes: usize) -> Binding<'_, Opaque> {
        Binding { memory: &*self.memory, bytes, is_shared: self.place.get().is_some() }
    }

    fn new(memory: Box<Opaque>, capacity: usize, source: Source) -> Self {
        let (history, birth, skips) = (History::default(), Birth::now(), Skips::default());
        Self { memory, capacity, history, birth, skips, place: OnceLock::new(), source }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        match &self.source {
            Source::Pool(pool) => lock(pool).keep(mem::replace(&mut self.memory, Box::new(())), self.capacity),
            Source::Driver => {}
            // A wait that fails leaves nothing in flight either.
            Source::Lender { runtime, .. } => _ = runtime.driver.wait(),
        }
    }
}

#[derive(Default)]
pub(super) struct Pool {
    free: HashMap<usize, Vec<Box<Opaque>>, RandomState>,
    /// Blocks count as cached until the driver has them back.
    usage: MemoryUsage,
    /// The peak that no reset lowers, by which the pool judges its cache.
    most_ever_used: u64,
    /// Bytes that are being allocated, so that threads cannot pass the limit together.
    reserved: u64,
    limit: Option<u64>,
}

impl Pool {
    fn keep(&mut self, memory: Box<Opaque>, capacity: usize) {
        self.free.entry(capacity).or_default().push(memory);
        self.usage.used -= capacity as u64;
        self.usage.cached += capacity as u64;
    }

    /// A cached block of at least this capacity, and its own.
    fn reuse(&mut self, capacity: usize) -> Option<(Box<Opaque>, usize)> {
        if self.is_past_limit() {
            return None;
        }
        let (memory, capacity) = self.pop(capacity).or_else(|| self.pop(self.larger_than(capacity)?))?;
        self.usage.cached -= capacity as u64;
        self.count_as_used(capacity);
        Some((memory, capacity))
    }

    fn pop(&mut self, capacity: usize) -> Option<(Box<Opaque>, usize)> {
        Some((self.free.get_mut(&capacity)?.pop()?, capacity))
    }

    /// A size to make do with, once more is cached than was ever in use.
    fn larger_than(&self, capacity: usize) -> Option<usize> {
        let sizes = self.free.iter().filter(|(_, blocks)| !blocks.is_empty()).map(|(&size, _)| size);
        let near = sizes.filter(|size| (capacity..=capacity + capacity / 3).contains(size));
        (self.usage.cached > self.most_ever_used + SLACK).then(|| near.min()).flatten()
    }

    fn reserve(&mut self, capacity: usize) -> Result<()> {
        let used = self.usage.used + self.reserved;
        if let Some(limit) = self.limit.filter(|&limit| used + capacity as u64 > limit) {
            let message = format!("{capacity} more bytes, with {used} in use, are past the memory limit of {limit}");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        self.reserved += capacity as u64;
        Ok(())
    }

    fn count_as_used(&mut self, capacity: usize) {
        self.usage.used += capacity as u64;
        self.usage.peak = self.usage.peak.max(self.usage.used);
        self.most_ever_used = self.most_ever_used.max(self.usage.used);
    }

    fn total(&self) -> u64 {
        self.usage.used + self.usage.cached + self.reserved
    }

    fn is_past_limit(&self) -> bool {
        self.limit.is_some_and(|limit| self.total() > limit)
    }

    fn is_hoarding(&self) -> bool {
        self.usage.cached > HOARD * self.most_ever_used + SLACK
    }
}

impl Runtime {
    pub(crate) fn take_block(&self, capacity: usize) -> Result<Arc<Block>> {
        let reused = lock(&self.pool).reuse(capacity);
        let (memory, capacity) = match reused {
            Some(reused) => reused,
            None => (self.allocate(capacity)?, capacity),
        };
        Ok(Arc::new(Block::new(memory, capacity, Source::Pool(self.pool.clone()))))
    }

    /// A block for the runtime's own use, which waits for the device before dropping it.
    pub(super) fn unpooled_block(&self, capacity: usize) -> Result<Block> {
        Ok(Block::new(self.with_room(|| self.driver.allocate(capacity))?, capacity, Source::Driver))
    }

    fn allocate(&self, capacity: usize) -> Result<Box<Opaque>> {
        let mut pool = lock(&self.pool);
        pool.reserve(capacity)?;
        let is_crowded = pool.is_past_limit() || pool.is_hoarding() || pool.total() > self.comfortable_memory();
        drop(pool);
        let room = if is_crowded { self.release_cached_memory() } else { Ok(()) };
        let memory = room.and_then(|()| self.with_room(|| self.driver.allocate(capacity)));
        let mut pool = lock(&self.pool);
        pool.reserved -= capacity as u64;
        memory.inspect(|_| pool.count_as_used(capacity))
    }

    /// Drivers may start paging before they report being full, and early where the memory is also the host's.
    fn comfortable_memory(&self) -> u64 {
        let info = self.info();
        info.memory - info.memory / if info.kind == DeviceKind::DiscreteGpu { 16 } else { 4 }
    }

    /// Makes a call of the driver, and again with an empty cache if it runs out of memory.
    pub(crate) fn with_room<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        match call() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => self.release_cached_memory().and_then(|()| call()),
            result => result,
        }
    }

    pub(crate) fn memory_usage(&self) -> MemoryUsage {
        lock(&self.pool).usage
    }

    pub(crate) fn reset_peak_memory(&self) {
        let usage = &mut lock(&self.pool).usage;
        usage.peak = usage.used;
    }

    pub(crate) fn memory_limit(&self) -> Option<u64> {
        lock(&self.pool).limit
    }

    pub(crate) fn set_memory_limit(&self, limit: Option<u64>) -> Result<()> {
        let mut pool = lock(&self.pool);
        pool.limit = limit;
        let is_past = pool.is_past_limit();
        drop(pool);
        if is_past { self.release_cached_memory() } else { Ok(()) }
    }

    pub(crate) fn release_cached_memory(&self) -> Result<()> {
        // A thread that needs room waits here for what another is giving back.
        let _turn = lock(&self.releasing);
        let free = mem::take(&mut lock(&self.pool).free);
        let bytes: usize = free.iter().map(|(capacity, blocks)| capacity * blocks.len()).sum();
        // Queued work may still use the blocks.
        let waited = if bytes == 0 { Ok(()) } else { self.driver.wait() };
        drop(free);
        lock(&self.pool).usage.cached -= bytes as u64;
        waited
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
        if self.testing().poison {
            return Ok(bytes.max(1).next_multiple_of(16));
        }
        let bytes = bytes.max(SMALLEST_BLOCK);
        let sizes = if bytes < LARGE_BLOCK { SIZES_PER_DOUBLING } else { 4 * SIZES_PER_DOUBLING };
        Ok(bytes.next_multiple_of(((1 << bytes.ilog2()) / sizes).min(LARGEST_STEP)).min(limit))
    }
}
