//! Finding drivers and devices, and reading what they can do.

use std::cmp::Reverse;
use std::ffi::CStr;
use std::sync::LazyLock;

use gpu_core::{Backend, DeviceInfo, DeviceKind, Error, ErrorKind, Result};
use gpu_ir::Target;
use level_zero_sys::*;

use crate::api::{call, check, get, list, text};
use crate::{LevelZero, xmx};

/// The widths to ask for, best first. The narrowest leaves an invocation the most registers: where 8 is offered,
/// reductions, scans, norms and attention spill at 16.
const SUBGROUP_SIZES: [u32; 3] = [8, 16, 32];

/// The most subgroups that can share a barrier.
const MAX_SUBGROUPS: u32 = 64;

/// What an invocation can use at width 32. The large register file gives it 64, as at width 16, but with that budget
/// Intel's compiler spills in matmul and SpMM for dg2.
const REGISTERS_AT_WIDTH_32: u32 = 52;

/// With the IR's most scalar arguments, this many pointers fit the 2 KiB of arguments that Intel's GPUs take.
const MAX_BUFFERS: u32 = 32;

/// The PCI vendor.
const INTEL: u32 = 0x8086;

/// A usable device, not yet opened.
#[derive(Clone)]
pub(crate) struct Adapter {
    pub api: Api,
    pub driver: ze_driver_handle_t,
    pub device: ze_device_handle_t,
    pub info: DeviceInfo,
    /// The ordinal of a queue group that runs kernels and copies.
    pub queue_group: u32,
    /// Allocations of this size and more must ask for relaxed limits.
    pub plain_allocation_limit: u64,
    pub ticks_per_second: u64,
    /// Timestamps wrap at this many bits.
    pub timestamp_bits: u32,
}

impl Adapter {
    /// A device that the user found, perhaps a sub-device. No drivers are listed, since a process may do that in only
    /// one of the API's two ways.
    ///
    /// # Safety
    /// The loader gave this driver, and the driver this device.
    pub unsafe fn of(driver: ze_driver_handle_t, device: ze_device_handle_t) -> Result<Self> {
        let api = Api::load().map_err(|error| unusable(error.to_string()))?;
        Properties::read(&api, device, Extensions::of(&api, driver)?)?.adapter(api, driver, device)
    }
}

/// The usable devices, best first and never none.
pub(crate) fn adapters() -> Result<&'static [Adapter]> {
    static ADAPTERS: LazyLock<Result<Vec<Adapter>, String>> = LazyLock::new(discover);
    ADAPTERS.as_deref().map_err(|reason| Error::new(ErrorKind::Unavailable, reason))
}

fn discover() -> Result<Vec<Adapter>, String> {
    let api = Api::load().map_err(|error| error.to_string())?;
    // A loader with `zeInitDrivers` may have a driver without it, which only the old calls list.
    let drivers =
        init_drivers(&api).ok().filter(|drivers| !drivers.is_empty()).map_or_else(|| init_old_drivers(&api), Ok);
    let drivers = drivers.map_err(|error| format!("Level Zero found no GPU with a driver ({error})"))?;

    // One broken driver or device must not hide the others.
    let (mut adapters, mut refusals) = (Vec::new(), String::new());
    for driver in drivers {
        for adapter in adapters_of(api, driver).unwrap_or_else(|error| vec![Err(error)]) {
            match adapter {
                Ok(adapter) => adapters.push(adapter),
                Err(error) => refusals += &format!("; {error}"),
            }
        }
    }
    if adapters.is_empty() {
        return Err(format!("Level Zero found no usable device{refusals}"));
    }
    adapters.sort_by_key(|adapter| (adapter.info.kind, Reverse(adapter.info.memory)));
    Ok(adapters)
}

fn init_drivers(api: &Api) -> Result<Vec<ze_driver_handle_t>> {
    let Some(init) = api.zeInitDrivers else { return Ok(Vec::new()) };
    let (mut count, mut gpus) = (0, ze_init_driver_type_desc_t::GPU);
    // SAFETY: it may be called at any time, and the list has the room that the first call asked for.
    unsafe {
        check("zeInitDrivers", init(&mut count, std::ptr::null_mut(), &mut gpus))?;
        let mut drivers = vec![Default::default(); count as usize];
        check("zeInitDrivers", init(&mut count, drivers.as_mut_ptr(), &mut gpus))?;
        drivers.truncate(count as usize);
        Ok(drivers)
    }
}

fn init_old_drivers(api: &Api) -> Result<Vec<ze_driver_handle_t>> {
    // SAFETY: `zeInit` may be called at any time, and comes before the other call.
    unsafe { call!(api, zeInit(ZE_INIT_FLAG_GPU_ONLY)).and_then(|()| list!(api, zeDriverGet())) }
}

fn adapters_of(api: Api, driver: ze_driver_handle_t) -> Result<Vec<Result<Adapter>>> {
    let extensions = Extensions::of(&api, driver)?;
    // SAFETY: the loader gave this driver, which lives as long as the process.
    let devices = unsafe { list!(api, zeDeviceGet(driver)) }?;
    let adapter = |device| Properties::read(&api, device, extensions)?.adapter(api, driver, device);
    Ok(devices.into_iter().map(adapter).collect())
}

fn unusable(reason: String) -> Error {
    Error::new(ErrorKind::Unavailable, reason)
}

#[derive(Clone, Copy, Default)]
struct Extensions {
    float_atomics: bool,
    relaxed_limits: bool,
    subgroups: bool,
}

impl Extensions {
    /// Refuses a driver that is too old.
    fn of(api: &Api, driver: ze_driver_handle_t) -> Result<Self> {
        // SAFETY: the loader gave this driver, which lives as long as the process.
        let version: u32 = unsafe { get!(api, zeDriverGetApiVersion(driver)) }?;
        if version < ZE_API_VERSION_1_2 {
            let (major, minor) = (version >> 16, version & 0xffff);
            return Err(unusable(format!("a driver is too old: it has API {major}.{minor}, and 1.2 is needed")));
        }
        // SAFETY: as above.
        let offered: Vec<ze_driver_extension_properties_t> =
            unsafe { list!(api, zeDriverGetExtensionProperties(driver)) }?;
        let has = |name| offered.iter().any(|extension| CStr::from_bytes_until_nul(&extension.name) == Ok(name));
        Ok(Self {
            float_atomics: has(ZE_FLOAT_ATOMICS_EXT_NAME),
            relaxed_limits: has(ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME),
            subgroups: has(ZE_SUBGROUPS_EXT_NAME),
        })
    }
}

/// What a driver says of one device.
#[derive(Default)]
struct Properties {
    extensions: Extensions,
    general: ze_device_properties_t,
    /// 0 if the driver does not say.
    ip_version: u32,
    compute: ze_device_compute_properties_t,
    module: ze_device_module_properties_t,
    float_atomics: ze_float_atomic_ext_properties_t,
    memories: Vec<ze_device_memory_properties_t>,
    queue_groups: Vec<ze_command_queue_group_properties_t>,
}

impl Properties {
    fn read(api: &Api, device: ze_device_handle_t, extensions: Extensions) -> Result<Self> {
        let mut float_atomics = ze_float_atomic_ext_properties_t::default();
        let mut module = ze_device_module_properties_t::default();
        if extensions.float_atomics {
            module.pNext = (&raw mut float_atomics).cast();
        }
        // Intel's driver fills this in without listing its extension, and a driver skips what it does not know.
        let mut ip_version = ze_device_ip_version_ext_t::default();
        let mut general = ze_device_properties_t { pNext: (&raw mut ip_version).cast(), ..Default::default() };
        // SAFETY: a driver gave this device, and each structure is tagged and outlives its call.
        unsafe {
            call!(api, zeDeviceGetModuleProperties(device, &mut module))?;
            call!(api, zeDeviceGetProperties(device, &mut general))?;
            Ok(Self {
                extensions,
                general,
                ip_version: ip_version.ipVersion,
                compute: get!(api, zeDeviceGetComputeProperties(device))?,
                module,
                float_atomics,
                memories: list!(api, zeDeviceGetMemoryProperties(device))?,
                queue_groups: list!(api, zeDeviceGetCommandQueueGroupProperties(device))?,
            })
        }
    }

    fn adapter(&self, api: Api, driver: ze_driver_handle_t, device: ze_device_handle_t) -> Result<Adapter> {
        let mut info = self.info()?;
        // SAFETY: the loader gave this driver, which lives as long as the process.
        let ze_driver_properties_t { driverVersion: version, .. } =
            unsafe { get!(api, zeDriverGetProperties(driver)) }?;
        // This is how Intel's driver packs it.
        info.driver = format!("{}.{}.{}", version >> 24, version >> 16 & 0xff, version & 0xffff);
        let needed = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE | ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
        let queue_group = (self.queue_groups.iter().position(|group| group.flags & needed == needed))
            .ok_or_else(|| unusable(format!("{} has no queue for both kernels and copies", info.name)))?;
        Ok(Adapter {
            api,
            driver,
            device,
            info,
            queue_group: queue_group as u32,
            plain_allocation_limit: self.general.maxMemAllocSize,
            ticks_per_second: self.general.timerResolution.max(1),
            timestamp_bits: self.general.timestampValidBits.clamp(1, 64),
        })
    }

    fn info(&self) -> Result<DeviceInfo> {
        let (general, name, target) = (&self.general, text(&self.general.name), self.target());
        let kind = match general.r#type {
            ZE_DEVICE_TYPE_GPU if general.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED != 0 => DeviceKind::IntegratedGpu,
            ZE_DEVICE_TYPE_GPU => DeviceKind::DiscreteGpu,
            ZE_DEVICE_TYPE_CPU => DeviceKind::Software,
            _ => return Err(unusable(format!("{name} is not a GPU"))),
        };
        if self.module.spirvVersionSupported == 0 {
            return Err(unusable(format!("{name} takes no SPIR-V")));
        }
        if target.max_workgroup_size < Target::MINIMAL.max_workgroup_size
            || target.workgroup_memory < Target::MINIMAL.workgroup_memory
        {
            return Err(unusable(format!("{name} has too small workgroups")));
        }

        let mut info = DeviceInfo::new(LevelZero::NAME, name, kind);
        // Allocations go to the first memory.
        info.memory = self.memories.first().map_or(general.maxMemAllocSize, |memory| memory.totalSize);
        let plain_limit = general.maxMemAllocSize.saturating_sub(1);
        info.max_allocation = if self.extensions.relaxed_limits { info.memory } else { plain_limit } / 16 * 16;
        info.compute_units = general.numSlices.saturating_mul(general.numSubslicesPerSlice).max(1);
        info.max_workgroups = self.compute.maxGroupCountX.min(i32::MAX as u32);
        info.target = target;
        Ok(info)
    }

    fn target(&self) -> Target {
        let (compute, module) = (&self.compute, &self.module);
        let has = |flag| module.flags & flag != 0;
        let f64 = has(ZE_DEVICE_MODULE_FLAG_FP64);
        let adds = |flags| flags & ZE_DEVICE_FP_ATOMIC_EXT_FLAG_GLOBAL_ADD != 0;

        let mut target = Target::MINIMAL;
        target.subgroup_size = self.subgroup_size().unwrap_or(1);
        target.subgroup_arithmetic = target.subgroup_size > 1;
        if target.subgroup_size == 32 {
            target.registers = REGISTERS_AT_WIDTH_32;
        }
        target.max_workgroup_size = compute.maxTotalGroupSize.min(compute.maxGroupSizeX);
        if target.subgroup_size == 8 {
            target.max_workgroup_size = target.max_workgroup_size.min(self.largest_narrow_workgroup());
        }
        target.workgroup_memory = compute.maxSharedLocalMemory;
        target.max_buffers = MAX_BUFFERS;
        target.f64 = f64;
        // Level Zero takes OpenCL's numerics: `fma` always rounds once, and f64 always divides exactly and keeps
        // subnormals. Its modules may always use 8- and 16-bit integers.
        target.fused_fma = true;
        target.exact_division = module.fp32flags & ZE_DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT != 0;
        target.subnormals = module.fp32flags & ZE_DEVICE_FP_FLAG_DENORM != 0;
        target.byte_access = true;
        target.half_access = true;
        target.f16_conversion = has(ZE_DEVICE_MODULE_FLAG_FP16) && module.fp16flags & ZE_DEVICE_FP_FLAG_DENORM != 0;
        target.atomics64 = has(ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS);
        target.workgroup_atomics64 = target.atomics64;
        target.f32_atomic_add = adds(self.float_atomics.fp32Flags);
        target.f64_atomic_add = f64 && target.atomics64 && adds(self.float_atomics.fp64Flags);
        if self.general.vendorId == INTEL && target.subgroup_size > 1 {
            let (architecture, release) = xmx::generation(self.ip_version, self.general.deviceId);
            target.matrix_units = xmx::matrix_units(architecture, release);
        }
        target
    }

    /// None without the instructions of the subgroups extension. Intel's compiler has them even where its driver
    /// does not list the extension.
    fn subgroup_size(&self) -> Option<u32> {
        let has_ballots = self.extensions.subgroups || self.general.vendorId == INTEL;
        let offered = || self.compute.subGroupSizes.iter().take(self.compute.numSubGroupSizes as usize);
        let has_room = |size: u32| size > 8 || self.largest_narrow_workgroup() >= Target::MINIMAL.max_workgroup_size;
        SUBGROUP_SIZES.into_iter().find(|&size| has_ballots && has_room(size) && offered().any(|&other| other == size))
    }

    /// In subgroups of 8, each of which takes a thread of one core.
    fn largest_narrow_workgroup(&self) -> u32 {
        let threads = self.general.numEUsPerSubslice.saturating_mul(self.general.numThreadsPerEU);
        8 << threads.clamp(1, MAX_SUBGROUPS).ilog2()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A 16 GiB GPU with no optional feature.
    fn plain_gpu() -> Properties {
        let mut gpu = Properties::default();
        gpu.general.r#type = ZE_DEVICE_TYPE_GPU;
        gpu.general.name[..3].copy_from_slice(b"Arc");
        gpu.general.maxMemAllocSize = 4 << 30;
        gpu.memories.push(ze_device_memory_properties_t { totalSize: 16 << 30, ..Default::default() });
        gpu.module.spirvVersionSupported = 0x0001_0003;
        (gpu.compute.maxTotalGroupSize, gpu.compute.maxGroupSizeX) = (1024, 1024);
        gpu.compute.maxSharedLocalMemory = 64 << 10;
        (gpu.compute.numSubGroupSizes, gpu.compute.subGroupSizes) = (3, [8, 16, 32, 0, 0, 0, 0, 0]);
        gpu
    }

    #[test]
    fn extensions_decide_subgroups_and_the_largest_allocation() {
        let mut gpu = plain_gpu();
        let summary = |gpu: &Properties| gpu.info().map(|info| (info.target.subgroup_size, info.max_allocation));
        assert_eq!(summary(&gpu).unwrap(), (1, (4 << 30) - 16));
        gpu.extensions = Extensions { float_atomics: false, relaxed_limits: true, subgroups: true };
        // It has too few threads for subgroups of 8.
        assert_eq!(summary(&gpu).unwrap(), (16, 16 << 30));
    }

    #[test]
    fn the_generation_decides_the_matrix_engines() {
        let shape = |architecture: u32, release: u32| {
            let mut gpu = Properties { ip_version: architecture << 22 | release << 14 | 8, ..plain_gpu() };
            gpu.general.vendorId = INTEL;
            gpu.target().matrix_units.first().map(|unit| unit.shape)
        };
        let generations = [(12, 0), (12, 55), (12, 60), (12, 71), (20, 1)];
        let shapes = generations.map(|(architecture, release)| shape(architecture, release));
        assert_eq!(shapes, [None, Some([8, 8, 16]), Some([8, 16, 16]), None, Some([8, 16, 16])]);
    }

    #[test]
    fn subgroups_are_the_narrowest_offered_and_limit_the_workgroup() {
        let mut gpu = plain_gpu();
        (gpu.general.vendorId, gpu.general.numThreadsPerEU, gpu.general.numEUsPerSubslice) = (INTEL, 7, 16);
        assert_eq!((gpu.target().subgroup_size, gpu.target().max_workgroup_size), (8, 512));
        (gpu.compute.numSubGroupSizes, gpu.compute.subGroupSizes) = (2, [16, 32, 0, 0, 0, 0, 0, 0]);
        assert_eq!((gpu.target().subgroup_size, gpu.target().max_workgroup_size), (16, 1024));
    }

    #[test]
    fn an_unusable_device_is_refused_with_the_reason() {
        let mut gpu = plain_gpu();
        gpu.module.spirvVersionSupported = 0;
        assert_eq!(gpu.info().unwrap_err().to_string(), "Arc takes no SPIR-V");
    }
}
