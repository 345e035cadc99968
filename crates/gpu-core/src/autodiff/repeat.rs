//! Running a part of a model a second time, with the random numbers of the first and none of its side effects.

use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};

use crate::raw::RawTensor;
use crate::{Result, refuse};

enum Run {
    First(Vec<RawTensor>),
    Repeated(std::vec::IntoIter<RawTensor>),
}

thread_local! {
    /// The innermost last. It is never destroyed, so that ops still work in other thread-locals' destructors.
    static RUNS: ManuallyDrop<RefCell<Vec<Run>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

/// What [`once`] gave during the first run of a part.
pub struct Draws(Vec<RawTensor>);

impl Draws {
    /// Runs a part for the first time.
    pub fn note<R>(part: impl FnOnce() -> R) -> (Self, R) {
        match within(Run::First(Vec::new()), part) {
            (Some(Run::First(noted)), result) => (Self(noted), result),
            _ => unreachable!("each run removes what it added"),
        }
    }

    /// Runs it again.
    pub fn repeat<R>(&self, part: impl FnOnce() -> R) -> R {
        within(Run::Repeated(self.0.clone().into_iter()), part).1
    }
}

fn within<R>(run: Run, part: impl FnOnce() -> R) -> (Option<Run>, R) {
    fn pop() -> Option<Run> {
        RUNS.with(|runs| {
            let mut runs = runs.borrow_mut();
            let last = runs.pop();
            runs.shrink_to_fit();
            last
        })
    }
    struct PopOnPanic;
    impl Drop for PopOnPanic {
        fn drop(&mut self) {
            pop();
        }
    }
    RUNS.with(|runs| runs.borrow_mut().push(run));
    let guard = PopOnPanic;
    let result = part();
    mem::forget(guard);
    (pop(), result)
}

/// Whether this thread is in either run of a part.
pub(crate) fn is_recomputed() -> bool {
    RUNS.with(|runs| !runs.borrow().is_empty())
}

/// Whether this thread is running a part again, and so must leave state such as running statistics alone.
pub fn is_repeated() -> bool {
    RUNS.with(|runs| runs.borrow().iter().any(|run| matches!(run, Run::Repeated(_))))
}

/// What `make` gives, or in a repeated part what it gave the first time.
pub fn once(make: impl FnOnce() -> Result<RawTensor>) -> Result<RawTensor> {
    let earlier = RUNS.with(|runs| {
        let mut runs = runs.borrow_mut();
        runs.iter_mut().rev().find_map(|run| if let Run::Repeated(noted) = run { Some(noted.next()) } else { None })
    });
    let made = match earlier {
        None => make()?,
        Some(Some(made)) => made,
        Some(None) => refuse!("a part that is computed again draws more random numbers than it did the first time"),
    };
    RUNS.with(|runs| {
        let mut runs = runs.borrow_mut();
        let first = runs.iter_mut().rev().map_while(|run| if let Run::First(noted) = run { Some(noted) } else { None });
        first.for_each(|noted| noted.push(made.clone()));
    });
    Ok(made)
}
