//! Finding the driver and its GPUs, without creating a context.

use std::ffi::CStr;
use std::sync::OnceLock;

use gpu_core::{Backend, DeviceInfo, DeviceKind, Error, ErrorKind, Result};

use crate::Cuda;
use crate::architecture::{OLDEST_SM, STATIC_SHARED_BYTES, target};
use crate::status::{check, fetch};
use crate::sys::{self, CUdevice, CUdevice_attribute as Attribute};

/// The youngest function that this crate calls on any driver, from CUDA 11.0. Any younger is called only where
/// [`Gpu::cuda_version`] allows.
const YOUNGEST_FUNCTION: &str = "cuDevicePrimaryCtxRelease_v2";

const QUERY: &str = "query a device";

/// A GPU that the driver lists.
pub(crate) struct Gpu {
    pub handle: CUdevice,
    pub ordinal: usize,
    pub sm: u32,
    /// The driver's CUDA version: 12000 for 12.0.
    pub cuda_version: i32,
    pub info: DeviceInfo,
}

/// The GPUs that are new enough, in the driver's order. There is at least one, and every error is `Unavailable`.
pub(crate) fn usable_gpus() -> Result<Vec<Gpu>> {
    let all = all_gpus().map_err(|error| unavailable(error.to_string()))?;
    let (usable, old): (Vec<_>, Vec<_>) = all.into_iter().partition(|gpu| gpu.sm >= OLDEST_SM);
    if !usable.is_empty() {
        return Ok(usable);
    }
    Err(unavailable(match old.first() {
        Some(Gpu { info, sm, .. }) => {
            format!("{} has compute capability {}.{}, and 6.0 or higher is needed", info.name, sm / 10, sm % 10)
        }
        None => "the NVIDIA driver lists no GPU".into(),
    }))
}

/// The usable GPU with this number in the driver's list.
pub(crate) fn gpu_numbered(ordinal: usize) -> Result<Gpu> {
    let found = usable_gpus()?.into_iter().find(|gpu| gpu.ordinal == ordinal);
    found.ok_or_else(|| unavailable(format!("there is no usable CUDA device with the ordinal {ordinal}")))
}

fn unavailable(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, reason)
}

fn all_gpus() -> Result<Vec<Gpu>> {
    static STARTED: OnceLock<Result<()>> = OnceLock::new();
    STARTED.get_or_init(start_driver).clone()?;
    // SAFETY: the driver is started, and writes the count.
    let count = unsafe { fetch("count devices", |count| sys::cuDeviceGetCount(count)) }?;
    (0..count).map(describe_gpu).collect()
}

fn start_driver() -> Result<()> {
    if !sys::is_installed() {
        return Err(unavailable(format!("no NVIDIA driver is installed: {} could not be loaded", sys::LIBRARY_NAME)));
    }
    if !sys::has_function(YOUNGEST_FUNCTION) {
        let needed = "version 450 (CUDA 11.0) or later is needed";
        return Err(unavailable(format!("the NVIDIA driver lacks {YOUNGEST_FUNCTION}: {needed}")));
    }
    // SAFETY: the flags must be 0.
    check(unsafe { sys::cuInit(0) }, "start")
}

fn describe_gpu(ordinal: i32) -> Result<Gpu> {
    // SAFETY: the driver writes the handle.
    let handle = unsafe { fetch(QUERY, |handle| sys::cuDeviceGet(handle, ordinal)) }?;
    let attribute = |attribute| {
        // SAFETY: the driver writes the value.
        unsafe { fetch(QUERY, |value| sys::cuDeviceGetAttribute(value, attribute, handle)) }.map(i32::cast_unsigned)
    };
    let sm = 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let kind = match attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? {
        0 => DeviceKind::DiscreteGpu,
        _ => DeviceKind::IntegratedGpu,
    };

    let mut info = DeviceInfo::new(Cuda::NAME, name_of(handle)?, kind);
    // SAFETY: the driver writes the size.
    info.memory = unsafe { fetch(QUERY, |bytes| sys::cuDeviceTotalMem_v2(bytes, handle)) }? as u64;
    info.max_allocation = info.memory / 16 * 16;
    info.compute_units = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    info.reported_cache = Some(attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into());
    info.max_workgroups = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?;
    info.target = target(sm);
    info.target.workgroup_memory =
        attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?.max(STATIC_SHARED_BYTES);
    // SAFETY: the driver writes the version.
    let cuda_version = unsafe { fetch(QUERY, |version| sys::cuDriverGetVersion(version)) }?;
    info.target.shared_products &= cuda_version >= 12_000;
    info.target.pipelines &= cuda_version >= 12_000;
    info.driver = format!("for CUDA {}.{}", cuda_version / 1000, cuda_version % 1000 / 10);
    Ok(Gpu { handle, ordinal: ordinal as usize, sm, cuda_version, info })
}

fn name_of(handle: CUdevice) -> Result<String> {
    let mut name = [0u8; 256];
    // SAFETY: the driver writes no more than the length given.
    check(unsafe { sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, handle) }, QUERY)?;
    Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
}
