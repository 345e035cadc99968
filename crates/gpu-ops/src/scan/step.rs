//! The running results within one step of a team's lines.

use gpu_core::internal::{Any, AnyArray};
use gpu_ir::internal::Type;

use crate::lines::{Step, Tile, transposed};
use crate::reduce::Reducer;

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

    pub fn merge_lines(self, a: States, b: States) -> States {
        a.into_iter().zip(b).map(|(a, b)| self.reducer.merge(a, b)).collect()
    }
}

/// The tile's operands are the inputs, then the outputs.
pub(super) struct ScannedStep {
    plan: Plan,
    step: Step,
    /// For each line, this invocation's running states, from the start of its subgroup's stretch.
    running: Vec<Vec<Vec<Any>>>,
    /// What comes before that stretch in the step.
    before_stretch: States,
    /// Of the whole step.
    pub totals: States,
}

impl ScannedStep {
    pub fn load(plan: Plan, tile: &Tile, inputs: &[AnyArray], step: Step) -> Self {
        let (identity, (lanes, subgroups)) = (plan.identity(), tile.layers());
        let merge = |a: &Vec<Any>, b: &Vec<Any>| plan.reducer.merge(a.clone(), b.clone());
        let state =
            |read: &Vec<Any>| if plan.of_states { read.clone() } else { plan.reducer.of_one(read[0].cast_to(plan.ty)) };
        let scan_stretch = |line: &Vec<Vec<Any>>| {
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
            (running, total)
        };
        let (running, totals): (Vec<_>, Vec<_>) = tile.load_all(inputs, &step).iter().map(scan_stretch).unzip();
        let among_subgroups = subgroups.scan(totals, vec![identity; tile.lines()], |a, b| plan.merge_lines(a, b));
        Self { plan, step, running, before_stretch: among_subgroups.before, totals: among_subgroups.total }
    }

    /// Writes the results, given the states of all that comes before the step.
    pub fn store(&self, tile: &Tile, outputs: &[AnyArray], before_step: States) {
        let Plan { reducer, of_states, ty, .. } = self.plan;
        let written =
            |state: Vec<Any>| if of_states { state } else { vec![reducer.finish(&state, Any::number(ty, 1))] };
        let complete = |(line, before): (&Vec<Vec<Any>>, Vec<Any>)| {
            let results = line.iter().map(|state| written(reducer.merge(before.clone(), state.clone())));
            transposed(&results.collect::<Vec<_>>())
        };
        let before = self.plan.merge_lines(before_step, self.before_stretch.clone());
        let lines: Vec<_> = self.running.iter().zip(before).map(complete).collect();
        for (number, (&output, values)) in outputs.iter().zip(transposed(&lines)).enumerate() {
            tile.store(outputs.len() + number, output, &self.step, &values);
        }
    }
}
