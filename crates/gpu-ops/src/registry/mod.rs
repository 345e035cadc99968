//! Every op by name, for programs that choose ops and types at run time.
//!
//! ```
//! use gpu_ops::prelude::*;
//! use gpu_ops::registry;
//!
//! # let device = Device::<gpu_cpu::Cpu>::open(0)?;
//! let x = Tensor::new(&device, &[1.9f32, -1.9])?;
//! let outputs = registry::find("cast")?.run(&device, &[("x", &x.into())], &[("dtype", "i32")])?;
//! assert_eq!(outputs[0].typed::<i32>()?.to_vec()?, [1, -1]);
//! # Ok::<(), gpu_ops::Error>(())
//! ```

mod call;
mod custom;
mod parameter;

use gpu_core::internal::{RawTensor, op};
use gpu_core::{AnyTensor, Backend, DType, Device, Result, refuse};

pub(crate) use self::call::Call;
pub use self::custom::{AnyBackend, register};
pub(crate) use self::parameter::{Parameter, parse_choice};

/// The ops of each family, in the order of the manual.
const FAMILIES: &[&[Op]] = &[
    // One family a line.
    crate::elementwise::arithmetic::OPS,
    crate::elementwise::arithmetic::OPERATORS,
    crate::elementwise::functions::OPS,
    crate::elementwise::functions::WITH_OPTIONS,
    crate::elementwise::logic::COMPARISONS,
    crate::elementwise::logic::OPS,
    crate::elementwise::layout::OPS,
    crate::shaping::OPS,
    crate::reduce::OPS,
    crate::scan::OPS,
    crate::dense::OPS,
    crate::attention::OPS,
    crate::norm::OPS,
    crate::train::OPS,
    crate::index::OPS,
    crate::sparse::OPS,
    crate::sparse::GEOMETRY_OPS,
    crate::sort::OPS,
    crate::select::OPS,
];

/// Every op: the built-in ones, then those that have been [registered](register).
pub fn ops() -> impl Iterator<Item = &'static Op> {
    built_in().chain(custom::registered().into_iter().map(|(op, _)| op))
}

#[doc(hidden)]
pub fn built_in() -> impl Iterator<Item = &'static Op> {
    FAMILIES.iter().copied().flatten()
}

/// The op with this name.
pub fn find(name: &str) -> Result<&'static Op> {
    match ops().find(|op| op.name() == name) {
        Some(op) => Ok(op),
        None => refuse!("there is no op named {name:?}"),
    }
}

/// An op that can be run by name.
#[derive(Debug)]
pub struct Op {
    signature: &'static str,
    types: &'static [DType],
    summary: &'static str,
    run: fn(&Call<'_>) -> Result<Vec<RawTensor>>,
}

/// One of an op's inputs or parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slot<'a> {
    /// Its name.
    pub name: &'a str,
    /// Whether it may be left out.
    pub optional: bool,
}

impl Op {
    /// `run` gives the outputs in the order of the [`signature`](Self::signature).
    pub(crate) const fn new(
        signature: &'static str,
        types: &'static [DType],
        summary: &'static str,
        run: fn(&Call<'_>) -> Result<Vec<RawTensor>>,
    ) -> Self {
        Self { signature, types, summary, run }
    }

    /// `name(inputs; parameters) -> outputs`, with optional ones in brackets. A single output is named `out`, and is
    /// left out here: `topk(x; k, dim, [largest]) -> values, indices`, `relu(x)`.
    pub fn signature(&self) -> &str {
        self.signature
    }

    /// The op's name.
    pub fn name(&self) -> &str {
        parts(self.signature)[0]
    }

    /// What it does, in a sentence or two.
    pub fn summary(&self) -> &str {
        self.summary
    }

    /// The element types that it computes on. Indices and masks have their own.
    pub fn types(&self) -> &[DType] {
        self.types
    }

    /// The tensors that it takes.
    pub fn inputs(&self) -> impl Iterator<Item = Slot<'_>> {
        slots(parts(self.signature)[1])
    }

    /// The other values that it takes, as text: `-1`, `1e-7`, `true`, `mean`, `2,0,1`.
    pub fn parameters(&self) -> impl Iterator<Item = Slot<'_>> {
        slots(parts(self.signature)[2])
    }

    /// The names of its outputs.
    pub fn outputs(&self) -> impl Iterator<Item = &str> {
        slots(parts(self.signature)[3]).map(|slot| slot.name)
    }

    /// Queues the op, and gives its [`outputs`](Self::outputs) in order, less a last one in brackets that does not
    /// apply. An unknown, repeated or missing name is refused.
    pub fn run<B: Backend>(
        &self,
        device: &Device<B>,
        inputs: &[(&str, &AnyTensor<B>)],
        parameters: &[(&str, &str)],
    ) -> Result<Vec<AnyTensor<B>>> {
        let inputs: Vec<_> = inputs.iter().map(|&(name, tensor)| (name, tensor.raw())).collect();
        let outputs =
            op(parts(self.signature)[0], || (self.run)(&Call::new(self, device.runtime(), &inputs, parameters)?))?;
        Ok(outputs.into_iter().map(AnyTensor::from_raw).collect())
    }
}

/// A signature's name, and its lists of inputs, parameters and outputs.
fn parts(signature: &str) -> [&str; 4] {
    let (call, outputs) = signature.split_once(") -> ").unwrap_or((signature.trim_end_matches(')'), "out"));
    let (name, slots) = call.split_once('(').unwrap_or((call, ""));
    let (inputs, parameters) = slots.split_once(';').unwrap_or((slots, ""));
    [name, inputs, parameters, outputs]
}

fn slots(list: &str) -> impl Iterator<Item = Slot<'_>> {
    let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
    names.map(|name| Slot { name: name.trim_matches(['[', ']']), optional: name.starts_with('[') })
}
