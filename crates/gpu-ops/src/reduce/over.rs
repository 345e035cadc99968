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
/// assert_eq!(x.sum(Over::from(-1).keepdim(true))?.shape(), [2, 3, 1]);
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
