//! A matrix's entries as a file lists them, and their way into compressed rows.

use gpu_core::{DType, Error, ErrorKind, Result, require};

use crate::number::Number;
use crate::sparse::{Order, SparseMatrix};
use crate::{Array, memory};

/// A matrix may have this many rows or columns, or [`SIDE_PER_ENTRY`] for each entry listed if that is more. Rows
/// take memory even when empty, so a tiny file could otherwise ask for all there is.
const SIDE: u64 = 1 << 26;
const SIDE_PER_ENTRY: u64 = 16;

/// The most rows, columns or nodes that a file of so many entries may have.
pub(crate) fn side_limit(entries: u64) -> u64 {
    SIDE.max(entries.saturating_mul(SIDE_PER_ENTRY)).min(u32::MAX.into())
}

pub(crate) fn check_sides(rows: u64, cols: u64, entries: u64) -> Result<()> {
    let limit = side_limit(entries);
    if rows.max(cols) > limit {
        let message = format!("{rows} x {cols} is past the limit of {limit} rows or columns for {entries} entries");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(())
}

/// Each entry's row and column, counted from 0, and its value unless all are 1.
pub(crate) struct Entries {
    pub(crate) rows: Vec<u32>,
    pub(crate) cols: Vec<u32>,
    pub(crate) values: Option<Array>,
}

/// What becomes of entries in one place.
#[derive(PartialEq)]
pub(crate) enum Repeats {
    Summed,
    Kept,
}

impl Entries {
    /// Sorts entries that lie within the matrix by row and then column. Those in one place stay in order.
    pub(crate) fn compress(self, height: usize, width: usize, repeats: Repeats) -> Result<SparseMatrix> {
        let Self { rows, mut cols, values } = self;
        require!(u32::try_from(rows.len()).is_ok(), "there are {} entries, and the limit is {}", rows.len(), u32::MAX);
        cols.shrink_to_fit();
        let (mut indptr, mut positions) = group_by_row(rows, height)?;
        let same_column = |a: &u32, b: &u32| cols[*a as usize] == cols[*b as usize];
        let mut distinct = 0;
        for ends in indptr.windows(2) {
            let row = &mut positions[ends[0] as usize..ends[1] as usize];
            row.sort_unstable_by_key(|&position| (cols[position as usize], position));
            distinct += row.chunk_by(same_column).count();
        }

        if repeats == Repeats::Kept || distinct == positions.len() {
            let places = || positions.iter().map(|&position| position as usize);
            let values = values.map(|values| values.select(places())).transpose()?;
            let indices = memory::collect(places().map(|place| i64::from(cols[place])))?;
            let order = if positions.is_sorted() { Order::Sorted } else { Order::Listed(positions) };
            return Ok(SparseMatrix::from_parts(width, indptr, indices, values, order));
        }

        let dtype = values.as_ref().map(Array::dtype).filter(|dtype| !dtype.is_integer()).unwrap_or(DType::I64);
        let value = |&position: &u32| values.as_ref().map_or(Number::Integer(1), |all| all.number(position as usize));
        let (mut indices, mut sums) =
            (memory::with_capacity(distinct)?, memory::with_capacity(distinct * dtype.size())?);
        let mut start = 0;
        for end in &mut indptr[1..] {
            for place in positions[start..*end as usize].chunk_by(same_column) {
                let sum = place[1..].iter().map(value).try_fold(value(&place[0]), Number::plus)?;
                indices.push(i64::from(cols[place[0] as usize]));
                sums.extend_from_slice(&sum.cast(dtype)[..dtype.size()]);
            }
            start = std::mem::replace(end, indices.len() as i64) as usize;
        }
        let (sums, order) = (Array::from_bytes(dtype, &[distinct], sums)?, Order::Lost("it lists a place twice"));
        Ok(SparseMatrix::from_parts(width, indptr, indices, Some(sums), order))
    }
}

/// A stable counting sort: where each row starts, and the position that each entry had.
fn group_by_row(rows: Vec<u32>, height: usize) -> Result<(Vec<i64>, Vec<u32>)> {
    let (mut indptr, mut positions) = (memory::zeroed::<i64>(height + 1)?, memory::zeroed(rows.len())?);
    rows.iter().for_each(|&row| indptr[row as usize] += 1);
    for row in 1..=height {
        indptr[row] += indptr[row - 1];
    }
    for (position, &row) in rows.iter().enumerate().rev() {
        indptr[row as usize] -= 1;
        positions[indptr[row as usize] as usize] = position as u32;
    }
    Ok((indptr, positions))
}
