//! Views of a typed tensor.

use super::integers::{resolve_position, resolve_range, resolve_shape};
use crate::error::op;
use crate::{Backend, Element, Int, Ints, Positions, Result, Tensor, require};

/// An expanded dim can be longer than the host has room for views of.
const MOST_PARTS: usize = 1 << 24;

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
/// assert_eq!(x.slice(-1, ..-1)?.reshape(&[-1])?.to_vec()?, [0, 1, 3, 4]);
/// assert_eq!(x.reshape(&(x.size(-1)?, -1))?.shape(), [3, 2]);
/// assert_eq!(x.chunk(2, 1)?[1].to_vec()?, [2, 5]);
/// assert_eq!(x.split(1, 0)?[1].to_vec()?, [3, 4, 5]);
/// assert_eq!(x.split_with_sizes(&[1, 2], 1)?[0].to_vec()?, [0, 3]);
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
    /// The same elements, in row-major order, in another shape, of which one size may be -1. It copies only if strides
    /// cannot express that. [Example](Self#views)
    pub fn reshape(&self, shape: &(impl Ints + ?Sized)) -> Result<Self> {
        Self::from_op("reshape", || self.raw.reshape(&resolve_shape(shape, self.len())?))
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
    pub fn transpose(&self, dim0: impl Int, dim1: impl Int) -> Result<Self> {
        Self::from_op("transpose", || self.raw.transpose(dim0.signed(), dim1.signed()))
    }

    /// Reorders the dims: dim `i` of the result is dim `dims[i]` of this tensor. [Example](Self#views)
    pub fn permute(&self, dims: &(impl Ints + ?Sized)) -> Result<Self> {
        Self::from_op("permute", || self.raw.permute(&dims.signed()))
    }

    /// A range of one dim: `x.slice(0, 2..5)`, or `x.slice(0, -3..)` for the last three. [Example](Self#views)
    pub fn slice<I>(&self, dim: impl Int, range: impl Positions<I>) -> Result<Self> {
        self.slice_step(dim, range, 1)
    }

    /// Every `step`th position in a range of one dim. [Example](Self#views)
    pub fn slice_step<I>(&self, dim: impl Int, range: impl Positions<I>, step: usize) -> Result<Self> {
        Self::from_op("slice", || {
            let range = resolve_range(&range, self.size(dim)?)?;
            Ok(self.raw.slice(dim.signed(), range.start, range.end, step)?.into_part())
        })
    }

    /// One position of a dim, without that dim: `x.select(0, i)` is row `i`. [Example](Self#views)
    pub fn select(&self, dim: impl Int, index: impl Int) -> Result<Self> {
        Self::from_op("select", || {
            Ok(self.raw.select(dim.signed(), resolve_position(index, self.size(dim)?)?)?.into_part())
        })
    }

    /// Adds a dim of size 1, which becomes `dim`. [Example](Self#views)
    pub fn unsqueeze(&self, dim: impl Int) -> Result<Self> {
        Self::from_op("unsqueeze", || self.raw.unsqueeze(dim.signed()))
    }

    /// Removes a dim of size 1. [Example](Self#views)
    pub fn squeeze(&self, dim: impl Int) -> Result<Self> {
        Self::from_op("squeeze", || self.raw.squeeze(dim.signed()))
    }

    /// Broadcasts to `shape`. The result can be read but not written. [Example](Self#views)
    pub fn expand(&self, shape: &[usize]) -> Result<Self> {
        Self::from_op("expand", || self.raw.expand(shape))
    }

    /// Cuts a dim into at most `chunks` parts of one size, of which the last may be shorter. [Example](Self#views)
    pub fn chunk(&self, chunks: usize, dim: impl Int) -> Result<Vec<Self>> {
        op("chunk", || {
            require!(chunks > 0, "`chunks` is 0");
            self.split(self.size(dim)?.div_ceil(chunks).max(1), dim)
        })
    }

    /// Cuts a dim into parts of this size, of which the last may be shorter. [Example](Self#views)
    pub fn split(&self, size: usize, dim: impl Int) -> Result<Vec<Self>> {
        op("split", || {
            require!(size > 0, "`size` is 0");
            let whole = self.size(dim)?;
            let parts = whole.div_ceil(size).max(1);
            require!(parts <= MOST_PARTS, "{parts} parts are past the limit of {MOST_PARTS}");
            (0..parts).map(|part| self.slice(dim, part * size..whole.min((part * size).saturating_add(size)))).collect()
        })
    }

    /// Cuts a dim into parts of these sizes, which add up to its own. [Example](Self#views)
    pub fn split_with_sizes(&self, sizes: &[usize], dim: impl Int) -> Result<Vec<Self>> {
        op("split_with_sizes", || {
            let (whole, mut end) = (self.size(dim)?, 0);
            let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size));
            require!(total == Some(whole), "the sizes {sizes:?} do not add up to {whole}");
            let part = |&size: &usize| {
                end += size;
                self.slice(dim, end - size..end)
            };
            sizes.iter().map(part).collect()
        })
    }
}
