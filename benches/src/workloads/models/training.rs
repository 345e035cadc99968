//! A model's step as a job, and its check.

use std::rc::Rc;

use anyhow::{Result, ensure};
use gpu_auto::Auto;
use gpu_ops::prelude::*;

use crate::{Job, Tensor};

/// How far a parameter is moved to measure a slope, and the least share of the loss that this must change for f32 to
/// tell.
const DISTANCE: f32 = 0.02;
const LEAST_CHANGE: f32 = 1e-4;
const SLOPE_TOLERANCE: f32 = 0.05;

pub(super) trait Model: Parameters<Auto, Owned = Self, Element = f32> + 'static {}
impl<M: Parameters<Auto, Owned = M, Element = f32> + 'static> Model for M {}

type Loss<M> = dyn Fn(&M) -> gpu_ops::Result<Tensor<f32>>;

pub(super) struct Training<M> {
    model: M,
    loss: Box<Loss<M>>,
    /// All that the loss draws comes from here.
    random: Generator<Auto>,
    adam: Optimizer<Auto, f32>,
}

impl<M: Model> Training<M> {
    pub fn new(
        model: M,
        random: &Generator<Auto>,
        loss: impl Fn(&M) -> gpu_ops::Result<Tensor<f32>> + 'static,
    ) -> Result<Rc<Self>> {
        let adam = Optimizer::adam(&model, 1e-3, Adam::default())?;
        Ok(Rc::new(Self { model, loss: Box::new(loss), random: random.clone(), adam }))
    }

    pub fn job(self: Rc<Self>) -> Job {
        let stepping = self.clone();
        Job::stateful(move || stepping.step(), move |step| self.check(step))
    }

    pub fn replayed(self: Rc<Self>) -> Result<Job> {
        let device = self.random.state().device();
        let held = device.memory_usage().used;
        let (recording, ()) = device.record(|| self.step())?;
        let recorded_bytes = device.memory_usage().used.saturating_sub(held);
        Ok(Job { recorded_bytes, ..Job::stateful(move || recording.replay(), move |step| self.check(step)) })
    }

    fn step(&self) -> gpu_ops::Result<()> {
        self.adam.step(&grad(&self.model, &self.loss)?)
    }

    /// Holds each parameter's gradient against the loss's slope along it, and sees that a step goes downhill. The
    /// forward and the backward pass share no kernel, so a fault in either shows.
    fn check(&self, step: &dyn Fn() -> gpu_ops::Result<()>) -> Result<()> {
        let first_draw = self.random.state().copy()?;
        let rewind = || self.random.state().copy_from(&first_draw);
        let loss_now = || rewind().and_then(|()| (self.loss)(&self.model)?.item());
        let (loss, grads) = value_and_grad(&self.model, &self.loss)?;
        let (loss, mut measured) = (loss.item()?, 0);
        for ((name, value), (_, gradient)) in self.model.named_parameters().into_iter().zip(grads.named_parameters()) {
            let (value, gradient) = (value.typed::<f32>()?, gradient.typed::<f32>()?);
            let (start, slope) = (value.copy()?, gradient.norm(..)?.item()?);
            let distance = DISTANCE.min(20.0 * LEAST_CHANGE * loss / slope);
            if slope * distance < LEAST_CHANGE * loss {
                continue;
            }
            let loss_at = |distance: f32| {
                map_into(&value, (&start, &gradient), |start, gradient| start + gradient * (distance / slope))?;
                loss_now()
            };
            // The loss bends sharply where a few nodes have most of the edges, so shorter distances may be needed.
            let mut seen = Vec::new();
            let agrees = |seen: &f32| (seen / slope - 1.0).abs() < SLOPE_TOLERANCE;
            for distance in [1.0, 4.0, 16.0, 64.0].map(|shorter| distance / shorter) {
                if !seen.iter().any(agrees) {
                    seen.push((loss_at(distance)? - loss_at(-distance)?) / (2.0 * distance));
                }
            }
            value.copy_from(&start)?;
            ensure!(seen.iter().any(agrees), "{name} has the slopes {seen:?}, and its gradient says {slope}");
            measured += 1;
        }
        ensure!(measured > 0, "no gradient is large enough to be measured");
        let values = self.model.named_parameters().into_iter().map(|(_, value)| value.typed::<f32>());
        let values = values.collect::<gpu_ops::Result<Vec<_>>>()?;
        let starts = values.iter().map(Tensor::copy).collect::<gpu_ops::Result<Vec<_>>>()?;
        rewind()?;
        step()?;
        // Adam's first step moves every weight by the whole rate, which can overshoot.
        for (value, start) in values.iter().zip(&starts) {
            map_into(value, (start, value), |start, end| start + (end - start) * 0.1)?;
        }
        let after = loss_now()?;
        ensure!(after < loss, "a tenth of a step took the loss from {loss} to {after}");
        Ok(())
    }
}
