//! The math library: each function is written once, for f32 and f64, from arithmetic that every target has.
//!
//! Results are within 4 ULP on the weakest [`Target`](crate::Target), so the code here assumes three things. `fma`
//! may round twice: exact products go through [`pair`]. Division may be 2.5 ULP off: see [`division`]. Any subnormal
//! may become zero: corrections are computed at a scale where they are normal.

mod activation;
pub(crate) mod coarse;
mod composed;
pub(crate) mod division;
pub mod exponential;
mod float;
mod inverse_trig;
mod logarithm;
pub(crate) mod pair;
pub(crate) mod roots;
#[rustfmt::skip]
mod tables;
mod trig;

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, LOG10_E};

use crate::code::Type;
use crate::kind::{FloatKind, IntoValue, NumberKind};
use crate::op::Function;
use crate::slope::{self, Slope};
use crate::value::{Value, call_with_slopes};

/// The derivative of a function of one value, from its input and its result.
macro_rules! unary {
    (|$x:pat_param, $y:pat_param| $slope:expr) => {
        |inputs, $y, _| {
            let $x = inputs[0];
            Some(Slope::from($slope))
        }
    };
}

/// One that says `or coarse` has a short form in that module.
macro_rules! functions {
    ($($(#[$doc:meta])* $module:ident::$name:ident($($other:ident)?) $(or $short:ident)? => $slopes:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(self $(, $other: impl IntoValue<T>)?) -> Self {
            let function: Function = |inputs| functions!(@call $module::$name, inputs $(, $other)?);
            $(let short: Function = |inputs| functions!(@call $short::$name, inputs);
            let function = if self.ty() == Type::F32 && coarse::will_do::<T>() { short } else { function };)?
            call_with_slopes(function, $slopes, [self $(, self.like($other))?])
        }
    )*};
    (@call $function:path, $inputs:ident) => { float::checked($inputs[0], $function) };
    (@call $function:path, $inputs:ident, $other:ident) => { float::checked($inputs[0], |x| $function(x, $inputs[1])) };
}

/// The math library. Each function is within 4 ULP over its whole domain on every device, and treats NaN, infinities
/// and signed zeros as C does. A device that flushes subnormals takes and gives zero in their place. Of f16 and
/// bf16, some have only the 14 bits that those types need.
impl<T: FloatKind> Value<T> {
    functions! {
        /// e to this power.
        exponential::exp() or coarse => unary!(|_, y| y);
        /// 2 to this power.
        exponential::exp2() or coarse => unary!(|_, y| y * LN_2);
        /// `exp(self) - 1`, accurate near zero too.
        exponential::expm1() or coarse => unary!(|x, _| x.exp());
        /// The hyperbolic sine.
        exponential::sinh() or coarse => unary!(|x, _| x.cosh());
        /// The hyperbolic cosine.
        exponential::cosh() or coarse => unary!(|x, _| x.sinh());
        /// The hyperbolic tangent.
        exponential::tanh() or coarse => unary!(|_, y| slope::tanh(y));
        /// The natural logarithm.
        logarithm::log() or coarse => unary!(|x, _| 1 / x);
        /// The logarithm to base 2.
        logarithm::log2() or coarse => unary!(|x, _| LOG2_E / x);
        /// The logarithm to base 10.
        logarithm::log10() or coarse => unary!(|x, _| LOG10_E / x);
        /// `log(1 + self)`, accurate near zero too.
        logarithm::log1p() or coarse => unary!(|x, _| 1 / (x + 1));
        /// This value to a power. A negative value has only whole powers; others give NaN.
        logarithm::pow(exponent) => slope::pow;
        /// The sine of an angle in radians.
        trig::sin() => unary!(|x, _| x.cos());
        /// The cosine of an angle in radians.
        trig::cos() => unary!(|x, _| -x.sin());
        /// The tangent of an angle in radians.
        trig::tan() => unary!(|_, y| y.fma(y, 1));
        /// The inverse sine, from -π/2 to π/2.
        inverse_trig::asin() or coarse => unary!(|x, _| ((1 - x) * (1 + x)).rsqrt());
        /// The inverse cosine, from 0 to π.
        inverse_trig::acos() or coarse => unary!(|x, _| -((1 - x) * (1 + x)).rsqrt());
        /// The inverse tangent, from -π/2 to π/2.
        inverse_trig::atan() => unary!(|x, _| 1 / x.fma(x, 1));
        /// The angle of the point `(x, self)`, from -π to π.
        inverse_trig::atan2(x) => slope::atan2;
        /// `1 / sqrt(self)`.
        roots::rsqrt() or coarse => unary!(|_, y| y * y * y * -0.5);
        /// The cube root.
        roots::cbrt() => unary!(|_, y| 1 / (y * y * 3));
        /// `sqrt(self² + other²)`, without overflow or underflow on the way.
        roots::hypot(other) => slope::hypot;
        /// The error function.
        activation::erf() or coarse => unary!(|x, _| (-x * x).exp() * FRAC_2_SQRT_PI);
        /// `1 - erf(self)`, accurate in the tail too.
        activation::erfc() or coarse => unary!(|x, _| (-x * x).exp() * -FRAC_2_SQRT_PI);
        /// `1 / (1 + exp(-self))`.
        activation::sigmoid() or coarse => unary!(|_, y| slope::sigmoid(y));
        /// `log(1 + exp(self))`, without overflow, and accurate in the negative tail too.
        activation::softplus() or coarse => unary!(|x, _| x.sigmoid());
        /// `self * sigmoid(self)`. As in PyTorch, negative infinity gives NaN.
        activation::silu() or coarse => unary!(|x, _| slope::silu(x));
        /// `self * (1 + erf(self / √2)) / 2`, accurate in the negative tail too. As in PyTorch, negative infinity
        /// gives NaN.
        activation::gelu() or coarse => unary!(|x, _| slope::gelu(x));
    }
}

impl<T: NumberKind> Value<T> {
    /// The remainder with the divisor's sign, as Python's `%`. A zero divisor gives 0 for integers and NaN for floats.
    pub fn remainder(self, divisor: impl IntoValue<T>) -> Self {
        call_with_slopes(|x| division::remainder(x[0], x[1]), slope::remainder, [self, self.like(divisor)])
    }
}
