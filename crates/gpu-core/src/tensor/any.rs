//! A tensor whose element type is known only at run time.

use std::fmt;
use std::marker::PhantomData;

use crate::raw::RawTensor;
use crate::{Backend, DType, Device, Element, Result, Tensor};

/// A [`Tensor`] of any element type, as files hold them and as ops that are run by name take them.
///
/// ```
/// # use gpu_core::{AnyTensor, DType, Device, Tensor};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let any = AnyTensor::from(Tensor::new(&device, &[true, false])?);
/// assert_eq!((any.dtype(), any.to_bytes()?), (DType::Bool, vec![1, 0]));
/// assert!(any.typed::<f32>().is_err());
/// assert_eq!(any.cast::<f32>()?.to_vec()?, [1.0, 0.0]);
/// # Ok::<(), gpu_core::Error>(())
/// ```
#[must_use]
pub struct AnyTensor<B> {
    raw: RawTensor,
    backend: PhantomData<B>,
}

impl<B: Backend> AnyTensor<B> {
    /// Uploads elements in row-major order and the host's byte order. Any byte but 0 is a true `bool`.
    pub fn from_bytes(device: &Device<B>, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        RawTensor::from_bytes(device.runtime(), dtype, shape, bytes).map(Self::from_raw)
    }

    /// As [`Tensor::to_vec`], giving the elements' bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.raw.to_bytes()
    }

    /// The device that holds the elements.
    pub fn device(&self) -> Device<B> {
        Device::from_runtime(self.raw.runtime().clone())
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.raw.dtype()
    }

    /// The size of each dim.
    pub fn shape(&self) -> &[usize] {
        self.raw.shape()
    }

    /// The same elements as a typed tensor, if they are `T`s.
    pub fn typed<T: Element>(&self) -> Result<Tensor<B, T>> {
        self.raw.require_dtype(T::DTYPE)?;
        Ok(Tensor::from_raw(self.raw.clone()))
    }

    /// As [`Tensor::cast`].
    pub fn cast<T: Element>(&self) -> Result<Tensor<B, T>> {
        Tensor::from_op("cast", || self.raw.cast(T::DTYPE))
    }

    #[doc(hidden)]
    pub fn raw(&self) -> &RawTensor {
        &self.raw
    }

    #[doc(hidden)]
    pub fn from_raw(raw: RawTensor) -> Self {
        Self { raw, backend: PhantomData }
    }
}

impl<B: Backend, T: Element> From<Tensor<B, T>> for AnyTensor<B> {
    fn from(tensor: Tensor<B, T>) -> Self {
        Self::from_raw(tensor.raw)
    }
}

impl<B> Clone for AnyTensor<B> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), backend: PhantomData }
    }
}

impl<B> fmt::Debug for AnyTensor<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.fmt(f)
    }
}
