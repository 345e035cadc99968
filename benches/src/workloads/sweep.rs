//! The cases of `sweep.py`: any op by name, on the inputs that it gave PyTorch, checked against PyTorch's result.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gpu_auto::Auto;
use gpu_ops::prelude::*;
use gpu_ops::{AnyTensor, registry};
use serde_json::Value as Json;

use crate::{Bench, Job, Tensor};

/// The seed of the weights with which a result is summed.
const WEIGHTS: i64 = 0;

/// An op with its inputs and parameters.
pub struct SweepCase(Json);

impl SweepCase {
    /// All the cases of a file.
    pub fn read(path: &Path) -> Result<Vec<Self>> {
        let text = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
        Ok(serde_json::from_str::<Vec<Json>>(&text)?.into_iter().map(Self).collect())
    }

    /// The op with its shapes and types.
    pub fn name(&self) -> &str {
        text(&self.0["name"])
    }

    /// Puts the inputs on the device.
    pub fn prepare(&self, bench: &Bench) -> Result<Job> {
        let (device, op) = (bench.device.clone(), text(&self.0["op"]));
        let given = self.0["inputs"].as_array().context("a case has `inputs`")?.iter().zip(1..);
        let inputs = given.map(|(input, seed)| Ok((text(&input["name"]).to_owned(), draw(bench, input, seed)?)));
        let (inputs, want): (Vec<_>, _) = (inputs.collect::<Result<_>>()?, self.0["want"].clone());
        let check = move |out: AnyTensor<Auto>| expect_digest(&out, &want);
        let parameters = self.0["parameters"].as_object().context("a case has `parameters`")?.clone();
        if let Some(nodes) = parameters.get("nodes") {
            let (nodes, inputs) = (text(nodes).parse()?, Vec::from_iter(inputs.into_iter().map(|(_, input)| input)));
            return match inputs[2].dtype() {
                DType::F64 => on_graph::<f64>(op, nodes, &inputs, check),
                _ => on_graph::<f32>(op, nodes, &inputs, check),
            };
        }
        let op = registry::find(op)?;
        let call = move || {
            let inputs: Vec<_> = inputs.iter().map(|(name, input)| (name.as_str(), input)).collect();
            let parameters: Vec<_> = parameters.iter().map(|(name, value)| (name.as_str(), text(value))).collect();
            Ok(op.run(&device, &inputs, &parameters)?.remove(0))
        };
        Ok(Job::new(call, check))
    }
}

/// By name, a sparse op would build its matrix at every call. The inputs are the rows, the columns and the op's own.
fn on_graph<T: Float>(
    op: &str,
    nodes: usize,
    inputs: &[AnyTensor<Auto>],
    check: impl Fn(AnyTensor<Auto>) -> Result<()> + 'static,
) -> Result<Job> {
    let graph = Csr::<Auto, T>::from_edges(&inputs[1].typed::<i64>()?, &inputs[0].typed()?, nodes)?;
    let own: Vec<Tensor<T>> = inputs[2..].iter().map(AnyTensor::typed).collect::<Result<_, _>>()?;
    let graph = if op.starts_with("spm") { graph.with_values(&own[0])? } else { graph };
    let call: fn(&Csr<Auto, T>, &[Tensor<T>]) -> _ = match op {
        "spmv" => |graph, own| graph.spmv(&own[1]),
        "spmm" => |graph, own| graph.spmm(&own[1]),
        "sddmm" => |graph, own| graph.sddmm(&own[0], &own[1]),
        "edge_softmax" => |graph, own| graph.edge_softmax(&own[0]),
        "gat" => |graph, own| graph.gat(&own[0], &own[1], &own[2], 0.2),
        "gatv2" => |graph, own| graph.gatv2(&own[0], &own[1], &own[2], 0.2),
        "edge_attention" => |graph, own| graph.edge_attention(&own[0], &own[1], &own[2], None, None),
        _ => bail!("{op} is not an op on a graph"),
    };
    Ok(Job::new(move || call(&graph, &own).map(AnyTensor::from), check))
}

fn text(value: &Json) -> &str {
    value.as_str().unwrap_or_default()
}

/// From 0 up to 1, by a hash of each position that `sweep.py` computes too.
fn fractions(device: &Device<Auto>, count: usize, seed: i64) -> Result<Tensor<f64>> {
    let round = |bits: Value<i64>| ((bits ^ (bits >> 16u32)) * 0x045d_9f3bi64) & 0xffff_ffffi64;
    let hash = |at: Value<i64>| {
        round(round(round((at + seed * 0x9e37_79b9) & 0xffff_ffffi64))).cast::<f64>() * 0.5f64.powi(32)
    };
    Ok(map(&Tensor::<i64>::arange(device, count)?, hash)?)
}

fn draw(bench: &Bench, input: &Json, seed: i64) -> Result<AnyTensor<Auto>> {
    let (shape, [low, high]): (Vec<usize>, [f64; 2]) =
        (serde_json::from_value(input["shape"].clone())?, serde_json::from_value(input["range"].clone())?);
    let dtype: DType = text(&input["dtype"]).parse()?;
    let values = map(&fractions(&bench.device, shape.iter().product(), seed)?, |u| u * (high - low) + low)?;
    let values = if dtype.is_float() { values } else { values.floor()? };
    let values = if input["layout"] == "sorted" { values.sort(0)?.0 } else { values };
    let values = values.raw().cast(dtype)?.reshape(&shape)?;
    let last = shape.len().saturating_sub(1);
    Ok(AnyTensor::from_raw(match text(&input["layout"]) {
        "transposed" => values.transpose(-1, -2)?.copy()?.transpose(-1, -2)?,
        "sliced" => {
            values.among_zeros(last, shape[last] + 3, 1, shape[last] + 1, 1)?.slice(-1, 1, shape[last] + 1, 1)?
        }
        _ => values,
    }))
}

/// A sum with random weights changes by about the norm of any error.
fn expect_digest(out: &AnyTensor<Auto>, want: &Json) -> Result<()> {
    let (count, want, allowed): (usize, f64, f64) = serde_json::from_value(want.clone())?;
    let out = out.cast::<f64>()?.flatten()?;
    ensure!(out.len() == count, "there are {} elements, and PyTorch has {count}", out.len());
    let weights = fractions(&out.device(), count, WEIGHTS)?;
    let got = lazy_map((&out, &weights), |x, weight| x * (weight - 0.5))?.sum(..)?.item()?;
    ensure!((got - want).abs() <= allowed, "the weighted sum is {got}, and PyTorch's is {want}");
    Ok(())
}
