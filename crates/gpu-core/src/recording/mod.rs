//! Work that is recorded once, and queued again at the cost of one call.

mod chain;
mod faults;
mod fusion;
mod memory;
mod product;
mod recipe;
mod schedule;
mod timeline;
mod view;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use self::faults::{Flow, Histories, Records};
use self::fusion::{Step, fuse};
use self::memory::Memory;
pub use self::product::fusible_product;
pub use self::recipe::{Again, fusible_reduction};
pub(crate) use self::recipe::{Recipe, fusible_map};
use self::schedule::{Scheduled, schedule};
use crate::backend::Dispatch;
use crate::error::op;
use crate::knob::knob;
use crate::runtime::{
    Block, BoundBlock, Capture, Cut, HostWork, LeftOut, Opaque, Refresh, Runtime, Work, capture, count_writes, forbid,
    lock,
};
use crate::{Backend, Device, Result};

impl<B: Backend> Device<B> {
    /// Runs `body` once, and keeps the work that it queued, to be [replayed](Recording::replay).
    ///
    /// A replay does the same work on the same tensors. So it sees what they hold by then, and overwrites
    /// those that `body` made. Random generators and optimizers advance, since their state is on the device. All that
    /// the host knew is fixed: shapes, numbers, uploaded data, and the branches that it took.
    ///
    /// In a replay, elementwise ops are fused with each other, with the reduction after them and the product before, and give the same bits.
    /// A temporary that nothing holds when `body` returns is stored only if it must be, in memory that others share.
    ///
    /// ```
    /// # use gpu_core::{Device, Tensor};
    /// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
    /// let input = Tensor::new(&device, &[1.0f32, 2.0])?;
    /// let (recording, output) = device.record(|| (&input * &input)? + 1.0)?;
    /// assert_eq!(output.to_vec()?, [2.0, 5.0]);
    ///
    /// input.copy_from_slice(&[3.0, 4.0])?;
    /// recording.replay()?;
    /// assert_eq!(output.to_vec()?, [10.0, 17.0]);
    /// assert_eq!(recording.launches(), 1);
    /// # Ok::<(), gpu_core::Error>(())
    /// ```
    ///
    /// All that this thread queues meanwhile is recorded, and nothing else. Other threads may go on using the device,
    /// but not on the closure's behalf: their work on a tensor that it writes is refused, and so is its use of their
    /// results. What they hand past it or change in place is an error once a replay has left it behind.
    ///
    /// # Errors
    /// Those of `body`, inside which these are refused: reading a tensor, and so the ops whose result's size depends on
    /// the data; waiting; timestamps; another device; another recording; and more than 2²⁰ kernel launches. It is also
    /// an error if other threads queued work and `body` none. What `body` has queued runs even if no recording comes of
    /// it.
    pub fn record<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<(Recording, R)> {
        op("record", || forbid("another recording"))?;
        let runtime = self.runtime();
        let (captured, (left_out, result)) = capture(runtime, || runtime.watch(body));
        let result = result?;
        Ok((op("record", || Recording::new(runtime, captured, left_out))?, result))
    }
}

/// The work of one call of [`Device::record`]: a CUDA graph, a Vulkan command buffer or a Level Zero command list.
///
/// It keeps the memory of every tensor that it uses until it is dropped, which waits for the device.
pub struct Recording {
    /// One, unless work of the host's cuts it.
    parts: Vec<Part>,
    /// The blocks that tensors have, with all that a replay does to them.
    tensors: Vec<BoundBlock>,
    /// All that the launches are bound to.
    _blocks: Vec<Arc<Block>>,
    histories: Histories,
    refreshes: Vec<Refresh>,
    /// Its lock also keeps replays apart.
    left_out: Mutex<LeftOut>,
    // Last, since it may close the driver.
    runtime: Arc<Runtime>,
}

/// Launches that the driver queues in one call.
struct Part {
    /// The driver's, unless there is nothing to launch.
    commands: Option<Box<Opaque>>,
    programs: Vec<Arc<Opaque>>,
    flows: Vec<Flow>,
    records: Option<Records>,
    then: Option<HostWork>,
}

/// The calls that a closure made, in order.
fn steps(launches: usize, recipes: Vec<(Range<usize>, Recipe)>, cuts: &[Cut]) -> Vec<Step> {
    let recipes = recipes.into_iter().filter(|_| knob("fusion") != Some(0));
    let (mut recipes, mut cuts) = (recipes.peekable(), cuts.iter().peekable());
    let mut next = 0;
    let step = || {
        if let Some(cut) = cuts.next_if(|cut| cut.after <= next) {
            return Some(Step::Cut(cut.uses.clone()));
        }
        let (range, recipe) = recipes.next_if(|(range, _)| range.start == next).unzip();
        let range = range.or((next < launches).then_some(next..next + 1))?;
        next = range.end;
        Some(recipe.map_or(Step::Plain(range.clone()), |recipe| Step::Described(range, recipe)))
    };
    std::iter::from_fn(step).collect()
}

impl Recording {
    fn new(runtime: &Arc<Runtime>, captured: Capture, left_out: LeftOut) -> Result<Self> {
        let Capture { mut launches, mut blocks, recipes, cuts, refreshes, failure, .. } = captured;
        failure.map_or(Ok(()), Err)?;
        if launches.is_empty() && cuts.is_empty() {
            left_out.require_none()?;
        }
        let bounds: Vec<_> = [0].into_iter().chain(cuts.iter().map(|cut| cut.after)).chain([launches.len()]).collect();
        let records_of = |part: &[usize]| Records::new(runtime, &mut launches[part[0]..part[1]], &mut blocks);
        let records: Vec<_> = bounds.windows(2).map(records_of).collect::<Result<_>>()?;
        let tensors =
            blocks.iter().filter_map(|it| Some(BoundBlock::new(it.block.as_ref()?, it.bytes, it.access.clone())));
        let (tensors, histories) = (tensors.collect(), Histories::new(&blocks));

        let tasks = fuse(runtime, &launches, &mut blocks, steps(launches.len(), recipes, &cuts))?;
        let mut memory = Memory::plan(runtime, &blocks, &tasks)?;
        let scheduled = schedule(runtime, &blocks, &mut memory, tasks)?;
        let slots = memory.allocate(runtime)?;

        let (mut flows, mut cuts) = (launches.into_iter().map(Flow::from), cuts.into_iter());
        let part = |((scheduled, records), part): ((Vec<Scheduled>, _), &[usize])| {
            let dispatches: Vec<_> = (scheduled.iter())
                .map(|Scheduled { launch, after }| Dispatch {
                    program: &*launch.program,
                    groups: launch.groups,
                    buffers: launch
                        .buffers
                        .iter()
                        .map(|it| slots[memory.slot_of[it.block]].binding(it.bytes))
                        .collect(),
                    arguments: &launch.arguments,
                    after,
                })
                .collect();
            // SAFETY: each was a valid launch whatever its tensors held, or does what several such did, and each
            // temporary is alone in its block while it lives. The blocks and the programs are kept.
            let record = || runtime.with_room(|| unsafe { runtime.driver().record(&dispatches) });
            Ok(Part {
                commands: (!dispatches.is_empty()).then(record).transpose()?,
                programs: scheduled.iter().map(|it| it.launch.program.clone()).collect(),
                flows: flows.by_ref().take(part[1] - part[0]).collect(),
                records,
                then: cuts.next().map(|cut| cut.work),
            })
        };
        let parts = scheduled.into_iter().zip(records).zip(bounds.windows(2)).map(part).collect::<Result<_>>()?;
        let (left_out, runtime) = (Mutex::new(left_out), runtime.clone());
        Ok(Self { parts, tensors, _blocks: slots, histories, refreshes, left_out, runtime })
    }

    /// How many kernels a replay launches, after fusion.
    pub fn launches(&self) -> usize {
        self.parts.iter().map(|part| part.programs.len()).sum()
    }

    /// Queues the recorded work again, from any thread. No other thread's work runs in the middle of it.
    ///
    /// A bad index that it meets follows the data as any other does, and counts as this thread's.
    pub fn replay(&self) -> Result<()> {
        op("replay", || {
            forbid("a replay")?;
            self.refreshes.iter().try_for_each(|refresh| refresh())?;
            let mut left_out = lock(&self.left_out);
            self.runtime.require_alive()?;
            self.runtime.watched(&self.tensors, Work::Kernel, || self.queue())?;
            left_out.spoil_stale();
            Ok(())
        })
    }

    fn queue(&self) -> Result<()> {
        let (runtime, mut is_spreading) = (&self.runtime, false);
        for Part { commands, flows, records, then, .. } in &self.parts {
            // SAFETY: the memory and the programs are alive, `drop` waits, and the caller holds the lock.
            let queue = |commands: &Opaque| runtime.with_room(|| unsafe { runtime.driver().replay(commands) });
            let replay = || commands.as_deref().map_or(Ok(()), queue);
            let taints = match records {
                Some(records) => Some(records.around(runtime, &replay)?),
                None => replay().map(|()| None)?,
            };
            let may_have_faults = count_writes(&self.tensors) || taints.is_some();
            if may_have_faults && !is_spreading {
                self.histories.renew();
                is_spreading = true;
            }
            if is_spreading {
                self.histories.spread(flows, taints);
            }
            then.iter().try_for_each(|work| work())?;
        }
        Ok(())
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // A wait that fails leaves nothing in flight either.
        _ = self.runtime.driver().wait();
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording").field("launches", &self.launches()).finish_non_exhaustive()
    }
}
