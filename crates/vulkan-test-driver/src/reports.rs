//! What the device says of itself. Apple's figures are those in MoltenVK's source.

use std::ffi::c_char;
use std::ptr::null_mut;

use ash::khr;
use ash::vk::{self, MemoryPropertyFlags as Property, PhysicalDevice};

use crate::{DEVICE, Device, real};

/// The structure of this type in a chain.
///
/// # Safety
/// The chain is valid, and nothing else refers to its structures.
unsafe fn find<'a, T: vk::TaggedStructure>(chain: *mut std::ffi::c_void) -> Option<&'a mut T> {
    let mut next = chain.cast::<vk::BaseOutStructure<'_>>();
    // SAFETY: the caller's promise.
    unsafe {
        while !next.is_null() && (*next).s_type != T::STRUCTURE_TYPE {
            next = (*next).p_next;
        }
        next.cast::<T>().as_mut()
    }
}

pub unsafe extern "system" fn extensions(
    device: PhysicalDevice,
    layer: *const c_char,
    count: &mut u32,
    to: *mut vk::ExtensionProperties,
) -> vk::Result {
    // SAFETY: the caller's contract, and each list has room for its count.
    unsafe {
        let list = real::<vk::PFN_vkEnumerateDeviceExtensionProperties>(c"vkEnumerateDeviceExtensionProperties");
        let mut len = 0;
        _ = list(device, layer, &mut len, null_mut());
        let mut all = vec![vk::ExtensionProperties::default(); len as usize];
        _ = list(device, layer, &mut len, all.as_mut_ptr());
        all.retain(|one| *DEVICE != Device::Bare || one.extension_name_as_c_str() != Ok(khr::push_descriptor::NAME));
        if DEVICE.is_metal() {
            all.extend(
                vk::ExtensionProperties::default().spec_version(1).extension_name(khr::portability_subset::NAME),
            );
        }
        *count = if to.is_null() { all.len() as u32 } else { (*count).min(all.len() as u32) };
        if !to.is_null() {
            to.copy_from_nonoverlapping(all.as_ptr(), *count as usize);
        }
        if (*count as usize) < all.len() { vk::Result::INCOMPLETE } else { vk::Result::SUCCESS }
    }
}

fn change_features(features: &mut vk::PhysicalDeviceFeatures) {
    features.shader_int64 &= vk::Bool32::from(*DEVICE != Device::Bare);
    features.shader_float64 &= vk::Bool32::from(!DEVICE.is_metal());
}

pub unsafe extern "system" fn features(device: PhysicalDevice, to: &mut vk::PhysicalDeviceFeatures) {
    // SAFETY: the caller's contract.
    unsafe { real::<vk::PFN_vkGetPhysicalDeviceFeatures>(c"vkGetPhysicalDeviceFeatures")(device, to) };
    change_features(to);
}

pub unsafe extern "system" fn features2(device: PhysicalDevice, to: &mut vk::PhysicalDeviceFeatures2<'_>) {
    // SAFETY: the caller's contract.
    unsafe { real::<vk::PFN_vkGetPhysicalDeviceFeatures2>(c"vkGetPhysicalDeviceFeatures2")(device, to) };
    change_features(&mut to.features);
}

fn change_properties(properties: &mut vk::PhysicalDeviceProperties) {
    if *DEVICE == Device::CarveOut {
        properties.device_type = vk::PhysicalDeviceType::INTEGRATED_GPU;
    }
    if DEVICE.is_metal() {
        properties.vendor_id = if *DEVICE == Device::IntelMac { 0x8086 } else { 0x106b };
        properties.driver_version = if *DEVICE == Device::OldApple { 10_300 } else { 10_400 };
        properties.limits.max_per_stage_descriptor_storage_buffers = 31;
    }
}

pub unsafe extern "system" fn properties(device: PhysicalDevice, to: &mut vk::PhysicalDeviceProperties) {
    // SAFETY: the caller's contract.
    unsafe { real::<vk::PFN_vkGetPhysicalDeviceProperties>(c"vkGetPhysicalDeviceProperties")(device, to) };
    change_properties(to);
}

pub unsafe extern "system" fn properties2(device: PhysicalDevice, to: &mut vk::PhysicalDeviceProperties2<'_>) {
    // SAFETY: the caller's contract.
    unsafe { real::<vk::PFN_vkGetPhysicalDeviceProperties2>(c"vkGetPhysicalDeviceProperties2")(device, to) };
    change_properties(&mut to.properties);
    if !DEVICE.is_metal() {
        return;
    }
    // SAFETY: the caller's contract.
    unsafe {
        if let Some(core) = find::<vk::PhysicalDeviceVulkan12Properties<'_>>(to.p_next) {
            core.driver_id = vk::DriverId::MOLTENVK;
        }
        if let Some(sizes) = find::<vk::PhysicalDeviceSubgroupSizeControlProperties<'_>>(to.p_next) {
            (sizes.min_subgroup_size, sizes.max_subgroup_size) = (4, 32);
            sizes.required_subgroup_size_stages = vk::ShaderStageFlags::empty();
        }
    }
}

pub unsafe extern "system" fn memory(device: PhysicalDevice, to: &mut vk::PhysicalDeviceMemoryProperties) {
    // SAFETY: the caller's contract.
    unsafe { real::<vk::PFN_vkGetPhysicalDeviceMemoryProperties>(c"vkGetPhysicalDeviceMemoryProperties")(device, to) };
    if *DEVICE == Device::CarveOut {
        (to.memory_heap_count, to.memory_type_count) = (2, 2);
        to.memory_heaps[0] = vk::MemoryHeap { size: 48 << 20, flags: vk::MemoryHeapFlags::DEVICE_LOCAL };
        to.memory_heaps[1] = vk::MemoryHeap { size: 128 << 20, flags: vk::MemoryHeapFlags::empty() };
        to.memory_types[0] = vk::MemoryType { heap_index: 0, property_flags: Property::DEVICE_LOCAL };
        to.memory_types[1] =
            vk::MemoryType { heap_index: 1, property_flags: Property::HOST_VISIBLE | Property::HOST_COHERENT };
    }
}

pub unsafe extern "system" fn requirements(device: vk::Device, buffer: vk::Buffer, to: &mut vk::MemoryRequirements) {
    // SAFETY: the caller's contract.
    unsafe { real::<vk::PFN_vkGetBufferMemoryRequirements>(c"vkGetBufferMemoryRequirements")(device, buffer, to) };
    if *DEVICE == Device::CarveOut {
        to.memory_type_bits = 0b11;
    }
}
