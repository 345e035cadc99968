//! A logical device, which every other object keeps alive.

use std::ffi::CStr;
use std::sync::Arc;

use ash::vk::Handle;
use ash::{ext, khr, vk};
use gpu_core::Result;

use crate::adapter::Adapter;
use crate::cooperative::{BFLOAT16_EXTENSION, Bfloat16Features};
use crate::error::{During, unavailable};
use crate::instance::Instance;
use crate::validation::Reporter;
use crate::{Features, Handles};

pub struct Context {
    pub device: ash::Device,
    pub push_descriptor: khr::push_descriptor::Device,
    pub queue: vk::Queue,
    pub adapter: Adapter,
    pub handles: Handles,
    /// Whether the device is the user's, and so theirs to destroy.
    is_borrowed: bool,
    pub validation: Reporter,
}

impl Context {
    /// Opens a device with the features that its target promises.
    pub fn open(adapter: Adapter) -> Result<Arc<Self>> {
        let (instance, features) = (Instance::own()?, adapter.features());
        let device = create_device(instance, &adapter, features)?;
        let handles = Handles {
            instance: instance.functions.handle().as_raw(),
            physical_device: adapter.handle.as_raw(),
            device: device.handle().as_raw(),
            // SAFETY: the device was opened with one queue of this family.
            queue: unsafe { device.get_device_queue(adapter.queue_family, 0) }.as_raw(),
            queue_family: adapter.queue_family,
            features,
            get_instance_proc_addr: instance.entry.static_fn().get_instance_proc_addr as usize as u64,
        };
        Ok(Self::new(instance, device, adapter, handles, false))
    }

    /// # Safety
    /// As for [`Vulkan::open_with`](crate::Vulkan::open_with), and the instance and the adapter are those of `handles`.
    pub unsafe fn borrowed(instance: &Instance, mut adapter: Adapter, handles: Handles) -> Result<Arc<Self>> {
        let handle = vk::Device::from_raw(handles.device);
        // SAFETY: the caller's promise.
        let has =
            |function: &CStr| unsafe { instance.functions.get_device_proc_addr(handle, function.as_ptr()) }.is_some();
        if !has(c"vkWaitSemaphores") {
            return Err(unavailable("the device was not created with Vulkan 1.2"));
        }
        adapter.push_descriptors &= has(c"vkCmdPushDescriptorSetKHR");
        // SAFETY: the caller's promise.
        let device = unsafe { ash::Device::load(instance.functions.fp_v1_0(), handle) };
        Ok(Self::new(instance, device, adapter, handles, true))
    }

    fn new(
        instance: &Instance,
        device: ash::Device,
        adapter: Adapter,
        handles: Handles,
        is_borrowed: bool,
    ) -> Arc<Self> {
        let push_descriptor = khr::push_descriptor::Device::new(&instance.functions, &device);
        let (queue, validation) = (vk::Queue::from_raw(handles.queue), Reporter::default());
        Arc::new(Self { device, push_descriptor, queue, adapter, handles, is_borrowed, validation })
    }
}

fn create_device(instance: &Instance, adapter: &Adapter, wanted: Features) -> Result<ash::Device> {
    let features =
        vk::PhysicalDeviceFeatures::default().shader_int64(adapter.int64).shader_float64(wanted.shader_float64);
    let mut features11 =
        vk::PhysicalDeviceVulkan11Features::default().storage_buffer16_bit_access(wanted.storage_buffer_16bit_access);
    let mut features12 = vk::PhysicalDeviceVulkan12Features::default()
        .timeline_semaphore(true)
        .host_query_reset(true)
        .vulkan_memory_model(wanted.cooperative_matrix)
        .vulkan_memory_model_device_scope(wanted.cooperative_matrix)
        .storage_buffer8_bit_access(wanted.storage_buffer_8bit_access)
        .shader_float16(wanted.shader_float16)
        .shader_subgroup_extended_types(wanted.shader_subgroup_extended_types)
        .shader_buffer_int64_atomics(wanted.shader_buffer_int64_atomics)
        .shader_shared_int64_atomics(wanted.shader_shared_int64_atomics);
    let mut subgroup_control = vk::PhysicalDeviceSubgroupSizeControlFeatures::default()
        .subgroup_size_control(true)
        .compute_full_subgroups(true);
    let mut float_atomics = vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT::default()
        .shader_buffer_float32_atomic_add(wanted.shader_buffer_float32_atomic_add)
        .shader_buffer_float64_atomic_add(wanted.shader_buffer_float64_atomic_add);
    let mut cooperative = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default().cooperative_matrix(true);
    let mut bfloat16 = Bfloat16Features::new(true);
    let mut statistics =
        vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default().pipeline_executable_info(true);

    let queues =
        [vk::DeviceQueueCreateInfo::default().queue_family_index(adapter.queue_family).queue_priorities(&[1.0])];
    let mut info = vk::DeviceCreateInfo::default()
        .queue_create_infos(&queues)
        .enabled_features(&features)
        .push_next(&mut features11)
        .push_next(&mut features12);
    let mut extensions = Vec::new();
    if adapter.push_descriptors {
        extensions.push(khr::push_descriptor::NAME.as_ptr());
    }
    if adapter.portability_subset {
        extensions.push(khr::portability_subset::NAME.as_ptr());
    }
    if adapter.keeps_statistics {
        extensions.push(khr::pipeline_executable_properties::NAME.as_ptr());
        info = info.push_next(&mut statistics);
    }
    if wanted.subgroup_size_control {
        extensions.push(ext::subgroup_size_control::NAME.as_ptr());
        info = info.push_next(&mut subgroup_control);
    }
    if wanted.shader_buffer_float32_atomic_add || wanted.shader_buffer_float64_atomic_add {
        extensions.push(ext::shader_atomic_float::NAME.as_ptr());
        info = info.push_next(&mut float_atomics);
    }
    if wanted.cooperative_matrix {
        extensions.push(khr::cooperative_matrix::NAME.as_ptr());
        info = info.push_next(&mut cooperative);
    }
    if wanted.shader_bfloat16_cooperative_matrix {
        extensions.push(BFLOAT16_EXTENSION.as_ptr());
        info = info.push_next(&mut bfloat16);
    }
    // SAFETY: the features are among those that the device reported, and all that `info` points to outlives the call.
    unsafe { instance.functions.create_device(adapter.handle, &info.enabled_extension_names(&extensions), None) }
        .during("open the device")
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.is_borrowed {
            // SAFETY: each of the device's objects holds the context, so all are gone.
            unsafe { self.device.destroy_device(None) };
        }
    }
}
