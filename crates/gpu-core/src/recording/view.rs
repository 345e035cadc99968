//! Tensors as a recording remembers them, which keeps no memory alive.

use std::sync::Arc;

use crate::DType;
use crate::launch::Walk;
use crate::raw::{Dims, RawTensor};
use crate::runtime::{Buffer, position_of};

#[derive(Clone, PartialEq)]
pub(crate) struct View {
    /// A position among the recording's blocks.
    pub block: usize,
    pub dtype: DType,
    pub shape: Dims,
    pub strides: Dims,
    pub offset: usize,
}

impl View {
    /// Of a tensor that the recording in progress has used.
    pub fn of(tensor: &RawTensor) -> Option<Self> {
        let (block, dtype, offset) = (position_of(&tensor.buffer().block)?, tensor.dtype(), tensor.offset());
        Some(Self { block, dtype, shape: *tensor.shape(), strides: *tensor.strides(), offset })
    }

    /// The same, broadcast. Two such views of one shape are equal if their elements are.
    pub fn expanded(tensor: &RawTensor, shape: &Dims) -> Option<Self> {
        let strides = tensor.expanded_strides(shape).ok()?;
        let strides = shape.iter().zip(&*strides).map(|(&size, &stride)| if size == 1 { 0 } else { stride }).collect();
        Some(Self { shape: *shape, strides, ..Self::of(tensor)? })
    }

    pub fn over(&self, buffer: &Arc<Buffer>) -> RawTensor {
        RawTensor::of_buffer(buffer.clone(), self.dtype, self.shape, self.strides, self.offset)
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_contiguous(&self) -> bool {
        let mut dims = self.shape.iter().zip(self.strides.iter().zip(self.shape.contiguous_strides().to_vec()));
        dims.all(|(&size, (&stride, dense))| size == 1 || stride == dense)
    }

    /// Whether both have the same elements in the same order.
    pub fn is_aligned_with(&self, other: &Self) -> bool {
        let extent = |view: &Self| view.is_contiguous().then(|| (view.block, view.dtype, view.offset, view.len()));
        self == other || extent(self).is_some_and(|own| Some(own) == extent(other))
    }

    /// For views that go element by element with this one: the views that go so with `other`, which is a part of this
    /// one in any order and with any repeats. There are none where strides cannot say that.
    pub fn follow<'a>(&'a self, other: &Self, views: impl Iterator<Item = &'a Self> + Clone) -> Option<Vec<Self>> {
        if self == other {
            return Some(views.cloned().collect());
        }
        if self.dtype != other.dtype || !self.is_contiguous() {
            return None;
        }
        let walk = Walk::new(&self.shape, views.clone().map(|view| &*view.strides));
        let (sizes, weights) = (walk.shape(), walk.shape().iter().copied().collect::<Dims>().contiguous_strides());
        let coordinates = |distance: usize| -> Dims {
            let within = |dim: usize| if dim == 0 { distance } else { distance % weights[dim - 1] };
            (0..sizes.len()).map(|dim| within(dim) / weights[dim]).collect()
        };
        let start = coordinates(other.offset.checked_sub(self.offset)?);
        let steps: Vec<_> = other.strides.iter().map(|&stride| coordinates(stride)).collect();
        let last = |dim: usize| {
            start[dim] + steps.iter().zip(&*other.shape).map(|(step, size)| step[dim] * (size - 1)).sum::<usize>()
        };
        // No coordinate may carry into the next.
        if (0..sizes.len()).any(|dim| last(dim) >= sizes[dim]) {
            return None;
        }
        let moved = views.enumerate().map(|(operand, view)| {
            let distance = |at: &Dims| at.iter().zip(walk.strides(operand)).map(|(at, stride)| at * stride).sum();
            let (strides, skipped): (_, usize) = (steps.iter().map(distance).collect(), distance(&start));
            Self { shape: other.shape, strides, offset: view.offset + skipped, ..*view }
        });
        Some(moved.collect())
    }
}
