//! Sums and scalings of matrices, and graphs with edges added or dropped.

use gpu_core::DType::{Bool, U32};
use gpu_core::internal::{RawTensor, map_one};
use gpu_core::{Backend, DType, Float, Result, Tensor, require};

use super::build::{Coalesced, Repeats};
use super::pattern::Order;
use super::schedule::Planning;
use super::{Csr, Pattern, RawCsr, Side, ids, require_shape};
use crate::select::nonzero;

/// # Sums and scaling
///
/// Gradients pass through all of these to the values and the factors.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let dense = |matrix: &Csr<_, f32>| matrix.spmm(&Tensor::eye(&device, 2)?)?.to_vec();
/// let graph = Csr::from_edges(&Tensor::new(&device, &[0, 1, 1])?, &Tensor::new(&device, &[1, 0, 0])?, 2)?;
/// let degrees = graph.degrees()?.cast()?;
///
/// let laplacian = Csr::from_diagonal(&degrees)?.add(&graph.scale(-1.0)?)?;
/// assert_eq!((dense(&laplacian)?, laplacian.entries()), (vec![2.0, -2.0, -1.0, 1.0], 4));
/// assert_eq!(dense(&graph.scale_rows(&degrees)?)?, [0.0, 4.0, 1.0, 0.0]);
/// assert_eq!(dense(&graph.scale_columns(&degrees)?)?, [0.0, 2.0, 2.0, 0.0]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
impl<B: Backend, T: Float> Csr<B, T> {
    /// The square matrix with this vector on its diagonal, which it shares. [Example](Self#sums-and-scaling)
    pub fn from_diagonal(values: &Tensor<B, T>) -> Result<Self> {
        Self::from_op("from_diagonal", || {
            let (values, size) = (values.raw(), values.raw().len());
            require_shape("values", values, &[None], "rows")?;
            ids::require_size("rows", size)?;
            let indptr = RawTensor::arange(values.runtime(), U32, size + 1)?;
            let (indices, planning) = (indptr.slice(0, 0, size, 1)?, Planning::Quick { longest: 1 });
            // SAFETY: each row has one entry, in the column of its own number.
            RawCsr::new(unsafe { Pattern::planned(indptr, indices, size, Order::ByRows, planning)? }, Some(values))
        })
    }

    /// The sum with a matrix of the same shape: this one's edges and then the other's, with repeats summed into the first
    /// of them. It waits for the device. [Example](Self#sums-and-scaling)
    pub fn add(&self, other: &Self) -> Result<Self> {
        Self::from_op("Csr::add", || {
            let (own, theirs) = ((self.rows(), self.cols()), (other.rows(), other.cols()));
            require!(own == theirs, "the shapes {own:?} and {theirs:?} differ");
            other.raw.pattern.indptr().require_on(self.raw.pattern.runtime())?;
            RawCsr::summed(&[&self.raw, &other.raw], T::DTYPE)
        })
    }

    /// Each value times a number. [Example](Self#sums-and-scaling)
    pub fn scale(&self, factor: f64) -> Result<Self> {
        Self::from_op("Csr::scale", || {
            let values = map_one(&[&self.raw.values_or_ones(T::DTYPE)?], T::DTYPE, |v| v[0] * factor)?;
            RawCsr::new(self.raw.pattern.clone(), Some(&values))
        })
    }

    /// Each value times its row's factor: `diag(factors) A`. [Example](Self#sums-and-scaling)
    pub fn scale_rows(&self, factors: &Tensor<B, T>) -> Result<Self> {
        Self::from_op("scale_rows", || self.raw.scaled_by(Side::Row, factors.raw(), self.rows(), "rows"))
    }

    /// Each value times its column's factor: `A diag(factors)`. [Example](Self#sums-and-scaling)
    pub fn scale_columns(&self, factors: &Tensor<B, T>) -> Result<Self> {
        Self::from_op("scale_columns", || {
            self.raw.scaled_by(Side::Column, self.with_halo(factors)?.raw(), self.cols(), "columns")
        })
    }
}

/// # Adding and dropping edges
///
/// Edges keep their order and their values. Where some are dropped, the result comes with the position that each
/// remaining one had, by which to select their data. These wait for the device.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let graph = Csr::<_, f32>::from_edges(&Tensor::new(&device, &[0, 1, 2])?, &Tensor::new(&device, &[1, 1, 0])?, 3)?;
/// let both_ways = graph.add_reverse_edges()?;
/// assert_eq!(both_ways.col_indices()?.to_vec()?, [0, 1, 2, 1, 1, 0]);
/// assert_eq!(both_ways.remove_self_loops()?.1.to_vec()?, [0, 2, 3, 5]);
/// assert_eq!(both_ways.remove_repeats()?.1.to_vec()?, [0, 1, 2, 3, 5]);
/// assert_eq!(graph.to_undirected()?.col_indices()?.to_vec()?, [0, 1, 2, 1, 0]);
/// assert_eq!(both_ways.sum_repeats()?.values().unwrap().to_vec()?, [1.0, 2.0, 1.0, 1.0, 1.0]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
impl<B: Backend, T: Float> Csr<B, T> {
    /// `A + Aᵀ`: the edges of a square matrix, and after them each one reversed, loops too.
    /// [Example](Self#adding-and-dropping-edges)
    pub fn add_reverse_edges(&self) -> Result<Self> {
        Self::from_op("add_reverse_edges", || {
            RawCsr::new(self.raw.pattern.both_ways()?, RawCsr::joined_values(&[&self.raw, &self.raw])?.as_ref())
        })
    }

    /// Without the entries on the diagonal. [Example](Self#adding-and-dropping-edges)
    pub fn remove_self_loops(&self) -> Result<(Self, Tensor<B, i64>)> {
        self.part_of("remove_self_loops", Pattern::without_loops)
    }

    /// With only the first edge from each sender to each receiver. [Example](Self#adding-and-dropping-edges)
    pub fn remove_repeats(&self) -> Result<(Self, Tensor<B, i64>)> {
        self.part_of("remove_repeats", Pattern::without_repeats)
    }

    /// The same matrix with the edges of [`remove_repeats`](Self::remove_repeats), each with the sum of the values that
    /// it stands for. [Example](Self#adding-and-dropping-edges)
    pub fn sum_repeats(&self) -> Result<Self> {
        Self::from_op("sum_repeats", || RawCsr::summed(&[&self.raw], T::DTYPE))
    }

    /// Each pair of nodes that has an edge either way gets one each way, and a loop stays one. It has no values.
    /// [Example](Self#adding-and-dropping-edges)
    pub fn to_undirected(&self) -> Result<Self> {
        Self::from_op("to_undirected", || Ok(self.raw.pattern.both_ways()?.without_repeats()?.0.into()))
    }
}

impl RawCsr {
    /// The values of several matrices, one after the other, unless none has any.
    pub(super) fn joined_values(parts: &[&Self]) -> Result<Option<RawTensor>> {
        let Some(like) = parts.iter().find_map(|part| part.values()) else { return Ok(None) };
        let ones =
            |part: &Self| super::ones(like.runtime(), like.dtype(), &like.shape().with(0, part.pattern.entries()));
        let values: Vec<_> =
            parts.iter().map(|part| part.values().cloned().map_or_else(|| ones(part), Ok)).collect::<Result<_>>()?;
        RawTensor::concat(&Vec::from_iter(&values), 0).map(Some)
    }

    /// The sum of matrices of one shape, at least one.
    fn summed(parts: &[&Self], dtype: DType) -> Result<Self> {
        let lists = |part: &&Self| {
            part.require_no_heads()?;
            part.pattern.require_whole()?;
            let [row, col] = part.pattern.ends()?;
            Ok([row, col, part.values_or_ones(dtype)?])
        };
        let lists: Vec<_> = parts.iter().map(lists).collect::<Result<_>>()?;
        let joined = |kind: usize| RawTensor::concat(&Vec::from_iter(lists.iter().map(|part| &part[kind])), 0);
        let (rows, cols) = (parts[0].pattern.rows(), parts[0].pattern.cols());
        Coalesced::new(&joined(0)?, &joined(1)?, &joined(2)?, rows, cols)?.into_matrix()
    }

    fn scaled_by(&self, side: Side, factors: &RawTensor, count: usize, what: &str) -> Result<Self> {
        self.require_no_heads()?;
        require_shape("factors", factors, &[Some(count)], what)?;
        let operands = [side.of(factors), Side::Edge.of(&self.values_or_ones(factors.dtype())?)];
        let values = self.pattern.map_entries(Side::Edge, factors.dtype(), &operands, |v| v[0] * v[1])?;
        Self::new(self.pattern.clone(), Some(&values.flatten()?))
    }
}

impl Pattern {
    /// With the positions of the edges that stay.
    pub(super) fn without_loops(&self) -> Result<(Self, RawTensor)> {
        self.keeping(|[row, col]| nonzero(&map_one(&[row, col], Bool, |v| v[0].ne(v[1]).erase())?)?.flatten())
    }

    fn without_repeats(&self) -> Result<(Self, RawTensor)> {
        self.keeping(|[row, col]| {
            Ok(ids::sorted(&Repeats::new(row, col, self.rows(), self.cols())?.firsts()?, self.entries())?.0)
        })
    }

    /// `pick` gives the positions of some edges, from the ends of all.
    fn keeping(&self, pick: impl FnOnce(&[RawTensor; 2]) -> Result<RawTensor>) -> Result<(Self, RawTensor)> {
        let ends = self.ends()?;
        let edges = pick(&ends)?;
        let (row_ids, col_ids) = (ids::take(&ends[0], &edges)?, ids::take(&ends[1], &edges)?);
        // SAFETY: the lists are new, and hold some of this pattern's rows and columns.
        Ok((
            unsafe { Self::listed(row_ids, col_ids, self.rows(), self.cols(), self.planning())? }.cut_like(self),
            edges,
        ))
    }

    fn both_ways(&self) -> Result<Self> {
        self.require_square()?;
        ids::require_size("entries", 2 * self.entries())?;
        let [row, col] = self.ends()?;
        let (row_ids, col_ids) = (RawTensor::concat(&[&row, &col], 0)?, RawTensor::concat(&[&col, &row], 0)?);
        // SAFETY: the lists are new, and hold a square pattern's rows and columns.
        unsafe { Self::listed(row_ids, col_ids, self.rows(), self.cols(), self.planning()) }
    }

    /// The row and the column of each edge, in new lists.
    fn ends(&self) -> Result<[RawTensor; 2]> {
        let by_edges = |list| self.reorder(Side::Entry.of(list), Side::Edge);
        Ok([by_edges(self.row_ids()?)?, by_edges(self.indices())?])
    }
}
