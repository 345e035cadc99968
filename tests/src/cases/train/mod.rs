mod losses;
mod norms;
mod optimizers;
mod steps;

use gpu_ops::{registry, vjp};

use crate::support::*;

pub const FILES: &[&[Case]] = &[losses::CASES, norms::CASES, optimizers::CASES, steps::CASES];

/// Runs an op by name. Gives its result, and from `grad` the gradient by each float input.
fn both_ways(
    device: &Device,
    op: &str,
    inputs: &[(&str, &Host)],
    parameters: &[(&str, &str)],
    grad: &Host,
    mut upload: impl FnMut(&Host) -> Result<AnyTensor>,
) -> Result<Vec<Host>> {
    let (op, tensors) = (registry::find(op)?, inputs.iter().map(|(_, host)| upload(host)).collect::<Result<Vec<_>>>()?);
    let (results, pullback) = vjp(tensors, |tensors| {
        op.run(device, &inputs.iter().map(|&(name, _)| name).zip(tensors).collect::<Vec<_>>(), parameters)
    })?;
    let mut read = vec![Host { op: Some(op.name()), ..Host::read(results[0].raw())? }];
    for gradient in pullback.apply(upload(grad)?)?.iter().filter(|gradient| gradient.dtype().is_float()) {
        read.push(Host::read(gradient.raw())?);
    }
    Ok(read)
}

/// The result and the gradients of [`both_ways`].
fn expect_all_close(got: &[Host], want: &[Host]) -> Result<()> {
    ensure!(got.len() == want.len(), "got {} tensors, want {}", got.len(), want.len());
    let mut pairs = got.iter().zip(want).enumerate();
    pairs.try_for_each(|(number, (got, want))| expect_close(got, want).with_context(|| format!("tensor {number}")))
}
