//! The named inputs and parameters of one run of an op.

use std::sync::Arc;

use gpu_core::internal::{Any, RawOperand, RawTensor, Runtime};
use gpu_core::{DType, Error, ErrorKind, Result, refuse, require};

use super::parameter::{Parameter, parse_number};
use super::{Op, Slot};
use crate::types::require_type;

/// What an op was given, with every name known to it and none missing.
pub(crate) struct Call<'a> {
    pub(super) op: &'a Op,
    pub runtime: &'a Arc<Runtime>,
    inputs: &'a [(&'a str, &'a RawTensor)],
    pub(super) parameters: &'a [(&'a str, &'a str)],
}

impl<'a> Call<'a> {
    pub(super) fn new(
        op: &'a Op,
        runtime: &'a Arc<Runtime>,
        inputs: &'a [(&'a str, &'a RawTensor)],
        parameters: &'a [(&'a str, &'a str)],
    ) -> Result<Self> {
        check_names(op, "input", op.inputs().collect(), inputs.iter().map(|&(name, _)| name).collect())?;
        check_names(op, "parameter", op.parameters().collect(), parameters.iter().map(|&(name, _)| name).collect())?;
        for (name, input) in inputs {
            require!(Arc::ptr_eq(input.runtime(), runtime), "`{name}` is on another device; move it with `to_device`");
        }
        Ok(Self { op, runtime, inputs, parameters })
    }

    /// An input that holds data, and so has one of the op's types.
    pub fn input(&self, name: &str) -> Result<&'a RawTensor> {
        self.input_of(name, self.op.types)
    }

    /// An input with types of its own, such as an index or a mask.
    pub fn input_of(&self, name: &str, types: &[DType]) -> Result<&'a RawTensor> {
        let Some(&(_, input)) = self.inputs.iter().find(|&&(given, _)| given == name) else {
            refuse!("the input `{name}` is missing")
        };
        require_type(name, input, types)?;
        Ok(input)
    }

    /// As [`input`](Self::input), for one that may be left out.
    pub fn optional_input(&self, name: &str) -> Result<Option<&'a RawTensor>> {
        self.optional_input_of(name, self.op.types)
    }

    /// As [`input_of`](Self::input_of), for one that may be left out.
    pub fn optional_input_of(&self, name: &str, types: &[DType]) -> Result<Option<&'a RawTensor>> {
        self.inputs.iter().any(|&(given, _)| given == name).then(|| self.input_of(name, types)).transpose()
    }

    /// An operand of `dtype` that is either an input or a parameter.
    pub fn operand(&self, name: &str, dtype: DType) -> Result<RawOperand<'a>> {
        let input = self.inputs.iter().find(|&&(given, _)| given == name);
        match (input, self.optional_number(name, dtype)?) {
            (Some((_, tensor)), None) => Ok(RawOperand::Tensor(tensor)),
            (None, Some(number)) => Ok(RawOperand::Number(number)),
            (None, None) => refuse!("`{name}` is missing; give it as an input or a parameter"),
            (Some(_), Some(_)) => refuse!("`{name}` is given both as an input and as a parameter"),
        }
    }

    pub fn parameter<P: Parameter>(&self, name: &str) -> Result<P> {
        required(name, self.optional_parameter(name)?)
    }

    pub fn optional_parameter<P: Parameter>(&self, name: &str) -> Result<Option<P>> {
        self.parse(name, P::parse)
    }

    /// A parameter that is an element of `dtype`. An integer type takes only what it holds exactly.
    pub fn number(&self, name: &str, dtype: DType) -> Result<Any> {
        required(name, self.optional_number(name, dtype)?)
    }

    pub fn optional_number(&self, name: &str, dtype: DType) -> Result<Option<Any>> {
        self.parse(name, |text| parse_number(text, dtype))
    }

    fn parse<P>(&self, name: &str, parse: impl Fn(&str) -> Result<P, String>) -> Result<Option<P>> {
        let Some(&(_, text)) = self.parameters.iter().find(|&&(given, _)| given == name) else { return Ok(None) };
        let refusal =
            |expected| Error::new(ErrorKind::InvalidInput, format!("`{name}` is {text:?}, and must be {expected}"));
        parse(text.trim()).map(Some).map_err(refusal)
    }
}

fn required<P>(name: &str, value: Option<P>) -> Result<P> {
    value.ok_or_else(|| Error::new(ErrorKind::InvalidInput, format!("the parameter `{name}` is missing")))
}

fn check_names(op: &Op, what: &str, slots: Vec<Slot<'_>>, given: Vec<&str>) -> Result<()> {
    let signature = op.signature;
    for (position, name) in given.iter().enumerate() {
        require!(slots.iter().any(|slot| slot.name == *name), "there is no {what} `{name}` in {signature}");
        require!(!given[..position].contains(name), "the {what} `{name}` is given twice");
    }
    match slots.iter().find(|slot| !slot.optional && !given.contains(&slot.name)) {
        Some(missing) => refuse!("the {what} `{}` of {signature} is missing", missing.name),
        None => Ok(()),
    }
}
