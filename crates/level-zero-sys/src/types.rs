//! Handles and structures. Enumerations and flags are `u32`, since a driver may return values that we don't know.

use std::ffi::{c_char, c_void};

use crate::constants::*;

/// What every function returns.
pub type ze_result_t = u32;

macro_rules! handles {
    ($($name:ident)*) => {$(
        #[doc = concat!("`", stringify!($name), "` of `ze_api.h`.")]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(pub *mut c_void);

        // SAFETY: a handle only names an object. Which calls may overlap is part of each unsafe call's contract.
        unsafe impl Send for $name {}
        // SAFETY: as for `Send`.
        unsafe impl Sync for $name {}
    )*};
}

handles! {
    ze_driver_handle_t ze_device_handle_t ze_context_handle_t ze_command_queue_handle_t ze_command_list_handle_t
    ze_fence_handle_t ze_event_pool_handle_t ze_event_handle_t ze_module_handle_t ze_module_build_log_handle_t
    ze_kernel_handle_t
}

/// Declares structures. One with `= TAG` starts with `stype` and `pNext`, and its default has `stype` set.
macro_rules! structures {
    ($($name:ident $(= $tag:ident)? { $($field:ident: $ty:ty),* $(,)? })*) => {
        $(structures!(@one $name $(= $tag)? { $($field: $ty),* });)*

        #[cfg(test)]
        pub(crate) const LAYOUTS: &[crate::header_test::Layout] = &[$($name::LAYOUT),*];
    };
    (@one $name:ident = $tag:ident { $($fields:tt)* }) => {
        structures!(@one $name { stype: u32, pNext: *mut c_void, $($fields)* } stype = $tag);
    };
    (@one $name:ident { $($field:ident: $ty:ty),* } $($stype:ident = $tag:ident)?) => {
        #[doc = concat!("`", stringify!($name), "` of `ze_api.h`.")]
        #[allow(missing_docs)]
        #[derive(Clone, Copy, Debug)]
        #[repr(C)]
        pub struct $name {
            $(pub $field: $ty),*
        }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is an integer, an array of integers or a raw pointer.
                let zeroed = unsafe { std::mem::zeroed() };
                Self { $($stype: $tag,)? ..zeroed }
            }
        }

        #[cfg(test)]
        impl $name {
            const LAYOUT: crate::header_test::Layout = crate::header_test::Layout {
                name: stringify!($name),
                size: size_of::<Self>(),
                alignment: align_of::<Self>(),
                fields: &[$((stringify!($field), std::mem::offset_of!(Self, $field), size_of::<$ty>())),*],
            };
        }
    };
}

structures! {
    ze_driver_properties_t = ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES { uuid: [u8; 16], driverVersion: u32 }
    ze_driver_extension_properties_t { name: [u8; 256], version: u32 }
    // With this tag, `timerResolution` counts ticks a second.
    ze_device_properties_t = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2 {
        r#type: u32,
        vendorId: u32,
        deviceId: u32,
        flags: u32,
        subdeviceId: u32,
        coreClockRate: u32,
        maxMemAllocSize: u64,
        maxHardwareContexts: u32,
        maxCommandQueuePriority: u32,
        numThreadsPerEU: u32,
        physicalEUSimdWidth: u32,
        numEUsPerSubslice: u32,
        numSubslicesPerSlice: u32,
        numSlices: u32,
        timerResolution: u64,
        timestampValidBits: u32,
        kernelTimestampValidBits: u32,
        uuid: [u8; 16],
        name: [u8; 256],
    }
    ze_device_compute_properties_t = ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES {
        maxTotalGroupSize: u32,
        maxGroupSizeX: u32,
        maxGroupSizeY: u32,
        maxGroupSizeZ: u32,
        maxGroupCountX: u32,
        maxGroupCountY: u32,
        maxGroupCountZ: u32,
        maxSharedLocalMemory: u32,
        numSubGroupSizes: u32,
        subGroupSizes: [u32; 8],
    }
    ze_device_module_properties_t = ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES {
        spirvVersionSupported: u32,
        flags: u32,
        fp16flags: u32,
        fp32flags: u32,
        fp64flags: u32,
        maxArgumentsSize: u32,
        printfBufferSize: u32,
        nativeKernelSupported: [u8; 16],
    }
    ze_float_atomic_ext_properties_t = ZE_STRUCTURE_TYPE_FLOAT_ATOMIC_EXT_PROPERTIES {
        fp16Flags: u32,
        fp32Flags: u32,
        fp64Flags: u32,
    }
    ze_device_memory_properties_t = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES {
        flags: u32,
        maxClockRate: u32,
        maxBusWidth: u32,
        totalSize: u64,
        name: [u8; 256],
    }
    ze_command_queue_group_properties_t = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES {
        flags: u32,
        maxMemoryFillPatternSize: usize,
        numQueues: u32,
    }
    ze_context_desc_t = ZE_STRUCTURE_TYPE_CONTEXT_DESC { flags: u32 }
    ze_command_queue_desc_t = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC {
        ordinal: u32,
        index: u32,
        flags: u32,
        mode: u32,
        priority: u32,
    }
    ze_command_list_desc_t = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC { commandQueueGroupOrdinal: u32, flags: u32 }
    ze_fence_desc_t = ZE_STRUCTURE_TYPE_FENCE_DESC { flags: u32 }
    ze_event_pool_desc_t = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC { flags: u32, count: u32 }
    ze_event_desc_t = ZE_STRUCTURE_TYPE_EVENT_DESC { index: u32, signal: u32, wait: u32 }
    ze_device_mem_alloc_desc_t = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC { flags: u32, ordinal: u32 }
    ze_host_mem_alloc_desc_t = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC { flags: u32 }
    ze_relaxed_allocation_limits_exp_desc_t = ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC { flags: u32 }
    ze_memory_allocation_properties_t = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES {
        r#type: u32,
        id: u64,
        pageSize: u64,
    }
    ze_module_desc_t = ZE_STRUCTURE_TYPE_MODULE_DESC {
        format: u32,
        inputSize: usize,
        pInputModule: *const u8,
        pBuildFlags: *const c_char,
        pConstants: *const c_void,
    }
    ze_kernel_desc_t = ZE_STRUCTURE_TYPE_KERNEL_DESC { flags: u32, pKernelName: *const c_char }
    ze_kernel_properties_t = ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES {
        numKernelArgs: u32,
        requiredGroupSizeX: u32,
        requiredGroupSizeY: u32,
        requiredGroupSizeZ: u32,
        requiredNumSubGroups: u32,
        requiredSubgroupSize: u32,
        maxSubgroupSize: u32,
        maxNumSubgroups: u32,
        localMemSize: u32,
        privateMemSize: u32,
        spillMemSize: u32,
        uuid: [u8; 32],
    }
    ze_group_count_t { groupCountX: u32, groupCountY: u32, groupCountZ: u32 }
}

/// `ze_init_driver_type_desc_t` of `ze_api.h`. It is from API 1.10, and so younger than the header that the others are
/// held against.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ze_init_driver_type_desc_t {
    pub stype: u32,
    pub pNext: *const c_void,
    pub flags: u32,
}

impl ze_init_driver_type_desc_t {
    /// With `ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC` and `ZE_INIT_DRIVER_TYPE_FLAG_GPU`.
    pub const GPU: Self = Self { stype: 0x0002_0021, pNext: std::ptr::null(), flags: 1 };
}

/// `ze_device_ip_version_ext_t` of `ze_api.h`, which is also younger than that header.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ze_device_ip_version_ext_t {
    pub stype: u32,
    pub pNext: *const c_void,
    pub ipVersion: u32,
}

impl Default for ze_device_ip_version_ext_t {
    /// With `ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT`.
    fn default() -> Self {
        Self { stype: 0x1000f, pNext: std::ptr::null(), ipVersion: 0 }
    }
}
