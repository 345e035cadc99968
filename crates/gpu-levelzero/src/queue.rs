//! Asynchronous, in-order execution on an immediate command list.

use std::sync::{Arc, OnceLock};

use gpu_core::internal::{Binding, Dispatch};
use gpu_core::{Error, ErrorKind, Result};
use level_zero_sys::*;

use crate::context::{Context, Memory};
use crate::events::{Event, Progress};
use crate::list::{List, NO_EVENT};
use crate::program::Program;
use crate::recording::{Part, Player, Recording};

/// Copies pass through this much host memory, since the device need not be able to reach the caller's.
const STAGING_BYTES: usize = 16 << 20;

/// The device's clock at a point in the queue, known after the next wait.
pub(crate) type Ticks = Arc<OnceLock<u64>>;

/// Command lists and kernels' arguments are not thread-safe, so every method takes `&mut self`.
pub(crate) struct Queue {
    list: List,
    progress: Progress,
    /// Shows the host what the device wrote.
    flushed: Event,
    /// Made for the first recording.
    player: Option<Arc<Player>>,
    staging: Memory,
    /// How much of `staging` belongs to commands that may not have run yet.
    staged: usize,
    /// Timestamps that are on their way to these offsets in `staging`.
    timestamps: Vec<(usize, Ticks)>,
    /// Whether anything was appended since the last wait.
    busy: bool,
    lost: Option<Error>,
    context: Arc<Context>,
}

impl Queue {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        Ok(Self {
            list: List::immediate(&context)?,
            progress: Progress::new(&context)?,
            flushed: Event::new(&context, ZE_EVENT_SCOPE_FLAG_HOST)?,
            player: None,
            staging: Memory::on_host(&context, STAGING_BYTES)?,
            staged: 0,
            timestamps: Vec::new(),
            busy: false,
            lost: None,
            context,
        })
    }

    /// The way to every other method. A loss is final, so that nothing waits for a signal that will never come.
    pub fn unless_lost<T>(&mut self, action: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(loss) = &self.lost {
            return Err(loss.clone());
        }
        action(self).inspect_err(|error| {
            if error.kind() == ErrorKind::DeviceLost {
                // Callers now free what is in flight, and a device that we gave up on may still be running it.
                _ = self.wait();
                self.lost = Some(error.clone());
            }
        })
    }

    /// # Safety
    /// `to` has room for `bytes` in device memory that lives until the next wait.
    pub unsafe fn upload(&mut self, to: *mut u8, bytes: &[u8]) -> Result<()> {
        for (index, piece) in bytes.chunks(STAGING_BYTES).enumerate() {
            let offset = self.reserve(piece.len())?;
            let (to, staged) = (to.wrapping_add(index * STAGING_BYTES), self.staging.at(offset));
            // SAFETY: the reserved range is ours until the next wait, and the caller vouches for the destination.
            unsafe {
                staged.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                self.append(|list, signal| list.copy(to, staged, piece.len(), signal))?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// `from` points to as many bytes of device memory as `bytes` has.
    pub unsafe fn download(&mut self, from: *const u8, bytes: &mut [u8]) -> Result<()> {
        for (index, piece) in bytes.chunks_mut(STAGING_BYTES).enumerate() {
            let offset = self.reserve(piece.len())?;
            let (staged, from) = (self.staging.at(offset), from.wrapping_add(index * STAGING_BYTES));
            // SAFETY: the caller vouches for the source. After the wait the device has filled the reserved range,
            // and nothing else can reserve it before it is read.
            unsafe {
                self.append(|list, signal| list.copy(staged, from, piece.len(), signal))?;
                self.wait()?;
                piece.as_mut_ptr().copy_from_nonoverlapping(staged, piece.len());
            }
        }
        Ok(())
    }

    /// # Safety
    /// The program is used with no other queue, and is safe to run with these parameters. It and its buffers live
    /// until the next wait.
    pub unsafe fn launch(
        &mut self,
        program: &Program,
        groups: u32,
        buffers: &[Binding<'_, Memory>],
        arguments: &[u64],
    ) -> Result<()> {
        // SAFETY: `&mut self` keeps other threads from the kernel, and the caller vouches for the rest.
        unsafe { self.append(|list, signal| list.launch(program.bind(buffers, arguments)?, groups, signal)) }
    }

    /// # Safety
    /// Each is as [`launch`](Self::launch) needs it, and what they use outlives the result.
    pub unsafe fn record(&mut self, dispatches: &[Dispatch<'_, Program, Memory>]) -> Result<Recording> {
        let player = self.player.take().map_or_else(|| Player::new(&self.context), Ok)?;
        // SAFETY: as for `launch`.
        unsafe { Recording::new(self.player.insert(player), dispatches) }
    }

    /// # Safety
    /// This queue made the recording.
    pub unsafe fn replay(&mut self, recording: &Recording) -> Result<()> {
        // SAFETY: the caller's condition is the same.
        recording.each_part(|part| unsafe { self.play(part) })
    }

    /// Queues all of a part, or else none of it.
    ///
    /// # Safety
    /// This queue made the part.
    unsafe fn play(&mut self, part: &mut Part) -> Result<()> {
        part.wait()?;
        let (start, finished) = (part.player.start.handle(), part.player.finished.handle());
        // SAFETY: this queue holds the player. Every signal of `start` is followed by one reset: the part's, or else
        // the host's. The last wait for `finished` is before the reset.
        unsafe {
            self.next_command()?.reset(finished)?;
            self.list.barrier(start)?;
            if let Err(error) = part.execute() {
                // Until the earlier parts are over, the signal could be one of theirs.
                self.progress.wait_for_all()?;
                part.player.start.consume()?;
                return Err(error);
            }
            // If the device cannot be told to wait for the part, the host does.
            self.progress.follow(|signal| self.list.wait_for(finished, signal)).or_else(|_| part.wait())
        }
    }

    pub fn timestamp(&mut self) -> Result<Ticks> {
        let offset = self.reserve(size_of::<u64>())?;
        let to = self.staging.at(offset).cast();
        // SAFETY: the reserved range is aligned, and is the device's until the next wait.
        unsafe { self.append(|list, signal| list.timestamp(to, signal)) }?;
        let ticks = Ticks::default();
        self.timestamps.push((offset, ticks.clone()));
        Ok(ticks)
    }

    /// Even after a failure no work is in flight, but the host may not see what it wrote.
    pub fn wait(&mut self) -> Result<()> {
        if self.busy {
            // SAFETY: the event is ours alone, and is consumed after each signal.
            let flushed = unsafe { self.list.barrier(self.flushed.handle()).and_then(|()| self.flushed.consume()) };
            self.progress.wait_for_all().and(flushed)?;
        }
        for (offset, ticks) in self.timestamps.drain(..) {
            // SAFETY: the device has written this aligned, reserved range.
            ticks.get_or_init(|| unsafe { self.staging.at(offset).cast::<u64>().read() });
        }
        (self.busy, self.staged) = (false, 0);
        Ok(())
    }

    /// # Safety
    /// `command` appends one command that signals the event, or fails.
    unsafe fn append(&mut self, command: impl FnOnce(&mut List, ze_event_handle_t) -> Result<()>) -> Result<()> {
        self.next_command()?;
        // SAFETY: the list submits what it is given.
        unsafe { self.progress.follow(|signal| command(&mut self.list, signal)) }
    }

    /// The list, ready for a command that must follow all earlier ones.
    fn next_command(&mut self) -> Result<&mut List> {
        if self.busy {
            // SAFETY: the barrier names nothing.
            unsafe { self.list.barrier(NO_EVENT) }?;
        }
        self.busy = true;
        Ok(&mut self.list)
    }

    /// The offset of a range of `staging` that no command uses. Ranges share no cache line.
    fn reserve(&mut self, bytes: usize) -> Result<usize> {
        if self.staged + bytes > STAGING_BYTES {
            self.wait()?;
        }
        let offset = self.staged;
        self.staged += bytes.next_multiple_of(64);
        Ok(offset)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // A failed wait leaves nothing in flight either.
        _ = self.unless_lost(Self::wait);
    }
}
