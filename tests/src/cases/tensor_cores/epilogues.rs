//! Closures as the last step of each kernel.

use gpu_core::kernel::choose;
use gpu_core::{Float, bf16, f16};
use gpu_ops::prelude::Matmul;

use super::{CORES, PARTS, SPLITS, is_cuda, kernels};
use crate::support::*;

cases![a_bias_an_activation_and_a_residual, a_result_of_another_type; alone: a_fused_epilogue_takes_no_memory_for_sums];

fn integers(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Host {
    Host::from_fn(dtype, shape, |_| f64::from(rng.i32(-3..4)))
}

fn sum(a: &Host, b: &Host, at: &[usize]) -> f64 {
    (0..a.shape[2]).map(|term| a.at(&[at[0], at[1], term]) * b.at(&[at[0], term, at[2]])).sum()
}

/// Each kernel, whole and in parts.
fn each_cut(device: &Device, check: &dyn Fn() -> Result<()>) -> Result<()> {
    for [kernel, _] in kernels(device) {
        for parts in [1, 2] {
            let kernel = (kernel.0, if kernel.0 == CORES { 2 } else { kernel.1 });
            let knobs = [kernel, (SPLITS, parts), (PARTS, parts)];
            with_knobs(&knobs, check).with_context(|| format!("{knobs:?}"))?;
        }
    }
    Ok(())
}

fn layer<T: Float>(device: &Device, [batch, m, k, n]: [usize; 4], turned_residual: bool) -> Result<()> {
    let mut rng = Rng::with_seed(n as u64);
    let [a, b, bias] = [&[batch, m, k][..], &[batch, k, n], &[n]].map(|shape| integers(&mut rng, T::DTYPE, shape));
    let (residual, mask) = (integers(&mut rng, F32, &[batch, m, n]), Host::random(&mut rng, Bool, &[batch, m, 1]));
    let want = Host::from_fn(T::DTYPE, &residual.shape, |at| {
        let activation = (sum(&a, &b, at) + bias.at(at)).max(0.0) * 0.25;
        if mask.at(at) == 1.0 { activation + residual.at(at) } else { -7.0 }
    });
    let [a, b, bias] = [a, b, bias].map(|host| anyhow::Ok(host.upload(device)?.typed::<T>()?));
    let (a, b, bias, mask) = (a?, b?, bias?, mask.upload(device)?.typed::<bool>()?);
    let residual =
        if turned_residual { residual.upload_as_view(device, &mut rng)? } else { residual.upload(device)? };
    let residual = residual.typed::<f32>()?;
    each_cut(device, &|| {
        let got = a.matmul_map(&b, (&bias, &residual, &mask), |sum, bias, residual, mask| {
            choose(mask, || (sum + bias).relu().cast::<f32>() * 0.25 + residual, -7.0f32).cast::<T>()
        })?;
        expect_equal(&Host::read(got.raw())?, &want)
    })
}

fn a_bias_an_activation_and_a_residual(device: &Device) -> Result<()> {
    layer::<bf16>(device, [2, 40, 136, 72], false)?;
    layer::<f16>(device, [2, 21, 70, 35], true)?;
    if is_cuda(device) {
        layer::<bf16>(device, [2, 300, 136, 520], false)?;
        layer::<f32>(device, [2, 131, 72, 267], true)?;
    }
    layer::<f32>(device, [1, 24, 40, 36], false)
}

/// The sums are past what `f16` holds exactly, and must not have been rounded.
fn a_result_of_another_type(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(3);
    let [a, b] = [[1, 24, 72], [1, 72, 40]].map(|shape| Host::from_fn(F16, &shape, |_| f64::from(rng.i32(5..20))));
    let (left, right) = (a.upload(device)?.typed::<f16>()?, b.upload(device)?.typed::<f16>()?);
    each_cut(device, &|| {
        let odd = left.matmul_map(&right, (), |sum| (sum.cast::<i32>() & 1).eq(1))?;
        expect_equal(&Host::read(odd.raw())?, &Host::from_fn(Bool, &[1, 24, 40], |at| sum(&a, &b, at) % 2.0))
    })
}

/// A pass of its own would read the sums from a tensor of `f32`, twice the size of the result.
fn a_fused_epilogue_takes_no_memory_for_sums(device: &Device) -> Result<()> {
    if !super::has_unit(device, F16) {
        return Ok(());
    }
    let (x, bias) = (Tensor::<f16>::ones(device, &[256, 16])?, Tensor::<f16>::ones(device, &[256])?);
    for knobs in kernels(device) {
        let before = device.memory_usage().used;
        device.reset_peak_memory();
        let y = with_knobs(&knobs, &|| x.linear(&x, Some(&bias)))?;
        let peak = device.memory_usage().peak - before;
        ensure!(peak < 2 * 256 * 256 * 2, "{knobs:?} took {peak} bytes");
        ensure!(y.to_vec()?.iter().all(|&y| y == f16::from_f32(17.0)), "{knobs:?} gave other sums");
    }
    Ok(())
}
