//! `gpuops run`.

use anyhow::{Context, Result, anyhow, ensure};
use gpu_auto::Auto;
use gpu_io::Array;
use gpu_ops::AnyTensor;
use gpu_ops::registry::{self, Op};

use crate::backend::BackendFlags;
use crate::inputs::{InputArguments, OpInputs};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Arguments {
    /// The op's name; `gpuops ops` lists them
    op: String,

    #[command(flatten)]
    inputs: InputArguments,

    /// Data of the entries of csr= is by row and then by column, and not in the file's order
    #[arg(long)]
    sorted_entries: bool,

    /// A parameter, such as dim=-1, eps=1e-7, keepdim=true, reduce=mean or dims=2,0,1
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = parse_parameter)]
    parameters: Vec<(String, String)>,

    /// Write the gradient by each float input in place of the results, from this gradient by the first float result
    #[arg(long, value_name = "FILE")]
    vjp: Option<String>,

    #[command(flatten)]
    backend: BackendFlags,

    #[command(flatten)]
    output: Output,
}

pub fn parse_parameter(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.trim().into(), value.into()))
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let op = registry::find(&arguments.op).map_err(|error| anyhow!("{error}; `gpuops ops` lists them"))?;
    run_op(op, arguments).map_err(|error| match error.downcast_ref::<gpu_core::Error>() {
        Some(cause) if cause.op() == Some(op.name()) => error,
        _ => error.context(op.name().to_owned()),
    })
}

fn run_op(op: &Op, arguments: &Arguments) -> Result<()> {
    let mut names: Vec<_> = op.outputs().collect();
    if arguments.vjp.is_none() {
        arguments.output.check(&names)?;
    }
    let mut parameters = arguments.parameters.clone();
    let mut inputs = OpInputs::read(op, &arguments.inputs, arguments.sorted_entries)?;
    if op.parameters().any(|slot| slot.name == "cols") && parameters.iter().all(|(key, _)| key != "cols") {
        parameters.extend(inputs.cols.map(|cols| ("cols".into(), cols.to_string())));
    }

    let device = arguments.backend.open()?;
    let (mut given, mut tensors) = (Vec::new(), Vec::new());
    for (name, array) in std::mem::take(&mut inputs.arrays) {
        tensors.push(array.to_any_tensor(&device).with_context(|| format!("the input {name}"))?);
        given.push(name);
    }
    let given = || given.iter().map(String::as_str);
    let parameters: Vec<_> = parameters.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    let run = |tensors: &[AnyTensor<Auto>]| op.run(&device, &given().zip(tensors).collect::<Vec<_>>(), &parameters);

    let mut arrays = Vec::new();
    if let Some(file) = &arguments.vjp {
        let gradients = gradients(&tensors, run, &inputs.cotangent(op, file)?)?;
        let of_floats: Vec<_> = given().zip(gradients).filter(|(_, gradient)| gradient.dtype().is_float()).collect();
        names = of_floats.iter().map(|&(name, _)| name).collect();
        arguments.output.check(&names)?;
        for (name, gradient) in of_floats {
            arrays.push(inputs.gradient(op, name, Array::from_any_tensor(&gradient)?)?);
        }
    } else {
        for output in run(&tensors)? {
            arrays.push(inputs.result(op, Array::from_any_tensor(&output)?)?);
        }
    }
    device.wait()?;
    inputs.write_names(&arguments.inputs)?;
    arguments.output.write(&names.into_iter().zip(arrays).collect::<Vec<_>>())
}

/// The inputs, with each float one replaced by its gradient, from that by the first float result.
fn gradients(
    inputs: &[AnyTensor<Auto>],
    run: impl FnOnce(&[AnyTensor<Auto>]) -> gpu_ops::Result<Vec<AnyTensor<Auto>>>,
    by_result: &Array,
) -> Result<Vec<AnyTensor<Auto>>> {
    let is_float = |tensor: &AnyTensor<Auto>| tensor.dtype().is_float();
    ensure!(inputs.iter().any(is_float), "--vjp needs an input of floats");
    let (result, pullback) = gpu_ops::vjp(inputs, |inputs| Ok(run(inputs)?.into_iter().find(is_float)))?;
    let result = result.context("--vjp needs a result of floats")?;
    let (given, shape) = (by_result.shape(), result.shape());
    ensure!(given == shape, "--vjp has shape {given:?}, and the result {shape:?}");
    Ok(pullback.apply(by_result.rounded_to(result.dtype()).context("--vjp")?.to_any_tensor(&result.device())?)?)
}
