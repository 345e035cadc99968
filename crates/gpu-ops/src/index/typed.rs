//! The indexing ops as methods of a typed tensor.

use gpu_core::internal::{RawOperand, RawTensor, op};
use gpu_core::{Backend, Element, Index, Int, Result, Tensor, Value};

use super::repeat::{repeat_each, repeat_interleave};
use super::{Scatter, Update, embedding, gather, index_add, index_select, segment_reduce};
use crate::Reduce;

/// Reading and writing the elements that a tensor of `i64`, `i32` or `u32` indices names.
///
/// The formulas are for `dim` 1 of a matrix. In `gather` and the scatters, `index` has the rank of this tensor, and may
/// be smaller than it in the other dims, and smaller than `src` in any.
///
/// An index that is negative or too large is skipped, and reading what comes of the result is an error that names
/// it. The `_in_place` forms refuse an expanded view, and read `index` and `src` as they were before the call.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::new(&device, &[[1, 2], [3, 4], [5, 6]])?;
/// let rows = Tensor::new(&device, &[1, 1, 0])?;
/// assert_eq!(x.index_select(0, &rows)?.to_vec()?, [3, 4, 3, 4, 1, 2]);
/// assert_eq!(x.gather(1, &rows.unsqueeze(1)?)?.to_vec()?, [2, 4, 5]);
/// assert_eq!(x.embedding(&rows.unsqueeze(0)?)?.shape(), [1, 3, 2]);
/// assert_eq!(x.repeat_interleave(&rows, 0)?.to_vec()?, [1, 2, 3, 4]);
/// assert_eq!(rows.repeat_interleave(2, 0)?.to_vec()?, [1, 1, 1, 1, 0, 0]);
/// assert_eq!(x.index_add(0, &rows, &x)?.to_vec()?, [6, 8, 7, 10, 5, 6]);
/// assert_eq!(x.segment_reduce(&rows, 3, Reduce::Sum)?.to_vec()?, [5, 6, 4, 6, 0, 0]);
///
/// let y = Tensor::new(&device, &[10, 20, 30])?;
/// let (index, src) = (Tensor::new(&device, &[2, 0])?, Tensor::new(&device, &[7, 15])?);
/// assert_eq!(y.scatter(0, &index, &src)?.to_vec()?, [15, 20, 7]);
/// assert_eq!(y.scatter_value(0, &index, 0)?.to_vec()?, [0, 20, 0]);
/// assert_eq!(y.scatter_add(0, &index, &src)?.to_vec()?, [25, 20, 37]);
/// assert_eq!(y.scatter_reduce(0, &index, &src, Reduce::Max, true)?.to_vec()?, [15, 20, 30]);
///
/// y.scatter_in_place(0, &index, &src)?;
/// y.scatter_add_in_place(0, &index, &src)?;
/// y.scatter_reduce_in_place(0, &index, &src, Reduce::Prod, true)?;
/// assert_eq!(y.to_vec()?, [450, 20, 98]);
/// y.scatter_value_in_place(0, &index, -1)?;
/// assert_eq!(y.to_vec()?, [-1, 20, -1]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Indexing<B: Backend, T: Element>: crate::sealed::Sealed + Sized {
    /// `out[i][j] = self[i][index[i][j]]`, in the shape of `index`. [Example](Self#example)
    fn gather<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>) -> Result<Self>;

    /// `out[i][j] = self[i][index[j]]`, for a list of indices. [Example](Self#example)
    fn index_select<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>) -> Result<Self>;

    /// The rows of this matrix that `index` names, in its shape and with one more dim. [Example](Self#example)
    fn embedding<I: Index>(&self, index: &Tensor<B, I>) -> Result<Self>;

    /// Each slice along `dim`, repeated: by one count, or by a tensor with a count for each, which waits for the
    /// device. [Example](Self#example)
    fn repeat_interleave(&self, repeats: impl Repeats<B>, dim: impl Int) -> Result<Self>;

    /// A copy with `out[i][index[j]] += src[i][j]`, for a list of indices. [Example](Self#example)
    fn index_add<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>, src: &Self) -> Result<Self>;

    /// A copy with `out[i][index[i][j]] = src[i][j]`. Of duplicates one wins: the last, in deterministic mode.
    /// [Example](Self#example)
    fn scatter<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>, src: &Self) -> Result<Self>;

    /// [`scatter`](Self::scatter) into this tensor. [Example](Self#example)
    fn scatter_in_place<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>, src: &Self) -> Result<()>;

    /// A copy with `out[i][index[i][j]] = value`. [Example](Self#example)
    fn scatter_value<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>, value: T) -> Result<Self>;

    /// [`scatter_value`](Self::scatter_value) into this tensor. [Example](Self#example)
    fn scatter_value_in_place<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>, value: T) -> Result<()>;

    /// A copy with `out[i][index[i][j]] += src[i][j]`. [Example](Self#example)
    fn scatter_add<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>, src: &Self) -> Result<Self>;

    /// [`scatter_add`](Self::scatter_add) into this tensor. [Example](Self#example)
    fn scatter_add_in_place<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>, src: &Self) -> Result<()>;

    /// A copy in which each element that `index` names is the reduction of the values that go to it, and of itself if
    /// `include_self`. The mean of integers rounds down. [Example](Self#example)
    fn scatter_reduce<I: Index>(
        &self,
        dim: impl Int,
        index: &Tensor<B, I>,
        src: &Self,
        reduce: Reduce,
        include_self: bool,
    ) -> Result<Self>;

    /// [`scatter_reduce`](Self::scatter_reduce) into this tensor. [Example](Self#example)
    fn scatter_reduce_in_place<I: Index>(
        &self,
        dim: impl Int,
        index: &Tensor<B, I>,
        src: &Self,
        reduce: Reduce,
        include_self: bool,
    ) -> Result<()>;

    /// Reduces the rows of this tensor into `segments` rows: row `i` goes to row `index[i]`, in any order. An empty
    /// segment is 0. [`Reduce::Prod`] is refused. [Example](Self#example)
    fn segment_reduce<I: Index>(&self, index: &Tensor<B, I>, segments: usize, reduce: Reduce) -> Result<Self>;
}

impl<B: Backend, T: Element> Indexing<B, T> for Tensor<B, T> {
    fn gather<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>) -> Result<Self> {
        Self::from_op("gather", || gather(self.raw(), dim.signed(), index.raw()))
    }

    fn index_select<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>) -> Result<Self> {
        Self::from_op("index_select", || index_select(self.raw(), dim.signed(), index.raw()))
    }

    fn embedding<I: Index>(&self, index: &Tensor<B, I>) -> Result<Self> {
        Self::from_op("embedding", || embedding(self.raw(), index.raw()))
    }

    fn repeat_interleave(&self, repeats: impl Repeats<B>, dim: impl Int) -> Result<Self> {
        Self::from_op("repeat_interleave", || repeats.repeat(self.raw(), dim.signed()))
    }

    fn index_add<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>, src: &Self) -> Result<Self> {
        Self::from_op("index_add", || index_add(self.raw(), dim.signed(), index.raw(), src.raw()))
    }

    fn scatter<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>, src: &Self) -> Result<Self> {
        onto(self, of_tensor("scatter", dim.signed(), index, src, Update::Assign))
    }

    fn scatter_in_place<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>, src: &Self) -> Result<()> {
        in_place(self, of_tensor("scatter", dim.signed(), index, src, Update::Assign))
    }

    fn scatter_value<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>, value: T) -> Result<Self> {
        onto(self, of_value(dim.signed(), index, value))
    }

    fn scatter_value_in_place<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>, value: T) -> Result<()> {
        in_place(self, of_value(dim.signed(), index, value))
    }

    fn scatter_add<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>, src: &Self) -> Result<Self> {
        onto(self, of_tensor("scatter_add", dim.signed(), index, src, Update::ADD))
    }

    fn scatter_add_in_place<I: Index>(&self, dim: impl Int, index: &Tensor<B, I>, src: &Self) -> Result<()> {
        in_place(self, of_tensor("scatter_add", dim.signed(), index, src, Update::ADD))
    }

    fn scatter_reduce<I: Index>(
        &self,
        dim: impl Int,
        index: &Tensor<B, I>,
        src: &Self,
        reduce: Reduce,
        include_self: bool,
    ) -> Result<Self> {
        onto(self, of_tensor("scatter_reduce", dim.signed(), index, src, Update::Reduce { reduce, include_self }))
    }

    fn scatter_reduce_in_place<I: Index>(
        &self,
        dim: impl Int,
        index: &Tensor<B, I>,
        src: &Self,
        reduce: Reduce,
        include_self: bool,
    ) -> Result<()> {
        in_place(self, of_tensor("scatter_reduce", dim.signed(), index, src, Update::Reduce { reduce, include_self }))
    }

    fn segment_reduce<I: Index>(&self, index: &Tensor<B, I>, segments: usize, reduce: Reduce) -> Result<Self> {
        Self::from_op("segment_reduce", || segment_reduce(self.raw(), index.raw(), segments, reduce))
    }
}

/// How often [`Indexing::repeat_interleave`] repeats: a `usize`, or a reference to a tensor of counts.
pub trait Repeats<B>: sealed::Repeat {}

mod sealed {
    pub trait Repeat {
        fn repeat(self, x: &super::RawTensor, dim: isize) -> super::Result<super::RawTensor>;
    }
}

impl<B> Repeats<B> for usize {}
impl sealed::Repeat for usize {
    fn repeat(self, x: &RawTensor, dim: isize) -> Result<RawTensor> {
        repeat_each(x, self, dim)
    }
}

impl<B: Backend, I: Index> Repeats<B> for &Tensor<B, I> {}
impl<B: Backend, I: Index> sealed::Repeat for &Tensor<B, I> {
    fn repeat(self, x: &RawTensor, dim: isize) -> Result<RawTensor> {
        repeat_interleave(x, self.raw(), dim)
    }
}

fn of_tensor<'a, B: Backend, I: Index, T: Element>(
    op: &'static str,
    dim: isize,
    index: &'a Tensor<B, I>,
    src: &'a Tensor<B, T>,
    update: Update,
) -> Scatter<'a> {
    Scatter { op, dim, index: index.raw(), src: RawOperand::Tensor(src.raw()), update }
}

fn of_value<B: Backend, I: Index, T: Element>(dim: isize, index: &Tensor<B, I>, value: T) -> Scatter<'_> {
    let src = RawOperand::Number(Value::from(value).erase());
    Scatter { op: "scatter_value", dim, index: index.raw(), src, update: Update::Assign }
}

fn onto<B: Backend, T: Element>(x: &Tensor<B, T>, scatter: Scatter<'_>) -> Result<Tensor<B, T>> {
    Tensor::from_op(scatter.op, || scatter.onto(x.raw()))
}

fn in_place<B: Backend, T: Element>(x: &Tensor<B, T>, scatter: Scatter<'_>) -> Result<()> {
    op(scatter.op, || scatter.in_place(x.raw()))
}
