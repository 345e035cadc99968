//! The nearest points to each query.
//!
//! The distance kernel keeps only the minimum of each group of neighbouring points. The `k` nearest points lie in the
//! `k` groups with the least minima, so only those groups are measured again, from their differences, and ranked.

use gpu_core::internal::{Any, Const, Divisor, Grid, Launch, Out, RawTensor, knob};
use gpu_core::{DType, Result, require};
use gpu_ir::{Value, Var, for_range, global_id, when};

use super::distance::{Keep, Points, distances, group_width, measure, require_points};
use super::panel::Access;
use super::product::LONGEST_SPAN;
use super::sum_type;
use super::tile::{Plan, Tile};
use crate::collective::{Team, tree};
use crate::sort::{sort, topk};

/// The most bytes of each temporary: the minima, a block of products, and the candidates' distances.
const TEMPORARY_BYTES: usize = 64 << 20;
/// The most queries at a time, which keeps the blocks of products about square.
const MOST_QUERIES: usize = 4096;
/// Groups pay if they rule out all but this part of the points.
const LEAST_SAVING: usize = 8;
/// Ranking many of a row's distances sorts them, which takes several times their memory.
const SORTING_ROOM: usize = 4;
/// The invocations that measure one candidate, if it has several vectors for each.
const LANES_PER_CANDIDATE: u32 = 8;

/// The squared distances and the indices, each `[queries, k]`.
pub(crate) fn knn(queries: &RawTensor, points: &RawTensor, k: usize) -> Result<(RawTensor, RawTensor)> {
    require_points(["queries", "points"], queries, points)?;
    if queries.is_tracked() || points.is_tracked() {
        return super::gradient::tracked_knn(queries, points, k);
    }
    let (count, dims, choices) = (queries.shape()[0], queries.shape()[1], points.shape()[0]);
    require!(k <= choices, "`k` is {k}, and there are only {choices} points");
    let output = |dtype| queries.new_uninitialized(dtype, &[count, k]);
    let (nearest, indices) = (output(queries.dtype())?, output(DType::I64)?);
    if nearest.is_empty() {
        return Ok((nearest, indices));
    }
    let sum_type = sum_type(queries.dtype());
    let room = knob("knn_room").unwrap_or(TEMPORARY_BYTES / sum_type.size());
    let tile = Plan::choose(queries.runtime(), sum_type, [1, count.min(MOST_QUERIES), dims.max(1), choices], 1).tile;
    let tile = tile.lightened(queries.runtime().target());
    let group = group_width(tile, points);
    let candidates = k * group as usize;
    let grouped = if (1..=LONGEST_SPAN).contains(&dims) && candidates * LEAST_SAVING <= choices {
        Some(Grouped { points: Points::new(points)?, tile, group, room })
    } else {
        None
    };
    let ranked = if grouped.is_some() { candidates } else { choices };
    let per_query = (ranked * SORTING_ROOM).max(choices.div_ceil(group as usize));
    let most = (room / per_query).clamp(1, if grouped.is_some() { MOST_QUERIES } else { count });
    let at_a_time = count.div_ceil(count.div_ceil(most));
    for start in (0..count).step_by(at_a_time) {
        let part = |tensor: &RawTensor| tensor.slice(0, start, count.min(start + at_a_time), 1);
        let found = match &grouped {
            Some(grouped) => grouped.search(&part(queries)?, k)?,
            None => topk(&distances(&part(queries)?, points, sum_type)?, k, 1, false)?,
        };
        part(&nearest)?.copy_from(&found.0)?;
        part(&indices)?.copy_from(&found.1)?;
    }
    Ok((nearest, indices))
}

/// Points, in groups of neighbours.
struct Grouped {
    points: Points,
    tile: Tile,
    group: u32,
    /// Elements of a temporary.
    room: usize,
}

impl Grouped {
    fn search(&self, queries: &RawTensor, k: usize) -> Result<(RawTensor, RawTensor)> {
        // In the order of the points, so that the lower index wins among equal candidates too.
        let (groups, _) = sort(&topk(&self.minima(queries)?, k, 1, false)?.1, 1, false)?;
        let (nearest, places) = topk(&self.candidates(queries, &groups)?, k, 1, false)?;
        let indices = places.new_uninitialized(DType::I64, places.shape())?;
        let grid = Grid::covering(places.runtime(), places.len());
        let arguments = (&groups, &places, Out(&indices), Divisor(k), Const(self.group));
        Launch::new(places.runtime(), "knn_indices", grid, arguments, |(groups, places, indices, k, group)| {
            let (at, place) = (global_id(), places.load(global_id()));
            let row = groups.skip(at - k.div_rem(at).1);
            indices.store(at, row.load(place.cast::<usize>() / group) * group + place % group);
        })
        .run()?;
        Ok((nearest, indices))
    }

    /// `[queries, groups]`, a block of the points at a time.
    fn minima(&self, queries: &RawTensor) -> Result<RawTensor> {
        let (count, choices, group) = (queries.shape()[0], self.points.rows.shape()[0], self.group as usize);
        let minima = queries.new_uninitialized(sum_type(queries.dtype()), &[count, choices.div_ceil(group)])?;
        // A backend's product may copy its operands, so they are bounded too.
        let block = (self.room / count.max(2 * queries.shape()[1])).max(1);
        let block = block.next_multiple_of(self.tile.extents()[1] as usize);
        let queries = Points::new(queries)?;
        for start in (0..choices).step_by(block) {
            let end = choices.min(start + block);
            let out = minima.slice(1, start / group, end.div_ceil(group), 1)?;
            measure(&queries, &self.points.slice(start, end)?, self.tile, Keep::Minima(self.group), &out)?;
        }
        Ok(minima)
    }

    /// The distances from each query to the points of its groups, with NaN past the last point.
    fn candidates(&self, queries: &RawTensor, groups: &RawTensor) -> Result<RawTensor> {
        let (points, [count, dims]) = (&self.points.rows, [0, 1].map(|dim| queries.shape()[dim]));
        let each = groups.shape()[1] * self.group as usize;
        let out = queries.new_uninitialized(sum_type(queries.dtype()), &[count, each])?;
        let width = [queries, points].map(|rows| Access::of(rows, u32::MAX).extents().1).into_iter().min().unwrap_or(1);
        let lanes = if dims >= (width * LANES_PER_CANDIDATE) as usize { LANES_PER_CANDIDATE } else { 1 };
        let operands = [queries, points].map(|rows| (rows, rows.strides()[0], rows.strides()[1])).to_vec();
        let sizes = (out.len(), Divisor(each), points.shape()[0], dims);
        let arguments = (operands, groups, Out(&out), sizes, Const((self.group, width, lanes)));
        let grid = Grid::covering(out.runtime(), out.len() * lanes as usize);
        let launch = Launch::new(out.runtime(), "knn_candidates", grid, arguments, |arguments| {
            let (operands, groups, out, (total, each, choices, dims), (group, width, lanes)) = arguments;
            let (team, own) = (Team::of(lanes), global_id() / lanes);
            let candidate = own.min(total - 1);
            let point = groups.load(candidate / group).cast::<usize>() * group + candidate % group;
            let rows = [each.div_rem(candidate).0, point.min(choices - 1)];
            let sum = Var::new(Any::number(out.ty(), 0));
            for_range(team.rank().cast::<usize>() * width, dims, lanes * width, |dim: Value<usize>| {
                let [query, point] = [0, 1].map(|side| {
                    let (matrix, row_stride, dim_stride) = operands[side];
                    matrix.load_many(rows[side] * row_stride + dim * dim_stride, width)
                });
                let squares: Vec<_> = query.into_iter().zip(point).map(|(a, b)| (a - b).square()).collect();
                sum.update(|sum: Any| sum + tree(&squares, &|a, b| a + b));
            });
            let distance = team.reduce(sum.get(), |a, b| a + b);
            when(own.lt(total) & team.rank().eq(0), || out.store(own, point.lt(choices).select(distance, f64::NAN)));
        });
        // SAFETY: the candidate and the point are clamped to those that exist, and `Access` allows only vectors that
        // are aligned and divide the dims.
        unsafe { launch.run_unchecked() }.map(|()| out)
    }
}
