//! Where a sparse matrix has its entries: checked once, and shared by matrices that differ only in their values.

use std::sync::{Arc, OnceLock};

use gpu_core::internal::{Grid, Launch, RawTensor, Runtime, unrecorded};
use gpu_core::{Result, refuse, require};
use gpu_ir::{global_id, when};

use super::ids::{self, FirstFault};
use super::schedule::Schedule;

/// Kernels index by these lists without checks, so none of them is ever handed to a user.
#[derive(Debug)]
pub(crate) struct Pattern {
    indptr: RawTensor,
    indices: RawTensor,
    cols: usize,
    schedule: Schedule,
    /// For a pattern made by reordering entries, the position that each had before.
    sources: Option<RawTensor>,
    row_ids: OnceLock<RawTensor>,
    transposed: OnceLock<Arc<Pattern>>,
}

impl Pattern {
    /// Checks a user's lists, of any index type.
    pub fn new(indptr: &RawTensor, indices: &RawTensor, cols: usize) -> Result<Self> {
        indices.require_on(indptr.runtime())?;
        ids::require_size("columns", cols)?;
        ids::require_size("entries", indices.len())?;
        let indices = ids::checked("indices", indices, cols, &format!("{cols} columns"))?;
        let indptr = checked_indptr(indptr, indices.len())?;
        // SAFETY: both are private copies that have just been checked.
        unsafe { Self::trusted(indptr, indices, cols) }
    }

    /// # Safety
    /// Both lists are contiguous u32 that nothing will write to. `indptr` rises from 0 to the length of `indices`,
    /// which are below `cols`.
    pub unsafe fn trusted(indptr: RawTensor, indices: RawTensor, cols: usize) -> Result<Self> {
        ids::require_size("rows", indptr.len() - 1)?;
        ids::require_size("entries", indices.len())?;
        let schedule = Schedule::new(&indptr, indices.len())?;
        Ok(Self {
            indptr,
            indices,
            cols,
            schedule,
            sources: None,
            row_ids: OnceLock::new(),
            transposed: OnceLock::new(),
        })
    }

    /// Sorts entries by row alone, stably, and keeps where each came from.
    ///
    /// # Safety
    /// The lists are contiguous u32 of one length, below `rows` and `cols`.
    pub unsafe fn grouped(row_ids: &RawTensor, col_ids: &RawTensor, rows: usize, cols: usize) -> Result<Self> {
        let (row_ids, sources) = ids::sorted(row_ids, rows)?;
        // SAFETY: both lists are new, and the caller vouches for their ranges.
        let pattern = unsafe { Self::trusted(ids::starts(&row_ids, rows + 1)?, ids::take(col_ids, &sources)?, cols)? };
        Ok(Self { sources: Some(sources), row_ids: row_ids.into(), ..pattern })
    }

    pub fn runtime(&self) -> &Arc<Runtime> {
        self.indptr.runtime()
    }

    pub fn rows(&self) -> usize {
        self.indptr.len() - 1
    }

    pub fn cols(&self) -> usize {
        self.cols
    }

    pub fn entries(&self) -> usize {
        self.indices.len()
    }

    pub fn indptr(&self) -> &RawTensor {
        &self.indptr
    }

    pub fn indices(&self) -> &RawTensor {
        &self.indices
    }

    pub fn sources(&self) -> Option<&RawTensor> {
        self.sources.as_ref()
    }

    pub(super) fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// The row of each entry.
    pub fn row_ids(&self) -> Result<&RawTensor> {
        cached(&self.row_ids, || ids::owners(&self.indptr, self.entries()))
    }

    pub fn transposed(&self) -> Result<&Arc<Self>> {
        cached(&self.transposed, || {
            // SAFETY: these are this pattern's columns and rows.
            unsafe { Self::grouped(&self.indices, self.row_ids()?, self.cols, self.rows()) }.map(Arc::new)
        })
    }
}

/// Threads that race here each make the value, and the first to finish wins.
fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => unrecorded(make).map(|value| cell.get_or_init(|| value)),
    }
}

fn checked_indptr(indptr: &RawTensor, entries: usize) -> Result<RawTensor> {
    ids::require_list("indptr", indptr)?;
    require!(!indptr.is_empty(), "`indptr` is empty, and must have one element more than there are rows");
    let (runtime, rows) = (indptr.runtime(), indptr.len() - 1);
    ids::require_size("rows", rows)?;
    let indptr = ids::checked("indptr", indptr, entries + 1, &format!("{entries} entries"))?;
    let (grid, fault) = (Grid::covering(runtime, rows + 1), FirstFault::new(&indptr)?);
    let arguments = (&indptr, rows, entries as u32, fault.argument());
    Launch::new(runtime, "check_indptr", grid, arguments, |(indptr, rows, entries, fault)| {
        let (indptr, position) = (indptr.assume::<u32>(), global_id());
        let own = indptr.load(position);
        let misplaced = position.eq(0).select(own.ne(0), own.lt(indptr.load(position - 1)));
        let ends_early = position.eq(rows) & own.ne(entries);
        when(position.le(rows) & (misplaced | ends_early), || FirstFault::report(fault.assume(), position));
    })
    .run()?;
    let Some(position) = fault.read()? else { return Ok(indptr) };
    let (own, before) = (ids::read_at(&indptr, position)?, ids::read_at(&indptr, position.saturating_sub(1))?);
    require!(position > 0 || own == 0, "`indptr` starts at {own}, and must start at 0");
    require!(before <= own, "`indptr` falls from {before} to {own} at position {position}, and must never fall");
    refuse!("`indptr` ends at {own}, and must end at the number of entries, {entries}")
}
