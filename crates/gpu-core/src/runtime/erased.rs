//! A [`Driver`] without its types, so that nothing above it is compiled once per backend.

use std::any::Any;
use std::time::Duration;

use gpu_ir::code::Kernel;
use smallvec::SmallVec;

use crate::backend::{Binding, Dispatch, Driver};
use crate::dlpack::Addressed;
use crate::product::Product;
use crate::span::span;
use crate::streamed::Streamed;
use crate::{DeviceInfo, Result};

/// One of a driver's associated types.
pub(crate) type Opaque = dyn Any + Send + Sync;

/// A launch's buffers, which seldom need the heap.
pub(crate) type Bindings<'a, M> = SmallVec<[Binding<'a, M>; 8]>;

/// [`Driver`], method for method and with the same safety conditions.
pub(crate) trait ErasedDriver: Any + Send + Sync {
    fn info(&self) -> &DeviceInfo;
    fn allocate(&self, bytes: usize) -> Result<Box<Opaque>>;
    unsafe fn upload(&self, to: &Opaque, offset: usize, bytes: &[u8]) -> Result<()>;
    unsafe fn download(&self, from: &Opaque, offset: usize, bytes: &mut [u8]) -> Result<()>;
    fn compile(&self, kernel: &Kernel) -> Result<Box<Opaque>>;
    unsafe fn launch(
        &self,
        program: &Opaque,
        groups: u32,
        buffers: &[Binding<'_, Opaque>],
        arguments: &[u64],
    ) -> Result<()>;
    unsafe fn record(&self, dispatches: &[Dispatch<'_, Opaque, Opaque>]) -> Result<Box<Opaque>>;
    unsafe fn replay(&self, recording: &Opaque) -> Result<()>;
    unsafe fn matmul(&self, product: &Product<'_>) -> Result<bool>;
    fn addressed(&self) -> Option<&dyn Addressed>;
    fn streamed(&self) -> Option<&dyn Streamed>;
    fn wait(&self) -> Result<()>;
    fn timestamp(&self) -> Result<Box<Opaque>>;
    fn elapsed(&self, start: &Opaque, end: &Opaque) -> Result<Duration>;
}

pub(crate) fn typed<T: 'static>(object: &Opaque) -> &T {
    object.downcast_ref().expect("the runtime gives a driver only what that driver made")
}

fn typed_bindings<'a, M: 'static>(buffers: &[Binding<'a, Opaque>]) -> Bindings<'a, M> {
    buffers.iter().map(|bound| bound.with_memory(typed(bound.memory))).collect()
}

impl<D: Driver> ErasedDriver for D {
    fn info(&self) -> &DeviceInfo {
        Driver::info(self)
    }

    fn allocate(&self, bytes: usize) -> Result<Box<Opaque>> {
        Ok(Box::new(Driver::allocate(self, bytes)?))
    }

    unsafe fn upload(&self, to: &Opaque, offset: usize, bytes: &[u8]) -> Result<()> {
        span!(DEBUG, "upload", bytes = bytes.len());
        // SAFETY: the caller's conditions are the same.
        unsafe { Driver::upload(self, typed(to), offset, bytes) }
    }

    unsafe fn download(&self, from: &Opaque, offset: usize, bytes: &mut [u8]) -> Result<()> {
        span!(DEBUG, "download", bytes = bytes.len());
        // SAFETY: the caller's conditions are the same.
        unsafe { Driver::download(self, typed(from), offset, bytes) }
    }

    fn compile(&self, kernel: &Kernel) -> Result<Box<Opaque>> {
        span!(DEBUG, "compile", kernel = kernel.name);
        Ok(Box::new(Driver::compile(self, kernel)?))
    }

    unsafe fn launch(
        &self,
        program: &Opaque,
        groups: u32,
        buffers: &[Binding<'_, Opaque>],
        arguments: &[u64],
    ) -> Result<()> {
        // SAFETY: the caller's conditions are the same.
        unsafe { Driver::launch(self, typed(program), groups, &typed_bindings(buffers), arguments) }
    }

    unsafe fn record(&self, dispatches: &[Dispatch<'_, Opaque, Opaque>]) -> Result<Box<Opaque>> {
        let dispatches: Vec<_> = (dispatches.iter())
            .map(|&Dispatch { program, groups, ref buffers, arguments, after }| Dispatch {
                program: typed(program),
                groups,
                buffers: typed_bindings(buffers).into_vec(),
                arguments,
                after,
            })
            .collect();
        // SAFETY: the caller's conditions are the same.
        Ok(Box::new(unsafe { Driver::record(self, &dispatches) }?))
    }

    unsafe fn replay(&self, recording: &Opaque) -> Result<()> {
        span!(DEBUG, "replay");
        // SAFETY: the caller's conditions are the same.
        unsafe { Driver::replay(self, typed(recording)) }
    }

    unsafe fn matmul(&self, product: &Product<'_>) -> Result<bool> {
        // SAFETY: the caller's conditions are the same.
        unsafe { Driver::matmul(self, product) }
    }

    fn addressed(&self) -> Option<&dyn Addressed> {
        Driver::addressed(self)
    }

    fn streamed(&self) -> Option<&dyn Streamed> {
        Driver::streamed(self)
    }

    fn wait(&self) -> Result<()> {
        span!(DEBUG, "wait");
        Driver::wait(self)
    }

    fn timestamp(&self) -> Result<Box<Opaque>> {
        Ok(Box::new(Driver::timestamp(self)?))
    }

    fn elapsed(&self, start: &Opaque, end: &Opaque) -> Result<Duration> {
        Driver::elapsed(self, typed(start), typed(end))
    }
}
