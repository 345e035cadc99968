//! Scattering in any order, by atomics on the destination or on its lines in workgroup memory.

use gpu_core::DType::{self, F16, F64};
use gpu_core::internal::{
    Any, CheckIndices, Const, Grid, IndexChecker, Launch, Out, RawOperand, RawTensor, map_raw_into,
};
use gpu_core::{Result, Target};
use gpu_ir::{Value, Var, for_range, when};

use super::bands::{CACHE_LINE, bands};
use super::guard::{Guard, Pick};
use super::job::{Job, copy_if_given, tensor_of};
use super::runs::{Run, Runs, batch, dividing_width};
use super::stage::Stage;
use super::sums::{add_or_set_aside, add_together, is_huge, keep_residual, with_residual};
use super::update::Update;
use crate::Reduce;

/// The operands of the walk.
const INDEX: usize = 0;
const SRC: usize = 1;
const OUT: usize = 2;

/// In f32, the most values that can be added one after another within the tolerance, whatever they are.
const SHORT_CHAIN: usize = 256;

/// Updates `out`, whose elements start as those of `from` if that is given. The update is a sum, or its state is
/// one value.
pub(super) fn scatter(job: Job<'_>, from: Option<&RawTensor>, out: &RawTensor) -> Result<()> {
    match job.update {
        Update::Reduce { reduce: Reduce::Sum, .. } if job.onto_zeros => {
            apply(Job { update: Update::ADD, ..job }, from, out)
        }
        Update::Reduce { reduce, include_self: false } => out.runtime().all_or_nothing(|| {
            apply(job.with_number(job.update.identity(out.dtype().register())[0], Update::Assign), from, out)?;
            apply(Job { update: Update::with_self(reduce), ..job }, None, out)
        }),
        _ => apply(job, from, out),
    }
}

/// Whether the job passes over a copy of the whole destination, however few elements it changes.
pub(super) fn copies_destination(job: Job<'_>, dtype: DType) -> bool {
    working_type(job, dtype) != dtype || keeps_residuals(job, dtype)
}

/// An update that includes the element.
fn apply(job: Job<'_>, from: Option<&RawTensor>, out: &RawTensor) -> Result<()> {
    let (start, working) = (from.unwrap_or(out), working_type(job, out.dtype()));
    let keeps_residuals = keeps_residuals(job, out.dtype());
    // Intel's GPUs, which have the few registers, take a lock for each 64-bit atomic in workgroup memory.
    let has_atomics = |target: &Target| working.size() < 8 || target.workgroup_atomics64 && !target.has_few_registers();
    let can_stage = working.register() == out.dtype().register() && has_atomics(out.runtime().target());
    if let Some(stage) = Stage::new(start, Some(out), job.index, job.dim, keeps_residuals).filter(|_| can_stage) {
        return launch(job, out, None, Some(stage));
    }
    // A copy of a band has no gaps, and so needs no whole lines of the cache.
    let least_bytes = if copies_destination(job, out.dtype()) { 0 } else { CACHE_LINE };
    if let Some(mut bands) = bands(out, (job.index, job.dim), working.size() << u8::from(keeps_residuals), least_bytes)
    {
        return out.runtime().all_or_nothing(|| {
            bands.try_for_each(|band| {
                let (src, from) =
                    (tensor_of(job.src).map(|src| band.of(src)).transpose()?, from.map(|from| band.of(from)));
                let job =
                    Job { index: &band.of(job.index)?, src: src.as_ref().map_or(job.src, RawOperand::Tensor), ..job };
                apply(job, from.transpose()?.as_ref(), &band.of(out)?)
            })
        });
    }
    if keeps_residuals {
        let (sums, residuals) = (start.copy()?, RawTensor::zeros(out.runtime(), working, out.shape())?);
        launch(job, &sums, Some(&residuals), None)?;
        return map_raw_into(&[out], &[&sums, &residuals], |parts| vec![with_residual(parts[0], parts[1])]);
    }
    if working == out.dtype() {
        copy_if_given(from, out)?;
        return launch(job, out, None, None);
    }
    let wider = if job.onto_zeros && job.update == Update::ADD {
        RawTensor::zeros(out.runtime(), working, out.shape())?
    } else {
        start.cast(working)?
    };
    launch(job, &wider, None, None)?;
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

/// Whether a sum is made in its own type, and may be long enough that what it rounds away has to be added up too.
fn keeps_residuals(job: Job<'_>, dtype: DType) -> bool {
    let is_long = if dtype == F64 { job.has_long_chains() } else { job.index.shape()[job.dim] > SHORT_CHAIN };
    job.update.reduce() == Some(Reduce::Sum) && dtype.is_float() && working_type(job, dtype) == dtype && is_long
}

/// `residuals` has the strides of `out`.
fn launch(job: Job<'_>, out: &RawTensor, residuals: Option<&RawTensor>, stage: Option<Stage<'_>>) -> Result<()> {
    let (runtime, index, dim, src) = (out.runtime(), job.index, job.dim, tensor_of(job.src));
    let number = if let RawOperand::Number(number) = job.src { Some(number) } else { None };
    let values = src.unwrap_or(index);
    let runs = Runs::new(index.shape(), &[index.strides(), values.strides(), &out.strides().with(dim, 0)]);
    let may_overflow = |src: &RawTensor| {
        src.dtype().is_float() && src.dtype() != F16 && src.dtype().register() == out.dtype().register()
    };
    let is_sum = job.update.reduce() == Some(Reduce::Sum);
    let minds_huge = is_sum && src.is_some_and(may_overflow);
    let joins = is_sum && !minds_huge && residuals.is_none() && stage.is_none() && runs.repeats(OUT);
    // Otherwise atomics on a tensor are fastest when neighbouring invocations have neighbouring elements.
    let width = if stage.is_some() || joins { dividing_width(index.shape()[dim], 4) } else { 1 };
    let runs = runs.widened(width, &[index, values]);
    let batch = batch(runtime, if stage.is_some() { 8 } else { 4 } / runs.width());
    // Workgroup memory holds few long lines, which then need large workgroups to fill a compute unit.
    let is_long =
        stage.is_some() && out.shape()[dim].min(index.shape()[dim]) >= 4096 && runtime.target().registers > 128;
    let workgroup = (runtime.workgroup_size() << u8::from(is_long)).min(runtime.target().max_workgroup_size);
    let span = if stage.is_some() { index.shape()[dim] } else { (workgroup * batch * runs.width()) as usize };
    let grid = Grid { groups: index.len().div_ceil(span), size: workgroup };
    let destination = (Out(out), residuals.map(Out), out.strides()[dim], out.shape()[dim], stage);
    let (plan, along) =
        (Const((batch, job.update, minds_huge, joins)), (index.shape()[dim], index.shape().contiguous_strides()[dim]));
    let arguments = (&runs, (span, along), plan, index, (src, number), destination, CheckIndices(job.op));
    let launch = Launch::new(runtime, "scatter", grid, arguments, |(runner, sizes, plan, index, src, to, checker)| {
        let ((span, (length, spacing)), (batch, update, minds_huge, joins)) = (sizes, plan);
        let ((src, number), (out, residuals, step, size, line)) = (src, to);
        let (guard, met_huge) = (Guard::new(index, size), Var::<bool>::new(false));
        let load = |run: &Run<'_>| {
            let values = src.map_or_else(|| Vec::from_iter(number), |src| run.load(SRC, src));
            (guard.check(run.load(INDEX, index)), values)
        };
        let element_and_residual = |run: &Run<'_>, place: Value<usize>| {
            let offset = run.offset(OUT, 0) + place * step;
            match &line {
                Some(line) => (line.at(place), line.residuals().map(|all| all.skip(offset))),
                None => (out.skip(offset), residuals.map(|all| all.skip(offset))),
            }
        };
        line.iter().for_each(|line| line.read());
        runner.visit(span, batch, load, |run, (picks, values)| {
            let mut terms: Vec<_> =
                picks.into_iter().zip(values.iter().map(|value| value.cast_to(out.ty())).cycle()).collect();
            if joins {
                join_neighbours(&mut terms);
            }
            for (pick, value) in terms {
                let waits = if minds_huge { is_huge(value) } else { false.into() };
                met_huge.update(|met| met | waits);
                when(pick.valid & !waits, || {
                    let (element, residual) = element_and_residual(run, pick.place);
                    match line {
                        Some(_) => keep_residual(residual, update.apply_atomically(element, value), value),
                        None => update.apply_in_tensor(element, residual, value),
                    }
                });
            }
        });
        // Huge values are rare, so their code stays out of the unrolled loop above.
        if let Some(src) = src.filter(|_| minds_huge) {
            let read = |run: &Run<'_>| (src.load(run.offset(SRC, 0)), index.load(run.offset(INDEX, 0)));
            let add_if_huge = |position: Value<usize>| {
                let run = runner.at(position);
                let (value, place) = read(&run);
                when(is_huge(value) & IndexChecker::is_valid(place, size), || {
                    match element_and_residual(&run, place.cast()) {
                        (element, Some(residual)) if value.ty() == F64.register() => {
                            add_or_set_aside(element, residual, value)
                        }
                        (element, _) => {
                            let own = position / spacing % length;
                            add_together(element, (own, value), length, |number| {
                                let (other, its_place) = read(&runner.at(position - own * spacing + number * spacing));
                                (other, its_place.eq(place))
                            });
                        }
                    }
                });
            };
            let each = |run: &Run<'_>, ()| for_range(run.position, run.position + runner.width(), 1, add_if_huge);
            when(met_huge.get(), || runner.visit(span, 1, |_| (), each));
        }
        guard.report(checker);
        line.iter().for_each(|line| line.write());
    });
    // SAFETY: the walk stays within `index`, `src`, `out` and `residuals`, only valid picks are followed, and the runs are as wide
    // as `index` and `src` allow.
    unsafe { launch.run_unchecked() }
}

/// Passes each term on to the next if that has the same place, so that sorted indices need few atomics.
fn join_neighbours(terms: &mut [(Pick, Any)]) {
    for at in 1..terms.len() {
        let ((earlier, term), (later, own)) = (terms[at - 1], terms[at]);
        let joins = earlier.valid & later.valid & earlier.place.eq(later.place);
        (terms[at - 1].0.valid, terms[at].1) = (earlier.valid & !joins, joins.select(term + own, own));
    }
}
