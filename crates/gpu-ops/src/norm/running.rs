//! The averages over batches that batch norm keeps.

use gpu_core::internal::{Any, AnyArray, Argument, Binder, Out, RawTensor, Tracer};
use gpu_core::{Backend, Device, Float, Result, Tensor, require};
use gpu_ir::Value;

use super::{Affine, require_features};
use crate::{Parameters, Visitor};

/// What [`batch_norm`](super::Norms::batch_norm) has seen so far, as PyTorch's `BatchNorm1d` keeps it.
/// [Example](super::Norms#example)
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunningStatistics<B, T> {
    /// The average of each feature's mean.
    pub mean: Tensor<B, T>,
    /// The average of each feature's unbiased variance.
    pub var: Tensor<B, T>,
    /// The number of batches, of rank 0.
    pub batches: Tensor<B, i64>,
    /// The share of a new batch in the averages, from 0 to 1.
    pub momentum: f64,
}

impl<B: Backend, T: Float> RunningStatistics<B, T> {
    /// Means of 0 and variances of 1, with a momentum of 0.1. [Example](super::Norms#example)
    pub fn new(device: &Device<B>, features: usize) -> Result<Self> {
        let (mean, var) = (Tensor::zeros(device, &[features])?, Tensor::ones(device, &[features])?);
        Ok(Self { mean, var, batches: Tensor::zeros(device, &[])?, momentum: 0.1 })
    }

    pub(super) fn raw(&self) -> Running {
        let averages = [self.mean.raw().clone(), self.var.raw().clone()];
        Running { averages, batches: self.batches.raw().clone(), momentum: self.momentum }
    }
}

/// Its tensors have PyTorch's names, and are saved with a model but not trained.
impl<B: Backend, T: Float> Parameters<B, T> for RunningStatistics<B, T> {
    type Owned = Self;
    type Element = T;

    fn visit(&self, visitor: &mut Visitor<'_, B>) -> Self {
        Self {
            mean: visitor.statistic("running_mean", &self.mean),
            var: visitor.statistic("running_var", &self.var),
            batches: visitor.statistic("num_batches_tracked", &self.batches),
            momentum: self.momentum,
        }
    }
}

/// A kernel sees it as a [`RunningUpdate`].
pub(super) struct Running {
    averages: [RawTensor; 2],
    batches: RawTensor,
    momentum: f64,
}

impl Running {
    /// Refuses what the kernel that reads `x` and `affine` could not update.
    pub fn check(&self, x: &RawTensor, affine: Affine<'_>) -> Result<()> {
        let Self { averages: [mean, var], batches, momentum } = self;
        require!((0.0..=1.0).contains(momentum), "`momentum` is {momentum}, and must be from 0 to 1");
        require!(batches.len() == 1, "`batches` has shape {:?}, and must have one element", batches.shape());
        batches.require_on(x.runtime())?;
        for (name, average, other) in [("mean", mean, var), ("var", var, mean)] {
            require_features(name, average, x)?;
            average.require_writable()?;
            let is_apart = !affine.into_iter().flatten().chain([x, other]).any(|input| input.may_overlap(average));
            require!(is_apart, "the running `{name}` shares memory with another operand; give it a `copy`");
        }
        Ok(())
    }

    fn arguments(&self) -> (Vec<(Out<'_>, usize)>, Out<'_>, (Any, Any)) {
        let number = |value: f64| Any::number(self.averages[0].dtype().register(), value);
        let averages = self.averages.iter().map(|average| (Out(average), average.strides()[0])).collect();
        (averages, Out(&self.batches), (number(1.0 - self.momentum), number(self.momentum)))
    }
}

pub(super) struct RunningUpdate {
    averages: Vec<(AnyArray, Value<usize>)>,
    batches: AnyArray,
    /// Of the old value and of the new.
    shares: (Any, Any),
}

impl Argument for Running {
    type Traced = RunningUpdate;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.arguments().bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> RunningUpdate {
        let (averages, batches, shares) = self.arguments().trace(tracer);
        RunningUpdate { averages, batches, shares }
    }
}

impl RunningUpdate {
    /// Takes in a feature's mean and variance.
    pub fn blend(&self, feature: Value<usize>, new: [Any; 2]) {
        for (&(average, stride), new) in self.averages.iter().zip(new) {
            average.store(feature * stride, average.load(feature * stride).fma(self.shares.0, new * self.shares.1));
        }
    }

    pub fn count_batch(&self) {
        self.batches.store(0, self.batches.load(0) + 1);
    }
}
