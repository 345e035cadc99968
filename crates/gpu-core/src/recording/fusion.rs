//! Joining a recording's launches. A chain moves forward to the first launch that depends on it, and if that is
//! elementwise or a reduction, the two become one. What no tensor has and no later launch uses is then never stored.

use std::ops::Range;
use std::sync::Arc;

use super::chain::{Blocks, Chain, Limits};
use super::recipe::{Recipe, launches_of};
use super::schedule::Task;
use crate::Result;
use crate::runtime::{Captured, Noted, Runtime, Use};

/// Each operand takes registers for all the elements in flight, which a reduction has four times as many of.
const MAP_LIMITS: Limits = Limits { operands: 12, weight: 256 };
const REDUCTION_LIMITS: Limits = Limits { operands: 4, weight: 96 };
/// Temporaries of so many bytes in all may be kept for longer, to save a launch.
const SPARE_BYTES: usize = 256 << 10;

/// One call that a closure made.
pub(super) enum Step {
    Plain(Range<usize>),
    Described(Range<usize>, Recipe),
    /// Work of the host's, which no launch moves past.
    Cut(Vec<Use>),
}

/// What has become of a step.
enum Fate {
    Gone,
    Kept(Range<usize>),
    Chain(Chain),
    Replaced(Vec<Noted>),
    Cut(Vec<Use>),
}

struct Fusion<'a> {
    runtime: &'a Arc<Runtime>,
    launches: &'a [Noted],
    blocks: &'a mut Vec<Captured>,
    /// One for each step so far, so its length is the position of the step in hand.
    fates: Vec<Fate>,
    timeline: Timeline,
    last_cut: usize,
    /// The last step that is not elementwise.
    last_other: usize,
}

/// When each block is used, in positions of steps.
struct Timeline {
    now: usize,
    /// For ever, if a tensor has it.
    last_use: Vec<Option<usize>>,
    /// One block that stands for all that may share its memory.
    memory: Vec<usize>,
    /// Up to now, by that block.
    last_touch: Vec<usize>,
    last_write: Vec<Option<usize>>,
}

impl Blocks for Timeline {
    fn is_needed(&self, block: usize) -> bool {
        self.last_use[block] > Some(self.now)
    }

    fn memory_of(&self, block: usize) -> usize {
        self.memory[block]
    }
}

impl Timeline {
    fn touch(&mut self, block: usize, writes: bool) {
        self.last_touch[self.memory[block]] = self.now;
        if writes {
            self.last_write[self.memory[block]] = Some(self.now);
        }
    }

    /// Whether nothing since has depended on the chain at this position.
    fn can_delay(&self, chain: &Chain, position: usize) -> bool {
        chain.stores.iter().all(|store| self.last_touch[self.memory[store.block]] == position)
            && chain.loads.iter().all(|load| self.last_write[self.memory[load.block]] <= Some(position))
    }
}

/// The work of a replay, in order. Temporaries that it needs beyond the closure's are added to `blocks`.
pub(super) fn fuse(
    runtime: &Arc<Runtime>,
    launches: &[Noted],
    blocks: &mut Vec<Captured>,
    steps: Vec<Step>,
) -> Result<Vec<Task>> {
    let (steps, last_use) = without_idle_steps(steps, launches, blocks);
    let (last_touch, last_write) = (vec![0; blocks.len()], vec![None; blocks.len()]);
    let timeline = Timeline { now: 0, last_use, memory: Captured::memories(blocks), last_touch, last_write };
    let mut fusion = Fusion { runtime, launches, blocks, fates: Vec::new(), timeline, last_cut: 0, last_other: 0 };
    steps.into_iter().try_for_each(|step| fusion.add(step))?;
    fusion.finish()
}

impl Step {
    fn uses<'a>(&'a self, launches: &'a [Noted]) -> Vec<&'a Use> {
        match self {
            Self::Plain(range) | Self::Described(range, _) => {
                launches[range.clone()].iter().flat_map(|launch| &launch.buffers).collect()
            }
            Self::Cut(uses) => uses.iter().collect(),
        }
    }
}

/// Drops the steps whose results go unused, and tells the last step that uses each block.
fn without_idle_steps(
    steps: Vec<Step>,
    launches: &[Noted],
    blocks: &[Captured],
) -> (Vec<Option<Step>>, Vec<Option<usize>>) {
    let mut last_use: Vec<_> = blocks.iter().map(|it| it.block.is_some().then_some(usize::MAX)).collect();
    let mut steps: Vec<_> = steps.into_iter().map(Some).collect();
    for (position, step) in steps.iter_mut().enumerate().rev() {
        step.take_if(|step| {
            let (Step::Plain(range) | Step::Described(range, _)) = &*step else { return false };
            let is_used = |used: &Use| used.access.is_write() && last_use[used.block].is_some();
            // A wait reports a bad index even if its result was dropped.
            launches[range.clone()].iter().all(|launch| launch.check.is_none() && !launch.buffers.iter().any(is_used))
        });
        for used in step.iter().flat_map(|step| step.uses(launches)) {
            last_use[used.block].get_or_insert(position);
        }
    }
    (steps, last_use)
}

impl Fusion<'_> {
    fn add(&mut self, step: Option<Step>) -> Result<()> {
        let (now, uses) = (self.fates.len(), step.iter().flat_map(|step| step.uses(self.launches)));
        let mut touched: Vec<_> = uses.map(|used| (used.block, used.access.is_write())).collect();
        self.timeline.now = now;
        let fate = match step {
            None => Fate::Gone,
            Some(Step::Plain(range)) => Fate::Kept(range),
            Some(Step::Cut(uses)) => {
                self.last_cut = now;
                Fate::Cut(uses)
            }
            Some(Step::Described(_, Recipe::Map(mut chain))) => {
                self.gather(&mut chain, MAP_LIMITS, &mut touched);
                Fate::Chain(chain)
            }
            Some(Step::Described(range, Recipe::Reduction { mut elements, outputs, again })) => {
                let taken = self.gather(&mut elements, REDUCTION_LIMITS, &mut touched);
                if taken.is_empty() {
                    Fate::Kept(range)
                } else {
                    let operands = (&*elements.loads, &elements.closure()?, &*outputs);
                    let fused = launches_of(self.runtime, self.blocks, operands, &*again)?;
                    Fate::Replaced(fused.map_or_else(|| self.apart(taken, range), Ok)?)
                }
            }
        };
        touched.into_iter().for_each(|(block, writes)| self.timeline.touch(block, writes));
        if !matches!(fate, Fate::Chain(_) | Fate::Gone) {
            self.last_other = now;
        }
        self.fates.push(fate);
        Ok(())
    }

    /// Adds to a chain the earlier ones that it can take. For a reduction, which may yet decline, it gives their copies.
    fn gather(&mut self, chain: &mut Chain, limits: Limits, touched: &mut Vec<(usize, bool)>) -> Vec<Chain> {
        let limits = Limits { operands: limits.operands.min(self.runtime.target().max_buffers as usize), ..limits };
        let Self { timeline, fates, blocks, .. } = self;
        let writers = chain.loads.iter().filter_map(|load| timeline.last_write[timeline.memory[load.block]]);
        let mut taken = Vec::new();
        for position in writers.filter(|&position| position >= self.last_cut).collect::<Vec<_>>() {
            let Fate::Chain(earlier) = &mut fates[position] else { continue };
            // While other ops allocate, a chain that waits keeps its inputs alive in place of its results.
            let waiting = earlier.loads.iter().filter(|load| timeline.last_use[load.block] < Some(timeline.now));
            let kept: usize = waiting.map(|load| blocks[load.block].bytes).sum();
            let spared: usize = earlier.stores.iter().map(|store| blocks[store.block].bytes).sum();
            let costs_memory = self.last_other > position && kept > spared.max(SPARE_BYTES);
            if costs_memory || !timeline.can_delay(earlier, position) {
                continue;
            }
            let copy = chain.stores.is_empty().then(|| earlier.clone());
            if chain.absorb(earlier, timeline, limits).is_some() {
                fates[position] = Fate::Gone;
                taken.extend(copy);
            }
        }
        touched.extend(chain.loads.iter().map(|load| (load.block, false)));
        touched.extend(chain.stores.iter().map(|store| (store.block, true)));
        taken
    }

    /// The chains that a reduction has declined, and then its own launches.
    fn apart(&mut self, chains: Vec<Chain>, reduction: Range<usize>) -> Result<Vec<Noted>> {
        let mut launches = Vec::new();
        for chain in &chains {
            launches.extend(self.launches_of_chain(chain)?);
        }
        launches.extend_from_slice(&self.launches[reduction]);
        Ok(launches)
    }

    fn launches_of_chain(&mut self, chain: &Chain) -> Result<Vec<Noted>> {
        let mut fused = None;
        if chain.is_fused() {
            let operands = (&*chain.loads, &chain.closure()?, &*chain.stores);
            fused = launches_of(self.runtime, self.blocks, operands, &|inputs, closure, outputs| {
                crate::map::launch(outputs, inputs, closure, None).map(|()| true)
            })?;
        }
        Ok(fused.unwrap_or_else(|| chain.launches().map(|position| self.launches[position].clone()).collect()))
    }

    fn finish(mut self) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        for fate in std::mem::take(&mut self.fates) {
            let launches = match fate {
                Fate::Gone => continue,
                Fate::Kept(range) => self.launches[range].to_vec(),
                Fate::Chain(chain) => self.launches_of_chain(&chain)?,
                Fate::Replaced(launches) => launches,
                Fate::Cut(uses) => {
                    tasks.push(Task::Cut(uses));
                    continue;
                }
            };
            tasks.extend(launches.into_iter().map(Task::Launch));
        }
        Ok(tasks)
    }
}
