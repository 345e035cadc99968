//! Reductions and softmax.

mod edges;
mod fused;
mod range;
mod shapes;
mod softmax;

use crate::support::*;

pub const FILES: &[&[Case]] = &[edges::CASES, fused::CASES, range::CASES, shapes::CASES, softmax::CASES];

/// For each line along `dims`, the places of its elements in `data`. Both are in row-major order.
pub fn lines(shape: &[usize], dims: &[usize]) -> Vec<Vec<usize>> {
    let places = |on_line: bool| {
        let chosen = (0..shape.len()).filter(|dim| dims.contains(dim) == on_line);
        chosen.fold(vec![0], |places: Vec<usize>, dim| {
            let stride: usize = shape[dim + 1..].iter().product();
            places.iter().flat_map(|place| (0..shape[dim]).map(move |at| place + at * stride)).collect()
        })
    };
    let along = places(true);
    places(false).iter().map(|start| along.iter().map(|place| start + place).collect()).collect()
}

/// The reference for an op that turns each line along a dim into one of the same length.
pub fn map_lines(x: &Host, dim: usize, change: impl Fn(&[f64]) -> Vec<f64>) -> Host {
    let mut result = x.clone();
    for places in lines(&x.shape, &[dim]) {
        let line: Vec<_> = places.iter().map(|&place| x.data[place]).collect();
        places.iter().zip(change(&line)).for_each(|(&place, value)| result.data[place] = value);
    }
    result
}

/// The reference for a reduction, without the reduced dims.
fn reduced(op: &str, x: &Host, dims: &[usize]) -> Host {
    let shape: Vec<_> = (0..x.shape.len()).filter(|dim| !dims.contains(dim)).map(|dim| x.shape[dim]).collect();
    let reduce = |places: &Vec<usize>| reduce_line(op, &places.iter().map(|&place| x.data[place]).collect::<Vec<_>>());
    let is_long = op.starts_with("arg") || (["sum", "prod"].contains(&op) && !x.dtype.is_float());
    Host::reference(if is_long { I64 } else { x.dtype }, &shape, lines(&x.shape, dims).iter().map(reduce))
}

fn reduce_line(op: &str, line: &[f64]) -> f64 {
    let (count, sum) = (line.len() as f64, line.iter().sum::<f64>());
    let first_extreme = |pick: fn(f64, f64) -> f64| {
        let extreme = line.iter().copied().fold(f64::NAN, pick);
        line.iter().position(|x| x.is_nan()).or(line.iter().position(|&x| x == extreme)).unwrap_or(0)
    };
    match op {
        "sum" => sum,
        "mean" => sum / count,
        "prod" => line.iter().product(),
        "min" => line[first_extreme(f64::min)],
        "max" => line[first_extreme(f64::max)],
        "argmin" => first_extreme(f64::min) as f64,
        "argmax" => first_extreme(f64::max) as f64,
        "var" => line.iter().map(|x| (x - sum / count).powi(2)).sum::<f64>() / (count - 1.0).max(0.0),
        "std" => reduce_line("var", line).sqrt(),
        "norm" => line.iter().map(|x| x * x).sum::<f64>().sqrt(),
        "logsumexp" => line.iter().map(|x| x.exp()).sum::<f64>().ln(),
        "any" => f64::from(sum > 0.0),
        "all" => f64::from(sum == count),
        _ => unreachable!("{op} is no reduction"),
    }
}

/// Runs a reduction by name on `tensor`, which holds `x`.
fn check(device: &Device, op: &str, (x, tensor): (&Host, &AnyTensor), dims: &[usize]) -> Result<()> {
    let list = dims.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
    let parameters: &[(&str, &dyn std::fmt::Display)] =
        if dims.len() == x.shape.len() { &[] } else { &[("dim", &list)] };
    let got = run_one(device, op, &[("x", tensor)], parameters)?;
    let compare = if ["min", "max"].contains(&op) { expect_equal } else { expect_close };
    compare(&got, &reduced(op, x, dims)).with_context(|| format!("{op} of {:?} over {dims:?}", x.shape))
}
