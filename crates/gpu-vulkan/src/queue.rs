//! The device's queue: gathers commands, decides when to submit them, and outlasts a shortage of memory.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use ash::vk;
use gpu_core::internal::lock;
use gpu_core::{Error, ErrorKind, Result};

use crate::batch::{Batch, MAX_COMMANDS};
use crate::commands::{Commands, Stage};
use crate::context::Context;
use crate::error::During;
use crate::timeline::Timeline;

/// With this many submissions in flight, the host waits for the oldest.
const MAX_IN_FLIGHT: usize = 8;

/// With fewer in flight than this, the device is about to run dry.
const WELL_FED: usize = 2;

/// The commands, or the bytes of traffic, that are worth a submission to a device about to run dry.
const EARLY_COMMANDS: u32 = 16;
const EARLY_TRAFFIC: u64 = 16 << 20;

/// After [`OutOfMemory`](ErrorKind::OutOfMemory) it still has all the work that it took. Any other failure is for good.
pub struct Queue {
    state: Mutex<State>,
    timeline: Arc<Timeline>,
}

impl Queue {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let timeline = Arc::new(Timeline::new(context)?);
        let state = State {
            context: context.clone(),
            timeline: timeline.clone(),
            pending: Commands::default(),
            in_flight: VecDeque::new(),
            spare: Vec::new(),
            submitted: 0,
            border: None,
            failure: None,
        };
        Ok(Self { state: Mutex::new(state), timeline })
    }

    /// Queues the one command that `add` adds, unless it fails. Gives the number of the submission that will hold it.
    ///
    /// # Safety
    /// The command is valid on this device, and what it names outlives its run.
    pub unsafe fn push(&self, add: impl FnOnce(&mut Commands)) -> Result<u64> {
        let mut state = lock(&self.state);
        state.check()?;
        if state.is_full() {
            state.submit()?;
        }
        add(&mut state.pending);
        let number = state.submitted + 1;
        if state.is_full() || state.is_worth_submitting_early() {
            // The command is queued either way, and a failure that lasts is the next call's.
            _ = state.submit();
        }
        Ok(number)
    }

    /// Queues reusable batches in a row. A failure after the first loses the device.
    ///
    /// # Safety
    /// They are this device's, and they and what they name outlive their run.
    pub unsafe fn replay(&self, batches: &[Batch]) -> Result<()> {
        let mut state = lock(&self.state);
        for (number, batch) in batches.iter().enumerate() {
            state.send(Some(batch)).map_err(|error| if number == 0 { error } else { state.fail(&error) })?;
        }
        state.pending.follow_unknown_work();
        Ok(())
    }

    pub fn submit(&self) -> Result<()> {
        lock(&self.state).submit()
    }

    /// Whether a submission was done when the device was last asked.
    pub fn has_finished(&self, submission: u64) -> bool {
        lock(&self.state).retired() >= submission
    }

    /// Waits for a number that [`push`](Self::push) gave, while other threads go on queueing.
    pub fn finish(&self, submission: u64) -> Result<()> {
        let mut state = lock(&self.state);
        state.check()?;
        if submission > state.submitted {
            state.submit()?;
        }
        drop(state);
        let waited = self.timeline.wait(submission);
        let mut state = lock(&self.state);
        waited.or_else(|error| state.wait_another_way(&error))?;
        state.retire()
    }

    /// Waits for all work, the user's on a shared queue too. Callers then free what it used, whatever the result, so
    /// work that cannot be submitted now is given up, and the device with it.
    pub fn finish_all(&self) -> Result<()> {
        let mut state = lock(&self.state);
        let sent = if state.border.is_some() { state.send(None) } else { state.submit() };
        sent.map_err(|error| state.fail(&error))?;
        let last = state.submitted;
        drop(state);
        self.finish(last)
    }

    /// From now on, orders each submission fully against whatever else the Vulkan queue is given.
    pub fn share(&self) -> Result<()> {
        let mut state = lock(&self.state);
        if state.border.is_none() {
            let mut barrier = Commands::default();
            barrier.barrier(Stage::ANY, Stage::ANY.and(Stage::HOST));
            // SAFETY: a barrier names nothing.
            state.border = Some(unsafe { Batch::reusable(&state.context, &barrier) }?);
            if state.submitted > 0 {
                // Those have no border after them, so there must be another submission.
                state.pending.barrier(Stage::ANY, Stage::ANY);
            }
        }
        state.submit()
    }
}

struct State {
    context: Arc<Context>,
    timeline: Arc<Timeline>,
    pending: Commands,
    /// The submissions that may be running, oldest first, each with its batch of ordinary commands if it has one.
    in_flight: VecDeque<Option<Batch>>,
    spare: Vec<Batch>,
    /// The number of the last submission.
    submitted: u64,
    /// A full barrier, which begins and ends each submission to a queue that the user also has.
    border: Option<Batch>,
    /// Set once queued work has been lost, after which no result can be trusted.
    failure: Option<Error>,
}

fn is_shortage(error: &Error) -> bool {
    error.kind() == ErrorKind::OutOfMemory
}

impl State {
    fn is_full(&self) -> bool {
        self.pending.count >= MAX_COMMANDS || self.pending.is_long_for(&self.context.adapter.info)
    }

    /// A submission costs the host and the device as much as several small dispatches, so batches grow while the
    /// device has other work.
    fn is_worth_submitting_early(&mut self) -> bool {
        (self.pending.count.is_multiple_of(EARLY_COMMANDS) || self.pending.traffic >= EARLY_TRAFFIC)
            && (self.in_flight.len() < WELL_FED || self.retire().is_ok() && self.in_flight.len() < WELL_FED)
    }

    fn submit(&mut self) -> Result<()> {
        if self.pending.list.is_empty() { self.check() } else { self.send(None) }
    }

    /// Makes one submission, of the pending commands and then `reusable`.
    fn send(&mut self, reusable: Option<&Batch>) -> Result<()> {
        self.check()?;
        let sent = match self.try_to_send(reusable) {
            Err(error) if is_shortage(&error) => self.free_batches().and_then(|()| self.try_to_send(reusable)),
            sent => sent,
        };
        sent.map_err(|error| self.fail_unless_shortage(error))
    }

    fn try_to_send(&mut self, reusable: Option<&Batch>) -> Result<()> {
        if self.in_flight.len() >= MAX_IN_FLIGHT {
            self.timeline.wait(self.retired() + 1)?;
            self.retire()?;
        }
        let batch = (!self.pending.list.is_empty()).then(|| self.encode()).transpose()?;
        let batches = [self.border.as_ref(), batch.as_ref(), reusable, self.border.as_ref()];
        let handles: Vec<_> = batches.into_iter().flatten().map(|batch| batch.handle).collect();
        let (semaphores, values) = ([self.timeline.semaphore], [self.submitted + 1]);
        let mut signal = vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&values);
        let info =
            vk::SubmitInfo::default().command_buffers(&handles).signal_semaphores(&semaphores).push_next(&mut signal);
        let Context { device, queue, .. } = &*self.context;
        // SAFETY: the batches are complete, and `&mut self` excludes other use of the queue. A submission that runs
        // out of memory has no effect.
        unsafe { device.queue_submit(*queue, &[info], vk::Fence::null()) }.during("submit work")?;
        self.submitted += 1;
        self.in_flight.push_back(batch);
        self.pending.clear();
        Ok(())
    }

    fn encode(&mut self) -> Result<Batch> {
        if self.spare.is_empty() {
            self.retire()?;
        }
        let mut batch = self.spare.pop().map_or_else(|| Batch::new(&self.context), Ok)?;
        // SAFETY: `push` was given only valid commands, and keeps to `MAX_COMMANDS`.
        unsafe { batch.fill(&self.pending, vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT) }.map(|()| batch)
    }

    fn free_batches(&mut self) -> Result<()> {
        self.timeline.wait(self.submitted)?;
        self.retire()?;
        self.spare.clear();
        Ok(())
    }

    /// Takes back the batches that are done, and resolves their timestamps.
    fn retire(&mut self) -> Result<()> {
        self.check()?;
        let retired = self.timeline.finished(self.submitted).and_then(|finished| {
            while self.retired() < finished {
                self.in_flight[0].iter_mut().try_for_each(Batch::resolve_timestamps)?;
                self.spare.extend(self.in_flight.pop_front().flatten());
            }
            Ok(())
        });
        retired.map_err(|error| self.fail_unless_shortage(error))
    }

    fn retired(&self) -> u64 {
        self.submitted - self.in_flight.len() as u64
    }

    fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn wait_another_way(&mut self, cause: &Error) -> Result<()> {
        if is_shortage(cause) && self.drain() { Ok(()) } else { Err(self.fail(cause)) }
    }

    fn fail_unless_shortage(&mut self, error: Error) -> Error {
        if is_shortage(&error) { error } else { self.fail(&error) }
    }

    /// Gives up on the device. Earlier work ends first, as callers will now free what it uses.
    fn fail(&mut self, cause: &Error) -> Error {
        if self.failure.is_none() {
            self.drain();
        }
        let lost = || Error::new(ErrorKind::DeviceLost, format!("the device must be opened again: {cause}"));
        self.failure.get_or_insert_with(lost).clone()
    }

    /// Waits for all that was submitted, and tells whether that worked. A lost device runs nothing any more.
    fn drain(&mut self) -> bool {
        // SAFETY: `&mut self` excludes other use of the queue.
        let idle = unsafe { self.context.device.queue_wait_idle(self.context.queue) };
        idle.is_ok() || self.timeline.wait(self.submitted).is_ok()
    }
}
