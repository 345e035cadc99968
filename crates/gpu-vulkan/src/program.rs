//! Compute pipelines.

use std::borrow::Cow;
use std::sync::Arc;

use ash::vk;
use gpu_core::internal::{Binding, effort, work_of};
use gpu_core::{Error, ErrorKind, Result};
use gpu_ir::code::{Kernel, Work};
use gpu_ir::internal::{with_full_subgroups, without_int64};

use crate::arguments::ArgumentLayout;
use crate::context::Context;
use crate::error::During;
use crate::memory::Memory;
use crate::{metal, spirv, wgsl};

pub struct Program {
    context: Arc<Context>,
    pub pipeline: Pipeline,
    pub arguments: ArgumentLayout,
    /// Whether the kernel writes each of its buffers.
    pub writes: Vec<bool>,
    work: Work,
}

/// What a command needs of its program.
#[derive(Clone, Copy, Default)]
pub struct Pipeline {
    pub handle: vk::Pipeline,
    pub layout: vk::PipelineLayout,
    pub set_layout: vk::DescriptorSetLayout,
    /// Whether its arguments are in a uniform buffer.
    pub spills: bool,
}

/// What a pipeline needs to know of its shader.
pub struct Signature<'a> {
    pub name: &'a str,
    /// The size that the shader depends on, if any. Its workgroup is then a whole number of subgroups.
    pub subgroup_size: Option<u32>,
    pub work: Work,
    pub writes: Vec<bool>,
}

impl Program {
    pub fn compile(context: &Arc<Context>, kernel: &Kernel) -> Result<Self> {
        let signature = Signature {
            name: &kernel.name,
            subgroup_size: kernel.subgroup_size,
            work: work_of(kernel),
            writes: kernel.buffers.iter().map(|buffer| buffer.written).collect(),
        };
        let (adapter, mut kernel) = (&context.adapter, with_full_subgroups(kernel));
        if !adapter.int64 {
            kernel = Cow::Owned(without_int64(&kernel));
        }
        let layout = ArgumentLayout::new(&kernel, adapter.limits.max_push_constants_size);
        let arguments = ArgumentLayout { in_words: !adapter.int64, ..layout };
        let shader = wgsl::Shader { for_lavapipe: adapter.is_lavapipe, ..wgsl::emit(&kernel, &arguments)? };
        Self::new(context, signature, arguments, &shader)
    }

    pub fn new(
        context: &Arc<Context>,
        signature: Signature<'_>,
        arguments: ArgumentLayout,
        shader: &wgsl::Shader,
    ) -> Result<Self> {
        let code = spirv_of(signature.name, shader, context.adapter.is_metal)?;
        // Filled in step by step, so that a failure destroys what was made before it.
        let mut program = Self {
            context: context.clone(),
            pipeline: Pipeline { spills: arguments.spilled, ..Pipeline::default() },
            arguments,
            writes: signature.writes.clone(),
            work: signature.work,
        };
        program.pipeline.set_layout = program.create_set_layout()?;
        program.pipeline.layout = program.create_layout()?;
        program.pipeline.handle = program.create_pipeline(&signature, &code)?;
        Ok(program)
    }

    /// A high guess at a launch's time.
    pub fn effort(&self, groups: u32, buffers: &[Binding<'_, Memory>], arguments: &[u64]) -> u64 {
        effort(&self.context.adapter.info, self.work, groups, buffers, arguments)
    }

    /// The type of each binding.
    fn descriptor_types(&self) -> impl Iterator<Item = vk::DescriptorType> {
        let spill = self.arguments.spilled.then_some(vk::DescriptorType::UNIFORM_BUFFER);
        std::iter::repeat_n(vk::DescriptorType::STORAGE_BUFFER, self.writes.len()).chain(spill)
    }

    fn create_set_layout(&self) -> Result<vk::DescriptorSetLayout> {
        let one =
            vk::DescriptorSetLayoutBinding::default().descriptor_count(1).stage_flags(vk::ShaderStageFlags::COMPUTE);
        let bindings: Vec<_> =
            (0..).zip(self.descriptor_types()).map(|(number, ty)| one.binding(number).descriptor_type(ty)).collect();
        let mut info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        if self.context.adapter.push_descriptors {
            info.flags = vk::DescriptorSetLayoutCreateFlags::PUSH_DESCRIPTOR_KHR;
        }
        // SAFETY: the target's `max_buffers` keeps the bindings within the device's limits.
        unsafe { self.context.device.create_descriptor_set_layout(&info, None) }.during("lay out a kernel's buffers")
    }

    fn create_layout(&self) -> Result<vk::PipelineLayout> {
        let sets = [self.pipeline.set_layout];
        let mut info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets);
        // WGSL pads the struct to its widest member.
        let size = self.arguments.bytes.next_multiple_of(8);
        let pushed = [vk::PushConstantRange { stage_flags: vk::ShaderStageFlags::COMPUTE, offset: 0, size }];
        if size > 0 && !self.arguments.spilled {
            info = info.push_constant_ranges(&pushed);
        }
        // SAFETY: arguments that are not spilled fit the device's push constants.
        unsafe { self.context.device.create_pipeline_layout(&info, None) }.during("lay out a kernel's arguments")
    }

    fn create_pipeline(&self, signature: &Signature<'_>, code: &[u32]) -> Result<vk::Pipeline> {
        let device = &self.context.device;
        // SAFETY: the code is valid SPIR-V that uses only what the target has.
        let module = unsafe { device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(code), None) }
            .during("load a kernel")?;
        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(c"main");
        let mut pinned = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
        if let Some(size) = signature.subgroup_size {
            stage = stage.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS);
            if self.context.adapter.pins_subgroup_size {
                pinned.required_subgroup_size = size;
                stage = stage.push_next(&mut pinned);
            }
        }
        let mut info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(self.pipeline.layout);
        if self.context.adapter.keeps_statistics {
            info.flags = vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR;
        }
        // SAFETY: the layout matches the code, and a pipeline does not need its module once made.
        let pipelines = unsafe {
            let pipelines = device.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
            device.destroy_shader_module(module, None);
            pipelines
        };
        let pipeline = pipelines.map(|made| made[0]).map_err(|(_, code)| code).during("make a pipeline");
        pipeline.map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory | ErrorKind::DeviceLost => error,
            _ => failure(signature.name, &error.to_string()),
        })
    }
}

pub fn spirv_of(name: &str, shader: &wgsl::Shader, for_metal: bool) -> Result<Vec<u32>> {
    let code = spirv::compile(shader).and_then(|code| if for_metal { metal::adapt(&code) } else { Ok(code) });
    code.map_err(|log| failure(name, &log))
}

fn failure(name: &str, log: &str) -> Error {
    Error::new(ErrorKind::Compile, format!("kernel `{name}` did not compile: {log}"))
}

impl Drop for Program {
    fn drop(&mut self) {
        let device = &self.context.device;
        // SAFETY: the runtime has waited for the last launch, and null handles are ignored.
        unsafe {
            device.destroy_pipeline(self.pipeline.handle, None);
            device.destroy_pipeline_layout(self.pipeline.layout, None);
            device.destroy_descriptor_set_layout(self.pipeline.set_layout, None);
        }
    }
}
