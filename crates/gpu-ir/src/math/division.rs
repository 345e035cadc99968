//! Quotients and remainders.
//!
//! Without `Target::exact_division`, the instruction is 2.5 ULP off, and only where the divisor's reciprocal is normal.

use super::float::Float;
use super::pair::residual;
use crate::code::{Binary, Type, Unary};
use crate::rewrite::plain;
use crate::{Value, Var, break_if, repeat, target};

/// The target's own division, for a divisor of moderate size.
pub(super) fn rough_quotient(a: Float, b: Float) -> Float {
    plain(Binary::Div, a, b)
}

/// `a / b` within 1.5 ULP, for a divisor of moderate size, zero or infinite. The sign of a zero `a` may be lost.
pub(super) fn quotient(a: Float, b: Float) -> Float {
    let rough = rough_quotient(a, b);
    if target().exact_division {
        return rough;
    }
    let refined = rough + rough_quotient((-rough).fma(b, a), b);
    refined.is_nan().select(rough, refined)
}

fn division_branches(x: Float) -> bool {
    target().branching_division && x.ty() == Type::F32
}

/// `1 / x` within 2.5 ULP, for an `x` of moderate size.
pub(super) fn rough_inverse(x: Float) -> Float {
    if division_branches(x) { x.unary(Unary::RoughInverse) } else { rough_quotient(x.like(1), x) }
}

/// [`quotient`] for a divisor from 1/2 to 2¹⁰⁰ and a finite `a`, without the branch that other operands need.
pub(super) fn tame_quotient(a: Float, b: Float) -> Float {
    if !division_branches(a) {
        return quotient(a, b);
    }
    let inverse = rough_inverse(b);
    let rough = a * inverse;
    (-rough).fma(b, a).fma(inverse, rough)
}

/// The operator `/`: within 2.5 ULP for any divisor.
pub fn divide(a: Float, b: Float) -> Float {
    // A constant zero stays one, for the emitter to hide from drivers that fold such a division wrongly.
    let by_zero = b.known_bits().is_some_and(|bits| bits << (65 - 8 * b.ty().bytes()) == 0);
    if target().exact_division || by_zero {
        return rough_quotient(a, b);
    }
    let factor = b.abs().gt(2f64.powi(b.max_exponent() - 1)).select(b.like(0.25), 1);
    rough_quotient(a * factor, b * factor)
}

/// The operator `%`: exact, with the dividend's sign.
pub fn fmod(a: Float, b: Float) -> Float {
    modulo(a, b, false.into())
}

/// With the divisor's sign; for integers too.
pub(super) fn remainder(a: Float, b: Float) -> Float {
    let opposed = a.lt(0) ^ b.lt(0);
    if a.ty().is_float() {
        return modulo(a, b, opposed);
    }
    let rest = a % b;
    (opposed & rest.ne(0)).select(rest + b, rest)
}

/// `a % b`, plus `b` where `wraps` holds and the remainder is not zero.
fn modulo(a: Float, b: Float, wraps: Value<bool>) -> Float {
    let (dividend, high_exponent) = a.abs().split(1.0);
    let (divisor, low_exponent) = b.abs().split(1.0);
    let rest = long_division(dividend, (high_exponent - low_exponent).max(0), divisor);
    let rest = (wraps & rest.ne(0)).select(rest - divisor, rest.abs());
    let reduced = rest.scale(low_exponent).negate_if(a.lt(0));
    let result = a.abs().lt(b.abs()).select(wraps.select(a + b, a), reduced);
    (a.is_finite() & !b.is_nan() & !b.is_zero()).select(a.is_zero().select(a.like(0).copysign(a), result), f64::NAN)
}

/// `(dividend * 2^shift) % divisor` of two mantissas, many bits at a step.
fn long_division(dividend: Float, shift: Value<i32>, divisor: Float) -> Float {
    let inverse = rough_inverse(divisor);
    // So few that a rough quotient is less than 1 off, which keeps the rest smaller than the divisor.
    let bits_per_step = divisor.fraction_bits() as i32 - 5;
    let (rest, bits_left) = (Var::new(dividend), Var::new(shift));
    repeat(|| {
        let step = bits_left.get().min(bits_per_step);
        let shifted = rest.get() * divisor.power_of_two(step);
        rest.set(residual(shifted, (shifted * inverse).round(), divisor));
        bits_left.update(|bits| bits - step);
        break_if(bits_left.get().eq(0));
    });
    let rest = rest.get();
    rest.lt(0).select(rest + divisor, rest)
}
