//! The norms as methods, and by name.

use gpu_core::internal::RawTensor;
use gpu_core::{Backend, Float, Result, Tensor, refuse};

use super::{Kind, Norm, RunningStatistics};
use crate::registry::{Call, Op};
use crate::sealed::Sealed;
use crate::types::FLOATS;

const DEFAULT_EPS: f64 = 1e-5;

/// Normalization layers. Each gives `(x - mean) / sqrt(var + eps) * weight + bias`, where the variance is biased.
///
/// The weight and the bias are vectors as long as the last dim, and either may be `None`. PyTorch's `eps` is 1e-5.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let (x, weight) = (Tensor::new(&device, &[[1.0f32, 7.0], [-1.0, -7.0]])?, Tensor::new(&device, &[5.0, 10.0])?);
/// assert_eq!(x.layer_norm(&weight, None, 0.0)?.round()?.to_vec()?, [-5.0, 10.0, 5.0, -10.0]);
/// assert_eq!(x.rms_norm(&weight, 0.0)?.round()?.to_vec()?, [1.0, 14.0, -1.0, -14.0]);
///
/// let running = gpu_ops::RunningStatistics::new(&device, 2)?;
/// let training = x.batch_norm(&weight, None, &running, 0.0)?;
/// assert_eq!(training.round()?.to_vec()?, [5.0, 10.0, -5.0, -10.0]);
/// let evaluating = x.batch_norm_by(&weight, None, &running.mean, &running.var, 0.0)?;
/// assert_eq!(evaluating.round()?.to_vec()?, [5.0, 21.0, -5.0, -21.0]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Norms<B: Backend, T: Float>: Sealed + Sized {
    /// Normalizes along the last dim. [Example](Self#example)
    fn layer_norm<'a>(
        &'a self,
        weight: impl Into<Option<&'a Self>>,
        bias: impl Into<Option<&'a Self>>,
        eps: f64,
    ) -> Result<Self>;

    /// Divides by the root mean square along the last dim: layer norm with the mean taken as 0. [Example](Self#example)
    fn rms_norm<'a>(&'a self, weight: impl Into<Option<&'a Self>>, eps: f64) -> Result<Self>;

    /// Normalizes each column of these `[rows, features]`, as in training, and takes their means and variances into
    /// `running`, in place. A single row is refused. [Example](Self#example)
    fn batch_norm<'a>(
        &'a self,
        weight: impl Into<Option<&'a Self>>,
        bias: impl Into<Option<&'a Self>>,
        running: impl Into<Option<&'a RunningStatistics<B, T>>>,
        eps: f64,
    ) -> Result<Self>;

    /// Batch norm by each feature's stored mean and variance, as in evaluation. [Example](Self#example)
    fn batch_norm_by<'a>(
        &'a self,
        weight: impl Into<Option<&'a Self>>,
        bias: impl Into<Option<&'a Self>>,
        mean: &Self,
        var: &Self,
        eps: f64,
    ) -> Result<Self>;
}

impl<B: Backend, T: Float> Norms<B, T> for Tensor<B, T> {
    fn layer_norm<'a>(
        &'a self,
        weight: impl Into<Option<&'a Self>>,
        bias: impl Into<Option<&'a Self>>,
        eps: f64,
    ) -> Result<Self> {
        Self::from_op("layer_norm", || Norm { kind: Kind::Layer, eps }.run(self.raw(), [raw(weight), raw(bias)], None))
    }

    fn rms_norm<'a>(&'a self, weight: impl Into<Option<&'a Self>>, eps: f64) -> Result<Self> {
        Self::from_op("rms_norm", || Norm { kind: Kind::Rms, eps }.run(self.raw(), [raw(weight), None], None))
    }

    fn batch_norm<'a>(
        &'a self,
        weight: impl Into<Option<&'a Self>>,
        bias: impl Into<Option<&'a Self>>,
        running: impl Into<Option<&'a RunningStatistics<B, T>>>,
        eps: f64,
    ) -> Result<Self> {
        let (norm, running) = (Norm { kind: Kind::Batch, eps }, running.into().map(RunningStatistics::raw));
        Self::from_op("batch_norm", || norm.run(self.raw(), [raw(weight), raw(bias)], running.as_ref()))
    }

    fn batch_norm_by<'a>(
        &'a self,
        weight: impl Into<Option<&'a Self>>,
        bias: impl Into<Option<&'a Self>>,
        mean: &Self,
        var: &Self,
        eps: f64,
    ) -> Result<Self> {
        let (norm, affine) = (Norm { kind: Kind::Batch, eps }, [raw(weight), raw(bias)]);
        Self::from_op("batch_norm", || norm.by_statistics(self.raw(), affine, [mean.raw(), var.raw()]))
    }
}

fn raw<'a, B: Backend, T: Float>(tensor: impl Into<Option<&'a Tensor<B, T>>>) -> Option<&'a RawTensor> {
    tensor.into().map(Tensor::raw)
}

pub(crate) const OPS: &[Op] = &[
    Op::new(
        "layer_norm(x, [weight], [bias]; [eps])",
        FLOATS,
        "`(x - mean) / sqrt(var + eps) * weight + bias` along the last dim; `eps` is 1e-5 by default.",
        |call| by_name(Kind::Layer, call),
    ),
    Op::new("rms_norm(x, [weight]; [eps])", FLOATS, "`layer_norm` with the mean taken as 0.", |call| {
        by_name(Kind::Rms, call)
    }),
    Op::new(
        "batch_norm(x, [weight], [bias], [mean], [var]; [eps])",
        FLOATS,
        "The same down each column of a matrix, by the batch's own mean and variance unless both are given.",
        |call| by_name(Kind::Batch, call),
    ),
];

fn by_name(kind: Kind, call: &Call<'_>) -> Result<Vec<RawTensor>> {
    let norm = Norm { kind, eps: call.optional_parameter("eps")?.unwrap_or(DEFAULT_EPS) };
    let (x, affine) = (call.input("x")?, [call.optional_input("weight")?, call.optional_input("bias")?]);
    Ok(vec![match (call.optional_input("mean")?, call.optional_input("var")?) {
        (None, None) => norm.run(x, affine, None)?,
        (Some(mean), Some(var)) => norm.by_statistics(x, affine, [mean, var])?,
        _ => refuse!("only one of `mean` and `var` is given; give both or neither"),
    }])
}
