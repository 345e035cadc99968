//! Sharing a context and its memory with the user's own Level Zero code.

use std::ffi::c_void;
use std::ptr::null_mut;

use gpu_core::internal::{Placement, RawTensor, Runtime, op};
use gpu_core::{Backend, Device, Element, Result, Tensor, refuse, require};
use level_zero_sys::*;

use crate::api::call;
use crate::context::{Context, Memory};
use crate::discovery::Adapter;
use crate::{LevelZero, LevelZeroDriver};

/// Kernels take a tensor's memory from a multiple of this.
const ALIGNMENT: usize = 16;

/// The Level Zero objects behind a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Handles {
    /// A `ze_driver_handle_t`.
    pub driver: *mut c_void,
    /// A `ze_device_handle_t`.
    pub device: *mut c_void,
    /// A `ze_context_handle_t`.
    pub context: *mut c_void,
}

impl Handles {
    /// The user's own objects, for [`LevelZero::open_with`].
    pub fn new(driver: *mut c_void, device: *mut c_void, context: *mut c_void) -> Self {
        Self { driver, device, context }
    }
}

// SAFETY: a handle only names an object, and these three may be used from any thread.
unsafe impl Send for Handles {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handles {}

/// Interop without copies.
///
/// The user's command lists and ours are ordered only through the host. Call [`Device::wait`] before submitting work
/// on memory that ops have used, and wait for that work, by a fence or an event with `ZE_EVENT_SCOPE_FLAG_HOST`,
/// before calling an op that uses the memory again, or dropping its tensor.
impl LevelZero {
    /// The driver, device and context of a device. They last until it and all its tensors are dropped, and what the
    /// user makes from the context must be destroyed by then.
    ///
    /// # Errors
    /// If the device is another backend's.
    pub fn handles<B: Backend>(device: &Device<B>) -> Result<Handles> {
        let context = op("handles", || context_of(device.runtime()))?;
        Ok(Handles::new(context.adapter.driver.0, context.adapter.device.0, context.handle().0))
    }

    /// Opens a device, or a sub-device, in the user's context, which is never destroyed.
    ///
    /// # Errors
    /// If a handle is null, or the driver or the device is not usable.
    ///
    /// # Safety
    /// The handles come from the system's loader, the context has the device, and both are the driver's. The context
    /// outlives the result and all its tensors, recordings and timestamps.
    pub unsafe fn open_with(handles: Handles) -> Result<Device<Self>> {
        op("open_with", || {
            let Handles { driver, device, context } = handles;
            for (name, handle) in [("driver", driver), ("device", device), ("context", context)] {
                require!(!handle.is_null(), "the {name} is null");
            }
            // SAFETY: the caller vouches for the handles.
            let context = unsafe {
                let adapter = Adapter::of(ze_driver_handle_t(driver), ze_device_handle_t(device))?;
                Context::borrowed(adapter, ze_context_handle_t(context))
            };
            Ok(Device::from_runtime(Runtime::new(LevelZeroDriver::within(context)?)))
        })
    }

    /// The device address of a tensor's first element, from which its [strides](Tensor::strides) lead to the others.
    /// It is good in the device's context while the tensor or a view of it lives.
    ///
    /// # Errors
    /// If the tensor is another backend's, if this thread is recording, or if the elements come from a bad index. It
    /// waits only to learn that.
    pub fn lend<B: Backend, T: Element>(tensor: &Tensor<B, T>) -> Result<*mut c_void> {
        let raw = tensor.raw();
        op("lend", || context_of(raw.runtime()).and_then(|_| raw.hand_over()))?;
        let address: *mut c_void = raw.memory::<Memory>().at(raw.byte_offset()).cast();
        raw.share_at(0, address.addr() as u64);
        Ok(address)
    }

    /// A tensor over the user's memory, with its first element at `address`. Strides count elements, and none means
    /// row-major. When the tensor's last view and recording are gone, the device is waited for and `owner` is dropped.
    ///
    /// # Errors
    /// If the device is another backend's, the address is not aligned to the element, or the elements do not lie in
    /// one allocation of `zeMemAllocDevice` or `zeMemAllocShared` for this device and its context. Host allocations
    /// are refused, since a GPU's atomics need not work on them.
    ///
    /// # Safety
    /// The memory stays allocated until `owner` is dropped, and the user's work on it is ordered against ours. A `bool`
    /// in it is 0 or 1.
    pub unsafe fn borrow<B: Backend, T: Element>(
        device: &Device<B>,
        address: *mut c_void,
        shape: &[usize],
        strides: Option<&[usize]>,
        owner: impl Send + Sync + 'static,
    ) -> Result<Tensor<B, T>> {
        Tensor::from_op("borrow", || {
            let (runtime, skipped) = (device.runtime(), address.addr() % ALIGNMENT);
            let (context, start) = (context_of(runtime)?, address.wrapping_byte_sub(skipped));
            let placement = Placement::new(T::DTYPE, shape, strides, skipped)?;
            if placement.bytes() == 0 {
                // Such a tensor's address may be anything, and a kernel's argument may not.
                return RawTensor::uninitialized(runtime, T::DTYPE, shape);
            }
            require_own_memory(context, address)?;
            let allocated = require_room(context, address, skipped, placement.bytes() - skipped)?;
            // SAFETY: the memory is aligned and has the placement's bytes, and the caller vouches for the rest.
            unsafe { RawTensor::borrowed(runtime, Memory::borrowed(start, allocated), placement, Box::new(owner)) }
                .inspect(|tensor| tensor.share_at(0, address.addr() as u64))
        })
    }
}

fn context_of(runtime: &Runtime) -> Result<&Context> {
    Ok(&runtime.driver_as::<LevelZeroDriver>("Level Zero")?.context)
}

fn require_own_memory(context: &Context, address: *mut c_void) -> Result<()> {
    require!(!address.is_null(), "the address is null");
    let mut properties = ze_memory_allocation_properties_t::default();
    let mut device = ze_device_handle_t(null_mut());
    // SAFETY: the context is live, and may be asked about any address.
    unsafe { call!(context.api(), zeMemGetAllocProperties(context.handle(), address, &mut properties, &mut device)) }?;
    match properties.r#type {
        // Shared memory need not belong to a device.
        ZE_MEMORY_TYPE_DEVICE | ZE_MEMORY_TYPE_SHARED if device == context.adapter.device || device.0.is_null() => {
            Ok(())
        }
        ZE_MEMORY_TYPE_DEVICE | ZE_MEMORY_TYPE_SHARED => refuse!("{address:p} is another device's memory"),
        ZE_MEMORY_TYPE_HOST => refuse!("{address:p} is host memory, and a tensor needs device or shared memory"),
        _ => refuse!("{address:p} is not memory of the device's context"),
    }
}

/// Requires so many bytes before and from an address, in the allocation that holds it, and gives its size.
fn require_room(context: &Context, address: *mut c_void, before: usize, from: usize) -> Result<usize> {
    let (mut base, mut size) = (null_mut(), 0);
    // SAFETY: the context is live, and has this address.
    unsafe { call!(context.api(), zeMemGetAddressRange(context.handle(), address, &mut base, &mut size)) }?;
    let position = address.addr().saturating_sub(base.addr());
    require!(position >= before, "the allocation at {base:p} is not aligned to {ALIGNMENT} bytes");
    let room = size.saturating_sub(position);
    require!(from <= room, "the tensor needs {from} bytes from {address:p}, and its allocation has {room}");
    Ok(size)
}
