//! A rank's two NCCL communicators, which its watchdog may take away at any time.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpu_core::internal::{Runtime, Streamed, lock};
use gpu_core::{Error, ErrorKind, Result};

use super::api::{Comm, Config, Functions, UniqueId};
use crate::launcher::Place;
use crate::waiting::{in_background, no_answer, poll};

/// Giving up takes NCCL a second or so.
const ABORT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(super) enum Role {
    Tensors,
    Notes,
}

pub(super) struct Comms {
    pub nccl: &'static Functions,
    /// One for each [`Role`], or why they are gone.
    comms: Mutex<Result<Vec<Comm>>>,
    /// The collectives on the device's stream that have not been seen to end.
    pub unfinished: AtomicUsize,
    pub runtime: Arc<Runtime>,
}

pub(super) fn stream_of(runtime: &Runtime) -> &dyn Streamed {
    runtime.streamed().expect("NCCL is chosen only for a device that has a stream")
}

impl Comms {
    pub fn join(runtime: &Arc<Runtime>, place: Place, ids: [UniqueId; 2], timeout: Duration) -> Result<Self> {
        let (nccl, comms) = (Functions::get()?, Mutex::new(Ok(Vec::new())));
        let joined = Self { nccl, comms, unfinished: 0.into(), runtime: runtime.clone() };
        // NCCL takes the GPU whose context is current.
        let result = stream_of(runtime).with_stream(&mut |_| {
            ids.iter().try_for_each(|&id| {
                let (mut comm, mut config) = (Comm(ptr::null_mut()), Config::NON_BLOCKING);
                let (rank, ranks) = (place.rank as c_int, place.ranks as c_int);
                // SAFETY: it writes the communicator, and reads the settings.
                nccl.check(unsafe { (nccl.comm_init_rank_config)(&mut comm, ranks, id, rank, &mut config) })?;
                lock(&joined.comms).iter_mut().for_each(|comms| comms.push(comm));
                // SAFETY: no other thread has it yet.
                let is_ready = poll(timeout, || unsafe { nccl.progress(comm) })?;
                if is_ready { Ok(()) } else { Err(no_answer("a rank that should join", timeout)) }
            })
        });
        result.map_err(|error| joined.abort(error)).map(|()| joined)
    }

    /// Makes some calls as one group, and returns once their work is on the stream.
    pub fn queue(
        &self,
        role: Role,
        stream: &dyn Streamed,
        timeout: Duration,
        mut calls: impl FnMut(Comm, *mut c_void) -> Result<bool>,
    ) -> Result<()> {
        let nccl = self.nccl;
        stream.with_stream(&mut |stream| {
            self.with(role, |comm| {
                // SAFETY: it takes nothing, and the group is ended whatever its calls give.
                nccl.check(unsafe { (nccl.group_start)() })?;
                let called = calls(comm, stream);
                // SAFETY: as above.
                called.and(nccl.check(unsafe { (nccl.group_end)() }))?;
                // NCCL queues the work from a thread of its own, after it has connected to any new peer. The lock stays
                // held, since the group's state belongs to this thread until then.
                // SAFETY: the communicator is alive, and this thread's.
                let is_queued = poll(timeout, || unsafe { nccl.progress(comm) })?;
                if is_queued { Ok(()) } else { Err(no_answer("another rank", timeout)) }
            })
        })
    }

    /// Whether the last call is over, unless it or any work on the device has failed.
    pub fn progress(&self, role: Role) -> Result<bool> {
        // SAFETY: it is alive, and this thread's, while the lock is held.
        self.with(role, |comm| unsafe { self.nccl.progress(comm) })
    }

    fn with<R>(&self, role: Role, call: impl FnOnce(Comm) -> Result<R>) -> Result<R> {
        call(lock(&self.comms).as_ref().map_err(Clone::clone)?[role as usize])
    }

    fn take(&self, cause: &Error) -> Vec<Comm> {
        let mut comms = lock(&self.comms);
        if comms.is_ok() { std::mem::replace(&mut *comms, Err(cause.clone())).unwrap_or_default() } else { Vec::new() }
    }

    /// Ends the kernels that wait for other ranks, and gives the cause back.
    pub fn abort(&self, cause: Error) -> Error {
        let (nccl, comms) = (self.nccl, self.take(&cause));
        // First, since such a kernel leaves garbage, which a read that is waiting for it would give.
        if !comms.is_empty() && self.unfinished.load(SeqCst) > 0 {
            self.runtime.lose(&cause);
        }
        // Each frees memory, which waits for the other's kernels too.
        // SAFETY: no other thread can reach the communicator any more.
        let abort = |comm: Comm| in_background(move || _ = unsafe { (nccl.comm_abort)(comm) });
        let aborts: Vec<_> = comms.into_iter().map(abort).collect();
        aborts.iter().for_each(|done| _ = done.recv_timeout(ABORT_TIMEOUT));
        cause
    }

    /// For communicators without work, which the other ranks destroy meanwhile.
    pub fn destroy(&self, timeout: Duration) {
        let (nccl, comms) = (self.nccl, self.take(&Error::new(ErrorKind::Collective, "the communicator is closed")));
        // SAFETY: no other thread can reach the communicator any more.
        let destroy = move || comms.into_iter().for_each(|comm| _ = unsafe { (nccl.comm_destroy)(comm) });
        _ = in_background(destroy).recv_timeout(timeout);
    }
}
