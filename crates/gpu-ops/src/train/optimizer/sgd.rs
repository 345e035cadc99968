//! Stochastic gradient descent, with momentum.

use gpu_core::internal::Any;
use gpu_core::{Result, require};

use crate::train::require_amount;

/// The options of [`Optimizer::sgd`](super::Optimizer::sgd). By default there is no momentum and no weight decay.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct Sgd {
    momentum: f64,
    nesterov: bool,
    weight_decay: f64,
}

impl Sgd {
    /// Steps along a velocity, which is the gradient plus this multiple of the velocity before.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Whether to step along the gradient plus `momentum` times the new velocity. It needs a momentum.
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }

    /// Adds this multiple of each parameter to its gradient.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    pub(super) fn averages(self) -> Result<&'static [&'static str]> {
        require_amount("momentum", self.momentum)?;
        require_amount("weight_decay", self.weight_decay)?;
        require!(self.momentum > 0.0 || !self.nesterov, "`nesterov` needs a momentum above 0");
        Ok(if self.momentum > 0.0 { &["momentum_buffer"] } else { &[] })
    }

    /// An element's new value, and its velocity if it has one.
    pub(super) fn update(self, rate: Any, gradient: Any, value: Any, averages: &[Any]) -> Vec<Any> {
        let gradient = with_decay(gradient, value, self.weight_decay);
        let Some(velocity) = averages.first().map(|before| before.fma(self.momentum, gradient)) else {
            return vec![value - rate * gradient];
        };
        let direction = if self.nesterov { velocity.fma(self.momentum, gradient) } else { velocity };
        vec![value - rate * direction, velocity]
    }
}

/// The gradient with that of the penalty `weight_decay / 2 * value²` added.
pub(super) fn with_decay(gradient: Any, value: Any, weight_decay: f64) -> Any {
    if weight_decay == 0.0 { gradient } else { value.fma(weight_decay, gradient) }
}
