use anyhow::Result;
use gpu_ops::prelude::*;

use crate::check::{expect_close, read, row, samples};
use crate::{Bench, Job, Tensor};

workloads![copy, add, bias_relu, tanh, fused_chain, unfused_chain, transpose, bias_relu_odd, transpose_odd];

/// Two vectors of 2²⁸ elements.
#[derive(Clone)]
struct Vectors(Tensor<f32>, Tensor<f32>);

impl Vectors {
    const RUN: usize = 256;

    fn new(bench: &Bench) -> Result<Self> {
        let len = bench.scaled(1 << 28).max(Self::RUN);
        Ok(Self(bench.normal(&[len])?, bench.normal(&[len])?))
    }

    /// Holds runs of a result against a formula.
    fn check(&self, out: &Tensor<f32>, formula: fn(f64, f64) -> f64) -> Result<()> {
        samples(out.len() - Self::RUN + 1, 16).into_iter().try_for_each(|start| {
            let run = |tensor: &Tensor<f32>| tensor.slice(0, start..start + Self::RUN);
            let pairs = read(&run(&self.0)?)?.into_iter().zip(read(&run(&self.1)?)?);
            expect_close(&run(out)?, &pairs.map(|(x, y)| formula(x, y)).collect::<Vec<_>>())
        })
    }
}

fn on_vectors(
    bench: &Bench,
    call: fn(&Tensor<f32>, &Tensor<f32>) -> gpu_ops::Result<Tensor<f32>>,
    formula: fn(f64, f64) -> f64,
) -> Result<Job> {
    let vectors = Vectors::new(bench)?;
    let Vectors(x, y) = vectors.clone();
    Ok(Job::new(move || call(&x, &y), move |out| vectors.check(&out, formula)))
}

fn copy(bench: &Bench) -> Result<Job> {
    on_vectors(bench, |x, _| x.copy(), |x, _| x)
}

fn add(bench: &Bench) -> Result<Job> {
    on_vectors(bench, |x, y| x + y, |x, y| x + y)
}

fn tanh(bench: &Bench) -> Result<Job> {
    on_vectors(bench, |x, _| x.tanh(), |x, _| x.tanh())
}

fn chain_formula(x: f64, y: f64) -> f64 {
    y / (1.0 + (-(x * 1.5 + 0.25)).exp()) + x.abs().sqrt()
}

fn fused_chain(bench: &Bench) -> Result<Job> {
    on_vectors(bench, |x, y| map((x, y), |x, y| (x * 1.5 + 0.25).sigmoid() * y + x.abs().sqrt()), chain_formula)
}

/// The same with plain operators, replayed.
fn unfused_chain(bench: &Bench) -> Result<Job> {
    let (vectors, held) = (Vectors::new(bench)?, bench.device.memory_usage().used);
    let Vectors(x, y) = &vectors;
    let (recording, out) = bench.device.record(|| (((x * 1.5)? + 0.25)?.sigmoid()? * y)? + x.abs()?.sqrt()?)?;
    let recorded_bytes = bench.device.memory_usage().used.saturating_sub(held);
    let check = move |replay: &dyn Fn() -> gpu_ops::Result<()>| {
        out.fill(f32::NAN).and_then(|()| replay())?;
        vectors.check(&out, chain_formula)
    };
    Ok(Job { recorded_bytes, ..Job::stateful(move || recording.replay(), check) })
}

fn bias_relu(bench: &Bench) -> Result<Job> {
    bias_relu_of(bench, 4096)
}

fn bias_relu_odd(bench: &Bench) -> Result<Job> {
    bias_relu_of(bench, 4095)
}

fn bias_relu_of(bench: &Bench, width: usize) -> Result<Job> {
    let (x, bias) = (bench.normal::<f32>(&[bench.scaled(65536), width])?, bench.normal::<f32>(&[width])?);
    let (inputs, bias) = ((x.clone(), bias.clone()), read(&bias)?);
    let check = move |out: Tensor<f32>| {
        samples(x.shape()[0], 16).into_iter().try_for_each(|at| {
            let want: Vec<_> = row(&x, at)?.iter().zip(&bias).map(|(x, bias)| (x + bias).max(0.0)).collect();
            expect_close(&out.select(0, at)?, &want)
        })
    };
    Ok(Job::new(move || map((&inputs.0, &inputs.1), |x, bias| (x + bias).relu()), check))
}

fn transpose(bench: &Bench) -> Result<Job> {
    transpose_of(bench, bench.scaled_side(16384))
}

fn transpose_odd(bench: &Bench) -> Result<Job> {
    transpose_of(bench, bench.scaled_side(16384) + 1)
}

fn transpose_of(bench: &Bench, side: usize) -> Result<Job> {
    let x = bench.normal::<f32>(&[side, side])?;
    let turned = x.transpose(0, 1)?;
    let check = move |out: Tensor<f32>| {
        samples(side, 16).into_iter().try_for_each(|at| expect_close(&out.select(1, at)?, &row(&x, at)?))
    };
    Ok(Job::new(move || turned.contiguous(), check))
}
