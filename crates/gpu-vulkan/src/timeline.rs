//! The device's progress.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ash::vk;
use gpu_core::Result;

use crate::context::Context;
use crate::error::During;

/// How long a wait asks again and again before it sleeps. Waking takes as long as several short kernels.
const POLLING: Duration = Duration::from_millis(2);

/// Counts finished submissions, which are numbered from 1. Threads wait on it without holding the queue.
pub struct Timeline {
    context: Arc<Context>,
    pub semaphore: vk::Semaphore,
}

impl Timeline {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        // SAFETY: the device was opened with timeline semaphores.
        let semaphore = unsafe { context.device.create_semaphore(&info, None) }.during("create a semaphore")?;
        Ok(Self { context: context.clone(), semaphore })
    }

    /// Waits for a submission that has been made.
    pub fn wait(&self, submission: u64) -> Result<()> {
        let started = Instant::now();
        // SAFETY: the semaphore is this device's.
        let count = || unsafe { self.context.device.get_semaphore_counter_value(self.semaphore) };
        while started.elapsed() < POLLING && count().is_ok_and(|count| count < submission) {
            std::thread::yield_now();
        }
        let (semaphores, values) = ([self.semaphore], [submission]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
        // SAFETY: the semaphore is this device's. On a lost device the call returns.
        unsafe { self.context.device.wait_semaphores(&info, u64::MAX) }.during("wait for the device")
    }

    /// How many are done, of those that were made.
    pub fn finished(&self, submitted: u64) -> Result<u64> {
        // SAFETY: the semaphore is this device's.
        let counted = unsafe { self.context.device.get_semaphore_counter_value(self.semaphore) };
        // Windows ends the waits for a device that it has reset by setting their counters to the largest value.
        let checked =
            counted.and_then(|count| (count <= submitted).then_some(count).ok_or(vk::Result::ERROR_DEVICE_LOST));
        checked.during("ask the device's progress")
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        // SAFETY: the queue holds the timeline until its work is done.
        unsafe { self.context.device.destroy_semaphore(self.semaphore, None) };
    }
}
