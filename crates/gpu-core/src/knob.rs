//! Overrides of an op's choice of kernel, so that tests reach every variant and benchmarks can compare them.
//!
//! They need the feature `testing`. Without it no knob is ever set, so the compiler drops the names and the lookups.

#[cfg(feature = "testing")]
thread_local! {
    static KNOBS: std::cell::RefCell<Vec<(String, usize)>> = const { std::cell::RefCell::new(Vec::new()) };
}

/// What this thread has set the knob to, if anything.
#[cfg(feature = "testing")]
pub fn knob(name: &str) -> Option<usize> {
    KNOBS.try_with(|knobs| knobs.borrow().iter().rev().find(|(set, _)| set == name).map(|&(_, value)| value)).ok()?
}

/// Nothing, since nothing can set a knob.
#[cfg(not(feature = "testing"))]
#[inline(always)]
pub fn knob(_: &str) -> Option<usize> {
    None
}

/// Runs `body` with a knob set on this thread.
#[cfg(feature = "testing")]
pub fn with_knob<R>(name: &str, value: usize, body: impl FnOnce() -> R) -> R {
    struct Unset;
    impl Drop for Unset {
        fn drop(&mut self) {
            KNOBS.with_borrow_mut(|knobs| knobs.pop());
        }
    }
    KNOBS.with_borrow_mut(|knobs| knobs.push((name.into(), value)));
    let _unset = Unset;
    body()
}
