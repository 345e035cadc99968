//! From a block's dot products to its scores, and from those to powers.

use std::f64::consts::LOG2_E;

use gpu_core::DType;
use gpu_core::internal::{Any, Argument, Binder, Const, Tracer};
use gpu_ir::internal::{Dyn, Type, rough_exp2};
use gpu_ir::matrix::Elements;
use gpu_ir::{Value, Var, when};

use super::operand::{Heads, Operand};
use super::plan::Pass;
use super::problem::Problem;
use super::sweep::{Step, Team};

/// A problem's scale and masks.
pub(super) struct Scoring<'a>(pub &'a Problem);

impl Scoring<'_> {
    fn parts(&self) -> impl Argument<Traced = (Any, bool, Vec<(Heads, [bool; 2])>)> {
        let Problem { q, masks, scale, .. } = self.0;
        // A bias may be the least float, which times `LOG2_E` would overflow.
        let has_bias = masks.iter().any(|mask| mask.dtype() != DType::Bool);
        let factor = Any::number(q.dtype().register(), if has_bias { *scale } else { scale * LOG2_E });
        let masks = masks.iter().map(|mask| {
            (Operand::input(mask), Const([2, 3].map(|dim| mask.shape()[dim] > 1 && mask.strides()[dim] > 0)))
        });
        (factor, Const(has_bias), masks.collect::<Vec<_>>())
    }
}

impl Argument for Scoring<'_> {
    type Traced = Scorer;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.parts().bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Scorer {
        let (factor, has_bias, masks) = self.parts().trace(tracer);
        Scorer { factor, has_bias, masks }
    }
}

/// [`Scoring`] inside a kernel. Scores are exponents of 2, or of e if there is a bias.
pub(super) struct Scorer {
    factor: Any,
    has_bias: bool,
    /// Each with whether it varies along the queries and along the keys.
    masks: Vec<(Heads, [bool; 2])>,
}

impl Scorer {
    pub fn ty(&self) -> Type {
        self.factor.ty()
    }

    /// A key that a query does not see has minus infinity, as has whatever lies past the other side's end.
    pub fn scores(&self, team: &Team, step: &Step) -> Elements<Dyn> {
        let scores = step.products[0].map(|product, _, _| product * self.factor);
        let masked =
            self.masks.iter().fold(scores, |scores, &(mask, varies)| masked(&scores, mask, varies, team, step));
        cut_at_edges(&masked, team, step.first)
    }

    /// The power of a difference of scores.
    pub fn power(&self, difference: Any) -> Any {
        rough_exp2(if self.has_bias { difference * LOG2_E } else { difference })
    }
}

fn masked(scores: &Elements<Dyn>, mask: Heads, varies: [bool; 2], team: &Team, step: &Step) -> Elements<Dyn> {
    let (mask, by_keys) = (mask.at(team.batch, step.head), team.plan.pass == Pass::ByKeys);
    let offsets = |places: Vec<Value<usize>>, dim: usize| -> Vec<Value<usize>> {
        let offset = |place: Value<usize>| place.min(mask.size[dim] - 1) * mask.strides[dim];
        if varies[dim] { places.into_iter().map(offset).collect() } else { vec![0.into()] }
    };
    let rows = offsets(team.rows(), usize::from(by_keys));
    let columns =
        offsets(scores.columns().into_iter().map(|column| step.first + column).collect(), usize::from(!by_keys));
    let entries: Vec<Vec<_>> =
        rows.iter().map(|&row| columns.iter().map(|&column| mask.array.load(row + column)).collect()).collect();
    scores.map(|score, i, j| match entries[i % rows.len()][j % columns.len()] {
        entry if entry.ty() == Type::Bool => entry.assume::<bool>().select(score, f64::NEG_INFINITY),
        entry => score + entry.cast_to(score.ty()),
    })
}

/// Few blocks meet the end or the diagonal, and the rest branch past the comparisons.
fn cut_at_edges(scores: &Elements<Dyn>, team: &Team, first: Value<usize>) -> Elements<Dyn> {
    let (length, [rows, block]) = (team.lengths()[1], scores.size());
    let meets_diagonal = match (team.causal, team.plan.pass) {
        (false, _) => false.into(),
        (true, Pass::ByKeys) => first.lt(team.first_row + (rows - 1)),
        (true, _) => team.first_row.lt(first + (block - 1)),
    };
    let kept: Vec<Vec<Var<Dyn>>> =
        scores.values().iter().map(|row| row.iter().map(|&x| Var::new(x)).collect()).collect();
    when(length.lt(first + block) | meets_diagonal, || {
        let columns: Vec<_> = scores.columns().into_iter().map(|column| first + column).collect();
        for (row, kept) in team.rows().into_iter().zip(&kept) {
            let end = if team.causal && team.plan.pass != Pass::ByKeys { length.min(row + 1) } else { length };
            for (&column, score) in columns.iter().zip(kept) {
                let is_after = if team.causal && team.plan.pass == Pass::ByKeys { column.ge(row) } else { true.into() };
                score.update(|score| (column.lt(end) & is_after).select(score, f64::NEG_INFINITY));
            }
        }
    });
    scores.map(|_, i, j| kept[i][j].get())
}
