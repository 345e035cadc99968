//! Joining a recording's launches. A chain is put off until the first step that depends on it, and if that is
//! elementwise or a reduction, the two become one. What no tensor has and no later step uses is then never stored. Last,
//! a chain that takes a product's result becomes its epilogue.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::chain::{Chain, Limits};
use super::recipe::{Recipe, Reduction, Stage};
use super::schedule::Task;
use super::timeline::{Kind, Timeline, Touch, touches};
use crate::Result;
use crate::runtime::{Captured, Noted, Runtime, Use};

/// Each operand takes registers for all the elements in flight, which reductions and products have many more of.
const MAP_LIMITS: Limits = Limits { operands: 12, weight: 256 };
const REDUCTION_LIMITS: Limits = Limits { operands: 4, weight: 96 };

/// One call that a closure made, or what has become of it.
#[derive(Default)]
pub(super) enum Step {
    #[default]
    Gone,
    Plain(Range<usize>),
    Described(Range<usize>, Recipe),
    Replaced(Vec<Noted>),
    /// Work of the host's, which no launch moves past.
    Cut(Vec<Use>),
}

impl Step {
    fn kind(&self) -> Kind {
        match self {
            Self::Gone | Self::Described(_, Recipe::Map(_)) => Kind::Elementwise,
            Self::Cut(_) => Kind::Cut,
            _ => Kind::Other,
        }
    }
}

struct Fusion<'a> {
    launches: &'a [Noted],
    stage: Stage<'a>,
    steps: Vec<Step>,
}

/// The work of a replay, in order. Temporaries that it needs beyond the closure's are added to `blocks`.
pub(super) fn fuse(
    runtime: &Arc<Runtime>,
    launches: &[Noted],
    blocks: &mut Vec<Captured>,
    steps: Vec<Step>,
) -> Result<Vec<Task>> {
    let mut fusion = Fusion { launches, stage: Stage { runtime, blocks }, steps };
    fusion.drop_idle_steps();
    fusion.pass(Fusion::gather_chains)?;
    fusion.pass(Fusion::finish_product)?;
    let mut tasks = Vec::new();
    for step in mem::take(&mut fusion.steps) {
        match step {
            Step::Cut(uses) => tasks.push(Task::Cut(uses)),
            step => tasks.extend(fusion.launches_of(step)?.into_iter().map(Task::Launch)),
        }
    }
    Ok(tasks)
}

impl Fusion<'_> {
    /// A chain that cannot be launched as one falls back on its links' own launches, so theirs count.
    fn touches(&self, step: &Step) -> Vec<Touch> {
        let uses = |position: usize| &self.launches[position].buffers;
        match step {
            Step::Gone => Vec::new(),
            Step::Described(_, Recipe::Map(chain)) if chain.is_fused() => {
                let loads = chain.loads.iter().map(|load| (load.block, false));
                loads.chain(chain.written().map(|block| (block, true))).collect()
            }
            Step::Plain(range) | Step::Described(range, _) => touches(range.clone().flat_map(uses)),
            Step::Replaced(launches) => touches(launches.iter().flat_map(|launch| &launch.buffers)),
            Step::Cut(uses) => touches(uses),
        }
    }

    /// Drops the steps whose results go unused, but for those that check indices: a wait still reports a bad one.
    fn drop_idle_steps(&mut self) {
        let mut is_used: Vec<_> = self.stage.blocks.iter().map(|it| it.block.is_some()).collect();
        for position in (0..self.steps.len()).rev() {
            let touches = self.touches(&self.steps[position]);
            if let Step::Plain(range) | Step::Described(range, _) = &self.steps[position]
                && self.launches[range.clone()].iter().all(|launch| launch.check.is_none())
                && !touches.iter().any(|&(block, writes)| writes && is_used[block])
            {
                self.steps[position] = Step::Gone;
            } else {
                touches.into_iter().for_each(|(block, _)| is_used[block] = true);
            }
        }
    }

    /// Lets `improve` replace each step in turn, and take earlier ones into it.
    fn pass(&mut self, improve: fn(&mut Self, Step, &Timeline) -> Result<Step>) -> Result<()> {
        let mut timeline = Timeline::new(self.stage.blocks);
        self.steps.iter().enumerate().for_each(|(position, step)| timeline.foresee(position, &self.touches(step)));
        let known = self.stage.blocks.len();
        for position in 0..self.steps.len() {
            let step = mem::take(&mut self.steps[position]);
            let step = improve(self, step, &timeline)?;
            // Newer blocks are the scratch of one step.
            let touches: Vec<_> = self.touches(&step).into_iter().filter(|&(block, _)| block < known).collect();
            timeline.advance(step.kind(), &touches);
            self.steps[position] = step;
        }
        Ok(())
    }

    fn gather_chains(&mut self, step: Step, timeline: &Timeline) -> Result<Step> {
        Ok(match step {
            Step::Described(range, Recipe::Map(mut chain)) => {
                self.gather(&mut chain, MAP_LIMITS, timeline);
                Step::Described(range, Recipe::Map(chain))
            }
            Step::Described(range, Recipe::Reduction(reduction)) => {
                let Reduction { mut elements, outputs, again } = *reduction;
                let taken = self.gather(&mut elements, REDUCTION_LIMITS, timeline);
                if taken.is_empty() {
                    return Ok(Step::Plain(range));
                }
                if let Some(launches) = self.stage.launch(&elements, &outputs, &*again)? {
                    return Ok(Step::Replaced(launches));
                }
                taken.into_iter().for_each(|(position, step)| self.steps[position] = step);
                Step::Plain(range)
            }
            step => step,
        })
    }

    /// Adds to a chain the earlier ones that it can take. For a reduction, which may yet decline, it gives their copies.
    fn gather(&mut self, chain: &mut Chain, limits: Limits, timeline: &Timeline) -> Vec<(usize, Step)> {
        let operands = limits.operands.min(self.stage.runtime.target().max_buffers as usize);
        let mut taken = Vec::new();
        for position in chain.loads.iter().filter_map(|load| timeline.writer_of(load)).collect::<Vec<_>>() {
            let Step::Described(range, Recipe::Map(earlier)) = &mut self.steps[position] else { continue };
            if !timeline.can_put_off(position, &earlier.loads, &earlier.stores) {
                continue;
            }
            let copy = chain.stores.is_empty().then(|| Step::Described(range.clone(), Recipe::Map(earlier.clone())));
            if chain.absorb(earlier, timeline, Limits { operands, ..limits }).is_some() {
                self.steps[position] = Step::Gone;
                taken.extend(copy.map(|copy| (position, copy)));
            }
        }
        taken
    }

    fn finish_product(&mut self, step: Step, timeline: &Timeline) -> Result<Step> {
        let Step::Described(_, Recipe::Map(chain)) = &step else { return Ok(step) };
        for position in chain.loads.iter().rev().filter_map(|load| timeline.writer_of(load)) {
            if let Step::Described(range, Recipe::Product(product)) = &self.steps[position]
                && product.can_wait(position, timeline)
                && let Some(launches) = product.finished_by(chain, timeline, &mut self.stage)?
                // A backend may give an epilogue a pass of its own, over wider sums.
                && launches.len() <= range.len()
            {
                self.steps[position] = Step::Gone;
                return Ok(Step::Replaced(launches));
            }
        }
        Ok(step)
    }

    fn launches_of(&mut self, step: Step) -> Result<Vec<Noted>> {
        Ok(match step {
            Step::Gone | Step::Cut(_) => Vec::new(),
            Step::Described(_, Recipe::Map(chain)) if chain.is_fused() => {
                let fused = self.stage.launch(&chain, &chain.stores, &|inputs, closure, outputs| {
                    crate::map::launch(outputs, inputs, closure, None).map(|()| true)
                })?;
                fused.unwrap_or_else(|| chain.launches().map(|position| self.launches[position].clone()).collect())
            }
            Step::Plain(range) | Step::Described(range, _) => self.launches[range].to_vec(),
            Step::Replaced(launches) => launches,
        })
    }
}
