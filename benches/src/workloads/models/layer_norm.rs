//! One layer, forward and backward.

use anyhow::Result;
use gpu_ops::bf16;
use gpu_ops::prelude::*;

use crate::check::{expect_close, read, row, samples};
use crate::{Bench, Job};

const WIDTH: usize = 1024;
const EPS: f64 = 1e-5;

pub(super) fn layer_norm_both(bench: &Bench) -> Result<Job> {
    let (rows, normal) = (bench.scaled(65536), |shape: &[usize]| bench.normal::<bf16>(shape));
    let (inputs, by_y) = ((normal(&[rows, WIDTH])?, normal(&[WIDTH])?, normal(&[WIDTH])?), normal(&[rows, WIDTH])?);
    let ((x, weight, bias), seeds) = (inputs.clone(), by_y.clone());
    let call = move || {
        let (y, pullback) = vjp(&inputs, |(x, weight, bias)| x.layer_norm(weight, bias, EPS))?;
        Ok((y, pullback.apply(&by_y)?))
    };
    Ok(Job::new(call, move |(y, (by_x, by_weight, by_bias))| {
        let mean = |terms: &mut dyn Iterator<Item = f64>| terms.sum::<f64>() / WIDTH as f64;
        let standardized = |x: &[f64]| {
            let centre = mean(&mut x.iter().copied());
            let scale = (mean(&mut x.iter().map(|x| (x - centre).powi(2))) + EPS).sqrt().recip();
            (x.iter().map(|x| (x - centre) * scale).collect::<Vec<_>>(), scale)
        };
        let (weight, bias) = (read(&weight)?, read(&bias)?);
        for at in samples(rows, 16) {
            let ((z, scale), seed) = (standardized(&row(&x, at)?), row(&seeds, at)?);
            let by_z: Vec<_> = seed.iter().zip(&weight).map(|(seed, weight)| seed * weight).collect();
            let (plain, along) = (mean(&mut by_z.iter().copied()), mean(&mut by_z.iter().zip(&z).map(|(a, b)| a * b)));
            expect_close(&y.select(0, at)?, &(0..WIDTH).map(|i| z[i] * weight[i] + bias[i]).collect::<Vec<_>>())?;
            expect_close(
                &by_x.select(0, at)?,
                &(0..WIDTH).map(|i| (by_z[i] - plain - z[i] * along) * scale).collect::<Vec<_>>(),
            )?;
        }
        let (mut weights, mut biases) = (vec![0.0; WIDTH], vec![0.0; WIDTH]);
        for (x, seed) in read(&x)?.chunks(WIDTH).zip(read(&seeds)?.chunks(WIDTH)) {
            for (i, z) in standardized(x).0.into_iter().enumerate() {
                (weights[i], biases[i]) = (weights[i] + seed[i] * z, biases[i] + seed[i]);
            }
        }
        expect_close(&by_weight, &weights).and(expect_close(&by_bias, &biases))
    }))
}
