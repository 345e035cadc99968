//! The kernels of a step: one for many small parameters, which also counts the step, and a map for each of the others.

use gpu_core::internal::{Any, AnyArray, Closure, Const, Grid, Launch, Out, RawTensor, map_raw_into, trace};
use gpu_core::{DType, Result};
use gpu_ir::internal::Fragment;
use gpu_ir::{Value, barrier, group_count, local_id, when};

use super::formula::Formula;
use super::parameter::Parameter;
use super::pieces::{Pieces, most_in_a_launch};
use crate::lines::transposed;

/// Past this many elements a launch is a small part of a parameter's time, and vector accesses matter more.
const MOST_SMALL: usize = 1 << 20;
const ELEMENTS: u32 = 4;

/// The numbers that all parameters share, each of rank 0.
pub(super) struct Clock {
    pub steps: RawTensor,
    pub learning_rate: RawTensor,
    /// Of the last step's gradients, if they are clipped by it.
    pub norm: Option<RawTensor>,
    /// The workgroups that have read `steps`: 0 between launches.
    pub readers: RawTensor,
}

/// A parameter and its gradient.
type Pair<'a> = (&'a Parameter, &'a RawTensor);

pub(super) fn step<'a>(formula: Formula, clock: &Clock, pairs: impl Iterator<Item = Pair<'a>>) -> Result<()> {
    let is_small = |(Parameter { value, overlaps, .. }, gradient): &Pair<'_>| {
        value.len() <= MOST_SMALL && value.is_contiguous() && gradient.is_contiguous() && !overlaps
    };
    let (mut small, others): (Vec<_>, Vec<_>) = pairs.filter(|(_, gradient)| !gradient.is_empty()).partition(is_small);
    let dtype = |(parameter, _): &Pair<'_>| parameter.value.dtype() as usize;
    small.sort_by_key(dtype);
    let most = |pairs: &[Pair<'_>]| most_in_a_launch(clock.steps.runtime(), 1 + pairs[0].0.held().count());
    let mut batches: Vec<_> =
        small.chunk_by(|a, b| dtype(a) == dtype(b)).flat_map(|pairs| pairs.chunks(most(pairs))).collect();

    let inputs: Vec<_> = [&clock.steps, &clock.learning_rate].into_iter().chain(&clock.norm).collect();
    let shared = trace(&inputs, |clock| formula.factors(clock))?;
    let factors = clock.steps.new_uninitialized(clock.learning_rate.dtype(), &[shared.result_types().len()])?;
    let step = Step { formula, clock, shared, factors };
    let last = batches.pop().unwrap_or_default();
    batches.into_iter().try_for_each(|batch| step.run_batch(batch, false))?;
    step.run_batch(last, true)?;
    others.into_iter().try_for_each(|pair| {
        let inputs = step.inputs(pair)?;
        let held: Vec<_> = pair.0.held().collect();
        map_raw_into(&held, &inputs.iter().collect::<Vec<_>>(), |values| step.update(pair.0, values))
    })
}

struct Step<'a> {
    formula: Formula,
    clock: &'a Clock,
    /// From the clock to [`Formula::factors`].
    shared: Fragment,
    /// Where the last batch leaves those.
    factors: RawTensor,
}

impl Step<'_> {
    /// What [`update`](Self::update) takes an element of.
    fn inputs(&self, (parameter, gradient): Pair<'_>) -> Result<Vec<RawTensor>> {
        let factors = (0..self.factors.len()).map(|factor| self.factors.select(0, factor));
        factors.chain(std::iter::once(gradient).chain(parameter.held()).cloned().map(Ok)).collect()
    }

    fn update(&self, parameter: &Parameter, values: &[Any]) -> Vec<Any> {
        let (factors, own) = values.split_at(self.factors.len());
        self.formula.update(parameter.value.dtype(), parameter.master.is_some(), factors, own[0], &own[1..])
    }

    /// Steps any number of small parameters of one type.
    fn run_batch(&self, batch: &[Pair<'_>], is_last: bool) -> Result<()> {
        let (Clock { steps, learning_rate, norm, readers }, runtime) = (self.clock, self.factors.runtime());
        let traced = |&pair: &Pair<'_>| {
            trace(&self.inputs(pair)?.iter().collect::<Vec<_>>(), |values| self.update(pair.0, values))
        };
        let update = batch.first().map(traced).transpose()?;
        let pieces = Pieces::new(runtime, batch.iter().map(|(_, gradient)| gradient.len()), ELEMENTS);
        let tensors: Vec<(_, Vec<_>)> =
            batch.iter().map(|&(parameter, gradient)| (gradient, parameter.held().map(Out).collect())).collect();
        let given: Vec<_> = std::iter::once(learning_rate).chain(norm).collect();
        let clock = (
            Out(steps),
            given,
            Out(readers),
            Out(&self.factors),
            &self.shared,
            Const(self.factors.len() as u32),
            is_last,
        );
        let grid = Grid { groups: pieces.grid.groups.max(1), ..pieces.grid };
        let launch =
            Launch::new(runtime, "step", grid, (clock, &pieces, tensors, update), |(clock, piece, tensors, update)| {
                let Some(update) = update else { return drop(read_clock(clock)) };
                let arrays: Vec<_> =
                    tensors.iter().map(|(gradient, held)| [&[*gradient], &held[..]].concat()).collect();
                let (elements, factors) = (transposed(&piece.load(&arrays)), read_clock(clock));
                let next: Vec<_> = elements.iter().map(|own| update.call(&[&factors[..], own].concat())).collect();
                piece.store(&tensors.into_iter().map(|(_, held)| held).collect::<Vec<_>>(), &transposed(&next));
            });
        // SAFETY: a piece stays within its tensors, which are contiguous and of one length. The clock's have one
        // element, and `factors` one for each result of `shared`.
        unsafe { launch.run_unchecked() }
    }
}

type ClockArguments = (AnyArray, Vec<AnyArray>, AnyArray, AnyArray, Closure, u32, Value<bool>);

/// The step's factors. In the last launch, the last workgroup to have read the count advances it.
fn read_clock((steps, given, readers, out, shared, count, is_last): ClockArguments) -> Vec<Any> {
    let (taken, board) = (AnyArray::workgroup_of(DType::I64.register(), 1), AnyArray::workgroup_of(out.ty(), count));
    when(local_id().eq(0), || {
        let clock: Vec<_> = std::iter::once(&steps).chain(&given).map(|array| array.load(0)).collect();
        taken.store(0, clock[0]);
        (0u32..).zip(shared.call(&clock)).for_each(|(place, factor)| board.store(place, factor));
    });
    // The count has arrived by now, so a write that waits for this workgroup's word cannot overtake the read.
    barrier();
    let factors: Vec<_> = (0..count).map(|place| board.load(place)).collect();
    when(local_id().eq(0) & is_last, || {
        let readers = readers.assume::<u32>();
        when((readers.atomic_add(0, 1) + 1).eq(group_count().cast::<u32>()), || {
            readers.atomic_store(0, 0);
            steps.store(0, taken.load(0) + 1);
            (0u32..).zip(&factors).for_each(|(place, &factor)| out.store(place, factor));
        });
    });
    factors
}
