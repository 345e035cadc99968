//! The tensor that ops work on, whose backend and element type are values, so that each op is compiled once.

mod borrowed;
mod copy;
mod create;
mod dims;
mod tracking;
mod view;

use std::fmt;
use std::sync::Arc;

pub use self::borrowed::Placement;
pub use self::dims::{Dims, MAX_RANK, broadcast_shapes, resolve_dim};
use crate::autodiff::Origin;
use crate::runtime::{Buffer, Runtime, is_recording, typed, unrecorded};
use crate::{DType, Element, Error, ErrorKind, Result, require};

/// A shared buffer, an element type, a shape, strides and an offset. Every element lies within the buffer.
#[derive(Clone)]
pub struct RawTensor {
    buffer: Arc<Buffer>,
    dtype: DType,
    shape: Dims,
    strides: Dims,
    offset: usize,
    origin: Option<Origin>,
    /// Whether a user took it out of another tensor, so that a write to it is meant for that one.
    is_part: bool,
}

impl RawTensor {
    /// A contiguous tensor with unspecified contents, all of which its op must write.
    pub fn uninitialized(runtime: &Arc<Runtime>, dtype: DType, shape: &[usize]) -> Result<Self> {
        require_device_has(runtime, dtype)?;
        let shape = Dims::shape(shape)?;
        let buffer = Buffer::new(runtime, shape.iter().product::<usize>() * dtype.size())?;
        Ok(Self::of_buffer(Arc::new(buffer), dtype, shape, shape.contiguous_strides(), 0))
    }

    /// Every element must lie within the buffer.
    #[inline]
    pub(crate) fn of_buffer(buffer: Arc<Buffer>, dtype: DType, shape: Dims, strides: Dims, offset: usize) -> Self {
        Self { buffer, dtype, shape, strides, offset, origin: None, is_part: false }
    }

    /// [`uninitialized`](Self::uninitialized), on this tensor's device.
    pub fn new_uninitialized(&self, dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::uninitialized(self.runtime(), dtype, shape)
    }

    /// A tensor of elements in row-major order and the host's byte order. Any byte but 0 is a true `bool`.
    pub fn from_bytes(runtime: &Arc<Runtime>, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        let needed = Dims::shape(shape)?.iter().product::<usize>() * dtype.size();
        require!(bytes.len() == needed, "{dtype} of shape {shape:?} takes {needed} bytes, not {}", bytes.len());
        if is_recording() {
            // Each replay starts from the same contents, whatever the last one made of them.
            return unrecorded(|| Self::from_bytes(runtime, dtype, shape, bytes))?.copy();
        }
        let tensor = Self::uninitialized(runtime, dtype, shape)?;
        if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            tensor.buffer.write(0, &bytes.iter().map(|&byte| byte.min(1)).collect::<Vec<_>>())?;
        } else {
            tensor.buffer.write(0, bytes)?;
        }
        Ok(tensor)
    }

    /// A tensor of elements in row-major order.
    pub fn from_slice<T: Element>(runtime: &Arc<Runtime>, shape: &[usize], data: &[T]) -> Result<Self> {
        let needed: usize = Dims::shape(shape)?.iter().product();
        require!(data.len() == needed, "the shape {shape:?} takes {needed} elements, not {}", data.len());
        Self::from_bytes(runtime, T::DTYPE, shape, bytemuck::cast_slice(data))
    }

    /// Overwrites the elements with others of their type, in row-major order.
    pub fn copy_from_slice<T: Element>(&self, data: &[T]) -> Result<()> {
        self.require_dtype(T::DTYPE)?;
        self.require_untracked()?;
        if self.is_contiguous() && self.len() == data.len() && !is_recording() {
            return self.buffer.write(self.byte_offset(), bytemuck::cast_slice(data));
        }
        self.copy_from(&Self::from_slice(self.runtime(), &self.shape, data)?)
    }

    /// Waits, and gives the elements' bytes in row-major order.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.read()
    }

    /// Waits, and gives the elements in row-major order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.require_dtype(T::DTYPE)?;
        self.read().map(T::from_stored)
    }

    fn read<P: bytemuck::Pod>(&self) -> Result<Vec<P>> {
        let source = self.detach().contiguous()?;
        let bytes = self.len() * self.dtype.size();
        let mut host = bytemuck::try_zeroed_vec(bytes / size_of::<P>())
            .map_err(|()| Error::new(ErrorKind::OutOfMemory, format!("the host has no room for {bytes} bytes")))?;
        source.buffer.read(source.byte_offset(), bytemuck::cast_slice_mut(&mut host))?;
        Ok(host)
    }

    /// Refuses any other element type.
    pub fn require_dtype(&self, dtype: DType) -> Result<()> {
        require!(self.dtype == dtype, "the tensor holds {}, not {dtype}; convert it with `cast`", self.dtype);
        Ok(())
    }

    /// Refuses any other device. A launch checks this too, but an op may have nothing to launch.
    pub fn require_on(&self, runtime: &Runtime) -> Result<()> {
        let is_there = std::ptr::eq(&**self.runtime(), runtime);
        require!(is_there, "the tensors are on different devices; move one with `to_device`");
        Ok(())
    }

    /// The device.
    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.buffer.runtime
    }

    /// For the device's driver: its allocation, in which the first element is at [`offset`](Self::offset).
    pub fn memory<M: 'static>(&self) -> &M {
        typed(&*self.buffer.block.memory)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dim.
    pub fn shape(&self) -> &Dims {
        &self.shape
    }

    /// The step between neighbours in each dim, in elements.
    pub fn strides(&self) -> &Dims {
        &self.strides
    }

    /// The position of the first element in the buffer.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The same in bytes.
    pub fn byte_offset(&self) -> usize {
        self.offset * self.dtype.size()
    }

    /// The number of dims.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// A dim of this tensor counted from the start, from one that counts from the end if negative.
    pub fn dim(&self, dim: isize) -> Result<usize> {
        resolve_dim(dim, self.rank())
    }

    /// Whether the elements lie side by side in row-major order.
    pub fn is_contiguous(&self) -> bool {
        let mut outward = self.shape.iter().zip(&*self.strides).rev();
        let whole = outward.try_fold(1, |inner, (&size, &stride)| (size == 1 || stride == inner).then(|| inner * size));
        whole.is_some() || self.is_empty()
    }

    /// The most elements, up to 16 bytes, of a vector access that is aligned at the first element and at any
    /// multiple of each of `steps` from it.
    pub fn vector_width(&self, steps: &[usize]) -> u32 {
        let all = steps.iter().fold(self.offset | (16 / self.dtype.size()), |all, step| all | step);
        1 << all.trailing_zeros()
    }

    /// The same for all views of one buffer, and for no other buffer while this one lives.
    pub fn buffer_id(&self) -> usize {
        Arc::as_ptr(&self.buffer).addr()
    }

    /// Refuses a destination in which several elements may share one place, as those of an expanded view or of another
    /// library's sliding windows do. Each dim must step past all that the dims with shorter steps reach.
    pub fn require_writable(&self) -> Result<()> {
        let dims = || self.shape.iter().zip(&*self.strides).filter(|&(&size, _)| size > 1).enumerate();
        let is_nested = dims().all(|(dim, (_, &stride))| {
            let inner = dims().filter(|&(other, (_, &step))| other != dim && step <= stride);
            stride > inner.map(|(_, (size, step))| (size - 1) * step).sum()
        });
        require!(
            is_nested || self.is_empty(),
            "the destination overlaps itself: it is an expanded view, or its strides {:?} interleave",
            self.strides
        );
        Ok(())
    }

    /// The elements from the first to the last, with the gaps between them.
    pub fn span(&self) -> usize {
        let mut dims = self.shape.iter().zip(&*self.strides);
        dims.try_fold(1, |span, (size, stride)| Some(span + size.checked_sub(1)? * stride)).unwrap_or(0)
    }

    pub(crate) fn buffer(&self) -> &Buffer {
        &self.buffer
    }
}

impl fmt::Debug for RawTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{:?} on {})", self.dtype, self.shape, self.runtime().info().name)
    }
}

fn require_device_has(runtime: &Runtime, dtype: DType) -> Result<()> {
    if dtype == DType::F64 && !runtime.target().f64 {
        return Err(Error::new(ErrorKind::Unsupported, format!("{} has no f64", runtime.info().name)));
    }
    Ok(())
}

/// The element type that operands share. A mix is refused, and so is a mix of devices.
pub fn common_dtype(first: &RawTensor, others: &[&RawTensor]) -> Result<DType> {
    for other in others {
        let (a, b) = (first.dtype, other.dtype);
        require!(a == b, "the operands are {a} and {b}; convert one with `cast`");
        other.require_on(first.runtime())?;
    }
    Ok(first.dtype)
}
