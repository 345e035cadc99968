//! Where a sparse matrix has its entries: checked once, and shared by matrices that differ only in their values.
//!
//! *Entries* are stored row by row. *Edges* are the same entries in the caller's order, which all their data has.

use std::sync::{Arc, OnceLock};

use gpu_core::DType::U32;
use gpu_core::internal::{Grid, Launch, RawTensor, Runtime, map_one, unrecorded};
use gpu_core::{DType, Result, refuse, require};
use gpu_ir::{global_id, when};

use super::halo::Halo;
use super::ids::{self, FirstFault, Groups};
use super::loops::Looped;
use super::operand::{Operand, Side};
use super::schedule::{Planning, Schedule};

/// Clones share all that has been worked out, and so does the transpose.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    own: Arc<Layout>,
    transposed: Arc<OnceLock<Arc<Layout>>>,
    is_transposed: bool,
}

/// The order of a pattern's edges.
#[derive(Clone, Debug)]
pub(crate) enum Order {
    /// That of its entries, since it was given row by row.
    ByRows,
    /// That of a list. Unless the list was sorted by row, this has the edge of each entry.
    Listed(Option<RawTensor>),
}

/// Kernels index by these lists without checks, so none of them is ever handed to a user.
#[derive(Debug)]
struct Layout {
    indptr: RawTensor,
    indices: RawTensor,
    cols: usize,
    order: Order,
    schedule: Schedule,
    row_ids: OnceLock<RawTensor>,
    sources: OnceLock<RawTensor>,
    /// In f32 and in f64.
    shares: [OnceLock<Operand>; 2],
    looped: Looped,
    halo: OnceLock<Arc<Halo>>,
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
        unsafe { Self::trusted(indptr, indices, cols, Order::ByRows) }
    }

    /// # Safety
    /// The lists are contiguous u32 that nothing will write to. `indptr` rises from 0 to the length of `indices`,
    /// which are below `cols`. A list in `order` is a permutation of that length.
    pub unsafe fn trusted(indptr: RawTensor, indices: RawTensor, cols: usize, order: Order) -> Result<Self> {
        // SAFETY: the caller's conditions are the same.
        unsafe { Self::planned(indptr, indices, cols, order, Planning::Thorough) }
    }

    /// # Safety
    /// As for [`trusted`](Self::trusted), and no row is longer than the planning says.
    pub unsafe fn planned(
        indptr: RawTensor,
        indices: RawTensor,
        cols: usize,
        order: Order,
        planning: Planning,
    ) -> Result<Self> {
        ids::require_size("rows", indptr.len() - 1)?;
        ids::require_size("entries", indices.len())?;
        let schedule = Schedule::new(&indptr, indices.len(), planning)?;
        let (row_ids, sources, shares, looped, halo) = Default::default();
        let own = Arc::new(Layout { indptr, indices, cols, order, schedule, row_ids, sources, shares, looped, halo });
        Ok(Self { own, transposed: Arc::default(), is_transposed: false })
    }

    /// From the row and the column of each edge. A row keeps the order of its edges.
    ///
    /// # Safety
    /// The lists are contiguous u32 of one length that nothing will write to, below `rows` and `cols`.
    pub unsafe fn listed(
        row_ids: RawTensor,
        col_ids: RawTensor,
        rows: usize,
        cols: usize,
        planning: Planning,
    ) -> Result<Self> {
        // Sorted edges need no permutation, but only a wait can tell.
        let is_sorted = matches!(planning, Planning::Thorough) && ids::descent(&row_ids)?.is_none();
        let (indptr, row_ids, indices, edges) = if is_sorted {
            (ids::starts(&row_ids, rows + 1)?, row_ids, col_ids, None)
        } else {
            let Groups { starts, sorted, order, mut carried } = ids::group(&row_ids, rows, &[&col_ids])?;
            (starts, sorted, carried.remove(0), Some(order))
        };
        // SAFETY: the rows are sorted, and the caller vouches for the ranges.
        Ok(unsafe { Self::planned(indptr, indices, cols, Order::Listed(edges), planning)?.knowing_rows(row_ids) })
    }

    /// Spares working out the row of each entry.
    ///
    /// # Safety
    /// That is what the list holds, as contiguous u32 that nothing will write to.
    pub unsafe fn knowing_rows(self, row_ids: RawTensor) -> Self {
        self.own.row_ids.get_or_init(|| row_ids);
        self
    }

    /// That of the patterns which are made from this one.
    pub fn planning(&self) -> Planning {
        if self.own.schedule.tiles.is_some() { Planning::Thorough } else { Planning::QUICK }
    }

    pub fn runtime(&self) -> &Arc<Runtime> {
        self.indptr().runtime()
    }

    pub fn rows(&self) -> usize {
        self.indptr().len() - 1
    }

    pub fn cols(&self) -> usize {
        self.own.cols
    }

    pub fn entries(&self) -> usize {
        self.indices().len()
    }

    pub fn indptr(&self) -> &RawTensor {
        &self.own.indptr
    }

    pub fn indices(&self) -> &RawTensor {
        &self.own.indices
    }

    pub fn order(&self) -> &Order {
        &self.own.order
    }

    /// The edge of each entry, unless that is its own number.
    pub fn edges(&self) -> Option<&RawTensor> {
        match &self.own.order {
            Order::Listed(edges) => edges.as_ref(),
            Order::ByRows => None,
        }
    }

    /// The edge of each entry.
    pub fn edge_ids(&self) -> Result<RawTensor> {
        self.edges().cloned().map_or_else(|| RawTensor::arange(self.runtime(), U32, self.entries()), Ok)
    }

    /// The edges of some entries.
    pub fn edges_of(&self, entries: &RawTensor) -> Result<RawTensor> {
        self.edges().map_or_else(|| Ok(entries.clone()), |edges| ids::take(edges, entries))
    }

    pub(super) fn schedule(&self) -> &Schedule {
        &self.own.schedule
    }

    pub(super) fn looped(&self) -> &Looped {
        &self.own.looped
    }

    pub(super) fn halo(&self) -> &OnceLock<Arc<Halo>> {
        &self.own.halo
    }

    /// The row of each entry.
    pub fn row_ids(&self) -> Result<&RawTensor> {
        cached(&self.own.row_ids, || ids::owners(self.indptr(), self.entries()))
    }

    /// For each row, what an entry weighs in its mean, in f32 or f64.
    pub fn shares(&self, dtype: DType) -> Result<Operand> {
        let shares =
            || Ok(Side::Row.of(&map_one(&[&self.degrees(dtype)?], dtype, |v| v[0].max(1).reciprocal())?).lasting());
        cached(&self.own.shares[usize::from(dtype == DType::F64)], shares).cloned()
    }

    /// Tells a pattern from its transpose.
    pub fn is_transposed(&self) -> bool {
        self.is_transposed
    }

    /// The position of each entry in the transpose.
    pub fn sources(&self) -> Result<&RawTensor> {
        // Of the two, the one that was made by transposing has had its own from the start.
        cached(&self.own.sources, || ids::inverse(self.transposed()?.sources()?))
    }

    /// The same edges, reversed.
    pub fn transposed(&self) -> Result<Self> {
        let own = cached(&self.transposed, || {
            let lists: Vec<_> = [self.row_ids()?].into_iter().chain(self.edges()).collect();
            let Groups { starts, sorted, order: sources, carried } = ids::group(self.indices(), self.cols(), &lists)?;
            let (indices, order) =
                (carried[0].clone(), Order::Listed(Some(carried.get(1).unwrap_or(&sources).clone())));
            // SAFETY: these are this pattern's columns, rows and edges, sorted by column.
            let layout =
                unsafe { Self::planned(starts, indices, self.rows(), order, self.planning())?.knowing_rows(sorted) }
                    .own;
            layout.sources.get_or_init(|| sources);
            Ok(layout)
        })?;
        Ok(Self { own: own.clone(), transposed: Arc::new(self.own.clone().into()), is_transposed: !self.is_transposed })
    }
}

/// Threads that race here each make the value, and the first to finish wins.
pub(super) fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => unrecorded(make).map(|value| cell.get_or_init(|| value)),
    }
}

fn checked_indptr(indptr: &RawTensor, entries: usize) -> Result<RawTensor> {
    let (runtime, rows) = (indptr.runtime(), ids::rows_of(indptr)?);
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
