//! A batch of matrices in global memory, in the form that the copy instructions need.

use gpu_core::Result;
use gpu_core::internal::RawTensor;

use super::variant::{Arithmetic, LINE, Major};
use crate::context::Context;
use crate::interop::address_of;
use crate::status::fetch;
use crate::sys::{self, CUtensorMap, CUtensorMapDataType as Element};

/// `[batch, lines, elements]`, each line contiguous. A batch that repeats one matrix is cut to that one.
pub(super) struct Matrices {
    pub lines: RawTensor,
    pub major: Major,
}

impl Matrices {
    /// Views `[batch, side, k]` along whichever way is contiguous. Without `turns`, that must be K.
    pub fn new(tensor: &RawTensor, turns: bool) -> Result<Self> {
        let tensor = if tensor.strides()[0] == 0 { tensor.slice(0, 0, 1, 1)? } else { tensor.clone() };
        Ok(if turns && tensor.strides()[1] < tensor.strides()[2] {
            Self { lines: tensor.reorder(&[0, 2, 1]), major: Major::Side }
        } else {
            Self { lines: tensor, major: Major::K }
        })
    }

    /// A contiguous `[batch, m, n]`.
    pub fn output(tensor: &RawTensor) -> Self {
        Self { lines: tensor.clone(), major: Major::Side }
    }

    /// Whether every line is contiguous and starts at a multiple of 16 bytes.
    pub fn is_aligned(&self) -> bool {
        let starts = self.strides().into_iter().chain([self.address()]);
        self.lines.strides()[2] == 1 && starts.into_iter().all(|bytes| bytes > 0 && bytes.is_multiple_of(16))
    }

    /// Whether the lines are a multiple of 32 bytes apart. Others take almost twice as long to read.
    pub fn has_whole_sectors(&self) -> bool {
        self.strides()[0].is_multiple_of(32)
    }

    /// These matrices, or a copy that [is aligned](Self::is_aligned).
    pub fn aligned(self) -> Result<Self> {
        if self.is_aligned() {
            return Ok(self);
        }
        let (shape, dtype) = (self.lines.shape(), self.lines.dtype());
        let padded = [shape[0], shape[1], shape[2].next_multiple_of(LINE as usize / dtype.size())];
        let lines = self.lines.new_uninitialized(dtype, &padded)?.slice(2, 0, shape[2], 1)?;
        lines.copy_from(&self.lines)?;
        Ok(Self { lines, ..self })
    }

    pub fn batches(&self) -> usize {
        self.lines.shape()[0]
    }

    pub fn address(&self) -> u64 {
        address_of(&self.lines)
    }

    /// The bytes from line to line and from batch to batch. Where there is only one, any multiple of 16 will do.
    pub fn strides(&self) -> [u64; 2] {
        [1, 0].map(|dim| match self.lines.shape()[dim] {
            1 => 16,
            _ => (self.lines.strides()[dim] * self.lines.dtype().size()) as u64,
        })
    }

    /// Describes aligned matrices to the bulk copy engine, which moves boxes of 128 bytes by `box_lines`, swizzled.
    /// It reads zeros past the edges and writes nothing there. For TF32, it rounds what it reads.
    pub fn tensor_map(&self, context: &Context, box_lines: u32, read_for: Option<Arithmetic>) -> Result<CUtensorMap> {
        let size = self.lines.dtype().size() as u32;
        let element = match (read_for, size) {
            (Some(Arithmetic::Tf32), _) => Element::CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
            (_, 2) => Element::CU_TENSOR_MAP_DATA_TYPE_UINT16,
            _ => Element::CU_TENSOR_MAP_DATA_TYPE_UINT32,
        };
        let (sizes, strides) = ([2, 1, 0].map(|dim| self.lines.shape()[dim] as u64), self.strides());
        let (box_sizes, steps) = ([LINE / size, box_lines, 1], [1; 3]);
        let _entered = context.enter()?;
        // SAFETY: each array has the length that a rank of 3 needs, and the driver writes the map.
        unsafe {
            fetch("describe a matrix to the copy engine", |map| {
                sys::cuTensorMapEncodeTiled(
                    map,
                    element,
                    3,
                    std::ptr::without_provenance_mut(self.address() as usize),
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
}
