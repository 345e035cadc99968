//! Views of a typed tensor.

use std::ops::{Bound, RangeBounds};

use crate::{Backend, Element, Result, Tensor};

/// # Views
///
/// They share their elements with the tensor.
///
/// ```
/// # use gpu_core::{Device, Tensor};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::<_, i32>::arange(&device, 6)?.reshape(&[2, 3])?;
/// assert_eq!(x.t()?.flatten()?.to_vec()?, [0, 3, 1, 4, 2, 5]);
/// assert_eq!(x.slice(1, 1..)?.to_vec()?, [1, 2, 4, 5]);
/// assert_eq!(x.slice_step(1, .., 2)?.to_vec()?, [0, 2, 3, 5]);
///
/// let batch = x.unsqueeze(0)?;
/// assert_eq!(batch.transpose(0, -1)?.shape(), [3, 2, 1]);
/// assert_eq!(batch.permute(&[2, 0, 1])?.shape(), [3, 1, 2]);
/// assert_eq!(batch.expand(&[4, 2, 3])?.shape(), [4, 2, 3]);
/// assert_eq!(batch.squeeze(0)?.shape(), [2, 3]);
///
/// x.select(0, 1)?.fill(9)?;
/// assert_eq!(x.to_vec()?, [0, 1, 2, 9, 9, 9]);
/// # Ok::<(), gpu_core::Error>(())
/// ```
impl<B: Backend, T: Element> Tensor<B, T> {
    /// The same elements, in row-major order, in another shape. It copies only if strides cannot express that.
    /// [Example](Self#views)
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        Self::from_op("reshape", || self.raw.reshape(shape))
    }

    /// [`reshape`](Self::reshape) to one dim. [Example](Self#views)
    pub fn flatten(&self) -> Result<Self> {
        Self::from_op("flatten", || self.raw.flatten())
    }

    /// Swaps the last two dims: the transpose of a matrix, or of each in a batch. [Example](Self#views)
    pub fn t(&self) -> Result<Self> {
        self.transpose(-2, -1)
    }

    /// Swaps two dims. [Example](Self#views)
    pub fn transpose(&self, dim0: isize, dim1: isize) -> Result<Self> {
        Self::from_op("transpose", || self.raw.transpose(dim0, dim1))
    }

    /// Reorders the dims: dim `i` of the result is dim `dims[i]` of this tensor. [Example](Self#views)
    pub fn permute(&self, dims: &[isize]) -> Result<Self> {
        Self::from_op("permute", || self.raw.permute(dims))
    }

    /// A range of one dim: `x.slice(0, 2..5)`. [Example](Self#views)
    pub fn slice(&self, dim: isize, range: impl RangeBounds<usize>) -> Result<Self> {
        self.slice_step(dim, range, 1)
    }

    /// Every `step`th position in a range of one dim. [Example](Self#views)
    pub fn slice_step(&self, dim: isize, range: impl RangeBounds<usize>, step: usize) -> Result<Self> {
        Self::from_op("slice", || {
            let resolved = self.raw.dim(dim)?;
            let start = match range.start_bound() {
                Bound::Included(&start) => start,
                Bound::Excluded(&before) => before.saturating_add(1),
                Bound::Unbounded => 0,
            };
            let end = match range.end_bound() {
                Bound::Included(&last) => last.saturating_add(1),
                Bound::Excluded(&end) => end,
                Bound::Unbounded => self.shape()[resolved],
            };
            self.raw.slice(dim, start, end, step)
        })
    }

    /// One position of a dim, without that dim: `x.select(0, i)` is row `i`. [Example](Self#views)
    pub fn select(&self, dim: isize, index: usize) -> Result<Self> {
        Self::from_op("select", || self.raw.select(dim, index))
    }

    /// Adds a dim of size 1, which becomes `dim`. [Example](Self#views)
    pub fn unsqueeze(&self, dim: isize) -> Result<Self> {
        Self::from_op("unsqueeze", || self.raw.unsqueeze(dim))
    }

    /// Removes a dim of size 1. [Example](Self#views)
    pub fn squeeze(&self, dim: isize) -> Result<Self> {
        Self::from_op("squeeze", || self.raw.squeeze(dim))
    }

    /// Broadcasts to `shape`. The result can be read but not written. [Example](Self#views)
    pub fn expand(&self, shape: &[usize]) -> Result<Self> {
        Self::from_op("expand", || self.raw.expand(shape))
    }
}
