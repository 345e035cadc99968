//! A high guess at how long launches take, by which a driver keeps each submission within a desktop's watchdog.

use gpu_ir::code::{Instruction, Kernel, Work};

use crate::DeviceInfo;
use crate::backend::Binding;

/// In products of `f32` this is about 4 GFLOP, which leaves a weak GPU well within a watchdog's two seconds.
const MOST_PER_UNIT: u64 = 128 << 20;

/// The [`effort`] at which a submission should end.
pub fn most_effort(device: &DeviceInfo) -> u64 {
    MOST_PER_UNIT * u64::from(device.compute_units)
}

/// How a kernel's time grows. Without a loop it is linear, whatever the kernel's hint.
pub fn work_of(kernel: &Kernel) -> Work {
    let mut has_loop = false;
    kernel.for_each_instruction(|instruction| has_loop |= matches!(instruction, Instruction::Loop(_)));
    if has_loop { kernel.work } else { Work::Linear }
}

/// The bytes that a launch's workgroups go through, were no compute unit idle.
pub fn effort<M>(device: &DeviceInfo, work: Work, groups: u32, buffers: &[Binding<'_, M>], arguments: &[u64]) -> u64 {
    let groups = groups.max(device.compute_units);
    let traffic: u64 = buffers.iter().map(|binding| binding.bytes as u64).sum();
    match work {
        Work::Linear => traffic,
        // Square tiles read each operand once for each row or column of tiles, which comes to this.
        Work::Product { operands, spans } => {
            let [a, b] = operands.map(|position| buffers[position as usize].bytes as f64);
            let splits = spans.map_or(1, |[terms, span]| arguments[terms as usize].div_ceil(arguments[span as usize]));
            let tiles = u64::from(groups).div_ceil(splits);
            traffic + (2.0 * (a * b * tiles as f64).sqrt()) as u64
        }
        Work::Unknown => traffic.saturating_mul(groups.into()),
    }
}
