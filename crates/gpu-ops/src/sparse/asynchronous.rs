//! Matrices built without a wait, from indices that the device checks and makes harmless.

use gpu_core::DType::U32;
use gpu_core::internal::{CheckIndices, Grid, Launch, Out, RawTensor};
use gpu_core::{Backend, Float, Index, Result, Tensor, require};
use gpu_ir::{global_id, when};

use super::pattern::Order;
use super::schedule::Planning;
use super::{Csr, Pattern, RawCsr, ids, require_shape};
use crate::select::partition_point;

/// # Building without a wait
///
/// For a graph that is new at every step. These queue a few kernels and return, and so do the graph's `transpose`,
/// `add_self_loops` and gradients. A bad index touches no memory, and is an error for whoever reads what comes of the
/// graph. The work is shared out less evenly, so a graph that lasts is better [built](Self#building-a-matrix) with a
/// wait. Neither way can be part of a recording.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let (src, dst) = (Tensor::new(&device, &[0, 1])?, Tensor::new(&device, &[1, 0])?);
/// let x = Tensor::new(&device, &[2.0f32, 3.0])?;
/// assert_eq!(Csr::from_edges_async(&src, &dst, 2)?.spmv(&x)?.to_vec()?, [3.0, 2.0]);
/// assert_eq!(Csr::new_async(&Tensor::new(&device, &[0, 2])?, &src, None, 2)?.spmv(&x)?.to_vec()?, [5.0]);
///
/// let too_small = Csr::from_bipartite_edges_async(&src, &dst, 2, 1)?;
/// assert!(too_small.spmv(&x)?.to_vec().is_err());
/// # Ok::<(), gpu_ops::Error>(())
/// ```
impl<B: Backend, T: Float> Csr<B, T> {
    /// As [`new`](Self::new). An `indptr` that does not rise from 0 to the number of entries counts as a bad index.
    /// [Example](Self#building-without-a-wait)
    pub fn new_async<I: Index>(
        indptr: &Tensor<B, I>,
        indices: &Tensor<B, I>,
        values: Option<&Tensor<B, T>>,
        cols: usize,
    ) -> Result<Self> {
        const NAME: &str = "Csr::new_async";
        Self::from_op(NAME, || {
            indices.raw().require_on(indptr.raw().runtime())?;
            let [indices] = ids::guarded(NAME, [("indices", indices.raw(), cols, "columns")])?;
            let row_ids = guarded_row_ids(indptr.raw(), indices.len())?;
            let indptr = ids::starts(&row_ids, indptr.raw().len())?;
            // SAFETY: the lists are private, the rows are sorted, and both they and the columns are in range.
            let pattern = unsafe {
                Pattern::planned(indptr, indices, cols, Order::ByRows, Planning::QUICK)?.knowing_rows(row_ids)
            };
            RawCsr::new(pattern, values.map(Tensor::raw))
        })
    }

    /// As [`from_edges`](Self::from_edges). [Example](Self#building-without-a-wait)
    pub fn from_edges_async<I: Index>(src: &Tensor<B, I>, dst: &Tensor<B, I>, nodes: usize) -> Result<Self> {
        Self::from_ends("from_edges_async", [("src", src.raw(), nodes, "nodes"), ("dst", dst.raw(), nodes, "nodes")])
    }

    /// As [`from_bipartite_edges`](Self::from_bipartite_edges). [Example](Self#building-without-a-wait)
    pub fn from_bipartite_edges_async<I: Index>(
        src: &Tensor<B, I>,
        dst: &Tensor<B, I>,
        senders: usize,
        receivers: usize,
    ) -> Result<Self> {
        let ends = [("src", src.raw(), senders, "senders"), ("dst", dst.raw(), receivers, "receivers")];
        Self::from_ends("from_bipartite_edges_async", ends)
    }

    fn from_ends(name: &'static str, ends: [ids::Bounded<'_>; 2]) -> Result<Self> {
        Self::from_op(name, || {
            let [(_, src, cols, _), (_, dst, rows, _)] = ends;
            ids::require_list("src", src)?;
            require_shape("dst", dst, &[Some(src.len())], "entries")?;
            let [col_ids, row_ids] = ids::guarded(name, ends)?;
            // SAFETY: both lists are private, and in range.
            RawCsr::new(unsafe { Pattern::listed(row_ids, col_ids, rows, cols, Planning::QUICK)? }, None)
        })
    }
}

/// The row of each entry. Whatever a list holds, a binary search for a larger number ends no earlier, so they are sorted.
fn guarded_row_ids(indptr: &RawTensor, entries: usize) -> Result<RawTensor> {
    let (runtime, rows) = (indptr.runtime(), ids::rows_of(indptr)?);
    require!(rows > 0 || entries == 0, "`indptr` has no rows, and there are {entries} entries");
    let (row_ids, grid) = (indptr.new_uninitialized(U32, &[entries])?, Grid::covering(runtime, entries.max(rows + 1)));
    let check = CheckIndices("Csr::new_async, whose `indptr` must rise from 0 to the number of entries");
    let arguments = (indptr.contiguous()?, rows, entries, Out(&row_ids), check);
    Launch::new(runtime, "guard_indptr", grid, arguments, |(indptr, rows, entries, row_ids, checker)| {
        let (own, at) = (global_id(), |position| indptr.load(position).cast::<i64>());
        when(own.le(rows), || {
            let (least, most) = (own.eq(rows).select(entries, 0), own.eq(0).select(0usize, entries));
            let (start, before) = (at(own), at(own.max(1) - 1));
            let fits = start.ge(before) & start.ge(least.cast::<i64>()) & start.le(most.cast::<i64>());
            when(!fits, || checker.report(start.erase(), entries));
        });
        when(own.lt(entries), || {
            let row = partition_point(rows - 1, |row| at(row + 1).le(own.cast::<i64>()));
            row_ids.assume::<u32>().store(own, row.cast::<u32>());
        });
    })
    .run()?;
    Ok(row_ids)
}
