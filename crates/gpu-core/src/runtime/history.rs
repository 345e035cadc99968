//! What the host knows of a block's contents: when they last changed, and which faults they may come from.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::access::{Access, hull};
use super::taint::Taint;
use super::{BoundBlock, lock};

/// This thread's number, which is never 0 and never used again. Unlike its `ThreadId`, it costs next to nothing.
#[inline]
pub(super) fn this_thread() -> u64 {
    static THREADS: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NUMBER: Cell<u64> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(THREADS.fetch_add(1, Relaxed) + 1);
    }
    NUMBER.get()
}

#[derive(Default)]
pub(crate) struct History {
    version: AtomicU64,
    last_writer: AtomicU64,
    /// Whether there is a mark, so that most launches take no lock.
    is_marked: AtomicBool,
    mark: Mutex<Option<Mark>>,
}

/// The bytes that may be wrong, and why.
struct Mark {
    bytes: Range<usize>,
    taint: Taint,
}

impl History {
    pub fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    pub(super) fn last_writer(&self) -> u64 {
        self.last_writer.load(Relaxed)
    }

    #[inline]
    pub fn count_write(&self) {
        // Threads that race here still change the number, which is all that it promises.
        self.version.store(self.version() + 1, Relaxed);
        self.last_writer.store(this_thread(), Relaxed);
    }

    #[inline]
    pub fn is_marked(&self) -> bool {
        self.is_marked.load(Relaxed)
    }

    /// What a value that is computed from these bytes inherits.
    pub(super) fn taint(&self, bytes: &Range<usize>) -> Option<Taint> {
        if !self.is_marked() || bytes.is_empty() {
            return None;
        }
        let mut taint = None;
        self.change(|mark| {
            let mark = Mark { taint: mark.as_ref()?.taint.current()?, bytes: mark?.bytes };
            taint = (mark.bytes.start < bytes.end && bytes.start < mark.bytes.end).then(|| mark.taint.clone());
            Some(mark)
        });
        taint
    }

    /// Notes a write of values that have this taint.
    pub(super) fn receive(&self, access: &Access, taint: Option<&Taint>) {
        let written = &access.writes;
        if written.is_empty() || (taint.is_none() && !self.is_marked()) {
            return;
        }
        self.change(|mark| {
            let left = mark.and_then(|Mark { mut bytes, taint }| {
                if access.replaces && written.contains(&bytes.start) {
                    bytes.start = written.end;
                } else if access.replaces && written.contains(&(bytes.end - 1)) {
                    bytes.end = written.start;
                }
                Some(Mark { taint: (!bytes.is_empty()).then(|| taint.current())??, bytes })
            });
            let Some(taint) = taint else { return left };
            Some(match left {
                Some(left) => Mark { bytes: hull(&left.bytes, written), taint: left.taint.join(taint)? },
                None => Mark { bytes: written.clone(), taint: taint.clone() },
            })
        });
    }

    /// For a block that goes to a new tensor.
    pub fn forget_faults(&self) {
        if self.is_marked() {
            self.change(|_| None);
        }
    }

    fn change(&self, change: impl FnOnce(Option<Mark>) -> Option<Mark>) {
        let mut mark = lock(&self.mark);
        *mark = change(mark.take());
        self.is_marked.store(mark.is_some(), Relaxed);
    }
}

/// Notes which blocks some work has written, and tells whether there is anything to [`spread`].
#[inline]
pub(crate) fn count_writes(operands: &[BoundBlock]) -> bool {
    let written = operands.iter().filter(|bound| bound.access.is_write());
    written.for_each(|bound| bound.block.history.count_write());
    operands.iter().any(|bound| bound.block.history.is_marked())
}

/// Gives all that a launch writes the taints of all that it reads, and that of its own check.
pub(crate) fn spread<'a>(operands: impl Iterator<Item = (&'a History, &'a Access)> + Clone, check: Option<Taint>) {
    let inherited = operands.clone().filter_map(|(history, access)| history.taint(&access.reads));
    let taint = inherited.fold(check, |all, next| match all {
        Some(all) => all.join(&next),
        None => Some(next),
    });
    operands.for_each(|(history, access)| history.receive(access, taint.as_ref()));
}
