//! Which of a device's cooperative matrices serve as its matrix units.

use std::ffi::{CStr, c_void};

use ash::vk;
use gpu_ir::code::{Factor, Holding, MatrixUnit};

pub const BFLOAT16_EXTENSION: &CStr = c"VK_KHR_shader_bfloat16";
const BFLOAT16_ENUMERATOR: i32 = 1_000_141_000;

/// `VkPhysicalDeviceShaderBfloat16FeaturesKHR`, which is newer than ash.
#[repr(C)]
pub struct Bfloat16Features {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    pub ty: vk::Bool32,
    dot_product: vk::Bool32,
    pub cooperative_matrix: vk::Bool32,
}

// SAFETY: it has the layout of that structure, which extends this one.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Bfloat16Features {}
// SAFETY: as above.
unsafe impl vk::ExtendsDeviceCreateInfo for Bfloat16Features {}

impl Bfloat16Features {
    pub fn new(matrices: bool) -> Self {
        let (s_type, wanted) = (vk::StructureType::from_raw(BFLOAT16_ENUMERATOR), matrices.into());
        Self { s_type, p_next: std::ptr::null_mut(), ty: wanted, dot_product: vk::FALSE, cooperative_matrix: wanted }
    }
}

impl Default for Bfloat16Features {
    fn default() -> Self {
        Self::new(false)
    }
}

/// The largest shape with `f32` sums, of those whose sides are 8 or 16.
pub fn best_unit(kinds: &[vk::CooperativeMatrixPropertiesKHR<'_>], factor: Factor, lanes: u32) -> Option<MatrixUnit> {
    use vk::ComponentTypeKHR as Component;
    let ty = if factor == Factor::Bf16 { Component::from_raw(BFLOAT16_ENUMERATOR) } else { Component::FLOAT16 };
    let usable = kinds.iter().filter(|kind| {
        [kind.a_type, kind.b_type, kind.c_type, kind.result_type] == [ty, ty, Component::FLOAT32, Component::FLOAT32]
            && kind.scope == vk::ScopeKHR::SUBGROUP
            && kind.saturating_accumulation == vk::FALSE
    });
    let shapes = usable.map(|kind| [kind.m_size, kind.n_size, kind.k_size]);
    let shapes = shapes.filter(|shape| shape.iter().all(|side| [8, 16].contains(side)));
    let shape = shapes.max_by_key(|shape| shape.iter().product::<u32>())?;
    Some(MatrixUnit { factor, shape, lanes, holding: Holding::Opaque })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_shape_is_taken_square_or_not() {
        use vk::ComponentTypeKHR as Component;
        let kind = |[m, n, k]: [u32; 3], factor, sums| {
            let sized = vk::CooperativeMatrixPropertiesKHR::default().m_size(m).n_size(n).k_size(k);
            sized.a_type(factor).b_type(factor).c_type(sums).result_type(sums).scope(vk::ScopeKHR::SUBGROUP)
        };
        let kinds = [
            kind([16, 16, 16], Component::FLOAT16, Component::FLOAT16),
            kind([8, 16, 16], Component::FLOAT16, Component::FLOAT32),
            kind([8, 8, 16], Component::FLOAT16, Component::FLOAT32),
            kind([32, 32, 16], Component::FLOAT16, Component::FLOAT32),
            kind([8, 8, 16], Component::from_raw(BFLOAT16_ENUMERATOR), Component::FLOAT32),
        ];
        let shape = |kinds, factor| best_unit(kinds, factor, 16).map(|unit| unit.shape);
        assert_eq!(shape(&kinds, Factor::F16), Some([8, 16, 16]));
        assert_eq!(shape(&kinds, Factor::Bf16), Some([8, 8, 16]));
        assert_eq!(shape(&kinds[..4], Factor::Bf16), None);
    }
}
