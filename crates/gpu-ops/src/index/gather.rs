//! Reading the elements that indices name.

use gpu_core::internal::{Any, AnyArray, CheckIndices, Const, Dims, Grid, Launch, Out, RawOperand, RawTensor, Saved};
use gpu_core::{DType, Result, require};
use gpu_ir::Value;

use super::bands::{CACHE_LINE, bands};
use super::guard::{Guard, Pick};
use super::runs::{Run, Runs, aligned_width, batch, dividing_width, full_width};
use super::shapes::{at_least_1d, covered, spread};
use super::stage::{Line, Stage};
use super::{Scatter, Update};
use crate::types::{INDICES, require_type};

/// The operands of the walk.
const OUT: usize = 0;
const INDEX: usize = 1;
const X: usize = 2;

/// `out[i][j] = x[i][index[i][j]]` for `dim` 1, in a new tensor of the shape of `index`.
pub(crate) fn gather(x: &RawTensor, dim: isize, index: &RawTensor) -> Result<RawTensor> {
    let x = at_least_1d(x)?;
    read("gather", &x, x.dim(dim)?, &at_least_1d(index)?)?.reshape(index.shape())
}

/// The slices of `x` along `dim` that a list names, in a new tensor.
pub(crate) fn index_select(x: &RawTensor, dim: isize, index: &RawTensor) -> Result<RawTensor> {
    select_slices("index_select", x, dim, index)
}

/// The rows of a matrix that `index` names, in its shape and with one more dim.
pub(crate) fn embedding(weight: &RawTensor, index: &RawTensor) -> Result<RawTensor> {
    require!(weight.rank() == 2, "`weight` has shape {:?}, and must be [count, width]", weight.shape());
    let shape = Dims::shape(&[&index.shape()[..], &weight.shape()[1..]].concat())?;
    select_slices("embedding", weight, 0, &index.flatten()?)?.reshape(&shape)
}

/// [`index_select`], which reports a bad index under the name `op`.
pub(super) fn select_slices(op: &'static str, x: &RawTensor, dim: isize, index: &RawTensor) -> Result<RawTensor> {
    let slices = at_least_1d(x)?;
    let dim = slices.dim(dim)?;
    let out = read(op, &slices, dim, &spread(index, slices.shape(), dim)?)?;
    if out.is_empty() {
        report_bad(op, index, slices.shape()[dim], &out)?;
    }
    if x.rank() == 0 && out.len() == 1 { out.reshape(&[]) } else { Ok(out) }
}

/// Checks a list of indices into empty slices, which no other kernel will look at, for the empty result `out`.
pub(super) fn report_bad(op: &'static str, index: &RawTensor, size: usize, out: &RawTensor) -> Result<()> {
    let stand_in = RawTensor::zeros(index.runtime(), DType::U32, &[])?.expand(&[size])?;
    out.detach().inherit_faults(&read(op, &stand_in, 0, &at_least_1d(index)?)?)
}

/// A gather from a tensor that has a dim, which reports a bad index under the name `op`.
pub(super) fn read(op: &'static str, x: &RawTensor, dim: usize, index: &RawTensor) -> Result<RawTensor> {
    if x.is_tracked() {
        let (shape, saved) = (*x.shape(), Saved::new(index));
        return Ok(x.linear_op(op, read(op, &x.detach(), dim, index)?, move |grad| {
            let (index, src) = (saved.get()?, RawOperand::Tensor(grad));
            Scatter { op, dim: dim as isize, index, src, update: Update::ADD }.onto_zeros(grad.dtype(), &shape)
        }));
    }
    require_type("index", index, INDICES)?;
    index.require_on(x.runtime())?;
    if index.is_empty() {
        return x.new_uninitialized(x.dtype(), index.shape());
    }
    let size = x.shape()[dim];
    let mut x = covered("x", x, index, Some(dim))?;
    if size == 0 {
        // A bad index reads place 0, and drops what it finds.
        x = x.new_uninitialized(x.dtype(), &x.shape().with(dim, 1))?;
    }
    let out = x.new_uninitialized(x.dtype(), index.shape())?;
    match bands(&x, (index, dim), x.dtype().size(), CACHE_LINE) {
        Some(mut bands) => {
            bands.try_for_each(|band| read_into(&band.of(&out)?, op, &band.of(&x)?, (dim, size), &band.of(index)?))?
        }
        None => read_into(&out, op, &x, (dim, size), index)?,
    }
    Ok(out)
}

/// `x` has the shape of `index`, but along `dim`, where it has at least `size` places and one.
fn read_into(
    out: &RawTensor,
    op: &'static str,
    x: &RawTensor,
    (dim, size): (usize, usize),
    index: &RawTensor,
) -> Result<()> {
    let runtime = x.runtime();
    let (stage, step) = (Stage::new(x, None, index, dim, false), x.strides()[dim]);
    let runs = Runs::new(index.shape(), &[out.strides(), index.strides(), &x.strides().with(dim, 0)]);
    let whole_runs = stage.is_none() && runs.repeats(INDEX);
    let runs = match &stage {
        Some(_) => runs.widened(dividing_width(index.shape()[dim], 4), &[out, index]),
        None if whole_runs => runs.widened(aligned_width(x, &[step], full_width(x)), &[out, index, x]),
        None => runs.widened(4, &[out, index]),
    };
    let batch = batch(runtime, (8 / runs.width()).max(2));
    let workgroup = runtime.workgroup_size();
    let span = if stage.is_some() { index.shape()[dim] } else { (workgroup * batch * runs.width()) as usize };
    let grid = Grid { groups: out.len().div_ceil(span), size: workgroup };
    let plan = Const((batch, whole_runs));
    let arguments = (&runs, span, plan, x, (step, size), stage, index, Out(out), CheckIndices(op));
    let launch =
        Launch::new(runtime, op, grid, arguments, |(runner, span, plan, x, along, line, index, out, checker)| {
            let ((batch, whole_runs), (step, size)) = (plan, along);
            let source = match &line {
                Some(line) => {
                    line.read();
                    Source::Line(line)
                }
                None if whole_runs => Source::Runs(x, step),
                None => Source::Elements(x, step),
            };
            let guard = Guard::new(index, size);
            let load = |run: &Run<'_>| {
                let picks = guard.check(run.load_distinct(INDEX, index));
                source.load(run, &picks, runner.width())
            };
            runner.visit(span, batch, load, |run, values| run.store(OUT, out.streaming(), &values));
            guard.report(checker);
        });
    // SAFETY: the walk stays within `out`, `index` and the corner of `x`, a pick's place is within `x` along `dim`, and
    // the runs are as wide as the tensors that are accessed by vectors allow.
    unsafe { launch.run_unchecked() }
}

/// Where the elements are read. A tensor comes with its stride along the indexed dim.
enum Source<'a> {
    /// A line in workgroup memory.
    Line(&'a Line),
    /// A tensor in which one index names a whole run.
    Runs(AnyArray, Value<usize>),
    Elements(AnyArray, Value<usize>),
}

impl Source<'_> {
    fn load(&self, run: &Run<'_>, picks: &[Pick], width: u32) -> Vec<Any> {
        let each = || (0..width).zip(picks.iter().cycle());
        let values = match *self {
            Self::Line(line) => each().map(|(_, pick)| line.at(pick.place).load(0)).collect(),
            Self::Runs(x, step) => run.load(X, x.skip(picks[0].place * step)),
            Self::Elements(x, step) => {
                each().map(|(element, pick)| x.load(run.offset(X, element) + pick.place * step)).collect()
            }
        };
        let kept = |(value, (_, pick)): (Any, (u32, &Pick))| pick.valid.select(value, 0);
        values.into_iter().zip(each()).map(kept).collect()
    }
}
