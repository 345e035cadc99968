//! What each generation of GPU offers. `sm` is a compute capability times ten: 90 for an H100.

use gpu_ir::Target;
use gpu_ir::code::{Factor, Holding, MatrixUnit};

/// The oldest generation with atomic addition of f64.
pub(crate) const OLDEST_SM: u32 = 60;

/// The workgroup memory that a kernel gets without opting in, and the most that it can declare statically.
pub(crate) const STATIC_SHARED_BYTES: u32 = 48 << 10;

/// With the most scalar arguments, this many pointers still fit the 4 KiB of a kernel's parameters.
pub(crate) const MAX_BUFFERS: u32 = 64;

/// What kernels can use on a GPU of this compute capability. An open device reports its own workgroup memory.
pub fn target(sm: u32) -> Target {
    let mut target = Target::MINIMAL;
    target.subgroup_size = 32;
    target.max_workgroup_size = 1024;
    target.workgroup_memory = match sm {
        ..70 => STATIC_SHARED_BYTES,
        75 => 64 << 10,
        70..80 => 96 << 10,
        80 | 87 => 163 << 10,
        90..=110 => 227 << 10,
        _ => 99 << 10,
    };
    target.registers = 255;
    target.max_buffers = MAX_BUFFERS;
    target.f64 = true;
    target.fused_fma = true;
    target.exact_division = true;
    target.branching_division = true;
    target.subnormals = true;
    target.steady_f32 = true;
    target.byte_access = true;
    target.half_access = true;
    target.f16_conversion = true;
    target.bf16_conversion = sm >= 80;
    target.atomics64 = true;
    target.workgroup_atomics64 = true;
    target.f32_atomic_add = true;
    target.f64_atomic_add = true;
    target.matrix_units = matrix_units(sm);
    target.fast_tf32 = matches!(sm, 80 | 90 | 100);
    target.async_copies = sm >= 80;
    target.shared_products = sm == 90;
    target.pipelines = sm == 90;
    target
}

/// The shapes of `mma.sync`. Only the data centres' GPUs have one for f64 that beats their plain multiply-adds.
fn matrix_units(sm: u32) -> Vec<MatrixUnit> {
    let shapes = [
        (Factor::F16, [16, 8, 8], (75..80).contains(&sm)),
        (Factor::F16, [16, 8, 16], sm >= 80),
        (Factor::Bf16, [16, 8, 16], sm >= 80),
        (Factor::Tf32, [16, 8, 8], sm >= 80),
        (Factor::F64, [8, 8, 4], sm == 80),
        (Factor::F64, [16, 8, 4], matches!(sm, 90 | 100)),
    ];
    let present = shapes.into_iter().filter(|&(.., is_present)| is_present);
    present.map(|(factor, shape, _)| MatrixUnit { factor, shape, lanes: 32, holding: Holding::Nvidia }).collect()
}

/// The `.version` and `.target` of the PTX for a GPU. A driver refuses a version newer than itself, and compiles an
/// older target for the GPU at hand, so a generation that adds nothing we use takes its predecessor's.
pub(crate) fn ptx_dialect(sm: u32) -> Option<(&'static str, u32)> {
    match sm {
        ..OLDEST_SM => None,
        OLDEST_SM..70 => Some(("6.2", 60)),
        70..75 => Some(("6.2", 70)),
        75..80 => Some(("6.5", 75)),
        80..90 => Some(("7.0", 80)),
        90.. => Some(("7.8", 90)),
    }
}

/// How many workgroups of a size fit a multiprocessor's threads. The compiler ignores a request for more.
pub(crate) fn max_resident_groups(sm: u32, workgroup_size: u32) -> u32 {
    let (warps, groups) = match sm {
        75 => (32, 16),
        ..=80 | 90..110 => (64, 32),
        _ => (48, 16),
    };
    (warps / workgroup_size.div_ceil(32)).min(groups)
}
