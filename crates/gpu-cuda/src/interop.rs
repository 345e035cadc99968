//! Sharing streams and memory with other CUDA code.

use std::any::Any;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use gpu_core::internal::{AddressSpace, Addressed, Mark, Placement, RawTensor, Runtime, Streamed, op};
use gpu_core::{Backend, Device, Element, Result, Tensor, require};

use crate::context::{Context, Event, Memory, Stream};
use crate::driver::CudaDriver;
use crate::queue::Queue;
use crate::status::{Status, check};
use crate::sys::{self, CUevent_flags, CUresult};
use crate::{Cuda, discovery, pointer};

/// `CU_STREAM_PER_THREAD`.
const PER_THREAD_STREAM: usize = 2;

/// The driver's objects behind a device. They are the CUDA runtime's too: a `CUstream` is a `cudaStream_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Handles {
    /// The GPU's number, as `cuDeviceGet`, `cudaSetDevice` and PyTorch's `cuda:0` have it.
    pub ordinal: usize,
    /// The `CUcontext`. For [`Cuda::open_with`], null means the GPU's primary context.
    pub context: *mut c_void,
    /// The `CUstream` on which all of the device's work is queued. Null is the legacy default stream.
    pub stream: *mut c_void,
}

// SAFETY: the handles are only numbers here, and the driver takes them from any thread.
unsafe impl Send for Handles {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handles {}

impl Handles {
    /// A stream of a GPU's primary context, which the CUDA runtime, cudarc and PyTorch use. For a stream of another
    /// context, set [`context`](Self::context) afterwards.
    pub fn new(ordinal: usize, stream: *mut c_void) -> Self {
        Self { ordinal, context: ptr::null_mut(), stream }
    }
}

/// Sharing a stream and memory with other CUDA code, without copies.
///
/// A device queues all its work on one stream. Your work on that stream runs in order with it, and needs no waiting.
/// Work on any other stream, the default one included, is not ordered with it: use an event, or wait on the host.
///
/// An op on memory that is lent or borrowed is on the stream when it returns, behind all earlier ones. A burst of short
/// ops on other tensors may be held back a little. Each of these functions queues those first.
///
/// These functions take an `Auto` device too, and refuse one that another backend drives.
impl Cuda {
    /// The device's GPU, context and stream. They are valid for as long as the device or any of its tensors lives.
    pub fn handles<B: Backend>(device: &Device<B>) -> Result<Handles> {
        let CudaDriver { gpu, queue, .. } = op("handles", || driver_of(device.runtime()))?;
        let stream = queue.stream()?;
        Ok(Handles { ordinal: gpu.ordinal, context: stream.context().handle().cast(), stream: stream.handle().cast() })
    }

    /// Opens a device that queues its work on your stream. It never destroys the stream or the context.
    ///
    /// # Errors
    /// If there is no such GPU, the handles do not belong together, or the stream is the per-thread default one.
    ///
    /// # Safety
    /// The handles are valid until the device, and every tensor, recording and timestamp of it, is dropped. The stream
    /// is not being captured into a graph while any of them is used.
    pub unsafe fn open_with(handles: Handles) -> Result<Device<Self>> {
        op("open_with", || {
            require!(
                handles.stream.addr() != PER_THREAD_STREAM,
                "the per-thread default stream is another one on each thread, and a device needs one for all"
            );
            let gpu = discovery::gpu_numbered(handles.ordinal)?;
            let context = if handles.context.is_null() {
                Context::retain(gpu.handle)?
            } else {
                // SAFETY: the caller's promise.
                unsafe { Context::borrowed(handles.context.cast(), gpu.handle) }?
            };
            // SAFETY: the caller's promise.
            let stream = unsafe { Stream::borrowed(&context, handles.stream.cast()) }?;
            Ok(Device::from_runtime(Runtime::new(CudaDriver::new(Queue::new(&gpu, stream), gpu))))
        })
    }

    /// The `CUdeviceptr` of a tensor's first element. The others lie at its [`strides`](Tensor::strides) from there.
    ///
    /// It waits only if the elements come from indices that the host has not seen checked. Once the tensor and its
    /// views are dropped, later work on the device's stream reuses the memory. So keep the tensor until your work is
    /// queued on that stream, or has finished on any other.
    ///
    /// # Errors
    /// Inside [`Device::record`], since a replay would leave your work out, and if the elements come from a bad index.
    pub fn lend<B: Backend, T: Element>(tensor: &Tensor<B, T>) -> Result<u64> {
        op("lend", || {
            let (tensor, driver) = (tensor.raw(), driver_of(tensor.raw().runtime())?);
            tensor.hand_over()?;
            driver.lend(tensor).inspect(|&address| tensor.share_at(0, address))
        })
    }

    /// A tensor over your memory, whose first element is at the `CUdeviceptr` `address`. Strides count elements, and
    /// `None` is row-major order.
    ///
    /// `owner` is whatever keeps the memory alive. When the last view and recording of the tensor is dropped, the
    /// device's stream is waited for, and then `owner` is dropped. After an error it is dropped at once.
    ///
    /// # Errors
    /// If `address` is not aligned for `T`, is not managed memory or device memory of this GPU and context, or the
    /// elements reach past the allocation that the driver knows of. Inside a pool's block it cannot tell.
    ///
    /// # Safety
    /// - The elements can be read and written for as long as `owner` lives, and each `bool` is 0 or 1.
    /// - Other work on them is ordered with the device's.
    pub unsafe fn borrow<B: Backend, T: Element>(
        device: &Device<B>,
        address: u64,
        shape: &[usize],
        strides: Option<&[usize]>,
        owner: impl Send + Sync + 'static,
    ) -> Result<Tensor<B, T>> {
        Tensor::from_op("borrow", || {
            let driver = driver_of(device.runtime())?;
            let placement = Placement::new(T::DTYPE, shape, strides, address as usize % 16)?;
            // SAFETY: the caller's conditions are the same.
            unsafe { driver.borrow(device.runtime(), address, placement, Box::new(owner)) }
                .inspect(|tensor| tensor.share_at(0, address))
        })
    }
}

#[cfg(feature = "testing")]
impl Cuda {
    /// How many of the device's launches are not yet on its stream.
    #[doc(hidden)]
    pub fn held_launches<B: Backend>(device: &Device<B>) -> Result<usize> {
        Ok(driver_of(device.runtime())?.queue.held())
    }
}

fn driver_of(runtime: &Runtime) -> Result<&CudaDriver> {
    runtime.driver_as("CUDA")
}

/// The address of the first element of a tensor on a CUDA device.
pub(crate) fn address_of(tensor: &RawTensor) -> u64 {
    tensor.memory::<Memory>().handle() + tensor.byte_offset() as u64
}

impl Addressed for CudaDriver {
    fn space(&self) -> AddressSpace {
        AddressSpace::Cuda(self.gpu.ordinal)
    }

    fn lend(&self, tensor: &RawTensor) -> Result<u64> {
        self.queue.stream().map(|_| address_of(tensor))
    }

    unsafe fn borrow(
        &self,
        runtime: &Arc<Runtime>,
        address: u64,
        placement: Placement,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Result<RawTensor> {
        // Kernels judge a vector's alignment by its distance from the buffer's start.
        let (context, skipped) = (self.queue.stream()?.context(), address % 16);
        if placement.bytes() > 0 {
            pointer::require_usable(&self.gpu, context, address, placement.bytes() as u64 - skipped)?;
        }
        // SAFETY: the start is aligned, kernels touch only elements, and the caller vouches for those.
        unsafe { RawTensor::borrowed(runtime, context.adopt(address - skipped), placement, owner) }
    }

    fn wait_for_others(&self) -> Result<()> {
        // SAFETY: it takes no arguments, and a context is current.
        self.queue.context().call("finish the work of all streams", || unsafe { sys::cuCtxSynchronize() })
    }
}

impl Streamed for CudaDriver {
    fn address(&self, tensor: &RawTensor) -> *mut c_void {
        ptr::without_provenance_mut(address_of(tensor) as usize)
    }

    fn with_stream(&self, work: &mut dyn FnMut(*mut c_void) -> Result<()>) -> Result<()> {
        let stream = self.queue.stream()?;
        let _entered = stream.context().enter()?;
        work(stream.handle().cast())
    }

    fn mark(&self) -> Result<Mark> {
        let event = Event::new(self.queue.context(), CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
        event.record(self.queue.stream()?)?;
        Ok(Box::new(move || {
            let _entered = event.context().enter()?;
            // SAFETY: the event is alive.
            match unsafe { sys::cuEventQuery(*event.handle()) } {
                status if status == Status::of(CUresult::CUDA_ERROR_NOT_READY) => Ok(false),
                status => check(status, "finish its work").map(|()| true),
            }
        }))
    }

    fn second_queue(&self) -> Result<Runtime> {
        let (gpu, stream) = (discovery::gpu_numbered(self.gpu.ordinal)?, Stream::new(self.queue.context())?);
        Ok(Runtime::new(Self::new(Queue::new(&gpu, stream), gpu)))
    }
}
