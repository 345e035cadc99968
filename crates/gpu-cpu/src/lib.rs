//! The backend that every machine has: it runs kernels on the host's cores.
//!
//! Use it with the crate `gpu-ops`, which has the tensors and their ops: `Device::<Cpu>::open(0)` opens the device.
//!
//! A workgroup's invocations run in lockstep as the lanes of the host's vectors, so a barrier costs nothing. With AVX2
//! or AVX-512 a kernel's arithmetic becomes machine code, and otherwise it is interpreted. Workgroups are spread over
//! rayon's threads, whose number `RAYON_NUM_THREADS` sets. Every memory access is bounds-checked.

mod access;
mod addresses;
mod allocation;
mod analysis;
mod arithmetic;
mod atomic;
mod chain;
mod compile;
mod driver;
mod launch;
mod loose;
mod machine;
mod mask;
mod matmul;
mod moves;
mod order;
mod products;
mod quads;
mod races;
mod registers;
mod streams;
mod subgroup;
mod validate;
mod vectors;

use std::sync::LazyLock;

use fearless_simd::Level;
use gpu_core::internal::Runtime;
use gpu_core::{Backend, DeviceInfo, DeviceKind, Error, ErrorKind, Result};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use crate::driver::Interpreter;
use crate::mask::MAX_LANES;

/// What a simulated device gives where the result is unspecified: a NaN in every float type, and a wild index.
const POISON: u64 = 0x7FFA_7FFA_7FFA_7FFA;

/// The host's cores, as one device.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Cpu;

impl Backend for Cpu {
    const NAME: &'static str = "cpu";

    fn devices() -> Result<Vec<DeviceInfo>> {
        Ok(vec![HOST.clone()])
    }

    fn open_runtime(index: usize) -> Result<Runtime> {
        if index != 0 {
            return Err(Error::new(ErrorKind::Unavailable, format!("there is no cpu device {index}, only device 0")));
        }
        Ok(Runtime::new(Interpreter::new(HOST.clone(), false, Level::new())))
    }
}

/// The driver of a new device, for a test to wrap.
#[cfg(feature = "simulate")]
#[doc(hidden)]
pub fn driver() -> impl gpu_core::internal::Driver {
    Interpreter::new(HOST.clone(), false, Level::new())
}

/// A stand-in for a GPU with the given limits and capabilities, and workgroups of at most 1,024.
///
/// It brings out what running in lockstep would hide. Fresh memory holds garbage, and these are errors: an
/// instruction that the target lacks, a barrier or subgroup operation that only some lanes reach, and a race in
/// workgroup memory. Division, roots and subnormals are as loose as the target allows.
///
/// Subgroups of 4 run on the host's vectors of 128 bits, and those of 8 or 16 on at most 256, so that one machine
/// tests the code for lesser ones too.
#[cfg(feature = "simulate")]
#[doc(hidden)]
pub fn simulate(mut info: DeviceInfo) -> Runtime {
    info.target.max_workgroup_size = info.target.max_workgroup_size.min(MAX_LANES as u32);
    info.target.lockstep = false;
    let level = vectors::level_within(match info.target.subgroup_size {
        4 => 128,
        8 | 16 => 256,
        _ => u32::MAX,
    });
    Runtime::new(Interpreter::new(info, true, level))
}

static HOST: LazyLock<DeviceInfo> = LazyLock::new(|| {
    let wanted = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
    let system = System::new_with_specifics(wanted.with_memory(MemoryRefreshKind::nothing().with_ram()));
    let brand = system.cpus().first().map(|cpu| cpu.brand().trim()).filter(|brand| !brand.is_empty());

    let mut info = DeviceInfo::new(Cpu::NAME, brand.unwrap_or("CPU").into(), DeviceKind::Cpu);
    info.memory = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    info.max_allocation = info.memory.min(isize::MAX as u64) & !15;
    info.compute_units = rayon::current_num_threads() as u32;
    info.max_workgroups = i32::MAX as u32;

    let target = &mut info.target;
    target.subgroup_size = 32;
    target.max_workgroup_size = MAX_LANES as u32;
    target.workgroup_memory = 64 << 10;
    target.registers = 255;
    target.max_buffers = 32;
    target.lockstep = true;
    target.f64 = true;
    target.fused_fma = true;
    target.exact_division = true;
    target.subnormals = true;
    target.steady_f32 = true;
    target.byte_access = true;
    target.half_access = true;
    target.f16_conversion = true;
    target.bf16_conversion = true;
    target.subgroup_arithmetic = true;
    target.atomics64 = true;
    target.workgroup_atomics64 = true;
    target.f32_atomic_add = true;
    target.f64_atomic_add = true;
    info
});
