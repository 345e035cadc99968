//! `gpuops run`.

use anyhow::{Context, Result, anyhow};
use gpu_io::Array;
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
    let names: Vec<_> = op.outputs().collect();
    arguments.output.check(&names)?;
    let mut parameters = arguments.parameters.clone();
    let mut inputs = OpInputs::read(op, &arguments.inputs, arguments.sorted_entries)?;
    if op.parameters().any(|slot| slot.name == "cols") && parameters.iter().all(|(key, _)| key != "cols") {
        parameters.extend(inputs.cols.map(|cols| ("cols".into(), cols.to_string())));
    }

    let device = arguments.backend.open()?;
    let mut tensors = Vec::new();
    for (name, array) in std::mem::take(&mut inputs.arrays) {
        let tensor = array.to_any_tensor(&device).with_context(|| format!("the input {name}"))?;
        tensors.push((name, tensor));
    }
    let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    let parameters: Vec<_> = parameters.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    let outputs = op.run(&device, &tensors, &parameters)?;
    device.wait()?;

    let arrays = outputs.iter().map(|output| inputs.result(op, Array::from_any_tensor(output)?));
    let arrays = arrays.collect::<Result<Vec<_>>>()?;
    inputs.write_names(&arguments.inputs)?;
    arguments.output.write(&names.into_iter().zip(arrays).collect::<Vec<_>>())
}
