//! Filling, copying and converting.

use std::sync::Arc;

use super::RawTensor;
use crate::internal::Any;
use crate::map::{map_one, map_raw_into};
use crate::runtime::{Runtime, forbid};
use crate::{DType, Result};

/// The host memory through which a tensor passes to another device.
const PASSAGE_BYTES: usize = 32 << 20;

impl RawTensor {
    /// A contiguous tensor with one number everywhere.
    pub fn full(runtime: &Arc<Runtime>, dtype: DType, shape: &[usize], value: Any) -> Result<Self> {
        let tensor = Self::uninitialized(runtime, dtype, shape)?;
        tensor.fill(value)?;
        Ok(tensor)
    }

    /// A contiguous tensor of zeros.
    pub fn zeros(runtime: &Arc<Runtime>, dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::full(runtime, dtype, shape, Any::number(dtype.register(), 0))
    }

    /// Sets every element to a number.
    pub fn fill(&self, value: Any) -> Result<()> {
        map_raw_into(&[self], &[], |_| vec![value])
    }

    /// The same elements in a new, contiguous buffer.
    pub fn copy(&self) -> Result<Self> {
        self.cast(self.dtype)
    }

    /// A contiguous copy on any device.
    pub fn copy_to(&self, runtime: &Arc<Runtime>) -> Result<Self> {
        if Arc::ptr_eq(self.runtime(), runtime) {
            return self.copy();
        }
        forbid("a copy to another device")?;
        let (copy, source) = (Self::uninitialized(runtime, self.dtype, &self.shape)?, self.detach().contiguous()?);
        let (start, bytes) = (source.byte_offset(), copy.buffer.bytes);
        let mut passage = vec![0; bytes.min(PASSAGE_BYTES)];
        // An empty tensor is read too, which waits and reports a bad index.
        for done in (0..bytes.max(1)).step_by(PASSAGE_BYTES) {
            let part = &mut passage[..PASSAGE_BYTES.min(bytes - done)];
            source.buffer.read(start + done, part)?;
            copy.buffer.write(done, part)?;
        }
        let home = self.runtime().clone();
        Ok(self.linear_op("to_device", copy, move |grad| grad.copy_to(&home)))
    }

    /// This tensor if it is contiguous, and otherwise a copy.
    pub fn contiguous(&self) -> Result<Self> {
        if self.is_contiguous() { Ok(self.clone()) } else { self.copy() }
    }

    /// A contiguous copy in another element type, converted as Rust's `as` does.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        map_one(&[self], dtype, |x| x[0])
    }

    /// This tensor if it has that element type, and otherwise a [`cast`](Self::cast).
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if self.dtype == dtype { Ok(self.clone()) } else { self.cast(dtype) }
    }

    /// Overwrites the elements with those of `source`, broadcast and converted.
    pub fn copy_from(&self, source: &Self) -> Result<()> {
        map_raw_into(&[self], &[source], <[Any]>::to_vec)
    }
}
