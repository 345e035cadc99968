//! Running sums and products.

mod look_back;
mod rule;
mod step;
mod typed;

use gpu_core::internal::{AnyArray, Const, Launch, Out, RawTensor};
use gpu_core::{DType, Result, Value};

pub(crate) use self::rule::products_of_others;
use self::step::{Plan, ScannedStep};
pub use self::typed::Scans;
use crate::collective::StateVar;
use crate::lines::{Lines, elements_in_registers};
use crate::reduce::{Over, Pass, Reads, Reducer, total_dtype};
use crate::registry::Op;
use crate::types::ALL;

/// One workgroup takes so many steps in the time of a look-back's two launches.
const FEW_STEPS: usize = 3;

pub(crate) const OPS: &[Op] = &[
    Op::new(
        "cumsum(x; dim, [exclusive])",
        ALL,
        "Running sums along a dim, each without its own element if `exclusive`; of integers and bool, as i64.",
        |call| {
            let exclusive = call.optional_parameter("exclusive")?.unwrap_or(false);
            Ok(vec![running_totals(call.input("x")?, call.parameter("dim")?, exclusive)?])
        },
    ),
    Op::new("cumprod(x; dim)", ALL, "Running products along a dim; of integers and bool, as i64.", |call| {
        Ok(vec![cumprod(call.input("x")?, call.parameter("dim")?)?])
    }),
];

/// Running sums in a new contiguous tensor of the same type and shape. Integers wrap.
pub(crate) fn cumsum(x: &RawTensor, dim: isize, exclusive: bool) -> Result<RawTensor> {
    scan(x, dim, Reducer::sum_of(x.dtype().register()), x.dtype(), exclusive)
}

/// As [`cumsum`], in `i64` unless they are of floats.
fn running_totals(x: &RawTensor, dim: isize, exclusive: bool) -> Result<RawTensor> {
    scan(x, dim, Reducer::sum_of(x.dtype().register()), total_dtype(x.dtype()), exclusive)
}

fn cumprod(x: &RawTensor, dim: isize) -> Result<RawTensor> {
    scan(x, dim, Reducer::Prod, total_dtype(x.dtype()), false)
}

fn scan(x: &RawTensor, dim: isize, reducer: Reducer, dtype: DType, exclusive: bool) -> Result<RawTensor> {
    let dims = Over::from(dim).resolve(x.rank())?;
    let out = x.new_uninitialized(dtype, x.shape())?;
    if !x.is_empty() {
        run(Plan { reducer, ty: dtype.register(), exclusive, of_states: false }, &[&x.detach()], &[&out], &dims)?;
    }
    Ok(if x.is_tracked() { rule::tracked(x, out, dims.first().copied(), reducer, exclusive) } else { out })
}

fn run(plan: Plan, inputs: &[&RawTensor], outputs: &[&RawTensor], dims: &[usize]) -> Result<()> {
    let (x, out, Plan { reducer, .. }) = (inputs[0], outputs[0], plan);
    let (runtime, dtype) = (x.runtime(), out.dtype());
    let states = if runtime.target().has_few_registers() { 2 } else { 4 };
    let elements = if plan.in_stretch().identity().len() == 1 { elements_in_registers(out) } else { states };
    let lines = Lines::new(&[inputs, outputs].concat(), dims, reducer.workgroup_size(runtime, dtype), elements);
    let lines = lines.cut_for(runtime.info().compute_units);
    let is_slow_whole =
        lines.chunks() > 1 || lines.steps() > FEW_STEPS && lines.are_few_for(runtime.info().compute_units);
    let may_look_back = is_slow_whole && reducer.is_sum() && !plan.of_states;
    if let Some(rows) = may_look_back.then(|| look_back::rows(x, out, dims)).flatten() {
        return look_back::scan(&rows, x, out, plan);
    }
    if lines.chunks() == 1 {
        return scan_chunks(plan, &lines, (inputs, outputs), &[]);
    }
    let reads = if plan.of_states { Reads::States } else { Reads::Elements(None) };
    let totals = Pass { reducer, inputs, reads, dtype }.run(&lines, None)?;
    let carries: Vec<_> =
        totals.iter().map(|part| part.new_uninitialized(part.dtype(), part.shape())).collect::<Result<_>>()?;
    let (totals, carries) = (Vec::from_iter(&totals), Vec::from_iter(&carries));
    run(Plan { exclusive: true, of_states: true, ..plan }, &totals, &carries, dims)?;
    scan_chunks(plan, &lines, (inputs, outputs), &carries)
}

/// Scans each chunk step by step, starting from its state in `carries` if there are any.
fn scan_chunks(
    plan: Plan,
    lines: &Lines,
    (inputs, outputs): (&[&RawTensor], &[&RawTensor]),
    carries: &[&RawTensor],
) -> Result<()> {
    let carries = (!carries.is_empty()).then(|| (carries, lines.slots()));
    let arguments = (lines, inputs, outputs.iter().copied().map(Out).collect::<Vec<_>>(), carries, Const(plan));
    let launch =
        Launch::new(inputs[0].runtime(), "scan", lines.grid(), arguments, |(tile, inputs, outputs, carries, plan)| {
            let state_at = |parts: &[AnyArray], slot: Value<usize>| parts.iter().map(|part| part.load(slot)).collect();
            let carries = StateVar::new(match carries {
                Some((parts, slots)) => tile.slots(&slots).into_iter().map(|slot| state_at(&parts, slot)).collect(),
                None => vec![plan.identity(); tile.lines()],
            });
            tile.for_each_step(|step| {
                let (scanned, before) = (ScannedStep::load(plan, &tile, &inputs, step), carries.get());
                scanned.store(&tile, &outputs, before.clone());
                carries.set(plan.merge_lines(before, scanned.totals));
            });
        });
    // SAFETY: a tile stays within the operands of its lines, and `carries` have the shape of their chunks.
    unsafe { launch.run_unchecked() }
}
