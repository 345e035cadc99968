//! The six layers of all-MiniLM-L6-v2, with random weights, without its embeddings and with no padding.

use anyhow::Result;
use gpu_auto::Auto;
use gpu_nn::{LayerNorm, Linear, MultiheadAttention};
use gpu_ops::bf16;
use gpu_ops::prelude::*;

use super::attention::{dot, mixed, weights};
use crate::check::{expect_within, read, row, tolerance};
use crate::{Bench, Job, Tensor};

const LAYERS: usize = 6;
const WIDTH: usize = 384;
const HEADS: usize = 12;
const HIDDEN: usize = 1536;

pub(super) fn minilm_f32(bench: &Bench) -> Result<Job> {
    batch::<f32>(bench)
}

pub(super) fn minilm_bf16(bench: &Bench) -> Result<Job> {
    batch::<bf16>(bench)
}

/// Its kernels are so short that it is replayed, as its peer is.
pub(super) fn minilm_query(bench: &Bench) -> Result<Job> {
    let (layers, x) = (layers::<f32>(bench)?, bench.normal(&[1, bench.scaled_side(32).max(2), WIDTH])?);
    let held = bench.device.memory_usage().used;
    let (recording, out) = bench.device.record(|| encode(&layers, &x))?;
    let recorded_bytes = bench.device.memory_usage().used.saturating_sub(held);
    let check = move |replay: &dyn Fn() -> gpu_ops::Result<()>| {
        // With another input, the result of an earlier run does not pass.
        x.copy_from(&out)?;
        replay()?;
        check(&layers, &x, &out)
    };
    Ok(Job { recorded_bytes, ..Job::stateful(move || recording.replay(), check) })
}

fn batch<T: Float>(bench: &Bench) -> Result<Job> {
    minilm::<T>(bench, bench.scaled(128), bench.scaled_side(256).max(2))
}

/// Encodes a batch of so many sentences.
pub fn minilm<T: Float>(bench: &Bench, sentences: usize, tokens: usize) -> Result<Job> {
    let (layers, x) = (layers::<T>(bench)?, bench.normal(&[sentences, tokens, WIDTH])?);
    let kept = (layers.clone(), x.clone());
    Ok(Job::new(move || encode(&layers, &x), move |out| check(&kept.0, &kept.1, &out)))
}

/// PyTorch's `TransformerEncoderLayer`, with GELU.
#[derive(Clone)]
struct Layer<T: Float> {
    attention: MultiheadAttention<Auto, T>,
    up: Linear<Auto, T>,
    down: Linear<Auto, T>,
    norms: [LayerNorm<Auto, T>; 2],
}

fn layers<T: Float>(bench: &Bench) -> Result<Vec<Layer<T>>> {
    let (random, norm) = (bench.generator()?, || LayerNorm::new(&bench.device, WIDTH));
    let layer = |_| {
        let (up, down) = (Linear::new(&random, WIDTH, HIDDEN)?, Linear::new(&random, HIDDEN, WIDTH)?);
        Ok(Layer { attention: MultiheadAttention::new(&random, WIDTH, HEADS)?, up, down, norms: [norm()?, norm()?] })
    };
    (0..bench.scaled_side(LAYERS)).map(layer).collect()
}

fn encode<T: Float>(layers: &[Layer<T>], x: &Tensor<T>) -> gpu_ops::Result<Tensor<T>> {
    layers.iter().try_fold(x.clone(), |x, layer| {
        let x = layer.norms[0].forward(&layer.attention.forward_add(&x, Attend::all(), &x)?)?;
        layer.norms[1].forward(&layer.down.forward_add(&layer.up.forward_map(&x, Value::gelu)?, &x)?)
    })
}

type Rows = Vec<Vec<f64>>;

/// Takes the last sequence through all the layers in f64. Each layer may add a share of the tolerance.
fn check<T: Float>(layers: &[Layer<T>], x: &Tensor<T>, out: &Tensor<T>) -> Result<()> {
    let last = x.shape()[0] - 1;
    let mut rows: Rows = row(x, last)?.chunks(WIDTH).map(<[f64]>::to_vec).collect();
    for Layer { attention, up, down, .. } in layers {
        let input = Linear { weight: attention.in_proj_weight.clone(), bias: attention.in_proj_bias.clone() };
        let attended = project(&attention.out_proj, &attend(&project(&input, &rows)?))?;
        rows = add_and_norm(&rows, &attended);
        let gelu = |x: &f64| x * (1.0 + libm::erf(x / 2f64.sqrt())) / 2.0;
        let hidden = project(up, &rows)?.iter().map(|row| row.iter().map(gelu).collect()).collect();
        rows = add_and_norm(&rows, &project(down, &hidden)?);
    }
    expect_within(&row(out, last)?, &rows.concat(), tolerance::<T>() * (LAYERS as f64).sqrt())
}

fn project<T: Float>(layer: &Linear<Auto, T>, rows: &Rows) -> Result<Rows> {
    let (weight, bias) = (read(&layer.weight)?, layer.bias.as_ref().map(read).transpose()?.unwrap_or_default());
    let of_row = |x: &Vec<f64>| weight.chunks(x.len()).zip(&bias).map(|(weight, bias)| dot(x, weight) + bias).collect();
    Ok(rows.iter().map(of_row).collect())
}

/// Each row holds the heads' queries, keys and values.
fn attend(projected: &Rows) -> Rows {
    let d = WIDTH / HEADS;
    let part = |at: usize| -> Rows { projected.iter().map(|row| row[at * d..][..d].to_vec()).collect() };
    let mut joined = vec![Vec::new(); projected.len()];
    for head in 0..HEADS {
        let (keys, values) = (part(HEADS + head), part(2 * HEADS + head));
        joined.iter_mut().zip(part(head)).for_each(|(row, query)| row.extend(mixed(&weights(&query, &keys), &values)));
    }
    joined
}

/// With the norm's first weight and bias.
fn add_and_norm(a: &Rows, b: &Rows) -> Rows {
    let of_row = |(a, b): (&Vec<f64>, &Vec<f64>)| {
        let mean = a.iter().chain(b).sum::<f64>() / WIDTH as f64;
        let centred: Vec<_> = a.iter().zip(b).map(|(a, b)| a + b - mean).collect();
        let deviation = (dot(&centred, &centred) / WIDTH as f64 + 1e-5).sqrt();
        centred.iter().map(|x| x / deviation).collect()
    };
    a.iter().zip(b).map(of_row).collect()
}
