//! The CUDA backend: kernels as PTX, run with the NVIDIA driver alone.
//!
//! Use it with the crate `gpu-ops`, which has the tensors and their ops: `Device::<Cuda>::open(0)` opens the first GPU.
//! The functions of [`Cuda`] share streams and memory with other CUDA code.
//!
//! Nothing is linked and no toolkit is needed. The driver is looked for when a device is listed or opened.

mod architecture;
mod box_map;
mod context;
mod discovery;
mod driver;
mod graph;
mod interop;
mod pointer;
mod program;
mod ptx;
mod queue;
mod status;
mod sys;
mod transfer;

use gpu_core::internal::Runtime;
use gpu_core::{Backend, DeviceInfo, Error, ErrorKind, Result};

use crate::context::{Context, Stream};
pub use crate::interop::Handles;
use crate::queue::Queue;
#[doc(hidden)]
pub use crate::{architecture::target, ptx::emit};

/// NVIDIA GPUs of compute capability 6.0 (Pascal) and up, with a driver for CUDA 11.0 or later.
///
/// Devices come in the driver's order, which `CUDA_VISIBLE_DEVICES` controls.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Cuda;

impl Backend for Cuda {
    const NAME: &'static str = "cuda";

    fn devices() -> Result<Vec<DeviceInfo>> {
        Ok(discovery::usable_gpus()?.into_iter().map(|gpu| gpu.info).collect())
    }

    fn open_runtime(index: usize) -> Result<Runtime> {
        let gpus = discovery::usable_gpus()?;
        let last = gpus.len() - 1;
        let gpu = gpus.into_iter().nth(index).ok_or_else(|| {
            Error::new(ErrorKind::Unavailable, format!("there is no CUDA device {index}: the last one is {last}"))
        })?;
        let stream = Stream::new(&Context::retain(gpu.handle)?)?;
        Ok(Runtime::new(driver::CudaDriver::new(Queue::new(&gpu, stream), gpu)))
    }
}
