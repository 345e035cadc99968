//! Opens the best GPU present, or the CPU, choosing among backends at run time.
//!
//! The features `cuda`, `vulkan`, `levelzero` and `cpu`, all on by default, say which backends take part.
//! `Device`, the tensors and their ops come from the crate `gpu-ops`.
//!
//! ```no_run
//! # use gpu_core::Device;
//! use gpu_auto::Auto;
//!
//! let best = Device::<Auto>::open(0)?;
//! let named = Auto::open_backend("vulkan", 0)?;
//! println!("{} and {}", best.info().name, named.info().name);
//! # Ok::<(), gpu_core::Error>(())
//! ```

mod search;

use gpu_core::internal::Runtime;
use gpu_core::{Backend, Device, DeviceInfo, Error, ErrorKind, Result, refuse};

use crate::search::Family;
pub use crate::search::{PassedOver, Reason};

/// Lists the backends, each under the feature of its name. One that is switched off says so when it is asked.
macro_rules! families {
    ($($name:literal => $backend:ty),*) => {
        const NAMES: &[&str] = &[$($name),*];
        const FAMILIES: &[Family<Runtime>] = &[$(
            #[cfg(feature = $name)]
            Family { name: $name, devices: <$backend>::devices, open: <$backend>::open_runtime },
            #[cfg(not(feature = $name))]
            Family { name: $name, devices: || Err(switched_off($name)), open: |_| Err(switched_off($name)) },
        )*];
    };
}

families! {
    "cuda" => gpu_cuda::Cuda,
    "vulkan" => gpu_vulkan::Vulkan,
    "levelzero" => gpu_levelzero::LevelZero,
    "cpu" => gpu_cpu::Cpu
}

#[cfg(not(all(feature = "cuda", feature = "vulkan", feature = "levelzero", feature = "cpu")))]
fn switched_off(feature: &str) -> Error {
    Error::new(ErrorKind::Unavailable, format!("this program was built without gpu-auto's feature \"{feature}\""))
}

/// The backend whose devices are those of all the others, best first: discrete GPUs, integrated GPUs, the CPU, and
/// last the GPU drivers that run on the CPU. Among equals, the order is that of [`BACKENDS`](Self::BACKENDS).
///
/// Opening device 0 gives the best device that opens, as [`choose`](Self::choose) does. A device's
/// [`DeviceInfo::backend`] says which backend drives it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Auto;

impl Auto {
    /// The backends' names, in order of preference, whether or not their features are on.
    pub const BACKENDS: &[&str] = NAMES;

    /// Opens the best device that will open, and says why each of the others was passed over. It loads no further
    /// driver once a discrete GPU has opened.
    ///
    /// # Errors
    /// [`Unavailable`](ErrorKind::Unavailable), with every backend's reason, if no device opens.
    pub fn choose() -> Result<(Device<Self>, Vec<PassedOver>)> {
        search::best(FAMILIES).map(|(runtime, others)| (Device::from_runtime(runtime), others))
    }

    /// Opens a device of the backend with this name: one of [`BACKENDS`](Self::BACKENDS), or `"auto"`.
    ///
    /// # Errors
    /// If there is no such backend or device, or the device does not open. No other is tried in its place.
    pub fn open_backend(name: &str, index: usize) -> Result<Device<Self>> {
        (family(name)?.open)(index).map(Device::from_runtime)
    }

    /// The [devices](Backend::devices) of the backend with this name.
    ///
    /// # Errors
    /// If there is no such backend, or it has no driver or no usable device.
    pub fn backend_devices(name: &str) -> Result<Vec<DeviceInfo>> {
        (family(name)?.devices)()
    }
}

impl Backend for Auto {
    const NAME: &'static str = "auto";

    fn devices() -> Result<Vec<DeviceInfo>> {
        Ok(search::ranked(FAMILIES)?.into_iter().map(|candidate| candidate.info).collect())
    }

    fn open_runtime(index: usize) -> Result<Runtime> {
        if index == 0 {
            return search::best(FAMILIES).map(|(runtime, _)| runtime);
        }
        let candidates = search::ranked(FAMILIES)?;
        let Some(candidate) = candidates.get(index) else {
            let message = format!("there is no device {index}; the last is {}", candidates.len() - 1);
            return Err(Error::new(ErrorKind::Unavailable, message));
        };
        candidate.open()
    }
}

fn family(name: &str) -> Result<&'static Family<Runtime>> {
    const AUTO: &Family<Runtime> = &Family { name: Auto::NAME, devices: Auto::devices, open: Auto::open_runtime };
    match FAMILIES.iter().chain([AUTO]).find(|family| family.name.eq_ignore_ascii_case(name)) {
        Some(family) => Ok(family),
        None => refuse!("{name:?} is not a backend; the backends are {} and auto", NAMES.join(", ")),
    }
}
