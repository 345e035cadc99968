//! Attention alone.

use anyhow::Result;
use gpu_ops::bf16;
use gpu_ops::prelude::*;

use crate::check::{expect_close, expect_within, read, samples, tolerance};
use crate::{Bench, Job, Tensor};

pub(super) fn attention_long(bench: &Bench) -> Result<Job> {
    forward::<bf16>(bench, [4, 16, 4096, 128], true)
}

pub(super) fn attention_short(bench: &Bench) -> Result<Job> {
    forward::<bf16>(bench, [64, 12, 512, 64], false)
}

pub(super) fn attention_f32(bench: &Bench) -> Result<Job> {
    forward::<f32>(bench, [64, 12, 256, 32], false)
}

pub(super) fn attention_both(bench: &Bench) -> Result<Job> {
    let [q, k, v, by_out] = operands::<bf16, 4>(bench, [16, 12, 1024, 64])?;
    let inputs = [q.clone(), k.clone(), v.clone(), by_out.clone()];
    let call = move || {
        let (_, pullback) = vjp((&q, &k, &v), |(q, k, v)| q.attention(k, v, Attend::causal()))?;
        pullback.apply(&by_out)
    };
    Ok(Job::new(call, move |(by_q, by_k, by_v)| {
        for head in samples(by_q.shape()[0] * by_q.shape()[1], 3) {
            let [q, k, v, by_out] = inputs.each_ref().map(|x| rows_of(x, head));
            let want = gradients(&q?, &k?, &v?, &by_out?);
            for (got, want) in [&by_q, &by_k, &by_v].into_iter().zip(want) {
                // The first rows' gradients are far above the rest, and each is a few roundings from the inputs.
                expect_within(&read(&head_of(got, head)?)?, &want.concat(), 4.0 * tolerance::<bf16>())?;
            }
        }
        Ok(())
    }))
}

fn forward<T: Float>(bench: &Bench, shape: [usize; 4], causal: bool) -> Result<Job> {
    let [q, k, v] = operands::<T, 3>(bench, shape)?;
    let (inputs, how) = ([q.clone(), k.clone(), v.clone()], if causal { Attend::causal() } else { Attend::all() });
    let check = move |out: Tensor<T>| {
        for head in samples(out.shape()[0] * out.shape()[1], 4) {
            let [q, k, v] = inputs.each_ref().map(|x| rows_of(x, head));
            let (q, k, v) = (q?, k?, v?);
            for at in samples(q.len(), 16) {
                let weights = weights(&q[at], &k[..if causal { at + 1 } else { k.len() }]);
                expect_close(&head_of(&out, head)?.select(0, at)?, &mixed(&weights, &v))?;
            }
        }
        Ok(())
    };
    Ok(Job::new(move || q.attention(&k, &v, how.clone()), check))
}

fn operands<T: Float, const N: usize>(bench: &Bench, [batch, heads, length, d]: [usize; 4]) -> Result<[Tensor<T>; N]> {
    let shape = [bench.scaled(batch), bench.scaled(heads), bench.scaled_side(length).max(8), d];
    let tensors: Vec<_> = (0..N).map(|_| bench.normal(&shape)).collect::<Result<_>>()?;
    Ok(std::array::from_fn(|position| tensors[position].clone()))
}

fn head_of<T: Float>(x: &Tensor<T>, head: usize) -> Result<Tensor<T>> {
    Ok(x.select(0, head / x.shape()[1])?.select(0, head % x.shape()[1])?)
}

fn rows_of<T: Float>(x: &Tensor<T>, head: usize) -> Result<Vec<Vec<f64>>> {
    Ok(read(&head_of(x, head)?)?.chunks(x.shape()[3]).map(<[f64]>::to_vec).collect())
}

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// A query's weight for each key.
pub(super) fn weights(query: &[f64], keys: &[Vec<f64>]) -> Vec<f64> {
    let powers: Vec<_> = keys.iter().map(|key| (dot(query, key) / (query.len() as f64).sqrt()).exp()).collect();
    let total: f64 = powers.iter().sum();
    powers.iter().map(|power| power / total).collect()
}

/// The sum of the first rows, each times its weight.
pub(super) fn mixed(weights: &[f64], rows: &[Vec<f64>]) -> Vec<f64> {
    (0..rows[0].len()).map(|column| weights.iter().zip(rows).map(|(weight, row)| weight * row[column]).sum()).collect()
}

/// Those of one causal head, by `q`, `k` and `v`.
fn gradients(q: &[Vec<f64>], k: &[Vec<f64>], v: &[Vec<f64>], by_out: &[Vec<f64>]) -> [Vec<Vec<f64>>; 3] {
    let [mut by_q, mut by_k, mut by_v] = [(); 3].map(|()| vec![vec![0.0; q[0].len()]; q.len()]);
    let add = |sum: &mut [f64], factor: f64, row: &[f64]| sum.iter_mut().zip(row).for_each(|(a, b)| *a += factor * b);
    for (i, query) in q.iter().enumerate() {
        let weights = weights(query, &k[..=i]);
        let mean = dot(&by_out[i], &mixed(&weights, v));
        for (j, &weight) in weights.iter().enumerate() {
            let by_product = weight * (dot(&by_out[i], &v[j]) - mean) / (query.len() as f64).sqrt();
            add(&mut by_q[i], by_product, &k[j]);
            add(&mut by_k[j], by_product, query);
            add(&mut by_v[j], weight, &by_out[i]);
        }
    }
    [by_q, by_k, by_v]
}
