//! Other threads' work during a recording, which a replay leaves out. Where it meets the recording's tensors, the later
//! of the two calls is refused. Where it does not, it may still have been meant for the closure, so its results become
//! errors once a replay finds that their inputs were renewed, and its changes in place are [`skipped`].

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::access::{Access, hull};
use super::history::this_thread;
use super::skipped::{self, Skipped, Suspicion, Thread};
use super::taint::{Fault, Taint};
use super::{Block, BoundBlock, Runtime, capture, lock};
use crate::{Error, ErrorKind, Result, require};

/// The inputs that are remembered for one result.
const MOST_SOURCES: usize = 64;
pub(super) const ADVICE: &str =
    "a recording has only the work of its own thread, so keep parallel loops out of the closure";

/// How many recordings have begun in this process.
static RECORDINGS: AtomicU64 = AtomicU64::new(0);

/// By which thread a block was taken for its tensor, and after how many recordings had begun.
pub(super) struct Birth {
    thread: u64,
    recordings: u64,
}

impl Birth {
    #[inline]
    pub fn now() -> Self {
        Self { thread: this_thread(), recordings: RECORDINGS.load(Ordering::Relaxed) }
    }
}

/// What makes an access.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Work {
    Kernel,
    Transfer,
}

/// The recordings that are being made of one device.
#[derive(Default)]
pub(super) struct Watches {
    count: AtomicUsize,
    all: Mutex<Vec<Arc<Mutex<Watch>>>>,
}

/// Blocks go by their addresses, which the weak references keep from other use.
#[derive(Default)]
struct Watch {
    thread: Thread,
    /// How many recordings had begun before this one.
    number: u64,
    /// The blocks that the recording uses, and whether it writes them.
    own: HashMap<usize, (Weak<Block>, bool)>,
    /// The blocks that other threads have written.
    foreign: HashMap<usize, Foreign>,
    /// The blocks from before the recording that other threads' kernels have used.
    older: HashMap<usize, Older>,
    /// The size of `foreign` after those of dropped tensors were last taken out.
    kept: usize,
    /// Whether another thread has queued a kernel from start to end.
    had_company: bool,
}

struct Foreign {
    block: Weak<Block>,
    /// The bytes that kernels wrote, as opposed to uploads.
    computed: Range<usize>,
    /// The blocks that they come from, through any others.
    sources: Vec<Weak<Block>>,
}

struct Older {
    block: Weak<Block>,
    /// The thread that wrote it last before the recording.
    keeper: u64,
    /// Whether it was read before its change, which would then add up over the replays.
    is_state: bool,
    /// The last thread to change it, but for its keeper.
    updater: Option<Thread>,
}

fn address(block: &Arc<Block>) -> usize {
    Arc::as_ptr(block).addr()
}

impl Watch {
    fn check(&self, operands: &[BoundBlock]) -> Result<()> {
        for BoundBlock { block, access, .. } in operands {
            if self.thread.number == this_thread() {
                let foreign = self.foreign.get(&address(block));
                let meets = foreign.is_some_and(|foreign| access.is_write() || !foreign.computed.is_empty());
                require!(!meets, "another thread wrote this tensor during the recording; {ADVICE}");
            } else {
                let meets = self.own.get(&address(block)).is_some_and(|&(_, written)| written || access.is_write());
                require!(!meets, "another thread is making a recording that uses this tensor; {ADVICE}");
            }
        }
        Ok(())
    }

    fn note_own(&mut self, operands: &[BoundBlock]) {
        for BoundBlock { block, access, .. } in operands {
            self.own.entry(address(block)).or_insert_with(|| (Arc::downgrade(block), false)).1 |= access.is_write();
        }
    }

    fn note_older(&mut self, operands: &[BoundBlock]) {
        let thread = Thread::current();
        for BoundBlock { block, access, .. } in operands.iter().filter(|it| it.block.birth.recordings <= self.number) {
            let older = self.older.entry(address(block)).or_insert_with(|| Older {
                block: Arc::downgrade(block),
                keeper: block.history.last_writer(),
                is_state: false,
                updater: None,
            });
            older.is_state |= !access.reads.is_empty() && older.updater.is_none();
            if access.is_write() && (thread.is_pooled || thread.number != older.keeper) {
                older.updater = Some(thread);
            }
        }
    }

    /// Marks the older blocks that other threads have changed, and all that they computed from such state.
    fn skipped_changes(&self) -> Vec<SkippedChange> {
        let mut suspicions = HashMap::new();
        let mut suspect = |address: usize| {
            let older = self.older.get(&address)?;
            let (updater, maker) = (older.updater?, older.block.upgrade()?.birth.thread);
            let new = || Arc::new(Suspicion::new(self.thread, updater, maker));
            Some((suspicions.entry((updater.number, maker)).or_insert_with(new).clone(), older.is_state))
        };
        let changes = self.foreign.iter().filter_map(|(&address, Foreign { block, computed, sources })| {
            let of_state = sources.iter().find_map(|source| suspect(source.as_ptr().addr()).filter(|found| found.1));
            let (suspicion, adds_up) = of_state.or_else(|| suspect(address))?;
            let skipped = block.upgrade()?.skips.add(suspicion, computed.clone());
            Some(SkippedChange { value: Seen::now(block.clone())?, adds_up, skipped })
        });
        changes.collect()
    }

    fn note_foreign(&mut self, operands: &[BoundBlock], work: Work) {
        if work == Work::Kernel && !capture::is_recording() {
            self.note_older(operands);
        }
        let mut sources = Vec::new();
        // What a thread records for itself is renewed by its own replays.
        for input in operands.iter().filter(|bound| !bound.access.reads.is_empty() && !capture::is_recording()) {
            add_sources(&mut sources, &[Arc::downgrade(&input.block)]);
            add_sources(&mut sources, self.foreign.get(&address(&input.block)).map_or(&[], |input| &input.sources));
        }
        for BoundBlock { block, access, .. } in operands.iter().filter(|bound| bound.access.is_write()) {
            let fresh = || Foreign { block: Arc::downgrade(block), computed: 0..0, sources: Vec::new() };
            let foreign = self.foreign.entry(address(block)).or_insert_with(fresh);
            if work == Work::Kernel {
                foreign.computed = hull(&foreign.computed, &access.writes);
                add_sources(&mut foreign.sources, &sources);
            }
        }
        if self.foreign.len() > 2 * self.kept + MOST_SOURCES {
            self.foreign.retain(|_, foreign| foreign.block.strong_count() > 0);
            self.kept = self.foreign.len();
        }
    }
}

fn add_sources(sources: &mut Vec<Weak<Block>>, more: &[Weak<Block>]) {
    sources.retain(|source| source.strong_count() > 0);
    for source in more.iter().filter(|source| source.strong_count() > 0) {
        if sources.len() < MOST_SOURCES && !sources.iter().any(|known| known.ptr_eq(source)) {
            sources.push(source.clone());
        }
    }
}

impl Runtime {
    /// Runs `queue`, unless a recording in progress would give stale values because of it.
    #[inline]
    pub(crate) fn watched(
        &self,
        operands: &[BoundBlock],
        work: Work,
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if !self.is_watched() {
            return skipped::unless_stale(operands, queue);
        }
        let others = self.admit(operands, work)?;
        skipped::unless_stale(operands, queue)?;
        others.iter().for_each(|watch| lock(watch).had_company |= work == Work::Kernel);
        Ok(())
    }

    /// Refuses now what [`watched`](Self::watched) would refuse.
    pub(super) fn require_unwatched(&self, operands: &[BoundBlock]) -> Result<()> {
        skipped::require_current(operands)?;
        if !self.is_watched() {
            return Ok(());
        }
        lock(&self.watches.all).iter().try_for_each(|watch| lock(watch).check(operands))
    }

    #[inline]
    fn is_watched(&self) -> bool {
        self.watches.count.load(Ordering::Acquire) > 0 && !capture::is_unrecorded()
    }

    /// Gives the watches of other threads.
    fn admit(&self, operands: &[BoundBlock], work: Work) -> Result<Vec<Arc<Mutex<Watch>>>> {
        let all = lock(&self.watches.all);
        all.iter().try_for_each(|watch| lock(watch).check(operands))?;
        let is_others = |watch: &&Arc<Mutex<Watch>>| {
            let mut watch = lock(watch);
            let is_own = watch.thread.number == this_thread();
            if is_own {
                watch.note_own(operands)
            } else {
                watch.note_foreign(operands, work)
            }
            !is_own
        };
        Ok(all.iter().filter(is_others).cloned().collect())
    }

    /// Runs the closure of a recording, and tells what other threads did meanwhile.
    pub(crate) fn watch<R>(&self, body: impl FnOnce() -> R) -> (LeftOut, R) {
        struct End<'a>(&'a Watches, &'a Arc<Mutex<Watch>>);
        impl Drop for End<'_> {
            fn drop(&mut self) {
                lock(&self.0.all).retain(|watch| !Arc::ptr_eq(watch, self.1));
                self.0.count.fetch_sub(1, Ordering::Release);
            }
        }

        let number = RECORDINGS.fetch_add(1, Ordering::Relaxed);
        let watch = Arc::new(Mutex::new(Watch { thread: Thread::current(), number, ..Watch::default() }));
        lock(&self.watches.all).push(watch.clone());
        self.watches.count.fetch_add(1, Ordering::Release);
        let end = End(&self.watches, &watch);
        let result = body();
        // While the watch lasts, so that no later use of the blocks goes unseen.
        let changes = lock(&watch).skipped_changes();
        drop(end);
        let Watch { thread, foreign, had_company, .. } = std::mem::take(&mut *lock(&watch));
        let results = foreign.into_values().filter_map(|Foreign { block, computed, sources }| {
            let sources: Vec<_> = sources.into_iter().filter_map(Seen::now).collect();
            Some(SideResult { value: Seen::now(block).filter(|_| !sources.is_empty())?, bytes: computed, sources })
        });
        (LeftOut { thread: thread.number, had_company, results: results.collect(), changes }, result)
    }
}

/// A block as it was at the end of a recording.
struct Seen {
    block: Weak<Block>,
    version: u64,
}

impl Seen {
    fn now(block: Weak<Block>) -> Option<Self> {
        Some(Self { version: block.upgrade()?.history.version(), block })
    }
}

struct SideResult {
    value: Seen,
    bytes: Range<usize>,
    sources: Vec<Seen>,
}

struct SkippedChange {
    value: Seen,
    /// If not, repeating it would matter only once the block has been written again.
    adds_up: bool,
    skipped: Arc<Skipped>,
}

/// What other threads computed while a recording was made.
pub(crate) struct LeftOut {
    /// The one that recorded.
    thread: u64,
    had_company: bool,
    results: Vec<SideResult>,
    changes: Vec<SkippedChange>,
}

impl LeftOut {
    /// Refuses a closure that queued nothing while other threads did, as one that is all a parallel loop does.
    pub fn require_none(&self) -> Result<()> {
        require!(!self.had_company, "the closure queued nothing, while other threads did; {ADVICE}");
        Ok(())
    }

    /// After a replay, spoils each result with an input that the recording or replaying thread has changed, and
    /// each change that the replay would have made again.
    pub fn spoil_stale(&mut self) {
        let is_renewed = |source: &Seen| {
            source.block.upgrade().is_some_and(|block| {
                let is_ours = [self.thread, this_thread()].contains(&block.history.last_writer());
                is_ours && block.history.version() != source.version
            })
        };
        self.changes.retain(|SkippedChange { value, adds_up, skipped }| {
            if *adds_up || is_renewed(value) {
                skipped.fall_behind();
            }
            !skipped.is_lifted() && value.block.strong_count() > 0
        });
        self.results.retain(|SideResult { value, bytes, sources }| {
            let unchanged = value.block.upgrade().filter(|block| block.history.version() == value.version);
            let Some(block) = unchanged else { return false };
            let is_stale = sources.iter().any(is_renewed);
            if is_stale {
                let message = format!("another thread computed this tensor during the recording; {ADVICE}");
                let fault = Fault { error: Error::new(ErrorKind::InvalidInput, message), thread: 0, number: 0 };
                block.history.receive(&Access::replacing(bytes.clone()), Some(&Taint::Known(Arc::new(fault))));
            }
            !is_stale
        });
    }
}
