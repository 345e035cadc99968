//! The numbers of a text file, on their way into an array.

use gpu_core::{DType, Result};

use crate::number::Number;
use crate::{Array, memory};

/// A growing list of i64, which turn into f64 when a real joins them.
#[derive(Default)]
pub(crate) struct Numbers {
    bytes: Vec<u8>,
    reals: bool,
}

impl Numbers {
    pub(crate) fn reals() -> Self {
        Self { bytes: Vec::new(), reals: true }
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len() / 8
    }

    pub(crate) fn push(&mut self, number: Number) -> Result<()> {
        if !self.reals && matches!(number, Number::Real(_)) {
            self.reals = true;
            for bytes in self.bytes.as_chunks_mut().0 {
                *bytes = (i64::from_le_bytes(*bytes) as f64).to_le_bytes();
            }
        }
        memory::reserve(&mut self.bytes, 8)?;
        self.bytes.extend_from_slice(&if self.reals { number.cast(DType::F64) } else { number.cast(DType::I64) });
        Ok(())
    }

    pub(crate) fn remove_first(&mut self, count: usize) {
        self.bytes.drain(..8 * count);
    }

    pub(crate) fn into_array(mut self, shape: &[usize]) -> Result<Array> {
        self.bytes.shrink_to_fit();
        Array::from_bytes(if self.reals { DType::F64 } else { DType::I64 }, shape, self.bytes)
    }

    pub(crate) fn into_vector(self) -> Result<Array> {
        let length = self.len();
        self.into_array(&[length])
    }
}
