//! The sparse matrix that ops work on, and its products.

use std::sync::Arc;

use gpu_core::internal::{Any, RawTensor, common_dtype, map_one};
use gpu_core::{DType, Result, refuse, require};

use super::operand::Operand;
use super::{Fold, Pattern, Side, require_shape};
use crate::Reduce;
use crate::types::{FLOATS, require_type};

#[derive(Clone, Debug)]
pub(crate) struct RawCsr {
    pub pattern: Pattern,
    /// One for each edge. Without them every entry is 1.
    values: Option<RawTensor>,
}

impl RawCsr {
    pub fn new(pattern: Pattern, values: Option<&RawTensor>) -> Result<Self> {
        if let Some(values) = values {
            require_shape("values", values, &[Some(pattern.entries())], "entries")?;
            let is_near = Arc::ptr_eq(values.runtime(), pattern.runtime());
            require!(is_near, "`values` is on another device than the indices; move it with `to_device`");
        }
        Ok(Self { pattern, values: values.cloned() })
    }

    pub fn values(&self) -> Option<&RawTensor> {
        self.values.as_ref()
    }

    /// A copy of the values in the order of the entries.
    pub fn values_by_rows(&self) -> Result<Option<RawTensor>> {
        self.values().map(|values| self.pattern.reorder(Side::Edge.of(values), Side::Entry)).transpose()
    }

    pub fn transpose(&self) -> Result<Self> {
        Self::new(self.pattern.transposed()?, self.values().map(RawTensor::copy).transpose()?.as_ref())
    }

    pub fn spmv(&self, x: &RawTensor) -> Result<RawTensor> {
        require_shape("x", x, &[Some(self.pattern.cols())], "columns")?;
        self.multiply("spmv", x, Fold::Sum)?.flatten()
    }

    pub fn spmm(&self, x: &RawTensor, reduce: Reduce) -> Result<RawTensor> {
        require_shape("x", x, &[Some(self.pattern.cols()), None], "columns, features")?;
        if reduce == Reduce::Mean {
            require_type("x", x, FLOATS)?;
        }
        self.multiply("spmm", x, reduce.try_into()?)
    }

    fn multiply(&self, name: &str, x: &RawTensor, fold: Fold) -> Result<RawTensor> {
        let dtype = common_dtype(x, self.values.as_ref().as_slice())?;
        self.pattern.fold_rows(name, fold, dtype, &self.weighted(&[Side::Column.of(x)]), product)
    }

    /// The operands, and after them the values if there are any.
    pub fn weighted<'a>(&'a self, operands: &[Operand<'a>]) -> Vec<Operand<'a>> {
        operands.iter().copied().chain(self.values.iter().map(|values| Side::Edge.of(values))).collect()
    }

    /// The values, or a view of as many ones.
    pub fn values_or_ones(&self, dtype: DType) -> Result<RawTensor> {
        self.values().cloned().map_or_else(|| super::ones(self.pattern.runtime(), dtype, self.pattern.entries()), Ok)
    }

    pub fn diagonal(&self, dtype: DType) -> Result<RawTensor> {
        let (pattern, values) = (&self.pattern, self.values_or_ones(dtype)?);
        let operands = [Side::Entry.of(pattern.row_ids()?), Side::Entry.of(pattern.indices()), Side::Edge.of(&values)];
        let sums = pattern.fold_rows("diagonal", Fold::Sum, dtype, &operands, |v| v[0].eq(v[1]).select(v[2], 0))?;
        sums.flatten()?.slice(0, 0, pattern.rows().min(pattern.cols()), 1)
    }
}

impl TryFrom<Reduce> for Fold {
    type Error = gpu_core::Error;

    fn try_from(reduce: Reduce) -> Result<Self> {
        Ok(match reduce {
            Reduce::Sum => Self::Sum,
            Reduce::Mean => Self::Mean,
            Reduce::Min => Self::Min,
            Reduce::Max => Self::Max,
            Reduce::Prod => refuse!("`reduce` is prod, and must be one of sum, mean, min, max"),
        })
    }
}

impl Pattern {
    /// The number of entries in each row.
    pub fn degrees(&self, dtype: DType) -> Result<RawTensor> {
        let (starts, ends) =
            (self.indptr().slice(0, 0, self.rows(), 1)?, self.indptr().slice(0, 1, self.rows() + 1, 1)?);
        map_one(&[&starts, &ends], dtype, |v| v[1] - v[0])
    }

    pub fn sddmm(&self, a: &RawTensor, b: &RawTensor) -> Result<RawTensor> {
        require_shape("a", a, &[Some(self.rows()), None], "rows, features")?;
        require_shape("b", b, &[Some(self.cols()), Some(a.shape()[1])], "columns, features")?;
        self.sum_features(
            "sddmm",
            Side::Edge,
            common_dtype(a, &[b])?,
            1,
            &[Side::Row.of(a), Side::Column.of(b)],
            product,
        )?
        .flatten()
    }

    /// A copy of a list with an element for each entry, in another of their orders.
    pub fn reorder(&self, list: Operand<'_>, order: Side) -> Result<RawTensor> {
        self.map_entries(order, list.tensor.dtype(), &[list], |v| v[0])?.flatten()
    }

    /// Refuses a matrix that is not a graph's.
    pub fn require_square(&self) -> Result<()> {
        require!(self.rows() == self.cols(), "the matrix is {} by {}, and must be square", self.rows(), self.cols());
        Ok(())
    }
}

pub(super) fn product(factors: &[Any]) -> Any {
    factors[1..].iter().fold(factors[0], |product, &factor| product * factor)
}
