//! Events: single ones, and a ring that follows the device's progress.

use std::collections::VecDeque;
use std::sync::Arc;

use gpu_core::{Error, ErrorKind, Result};
use level_zero_sys::*;

use crate::api::{Owned, call, get};
use crate::context::Context;

/// The most commands that the host is ahead of the device.
const MAX_IN_FLIGHT: u32 = 256;

struct Pool {
    pool: Owned<ze_event_pool_handle_t>,
    context: Arc<Context>,
}

impl Pool {
    fn new(context: &Arc<Context>, count: u32) -> Result<Arc<Self>> {
        let (api, mut device) = (context.api(), context.adapter.device);
        let description = ze_event_pool_desc_t { flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE, count, ..Default::default() };
        // SAFETY: the handles are live, and each of the pool's events holds the `Arc`.
        let pool = unsafe {
            let pool = get!(api, zeEventPoolCreate(context.handle(), &description, 1, &mut device))?;
            Owned::new(pool, api.zeEventPoolDestroy)
        };
        Ok(Arc::new(Self { pool, context: context.clone() }))
    }
}

/// An event that the host can wait for. The device must be done with it before it is dropped.
pub(crate) struct Event {
    event: Owned<ze_event_handle_t>,
    pool: Arc<Pool>,
}

impl Event {
    /// `scope` says who sees, after the signal, what was written before it.
    pub fn new(context: &Arc<Context>, scope: u32) -> Result<Self> {
        Self::in_pool(&Pool::new(context, 1)?, 0, scope)
    }

    fn in_pool(pool: &Arc<Pool>, index: u32, scope: u32) -> Result<Self> {
        let api = pool.context.api();
        let description = ze_event_desc_t { index, signal: scope, wait: scope, ..Default::default() };
        // SAFETY: the pool is live, and is dropped after the event.
        let event =
            unsafe { Owned::new(get!(api, zeEventCreate(pool.pool.handle(), &description))?, api.zeEventDestroy) };
        Ok(Self { event, pool: pool.clone() })
    }

    pub fn handle(&self) -> ze_event_handle_t {
        self.event.handle()
    }

    /// Waits for the signal, and makes the event ready for the next.
    ///
    /// # Safety
    /// A command that signals it has been submitted, and no other command that may yet run uses it.
    pub unsafe fn consume(&self) -> Result<()> {
        let (api, event) = (self.pool.context.api(), self.handle());
        // SAFETY: the event is live, and the caller's to reset. An endless wait ends when the device is lost.
        unsafe {
            call!(api, zeEventHostSynchronize(event, u64::MAX)).and_then(|()| call!(api, zeEventHostReset(event)))
        }
        .map_err(as_loss)
    }
}

/// For a failure after which nobody knows what the device has done.
pub(crate) fn as_loss(error: Error) -> Error {
    match error.kind() {
        ErrorKind::DeviceLost => error,
        _ => Error::new(ErrorKind::DeviceLost, format!("the device was lost: {error}")),
    }
}

/// An event for each command in flight. They bound that work, and let the host wait for it without appending
/// anything, which could fail. They flush no cache, so the host learns only that a command is over.
pub(crate) struct Progress {
    /// Oldest first.
    in_flight: VecDeque<Event>,
    spare: Vec<Event>,
    pool: Arc<Pool>,
}

impl Progress {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self { in_flight: VecDeque::new(), spare: Vec::new(), pool: Pool::new(context, MAX_IN_FLIGHT)? })
    }

    /// Follows one more command.
    ///
    /// # Safety
    /// If `append` succeeds, it has submitted a command that signals the event, and otherwise nothing that uses it.
    pub unsafe fn follow(&mut self, append: impl FnOnce(ze_event_handle_t) -> Result<()>) -> Result<()> {
        if self.in_flight.len() == MAX_IN_FLIGHT as usize {
            self.wait_for_oldest()?;
        }
        // With no spare one, all events are in flight, and their number is the next free index.
        let event = self.spare.pop().map_or_else(|| Event::in_pool(&self.pool, self.in_flight.len() as u32, 0), Ok)?;
        let appended = append(event.handle());
        match appended {
            Ok(()) => self.in_flight.push_back(event),
            Err(_) => self.spare.push(event),
        }
        appended
    }

    pub fn wait_for_all(&mut self) -> Result<()> {
        (0..self.in_flight.len()).try_for_each(|_| self.wait_for_oldest())
    }

    fn wait_for_oldest(&mut self) -> Result<()> {
        if let Some(oldest) = self.in_flight.front() {
            // SAFETY: promised to `follow`.
            unsafe { oldest.consume() }?;
        }
        self.spare.extend(self.in_flight.pop_front());
        Ok(())
    }
}
