//! Matrices made from lists of entries, and from other matrices.

use std::sync::Arc;

use gpu_core::DType::U32;
use gpu_core::Result;
use gpu_core::internal::{Any, Grid, Launch, Out, RawTensor, map_one, map_raw_into};
use gpu_ir::{global_id, when};

use super::{Fold, Pattern, RawCsr, Side, ids, require_shape};
use crate::scan::cumsum;
use crate::sort::{bits_for, sort_pairs};

impl RawCsr {
    /// Columns sorted and repeats summed, in the order that they were given.
    pub fn from_coo(row: &RawTensor, col: &RawTensor, values: &RawTensor, rows: usize, cols: usize) -> Result<Self> {
        let (row, col) = checked_ends([("row", row, rows, "rows"), ("col", col, cols, "columns")])?;
        require_shape("values", values, &[Some(row.len())], "entries")?;
        let (_, by_col) = ids::sorted(&col, cols)?;
        let (row, order) = sort_pairs(&ids::take(&row, &by_col)?, bits_for(rows), &by_col)?;
        let col = ids::take(&col, &order)?;

        // A row of `repeats` lists the given entries that make one entry of the result.
        let run_starts = run_starts(&row, &col)?;
        let firsts = run_starts.slice(0, 0, run_starts.len() - 1, 1)?;
        let (indptr, indices) = (ids::starts(&ids::take(&row, &firsts)?, rows + 1)?, ids::take(&col, &firsts)?);
        // SAFETY: `order` is a permutation cut into runs, and the others come from sorted, checked lists.
        let (repeats, pattern) =
            unsafe { (Pattern::trusted(run_starts, order, values.len())?, Pattern::trusted(indptr, indices, cols)?) };
        let sums = repeats.fold_rows("sum_repeats", Fold::Sum, values.dtype(), &[Side::Column.of(values)], |v| v[0])?;
        Ok(Self { pattern: pattern.into(), values: Some(sums.flatten()?) })
    }

    /// Row `i` lists the sources of the edges that end in `i`, in their order.
    pub fn from_edges(src: &RawTensor, dst: &RawTensor, nodes: usize) -> Result<Self> {
        let (src, dst) = checked_ends([("src", src, nodes, "nodes"), ("dst", dst, nodes, "nodes")])?;
        // SAFETY: both lists have just been checked.
        Ok(Self { pattern: unsafe { Pattern::grouped(&dst, &src, nodes, nodes)? }.into(), values: None })
    }

    pub fn transpose(&self) -> Result<Self> {
        let pattern = self.pattern.transposed()?.clone();
        let reorder =
            |values: &RawTensor| pattern.map_entries(values.dtype(), &[Side::Source.of(values)], |v| v[0])?.flatten();
        Ok(Self { values: self.values.as_ref().map(reorder).transpose()?, pattern })
    }

    /// Ends each row with one more entry, a 1 on the diagonal.
    pub fn add_self_loops(&self) -> Result<Self> {
        let pattern = &self.pattern;
        pattern.require_square()?;
        ids::require_size("entries", pattern.entries() + pattern.rows())?;
        let numbers = RawTensor::arange(pattern.runtime(), U32, pattern.rows() + 1)?;
        let indptr = map_one(&[pattern.indptr(), &numbers], U32, |v| v[0] + v[1])?;
        let indices = append_to_rows(pattern, pattern.indices(), None)?;
        let with_ones = |values: &RawTensor| {
            append_to_rows(pattern, &values.contiguous()?, Some(Any::number(values.dtype().register(), 1)))
        };
        let values = self.values.as_ref().map(with_ones).transpose()?;
        // SAFETY: each row has grown by one entry, whose column is a row's number in a square matrix.
        Ok(Self { pattern: Arc::new(unsafe { Pattern::trusted(indptr, indices, pattern.cols())? }), values })
    }
}

/// Checked copies of the two ends of each entry, from each list's name, its bound and what that counts.
fn checked_ends(ends: [(&str, &RawTensor, usize, &str); 2]) -> Result<(RawTensor, RawTensor)> {
    let check = |(name, list, end, what): (&str, &RawTensor, usize, &str)| {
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

/// A contiguous list of the pattern's entries, with one more after each row: `number`, or else the row's own.
fn append_to_rows(pattern: &Pattern, list: &RawTensor, number: Option<Any>) -> Result<RawTensor> {
    let (runtime, sizes) = (pattern.runtime(), (pattern.entries(), pattern.rows()));
    let out = list.new_uninitialized(list.dtype(), &[sizes.0 + sizes.1])?;
    let arguments = (list, number, (pattern.row_ids()?, pattern.indptr()), sizes, Out(&out));
    Launch::new(runtime, "append_to_rows", Grid::covering(runtime, sizes.0.max(sizes.1)), arguments, |arguments| {
        let ((list, number, (row_ids, indptr), (entries, rows), out), own) = (arguments, global_id());
        when(own.lt(entries), || out.store(own + row_ids.assume::<u32>().load(own), list.load(own)));
        let appended = number.unwrap_or_else(|| own.cast_to(out.ty()));
        when(own.lt(rows), || out.store(own + indptr.assume::<u32>().load(own + 1), appended));
    })
    .run()?;
    Ok(out)
}
