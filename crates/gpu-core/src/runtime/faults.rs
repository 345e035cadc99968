//! Bad indices that kernels have met. Each thread has its own record, so an error reaches the thread that caused it.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use super::{Block, Runtime, capture, lock};
use crate::{Error, ErrorKind, Result};

/// A record is four 64-bit words: the number of the op that claimed it or 0, the index, the size, and padding.
pub(crate) const FAULT_BYTES: usize = 32;

#[derive(Default)]
pub(super) struct Faults {
    /// Records that kernels may have written since their thread last looked.
    pending: HashMap<ThreadId, Arc<Block>>,
    /// Records known to be zero.
    clean: Vec<Arc<Block>>,
    /// Op number 1 is the first.
    ops: Vec<&'static str>,
}

impl Runtime {
    /// The number by which an op claims a record.
    pub(crate) fn fault_number(&self, op: &'static str) -> u32 {
        let mut faults = lock(&self.faults);
        let position = faults.ops.iter().position(|&known| known == op).unwrap_or_else(|| {
            faults.ops.push(op);
            faults.ops.len() - 1
        });
        position as u32 + 1
    }

    /// This thread's record, or that of the recording that it is making.
    pub(crate) fn fault_record(&self) -> Result<Arc<Block>> {
        if let Some(record) = capture::fault_record(self) {
            return record;
        }
        let thread = thread::current().id();
        let mut faults = lock(&self.faults);
        let known = faults.pending.get(&thread).cloned().or_else(|| faults.clean.pop());
        drop(faults);
        let record = known.map_or_else(|| self.new_fault_record(), Ok)?;
        lock(&self.faults).pending.insert(thread, record.clone());
        Ok(record)
    }

    pub(super) fn new_fault_record(&self) -> Result<Arc<Block>> {
        let block = self.take_block(self.capacity_for(FAULT_BYTES)?)?;
        // SAFETY: the block has at least this many bytes.
        unsafe { self.driver.upload(&*block.memory, 0, &[0; FAULT_BYTES]) }.map(|()| block)
    }

    /// Reports, once, the first bad index of the work that this thread has queued.
    pub(super) fn report_fault(&self) -> Result<()> {
        let thread = thread::current().id();
        let Some(record) = lock(&self.faults).pending.get(&thread).cloned() else { return Ok(()) };
        let mut words = [0i64; FAULT_BYTES / 8];
        // SAFETY: the block has at least this many bytes.
        unsafe { self.driver.download(&*record.memory, 0, bytemuck::cast_slice_mut(&mut words))? };
        let [number, index, size, _] = words;
        let mut faults = lock(&self.faults);
        faults.pending.remove(&thread);
        if number == 0 {
            faults.clean.push(record);
            return Ok(());
        }
        let op = faults.ops[number as usize - 1];
        Err(Error::new(ErrorKind::IndexOutOfRange, format!("index {index} is out of range for size {size}")).in_op(op))
    }
}
