//! The dims that a reduction removes.

use std::ops::RangeFull;

use gpu_core::internal::{Dims, resolve_dim};
use gpu_core::{Result, require};

/// The dims to reduce. A reduction takes anything that converts to it: `..` for all of them, a dim such as `-1`, or
/// a list such as `[0, 2]`. An empty list reduces no dim.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::<_, f32>::zeros(&device, &[2, 3, 4])?;
/// assert_eq!(x.sum([0, 2])?.shape(), [3]);
/// assert_eq!(x.sum(Keep(-1))?.shape(), [2, 3, 1]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Over {
    dims: Option<Vec<isize>>,
    keepdim: bool,
}

impl Over {
    /// Whether the reduced dims stay, with size 1, so that the result broadcasts against the input. By default they
    /// do not.
    #[must_use]
    pub fn keepdim(self, keepdim: bool) -> Self {
        Self { keepdim, ..self }
    }

    /// Dims that stay with size 1.
    pub(super) fn kept(dims: &Dims) -> Self {
        Self { dims: Some(dims.iter().map(|&dim| dim as isize).collect()), keepdim: true }
    }

    /// The dims of a tensor of this rank. As in PyTorch, one of rank 0 takes dim 0 or -1, and has none to reduce.
    pub(crate) fn resolve(&self, rank: usize) -> Result<Dims> {
        let Some(dims) = &self.dims else { return Ok((0..rank).collect()) };
        let mut resolved = Dims::default();
        for &dim in dims.iter().filter(|&&dim| rank > 0 || !matches!(dim, 0 | -1)) {
            let dim = resolve_dim(dim, rank)?;
            require!(!resolved.contains(&dim), "dim {dim} is listed twice");
            resolved.push(dim);
        }
        Ok(resolved)
    }

    pub(super) fn result_shape(&self, shape: &Dims, dims: &Dims) -> Dims {
        let size = |dim| if dims.contains(&dim) { self.keepdim.then_some(1) } else { Some(shape[dim]) };
        (0..shape.len()).filter_map(size).collect()
    }
}

impl From<RangeFull> for Over {
    fn from(_: RangeFull) -> Self {
        Self { dims: None, keepdim: false }
    }
}

impl From<isize> for Over {
    fn from(dim: isize) -> Self {
        [dim].into()
    }
}

/// What an untyped literal becomes.
impl From<i32> for Over {
    fn from(dim: i32) -> Self {
        (dim as isize).into()
    }
}

impl From<usize> for Over {
    fn from(dim: usize) -> Self {
        isize::try_from(dim).unwrap_or(isize::MAX).into()
    }
}

/// Dims to reduce that stay, with size 1: `x.mean(Keep(-1))` broadcasts against `x`.
#[derive(Clone, Copy, Debug)]
pub struct Keep<D>(pub D);

impl<D: Into<Over>> From<Keep<D>> for Over {
    fn from(Keep(dims): Keep<D>) -> Self {
        dims.into().keepdim(true)
    }
}

impl From<&[isize]> for Over {
    fn from(dims: &[isize]) -> Self {
        Self { dims: Some(dims.to_vec()), keepdim: false }
    }
}

impl<const N: usize> From<[isize; N]> for Over {
    fn from(dims: [isize; N]) -> Self {
        dims.as_slice().into()
    }
}
