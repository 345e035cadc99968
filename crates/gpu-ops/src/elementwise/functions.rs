//! Elementwise ops on floats.

use gpu_core::Float;
use gpu_core::internal::{Any, RawOperand};
use gpu_ir::internal::{sigmoid_slope, tanh_slope};

use super::formulas;
use crate::registry::{Op, Parameter, parse_choice};
use crate::types::FLOATS;

formulas! {
    /// Elementwise functions of floats. Each further [`Operand`](crate::Operand) is a tensor, which broadcasts, or a
    /// number. In the formulas, `self` is `x`, `a` or `grad`. To run several as one kernel, use [`map`](crate::map).
    ///
    /// # Example
    ///
    /// ```
    /// # use gpu_ops::prelude::*;
    /// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
    /// let x = Tensor::new(&device, &[0.25f32])?;
    /// for (y, want) in [
    ///     (x.reciprocal()?, 4.0), (x.sqrt()?, 0.5), (x.rsqrt()?, 2.0), (x.cbrt()?, 0.630),
    ///     (x.exp()?, 1.284), (x.exp2()?, 1.189), (x.expm1()?, 0.284),
    ///     (x.log()?, -1.386), (x.log2()?, -2.0), (x.log10()?, -0.602), (x.log1p()?, 0.223),
    ///     (x.sin()?, 0.247), (x.cos()?, 0.969), (x.tan()?, 0.255),
    ///     (x.asin()?, 0.253), (x.acos()?, 1.318), (x.atan()?, 0.245), (x.atan2(-0.25)?, 2.356),
    ///     (x.sinh()?, 0.253), (x.cosh()?, 1.031), (x.tanh()?, 0.245), (x.erf()?, 0.276),
    ///     (x.sigmoid()?, 0.562), (x.gelu()?, 0.150), (x.silu()?, 0.141), ((-&x)?.leaky_relu(0.1)?, -0.025),
    ///     (x.erfc()?, 0.724), (x.softplus()?, 0.826), (x.gelu_tanh()?, 0.150), ((-&x)?.elu(1.0)?, -0.221),
    ///     ((-&x)?.fract()?, 0.75), (x.normalize_sign()?, 1.0), (x.smoothstep(0.0, 1.0)?, 0.156),
    ///     (x.hypot(0.6)?, 0.65), (x.lerp(1.25, 0.5)?, 0.75), (x.ema(1.25, 0.1)?, 0.35), (x.pct_change(0.5)?, 1.0),
    ///     (x.sigmoid_backward(0.5)?, 0.0625), (x.tanh_backward(0.5)?, 0.1875),
    /// ] {
    ///     assert!((y.item()? - want).abs() < 1e-3);
    /// }
    /// # Ok::<(), gpu_ops::Error>(())
    /// ```
    pub trait FloatFunctions<B, T: Float> for FLOATS {
        "`1 / x`." reciprocal(x) = x.reciprocal();
        "The square root." sqrt(x) = x.sqrt();
        "`1 / sqrt(x)`." rsqrt(x) = x.rsqrt();
        "The cube root." cbrt(x) = x.cbrt();
        "e to the power `x`." exp(x) = x.exp();
        "2 to the power `x`." exp2(x) = x.exp2();
        "`exp(x) - 1`, accurate near 0." expm1(x) = x.expm1();
        "The natural logarithm." log(x) = x.log();
        "The logarithm to base 2." log2(x) = x.log2();
        "The logarithm to base 10." log10(x) = x.log10();
        "`log(1 + x)`, accurate near 0." log1p(x) = x.log1p();
        "The sine." sin(x) = x.sin();
        "The cosine." cos(x) = x.cos();
        "The tangent." tan(x) = x.tan();
        "The inverse sine." asin(x) = x.asin();
        "The inverse cosine." acos(x) = x.acos();
        "The inverse tangent." atan(x) = x.atan();
        "The hyperbolic sine." sinh(x) = x.sinh();
        "The hyperbolic cosine." cosh(x) = x.cosh();
        "The hyperbolic tangent." tanh(x) = x.tanh();
        "The error function." erf(x) = x.erf();
        "`1 - erf(x)`, accurate in the tail." erfc(x) = x.erfc();
        "`1 / (1 + exp(-x))`." sigmoid(x) = x.sigmoid();
        "`log(1 + exp(x))`, without overflow." softplus(x) = x.softplus();
        "`x * sigmoid(x)`." silu(x) = x.silu();
        "`x` where it is positive, and `x * slope` elsewhere." leaky_relu(x; slope) = x.gt(0).select(x, x * slope);
        "`x - floor(x)`." fract(x) = x - x.floor();
        "`x / maximum(abs(x), 1e-7)`." normalize_sign(x) = x / x.abs().maximum(1e-7);
        "`t * t * (3 - 2 * t)`, where `t` goes from 0 at `edge0` to 1 at `edge1` and stays there."
        smoothstep(x; edge0, edge1) = smooth(share_of_way(edge0, x, edge1).clamp(0, 1));
        "The angle of the point whose x is `b` and whose y is `a`." atan2(a, b) = a.atan2(b);
        "`sqrt(a * a + b * b)`, without overflow on the way." hypot(a, b) = a.hypot(b);
        "`a + t * (b - a)`, exact at both ends." lerp(a, b; t) = interpolate(a, b, t);
        "`alpha * b + (1 - alpha) * a`." ema(a, b; alpha) = alpha * b + (1 - alpha) * a;
        "`(b - a) / maximum(abs(a), 1e-10)`." pct_change(a, b) = relative_change(a, b);
        "`grad * y * (1 - y)`, where `y` is the forward output." sigmoid_backward(grad, y) = sigmoid_slope(y).apply(grad);
        "`grad * (1 - y * y)`, where `y` is the forward output." tanh_backward(grad, y) = tanh_slope(y).apply(grad);
    } and in Rust alone {
        "`x * (1 + erf(x / sqrt(2))) / 2`." gelu(x) = x.gelu();
        "`gelu` with `tanh` in place of `erf`, as PyTorch's `approximate=\"tanh\"`." gelu_tanh(x) = x.gelu_tanh();
        "`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere." elu(x; alpha) = x.elu(alpha);
    }
}

/// What has an optional parameter by name.
pub(crate) const WITH_OPTIONS: &[Op] = &[
    Op::new(
        "gelu(x; [approximate])",
        FLOATS,
        "`x * (1 + erf(x / sqrt(2))) / 2`, or PyTorch's form with `tanh` if `approximate` is that.",
        |call| {
            let x = call.input("x")?;
            let formula: fn(&[Any]) -> Any = match call.optional_parameter("approximate")? {
                Some(Approximation::Tanh) => |x| x[0].gelu_tanh(),
                _ => |x| x[0].gelu(),
            };
            Ok(vec![x.combine(&[], x.dtype(), formula)?])
        },
    ),
    Op::new(
        "elu(x; [alpha])",
        FLOATS,
        "`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere; `alpha` is 1 by default.",
        |call| {
            let x = call.input("x")?;
            let alpha = call.optional_number("alpha", x.dtype())?.unwrap_or(Any::number(x.dtype().register(), 1));
            Ok(vec![x.combine(&[RawOperand::Number(alpha)], x.dtype(), |x| x[0].elu(x[1]))?])
        },
    ),
];

#[derive(Clone, Copy)]
enum Approximation {
    None,
    Tanh,
}

impl Parameter for Approximation {
    fn parse(text: &str) -> Result<Self, String> {
        parse_choice(text, &[("none", Self::None), ("tanh", Self::Tanh)])
    }
}

fn smooth(t: Any) -> Any {
    t * t * (3 - 2 * t)
}

/// What to scale two numbers by so that their difference does not overflow, and its inverse.
fn room_for_gap(a: Any, b: Any) -> (Any, Any) {
    let fits = (b - a).is_finite();
    (fits.select(a.like(1), 0.5), fits.select(a.like(1), 2))
}

fn share_of_way(from: Any, x: Any, to: Any) -> Any {
    let scale = room_for_gap(from, to).0;
    (x * scale - from * scale) / (to * scale - from * scale)
}

fn relative_change(a: Any, b: Any) -> Any {
    let (scale, inverse) = room_for_gap(a, b);
    (b * scale - a * scale) / a.abs().maximum(1e-10) * inverse
}

/// Steps from the nearer end.
fn interpolate(a: Any, b: Any, t: Any) -> Any {
    let (near_a, (scale, inverse)) = (t.abs().lt(0.5), room_for_gap(a, b));
    (near_a.select(t, t - 1) * inverse).fma(b * scale - a * scale, near_a.select(a, b))
}
