//! The one driver and its one device, which looks like an Intel GPU but for its type.

use std::env;
use std::ffi::CStr;
use std::sync::LazyLock;

use level_zero_sys::*;

use crate::objects::Handle;
use crate::opencl::OPENCL;

pub const MEMORY: usize = 8 << 30;
/// Far below a GPU's, so that tests need the relaxed limits too.
pub const PLAIN_ALLOCATION_LIMIT: usize = 32 << 20;
pub const MAX_GROUP_SIZE: u32 = 1024;
pub const TICKS_PER_SECOND: u64 = 19_200_000;
pub const TIMESTAMP_BITS: u32 = 36;
/// The first group only copies.
pub const COMPUTE_QUEUE_GROUP: u32 = 1;

/// What the environment asks the device to be.
pub struct Settings {
    pub subgroup_size: u32,
    pub f64: bool,
    pub float_atomics: bool,
    /// Whether it compiles modules for buffers past 4 GiB.
    pub large_buffers: bool,
    /// Whether it starts through `zeInit`, and through `zeInitDrivers`.
    pub old_init: bool,
    pub new_init: bool,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let subgroup_size = match env::var("TEST_DRIVER_SUBGROUP_SIZE").as_deref() {
        Ok("16") | Err(_) => 16,
        Ok("32") => 32,
        Ok(other) => panic!("TEST_DRIVER_SUBGROUP_SIZE is {other:?}, not 16 or 32"),
    };
    let mut settings =
        Settings { subgroup_size, f64: true, float_atomics: true, large_buffers: true, old_init: true, new_init: true };
    for name in env::var("TEST_DRIVER_WITHOUT").unwrap_or_default().split(',').map(str::trim) {
        match name {
            "" => {}
            "f64" => settings.f64 = false,
            "float-atomics" => settings.float_atomics = false,
            "large-buffers" => settings.large_buffers = false,
            "zeInit" => settings.old_init = false,
            "zeInitDrivers" => settings.new_init = false,
            other => panic!("TEST_DRIVER_WITHOUT names {other:?}, which the driver does not know"),
        }
    }
    settings
});

/// What the driver's and the device's handles point to. The loader may look for its own tables there.
static NO_TABLES: [usize; 8] = [0; 8];

pub fn handle() -> Handle {
    NO_TABLES[4..].as_ptr().addr()
}

pub extern "C" fn init(_flags: u32) -> ze_result_t {
    LazyLock::force(&OPENCL);
    if SETTINGS.old_init { ZE_RESULT_SUCCESS } else { ZE_RESULT_ERROR_UNINITIALIZED }
}

pub unsafe extern "C" fn init_drivers(
    count: &mut u32,
    handles: *mut Handle,
    _types: &ze_init_driver_type_desc_t,
) -> ze_result_t {
    LazyLock::force(&OPENCL);
    // SAFETY: the caller's contract.
    unsafe { drivers(count, handles) }
}

pub unsafe extern "C" fn drivers(count: &mut u32, drivers: *mut Handle) -> ze_result_t {
    // SAFETY: the caller's contract.
    unsafe { enumerate(&[NO_TABLES.as_ptr().addr()], count, drivers) }
}

pub unsafe extern "C" fn devices(_driver: Handle, count: &mut u32, devices: *mut Handle) -> ze_result_t {
    // SAFETY: the caller's contract.
    unsafe { enumerate(&[handle()], count, devices) }
}

pub extern "C" fn api_version(_driver: Handle, version: &mut u32) -> ze_result_t {
    *version = ZE_API_VERSION_1_2;
    ZE_RESULT_SUCCESS
}

pub extern "C" fn driver_properties(_driver: Handle, properties: &mut ze_driver_properties_t) -> ze_result_t {
    (properties.uuid, properties.driverVersion) = ([1; 16], 1);
    ZE_RESULT_SUCCESS
}

pub unsafe extern "C" fn extensions(
    _driver: Handle,
    count: &mut u32,
    extensions: *mut ze_driver_extension_properties_t,
) -> ze_result_t {
    // Like Intel's driver, this one leaves out the subgroups extension, though it takes the instructions.
    let names = [ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME];
    let names = names.into_iter().chain(SETTINGS.float_atomics.then_some(ZE_FLOAT_ATOMICS_EXT_NAME));
    let all: Vec<_> =
        names.map(|name| ze_driver_extension_properties_t { name: padded(name), version: 1 << 16 }).collect();
    // SAFETY: the caller's contract.
    unsafe { enumerate(&all, count, extensions) }
}

pub extern "C" fn properties(_device: Handle, properties: &mut ze_device_properties_t) -> ze_result_t {
    let counts_ticks = properties.stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
    *properties = ze_device_properties_t {
        stype: properties.stype,
        pNext: properties.pNext,
        r#type: ZE_DEVICE_TYPE_CPU,
        vendorId: 0x8086,
        maxMemAllocSize: PLAIN_ALLOCATION_LIMIT as u64,
        numSlices: 1,
        numSubslicesPerSlice: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
        timerResolution: if counts_ticks { TICKS_PER_SECOND } else { 1_000_000_000 / TICKS_PER_SECOND },
        timestampValidBits: TIMESTAMP_BITS,
        name: padded(c"Level Zero test driver on Intel's OpenCL CPU runtime"),
        ..Default::default()
    };
    ZE_RESULT_SUCCESS
}

pub extern "C" fn compute_properties(_device: Handle, compute: &mut ze_device_compute_properties_t) -> ze_result_t {
    [compute.maxTotalGroupSize, compute.maxGroupSizeX, compute.maxGroupSizeY, compute.maxGroupSizeZ] =
        [MAX_GROUP_SIZE; 4];
    [compute.maxGroupCountX, compute.maxGroupCountY, compute.maxGroupCountZ] = [u32::MAX; 3];
    compute.maxSharedLocalMemory = 64 << 10;
    (compute.numSubGroupSizes, compute.subGroupSizes[0]) = (1, SETTINGS.subgroup_size);
    ZE_RESULT_SUCCESS
}

pub unsafe extern "C" fn module_properties(_device: Handle, module: &mut ze_device_module_properties_t) -> ze_result_t {
    let if_f64 = |flags| if SETTINGS.f64 { flags } else { 0 };
    let ieee = ZE_DEVICE_FP_FLAG_DENORM | ZE_DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT;
    module.spirvVersionSupported = 0x0001_0003;
    module.flags =
        ZE_DEVICE_MODULE_FLAG_FP16 | ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS | if_f64(ZE_DEVICE_MODULE_FLAG_FP64);
    (module.fp16flags, module.fp32flags, module.fp64flags) = (ZE_DEVICE_FP_FLAG_DENORM, ieee, if_f64(ieee));
    module.maxArgumentsSize = 2048;
    // SAFETY: we offer no other extension of this structure.
    if let Some(atomics) = unsafe { module.pNext.cast::<ze_float_atomic_ext_properties_t>().as_mut() } {
        assert!(
            SETTINGS.float_atomics && atomics.stype == ZE_STRUCTURE_TYPE_FLOAT_ATOMIC_EXT_PROPERTIES,
            "the module properties were extended with a structure that this driver does not offer"
        );
        let add = ZE_DEVICE_FP_ATOMIC_EXT_FLAG_GLOBAL_ADD;
        (atomics.fp16Flags, atomics.fp32Flags, atomics.fp64Flags) = (0, add, if_f64(add));
    }
    ZE_RESULT_SUCCESS
}

pub unsafe extern "C" fn queue_groups(
    _device: Handle,
    count: &mut u32,
    groups: *mut ze_command_queue_group_properties_t,
) -> ze_result_t {
    let copy = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
    let all = [copy, copy | ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE]
        .map(|flags| ze_command_queue_group_properties_t { flags, numQueues: 1, ..Default::default() });
    // SAFETY: the caller's contract.
    unsafe { enumerate(&all, count, groups) }
}

pub unsafe extern "C" fn memories(
    _device: Handle,
    count: &mut u32,
    memories: *mut ze_device_memory_properties_t,
) -> ze_result_t {
    let memory = ze_device_memory_properties_t { totalSize: MEMORY as u64, ..Default::default() };
    // SAFETY: the caller's contract.
    unsafe { enumerate(&[memory], count, memories) }
}

/// The API's way to give a list: a count of 0 asks for the length.
///
/// # Safety
/// `to` is null or has room for `count` items.
unsafe fn enumerate<T: Copy>(all: &[T], count: &mut u32, to: *mut T) -> ze_result_t {
    let room = *count as usize;
    let len = if room == 0 { all.len() } else { room.min(all.len()) };
    if room != 0 && !to.is_null() {
        // SAFETY: `len` is within both lists.
        unsafe { to.copy_from_nonoverlapping(all.as_ptr(), len) };
    }
    *count = len as u32;
    ZE_RESULT_SUCCESS
}

fn padded(name: &CStr) -> [u8; 256] {
    let mut bytes = [0; 256];
    bytes[..name.count_bytes()].copy_from_slice(name.to_bytes());
    bytes
}
