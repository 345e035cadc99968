//! Logarithms and powers.
//!
//! An argument is split into `(1 + f) * 2^exponent` with `1 + f` within a factor √2 of 1. With `s = f / (2 + f)`,
//! `log(1 + f) = 2 atanh(s)`, whose series is short.

use std::f64::consts::FRAC_1_SQRT_2;

use super::division::rough_inverse;
use super::exponential::exp_precise;
use super::float::{Float, HUGE, TINY, Table};
use super::pair::Pair;
use super::tables::{LN_2, LN_2_PRECISE, LOG, LOG_PRECISE, LOG2_E, LOG10_2, LOG10_E, TWO_THIRDS};

/// `f` and the exponent.
pub(super) fn reduce(x: Float) -> (Float, Float) {
    let (mantissa, exponent) = x.split(FRAC_1_SQRT_2);
    (mantissa - 1, exponent.cast_to(x.ty()))
}

/// `log(1 + f) - f`, arranged so that the error of `s` reaches only the cubic term.
fn tail(f: Float) -> Float {
    let s = f * rough_inverse(f + 2);
    let (s_squared, half_square) = (s.square(), f * f * 0.5);
    s.fma(s_squared.fma(s_squared.polynomial(&LOG), half_square), -half_square)
}

fn natural(f: Float, exponent: Float) -> Float {
    let ln_2 = Pair::constant(f, &LN_2);
    exponent.fma(ln_2.high, f + exponent.fma(ln_2.low, tail(f)))
}

/// `log(1 + f) * log_e + small`.
fn rebased(f: Float, log_e: &Table, small: Float) -> Float {
    let log_e = Pair::constant(f, log_e);
    f.fma(log_e.high, tail(f).fma(log_e.high, f.fma(log_e.low, small)))
}

/// `logarithm` where `x` is positive and finite, and the special value elsewhere.
pub(super) fn or_special(x: Float, logarithm: Float) -> Float {
    let positive = x.lt(f64::INFINITY).select(logarithm, x);
    x.is_zero().select(x.like(f64::NEG_INFINITY), x.lt(0).select(x.like(f64::NAN), positive))
}

pub fn log(x: Float) -> Float {
    let (f, exponent) = reduce(x);
    or_special(x, natural(f, exponent))
}

pub fn log2(x: Float) -> Float {
    let (f, exponent) = reduce(x);
    or_special(x, exponent + rebased(f, &LOG2_E, x.like(0)))
}

pub fn log10(x: Float) -> Float {
    let (f, exponent) = reduce(x);
    let log_2 = Pair::constant(x, &LOG10_2);
    or_special(x, exponent.fma(log_2.high, rebased(f, &LOG10_E, exponent * log_2.low)))
}

pub fn log1p(x: Float) -> Float {
    // Inexact only where `x` is so large that the 1 does not matter.
    let sum = Pair::sum(x.like(1), x);
    let (mantissa, exponent) = sum.high.split_normal(FRAC_1_SQRT_2);
    let f = sum.low.fma(x.power_of_two(-exponent.min(64)), mantissa - 1);
    x.abs().lt(TINY).select(x, or_special(sum.high, natural(f, exponent.cast_to(x.ty()))))
}

/// The logarithm of a positive, finite number, with a dozen bits more than a float has.
fn log_precise(x: Float) -> Pair {
    let (f, exponent) = reduce(x);
    let s = Pair::from(f).over(Pair::sum(x.like(2), f)).normalized();
    let square = s * s;
    let two_thirds = Pair::constant(x, &TWO_THIRDS);
    let series = two_thirds.plus_small(square.high * square.high.polynomial(&LOG_PRECISE)).normalized();
    let of_mantissa = s * (Pair::from(x.like(2)) + square * series);
    Pair::constant(x, &LN_2_PRECISE).times(exponent) + of_mantissa
}

pub fn pow(x: Float, y: Float) -> Float {
    let base = x.abs();
    // An exponent this large already takes every base but 1 to zero or infinity.
    let ordinary = exp_precise(log_precise(base).times(y.at_least(-HUGE).at_most(HUGE)));
    let (zero, infinite) = (x.is_zero(), base.eq(f64::INFINITY));
    let extreme = (zero ^ y.lt(0)).select(x.like(0), f64::INFINITY);
    let magnitude = (zero | infinite).select(extreme, ordinary);

    let is_whole = |number: Float| number.trunc().eq(number);
    let whole = is_whole(y);
    let signed = magnitude.negate_if(x.is_sign_negative() & whole & !is_whole(y * 0.5));
    let undefined = x.is_nan() | y.is_nan() | (x.lt(0) & !whole & !zero & !infinite);
    (x.eq(1) | y.is_zero()).select(x.like(1), undefined.select(x.like(f64::NAN), signed))
}
