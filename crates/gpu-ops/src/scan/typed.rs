//! Scans of typed tensors.

use gpu_core::{Backend, Element, Int, Number, Result, Tensor, TotalsIn};

use super::{cumprod, running_totals};

/// Running sums and products along a dim of any length, with the same bits on every run. Those of integers and `bool`
/// are `i64`; `f16` and `bf16` accumulate in `f32`.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let counts = Tensor::new(&device, &[3, 2, 0, 2])?;
/// assert_eq!(counts.cumsum(0)?.to_vec()?, [3, 5, 5, 7]);
/// assert_eq!(counts.cumsum_exclusive(0)?.to_vec()?, [0, 3, 5, 5]);
/// assert_eq!(counts.cumprod(0)?.to_vec()?, [3, 6, 0, 0]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Scans<B: Backend, T: Element>: crate::sealed::Sealed {
    /// The sum of the elements up to and including each. [Example](Self#example)
    fn cumsum<U: Number>(&self, dim: impl Int) -> Result<Tensor<B, U>>
    where
        T: TotalsIn<U>;

    /// The sum of the elements before each. [Example](Self#example)
    fn cumsum_exclusive<U: Number>(&self, dim: impl Int) -> Result<Tensor<B, U>>
    where
        T: TotalsIn<U>;

    /// The product of the elements up to and including each. [Example](Self#example)
    fn cumprod<U: Number>(&self, dim: impl Int) -> Result<Tensor<B, U>>
    where
        T: TotalsIn<U>;
}

impl<B: Backend, T: Element> Scans<B, T> for Tensor<B, T> {
    fn cumsum<U: Number>(&self, dim: impl Int) -> Result<Tensor<B, U>>
    where
        T: TotalsIn<U>,
    {
        Tensor::from_op("cumsum", || running_totals(self.raw(), dim.signed(), false))
    }

    fn cumsum_exclusive<U: Number>(&self, dim: impl Int) -> Result<Tensor<B, U>>
    where
        T: TotalsIn<U>,
    {
        Tensor::from_op("cumsum", || running_totals(self.raw(), dim.signed(), true))
    }

    fn cumprod<U: Number>(&self, dim: impl Int) -> Result<Tensor<B, U>>
    where
        T: TotalsIn<U>,
    {
        Tensor::from_op("cumprod", || cumprod(self.raw(), dim.signed()))
    }
}
