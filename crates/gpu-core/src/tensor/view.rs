//! Views of a typed tensor.

use std::ops::{Bound, RangeBounds};

use crate::{Backend, Element, Result, Tensor};

/// Views, which share their elements with the tensor.
impl<B: Backend, T: Element> Tensor<B, T> {
    /// The same elements, in row-major order, in another shape. It copies only if strides cannot express that.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        Self::from_op("reshape", self.raw.reshape(shape))
    }

    /// [`reshape`](Self::reshape) to one dim.
    pub fn flatten(&self) -> Result<Self> {
        Self::from_op("flatten", self.raw.flatten())
    }

    /// Swaps the last two dims: the transpose of a matrix, or of each in a batch.
    pub fn t(&self) -> Result<Self> {
        self.transpose(-2, -1)
    }

    /// Swaps two dims.
    pub fn transpose(&self, dim0: isize, dim1: isize) -> Result<Self> {
        Self::from_op("transpose", self.raw.transpose(dim0, dim1))
    }

    /// Reorders the dims: dim `i` of the result is dim `dims[i]` of this tensor.
    pub fn permute(&self, dims: &[isize]) -> Result<Self> {
        Self::from_op("permute", self.raw.permute(dims))
    }

    /// A range of one dim: `x.slice(0, 2..5)`.
    pub fn slice(&self, dim: isize, range: impl RangeBounds<usize>) -> Result<Self> {
        self.slice_step(dim, range, 1)
    }

    /// Every `step`th position in a range of one dim.
    pub fn slice_step(&self, dim: isize, range: impl RangeBounds<usize>, step: usize) -> Result<Self> {
        let sliced = self.raw.dim(dim).and_then(|resolved| {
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
        });
        Self::from_op("slice", sliced)
    }

    /// One position of a dim, without that dim: `x.select(0, i)` is row `i`.
    pub fn select(&self, dim: isize, index: usize) -> Result<Self> {
        Self::from_op("select", self.raw.select(dim, index))
    }

    /// Adds a dim of size 1, which becomes `dim`.
    pub fn unsqueeze(&self, dim: isize) -> Result<Self> {
        Self::from_op("unsqueeze", self.raw.unsqueeze(dim))
    }

    /// Removes a dim of size 1.
    pub fn squeeze(&self, dim: isize) -> Result<Self> {
        Self::from_op("squeeze", self.raw.squeeze(dim))
    }

    /// Broadcasts to `shape`. The result can be read but not written.
    pub fn expand(&self, shape: &[usize]) -> Result<Self> {
        Self::from_op("expand", self.raw.expand(shape))
    }
}
