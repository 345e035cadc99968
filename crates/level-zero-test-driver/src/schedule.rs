//! Running commands: only while the host waits, and in the least convenient order that barriers and events allow.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::Instant;

use level_zero_sys::*;

use crate::commands::{Action, Command};
use crate::device::{TICKS_PER_SECOND, TIMESTAMP_BITS};
use crate::events::Event;
use crate::failures::Call;
use crate::memory::Write;
use crate::objects::{Entry, Handle, Object, Objects};

impl Objects {
    /// Gives a command to an immediate list or a command queue.
    pub fn submit(&mut self, queue: Handle, command: Command) {
        if let Some(event) = command.signal {
            // A signal may also be reset by a list that is submitted later, so running checks once more.
            let is_reset = !self.event(event).signalled || self.is_used(event);
            assert!(is_reset, "an event was signalled again without a reset");
        }
        self.submitted += 1;
        self.pending.entry(queue).or_default().push_back((self.submitted, command));
    }

    /// Runs commands of the context of `awaited` until it is signalled, and no longer.
    pub fn host_wait(
        &mut self,
        awaited: Handle,
        timeout: u64,
        is_signalled: impl Fn(&mut Self) -> bool,
    ) -> ze_result_t {
        if timeout != u64::MAX && !is_signalled(self) {
            return ZE_RESULT_NOT_READY;
        }
        self.attempt(Call::Wait, |objects| {
            let context = objects.context_of(awaited);
            // The device sees its own writes.
            objects.unflushed.iter_mut().for_each(Write::toggle);
            while !is_signalled(objects) {
                let (queue, command) =
                    objects.take_latest(context).expect("the host waited for a signal that never comes");
                objects.run(queue, command);
            }
            objects.unflushed.iter_mut().rev().for_each(Write::toggle);
        })
    }

    /// Of the commands that may run now, the one that was submitted last.
    fn take_latest(&mut self, context: Handle) -> Option<(Handle, Command)> {
        let queues = self.pending.iter().filter(|(queue, _)| self.context_of(**queue) == context);
        let ready =
            queues.filter_map(|(&queue, pending)| self.last_ready(pending).map(|at| (pending[at].0, queue, at)));
        let (_, queue, at) = ready.max()?;
        Some((queue, self.pending.get_mut(&queue)?.remove(at)?.1))
    }

    fn last_ready(&self, pending: &VecDeque<(usize, Command)>) -> Option<usize> {
        let is_signalled =
            |event| matches!(self.entries[event], Entry { object: Object::Event(Event { signalled: true, .. }), .. });
        for (at, (_, command)) in pending.iter().enumerate() {
            match &command.action {
                Action::WaitFor(event) => return if is_signalled(event) { Some(at) } else { at.checked_sub(1) },
                Action::Barrier | Action::SignalFence(_) => return Some(at.saturating_sub(1)),
                _ => {}
            }
        }
        pending.len().checked_sub(1)
    }

    fn run(&mut self, queue: Handle, command: Command) {
        match command.action {
            Action::Barrier => {}
            Action::WaitFor(event) => {
                assert!(self.event(event).reaches_lists, "a list waited for an event that lacks the device's scope");
            }
            Action::SignalFence(fence) => {
                self.fence(fence).signalled = true;
                self.flush(queue);
            }
            Action::Reset(event) => self.event(event).signalled = false,
            Action::Copy { to, from, bytes } => {
                // SAFETY: the range was checked when this was appended, and cannot have been freed since.
                self.write(queue, to, unsafe { std::slice::from_raw_parts(from as *const u8, bytes) }.to_vec());
            }
            Action::Launch(launch) => {
                launch.run();
                self.launches += 1;
            }
            Action::Timestamp { to } => self.write(queue, to, clock().to_ne_bytes().into()),
        }
        if let Some(event) = command.signal.map(|event| self.event(event)) {
            assert!(!event.signalled, "an event was signalled again without a reset");
            event.signalled = true;
            if event.reaches_host {
                self.flush(queue);
            }
        }
    }

    /// Lets the host see what the queue's context has written.
    fn flush(&mut self, queue: Handle) {
        let (context, mut unflushed) = (self.context_of(queue), std::mem::take(&mut self.unflushed));
        unflushed.retain(|write| self.context_of(write.allocation) != context);
        self.unflushed = unflushed;
    }
}

/// Wraps just after its first reading.
fn clock() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let ticks = (START.elapsed().as_secs_f64() * TICKS_PER_SECOND as f64) as u64;
    ticks.wrapping_sub(1000) % (1 << TIMESTAMP_BITS)
}
