//! What a test can ask of the driver directly: failures, and counts.

use std::ffi::{CStr, c_char};

use level_zero_sys::*;

use crate::objects::{Object, Objects, objects};

/// What can fail.
#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    /// Of memory or of any other object.
    Allocation,
    /// Appending to a list, closing it or executing it.
    Submission,
    Wait,
}

#[derive(Default)]
pub struct Failures {
    /// The calls that count, of which one runs out of memory. With none, all count, and one loses the device.
    only: Option<Call>,
    /// Which of them fails, from 1.
    nth: u32,
    counted: u32,
    lost: bool,
}

/// Fails the `nth` call from now, or none for 0, and mends a lost device. Gives the number of calls that were counted
/// since it was last called. `what` is one of:
/// - `allocation` or `submission`: one such call is out of memory, and has no effect.
/// - `device`: at an allocation, a submission or a wait, pending work is dropped and all of these fail from then on.
#[unsafe(no_mangle)]
unsafe extern "C" fn testDriverFail(what: *const c_char, nth: u32) -> u32 {
    // SAFETY: the caller gives a string.
    let only = match unsafe { CStr::from_ptr(what) }.to_bytes() {
        b"allocation" => Some(Call::Allocation),
        b"submission" => Some(Call::Submission),
        b"device" => None,
        _ => panic!("only an allocation, a submission or the device can fail"),
    };
    std::mem::replace(&mut objects().failures, Failures { only, nth, ..Failures::default() }).counted
}

/// How many objects exist.
#[unsafe(no_mangle)]
extern "C" fn testDriverObjects() -> usize {
    objects().entries.len()
}

/// How many launches have run.
#[unsafe(no_mangle)]
extern "C" fn testDriverLaunches() -> usize {
    objects().launches
}

impl Objects {
    /// Does a call's work, unless it is to fail.
    pub fn attempt(&mut self, call: Call, work: impl FnOnce(&mut Self)) -> ze_result_t {
        let failures = &mut self.failures;
        if failures.only.is_none_or(|only| only == call) {
            failures.counted = failures.counted.saturating_add(1);
            match failures.only {
                _ if failures.counted != failures.nth => {}
                Some(_) => return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
                None => self.lose_device(),
            }
        }
        if self.failures.lost {
            return ZE_RESULT_ERROR_DEVICE_LOST;
        }
        work(self);
        ZE_RESULT_SUCCESS
    }

    fn lose_device(&mut self) {
        self.failures.lost = true;
        self.pending.clear();
        for entry in self.entries.values_mut() {
            if let Object::Fence(fence) = &mut entry.object {
                fence.executing = None;
            }
        }
    }
}
