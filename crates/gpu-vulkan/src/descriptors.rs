//! Descriptor sets for a batch's launches, on a device that cannot push descriptors.

use std::sync::Arc;

use ash::vk;
use gpu_core::Result;

use crate::adapter::MAX_DESCRIPTORS;
use crate::context::Context;
use crate::error::During;

/// Must not be dropped or used again while the device runs a batch with its sets.
pub struct Descriptors {
    context: Arc<Context>,
    pool: vk::DescriptorPool,
    /// How many sets it has room for.
    capacity: usize,
}

impl Descriptors {
    pub fn new(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), pool: vk::DescriptorPool::null(), capacity: 0 }
    }

    /// A set of each layout, in place of the earlier ones.
    pub fn allocate(&mut self, layouts: &[vk::DescriptorSetLayout]) -> Result<Vec<vk::DescriptorSet>> {
        if layouts.is_empty() {
            return Ok(Vec::new());
        }
        if layouts.len() > self.capacity {
            *self = Self::with_capacity(&self.context, layouts.len().next_power_of_two())?;
        }
        let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(self.pool).set_layouts(layouts);
        // SAFETY: the earlier sets are not in use, and the pool has room for the largest layouts.
        unsafe {
            self.context.device.reset_descriptor_pool(self.pool, Default::default()).during("reset descriptors")?;
            self.context.device.allocate_descriptor_sets(&info).during("allocate descriptors")
        }
    }

    fn with_capacity(context: &Arc<Context>, capacity: usize) -> Result<Self> {
        let each = [(vk::DescriptorType::STORAGE_BUFFER, MAX_DESCRIPTORS), (vk::DescriptorType::UNIFORM_BUFFER, 1)];
        let sizes = each.map(|(ty, count)| vk::DescriptorPoolSize { ty, descriptor_count: (count * capacity) as u32 });
        let info = vk::DescriptorPoolCreateInfo::default().max_sets(capacity as u32).pool_sizes(&sizes);
        // SAFETY: the counts are positive.
        let pool = unsafe { context.device.create_descriptor_pool(&info, None) }.during("create a descriptor pool")?;
        Ok(Self { context: context.clone(), pool, capacity })
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        // SAFETY: the owner's promise, and a null handle is ignored.
        unsafe { self.context.device.destroy_descriptor_pool(self.pool, None) };
    }
}
