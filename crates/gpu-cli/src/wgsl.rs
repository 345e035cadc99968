//! `gpuops eval` and `gpuops shader`.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use gpu_auto::Auto;
use gpu_core::{AnyTensor, Device};
use gpu_io::Array;
use gpu_wgsl::{Loop, Shader};

use crate::backend::BackendFlags;
use crate::format::Format;
use crate::inputs::{InputArguments, Inputs};
use crate::output::Output;
use crate::run::parse_parameter;

#[derive(clap::Args)]
pub struct EvalArguments {
    /// WGSL statements that compute `result[i]`, such as `result[i] = min(data[i] * factor, limit);`
    body: String,

    #[command(flatten)]
    data: Data,
}

#[derive(clap::Args)]
pub struct ShaderArguments {
    /// The WGSL file
    file: PathBuf,

    /// How many workgroups to run; Y and Z are 1 if left out
    #[arg(long, value_name = "X,Y,Z", value_parser = parse_groups)]
    groups: [u32; 3],

    /// The entry point, where there are several
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,

    /// A buffer that starts as zeros, with the length of its array unless the shader fixes that
    #[arg(long, value_name = "NAME[=COUNT]", value_parser = parse_zeros)]
    zeros: Vec<(String, Option<usize>)>,

    #[command(flatten)]
    data: Data,
}

#[derive(clap::Args)]
struct Data {
    #[command(flatten)]
    inputs: InputArguments,

    /// A value that the WGSL reads, such as factor=2 or gravity=0,-9.8,0
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = parse_parameter)]
    values: Vec<(String, String)>,

    #[command(flatten)]
    backend: BackendFlags,

    #[command(flatten)]
    output: Output,
}

fn parse_groups(text: &str) -> Result<[u32; 3]> {
    let counts = text.split(',').map(|count| count.trim().parse()).collect::<Result<Vec<u32>, _>>()?;
    ensure!(counts.len() <= 3, "expected X,Y,Z");
    Ok(std::array::from_fn(|dim| counts.get(dim).copied().unwrap_or(1)))
}

fn parse_zeros(text: &str) -> Result<(String, Option<usize>)> {
    let Some((name, count)) = text.split_once('=') else { return Ok((text.into(), None)) };
    Ok((name.into(), Some(count.trim().parse()?)))
}

type Tensors = BTreeMap<String, AnyTensor<Auto>>;

impl Data {
    fn upload(&self, arrays: BTreeMap<String, Array>) -> Result<(Device<Auto>, Tensors)> {
        let device = self.backend.open()?;
        let tensors = arrays.into_iter().map(|(name, array)| {
            let tensor = array.to_any_tensor(&device).with_context(|| format!("the input {name}"))?;
            Ok((name, tensor))
        });
        let tensors = tensors.collect::<Result<_>>()?;
        Ok((device, tensors))
    }
}

pub fn eval(EvalArguments { body, data }: &EvalArguments) -> Result<()> {
    const RESULT: &str = "result";
    data.output.check(&[RESULT])?;
    let inputs = Inputs::read(&data.inputs, |format, names| named_in(body, format, names))?;
    let dtype = inputs.first_type()?.context("eval needs an input, whose shape and type the result takes")?;
    let declared = inputs.names().iter().fold(Loop::new("eval", dtype), |op, name| op.input(name));
    let op = data.values.iter().fold(declared, |op, (name, _)| op.parameter(name)).output(RESULT).body(body)?;

    let (device, tensors) = data.upload(inputs.into_arrays(|_| Ok(Some(dtype)))?)?;
    let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    let values: Vec<_> = data.values.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let outputs = op.run(&device, &tensors, &values)?;
    data.output.write(&[(RESULT, Array::from_any_tensor(&outputs[0])?)])
}

/// The arrays of a file that a body names. The first is there for its shape in a `.safetensors` file, and in any
/// other if the body reads none at `[i]`.
fn named_in(body: &str, format: Option<Format>, names: &[String]) -> Vec<String> {
    let words: Vec<_> = body.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect();
    let is_named = |name: &String| words.contains(&name.as_str());
    let packed: String = body.split_whitespace().collect();
    let has_shape =
        format != Some(Format::Safetensors) && packed.matches("[i]").count() > packed.matches("result[i]").count();
    let kept = names.iter().enumerate().filter(|&(place, name)| is_named(name) || place == 0 && !has_shape);
    kept.map(|(_, name)| name.clone()).collect()
}

pub fn shader(arguments: &ShaderArguments) -> Result<()> {
    run_shader(arguments).with_context(|| arguments.file.display().to_string())
}

fn run_shader(ShaderArguments { file, groups, entry, zeros, data }: &ShaderArguments) -> Result<()> {
    /// Past the limit on a shader, which is then refused without the rest of the file being read.
    const MOST_READ: u64 = 16 << 20;
    let mut bytes = Vec::new();
    std::fs::File::open(file)?.take(MOST_READ).read_to_end(&mut bytes)?;
    let shader =
        Shader::new(str::from_utf8(&bytes).map_err(|error| anyhow!("the shader is not UTF-8 text: {error}"))?)?;
    let arrays =
        Inputs::read(&data.inputs, |_, names| names.to_vec())?.into_arrays(|name| Ok(shader.scalar_type(name)?))?;
    let (device, mut tensors) = data.upload(arrays)?;
    for (name, count) in zeros {
        let earlier = tensors.insert(name.clone(), shader.zeros(&device, name, *count)?);
        ensure!(earlier.is_none(), "the input {name} is given twice");
    }
    let written: Vec<_> = shader.writable_buffers().filter(|&name| tensors.contains_key(name)).collect();
    if !written.is_empty() {
        data.output.check(&written)?;
    }

    let dispatch = entry.iter().fold(shader.dispatch(&device, *groups), |dispatch, name| dispatch.entry(name));
    let dispatch = tensors.iter().fold(dispatch, |dispatch, (name, tensor)| dispatch.bind_any(name, tensor));
    data.values.iter().fold(dispatch, |dispatch, (name, value)| dispatch.set(name, value)).run()?;
    ensure!(!written.is_empty(), "no `read_write` buffer is bound, so there is nothing to write");
    let results = written.into_iter().map(|name| Ok((name, Array::from_any_tensor(&tensors[name])?)));
    data.output.write(&results.collect::<Result<Vec<_>>>()?)
}
