//! One open GPU.

use std::time::Duration;

use cudarc::driver::sys::{self, CUdeviceptr, CUevent_flags};
use gpu_core::internal::{Binding, Dispatch, Driver, Product};
use gpu_core::{DeviceInfo, Result};
use gpu_ir::code::Kernel;

use crate::context::{Context, Event, Owned, Stream};
use crate::discovery::Gpu;
use crate::matmul::TensorCores;
use crate::program::{Program, Source};
use crate::transfer::Staging;

pub(crate) struct CudaDriver {
    gpu: Gpu,
    staging: Staging,
    tensor_cores: TensorCores,
    stream: Stream,
}

impl CudaDriver {
    pub fn open(gpu: Gpu) -> Result<Self> {
        let stream = Stream::new(&Context::retain(gpu.handle)?)?;
        Ok(Self { gpu, staging: Staging::default(), tensor_cores: TensorCores::default(), stream })
    }
}

impl Driver for CudaDriver {
    type Memory = Owned<CUdeviceptr>;
    type Program = Program;
    type Recording = std::convert::Infallible;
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
        let parameters = buffers.iter().map(|buffer| buffer.memory.handle()).chain(arguments);
        // SAFETY: the caller matches the kernel's parameters, and keeps it within them.
        unsafe { program.launch(&self.stream, groups, parameters.map(std::ptr::from_ref)) }
    }

    unsafe fn record(&self, _: &[Dispatch<'_, Self::Program, Self::Memory>]) -> Result<Self::Recording> {
        Err(gpu_core::Error::new(gpu_core::ErrorKind::Unsupported, "this backend cannot record"))
    }

    unsafe fn replay(&self, recording: &Self::Recording) -> Result<()> {
        match *recording {}
    }

    unsafe fn matmul(&self, product: &Product<'_>) -> Result<bool> {
        // SAFETY: the caller's conditions are the same.
        unsafe { self.tensor_cores.multiply(&self.gpu, &self.stream, product) }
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
