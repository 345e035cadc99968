//! A driver's compiler on its own, for tests of drivers that start without their GPU.

use std::sync::{Arc, Mutex};

use ash::{khr, vk};
use gpu_core::internal::lock;
use gpu_core::{DeviceInfo, Result};
use gpu_ir::code::Kernel;

use crate::adapter;
use crate::context::Context;
use crate::error::During;
use crate::instance::Instance;
use crate::program::Program;

/// What RADV, ANV and NVK call their spills to memory.
const SPILLS: [&str; 3] = ["Spilled VGPRs", "Spill Count", "Spills to memory"];

/// The best device, which compiles and runs nothing. It needs `VK_KHR_pipeline_executable_properties`.
pub struct Compiler {
    /// RADV frees its memory for shaders with the last of them, and its shim soon has no more to give.
    kept: Mutex<Vec<Program>>,
    context: Arc<Context>,
}

impl Compiler {
    /// Opens the device.
    pub fn open() -> Result<Self> {
        let mut adapter = adapter::usable()?.remove(0);
        adapter.keeps_statistics = true;
        Ok(Self { kept: Mutex::default(), context: Context::open(adapter)? })
    }

    /// What the device is and can do.
    pub fn info(&self) -> &DeviceInfo {
        &self.context.adapter.info
    }

    /// Compiles a kernel, and gives the driver's count of its spills, if it keeps one.
    pub fn spills(&self, kernel: &Kernel) -> Result<Option<u64>> {
        let program = Program::compile(&self.context, kernel)?;
        let extension =
            khr::pipeline_executable_properties::Device::new(&Instance::own()?.functions, &self.context.device);
        let executable = vk::PipelineExecutableInfoKHR::default().pipeline(program.pipeline.handle);
        // SAFETY: the extension is enabled, and the pipeline has kept its statistics.
        let all = unsafe { extension.get_pipeline_executable_statistics(&executable) }.during("read statistics")?;
        lock(&self.kept).push(program);
        let counts_spills = |statistic: &&vk::PipelineExecutableStatisticKHR<'_>| {
            statistic.name_as_c_str().is_ok_and(|name| SPILLS.contains(&&*name.to_string_lossy()))
        };
        // SAFETY: counts have this format.
        Ok(all.iter().find(counts_spills).map(|statistic| unsafe { statistic.value.u64 }))
    }
}
