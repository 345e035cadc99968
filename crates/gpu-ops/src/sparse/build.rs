//! Matrices made from lists of entries.

use gpu_core::DType::{I64, U32};
use gpu_core::Result;
use gpu_core::internal::{RawTensor, map_raw_into};

use super::pattern::Order;
use super::schedule::Planning;
use super::{Fold, Pattern, RawCsr, Side, ids, require_shape};
use crate::scan::cumsum;
use crate::sort::{bits_for, sort_pairs};

/// A list of entries, grouped by the place that they have.
pub(super) struct Repeats {
    /// The distinct places as compressed rows, with columns sorted.
    indptr: RawTensor,
    indices: RawTensor,
    /// The list's positions by place, and where each place's run of them starts.
    order: RawTensor,
    run_starts: RawTensor,
}

impl Repeats {
    /// From checked lists.
    pub fn new(row: &RawTensor, col: &RawTensor, rows: usize, cols: usize) -> Result<Self> {
        let (_, by_col) = ids::sorted(col, cols)?;
        let (row, order) = sort_pairs(&ids::take(row, &by_col)?, bits_for(rows), &by_col)?;
        let col = ids::take(col, &order)?;

        let run_starts = run_starts(&row, &col)?;
        let firsts = run_starts.slice(0, 0, run_starts.len() - 1, 1)?;
        let (indptr, indices) = (ids::starts(&ids::take(&row, &firsts)?, rows + 1)?, ids::take(&col, &firsts)?);
        Ok(Self { indptr, indices, order, run_starts })
    }

    /// The first position that has each place.
    pub fn firsts(&self) -> Result<RawTensor> {
        ids::take(&self.order, &self.run_starts.slice(0, 0, self.indices.len(), 1)?)
    }
}

/// A list of entries as compressed rows, with columns sorted and repeats summed in the order that they were given.
pub(super) struct Coalesced {
    repeats: Repeats,
    sums: RawTensor,
    cols: usize,
}

impl Coalesced {
    pub fn new(row: &RawTensor, col: &RawTensor, values: &RawTensor, rows: usize, cols: usize) -> Result<Self> {
        let (row, col) = checked_ends([("row", row, rows, "rows"), ("col", col, cols, "columns")])?;
        require_shape("values", values, &[Some(row.len())], "entries")?;
        let repeats = Repeats::new(&row, &col, rows, cols)?;
        let (starts, order) = (repeats.run_starts.clone(), repeats.order.clone());
        // SAFETY: `order` is a permutation cut into runs.
        let runs = unsafe { Pattern::trusted(starts, order, values.len(), Order::ByRows)? };
        let sums = runs.fold_rows("sum_repeats", Fold::SUM, values.dtype(), &[Side::Column.of(values)], |v| v[0])?;
        Ok(Self { repeats, sums: sums.flatten()?, cols })
    }

    /// `indptr`, `indices` and the values.
    pub fn into_lists(self) -> Result<Vec<RawTensor>> {
        Ok(vec![self.repeats.indptr.cast(I64)?, self.repeats.indices.cast(I64)?, self.sums])
    }

    /// The matrix whose edges are in the order in which each first appeared.
    pub fn into_matrix(self) -> Result<RawCsr> {
        let firsts = self.repeats.firsts()?;
        let Self { repeats: Repeats { indptr, indices, order, .. }, sums: values, cols } = self;
        let (values, edges) = match ids::sorted_if_needed(&firsts, order.len())? {
            Some((_, entries)) => (ids::take(&values, &entries)?, Some(ids::inverse(&entries)?)),
            None => (values, None),
        };
        // SAFETY: the lists come from sorted, checked ones.
        RawCsr::new(unsafe { Pattern::trusted(indptr, indices, cols, Order::Listed(edges))? }, Some(&values))
    }
}

impl RawCsr {
    /// Each end's list comes with its number of nodes, and what they are called.
    pub fn from_edges(src: (&RawTensor, usize, &str), dst: (&RawTensor, usize, &str)) -> Result<Self> {
        let (col_ids, row_ids) = checked_ends([("src", src.0, src.1, src.2), ("dst", dst.0, dst.1, dst.2)])?;
        // SAFETY: both lists are private copies that have just been checked.
        Self::new(unsafe { Pattern::listed(row_ids, col_ids, dst.1, src.1, Planning::Thorough)? }, None)
    }
}

/// Checked copies of the two ends of each entry, from each list's name, its bound and what that counts.
fn checked_ends(ends: [ids::Bounded<'_>; 2]) -> Result<(RawTensor, RawTensor)> {
    let check = |(name, list, end, what): ids::Bounded<'_>| {
        ids::require_size(what, end)?;
        ids::require_size("entries", list.len())?;
        ids::checked(name, list, end, &format!("{end} {what}"))
    };
    ends[1].1.require_on(ends[0].1.runtime())?;
    let (first, second) = (check(ends[0])?, check(ends[1])?);
    require_shape(ends[1].0, &second, &[Some(first.len())], "entries")?;
    Ok((first, second))
}

/// Where each run of equal pairs starts, and where the last one ends.
fn run_starts(row: &RawTensor, col: &RawTensor) -> Result<RawTensor> {
    let is_new = RawTensor::zeros(row.runtime(), U32, row.shape())?;
    let Some(last) = row.len().checked_sub(1) else { return ids::starts(&is_new, 1) };
    let (earlier, later) =
        (|list: &RawTensor| list.slice(0, 0, last, 1), |list: &RawTensor| list.slice(0, 1, last + 1, 1));
    let neighbours = [&earlier(row)?, &later(row)?, &earlier(col)?, &later(col)?];
    map_raw_into(&[&later(&is_new)?], &neighbours, |v| vec![(v[0].ne(v[1]) | v[2].ne(v[3])).erase()])?;
    let runs = cumsum(&is_new, 0, false)?;
    ids::starts(&runs, ids::read_at(&runs, last)? as usize + 2)
}
