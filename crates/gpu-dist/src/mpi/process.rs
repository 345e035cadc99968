//! Starting MPI, which a process can do only once, and ending it when the process does.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use gpu_core::Result;
use gpu_core::internal::lock;

use super::api::Api;
use crate::group::Group;
use crate::launcher::Launcher;
use crate::library::unavailable;
use crate::waiting::{in_background, no_answer};

/// Tells the thread that started MPI to end it, and hears when it has.
static ENDING: Mutex<Option<(Sender<()>, Receiver<()>)>> = Mutex::new(None);
static IS_ABANDONED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

/// Lets the process end without waiting for the other ranks, since one of them may never come.
pub(crate) fn abandon() {
    IS_ABANDONED.store(true, Relaxed);
}

pub(super) fn started(launcher: Launcher, timeout: Duration) -> Result<&'static Api> {
    static API: OnceLock<Result<&'static Api>> = OnceLock::new();
    API.get_or_init(|| start(Box::leak(Box::new(Api::load(launcher)?)), timeout)).clone()
}

fn start(api: &'static Api, timeout: Duration) -> Result<&'static Api> {
    let mut is_started = 0;
    // SAFETY: it writes the flag, and may be called at any time.
    api.call(|mpi| unsafe { (mpi.initialized)(&mut is_started) })?;
    if is_started != 0 {
        return Ok(api);
    }
    // Starting waits for all ranks without a timeout, and the thread that starts MPI must be the one to end it.
    let ((report, outcome), (end, is_ending)) = (mpsc::channel(), mpsc::channel());
    let ended = in_background(move || {
        let (wanted, mut given) = (api.constants.thread_serialized, 0);
        // SAFETY: it takes no command line, and writes the level.
        let status = api.call(|mpi| unsafe { (mpi.init_thread)(ptr::null_mut(), ptr::null_mut(), wanted, &mut given) });
        _ = report.send(status.map(|()| given >= wanted));
        if is_ending.recv().is_ok() {
            // SAFETY: MPI was started here, and no request is pending.
            _ = api.call(|mpi| unsafe { (mpi.finalize)() });
        }
    });
    if !outcome.recv_timeout(timeout).map_err(|_| no_answer("a rank that should join", timeout))?? {
        return Err(unavailable(format!("{} was built without support for threads", api.path.display())));
    }
    *lock(&ENDING) = Some((end, ended));
    atexit(end_mpi);
    Ok(api)
}

/// A launcher stops all ranks when one ends without this. It waits for the others, which may have work left to do alone.
extern "C" fn end_mpi() {
    if Group::leave_mpi()
        && !IS_ABANDONED.load(Relaxed)
        && let Some((end, ended)) = lock(&ENDING).take()
        && end.send(()).is_ok()
    {
        _ = ended.recv();
    }
}
