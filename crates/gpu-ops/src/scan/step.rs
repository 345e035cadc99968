//! The running results within one step of a team's lines.

use gpu_core::internal::{Any, AnyArray};
use gpu_ir::Value;
use gpu_ir::internal::Type;

use crate::collective::Team;
use crate::lines::{Step, Tile, transposed};
use crate::reduce::{HEADROOM, Reducer, below_overflow};

/// A subgroup's stretch of a step has fewer elements than two to this power.
const STRETCH_BITS: i32 = 16;

/// A reducer's state for each line that a team holds.
pub(super) type States = Vec<Vec<Any>>;

/// What a scan computes.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Plan {
    /// A sum or a product.
    pub reducer: Reducer,
    pub ty: Type,
    pub exclusive: bool,
    /// Whether it reads and writes the reducer's states, with a tensor for each value, and not elements and results.
    pub of_states: bool,
}

impl Plan {
    pub fn identity(self) -> Vec<Any> {
        self.reducer.identity(self.ty, Type::I64)
    }

    /// What a subgroup computes within its stretch. A wide sum of elements would take twice the registers, so there
    /// it is a plain one at the stretch's [`Scale`].
    pub fn in_stretch(self) -> Self {
        if self.reducer == Reducer::WideSum && !self.of_states { Self { reducer: Reducer::Sum, ..self } } else { self }
    }

    pub fn merge_lines(self, a: States, b: States) -> States {
        a.into_iter().zip(b).map(|(a, b)| self.reducer.merge(a, b)).collect()
    }
}

/// A factor for the floats of a stretch that keeps their sums in range: 1, unless one of them is huge.
#[derive(Clone, Copy)]
struct Scale {
    factor: Any,
    inverse: Any,
}

impl Scale {
    fn of(elements: &[Any], lanes: Team) -> Self {
        let (limit, one) = (below_overflow(elements[0].ty(), STRETCH_BITS), elements[0].like(1));
        let has_huge = elements.iter().fold(Value::from(false), |has_huge, x| has_huge | x.abs().ge(limit));
        let is_needed = lanes.reduce(has_huge.cast::<u32>(), |a, b| a | b).ne(0);
        let power = |exponent| is_needed.select(one.like(2f64.powi(exponent)), one);
        Self { factor: power(-STRETCH_BITS), inverse: power(STRETCH_BITS) }
    }

    /// A scaled sum as the state of a [`Reducer::WideSum`].
    fn widened(self, sum: Any) -> Vec<Any> {
        vec![sum * self.inverse, sum * (self.inverse * HEADROOM.recip())]
    }

    /// The results of scaled sums that follow such a state.
    fn results(self, before: &[Any], sums: impl Iterator<Item = Any>) -> Vec<Any> {
        let fits = before[0].is_finite();
        let start = fits.select(before[0] * self.factor, before[1]);
        let (into, back) =
            (fits.select(start.like(1), self.inverse * HEADROOM.recip()), fits.select(self.inverse, HEADROOM));
        sums.map(|sum| sum.fma(into, start) * back).collect()
    }
}

/// An invocation's running states in one line, from the start of its subgroup's stretch.
struct Stretch {
    running: Vec<Vec<Any>>,
    scale: Option<Scale>,
}

/// The tile's operands are the inputs, then the outputs.
pub(super) struct ScannedStep {
    plan: Plan,
    step: Step,
    /// One for each line.
    stretches: Vec<Stretch>,
    /// What comes before each in the step.
    before_stretch: States,
    /// Of the whole step.
    pub totals: States,
}

impl ScannedStep {
    pub fn load(plan: Plan, tile: &Tile, inputs: &[AnyArray], step: Step) -> Self {
        let (within, (lanes, subgroups)) = (plan.in_stretch().reducer, tile.layers());
        let identity = plan.in_stretch().identity();
        let merge = |a: &Vec<Any>, b: &Vec<Any>| within.merge(a.clone(), b.clone());
        let scan_stretch = |line: &Vec<Vec<Any>>| {
            let scale = (within != plan.reducer).then(|| Scale::of(&line.concat(), lanes));
            let state = |read: &Vec<Any>| match scale {
                Some(scale) => vec![read[0] * scale.factor],
                None if plan.of_states => read.clone(),
                None => within.of_one(read[0].cast_to(plan.ty)),
            };
            let (mut running, mut total) = (Vec::new(), identity.clone());
            // What loads past the line's end reaches only results that are never used, so it needs no mask.
            for run in line.chunks(tile.run_length()) {
                let mut in_run: Vec<_> = run.iter().map(state).collect();
                (1..run.len()).for_each(|at| in_run[at] = merge(&in_run[at - 1], &in_run[at]));
                let among_lanes = lanes.scan(in_run[run.len() - 1].clone(), identity.clone(), |a, b| merge(&a, &b));
                let before = merge(&total, &among_lanes.before);
                let inclusive = in_run.iter().map(|state| merge(&before, state));
                running.extend(plan.exclusive.then(|| before.clone()).into_iter().chain(inclusive).take(run.len()));
                total = merge(&total, &among_lanes.total);
            }
            (Stretch { running, scale }, scale.map_or(total.clone(), |scale| scale.widened(total[0])))
        };
        let (stretches, totals): (Vec<_>, Vec<_>) = tile.load_all(inputs, &step).iter().map(scan_stretch).unzip();
        let among_subgroups =
            subgroups.scan(totals, vec![plan.identity(); tile.lines()], |a, b| plan.merge_lines(a, b));
        Self { plan, step, stretches, before_stretch: among_subgroups.before, totals: among_subgroups.total }
    }

    /// Writes the results, given the states of all that comes before the step.
    pub fn store(&self, tile: &Tile, outputs: &[AnyArray], before_step: States) {
        let Plan { reducer, of_states, ty, .. } = self.plan;
        let written =
            |state: Vec<Any>| if of_states { state } else { vec![reducer.finish(&state, Any::number(ty, 1))] };
        let complete = |(Stretch { running, scale }, before): (&Stretch, Vec<Any>)| {
            if let Some(scale) = scale {
                return vec![scale.results(&before, running.iter().map(|state| state[0]))];
            }
            let results = running.iter().map(|state| written(reducer.merge(before.clone(), state.clone())));
            transposed(&results.collect::<Vec<_>>())
        };
        let before = self.plan.merge_lines(before_step, self.before_stretch.clone());
        let lines: Vec<_> = self.stretches.iter().zip(before).map(complete).collect();
        for (number, (&output, values)) in outputs.iter().zip(transposed(&lines)).enumerate() {
            tile.store(outputs.len() + number, output, &self.step, &values);
        }
    }
}
