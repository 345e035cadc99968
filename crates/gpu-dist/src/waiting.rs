//! Waits that end.

use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use gpu_core::{Error, ErrorKind, Result};

/// An answer from ranks that are there comes sooner than this, and so without the delay of a sleep.
const BUSY: Duration = Duration::from_millis(2);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// Asks until the answer is yes, and tells whether that was in time.
pub(crate) fn poll(timeout: Duration, mut is_done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !is_done()? {
        match start.elapsed() {
            waited if waited >= timeout => return is_done(),
            waited if waited < BUSY => thread::yield_now(),
            waited => thread::sleep((waited / 256).min(LONGEST_SLEEP)),
        }
    }
    Ok(true)
}

/// Starts a call that has no timeout of its own. The receiver hears when it has returned.
pub(crate) fn in_background(call: impl FnOnce() + Send + 'static) -> Receiver<()> {
    let (done, receiver) = mpsc::channel();
    // Without a thread, the sender is dropped, which ends the wait too.
    _ = thread::Builder::new().spawn(move || {
        call();
        _ = done.send(());
    });
    receiver
}

pub(crate) fn no_answer(who: &str, timeout: Duration) -> Error {
    let cause = "it may have died, or be busy with other work";
    Error::new(ErrorKind::Collective, format!("{who} did not answer within the timeout of {timeout:?}: {cause}"))
}
