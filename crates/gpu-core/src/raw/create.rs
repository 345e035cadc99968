//! Tensors of counted numbers, and of other tensors joined.

use std::sync::Arc;

use gpu_ir::global_id;

use super::{RawTensor, common_dtype};
use crate::autodiff::Tracked;
use crate::internal::Any;
use crate::launch::{Grid, Launch, Out};
use crate::runtime::Runtime;
use crate::{DType, Result, refuse, require};

impl RawTensor {
    /// The numbers below `count`, converted.
    pub fn arange(runtime: &Arc<Runtime>, dtype: DType, count: usize) -> Result<Self> {
        let out = Self::uninitialized(runtime, dtype, &[count])?;
        Launch::new(runtime, "arange", Grid::covering(runtime, count), Out(&out), |out| {
            out.store(global_id(), global_id().cast_to(out.ty()));
        })
        .run()?;
        Ok(out)
    }

    /// The identity matrix.
    pub fn eye(runtime: &Arc<Runtime>, dtype: DType, size: usize) -> Result<Self> {
        let out = Self::zeros(runtime, dtype, &[size, size])?;
        out.flatten()?.slice(0, 0, out.len(), size + 1)?.fill(Any::number(dtype.register(), 1))?;
        Ok(out)
    }

    /// Joins tensors along one of their dims.
    pub fn concat(parts: &[&Self], dim: isize) -> Result<Self> {
        let Some(first) = parts.first() else { refuse!("there are no tensors to join") };
        let (dtype, along, shape) = (common_dtype(first, parts)?, first.dim(dim)?, first.shape());
        for other in parts.iter().map(|part| part.shape()) {
            let agrees = other.len() == shape.len() && other.without(along) == shape.without(along);
            require!(agrees, "the shapes {shape:?} and {other:?} differ outside dim {dim}");
        }
        let total = parts.iter().fold(0usize, |total, part| total.saturating_add(part.shape()[along]));
        let out = first.new_uninitialized(dtype, &shape.with(along, total))?;
        let mut ends = vec![0];
        for part in parts {
            let start = ends[ends.len() - 1];
            ends.push(start + part.shape()[along]);
            out.slice(dim, start, start + part.shape()[along], 1)?.copy_from(&part.detach())?;
        }
        Ok(Tracked::new("concat", parts).one(out, move |back| {
            (0..)
                .zip(ends.windows(2))
                .map(|(part, ends)| back.by(part, || back.grad().slice(dim, ends[0], ends[1], 1)))
                .collect()
        }))
    }

    /// Joins tensors along a new dim.
    pub fn stack(parts: &[&Self], dim: isize) -> Result<Self> {
        let layer = |part: &&Self| {
            let (shape, other) = (parts[0].shape(), part.shape());
            require!(shape == other, "the shapes {shape:?} and {other:?} differ");
            part.unsqueeze(dim)
        };
        let layers: Vec<_> = parts.iter().map(layer).collect::<Result<_>>()?;
        Self::concat(&layers.iter().collect::<Vec<_>>(), dim)
    }
}
