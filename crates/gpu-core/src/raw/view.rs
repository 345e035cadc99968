//! Other views of the same elements. Nothing here copies, but a reshape that strides cannot express.

use super::{Dims, RawTensor, resolve_dim};
use crate::{DType, Result, refuse, require};

impl RawTensor {
    fn view(&self, shape: Dims, strides: Dims, skipped: usize) -> Self {
        let offset = if shape.contains(&0) { 0 } else { self.offset + skipped };
        Self { shape, strides, offset, ..self.detach() }
    }

    pub(crate) fn into_part(self) -> Self {
        Self { is_part: true, ..self }
    }

    /// Whether a write to it is meant for a tensor that something else still holds.
    pub(crate) fn is_part_of_another(&self) -> bool {
        (self.is_part || self.len() * self.dtype.size() < self.buffer.bytes) && !self.is_sole_view()
    }

    /// The same elements, in row-major order, in another shape: a view if possible, and otherwise a copy.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        if *self.shape == *shape {
            return Ok(self.clone());
        }
        let shape = Dims::shape(shape)?;
        let (old, count) = (self.shape, self.len());
        require!(shape.iter().product::<usize>() == count, "{count} elements of shape {old:?} do not fill {shape:?}");
        let reshaped = match self.strides_for(&shape) {
            Some(strides) => self.view(shape, strides, 0),
            None => self.detach().copy()?.view(shape, shape.contiguous_strides(), 0),
        };
        Ok(self.linear_op("reshape", reshaped, move |grad| grad.reshape(&old)))
    }

    /// Strides that walk this tensor in row-major order as `shape`. They exist if no new dim straddles a gap.
    fn strides_for(&self, shape: &Dims) -> Option<Dims> {
        let mut strides = shape.contiguous_strides();
        if self.is_contiguous() {
            return Some(strides);
        }
        let runs = crate::launch::Walk::new(&self.shape, [&*self.strides]);
        let mut runs = runs.shape().iter().copied().zip(runs.strides(0).iter().copied());
        let (mut left, mut stride) = (1, 1);
        for dim in (0..shape.len()).rev().filter(|&dim| shape[dim] != 1) {
            if left == 1 {
                (left, stride) = runs.next_back()?;
            }
            if left % shape[dim] != 0 {
                return None;
            }
            strides[dim] = stride;
            (left, stride) = (left / shape[dim], stride * shape[dim]);
        }
        Some(strides)
    }

    /// All the elements in one dim.
    pub fn flatten(&self) -> Result<Self> {
        self.reshape(&[self.len()])
    }

    /// Dim `i` of the result is dim `dims[i]` of this tensor.
    pub fn permute(&self, dims: &[isize]) -> Result<Self> {
        require!(dims.len() == self.rank(), "{dims:?} does not list the {} dims of the tensor", self.rank());
        let order: Dims = dims.iter().map(|&dim| self.dim(dim)).collect::<Result<_>>()?;
        require!((0..self.rank()).all(|dim| order.contains(&dim)), "{dims:?} lists a dim twice");
        Ok(self.reorder(&order))
    }

    /// [`permute`](Self::permute), by a list that is known to hold each dim once.
    #[must_use]
    pub fn reorder(&self, order: &[usize]) -> Self {
        let pick = |from: &Dims| order.iter().map(|&dim| from[dim]).collect();
        let (view, order) =
            (self.view(pick(&self.shape), pick(&self.strides), 0), Dims::from_iter(order.iter().copied()));
        self.linear_op("permute", view, move |grad| {
            let mut inverse = order;
            order.iter().enumerate().for_each(|(place, &dim)| inverse[dim] = place);
            Ok(grad.reorder(&inverse))
        })
    }

    /// Swaps two dims.
    pub fn transpose(&self, dim0: isize, dim1: isize) -> Result<Self> {
        // As in PyTorch, a scalar answers to the dims of a list.
        if self.rank() == 0 && matches!((dim0, dim1), (0 | -1, 0 | -1)) {
            return Ok(self.clone());
        }
        let mut order: Dims = (0..self.rank()).collect();
        order.swap(self.dim(dim0)?, self.dim(dim1)?);
        Ok(self.reorder(&order))
    }

    /// Every `step`th position of a dim, from `start` and below `end`.
    pub fn slice(&self, dim: isize, start: usize, end: usize, step: usize) -> Result<Self> {
        let dim = self.dim(dim)?;
        let size = self.shape[dim];
        require!(start <= end && end <= size, "{start}..{end} is out of range for dim {dim} of size {size}");
        require!(step > 0, "the step is 0");
        let count = (end - start).div_ceil(step);
        let stride = self.strides[dim] * if count > 1 { step } else { 1 };
        let view = self.view(self.shape.with(dim, count), self.strides.with(dim, stride), start * self.strides[dim]);
        Ok(self.linear_op("slice", view, move |grad| grad.among_zeros(dim, size, start, end, step)))
    }

    /// The tensor with `size` positions in a dim of which this is that [`slice`](Self::slice), and the rest is 0.
    pub fn among_zeros(&self, dim: usize, size: usize, start: usize, end: usize, step: usize) -> Result<Self> {
        if self.shape[dim] == size {
            return Ok(self.clone());
        }
        let whole = Self::zeros(self.runtime(), self.dtype, &self.shape.with(dim, size))?;
        whole.slice(dim as isize, start, end, step)?.copy_from(&self.detach())?;
        Ok(self.linear_op("slice", whole, move |grad| grad.slice(dim as isize, start, end, step)))
    }

    /// The windows of `size` positions of a dim, `step` apart, with a new last dim that runs through each.
    pub fn windows(&self, dim: usize, size: usize, step: usize) -> Result<Self> {
        self.require_untracked()?;
        let whole = self.shape[dim];
        require!(size <= whole, "a window of {size} does not fit dim {dim} of size {whole}");
        require!(step > 0, "the step is 0");
        let (count, stride) = ((whole - size) / step + 1, self.strides[dim]);
        let shape = Dims::shape(&[&self.shape.with(dim, count)[..], &[size]].concat())?;
        let mut strides = self.strides.with(dim, stride * if count > 1 { step } else { 1 });
        strides.push(stride);
        Ok(self.view(shape, strides, 0))
    }

    /// One position of a dim, without that dim.
    pub fn select(&self, dim: isize, index: usize) -> Result<Self> {
        let dim = self.dim(dim)?;
        require!(index < self.shape[dim], "index {index} is out of range for dim {dim} of size {}", self.shape[dim]);
        let (size, view) =
            (self.shape[dim], self.view(self.shape.without(dim), self.strides.without(dim), index * self.strides[dim]));
        Ok(self.linear_op("select", view, move |grad| {
            grad.unsqueeze(dim as isize)?.among_zeros(dim, size, index, index + 1, 1)
        }))
    }

    /// Adds a dim of size 1, which becomes `dim`.
    pub fn unsqueeze(&self, dim: isize) -> Result<Self> {
        let dim = resolve_dim(dim, self.rank() + 1)?;
        self.reshape(&[&self.shape[..dim], &[1], &self.shape[dim..]].concat())
    }

    /// Removes a dim of size 1.
    pub fn squeeze(&self, dim: isize) -> Result<Self> {
        let size = self.shape[self.dim(dim)?];
        require!(size == 1, "dim {dim} has size {size}, not 1");
        self.select(dim, 0)
    }

    /// Repeats dims of size 1, and adds dims in front, to reach `shape`.
    pub fn expand(&self, shape: &[usize]) -> Result<Self> {
        let shape = Dims::shape(shape)?;
        Ok(self.linear_op("expand", self.view(shape, self.expanded_strides(&shape)?, 0), |grad| Ok(grad.clone())))
    }

    pub(crate) fn expanded_strides(&self, shape: &Dims) -> Result<Dims> {
        let own = self.shape.iter().zip(&*self.strides).rev();
        if shape.len() < self.rank()
            || own.clone().zip(shape.iter().rev()).any(|((&from, _), &to)| from != to && from != 1)
        {
            refuse!("the shape {:?} does not broadcast to {shape:?}", self.shape);
        }
        let mut strides: Dims = shape.iter().map(|_| 0).collect();
        for (expanded, (&size, &stride)) in strides.iter_mut().rev().zip(own) {
            *expanded = if size == 1 { 0 } else { stride };
        }
        Ok(strides)
    }

    /// The same bits as another element type of the same size.
    pub fn bitcast(&self, dtype: DType) -> Result<Self> {
        require!(dtype.size() == self.dtype.size(), "{} and {dtype} differ in size", self.dtype);
        self.require_untracked()?;
        Ok(Self { dtype, ..self.detach() })
    }
}
