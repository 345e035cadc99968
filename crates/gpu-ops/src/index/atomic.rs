//! Scattering in any order, by atomics on the destination or on its lines in workgroup memory.

use gpu_core::DType::{self, F64, I64, U32};
use gpu_core::Result;
use gpu_core::internal::{Any, CheckIndices, Const, Grid, Launch, Out, RawOperand, RawTensor, map_raw_into};
use gpu_ir::when;

use super::guard::Guard;
use super::runs::{Run, Runs, batch, dividing_width};
use super::scatter::{Job, copy_if_given, tensor_of};
use super::stage::Stage;
use super::update::{Update, mean};
use crate::Reduce;

/// The operands of the walk.
const INDEX: usize = 0;
const SRC: usize = 1;
const OUT: usize = 2;

/// Updates `out`, whose elements start as those of `from` if that is given.
pub(super) fn scatter(job: Job<'_>, from: Option<&RawTensor>, out: &RawTensor) -> Result<()> {
    match job.update {
        Update::Assign => apply(job, from, out),
        Update::Reduce { reduce, include_self: true } => combine(job, reduce, true, from, out),
        Update::Reduce { reduce, include_self: false } => out.runtime().all_or_nothing(|| {
            apply(job.with_number(job.update.identity(out.dtype().register()), Update::Assign), from, out)?;
            combine(job, reduce, false, None, out)
        }),
    }
}

/// Combines the values with the elements, which hold the identity unless they count too.
fn combine(job: Job<'_>, reduce: Reduce, include_self: bool, from: Option<&RawTensor>, out: &RawTensor) -> Result<()> {
    if reduce != Reduce::Mean {
        return apply(Job { update: Update::with_self(reduce), ..job }, from, out);
    }
    let sums = from.unwrap_or(out).cast(out.dtype().accumulator())?;
    apply(Job { update: Update::ADD, ..job }, None, &sums)?;
    let counter = if job.index.shape()[job.dim] < u32::MAX as usize { U32 } else { I64 };
    let counts =
        RawTensor::full(out.runtime(), counter, out.shape(), Any::number(counter.register(), include_self as u32))?;
    apply(job.with_number(Any::number(counter.register(), 1), Update::ADD), None, &counts)?;
    map_raw_into(&[out], &[&sums, &counts], |v| vec![v[1].le(1).select(v[0], mean(v[0], v[1]))])
}

/// Whether the job passes over a copy of the whole destination, however few elements it changes.
pub(super) fn copies_destination(job: Job<'_>, dtype: DType) -> bool {
    job.update.reduce() == Some(Reduce::Mean) || working_type(job, dtype) != dtype
}

/// An update that includes the element, and needs no count.
fn apply(job: Job<'_>, from: Option<&RawTensor>, out: &RawTensor) -> Result<()> {
    let (start, working) = (from.unwrap_or(out), working_type(job, out.dtype()));
    let can_stage = working.register() == out.dtype().register()
        && (working.size() < 8 || out.runtime().target().workgroup_atomics64);
    if let Some(stage) = Stage::new(start, Some(out), job.index, job.dim).filter(|_| can_stage) {
        return launch(job, out, Some(stage));
    }
    if working == out.dtype() {
        copy_if_given(from, out)?;
        return launch(job, out, None);
    }
    let wider = start.cast(working)?;
    launch(job, &wider, None)?;
    out.copy_from(&wider)
}

/// The type in which values meet, so that the result is rounded once and a long sum stays accurate.
fn working_type(job: Job<'_>, dtype: DType) -> DType {
    let adds_in_f64 = job.index.runtime().target().f64_atomic_add;
    match job.update.reduce() {
        None => dtype,
        Some(Reduce::Sum) if dtype.is_float() && job.has_long_chains() && adds_in_f64 => F64,
        Some(_) => dtype.accumulator(),
    }
}

fn launch(job: Job<'_>, out: &RawTensor, stage: Option<Stage<'_>>) -> Result<()> {
    let (runtime, index, dim, src) = (out.runtime(), job.index, job.dim, tensor_of(job.src));
    let number = if let RawOperand::Number(number) = job.src { Some(number) } else { None };
    let values = src.unwrap_or(index);
    let runs = Runs::new(index.shape(), &[index.strides(), values.strides(), &out.strides().with(dim, 0)]);
    // Atomics on a tensor are fastest when neighbouring invocations have neighbouring elements.
    let runs = runs.widened(if stage.is_some() { dividing_width(index.shape()[dim], 4) } else { 1 }, &[index, values]);
    let batch = batch(runtime, if stage.is_some() { 8 / runs.width() } else { 4 });
    let workgroup = runtime.workgroup_size();
    let span = if stage.is_some() { index.shape()[dim] } else { (workgroup * batch) as usize };
    let grid = Grid { groups: index.len().div_ceil(span), size: workgroup };
    let destination = (Out(out), out.strides()[dim], out.shape()[dim], stage);
    let arguments = (&runs, span, Const((batch, job.update)), index, (src, number), destination, CheckIndices(job.op));
    let launch = Launch::new(runtime, "scatter", grid, arguments, |(runner, span, plan, index, src, to, checker)| {
        let ((batch, update), (src, number), (out, step, size, line)) = (plan, src, to);
        let guard = Guard::new(index, size);
        let load = |run: &Run<'_>| {
            let values = src.map_or_else(|| Vec::from_iter(number), |src| run.load(SRC, src));
            (guard.check(run.load(INDEX, index)), values)
        };
        line.iter().for_each(|line| line.read());
        runner.visit(span, batch, load, |run, (picks, values)| {
            for (pick, value) in picks.iter().zip(values.iter().cycle()) {
                let value = value.cast_to(out.ty());
                when(pick.valid, || match &line {
                    Some(line) => update.apply_atomically(line.at(pick.place), value),
                    None => update.apply_in_tensor(out.skip(run.offset(OUT, 0) + pick.place * step), value),
                });
            }
        });
        guard.report(checker);
        line.iter().for_each(|line| line.write());
    });
    // SAFETY: the walk stays within `index`, `src` and `out`, only valid picks are followed, and the runs are as wide
    // as `index` and `src` allow.
    unsafe { launch.run_unchecked() }
}
