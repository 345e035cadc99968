//! Why a value may be wrong: a fault that is known, or a set of index checks whose results are still on the device.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::lock;
use crate::Error;

const WORD_BITS: usize = u64::BITS as usize;

/// The error that the readers of a value get.
pub(crate) struct Fault {
    pub error: Error,
    /// The thread whose call caused it.
    pub thread: u64,
    /// Larger for later faults of the device.
    pub number: u64,
}

/// One pass through the slots of the [ledger](super::ledger). It is wholly settled before the next one starts.
#[derive(Default)]
pub(crate) struct Lap {
    /// How many slots the host has seen.
    settled: AtomicUsize,
    /// Those of them that had a fault, in order.
    faults: Mutex<Vec<(usize, Arc<Fault>)>>,
}

impl Lap {
    pub fn settled(&self) -> usize {
        self.settled.load(Ordering::Acquire)
    }

    pub fn settle(&self, end: usize, faults: Vec<(usize, Arc<Fault>)>) {
        lock(&self.faults).extend(faults);
        self.settled.store(end, Ordering::Release);
    }

    pub fn has_faults(&self) -> bool {
        !lock(&self.faults).is_empty()
    }
}

/// Slots of one lap.
pub(crate) struct Checks {
    lap: Arc<Lap>,
    /// A bit for each slot below `end`.
    words: Vec<u64>,
    end: usize,
}

impl Checks {
    fn has(&self, slot: usize) -> bool {
        slot < self.end && self.words[slot / WORD_BITS] >> (slot % WORD_BITS) & 1 == 1
    }

    fn includes(&self, other: &Self) -> bool {
        self.end >= other.end && self.words.iter().zip(&other.words).all(|(own, other)| other & !own == 0)
    }
}

#[derive(Clone)]
pub(crate) enum Taint {
    Known(Arc<Fault>),
    Open(Arc<Checks>),
}

impl Taint {
    /// That of the results of the launch that has this slot.
    pub fn of_slot(lap: &Arc<Lap>, slot: usize) -> Self {
        let mut words = vec![0; slot / WORD_BITS + 1];
        words[slot / WORD_BITS] = 1 << (slot % WORD_BITS);
        Self::Open(Arc::new(Checks { lap: lap.clone(), words, end: slot + 1 }))
    }

    /// The same with what the host has seen since. It is `None` if all the checks have passed.
    pub fn current(&self) -> Option<Self> {
        match self {
            Self::Open(checks) if checks.end <= checks.lap.settled() => {
                let faults = lock(&checks.lap.faults);
                faults.iter().find(|(slot, _)| checks.has(*slot)).map(|(_, fault)| Self::Known(fault.clone()))
            }
            _ => Some(self.clone()),
        }
    }

    /// That of a value that is computed from both.
    pub fn join(&self, other: &Self) -> Option<Self> {
        let (a, b) = match (self.current(), other.current()) {
            (Some(Self::Open(a)), Some(Self::Open(b))) => (a, b),
            (Some(Self::Known(a)), Some(Self::Known(b))) => {
                return Some(Self::Known(if a.number <= b.number { a } else { b }));
            }
            (known @ Some(Self::Known(_)), _) | (_, known @ Some(Self::Known(_))) => return known,
            (a, b) => return a.or(b),
        };
        // Both are of one lap, since an earlier lap would be settled.
        let (short, long) = if a.end <= b.end { (a, b) } else { (b, a) };
        if Arc::ptr_eq(&short, &long) || long.includes(&short) {
            return Some(Self::Open(long));
        }
        if short.includes(&long) {
            return Some(Self::Open(short));
        }
        let mut words = long.words.clone();
        words.iter_mut().zip(&short.words).for_each(|(word, other)| *word |= other);
        Some(Self::Open(Arc::new(Checks { lap: long.lap.clone(), words, end: long.end })))
    }
}
