//! The parts of graph layers that need no graph.

use gpu_core::internal::{RawTensor, common_dtype, map_one};
use gpu_core::{Backend, Float, Result, Tensor};

use super::attention::dot;
use super::require_shape;
use crate::reduce::{Extreme, Reducer, Source};
use crate::sealed::Sealed;

/// Steps of graph layers on the features of nodes or edges.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let (x, y) = (Tensor::new(&device, &[[1.0f32], [2.0]])?, Tensor::new(&device, &[[3.0], [1.0]])?);
/// assert_eq!(x.gat_score(&y, &Tensor::new(&device, &[1.0, -1.0])?, 0.25)?.to_vec()?, [-0.5, 1.0]);
/// assert_eq!(x.gin_combine(&y, 0.5)?.to_vec()?, [4.5, 4.0]);
/// assert_eq!(x.topk_score(&Tensor::new(&device, &[5.0])?)?.to_vec()?, x.tanh()?.to_vec()?);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait GraphFeatures<B: Backend, T: Float>: Sealed + Sized {
    /// `leaky_relu(dot(a, concat(self[e], dst[e])))` for each edge. `self` and `dst` are `[edges, d]`, and `a` is
    /// `[2 * d]`. [Example](Self#example)
    fn gat_score(&self, dst: &Self, a: &Self, slope: f64) -> Result<Self>;

    /// `(1 + eps) * self + aggregated`. [Example](Self#example)
    fn gin_combine(&self, aggregated: &Self, eps: f64) -> Result<Self>;

    /// The score of top-k pooling for each row: `tanh(dot(self[i], p) / norm(p))`, or 0 if `p` is 0.
    /// [Example](Self#example)
    fn topk_score(&self, p: &Self) -> Result<Self>;
}

impl<B: Backend, T: Float> GraphFeatures<B, T> for Tensor<B, T> {
    fn gat_score(&self, dst: &Self, a: &Self, slope: f64) -> Result<Self> {
        Self::from_op("gat_score", || gat_score(self.raw(), dst.raw(), a.raw(), slope))
    }

    fn gin_combine(&self, aggregated: &Self, eps: f64) -> Result<Self> {
        Self::from_op("gin_combine", || gin_combine(self.raw(), aggregated.raw(), eps))
    }

    fn topk_score(&self, p: &Self) -> Result<Self> {
        Self::from_op("topk_score", || topk_score(self.raw(), p.raw()))
    }
}

pub(super) fn gat_score(src: &RawTensor, dst: &RawTensor, a: &RawTensor, slope: f64) -> Result<RawTensor> {
    require_shape("src", src, &[None, None], "edges, features")?;
    let (dtype, edges, features) = (common_dtype(src, &[dst, a])?, src.shape()[0], src.shape()[1]);
    require_shape("dst", dst, &[Some(edges), Some(features)], "edges, features")?;
    require_shape("a", a, &[Some(2 * features)], "2 * features")?;
    let inputs = [src, &a.slice(0, 0, features, 1)?, dst, &a.slice(0, features, 2 * features, 1)?];
    let sums = Source::mapped(&inputs, dtype.accumulator(), |v| v[0].fma(v[1], v[2] * v[3]))?.sum(1)?;
    map_one(&[&sums], dtype, |v| v[0].leaky_relu(slope))
}

pub(super) fn gin_combine(x: &RawTensor, aggregated: &RawTensor, eps: f64) -> Result<RawTensor> {
    map_one(&[x, aggregated], common_dtype(x, &[aggregated])?, |v| v[0].fma(1.0 + eps, v[1]))
}

pub(super) fn topk_score(x: &RawTensor, p: &RawTensor) -> Result<RawTensor> {
    require_shape("x", x, &[None, None], "nodes, features")?;
    require_shape("p", p, &[Some(x.shape()[1])], "features")?;
    let dtype = common_dtype(x, &[p])?;
    if p.is_empty() {
        return RawTensor::zeros(x.runtime(), dtype, &x.shape()[..1]);
    }
    // Only the direction of `p` matters, and its own squares could overflow or vanish.
    let largest =
        Source::mapped(&[&p.detach()], dtype, |v| v[0].abs())?.reduce(Reducer::Extreme(Extreme::Greatest), 0)?;
    let p = &map_one(&[p, &largest], dtype.accumulator(), |v| v[1].ne(0).select(v[0] / v[1], 0))?;
    map_one(&[&dot(x, p, 1)?, &dot(p, p, 0)?], dtype, |v| v[1].ne(0).select((v[0] / v[1].sqrt()).tanh(), 0))
}
