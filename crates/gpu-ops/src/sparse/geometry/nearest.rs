//! Each node's nearest others in its graph. A large graph goes to `knn`, and small ones are measured many at a time.

use std::ops::Range;

use gpu_core::DType::{F64, I64, U32};
use gpu_core::Result;
use gpu_core::internal::{Any, Divisor, Grid, Launch, Out, RawTensor, knob, map_one};
use gpu_ir::{Value, Var, exit_if, for_range, global_id};

use super::points::Points;
use crate::dense::knn;
use crate::select::searchsorted;
use crate::sort::topk;
use crate::sparse::pattern::Order;
use crate::sparse::schedule::Planning;
use crate::sparse::{Pattern, ids};

/// The most nodes of a small graph.
const SMALL_GRAPH: usize = 2048;
/// The most distances among small graphs at a time.
const MOST_DISTANCES: usize = 1 << 24;

pub(super) fn graph(points: &Points, k: usize) -> Result<Pattern> {
    let (positions, nodes) = (&points.positions, points.nodes());
    let batch = points.batch.clone().map_or_else(|| RawTensor::zeros(positions.runtime(), U32, &[nodes]), Ok)?;
    let (firsts, ends) = (searchsorted(&batch, &batch, false)?, searchsorted(&batch, &batch, true)?);
    let (sizes, k) = (map_one(&[&firsts, &ends], firsts.dtype(), |v| v[1] - v[0])?, k.min(nodes));
    let (indptr, entries) = ids::boundaries(&map_one(&[&sizes], sizes.dtype(), |v| (v[0] - 1).min(k as i64))?)?;
    let indices = indptr.new_uninitialized(U32, &[entries])?;
    let small = knob("small_graph").unwrap_or(SMALL_GRAPH);
    let runs = if entries == 0 { Vec::new() } else { runs(&sizes.to_vec::<i64>()?, small) };
    let Scaled { fine, coarse } = Scaled::new(points)?;
    for (run, widest) in runs {
        let part = |tensor: &RawTensor| tensor.slice(0, run.start, run.end, 1);
        // One more than is wanted, since the node itself may be among them.
        let (firsts, wanted) = (part(&firsts)?, widest.min(k + 1));
        let rank = |own: RawTensor| match widest > small {
            true => knn(&own, &own, wanted),
            false => topk(&distances(&own, &firsts, &part(&sizes)?, widest)?, wanted, 1, false),
        };
        let (squares, mut nearest) = rank(part(&fine)?)?;
        if let Some((coarse, far)) = &coarse {
            let choices = [&squares, &nearest, &rank(part(coarse)?)?.1];
            nearest = map_one(&choices, I64, |v| v[0].lt(*far).select(v[1], v[2]))?;
        }
        store_others(&nearest, &firsts, run.start, &indptr, &indices)?;
    }
    // SAFETY: each row has up to `k` nodes of its graph, since the padding is ranked after them all.
    unsafe { Pattern::planned(indptr, indices, nodes, Order::ByRows, Planning::Quick { longest: k }) }
}

/// Positions times powers of two, so that the squares of their distances neither overflow nor all vanish.
struct Scaled {
    fine: RawTensor,
    /// If `fine` could overflow: smaller ones, and the square in `fine` from which on they rank the others instead.
    coarse: Option<(RawTensor, f64)>,
}

impl Scaled {
    fn new(Points { positions, extent, .. }: &Points) -> Result<Self> {
        // The extent is an f32, whose whole range is safe in f64.
        let (safe, step, far) = match positions.dtype() {
            F64 => (f64::from(f32::MIN_POSITIVE)..f64::INFINITY, 530, 960),
            _ => (2f64.powi(-32)..2f64.powi(48), 80, 60),
        };
        let times = |power| map_one(&[positions], positions.dtype(), |v| v[0] * 2f64.powi(power));
        let fine = if *extent < safe.start { times(step)? } else { positions.clone() };
        Ok(Self { fine, coarse: if *extent < safe.end { None } else { Some((times(-step)?, 2f64.powi(far))) } })
    }
}

/// From the size of each node's graph, runs of nodes that are one large graph or small ones, with the largest size in each.
fn runs(sizes: &[i64], small: usize) -> Vec<(Range<usize>, usize)> {
    let (mut runs, mut start) = (Vec::<(Range<usize>, usize)>::new(), 0);
    while let Some(&size) = sizes.get(start) {
        let (size, end) = (size as usize, start + size as usize);
        let fits = |run: &Range<usize>, widest| widest <= small && (end - run.start) * widest <= MOST_DISTANCES;
        match runs.last_mut() {
            Some((run, widest)) if fits(run, size.max(*widest)) => (run.end, *widest) = (end, size.max(*widest)),
            _ => runs.push((start..end, size)),
        }
        start = end;
    }
    runs
}

/// `[nodes, widest]`: the squared distances from each node of whole graphs to those of its own, and then NaN.
fn distances(positions: &RawTensor, firsts: &RawTensor, sizes: &RawTensor, widest: usize) -> Result<RawTensor> {
    let (runtime, nodes, dims) = (positions.runtime(), positions.shape()[0], positions.shape()[1]);
    let out = positions.new_uninitialized(positions.dtype().accumulator(), &[nodes, widest])?;
    let arguments =
        (positions.transpose(0, 1)?.contiguous()?, firsts, sizes, (nodes, dims, Divisor(widest)), Out(&out));
    Launch::new(runtime, "distances_in_graphs", Grid::covering(runtime, out.len()), arguments, |arguments| {
        let (by_dim, firsts, sizes, (nodes, dims, widest), out) = arguments;
        let (node, place) = widest.div_rem(global_id());
        exit_if(node.ge(nodes));
        let exists = place.lt(sizes.load(node).cast::<usize>());
        let other = (firsts.load(node) - firsts.load(0)).cast::<usize>() + place;
        let sum = Var::new(Any::number(out.ty(), 0));
        for_range(0usize, exists.select(dims, 0), 1, |dim: Value<usize>| {
            let coordinates = by_dim.skip(dim * nodes);
            sum.update(|sum: Any| sum + (coordinates.load(other) - coordinates.load(node)).square());
        });
        out.store(global_id(), exists.select(sum.get(), f64::NAN));
    })
    .run()?;
    Ok(out)
}

/// Fills the rows from `start` on with their nearest but themselves, which are given as places in their graphs.
fn store_others(
    nearest: &RawTensor,
    firsts: &RawTensor,
    start: usize,
    indptr: &RawTensor,
    indices: &RawTensor,
) -> Result<()> {
    let (runtime, sizes) = (nearest.runtime(), (nearest.shape()[0], nearest.shape()[1]));
    let arguments = (nearest.contiguous()?, sizes, firsts, start, indptr, Out(indices));
    Launch::new(runtime, "store_nearest", Grid::covering(runtime, sizes.0), arguments, |arguments| {
        let ((nearest, (rows, width), firsts, start, indptr, indices), own) = (arguments, global_id());
        exit_if(own.ge(rows));
        let (node, indptr, next) = (start + own, indptr.assume::<u32>(), Var::<usize>::new(own * width));
        let sender = || (firsts.load(own) + nearest.load(next.get())).cast::<usize>();
        for_range(indptr.load(node), indptr.load(node + 1), 1, |entry: Value<u32>| {
            next.set(next.get() + sender().eq(node).cast::<usize>());
            indices.assume::<u32>().store(entry, sender().cast::<u32>());
            next.update(|next| next + 1);
        });
    })
    .run()
}
