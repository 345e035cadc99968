//! What tests can ask of a device. It needs the feature `testing`.

use super::Runtime;

/// Settings that make a test run stricter.
#[derive(Clone, Copy, Default)]
pub struct Testing {
    /// Allocates exact sizes, so that checkers see overruns, and fills new tensors with NaN or -1, so that tests see
    /// what an op leaves unwritten.
    pub poison: bool,
    /// Uses 64-bit indices at every size.
    pub wide: bool,
}

#[cfg(feature = "testing")]
impl Runtime {
    /// The same device, set up for a test run.
    #[must_use]
    pub fn for_testing(mut self, testing: Testing) -> Self {
        self.testing = testing;
        self
    }

    pub(crate) fn testing(&self) -> Testing {
        self.testing
    }
}

#[cfg(not(feature = "testing"))]
impl Runtime {
    /// A constant, so the compiler drops what depends on a setting.
    #[inline(always)]
    pub(crate) fn testing(&self) -> Testing {
        Testing::default()
    }
}

#[cfg(feature = "testing")]
impl crate::raw::RawTensor {
    /// Lets a test see what an op left after a bad index.
    pub fn forget_faults(&self) {
        self.buffer().block.history.forget_faults();
    }
}
