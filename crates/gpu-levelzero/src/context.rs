//! A device's context, and memory in it.

use std::ffi::c_void;
use std::sync::Arc;

use gpu_core::Result;
use level_zero_sys::*;

use crate::api::{Owned, get};
use crate::discovery::Adapter;

/// A cache line, so that allocations share none.
const ALIGNMENT: usize = 64;

/// The driver may round an allocation up to this.
const LARGEST_PAGE: usize = 2 << 20;

/// What owns one open device's objects. Each of them keeps it alive.
pub(crate) struct Context {
    handle: ze_context_handle_t,
    /// None for the user's context.
    _owned: Option<Owned<ze_context_handle_t>>,
    pub adapter: Adapter,
}

impl Context {
    pub fn new(adapter: Adapter) -> Result<Arc<Self>> {
        let api = &adapter.api;
        // SAFETY: the driver is live, and whatever is made from the context holds the `Arc`.
        let owned = unsafe {
            Owned::new(get!(api, zeContextCreate(adapter.driver, &Default::default()))?, api.zeContextDestroy)
        };
        Ok(Arc::new(Self { handle: owned.handle(), _owned: Some(owned), adapter }))
    }

    /// # Safety
    /// The context is of the adapter's driver, has its device, and outlives the result.
    pub unsafe fn borrowed(adapter: Adapter, handle: ze_context_handle_t) -> Arc<Self> {
        Arc::new(Self { handle, _owned: None, adapter })
    }

    pub fn api(&self) -> &Api {
        &self.adapter.api
    }

    pub fn handle(&self) -> ze_context_handle_t {
        self.handle
    }

    /// For the immediate list and the command queue alike, so that they start their work in the order of submission.
    pub fn queue_description(&self) -> ze_command_queue_desc_t {
        let (ordinal, mode) = (self.adapter.queue_group, ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
        ze_command_queue_desc_t { ordinal, mode, ..Default::default() }
    }
}

/// Device or host memory. Freeing does not wait, so the device must be done with it before it is dropped.
pub struct Memory {
    start: *mut c_void,
    /// The size of the allocation that it lies in.
    allocated: usize,
    /// What frees it, unless it is the user's.
    context: Option<Arc<Context>>,
}

// SAFETY: this only owns the allocation, which any thread may free; the queue orders the accesses.
unsafe impl Send for Memory {}
// SAFETY: as for `Send`.
unsafe impl Sync for Memory {}

impl Memory {
    pub(crate) fn on_device(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let flags = ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE;
        let mut relaxed = ze_relaxed_allocation_limits_exp_desc_t { flags, ..Default::default() };
        let mut description = ze_device_mem_alloc_desc_t::default();
        if bytes as u64 >= context.adapter.plain_allocation_limit {
            description.pNext = (&raw mut relaxed).cast();
        }
        let device = context.adapter.device;
        // SAFETY: the handles are live, and both descriptions outlive the call.
        let start =
            unsafe { get!(context.api(), zeMemAllocDevice(context.handle(), &description, bytes, ALIGNMENT, device)) }?;
        Ok(Self { start, allocated: bytes, context: Some(context.clone()) })
    }

    /// Memory that both the host and the device can reach.
    pub(crate) fn on_host(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        // SAFETY: the context is live.
        let start =
            unsafe { get!(context.api(), zeMemAllocHost(context.handle(), &Default::default(), bytes, ALIGNMENT)) }?;
        Ok(Self { start, allocated: bytes, context: Some(context.clone()) })
    }

    /// Memory that someone else frees.
    pub(crate) fn borrowed(start: *mut c_void, allocated: usize) -> Self {
        Self { start, allocated, context: None }
    }

    /// Whether 32-bit offsets fall short. The driver describes the whole allocation to a kernel, whatever part it uses.
    pub(crate) fn is_large(&self) -> bool {
        u32::try_from(self.allocated.next_multiple_of(LARGEST_PAGE)).is_err()
    }

    pub(crate) fn at(&self, offset: usize) -> *mut u8 {
        self.start.cast::<u8>().wrapping_add(offset)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(context) = &self.context {
            // SAFETY: the allocation is this context's, and its owner has waited for the device.
            unsafe { (context.api().zeMemFree)(context.handle(), self.start) };
        }
    }
}
