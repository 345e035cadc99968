//! Describing matrices to the bulk copy engine. That takes their address, so it waits until the driver is handed the launch.

use gpu_core::Result;
use gpu_core::internal::Binding;
use gpu_ir::code::BoxMap;

use crate::context::{Context, Memory};
use crate::status::fetch;
use crate::sys::{self, CUtensorMap, CUtensorMapDataType as Element};

pub(crate) fn encode(
    map: &BoxMap,
    context: &Context,
    buffers: &[Binding<'_, Memory>],
    arguments: &[u64],
) -> Result<CUtensorMap> {
    let element = match (map.rounds, map.element_bytes) {
        (true, _) => Element::CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
        (_, 2) => Element::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        _ => Element::CU_TENSOR_MAP_DATA_TYPE_UINT32,
    };
    let bytes = |position: u32| arguments[position as usize] * u64::from(map.element_bytes);
    let start = buffers[map.buffer as usize].memory.handle() + bytes(map.start);
    let (sizes, strides) = (map.sizes.map(|position| arguments[position as usize]), map.strides.map(bytes));
    let (box_sizes, steps) = ([128 / map.element_bytes, map.lines, 1], [1; 3]);
    let _entered = context.enter()?;
    // SAFETY: each array has the length that a rank of 3 needs, and the driver writes the map.
    unsafe {
        fetch("describe a matrix to the copy engine", |encoded| {
            sys::cuTensorMapEncodeTiled(
                encoded,
                element,
                3,
                std::ptr::without_provenance_mut(start as usize),
                sizes.as_ptr(),
                strides.as_ptr(),
                box_sizes.as_ptr(),
                steps.as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        })
    }
}
