//! The ways to make a tensor.

use std::borrow::Borrow;

use gpu_ir::Value;

use crate::internal::Any;
use crate::raw::RawTensor;
use crate::{Backend, Device, Element, Int, Number, Result, Tensor};

/// What [`Tensor::new`] takes a list of: an element, or an array of rows, nested to any depth.
pub trait Row<T>: sealed::Nested<T> {}

mod sealed {
    pub trait Nested<T>: Sized {
        fn shape() -> Vec<usize>;

        fn elements(rows: &[Self]) -> &[T];
    }
}

impl<T: Element> Row<T> for T {}
impl<T: Element> sealed::Nested<T> for T {
    fn shape() -> Vec<usize> {
        Vec::new()
    }

    fn elements(rows: &[T]) -> &[T] {
        rows
    }
}

impl<T: Element, R: Row<T>, const N: usize> Row<T> for [R; N] {}
impl<T: Element, R: Row<T>, const N: usize> sealed::Nested<T> for [R; N] {
    fn shape() -> Vec<usize> {
        [vec![N], R::shape()].concat()
    }

    fn elements(rows: &[Self]) -> &[T] {
        R::elements(rows.as_flattened())
    }
}

/// # Making a tensor
///
/// ```
/// # use gpu_core::{Device, Tensor};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::new(&device, &[[1, 2, 3], [4, 5, 6]])?;
/// assert_eq!(x.shape(), [2, 3]);
/// assert_eq!(Tensor::from_slice(&device, &[2, 3], &[1, 2, 3, 4, 5, 6])?.to_vec()?, x.to_vec()?);
/// assert_eq!(x.zeros_like()?.to_vec()?, [0; 6]);
/// assert_eq!((x.ones_like()? + x.full_like(4)?)?.to_vec()?, [5; 6]);
/// assert_eq!(Tensor::full(&device, &[], 0.5f32)?.item()?, 0.5);
/// assert_eq!(Tensor::<_, i64>::arange(&device, 3)?.to_vec()?, [0, 1, 2]);
/// assert_eq!(Tensor::<_, i64>::eye(&device, 2)?.to_vec()?, [1, 0, 0, 1]);
///
/// let (zeros, ones) = (Tensor::<_, u32>::zeros(&device, &[2])?, Tensor::ones(&device, &[2])?);
/// assert_eq!(Tensor::concat(&[&zeros, &ones], 0)?.to_vec()?, [0, 0, 1, 1]);
/// assert_eq!(Tensor::stack(&[zeros, ones], 1)?.to_vec()?, [0, 1, 0, 1]);
/// # Ok::<(), gpu_core::Error>(())
/// ```
impl<B: Backend, T: Element> Tensor<B, T> {
    /// Uploads a list of elements as a vector, a list of arrays as a matrix, and so on. [Example](Self#making-a-tensor)
    pub fn new<R: Row<T>>(device: &Device<B>, rows: &[R]) -> Result<Self> {
        let shape = [vec![rows.len()], R::shape()].concat();
        Self::from_op("new", || RawTensor::from_slice(device.runtime(), &shape, R::elements(rows)))
    }

    /// Uploads elements in row-major order. [Example](Self#making-a-tensor)
    pub fn from_slice(device: &Device<B>, shape: &[usize], data: &[T]) -> Result<Self> {
        Self::from_op("from_slice", || RawTensor::from_slice(device.runtime(), shape, data))
    }

    /// A tensor of zeros. [Example](Self#making-a-tensor)
    pub fn zeros(device: &Device<B>, shape: &[usize]) -> Result<Self> {
        Self::from_op("zeros", || RawTensor::zeros(device.runtime(), T::DTYPE, shape))
    }

    /// Zeros in this tensor's shape, and on its device. [Example](Self#making-a-tensor)
    pub fn zeros_like(&self) -> Result<Self> {
        Self::zeros(&self.device(), self.shape())
    }

    /// A tensor of ones. [Example](Self#making-a-tensor)
    pub fn ones(device: &Device<B>, shape: &[usize]) -> Result<Self> {
        Self::from_op("ones", || {
            RawTensor::full(device.runtime(), T::DTYPE, shape, Any::number(T::DTYPE.register(), 1))
        })
    }

    /// Ones in this tensor's shape, and on its device. [Example](Self#making-a-tensor)
    pub fn ones_like(&self) -> Result<Self> {
        Self::ones(&self.device(), self.shape())
    }

    /// One value in this tensor's shape, and on its device. [Example](Self#making-a-tensor)
    pub fn full_like(&self, value: T) -> Result<Self> {
        Self::full(&self.device(), self.shape(), value)
    }

    /// A tensor with one value everywhere. The shape `&[]` makes a scalar. [Example](Self#making-a-tensor)
    pub fn full(device: &Device<B>, shape: &[usize], value: T) -> Result<Self> {
        Self::from_op("full", || RawTensor::full(device.runtime(), T::DTYPE, shape, Value::from(value).erase()))
    }

    /// The identity matrix with so many rows and columns. [Example](Self#making-a-tensor)
    pub fn eye(device: &Device<B>, size: usize) -> Result<Self> {
        Self::from_op("eye", || RawTensor::eye(device.runtime(), T::DTYPE, size))
    }

    /// The numbers from 0 up to and without `count`, converted to `T` as by `as`. [Example](Self#making-a-tensor)
    pub fn arange(device: &Device<B>, count: usize) -> Result<Self>
    where
        T: Number,
    {
        Self::from_op("arange", || RawTensor::arange(device.runtime(), T::DTYPE, count))
    }

    /// Joins one or more tensors, or references to them, along `dim`. Their other dims must agree.
    /// [Example](Self#making-a-tensor)
    pub fn concat(tensors: &[impl Borrow<Self>], dim: impl Int) -> Result<Self> {
        Self::from_op("concat", || RawTensor::concat(&Self::raws(tensors), dim.signed()))
    }

    /// Joins one or more tensors of one shape along a new dim, which becomes `dim`. [Example](Self#making-a-tensor)
    pub fn stack(tensors: &[impl Borrow<Self>], dim: impl Int) -> Result<Self> {
        Self::from_op("stack", || RawTensor::stack(&Self::raws(tensors), dim.signed()))
    }
}
