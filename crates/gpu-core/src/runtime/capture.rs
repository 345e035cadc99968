//! Noting what one thread queues while it makes a recording. The work also runs, so every tensor is whole at all times.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::mem::{self, ManuallyDrop};
use std::ptr;
use std::sync::Arc;

use super::{Access, Block, BoundBlock, Call, Check, Opaque, Runtime};
use crate::raw::RawTensor;
use crate::{Error, Result, require};

/// The most launches of one recording, which a loop that never ends reaches before the host's memory runs out.
const MAX_LAUNCHES: usize = 1 << 20;

/// The temporaries that one request may look through, on average. Where there are more, searches are rarer, and up to
/// one block in so many is allocated needlessly.
const SEARCH_STEPS: usize = 64;

thread_local! {
    /// Empty when its thread ends. It is never destroyed, so that ops still work in other thread-locals' destructors.
    static CURRENT: ManuallyDrop<RefCell<Option<Capture>>> = const { ManuallyDrop::new(RefCell::new(None)) };
    static IS_UNRECORDED: Cell<bool> = const { Cell::new(false) };
}

/// One launch, with all that it needs to run again.
pub(crate) struct Noted {
    pub program: Arc<Opaque>,
    pub groups: u32,
    /// Positions in [`Capture::blocks`], with how many bytes of each are bound, and what is done with them.
    pub buffers: Vec<(usize, usize, Access)>,
    pub arguments: Vec<u64>,
    pub check: Option<Check>,
    /// The blocks that went to new tensors since the launch before.
    pub fresh: Vec<usize>,
}

/// Blocks of one capacity, as positions in [`Capture::blocks`].
#[derive(Default)]
struct Temporaries {
    all: Vec<usize>,
    /// Those that no tensor had at the last search, and that have not been taken since.
    spare: Vec<usize>,
    requests_since_search: usize,
}

/// Brings a cache that a recording reads up to date.
pub(crate) type Refresh = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// What a recording has gathered.
pub(crate) struct Capture {
    pub launches: Vec<Noted>,
    /// Each block once, with all that is done to it. Holding it keeps it from all but this recording.
    pub blocks: Vec<BoundBlock>,
    pub refreshes: Vec<Refresh>,
    positions: HashMap<*const Block, usize>,
    /// The blocks that it allocated, by their capacity.
    temporaries: HashMap<usize, Temporaries>,
    /// The first error that a call could not return.
    pub failure: Option<Error>,
    /// For the next launch.
    fresh: Vec<usize>,
    runtime: *const Runtime,
}

impl Capture {
    fn hold(&mut self, bound: &BoundBlock) -> usize {
        let position = *self.positions.entry(Arc::as_ptr(&bound.block)).or_insert_with(|| {
            self.blocks.push(bound.clone());
            self.blocks.len() - 1
        });
        self.blocks[position].access.add(&bound.access);
        position
    }

    fn require_room(&self, launches: usize) -> Result<()> {
        let total = self.launches.len() + launches;
        require!(total <= MAX_LAUNCHES, "a recording is past the limit of {MAX_LAUNCHES} launches");
        Ok(())
    }

    /// One of its own temporaries that no tensor has any more.
    fn spare(&mut self, capacity: usize) -> Option<usize> {
        let Temporaries { all, spare, requests_since_search } = self.temporaries.get_mut(&capacity)?;
        *requests_since_search += 1;
        if *requests_since_search * SEARCH_STEPS >= all.len() {
            *spare =
                all.iter().copied().filter(|&position| Arc::strong_count(&self.blocks[position].block) == 1).collect();
            *requests_since_search = 0;
        }
        spare.pop()
    }
}

fn switch_to(capture: Option<Capture>) -> Option<Capture> {
    CURRENT.with(|current| current.replace(capture))
}

/// Puts back the thread's earlier capture, after a panic too.
struct Restore(Option<Capture>);

impl Drop for Restore {
    fn drop(&mut self) {
        // What was there is dropped outside the cell, since freeing a borrowed block runs its owner's code.
        drop(switch_to(self.0.take()));
    }
}

/// Runs `body`, and gives what it queued.
pub(crate) fn capture<R>(runtime: &Runtime, body: impl FnOnce() -> R) -> (Capture, R) {
    let fresh = Capture {
        launches: Vec::new(),
        blocks: Vec::new(),
        refreshes: Vec::new(),
        positions: HashMap::new(),
        temporaries: HashMap::new(),
        failure: None,
        fresh: Vec::new(),
        runtime,
    };
    let _restore = Restore(switch_to(Some(fresh)));
    let result = body();
    (switch_to(None).expect("whatever sets the capture aside puts it back"), result)
}

/// Runs work that no recording in progress, of any thread, needs to repeat, such as filling a cache.
pub fn unrecorded<R>(body: impl FnOnce() -> R) -> R {
    struct End(bool);
    impl Drop for End {
        fn drop(&mut self) {
            IS_UNRECORDED.set(self.0);
        }
    }
    let (_end, _restore) = (End(IS_UNRECORDED.replace(true)), Restore(switch_to(None)));
    body()
}

impl RawTensor {
    /// Whether a cache of this tensor may be read in its place. If this thread is recording, `refresh` then runs before
    /// each replay. That would be too early for a tensor that the recording has written.
    pub fn before_replays(&self, refresh: impl Fn() -> Result<()> + Send + Sync + 'static) -> bool {
        let is_written = |capture: &mut Capture| {
            let position = capture.positions.get(&Arc::as_ptr(&self.buffer().block));
            position.is_some_and(|&position| !capture.blocks[position].access.writes.is_empty())
        };
        let is_usable = with_current(is_written) != Some(true);
        if is_usable {
            with_current(|capture| capture.refreshes.push(Box::new(refresh)));
        }
        is_usable
    }
}

pub(super) fn is_unrecorded() -> bool {
    IS_UNRECORDED.get()
}

/// Gives `None` unless this thread is recording.
fn with_current<R>(action: impl FnOnce(&mut Capture) -> R) -> Option<R> {
    CURRENT.with(|current| current.borrow_mut().as_mut().map(action))
}

/// As [`with_current`], for work on a device: a recording cannot repeat another device's.
fn with_capture_of<R>(runtime: &Runtime, action: impl FnOnce(&mut Capture) -> Result<R>) -> Option<Result<R>> {
    with_current(|capture| {
        require!(ptr::eq(capture.runtime, runtime), "this thread is recording another device, and can use only that");
        action(capture)
    })
}

pub(crate) fn is_recording() -> bool {
    with_current(|_| ()).is_some()
}

/// Refuses, while this thread records, something that a replay could not repeat.
pub fn forbid(what: &str) -> Result<()> {
    require!(!is_recording(), "{what} cannot be part of a recording; do it before or after");
    Ok(())
}

/// Makes the recording in progress fail, since it lacks work that it should have.
pub(super) fn fail(error: &Error) {
    with_current(|capture| _ = capture.failure.get_or_insert_with(|| error.clone()));
}

/// Refuses so many more launches if the recording in progress cannot hold them all.
pub(super) fn require_room(launches: usize) -> Result<()> {
    with_current(|capture| capture.require_room(launches)).unwrap_or(Ok(()))
}

/// A block for a new tensor. A recording reuses its own temporaries, and never gives them back to the pool.
pub(super) fn take_block(runtime: &Runtime, capacity: usize) -> Result<Arc<Block>> {
    let for_recording = with_capture_of(runtime, |capture| {
        let position = match capture.spare(capacity) {
            Some(position) => position,
            None => {
                let position = capture.hold(&BoundBlock::new(&runtime.take_block(capacity)?, 0, Access::default()));
                capture.temporaries.entry(capacity).or_default().all.push(position);
                position
            }
        };
        capture.fresh.push(position);
        let block = &capture.blocks[position].block;
        block.history.forget_faults();
        Ok(block.clone())
    });
    for_recording.unwrap_or_else(|| runtime.take_block(capacity))
}

/// Queues a launch by calling `queue`, and notes it if that succeeds while this thread records.
pub(super) fn note(
    runtime: &Runtime,
    Call { program, groups, buffers, arguments, check }: Call<'_>,
    queue: impl Fn() -> Result<()>,
) -> Result<()> {
    let noted = with_capture_of(runtime, |capture| {
        capture.require_room(1)?;
        queue()?;
        let buffers = buffers.iter().map(|bound| (capture.hold(bound), bound.bytes, bound.access.clone())).collect();
        let (program, arguments, fresh) = (program.clone(), arguments.to_vec(), mem::take(&mut capture.fresh));
        capture.launches.push(Noted { program, groups, buffers, arguments, check, fresh });
        Ok(())
    });
    noted.unwrap_or_else(queue)
}
