//! What the driver knows of another library's pointer.

use std::ffi::c_void;
use std::ptr;

use gpu_core::{Result, require};

use crate::context::Context;
use crate::discovery::Gpu;
use crate::sys::{self, CUcontext, CUmemorytype, CUpointer_attribute as Attribute};

/// All zero for an address that the driver does not know.
#[derive(Default)]
struct Facts {
    memory_type: u32,
    managed: u32,
    ordinal: i32,
    /// Null for memory of the virtual-memory and pool calls, which belongs to the GPU.
    context: CUcontext,
    /// The allocation. For the virtual-memory calls it is all that was reserved, whether mapped or not.
    start: u64,
    size: usize,
}

impl Facts {
    fn of(context: &Context, address: u64) -> Result<Self> {
        let mut facts = Self::default();
        let queries: [(Attribute, *mut c_void); 6] = [
            (Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, ptr::from_mut(&mut facts.memory_type).cast()),
            (Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED, ptr::from_mut(&mut facts.managed).cast()),
            (Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, ptr::from_mut(&mut facts.ordinal).cast()),
            (Attribute::CU_POINTER_ATTRIBUTE_CONTEXT, ptr::from_mut(&mut facts.context).cast()),
            (Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, ptr::from_mut(&mut facts.start).cast()),
            (Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE, ptr::from_mut(&mut facts.size).cast()),
        ];
        let (mut attributes, mut places) = (queries.map(|query| query.0), queries.map(|query| query.1));
        // SAFETY: each attribute has a place of its type, and the address is only looked up.
        context.call("look up an address", || unsafe {
            sys::cuPointerGetAttributes(queries.len() as u32, attributes.as_mut_ptr(), places.as_mut_ptr(), address)
        })?;
        Ok(facts)
    }

    fn is_on_a_gpu(&self) -> bool {
        self.managed != 0 || self.memory_type == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32
    }
}

/// Refuses a range of one or more bytes that kernels in this context cannot use.
pub(crate) fn require_usable(gpu: &Gpu, context: &Context, address: u64, bytes: u64) -> Result<()> {
    let facts = Facts::of(context, address)?;
    require!(facts.is_on_a_gpu(), "the address {address:#x} is not in a GPU's memory: it is the host's, or was freed");
    if facts.managed == 0 {
        let (theirs, ours) = (facts.ordinal, gpu.ordinal);
        require!(usize::try_from(theirs) == Ok(ours), "the address {address:#x} is on GPU {theirs}, not on GPU {ours}");
        let is_ours = facts.context.is_null() || facts.context == context.handle();
        require!(is_ours, "the address {address:#x} belongs to another CUDA context than the device's");
    }
    let room = (facts.start + facts.size as u64).saturating_sub(address);
    require!(bytes <= room, "the elements span {bytes} bytes, and the allocation ends {room} bytes after {address:#x}");
    let is_mapped = Facts::of(context, address + bytes - 1)?.is_on_a_gpu();
    require!(is_mapped, "the elements span {bytes} bytes from {address:#x}, and the last of them are not mapped");
    Ok(())
}
