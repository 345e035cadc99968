//! A program's own Vulkan objects, made with plain ash and no optional feature.

use std::ffi::{CStr, c_void};
use std::sync::Mutex;

use ash::vk::{self, BufferUsageFlags as Usage, Handle, MemoryPropertyFlags as Property};
use ash::{ext, khr};
use gpu_vulkan::{BufferOffset, Handles};

use crate::support::*;

pub const BUFFER_BYTES: u64 = 4096;

/// A device with one queue, and one buffer that the host can read.
pub struct User {
    pub entry: ash::Entry,
    pub instance: ash::Instance,
    pub device: ash::Device,
    pub handles: Handles,
    pub buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    pool: vk::CommandPool,
    messenger: Option<vk::DebugUtilsMessengerEXT>,
    /// Boxed, since the messenger has its address.
    complaints: Box<Complaints>,
}

type Complaints = Mutex<Vec<String>>;

/// Runs `body` on a device of its own on the same hardware. It fails if the validation layer, where the suite uses that,
/// finds a fault or a leak.
pub fn with_user(like: &Device, body: impl FnOnce(&User) -> Result<()>) -> Result<()> {
    // SAFETY: the objects are made in order, each from valid ones, and the body leaves nothing that uses them.
    unsafe {
        let user = User::new(&like.info().name)?;
        let result = body(&user);
        user.close().and(result)
    }
}

unsafe extern "system" fn complain(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    complaints: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes valid data, and the pointer that the messenger was given.
    let (text, complaints) = unsafe { ((*data).message_as_c_str(), &*complaints.cast::<Complaints>()) };
    complaints.lock().expect("no holder panics").push(format!("{text:?}"));
    vk::FALSE
}

impl User {
    unsafe fn new(name: &str) -> Result<Self> {
        let validates = std::env::var_os("GPU_VULKAN_VALIDATE").is_some_and(|value| value == "1");
        let complaints = Box::<Complaints>::default();
        // SAFETY: each call takes only what the earlier ones made.
        unsafe {
            let entry = ash::Entry::load()?;
            let instance = create_instance(&entry, validates)?;
            let messenger = validates.then(|| listen(&entry, &instance, &complaints)).transpose()?;
            let is_named = |physical: &vk::PhysicalDevice| {
                let properties = instance.get_physical_device_properties(*physical);
                properties.device_name_as_c_str().is_ok_and(|own| own.to_string_lossy() == name)
            };
            let physical = instance.enumerate_physical_devices()?.into_iter().find(is_named).context("no such GPU")?;
            let families = instance.get_physical_device_queue_family_properties(physical);
            let computes = |family: &vk::QueueFamilyProperties| family.queue_flags.contains(vk::QueueFlags::COMPUTE);
            let family = families.iter().position(computes).context("no compute queue")? as u32;
            let device = create_device(&instance, physical, family)?;
            let (buffer, memory) = create_buffer(&device, &instance.get_physical_device_memory_properties(physical))?;
            let pool = vk::CommandPoolCreateInfo::default().queue_family_index(family);
            let pool = device.create_command_pool(&pool, None)?;
            let (raw_instance, queue) = (instance.handle().as_raw(), device.get_device_queue(family, 0).as_raw());
            let handles = Handles::new(raw_instance, physical.as_raw(), device.handle().as_raw(), queue, family);
            Ok(Self { entry, instance, device, handles, buffer, memory, pool, messenger, complaints })
        }
    }

    unsafe fn close(self) -> Result<()> {
        // SAFETY: the device is idle, and each object goes before what it was made from.
        unsafe {
            self.device.device_wait_idle()?;
            self.device.destroy_command_pool(self.pool, None);
            self.device.destroy_buffer(self.buffer, None);
            self.device.free_memory(self.memory, None);
            self.device.destroy_device(None);
            if let Some(messenger) = self.messenger {
                let debug = ext::debug_utils::Instance::new(&self.entry, &self.instance);
                debug.destroy_debug_utils_messenger(messenger, None);
            }
            self.instance.destroy_instance(None);
        }
        let complaints = self.complaints.into_inner()?;
        ensure!(complaints.is_empty(), "{}", complaints.join("\n"));
        Ok(())
    }

    pub fn at(&self, offset: u64) -> BufferOffset {
        BufferOffset::new(self.buffer.as_raw(), offset)
    }

    /// Submits one command, with no barrier or wait.
    pub fn submit(&self, command: impl FnOnce(vk::CommandBuffer)) -> Result<()> {
        let one = vk::CommandBufferAllocateInfo::default().command_pool(self.pool).command_buffer_count(1);
        // SAFETY: the command buffer is new, and only this thread uses the queue.
        unsafe {
            let commands = self.device.allocate_command_buffers(&one)?;
            self.device.begin_command_buffer(commands[0], &Default::default())?;
            command(commands[0]);
            self.device.end_command_buffer(commands[0])?;
            let submission = vk::SubmitInfo::default().command_buffers(&commands);
            Ok(self.device.queue_submit(vk::Queue::from_raw(self.handles.queue), &[submission], vk::Fence::null())?)
        }
    }

    /// Overwrites the start of the buffer, on the queue.
    pub fn write<T: bytemuck::Pod>(&self, values: &[T]) -> Result<()> {
        let bytes = bytemuck::cast_slice(values);
        // SAFETY: callers write whole words, and no more than the buffer has.
        self.submit(|commands| unsafe { self.device.cmd_update_buffer(commands, self.buffer, 0, bytes) })
    }

    /// The start of the buffer, as the host sees it now.
    pub fn read<T: bytemuck::Pod>(&self, len: usize) -> Result<Vec<T>> {
        ensure!(len * size_of::<T>() <= BUFFER_BYTES as usize);
        // SAFETY: the memory is coherent, and has that many bytes.
        unsafe {
            let mapped = self.device.map_memory(self.memory, 0, BUFFER_BYTES, Default::default())?;
            let values = std::slice::from_raw_parts(mapped.cast::<T>(), len).to_vec();
            self.device.unmap_memory(self.memory);
            Ok(values)
        }
    }
}

fn lists(extensions: &[vk::ExtensionProperties], name: &CStr) -> bool {
    extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name))
}

unsafe fn create_instance(entry: &ash::Entry, validates: bool) -> Result<ash::Instance> {
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
    let mut info = vk::InstanceCreateInfo::default().application_info(&application);
    let (layers, mut extensions) = ([c"VK_LAYER_KHRONOS_validation".as_ptr()], Vec::new());
    if validates {
        info = info.enabled_layer_names(&layers);
        extensions.push(ext::debug_utils::NAME.as_ptr());
    }
    // SAFETY: no layer is named.
    if lists(&unsafe { entry.enumerate_instance_extension_properties(None) }?, khr::portability_enumeration::NAME) {
        info.flags = vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR;
        extensions.push(khr::portability_enumeration::NAME.as_ptr());
    }
    // SAFETY: all that `info` points to outlives the call.
    Ok(unsafe { entry.create_instance(&info.enabled_extension_names(&extensions), None) }?)
}

unsafe fn listen(entry: &ash::Entry, instance: &ash::Instance, to: &Complaints) -> Result<vk::DebugUtilsMessengerEXT> {
    use vk::DebugUtilsMessageSeverityFlagsEXT as Severity;
    let info = vk::DebugUtilsMessengerCreateInfoEXT::default()
        .message_severity(Severity::WARNING | Severity::ERROR)
        .message_type(vk::DebugUtilsMessageTypeFlagsEXT::VALIDATION)
        .pfn_user_callback(Some(complain))
        .user_data(std::ptr::from_ref(to).cast_mut().cast());
    // SAFETY: the extension is enabled, and the complaints outlive the messenger.
    Ok(unsafe { ext::debug_utils::Instance::new(entry, instance).create_debug_utils_messenger(&info, None) }?)
}

/// With just what `Vulkan::open_with` requires, and push descriptors if the GPU has them.
unsafe fn create_device(instance: &ash::Instance, physical: vk::PhysicalDevice, family: u32) -> Result<ash::Device> {
    // SAFETY: the device is the instance's.
    let (offered, listed) = unsafe {
        (instance.get_physical_device_features(physical), instance.enumerate_device_extension_properties(physical)?)
    };
    let features = vk::PhysicalDeviceFeatures { shader_int64: offered.shader_int64, ..Default::default() };
    let mut features12 = vk::PhysicalDeviceVulkan12Features::default().timeline_semaphore(true).host_query_reset(true);
    let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[1.0])];
    let wanted = [khr::push_descriptor::NAME, khr::portability_subset::NAME];
    let extensions: Vec<_> = wanted.into_iter().filter(|name| lists(&listed, name)).map(CStr::as_ptr).collect();
    let info = vk::DeviceCreateInfo::default()
        .queue_create_infos(&queues)
        .enabled_features(&features)
        .enabled_extension_names(&extensions)
        .push_next(&mut features12);
    // SAFETY: the library runs on this hardware, so it has all of these.
    Ok(unsafe { instance.create_device(physical, &info, None) }?)
}

unsafe fn create_buffer(
    device: &ash::Device,
    memory: &vk::PhysicalDeviceMemoryProperties,
) -> Result<(vk::Buffer, vk::DeviceMemory)> {
    let usage = Usage::STORAGE_BUFFER | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
    // SAFETY: the allocation has the size and a type that the buffer asks for.
    unsafe {
        let buffer = device.create_buffer(&vk::BufferCreateInfo::default().size(BUFFER_BYTES).usage(usage), None)?;
        let needs = device.get_buffer_memory_requirements(buffer);
        let suits = |&index: &u32| {
            let flags = memory.memory_types[index as usize].property_flags;
            needs.memory_type_bits >> index & 1 == 1 && flags.contains(Property::HOST_VISIBLE | Property::HOST_COHERENT)
        };
        let index = (0..memory.memory_type_count).find(suits).context("no memory that the host can read")?;
        let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index);
        let memory = device.allocate_memory(&info, None)?;
        device.bind_buffer_memory(buffer, memory, 0)?;
        Ok((buffer, memory))
    }
}
