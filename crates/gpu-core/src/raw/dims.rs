//! Shapes and strides, and the rules that all ops share for them.

use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::{Result, refuse, require};

/// The most dims of a tensor.
pub const MAX_RANK: usize = 8;

/// Up to [`MAX_RANK`] sizes or strides, held inline so that a view allocates nothing.
#[derive(Clone, Copy, Default)]
pub struct Dims {
    len: usize,
    values: [usize; MAX_RANK],
}

impl Dims {
    /// A shape, if its rank and its number of elements are within the limits.
    pub fn shape(sizes: &[usize]) -> Result<Self> {
        require!(sizes.len() <= MAX_RANK, "a shape of rank {} is past the limit of {MAX_RANK}", sizes.len());
        // Leaving out zeros keeps every product of some of the sizes in range, and the slack keeps byte counts so.
        let count = sizes.iter().try_fold(16usize, |count, &size| count.checked_mul(size.max(1)));
        require!(count.is_some(), "the shape {sizes:?} has too many elements");
        Ok(sizes.iter().copied().collect())
    }

    /// The strides of a row-major tensor of this shape.
    #[must_use]
    pub fn contiguous_strides(&self) -> Self {
        (0..self.len).map(|dim| self[dim + 1..].iter().map(|&size| size.max(1)).product()).collect()
    }

    /// Appends a dim; there must be room.
    pub fn push(&mut self, value: usize) {
        self.values[self.len] = value;
        self.len += 1;
    }

    /// Removes the last dim; there must be one.
    pub fn pop(&mut self) -> usize {
        self.len -= 1;
        self.values[self.len]
    }

    /// The same without one dim.
    #[must_use]
    pub fn without(&self, dim: usize) -> Self {
        self[..dim].iter().chain(&self[dim + 1..]).copied().collect()
    }

    /// The same with one dim replaced.
    #[must_use]
    pub fn with(mut self, dim: usize, value: usize) -> Self {
        self[dim] = value;
        self
    }
}

impl FromIterator<usize> for Dims {
    fn from_iter<I: IntoIterator<Item = usize>>(values: I) -> Self {
        let mut dims = Self::default();
        values.into_iter().for_each(|value| dims.push(value));
        dims
    }
}

impl Deref for Dims {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.values[..self.len]
    }
}

impl DerefMut for Dims {
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.values[..self.len]
    }
}

impl PartialEq for Dims {
    fn eq(&self, other: &Self) -> bool {
        // For so few, a loop is quicker than the call that comparing slices makes.
        self.len == other.len && self.iter().zip(&**other).all(|(a, b)| a == b)
    }
}

impl fmt::Debug for Dims {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// A dim counted from the start, from one that counts from the end if negative.
pub fn resolve_dim(dim: isize, rank: usize) -> Result<usize> {
    match if dim < 0 { rank.checked_add_signed(dim) } else { Some(dim as usize) } {
        Some(resolved) if resolved < rank => Ok(resolved),
        _ => refuse!("dim {dim} is out of range for a tensor of rank {rank}"),
    }
}

/// The shape that NumPy's broadcasting gives for two shapes.
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Dims> {
    let (longer, shorter) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut shape = Dims::shape(longer)?;
    for (size, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
        require!(*size == other || *size == 1 || other == 1, "the shapes {a:?} and {b:?} do not broadcast");
        if *size == 1 {
            *size = other;
        }
    }
    Dims::shape(&shape)
}
