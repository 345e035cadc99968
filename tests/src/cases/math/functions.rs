use gpu_core::internal::map_one;
use gpu_core::map;

use super::accuracy::{Function, check};
use super::wide;
use crate::support::*;

/// A case for each `name, bound in ULP: kernel => reference`.
macro_rules! functions {
    ($($name:ident, $bound:literal: |$($input:ident),+| $kernel:expr => $reference:expr;)*) => {
        cases![$($name,)* representable_results_are_exact, integer_remainder, integers_are_refused];
        $(fn $name(device: &Device) -> Result<()> {
            let kernel = |[$($input),+]: [gpu_ir::Value<gpu_ir::internal::Dyn>; _]| $kernel;
            let reference = |[$($input),+]: [f64; _]| $reference;
            check(device, &Function { name: stringify!($name), bound: $bound, kernel, reference })
        })*
    };
}

// pxfm rounds correctly, but loses some signs of zero, and its `pow` has wrong special cases.
functions! {
    exp, 4.0: |x| x.exp() => pxfm::f_exp(x);
    exp2, 4.0: |x| x.exp2() => pxfm::f_exp2(x);
    expm1, 4.0: |x| x.expm1() => pxfm::f_expm1(x);
    sinh, 4.0: |x| x.sinh() => pxfm::f_sinh(x).copysign(x);
    cosh, 4.0: |x| x.cosh() => pxfm::f_cosh(x);
    tanh, 4.0: |x| x.tanh() => pxfm::f_tanh(x);
    log, 4.0: |x| x.log() => pxfm::f_log(x);
    log2, 4.0: |x| x.log2() => pxfm::f_log2(x);
    log10, 4.0: |x| x.log10() => pxfm::f_log10(x);
    log1p, 4.0: |x| x.log1p() => pxfm::f_log1p(x);
    pow, 4.0: |x, y| x.pow(y) => power(x, y);
    sin, 4.0: |x| x.sin() => pxfm::f_sin(x);
    cos, 4.0: |x| x.cos() => pxfm::f_cos(x);
    tan, 4.0: |x| x.tan() => pxfm::f_tan(x);
    asin, 4.0: |x| x.asin() => pxfm::f_asin(x);
    acos, 4.0: |x| x.acos() => pxfm::f_acos(x);
    atan, 4.0: |x| x.atan() => pxfm::f_atan(x);
    atan2, 4.0: |y, x| y.atan2(x) => pxfm::f_atan2(y, x).copysign(y);
    sqrt, 4.0: |x| x.sqrt() => x.sqrt();
    rsqrt, 4.0: |x| x.rsqrt() => pxfm::f_rsqrt(x);
    cbrt, 4.0: |x| x.cbrt() => pxfm::f_cbrt(x);
    hypot, 4.0: |x, y| x.hypot(y) => pxfm::f_hypot(x, y);
    erf, 4.0: |x| x.erf() => pxfm::f_erf(x);
    erfc, 4.0: |x| x.erfc() => pxfm::f_erfc(x);
    sigmoid, 4.0: |x| x.sigmoid() => wide::times_sigmoid(1.0, x);
    silu, 4.0: |x| x.silu() => wide::times_sigmoid(x, x);
    gelu, 4.0: |x| x.gelu() => wide::gelu(x);
    reciprocal, 4.0: |x| x.reciprocal() => 1.0 / x;
    div, 4.0: |x, y| x / y => x / y;
    floor, 0.0: |x| x.floor() => x.floor();
    ceil, 0.0: |x| x.ceil() => x.ceil();
    trunc, 0.0: |x| x.trunc() => x.trunc();
    round, 0.0: |x| x.round() => x.round_ties_even();
    fmod, 0.0: |x, y| x % y => x % y;
    remainder, 0.5: |x, y| x.remainder(y) => floored_remainder(x, y);
}

/// The cases in which even a NaN gives 1 are spelled out, since libms differ on signalling ones.
fn power(x: f64, y: f64) -> f64 {
    if x == 1.0 || y == 0.0 { 1.0 } else { x.powf(y) }
}

fn floored_remainder(x: f64, y: f64) -> f64 {
    let rest = x % y;
    if rest != 0.0 && (rest < 0.0) != (y < 0.0) { rest + y } else { rest }
}

/// People compare these with `==`, or round them down.
fn representable_results_are_exact(device: &Device) -> Result<()> {
    type Any = gpu_ir::Value<gpu_ir::internal::Dyn>;
    type Row = (&'static str, fn(Any) -> Any, fn(f64) -> (f64, f64));
    let rows: [Row; 7] = [
        ("sqrt", |x| x.sqrt(), |n| (n * n, n)),
        ("cbrt", |x| x.cbrt(), |n| (-n * n * n, -n)),
        ("pow", |x| x.pow(3), |n| (-n, -n * n * n)),
        ("exp2", |x| x.exp2(), |n| (n - 50.0, (n - 50.0).exp2())),
        ("log2", |x| x.log2(), |n| ((n - 50.0).exp2(), n - 50.0)),
        ("log10", |x| x.log10(), |n| (f64::from(10u32.pow(n as u32 % 10)), n % 10.0)),
        ("saturation", |x| x.tanh() * x.sigmoid() * x.erf(), |n| (n + 40.0, 1.0)),
    ];
    for dtype in supported(device, &[F32, F64]) {
        for (name, kernel, example) in rows {
            let (x, want): (Vec<_>, Vec<_>) = (0..100).map(|n| example(n.into())).unzip();
            let got = map_one(&[Host::new(dtype, &[100], x).upload(device)?.raw()], dtype, |x| kernel(x[0]))?;
            expect_equal(&Host::read(&got)?, &Host::reference(dtype, &[100], want)).context(name)?;
        }
    }
    Ok(())
}

fn integer_remainder(device: &Device) -> Result<()> {
    let a = Tensor::from_slice(device, &[8], &[7, -7, 7, -7, 6, 5, i64::MIN, i64::MIN])?;
    let b = Tensor::from_slice(device, &[8], &[3, 3, -3, -3, -3, 0, -1, i64::MAX])?;
    ensure!(map((&a, &b), |a, b| a.remainder(b))?.to_vec()? == [1, 2, -2, -1, 0, 0, 0, i64::MAX - 1]);
    let unsigned = Tensor::from_slice(device, &[2], &[7, u32::MAX])?;
    ensure!(map(&unsigned, |a| a.remainder(1 << 31))?.to_vec()? == [7, (1 << 31) - 1]);
    Ok(())
}

fn integers_are_refused(device: &Device) -> Result<()> {
    let x = Tensor::from_slice(device, &[1], &[1i32])?;
    expect_refusal(map_one(&[x.raw()], I32, |x| x[0].sin()), &["no meaning", "I32"])
}
