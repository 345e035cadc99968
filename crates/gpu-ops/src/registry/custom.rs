//! Users' own ops, beside the built-in ones.

use std::sync::{PoisonError, RwLock};

use gpu_core::internal::{RawTensor, Runtime};
use gpu_core::{AnyTensor, Backend, DType, Device, DeviceInfo, Result, refuse, require};

use super::{Call, FAMILIES, Op};

/// The backend that a registered op sees: it stands for whichever one the op is run on. No device opens as this.
#[derive(Clone, Copy, Debug)]
pub struct AnyBackend(());

impl Backend for AnyBackend {
    const NAME: &'static str = "any";

    fn devices() -> Result<Vec<DeviceInfo>> {
        refuse!("`AnyBackend` has no devices of its own")
    }

    fn open_runtime(_: usize) -> Result<Runtime> {
        refuse!("`AnyBackend` has no devices of its own")
    }
}

type Tensor = AnyTensor<AnyBackend>;
type Function = dyn Fn(&Device<AnyBackend>, &[(&str, &Tensor)], &[(&str, &str)]) -> Result<Vec<Tensor>> + Send + Sync;

static REGISTERED: RwLock<Vec<(&'static Op, &'static Function)>> = RwLock::new(Vec::new());

/// Adds an op to those that [`find`](super::find) and [`ops`](super::ops) know, for the rest of the program.
///
/// The [`signature`](Op::signature) names it. `run` is called with the inputs and parameters in the signature's order,
/// once their names and the inputs' `types` are checked, and gives the outputs in that order too.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// use gpu_ops::{DType, registry};
///
/// let double = registry::register("double(x)", &[DType::I32], "Twice `x`.", |_device, inputs, _parameters| {
///     Ok(vec![(inputs[0].1.typed::<i32>()? * 2)?.into()])
/// })?;
/// let outputs = double.run(&device, &[("x", &Tensor::new(&device, &[21])?.into())], &[])?;
/// assert_eq!(outputs[0].typed::<i32>()?.item()?, 42);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
///
/// # Errors
/// A malformed signature, or a name that is taken.
pub fn register(
    signature: &str,
    types: &[DType],
    summary: &str,
    run: impl Fn(&Device<AnyBackend>, &[(&str, &Tensor)], &[(&str, &str)]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
) -> Result<&'static Op> {
    let [name, inputs, parameters, outputs] = super::parts(signature);
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let is_sound = signature.contains(')')
        && [inputs, parameters, outputs].into_iter().flat_map(super::slots).all(|slot| is_name(slot.name));
    require!(is_name(name) && is_sound, "{signature:?} is not of the form `name(inputs; parameters) -> outputs`");
    let mut registered = REGISTERED.write().unwrap_or_else(PoisonError::into_inner);
    let mut known = FAMILIES.iter().copied().flatten().chain(registered.iter().map(|&(op, _)| op));
    require!(known.all(|op| op.name() != name), "there is already an op named {name:?}");
    let op = Box::leak(Box::new(Op::new(
        signature.to_owned().leak(),
        types.to_vec().leak(),
        summary.to_owned().leak(),
        run_registered,
    )));
    registered.push((op, Box::leak(Box::new(run))));
    Ok(op)
}

pub(super) fn registered() -> Vec<(&'static Op, &'static Function)> {
    REGISTERED.read().unwrap_or_else(PoisonError::into_inner).clone()
}

fn run_registered(call: &Call<'_>) -> Result<Vec<RawTensor>> {
    let op = call.op;
    let Some((_, run)) = registered().into_iter().find(|&(known, _)| std::ptr::eq(known, op)) else {
        refuse!("the op is not registered")
    };
    let mut tensors = Vec::new();
    for slot in op.inputs() {
        tensors.extend(call.optional_input(slot.name)?.map(|raw| (slot.name, Tensor::from_raw(raw.clone()))));
    }
    let inputs: Vec<_> = tensors.iter().map(|(name, tensor)| (*name, tensor)).collect();
    let parameters =
        op.parameters().filter_map(|slot| call.parameters.iter().copied().find(|&(name, _)| name == slot.name));
    let outputs = run(&Device::from_runtime(call.runtime.clone()), &inputs, &parameters.collect::<Vec<_>>())?;
    require!(outputs.len() == op.outputs().count(), "it gave {} outputs for {}", outputs.len(), op.signature());
    Ok(outputs.iter().map(|output| output.raw().clone()).collect())
}
