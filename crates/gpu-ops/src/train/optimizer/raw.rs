//! An optimizer without its types: its state, and the checks that come before a step.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use gpu_core::internal::{Any, RawTensor};
use gpu_core::{DType, Result, refuse, require};

use super::Schedule;
use super::clip::write_norm;
use super::formula::{Formula, Rule};
use super::parameter::Parameter;
use super::step::{Clock, step};
use crate::train::require_amount;

pub(super) struct RawOptimizer {
    pub formula: Formula,
    pub clock: Clock,
    pub parameters: Vec<Parameter>,
    average_names: &'static [&'static str],
    /// The tensors as they were given, the tied ones too, and what messages call them.
    given: Vec<RawTensor>,
    names: Vec<String>,
    /// The buffers of the parameters and the state.
    written: BTreeSet<usize>,
}

impl RawOptimizer {
    pub fn new(rule: Rule, (names, given): (Vec<String>, Vec<RawTensor>), learning_rate: f64) -> Result<Self> {
        let Some(first) = given.first() else { refuse!("there are no parameters") };
        let (runtime, average_names) = (first.runtime(), rule.averages()?);
        for (name, value) in names.iter().zip(&given) {
            require!(
                Arc::ptr_eq(value.runtime(), runtime),
                "parameters {} and {name} are on different devices",
                names[0]
            );
            value.require_writable()?;
        }
        let dtype = if given.iter().any(|value| value.dtype() == DType::F64) { DType::F64 } else { DType::F32 };
        let clock = Clock {
            steps: RawTensor::zeros(runtime, DType::I64, &[])?,
            learning_rate: first.new_uninitialized(dtype, &[])?,
            norm: None,
            readers: RawTensor::zeros(runtime, DType::U32, &[])?,
        };
        let parameters = Parameter::distinct(&given, average_names.len())?;
        let tensors = parameters.iter().flat_map(Parameter::held).chain([&clock.steps, &clock.learning_rate]);
        let written = tensors.map(RawTensor::buffer_id).collect();
        let formula = Formula { rule, schedule: Schedule::default(), max_norm: None, max_value: None };
        let optimizer = Self { formula, clock, parameters, average_names, given, names, written };
        optimizer.set_learning_rate(learning_rate)?;
        Ok(optimizer)
    }

    pub fn set_learning_rate(&self, rate: f64) -> Result<()> {
        require_amount("learning_rate", rate)?;
        self.clock.learning_rate.fill(Any::number(self.clock.learning_rate.dtype().register(), rate))
    }

    pub fn step(&self, gradients: &[RawTensor]) -> Result<()> {
        let (given, wanted) = (gradients.len(), self.given.len());
        require!(given == wanted, "there are {given} gradients for {wanted} parameters");
        for ((name, value), gradient) in self.names.iter().zip(&self.given).zip(gradients) {
            require_alike(format_args!("gradient {name}"), gradient, value)?;
        }
        let total = |parameter: &Parameter| self.apart(&parameter.gradient(&self.given, gradients)?);
        let gradients: Vec<_> = self.parameters.iter().map(total).collect::<Result<_>>()?;
        self.clock.steps.runtime().all_or_nothing(|| {
            self.clock.norm.iter().try_for_each(|norm| write_norm(&gradients, norm))?;
            step(self.formula, &self.clock, self.parameters.iter().zip(&gradients))
        })
    }

    /// An input, or a copy of it if a kernel of the same call could change it.
    fn apart(&self, input: &RawTensor) -> Result<RawTensor> {
        let is_borrowed_back = || input.is_shared() && self.given.iter().any(|value| value.may_overlap(input));
        if self.written.contains(&input.buffer_id()) || is_borrowed_back() { input.copy() } else { Ok(input.clone()) }
    }

    /// The names are a stored format.
    pub fn state(&self) -> Vec<(String, &RawTensor)> {
        let mut state = vec![("learning_rate".into(), &self.clock.learning_rate), ("step".into(), &self.clock.steps)];
        for Parameter { positions, averages, .. } in &self.parameters {
            state.extend(self.average_names.iter().map(|name| format!("{name}.{}", positions[0])).zip(averages));
        }
        state.extend(self.masters());
        state
    }

    fn masters(&self) -> impl Iterator<Item = (String, &RawTensor)> {
        self.parameters.iter().filter_map(|Parameter { positions, master, .. }| {
            Some((format!("master_weight.{}", positions[0]), master.as_ref()?))
        })
    }

    pub fn load_state(&self, saved: &[(&str, &RawTensor)]) -> Result<()> {
        let mut wanted: BTreeMap<_, _> = self.state().into_iter().collect();
        let mut copies = Vec::new();
        for &(name, source) in saved {
            let Some(own) = wanted.remove(name) else { refuse!("`{name}` is repeated, or not of this optimizer") };
            require_alike(format_args!("`{name}`"), source, own)?;
            copies.push((own, self.apart(source)?));
        }
        // In a state without master weights, the parameters are all that there is.
        let unsaved: Vec<_> = self.masters().filter(|(name, _)| wanted.remove(name).is_some()).collect();
        if let Some(name) = wanted.keys().next() {
            refuse!("`{name}` is missing");
        }
        self.clock.steps.runtime().all_or_nothing(|| {
            copies.iter().try_for_each(|(own, source)| own.copy_from(source))?;
            // A master of 0 gives way to any other weight, whether that is loaded before this or after.
            unsaved.iter().try_for_each(|(_, master)| master.fill(Any::number(master.dtype().register(), 0)))?;
            // After a step from a bad index, this would keep the error alive.
            self.clock.readers.fill(Any::number(DType::U32.register(), 0))
        })
    }
}

fn require_alike(what: fmt::Arguments<'_>, given: &RawTensor, own: &RawTensor) -> Result<()> {
    let (dtype, shape) = (own.dtype(), own.shape());
    let fits = given.dtype() == dtype && given.shape() == shape;
    require!(fits, "{what} is {}{:?}, and must be {dtype}{shape:?}", given.dtype(), given.shape());
    require!(Arc::ptr_eq(given.runtime(), own.runtime()), "{what} is on another device; move it with `to_device`");
    Ok(())
}
