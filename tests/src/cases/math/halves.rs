//! The functions that have a short form for half types, at every value of those types.

use gpu_core::{bf16, f16, map};

use super::wide;
use crate::support::*;

cases![every_f16, every_bf16, typed_closures_agree_with_the_ops];

/// In the half type's last place, of which rounding takes 0.5.
const BOUND: f64 = 0.6;

type Reference = fn(f64) -> f64;
const FUNCTIONS: &[(&str, Reference)] = &[
    ("exp", f64::exp),
    ("exp2", f64::exp2),
    ("expm1", f64::exp_m1),
    ("sinh", f64::sinh),
    ("cosh", f64::cosh),
    ("tanh", f64::tanh),
    ("log", f64::ln),
    ("log2", f64::log2),
    ("log10", f64::log10),
    ("log1p", f64::ln_1p),
    ("rsqrt", |x| x.sqrt().recip()),
    ("erf", pxfm::f_erf),
    ("erfc", pxfm::f_erfc),
    ("sigmoid", |x| wide::times_sigmoid(1.0, x)),
    ("silu", |x| wide::times_sigmoid(x, x)),
    ("gelu", wide::gelu),
];

fn check(device: &Device, dtype: DType, decode: fn(u16) -> f64, [least_normal, epsilon]: [f64; 2]) -> Result<()> {
    let flushed_below = if device.info().target.subnormals { 0.0 } else { f32::MIN_POSITIVE.into() };
    let is_kept = |x: f64| x == 0.0 || x.is_nan() || x.abs() >= flushed_below;
    let values: Vec<_> = (0..=u16::MAX).map(decode).filter(|&x| is_kept(x)).collect();
    let x = Host::new(dtype, &[values.len()], values.iter().copied()).upload(device)?;
    for (op, reference) in FUNCTIONS {
        let want: Vec<_> = values.iter().map(|&x| reference(x)).collect();
        let rounded = Host::new(dtype, &[want.len()], want.iter().copied());
        let got = run_one(device, op, &[("x", &x)], &[])?;
        for (((x, want), rounded), got) in values.iter().zip(want).zip(rounded.data).zip(got.data) {
            let last_place = f64::from_bits(want.to_bits() & f64::INFINITY.to_bits()).max(least_normal) * epsilon;
            let is_same = got.to_bits() == rounded.to_bits() || (got.is_nan() && want.is_nan());
            let is_close = (got != 0.0 || rounded != 0.0) && (got - want).abs() <= BOUND * last_place;
            // A step on the way to a result just above the subnormals may be flushed too.
            let may_vanish = got == 0.0 && want.abs() < 16.0 * flushed_below;
            ensure!(is_same || is_close || may_vanish, "{op}({x:e}) in {dtype} is {got:e}, and should be {want:e}");
        }
    }
    Ok(())
}

fn every_f16(device: &Device) -> Result<()> {
    check(device, F16, |bits| f16::from_bits(bits).to_f64(), [f16::MIN_POSITIVE, f16::EPSILON].map(f16::to_f64))
}

fn every_bf16(device: &Device) -> Result<()> {
    check(device, Bf16, |bits| bf16::from_bits(bits).to_f64(), [bf16::MIN_POSITIVE, bf16::EPSILON].map(bf16::to_f64))
}

/// And a value that is cast to f32 has all of f32's accuracy.
fn typed_closures_agree_with_the_ops(device: &Device) -> Result<()> {
    use gpu_ops::prelude::FloatFunctions;
    let x = Tensor::new(device, &Vec::from_iter((0x2000..0x4400).map(f16::from_bits)))?;
    ensure!(map(&x, |x| x.gelu())?.to_vec()? == x.gelu()?.to_vec()?);
    ensure!(map(&x, |x| x.cast::<f32>().gelu())?.to_vec()? == x.cast::<f32>()?.gelu()?.to_vec()?);
    Ok(())
}
