//! Sharing a device, its queue and buffers with other Vulkan code.

use ash::vk::{self, Handle};
use gpu_core::internal::{Placement, RawTensor, Runtime, forbid, op};
use gpu_core::{Backend, Device, Element, Result, Tensor, refuse, require};

use crate::context::Context;
use crate::driver::VulkanDriver;
use crate::instance::Instance;
use crate::memory::{Memory, Region};
use crate::{Handles, Vulkan, adapter};

/// Where a tensor's first element lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferOffset {
    /// The `VkBuffer`.
    pub buffer: u64,
    /// The bytes before the element in it.
    pub offset: u64,
}

impl BufferOffset {
    /// A place `offset` bytes into a `VkBuffer`.
    pub fn new(buffer: u64, offset: u64) -> Self {
        Self { buffer, offset }
    }
}

/// Sharing a device, its queue and buffers with other Vulkan code, without copies.
///
/// Once a device has come from [`open_with`](Self::open_with) or given its [`handles`](Self::handles), each of its
/// submissions begins and ends with a full barrier. So your work on the same queue needs no barrier or wait for it:
///
/// - What you submitted before you call an op runs before the op, and [`Device::wait`] waits for it too.
/// - An op runs before what you submit after the next [`submit`](Self::submit), [`lend`](Self::lend), read or wait.
///
/// Vulkan lets one thread at a time use a queue. The library uses it only during your calls, which include dropping the
/// device or its tensors, recordings and timestamps. Do not use the queue while another thread is in such a call.
///
/// These functions take an `Auto` device too, and refuse one that another backend drives.
impl Vulkan {
    /// The device's Vulkan objects. They are valid for as long as the device or any of its tensors lives, so destroy
    /// what you make from them before then.
    pub fn handles<B: Backend>(device: &Device<B>) -> Result<Handles> {
        op("handles", || {
            let driver = driver_of(device.runtime())?;
            driver.queue.share().map(|()| driver.context.handles)
        })
    }

    /// Opens a device on your `VkDevice` and queue. It never destroys them.
    ///
    /// # Errors
    /// [`Unavailable`](gpu_core::ErrorKind::Unavailable), with the reason, if the physical device cannot serve, or the
    /// queue's family lacks compute or timestamps.
    ///
    /// # Safety
    /// - The handles belong together, and are valid until the device and all that came from it are dropped.
    /// - The instance asked for Vulkan 1.2 or later.
    /// - The `VkDevice` has enabled `timelineSemaphore`, `hostQueryReset`, the declared [`Features`](crate::Features), and `shaderInt64`
    ///   if the GPU has that. If it has `vulkanMemoryModel`, it also has `vulkanMemoryModelDeviceScope`.
    /// - Nothing else uses the queue during a call on the device, another `Device` on the same queue included.
    pub unsafe fn open_with(handles: Handles) -> Result<Device<Self>> {
        op("open_with", || {
            let Handles { instance, physical_device, device, queue, .. } = handles;
            let named =
                [(instance, "instance"), (physical_device, "physical device"), (device, "device"), (queue, "queue")];
            for (handle, name) in named {
                require!(handle != 0, "the {name} is a null handle");
            }
            // SAFETY: the caller's promise.
            let context = unsafe {
                let instance = Instance::borrowed(&handles)?;
                Context::borrowed(&instance, adapter::declared(&instance, &handles)?, handles)?
            };
            let driver = VulkanDriver::new(context)?;
            driver.queue.share()?;
            Ok(Device::from_runtime(Runtime::new(driver)))
        })
    }

    /// Hands the work queued so far to the driver, without waiting for it.
    ///
    /// Work is gathered into batches, and the last one otherwise starts only at the next read or wait. Call this before
    /// you submit work that depends on it, or before the host turns to something long.
    pub fn submit<B: Backend>(device: &Device<B>) -> Result<()> {
        op("submit", || submit(device.runtime()))
    }

    /// [Submits](Self::submit) the work queued so far, and gives the place of the tensor's first element. The others
    /// lie at its [`strides`](Tensor::strides) from there.
    ///
    /// The library's buffers hold other tensors too, belong to the queue's family, and allow storage, transfer, vertex,
    /// index and indirect use. A tensor that is not a view starts at a multiple of 256 bytes. Once it and its views are
    /// dropped, later ops reuse the memory. So keep it until your work is submitted to the same queue, or has finished.
    ///
    /// # Errors
    /// Inside [`Device::record`], since a replay would leave your work out, and if the elements come from a bad index,
    /// which it waits to learn.
    pub fn lend<B: Backend, T: Element>(tensor: &Tensor<B, T>) -> Result<BufferOffset> {
        op("lend", || {
            let tensor = tensor.raw();
            driver_of(tensor.runtime())?;
            tensor.hand_over()?;
            submit(tensor.runtime())?;
            let Region { buffer, offset, .. } = tensor.memory::<Memory>().region;
            let start = BufferOffset::new(buffer.as_raw(), offset + tensor.byte_offset() as u64);
            tensor.share_at(start.buffer, start.offset);
            Ok(start)
        })
    }

    /// A tensor over your buffer, whose first element is at `start`. Strides count elements, and `None` is row-major
    /// order. An offset that is a multiple of 16 lets kernels use their widest loads.
    ///
    /// `owner` is whatever keeps the buffer and its memory alive. When the last view and recording of the tensor is
    /// dropped, the queue is waited for, and then `owner` is dropped. After an error it is dropped at once.
    ///
    /// # Errors
    /// If the offset is not aligned for `T`, or the elements span more than the device's largest tensor.
    ///
    /// # Safety
    /// - The buffer is of the device's `VkDevice`, allows storage and transfers both ways, and the queue's family may
    ///   use it. It is bound to memory for as long as `owner` lives.
    /// - It reaches to the first multiple of 4 bytes at or after the end of the last element. Each `bool` is 0 or 1.
    /// - Work on it by the host or another queue is ordered with the device's. For elements of under 4 bytes, that
    ///   goes for the whole words that they lie in.
    /// - No tensor reaches the same memory through another `VkBuffer`.
    pub unsafe fn borrow<B: Backend, T: Element>(
        device: &Device<B>,
        start: BufferOffset,
        shape: &[usize],
        strides: Option<&[usize]>,
        owner: impl Send + Sync + 'static,
    ) -> Result<Tensor<B, T>> {
        Tensor::from_op("borrow", || {
            let driver = driver_of(device.runtime())?;
            require!(start.buffer != 0, "the buffer is a null handle");
            // A binding starts where the device allows, and where kernels expect their vectors to be aligned.
            let skipped = start.offset % driver.context.adapter.limits.min_storage_buffer_offset_alignment.max(16);
            let placement = Placement::new(T::DTYPE, shape, strides, skipped as usize)?;
            let memory = bind(driver, start.buffer, start.offset - skipped, placement.bytes() as u64)?;
            // SAFETY: the memory is aligned, and the caller vouches for its whole words.
            unsafe { RawTensor::borrowed(device.runtime(), memory, placement, Box::new(owner)) }
                .inspect(|tensor| tensor.share_at(start.buffer, start.offset))
        })
    }
}

fn driver_of(runtime: &Runtime) -> Result<&VulkanDriver> {
    runtime.driver_as("Vulkan")
}

fn submit(runtime: &Runtime) -> Result<()> {
    let driver = driver_of(runtime)?;
    forbid("another library's work")?;
    driver.queue.submit()
}

fn bind(driver: &VulkanDriver, buffer: u64, offset: u64, bytes: u64) -> Result<Memory> {
    if bytes == 0 {
        // Vulkan has no empty bindings, and the user's buffer may end here.
        return driver.allocator.allocate(16);
    }
    let Some(end) = offset.checked_add(bytes).and_then(|end| end.checked_next_multiple_of(4)) else {
        refuse!("{bytes} bytes at offset {offset} reach past any buffer");
    };
    Ok(Memory::borrowed(Region { buffer: vk::Buffer::from_raw(buffer), offset, bytes: end - offset }))
}
