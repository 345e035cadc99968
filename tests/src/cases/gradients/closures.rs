//! Closures that nobody wrote a rule for.

use gpu_core::internal::{Any, map_raw};
use gpu_ops::kernel::{Var, branch, for_range};
use gpu_ops::{map, vjp};

use super::*;

cases![
    random_closures_match_finite_differences,
    loops_and_branches_are_differentiated,
    wide_closures_fit_a_kernels_limits,
    bits_have_no_derivative
];

/// Adds a value made of earlier ones. Each stays moderate, so that differences can follow it.
pub fn grow(rng: &mut Rng, values: &mut Vec<Any>) {
    let [a, b, c] = [values[values.len() - 1], values[rng.usize(..values.len())], values[rng.usize(..values.len())]];
    let number = rng.f64() + 0.5;
    values.push(match rng.usize(..16) {
        0 => a + b * number,
        1 => a - b,
        2 => (a * b).tanh(),
        3 => a / (b.square() + number),
        4 => a.fma(b, c).sin(),
        5 => (a.square() + number).log(),
        6 => (-a.square()).exp() * b,
        7 => a.lt(b * number).select(c * a, b.cos()),
        8 => a.maximum(b * number + 0.01),
        9 => (a + 0.01).relu() + b,
        10 => a.gelu() - b.silu(),
        11 => (a.sigmoid() + 0.1).pow(b.tanh()),
        12 => a.hypot(number).sqrt(),
        13 => a.clamp(-number, number),
        14 => a.gt(0.1).select(a.log(), b),
        _ => a.atan2(b.square() + number),
    });
}

fn check_closure(
    device: &Device,
    shapes: &[&[usize]],
    results: usize,
    body: impl Fn(&[Any]) -> Vec<Any>,
) -> Result<()> {
    let rng = &mut Rng::with_seed(shapes.len() as u64);
    let inputs: Vec<_> = shapes.iter().map(|shape| Host::random(rng, F64, shape)).collect();
    check(device, &inputs, &|inputs| {
        let raws: Vec<_> = inputs.iter().map(AnyTensor::raw).collect();
        Ok(map_raw(&raws, &vec![raws[0].dtype(); results], &body)?.into_iter().map(AnyTensor::from_raw).collect())
    })
}

fn random_closures_match_finite_differences(device: &Device) -> Result<()> {
    let seeds = if device.info().backend == "cpu" { 40 } else { 3 };
    for seed in 0..seeds {
        let (shapes, results) = (&[&[2, 3][..], &[3], &[2, 1]][..1 + seed % 3], 1 + seed / 3 % 2);
        let closure = |inputs: &[Any]| {
            let (rng, mut values) = (&mut Rng::with_seed(seed as u64), inputs.to_vec());
            (0..6).for_each(|_| grow(rng, &mut values));
            values.split_off(values.len() - results)
        };
        check_closure(device, shapes, results, closure).with_context(|| format!("seed {seed}"))?;
    }
    Ok(())
}

fn loops_and_branches_are_differentiated(device: &Device) -> Result<()> {
    check_closure(device, &[&[5], &[5]], 1, |x| {
        let (total, power) = (Var::new(x[0].like(0)), Var::new(x[1]));
        for_range(0u32, (x[0].abs() * 2).cast::<u32>() + 1, 1, |_: gpu_ops::Value<u32>| {
            branch(
                power.get().gt(0),
                || total.update(|total: Any| total + power.get().sqrt()),
                || total.set(power.get()),
            );
            power.update(|power: Any| power * x[0]);
        });
        vec![total.get()]
    })
}

/// Eight inputs and four results make a backward kernel of twenty tensors, and its own backward kernel of more.
fn wide_closures_fit_a_kernels_limits(device: &Device) -> Result<()> {
    check_closure(device, &[&[3][..]; 8], 4, |x| (0..4).map(|i| x[i] * x[i + 4] * x[(i + 5) % 8] + 0.5).collect())
}

fn bits_have_no_derivative(device: &Device) -> Result<()> {
    let x = Tensor::new(device, &[1.5f32, -2.0])?;
    expect_refusal(vjp(&x, |x| map(x, |x| (x.bitcast::<u32>() & 0x7fff_ffff).bitcast::<f32>())), &["map", "bits"])?;
    let (_, pullback) = vjp(&x, |x| map(x, |x| x.bitcast::<i32>().lt(0).select(-x, x)))?;
    ensure!(pullback.apply(&x)?.to_vec()? == [1.5, 2.0]);
    Ok(())
}
