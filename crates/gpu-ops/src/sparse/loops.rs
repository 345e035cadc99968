//! Graphs with self loops added, after all their other edges.

use std::sync::OnceLock;

use gpu_core::DType::{Bool, I64, U32};
use gpu_core::internal::{Any, Grid, Launch, Out, RawTensor, map_one};
use gpu_core::{DType, Result};
use gpu_ir::{global_id, when};

use super::pattern::{Order, cached};
use super::schedule::Planning;
use super::{Fold, Pattern, RawCsr, Side, ids};
use crate::Reduce;
use crate::types::FLOATS;

/// What a pattern becomes. It is kept, so that a step with new values builds nothing and can be recorded.
#[derive(Debug, Default)]
pub(super) struct Looped {
    everywhere: OnceLock<Pattern>,
    where_missing: OnceLock<Counted>,
    /// What stands for `where_missing` without a wait: the loops that are not missing are added too, and do not count.
    padded: OnceLock<Counted>,
    exactly_one: OnceLock<Pattern>,
    /// Of ones, for each float type. Users may write a matrix's values, so they never get these.
    normalized: [OnceLock<RawCsr>; FLOATS.len()],
}

/// A pattern with loops added, and whether each of its entries counts: of a node's own loops, only the last does.
type Counted = (Pattern, RawTensor);

impl RawCsr {
    pub fn add_self_loops(&self) -> Result<Self> {
        self.pattern.require_graph()?;
        self.extended_to(self.pattern.kept_with_loops_everywhere()?)
    }

    pub fn gcn_normalize(&self, dtype: DType) -> Result<Self> {
        self.normalized_on(self.pattern.with_missing_loops()?, dtype)
    }

    /// A graph that was built to last spends a wait on the fastest products, and any other does not.
    pub fn gcn_propagate(&self, x: &RawTensor, dtype: DType) -> Result<RawTensor> {
        if matches!(self.pattern.planning(), Planning::Thorough) {
            return self.kept_normalized_on(self.pattern.with_missing_loops()?, dtype)?.spmm(x, Reduce::Sum);
        }
        let padded = self.pattern.with_padded_loops()?;
        let matrix = self.kept_normalized_on(padded, dtype)?;
        let shape = matrix.product_shape(x)?;
        // A weight of 0 would turn an infinite feature into NaN.
        let counted = |term: Any, counts: Any| counts.assume::<bool>().select(term, 0);
        matrix.products(x)?.with(Side::Entry.of(&padded.1), counted)?.fold("spmm", Fold::SUM)?.reshape(&shape)
    }

    fn normalized_on(&self, (pattern, counts): &Counted, dtype: DType) -> Result<Self> {
        self.require_no_heads()?;
        let (values, exact) = (self.extended_to(pattern)?.values_or_ones(dtype)?, dtype.accumulator());
        let weights = [Side::Entry.of(counts), Side::Edge.of(&values)];
        let weight = |v: &[Any]| v[0].assume::<bool>().select(v[1], 0);
        // A sum could overflow, and a mean cannot.
        let means = pattern.fold_rows("degrees", Fold::Mean, exact, &weights, weight)?.flatten()?;
        let scales =
            map_one(&[&means, &pattern.degrees(exact)?], exact, |v| v[0].ne(0).select(v[0].rsqrt() * v[1].rsqrt(), 0))?;
        let operands = [&weights[..], &[Side::Row.of(&scales), Side::Column.of(&pattern.with_halo(&scales)?)]].concat();
        let values = pattern.map_entries(Side::Edge, dtype, &operands, |v| weight(v) * v[2] * v[3])?;
        Self::new(pattern.clone(), Some(&values.flatten()?))
    }

    /// The same, for callers that only read it, and that always give the same `looped` for one pattern.
    fn kept_normalized_on(&self, looped: &Counted, dtype: DType) -> Result<Self> {
        let normalized = || self.normalized_on(looped, dtype);
        match FLOATS.iter().position(|&float| float == dtype).filter(|_| self.values().is_none()) {
            Some(float) => cached(&self.pattern.looped().normalized[float], normalized).cloned(),
            None => normalized(),
        }
    }

    /// The matrix whose further edges are 1.
    fn extended_to(&self, pattern: &Pattern) -> Result<Self> {
        let with_ones = |values: &RawTensor| {
            let shape = values.shape().with(0, pattern.entries() - self.pattern.entries());
            RawTensor::concat(&[values, &super::ones(pattern.runtime(), values.dtype(), &shape)?], 0)
        };
        Self::new(pattern.clone(), self.values().map(with_ones).transpose()?.as_ref())
    }
}

impl Pattern {
    pub(super) fn with_unit_loops(&self) -> Result<Self> {
        cached(&self.looped().exactly_one, || self.without_loops()?.0.with_loops_everywhere()).cloned()
    }

    /// At each number that is both a row and a column.
    fn with_loops_everywhere(&self) -> Result<Self> {
        let (rows, count) = (RawTensor::arange(self.runtime(), U32, self.rows() + 1)?, self.rows().min(self.cols()));
        let added_before =
            if count == self.rows() { rows } else { map_one(&[&rows], U32, |v| v[0].min(count as u32))? };
        self.with_loops(&added_before, count)
    }

    fn kept_with_loops_everywhere(&self) -> Result<&Self> {
        cached(&self.looped().everywhere, || self.with_loops_everywhere())
    }

    /// It waits for their number.
    fn with_missing_loops(&self) -> Result<&Counted> {
        self.require_graph()?;
        cached(&self.looped().where_missing, || {
            let last_loops = self.last_loops()?;
            let (added_before, count) = ids::boundaries(&map_one(&[&last_loops], I64, |v| v[0].eq(0).erase())?)?;
            self.with_loops(&added_before, count)?.counted(&last_loops)
        })
    }

    fn with_padded_loops(&self) -> Result<&Counted> {
        self.require_graph()?;
        cached(&self.looped().padded, || self.kept_with_loops_everywhere()?.counted(&self.last_loops()?))
    }

    /// From the [`last_loops`](Self::last_loops) that there were before any was added.
    fn counted(&self, last_loops: &RawTensor) -> Result<Counted> {
        let rows = self.row_ids()?;
        let lists = [rows, self.indices(), &self.edge_ids()?, &ids::take(last_loops, rows)?];
        let counts = map_one(&lists, Bool, |v| (v[0].ne(v[1]) | v[3].eq(0) | (v[2] + 1).eq(v[3])).erase())?;
        Ok((self.clone(), counts))
    }

    /// For each node, one more than the number of its last loop among the edges, or 0.
    fn last_loops(&self) -> Result<RawTensor> {
        let edges = self.edge_ids()?;
        let lists = [self.row_ids()?, self.indices(), &edges].map(|list| Side::Entry.of(list));
        self.fold_rows("last_loops", Fold::Max, U32, &lists, |v| v[0].eq(v[1]).select(v[2] + 1, 0))?.flatten()
    }

    /// `added_before` rises by 1 over each row that gets a loop, from 0 to `count`.
    fn with_loops(&self, added_before: &RawTensor, count: usize) -> Result<Self> {
        let (runtime, sizes) = (self.runtime(), (self.entries(), self.rows()));
        ids::require_size("entries", sizes.0 + count)?;
        let indptr = map_one(&[self.indptr(), added_before], U32, |v| v[0] + v[1])?;
        let new = || indptr.new_uninitialized(U32, &[sizes.0 + count]);
        let (indices, edges) = (new()?, new()?);
        let old = [self.row_ids()?, self.indices(), &self.edge_ids()?, self.indptr(), added_before].map(Clone::clone);
        let arguments = (old.to_vec(), sizes, Out(&indices), Out(&edges));
        Launch::new(runtime, "add_loops", Grid::covering(runtime, sizes.0.max(sizes.1)), arguments, |arguments| {
            let ((old, (entries, rows), new_indices, new_edges), own) = (arguments, global_id());
            let [row_ids, indices, edges, indptr, added_before] = std::array::from_fn(|list| old[list].assume::<u32>());
            let (new_indices, new_edges) = (new_indices.assume::<u32>(), new_edges.assume::<u32>());
            when(own.lt(entries), || {
                let place = own + added_before.load(row_ids.load(own));
                new_indices.store(place, indices.load(own));
                new_edges.store(place, edges.load(own));
            });
            let before = added_before.load(own);
            when(own.lt(rows) & added_before.load(own + 1).gt(before), || {
                let place = indptr.load(own + 1) + before;
                new_indices.store(place, own.cast::<u32>());
                new_edges.store(place, entries.cast::<u32>() + before);
            });
        })
        .run()?;
        // SAFETY: a row has grown by one entry or none, whose column is a row's number below `cols`, and whose
        // edge is the next after all the others.
        unsafe { Self::planned(indptr, indices, self.cols(), Order::Listed(Some(edges)), self.planning()) }
            .map(|looped| looped.cut_like(self))
    }
}
