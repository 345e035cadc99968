//! Learning rates that follow the step count.

use std::f64::consts::FRAC_PI_2;

use gpu_core::internal::Any;
use gpu_core::{Result, require};

use crate::train::require_amount;

/// A factor of the learning rate that depends on `t`, the number of steps taken so far. The default is always 1.
///
/// It is computed on the device, so it advances in a replayed recording. [Example](super::Optimizer#example)
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct Schedule {
    warm_up: usize,
    decay: Option<Decay>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Decay {
    Linear { steps: usize, end: f64 },
    Cosine { steps: usize, end: f64 },
    Step { steps: usize, gamma: f64 },
}

impl Schedule {
    /// A straight line from 1 to `end` at `t = steps`, where it stays: PyTorch's `LinearLR`.
    pub fn linear(steps: usize, end: f64) -> Self {
        Self { warm_up: 0, decay: Some(Decay::Linear { steps, end }) }
    }

    /// Half a cosine from 1 to `end` at `t = steps`, where it stays: until then PyTorch's `CosineAnnealingLR`.
    pub fn cosine(steps: usize, end: f64) -> Self {
        Self { warm_up: 0, decay: Some(Decay::Cosine { steps, end }) }
    }

    /// A factor of `gamma` after every `steps`: PyTorch's `StepLR`.
    pub fn step(steps: usize, gamma: f64) -> Self {
        Self { warm_up: 0, decay: Some(Decay::Step { steps, gamma }) }
    }

    /// `gamma` to the power `t`: PyTorch's `ExponentialLR`.
    pub fn exponential(gamma: f64) -> Self {
        Self::step(1, gamma)
    }

    /// Puts this many steps in front, with the factor `(t + 1) / steps`. The rest counts its `t` from their end.
    pub fn warm_up(self, steps: usize) -> Self {
        Self { warm_up: steps, ..self }
    }

    pub(super) fn check(self) -> Result<()> {
        let Some(decay) = self.decay else { return Ok(()) };
        let (Decay::Linear { steps, .. } | Decay::Cosine { steps, .. } | Decay::Step { steps, .. }) = decay;
        require!(steps > 0, "the schedule has 0 `steps`, and must have at least 1");
        match decay {
            Decay::Linear { end, .. } | Decay::Cosine { end, .. } => require_amount("end", end),
            Decay::Step { gamma, .. } => require_amount("gamma", gamma),
        }
    }

    /// The rate of the step that comes after `taken` others.
    pub(super) fn rate(self, base: Any, taken: Any) -> Any {
        let (float, whole) = (|count: Any| count.cast_to(base.ty()), |count| i64::try_from(count).unwrap_or(i64::MAX));
        let t = (taken - whole(self.warm_up)).max(0);
        let left = |steps: usize| float((t.like(whole(steps)) - t).max(0)) / steps as f64;
        let decayed = match self.decay {
            None => base,
            Some(Decay::Linear { steps, end }) => base * left(steps).fma(1.0 - end, end),
            Some(Decay::Cosine { steps, end }) => base * (left(steps) * FRAC_PI_2).sin().square().fma(1.0 - end, end),
            Some(Decay::Step { steps, gamma }) => {
                // A `gamma` near 1 would lose its digits in f32, which its logarithm keeps.
                let times = float(t / whole(steps));
                base * times.eq(0).select(base.like(1), (times * gamma.ln()).exp())
            }
        };
        if self.warm_up == 0 {
            return decayed;
        }
        (taken + 1).lt(whole(self.warm_up)).select(base * float(taken + 1) / self.warm_up as f64, decayed)
    }
}
