//! Inverse sine, cosine and tangent.

use super::division::{quotient, tame_quotient};
use super::float::{Float, HUGE};
use super::pair::Pair;
use super::tables::{ASIN, ATAN, HALF_PI};
use crate::Value;

/// `quarters * π/2 - angle`, for 1 or 2 quarters.
fn complement(quarters: i32, angle: Pair) -> Float {
    let half_pi = Pair::constant(angle.high, &HALF_PI);
    half_pi.high.fma(quarters, -angle.high) + half_pi.low.fma(quarters, -angle.low)
}

/// Whether the magnitude is past 1/2, and then its inverse cosine, or else the inverse sine of `x`.
fn arc(x: Float) -> (Value<bool>, Pair) {
    let far = x.abs().gt(0.5);
    // acos(a) = 2 asin(√((1 - a) / 2))
    let square = far.select(x.abs().fma(-0.5, 0.5), x * x);
    let high = far.select(square.sqrt() * 2, x);
    (far, Pair { high, low: square.polynomial(&ASIN) * square * high })
}

pub fn asin(x: Float) -> Float {
    let (far, angle) = arc(x.abs());
    far.select(complement(1, angle), angle.rounded()).copysign(x)
}

pub fn acos(x: Float) -> Float {
    let (far, angle) = arc(x);
    far.select(x.lt(0).select(complement(2, angle), angle.rounded()), complement(1, angle))
}

/// The angle of a line in the first quadrant, from the smaller of its slope and the slope's reciprocal.
fn inclination(ratio: Float, steep: Value<bool>) -> Float {
    let angle = Pair { high: ratio, low: ratio.odd_tail(&ATAN) };
    steep.select(complement(1, angle), angle.rounded())
}

pub fn atan(x: Float) -> Float {
    let slope = x.abs();
    let steep = slope.gt(1);
    inclination(steep.select(tame_quotient(x.like(1), slope.min(HUGE)), slope), steep).copysign(x)
}

pub fn atan2(y: Float, x: Float) -> Float {
    let steep = y.abs().gt(x.abs());
    let (smaller, larger) = (steep.select(x, y).abs(), steep.select(y, x).abs());
    let factor = x.power_of_two(-larger.moderate_exponent());
    let ratio = smaller.eq(larger).select(x.like(1), quotient(smaller * factor, larger * factor));
    let angle = inclination((smaller.is_zero() & !larger.is_nan()).select(x.like(0), ratio), steep);
    x.is_sign_negative().select(complement(2, angle.into()), angle).copysign(y)
}
