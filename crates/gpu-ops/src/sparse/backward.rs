//! The gradients of a sparse product.

use gpu_core::internal::{Any, RawTensor, common_dtype, map_one};
use gpu_core::{Backend, DType, Float, Result, Tensor};
use gpu_ir::Value;

use super::matrix::product;
use super::operand::Operand;
use super::{Csr, Fold, RawCsr, Side, require_shape};
use crate::Reduce;

/// # Gradients of a product
///
/// Those of [`spmm_reduce`](Self::spmm_reduce), from the gradient by its result. Entries that tie for a min or a max
/// share its gradient equally.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let graph = Csr::new(&Tensor::new(&device, &[0, 2])?, &Tensor::new(&device, &[0, 1])?, None, 2)?;
/// let (x, grad) = (Tensor::new(&device, &[[3.0f32], [5.0]])?, Tensor::new(&device, &[[2.0]])?);
/// assert_eq!(graph.spmm_backward(&x, &grad, Reduce::Max)?.to_vec()?, [0.0, 2.0]);
/// assert_eq!(graph.spmm_backward_values(&x, &grad, Reduce::Mean)?.to_vec()?, [3.0, 5.0]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
impl<B: Backend, T: Float> Csr<B, T> {
    /// The gradient by `x`. [Example](Self#gradients-of-a-product)
    pub fn spmm_backward(&self, x: &Tensor<B, T>, grad: &Tensor<B, T>, reduce: Reduce) -> Result<Tensor<B, T>> {
        Tensor::from_op("spmm_backward", || Backward::new(&self.raw, x.raw(), grad.raw(), reduce)?.by_x())
    }

    /// The gradient by each edge's value. [Example](Self#gradients-of-a-product)
    pub fn spmm_backward_values(&self, x: &Tensor<B, T>, grad: &Tensor<B, T>, reduce: Reduce) -> Result<Tensor<B, T>> {
        Tensor::from_op("spmm_backward_values", || Backward::new(&self.raw, x.raw(), grad.raw(), reduce)?.by_values())
    }
}

struct Backward<'a> {
    matrix: &'a RawCsr,
    x: &'a RawTensor,
    dtype: DType,
    /// For each row and feature, the gradient by each term that counts.
    shares: RawTensor,
    /// The min or the max before rounding, which only the terms that count equal.
    extremes: Option<RawTensor>,
}

impl<'a> Backward<'a> {
    fn new(matrix: &'a RawCsr, x: &'a RawTensor, grad: &RawTensor, reduce: Reduce) -> Result<Self> {
        let (pattern, fold) = (&matrix.pattern, Fold::try_from(reduce)?);
        require_shape("x", x, &[Some(pattern.cols()), None], "columns, features")?;
        require_shape("grad", grad, &[Some(pattern.rows()), Some(x.shape()[1])], "rows, features")?;
        let (dtype, factors) = (common_dtype(x, &[grad])?, matrix.weighted(&[Side::Column.of(x)]));
        let exact = dtype.accumulator();
        let shared_among = |counts: &RawTensor| map_one(&[grad, counts], exact, |v| v[0] / v[1].max(1));
        let (shares, extremes) = match reduce {
            Reduce::Sum => (grad.clone(), None),
            Reduce::Mean => (shared_among(&pattern.degrees(exact)?.unsqueeze(1)?)?, None),
            _ => {
                let extremes = pattern.fold_rows("spmm", fold, exact, &factors, product)?;
                let operands = [&[Side::Row.of(&extremes)], &factors[..]].concat();
                let ties = pattern.fold_rows("spmm_ties", Fold::Sum, exact, &operands, |v| attains(v).erase())?;
                (shared_among(&ties)?, Some(extremes))
            }
        };
        Ok(Self { matrix, x, dtype, shares, extremes })
    }

    fn by_x(self) -> Result<RawTensor> {
        let values = self.matrix.values().map(|values| Side::Edge.of(values));
        let operands =
            [&self.operands(Side::Column, self.extremes.is_some().then_some(Side::Row)), values.as_slice()].concat();
        self.matrix.pattern.transposed()?.fold_rows("spmm", Fold::Sum, self.dtype, &operands, |v| {
            let term = values.map_or(v[0], |_| v[0] * v[v.len() - 1]);
            self.where_it_counts(term, v)
        })
    }

    fn by_values(self) -> Result<RawTensor> {
        let operands = self.operands(Side::Row, Some(Side::Column));
        let (x_position, pattern) = (operands.len() - 1, &self.matrix.pattern);
        let operands = if self.extremes.is_some() { self.matrix.weighted(&operands) } else { operands };
        pattern
            .sum_features("sddmm", Side::Edge, self.dtype, 1, &operands, |v| {
                self.where_it_counts(v[0] * v[x_position], v)
            })?
            .flatten()
    }

    /// The shares, any extremes, and `x` if it has a side.
    fn operands(&self, of_result: Side, of_x: Option<Side>) -> Vec<Operand<'_>> {
        let results = [&self.shares].into_iter().chain(&self.extremes).map(|tensor| of_result.of(tensor));
        results.chain(of_x.map(|side| side.of(self.x))).collect()
    }

    fn where_it_counts(&self, term: Any, operands: &[Any]) -> Any {
        if self.extremes.is_some() { attains(&operands[1..]).select(term, 0) } else { term }
    }
}

/// Whether an extreme is the product of the factors after it. A NaN among a row's terms is its extreme.
fn attains(extreme_and_factors: &[Any]) -> Value<bool> {
    let term = product(&extreme_and_factors[1..]);
    term.eq(extreme_and_factors[0]) | term.is_nan()
}
