//! The optional features of a logical device.

/// The optional features that a Vulkan device was created with, of those that this library can use. The default is
/// none. What a device lacks is emulated, except for `f64`, which is then refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Features {
    /// `shaderFloat64`.
    pub shader_float64: bool,
    /// `shaderFloat16`.
    pub shader_float16: bool,
    /// `storageBuffer16BitAccess`.
    pub storage_buffer_16bit_access: bool,
    /// `storageBuffer8BitAccess`.
    pub storage_buffer_8bit_access: bool,
    /// `shaderBufferInt64Atomics`.
    pub shader_buffer_int64_atomics: bool,
    /// `shaderSharedInt64Atomics`.
    pub shader_shared_int64_atomics: bool,
    /// `shaderSubgroupExtendedTypes`.
    pub shader_subgroup_extended_types: bool,
    /// `VK_EXT_subgroup_size_control` or Vulkan 1.3, with `subgroupSizeControl` and `computeFullSubgroups`. Without it
    /// kernels use no subgroup operations, which slows reductions, scans and sorts.
    pub subgroup_size_control: bool,
    /// `VK_EXT_shader_atomic_float`, with `shaderBufferFloat32AtomicAdd`.
    pub shader_buffer_float32_atomic_add: bool,
    /// The same, with `shaderBufferFloat64AtomicAdd`.
    pub shader_buffer_float64_atomic_add: bool,
    /// `VK_KHR_cooperative_matrix`, with `cooperativeMatrix`, `vulkanMemoryModel` and `vulkanMemoryModelDeviceScope`.
    pub cooperative_matrix: bool,
    /// `VK_KHR_shader_bfloat16`, with `shaderBFloat16Type` and `shaderBFloat16CooperativeMatrix`.
    pub shader_bfloat16_cooperative_matrix: bool,
}
