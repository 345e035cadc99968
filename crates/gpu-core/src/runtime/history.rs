//! What the host knows of a block's contents: when they last changed, and which faults they may come from.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::access::{Access, hull};
use super::taint::Taint;
use super::{BoundBlock, lock};

/// The stretches of one block that are told apart. Each launch on a marked block looks at them all.
const MOST_MARKS: usize = 32;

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
    /// They may overlap.
    marks: Mutex<Vec<Mark>>,
}

/// The bytes that may be wrong, and why.
struct Mark {
    bytes: Range<usize>,
    taint: Taint,
}

impl Mark {
    fn meets(&self, bytes: &Range<usize>) -> bool {
        self.bytes.start < bytes.end && bytes.start < self.bytes.end
    }

    /// What is left on either side of some bytes that it meets.
    fn around(self, hole: &Range<usize>) -> impl Iterator<Item = Self> + use<> {
        let sides = [self.bytes.start..hole.start, hole.end..self.bytes.end];
        sides.into_iter().filter(|side| !side.is_empty()).map(move |bytes| Self { bytes, taint: self.taint.clone() })
    }

    fn join(&self, other: &Self) -> Option<Self> {
        Some(Self { bytes: hull(&self.bytes, &other.bytes), taint: self.taint.join(&other.taint)? })
    }
}

/// Makes one mark of the two nearest, and spares those with a known fault if it can.
fn join_nearest(marks: &mut Vec<Mark>) {
    marks.sort_by_key(|mark| mark.bytes.start);
    let harm = |&at: &usize| {
        let has_fault = marks[at - 1..=at].iter().any(|mark| matches!(mark.taint, Taint::Known(_)));
        (has_fault, marks[at].bytes.start.saturating_sub(marks[at - 1].bytes.end))
    };
    if let Some(at) = (1..marks.len()).min_by_key(harm) {
        let joined = marks[at - 1].join(&marks[at]);
        marks.splice(at - 1..=at, joined);
    }
}

fn join_all(first: Option<Taint>, others: impl Iterator<Item = Taint>) -> Option<Taint> {
    others.fold(first, |all, next| match all {
        Some(all) => all.join(&next),
        None => Some(next),
    })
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
        self.change(|marks| {
            join_all(None, marks.iter().filter(|mark| mark.meets(bytes)).map(|mark| mark.taint.clone()))
        })
    }

    /// Notes a write of values that have this taint.
    pub(super) fn receive(&self, access: &Access, taint: Option<&Taint>) {
        let written = &access.writes;
        if written.is_empty() || (taint.is_none() && !self.is_marked()) {
            return;
        }
        self.change(|marks| {
            while let Some(at) = marks.iter().position(|mark| access.replaces && mark.meets(written)) {
                let left = marks.swap_remove(at).around(written);
                marks.extend(left);
            }
            if let Some(taint) = taint {
                let new = Mark { bytes: written.clone(), taint: taint.clone() };
                let earlier = marks.iter().position(|mark| mark.bytes == *written).map(|at| marks.swap_remove(at));
                marks.extend(match earlier {
                    Some(earlier) => earlier.join(&new),
                    None => Some(new),
                });
            }
            while marks.len() > MOST_MARKS {
                join_nearest(marks);
            }
        });
    }

    /// For a block that goes to a new tensor.
    pub fn forget_faults(&self) {
        if self.is_marked() {
            self.change(Vec::clear);
        }
    }

    /// Works on the marks, less those whose checks have passed.
    fn change<R>(&self, change: impl FnOnce(&mut Vec<Mark>) -> R) -> R {
        let mut marks = lock(&self.marks);
        marks.retain_mut(|mark| mark.taint.current().map(|taint| mark.taint = taint).is_some());
        let result = change(&mut marks);
        self.is_marked.store(!marks.is_empty(), Relaxed);
        result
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
    let taint = join_all(check, inherited);
    operands.for_each(|(history, access)| history.receive(access, taint.as_ref()));
}
