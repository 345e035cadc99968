//! The dense layer, and the first values of weights.

use gpu_ops::prelude::*;

model! {
    /// `x * weightᵀ + bias` over the last dim: PyTorch's `Linear`.
    #[derive(Clone, Debug)]
    pub struct Linear<B: Backend, T: Float = f32> {
        /// `[outputs, inputs]`.
        pub weight: Tensor<B, T>,
        /// `[outputs]`.
        pub bias: Option<Tensor<B, T>>,
    }
}

impl<B: Backend, T: Float> Linear<B, T> {
    /// With a bias. Both are uniform within `1 / sqrt(inputs)` of 0.
    pub fn new(random: &Generator<B>, inputs: usize, outputs: usize) -> Result<Self> {
        let bound = 1.0 / (inputs.max(1) as f64).sqrt();
        Ok(Self { weight: within(random, &[outputs, inputs], bound)?, bias: Some(within(random, &[outputs], bound)?) })
    }

    /// With Glorot and Bengio's uniform weights, which keep the variance of signals and gradients, and a bias of 0.
    pub fn glorot(random: &Generator<B>, inputs: usize, outputs: usize) -> Result<Self> {
        let weight = glorot(random, outputs, inputs)?;
        Ok(Self { bias: Some(Tensor::zeros(&weight.device(), &[outputs])?), weight })
    }

    /// The same layer without its bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// `[.., inputs]` gives `[.., outputs]`.
    pub fn forward(&self, x: &Tensor<B, T>) -> Result<Tensor<B, T>> {
        x.linear(&self.weight, self.bias.as_ref())
    }

    /// [`forward`](Self::forward) of the rows of a sparse matrix.
    pub fn forward_sparse(&self, x: &Csr<B, T>) -> Result<Tensor<B, T>> {
        self.bias.iter().try_fold(x.spmm(&self.weight.t()?)?, |product, bias| product + bias)
    }

    /// [`forward`](Self::forward) and then a closure, such as an activation, in the pass that adds the bias.
    pub fn forward_map(&self, x: &Tensor<B, T>, then: impl FnOnce(Value<T>) -> Value<T>) -> Result<Tensor<B, T>> {
        match &self.bias {
            Some(bias) => x.matmul_map(self.weight.t()?, bias, |sum, bias| then(sum + bias)),
            None => x.matmul_map(self.weight.t()?, (), then),
        }
    }

    /// [`forward`](Self::forward) plus a tensor, such as a residual, in the pass that adds the bias.
    pub fn forward_add(&self, x: &Tensor<B, T>, other: &Tensor<B, T>) -> Result<Tensor<B, T>> {
        match &self.bias {
            Some(bias) => x.matmul_map(self.weight.t()?, (bias, other), |sum, bias, other| sum + bias + other),
            None => x.matmul_map(self.weight.t()?, other, |sum, other| sum + other),
        }
    }
}

pub(crate) fn glorot<B: Backend, T: Float>(random: &Generator<B>, rows: usize, columns: usize) -> Result<Tensor<B, T>> {
    within(random, &[rows, columns], (6.0 / (rows as f64 + columns as f64).max(1.0)).sqrt())
}

/// Drawn in f32, whose numbers are far finer than a half type's.
fn within<B: Backend, T: Float>(random: &Generator<B>, shape: &[usize], bound: f64) -> Result<Tensor<B, T>> {
    map(&random.uniform::<f32>(shape)?, |share| share.fma(2.0 * bound, -bound).cast::<T>())
}
