//! The sparse matrix that ops work on, and its products.

use std::sync::Arc;

use gpu_core::internal::{Any, Dims, RawTensor, common_dtype, map_one};
use gpu_core::{DType, Result, refuse, require};

use super::formula::Formula;
use super::operand::Operand;
use super::{Fold, Pattern, Side, require_shape};
use crate::Reduce;
use crate::types::{FLOATS, require_type};

#[derive(Clone, Debug)]
pub(crate) struct RawCsr {
    pub pattern: Pattern,
    /// One for each edge, or for each edge and head. Without them every entry is 1.
    values: Option<Operand>,
}

impl RawCsr {
    pub fn new(pattern: Pattern, values: Option<&RawTensor>) -> Result<Self> {
        if let Some(values) = values {
            pattern.require_per_edge("values", values)?;
            let is_near = Arc::ptr_eq(values.runtime(), pattern.runtime());
            require!(is_near, "`values` is on another device than the indices; move it with `to_device`");
        }
        Ok(Self { pattern, values: values.map(|values| Side::Edge.of(values).lasting()) })
    }

    pub fn values(&self) -> Option<&RawTensor> {
        self.values.as_ref().map(|values| &values.tensor)
    }

    /// A copy of the values in the order of the entries.
    pub fn values_by_rows(&self) -> Result<Option<RawTensor>> {
        self.values().map(|values| self.pattern.reorder(Side::Edge.of(values), Side::Entry)).transpose()
    }

    /// The values, or a view of as many ones.
    pub fn values_or_ones(&self, dtype: DType) -> Result<RawTensor> {
        self.values().cloned().map_or_else(|| super::ones(self.pattern.runtime(), dtype, &[self.pattern.entries()]), Ok)
    }

    pub fn require_no_heads(&self) -> Result<()> {
        self.values().map_or(Ok(()), |values| require_shape("values", values, &[Some(self.pattern.entries())], "edges"))
    }

    pub fn transpose(&self) -> Result<Self> {
        self.pattern.require_whole()?;
        Self::new(self.pattern.transposed()?, self.values().map(RawTensor::copy).transpose()?.as_ref())
    }

    pub fn spmv(&self, x: &RawTensor) -> Result<RawTensor> {
        require_shape("x", x, &[Some(self.pattern.cols())], "columns")?;
        self.require_no_heads()?;
        self.products(x)?.fold("spmv", Fold::SUM)?.flatten()
    }

    pub fn spmm(&self, x: &RawTensor, reduce: Reduce) -> Result<RawTensor> {
        let shape = self.product_shape(x)?;
        if reduce == Reduce::Mean {
            require_type("x", x, FLOATS)?;
        }
        self.products(x)?.fold("spmm", reduce.try_into()?)?.reshape(&shape)
    }

    /// Checks the dense side of a product.
    pub(super) fn product_shape(&self, x: &RawTensor) -> Result<Dims> {
        let (cols, heads) =
            (Some(self.pattern.cols()), self.values().and_then(|values| values.shape().get(1).copied()));
        if heads.is_some() || x.rank() > 2 {
            require_shape("x", x, &[cols, heads, None], "columns, heads, features")?;
        } else {
            require_shape("x", x, &[cols, None], "columns, features")?;
        }
        Ok(x.shape().with(0, self.pattern.rows()))
    }

    /// Its operands are `x`, and then the values if there are any.
    pub(super) fn products(&self, x: &RawTensor) -> Result<Formula> {
        let operands: Vec<_> = [Side::Column.of(x)].into_iter().chain(self.values.clone()).collect();
        self.pattern.formula(common_dtype(x, self.values().as_slice())?, &operands, product)
    }

    pub fn diagonal(&self, dtype: DType) -> Result<RawTensor> {
        self.require_no_heads()?;
        let (pattern, values) = (&self.pattern, self.values_or_ones(dtype)?);
        let operands = [Side::Entry.of(pattern.row_ids()?), Side::Entry.of(pattern.indices()), Side::Edge.of(&values)];
        let sums = pattern.fold_rows("diagonal", Fold::SUM, dtype, &operands, |v| v[0].eq(v[1]).select(v[2], 0))?;
        sums.flatten()?.slice(0, 0, pattern.rows().min(pattern.cols()), 1)
    }
}

impl From<Pattern> for RawCsr {
    fn from(pattern: Pattern) -> Self {
        Self { pattern, values: None }
    }
}

impl TryFrom<Reduce> for Fold {
    type Error = gpu_core::Error;

    fn try_from(reduce: Reduce) -> Result<Self> {
        Ok(match reduce {
            Reduce::Sum => Self::SUM,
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
        let (dims, features) = if a.rank() > 2 { (3, "heads, features") } else { (2, "features") };
        require_shape("a", a, &[Some(self.rows()), None, None][..dims], &format!("rows, {features}"))?;
        let sizes: Vec<_> = a.shape().with(0, self.cols()).iter().copied().map(Some).collect();
        require_shape("b", b, &sizes, &format!("columns, {features}"))?;
        let (products, heads) = ([Side::Row.of(a), Side::Column.of(b)], &a.shape()[1..dims - 1]);
        let dots = self.formula(common_dtype(a, &[b])?, &products, product)?;
        dots.sum("sddmm", Side::Edge, heads.iter().product())?.reshape(&[&[self.entries()], heads].concat())
    }

    /// A copy of an operand with a row for each entry, in one of their orders.
    pub fn reorder(&self, operand: Operand, order: Side) -> Result<RawTensor> {
        let (dtype, shape) = (operand.tensor.dtype(), operand.tensor.shape().with(0, self.entries()));
        self.map_entries(order, dtype, &[operand], |v| v[0])?.reshape(&shape)
    }

    pub fn require_per_edge(&self, name: &str, tensor: &RawTensor) -> Result<()> {
        match tensor.rank() {
            0 | 1 => require_shape(name, tensor, &[Some(self.entries())], "edges"),
            _ => require_shape(name, tensor, &[Some(self.entries()), None], "edges, heads"),
        }
    }

    /// Refuses a matrix that is not a whole graph's.
    pub fn require_square(&self) -> Result<()> {
        self.require_whole()?;
        require!(self.rows() == self.cols(), "the matrix is {} by {}, and must be square", self.rows(), self.cols());
        Ok(())
    }
}

pub(super) fn product(factors: &[Any]) -> Any {
    factors[1..].iter().fold(factors[0], |product, &factor| product * factor)
}
