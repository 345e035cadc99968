//! The Level Zero backend, for Intel GPUs.
//!
//! Use it with the crate `gpu-ops`, which has the tensors and their ops: `Device::<LevelZero>::open(0)` opens the first
//! GPU.
//!
//! It needs only Intel's driver and the Level Zero loader, which it looks for when devices are first listed. It is
//! tested through the real loader on Intel's CPU runtime; no Intel GPU has run it yet.

mod api;
mod context;
mod discovery;
mod driver;
mod events;
mod interop;
mod list;
mod program;
mod queue;
mod recording;
mod spirv;
mod xmx;

use gpu_core::internal::Runtime;
use gpu_core::{Backend, DeviceInfo, Result};
pub use interop::Handles;
#[doc(hidden)]
pub use {driver::LevelZeroDriver, program::build_flags, spirv::emit, xmx::matrix_units};

/// Intel GPUs, through Level Zero.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LevelZero;

impl Backend for LevelZero {
    const NAME: &'static str = "levelzero";

    fn devices() -> Result<Vec<DeviceInfo>> {
        Ok(discovery::adapters()?.iter().map(|adapter| adapter.info.clone()).collect())
    }

    fn open_runtime(index: usize) -> Result<Runtime> {
        LevelZeroDriver::open(index).map(Runtime::new)
    }
}
