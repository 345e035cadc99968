//! The memory behind a tensor, and copies between it and the host.

use std::sync::Arc;

use super::{Block, BoundBlock, Runtime, capture};
use crate::Result;

/// The memory that a tensor shares with its views.
pub(crate) struct Buffer {
    // Dropped before the runtime, which may close the driver.
    pub block: Arc<Block>,
    pub bytes: usize,
    pub runtime: Arc<Runtime>,
}

impl Buffer {
    pub fn new(runtime: &Arc<Runtime>, bytes: usize) -> Result<Self> {
        let block = capture::take_block(runtime, runtime.capacity_for(bytes)?)?;
        let buffer = Self { block, bytes, runtime: runtime.clone() };
        if runtime.testing.poison {
            buffer.write(0, &vec![0xff; bytes])?;
        }
        Ok(buffer)
    }

    /// All of it, as a launch takes it.
    pub fn binding(&self, is_written: bool) -> BoundBlock {
        BoundBlock { block: self.block.clone(), bytes: self.bytes.next_multiple_of(4), is_written }
    }

    /// Changes whenever a launch, an upload or a replay may have written the buffer.
    #[allow(dead_code)]
    pub fn version(&self) -> u64 {
        self.block.version()
    }

    /// Overwrites the buffer from `offset` on. A recording does not repeat this.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        assert!(offset + bytes.len() <= self.bytes);
        if bytes.is_empty() {
            return Ok(());
        }
        self.block.mark_written();
        // SAFETY: the range was just checked.
        self.runtime.with_room(|| unsafe { self.runtime.driver.upload(&*self.block.memory, offset, bytes) })
    }

    /// Waits for the queue, copies from `offset` on, and reports this thread's first bad index.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        if bytes.is_empty() {
            return self.runtime.wait();
        }
        self.peek(offset, bytes)?;
        self.runtime.report_fault()
    }

    /// As [`read`](Self::read) of at least a byte, but leaves a bad index for a later call to report.
    pub fn peek(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        capture::forbid("reading a tensor on the host")?;
        assert!(offset + bytes.len() <= self.bytes);
        // SAFETY: the range was just checked.
        self.runtime.with_room(|| unsafe { self.runtime.driver.download(&*self.block.memory, offset, bytes) })?;
        self.runtime.require_alive()
    }
}
