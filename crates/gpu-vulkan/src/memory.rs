//! Device memory. A device may allow only 4,096 allocations, so small ones share blocks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use ash::vk;
use gpu_core::internal::lock;
use gpu_core::{Error, ErrorKind, Result};

use crate::buffer::Buffer;
use crate::context::Context;

/// The largest alignment that a device may ask of a binding, and a whole number of cache lines.
pub const ALIGNMENT: u64 = 256;

/// The largest request that shares a block of each size. Small tensors have blocks of their own, so that one that
/// lives long keeps little memory from the driver.
const SHARED_BLOCKS: [(u64, u64); 2] = [(256 << 10, 4 << 20), (16 << 20, 64 << 20)];

/// The allocations left for staging, of those that a device allows.
const RESERVED_ALLOCATIONS: usize = 64;

/// Some bytes of a buffer.
#[derive(Clone, Copy)]
pub struct Region {
    pub buffer: vk::Buffer,
    pub offset: u64,
    pub bytes: u64,
}

impl Region {
    pub fn part(self, offset: usize, bytes: usize) -> Self {
        Self { buffer: self.buffer, offset: self.offset + offset as u64, bytes: bytes as u64 }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.buffer == other.buffer
            && self.offset < other.offset + other.bytes
            && other.offset < self.offset + self.bytes
    }

    pub fn descriptor(self) -> vk::DescriptorBufferInfo {
        vk::DescriptorBufferInfo { buffer: self.buffer, offset: self.offset, range: self.bytes }
    }
}

/// A region of a block, which is freed with its last region, or of a user's buffer.
pub struct Memory {
    pub region: Region,
    block: Option<Arc<Block>>,
}

impl Memory {
    pub fn borrowed(region: Region) -> Self {
        Self { region, block: None }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(block) = &self.block {
            lock(&block.free).give(self.region.offset, self.region.bytes.next_multiple_of(ALIGNMENT));
        }
    }
}

struct Block {
    buffer: Buffer,
    free: Mutex<FreeRanges>,
}

impl Block {
    fn carve(self: Arc<Self>, bytes: u64) -> Option<Memory> {
        let offset = lock(&self.free).take(bytes.next_multiple_of(ALIGNMENT))?;
        Some(self.memory_at(offset, bytes))
    }

    fn memory_at(self: Arc<Self>, offset: u64, bytes: u64) -> Memory {
        Memory { region: Region { buffer: self.buffer.handle, offset, bytes }, block: Some(self) }
    }
}

pub struct Allocator {
    context: Arc<Context>,
    blocks: Mutex<Vec<Weak<Block>>>,
}

impl Allocator {
    pub fn new(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), blocks: Mutex::default() }
    }

    pub fn allocate(&self, bytes: u64) -> Result<Memory> {
        let mut blocks = lock(&self.blocks);
        blocks.retain(|block| block.strong_count() > 0);
        let block_bytes = SHARED_BLOCKS.iter().find(|&&(largest, _)| bytes <= largest).map(|&(_, size)| size);
        let mut shared =
            blocks.iter().filter_map(Weak::upgrade).filter(|block| Some(block.buffer.bytes) == block_bytes);
        if let Some(memory) = shared.find_map(|block| block.carve(bytes)) {
            return Ok(memory);
        }
        // A device that is nearly full may have room for the request, but not for a whole block.
        let whole = block_bytes.and_then(|size| self.new_buffer(&blocks, size).ok());
        let buffer = whole.map_or_else(|| self.new_buffer(&blocks, bytes), Ok)?;

        let mut free = FreeRanges::default();
        let taken = bytes.next_multiple_of(ALIGNMENT);
        if buffer.bytes > taken {
            free.give(taken, buffer.bytes - taken);
        }
        let block = Arc::new(Block { buffer, free: Mutex::new(free) });
        blocks.push(Arc::downgrade(&block));
        Ok(block.memory_at(0, bytes))
    }

    /// Keeps to the device's limits, as drivers may not: some would go on into the host's memory.
    fn new_buffer(&self, blocks: &[Weak<Block>], bytes: u64) -> Result<Buffer> {
        let adapter = &self.context.adapter;
        let (total, most) = (adapter.info.memory, adapter.limits.max_memory_allocation_count as usize);
        let full = |cause: String| {
            Err(Error::new(ErrorKind::OutOfMemory, format!("Vulkan could not allocate {bytes} bytes: {cause}")))
        };
        if blocks.len() + RESERVED_ALLOCATIONS >= most {
            return full(format!("the device allows only {most} allocations"));
        }
        let mut used = [0; vk::MAX_MEMORY_HEAPS];
        blocks
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|block| used[block.buffer.heap as usize] += block.buffer.bytes);
        let has_room = |&&heap: &&u32| used[heap as usize] + bytes <= adapter.memory.memory_heaps[heap as usize].size;
        // Other programs use the heaps too, so one that seems to have room may refuse.
        let mut refusal = None;
        for &heap in adapter.heaps.iter().filter(has_room) {
            match Buffer::on_device(&self.context, bytes, heap) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => refusal = Some(error),
                made => return made,
            }
        }
        refusal.map_or_else(|| full(format!("{} of the device's {total} are in use", used.iter().sum::<u64>())), Err)
    }
}

/// The lengths of a block's free ranges, by offset. No two touch.
#[derive(Default)]
struct FreeRanges(BTreeMap<u64, u64>);

impl FreeRanges {
    fn take(&mut self, bytes: u64) -> Option<u64> {
        let (&offset, &length) = self.0.iter().find(|&(_, &length)| length >= bytes)?;
        self.0.remove(&offset);
        if length > bytes {
            self.0.insert(offset + bytes, length - bytes);
        }
        Some(offset)
    }

    fn give(&mut self, offset: u64, bytes: u64) {
        let bytes = bytes + self.0.remove(&(offset + bytes)).unwrap_or(0);
        match self.0.range_mut(..offset).next_back() {
            Some((start, length)) if start + *length == offset => *length += bytes,
            _ => _ = self.0.insert(offset, bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::FreeRanges;

    #[test]
    fn freed_ranges_merge_with_both_neighbours() {
        let mut free = FreeRanges::default();
        free.give(0, 100);
        assert_eq!([30, 30, 50, 40, 1].map(|bytes| free.take(bytes)), [Some(0), Some(30), None, Some(60), None]);
        free.give(0, 30);
        free.give(60, 40);
        assert_eq!(free.take(41), None);
        free.give(30, 30);
        assert_eq!(free.take(100), Some(0));
    }
}
