//! Copies between ordinary host memory and the device, through a few staging buffers that are made when needed.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use gpu_core::Result;
use gpu_core::internal::{STAGE_BYTES, in_parallel, lock, share_of};

use crate::buffer::Staging;
use crate::context::Context;
use crate::memory::{ALIGNMENT, Region};
use crate::queue::Queue;

/// With this many stages full and waiting for the device, a copy waits for the oldest and makes no more.
const MOST_WAITING: usize = 4;

pub struct Transfers {
    context: Arc<Context>,
    /// The stages that no thread has, in the order of their last use.
    idle: Mutex<VecDeque<Stage>>,
}

/// Filled from the start, so that small copies seldom wait for the device.
struct Stage {
    memory: Staging,
    /// Queued copies may still use the bytes before this, until submission `last_use` is done.
    used: usize,
    last_use: u64,
}

impl Transfers {
    pub fn new(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), idle: Mutex::default() }
    }

    /// # Safety
    /// `to` starts a range of this device's memory that holds `bytes`, and outlives the copy, as `self` does.
    pub unsafe fn upload(&self, queue: &Queue, to: Region, bytes: &[u8]) -> Result<()> {
        let share = share_of(bytes.len());
        in_parallel(bytes.chunks(share).zip((0..).step_by(share)), |(part, start)| {
            part.chunks(STAGE_BYTES).zip((start..).step_by(STAGE_BYTES)).try_for_each(|(chunk, at)| {
                let to = to.part(at, chunk.len());
                // SAFETY: the chunk is part of the caller's range.
                self.with_room(queue, chunk.len(), |stage| unsafe { stage.upload(queue, to, chunk) })
            })
        })
    }

    /// # Safety
    /// As for [`upload`](Self::upload).
    pub unsafe fn download(&self, queue: &Queue, from: Region, bytes: &mut [u8]) -> Result<()> {
        let share = share_of(bytes.len());
        in_parallel(bytes.chunks_mut(share).zip((0..).step_by(share)), |(part, start)| {
            part.chunks_mut(STAGE_BYTES).zip((start..).step_by(STAGE_BYTES)).try_for_each(|(chunk, at)| {
                let from = from.part(at, chunk.len());
                // SAFETY: the chunk is part of the caller's range.
                self.with_room(queue, chunk.len(), |stage| unsafe { stage.download(queue, from, chunk) })
            })
        })
    }

    /// Lends a stage that has room for so many bytes. It is kept after a failure too, as queued copies may name it.
    fn with_room(&self, queue: &Queue, bytes: usize, copy: impl FnOnce(&mut Stage) -> Result<()>) -> Result<()> {
        let mut stage = self.choose(queue, bytes)?;
        let emptied = if stage.has_room(bytes) { Ok(()) } else { stage.finish_copies(queue) };
        let copied = emptied.and_then(|()| copy(&mut stage));
        lock(&self.idle).push_back(stage);
        copied
    }

    /// One with room, or else the one that will be free first, unless a new one would spare the wait.
    fn choose(&self, queue: &Queue, bytes: usize) -> Result<Stage> {
        let mut idle = lock(&self.idle);
        let ready = (idle.iter().rposition(|stage| stage.has_room(bytes)))
            .or_else(|| (idle.len() >= MOST_WAITING || queue.has_finished(idle.front()?.last_use)).then_some(0));
        if let Some(stage) = ready.and_then(|position| idle.remove(position)) {
            return Ok(stage);
        }
        drop(idle);
        match Staging::new(&self.context, STAGE_BYTES) {
            Ok(memory) => Ok(Stage { memory, used: 0, last_use: 0 }),
            Err(error) => lock(&self.idle).pop_front().ok_or(error),
        }
    }
}

impl Stage {
    fn has_room(&self, bytes: usize) -> bool {
        self.used + bytes <= STAGE_BYTES
    }

    /// Takes the next bytes, for which there is room.
    fn reserve(&mut self, bytes: usize) -> Region {
        let region = self.memory.buffer.region().part(self.used, bytes);
        self.used = (self.used + bytes).next_multiple_of(ALIGNMENT as usize);
        region
    }

    fn finish_copies(&mut self, queue: &Queue) -> Result<()> {
        queue.finish(self.last_use).map(|()| self.used = 0)
    }

    /// # Safety
    /// There is room for `chunk`, and `to` is a live region of its size.
    unsafe fn upload(&mut self, queue: &Queue, to: Region, chunk: &[u8]) -> Result<()> {
        let staged = self.reserve(chunk.len());
        // SAFETY: no queued copy uses the reserved bytes, and they stay as they are until this one is done.
        unsafe {
            self.memory.write(staged.offset as usize, chunk);
            self.last_use = queue.push(|commands| commands.copy(staged, to))?;
        }
        if chunk.len() == STAGE_BYTES {
            // It crosses the bus while the host fills the next stage. A failure that lasts is the next call's.
            _ = queue.submit();
        }
        Ok(())
    }

    /// # Safety
    /// There is room for `chunk`, and `from` is a live region of its size.
    unsafe fn download(&mut self, queue: &Queue, from: Region, chunk: &mut [u8]) -> Result<()> {
        let staged = self.reserve(chunk.len());
        // SAFETY: the caller's promise, and no queued copy uses the reserved bytes.
        self.last_use = unsafe { queue.push(|commands| commands.copy_for_host(from, staged)) }?;
        self.finish_copies(queue)?;
        // SAFETY: the device has written these bytes.
        unsafe { self.memory.read(staged.offset as usize, chunk) };
        Ok(())
    }
}
