//! The typed tensor: a thin layer over [`RawTensor`].

mod any;
mod arithmetic;
mod assign;
mod create;
mod held;
mod integers;
#[cfg(feature = "ndarray")]
mod ndarray;
mod view;

use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;

use gpu_ir::Value;

pub use self::any::AnyTensor;
pub use self::arithmetic::Operand;
pub use self::create::Row;
pub use self::held::AsTensor;
pub use self::integers::{Int, Ints, Positions};
use crate::error::op;
use crate::raw::RawTensor;
use crate::{Backend, DType, Device, Element, Result, require};

/// Elements of type `T` on a device of backend `B`, in up to [`MAX_RANK`](crate::MAX_RANK) dims.
///
/// A tensor is a cheap handle. Clones and views share its elements, as in PyTorch, so a write through one shows in
/// all; [`copy`](Self::copy) makes new ones. Ops return at once and run in order on the device, and reading waits for
/// them. A `dim` or a position is any [`Int`], and a negative one counts from the end.
///
/// `+`, `-`, `*` and `/` broadcast, and give a `Result`. One side is a tensor or a reference to one. The other may also
/// be a number, or the `Result` of another op. Integers wrap, and their division truncates and gives 0 for a zero
/// divisor. `bool` tensors have `&`, `|`, `^` and `!`. Each operator is one kernel; [`map`](crate::map) makes one of a
/// whole formula.
///
/// Rust lets no library add a number to a `Result`, so write `(x * 2.0)? + 1.0`. In code that is generic over the float
/// type, a number on the left is a whole one: `1 - x`, but `(-x)? + 0.5`.
///
/// ```
/// # use gpu_core::{Device, Tensor};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::new(&device, &[[1.0f32, 2.0], [3.0, 4.0]])?;
/// let row = Tensor::new(&device, &[10.0, 20.0])?;
/// assert_eq!((2.0 * &x + &row)?.to_vec()?, [12.0, 24.0, 16.0, 28.0]);
/// assert_eq!(((&x - x.t())? / 2.0)?.to_vec()?, [0.0, -0.5, 0.5, 0.0]);
/// assert_eq!((-row)?.to_vec()?, [-10.0, -20.0]);
/// # Ok::<(), gpu_core::Error>(())
/// ```
///
/// # Assignment
///
/// `+=` and its kin write in place, as in PyTorch, so clones and views see the change, and replays repeat it. Where
/// either side is being differentiated, the variable gets a new tensor instead, and its clones keep the old one.
///
/// They cannot return an error, such as that of a shape that does not broadcast. It follows the data: reading or
/// differentiating what comes of the tensor gives it, and so do [`Device::record`] and the next [`Device::wait`].
///
/// ```
/// # use gpu_core::{Device, Tensor};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let (mut x, step) = (Tensor::new(&device, &[1.0f32, 2.0])?, Tensor::new(&device, &[2.0f32, 2.0])?);
/// x -= 0.5 * &step;
/// assert_eq!(x.to_vec()?, [0.0, 1.0]);
/// x += Tensor::new(&device, &[1.0, 2.0, 3.0])?;
/// assert!(x.to_vec().is_err());
/// # Ok::<(), gpu_core::Error>(())
/// ```
#[must_use = "an op gives a new tensor, and leaves its inputs as they were"]
pub struct Tensor<B, T> {
    raw: RawTensor,
    types: PhantomData<(B, T)>,
}

/// # Reading and copying
///
/// ```
/// # use gpu_core::{Device, Tensor};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::new(&device, &[[1.5f32, 2.5], [3.5, 4.5]])?.t()?;
/// assert_eq!((x.shape(), x.strides(), x.rank(), x.len()), (&[2, 2][..], &[1, 2][..], 2, 4));
/// assert!(x.device() == device && x.dtype().is_float() && !x.is_empty());
/// assert!(!x.is_contiguous() && x.contiguous()?.is_contiguous());
/// assert_eq!(x.cast::<i32>()?.to_device(&Device::<gpu_cpu::Cpu>::open(0)?)?.to_vec()?, [1, 3, 2, 4]);
///
/// let (before, first) = (x.copy()?, x.select(0, 0)?.select(0, 0)?);
/// x.fill(0.0)?;
/// assert_eq!(first.item()?, 0.0);
/// x.copy_from_slice(&[5.0, 6.0, 7.0, 8.0])?;
/// assert_eq!(first.item()?, 5.0);
/// x.copy_from(&before)?;
/// assert_eq!(first.item()?, 1.5);
/// # Ok::<(), gpu_core::Error>(())
/// ```
impl<B: Backend, T: Element> Tensor<B, T> {
    /// Waits for the device, and gives the elements in row-major order. [Example](Self#reading-and-copying)
    ///
    /// # Errors
    /// If the elements were computed from a bad index, on any thread.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.raw.to_vec()
    }

    /// As [`to_vec`](Self::to_vec), for a tensor of one element. [Example](Self#reading-and-copying)
    pub fn item(&self) -> Result<T> {
        require!(self.len() == 1, "`item` needs one element, and the shape is {:?}", self.shape());
        Ok(self.to_vec()?[0])
    }

    /// The device that holds the elements. [Example](Self#reading-and-copying)
    pub fn device(&self) -> Device<B> {
        Device::from_runtime(self.raw.runtime().clone())
    }

    /// The element type, as a value. [Example](Self#reading-and-copying)
    pub fn dtype(&self) -> DType {
        T::DTYPE
    }

    /// The size of each dim. [Example](Self#reading-and-copying)
    pub fn shape(&self) -> &[usize] {
        self.raw.shape()
    }

    /// The size of one dim. [Example](Self#views)
    pub fn size(&self, dim: impl Int) -> Result<usize> {
        op("size", || Ok(self.shape()[self.raw.dim(dim.signed())?]))
    }

    /// The step between neighbours in each dim, in elements. [Example](Self#reading-and-copying)
    pub fn strides(&self) -> &[usize] {
        self.raw.strides()
    }

    /// The number of dims. [Example](Self#reading-and-copying)
    pub fn rank(&self) -> usize {
        self.raw.rank()
    }

    /// The number of elements. [Example](Self#reading-and-copying)
    pub fn len(&self) -> usize {
        self.raw.len()
    }

    /// Whether there are no elements. [Example](Self#reading-and-copying)
    pub fn is_empty(&self) -> bool {
        self.raw.is_empty()
    }

    /// Whether the elements lie side by side in row-major order. [Example](Self#reading-and-copying)
    pub fn is_contiguous(&self) -> bool {
        self.raw.is_contiguous()
    }

    /// The same elements in new, contiguous memory. [Example](Self#reading-and-copying)
    pub fn copy(&self) -> Result<Self> {
        Self::from_op("copy", || self.raw.copy())
    }

    /// This tensor if it is contiguous, and otherwise a [`copy`](Self::copy). [Example](Self#reading-and-copying)
    pub fn contiguous(&self) -> Result<Self> {
        Self::from_op("contiguous", || self.raw.contiguous())
    }

    /// A copy in another type, converted as Rust's `as` does: float to integer saturates, and NaN becomes 0. To `bool`
    /// it is `x != 0`. [Example](Self#reading-and-copying)
    pub fn cast<U: Element>(&self) -> Result<Tensor<B, U>> {
        Tensor::from_op("cast", || self.raw.cast(U::DTYPE))
    }

    /// A contiguous copy on a device of any backend. Unless that is its own, it waits as a read does, and passes
    /// through the host 32 MiB at a time. [Example](Self#reading-and-copying)
    pub fn to_device<C: Backend>(&self, device: &Device<C>) -> Result<Tensor<C, T>> {
        Tensor::from_op("to_device", || self.raw.copy_to(device.runtime()))
    }

    /// The same elements, not copied, as a constant: no gradient passes through it to this tensor.
    pub fn detach(&self) -> Self {
        Self::from_raw(self.raw.detach())
    }

    /// Whether this tensor is being differentiated: it comes from the inputs of a `value_and_grad` or `vjp` whose
    /// closure is still running.
    pub fn is_tracked(&self) -> bool {
        self.raw.is_tracked()
    }

    /// Overwrites this tensor or view with `source`, which broadcasts and may overlap it.
    /// [Example](Self#reading-and-copying)
    pub fn copy_from(&self, source: &Self) -> Result<()> {
        op("copy_from", || self.raw.copy_from(&source.raw))
    }

    /// Overwrites this tensor or view with elements from the host, in row-major order.
    /// [Example](Self#reading-and-copying)
    pub fn copy_from_slice(&self, data: &[T]) -> Result<()> {
        op("copy_from_slice", || self.raw.copy_from_slice(data))
    }

    /// Sets every element of this tensor or view. [Example](Self#reading-and-copying)
    pub fn fill(&self, value: T) -> Result<()> {
        op("fill", || self.raw.fill(Value::from(value).erase()))
    }

    #[doc(hidden)]
    pub fn raw(&self) -> &RawTensor {
        &self.raw
    }

    #[doc(hidden)]
    pub fn raws(tensors: &[impl Borrow<Self>]) -> Vec<&RawTensor> {
        tensors.iter().map(|tensor| tensor.borrow().raw()).collect()
    }

    /// Wraps a tensor that holds `T`.
    #[doc(hidden)]
    pub fn from_raw(raw: RawTensor) -> Self {
        assert_eq!(raw.dtype(), T::DTYPE);
        Self { raw, types: PhantomData }
    }

    /// Runs an op's body as [`op`] does, and wraps its result.
    #[doc(hidden)]
    pub fn from_op(name: &'static str, body: impl FnOnce() -> Result<RawTensor>) -> Result<Self> {
        op(name, body).map(|raw| Self::from_raw(raw.made_by(name)))
    }
}

impl<B, T> Clone for Tensor<B, T> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), types: PhantomData }
    }
}

impl<B, T> fmt::Debug for Tensor<B, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.fmt(f)
    }
}
