//! Exponentials and hyperbolic functions.

use std::f64::consts::{LN_2, LOG2_E};

use super::division::tame_quotient;
use super::float::{Float, HUGE, TINY};
use super::pair::Pair;
use super::tables::{self, EXPM1, SINH};
use crate::Value;
use crate::code::{Type, Unary};

/// Past this magnitude, `exp(-x)` is lost next to 1 in both types.
pub const SATURATED: f64 = 40.0;

/// A power of e as `(1 + fraction) * 2^exponent`, which neither overflows nor underflows. The fraction is from -0.3
/// to 0.42.
#[derive(Clone, Copy)]
pub struct Power {
    pub fraction: Float,
    pub exponent: Value<i32>,
}

impl Power {
    /// `exp(x)`, for `x` within [`range`].
    pub fn of(x: Float) -> Self {
        let (multiple, exponent) = x.nearest_whole(LOG2_E);
        let rest = x.constants(&tables::LN_2).into_iter().fold(x, |rest, part| (-multiple).fma(part, rest));
        Self::of_reduced(rest, exponent)
    }

    /// As [`of`](Self::of), for an argument of twice the precision.
    pub fn of_pair(x: Pair) -> Self {
        let (rest, exponent) = reduce(x);
        Self::of_reduced(rest.rounded(), exponent)
    }

    fn of_reduced(rest: Float, exponent: Value<i32>) -> Self {
        Self { fraction: rest.square().fma(rest.polynomial(&EXPM1), rest), exponent }
    }

    /// `factor * (1 + fraction)`.
    pub fn mantissa_times(self, factor: Float) -> Float {
        factor.fma(self.fraction, factor)
    }

    pub fn value(self) -> Float {
        (self.fraction + 1).scale(self.exponent)
    }

    fn halved(self) -> Self {
        Self { exponent: self.exponent - 1, ..self }
    }

    /// `self - amount`, for a normal power of two.
    fn minus(self, amount: f64) -> Float {
        let unit = self.fraction.power_of_two(self.exponent);
        unit.fma(self.fraction, unit - amount)
    }
}

/// In one instruction, for f32.
pub fn rough_exp2(x: Float) -> Float {
    if x.ty() == Type::F32 { x.unary(Unary::RoughExp2) } else { x.exp2() }
}

/// The magnitude past which `exp` is zero or infinite with room to spare.
pub fn range(x: Float) -> f64 {
    x.by_type(120.0, 760.0)
}

fn limited(x: Float, limit: f64) -> Float {
    x.at_least(-limit).at_most(limit)
}

/// `x` as `rest + exponent * ln 2`.
fn reduce(x: Pair) -> (Pair, Value<i32>) {
    let (multiple, exponent) = x.high.nearest_whole(LOG2_E);
    let ln_2 = Pair::constant(x.high, &tables::LN_2);
    (Pair { high: (-multiple).fma(ln_2.high, x.high), low: (-multiple).fma(ln_2.low, x.low) }, exponent)
}

pub fn exp(x: Float) -> Float {
    Power::of(limited(x, range(x))).value()
}

/// `exp(x)` with little more error than its last rounding, so that a result that a float can hold is exact.
pub fn exp_precise(x: Pair) -> Float {
    let high = limited(x.high, range(x.high));
    let (rest, exponent) = reduce(Pair { high, low: high.eq(x.high).select(x.low, 0) });
    let rest = rest.normalized();
    let tail = rest.high.square().fma(rest.high.polynomial(&EXPM1), rest.low.fma(rest.high, rest.low));
    Pair::sum(high.like(1), rest.high).plus_small(tail).rounded().scale(exponent)
}

pub fn exp2(x: Float) -> Float {
    let x = limited(x, range(x) * LOG2_E);
    let (whole, exponent) = x.nearest_whole(1.0);
    Power::of_reduced((x - whole) * LN_2, exponent).value()
}

pub fn expm1(x: Float) -> Float {
    // The limit overflows, but only in the doubling.
    let half = Power::of(x.at_least(-SATURATED).at_most(x.by_type(89.0, 710.0))).halved().minus(0.5);
    x.abs().lt(TINY).select(x, half + half)
}

/// `exp(magnitude) / 2` and `exp(-magnitude) / 2`. The first is finite for a while after `exp` is not.
fn half_powers(magnitude: Float) -> (Float, Float) {
    let rising = Power::of(magnitude.at_most(range(magnitude))).halved().value();
    (rising, tame_quotient(rising.like(0.25), rising.min(HUGE)))
}

pub fn sinh(x: Float) -> Float {
    let magnitude = x.abs();
    let (rising, falling) = half_powers(magnitude);
    magnitude.lt(1).select(magnitude + magnitude.odd_tail(&SINH), rising - falling).copysign(x)
}

pub fn cosh(x: Float) -> Float {
    let (rising, falling) = half_powers(x.abs());
    rising + falling
}

pub fn tanh(x: Float) -> Float {
    let doubled = x.abs() * 2;
    let grown = Power::of(doubled).minus(1.0);
    doubled.gt(SATURATED).select(x.like(1), tame_quotient(grown, grown + 2)).copysign(x)
}
