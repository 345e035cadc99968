//! Noting what one thread queues while it makes a recording. The work also runs, so every tensor is whole at all times.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, Weak};

use super::{Access, Block, BoundBlock, Call, Check, Opaque, Role, Runtime, Work};
use crate::raw::RawTensor;
use crate::recording::Recipe;
use crate::{Error, Result, require};

/// The most launches of one recording, which a loop that never ends reaches before the host's memory runs out.
const MAX_LAUNCHES: usize = 1 << 20;

thread_local! {
    /// Empty when its thread ends. It is never destroyed, so that ops still work in other thread-locals' destructors.
    static CURRENT: ManuallyDrop<RefCell<Option<Capture>>> = const { ManuallyDrop::new(RefCell::new(None)) };
    static IS_UNRECORDED: Cell<bool> = const { Cell::new(false) };
}

/// One launch, with all that it needs to run again.
#[derive(Clone)]
pub(crate) struct Noted {
    pub program: Arc<Opaque>,
    pub groups: u32,
    pub buffers: Vec<Use>,
    pub arguments: Vec<u64>,
    pub check: Option<Check>,
}

/// A [`BoundBlock`] of a recording.
#[derive(Clone)]
pub(crate) struct Use {
    /// A position in [`Capture::blocks`].
    pub block: usize,
    pub bytes: usize,
    pub access: Access,
}

/// A block that a recording uses.
pub(crate) struct Captured {
    /// A temporary has it only from the end of the closure, and only if a tensor does. Until then it goes back to the
    /// pool as any other, so recording takes no more memory than running.
    pub block: Option<Arc<Block>>,
    /// Set if the closure allocated it. This keeps its address from other use.
    temporary: Option<Weak<Block>>,
    /// The most that is bound of it, and all that is done to it.
    pub bytes: usize,
    pub access: Access,
}

impl Captured {
    pub fn outside(block: &Arc<Block>) -> Self {
        Self { block: Some(block.clone()), temporary: None, bytes: 0, access: Access::default() }
    }

    pub fn is_temporary(&self) -> bool {
        self.temporary.is_some()
    }

    /// Whether other temporaries may have its memory before it, or after.
    pub fn may_share(&self) -> bool {
        self.is_temporary() && !self.is_shared()
    }

    pub fn capacity(&self, runtime: &Runtime) -> Result<usize> {
        self.block.as_ref().map_or_else(|| runtime.capacity_for(self.bytes), |block| Ok(block.capacity))
    }

    pub fn is_shared(&self) -> bool {
        self.block.as_ref().is_some_and(|block| block.place.get().is_some())
    }

    /// For each block, one that stands for all that may share its memory, as lent and borrowed ones may.
    pub fn memories(blocks: &[Self]) -> Vec<usize> {
        let shared = blocks.iter().position(Self::is_shared);
        blocks.iter().enumerate().map(|(own, block)| shared.filter(|_| block.is_shared()).unwrap_or(own)).collect()
    }
}

/// Brings a cache that a recording reads up to date.
pub(crate) type Refresh = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// What the host does in the middle of a replay.
pub(crate) type HostWork = Box<dyn Fn() -> Result<()> + Send + Sync>;

pub(crate) struct Cut {
    /// How many launches come before it.
    pub after: usize,
    pub uses: Vec<Use>,
    pub work: HostWork,
}

/// What a recording has gathered.
#[derive(Default)]
pub(crate) struct Capture {
    pub launches: Vec<Noted>,
    /// Each block once.
    pub blocks: Vec<Captured>,
    /// In order, for ranges of launches that do not overlap.
    pub recipes: Vec<(Range<usize>, Recipe)>,
    pub cuts: Vec<Cut>,
    pub refreshes: Vec<Refresh>,
    positions: HashMap<*const Block, usize>,
    /// The first error that a call could not return.
    pub failure: Option<Error>,
    /// Whether nothing is queued or allocated.
    is_rehearsal: bool,
    /// The device's address.
    runtime: usize,
}

impl Capture {
    fn position(&mut self, block: &Arc<Block>, new: impl FnOnce() -> Captured) -> usize {
        *self.positions.entry(Arc::as_ptr(block)).or_insert_with(|| {
            self.blocks.push(new());
            self.blocks.len() - 1
        })
    }

    fn note_use(&mut self, BoundBlock { block, bytes, access }: &BoundBlock) -> Use {
        let position = self.position(block, || Captured::outside(block));
        let captured = &mut self.blocks[position];
        captured.bytes = captured.bytes.max(*bytes);
        captured.access.add(access);
        Use { block: position, bytes: *bytes, access: access.clone() }
    }

    fn require_room(&self, launches: usize) -> Result<()> {
        let total = self.launches.len() + launches;
        require!(total <= MAX_LAUNCHES, "a recording is past the limit of {MAX_LAUNCHES} launches");
        Ok(())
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
    run_in(Capture { runtime: ptr::from_ref(runtime).addr(), ..Capture::default() }, body)
}

/// Gives what `body` would queue. Its tensors may be [stand-ins](Block::stand_in), as all that it allocates are.
pub(crate) fn rehearse<R>(runtime: &Runtime, body: impl FnOnce() -> R) -> (Capture, R) {
    run_in(Capture { runtime: ptr::from_ref(runtime).addr(), is_rehearsal: true, ..Capture::default() }, body)
}

fn run_in<R>(fresh: Capture, body: impl FnOnce() -> R) -> (Capture, R) {
    let _restore = Restore(switch_to(Some(fresh)));
    let result = body();
    let mut capture = switch_to(None).expect("whatever sets the capture aside puts it back");
    for Captured { block, temporary, .. } in capture.blocks.iter_mut().filter(|it| it.is_temporary()) {
        *block = temporary.as_ref().and_then(Weak::upgrade);
    }
    (capture, result)
}

/// Runs `launch`. If this thread records, `recipe` then tells what the launches in the range compute. That replaces
/// the recipes for parts of them, unless the last launch has one, with which what follows can be fused as it is.
#[inline]
pub(crate) fn describe<R>(
    launch: impl FnOnce() -> Result<R>,
    recipe: impl FnOnce(&R, Range<usize>) -> Option<Recipe>,
) -> Result<R> {
    let Some(first) = with_current(|capture| capture.launches.len()) else { return launch() };
    let result = launch()?;
    let undescribed = |capture: &mut Capture| {
        let end = capture.launches.len();
        // There are no launches for an empty tensor, or while they are held back.
        (first < end && capture.recipes.last().is_none_or(|(last, _)| last.end < end)).then_some(first..end)
    };
    if let Some(range) = with_current(undescribed).flatten()
        && let Some(recipe) = recipe(&result, range.clone())
    {
        with_current(|capture| {
            capture.recipes.truncate(capture.recipes.partition_point(|(earlier, _)| earlier.start < first));
            capture.recipes.push((range, recipe));
        });
    }
    Ok(result)
}

/// Where a block is among those of the recording in progress.
pub(crate) fn position_of(block: &Arc<Block>) -> Option<usize> {
    with_current(|capture| capture.positions.get(&Arc::as_ptr(block)).copied())?
}

impl Runtime {
    /// Runs work that cannot be recorded, such as another library's. If this thread records, it runs again at this point
    /// of each replay, which its error ends. It may read, wait and launch, and it overwrites `writes`.
    pub fn outside(
        &self,
        reads: &[&RawTensor],
        writes: &[&RawTensor],
        work: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        reads.iter().chain(writes).try_for_each(|tensor| tensor.require_on(self))?;
        with_capture_of(self, |_| Ok(())).transpose()?;
        let mut operands: Vec<_> = reads.iter().map(|tensor| BoundBlock::of(tensor, Role::Read)).collect();
        operands.extend(writes.iter().map(|tensor| BoundBlock::of(tensor, Role::Overwrite)));
        let kept = operands.clone();
        let work = move || {
            unrecorded(&work)?;
            for BoundBlock { block, access, .. } in kept.iter().filter(|bound| bound.access.is_write()) {
                block.history.count_write();
                block.history.receive(access, None);
            }
            Ok(())
        };
        self.watched(&operands, Work::Kernel, &work)?;
        with_current(|capture| {
            let uses = operands.iter().map(|bound| capture.note_use(bound)).collect();
            capture.cuts.push(Cut { after: capture.launches.len(), uses, work: Box::new(work) });
        });
        Ok(())
    }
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
        let is_its = capture.runtime == ptr::from_ref(runtime).addr();
        require!(is_its, "this thread is recording another device, and can use only that");
        action(capture)
    })
}

pub(crate) fn is_recording() -> bool {
    with_current(|_| ()).is_some()
}

pub(super) fn is_rehearsal() -> bool {
    with_current(|capture| capture.is_rehearsal) == Some(true)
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

/// A block for a new tensor.
pub(super) fn take_block(runtime: &Runtime, capacity: usize) -> Result<Arc<Block>> {
    let for_recording = with_capture_of(runtime, |capture| {
        let block = if capture.is_rehearsal { Block::stand_in() } else { runtime.take_block(capacity)? };
        let temporary = Some(Arc::downgrade(&block));
        capture.position(&block, || Captured { block: None, temporary, bytes: 0, access: Access::default() });
        Ok(block)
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
        if !capture.is_rehearsal {
            queue()?;
        }
        let buffers = buffers.iter().map(|bound| capture.note_use(bound)).collect();
        capture.launches.push(Noted {
            program: program.clone(),
            groups,
            buffers,
            arguments: arguments.to_vec(),
            check,
        });
        Ok(())
    });
    noted.unwrap_or_else(queue)
}
