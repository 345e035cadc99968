//! An open device, as the runtime sees it.

use std::sync::Arc;
use std::time::Duration;

use gpu_core::internal::{Binding, Dispatch, Driver};
use gpu_core::{DeviceInfo, Error, ErrorKind, Result};
use gpu_ir::code::Kernel;

use crate::batch::Batch;
use crate::commands::{Commands, Ticks};
use crate::context::Context;
use crate::memory::{Allocator, Memory};
use crate::program::Program;
use crate::queue::Queue;
use crate::transfer::Transfers;

/// The most launches in one submission of a recording, since even the least of them takes some microseconds.
const MAX_RECORDED_LAUNCHES: u32 = 4096;

/// The runtime waits before it drops this.
pub struct VulkanDriver {
    pub queue: Queue,
    transfers: Transfers,
    pub allocator: Allocator,
    pub context: Arc<Context>,
}

pub struct Timestamp {
    submission: u64,
    ticks: Ticks,
}

impl VulkanDriver {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let queue = Queue::new(&context)?;
        Ok(Self { queue, transfers: Transfers::new(&context), allocator: Allocator::new(&context), context })
    }

    fn ticks(&self, timestamp: &Timestamp) -> Result<u64> {
        if timestamp.ticks.get().is_none() {
            self.queue.finish(timestamp.submission)?;
        }
        let unwritten = || Error::new(ErrorKind::Driver, "Vulkan finished the work, but not its timestamp");
        timestamp.ticks.get().copied().ok_or_else(unwritten)
    }
}

impl Driver for VulkanDriver {
    type Memory = Memory;
    type Program = Program;
    /// A batch for each submission.
    type Recording = Vec<Batch>;
    type Timestamp = Timestamp;

    fn info(&self) -> &DeviceInfo {
        &self.context.adapter.info
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        self.allocator.allocate(bytes as u64)
    }

    unsafe fn upload(&self, to: &Memory, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise, and the runtime waits before it drops the memory.
        unsafe { self.transfers.upload(&self.queue, to.region.part(offset, bytes.len()), bytes) }
    }

    unsafe fn download(&self, from: &Memory, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise, and the runtime waits before it drops the memory.
        unsafe { self.transfers.download(&self.queue, from.region.part(offset, bytes.len()), bytes) }?;
        self.context.validation.check()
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
        // SAFETY: the caller's promise, and the runtime waits before it drops the program or the memory.
        unsafe { self.queue.push(|commands| commands.dispatch(program, groups, buffers, arguments)) }.map(drop)
    }

    unsafe fn record(&self, dispatches: &[Dispatch<'_, Program, Memory>]) -> Result<Vec<Batch>> {
        // New commands start with a barrier, which orders them after all earlier work and their own earlier runs.
        let (mut commands, mut batches) = (Commands::default(), Vec::new());
        for (number, Dispatch { program, groups, buffers, arguments, .. }) in (1..).zip(dispatches) {
            commands.dispatch(program, *groups, buffers, arguments);
            if number == dispatches.len()
                || commands.count == MAX_RECORDED_LAUNCHES
                || commands.is_long_for(self.info())
            {
                // SAFETY: the caller's promise.
                batches.push(unsafe { Batch::reusable(&self.context, &commands) }?);
                commands.clear();
            }
        }
        Ok(batches)
    }

    unsafe fn replay(&self, recording: &Vec<Batch>) -> Result<()> {
        // SAFETY: the caller's promise, and the runtime waits before it drops the recording.
        unsafe { self.queue.replay(recording) }
    }

    fn wait(&self) -> Result<()> {
        self.queue.finish_all()?;
        self.context.validation.check()
    }

    fn timestamp(&self) -> Result<Timestamp> {
        let ticks = Ticks::default();
        // SAFETY: a timestamp names nothing.
        let submission = unsafe { self.queue.push(|commands| commands.timestamp(ticks.clone())) }?;
        Ok(Timestamp { submission, ticks })
    }

    fn elapsed(&self, start: &Timestamp, end: &Timestamp) -> Result<Duration> {
        let adapter = &self.context.adapter;
        // The counter wraps at its width, and an end before the start counts as no time.
        let unused_bits = 64 - adapter.timestamp_bits;
        let difference = self.ticks(end)?.wrapping_sub(self.ticks(start)?);
        let ticks = ((difference << unused_bits).cast_signed() >> unused_bits).max(0);
        Ok(Duration::from_nanos((ticks as f64 * f64::from(adapter.limits.timestamp_period)) as u64))
    }
}
