//! Bad indices that kernels have met. Each thread has its own record, so an error reaches the thread that caused it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

use super::{Block, Runtime, capture, lock};
use crate::{Error, ErrorKind, Result};

/// A record is four 64-bit words: the number of the op that claimed it or 0, the index, the size, and padding.
pub(crate) const FAULT_BYTES: usize = 32;

thread_local! {
    /// Dropped when its thread ends.
    static LIFE: Arc<()> = Arc::default();
}

/// A record that kernels may have written since its thread last looked.
struct Pending {
    record: Arc<Block>,
    thread_life: Weak<()>,
}

#[derive(Default)]
pub(super) struct Faults {
    pending: HashMap<ThreadId, Pending>,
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
        if let Some(pending) = faults.pending.get(&thread) {
            return Ok(pending.record.clone());
        }
        let clean = faults.clean.pop();
        if clean.is_none() {
            // Nobody will read the records of threads that have ended.
            faults.pending.retain(|_, pending| pending.thread_life.strong_count() > 0);
        }
        drop(faults);
        let record = clean.map_or_else(|| self.new_fault_record(), Ok)?;
        let thread_life = LIFE.try_with(Arc::downgrade).unwrap_or_default();
        lock(&self.faults).pending.insert(thread, Pending { record: record.clone(), thread_life });
        Ok(record)
    }

    pub(super) fn new_fault_record(&self) -> Result<Arc<Block>> {
        let block = self.take_block(self.capacity_for(FAULT_BYTES)?)?;
        // SAFETY: the block has at least this many bytes.
        self.with_room(|| unsafe { self.driver.upload(&*block.memory, 0, &[0; FAULT_BYTES]) }).map(|()| block)
    }

    /// Reports that the device is lost or, once, the first bad index of the work that this thread has queued.
    pub(super) fn report_fault(&self) -> Result<()> {
        self.require_alive()?;
        let thread = thread::current().id();
        let pending = lock(&self.faults).pending.get(&thread).map(|pending| pending.record.clone());
        let Some(record) = pending else { return Ok(()) };
        let mut words = [0i64; FAULT_BYTES / 8];
        // SAFETY: the block has at least this many bytes.
        self.with_room(|| unsafe { self.driver.download(&*record.memory, 0, bytemuck::cast_slice_mut(&mut words)) })?;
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
