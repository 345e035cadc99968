//! A device without any room left.

use anyhow::{Result, ensure};
use gpu_core::{DeviceKind, ErrorKind};
use gpu_ops::prelude::{Scans, map, map_into};

use crate::{Device, Setting, Tensor, mebibytes};

/// Adds tensors that hold their own position in the list, until there is no room for another.
fn fill(device: &Device, held: &mut Vec<Tensor<u32>>, len: usize) -> Result<()> {
    loop {
        match Tensor::full(device, &[len], held.len() as u32) {
            Ok(tensor) => held.push(tensor),
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

pub fn memory(setting: &Setting) -> Result<()> {
    let (device, len) = (setting.open()?, setting.scaled(1 << 28));
    // Filling memory that is also the host's would get the process killed.
    if setting.shrink > 0 || device.info().kind != DeviceKind::DiscreteGpu {
        device.set_memory_limit(Some((len as u64 * 4 * 33 / 2).min(device.info().memory / 2)))?;
    }
    let (x, mut held) = (Tensor::from_slice(&device, &[3], &[1, 2, 3])?, Vec::new());
    fill(&device, &mut held, len)?;
    ensure!(map(&x, |x| x * x - 7)?.to_vec()? == [-6, -3, 2], "a new kernel is wrong beside the large tensors");

    for halvings in 1..=10 {
        fill(&device, &mut held, (len >> halvings).max(1))?;
    }
    let (used, memory) = (device.memory_usage().used, device.info().memory);
    println!("out of memory with {:.0} of {:.0} MiB in use", mebibytes(used), mebibytes(memory));
    // Only the pool has this room, so the driver must be given it to load a kernel.
    drop(held.remove(0));
    map_into(&x, &x, |x| (x << 2) ^ x)?;
    ensure!(x.cumsum(0)?.to_vec()? == [5, 15, 30], "new kernels are wrong on a full device");
    for (number, tensor) in (1..).zip(&held) {
        ensure!(tensor.select(0, tensor.len() - 1)?.item()? == number, "tensor {number} has changed");
    }

    drop((x, held));
    device.release_cached_memory()?;
    let usage = device.memory_usage();
    ensure!(usage.used + usage.cached == 0, "{usage:?} is left");
    Ok(())
}
