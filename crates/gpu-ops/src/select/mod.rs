//! Counting, finding and keeping elements by their values.

mod bins;
mod compact;
mod count;
mod marks;
mod search;

use gpu_core::internal::op;
use gpu_core::{Backend, Element, Index, Number, Result, Tensor};

pub(crate) use self::compact::{masked_select, nonzero, unique};
pub(crate) use self::count::{bincount, histogram};
pub(crate) use self::search::{partition_point, searchsorted};
use crate::registry::Op;
use crate::types::{ALL, BOOL, INDICES, NUMBERS};

pub(crate) const OPS: &[Op] = &[
    Op::new(
        "histogram(x; bins, min, max)",
        NUMBERS,
        "Counts in bins of equal width. `max` falls in the last bin; NaN and values outside are left out.",
        |call| {
            Ok(vec![histogram(
                call.input("x")?,
                call.parameter("bins")?,
                call.parameter("min")?,
                call.parameter("max")?,
            )?])
        },
    ),
    Op::new("bincount(x; bins)", INDICES, "How often each of `0..bins` occurs. Any other value is an error.", |call| {
        Ok(vec![bincount(call.input("x")?, call.parameter("bins")?)?])
    }),
    Op::new(
        "nonzero(x)",
        ALL,
        "The coordinates of the elements that are not 0, in order, as `[count, rank]`.",
        |call| Ok(vec![nonzero(call.input("x")?)?]),
    ),
    Op::new(
        "masked_select(x, mask)",
        ALL,
        "The elements where the mask is true, in order. The two broadcast.",
        |call| Ok(vec![masked_select(call.input("x")?, call.input_of("mask", BOOL)?)?]),
    ),
    Op::new(
        "unique(x) -> values, inverse, counts",
        ALL,
        "The distinct values in order, each element's index among them, and how often each occurs.",
        |call| Ok(unique(call.input("x")?)?.into()),
    ),
    Op::new(
        "searchsorted(sorted, x; [right])",
        ALL,
        "Where each element would go in `sorted`: before its equals, or after them if `right`.",
        |call| {
            let right = call.optional_parameter("right")?.unwrap_or(false);
            Ok(vec![searchsorted(call.input("sorted")?, call.input("x")?, right)?])
        },
    ),
];

/// What [`Selection::unique`] finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unique<B, T> {
    /// The distinct values, from the smallest to the largest. Each NaN is distinct.
    pub values: Tensor<B, T>,
    /// For each element of the input, in its shape, the index of its value.
    pub inverse: Tensor<B, i64>,
    /// How often each value occurs.
    pub counts: Tensor<B, i64>,
}

/// Counting, finding and keeping elements by their values. The methods whose output's length depends on the values
/// wait for the device: `nonzero`, `masked_select` and `unique`.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::new(&device, &[3, 0, 1, 3, 0])?;
/// assert_eq!(x.histogram(2, 0.0, 3.0)?.to_vec()?, [3, 2]);
/// assert_eq!(x.bincount(4)?.to_vec()?, [2, 1, 0, 2]);
/// assert_eq!(x.nonzero()?.to_vec()?, [0, 2, 3]);
/// assert_eq!(x.masked_select(&x.lt(3)?)?.to_vec()?, [0, 1, 0]);
///
/// let distinct = x.unique()?;
/// assert_eq!((distinct.values.to_vec()?, distinct.counts.to_vec()?), (vec![0, 1, 3], vec![2, 1, 2]));
/// assert_eq!(distinct.values.searchsorted(&x)?.to_vec()?, distinct.inverse.to_vec()?);
/// assert_eq!(distinct.values.searchsorted_right(&x)?.to_vec()?, [3, 1, 2, 3, 1]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Selection<B: Backend, T: Element>: crate::sealed::Sealed {
    /// How many elements fall in each of `bins` equal parts of `min..=max`. NaN and values outside are left out.
    /// [Example](Self#example)
    fn histogram(&self, bins: usize, min: f64, max: f64) -> Result<Tensor<B, i64>>
    where
        T: Number;

    /// How often each of `0..bins` occurs. Any other value is a bad index. [Example](Self#example)
    fn bincount(&self, bins: usize) -> Result<Tensor<B, i64>>
    where
        T: Index;

    /// The coordinates of the elements that are not 0, in row-major order, with shape `[count, rank]`.
    /// [Example](Self#example)
    fn nonzero(&self) -> Result<Tensor<B, i64>>;

    /// The elements where `mask` is true, in row-major order. The two broadcast. [Example](Self#example)
    fn masked_select(&self, mask: &Tensor<B, bool>) -> Result<Tensor<B, T>>;

    /// The distinct values among all the elements. [Example](Self#example)
    fn unique(&self) -> Result<Unique<B, T>>;

    /// For each element of `x`, how many of this tensor's are below it. This one is sorted along its last dim, and has
    /// either no other dim or those of `x`. [Example](Self#example)
    fn searchsorted(&self, x: &Self) -> Result<Tensor<B, i64>>;

    /// As [`searchsorted`](Self::searchsorted), counting equal elements too. [Example](Self#example)
    fn searchsorted_right(&self, x: &Self) -> Result<Tensor<B, i64>>;
}

impl<B: Backend, T: Element> Selection<B, T> for Tensor<B, T> {
    fn histogram(&self, bins: usize, min: f64, max: f64) -> Result<Tensor<B, i64>> {
        Tensor::from_op("histogram", || histogram(self.raw(), bins, min, max))
    }

    fn bincount(&self, bins: usize) -> Result<Tensor<B, i64>> {
        Tensor::from_op("bincount", || bincount(self.raw(), bins))
    }

    fn nonzero(&self) -> Result<Tensor<B, i64>> {
        Tensor::from_op("nonzero", || nonzero(self.raw()))
    }

    fn masked_select(&self, mask: &Tensor<B, bool>) -> Result<Self> {
        Self::from_op("masked_select", || masked_select(self.raw(), mask.raw()))
    }

    fn unique(&self) -> Result<Unique<B, T>> {
        let [values, inverse, counts] = op("unique", || unique(self.raw()))?;
        Ok(Unique {
            values: Self::from_raw(values),
            inverse: Tensor::from_raw(inverse),
            counts: Tensor::from_raw(counts),
        })
    }

    fn searchsorted(&self, x: &Self) -> Result<Tensor<B, i64>> {
        Tensor::from_op("searchsorted", || searchsorted(self.raw(), x.raw(), false))
    }

    fn searchsorted_right(&self, x: &Self) -> Result<Tensor<B, i64>> {
        Tensor::from_op("searchsorted", || searchsorted(self.raw(), x.raw(), true))
    }
}
