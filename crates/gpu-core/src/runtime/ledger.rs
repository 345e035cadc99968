//! Where kernels report bad indices. Each launch that checks some takes the next slot of the device's ledger, and the
//! host looks at the slots when a value that depends on one is read, when its thread waits, and when all are taken.

use std::cell::Cell;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use super::history::this_thread;
use super::taint::{Fault, Lap, Taint};
use super::{Block, Runtime, lock};
use crate::{Error, ErrorKind, Result};

/// The number of the op that claimed a slot or 0, the index, the size, and padding.
type Record = [i64; 4];
pub(crate) const RECORD_BYTES: usize = size_of::<Record>();
/// So many checked launches can be in flight, which is more than a driver's own queue takes.
pub(crate) const LEDGER_SLOTS: usize = 4096;

thread_local! {
    /// Dropped when its thread ends.
    static LIFE: Cell<Option<Arc<()>>> = const { Cell::new(None) };
}

#[derive(Clone)]
struct Owner {
    thread: u64,
    life: Weak<()>,
}

impl Owner {
    fn this_thread() -> Self {
        let life = LIFE.try_with(|cell| {
            let life = cell.take().unwrap_or_default();
            let weak = Arc::downgrade(&life);
            cell.set(Some(life));
            weak
        });
        Self { thread: this_thread(), life: life.unwrap_or_default() }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    /// Allocated at the first check, outside the pool.
    block: OnceLock<Arc<Block>>,
    /// Op number 1 is the first.
    ops: Mutex<Vec<&'static str>>,
    slots: Mutex<Slots>,
}

/// Whoever takes a slot holds the lock until the launch is queued, so a later download has its result.
#[derive(Default)]
pub(crate) struct Slots {
    lap: Arc<Lap>,
    /// One for each slot that is taken.
    owners: Vec<Owner>,
    faults: u64,
    /// Each thread's first fault that it has not been told of.
    unreported: Vec<(Owner, Arc<Fault>)>,
}

impl Slots {
    /// The first that is free.
    pub fn next(&self) -> usize {
        self.owners.len()
    }

    /// Gives this thread the next few, and tells their lap.
    pub fn take(&mut self, count: usize) -> &Arc<Lap> {
        self.owners.extend(std::iter::repeat_n(Owner::this_thread(), count));
        &self.lap
    }

    fn open(&self) -> Range<usize> {
        self.lap.settled()..self.next()
    }

    fn add_fault(&mut self, owner: &Owner, error: Error) -> Arc<Fault> {
        self.faults += 1;
        let fault = Arc::new(Fault { error, thread: owner.thread, number: self.faults });
        if self.unreported.iter().all(|(other, _)| other.thread != owner.thread) {
            // A thread that has ended will never wait. This one may be running its destructors.
            self.unreported.retain(|(other, _)| other.life.strong_count() > 0 || other.thread == this_thread());
            self.unreported.push((owner.clone(), fault.clone()));
        }
        fault
    }

    /// Takes in the records from slot `first` on, but for those that another thread has settled meanwhile.
    fn settle(&mut self, first: usize, records: &[Record], ops: &[&'static str]) {
        let (settled, mut faults) = (self.lap.settled(), Vec::new());
        for (slot, &[op, index, size, _]) in (first..).zip(records).skip(settled - first) {
            if op != 0 {
                let message = format!("index {index} is out of range for size {size}");
                let error = Error::new(ErrorKind::IndexOutOfRange, message).in_op(ops[op as usize - 1]);
                faults.push((slot, self.add_fault(&self.owners[slot].clone(), error)));
            }
        }
        self.lap.settle(settled.max(first + records.len()), faults);
    }
}

impl Runtime {
    /// The number by which an op claims a slot.
    pub(crate) fn fault_number(&self, op: &'static str) -> u32 {
        let mut ops = lock(&self.ledger.ops);
        let position = ops.iter().position(|&known| known == op).unwrap_or_else(|| {
            ops.push(op);
            ops.len() - 1
        });
        position as u32 + 1
    }

    pub(crate) fn ledger_block(&self) -> Result<&Arc<Block>> {
        if let Some(block) = self.ledger.block.get() {
            return Ok(block);
        }
        let block = self.unpooled_block(LEDGER_SLOTS * RECORD_BYTES)?;
        let block = self.clear(&block).map(|()| Arc::new(block)).inspect_err(|_| _ = self.driver.wait())?;
        let kept = self.ledger.block.get_or_init(|| block.clone());
        if !Arc::ptr_eq(kept, &block) {
            // Another thread was first, and this block is about to be freed.
            self.driver.wait()?;
        }
        Ok(kept)
    }

    /// Empty records for a recording's kernels.
    pub(crate) fn new_records(&self, count: usize) -> Result<Arc<Block>> {
        let block = self.take_block(self.capacity_for(count * RECORD_BYTES)?)?;
        self.clear(&block).map(|()| block)
    }

    fn clear(&self, block: &Block) -> Result<()> {
        let zeros = vec![0; block.capacity];
        // SAFETY: the block has this many bytes.
        self.with_room(|| unsafe { self.driver.upload(&*block.memory, 0, &zeros) })
    }

    fn download_records(&self, slots: Range<usize>) -> Result<Vec<Record>> {
        let mut records = vec![Record::default(); slots.len()];
        if !slots.is_empty() {
            let (memory, offset) = (&*self.ledger_block()?.memory, slots.start * RECORD_BYTES);
            let bytes = bytemuck::cast_slice_mut(&mut records);
            // SAFETY: no slot past the block's end is ever taken.
            self.with_room(|| unsafe { self.driver.download(memory, offset, bytes) })?;
        }
        Ok(records)
    }

    /// The ledger, with so many slots free. A full one is settled, which waits, and starts another lap.
    pub(crate) fn free_slots(&self, count: usize) -> Result<MutexGuard<'_, Slots>> {
        let mut slots = lock(&self.ledger.slots);
        if slots.next() + count > LEDGER_SLOTS {
            let open = slots.open();
            slots.settle(open.start, &self.download_records(open)?, &lock(&self.ledger.ops));
            if slots.lap.has_faults() {
                self.clear(self.ledger_block()?)?;
            }
            slots.owners.clear();
            slots.lap = Arc::default();
        }
        Ok(slots)
    }

    /// Learns the results of all the checks so far. Other threads go on taking slots while this one waits.
    fn settle(&self, slots: MutexGuard<'_, Slots>) -> Result<()> {
        let (lap, open) = (slots.lap.clone(), slots.open());
        drop(slots);
        let records = self.download_records(open.clone())?;
        let mut slots = lock(&self.ledger.slots);
        if Arc::ptr_eq(&lap, &slots.lap) {
            slots.settle(open.start, &records, &lock(&self.ledger.ops));
        }
        Ok(())
    }

    /// The fault behind a taint, if there is one. It waits where the host does not know yet.
    pub(super) fn resolve(&self, taint: Taint) -> Result<Option<Arc<Fault>>> {
        if matches!(taint, Taint::Open(_)) {
            self.settle(lock(&self.ledger.slots))?;
        }
        Ok(match taint.current() {
            Some(Taint::Known(fault)) => Some(fault),
            _ => None,
        })
    }

    /// A fault of this thread that the host has found.
    pub(super) fn own_fault(&self, error: Error) -> Arc<Fault> {
        lock(&self.ledger.slots).add_fault(&Owner::this_thread(), error)
    }

    /// The error for a reader. A thread that learns of its own fault in this way is spared it at its next wait.
    pub(super) fn report(&self, fault: &Fault) -> Error {
        if fault.thread == this_thread() {
            let is_told = |first: &Fault| first.thread == fault.thread && first.number <= fault.number;
            lock(&self.ledger.slots).unreported.retain(|(_, first)| !is_told(first));
        }
        fault.error.clone()
    }

    /// Reports, once, the first fault of the work that this thread has queued.
    pub(super) fn report_own_fault(&self) -> Result<()> {
        let (thread, slots) = (this_thread(), lock(&self.ledger.slots));
        if slots.owners[slots.open()].iter().any(|owner| owner.thread == thread) {
            self.settle(slots)?;
        } else {
            drop(slots);
        }
        let mut slots = lock(&self.ledger.slots);
        let own = slots.unreported.iter().position(|(owner, _)| owner.thread == thread);
        own.map_or(Ok(()), |own| Err(slots.unreported.swap_remove(own).1.error.clone()))
    }
}
