//! What cases share: the device, tensors on the host to compute references with, and comparisons.

mod check;
mod host;
pub mod sample;

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};

pub use anyhow::{Context, Result, ensure};
pub use fastrand::Rng;
pub use gpu_conformance::{FLOATS, NUMBERS};
pub use gpu_core::DType::{self, Bf16, Bool, F16, F32, F64, I32, I64, U32};

pub use self::check::{expect_close, expect_equal, expect_refusal};
pub use self::host::{Host, coordinates, random_shape};

/// The backend that the command line chose. Cases are compiled once, for all of them.
#[derive(Clone, Copy, Debug)]
pub struct Chosen;

impl gpu_core::Backend for Chosen {
    const NAME: &'static str = "chosen";

    fn devices() -> gpu_core::Result<Vec<gpu_core::DeviceInfo>> {
        gpu_core::refuse!("the harness opens the device")
    }

    fn open_runtime(_: usize) -> gpu_core::Result<gpu_core::internal::Runtime> {
        gpu_core::refuse!("the harness opens the device")
    }
}

pub type Device = gpu_core::Device<Chosen>;
pub type Tensor<T> = gpu_core::Tensor<Chosen, T>;
pub type AnyTensor = gpu_core::AnyTensor<Chosen>;

pub struct Case {
    pub path: &'static str,
    pub run: fn(&Device) -> Result<()>,
    /// Whether it needs a device of its own, because it changes or counts the device's state. The rest share one, and
    /// its compiled kernels.
    pub alone: bool,
    /// The one backend that it can run on. On the others it is skipped.
    pub backend: Option<&'static str>,
}

impl Case {
    pub fn name(&self) -> &'static str {
        self.path.trim_start_matches("conformance::cases::")
    }
}

/// Declares a file's `CASES`: `cases![a, b]`, or `cases![a, b; alone: c]`. If they are for one backend only, its name
/// comes first: `cases![on "cuda": a, b]`.
macro_rules! cases {
    (on $backend:literal: $($rest:tt)*) => { $crate::support::cases!(@all Some($backend); $($rest)*); };
    (@case $run:ident, $alone:literal, $backend:expr) => {
        $crate::support::Case {
            path: concat!(module_path!(), "::", stringify!($run)),
            run: $run,
            alone: $alone,
            backend: $backend,
        }
    };
    (@all $backend:expr; $($shared:ident),* $(,)? $(; alone: $($alone:ident),+ $(,)?)?) => {
        pub const CASES: &[$crate::support::Case] = &[
            $($crate::support::cases!(@case $shared, false, $backend),)*
            $($($crate::support::cases!(@case $alone, true, $backend),)+)?
        ];
    };
    ($($rest:tt)*) => { $crate::support::cases!(@all None; $($rest)*); };
}
pub(crate) use cases;

/// Set where a checker makes a GPU as slow as a software device.
pub static SMALL: AtomicBool = AtomicBool::new(false);

/// Whether the device has time for large inputs and many runs.
pub fn is_fast(device: &Device) -> bool {
    device.info().kind <= gpu_core::DeviceKind::IntegratedGpu && !SMALL.load(Ordering::Relaxed)
}

/// Those of the types that the device has, or two of them in a sample of the suite.
pub fn supported(device: &Device, dtypes: &[DType]) -> Vec<DType> {
    let mut dtypes = dtypes.iter().copied().filter(|&dtype| dtype != F64 || device.info().target.f64).collect();
    sample::thin_out(&mut dtypes);
    dtypes
}

/// Runs `body` with several knobs set.
pub fn with_knobs<R>(knobs: &[(&str, usize)], body: &dyn Fn() -> R) -> R {
    match knobs {
        [] => body(),
        [(name, value), rest @ ..] => gpu_core::internal::with_knob(name, *value, || with_knobs(rest, body)),
    }
}

/// Runs an op by name, and reads its outputs.
pub fn run(
    device: &Device,
    op: &str,
    inputs: &[(&str, &AnyTensor)],
    parameters: &[(&str, &dyn Display)],
) -> Result<Vec<Host>> {
    let texts: Vec<_> = parameters.iter().map(|(_, value)| value.to_string()).collect();
    let parameters: Vec<_> = parameters.iter().zip(&texts).map(|(&(name, _), text)| (name, text.as_str())).collect();
    let op = gpu_ops::registry::find(op)?;
    let read = |output: &AnyTensor| Ok(Host { op: Some(op.name()), ..Host::read(output.raw())? });
    op.run(device, inputs, &parameters)?.iter().map(read).collect()
}

/// [`run`], for an op with one output.
pub fn run_one(
    device: &Device,
    op: &str,
    inputs: &[(&str, &AnyTensor)],
    parameters: &[(&str, &dyn Display)],
) -> Result<Host> {
    Ok(run(device, op, inputs, parameters)?.remove(0))
}
