//! An open device, as the runtime sees it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ash::vk;
use gpu_core::internal::{Binding, Dispatch, Driver, Product};
use gpu_core::{DeviceInfo, Error, ErrorKind, Result};
use gpu_ir::code::Kernel;

use crate::adapter::Adapter;
use crate::arguments;
use crate::batch::{STAGING_BYTES, Ticks};
use crate::buffer::Staging;
use crate::context::Context;
use crate::error::lock;
use crate::matmul::Multiplier;
use crate::memory::{Allocator, Memory};
use crate::program::Program;
use crate::queue::{Queue, Timeline};

pub struct VulkanDriver {
    /// Declared first, so that its work ends before the rest is dropped.
    queue: Mutex<Queue>,
    timeline: Arc<Timeline>,
    /// Two halves: the device fills one while the host empties the other.
    readback: Mutex<Staging>,
    allocator: Allocator,
    multiplier: Multiplier,
    context: Arc<Context>,
}

pub struct Timestamp {
    batch: u64,
    ticks: Ticks,
}

impl VulkanDriver {
    pub fn open(adapter: Adapter) -> Result<Self> {
        let context = Context::open(adapter)?;
        let timeline = Arc::new(Timeline::new(&context)?);
        Ok(Self {
            queue: Mutex::new(Queue::new(&context, &timeline)),
            timeline,
            readback: Mutex::new(Staging::new(&context, 2 * STAGING_BYTES)?),
            allocator: Allocator::new(&context),
            multiplier: Multiplier::new(&context),
            context,
        })
    }

    /// Waits for a submitted batch, while other threads go on queueing.
    fn finish(&self, batch: u64) -> Result<()> {
        let waited = self.timeline.wait(batch);
        let mut queue = lock(&self.queue);
        waited.map_err(|error| queue.fail(&error))?;
        queue.retire()
    }

    fn ticks(&self, timestamp: &Timestamp) -> Result<u64> {
        if timestamp.ticks.get().is_none() {
            let submitted = lock(&self.queue).submit()?;
            self.finish(timestamp.batch.min(submitted))?;
        }
        let foreign = || Error::new(ErrorKind::InvalidInput, "the timestamp is from another device");
        timestamp.ticks.get().copied().ok_or_else(foreign)
    }
}

impl Driver for VulkanDriver {
    type Memory = Memory;
    type Program = Program;
    type Recording = std::convert::Infallible;
    type Timestamp = Timestamp;

    fn info(&self) -> &DeviceInfo {
        &self.context.adapter.info
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        self.allocator.allocate(bytes as u64)
    }

    unsafe fn upload(&self, to: &Memory, offset: usize, bytes: &[u8]) -> Result<()> {
        let mut queue = lock(&self.queue);
        for (number, piece) in bytes.chunks(STAGING_BYTES).enumerate() {
            // SAFETY: the piece is part of the caller's range.
            unsafe { queue.upload(to, offset + number * STAGING_BYTES, piece) }?;
        }
        Ok(())
    }

    unsafe fn download(&self, from: &Memory, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let readback = lock(&self.readback);
        let total = bytes.len();
        let half = |piece: usize| piece % 2 * STAGING_BYTES;
        let request = |piece: usize| {
            let start = piece * STAGING_BYTES;
            let size = STAGING_BYTES.min(total - start) as u64;
            let region = vk::BufferCopy { src_offset: (offset + start) as u64, dst_offset: half(piece) as u64, size };
            // SAFETY: the piece is part of the caller's range, and the previous one in its half has been read.
            unsafe { lock(&self.queue).download(from, &readback.buffer, region) }
        };
        let mut batch = request(0)?;
        for (number, piece) in bytes.chunks_mut(STAGING_BYTES).enumerate() {
            let is_last = (number + 1) * STAGING_BYTES >= total;
            let next = if is_last { Ok(batch) } else { request(number + 1) };
            self.finish(batch)?;
            // SAFETY: the copy to this half is done, and the next goes to the other.
            unsafe { readback.read(half(number), piece) };
            batch = next?;
        }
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
        let mut space = [0; arguments::MAX_BYTES];
        let packed = program.arguments.pack(arguments, &mut space);
        // SAFETY: the caller's promise.
        unsafe { lock(&self.queue).launch(program, groups, buffers, packed) }
    }

    unsafe fn record(&self, _: &[Dispatch<'_, Self::Program, Self::Memory>]) -> Result<Self::Recording> {
        Err(gpu_core::Error::new(gpu_core::ErrorKind::Unsupported, "this backend cannot record"))
    }

    unsafe fn replay(&self, recording: &Self::Recording) -> Result<()> {
        match *recording {}
    }

    unsafe fn matmul(&self, product: &Product<'_>) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { self.multiplier.multiply(self, product) }
    }

    fn wait(&self) -> Result<()> {
        let last = lock(&self.queue).submit()?;
        self.finish(last)?;
        self.context.validation.check()
    }

    fn timestamp(&self) -> Result<Timestamp> {
        let (batch, ticks) = lock(&self.queue).timestamp()?;
        Ok(Timestamp { batch, ticks })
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
