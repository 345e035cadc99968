//! The norms as layers. Each starts with a weight of 1, a bias of 0, and PyTorch's `eps`.

use gpu_ops::prelude::*;
use gpu_ops::{RunningStatistics, Visitor};

use crate::Mode;

const EPS: f64 = 1e-5;

model! {
    /// Normalizes along the last dim: PyTorch's `LayerNorm`.
    #[derive(Clone, Debug)]
    pub struct LayerNorm<B: Backend, T: Float = f32> {
        /// `[features]`.
        pub weight: Option<Tensor<B, T>>,
        /// `[features]`.
        pub bias: Option<Tensor<B, T>>,
        /// Added to the variance: 1e-5 at first.
        pub eps: f64,
    }

    /// Divides by the root mean square along the last dim: PyTorch's `RMSNorm`.
    #[derive(Clone, Debug)]
    pub struct RmsNorm<B: Backend, T: Float = f32> {
        /// `[features]`.
        pub weight: Option<Tensor<B, T>>,
        /// Added to the mean square: 1e-5 at first, where PyTorch takes the type's epsilon.
        pub eps: f64,
    }
}

impl<B: Backend, T: Float> LayerNorm<B, T> {
    /// With a weight and a bias.
    pub fn new(device: &Device<B>, features: usize) -> Result<Self> {
        let (weight, bias) = (Tensor::ones(device, &[features])?, Tensor::zeros(device, &[features])?);
        Ok(Self { weight: Some(weight), bias: Some(bias), eps: EPS })
    }

    /// Of `[.., features]`.
    pub fn forward(&self, x: &Tensor<B, T>) -> Result<Tensor<B, T>> {
        x.layer_norm(&self.weight, &self.bias, self.eps)
    }
}

impl<B: Backend, T: Float> RmsNorm<B, T> {
    /// With a weight.
    pub fn new(device: &Device<B>, features: usize) -> Result<Self> {
        Ok(Self { weight: Some(Tensor::ones(device, &[features])?), eps: EPS })
    }

    /// Of `[.., features]`.
    pub fn forward(&self, x: &Tensor<B, T>) -> Result<Tensor<B, T>> {
        x.rms_norm(&self.weight, self.eps)
    }
}

/// Normalizes each feature over the rows: PyTorch's `BatchNorm1d`.
#[derive(Clone, Debug)]
pub struct BatchNorm<B: Backend, T: Float = f32> {
    /// `[features]`.
    pub weight: Option<Tensor<B, T>>,
    /// `[features]`.
    pub bias: Option<Tensor<B, T>>,
    /// Saved as `running_mean`, `running_var` and `num_batches_tracked`.
    pub running: RunningStatistics<B, T>,
    /// Added to the variance: 1e-5 at first.
    pub eps: f64,
}

impl<B: Backend, T: Float> BatchNorm<B, T> {
    /// With a weight and a bias.
    pub fn new(device: &Device<B>, features: usize) -> Result<Self> {
        let LayerNorm { weight, bias, eps } = LayerNorm::new(device, features)?;
        Ok(Self { weight, bias, running: RunningStatistics::new(device, features)?, eps })
    }

    /// Of `[rows, features]`. In training it also updates the running statistics.
    pub fn forward(&self, x: &Tensor<B, T>, mode: Mode) -> Result<Tensor<B, T>> {
        let Self { weight, bias, running, eps } = self;
        match mode {
            Mode::Train => x.batch_norm(weight, bias, running, *eps),
            Mode::Eval => x.batch_norm_by(weight, bias, &running.mean, &running.var, *eps),
        }
    }
}

impl<B: Backend, T: Float> Parameters<B, T> for BatchNorm<B, T> {
    type Owned = Self;
    type Element = T;

    fn visit(&self, visitor: &mut Visitor<'_, B>) -> Self {
        let (weight, bias) = (visitor.field::<T, _>("weight", &self.weight), visitor.field::<T, _>("bias", &self.bias));
        Self { weight, bias, running: Parameters::<B, T>::visit(&self.running, visitor), eps: self.eps }
    }
}
