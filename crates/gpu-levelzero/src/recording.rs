//! Command lists that are closed once and executed many times.
//!
//! They run on a command queue beside the immediate list, and the two pass the turn on the device by two events:
//!
//! | The immediate list | A recorded list |
//! |---|---|
//! | earlier work; resets `finished`; signals `start` | |
//! | | waits for `start` and resets it; its launches; signals `finished` |
//! | waits for `finished`; later work | |
//!
//! Each signal is submitted before the wait for it, so neither blocks the other where they share an engine.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use gpu_core::Result;
use gpu_core::internal::{Dispatch, lock, most_effort};
use level_zero_sys::*;

use crate::api::{Owned, call, get};
use crate::context::{Context, Memory};
use crate::events::{Event, as_loss};
use crate::list::{List, NO_EVENT};
use crate::program::Program;

/// A list is one submission, which a desktop's watchdog times as a whole.
const LAUNCHES_PER_LIST: usize = 128;

/// What all of a device's recordings run on.
pub(crate) struct Player {
    queue: Owned<ze_command_queue_handle_t>,
    pub start: Event,
    pub finished: Event,
    context: Arc<Context>,
}

impl Player {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        let (api, device, description) = (context.api(), context.adapter.device, context.queue_description());
        // SAFETY: the handles are live. Each part holds the `Arc`, and waits for itself before it lets go.
        let queue = unsafe {
            let queue = get!(api, zeCommandQueueCreate(context.handle(), device, &description))?;
            Owned::new(queue, api.zeCommandQueueDestroy)
        };
        let event = || Event::new(context, ZE_EVENT_SCOPE_FLAG_DEVICE);
        Ok(Arc::new(Self { queue, start: event()?, finished: event()?, context: context.clone() }))
    }
}

/// Launches that are ready to be queued any number of times.
pub struct Recording {
    /// In the order of their next executions.
    parts: Mutex<VecDeque<Part>>,
    parts_per_replay: usize,
}

impl Recording {
    /// # Safety
    /// No other thread uses the programs meanwhile. Each launch is safe to run, for as long as the result lives.
    pub(crate) unsafe fn new(player: &Arc<Player>, dispatches: &[Dispatch<'_, Program, Memory>]) -> Result<Self> {
        let most = most_effort(&player.context.adapter.info);
        let runs = short_runs(dispatches, most, |launch| {
            launch.program.effort(launch.groups, &launch.buffers, launch.arguments)
        });
        let parts_per_replay = runs.len();
        let runs = runs.iter().scan(0, |next, &run| Some((std::mem::replace(next, *next + run.len()), run))).cycle();
        // A list that is running may not be submitted, so a lone one has a twin to be queued behind it.
        // SAFETY: the caller's conditions are the same.
        let parts = runs.take(parts_per_replay.max(2)).map(|(first, run)| unsafe { Part::new(player, run, first) });
        Ok(Self { parts: Mutex::new(parts.collect::<Result<_>>()?), parts_per_replay })
    }

    /// Gives `play` each part of one replay. A failure after the first cannot be taken back, and is a loss.
    pub(crate) fn each_part(&self, mut play: impl FnMut(&mut Part) -> Result<()>) -> Result<()> {
        let mut parts = lock(&self.parts);
        for played in 0..self.parts_per_replay {
            play(&mut parts[0]).map_err(|error| if played > 0 { as_loss(error) } else { error })?;
            parts.rotate_left(1);
        }
        Ok(())
    }
}

/// Cuts launches into lists. One that is too long for any list has its own.
fn short_runs<T>(launches: &[T], most_effort: u64, effort: impl Fn(&T) -> u64) -> Vec<&[T]> {
    let (mut runs, mut start, mut total) = (Vec::new(), 0, 0_u64);
    for (position, effort) in launches.iter().map(effort).enumerate() {
        total = total.saturating_add(effort);
        if position > start && (total > most_effort || position - start == LAUNCHES_PER_LIST) {
            runs.push(&launches[start..position]);
            (start, total) = (position, effort);
        }
    }
    runs.push(&launches[start..]);
    runs
}

/// One closed list.
pub(crate) struct Part {
    list: List,
    fence: Owned<ze_fence_handle_t>,
    /// Whether it was submitted since the host last waited for the fence.
    running: bool,
    pub player: Arc<Player>,
}

impl Part {
    /// Of the recording's launches from position `first` on.
    ///
    /// # Safety
    /// As for [`Recording::new`].
    unsafe fn new(player: &Arc<Player>, dispatches: &[Dispatch<'_, Program, Memory>], first: usize) -> Result<Self> {
        let (api, mut list) = (player.context.api(), List::recorded(&player.context)?);
        // SAFETY: the part holds the player, whose events the immediate list treats as the module's table says. The
        // caller vouches for the launches.
        let fence = unsafe {
            list.wait_for(player.start.handle(), NO_EVENT)?;
            list.reset(player.start.handle())?;
            let mut since_barrier = first;
            for (position, Dispatch { program, groups, buffers, arguments, after }) in (first..).zip(dispatches) {
                if after.iter().any(|&earlier| earlier >= since_barrier) {
                    list.barrier(NO_EVENT)?;
                    since_barrier = position;
                }
                list.launch(program.bind(buffers, arguments)?, *groups, NO_EVENT)?;
            }
            list.barrier(player.finished.handle())?;
            Owned::new(get!(api, zeFenceCreate(player.queue.handle(), &Default::default()))?, api.zeFenceDestroy)
        };
        list.close()?;
        Ok(Self { list, fence, running: false, player: player.clone() })
    }

    /// Waits for its last execution.
    pub fn wait(&mut self) -> Result<()> {
        let (api, fence) = (self.player.context.api(), self.fence.handle());
        if self.running {
            // SAFETY: the fence is live, and was submitted. An endless wait ends when the device is lost.
            unsafe {
                call!(api, zeFenceHostSynchronize(fence, u64::MAX)).and_then(|()| call!(api, zeFenceReset(fence)))
            }
            .map_err(as_loss)?;
        }
        self.running = false;
        Ok(())
    }

    /// # Safety
    /// It has been [waited](Self::wait) for, and a reset of `finished` and then a signal of `start` were submitted.
    pub unsafe fn execute(&mut self) -> Result<()> {
        let (api, queue, mut list) = (self.player.context.api(), self.player.queue.handle(), self.list.handle());
        // SAFETY: the list is closed and idle, and the fence is this queue's and is reset.
        unsafe { call!(api, zeCommandQueueExecuteCommandLists(queue, 1, &mut list, self.fence.handle())) }?;
        self.running = true;
        Ok(())
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        // Its last signal does not say that the device has left the list. A lost device uses nothing any more.
        _ = self.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_ends_at_its_most_launches_or_effort() {
        let lengths = |efforts: &[u64]| {
            short_runs(efforts, 1000, |&effort| effort).iter().map(|run| run.len()).collect::<Vec<_>>()
        };
        assert_eq!(lengths(&[1; 257]), [128, 128, 1]);
        assert_eq!(lengths(&[u64::MAX, 500, 500, 1, 1, u64::MAX]), [1, 2, 2, 1]);
    }
}
