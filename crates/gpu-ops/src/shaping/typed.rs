//! The methods.

use gpu_core::internal::RawOperand;
use gpu_core::{Backend, Element, Index, Int, Ints, Number, Operand, Result, Tensor};

use super::matrices::{self, Triangle};
use super::{moves, vectors};
use crate::elementwise::logic::select;
use crate::sealed::Sealed;

/// Ops that move, repeat and blank out elements, and the products of two vectors. All but `unfold` give a new tensor.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let (x, v) = (Tensor::new(&device, &[[1, 2], [3, 4]])?, Tensor::new(&device, &[1, 2, 0])?);
/// assert_eq!(x.flip(&[0])?.to_vec()?, [3, 4, 1, 2]);
/// assert_eq!(v.roll(1, 0)?.to_vec()?, [0, 1, 2]);
/// assert_eq!(v.pad(&[1, 2], 9)?.to_vec()?, [9, 1, 2, 0, 9, 9]);
/// assert_eq!(v.repeat(&[2])?.to_vec()?, [1, 2, 0, 1, 2, 0]);
/// assert_eq!(v.unfold(0, 2, 1)?.to_vec()?, [1, 2, 2, 0]);
/// assert_eq!(x.tril(0)?.to_vec()?, [1, 0, 3, 4]);
/// assert_eq!(x.triu(1)?.to_vec()?, [0, 2, 0, 0]);
/// assert_eq!(x.diag(0)?.diag(0)?.to_vec()?, [1, 0, 0, 4]);
/// assert_eq!(x.masked_fill(&x.gt(2)?, -1)?.to_vec()?, [1, 2, -1, -1]);
/// assert_eq!(v.cross(&Tensor::new(&device, &[0, 0, 1])?)?.to_vec()?, [2, -1, 0]);
/// assert_eq!(v.outer(&v)?.select(0, 1)?.to_vec()?, [2, 4, 0]);
/// assert_eq!(v.one_hot(3)?.to_vec()?, [0, 1, 0, 0, 0, 1, 1, 0, 0]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Shaping<B: Backend, T: Element>: Sealed + Sized {
    /// Reverses the order along each of the dims. [Example](Self#example)
    fn flip(&self, dims: &(impl Ints + ?Sized)) -> Result<Self>;

    /// Moves the elements `shift` places on along a dim. Those that leave at one end enter at the other.
    /// [Example](Self#example)
    fn roll(&self, shift: impl Int, dim: impl Int) -> Result<Self>;

    /// Adds `value` before and after some last dims. `pad` has a pair of counts for each, the last dim's first, and a
    /// negative count cuts. [Example](Self#example)
    fn pad(&self, pad: &(impl Ints + ?Sized), value: T) -> Result<Self>;

    /// The whole tensor so many times along each dim. Further counts in front add dims. [Example](Self#example)
    fn repeat(&self, counts: &(impl Ints + ?Sized)) -> Result<Self>;

    /// A view of the windows of `size` positions of a dim, `step` apart. The dim then counts the windows, and a new
    /// last dim runs through each. Windows that overlap cannot be written. [Example](Self#example)
    fn unfold(&self, dim: impl Int, size: usize, step: usize) -> Result<Self>;

    /// Each matrix with 0 above a diagonal: 0 is the main one, and 1 the next above it. [Example](Self#example)
    fn tril(&self, diagonal: impl Int) -> Result<Self>;

    /// Each matrix with 0 below a diagonal. [Example](Self#example)
    fn triu(&self, diagonal: impl Int) -> Result<Self>;

    /// A diagonal of a matrix, or the square matrix that has this vector as that diagonal. [Example](Self#example)
    fn diag(&self, diagonal: impl Int) -> Result<Self>;

    /// `value` where `mask` holds, and this tensor elsewhere. They broadcast. [Example](Self#example)
    fn masked_fill(&self, mask: &Tensor<B, bool>, value: impl Operand<B, T>) -> Result<Self>;

    /// The cross product over the last dim, of size 3. The other dims broadcast. [Example](Self#example)
    fn cross(&self, other: &Self) -> Result<Self>
    where
        T: Number;

    /// The matrix of each element of this vector times each of the other. [Example](Self#example)
    fn outer(&self, other: &Self) -> Result<Self>
    where
        T: Number;

    /// Adds a last dim of `classes` positions, with 1 at the one that each element names and 0 at the rest. An element
    /// that names none is a bad index. [Example](Self#example)
    fn one_hot(&self, classes: usize) -> Result<Tensor<B, i64>>
    where
        T: Index;
}

impl<B: Backend, T: Element> Shaping<B, T> for Tensor<B, T> {
    fn flip(&self, dims: &(impl Ints + ?Sized)) -> Result<Self> {
        Self::from_op("flip", || moves::flip(self.raw(), &dims.signed()))
    }

    fn roll(&self, shift: impl Int, dim: impl Int) -> Result<Self> {
        Self::from_op("roll", || moves::roll(self.raw(), shift.signed(), dim.signed()))
    }

    fn pad(&self, pad: &(impl Ints + ?Sized), value: T) -> Result<Self> {
        Self::from_op("pad", || moves::pad(self.raw(), &pad.signed(), gpu_core::Value::from(value).erase()))
    }

    fn repeat(&self, counts: &(impl Ints + ?Sized)) -> Result<Self> {
        Self::from_op("repeat", || moves::repeat(self.raw(), &counts.signed()))
    }

    fn unfold(&self, dim: impl Int, size: usize, step: usize) -> Result<Self> {
        Self::from_op("unfold", || moves::unfold(self.raw(), dim.signed(), size, step))
    }

    fn tril(&self, diagonal: impl Int) -> Result<Self> {
        Self::from_op("tril", || matrices::triangle(self.raw(), Triangle::Lower, diagonal.signed()))
    }

    fn triu(&self, diagonal: impl Int) -> Result<Self> {
        Self::from_op("triu", || matrices::triangle(self.raw(), Triangle::Upper, diagonal.signed()))
    }

    fn diag(&self, diagonal: impl Int) -> Result<Self> {
        Self::from_op("diag", || matrices::diag(self.raw(), diagonal.signed()))
    }

    fn masked_fill(&self, mask: &Tensor<B, bool>, value: impl Operand<B, T>) -> Result<Self> {
        let value = value.raw_operand()?;
        Self::from_op("masked_fill", || select(mask.raw(), value, RawOperand::Tensor(self.raw()), T::DTYPE))
    }

    fn cross(&self, other: &Self) -> Result<Self> {
        Self::from_op("cross", || vectors::cross(self.raw(), other.raw()))
    }

    fn outer(&self, other: &Self) -> Result<Self> {
        Self::from_op("outer", || vectors::outer(self.raw(), other.raw()))
    }

    fn one_hot(&self, classes: usize) -> Result<Tensor<B, i64>> {
        Tensor::from_op("one_hot", || vectors::one_hot(self.raw(), classes))
    }
}
