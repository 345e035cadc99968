//! What a device can do.

use crate::code::MatrixUnit;

/// The limits and features of a device, as far as kernels care. A kernel that is past a limit, or uses a feature that
/// is missing here, is refused by name. All else works on every device, 64-bit integers and float atomics included:
/// the builder rewrites it in terms of what the device has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// The subgroup width that kernels run at: a power of two from 4 to 64, or 1 for a device without subgroup
    /// shuffles and ballots, or whose width cannot be fixed.
    pub subgroup_size: u32,
    /// The most invocations in a workgroup: at least 128.
    pub max_workgroup_size: u32,
    /// Bytes of workgroup memory: at least 16 KiB.
    pub workgroup_memory: u32,
    /// The 32-bit registers that an invocation can use without spilling: at least 48, and 64 where that is unknown.
    #[doc(hidden)]
    pub registers: u32,
    /// One core runs a workgroup, an instruction at a time across all its invocations. No other workgroup hides what
    /// each load, branch and shuffle costs to start, so workgroups should be large and do much between exchanges.
    #[doc(hidden)]
    pub lockstep: bool,
    /// The most buffers of one kernel.
    pub max_buffers: u32,
    /// Arithmetic in f64.
    pub f64: bool,
    /// `fma` rounds once.
    #[doc(hidden)]
    pub fused_fma: bool,
    /// Float division and square root are correctly rounded. Otherwise they are within Vulkan's bounds.
    #[doc(hidden)]
    pub exact_division: bool,
    /// Division has a branch, past which a compiler cannot interleave the work on several elements.
    #[doc(hidden)]
    pub branching_division: bool,
    /// Its rounding to whole numbers may lose the sign of a zero, and take halves away from zero.
    #[doc(hidden)]
    pub loose_rounding: bool,
    /// Subnormal floats are kept. Otherwise they may flush to zero.
    pub subnormals: bool,
    /// Which NaN or zero an operation in f32 gives does not depend on the code around it.
    #[doc(hidden)]
    pub steady_f32: bool,
    /// Loads and stores of single bytes.
    #[doc(hidden)]
    pub byte_access: bool,
    /// Loads and stores of 16 bits.
    #[doc(hidden)]
    pub half_access: bool,
    /// Exact conversion between f32 and f16, subnormal f16 values and overflow to infinity included.
    #[doc(hidden)]
    pub f16_conversion: bool,
    /// Exact conversion from f32 to bf16.
    #[doc(hidden)]
    pub bf16_conversion: bool,
    /// Subgroup reductions and scans as instructions.
    #[doc(hidden)]
    pub subgroup_arithmetic: bool,
    /// Atomics on 64-bit integers in buffers.
    pub atomics64: bool,
    /// Atomics on 64-bit integers in workgroup memory.
    pub workgroup_atomics64: bool,
    /// Atomic addition of f32 in buffers.
    #[doc(hidden)]
    pub f32_atomic_add: bool,
    /// Atomic addition of f64 in buffers.
    #[doc(hidden)]
    pub f64_atomic_add: bool,
    /// Its tensor cores: at most one unit for each type, and only those that beat plain multiply-adds.
    #[doc(hidden)]
    pub matrix_units: Vec<MatrixUnit>,
    /// Three products of TF32 take less time than one of f32.
    #[doc(hidden)]
    pub fast_tf32: bool,
    /// Copies from a buffer to workgroup memory that pass through no register.
    #[doc(hidden)]
    pub async_copies: bool,
    /// Four subgroups can multiply by one right factor of 16 bits, where it lies in workgroup memory.
    #[doc(hidden)]
    pub shared_products: bool,
    /// It has all of [`pipeline`](crate::pipeline).
    #[doc(hidden)]
    pub pipelines: bool,
}

impl Target {
    /// The least that a device offers: Vulkan's guaranteed limits and no optional feature. Start from it and switch
    /// on what a device has.
    #[doc(hidden)]
    pub const MINIMAL: Self = Self {
        subgroup_size: 1,
        max_workgroup_size: 128,
        workgroup_memory: 16 << 10,
        registers: 64,
        lockstep: false,
        max_buffers: 30,
        f64: false,
        fused_fma: false,
        exact_division: false,
        branching_division: false,
        loose_rounding: false,
        subnormals: false,
        steady_f32: false,
        byte_access: false,
        half_access: false,
        f16_conversion: false,
        bf16_conversion: false,
        subgroup_arithmetic: false,
        atomics64: false,
        workgroup_atomics64: false,
        f32_atomic_add: false,
        f64_atomic_add: false,
        matrix_units: Vec::new(),
        fast_tf32: false,
        async_copies: false,
        shared_products: false,
        pipelines: false,
    };

    /// Whether kernels must hold as little as they can, lest they spill.
    #[doc(hidden)]
    pub fn has_few_registers(&self) -> bool {
        self.registers <= Self::MINIMAL.registers
    }
}
