//! Graphs of points that lie near each other.

mod bins;
mod lattice;
mod nearest;
mod points;
mod radius;

use gpu_core::DType::I64;
use gpu_core::internal::{RawTensor, op};
use gpu_core::{Backend, Float, Result, Tensor};

use self::points::Points;
use super::{Csr, Pattern, RawCsr};
use crate::registry::{Call, Op};
use crate::types::{FLOATS, INDICES};

pub(crate) const OPS: &[Op] = &[
    Op::new(
        "radius_graph(positions, [batch], [cell]; radius) -> indptr, indices, [shifts]",
        FLOATS,
        "All pairs of one graph that are nearer than `radius`, by sender and then shift. `shifts` come with a `cell`.",
        |call| {
            let (cell, radius) = (call.optional_input("cell")?, call.parameter("radius")?);
            let (pattern, shifts) = radius::graph(&points(call)?, cell, radius)?;
            Ok(lists(&pattern)?.into_iter().chain(shifts).collect())
        },
    ),
    Op::new(
        "knn_graph(positions, [batch]; k) -> indptr, indices",
        FLOATS,
        "Each node's `k` nearest others in its graph, nearest first. The lower index wins among equals.",
        |call| lists(&nearest::graph(&points(call)?, call.parameter("k")?)?),
    ),
];

fn points(call: &Call<'_>) -> Result<Points> {
    Points::new(call.input("positions")?, call.optional_input_of("batch", INDICES)?)
}

fn lists(pattern: &Pattern) -> Result<Vec<RawTensor>> {
    Ok(vec![pattern.indptr().cast(I64)?, pattern.indices().cast(I64)?])
}

/// # Graphs of points
///
/// `positions` is `[nodes, dims]`, and finite. `batch` is each node's graph, sorted, and no edge joins two graphs. The
/// edges are row by row. These wait for their number, and the result is as if
/// [built without a wait](Self#building-without-a-wait). They take positions that are being differentiated, and pass no
/// gradient.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let positions = Tensor::new(&device, &[[0.0f32, 0.0, 0.0], [1.0, 0.0, 0.0], [3.0, 0.0, 0.0]])?;
/// assert_eq!(Csr::radius_graph(&positions, None, 1.5)?.col_indices()?.to_vec()?, [1, 0]);
/// assert_eq!(Csr::knn_graph(&positions, None, 1)?.col_indices()?.to_vec()?, [1, 0, 1]);
///
/// let cell = (Tensor::<_, f32>::eye(&device, 3)? * 4.0)?;
/// let (graph, shifts) = Csr::periodic_radius_graph(&positions, None, &cell, 1.5)?;
/// let [senders, receivers] = [graph.col_indices()?, graph.row_indices()?].map(|end| positions.index_select(0, &end));
/// let vectors = ((senders? - receivers?)? + shifts.cast::<f32>()?.matmul(&cell)?)?;
/// assert_eq!(vectors.select(1, 0)?.to_vec()?, [1.0, -1.0, -1.0, 1.0]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
impl<B: Backend, T: Float> Csr<B, T> {
    /// An edge each way between all distinct nodes that are nearer than `radius`, with each row sorted by sender. In up to
    /// three dims, its time is linear in the nodes and edges. [Example](Self#graphs-of-points)
    ///
    /// # Errors
    /// More edges than a matrix holds are refused before any is stored.
    pub fn radius_graph(positions: &Tensor<B, T>, batch: Option<&Tensor<B, i64>>, radius: f64) -> Result<Self> {
        Self::from_op("radius_graph", || {
            RawCsr::new(radius::graph(&Points::new(positions.raw(), batch.map(Tensor::raw))?, None, radius)?.0, None)
        })
    }

    /// As [`radius_graph`](Self::radius_graph), in three dims that repeat. `cell` is `[3, 3]` or `[graphs, 3, 3]`, with a
    /// lattice vector in each row. [Example](Self#graphs-of-points)
    ///
    /// It comes with `[edges, 3]` shifts: the edge `e` from `j` to `i` is `positions[j] + shifts[e] @ cell - positions[i]`.
    /// A pair has an edge for each shift that brings it near, in rising order, and a node has them from its own images.
    /// A cell may be skewed or smaller than the radius, and positions may lie outside it.
    pub fn periodic_radius_graph(
        positions: &Tensor<B, T>,
        batch: Option<&Tensor<B, i64>>,
        cell: &Tensor<B, T>,
        radius: f64,
    ) -> Result<(Self, Tensor<B, i64>)> {
        op("radius_graph", || {
            let points = Points::new(positions.raw(), batch.map(Tensor::raw))?;
            let (pattern, shifts) = radius::graph(&points, Some(cell.raw()), radius)?;
            Ok((Self::from_raw(RawCsr::new(pattern, None)?), Tensor::from_raw(shifts.expect("a cell gives shifts"))))
        })
    }

    /// An edge to each node from the `k` nearest others, or from all in a smaller graph. The nearest comes first, and
    /// the lower index among equals. It measures all pairs of each graph. [Example](Self#graphs-of-points)
    pub fn knn_graph(positions: &Tensor<B, T>, batch: Option<&Tensor<B, i64>>, k: usize) -> Result<Self> {
        Self::from_op("knn_graph", || {
            RawCsr::new(nearest::graph(&Points::new(positions.raw(), batch.map(Tensor::raw))?, k)?, None)
        })
    }
}
