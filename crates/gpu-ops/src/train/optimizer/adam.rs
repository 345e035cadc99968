//! Kingma and Ba's Adam, and Loshchilov and Hutter's AdamW.

use gpu_core::internal::Any;
use gpu_core::{Result, require};

use super::sgd::with_decay;
use crate::train::require_amount;

/// The options of [`Optimizer::adam`](super::Optimizer::adam). The defaults are PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Adam {
    betas: [f64; 2],
    eps: f64,
    weight_decay: f64,
    decoupled: bool,
}

impl Default for Adam {
    fn default() -> Self {
        Self { betas: [0.9, 0.999], eps: 1e-8, weight_decay: 0.0, decoupled: false }
    }
}

impl Adam {
    /// What each step keeps of the averages of the gradient and of its square: 0.9 and 0.999 by default.
    pub fn betas(self, beta1: f64, beta2: f64) -> Self {
        Self { betas: [beta1, beta2], ..self }
    }

    /// What is added to the denominator: 1e-8 by default.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Adds this multiple of each parameter to its gradient.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, decoupled: false, ..self }
    }

    /// AdamW: in place of [`weight_decay`](Self::weight_decay), multiplies each parameter by
    /// `1 - learning_rate * weight_decay` at each step.
    pub fn decoupled_weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, decoupled: true, ..self }
    }

    pub(super) fn averages(self) -> Result<&'static [&'static str]> {
        let betas = self.betas;
        require!(betas.iter().all(|beta| (0.0..1.0).contains(beta)), "`betas` are {betas:?}, and must be in [0, 1)");
        require_amount("eps", self.eps)?;
        require_amount("weight_decay", self.weight_decay)?;
        Ok(&["exp_avg", "exp_avg_sq"])
    }

    /// What all elements share in the step with this number, from 1: the rate, and the factors of the mean and of the
    /// root mean square that undo their start from zero.
    pub(super) fn factors(self, number: Any, rate: Any) -> Vec<Any> {
        // `1 - beta^number`, without cancellation.
        let [first, second] = self.betas.map(|beta| -(number.cast_to(rate.ty()) * beta.ln()).expm1());
        vec![rate, rate / first, second.rsqrt()]
    }

    /// An element's new value and averages.
    pub(super) fn update(self, factors: &[Any], gradient: Any, value: Any, averages: &[Any]) -> Vec<Any> {
        let ([rate, step_size, root_scale], [beta1, beta2]) = (std::array::from_fn(|i| factors[i]), self.betas);
        let (value, gradient) = if self.decoupled {
            (value.fma(rate * -self.weight_decay, value), gradient)
        } else {
            (value, with_decay(gradient, value, self.weight_decay))
        };
        let mean = (gradient - averages[0]).fma(1.0 - beta1, averages[0]);
        let square = (gradient * (1.0 - beta2)).fma(gradient, averages[1] * beta2);
        vec![value - step_size * mean / square.sqrt().fma(root_scale, self.eps), mean, square]
    }
}
