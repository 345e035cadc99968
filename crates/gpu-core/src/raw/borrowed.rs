//! Tensors over memory that another library owns.

use std::any::Any;
use std::sync::Arc;

use super::{Dims, RawTensor, require_device_has};
use crate::runtime::{Block, Buffer, Runtime};
use crate::{DType, Error, ErrorKind, Result, refuse, require};

/// Where a borrowed tensor's elements lie.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    dtype: DType,
    shape: Dims,
    strides: Dims,
    offset: usize,
    bytes: usize,
}

impl Placement {
    /// The first element is `skipped` bytes past the memory's start. Strides count elements; none means row-major.
    pub fn new(dtype: DType, shape: &[usize], strides: Option<&[usize]>, skipped: usize) -> Result<Self> {
        let shape = Dims::shape(shape)?;
        let strides = match strides {
            Some(given) if given.len() != shape.len() => {
                refuse!("the strides {given:?} do not fit the shape {shape:?}")
            }
            // Other libraries leave any number as the stride of a dim that has nothing to step to.
            Some(given) => {
                given.iter().zip(&*shape).map(|(&stride, &size)| if size == 1 { 1 } else { stride }).collect()
            }
            None => shape.contiguous_strides(),
        };
        let size = dtype.size();
        require!(skipped.is_multiple_of(size), "the memory is not aligned to the {size} bytes of {dtype}");
        if shape.contains(&0) {
            return Ok(Self { dtype, shape, strides: shape.contiguous_strides(), offset: 0, bytes: 0 });
        }
        let offset = skipped / size;
        let step = |end: usize, (&length, &stride): (&usize, &usize)| end.checked_add(stride.checked_mul(length - 1)?);
        let last = shape.iter().zip(&*strides).try_fold(offset, step);
        match last.and_then(|last| last.checked_add(1)?.checked_mul(size)) {
            Some(bytes) => Ok(Self { dtype, shape, strides, offset, bytes }),
            None => refuse!("the shape {shape:?} with the strides {strides:?} reaches past any memory"),
        }
    }

    /// The bytes from the memory's start to the end of the last element.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl RawTensor {
    /// A tensor over memory that `owner` keeps alive. When its last view and recording are gone, the device is waited
    /// for, and then `memory` and `owner` are dropped.
    ///
    /// # Safety
    /// `M` is the `Memory` of the runtime's driver. It starts at a multiple of 16, and has the placement's bytes:
    /// rounded up to 4, unless the device has byte and half access. If another buffer may reach the same memory,
    /// the caller [tells where it is](Self::share_at).
    pub unsafe fn borrowed<M: Send + Sync + 'static>(
        runtime: &Arc<Runtime>,
        memory: M,
        placement: Placement,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Result<Self> {
        let Placement { dtype, shape, strides, offset, bytes } = placement;
        let block = Arc::new(Block::borrowed(runtime, Box::new(memory), bytes, owner));
        require_device_has(runtime, dtype)?;
        let limit = runtime.info().max_allocation;
        if bytes as u64 > limit {
            let message = format!("a tensor of {bytes} bytes is past the limit of {limit} on {}", runtime.info().name);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(Self::of_buffer(Arc::new(Buffer { block, bytes, runtime: runtime.clone() }), dtype, shape, strides, offset))
    }
}
