//! The numeric built-in functions that work on each component alone.

use std::f64::consts::PI;

use gpu_core::internal::Any;
use gpu_ir::internal::{Format, Type, rough_rsqrt};
use naga::MathFunction as F;

use super::number::{Number, zip};

/// What naga refuses in f64, though the math library has it. A loop's template declares each as a function whose first
/// parameter is named [`WIDE_MARK`], and a call of that is taken for the built-in.
pub const WIDE_FUNCTIONS: [(&str, F); 20] = [
    ("sin", F::Sin),
    ("cos", F::Cos),
    ("tan", F::Tan),
    ("asin", F::Asin),
    ("acos", F::Acos),
    ("atan", F::Atan),
    ("atan2", F::Atan2),
    ("sinh", F::Sinh),
    ("cosh", F::Cosh),
    ("tanh", F::Tanh),
    ("asinh", F::Asinh),
    ("acosh", F::Acosh),
    ("atanh", F::Atanh),
    ("exp", F::Exp),
    ("exp2", F::Exp2),
    ("log", F::Log),
    ("log2", F::Log2),
    ("pow", F::Pow),
    ("radians", F::Radians),
    ("degrees", F::Degrees),
];
pub const WIDE_MARK: &str = "gpu_wgsl_wide";

/// The built-in that a function stands for, if it is one of [`WIDE_FUNCTIONS`].
pub fn stood_for(function: &naga::Function) -> Option<F> {
    function.arguments.first().filter(|first| first.name.as_deref() == Some(WIDE_MARK))?;
    WIDE_FUNCTIONS.iter().find(|(name, _)| function.name.as_deref() == Some(name)).map(|&(_, built_in)| built_in)
}

/// Roughly how many instructions a function takes for each component.
pub fn cost(function: F) -> usize {
    match function {
        F::Sin | F::Cos | F::Tan | F::Pow | F::Asinh | F::Acosh | F::Atanh => 100,
        F::Asin | F::Acos | F::Atan | F::Atan2 | F::Sinh | F::Cosh | F::Tanh | F::Exp | F::Exp2 | F::Log | F::Log2 => {
            40
        }
        F::Sqrt | F::InverseSqrt | F::Length | F::Distance | F::Normalize | F::Determinant => 10,
        _ => 1,
    }
}

pub fn call(function: F, operands: &[&[Number]]) -> Option<Vec<Number>> {
    if let Some(function) = unary(function) {
        return Some(zip([operands[0]], |[x]| function(x.get()).into()));
    }
    Some(match (function, operands) {
        (F::Modf, &[x]) => {
            let whole = zip([x], |[x]| x.get().trunc().into());
            [zip([x, &whole], |[x, whole]| (x.get() - whole.get()).into()), whole].concat()
        }
        (F::Frexp, &[x]) => {
            let (fractions, exponents): (Vec<_>, Vec<_>) = x.iter().map(|x| frexp(x.get())).unzip();
            fractions.into_iter().chain(exponents).map(Number::from).collect()
        }
        (F::Min, &[a, b]) => zip([a, b], |[a, b]| a.min(b)),
        (F::Max, &[a, b]) => zip([a, b], |[a, b]| a.max(b)),
        (F::Pow, &[a, b]) => zip([a, b], |[a, b]| pow(a, b)),
        (F::Atan2, &[y, x]) => zip([y, x], |[y, x]| y.get().atan2(x.get()).into()),
        (F::Step, &[edge, x]) => zip([edge, x], |[edge, x]| edge.get().le(x.get()).cast_to(x.ty()).into()),
        (F::Ldexp, &[x, exponent]) => zip([x, exponent], |[x, exponent]| ldexp(x.get(), exponent.get()).into()),
        (F::Clamp, &[x, low, high]) => zip([x, low, high], |[x, low, high]| x.max(low).min(high)),
        (F::Fma, &[a, b, c]) => zip([a, b, c], |[a, b, c]| a.get().fma(b.get(), c.get()).into()),
        (F::Mix, &[a, b, t]) => zip([a, b, t], |[a, b, t]| a * (t.like(1.0) - t) + b * t),
        (F::SmoothStep, &[low, high, x]) => zip([low, high, x], |[low, high, x]| {
            let t = Number::from(saturate(((x - low) / (high - low)).get()));
            t * t * (t.like(3.0) - t.like(2.0) * t)
        }),
        _ => return None,
    })
}

fn unary(function: F) -> Option<fn(Any) -> Any> {
    Some(match function {
        F::Abs => Any::abs,
        F::Sign => Any::sign,
        F::Saturate => saturate,
        F::Sin => Any::sin,
        F::Cos => Any::cos,
        F::Tan => Any::tan,
        F::Asin => Any::asin,
        F::Acos => Any::acos,
        F::Atan => Any::atan,
        F::Sinh => Any::sinh,
        F::Cosh => Any::cosh,
        F::Tanh => Any::tanh,
        F::Asinh => |x| x.abs().fma(x.abs() / (x.hypot(1) + 1), x.abs()).log1p().copysign(x),
        F::Acosh => |x| (x - 1).sqrt().fma((x + 1).sqrt(), x - 1).log1p(),
        F::Atanh => |x| ((x.abs() * 2 / (1 - x.abs())).log1p() * 0.5).copysign(x),
        F::Radians => |x| x * (PI / 180.0),
        F::Degrees => |x| x * (180.0 / PI),
        F::Ceil => Any::ceil,
        F::Floor => Any::floor,
        F::Round => Any::round,
        F::Trunc => Any::trunc,
        F::Fract => |x| x - x.floor(),
        F::Exp => Any::exp,
        F::Exp2 => Any::exp2,
        F::Log => Any::log,
        F::Log2 => Any::log2,
        F::Sqrt => Any::sqrt,
        F::InverseSqrt => rough_rsqrt,
        F::QuantizeToF16 => |x| x.round_to(Format::F16),
        _ => return None,
    })
}

pub fn saturate(x: Any) -> Any {
    x.max(0).min(1)
}

/// Shaders write squares this way, and the general function takes a hundred instructions.
fn pow(base: Number, exponent: Number) -> Number {
    if exponent.is(exponent.like(2.0)) { base * base } else { base.get().pow(exponent.get()).into() }
}

/// The bits of a float type's fraction, and its exponent's bias.
fn encoding(ty: Type) -> (u32, i32) {
    if ty == Type::F64 { (52, 1023) } else { (23, 127) }
}

fn ldexp(x: Any, exponent: Any) -> Any {
    let (fraction_bits, bias) = encoding(x.ty());
    let power = |exponent: Any| ((exponent + bias).cast_to(x.ty().unsigned()) << fraction_bits).bitcast_to(x.ty());
    // Three normal powers of two reach from the least number to past the greatest.
    let exponent = exponent.max(3 * (2 - bias)).min(3 * (bias - 1));
    let third = exponent / 3;
    x * power(third) * power(third) * power(exponent - third * 2)
}

fn frexp(x: Any) -> (Any, Any) {
    const LIFT: i32 = 64;
    let (fraction_bits, bias) = encoding(x.ty());
    let is_small = x.abs().lt(1);
    let normal: Any = is_small.select(x * 2f64.powi(LIFT), x);
    let field = (normal.abs().bitcast_to(x.ty().unsigned()) >> fraction_bits).cast_to(Type::I32);
    let exponent = field - is_small.select::<gpu_ir::internal::Dyn>(field.like(bias - 1 + LIFT), bias - 1);
    let exponent: Any = (x.is_finite() & x.ne(0)).select(exponent, 0);
    (ldexp(x, -exponent), exponent)
}
