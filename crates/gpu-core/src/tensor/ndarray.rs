//! Conversions from and to the arrays of the `ndarray` crate.

use ndarray::{Array, ArrayRef, Dimension};

use crate::error::op;
use crate::{Backend, Device, Element, Error, ErrorKind, Result, Tensor, require};

impl<B: Backend, T: Element> Tensor<B, T> {
    /// Uploads an array or a view of any layout, as a contiguous tensor. Needs the `ndarray` feature.
    ///
    /// ```
    /// # use gpu_core::{Device, Tensor};
    /// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
    /// let array = ndarray::array![[1, 2, 3], [4, 5, 6]];
    /// let tensor = Tensor::from_ndarray(&device, &array.t())?;
    /// let back: ndarray::Array2<i32> = tensor.to_ndarray()?;
    /// assert_eq!(back, array.t());
    /// # Ok::<(), gpu_core::Error>(())
    /// ```
    pub fn from_ndarray<D: Dimension>(device: &Device<B>, array: &ArrayRef<T, D>) -> Result<Self> {
        op("from_ndarray", || {
            if let Some(elements) = array.as_slice() {
                return Self::from_slice(device, array.shape(), elements);
            }
            // A broadcast view can have far more elements than the memory behind it.
            let mut elements = Vec::new();
            elements.try_reserve_exact(array.len()).map_err(|_| {
                Error::new(ErrorKind::OutOfMemory, format!("the host has no room for {} elements", array.len()))
            })?;
            array.iter().for_each(|&element| elements.push(element));
            Self::from_slice(device, array.shape(), &elements)
        })
    }

    /// As [`to_vec`](Self::to_vec), giving an array in row-major order. Needs the `ndarray` feature.
    ///
    /// `D` is the tensor's rank, such as [`Ix2`](type@ndarray::Ix2), or [`IxDyn`](type@ndarray::IxDyn) for any.
    pub fn to_ndarray<D: Dimension>(&self) -> Result<Array<T, D>> {
        op("to_ndarray", || {
            let rank = D::NDIM.unwrap_or(self.rank());
            require!(rank == self.rank(), "the shape {:?} does not fit an array of rank {rank}", self.shape());
            let mut shape = D::zeros(rank);
            self.shape().iter().enumerate().for_each(|(dim, &size)| shape[dim] = size);
            Ok(Array::from_shape_vec(shape, self.to_vec()?).expect("a tensor has as many elements as its shape says"))
        })
    }
}
