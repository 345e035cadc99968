//! Squared distances between the rows of two matrices.
//!
//! Most are estimated as `|a|² + |b|² - 2 a·b`, at the speed of a product. Where that would cancel too many digits,
//! the workgroup adds up its tile again from the differences themselves.

use gpu_core::internal::{Any, AnyArray, Const, Launch, Out, RawTensor, common_dtype, knob};
use gpu_core::{DType, Precision, Result, require};
use gpu_ir::{Value, subgroup, when};

use super::block::{Block, Factors, Term, store_width};
use super::product::{LONGEST_SPAN, add_up, on_matrix_units};
use super::tile::{Plan, Tile};
use super::{Epilogue, sum_type};
use crate::collective::{Team, tree};
use crate::reduce::{Reducer, Source};
use crate::types::{FLOATS, require_type};

/// An estimate is kept if it is above this part of `|a|² + |b|²`, so that it has lost at most three bits.
const TRUSTED_PART: f64 = 0.125;
/// With so few dims, the differences cost no more than the estimate.
pub(super) const FEW_DIMS: usize = 16;
/// The most columns that share a minimum.
const WIDEST_GROUP: u32 = 32;

/// `[n, d]` and `[m, d]` give `[n, m]`.
pub(crate) fn pairwise_sq_distance(a: &RawTensor, b: &RawTensor) -> Result<RawTensor> {
    require_points(["a", "b"], a, b)?;
    if a.is_tracked() || b.is_tracked() {
        return super::gradient::tracked_distances(a, b);
    }
    distances(a, b, a.dtype())
}

pub(super) fn require_points(names: [&str; 2], a: &RawTensor, b: &RawTensor) -> Result<()> {
    common_dtype(a, &[b])?;
    require_type(names[0], a, FLOATS)?;
    require!(
        a.rank() == 2 && b.rank() == 2 && a.shape()[1] == b.shape()[1],
        "`{}` is {:?} and `{}` is {:?}, and they must be matrices with the same number of columns",
        names[0],
        a.shape(),
        names[1],
        b.shape()
    );
    Ok(())
}

/// All the distances, as `dtype`.
pub(super) fn distances(a: &RawTensor, b: &RawTensor, dtype: DType) -> Result<RawTensor> {
    let (n, dims, m) = (a.shape()[0], a.shape()[1], b.shape()[0]);
    if a.is_empty() || b.is_empty() {
        return RawTensor::zeros(a.runtime(), dtype, &[n, m]);
    }
    // Allocating first refuses a result that is too large, and the pool hands it on if it goes unused.
    let out = a.new_uninitialized(dtype, &[n, m])?;
    let plan = Plan::choose(a.runtime(), sum_type(dtype), [1, n, dims, m], 1);
    if dims <= FEW_DIMS || dims > LONGEST_SPAN || plan.splits > 1 {
        drop(out);
        return add_up(a, &b.transpose(0, 1)?, Term::SquaredDifference, &Epilogue::store(dtype));
    }
    measure(&Points::new(a)?, &Points::new(b)?, plan.tile, Keep::All, &out).map(|()| out)
}

/// The rows of a matrix, with their squared lengths if estimates are worth making.
pub(super) struct Points {
    pub rows: RawTensor,
    norms: Option<RawTensor>,
}

impl Points {
    pub fn new(rows: &RawTensor) -> Result<Self> {
        let norms = || Source::mapped(&[rows], sum_type(rows.dtype()), |x| x[0].square())?.reduce(Reducer::Sum, 1);
        Ok(Self { rows: rows.clone(), norms: (rows.shape()[1] > FEW_DIMS).then(norms).transpose()? })
    }

    pub fn slice(&self, start: usize, end: usize) -> Result<Self> {
        let slice = |tensor: &RawTensor| tensor.slice(0, start, end, 1);
        Ok(Self { rows: slice(&self.rows)?, norms: self.norms.as_ref().map(slice).transpose()? })
    }
}

/// What is stored of a row's distances.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub(super) enum Keep {
    All,
    /// The least that is not NaN, of each group of so many neighbours: a [`group_width`].
    Minima(u32),
}

/// The neighbouring columns of a tile that lie in one subgroup.
pub(super) fn group_width(tile: Tile, points: &RawTensor) -> u32 {
    let lanes = (points.runtime().target().subgroup_size / tile.column_spacing()).clamp(1, tile.invocations[1]);
    (lanes * tile.runs(points.dtype().register().bytes())[1]).min(WIDEST_GROUP)
}

/// Fills `out`, whose rows are contiguous, and which for [`Keep::All`] is so as a whole. Neither set is empty.
pub(super) fn measure(a: &Points, b: &Points, tile: Tile, keep: Keep, out: &RawTensor) -> Result<()> {
    let (runtime, columns) = (out.runtime(), b.rows.transpose(0, 1)?);
    let factors = Factors::new(&a.rows, &columns, Plan::new(tile, columns.shape()[0], 1))?;
    let norms = a.norms.as_ref().zip(b.norms.as_ref());
    let mut dots = None;
    if let (Some((norms, _)), None) = (norms, knob("matmul_tile")) {
        let in_place = keep == Keep::All && out.dtype() == norms.dtype();
        let shape = [a.rows.shape()[0], b.rows.shape()[0]];
        let room = if in_place { out.clone() } else { out.new_uninitialized(norms.dtype(), &shape)? };
        let precision = if runtime.matmul_precision() == Precision::Fma { Precision::Fma } else { Precision::Full };
        dots = on_matrix_units(&a.rows, &columns, &room, None, precision)?.then_some(room);
    }
    let dots = dots.as_ref().map(|dots| (dots, Const(store_width(dots))));
    let output = (Out(out), out.strides()[0], Const((keep, if keep == Keep::All { store_width(out) } else { 1 })));
    let arguments = (&factors, norms, dots, output);
    let launch = Launch::new(runtime, "distances", factors.grid, arguments, |(block, norms, dots, output)| {
        let (out, row_stride, (keep, width)) = output;
        let kernel = Kernel { block, out, row_stride, keep, width };
        match norms {
            Some((a, b)) => kernel.estimate([a, b], dots),
            None => kernel.store(&kernel.block.add_up(Term::SquaredDifference), false),
        }
    });
    // SAFETY: readers and `clamped_lines` stay within the operands, their norms and their products; only rows and
    // columns that exist are stored; and `Access` and `store_width` allow only aligned vectors.
    unsafe { launch.run_unchecked() }
}

struct Kernel {
    block: Block,
    out: AnyArray,
    row_stride: Value<usize>,
    keep: Keep,
    width: u32,
}

impl Kernel {
    /// Whether a distance is estimated depends on its two points alone, so equal points get equal minima.
    fn estimate(&self, norms: [AnyArray; 2], dots: Option<(AnyArray, u32)>) {
        let (dots, lines) = self.dots(dots);
        let [a, b] = [0, 1].map(|side| lines[side].iter().map(|&line| norms[side].load(line)).collect::<Vec<_>>());
        // A bit for each distance, since the registers cannot hold the estimates and the sums of differences too.
        let mut doubts = vec![Value::from(0u32); (a.len() * b.len()).div_ceil(32)];
        let bit = |row: usize, column: usize| ((row * b.len() + column) / 32, 1u32 << ((row * b.len() + column) % 32));
        let estimates = map_sums(&dots, |row, column, dot| {
            let (scale, (word, bit)) = (a[row] + b[column], bit(row, column));
            let estimate = dot.fma(-2.0, scale);
            let trusted = estimate.gt(scale * TRUSTED_PART);
            doubts[word] = trusted.select(doubts[word], doubts[word] | bit);
            if self.keep == Keep::All { estimate } else { trusted.select(estimate, f64::NAN) }
        });
        let any_doubt = Team::workgroup().reduce(tree(&doubts, &|a, b| a | b), |a, b| a | b).ne(0);
        when(!any_doubt | (self.keep != Keep::All), || self.store(&estimates, false));
        when(any_doubt, || {
            let exact = map_sums(&self.block.add_up(Term::SquaredDifference), |row, column, sum| {
                let (word, bit) = bit(row, column);
                if self.keep == Keep::All { sum } else { (doubts[word] & bit).ne(0).select(sum, f64::NAN) }
            });
            self.store(&exact, true);
        });
    }

    /// The invocation's products, added up here or read in vectors, and the rows and columns that they are of.
    fn dots(&self, stored: Option<(AnyArray, u32)>) -> (Vec<Vec<Any>>, [Vec<Value<usize>>; 2]) {
        let block = &self.block;
        let Some((dots, width)) = stored else {
            let sums = block.add_up(Term::Product);
            return (sums, [0, 1].map(|side| block.clamped_lines(side, block.panels[side].access.extents().0)));
        };
        let width = width.min(block.runs[1]);
        let [rows, columns] = [block.clamped_lines(0, 1), block.clamped_lines(1, width)];
        let load = |&row: &Value<usize>| {
            let line = dots.skip(row * block.panels[1].lines);
            columns.iter().step_by(width as usize).flat_map(|&column| line.load_many(column, width)).collect()
        };
        (rows.iter().map(load).collect(), [rows, columns])
    }

    /// Minima may take in those that are already stored.
    fn store(&self, distances: &[Vec<Any>], merges: bool) {
        let (block, line) = (&self.block, |row: Value<usize>| self.out.skip(row * self.row_stride));
        let Keep::Minima(group) = self.keep else {
            return block.for_each_run(distances, self.width, |row, column, run| line(row).store_many(column, run));
        };
        let (run, spacing) = (block.runs[1], block.tile.column_spacing());
        debug_assert!(group == run || group / run * spacing <= subgroup::size());
        let team = Team::interleaved(group / run, spacing);
        let least = |run: &[Any]| vec![team.reduce(tree(run, &Any::min), Any::min); run.len()];
        let minima: Vec<Vec<_>> =
            distances.iter().map(|row| row.chunks(run as usize).flat_map(least).collect()).collect();
        when(team.rank().eq(0), || {
            block.for_each_run(&minima, run, |row, column, least| {
                let place = line(row).skip(column / group);
                place.store(0, if merges { least[0].min(place.load(0)) } else { least[0] });
            });
        });
    }
}

fn map_sums(sums: &[Vec<Any>], mut change: impl FnMut(usize, usize, Any) -> Any) -> Vec<Vec<Any>> {
    let rows = sums.iter().enumerate();
    rows.map(|(row, sums)| sums.iter().enumerate().map(|(column, &sum)| change(row, column, sum)).collect()).collect()
}
