//! Exchanging tensors with other libraries through DLPack.

mod abi;
mod managed;

use std::any::Any;
use std::sync::Arc;
use std::{ptr, slice};

use self::abi::{CPU, CUDA, CUDA_HOST, CUDA_MANAGED, ElementType, READ_ONLY, View, device_name};
pub use self::managed::DlPack;
use crate::error::op;
use crate::raw::{Placement, RawTensor};
use crate::runtime::Runtime;
use crate::{AnyTensor, Backend, DType, Device, Element, Error, ErrorKind, MAX_RANK, Result, Tensor, refuse, require};

/// Whose addresses a device's memory has.
#[derive(Clone, Copy, Debug)]
pub enum AddressSpace {
    /// The host's.
    Host,
    /// Those of the CUDA GPU with this ordinal.
    Cuda(usize),
}

/// What DLPack needs of a driver whose memory has plain addresses.
pub trait Addressed {
    /// Whose addresses they are.
    fn space(&self) -> AddressSpace;

    /// Where the first element of one of this driver's tensors is, for another library to use.
    fn lend(&self, tensor: &RawTensor) -> Result<u64>;

    /// [`RawTensor::borrowed`], over the memory that starts at the last multiple of 16 up to `address`.
    ///
    /// # Safety
    /// As there. The runtime is this driver's, and the placement's first element is at `address`.
    unsafe fn borrow(
        &self,
        runtime: &Arc<Runtime>,
        address: u64,
        placement: Placement,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Result<RawTensor>;

    /// Waits for the work that other libraries have queued on the hardware.
    fn wait_for_others(&self) -> Result<()>;
}

impl<B: Backend, T: Element> Tensor<B, T> {
    /// Shares the elements with another library, without a copy. A view that overlaps itself is marked read-only.
    ///
    /// It waits for the device, so the receiver may use any stream. The deleter waits for all the streams of the GPU's
    /// context before the memory is reused. In between, order the two libraries' work on the elements yourself.
    ///
    /// ```
    /// # use gpu_core::{Device, DlPack, Tensor};
    /// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
    /// let ours = Tensor::from_slice(&device, &[2], &[1.0f32, 2.0])?;
    /// let pointer = ours.to_dlpack()?.into_raw();
    /// // SAFETY: the pointer is used once.
    /// let theirs: Tensor<_, f32> = unsafe { Tensor::from_dlpack(&device, DlPack::from_raw(pointer)?) }?;
    /// theirs.fill(7.0)?;
    /// assert_eq!(ours.to_vec()?, [7.0, 7.0]);
    /// # Ok::<(), gpu_core::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) unless the device is CUDA's or the CPU, and those of a read.
    pub fn to_dlpack(&self) -> Result<DlPack> {
        op("to_dlpack", || export(self.raw()))
    }

    /// A tensor over another library's elements, without a copy. Only those marked read-only are copied, on the device,
    /// since any tensor can be written.
    ///
    /// It waits for all the streams of the GPU's context, so the sender may have used any. When the last view and
    /// recording of the tensor is dropped, the device is waited for, and then the deleter is called. After an error it
    /// is called at once.
    ///
    /// # Errors
    /// If the tensor is on another device, holds anything but single `T`s, has a negative stride or more than
    /// [`MAX_RANK`] dims, or is not aligned for `T`; and if the device is neither CUDA's nor the CPU.
    ///
    /// # Safety
    /// The other library's later work on the elements is ordered with the device's, and each `bool` is 0 or 1.
    pub unsafe fn from_dlpack(device: &Device<B>, packed: DlPack) -> Result<Self> {
        // SAFETY: the caller's conditions are the same.
        Self::from_op("from_dlpack", || unsafe { import(device.runtime(), packed, Some(T::DTYPE)) })
    }
}

impl<B: Backend> AnyTensor<B> {
    /// As [`Tensor::to_dlpack`].
    pub fn to_dlpack(&self) -> Result<DlPack> {
        op("to_dlpack", || export(self.raw()))
    }

    /// As [`Tensor::from_dlpack`], for elements of any [`DType`].
    ///
    /// # Safety
    /// As for [`Tensor::from_dlpack`].
    pub unsafe fn from_dlpack(device: &Device<B>, packed: DlPack) -> Result<Self> {
        // SAFETY: the caller's conditions are the same.
        op("from_dlpack", || unsafe { import(device.runtime(), packed, None) }).map(Self::from_raw)
    }
}

fn addressed(runtime: &Runtime) -> Result<&dyn Addressed> {
    runtime.driver().addressed().ok_or_else(|| {
        let (name, backend) = (&runtime.info().name, runtime.info().backend);
        let message = format!(
            "{name} ({backend}) has no addresses that DLPack can share: use a CUDA or CPU device, or the backend's own \
             `lend` and `borrow`"
        );
        Error::new(ErrorKind::Unsupported, message)
    })
}

fn dlpack_device(space: AddressSpace) -> (i32, i32) {
    match space {
        AddressSpace::Host => (CPU, 0),
        AddressSpace::Cuda(ordinal) => (CUDA, ordinal as i32),
    }
}

/// What an exported tensor keeps alive.
struct Lent {
    tensor: RawTensor,
    shape: Vec<i64>,
    strides: Vec<i64>,
}

impl Drop for Lent {
    fn drop(&mut self) {
        // A receiver lets go once its work is queued, not done. A lost device has nothing left in flight.
        _ = addressed(self.tensor.runtime()).and_then(Addressed::wait_for_others);
    }
}

fn export(tensor: &RawTensor) -> Result<DlPack> {
    let driver = addressed(tensor.runtime())?;
    tensor.hand_over()?;
    tensor.runtime().driver().wait()?;
    tensor.runtime().require_alive()?;
    let signed = |sizes: &[usize]| sizes.iter().map(|&size| size as i64).collect();
    let lent = Lent { tensor: tensor.clone(), shape: signed(tensor.shape()), strides: signed(tensor.strides()) };
    let (device_type, device_id) = dlpack_device(driver.space());
    let address =
        if tensor.is_empty() { 0 } else { driver.lend(tensor).inspect(|&address| tensor.share_at(0, address))? };
    let view = View {
        data: ptr::with_exposed_provenance_mut(address as usize),
        device_type,
        device_id,
        rank: tensor.rank() as i32,
        element: ElementType::of(tensor.dtype()),
        shape: lent.shape.as_ptr(),
        strides: lent.strides.as_ptr(),
        // Many receivers take no other.
        byte_offset: 0,
    };
    Ok(DlPack::new(view, if tensor.require_writable().is_ok() { 0 } else { READ_ONLY }, lent))
}

/// # Safety
/// As for [`Tensor::from_dlpack`].
unsafe fn import(runtime: &Arc<Runtime>, packed: DlPack, wanted: Option<DType>) -> Result<RawTensor> {
    let (driver, view, is_read_only) = (addressed(runtime)?, *packed.view(), packed.is_read_only());
    let (theirs, ours) = (packed.device(), dlpack_device(driver.space()));
    let is_reachable = theirs == ours || matches!((theirs.0, ours.0), (CPU | CUDA_HOST, CPU) | (CUDA_MANAGED, CUDA));
    require!(is_reachable, "the tensor is on {}, and the device is {}", device_name(theirs), device_name(ours));

    let dtype = dtype_of(view.element)?;
    if let Some(wanted) = wanted {
        require!(dtype == wanted, "the tensor holds {dtype}, not {wanted}");
    }
    // SAFETY: the view's arrays live as long as `packed`.
    let (shape, strides) = unsafe { layout_of(&view) }?;
    let is_empty = shape.contains(&0);
    require!(is_empty || !view.data.is_null(), "the tensor has the shape {shape:?}, and its data pointer is null");
    let address = if is_empty { 0 } else { (view.data.expose_provenance() as u64).wrapping_add(view.byte_offset) };
    let placement = Placement::new(dtype, &shape, strides.as_deref(), address as usize % 16)?;

    driver.wait_for_others()?;
    // SAFETY: `packed` keeps the elements alive, and the caller vouches for the rest.
    let tensor = unsafe { driver.borrow(runtime, address, placement, Box::new(packed)) }?;
    tensor.share_at(0, address);
    if is_read_only { tensor.copy() } else { Ok(tensor) }
}

fn dtype_of(element: ElementType) -> Result<DType> {
    require!(
        element.lanes == 1,
        "the tensor's elements have {} lanes, and only single numbers are taken",
        element.lanes
    );
    DType::ALL.iter().copied().find(|&dtype| ElementType::of(dtype) == element).ok_or_else(|| {
        let known: Vec<_> = DType::ALL.iter().map(DType::to_string).collect();
        let message = format!("the tensor holds {}, and the element types are {}", element.name(), known.join(", "));
        Error::new(ErrorKind::Unsupported, message)
    })
}

/// The shape, and the strides unless the order is row-major.
///
/// # Safety
/// The view's arrays are null, or as long as its rank.
unsafe fn layout_of(view: &View) -> Result<(Vec<usize>, Option<Vec<usize>>)> {
    let Ok(rank @ ..=MAX_RANK) = usize::try_from(view.rank) else {
        refuse!("the tensor has {} dims, and the limit is {MAX_RANK}", view.rank)
    };
    if rank == 0 {
        return Ok((Vec::new(), None));
    }
    // SAFETY: the caller's promise.
    let array = |start: *const i64| (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, rank) });
    let Some(sizes) = array(view.shape) else { refuse!("the tensor has {rank} dims, and its shape pointer is null") };
    let Ok(shape) = sizes.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>() else {
        refuse!("the shape {sizes:?} has a negative size")
    };
    let Some(steps) = array(view.strides).filter(|_| !shape.contains(&0)) else { return Ok((shape, None)) };
    // A dim of one element may have any stride.
    let stride = |(&size, &step): (&usize, &i64)| if size == 1 { Ok(1) } else { usize::try_from(step) };
    match shape.iter().zip(steps).map(stride).collect() {
        Ok(strides) => Ok((shape, Some(strides))),
        Err(_) => refuse!("the strides {steps:?} have a negative one, as a flipped view's do; make a copy there first"),
    }
}
