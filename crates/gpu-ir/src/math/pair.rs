//! Numbers of twice the precision, as the sum of two floats.

use std::ops::{Add, Mul};

use super::division::rough_inverse;
use super::float::{Float, Table};
use crate::target;

/// `high + low`, where `low` is much the smaller.
#[derive(Clone, Copy)]
pub struct Pair {
    /// Nearly all of the number.
    pub high: Float,
    /// The rest.
    pub low: Float,
}

impl Pair {
    /// A table's first two parts, in the type of `like`.
    pub fn constant(like: Float, table: &Table) -> Self {
        let parts = like.constants(table);
        Self { high: parts[0], low: parts[1] }
    }

    /// The exact sum. `large` must be a multiple of the last place of `small`, as it is if it is the larger, or zero.
    pub fn sum(large: Float, small: Float) -> Self {
        let high = large + small;
        Self { high, low: small - (high - large) }
    }

    /// The exact product, if it neither overflows nor underflows.
    pub fn product(a: Float, b: Float) -> Self {
        let high = a * b;
        if target().fused_fma {
            return Self { high, low: a.fma(b, -high) };
        }
        let (a, b) = (Self::halves(a), Self::halves(b));
        let terms = [(a.high, b.high), (a.high, b.low), (a.low, b.high), (a.low, b.low)];
        Self { high, low: terms.into_iter().fold(-high, |sum, (a, b)| a.fma(b, sum)) }
    }

    /// Two parts so short that the product of any two is exact.
    fn halves(x: Float) -> Self {
        let last_place = 1i64 << (x.fraction_bits() / 2 + 1);
        let high = ((x.bits() + last_place / 2) & -last_place).bitcast_to(x.ty());
        Self { high, low: x - high }
    }

    /// Adds a number that is small next to `high`.
    pub fn plus_small(self, small: Float) -> Self {
        Self { low: self.low + small, ..self }
    }

    /// The same number, with `low` below the last place of `high`.
    pub fn normalized(self) -> Self {
        Self::sum(self.high, self.low)
    }

    /// The nearest single float.
    pub fn rounded(self) -> Float {
        self.high + self.low
    }

    /// `self * factor`.
    pub fn times(self, factor: Float) -> Self {
        let product = Self::product(self.high, factor);
        Self { low: self.low.fma(factor, product.low), ..product }
    }

    /// `self / divisor`, for a normalized divisor of moderate size.
    pub fn over(self, divisor: Self) -> Self {
        let inverse = rough_inverse(divisor.high);
        let high = self.high * inverse;
        let rest = residual(self.high, high, divisor.high) + (-high).fma(divisor.low, self.low);
        Self { high, low: rest * inverse }
    }
}

impl From<Float> for Pair {
    fn from(high: Float) -> Self {
        Self { high, low: high.like(0) }
    }
}

/// The left side must be the larger, or zero.
impl Add for Pair {
    type Output = Self;

    fn add(self, smaller: Self) -> Self {
        Self::sum(self.high, smaller.high).plus_small(self.low + smaller.low)
    }
}

impl Mul for Pair {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let product = self.times(other.high);
        Self { low: self.high.fma(other.low, product.low), ..product }
    }
}

/// `x - a * b` with one rounding, where the product is close to `x` or zero.
pub fn residual(x: Float, a: Float, b: Float) -> Float {
    if target().fused_fma {
        return (-a).fma(b, x);
    }
    let product = Pair::product(a, b);
    x - product.high - product.low
}
