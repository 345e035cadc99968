//! The ranks of one communicator: keeping them in step, and telling them all when one is not.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use gpu_core::internal::{RawTensor, Runtime, lock, op, unrecorded};
use gpu_core::{DType, Error, ErrorKind, Result};

use crate::fold::Fold;
use crate::launcher::Place;
use crate::link::Link;
use crate::mpi;
use crate::note::{Note, State, objection};

/// The groups that talk through MPI, whose ranks must leave before the process ends.
static OVER_MPI: Mutex<Vec<Weak<Group>>> = Mutex::new(Vec::new());

pub(crate) struct Group {
    pub place: Place,
    pub library: Option<&'static str>,
    pub fold: Fold,
    pub timeout: Mutex<Duration>,
    pub bytes_sent: AtomicU64,
    /// `None` for a rank that is alone.
    line: Option<Mutex<Line>>,
    pub runtime: Arc<Runtime>,
}

struct Line {
    /// Or why it is closed.
    link: Result<Box<dyn Link>>,
    rounds: u64,
    /// Whether the last round ended in an error, which every rank then has.
    has_objected: bool,
}

impl Line {
    fn call<R>(&mut self, call: impl FnOnce(&mut dyn Link) -> Result<R>) -> Result<R> {
        let link = self.link.as_mut().map_err(|error| error.clone())?;
        unrecorded(|| call(&mut **link)).inspect_err(|error| {
            mpi::abandon();
            self.link = Err(closed_by(error));
        })
    }

    /// Each rank's number, if they are all ready for the same thing.
    fn round(&mut self, own: &Note, timeout: Duration) -> Result<Vec<usize>> {
        let notes = Note::all_from(&self.call(|link| link.gather(&own.to_bytes(), timeout))?);
        let objection = objection(&notes);
        (self.rounds, self.has_objected) = (self.rounds + 1, objection.is_some());
        let Some(error) = objection else { return Ok(notes.iter().map(|note| note.number).collect()) };
        if notes.iter().any(|note| matches!(note.state, State::OutOfStep | State::Leaving))
            && let Ok(link) = std::mem::replace(&mut self.link, Err(closed_by(&error)))
        {
            link.close(timeout);
        }
        Err(error)
    }

    fn leave(&mut self, timeout: Duration) {
        _ = self.round(&Note { state: State::Leaving, number: 0, text: String::new() }, timeout);
    }
}

fn closed_by(error: &Error) -> Error {
    Error::new(ErrorKind::Collective, format!("the communicator is closed, since {error}"))
}

impl Group {
    pub fn new(
        runtime: &Arc<Runtime>,
        place: Place,
        link: Option<Box<dyn Link>>,
        fold: Fold,
        timeout: Duration,
    ) -> Arc<Self> {
        let group = Arc::new(Self {
            place,
            library: link.as_ref().map(|link| link.name()),
            fold,
            timeout: timeout.into(),
            bytes_sent: 0.into(),
            line: link.map(|link| Line { link: Ok(link), rounds: 0, has_objected: false }.into()),
            runtime: runtime.clone(),
        });
        if group.library == Some(mpi::NAME) {
            let mut open = lock(&OVER_MPI);
            open.retain(|group| group.strong_count() > 0);
            open.push(Arc::downgrade(&group));
        }
        group
    }

    pub fn timeout(&self) -> Duration {
        *lock(&self.timeout)
    }

    /// How often the ranks have compared notes, which is the same on all of them.
    pub fn rounds(&self) -> u64 {
        self.line.as_ref().map_or(0, |line| lock(line).rounds)
    }

    pub fn sums(&self, dtype: DType) -> bool {
        self.line.as_ref().is_some_and(|line| lock(line).link.as_ref().is_ok_and(|link| link.sums(dtype)))
    }

    /// Runs a collective's body. If it fails on this rank alone, the others hear why.
    pub fn run<R>(&self, name: &'static str, body: impl FnOnce() -> Result<R>) -> Result<R> {
        let before = self.rounds();
        op(name, body).inspect_err(|error| {
            let Some(mut line) = self.line.as_ref().map(lock) else { return };
            let is_first = line.rounds == before;
            if is_first || !line.has_objected {
                let state = if is_first { State::Failed } else { State::OutOfStep };
                _ = line.round(&Note { state, number: 0, text: error.to_string() }, self.timeout());
            }
        })
    }

    /// Waits for all ranks to reach the same call, and gives the number that each brings.
    pub fn agree(&self, call: &str, number: usize) -> Result<Vec<usize>> {
        let Some(line) = &self.line else { return Ok(vec![number]) };
        lock(line).round(&Note { state: State::Ready, number, text: call.into() }, self.timeout())
    }

    /// As [`agree`](Self::agree), with bytes of one length for a number.
    pub fn gather(&self, call: &str, own: &[u8]) -> Result<Vec<u8>> {
        self.agree(call, 0)?;
        self.line.as_ref().map_or(Ok(own.into()), |line| lock(line).call(|link| link.gather(own, self.timeout())))
    }

    /// Agrees on a call, and lets the link fill `to` from `from`: now, and in each replay of a recording in progress.
    pub fn transfer(
        self: &Arc<Self>,
        call: &str,
        [from, to]: [&RawTensor; 2],
        bytes_sent: usize,
        work: impl Fn(&mut dyn Link, &RawTensor, &RawTensor, Duration) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let (group, call, held) = (self.clone(), call.to_owned(), [from.clone(), to.clone()]);
        self.runtime.outside(&[from], &[to], move || {
            let ([from, to], timeout) = (&held, group.timeout());
            let mut line = lock(group.line.as_ref().expect("a rank that is alone transfers nothing"));
            if let Err(error) = from.hand_over() {
                _ = line.round(&Note { state: State::Failed, number: 0, text: error.to_string() }, timeout);
                return Err(error);
            }
            line.round(&Note { state: State::Ready, number: 0, text: call.clone() }, timeout)?;
            line.call(|link| work(link, from, to, timeout))?;
            group.bytes_sent.fetch_add(bytes_sent as u64, Relaxed);
            Ok(())
        })
    }

    /// For a process that ends without dropping its groups. Tells whether none was in use.
    pub fn leave_mpi() -> bool {
        let open: Vec<_> = lock(&OVER_MPI).iter().filter_map(Weak::upgrade).collect();
        let leave =
            |group: &Arc<Self>| group.line.as_ref()?.try_lock().ok().map(|mut line| line.leave(group.timeout()));
        open.iter().all(|group| leave(group).is_some())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.line.iter().for_each(|line| lock(line).leave(self.timeout()));
    }
}
