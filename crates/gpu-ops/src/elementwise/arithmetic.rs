//! Elementwise ops on floats and integers alike.

use gpu_core::internal::{Any, RawOperand};
use gpu_core::{Number, require};
use gpu_ir::internal::{call, relu_slope};
use gpu_ir::{Var, repeat_while};

use super::{entry, formulas};
use crate::reduce::Extreme;
use crate::registry::Op;
use crate::types::{ALL, NUMBERS, as_limit};

formulas! {
    /// Elementwise ops on floats and integers, beside the operators `+ - * /`. Each further [`Operand`](crate::Operand)
    /// is a tensor, which broadcasts, or a number. In the formulas, `self` is `x`, `a` or `grad`.
    ///
    /// # Example
    ///
    /// ```
    /// # use gpu_ops::prelude::*;
    /// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
    /// let x = Tensor::new(&device, &[-1.5f32, 2.5])?;
    /// for (y, want) in [
    ///     (x.abs()?, [1.5, 2.5]),
    ///     (x.sign()?, [-1.0, 1.0]),
    ///     (x.floor()?, [-2.0, 2.0]),
    ///     (x.ceil()?, [-1.0, 3.0]),
    ///     (x.round()?, [-2.0, 2.0]),
    ///     (x.trunc()?, [-1.0, 2.0]),
    ///     (x.square()?, [2.25, 6.25]),
    ///     (x.relu()?, [0.0, 2.5]),
    ///     (Tensor::ones(&device, &[2])?.relu_backward(&x)?, [0.0, 1.0]),
    ///     (x.scale_offset(2.0, 1.0)?, [-2.0, 6.0]),
    ///     (x.step(2.5)?, [0.0, 1.0]),
    ///     (x.minimum(0.0)?, [-1.5, 0.0]),
    ///     (x.maximum(-&x)?, [1.5, 2.5]),
    ///     (x.clamp(-1.0, 1.0)?, [-1.0, 1.0]),
    /// ] {
    ///     assert_eq!(y.to_vec()?, want);
    /// }
    /// let n = Tensor::new(&device, &[-7, 2])?;
    /// assert_eq!(n.pow(3)?.to_vec()?, [-343, 8]);
    /// assert_eq!(n.remainder(4)?.to_vec()?, [1, 2]);
    /// # Ok::<(), gpu_ops::Error>(())
    /// ```
    pub trait Arithmetic<B, T: Number> for NUMBERS {
        "The absolute value." abs(x) = x.abs();
        "-1, 0 or 1; 0 for NaN." sign(x) = x.sign();
        "Rounds down." floor(x) = x.floor();
        "Rounds up." ceil(x) = x.ceil();
        "Rounds to the nearest whole number, and halves to the even one." round(x) = x.round();
        "Rounds toward zero." trunc(x) = x.trunc();
        "`x * x`." square(x) = x.square();
        "`maximum(x, 0)`." relu(x) = x.relu();
        "0 where the forward input `x` is at most 0, and `grad` elsewhere." relu_backward(grad, x) = relu_slope(x).apply(grad);
        "`x * scale + offset`." scale_offset(x; scale, offset) = multiply_add(x, scale, offset);
        "1 where `x >= edge`, and 0 elsewhere." step(x; edge) = x.ge(edge).cast_to(x.ty());
        "`a` to the power `b`. For integers, a negative power truncates toward zero." pow(a, b) = power(a, b);
        "The remainder with the sign of `b`. For integers, 0 where `b` is 0." remainder(a, b) = a.remainder(b);
    } and in Rust alone {
        "The smaller, or NaN if either is." minimum(a, b) = a.minimum(b);
        "The larger, or NaN if either is." maximum(a, b) = a.maximum(b);
        "`minimum(maximum(x, min), max)`." clamp(x; min, max) = x.clamp(min, max);
    }
}

/// What Rust has as operators, and what takes more by name: `bool`s, or a `clamp` without a bound.
pub(crate) const OPERATORS: &[Op] = &[
    entry!(NUMBERS, "`-x`.", neg(x) = -x),
    entry!(NUMBERS, "`a + b`.", add(a, b) = a + b),
    entry!(NUMBERS, "`a - b`.", sub(a, b) = a - b),
    entry!(NUMBERS, "`a * b`.", mul(a, b) = a * b),
    entry!(NUMBERS, "`a / b`. Integers truncate toward zero, and give 0 where `b` is 0.", div(a, b) = a / b),
    entry!(ALL, "The smaller, or NaN if either is.", minimum(a, b) = a.minimum(b)),
    entry!(ALL, "The larger, or NaN if either is.", maximum(a, b) = a.maximum(b)),
    Op::new("clamp(x; [min], [max])", NUMBERS, "`minimum(maximum(x, min), max)`.", |call| {
        let x = call.input("x")?;
        let (min, max) = (call.optional_number("min", x.dtype())?, call.optional_number("max", x.dtype())?);
        require!(min.is_some() || max.is_some(), "give `min`, `max` or both");
        let limits: Vec<_> =
            min.iter().chain(&max).map(|&limit| as_limit(RawOperand::Number(limit), x.dtype())).collect();
        let formula: fn(&[Any]) -> Any = match (min, max) {
            (_, None) => |x| x[0].clamp(x[1], Extreme::Least.worst(x[0].ty())),
            (None, _) => |x| x[0].clamp(Extreme::Greatest.worst(x[0].ty()), x[1]),
            _ => |x| x[0].clamp(x[1], x[2]),
        };
        Ok(vec![x.combine(&limits, x.dtype(), formula)?])
    }),
];

/// A product that is out of range can still give a result within it, and not every device fuses an `fma`.
fn multiply_add(x: Any, factor: Any, addend: Any) -> Any {
    if !x.ty().is_float() {
        return x * factor + addend;
    }
    let (whole, half) = (x.fma(factor, addend), x.fma(factor * 0.5, addend * 0.5));
    (!whole.is_finite() & half.is_finite()).select(half * 2, whole)
}

fn power(base: Any, exponent: Any) -> Any {
    if base.ty().is_float() { base.pow(exponent) } else { call(integer_power, [base, exponent]) }
}

/// By repeated squaring, wrapping. A negative power is that of `1 / base`, which is 0 but for 1 and -1.
fn integer_power(inputs: &[Any]) -> Any {
    let (base, exponent) = (inputs[0], inputs[1]);
    let factor = Var::new(exponent.lt(0).select(1 / base, base));
    let (result, bits) = (Var::new(base.like(1)), Var::new(exponent.abs().bitcast_to(base.ty().unsigned())));
    repeat_while(
        || bits.get().ne(0),
        || {
            result.update(|product: Any| (bits.get() & 1).eq(1).select(product * factor.get(), product));
            factor.update(Any::square);
            bits.update(|bits: Any| bits >> 1);
        },
    );
    result.get()
}
