//! Spreads a launch's workgroups over threads.
//!
//! The caller runs workgroups itself, and calls in rayon's threads only when enough work is left to pay for waking
//! them. It never waits inside rayon, which would let it pick up a user's task while it holds the device.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use gpu_core::internal::lock;
use gpu_core::{Error, Result};

use crate::access::Region;
use crate::compile::Program;
use crate::machine::{Machine, Scratch};

/// Less work than this is done before a sleeping thread could join in.
const WORTH_SHARING_NANOS: u64 = 100_000;
/// How much work a thread claims at once.
const BATCH_NANOS: u64 = 40_000;
/// The most workgroups that it claims at once, since the next ones may be slower than the last.
const BATCH_GROUPS: u64 = 64;

thread_local! {
    static SCRATCH: Cell<Scratch> = Cell::default();
}

struct Launch {
    program: Arc<Program>,
    groups: u64,
    buffers: Vec<Region>,
    arguments: Vec<u64>,
    next_group: AtomicU64,
    progress: Mutex<Progress>,
    helper_left: Condvar,
}

#[derive(Default)]
struct Progress {
    helpers: usize,
    failure: Option<Error>,
}

/// Runs every workgroup. No thread touches `buffers` after it returns.
pub fn launch(program: &Arc<Program>, groups: u32, buffers: Vec<Region>, arguments: &[u64]) -> Result<()> {
    let launch = Arc::new(Launch {
        program: program.clone(),
        groups: groups.into(),
        buffers,
        arguments: arguments.to_vec(),
        next_group: AtomicU64::new(0),
        progress: Mutex::default(),
        helper_left: Condvar::new(),
    });
    let mut alone = true;
    launch.work(|groups_left, nanos_per_group| {
        if alone && groups_left.saturating_mul(nanos_per_group) >= WORTH_SHARING_NANOS {
            alone = false;
            for _ in 0..groups_left.min(rayon::current_num_threads() as u64 - 1) {
                let launch = launch.clone();
                rayon::spawn(move || launch.help());
            }
        }
    });
    // Every workgroup is claimed by now, so a helper that has yet to start will find none.
    let finished = launch.helper_left.wait_while(launch.progress(), |progress| progress.helpers > 0);
    finished.unwrap_or_else(PoisonError::into_inner).failure.take().map_or(Ok(()), Err)
}

impl Launch {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        lock(&self.progress)
    }

    fn help(&self) {
        if self.next_group.load(Relaxed) < self.groups {
            self.progress().helpers += 1;
            self.work(|_, _| {});
            self.progress().helpers -= 1;
            self.helper_left.notify_one();
        }
    }

    /// Runs batches until none is left, telling `before_batch` how many workgroups remain and how long one takes.
    fn work(&self, before_batch: impl FnMut(u64, u64)) {
        let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
        let machine = Machine::new(&self.program, &mut scratch, &self.buffers, &self.arguments);
        let outcome = machine.and_then(|machine| self.run_batches(machine, before_batch));
        _ = SCRATCH.try_with(|place| place.set(scratch));
        if let Err(error) = outcome {
            self.next_group.store(self.groups, Relaxed);
            self.progress().failure.get_or_insert(error);
        }
    }

    fn run_batches(&self, mut machine: Machine<'_>, mut before_batch: impl FnMut(u64, u64)) -> Result<()> {
        let mut nanos_per_group = self.program.nanos_per_group.load(Relaxed);
        while let Some(batch) = self.claim((BATCH_NANOS / nanos_per_group).clamp(1, BATCH_GROUPS)) {
            before_batch(self.groups - batch.end, nanos_per_group);
            let start = Instant::now();
            for group in batch.clone() {
                machine.run_workgroup(group as u32)?;
            }
            nanos_per_group = (start.elapsed().as_nanos() as u64 / (batch.end - batch.start)).max(1);
        }
        self.program.nanos_per_group.store(nanos_per_group, Relaxed);
        Ok(())
    }

    fn claim(&self, count: u64) -> Option<Range<u64>> {
        let first = self.next_group.fetch_add(count, Relaxed);
        (first < self.groups).then(|| first..self.groups.min(first + count))
    }
}
