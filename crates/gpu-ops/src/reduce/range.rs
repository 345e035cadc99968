//! Floats with their scale kept apart, so that a result that fits its type does not overflow on the way.

use gpu_core::internal::Any;
use gpu_ir::internal::{Pair, Type};

/// A float type's bits of fraction, and the bias of its exponent.
fn layout(ty: Type) -> (u32, i32) {
    if ty == Type::F32 {
        (f32::MANTISSA_DIGITS - 1, f32::MAX_EXP - 1)
    } else {
        (f64::MANTISSA_DIGITS - 1, f64::MAX_EXP - 1)
    }
}

/// No sum of floats that are divided by this, 2⁶⁴, overflows.
pub(crate) const HEADROOM: f64 = (1u128 << 64) as f64;

/// A sum, or where that is not finite, what the same in units of [`HEADROOM`] gives. The latter can be NaN for an
/// infinite sum, since scaling may take an infinity's other factor to 0.
pub(crate) fn unless_overflowed(sum: Any, scaled: Any) -> Any {
    (sum.is_finite() | scaled.is_nan()).select(sum, scaled * HEADROOM)
}

/// The power of two that is `2^bits` times below the first one past a float type's range.
pub(crate) fn below_overflow(ty: Type, bits: i32) -> Any {
    Any::number(ty, 2f64.powi(layout(ty).1 + 1 - bits))
}

/// A power of two that is normal, as is its inverse. Scaling by one rounds nothing.
#[derive(Clone, Copy)]
pub(crate) struct Unit(pub Any);

impl Unit {
    pub fn least(ty: Type) -> Self {
        Self(Any::number(ty, if ty == Type::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE }))
    }

    /// The one in which a finite number's magnitude is below 4, and at least 1 unless it is subnormal or 0.
    pub fn of(x: Any) -> Self {
        let (fraction, bias) = layout(x.ty());
        let biased = (x.bitcast_to(x.ty().unsigned()) >> fraction) & (2 * bias + 1);
        Self((biased.max(1).min(2 * bias - 1) << fraction).bitcast_to(x.ty()))
    }

    fn with_exponent(exponent: Any, ty: Type) -> Self {
        let (fraction, bias) = layout(ty);
        Self(((exponent + bias).cast_to(ty.unsigned()) << fraction).bitcast_to(ty))
    }

    fn exponent(self) -> Any {
        let (fraction, bias) = layout(self.0.ty());
        (self.bits() >> fraction).cast_to(Type::I64) - bias
    }

    pub fn inverse(self) -> Any {
        let (fraction, bias) = layout(self.0.ty());
        (self.bits().like(i64::from(2 * bias) << fraction) - self.bits()).bitcast_to(self.0.ty())
    }

    /// The larger of two, and the factor that converts from each to it.
    pub fn common(a: Any, b: Any) -> (Any, [Any; 2]) {
        let inverse = Self(a.max(b)).inverse();
        (a.max(b), [a * inverse, b * inverse])
    }

    fn bits(self) -> Any {
        self.0.bitcast_to(self.0.ty().unsigned())
    }
}

/// A product of floats as `(high + low) * 2^exponent`. A product takes on the rounding error of every step in any
/// order, so it needs the second float to stay accurate.
pub(super) mod product {
    use super::*;

    pub fn of_one(x: Any) -> Vec<Any> {
        normalized(Pair::from(x), Any::number(Type::I64, 0))
    }

    /// Of up to four factors, whose mantissas cannot leave the range together.
    pub fn of_few(factors: &[Any]) -> Vec<Any> {
        let parts = |&x: &Any| (x * Unit::of(x).inverse(), Unit::of(x).exponent().cast_to(Type::I32));
        let (first, exponent) = parts(&factors[0]);
        let (product, exponent) = (factors[1..].iter().map(parts))
            .fold((Pair::from(first), exponent), |(product, sum), (x, exponent)| (product.times(x), sum + exponent));
        settled(product, exponent.cast_to(Type::I64))
    }

    pub fn merge(a: &[Any], b: &[Any]) -> Vec<Any> {
        settled(Pair { high: a[0], low: a[1] } * Pair { high: b[0], low: b[1] }, a[2] + b[2])
    }

    pub fn finish(state: &[Any]) -> Any {
        let (ty, limit) = (state[0].ty(), 2 * (layout(state[0].ty()).1 - 1));
        let exponent = state[2].max(-limit).min(limit);
        let half = exponent >> 1u32;
        state[0] * Unit::with_exponent(half, ty).0 * Unit::with_exponent(exponent - half, ty).0
    }

    fn settled(product: Pair, exponent: Any) -> Vec<Any> {
        let (exact, is_ordinary) = (product.normalized(), product.high.is_finite() & product.high.ne(0));
        let (high, low) = (is_ordinary.select(exact.high, product.high), is_ordinary.select(exact.low, 0));
        normalized(Pair { high, low }, exponent)
    }

    fn normalized(Pair { high, low }: Pair, exponent: Any) -> Vec<Any> {
        let unit = Unit::of(high);
        vec![high * unit.inverse(), low * unit.inverse(), exponent + unit.exponent()]
    }
}
