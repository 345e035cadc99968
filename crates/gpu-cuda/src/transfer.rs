//! Copies between ordinary host memory and the device, through pinned buffers.

use std::ffi::c_void;
use std::ptr;
use std::sync::{Mutex, MutexGuard};

use gpu_core::Result;
use gpu_core::internal::{STAGE_BYTES, in_parallel, lock, share_of};

use crate::context::{Event, Owned, Stream};
use crate::sys::{self, CUdeviceptr, CUevent_flags};

const DOWNLOAD: &str = "copy from the device";

/// The pinned buffers that no copy is using. Each is allocated when first needed.
#[derive(Default)]
pub(crate) struct Staging {
    idle: Mutex<Vec<Stage>>,
}

impl Staging {
    /// Queues a copy to the device. `bytes` is free on return.
    ///
    /// # Safety
    /// The range at `to` lies within an allocation.
    pub unsafe fn upload(&self, stream: &Stream, to: CUdeviceptr, bytes: &[u8]) -> Result<()> {
        let share = share_of(bytes.len());
        in_parallel(bytes.chunks(share).zip((to..).step_by(share)), |(part, to)| {
            self.with_stage(stream, |stage| {
                let mut chunks = part.chunks(STAGE_BYTES).zip((to..).step_by(STAGE_BYTES));
                // SAFETY: each chunk is part of the caller's range.
                chunks.try_for_each(|(chunk, to)| unsafe { stage.upload(stream, to, chunk) })
            })
        })
    }

    /// Copies from the device, after the work queued so far.
    ///
    /// # Safety
    /// The range at `from` lies within an allocation.
    pub unsafe fn download(&self, stream: &Stream, from: CUdeviceptr, bytes: &mut [u8]) -> Result<()> {
        let share = share_of(bytes.len());
        if share == bytes.len() {
            // For one thread, the driver's own staging does as well as ours.
            // SAFETY: the caller's promise, and `bytes` is borrowed until the copy is over.
            stream.context().call(DOWNLOAD, || unsafe {
                sys::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), from, bytes.len(), *stream.handle())
            })?;
            return stream.wait();
        }
        in_parallel(bytes.chunks_mut(share).zip((from..).step_by(share)), |(part, from)| {
            self.with_stage(stream, |stage| {
                let mut chunks = part.chunks_mut(STAGE_BYTES).zip((from..).step_by(STAGE_BYTES));
                // SAFETY: each chunk is part of the caller's range.
                chunks.try_for_each(|(chunk, from)| unsafe { stage.download(stream, from, chunk) })
            })
        })
    }

    /// Lends a stage. After a failure its state is unknown, so it is not used again.
    fn with_stage(&self, stream: &Stream, copy: impl FnOnce(&mut Stage) -> Result<()>) -> Result<()> {
        let idle = self.idle().pop();
        let mut stage = idle.map_or_else(|| Stage::new(stream), Ok)?;
        copy(&mut stage)?;
        self.idle().push(stage);
        Ok(())
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Stage>> {
        lock(&self.idle)
    }
}

/// One pinned buffer. Uploads fill it from the start, so that small ones seldom wait for the device.
struct Stage {
    memory: Owned<*mut c_void>,
    /// Queued uploads may still read the bytes before this.
    used: usize,
    last_copy: Event,
}

impl Stage {
    fn new(stream: &Stream) -> Result<Self> {
        let context = stream.context();
        // SAFETY: the two functions are a pair.
        let memory = unsafe {
            context.create("pin host memory", |out| sys::cuMemHostAlloc(out, STAGE_BYTES, 0), sys::cuMemFreeHost)
        }?;
        Ok(Self { memory, used: 0, last_copy: Event::new(context, CUevent_flags::CU_EVENT_DISABLE_TIMING)? })
    }

    /// # Safety
    /// `chunk` fits a stage, and the range at `to` lies within an allocation.
    unsafe fn upload(&mut self, stream: &Stream, to: CUdeviceptr, chunk: &[u8]) -> Result<()> {
        if self.used + chunk.len() > STAGE_BYTES {
            self.finish_copies()?;
        }
        // SAFETY: the chunk fits after `used`, where no queued copy reads, and stays there until `finish_copies`.
        stream.context().call("copy to the device", || unsafe {
            let staged = self.memory.handle().byte_add(self.used);
            ptr::copy_nonoverlapping(chunk.as_ptr(), staged.cast(), chunk.len());
            sys::cuMemcpyHtoDAsync_v2(to, staged, chunk.len(), *stream.handle())
        })?;
        self.used = (self.used + chunk.len()).next_multiple_of(256);
        self.last_copy.record(stream)
    }

    /// # Safety
    /// `chunk` fits a stage, and the range at `from` lies within an allocation.
    unsafe fn download(&mut self, stream: &Stream, from: CUdeviceptr, chunk: &mut [u8]) -> Result<()> {
        let staged = *self.memory.handle();
        // SAFETY: the caller's promise. Uploads that read the stage are earlier in the same stream.
        let copy = || unsafe { sys::cuMemcpyDtoHAsync_v2(staged, from, chunk.len(), *stream.handle()) };
        stream.context().call(DOWNLOAD, copy)?;
        self.last_copy.record(stream)?;
        self.finish_copies()?;
        // SAFETY: the device has written these bytes.
        unsafe { ptr::copy_nonoverlapping(staged.cast(), chunk.as_mut_ptr(), chunk.len()) };
        Ok(())
    }

    fn finish_copies(&mut self) -> Result<()> {
        self.last_copy.wait()?;
        self.used = 0;
        Ok(())
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // This fails only on a lost device, which copies nothing more.
        let _ = self.finish_copies();
    }
}
