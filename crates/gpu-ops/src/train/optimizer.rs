//! What all optimizers share: their parameters, their state, and the checks that come before a step.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use gpu_core::internal::{Any, RawTensor, op};
use gpu_core::{AnyTensor, Backend, DType, Float, Result, Tensor, refuse, require};

use super::{Adam, Sgd};

/// Updates a model's parameters in place, by [`Adam`] or [`Sgd`], with one kernel for each.
///
/// The step count and the learning rate live on the device, so a step reads nothing back. The state of f16 and bf16
/// parameters is held in f32. Parameters and gradients are given as lists of tensors, or of references to them.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::new(&device, &[1.0f32, -2.0])?;
/// let adam = Optimizer::adam(&[&x], 0.1, Adam::default().weight_decay(1e-4))?;
/// for _ in 0..200 {
///     let gradient = (2.0 * &x)?; // of the sum of squares
///     adam.step(&[gradient])?;
/// }
/// assert!(x.abs()?.max(..)?.item()? < 1e-3);
///
/// // The second optimizer goes on where the first one stopped, with its rate and its velocity of 1.
/// let (y, gradient) = (Tensor::new(&device, &[0.0f32])?, Tensor::new(&device, &[1.0])?);
/// let sgd = || Optimizer::sgd(&[&y], 1.0, Sgd::default().momentum(0.5));
/// let (first, second) = (sgd()?, sgd()?);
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
    pub fn adam(parameters: &[impl Borrow<Tensor<B, T>>], learning_rate: f64, options: Adam) -> Result<Self> {
        Self::new(Rule::Adam(options), parameters, learning_rate)
    }

    /// Stochastic gradient descent, over at least one parameter. It keeps handles to them. [Example](Self#example)
    pub fn sgd(parameters: &[impl Borrow<Tensor<B, T>>], learning_rate: f64, options: Sgd) -> Result<Self> {
        Self::new(Rule::Sgd(options), parameters, learning_rate)
    }

    /// Takes one step, from a gradient for each parameter, in their order. A gradient may be a view of any parameter,
    /// and is read as it was before the step. A step that fails changes nothing. [Example](Self#example)
    pub fn step(&self, gradients: &[impl Borrow<Tensor<B, T>>]) -> Result<()> {
        op(self.raw.rule.name(), || self.raw.step(&Tensor::raws(gradients)))
    }

    /// Sets the learning rate of the steps that are queued from now on. [Example](Self#example)
    pub fn set_learning_rate(&self, learning_rate: f64) -> Result<()> {
        op("set_learning_rate", || self.raw.set_learning_rate(learning_rate))
    }

    /// Handles to all that changes as it runs, by name: `learning_rate`, `step`, and for parameter `i` Adam's
    /// `exp_avg.i` and `exp_avg_sq.i`, or `momentum_buffer.i`. Later steps show in them: copy or write them to save it.
    /// [Example](Self#example)
    pub fn state(&self) -> Vec<(String, AnyTensor<B>)> {
        self.raw.state().into_iter().map(|(name, tensor)| (name, AnyTensor::from_raw(tensor.clone()))).collect()
    }

    /// Copies in a saved [`state`](Self::state), in any order. If it fails, it changes nothing. [Example](Self#example)
    pub fn load_state(&self, saved: &[(String, AnyTensor<B>)]) -> Result<()> {
        let saved: Vec<_> = saved.iter().map(|(name, tensor)| (name.as_str(), tensor.raw())).collect();
        op("load_state", || self.raw.load_state(&saved))
    }

    fn new(rule: Rule, parameters: &[impl Borrow<Tensor<B, T>>], learning_rate: f64) -> Result<Self> {
        let raw = op(rule.name(), || RawOptimizer::new(rule, &Tensor::raws(parameters), learning_rate))?;
        Ok(Self { raw, types: PhantomData })
    }
}

impl<B, T> fmt::Debug for Optimizer<B, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Optimizer").field("rule", &self.raw.rule).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug)]
enum Rule {
    Adam(Adam),
    Sgd(Sgd),
}

impl Rule {
    fn name(self) -> &'static str {
        if matches!(self, Self::Adam(_)) { "adam" } else { "sgd" }
    }

    /// Checks the options, and names the tensors that the rule keeps for each parameter.
    fn averages(self) -> Result<&'static [&'static str]> {
        match self {
            Self::Adam(adam) => adam.averages(),
            Self::Sgd(sgd) => sgd.averages(),
        }
    }
}

/// A tensor being trained, with the running averages that its rule keeps.
pub(super) struct Parameter {
    pub value: RawTensor,
    pub averages: Vec<RawTensor>,
}

/// The numbers that all parameters share, each of rank 0.
pub(super) struct Clock {
    pub learning_rate: RawTensor,
    pub steps: RawTensor,
}

struct RawOptimizer {
    rule: Rule,
    clock: Clock,
    average_names: &'static [&'static str],
    parameters: Vec<Parameter>,
    /// The buffers of the parameters and the state.
    written: BTreeSet<usize>,
}

impl RawOptimizer {
    fn new(rule: Rule, values: &[&RawTensor], learning_rate: f64) -> Result<Self> {
        let Some(first) = values.first() else { refuse!("there are no parameters") };
        let (runtime, dtype, average_names) = (first.runtime(), first.dtype().accumulator(), rule.averages()?);
        let parameter = |(position, &value): (usize, &&RawTensor)| {
            require!(Arc::ptr_eq(value.runtime(), runtime), "parameters 0 and {position} are on different devices");
            value.require_writable()?;
            let averages = average_names.iter().map(|_| RawTensor::zeros(runtime, dtype, value.shape()));
            Ok(Parameter { value: value.clone(), averages: averages.collect::<Result<_>>()? })
        };
        let parameters = values.iter().enumerate().map(parameter).collect::<Result<_>>()?;
        let clock = Clock {
            learning_rate: first.new_uninitialized(dtype, &[])?,
            steps: RawTensor::zeros(runtime, DType::I64, &[])?,
        };
        let mut optimizer = Self { rule, clock, average_names, parameters, written: BTreeSet::new() };
        let state = optimizer.state().into_iter().map(|(_, tensor)| tensor);
        optimizer.written = state.chain(values.iter().copied()).map(RawTensor::buffer_id).collect();
        optimizer.set_learning_rate(learning_rate)?;
        Ok(optimizer)
    }

    fn set_learning_rate(&self, rate: f64) -> Result<()> {
        require_amount("learning_rate", rate)?;
        self.clock.learning_rate.fill(Any::number(self.clock.learning_rate.dtype().register(), rate))
    }

    fn step(&self, gradients: &[&RawTensor]) -> Result<()> {
        let (given, wanted) = (gradients.len(), self.parameters.len());
        require!(given == wanted, "there are {given} gradients for {wanted} parameters");
        for (position, (parameter, gradient)) in self.parameters.iter().zip(gradients).enumerate() {
            require_alike(format_args!("gradient {position}"), gradient, &parameter.value)?;
        }
        let gradients: Vec<_> = gradients.iter().map(|gradient| self.apart(gradient)).collect::<Result<_>>()?;
        let pairs = self.parameters.iter().zip(&gradients);
        self.clock.steps.runtime().all_or_nothing(|| match self.rule {
            Rule::Adam(adam) => adam.step(&self.clock, pairs),
            Rule::Sgd(sgd) => sgd.step(&self.clock, pairs),
        })
    }

    /// An input, or a copy of it if an earlier kernel of the same call could change it.
    fn apart(&self, input: &RawTensor) -> Result<RawTensor> {
        if self.written.contains(&input.buffer_id()) { input.copy() } else { Ok(input.clone()) }
    }

    fn state(&self) -> Vec<(String, &RawTensor)> {
        let mut state = vec![("learning_rate".into(), &self.clock.learning_rate), ("step".into(), &self.clock.steps)];
        for (position, parameter) in self.parameters.iter().enumerate() {
            state.extend(self.average_names.iter().map(|name| format!("{name}.{position}")).zip(&parameter.averages));
        }
        state
    }

    fn load_state(&self, saved: &[(&str, &RawTensor)]) -> Result<()> {
        let mut wanted: BTreeMap<_, _> = self.state().into_iter().collect();
        let mut copies = Vec::new();
        for &(name, source) in saved {
            let Some(own) = wanted.remove(name) else { refuse!("`{name}` is repeated, or not of this optimizer") };
            require_alike(format_args!("`{name}`"), source, own)?;
            copies.push((own, self.apart(source)?));
        }
        if let Some(name) = wanted.keys().next() {
            refuse!("`{name}` is missing");
        }
        self.clock.steps.runtime().all_or_nothing(|| copies.iter().try_for_each(|(own, source)| own.copy_from(source)))
    }
}

fn require_alike(what: fmt::Arguments<'_>, given: &RawTensor, own: &RawTensor) -> Result<()> {
    let (dtype, shape) = (own.dtype(), own.shape());
    let fits = given.dtype() == dtype && given.shape() == shape;
    require!(fits, "{what} is {}{:?}, and must be {dtype}{shape:?}", given.dtype(), given.shape());
    require!(Arc::ptr_eq(given.runtime(), own.runtime()), "{what} is on another device; move it with `to_device`");
    Ok(())
}

pub(crate) fn require_amount(name: &str, value: f64) -> Result<()> {
    require!(value.is_finite() && value >= 0.0, "`{name}` is {value}, and must be finite and at least 0");
    Ok(())
}

/// The gradient with that of the penalty `weight_decay / 2 * value²` added.
pub(super) fn with_decay(gradient: Any, value: Any, weight_decay: f64) -> Any {
    if weight_decay == 0.0 { gradient } else { value.fma(weight_decay, gradient) }
}
