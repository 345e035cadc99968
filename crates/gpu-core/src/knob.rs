//! Overrides of an op's choice of kernel, so that tests reach every variant and benchmarks can compare them.

use std::cell::RefCell;

thread_local! {
    static KNOBS: RefCell<Vec<(String, usize)>> = const { RefCell::new(Vec::new()) };
}

/// What this thread has set the knob to, if anything.
pub fn knob(name: &str) -> Option<usize> {
    KNOBS.try_with(|knobs| knobs.borrow().iter().rev().find(|(set, _)| set == name).map(|&(_, value)| value)).ok()?
}

/// Runs `body` with a knob set on this thread.
pub fn with_knob<R>(name: &str, value: usize, body: impl FnOnce() -> R) -> R {
    struct Unset;
    impl Drop for Unset {
        fn drop(&mut self) {
            KNOBS.with_borrow_mut(Vec::pop);
        }
    }
    KNOBS.with_borrow_mut(|knobs| knobs.push((name.into(), value)));
    let _unset = Unset;
    body()
}
