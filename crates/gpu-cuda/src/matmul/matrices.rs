//! A batch of matrices in global memory, in the form that the copy instructions need.

use gpu_core::Result;
use gpu_core::internal::RawTensor;

use super::parameters::Map;
use super::variant::{Arithmetic, LINE, Major};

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
        let are_aligned = self.strides().into_iter().all(|bytes| bytes > 0 && bytes.is_multiple_of(16));
        self.lines.strides()[2] == 1 && are_aligned && self.offset().is_multiple_of(16)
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

    /// The bytes into their buffer, which starts at a multiple of 16.
    pub fn offset(&self) -> u64 {
        self.lines.byte_offset() as u64
    }

    /// The bytes from line to line and from batch to batch. Where there is only one, any multiple of 16 will do.
    pub fn strides(&self) -> [u64; 2] {
        [1, 0].map(|dim| match self.lines.shape()[dim] {
            1 => 16,
            _ => (self.lines.strides()[dim] * self.lines.dtype().size()) as u64,
        })
    }

    /// Of aligned matrices in the launch's buffer at this position.
    pub fn map(&self, buffer: usize, box_lines: u32, read_for: Option<Arithmetic>) -> Map {
        Map {
            buffer: buffer as u64,
            offset: self.offset(),
            element_bytes: self.lines.dtype().size() as u64,
            rounds: matches!(read_for, Some(Arithmetic::Tf32)),
            box_lines: box_lines.into(),
            sizes: [2, 1, 0].map(|dim| self.lines.shape()[dim] as u64),
            strides: self.strides(),
        }
    }
}
