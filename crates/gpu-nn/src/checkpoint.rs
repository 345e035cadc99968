//! A model's tensors to and from a file.

use std::collections::BTreeMap;
use std::path::Path;

use gpu_core::internal::{RawTensor, op};
use gpu_core::{refuse, require};
use gpu_io::Array;
use gpu_ops::{AnyTensor, Backend, Parameters, Result};

/// Writes a model's [`state_dict`](Parameters::state_dict) as a `.safetensors` file, whole or not at all. In Python,
/// `module.load_state_dict(safetensors.torch.load_file(path))` reads it.
pub fn save<B: Backend, T>(model: &(impl Parameters<B, T> + ?Sized), path: impl AsRef<Path>) -> Result<()> {
    let read = |(name, tensor)| Ok((name, Array::from_any_tensor(&tensor)?));
    let arrays: Vec<_> = model.state_dict().into_iter().map(read).collect::<Result<_>>()?;
    gpu_io::write_safetensors(path, arrays.iter().map(|(name, array)| (name, array)))
}

/// Overwrites a model's tensors with those of a `.safetensors` file, as [`load_state_dict`] does. In Python,
/// `safetensors.torch.save_file(module.state_dict(), path)` writes one.
pub fn load<B: Backend, T>(model: &(impl Parameters<B, T> + ?Sized), path: impl AsRef<Path>) -> Result<()> {
    load_state_dict(model, &gpu_io::read_safetensors(path)?)
}

/// Overwrites a model's tensors in place, so that its optimizer and recordings see them. Floats are rounded to the
/// model's type.
///
/// # Errors
/// A name that only one side has, another shape, or a value that the model's type cannot hold. Nothing has changed
/// then. A tensor that the model holds under several names needs only one of them.
pub fn load_state_dict<B: Backend, T>(
    model: &(impl Parameters<B, T> + ?Sized),
    saved: &BTreeMap<String, Array>,
) -> Result<()> {
    let own = model.state_dict();
    op("load", || {
        let is_given = |tensor: &AnyTensor<B>| {
            own.iter().any(|(name, other)| saved.contains_key(name) && is_tied(tensor.raw(), other.raw()))
        };
        let missing = own.iter().filter(|(name, tensor)| !saved.contains_key(name) && !is_given(tensor));
        let extra = saved.keys().filter(|&name| own.iter().all(|(known, _)| known != name));
        let complaints = [listed("the file lacks", missing.map(|(name, _)| name)), listed("the model lacks", extra)];
        let complaints: Vec<_> = complaints.into_iter().flatten().collect();
        require!(complaints.is_empty(), "{}", complaints.join(", and "));

        let given = own.iter().filter_map(|(name, tensor)| Some((name, tensor, saved.get(name)?)));
        let copies: Vec<_> =
            given.map(|(name, tensor, array)| Ok((tensor, upload(name, tensor, array)?))).collect::<Result<_>>()?;
        let Some((first, _)) = copies.first() else { return Ok(()) };
        first.raw().runtime().all_or_nothing(|| copies.iter().try_for_each(|(own, new)| own.raw().copy_from(new.raw())))
    })
}

fn upload<B: Backend>(name: &str, own: &AnyTensor<B>, array: &Array) -> Result<AnyTensor<B>> {
    let (given, shape) = (array.shape(), own.shape());
    require!(given == shape, "`{name}` has shape {given:?} in the file, and {shape:?} in the model");
    match if own.dtype().is_float() { array.rounded_to(own.dtype()) } else { array.exactly_as(own.dtype()) } {
        Ok(converted) => converted.to_any_tensor(&own.device()),
        Err(error) => refuse!("`{name}`: {error}"),
    }
}

fn is_tied(a: &RawTensor, b: &RawTensor) -> bool {
    (a.buffer_id(), a.offset(), a.shape(), a.strides()) == (b.buffer_id(), b.offset(), b.shape(), b.strides())
}

/// The first few names, if there are any.
fn listed<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Option<String> {
    const SHOWN: usize = 4;
    let names: Vec<_> = names.map(|name| format!("`{name}`")).collect();
    let rest = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    (!names.is_empty()).then(|| format!("{what} {}{rest}", names[..names.len().min(SHOWN)].join(", ")))
}
