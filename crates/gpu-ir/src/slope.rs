//! The derivative of each step by each of its inputs. Kinks and ties are PyTorch's.

use crate::Value;
use crate::code::{Binary, Type, Unary};
use crate::kind::Dyn;
use crate::op::Op;

type Any = Value<Dyn>;

/// The derivative of a function, with these inputs and this result, by the input at a position. `None` is zero.
pub type Slopes = fn(&[Any], Any, usize) -> Option<Slope>;

/// A derivative that may be switched off. Where it is off it is exactly 0, whatever it is multiplied by, so a branch
/// that was not taken never turns an infinity into NaN.
#[derive(Clone, Copy, Debug)]
pub struct Slope {
    /// `None` is 1.
    pub(crate) factor: Option<Any>,
    /// `None` is everywhere.
    pub(crate) on: Option<Value<bool>>,
}

impl From<Any> for Slope {
    fn from(factor: Any) -> Self {
        Self { factor: Some(factor), on: None }
    }
}

impl Slope {
    /// The derivative of a value by itself.
    pub const ONE: Self = Self { factor: None, on: None };

    /// This where a condition holds, and off elsewhere.
    #[must_use]
    pub fn only_where(self, condition: Value<bool>) -> Self {
        Self { on: Some(self.on.map_or(condition, |on| on & condition)), ..self }
    }

    /// The gradient by the input, from that by the result.
    pub fn apply(self, gradient: Any) -> Any {
        Self::from(gradient).times(self).value(gradient.ty())
    }

    pub(crate) fn times(self, other: Self) -> Self {
        let factor = self.factor.into_iter().chain(other.factor).reduce(|a, b| a * b);
        other.on.into_iter().fold(Self { factor, on: self.on }, Self::only_where)
    }

    pub(crate) fn plus(self, other: Self, ty: Type) -> Self {
        Self { factor: Some(self.value(ty) + other.value(ty)), on: self.on.zip(other.on).map(|(a, b)| a | b) }
    }

    pub(crate) fn cast_to(self, ty: Type) -> Self {
        Self { factor: self.factor.map(|factor| factor.cast_to(ty)), ..self }
    }

    pub(crate) fn factor(self, ty: Type) -> Any {
        self.factor.unwrap_or(Any::number(ty, 1))
    }

    pub(crate) fn value(self, ty: Type) -> Any {
        self.on.map_or(self.factor(ty), |on| on.select(self.factor(ty), 0))
    }
}

/// The slope of a step from floats to a float of the same type.
pub(crate) fn of_step(op: Op, x: &[Any], y: Any, by: usize) -> Option<Slope> {
    Some(match (op, by) {
        (Op::Unary(Unary::Neg), _) | (Op::Binary(Binary::Sub), 1) => y.like(-1).into(),
        (Op::Unary(Unary::Abs), _) => Slope::from(x[0].sign()).only_where(x[0].ne(0)),
        (Op::Unary(Unary::Sqrt), _) => (0.5 / y).into(),
        (Op::Unary(Unary::RoughRsqrt), _) => (y * y * y * -0.5).into(),
        (Op::Unary(Unary::RoughInverse), _) => (-y * y).into(),
        (Op::Unary(Unary::RoughExp2), _) => (y * std::f64::consts::LN_2).into(),
        (Op::Binary(Binary::Add | Binary::Sub), _) | (Op::Fma, 2) => Slope::ONE,
        (Op::Binary(Binary::Mul) | Op::Fma, _) => x[1 - by].into(),
        (Op::Binary(Binary::Div), 0) => x[1].reciprocal().into(),
        (Op::Binary(Binary::Div), _) => (-y / x[1]).into(),
        (Op::Binary(Binary::Rem), _) => return remainder(x, y, by),
        (Op::Binary(Binary::Min | Binary::Max), _) => shared(x).only_where(x[by].eq(y)),
        (Op::Call(_, Some(slopes)), _) => return slopes(x, y, by),
        _ => return None,
    })
}

/// Equal operands each get half.
fn shared(x: &[Any]) -> Slope {
    x[0].eq(x[1]).select(x[0].like(0.5), 1).into()
}

pub(crate) fn minimum(x: &[Any], _: Any, by: usize) -> Option<Slope> {
    Some(shared(x).only_where(!x[by].gt(x[1 - by])))
}

pub(crate) fn maximum(x: &[Any], _: Any, by: usize) -> Option<Slope> {
    Some(shared(x).only_where(!x[by].lt(x[1 - by])))
}

pub(crate) fn clamp(inputs: &[Any], _: Any, by: usize) -> Option<Slope> {
    let [x, low, high] = std::array::from_fn(|position| inputs[position]);
    Some(Slope::ONE.only_where(match by {
        0 => x.ge(low) & x.le(high),
        1 => x.lt(low) & low.le(high),
        _ => x.gt(high) | high.lt(low),
    }))
}

/// For a remainder of either sign: the result is `a - whole * b`.
pub(crate) fn remainder(x: &[Any], y: Any, by: usize) -> Option<Slope> {
    Some(if by == 0 { Slope::ONE } else { ((y - x[0]) / x[1]).round().into() })
}

pub(crate) fn copysign(x: &[Any], y: Any, by: usize) -> Option<Slope> {
    (by == 0).then(|| Slope::from(x[0].sign() * y.sign()).only_where(x[0].ne(0)))
}

pub(crate) fn pow(x: &[Any], y: Any, by: usize) -> Option<Slope> {
    let (base, exponent) = (x[0], x[1]);
    Some(match by {
        0 => Slope::from(exponent * base.pow(exponent - 1)).only_where(exponent.ne(0)),
        _ => Slope::from(y * base.log()).only_where(base.ne(0) | exponent.lt(0)),
    })
}

pub(crate) fn atan2(x: &[Any], _: Any, by: usize) -> Option<Slope> {
    let (length, other) = (x[0].hypot(x[1]), if by == 0 { x[1] } else { -x[0] });
    Some(Slope::from(other / length / length).only_where(length.ne(0)))
}

pub(crate) fn hypot(x: &[Any], y: Any, by: usize) -> Option<Slope> {
    Some(Slope::from(x[by] / y).only_where(y.ne(0)))
}

/// From the input or the result, whichever is at hand.
pub fn relu(x: Any) -> Slope {
    Slope::ONE.only_where(!x.le(0))
}

/// From the result.
pub fn sigmoid(y: Any) -> Slope {
    ((1 - y) * y).into()
}

/// From the result.
pub fn tanh(y: Any) -> Slope {
    ((1 - y) * (1 + y)).into()
}

pub(crate) fn silu(x: Any) -> Any {
    let gate = x.sigmoid();
    gate * x.fma(1 - gate, 1)
}

pub(crate) fn gelu(x: Any) -> Any {
    use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
    let density = (x * x * -0.5).exp() * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0);
    x.fma(density, (x * FRAC_1_SQRT_2).erf().fma(0.5, 0.5))
}
