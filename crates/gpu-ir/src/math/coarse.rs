//! Short forms of some functions, in f32, for results that are rounded to f16 or bf16. A kernel over half types has
//! time for about 25 instructions an element. These take the hardware's `exp2` and inverse root, and give 14 bits or more.

use std::any::TypeId;
use std::cell::Cell;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2, LN_2, LOG2_E, LOG10_E, PI, SQRT_2};

use half::{bf16, f16};

use super::activation::softplus_from;
use super::exponential::rough_exp2;
use super::float::{Float, HUGE};
use super::logarithm::{or_special, reduce};
use super::roots::rough_rsqrt;
use super::tables::{COARSE_ACOS, COARSE_TAIL};
use crate::kind::{Format, Kind};

/// Below this, three terms of a series are better than a formula that cancels.
const SMALL: f64 = 0.125;

thread_local! {
    static IS_ROUNDED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `body`, whose functions of untyped values may be as coarse as `format` allows.
pub fn rounded_to<R>(format: Format, body: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_ROUNDED.set(self.0);
        }
    }
    let _restore = Restore(IS_ROUNDED.replace(matches!(format, Format::F16 | Format::Bf16)));
    body()
}

pub(crate) fn will_do<T: Kind>() -> bool {
    IS_ROUNDED.get() || [TypeId::of::<f16>(), TypeId::of::<bf16>()].contains(&TypeId::of::<T>())
}

/// Of a positive number. As a square, it reaches the subnormals that the instruction would flush.
fn inverse(x: Float) -> Float {
    rough_rsqrt(x).square()
}

/// `2^(2 * half)`, likewise.
fn twice_exp2(half: Float) -> Float {
    rough_exp2(half).square()
}

/// `x * (1 + first * z + second * z²)`.
fn series(x: Float, z: Float, [first, second]: [f64; 2]) -> Float {
    x * z.fma(second, first).fma(z, 1)
}

pub fn exp(x: Float) -> Float {
    twice_exp2(x * (LOG2_E / 2.0))
}

pub fn exp2(x: Float) -> Float {
    twice_exp2(x * 0.5)
}

pub fn expm1(x: Float) -> Float {
    x.abs().lt(SMALL / 2.0).select(series(x, x, [0.5, 1.0 / 6.0]), exp(x) - 1)
}

/// `exp(|x|) / 2` and `exp(-|x|) / 2`.
fn half_powers(x: Float) -> (Float, Float) {
    let rising = rough_exp2(x.abs().fma(LOG2_E, -1));
    (rising, inverse(rising) * 0.25)
}

pub fn sinh(x: Float) -> Float {
    let (rising, falling) = half_powers(x);
    x.abs().lt(SMALL).select(series(x, x * x, [1.0 / 6.0, 1.0 / 120.0]), (rising - falling).copysign(x))
}

pub fn cosh(x: Float) -> Float {
    let (rising, falling) = half_powers(x);
    rising + falling
}

pub fn tanh(x: Float) -> Float {
    let far = inverse(rough_exp2(x * (2.0 * LOG2_E)) + 1).fma(-2, 1);
    x.abs().lt(SMALL).select(series(x, x * x, [-1.0 / 3.0, 2.0 / 15.0]), far)
}

/// `log((1 + f) * 2^exponent)`.
fn natural(f: Float, exponent: Float) -> Float {
    let s = f * inverse(f + 2);
    exponent.fma(LN_2, series(s + s, s * s, [1.0 / 3.0, 1.0 / 5.0]))
}

pub fn log(x: Float) -> Float {
    let (f, exponent) = reduce(x);
    or_special(x, natural(f, exponent))
}

pub fn log2(x: Float) -> Float {
    log(x) * LOG2_E
}

pub fn log10(x: Float) -> Float {
    log(x) * LOG10_E
}

pub fn log1p(x: Float) -> Float {
    let (mantissa, exponent) = (x + 1).split_normal(FRAC_1_SQRT_2);
    let far = or_special(x + 1, natural(mantissa - 1, exponent.cast_to(x.ty())));
    x.abs().lt(SMALL / 8.0).select(x * x.fma(1.0 / 3.0, -0.5).fma(x, 1), far)
}

pub fn rsqrt(x: Float) -> Float {
    let factor = x.lt(1).select(x.like(HUGE.sqrt()), 1);
    rough_rsqrt(x * factor * factor) * factor
}

/// `acos(|x|)`.
fn arc(x: Float) -> Float {
    let gap = 1 - x.abs();
    // No other gap changes by so little, and 0 must not meet infinity.
    gap * rough_rsqrt(gap + HUGE.recip()) * x.abs().polynomial(&COARSE_ACOS)
}

pub fn asin(x: Float) -> Float {
    x.abs().lt(2.0 * SMALL).select(series(x, x * x, [1.0 / 6.0, 3.0 / 40.0]), (FRAC_PI_2 - arc(x)).copysign(x))
}

pub fn acos(x: Float) -> Float {
    let angle = arc(x);
    x.lt(0).select(PI - angle, angle)
}

pub fn softplus(x: Float) -> Float {
    softplus_from(x, exp(-x.abs()))
}

/// The inverse root of `1 + exp(-x)`. Far below 0 that sum overflows, where the root is `exp(x / 2)`.
fn sigmoid_root(x: Float) -> Float {
    let root = rough_exp2(x.abs() * (-LOG2_E / 2.0));
    rough_rsqrt(root.fma(root, 1)) * x.lt(0).select(root, 1)
}

pub fn sigmoid(x: Float) -> Float {
    sigmoid_root(x).square()
}

pub fn silu(x: Float) -> Float {
    let root = sigmoid_root(x);
    x * root * root
}

/// `Φ(-a)`, for `a` from 0 up.
fn normal_tail(a: Float) -> Float {
    let u = inverse(a.fma(0.25, 1));
    twice_exp2(a * a * (-LOG2_E / 4.0)) * (u * u.polynomial(&COARSE_TAIL))
}

pub fn gelu(x: Float) -> Float {
    let tail = normal_tail(x.abs());
    x * x.gt(0).select(1 - tail, tail)
}

pub fn erfc(x: Float) -> Float {
    let tail = normal_tail(x.abs() * SQRT_2) * 2;
    x.lt(0).select(2 - tail, tail)
}

pub fn erf(x: Float) -> Float {
    let far = normal_tail(x.abs() * SQRT_2).fma(-2, 1).copysign(x);
    x.abs().lt(2.0 * SMALL).select(series(x * FRAC_2_SQRT_PI, x * x, [-1.0 / 3.0, 0.1]), far)
}
