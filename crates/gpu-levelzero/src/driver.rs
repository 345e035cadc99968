//! One open device, as the runtime sees it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpu_core::internal::{Binding, Dispatch, Driver, lock};
use gpu_core::{DeviceInfo, Error, ErrorKind, Result};
use gpu_ir::code::Kernel;

use crate::context::{Context, Memory};
use crate::discovery::adapters;
use crate::program::Program;
use crate::queue::{Queue, Ticks};
use crate::recording::Recording;

/// One open device.
pub struct LevelZeroDriver {
    queue: Mutex<Queue>,
    pub(crate) context: Arc<Context>,
}

impl LevelZeroDriver {
    /// Opens the device at this position in the backend's list.
    pub fn open(index: usize) -> Result<Self> {
        let adapters = adapters()?;
        let adapter = adapters.get(index).ok_or_else(|| {
            Error::new(ErrorKind::Unavailable, format!("there is no device {index}: Level Zero has {}", adapters.len()))
        })?;
        Self::within(Context::new(adapter.clone())?)
    }

    pub(crate) fn within(context: Arc<Context>) -> Result<Self> {
        Ok(Self { queue: Mutex::new(Queue::new(context.clone())?), context })
    }

    fn with_queue<T>(&self, action: impl FnOnce(&mut Queue) -> Result<T>) -> Result<T> {
        lock(&self.queue).unless_lost(action)
    }
}

impl Driver for LevelZeroDriver {
    type Memory = Memory;
    type Program = Program;
    type Recording = Recording;
    type Timestamp = Ticks;

    fn info(&self) -> &DeviceInfo {
        &self.context.adapter.info
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        Memory::on_device(&self.context, bytes)
    }

    unsafe fn upload(&self, to: &Memory, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range, and the runtime waits before it frees memory.
        self.with_queue(|queue| unsafe { queue.upload(to.at(offset), bytes) })
    }

    unsafe fn download(&self, from: &Memory, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        self.with_queue(|queue| unsafe { queue.download(from.at(offset), bytes) })
    }

    fn compile(&self, kernel: &Kernel) -> Result<Program> {
        Program::compile(&self.context, kernel)
    }

    unsafe fn launch(
        &self,
        program: &Program,
        groups: u32,
        buffers: &[Binding<'_, Memory>],
        arguments: &[u64],
    ) -> Result<()> {
        // SAFETY: the caller vouches for the kernel's accesses, and the runtime waits before it drops anything.
        self.with_queue(|queue| unsafe { queue.launch(program, groups, buffers, arguments) })
    }

    unsafe fn record(&self, dispatches: &[Dispatch<'_, Program, Memory>]) -> Result<Recording> {
        // SAFETY: the caller vouches for the launches.
        self.with_queue(|queue| unsafe { queue.record(dispatches) })
    }

    unsafe fn replay(&self, recording: &Recording) -> Result<()> {
        // SAFETY: the recording is this queue's, and what it uses is alive.
        self.with_queue(|queue| unsafe { queue.replay(recording) })
    }

    fn wait(&self) -> Result<()> {
        self.with_queue(Queue::wait)
    }

    fn timestamp(&self) -> Result<Ticks> {
        self.with_queue(Queue::timestamp)
    }

    fn elapsed(&self, start: &Ticks, end: &Ticks) -> Result<Duration> {
        if start.get().is_none() || end.get().is_none() {
            self.wait()?;
        }
        let (Some(&start), Some(&end)) = (start.get(), end.get()) else {
            return Err(Error::new(ErrorKind::InvalidInput, "a timestamp belongs to another device"));
        };
        let adapter = &self.context.adapter;
        Ok(time_between(start, end, adapter.timestamp_bits, adapter.ticks_per_second))
    }
}

fn time_between(start: u64, end: u64, clock_bits: u32, ticks_per_second: u64) -> Duration {
    let ticks = end.wrapping_sub(start) & (u64::MAX >> (64 - clock_bits));
    Duration::from_nanos_u128(u128::from(ticks) * 1_000_000_000 / u128::from(ticks_per_second))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_is_right_when_the_clock_wraps() {
        assert_eq!(time_between((1 << 36) - 96, 96, 36, 19_200_000), Duration::from_micros(10));
        assert_eq!(time_between(u64::MAX, 4, 64, 1_000_000_000), Duration::from_nanos(5));
    }
}
