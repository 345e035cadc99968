//! The error function, and the activations that are built on exponentials.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use super::division::tame_quotient;
use super::exponential::{Power, SATURATED, range};
use super::float::{Float, TINY};
use super::pair::Pair;
use super::tables::{ERF_FAR, ERF_NEAR, GELU, GELU_SLOPE, LOG1P};
use crate::target;

pub fn erf(x: Float) -> Float {
    let magnitude = x.abs();
    let series = magnitude.fma(x.square().polynomial(&ERF_NEAR), magnitude);
    // The series' product may be subnormal where its sum is not.
    let near = magnitude.lt(TINY).select(magnitude * FRAC_2_SQRT_PI, series);
    let complement = Power::of((magnitude.at_most(x.by_type(4.0, 6.0)) - 1).polynomial(&ERF_FAR));
    let far = x.like(1) - complement.mantissa_times(x.power_of_two(complement.exponent));
    magnitude.lt(1).select(near, far).copysign(x)
}

/// `numerator / (1 + exp(-x))`. A large power of two is taken out of the divisor and applied last, so nothing
/// overflows or underflows before the result does.
fn logistic(numerator: Float, x: Float) -> Float {
    let Power { fraction, exponent } = Power::of(-x.at_least(-range(x)).at_most(SATURATED));
    let kept = exponent.min(x.by_type(64, 128));
    let power = x.power_of_two(kept);
    // The largest term comes last, so that only one rounding matters.
    let divisor = power.fma(fraction, power.min(1)) + power.max(1);
    tame_quotient(numerator, divisor) * x.power_of_two(kept - exponent)
}

pub fn sigmoid(x: Float) -> Float {
    logistic(x.like(1), x)
}

/// An activation that is `ordinary` up to a magnitude, `x / 2` near zero, and `x` or zero far from it.
fn gated(x: Float, limit: f64, ordinary: Float) -> Float {
    let gate = x.abs().lt(TINY).select(x.like(0.5), x.gt(0).select(x.like(1), 0));
    (x.abs().lt(TINY) | x.abs().gt(limit)).select(x * gate, ordinary)
}

pub fn silu(x: Float) -> Float {
    gated(x, range(x), logistic(x, x))
}

/// [`softplus`], given `exp(-|x|)`.
pub(super) fn softplus_from(x: Float, power: Float) -> Float {
    x.max(0) + power.square().fma(power.polynomial(&LOG1P), power)
}

pub fn softplus(x: Float) -> Float {
    softplus_from(x, Power::of(-x.abs().at_most(range(x))).value())
}

/// `factor * exp(exponent)` over a function of `a` that is nearly a line. With `-a²/2` it is `factor * Φ(-a)`.
fn normal_tail(factor: Float, a: Float, exponent: Pair) -> Float {
    let t = a * tame_quotient(a.like(1), a + 4);
    let bend = t.fma((t - 0.5).polynomial(&GELU), a * a.constants(&GELU_SLOPE)[0]);
    let divisor = Pair::sum(a.like(2), a.fma(2, bend));
    let bell = Power::of_pair(exponent);
    let numerator = bell.mantissa_times(factor);
    // Without a fused `fma`, the roundings so far leave no room for those of a plain quotient.
    let ratio = match target().fused_fma {
        true => tame_quotient(numerator, divisor.high),
        false => Pair::from(numerator).over(divisor).rounded(),
    };
    ratio.scale(bell.exponent)
}

/// With `a = |x|`, it is `max(x, 0) - a Φ(-a)`.
pub fn gelu(x: Float) -> Float {
    let a = x.abs();
    let tail = normal_tail(a, a, Pair::product(a, a * -0.5));
    gated(x, x.by_type(15.0, 39.0), x.gt(0).select(x - tail, -tail))
}

/// For `x >= 0` it is `2 Φ(-x √2)`.
pub fn erfc(x: Float) -> Float {
    let z = x.abs().at_most(x.by_type(10.5, 27.5));
    let tail = normal_tail(x.like(2), z * SQRT_2, Pair::product(z, -z));
    x.lt(0).select(2 - tail, tail)
}
