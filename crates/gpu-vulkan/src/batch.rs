//! A Vulkan command buffer, with the spilled arguments and the timestamps that its commands use.

use std::slice;
use std::sync::Arc;

use ash::vk::{self, CommandBufferUsageFlags as Usage};
use gpu_core::Result;

use crate::adapter::MAX_DESCRIPTORS;
use crate::buffer::Staging;
use crate::commands::{Command, Commands, Stage, Ticks};
use crate::context::Context;
use crate::descriptors::Descriptors;
use crate::error::During;
use crate::memory::Region;
use crate::program::Pipeline;

/// The most copies, dispatches and timestamps in a batch that is submitted once.
pub const MAX_COMMANDS: u32 = 128;

const COMPUTE: vk::PipelineBindPoint = vk::PipelineBindPoint::COMPUTE;

/// Must not be dropped or filled while the device runs it.
pub struct Batch {
    context: Arc<Context>,
    pool: vk::CommandPool,
    pub handle: vk::CommandBuffer,
    /// These three take memory on first use.
    descriptors: Descriptors,
    queries: vk::QueryPool,
    spilled: Option<Staging>,
    timestamps: Vec<Ticks>,
}

impl Batch {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let device = &context.device;
        let mut batch = Self {
            context: context.clone(),
            pool: vk::CommandPool::null(),
            handle: vk::CommandBuffer::null(),
            descriptors: Descriptors::new(context),
            queries: vk::QueryPool::null(),
            spilled: None,
            timestamps: Vec::new(),
        };
        let pool = vk::CommandPoolCreateInfo::default().queue_family_index(context.adapter.queue_family);
        // SAFETY: the queue family is the one that the device was opened with.
        unsafe {
            batch.pool = device.create_command_pool(&pool, None).during("create a command pool")?;
            let one = vk::CommandBufferAllocateInfo::default().command_pool(batch.pool).command_buffer_count(1);
            batch.handle = device.allocate_command_buffers(&one).during("allocate a command buffer")?[0];
        }
        Ok(batch)
    }

    /// A batch without timestamps that may be submitted any number of times, even while it runs.
    ///
    /// # Safety
    /// As for [`fill`](Self::fill).
    pub unsafe fn reusable(context: &Arc<Context>, commands: &Commands) -> Result<Self> {
        let mut batch = Self::new(context)?;
        // SAFETY: the caller's promise.
        unsafe { batch.fill(commands, Usage::SIMULTANEOUS_USE) }.map(|()| batch)
    }

    /// Replaces the batch's commands.
    ///
    /// # Safety
    /// The commands are valid on this device, and have at most [`MAX_COMMANDS`] timestamps.
    pub unsafe fn fill(&mut self, commands: &Commands, usage: Usage) -> Result<()> {
        let spilled = self.spill(&commands.spilled)?;
        self.prepare_timestamps(commands)?;
        let sets = self.descriptor_sets(commands)?;
        let (device, begin) = (&self.context.device, vk::CommandBufferBeginInfo::default().flags(usage));
        // SAFETY: the device is not using the command buffer, and the caller vouches for the commands.
        unsafe {
            device.reset_command_pool(self.pool, Default::default()).during("reset a command pool")?;
            device.begin_command_buffer(self.handle, &begin).during("begin a command buffer")?;
            self.encode(commands, spilled, sets);
            device.end_command_buffer(self.handle).during("record commands")
        }
    }

    /// Keeps arguments where the device can read them.
    fn spill(&mut self, arguments: &[u8]) -> Result<vk::Buffer> {
        if arguments.is_empty() {
            return Ok(vk::Buffer::null());
        }
        let roomy = self.spilled.take().filter(|staging| staging.buffer.bytes >= arguments.len() as u64);
        let staging = roomy.map_or_else(|| Staging::new(&self.context, arguments.len().next_power_of_two()), Ok)?;
        let staging = self.spilled.insert(staging);
        // SAFETY: there is room, and the batch is not running.
        unsafe { staging.write(0, arguments) };
        Ok(staging.buffer.handle)
    }

    /// One for each launch, or none if descriptors are pushed.
    fn descriptor_sets(&mut self, commands: &Commands) -> Result<Vec<vk::DescriptorSet>> {
        if self.context.adapter.push_descriptors {
            return Ok(Vec::new());
        }
        let layouts = commands.list.iter().filter_map(|command| match command {
            Command::Dispatch { pipeline, .. } => Some(pipeline.set_layout),
            _ => None,
        });
        self.descriptors.allocate(&layouts.collect::<Vec<_>>())
    }

    fn prepare_timestamps(&mut self, commands: &Commands) -> Result<()> {
        self.timestamps.clear();
        for command in &commands.list {
            if let Command::Timestamp(ticks) = command {
                self.timestamps.push(ticks.clone());
            }
        }
        if self.timestamps.is_empty() {
            return Ok(());
        }
        let device = &self.context.device;
        let info = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP).query_count(MAX_COMMANDS);
        // SAFETY: the pool has a query for each command, and the batch is not running.
        unsafe {
            if self.queries == vk::QueryPool::null() {
                self.queries = device.create_query_pool(&info, None).during("create a query pool")?;
            }
            device.reset_query_pool(self.queries, 0, self.timestamps.len() as u32);
        }
        Ok(())
    }

    /// # Safety
    /// The command buffer is recording, the commands are valid, and `spilled` holds their spilled arguments.
    unsafe fn encode(&self, commands: &Commands, spilled: vk::Buffer, sets: Vec<vk::DescriptorSet>) {
        let (device, handle) = (&self.context.device, self.handle);
        let (mut bound, mut queries, mut sets) = (vk::Pipeline::null(), 0, sets.into_iter());
        for command in &commands.list {
            // SAFETY: the caller's promise.
            unsafe {
                match command {
                    &Command::Barrier(from, to) => self.barrier(from, to),
                    Command::Copy { from, to } => {
                        let span = vk::BufferCopy { src_offset: from.offset, dst_offset: to.offset, size: from.bytes };
                        device.cmd_copy_buffer(handle, from.buffer, to.buffer, &[span]);
                    }
                    Command::Dispatch { pipeline, groups, buffers, arguments } => {
                        if std::mem::replace(&mut bound, pipeline.handle) != pipeline.handle {
                            device.cmd_bind_pipeline(handle, COMPUTE, pipeline.handle);
                        }
                        let (offset, bytes) = (arguments.start as u64, arguments.len() as u64);
                        let uniform = pipeline.spills.then_some(Region { buffer: spilled, offset, bytes });
                        self.bind(pipeline, &commands.buffers[buffers.clone()], uniform, sets.next());
                        if !pipeline.spills && !arguments.is_empty() {
                            let pushed = &commands.pushed[arguments.clone()];
                            device.cmd_push_constants(
                                handle,
                                pipeline.layout,
                                vk::ShaderStageFlags::COMPUTE,
                                0,
                                pushed,
                            );
                        }
                        device.cmd_dispatch(handle, *groups, 1, 1);
                    }
                    Command::Timestamp(_) => {
                        device.cmd_write_timestamp(
                            handle,
                            vk::PipelineStageFlags::BOTTOM_OF_PIPE,
                            self.queries,
                            queries,
                        );
                        queries += 1;
                    }
                }
            }
        }
    }

    /// # Safety
    /// The command buffer is recording.
    unsafe fn barrier(&self, from: Stage, to: Stage) {
        let memory = [vk::MemoryBarrier::default().src_access_mask(from.1).dst_access_mask(to.1)];
        let device = &self.context.device;
        // SAFETY: the caller's promise.
        unsafe { device.cmd_pipeline_barrier(self.handle, from.0, to.0, Default::default(), &memory, &[], &[]) };
    }

    /// # Safety
    /// The command buffer is recording, and the pipeline takes these buffers, and the set if there is one.
    unsafe fn bind(
        &self,
        pipeline: &Pipeline,
        buffers: &[vk::DescriptorBufferInfo],
        uniform: Option<Region>,
        set: Option<vk::DescriptorSet>,
    ) {
        let uniform = uniform.map(Region::descriptor);
        let storage = buffers.iter().map(|buffer| (buffer, vk::DescriptorType::STORAGE_BUFFER));
        let all = storage.chain(uniform.iter().map(|buffer| (buffer, vk::DescriptorType::UNIFORM_BUFFER)));
        let mut writes = [vk::WriteDescriptorSet::default(); MAX_DESCRIPTORS];
        let mut count = 0;
        for (write, (buffer, ty)) in writes.iter_mut().zip(all) {
            *write = write
                .dst_set(set.unwrap_or_default())
                .dst_binding(count)
                .descriptor_type(ty)
                .buffer_info(slice::from_ref(buffer));
            count += 1;
        }
        let (Context { device, push_descriptor, .. }, writes) = (&*self.context, &writes[..count as usize]);
        // SAFETY: the caller's promise.
        unsafe {
            match set {
                _ if writes.is_empty() => {}
                None => push_descriptor.cmd_push_descriptor_set(self.handle, COMPUTE, pipeline.layout, 0, writes),
                Some(set) => {
                    device.update_descriptor_sets(writes, &[]);
                    device.cmd_bind_descriptor_sets(self.handle, COMPUTE, pipeline.layout, 0, &[set], &[]);
                }
            }
        }
    }

    /// Gives the timestamps their values, once the batch's work is done.
    pub fn resolve_timestamps(&mut self) -> Result<()> {
        if self.timestamps.is_empty() {
            return Ok(());
        }
        let mut values = vec![0_u64; self.timestamps.len()];
        let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
        // SAFETY: the finished work wrote this many queries.
        unsafe { self.context.device.get_query_pool_results(self.queries, 0, &mut values, flags) }
            .during("read timestamps")?;
        for (ticks, value) in self.timestamps.drain(..).zip(values) {
            ticks.get_or_init(|| value);
        }
        Ok(())
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        // SAFETY: owners drop no batch that the device is using, and null handles are ignored.
        unsafe {
            self.context.device.destroy_command_pool(self.pool, None);
            self.context.device.destroy_query_pool(self.queries, None);
        }
    }
}
