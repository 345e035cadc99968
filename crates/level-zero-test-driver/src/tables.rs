//! The tables through which the loader finds our functions. Positions are those of `ze_ddi.h`; all but
//! `zeInitDrivers` are in API 1.0, so every loader has room for them.

use level_zero_sys::{ZE_RESULT_SUCCESS, ze_result_t};

use crate::{commands, device, events, memory, modules, objects, queues};

macro_rules! tables {
    ($($getter:ident { $($position:literal: $function:path),* $(,)? })*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $getter(_version: u32, table: *mut *const ()) -> ze_result_t {
            // SAFETY: the loader passes a table with at least API 1.0's entries.
            $(unsafe { table.add($position).write($function as *const ()) };)*
            ZE_RESULT_SUCCESS
        }
    )*};
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeGetGlobalProcAddrTable(version: u32, table: *mut *const ()) -> ze_result_t {
    const API_1_10: u32 = 0x0001_000a;
    // SAFETY: the loader passes a table with the entries of its version.
    unsafe {
        table.write(device::init as *const ());
        if version >= API_1_10 && device::SETTINGS.new_init {
            table.add(1).write(device::init_drivers as *const ());
        }
    }
    ZE_RESULT_SUCCESS
}

tables! {
    zeGetDriverProcAddrTable {
        0: device::drivers,
        1: device::api_version,
        2: device::driver_properties,
        4: device::extensions,
    }
    zeGetDeviceProcAddrTable {
        0: device::devices,
        2: device::properties,
        3: device::compute_properties,
        4: device::module_properties,
        5: device::queue_groups,
        6: device::memories,
    }
    zeGetContextProcAddrTable { 0: objects::create_context, 1: objects::destroy }
    zeGetMemProcAddrTable {
        1: memory::allocate_on_device,
        2: memory::allocate_on_host,
        3: memory::free,
        4: memory::properties,
        5: memory::range,
    }
    zeGetCommandQueueProcAddrTable { 0: queues::create_queue, 1: objects::destroy, 2: queues::execute }
    zeGetFenceProcAddrTable {
        0: queues::create_fence,
        1: objects::destroy,
        2: queues::synchronize_fence,
        4: queues::reset_fence,
    }
    zeGetCommandListProcAddrTable {
        0: queues::create_recorded_list,
        1: queues::create_immediate_list,
        2: objects::destroy,
        3: queues::close_list,
        5: commands::append_timestamp,
        6: commands::append_barrier,
        8: commands::append_copy,
        20: commands::append_reset,
        22: commands::append_launch,
    }
    zeGetEventPoolProcAddrTable { 0: events::create_pool, 1: objects::destroy }
    zeGetEventProcAddrTable { 0: events::create, 1: objects::destroy, 3: events::synchronize, 5: events::reset }
    zeGetModuleProcAddrTable { 0: modules::create_module, 1: objects::destroy }
    zeGetModuleBuildLogProcAddrTable { 0: objects::destroy, 1: modules::read_log }
    zeGetKernelProcAddrTable {
        0: modules::create_kernel,
        1: objects::destroy,
        3: modules::set_group_size,
        6: modules::set_argument,
        10: modules::kernel_properties,
    }
}
