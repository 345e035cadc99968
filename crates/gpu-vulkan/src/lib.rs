//! The Vulkan backend. Kernels become WGSL, which naga compiles to SPIR-V. The Vulkan loader is found when a device
//! is opened, so a program that uses this crate starts on machines without one.
//!
//! Use it with the crate `gpu-ops`, which has the tensors and their ops: `Device::<Vulkan>::open(0)` opens the best GPU.
//! The functions of [`Vulkan`] share a device and buffers with other Vulkan code.
//!
//! With `GPU_VULKAN_VALIDATE=1` in the environment, Khronos' validation layer checks every call, and a message from
//! it fails the next wait or download.

mod adapter;
mod arguments;
mod batch;
mod buffer;
mod commands;
#[cfg(feature = "testing")]
mod compiler;
mod context;
mod cooperative;
mod descriptors;
mod driver;
mod error;
mod features;
mod handles;
mod instance;
mod interop;
mod memory;
mod metal;
mod program;
mod queue;
mod spirv;
mod timeline;
mod transfer;
mod validation;
mod wgsl;

use gpu_core::internal::Runtime;
use gpu_core::{Backend, DeviceInfo, Result};
use gpu_ir::code::Kernel;

use crate::arguments::ArgumentLayout;
#[cfg(feature = "testing")]
#[doc(hidden)]
pub use crate::compiler::Compiler;
use crate::context::Context;
use crate::driver::VulkanDriver;
use crate::error::unavailable;
pub use crate::features::Features;
pub use crate::handles::Handles;
pub use crate::interop::BufferOffset;

/// GPUs with a Vulkan 1.2 driver, and software drivers after them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Vulkan;

impl Backend for Vulkan {
    const NAME: &'static str = "vulkan";

    fn devices() -> Result<Vec<DeviceInfo>> {
        Ok(adapter::usable()?.into_iter().map(|adapter| adapter.info).collect())
    }

    fn open_runtime(index: usize) -> Result<Runtime> {
        let adapters = adapter::usable()?;
        let last = adapters.len() - 1;
        let missing = || unavailable(format!("there is no Vulkan device {index}: the last is {last}"));
        let adapter = adapters.into_iter().nth(index).ok_or_else(missing)?;
        Ok(Runtime::new(VulkanDriver::new(Context::open(adapter)?)?))
    }
}

/// A kernel's WGSL, as for a device with the least room for push constants. It needs no device.
#[doc(hidden)]
pub fn emit(kernel: &Kernel) -> Result<String> {
    Ok(shader(kernel)?.source)
}

/// The SPIR-V that [`emit`]'s WGSL becomes.
#[doc(hidden)]
pub fn emit_spirv(kernel: &Kernel) -> Result<Vec<u32>> {
    program::spirv_of(&kernel.name, &shader(kernel)?, false)
}

/// The same, as MoltenVK is given it.
#[cfg(feature = "testing")]
#[doc(hidden)]
pub fn emit_for_metal(kernel: &Kernel) -> Result<Vec<u32>> {
    program::spirv_of(&kernel.name, &shader(kernel)?, true)
}

fn shader(kernel: &Kernel) -> Result<wgsl::Shader> {
    let kernel = gpu_ir::internal::with_full_subgroups(kernel);
    wgsl::emit(&kernel, &ArgumentLayout::new(&kernel, arguments::GUARANTEED_PUSH_BYTES))
}
