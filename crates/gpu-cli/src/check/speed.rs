//! The rates that a device reaches. Sizes grow until a run is long enough, so that no launch nears a watchdog's limit.

use std::time::Duration;

use anyhow::Result;
use gpu_core::{DType, Tensor, f16, map_into};
use gpu_ops::prelude::*;

use super::host::{Device, Trial};

/// Once a run takes this long, the size stays.
const LONG_ENOUGH: Duration = Duration::from_millis(20);
const LARGEST_VECTOR_BYTES: u64 = 1 << 30;
const LARGEST_SIDE: usize = 8192;

/// The shortest time of one call, over several runs after the one that compiles.
fn time(device: &Device, mut work: impl FnMut() -> gpu_core::Result<()>) -> Result<Duration> {
    const CALLS: u32 = 3;
    work()?;
    let mut best = Duration::MAX;
    for _ in 0..3 {
        let start = device.timestamp()?;
        (0..CALLS).try_for_each(|_| work())?;
        best = best.min(device.timestamp()?.since(&start)? / CALLS);
    }
    Ok(best)
}

/// The most bytes of one tensor, which leaves most of the memory to others.
fn room(device: &Device) -> u64 {
    device.info().max_allocation.min(device.info().memory / 16)
}

/// Bytes read and written by an elementwise op.
pub fn bandwidth(trial: &mut Trial<'_>) -> Result<String> {
    let (device, mut bytes) = (trial.device, 1 << 20);
    loop {
        let [x, y] = [(); 2].map(|()| Tensor::<_, f32>::ones(device, &[bytes / 4]));
        let (x, y) = (x?, y?);
        let time = time(device, || map_into(&y, &x, |x| x + 1.0))?;
        trial.expect(&y.slice(0, -1..)?.into(), [2.0])?;
        if time >= LONG_ENOUGH || 4 * bytes as u64 > room(device).min(LARGEST_VECTOR_BYTES) {
            return Ok(format!("{:.1} GB/s on {} MiB", 2e-9 * bytes as f64 / time.as_secs_f64(), bytes >> 20));
        }
        bytes *= 4;
    }
}

pub fn matmul(trial: &mut Trial<'_>) -> Result<String> {
    if trial.dtype == DType::F16 { products_of::<f16>(trial) } else { products_of::<f32>(trial) }
}

fn products_of<T: gpu_core::Float>(trial: &mut Trial<'_>) -> Result<String> {
    let (device, mut side) = (trial.device, 128);
    loop {
        let ones = Tensor::<_, T>::ones(device, &[side, side])?;
        let time = time(device, || ones.matmul(&ones).map(drop))?;
        trial.expect(&ones.matmul(&ones)?.select(0, -1)?.into(), vec![side as f64; side])?;
        if time >= LONG_ENOUGH || side == LARGEST_SIDE || (4 * side * side * size_of::<T>()) as u64 > room(device) {
            return Ok(format!("{:.1} GFLOP/s at {side}³", 2e-9 * (side as f64).powi(3) / time.as_secs_f64()));
        }
        side *= 2;
    }
}
