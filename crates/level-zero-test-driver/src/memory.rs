//! Allocations. The CPU runtime can use any of the host's memory, so both kinds come from the host's allocator.

use std::alloc::{Layout, alloc, dealloc};

use level_zero_sys::*;

use crate::device::{self, MEMORY, PLAIN_ALLOCATION_LIMIT};
use crate::objects::{Entry, Handle, Object, Objects, objects};

/// New memory starts with this byte, which makes floats NaN and indices huge.
const POISON: u8 = 0xff;
/// No more is poisoned, so that a large allocation costs nothing until it is used.
const POISONED_BYTES: usize = 1 << 20;
/// This much poison follows each allocation, and must still be there when it is freed.
const GUARD_BYTES: usize = 256;

#[derive(Debug)]
pub struct Allocation {
    pub start: usize,
    pub bytes: usize,
    layout: Layout,
    /// `ZE_MEMORY_TYPE_HOST` or `ZE_MEMORY_TYPE_DEVICE`.
    kind: u32,
}

impl Allocation {
    fn new(kind: u32, bytes: usize, alignment: usize) -> Option<Self> {
        let layout = Layout::from_size_align(bytes + GUARD_BYTES, alignment.max(1)).ok()?;
        // SAFETY: the layout is not empty, and both poisoned ranges lie within it.
        unsafe {
            let start = std::ptr::NonNull::new(alloc(layout))?;
            start.write_bytes(POISON, bytes.min(POISONED_BYTES));
            start.add(bytes).write_bytes(POISON, GUARD_BYTES);
            Some(Self { start: start.as_ptr() as usize, bytes, layout, kind })
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `new` allocated and filled the guard, and no command uses the memory any more.
        unsafe {
            let guard = std::slice::from_raw_parts((self.start + self.bytes) as *const u8, GUARD_BYTES);
            assert!(guard.iter().all(|&byte| byte == POISON), "a kernel wrote past the end of {} bytes", self.bytes);
            dealloc(self.start as *mut u8, self.layout);
        }
    }
}

/// A write to host memory, which can be taken back and made again.
pub struct Write {
    pub allocation: Handle,
    to: usize,
    /// Whichever of the old bytes and the new are not in the memory.
    other: Vec<u8>,
}

impl Write {
    pub fn toggle(&mut self) {
        // SAFETY: the range is in the allocation, and the write is forgotten when that is freed.
        unsafe { std::ptr::swap_nonoverlapping(self.to as *mut u8, self.other.as_mut_ptr(), self.other.len()) }
    }
}

impl Objects {
    /// The allocation of a context that holds a range.
    fn find(&self, context: Handle, address: usize, bytes: usize) -> Option<&Allocation> {
        match self.entries.range(..=address).next_back()? {
            (start, Entry { parent, object: Object::Allocation(allocation) }) => {
                (address + bytes <= start + allocation.bytes && *parent == Some(context)).then_some(allocation)
            }
            _ => None,
        }
    }

    /// The allocation that holds a range, which must be of the same context as `list`.
    pub fn allocation_of(&self, list: Handle, address: usize, bytes: usize) -> &Allocation {
        self.find(self.context_of(list), address, bytes)
            .unwrap_or_else(|| panic!("{bytes} bytes at {address:#x} are not memory of the command list's context"))
    }

    /// Writes as a command of `list` does, which the host does not see until a flush.
    pub fn write(&mut self, list: Handle, to: usize, bytes: Vec<u8>) {
        let &Allocation { start, kind, .. } = self.allocation_of(list, to, bytes.len());
        let mut write = Write { allocation: start, to, other: bytes };
        write.toggle();
        if kind == ZE_MEMORY_TYPE_HOST {
            self.unflushed.push(write);
        }
    }

    fn allocated_bytes(&self) -> usize {
        let bytes =
            |entry: &Entry| if let Object::Allocation(allocation) = &entry.object { allocation.bytes } else { 0 };
        self.entries.values().map(bytes).sum()
    }
}

fn allocate(
    context: Handle,
    kind: u32,
    bytes: usize,
    alignment: usize,
    relaxed: bool,
    start: &mut usize,
) -> ze_result_t {
    if bytes == 0 || (bytes >= PLAIN_ALLOCATION_LIMIT && !relaxed) {
        return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    }
    let mut objects = objects();
    let fits = bytes <= MEMORY - objects.allocated_bytes();
    match fits.then(|| Allocation::new(kind, bytes, alignment)).flatten() {
        Some(allocation) => objects.create(Some(context), Object::Allocation(allocation), start),
        None => ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
    }
}

pub unsafe extern "C" fn allocate_on_device(
    context: Handle,
    description: &ze_device_mem_alloc_desc_t,
    bytes: usize,
    alignment: usize,
    _device: Handle,
    start: &mut usize,
) -> ze_result_t {
    // SAFETY: we offer no other extension of this structure.
    let limits = unsafe { description.pNext.cast::<ze_relaxed_allocation_limits_exp_desc_t>().as_ref() };
    let relaxed = limits.is_some_and(|limits| {
        limits.stype == ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC
            && limits.flags == ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE
    });
    allocate(context, ZE_MEMORY_TYPE_DEVICE, bytes, alignment, relaxed, start)
}

pub extern "C" fn allocate_on_host(
    context: Handle,
    _: &ze_host_mem_alloc_desc_t,
    bytes: usize,
    alignment: usize,
    start: &mut usize,
) -> ze_result_t {
    allocate(context, ZE_MEMORY_TYPE_HOST, bytes, alignment, false, start)
}

pub extern "C" fn free(_context: Handle, start: usize) -> ze_result_t {
    objects().remove(start);
    ZE_RESULT_SUCCESS
}

pub extern "C" fn properties(
    context: Handle,
    address: usize,
    properties: &mut ze_memory_allocation_properties_t,
    device: Option<&mut Handle>,
) -> ze_result_t {
    properties.r#type = objects().find(context, address, 1).map_or(ZE_MEMORY_TYPE_UNKNOWN, |found| found.kind);
    if let Some(device) = device {
        *device = if properties.r#type == ZE_MEMORY_TYPE_DEVICE { device::handle() } else { 0 };
    }
    ZE_RESULT_SUCCESS
}

pub extern "C" fn range(context: Handle, address: usize, start: &mut usize, bytes: &mut usize) -> ze_result_t {
    let objects = objects();
    let allocation = objects.find(context, address, 1).expect("the range of memory outside the context was asked for");
    (*start, *bytes) = (allocation.start, allocation.bytes);
    ZE_RESULT_SUCCESS
}
