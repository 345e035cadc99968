//! Command lists, immediate or recorded. Only a barrier keeps a command from overlapping the one before.

use std::ptr::null_mut;
use std::sync::Arc;

use gpu_core::Result;
use level_zero_sys::*;

use crate::api::{Owned, call, get};
use crate::context::Context;

pub(crate) const NO_EVENT: ze_event_handle_t = ze_event_handle_t(null_mut());

/// The device must be done with it before it is dropped.
///
/// # Safety
/// The unsafe methods append a command, to a list that is not closed. Whatever the command names is of this context,
/// and lives for as long as the command may run. Its `signal` is [`NO_EVENT`], or is reset by the time it runs.
pub(crate) struct List {
    list: Owned<ze_command_list_handle_t>,
    context: Arc<Context>,
}

impl List {
    /// A list that submits each command as it is appended.
    pub fn immediate(context: &Arc<Context>) -> Result<Self> {
        let (device, queue) = (context.adapter.device, context.queue_description());
        // SAFETY: the handles are live, and the list is new.
        unsafe {
            get!(context.api(), zeCommandListCreateImmediate(context.handle(), device, &queue))
                .map(|list| Self::own(context, list))
        }
    }

    /// A list for a command queue to execute, once it is closed.
    pub fn recorded(context: &Arc<Context>) -> Result<Self> {
        let (device, group) = (context.adapter.device, context.adapter.queue_group);
        let description = ze_command_list_desc_t { commandQueueGroupOrdinal: group, ..Default::default() };
        // SAFETY: the handles are live, and the list is new.
        unsafe {
            get!(context.api(), zeCommandListCreate(context.handle(), device, &description))
                .map(|list| Self::own(context, list))
        }
    }

    /// # Safety
    /// The list is the context's, and nobody else's to destroy.
    unsafe fn own(context: &Arc<Context>, list: ze_command_list_handle_t) -> Self {
        // SAFETY: the context is dropped after the list.
        Self { list: unsafe { Owned::new(list, context.api().zeCommandListDestroy) }, context: context.clone() }
    }

    pub fn handle(&self) -> ze_command_list_handle_t {
        self.list.handle()
    }

    pub fn close(&mut self) -> Result<()> {
        // SAFETY: the list is live, and ours alone.
        unsafe { call!(self.context.api(), zeCommandListClose(self.handle())) }
    }

    /// Holds later commands back until the earlier ones are over.
    pub unsafe fn barrier(&mut self, signal: ze_event_handle_t) -> Result<()> {
        // SAFETY: the list is ours alone, and the caller vouches for the rest.
        unsafe { call!(self.context.api(), zeCommandListAppendBarrier(self.handle(), signal, 0, null_mut())) }
    }

    /// Holds later commands back until `event` is signalled, but does not wait for earlier ones.
    pub unsafe fn wait_for(&mut self, mut event: ze_event_handle_t, signal: ze_event_handle_t) -> Result<()> {
        // SAFETY: as for `barrier`.
        unsafe { call!(self.context.api(), zeCommandListAppendBarrier(self.handle(), signal, 1, &mut event)) }
    }

    pub unsafe fn reset(&mut self, event: ze_event_handle_t) -> Result<()> {
        // SAFETY: as for `barrier`.
        unsafe { call!(self.context.api(), zeCommandListAppendEventReset(self.handle(), event)) }
    }

    /// The kernel has its arguments, with which it is safe to run.
    pub unsafe fn launch(&mut self, kernel: ze_kernel_handle_t, groups: u32, signal: ze_event_handle_t) -> Result<()> {
        let (api, list) = (self.context.api(), self.handle());
        let groups = ze_group_count_t { groupCountX: groups, groupCountY: 1, groupCountZ: 1 };
        // SAFETY: as for `barrier`.
        unsafe { call!(api, zeCommandListAppendLaunchKernel(list, kernel, &groups, signal, 0, null_mut())) }
    }

    /// The ranges are apart.
    pub unsafe fn copy(&mut self, to: *mut u8, from: *const u8, bytes: usize, signal: ze_event_handle_t) -> Result<()> {
        let (api, list) = (self.context.api(), self.handle());
        // SAFETY: as for `barrier`.
        unsafe { call!(api, zeCommandListAppendMemoryCopy(list, to.cast(), from.cast(), bytes, signal, 0, null_mut())) }
    }

    /// `to` is aligned.
    pub unsafe fn timestamp(&mut self, to: *mut u64, signal: ze_event_handle_t) -> Result<()> {
        let (api, list) = (self.context.api(), self.handle());
        // SAFETY: as for `barrier`.
        unsafe { call!(api, zeCommandListAppendWriteGlobalTimestamp(list, to, signal, 0, null_mut())) }
    }
}
