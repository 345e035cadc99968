//! The backward kernels. Each computes the weights again, and owns the rows that it writes, so no sum needs atomics.

use gpu_core::Result;
use gpu_core::internal::{Any, AnyArray, Gradients, Launch, RawTensor};
use gpu_ir::internal::Dyn;
use gpu_ir::matrix::Elements;
use gpu_ir::when;

use super::forward::Statistics;
use super::operand::{Heads, Operand, in_vectors, new_like};
use super::plan::Pass;
use super::problem::Problem;
use super::scores::{Scorer, Scoring};
use super::sweep::{Step, Sweep, Team};
use crate::reduce::{Reducer, Source};

/// By each of the problem's inputs.
pub(super) fn gradients(
    problem: &Problem,
    out: &RawTensor,
    [peaks, shares]: &Statistics,
    grad: &RawTensor,
    wanted: &[bool],
) -> Result<Gradients> {
    let (Problem { q, k, v, .. }, runtime) = (problem, problem.q.runtime());
    let (grad, wide) = (&in_vectors(&grad.detach())?, q.dtype().accumulator());
    // Each row's mean of the gradients by its weights, under those weights.
    let means = Source::mapped(&[grad, out], wide, |x| x[0] * x[1])?.reduce(Reducer::Sum, 3)?.contiguous()?;
    let (notes, scale) = ([peaks, shares, &means], Any::number(wide.register(), problem.scale));
    let like = |x: &RawTensor| new_like(x, x.shape()[3]);

    let mut gradients = vec![None; wanted.len()];
    let by_scores = wanted[3..].contains(&true).then(|| RawTensor::zeros(runtime, wide, &problem.scores_shape()));
    let by_scores = by_scores.transpose()?;
    if wanted[0] || by_scores.is_some() {
        let results = [like(q)?];
        let sweep = Sweep::new(problem, Pass::ByQueries, Some(grad), &results)?;
        let arguments = (&sweep, Scoring(problem), &notes[..], scale, by_scores.as_ref().map(Operand::output));
        // SAFETY: a sweep stays within its operands, and the notes have an element for each query.
        unsafe { Launch::new(runtime, "attention_by_queries", sweep.grid(), arguments, by_queries).run_unchecked()? };
        gradients[0] = Some(results[0].clone());
        gradients[3..].fill(by_scores);
    }
    if wanted[1] || wanted[2] {
        let results = [like(k)?, like(v)?];
        let sweep = Sweep::new(problem, Pass::ByKeys, Some(grad), &results)?;
        let arguments = (&sweep, Scoring(problem), &notes[..], scale);
        // SAFETY: as above.
        unsafe { Launch::new(runtime, "attention_by_keys", sweep.grid(), arguments, by_keys).run_unchecked()? };
        gradients[1..3].clone_from_slice(&results.map(Some));
    }
    Ok(gradients.into_iter().zip(wanted).map(|(gradient, &wanted)| gradient.filter(|_| wanted)).collect())
}

fn by_queries((team, scorer, notes, scale, all_by_scores): (Team, Scorer, Vec<AnyArray>, Any, Option<Heads>)) {
    let (start, last) = (team.start_of_notes(), team.lengths()[0] - 1);
    let own = |notes: &AnyArray| team.rows().into_iter().map(|row| notes.load(start + row.min(last))).collect();
    let notes: Vec<Vec<_>> = notes.iter().map(own).collect();
    team.run(&[], |step| {
        let (_, by_scores) = weigh(&team, &scorer, step, |note, row, _| notes[note][row]);
        if let Some(all) = all_by_scores {
            let corner = all.at(team.batch, team.head).below(team.first_row).right_of(step.first);
            when(team.slice.eq(0), || corner.store(&by_scores, false));
        }
        vec![by_scores]
    });
    team.store(0, |sum, _| sum * scale);
}

fn by_keys((team, scorer, notes, scale): (Team, Scorer, Vec<AnyArray>, Any)) {
    team.run(&notes, |step| {
        let (weights, by_scores) = weigh(&team, &scorer, step, |note, _, column| step.notes[note][column]);
        vec![by_scores, weights]
    });
    team.store(0, |sum, _| sum * scale);
    team.store(1, |sum, _| sum);
}

/// A block's weights, and the gradients by its scores. `note` gives the peak, share or mean of an element's query.
fn weigh(
    team: &Team,
    scorer: &Scorer,
    step: &Step,
    note: impl Fn(usize, usize, usize) -> Any,
) -> (Elements<Dyn>, Elements<Dyn>) {
    let weights = scorer.scores(team, step).map(|score, i, j| {
        let below_peak = score - note(0, i, j);
        // Split factors give sums that depend on which is on the left, so a score may pass its own peak.
        scorer.power(if team.plan.engine.splits() { below_peak.min(0) } else { below_peak }) * note(1, i, j)
    });
    let by_scores = step.products[1].map(|by_weight, i, j| weights.values()[i][j] * (by_weight - note(2, i, j)));
    (weights, by_scores)
}
