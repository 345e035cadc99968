//! The Vulkan objects behind a device.

use crate::Features;

/// The Vulkan objects behind a device. Each handle is the number that ash's `Handle::as_raw` gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Handles {
    /// The `VkInstance`.
    pub instance: u64,
    /// The `VkPhysicalDevice`.
    pub physical_device: u64,
    /// The `VkDevice`.
    pub device: u64,
    /// The `VkQueue` to which all of the device's work is submitted.
    pub queue: u64,
    /// The index of the queue's family.
    pub queue_family: u32,
    /// The optional features that the `VkDevice` has enabled. No others are used.
    pub features: Features,
    /// The address of the `vkGetInstanceProcAddr` that the instance came from, or 0 for that of the system's loader.
    pub get_instance_proc_addr: u64,
}

impl Handles {
    /// Objects from the system's loader, with no optional [`features`](Self::features) until you set them.
    pub fn new(instance: u64, physical_device: u64, device: u64, queue: u64, queue_family: u32) -> Self {
        let features = Features::default();
        Self { instance, physical_device, device, queue, queue_family, features, get_instance_proc_addr: 0 }
    }
}
