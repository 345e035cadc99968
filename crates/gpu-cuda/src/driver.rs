//! One open GPU.

use std::time::Duration;

use gpu_core::internal::{Addressed, Binding, Dispatch, Driver, Streamed};
use gpu_core::{DeviceInfo, Result};
use gpu_ir::code::Kernel;

use crate::context::{Event, Memory};
use crate::discovery::Gpu;
use crate::graph::Graph;
use crate::program::{Program, Source};
use crate::queue::Queue;
use crate::sys::{self, CUevent_flags};
use crate::transfer::Staging;

pub(crate) struct CudaDriver {
    pub gpu: Gpu,
    staging: Staging,
    pub queue: Queue,
}

impl CudaDriver {
    pub fn new(queue: Queue, gpu: Gpu) -> Self {
        Self { gpu, staging: Staging::default(), queue }
    }
}

impl Driver for CudaDriver {
    type Memory = Memory;
    type Program = Program;
    type Recording = Graph;
    type Timestamp = Event;

    fn info(&self) -> &DeviceInfo {
        &self.gpu.info
    }

    fn allocate(&self, bytes: usize) -> Result<Self::Memory> {
        let action = format!("allocate {bytes} bytes");
        // SAFETY: the two functions are a pair.
        unsafe { self.queue.context().create(&action, |out| sys::cuMemAlloc_v2(out, bytes), sys::cuMemFree_v2) }
    }

    unsafe fn upload(&self, to: &Self::Memory, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller keeps the range within the allocation.
        unsafe { self.staging.upload(self.queue.stream()?, to.handle() + offset as u64, bytes) }
    }

    unsafe fn download(&self, from: &Self::Memory, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller keeps the range within the allocation.
        unsafe { self.staging.download(self.queue.stream()?, from.handle() + offset as u64, bytes) }
    }

    fn compile(&self, kernel: &Kernel) -> Result<Program> {
        Program::compile(self.queue.context(), Source::of(kernel, self.gpu.sm)?)
    }

    unsafe fn launch(
        &self,
        program: &Program,
        groups: u32,
        buffers: &[Binding<'_, Self::Memory>],
        arguments: &[u64],
    ) -> Result<()> {
        // SAFETY: the caller's conditions are the same.
        unsafe { self.queue.launch(program, groups, buffers, arguments) }
    }

    unsafe fn record(&self, dispatches: &[Dispatch<'_, Program, Memory>]) -> Result<Graph> {
        // SAFETY: the caller's conditions are the same.
        unsafe { Graph::new(&self.gpu, self.queue.context(), dispatches) }
    }

    unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: the caller's conditions are the same.
        unsafe { graph.launch(self.queue.stream()?) }
    }

    fn addressed(&self) -> Option<&dyn Addressed> {
        Some(self)
    }

    fn streamed(&self) -> Option<&dyn Streamed> {
        Some(self)
    }

    fn wait(&self) -> Result<()> {
        self.queue.stream()?.wait()
    }

    fn timestamp(&self) -> Result<Event> {
        let event = Event::new(self.queue.context(), CUevent_flags::CU_EVENT_DEFAULT)?;
        event.record(self.queue.stream()?)?;
        Ok(event)
    }

    fn elapsed(&self, start: &Event, end: &Event) -> Result<Duration> {
        start.wait()?;
        end.wait()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive, timed and complete.
        let measure = || unsafe { sys::cuEventElapsedTime(&mut milliseconds, *start.handle(), *end.handle()) };
        self.queue.context().call("read a timestamp", measure)?;
        // Timestamps in the wrong order are no time apart.
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}
