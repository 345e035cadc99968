//! The CPU, with a stream for the mock of NCCL to queue its work on.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use gpu_core::internal::{Binding, Dispatch, Driver, Mark, RawTensor, Runtime, Streamed};
use gpu_core::{DeviceInfo, Result};
use gpu_ir::code::Kernel;

struct WithStream<D> {
    cpu: D,
    /// How much work has been queued on it, and how much is done.
    stream: Arc<[AtomicUsize; 2]>,
}

pub fn open() -> Runtime {
    Runtime::new(WithStream { cpu: gpu_cpu::driver(), stream: Arc::default() })
}

impl<D> WithStream<D> {
    /// Like CUDA's waits, it has no timeout.
    fn in_turn(&self) -> &D {
        while self.stream[1].load(SeqCst) < self.stream[0].load(SeqCst) {
            std::thread::sleep(Duration::from_micros(50));
        }
        &self.cpu
    }
}

impl<D: Driver> Streamed for WithStream<D> {
    fn address(&self, tensor: &RawTensor) -> *mut c_void {
        self.cpu.addressed().unwrap().lend(tensor).unwrap() as *mut c_void
    }

    fn with_stream(&self, work: &mut dyn FnMut(*mut c_void) -> Result<()>) -> Result<()> {
        work(Arc::as_ptr(&self.stream).cast_mut().cast())
    }

    fn mark(&self) -> Result<Mark> {
        let (stream, queued) = (self.stream.clone(), self.stream[0].load(SeqCst));
        Ok(Box::new(move || Ok(stream[1].load(SeqCst) >= queued)))
    }

    fn second_queue(&self) -> Result<Runtime> {
        Ok(open())
    }
}

impl<D: Driver> Driver for WithStream<D> {
    type Memory = D::Memory;
    type Program = D::Program;
    type Recording = D::Recording;
    type Timestamp = D::Timestamp;

    fn info(&self) -> &DeviceInfo {
        self.cpu.info()
    }

    fn allocate(&self, bytes: usize) -> Result<D::Memory> {
        self.cpu.allocate(bytes)
    }

    unsafe fn upload(&self, to: &D::Memory, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's conditions are the same.
        unsafe { self.in_turn().upload(to, offset, bytes) }
    }

    unsafe fn download(&self, from: &D::Memory, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's conditions are the same.
        unsafe { self.in_turn().download(from, offset, bytes) }
    }

    fn compile(&self, kernel: &Kernel) -> Result<D::Program> {
        self.cpu.compile(kernel)
    }

    unsafe fn launch(
        &self,
        program: &D::Program,
        groups: u32,
        buffers: &[Binding<'_, D::Memory>],
        arguments: &[u64],
    ) -> Result<()> {
        // SAFETY: the caller's conditions are the same.
        unsafe { self.in_turn().launch(program, groups, buffers, arguments) }
    }

    unsafe fn record(&self, dispatches: &[Dispatch<'_, D::Program, D::Memory>]) -> Result<D::Recording> {
        // SAFETY: the caller's conditions are the same.
        unsafe { self.cpu.record(dispatches) }
    }

    unsafe fn replay(&self, recording: &D::Recording) -> Result<()> {
        // SAFETY: the caller's conditions are the same.
        unsafe { self.in_turn().replay(recording) }
    }

    fn streamed(&self) -> Option<&dyn Streamed> {
        Some(self)
    }

    fn wait(&self) -> Result<()> {
        self.in_turn().wait()
    }

    fn timestamp(&self) -> Result<D::Timestamp> {
        self.in_turn().timestamp()
    }

    fn elapsed(&self, start: &D::Timestamp, end: &D::Timestamp) -> Result<Duration> {
        self.cpu.elapsed(start, end)
    }
}
