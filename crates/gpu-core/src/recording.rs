//! Work that is recorded once, and queued again at the cost of one call.

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::backend::Dispatch;
use crate::error::op;
use crate::runtime::{
    Access, Block, BoundBlock, Capture, LEDGER_SLOTS, LeftOut, Noted, Opaque, RECORD_BYTES, Refresh, Runtime, Taint,
    Work, capture, count_writes, forbid, lock, spread,
};
use crate::{Backend, Device, Result};

/// The most slots of the ledger that one replay takes.
const MOST_RECORDS: usize = LEDGER_SLOTS / 4;

impl<B: Backend> Device<B> {
    /// Runs `body` once, and keeps the work that it queued, to be [replayed](Recording::replay).
    ///
    /// A replay runs the same kernels on the same memory. So it sees what the tensors hold by then, and overwrites
    /// those that `body` made. Random generators and optimizers advance, since their state is on the device. All that
    /// the host knew is fixed: shapes, numbers, uploaded data, and the branches that it took.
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
    /// # Ok::<(), gpu_core::Error>(())
    /// ```
    ///
    /// All that this thread queues meanwhile is recorded, and nothing else. Other threads may go on using the device,
    /// but not on the closure's behalf: their work on a tensor that it writes is refused, and so is its use of their
    /// results. A result that they hand past it cannot be read after a replay with new inputs.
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
    /// The driver's, unless nothing was queued.
    commands: Option<Box<Opaque>>,
    launches: Vec<Noted>,
    blocks: Vec<BoundBlock>,
    refreshes: Vec<Refresh>,
    records: Option<Records>,
    /// Its lock also keeps replays apart.
    left_out: Mutex<LeftOut>,
    // Last, since it may close the driver.
    runtime: Arc<Runtime>,
}

/// Where a recording's kernels report bad indices. Each replay moves the reports to new slots of the ledger.
struct Records {
    block: Arc<Block>,
    count: usize,
    /// How many checks in a row have one record: 1, unless there are more than [`MOST_RECORDS`].
    sharing: usize,
}

impl Records {
    /// Points the launches that check indices, if there are any, at records of their own.
    fn new(runtime: &Runtime, Capture { launches, blocks, .. }: &mut Capture) -> Result<Option<Self>> {
        let checks = launches.iter().filter(|launch| launch.check.is_some()).count();
        if checks == 0 {
            return Ok(None);
        }
        let sharing = checks.div_ceil(MOST_RECORDS);
        let count = checks.div_ceil(sharing);
        let block = runtime.new_records(count)?;
        // It moves nothing, but a replay then has nothing to compile.
        runtime.move_faults(&block, count, 0)?;
        blocks.push(BoundBlock::new(&block, 0, Access::default()));
        for (number, (check, launch)) in launches.iter_mut().filter_map(|it| Some((it.check?, it))).enumerate() {
            launch.buffers[check.buffer] = (blocks.len() - 1, count * RECORD_BYTES, Access::default());
            check.aim(&mut launch.arguments, number / sharing);
        }
        Ok(Some(Self { block, count, sharing }))
    }
}

impl Recording {
    fn new(runtime: &Arc<Runtime>, mut captured: Capture, left_out: LeftOut) -> Result<Self> {
        captured.failure.take().map_or(Ok(()), Err)?;
        let records = Records::new(runtime, &mut captured)?;
        let Capture { launches, blocks, refreshes, .. } = captured;
        let bind = |&(position, bytes, _): &(usize, usize, _)| blocks[position].block.binding(bytes);
        let dispatches: Vec<_> = (launches.iter())
            .map(|launch| Dispatch {
                program: &*launch.program,
                groups: launch.groups,
                buffers: launch.buffers.iter().map(bind).collect(),
                arguments: &launch.arguments,
            })
            .collect();
        let commands = if launches.is_empty() {
            left_out.require_none().map(|()| None)?
        } else {
            // SAFETY: each was a valid launch whatever its tensors held, and they and the programs are kept.
            Some(runtime.with_room(|| unsafe { runtime.driver().record(&dispatches) })?)
        };
        Ok(Self {
            commands,
            launches,
            blocks,
            refreshes,
            records,
            left_out: Mutex::new(left_out),
            runtime: runtime.clone(),
        })
    }

    /// Queues the recorded work again, from any thread. No other thread's work runs in the middle of it.
    ///
    /// A bad index that it meets follows the data as any other does, and counts as this thread's.
    pub fn replay(&self) -> Result<()> {
        op("replay", || {
            forbid("a replay")?;
            self.refreshes.iter().try_for_each(|refresh| refresh())?;
            let mut left_out = lock(&self.left_out);
            if let Some(commands) = &self.commands {
                self.runtime.require_alive()?;
                self.runtime.watched(&self.blocks, Work::Kernel, || self.queue(&**commands))?;
            }
            left_out.spoil_stale();
            Ok(())
        })
    }

    fn queue(&self, commands: &Opaque) -> Result<()> {
        let runtime = &self.runtime;
        // SAFETY: the memory and the programs are alive, `drop` waits, and the caller holds the lock.
        let replay = || runtime.with_room(|| unsafe { runtime.driver().replay(commands) });
        let Some(Records { block, count, sharing }) = &self.records else {
            replay()?;
            if count_writes(&self.blocks) {
                self.spread_faults(|_| None);
            }
            return Ok(());
        };
        let mut slots = runtime.free_slots(*count)?;
        let first = slots.next();
        replay()?;
        runtime.move_faults(block, *count, first).map_err(|error| runtime.lose(&error))?;
        let lap = slots.take(*count).clone();
        drop(slots);
        count_writes(&self.blocks);
        self.spread_faults(|number| Some(Taint::of_slot(&lap, first + number / sharing)));
        Ok(())
    }

    /// Follows the data through the launches, while the device is busy with them.
    fn spread_faults(&self, taint_of_check: impl Fn(usize) -> Option<Taint>) {
        let (history, mut checks) = (|position: usize| &self.blocks[position].block.history, 0..);
        for Noted { buffers, check, fresh, .. } in &self.launches {
            fresh.iter().for_each(|&position| history(position).forget_faults());
            let operands = buffers.iter().map(|(position, _, access)| (history(*position), access));
            spread(operands, check.and_then(|_| taint_of_check(checks.next()?)));
        }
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
        f.debug_struct("Recording").field("launches", &self.launches.len()).finish_non_exhaustive()
    }
}
