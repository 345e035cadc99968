//! The math library: each function is written once, for f32 and f64, from arithmetic that every target has.
//!
//! Results are within 4 ULP on the weakest [`Target`](crate::Target), so the code here assumes three things. `fma`
//! may round twice: exact products go through [`pair`]. Division may be 2.5 ULP off: see [`division`]. Any subnormal
//! may become zero: corrections are computed at a scale where they are normal.

mod activation;
pub(crate) mod division;
mod exponential;
mod float;
mod inverse_trig;
mod logarithm;
pub(crate) mod pair;
pub(crate) mod roots;
#[rustfmt::skip]
mod tables;
mod trig;

use crate::kind::{FloatKind, IntoValue, NumberKind};
use crate::value::{Value, call};

macro_rules! functions {
    ($($(#[$doc:meta])* $module:ident::$name:ident($($other:ident)?);)*) => {$(
        $(#[$doc])*
        pub fn $name(self $(, $other: impl IntoValue<T>)?) -> Self {
            call(|inputs| functions!(@call $module::$name, inputs $(, $other)?), [self $(, self.like($other))?])
        }
    )*};
    (@call $function:path, $inputs:ident) => { float::checked($inputs[0], $function) };
    (@call $function:path, $inputs:ident, $other:ident) => { float::checked($inputs[0], |x| $function(x, $inputs[1])) };
}

/// The math library. Each function is within 4 ULP over its whole domain on every device, and treats NaN, infinities
/// and signed zeros as C does. A device that flushes subnormals takes and gives zero in their place.
impl<T: FloatKind> Value<T> {
    functions! {
        /// e to this power.
        exponential::exp();
        /// 2 to this power.
        exponential::exp2();
        /// `exp(self) - 1`, accurate near zero too.
        exponential::expm1();
        /// The hyperbolic sine.
        exponential::sinh();
        /// The hyperbolic cosine.
        exponential::cosh();
        /// The hyperbolic tangent.
        exponential::tanh();
        /// The natural logarithm.
        logarithm::log();
        /// The logarithm to base 2.
        logarithm::log2();
        /// The logarithm to base 10.
        logarithm::log10();
        /// `log(1 + self)`, accurate near zero too.
        logarithm::log1p();
        /// This value to a power. A negative value has only whole powers; others give NaN.
        logarithm::pow(exponent);
        /// The sine of an angle in radians.
        trig::sin();
        /// The cosine of an angle in radians.
        trig::cos();
        /// The tangent of an angle in radians.
        trig::tan();
        /// The inverse sine, from -π/2 to π/2.
        inverse_trig::asin();
        /// The inverse cosine, from 0 to π.
        inverse_trig::acos();
        /// The inverse tangent, from -π/2 to π/2.
        inverse_trig::atan();
        /// The angle of the point `(x, self)`, from -π to π.
        inverse_trig::atan2(x);
        /// `1 / sqrt(self)`.
        roots::rsqrt();
        /// The cube root.
        roots::cbrt();
        /// `sqrt(self² + other²)`, without overflow or underflow on the way.
        roots::hypot(other);
        /// The error function.
        activation::erf();
        /// `1 / (1 + exp(-self))`.
        activation::sigmoid();
        /// `self * sigmoid(self)`. As in PyTorch, negative infinity gives NaN.
        activation::silu();
        /// `self * (1 + erf(self / √2)) / 2`, accurate in the negative tail too. As in PyTorch, negative infinity
        /// gives NaN.
        activation::gelu();
    }
}

impl<T: NumberKind> Value<T> {
    /// The remainder with the divisor's sign, as Python's `%`. A zero divisor gives 0 for integers and NaN for floats.
    pub fn remainder(self, divisor: impl IntoValue<T>) -> Self {
        call(|inputs| division::remainder(inputs[0], inputs[1]), [self, self.like(divisor)])
    }
}
