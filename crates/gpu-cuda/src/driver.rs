//! One open GPU.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use cudarc::driver::sys::{self, CUevent_flags};
use gpu_core::internal::{Addressed, Binding, Dispatch, Driver, Product, knob};
use gpu_core::{DeviceInfo, Result};
use gpu_ir::code::Kernel;

use crate::context::{Event, Memory, Stream};
use crate::discovery::Gpu;
use crate::graph::Graph;
use crate::matmul;
use crate::program::{Program, Source};
use crate::transfer::Staging;

pub(crate) struct CudaDriver {
    pub gpu: Gpu,
    staging: Staging,
    /// Threads that launch at once get through sooner in turn than by contending inside the driver.
    launching: Mutex<()>,
    pub stream: Stream,
}

impl CudaDriver {
    pub fn new(gpu: Gpu, stream: Stream) -> Self {
        Self { gpu, staging: Staging::default(), launching: Mutex::default(), stream }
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
        unsafe { self.stream.context().create(&action, |out| sys::cuMemAlloc_v2(out, bytes), sys::cuMemFree_v2) }
    }

    unsafe fn upload(&self, to: &Self::Memory, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller keeps the range within the allocation.
        unsafe { self.staging.upload(&self.stream, to.handle() + offset as u64, bytes) }
    }

    unsafe fn download(&self, from: &Self::Memory, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller keeps the range within the allocation.
        unsafe { self.staging.download(&self.stream, from.handle() + offset as u64, bytes) }
    }

    fn compile(&self, kernel: &Kernel) -> Result<Program> {
        Program::compile(self.stream.context(), Source::of(kernel, self.gpu.sm)?)
    }

    unsafe fn launch(
        &self,
        program: &Program,
        groups: u32,
        buffers: &[Binding<'_, Self::Memory>],
        arguments: &[u64],
    ) -> Result<()> {
        let _turn =
            knob("cuda_no_turns").is_none().then(|| self.launching.lock().unwrap_or_else(PoisonError::into_inner));
        // SAFETY: the caller's conditions are the same.
        unsafe { program.launch(&self.stream, groups, buffers, arguments) }
    }

    unsafe fn record(&self, dispatches: &[Dispatch<'_, Program, Memory>]) -> Result<Graph> {
        // SAFETY: the caller's conditions are the same.
        unsafe { Graph::new(&self.gpu, self.stream.context(), dispatches) }
    }

    unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: the caller's conditions are the same.
        unsafe { graph.launch(&self.stream) }
    }

    unsafe fn matmul(&self, product: &Product<'_>) -> Result<bool> {
        // SAFETY: the caller's conditions are the same.
        unsafe { matmul::multiply(&self.gpu, self.stream.context(), product) }
    }

    fn addressed(&self) -> Option<&dyn Addressed> {
        Some(self)
    }

    fn wait(&self) -> Result<()> {
        self.stream.wait()
    }

    fn timestamp(&self) -> Result<Event> {
        let event = Event::new(self.stream.context(), CUevent_flags::CU_EVENT_DEFAULT)?;
        event.record(&self.stream)?;
        Ok(event)
    }

    fn elapsed(&self, start: &Event, end: &Event) -> Result<Duration> {
        start.wait()?;
        end.wait()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive, timed and complete.
        let measure = || unsafe { sys::cuEventElapsedTime(&mut milliseconds, *start.handle(), *end.handle()) };
        self.stream.context().call("read a timestamp", measure)?;
        // Timestamps in the wrong order are no time apart.
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}
