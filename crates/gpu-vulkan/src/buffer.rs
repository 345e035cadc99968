//! Vulkan buffers, each with an allocation of its own.

use std::ptr::NonNull;
use std::sync::Arc;

use ash::vk::{self, BufferUsageFlags as Usage, MemoryPropertyFlags as Property};
use gpu_core::{Error, ErrorKind, Result};

use crate::context::Context;
use crate::error::During;
use crate::memory::Region;

pub struct Buffer {
    context: Arc<Context>,
    memory: vk::DeviceMemory,
    pub handle: vk::Buffer,
    pub bytes: u64,
    pub heap: u32,
}

impl Buffer {
    /// A buffer for kernels, in one of the adapter's heaps. A renderer that it is lent to can draw from it.
    pub fn on_device(context: &Arc<Context>, bytes: u64, heap: u32) -> Result<Self> {
        let usage = Usage::STORAGE_BUFFER | Usage::VERTEX_BUFFER | Usage::INDEX_BUFFER | Usage::INDIRECT_BUFFER;
        Self::new(context, bytes, usage, &[Property::DEVICE_LOCAL, Property::empty()], Some(heap))
    }

    pub fn region(&self) -> Region {
        Region { buffer: self.handle, offset: 0, bytes: self.bytes }
    }

    /// Takes the first of `choices` that the device has memory of, in any heap unless one is given.
    fn new(context: &Arc<Context>, bytes: u64, usage: Usage, choices: &[Property], heap: Option<u32>) -> Result<Self> {
        let device = &context.device;
        let info = vk::BufferCreateInfo::default().size(bytes).usage(usage | Usage::TRANSFER_SRC | Usage::TRANSFER_DST);
        // SAFETY: the size is positive.
        let handle = unsafe { device.create_buffer(&info, None) }.during("create a buffer")?;
        let mut buffer = Self { context: context.clone(), memory: vk::DeviceMemory::null(), handle, bytes, heap: 0 };

        // SAFETY: the buffer is this device's.
        let needs = unsafe { device.get_buffer_memory_requirements(handle) };
        let types = context.adapter.memory.memory_types_as_slice();
        let first_with = |&wanted: &Property| {
            let suits = |ty: vk::MemoryType| {
                ty.property_flags.contains(wanted) && heap.is_none_or(|heap| heap == ty.heap_index)
            };
            (0..types.len()).find(|&i| needs.memory_type_bits >> i & 1 == 1 && suits(types[i]))
        };
        let index = (choices.iter().find_map(first_with))
            .ok_or_else(|| Error::new(ErrorKind::Driver, format!("Vulkan has no {choices:?} memory for buffers")))?;
        buffer.heap = types[index].heap_index;
        // Without this, NVIDIA's driver maps gigabytes so that scattered reads of them take twice as long.
        let mut dedicated = vk::MemoryDedicatedAllocateInfo::default().buffer(handle);
        let info = vk::MemoryAllocateInfo::default()
            .allocation_size(needs.size)
            .memory_type_index(index as u32)
            .push_next(&mut dedicated);
        // SAFETY: the allocation has the size and a type that the buffer asked for.
        unsafe {
            buffer.memory = device.allocate_memory(&info, None).during(&format!("allocate {bytes} bytes"))?;
            device.bind_buffer_memory(handle, buffer.memory, 0).during("bind memory")?;
        }
        Ok(buffer)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: owners wait for the device's last use. Freeing unmaps, and a null handle is ignored.
        unsafe {
            self.context.device.destroy_buffer(self.handle, None);
            self.context.device.free_memory(self.memory, None);
        }
    }
}

/// A buffer in the host's memory, through which transfers and spilled arguments pass.
pub struct Staging {
    pub buffer: Buffer,
    mapped: NonNull<u8>,
}

// SAFETY: the mapping belongs to this value, and to no thread.
unsafe impl Send for Staging {}
// SAFETY: only `&mut self` writes through it.
unsafe impl Sync for Staging {}

impl Staging {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        // The host reads uncached memory many times more slowly.
        let coherent = Property::HOST_VISIBLE | Property::HOST_COHERENT;
        let choices = [coherent | Property::HOST_CACHED, coherent];
        let buffer = Buffer::new(context, bytes as u64, Usage::UNIFORM_BUFFER, &choices, None)?;
        // SAFETY: the memory is visible to the host, and not yet mapped.
        let mapped = unsafe { context.device.map_memory(buffer.memory, 0, vk::WHOLE_SIZE, Default::default()) }
            .and_then(|pointer| NonNull::new(pointer.cast()).ok_or(vk::Result::ERROR_MEMORY_MAP_FAILED))
            .during("map memory")?;
        Ok(Self { buffer, mapped })
    }

    /// # Safety
    /// The range lies within the buffer, and no queued work uses it.
    pub unsafe fn write(&mut self, offset: usize, bytes: &[u8]) {
        // SAFETY: the caller's promise.
        unsafe { self.mapped.add(offset).as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    /// # Safety
    /// As for [`write`](Self::write).
    pub unsafe fn read(&self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: the caller's promise.
        unsafe { self.mapped.add(offset).as_ptr().copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
    }
}
