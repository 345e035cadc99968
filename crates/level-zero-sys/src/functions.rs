//! The functions, and finding them in the loader.

use std::ffi::{c_char, c_void};

use libloading::Library;

use crate::types::*;

const LOADER: &str = if cfg!(windows) { "ze_loader.dll" } else { "libze_loader.so.1" };

/// Why the API could not be loaded.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The loader is not installed, or the system could not open it, for the reason given.
    #[error("the Level Zero loader ({LOADER}) could not be opened: {0}")]
    NoLoader(String),
    /// The loader lacks the function named.
    #[error("the Level Zero loader ({LOADER}) is too old: it lacks {0}")]
    TooOld(&'static str),
}

impl Api {
    /// Opens the system's loader, which stays open until the process ends.
    ///
    /// # Errors
    /// If there is no loader, or it lacks one of the functions.
    pub fn load() -> Result<Self, LoadError> {
        // SAFETY: opening the loader runs only its own initialisers, which require nothing of us.
        let library = unsafe { Library::new(LOADER) }
            .map_err(|error| LoadError::NoLoader(std::error::Error::source(&error).unwrap_or(&error).to_string()))?;
        let api = Self::resolve(&library)?;
        std::mem::forget(library);
        Ok(api)
    }
}

type InitDrivers =
    unsafe extern "C" fn(*mut u32, *mut ze_driver_handle_t, *mut ze_init_driver_type_desc_t) -> ze_result_t;

macro_rules! functions {
    ($($name:ident($($parameter:ty),* $(,)?);)*) => {
        /// The API's functions, under their C names.
        #[derive(Clone, Copy, Debug)]
        #[non_exhaustive]
        pub struct Api {
            /// `zeInitDrivers` of `ze_api.h`, if the loader has API 1.10.
            pub zeInitDrivers: Option<InitDrivers>,
            $(
                #[doc = concat!("`", stringify!($name), "` of `ze_api.h`.")]
                pub $name: unsafe extern "C" fn($($parameter),*) -> ze_result_t,
            )*
        }

        impl Api {
            fn resolve(library: &Library) -> Result<Self, LoadError> {
                Ok(Self {
                    // SAFETY: the type is the specification's.
                    zeInitDrivers: unsafe { library.get("zeInitDrivers") }.ok().map(|function| *function),
                    $(
                        // SAFETY: the field's type is the header's, as the header test shows.
                        $name: *unsafe { library.get(stringify!($name)) }
                            .map_err(|_| LoadError::TooOld(stringify!($name)))?,
                    )*
                })
            }
        }

        #[cfg(test)]
        pub(crate) const SIGNATURES: &[(&str, &[&str])] = &[$((stringify!($name), &[$(stringify!($parameter)),*])),*];
    };
}

functions! {
    zeInit(u32);
    zeDriverGet(*mut u32, *mut ze_driver_handle_t);
    zeDriverGetApiVersion(ze_driver_handle_t, *mut u32);
    zeDriverGetProperties(ze_driver_handle_t, *mut ze_driver_properties_t);
    zeDriverGetExtensionProperties(ze_driver_handle_t, *mut u32, *mut ze_driver_extension_properties_t);

    zeDeviceGet(ze_driver_handle_t, *mut u32, *mut ze_device_handle_t);
    zeDeviceGetProperties(ze_device_handle_t, *mut ze_device_properties_t);
    zeDeviceGetComputeProperties(ze_device_handle_t, *mut ze_device_compute_properties_t);
    zeDeviceGetModuleProperties(ze_device_handle_t, *mut ze_device_module_properties_t);
    zeDeviceGetMemoryProperties(ze_device_handle_t, *mut u32, *mut ze_device_memory_properties_t);
    zeDeviceGetCommandQueueGroupProperties(ze_device_handle_t, *mut u32, *mut ze_command_queue_group_properties_t);

    zeContextCreate(ze_driver_handle_t, *const ze_context_desc_t, *mut ze_context_handle_t);
    zeContextDestroy(ze_context_handle_t);

    zeMemAllocDevice(
        ze_context_handle_t, *const ze_device_mem_alloc_desc_t, usize, usize, ze_device_handle_t, *mut *mut c_void,
    );
    zeMemAllocHost(ze_context_handle_t, *const ze_host_mem_alloc_desc_t, usize, usize, *mut *mut c_void);
    zeMemFree(ze_context_handle_t, *mut c_void);
    zeMemGetAllocProperties(
        ze_context_handle_t, *const c_void, *mut ze_memory_allocation_properties_t, *mut ze_device_handle_t,
    );
    zeMemGetAddressRange(ze_context_handle_t, *const c_void, *mut *mut c_void, *mut usize);

    zeCommandQueueCreate(
        ze_context_handle_t, ze_device_handle_t, *const ze_command_queue_desc_t, *mut ze_command_queue_handle_t,
    );
    zeCommandQueueDestroy(ze_command_queue_handle_t);
    zeCommandQueueExecuteCommandLists(ze_command_queue_handle_t, u32, *mut ze_command_list_handle_t, ze_fence_handle_t);

    zeFenceCreate(ze_command_queue_handle_t, *const ze_fence_desc_t, *mut ze_fence_handle_t);
    zeFenceDestroy(ze_fence_handle_t);
    zeFenceHostSynchronize(ze_fence_handle_t, u64);
    zeFenceReset(ze_fence_handle_t);

    zeCommandListCreate(
        ze_context_handle_t, ze_device_handle_t, *const ze_command_list_desc_t, *mut ze_command_list_handle_t,
    );
    zeCommandListCreateImmediate(
        ze_context_handle_t, ze_device_handle_t, *const ze_command_queue_desc_t, *mut ze_command_list_handle_t,
    );
    zeCommandListClose(ze_command_list_handle_t);
    zeCommandListDestroy(ze_command_list_handle_t);
    zeCommandListAppendBarrier(ze_command_list_handle_t, ze_event_handle_t, u32, *mut ze_event_handle_t);
    zeCommandListAppendEventReset(ze_command_list_handle_t, ze_event_handle_t);
    zeCommandListAppendMemoryCopy(
        ze_command_list_handle_t, *mut c_void, *const c_void, usize, ze_event_handle_t, u32, *mut ze_event_handle_t,
    );
    zeCommandListAppendLaunchKernel(
        ze_command_list_handle_t, ze_kernel_handle_t, *const ze_group_count_t,
        ze_event_handle_t, u32, *mut ze_event_handle_t,
    );
    zeCommandListAppendWriteGlobalTimestamp(
        ze_command_list_handle_t, *mut u64, ze_event_handle_t, u32, *mut ze_event_handle_t,
    );

    zeEventPoolCreate(
        ze_context_handle_t, *const ze_event_pool_desc_t, u32, *mut ze_device_handle_t, *mut ze_event_pool_handle_t,
    );
    zeEventPoolDestroy(ze_event_pool_handle_t);
    zeEventCreate(ze_event_pool_handle_t, *const ze_event_desc_t, *mut ze_event_handle_t);
    zeEventDestroy(ze_event_handle_t);
    zeEventHostSynchronize(ze_event_handle_t, u64);
    zeEventHostReset(ze_event_handle_t);

    zeModuleCreate(
        ze_context_handle_t, ze_device_handle_t, *const ze_module_desc_t,
        *mut ze_module_handle_t, *mut ze_module_build_log_handle_t,
    );
    zeModuleDestroy(ze_module_handle_t);
    zeModuleBuildLogGetString(ze_module_build_log_handle_t, *mut usize, *mut c_char);
    zeModuleBuildLogDestroy(ze_module_build_log_handle_t);

    zeKernelCreate(ze_module_handle_t, *const ze_kernel_desc_t, *mut ze_kernel_handle_t);
    zeKernelDestroy(ze_kernel_handle_t);
    zeKernelGetProperties(ze_kernel_handle_t, *mut ze_kernel_properties_t);
    zeKernelSetGroupSize(ze_kernel_handle_t, u32, u32, u32);
    zeKernelSetArgumentValue(ze_kernel_handle_t, u32, usize, *const c_void);
}
