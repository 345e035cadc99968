//! The memory behind a tensor, and copies between it and the host.

use std::ops::Range;
use std::sync::Arc;

use super::taint::{Fault, Taint};
use super::{Access, Block, BoundBlock, Role, Runtime, Work, capture};
use crate::raw::RawTensor;
use crate::{Error, ErrorKind, Result};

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
        if runtime.testing().poison && !capture::is_rehearsal() {
            buffer.write(0, &vec![0xff; bytes])?;
        }
        Ok(buffer)
    }

    /// Changes whenever a launch, an upload or a replay may have written the buffer.
    pub fn version(&self) -> u64 {
        self.block.history.version()
    }

    /// Overwrites the buffer from `offset` on. A recording does not repeat this.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        assert!(offset + bytes.len() <= self.bytes);
        if bytes.is_empty() {
            return Ok(());
        }
        let access = Access::replacing(offset..offset + bytes.len());
        self.transfer(access.clone(), || {
            self.block.history.count_write();
            // SAFETY: the range was just checked.
            unsafe { self.runtime.driver.upload(&*self.block.memory, offset, bytes) }
        })?;
        self.block.history.receive(&access, None);
        Ok(())
    }

    /// Waits for the queue, and copies from `offset` on, unless those bytes come from a fault. With nothing to copy,
    /// any fault of the buffer counts.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.download(offset, bytes)?.map_or(Ok(()), |fault| Err(self.runtime.report(&fault)))
    }

    /// As [`read`](Self::read), for a caller that cannot return the error: the thread's next wait still reports it.
    pub fn peek(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.download(offset, bytes)?.map_or(Ok(()), |fault| Err(fault.error.clone()))
    }

    /// Refuses what a read would, without the copy.
    pub(super) fn require_sound(&self, access: Access) -> Result<()> {
        self.transfer(access.clone(), || Ok(()))?;
        self.fault_in(access.reads)?.map_or(Ok(()), |fault| Err(self.runtime.report(&fault)))
    }

    fn download(&self, offset: usize, bytes: &mut [u8]) -> Result<Option<Arc<Fault>>> {
        capture::forbid("reading a tensor on the host")?;
        assert!(offset + bytes.len() <= self.bytes);
        let (driver, is_empty) = (&self.runtime.driver, bytes.is_empty());
        let range = if is_empty { 0..self.bytes.max(1) } else { offset..offset + bytes.len() };
        self.transfer(Access::reading(range.clone()), || {
            // SAFETY: the range was just checked.
            if is_empty { driver.wait() } else { unsafe { driver.download(&*self.block.memory, offset, bytes) } }
        })?;
        self.runtime.require_alive()?;
        self.fault_in(range)
    }

    fn transfer(&self, access: Access, copy: impl FnMut() -> Result<()>) -> Result<()> {
        let operand = BoundBlock::new(&self.block, self.bytes, access);
        self.runtime.watched(&[operand], Work::Transfer, || self.runtime.with_room(copy))
    }

    fn fault_in(&self, bytes: Range<usize>) -> Result<Option<Arc<Fault>>> {
        self.block.history.taint(&bytes).map_or(Ok(None), |taint| self.runtime.resolve(taint))
    }
}

impl RawTensor {
    /// For a call that should have written the elements and cannot return its error: it follows the data instead, and
    /// fails a recording in progress.
    pub(crate) fn spoil(&self, error: Error) {
        capture::fail(&error);
        let (history, taint) = (&self.buffer().block.history, Taint::Known(self.runtime().own_fault(error)));
        history.count_write();
        history.receive(&Access::of(self, Role::Update), Some(&taint));
    }

    /// Refuses elements that come from such a call. The host knows that without waiting.
    pub fn require_unspoiled(&self) -> Result<()> {
        match self.buffer().block.history.taint(&Access::of(self, Role::Read).reads) {
            Some(Taint::Known(fault)) if fault.error.kind() != ErrorKind::IndexOutOfRange => {
                Err(self.runtime().report(&fault))
            }
            _ => Ok(()),
        }
    }
}
