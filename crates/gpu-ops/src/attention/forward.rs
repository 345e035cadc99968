//! The forward kernel. Each row keeps a peak near its highest score so far, and rescales its sums when that rises.

use gpu_core::Result;
use gpu_core::internal::{Any, AnyArray, Launch, Out, RawTensor};
use gpu_ir::internal::{Dyn, Type};
use gpu_ir::{Value, Var, barrier, break_if, repeat, subgroup, when};

use super::operand::new_like;
use super::plan::Pass;
use super::problem::Problem;
use super::scores::{Scorer, Scoring};
use super::sweep::{Sweep, Team};
use crate::collective::tree;

/// On tensor cores a row's peak rises only by more than this, so that few blocks rescale the sums. The powers stay within f16.
const SLACK: f64 = 4.0;
/// So far above a row's scores, its peak makes the powers sum to less than 1, and no sum of values overflows.
const LIFT: f64 = 32.0;

/// For each query, its peak, and 1 over the sum of the powers below that. As one logarithm, a large score
/// would swallow the sum.
pub(super) type Statistics = [RawTensor; 2];

pub(super) fn new_statistics(q: &RawTensor) -> Result<Statistics> {
    let new = || q.new_uninitialized(q.dtype().accumulator(), &q.shape()[..3]);
    Ok([new()?, new()?])
}

pub(super) fn attention(problem: &Problem, statistics: Option<&Statistics>) -> Result<RawTensor> {
    let results = [new_like(&problem.q, problem.v.shape()[3])?];
    let sweep = Sweep::new(problem, Pass::Forward, None, &results)?;
    let arguments = (&sweep, Scoring(problem), statistics.map(|[peaks, shares]| (Out(peaks), Out(shares))));
    // SAFETY: a sweep stays within its operands, and the statistics have an element for each query.
    unsafe { Launch::new(problem.q.runtime(), "attention", sweep.grid(), arguments, kernel).run_unchecked()? };
    Ok(results[0].clone())
}

fn kernel((team, scorer, statistics): (Team, Scorer, Option<(AnyArray, AnyArray)>)) {
    let (engine, subgroups) = (team.plan.engine, team.plan.subgroups);
    if !team.plan.may_overflow {
        _ = attend(&team, &scorer, statistics, 0.into());
        return;
    }
    // The workgroup goes round a second time if any of its rows has a result that is not finite.
    let (lifted, is_last) = (Var::new(0u32), Var::new(false));
    repeat(|| {
        let (overflowed, votes) = attend(&team.anew(is_last.get()), &scorer, statistics, lifted.get());
        break_if(is_last.get());
        let vote = subgroup::any(overflowed.ne(0));
        barrier();
        let [no, yes] = [0, 1].map(|number| Any::number(votes.ty(), number));
        when(subgroup::lane().eq(0), || votes.store(subgroup::id(), vote.select(yes, no)));
        barrier();
        let again = tree(&Vec::from_iter((0..subgroups).map(|voter| votes.load(voter).ne(0))), &|a, b| a | b);
        // The vote tells the compiler that the lanes agree.
        break_if(!subgroup::any(again));
        barrier();
        lifted.set(engine.across_row(overflowed.erase(), |a, b| a | b).assume::<u32>());
        is_last.set(true);
    });
}

/// `lifted` has a bit for each of the lane's rows whose peak is to be [`LIFT`] higher. The result has one for each that
/// stored something that is not finite, and the memory of the tiles: the best plans leave no room beside them.
fn attend(
    team: &Team,
    scorer: &Scorer,
    statistics: Option<(AnyArray, AnyArray)>,
    lifted: Value<u32>,
) -> (Value<u32>, AnyArray) {
    let (engine, ty) = (team.plan.engine, scorer.ty());
    let for_each_row = |start: f64| Vec::from_iter(team.rows().iter().map(|_| Var::<Dyn>::new(Any::number(ty, start))));
    // A finite peak keeps a row that has seen no key from giving NaN. Each lane totals its own columns.
    let (peaks, totals) = (for_each_row(if ty == Type::F32 { f32::MIN.into() } else { f64::MIN }), for_each_row(0.0));
    let slack = if engine.is_native() && !engine.splits() && ty == Type::F32 { SLACK } else { 0.0 };
    let memory = team.run(&[], |step| {
        let scores = scorer.scores(team, step);
        let raised = |(row, (old, highest)): (usize, (&Var<Dyn>, Any))| {
            let new = (lifted & (1u32 << row)).ne(0).select(highest + LIFT, highest);
            (new - old.get()).gt(slack).select(new, old.get())
        };
        let new_peaks: Vec<_> = peaks.iter().zip(scores.reduce_rows(|a, b| a.max(b))).enumerate().map(raised).collect();
        let rises =
            peaks.iter().zip(&new_peaks).fold(Value::from(false), |rises, (old, new)| rises | new.gt(old.get()));
        let shrinks: Vec<_> = peaks.iter().zip(&new_peaks).map(|(old, &new)| scorer.power(old.get() - new)).collect();
        let powers = scores.map(|score, row, _| scorer.power(score - new_peaks[row]));
        for (row, powers) in powers.values().iter().enumerate() {
            let sum = powers[1..].iter().fold(powers[0], |sum, &power| sum + power);
            totals[row].update(|total| total.fma(shrinks[row], sum));
            peaks[row].set(new_peaks[row]);
        }
        when(if slack > 0.0 { subgroup::any(rises) } else { true.into() }, || team.sums[0].scale_rows(&shrinks));
        vec![powers]
    });

    let share = |total: Any| total.eq(0).select(total, total.reciprocal());
    let shares: Vec<_> = totals.iter().map(|total| share(engine.across_row(total.get(), |a, b| a + b))).collect();
    let results = team.store(0, |sum, row| sum * shares[row]);
    if let Some((all_peaks, all_shares)) = statistics {
        let (start, is_first) =
            (team.start_of_notes(), team.slice.eq(0) & engine.own_columns(team.plan.block)[0].eq(0));
        for ((row, peak), share) in team.rows().into_iter().zip(peaks).zip(shares) {
            when(is_first & row.lt(team.lengths()[0]), || {
                all_peaks.store(start + row, peak.get());
                all_shares.store(start + row, share);
            });
        }
    }
    let flag = |(row, results): (usize, &Vec<Any>)| {
        results.iter().fold(Any::number(ty, 0), |zero, result| result.fma(0, zero)).is_nan().cast::<u32>() << row as u32
    };
    (tree(&Vec::from_iter(results.values().iter().enumerate().map(flag)), &|a, b| a | b), memory)
}
