//! Choosing how a batch of products is computed: by a reduction, by the backend, on tensor cores, or by tiles
//! of plain multiply-adds.

use gpu_core::internal::{Any, Const, Launch, Out, Product, RawTensor, Walk, knob};
use gpu_core::{DType, MAX_RANK, Precision, Result};

use super::block::{Factors, Term, store_width};
use super::overflow::Suspects;
use super::parts::Parts;
use super::tile::Plan;
use super::{Epilogue, cores, hopper, split_matrix, sum_type};
use crate::reduce::{Source, sums_of_products};

/// The most terms that are added one after another, which bounds the growth of their rounding errors.
pub(super) const LONGEST_SPAN: usize = 4096;
/// The span that a longer sum is cut into, while its partial sums fit.
const SHORT_SPAN: usize = 1024;
/// Bytes of partial sums, beyond which the spans are added in several launches.
const PARTIAL_SUM_BYTES: usize = 64 << 20;
/// A matrix of at most so many elements would leave nearly all of a tile idle.
const TINY: usize = 32;
/// The most products that one batch is handed to the backend as.
const MOST_OFFERS: usize = 64;

/// `[.., m, k]` by `[.., k, n]`, with the same batch dims. The epilogue's inputs have the result's shape.
pub(super) fn multiply(a: &RawTensor, b: &RawTensor, epilogue: &Epilogue) -> Result<RawTensor> {
    let ((batch, [m, k]), (_, [_, n])) = (split_matrix(a.shape()), split_matrix(b.shape()));
    let (shape, sum_type) = ([batch, &[m, n]].concat(), sum_type(a.dtype()));
    if a.is_empty() || b.is_empty() {
        return epilogue.apply(RawTensor::zeros(a.runtime(), sum_type, &shape)?);
    }
    let fused = epilogue.closure().map(|_| epilogue);
    if knob("matmul_tile").is_none() {
        let is_thin = (m == 1 || n == 1 || m * n <= TINY) && a.rank() < MAX_RANK;
        // A CPU's reductions are slower than its memory. Its products would first copy 16-bit operands.
        let suits_host = a.runtime().target().lockstep && a.dtype() == sum_type && m * n > TINY && k > TINY;
        if !is_thin || suits_host {
            let out = a.new_uninitialized(epilogue.dtype, &shape)?;
            if on_matrix_units(a, b, &out, fused, a.runtime().matmul_precision())? {
                return Ok(out);
            }
        }
        if is_thin {
            let unfinished = if fused.is_some() { sum_type } else { epilogue.dtype };
            let each_term = [batch, &[m, k, n]].concat();
            let (a, b) = (a.unsqueeze(-1)?.expand(&each_term)?, b.unsqueeze(-3)?.expand(&each_term)?);
            return epilogue.apply(sums_of_products([&a, &b], batch.len() + 1, unfinished)?.reshape(&shape)?);
        }
    }
    add_up(a, b, Term::Product, epilogue)
}

/// The sums of any term, by the portable kernel. No operand is empty.
pub(super) fn add_up(a: &RawTensor, b: &RawTensor, term: Term, epilogue: &Epilogue) -> Result<RawTensor> {
    let ((batch, [m, k]), (_, [_, n])) = (split_matrix(a.shape()), split_matrix(b.shape()));
    let (shape, sum_type) = ([batch, &[m, n]].concat(), sum_type(a.dtype()));
    let stretch = knob("matmul_stretch").unwrap_or(affordable_splits(&shape, sum_type) * LONGEST_SPAN);
    if k <= stretch {
        return by_tiles(a, b, term, epilogue);
    }
    let part = |start: usize, step: &Epilogue| {
        let end = k.min(start + stretch);
        by_tiles(&a.slice(-1, start, end, 1)?, &b.slice(-2, start, end, 1)?, term, step)
    };
    let sums = (stretch..k).step_by(stretch).try_fold(part(0, &Epilogue::store(sum_type))?, |sums, start| {
        part(start, &Epilogue::new(sum_type, &[&sums], sum_type, |sum, earlier| sum + earlier[0])?)
    })?;
    finish(Parts { factors: [a, b], span: k, sums: &sums }, &shape, term, epilogue)
}

fn finish(parts: Parts<'_>, shape: &[usize], term: Term, epilogue: &Epilogue) -> Result<RawTensor> {
    match term {
        Term::Product => {
            let out = parts.sums.new_uninitialized(epilogue.dtype, shape)?;
            parts.add_into(&out, epilogue, parts.sums.dtype()).map(|()| out)
        }
        // Squares overflow only where their sum does.
        Term::SquaredDifference => {
            let (len, all) = (shape.iter().product(), parts.sums.len());
            epilogue.apply(Source::from(&parts.sums.reshape(&[all / len, len])?).sum(0)?.reshape(shape)?)
        }
    }
}

fn affordable_splits(shape: &[usize], sum_type: DType) -> usize {
    (PARTIAL_SUM_BYTES / (shape.iter().product::<usize>() * sum_type.size())).max(1)
}

/// Lets the backend or the tensor cores fill a contiguous `out`, and tells whether they did. The epilogue has a closure.
pub(super) fn on_matrix_units(
    a: &RawTensor,
    b: &RawTensor,
    out: &RawTensor,
    epilogue: Option<&Epilogue>,
    precision: Precision,
) -> Result<bool> {
    let ((batch, [m, k]), (_, [_, n])) = (split_matrix(a.shape()), split_matrix(b.shape()));
    let batches = Walk::new(batch, [a, b].map(|operand| split_matrix(operand.strides()).0));
    let (count, last) = (batches.count(), batches.shape().len() - 1);
    let evenly_spaced = batches.shape()[last];
    let offers = count / evenly_spaced;
    let mut others = std::iter::once(b).chain(epilogue.map_or(&[][..], Epilogue::inputs));
    if offers > MOST_OFFERS || !others.all(|other| std::sync::Arc::ptr_eq(a.runtime(), other.runtime())) {
        return Ok(false);
    }
    // Matrices of `a` that follow each other and meet the same `b` are one tall matrix.
    let stacks = batches.strides(1)[last] == 0 && batches.strides(0)[last] == m * split_matrix(a.strides()).1[0];
    let (matrices, m) = if stacks { (1, evenly_spaced * m) } else { (evenly_spaced, m) };
    let part = |tensor: &RawTensor, mut number: usize| {
        if offers == 1 {
            return Ok(tensor.clone());
        }
        let (_, matrix) = split_matrix(tensor.shape());
        let mut part = tensor.reshape(&[batches.shape(), &matrix].concat())?;
        for dim in (0..last).rev() {
            part = part.select(dim as isize, number % batches.shape()[dim])?;
            number /= batches.shape()[dim];
        }
        Ok::<_, gpu_core::Error>(part)
    };
    for number in 0..offers {
        // An input that is not evenly spaced where the factors are is copied.
        let view = |input: &RawTensor| part(input, number)?.reshape(&[matrices, m, n]);
        let epilogue = epilogue.map(|epilogue| epilogue.viewed(view)).transpose()?;
        let (a, out) = (part(a, number)?.reshape(&[matrices, m, k])?, view(out)?);
        let b = part(b, number)?.reshape(&[evenly_spaced, k, n])?;
        let b = if matrices < evenly_spaced { b.slice(0, 0, matrices, 1)? } else { b };
        let product = Product { a: &a, b: &b, out: &out, epilogue: epilogue.as_ref(), precision };
        // SAFETY: the shapes were just made to agree, and the callers' `out` is new and of a type that fits.
        let is_taken = knob("matmul_cores").is_none() && (unsafe { product.offer()? } || hopper::multiply(&product)?);
        if !(is_taken || cores::multiply(&product)?) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn by_tiles(a: &RawTensor, b: &RawTensor, term: Term, epilogue: &Epilogue) -> Result<RawTensor> {
    let ((batch, [m, k]), (_, [_, n])) = (split_matrix(a.shape()), split_matrix(b.shape()));
    let (count, shape, sum_type) = (batch.iter().product(), [batch, &[m, n]].concat(), sum_type(a.dtype()));
    let least_splits =
        if k > LONGEST_SPAN { k.div_ceil(SHORT_SPAN).min(affordable_splits(&shape, sum_type)) } else { 1 };
    let mut plan = Plan::choose(a.runtime(), sum_type, [count, m, k, n], least_splits);
    if plan.splits == 1 && epilogue.closure().is_some() {
        plan.tile = plan.tile.lightened(a.runtime().target());
    }
    let factors = Factors::new(a, b, plan)?;
    let run = |step: &Epilogue, dtype: DType| {
        let out = a.new_uninitialized(dtype, &[plan.splits, count, m, n])?;
        let width = store_width(&out);
        let arguments = (&factors, Out(&out), step.fused(batch, width), Const((term, width)));
        let launch =
            Launch::new(a.runtime(), "matmul", factors.grid, arguments, |(block, out, step, (term, width))| {
                let sums = block.add_up(term);
                let suspects =
                    matches!(term, Term::Product).then(|| Suspects::among(&sums.concat(), block.panels[0].array));
                let (step, [m, n]) = (step.for_matrix(block.matrix), block.panels.map(|panel| panel.lines));
                let store = |row, column, run: &[Any]| {
                    let results = step.finish(run, &step.read(row, column, run.len() as u32));
                    out.store_many((block.layer * m + row) * n + column, &results);
                };
                block.for_each_run(&sums, width, store);
                suspects.inspect(|suspects| block.mend(suspects, |row, column, sum| store(row, column, &[sum])));
            });
        // SAFETY: readers stay within their operands, runs within the result, whose shape the step's inputs have, and
        // `Access`, `store_width` and `fused` allow only aligned vectors.
        unsafe { launch.run_unchecked() }.map(|()| out)
    };
    if plan.splits == 1 {
        return run(epilogue, epilogue.dtype)?.reshape(&shape);
    }
    let sums = &run(&Epilogue::store(sum_type), sum_type)?;
    finish(Parts { factors: [a, b], span: plan.span, sums }, &shape, term, epilogue)
}
