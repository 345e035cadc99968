//! Samples of what is not an op by name: generators, gradients, optimizers, recordings and WGSL.

use anyhow::Result;
use gpu_core::DType;
use gpu_ops::prelude::*;

use super::host::{Trial, dot};

/// Philox4x32-10 of a key and a counter of zeros, as its authors give it.
const PHILOX_OF_ZEROS: [u32; 4] = [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8];

pub fn uniform(trial: &mut Trial<'_>) -> Result<()> {
    let numbers = Generator::new(trial.device, 0)?.uniform::<f32>(&[4])?;
    trial.expect(&numbers.into(), PHILOX_OF_ZEROS.map(|word| f64::from(word >> 8) / f64::from(1 << 24)))
}

/// Least squares by gradient descent, with each step after the first a replay.
pub fn recorded_descent(trial: &mut Trial<'_>) -> Result<()> {
    const STEPS: usize = 5;
    const RATE: f64 = 0.125;
    let (x, y, start) = (trial.random(&[300, 20]), trial.random(&[300, 1]), trial.random(&[20, 1]));
    let mut expected = start.values.clone();
    for _ in 0..STEPS {
        let misses: Vec<_> = x.rows().zip(&y.values).map(|(row, y)| dot(row, &expected) - y).collect();
        for (row, miss) in x.rows().zip(&misses) {
            expected.iter_mut().zip(row).for_each(|(weight, x)| *weight -= RATE * 2.0 * miss * x / misses.len() as f64);
        }
    }

    let [x, y, weights] = [x, y, start].map(|host| anyhow::Ok(host.upload(trial.device)?.typed::<f32>()?));
    let (x, y, weights) = (x?, y?, weights?);
    let sgd = Optimizer::sgd(&weights, RATE, Sgd::default())?;
    let (step, ()) = trial.device.record(|| sgd.step(&grad(&weights, |weights| x.matmul(weights)?.mse_loss(&y))?))?;
    (1..STEPS).try_for_each(|_| step.replay())?;
    trial.expect(&weights.into(), expected)
}

pub fn wgsl_loop(trial: &mut Trial<'_>) -> Result<()> {
    let op = gpu_wgsl::Loop::new("powers", DType::F32).input("x").output("sums");
    let op = op.body("for (var step = 0u; step < i % 4u; step++) { sums[i] = sums[i] * x[i] + 1.0; }")?;
    let x = trial.random(&[1000]);
    let sums = op.run(trial.device, &[("x", &x.upload(trial.device)?)], &[])?;
    trial.expect(&sums[0], (0..).zip(&x.values).map(|(i, x)| (0..i % 4).fold(0.0, |sum, _| sum * x + 1.0)))
}
