//! Changing tensors in place with several kernels, so that a failure never leaves the change half made.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;

use super::{BoundBlock, Call, Check, LEDGER_SLOTS, Opaque, Runtime, capture};
use crate::{Error, ErrorKind, Result};

thread_local! {
    /// Empty when its thread ends. It is never destroyed, so that ops still work in other thread-locals' destructors.
    static CURRENT: ManuallyDrop<RefCell<Option<Update>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

struct Update {
    runtime: *const Runtime,
    launches: Vec<HeldBack>,
}

/// A [`Call`] that is kept for later.
struct HeldBack {
    program: Arc<Opaque>,
    groups: u32,
    buffers: Vec<BoundBlock>,
    arguments: Vec<u64>,
    check: Option<Check>,
}

fn switch_to(update: Option<Update>) -> Option<Update> {
    CURRENT.with(|current| current.replace(update))
}

/// Ends the thread's update, after a failure or a panic too.
struct End;

impl Drop for End {
    fn drop(&mut self) {
        drop(switch_to(None));
    }
}

impl Runtime {
    /// Holds back the launches of `body`, which reads no tensor, until all its checks, allocations and compilations
    /// have succeeded. If the driver then takes some launches and refuses the next, the device is lost.
    pub fn all_or_nothing(&self, body: impl FnOnce() -> Result<()>) -> Result<()> {
        if CURRENT.with(|current| current.borrow().is_some()) {
            return body();
        }
        switch_to(Some(Update { runtime: self, launches: Vec::new() }));
        let _end = End;
        body()?;
        let launches = switch_to(None).map_or_else(Vec::new, |update| update.launches);
        capture::require_room(launches.len())?;
        launches.iter().try_for_each(|launch| self.require_unwatched(&launch.buffers))?;
        let checks = launches.iter().filter(|launch| launch.check.is_some()).count();
        if checks > 0 {
            drop(self.free_slots(checks.min(LEDGER_SLOTS))?);
        }
        launches.iter().enumerate().try_for_each(|(queued, HeldBack { program, groups, buffers, arguments, check })| {
            // SAFETY: these were given to `launch`, in this order.
            let launched = unsafe { self.launch(Call { program, groups: *groups, buffers, arguments, check: *check }) };
            launched.map_err(|error| if queued == 0 { error } else { self.lose(&error) })
        })
    }

    /// Makes every later launch, read and wait fail, since tensors hold what no whole call would have left.
    pub fn lose(&self, cause: &Error) -> Error {
        let lost = || Error::new(ErrorKind::DeviceLost, format!("the device stopped in the middle of a call: {cause}"));
        self.lost.get_or_init(lost).clone()
    }

    pub(crate) fn require_alive(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |lost| Err(lost.clone()))
    }
}

/// Keeps a launch for later, and tells so, if this thread is in [`Runtime::all_or_nothing`].
pub(super) fn hold_back(runtime: &Runtime, Call { program, groups, buffers, arguments, check }: Call<'_>) -> bool {
    CURRENT.with(|current| {
        let mut current = current.borrow_mut();
        let Some(update) = current.as_mut().filter(|update| ptr::eq(update.runtime, runtime)) else { return false };
        let (program, buffers, arguments) = (program.clone(), buffers.to_vec(), arguments.to_vec());
        update.launches.push(HeldBack { program, groups, buffers, arguments, check });
        true
    })
}
