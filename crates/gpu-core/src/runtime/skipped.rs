//! Tensors from outside that another thread changed during a recording, which its replays do not repeat. That thread may
//! have served the closure, so using such a tensor after a replay is an error, until the thread shows it to be its own.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use super::bystanders::ADVICE;
use super::history::this_thread;
use super::{Access, BoundBlock, lock};
use crate::{Result, require};

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Thread {
    pub number: u64,
    /// One of rayon's workers, which serves whoever asks, so that what it did before says nothing.
    pub is_pooled: bool,
}

impl Thread {
    pub fn current() -> Self {
        Self { number: this_thread(), is_pooled: rayon_core::current_thread_index().is_some() }
    }
}

/// That one thread served a closure, when it changed the tensors that one thread had made.
pub(super) struct Suspicion {
    recorder: Thread,
    updater: Thread,
    maker: u64,
    last_replayer: AtomicU64,
    is_lifted: AtomicBool,
}

impl Suspicion {
    pub fn new(recorder: Thread, updater: Thread, maker: u64) -> Self {
        Self { recorder, updater, maker, last_replayer: 0.into(), is_lifted: false.into() }
    }

    /// Whether a later use of the tensors by this thread shows that they are no business of the closure's.
    fn is_lifted_by(&self, user: Thread) -> bool {
        if self.maker == self.recorder.number {
            return user == self.updater && !user.is_pooled;
        }
        // The maker may have parallel loops of its own, unless it has handed the whole recording to the pool.
        let is_third_party = ![self.recorder.number, self.last_replayer.load(Relaxed)].contains(&user.number);
        let is_of_their_work = user.is_pooled && self.updater.is_pooled || user.number == self.maker;
        user == self.updater || (is_third_party && is_of_their_work && !self.recorder.is_pooled)
    }
}

/// The bytes of one block that replays leave behind.
pub(super) struct Skipped {
    suspicion: Arc<Suspicion>,
    bytes: Range<usize>,
    is_stale: AtomicBool,
}

impl Skipped {
    pub fn is_lifted(&self) -> bool {
        self.suspicion.is_lifted.load(Relaxed)
    }

    /// For the thread that replays.
    pub fn fall_behind(&self) {
        self.suspicion.last_replayer.store(this_thread(), Relaxed);
        self.is_stale.store(true, Relaxed);
    }
}

/// What recordings have skipped of one block.
#[derive(Default)]
pub(crate) struct Skips {
    /// Whether there is any, so that most launches take no lock.
    is_any: AtomicBool,
    all: Mutex<Vec<Arc<Skipped>>>,
}

impl Skips {
    /// The recording keeps the result.
    pub(super) fn add(&self, suspicion: Arc<Suspicion>, bytes: Range<usize>) -> Arc<Skipped> {
        let (skipped, mut all) = (Arc::new(Skipped { suspicion, bytes, is_stale: false.into() }), lock(&self.all));
        all.push(skipped.clone());
        self.is_any.store(true, Relaxed);
        skipped
    }

    fn admit(&self, reads: &Range<usize>) -> Result<()> {
        let (user, mut all) = (Thread::current(), lock(&self.all));
        for Skipped { suspicion, .. } in all.iter().map(|skipped| &**skipped) {
            suspicion.is_lifted.fetch_or(suspicion.is_lifted_by(user), Relaxed);
        }
        all.retain(|skipped| {
            !skipped.is_lifted() && (skipped.is_stale.load(Relaxed) || Arc::strong_count(skipped) > 1)
        });
        self.is_any.store(!all.is_empty(), Relaxed);
        let is_misread = all.iter().any(|skipped| {
            let meets = skipped.bytes.start.max(reads.start) < skipped.bytes.end.min(reads.end);
            meets && skipped.is_stale.load(Relaxed) && user != skipped.suspicion.updater
        });
        require!(!is_misread, "another thread changed this tensor during a recording, and replays skip that; {ADVICE}");
        Ok(())
    }

    fn renew(&self, Access { writes, replaces, .. }: &Access) {
        for skipped in lock(&self.all).iter().filter(|_| *replaces) {
            let is_covered = writes.start <= skipped.bytes.start && skipped.bytes.end <= writes.end;
            skipped.is_stale.fetch_and(!is_covered, Relaxed);
        }
    }
}

#[inline]
fn with_skips(operands: &[BoundBlock]) -> impl Iterator<Item = (&Skips, &Access)> {
    let all = operands.iter().map(|bound| (&bound.block.skips, &bound.access));
    all.filter(|(skips, _)| skips.is_any.load(Relaxed))
}

/// Refuses work that reads what a replay has left behind.
#[inline]
pub(super) fn require_current(operands: &[BoundBlock]) -> Result<()> {
    with_skips(operands).try_for_each(|(skips, access)| skips.admit(&access.reads))
}

/// Runs `queue` unless [`require_current`] refuses it. What it overwrites is good until the next replay.
#[inline]
pub(super) fn unless_stale(operands: &[BoundBlock], queue: impl FnOnce() -> Result<()>) -> Result<()> {
    if with_skips(operands).next().is_none() {
        return queue();
    }
    require_current(operands).and_then(|()| queue())?;
    with_skips(operands).for_each(|(skips, access)| skips.renew(access));
    Ok(())
}
