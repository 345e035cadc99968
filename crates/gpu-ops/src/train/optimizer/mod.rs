//! Optimizers, with their schedules and gradient clipping.

mod adam;
mod clip;
mod formula;
mod parameter;
mod pieces;
mod raw;
mod schedule;
mod sgd;
mod step;

use std::fmt;
use std::marker::PhantomData;

use gpu_core::internal::{RawTensor, map_one, op};
use gpu_core::{AnyTensor, Backend, DType, Float, Result, Tensor, refuse, require};

pub use self::adam::Adam;
use self::formula::Rule;
use self::raw::RawOptimizer;
pub use self::schedule::Schedule;
pub use self::sgd::Sgd;
use crate::Parameters;

/// Updates a model's [`Parameters`] in place, by [`Adam`] or [`Sgd`].
///
/// The step count and the learning rate live on the device, so a step reads nothing back and can be recorded. Small
/// parameters share one launch. For f16 and bf16 it keeps its averages, and a master copy of each weight, in f32.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::new(&device, &[3.0f32, -4.0])?; // or a model, or a list of tensors
/// let adam = Optimizer::adam(&x, 0.1, Adam::default().weight_decay(1e-4))?
///     .schedule(Schedule::cosine(190, 0.0).warm_up(10))?
///     .clip_grad_norm(1.0)?;
/// assert!((adam.learning_rate()?.item()? - 0.01).abs() < 1e-8);
/// let (step, ()) = device.record(|| adam.step(&grad(&x, |x| x.square()?.sum(..))?))?;
/// assert!((adam.grad_norm()?.item()? - 10.0).abs() < 1e-5);
/// (1..200).try_for_each(|_| step.replay())?;
/// assert!(x.abs()?.max(..)?.item()? < 0.01);
///
/// // The second optimizer goes on where the first one stopped, with its rate and its velocity of 1.
/// let (y, gradient) = (Tensor::new(&device, &[0.0f32])?, Tensor::new(&device, &[5.0])?);
/// let sgd = || Optimizer::sgd(&[&y], 1.0, Sgd::default().momentum(0.5))?.clip_grad_value(1.0);
/// let (first, second) = (sgd()?, sgd()?.without_master_weights());
/// first.step(&[&gradient])?;
/// first.set_learning_rate(2.0)?;
/// second.load_state(&first.state())?;
/// second.step(&[&gradient])?;
/// assert_eq!(y.item()?, -1.0 - 2.0 * 1.5);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub struct Optimizer<B, T> {
    raw: RawOptimizer,
    types: PhantomData<(B, T)>,
}

impl<B: Backend, T: Float> Optimizer<B, T> {
    /// Adam, over at least one parameter. It keeps handles to them. [Example](Self#example)
    pub fn adam(parameters: &(impl Parameters<B, T> + ?Sized), learning_rate: f64, options: Adam) -> Result<Self> {
        Self::new(Rule::Adam(options), parameters, learning_rate)
    }

    /// Stochastic gradient descent, over at least one parameter. It keeps handles to them. [Example](Self#example)
    pub fn sgd(parameters: &(impl Parameters<B, T> + ?Sized), learning_rate: f64, options: Sgd) -> Result<Self> {
        Self::new(Rule::Sgd(options), parameters, learning_rate)
    }

    /// Multiplies the learning rate by the schedule's factor at each step. [Example](Self#example)
    pub fn schedule(mut self, schedule: Schedule) -> Result<Self> {
        op("schedule", || schedule.check())?;
        self.raw.formula.schedule = schedule;
        Ok(self)
    }

    /// Has each step scale the gradients down if their 2-norm, all together, is above `max_norm`, as PyTorch's
    /// `clip_grad_norm_` does. The caller's tensors stay as they are. [Example](Self#example)
    pub fn clip_grad_norm(mut self, max_norm: f64) -> Result<Self> {
        let rate = &self.raw.clock.learning_rate;
        let norm = op("clip_grad_norm", || {
            require_limit("max_norm", max_norm)?;
            RawTensor::zeros(rate.runtime(), rate.dtype(), &[])
        })?;
        (self.raw.formula.max_norm, self.raw.clock.norm) = (Some(max_norm), Some(norm));
        Ok(self)
    }

    /// Has each step clamp the gradients' elements between `-limit` and `limit`, after any clipping by norm, as
    /// PyTorch's `clip_grad_value_` does. [Example](Self#example)
    pub fn clip_grad_value(mut self, limit: f64) -> Result<Self> {
        op("clip_grad_value", || require_limit("limit", limit))?;
        self.raw.formula.max_value = Some(limit);
        Ok(self)
    }

    /// Saves 4 bytes for each f16 or bf16 weight, but loses any update far below the weight's precision.
    /// [Example](Self#example)
    #[must_use]
    pub fn without_master_weights(mut self) -> Self {
        self.raw.parameters.iter_mut().for_each(|parameter| parameter.master = None);
        self
    }

    /// Takes one step, from gradients in the form or the order of the parameters. A weight that is among those several
    /// times is stepped once, by the sum of its gradients. A gradient may be a view of any parameter, and is read as it
    /// was before the step. A step that is refused changes nothing. [Example](Self#example)
    pub fn step(&self, gradients: &(impl Parameters<B, T> + ?Sized)) -> Result<()> {
        op(self.raw.formula.rule.name(), || self.raw.step(&trained(gradients).1))
    }

    /// Sets the learning rate, before the schedule's factor, of the steps that are queued from now on.
    /// [Example](Self#example)
    pub fn set_learning_rate(&self, learning_rate: f64) -> Result<()> {
        op("set_learning_rate", || self.raw.set_learning_rate(learning_rate))
    }

    /// The rate of the next step, with the schedule's factor. [Example](Self#example)
    pub fn learning_rate(&self) -> Result<Tensor<B, f32>> {
        let (clock, schedule) = (&self.raw.clock, self.raw.formula.schedule);
        Tensor::from_op("learning_rate", || {
            map_one(&[&clock.learning_rate, &clock.steps], DType::F32, |clock| schedule.rate(clock[0], clock[1]))
        })
    }

    /// The norm that the last step's gradients had before [`clip_grad_norm`](Self::clip_grad_norm), which it needs.
    /// [Example](Self#example)
    pub fn grad_norm(&self) -> Result<Tensor<B, f32>> {
        Tensor::from_op("grad_norm", || match &self.raw.clock.norm {
            Some(norm) => norm.cast(DType::F32),
            None => refuse!("the optimizer does not measure it; call `clip_grad_norm`, whose limit may be infinite"),
        })
    }

    /// Handles to all that changes as it runs, by name: `learning_rate`, `step`, and for parameter `i` Adam's
    /// `exp_avg.i` and `exp_avg_sq.i`, or `momentum_buffer.i`, and for half types `master_weight.i`. Later steps show
    /// in them: copy or write them to save it. [Example](Self#example)
    pub fn state(&self) -> Vec<(String, AnyTensor<B>)> {
        self.raw.state().into_iter().map(|(name, tensor)| (name, AnyTensor::from_raw(tensor.clone()))).collect()
    }

    /// Copies in a saved [`state`](Self::state), in any order, with or without master weights. If it fails, it changes
    /// nothing. [Example](Self#example)
    pub fn load_state(&self, saved: &[(String, AnyTensor<B>)]) -> Result<()> {
        let saved: Vec<_> = saved.iter().map(|(name, tensor)| (name.as_str(), tensor.raw())).collect();
        op("load_state", || self.raw.load_state(&saved))
    }

    fn new(rule: Rule, parameters: &(impl Parameters<B, T> + ?Sized), learning_rate: f64) -> Result<Self> {
        Ok(Self {
            raw: op(rule.name(), || RawOptimizer::new(rule, trained(parameters), learning_rate))?,
            types: PhantomData,
        })
    }
}

impl<B, T> fmt::Debug for Optimizer<B, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Optimizer").field("formula", &self.raw.formula).finish_non_exhaustive()
    }
}

/// The names, of which a lone tensor has none but its position, and the tensors.
fn trained<B: Backend, T>(whole: &(impl Parameters<B, T> + ?Sized)) -> (Vec<String>, Vec<RawTensor>) {
    let named = whole.named_parameters().into_iter();
    named.map(|(name, tensor)| (if name.is_empty() { "0".into() } else { name }, tensor.raw().detach())).unzip()
}

fn require_limit(name: &str, limit: f64) -> Result<()> {
    require!(limit >= 0.0, "`{name}` is {limit}, and must be at least 0");
    Ok(())
}
