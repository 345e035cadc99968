//! How tensors meet the program around them: as text, as `ndarray`'s arrays, and in traces.

#[cfg(feature = "ndarray")]
mod arrays;
mod printing;
#[cfg(feature = "tracing")]
mod spans;

use gpu_core::Device;
use gpu_cpu::Cpu;

fn cpu() -> Device<Cpu> {
    Device::open(0).unwrap()
}
