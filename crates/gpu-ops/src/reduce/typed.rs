//! Reductions and softmax on typed tensors.

use std::marker::PhantomData;

use gpu_core::internal::op;
use gpu_core::{Backend, Element, Float, Int, MapInputs, Number, Result, Tensor, TotalsIn, Value};

use super::Extreme::{Greatest, Least};
use super::{Over, Reducer, SoftmaxOutput, Source, softmax};

/// As [`map`](crate::map), but computes nothing yet: a [reduction](Reductions) of the result applies the closure as
/// it reads the inputs, so memory is read once and no tensor is made in between.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let points = Tensor::new(&device, &[[0.0f32, 0.0], [3.0, 4.0], [1.0, 1.0]])?;
/// let query = Tensor::new(&device, &[3.0f32, 3.0])?;
/// let dots = lazy_map((&points, &query), |p, q| p * q)?.sum(1)?;
/// assert_eq!(dots.to_vec()?, [0.0, 21.0, 6.0]);
/// assert!(lazy_map(&points, |p| p.is_finite())?.all(..)?.item()?);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub fn lazy_map<B: Backend, F, T: Element>(
    inputs: impl MapInputs<B, F, Value<T>>,
    closure: F,
) -> Result<LazyMap<B, T>> {
    let source = op("lazy_map", || Source::mapped(&inputs.tensors(), T::DTYPE, |x| inputs.apply(closure, x).erase()))?;
    Ok(LazyMap { source, types: PhantomData })
}

/// The elements that [`lazy_map`] describes. Each reduction of them reads the inputs as they are at that time.
#[derive(Clone)]
#[must_use]
pub struct LazyMap<B, T> {
    source: Source,
    types: PhantomData<fn() -> (B, T)>,
}

impl<B, T> std::fmt::Debug for LazyMap<B, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("LazyMap").field(&self.source.inputs).finish()
    }
}

mod sealed {
    pub trait Elements<B, T> {
        fn source(&self) -> super::Source;
    }
}
use self::sealed::Elements;

impl<B: Backend, T: Element> Elements<B, T> for Tensor<B, T> {
    fn source(&self) -> Source {
        self.raw().into()
    }
}

impl<B, T> Elements<B, T> for LazyMap<B, T> {
    fn source(&self) -> Source {
        self.source.clone()
    }
}

/// Reductions of a [`Tensor`] or a [`LazyMap`] [`Over`] some dims: `..` for all, one such as `-1`, or a list.
///
/// Each gives the same bits on every run. `f16` and `bf16` accumulate in `f32`.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::new(&device, &[[1.0f32, 5.0, 3.0], [4.0, 2.0, 6.0]])?;
/// assert_eq!(x.sum(..)?.item()?, 21.0);
/// assert_eq!(x.prod(1)?.to_vec()?, [15.0, 48.0]);
/// assert_eq!(x.min(0)?.to_vec()?, [1.0, 2.0, 3.0]);
/// assert_eq!(x.max([0, 1])?.item()?, 6.0);
/// assert_eq!(x.argmin(-1)?.to_vec()?, [0, 1]);
/// assert_eq!(x.argmax(..)?.item()?, 5);
/// assert_eq!(x.mean(0)?.to_vec()?, [2.5, 3.5, 4.5]);
/// assert_eq!(x.var(0, 1.0)?.to_vec()?, [4.5, 4.5, 4.5]);
/// assert_eq!(x.std(0, 0.0)?.to_vec()?, [1.5, 1.5, 1.5]);
/// assert_eq!(x.norm(..)?.item()?, 91f32.sqrt());
/// assert_eq!(x.norm_p(1, f64::INFINITY)?.to_vec()?, [5.0, 6.0]);
/// assert_eq!(x.gt(2.5)?.sum(..)?.item()?, 4i64);
/// assert!((x.logsumexp(..)?.item()? - 6.456).abs() < 1e-3);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Reductions<B: Backend, T: Element>: Elements<B, T> {
    /// The sum; of integers and `bool`, as `i64`. [Example](Self#example)
    fn sum<U: Number>(&self, over: impl Into<Over>) -> Result<Tensor<B, U>>
    where
        T: TotalsIn<U>,
    {
        Tensor::from_op("sum", || self.source().sum(over))
    }

    /// The product; of integers and `bool`, as `i64`. [Example](Self#example)
    fn prod<U: Number>(&self, over: impl Into<Over>) -> Result<Tensor<B, U>>
    where
        T: TotalsIn<U>,
    {
        Tensor::from_op("prod", || self.source().prod(over))
    }

    /// The least element, or NaN if any is. An empty dim is refused. [Example](Self#example)
    fn min(&self, over: impl Into<Over>) -> Result<Tensor<B, T>>
    where
        T: Number,
    {
        Tensor::from_op("min", || self.source().reduce(Reducer::Extreme(Least), over))
    }

    /// The greatest element, or NaN if any is. An empty dim is refused. [Example](Self#example)
    fn max(&self, over: impl Into<Over>) -> Result<Tensor<B, T>>
    where
        T: Number,
    {
        Tensor::from_op("max", || self.source().reduce(Reducer::Extreme(Greatest), over))
    }

    /// The index of the first [`min`](Self::min). Over several dims it counts through them in row-major order.
    /// [Example](Self#example)
    fn argmin(&self, over: impl Into<Over>) -> Result<Tensor<B, i64>>
    where
        T: Number,
    {
        Tensor::from_op("argmin", || self.source().reduce(Reducer::IndexOf(Least), over))
    }

    /// The index of the first [`max`](Self::max). Over several dims it counts through them in row-major order.
    /// [Example](Self#example)
    fn argmax(&self, over: impl Into<Over>) -> Result<Tensor<B, i64>>
    where
        T: Number,
    {
        Tensor::from_op("argmax", || self.source().reduce(Reducer::IndexOf(Greatest), over))
    }

    /// The mean; NaN of no elements. [Example](Self#example)
    fn mean(&self, over: impl Into<Over>) -> Result<Tensor<B, T>>
    where
        T: Float,
    {
        Tensor::from_op("mean", || self.source().reduce(Reducer::Mean, over))
    }

    /// The sum of squared distances from the mean, divided by the count less `correction`: 1 for a sample, 0 for a
    /// population. [Example](Self#example)
    fn var(&self, over: impl Into<Over>, correction: f64) -> Result<Tensor<B, T>>
    where
        T: Float,
    {
        Tensor::from_op("var", || self.source().reduce_corrected(Reducer::Var, &over.into(), correction))
    }

    /// The square root of [`var`](Self::var). [Example](Self#example)
    fn std(&self, over: impl Into<Over>, correction: f64) -> Result<Tensor<B, T>>
    where
        T: Float,
    {
        Tensor::from_op("std", || self.source().reduce_corrected(Reducer::Std, &over.into(), correction))
    }

    /// The Euclidean length. [Example](Self#example)
    fn norm(&self, over: impl Into<Over>) -> Result<Tensor<B, T>>
    where
        T: Float,
    {
        self.norm_p(over, 2.0)
    }

    /// The vector norm of order `p`, which is 1, 2 or infinity. [Example](Self#example)
    fn norm_p(&self, over: impl Into<Over>, p: f64) -> Result<Tensor<B, T>>
    where
        T: Float,
    {
        Tensor::from_op("norm", || self.source().norm(over, p))
    }

    /// `log(sum(exp(x)))`, without overflow. [Example](Self#example)
    fn logsumexp(&self, over: impl Into<Over>) -> Result<Tensor<B, T>>
    where
        T: Float,
    {
        Tensor::from_op("logsumexp", || self.source().reduce(Reducer::LogSumExp, over))
    }
}

impl<B: Backend, T: Element> Reductions<B, T> for Tensor<B, T> {}
impl<B: Backend, T: Element> Reductions<B, T> for LazyMap<B, T> {}

/// Reductions of a [`Tensor`] or a [`LazyMap`] of `bool`, [`Over`] some dims.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let mask = Tensor::new(&device, &[[true, false], [true, true]])?;
/// assert_eq!(mask.any(1)?.to_vec()?, [true, true]);
/// assert_eq!(mask.all(1)?.to_vec()?, [false, true]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait BoolReductions<B: Backend>: Elements<B, bool> {
    /// Whether some element is true. [Example](Self#example)
    fn any(&self, over: impl Into<Over>) -> Result<Tensor<B, bool>> {
        Tensor::from_op("any", || self.source().reduce(Reducer::Extreme(Greatest), over))
    }

    /// Whether every element is true, as all of none are. [Example](Self#example)
    fn all(&self, over: impl Into<Over>) -> Result<Tensor<B, bool>> {
        Tensor::from_op("all", || self.source().reduce(Reducer::Extreme(Least), over))
    }
}

impl<B: Backend> BoolReductions<B> for Tensor<B, bool> {}
impl<B: Backend> BoolReductions<B> for LazyMap<B, bool> {}

/// Softmax along a dim of any length. A line that holds NaN or +∞, or only -∞, gives NaN throughout.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let scores = Tensor::new(&device, &[1000.0f32, 0.0])?;
/// assert_eq!(scores.softmax(0)?.to_vec()?, [1.0, 0.0]);
/// assert_eq!(scores.log_softmax(0)?.to_vec()?, [0.0, -1000.0]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Softmax<B: Backend, T: Float>: crate::sealed::Sealed + Sized {
    /// `exp(x) / sum(exp(x))`, without overflow. [Example](Self#example)
    fn softmax(&self, dim: impl Int) -> Result<Self>;

    /// The logarithm of [`softmax`](Self::softmax), which stays finite where that rounds to 0. [Example](Self#example)
    fn log_softmax(&self, dim: impl Int) -> Result<Self>;
}

impl<B: Backend, T: Float> Softmax<B, T> for Tensor<B, T> {
    fn softmax(&self, dim: impl Int) -> Result<Self> {
        Self::from_op("softmax", || softmax(self.raw(), dim.signed(), SoftmaxOutput::Probability))
    }

    fn log_softmax(&self, dim: impl Int) -> Result<Self> {
        Self::from_op("log_softmax", || softmax(self.raw(), dim.signed(), SoftmaxOutput::Logarithm))
    }
}
