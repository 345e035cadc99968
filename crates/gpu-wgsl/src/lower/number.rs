//! A scalar of the shader, with what is known of it while the kernel is built.
//!
//! Integer constants fold, which is what lets loops unroll and arrays live in registers. Upper bounds remove index
//! checks, and a constant term is kept apart so that it ends up in the access's displacement.

use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use gpu_core::internal::Any;
use gpu_ir::internal::Type;
use gpu_ir::{Value, Var};
use naga::BinaryOperator as Op;

#[derive(Clone, Copy)]
pub struct Number {
    form: Form,
    /// The most that a 32-bit integer's bits can be, as a `u32`.
    max: u32,
}

#[derive(Clone, Copy)]
enum Form {
    Plain(Any),
    /// A 32-bit integer plus a constant, wrapping.
    Offset(Any, u32),
    /// Two floats whose product a following addition fuses with.
    Product(Any, Any),
    /// Such a product once it is rounded, or its negation. No other is fused with it, or equal ones would not cancel.
    Rounded(Any),
}

impl<T: gpu_ir::Kind> From<Value<T>> for Number {
    fn from(value: Value<T>) -> Self {
        let number = Self { form: Form::Plain(value.erase()), max: u32::MAX };
        number.at_most(number.known().unwrap_or(u32::MAX))
    }
}

impl Number {
    /// A whole number of any type.
    pub fn whole(ty: Type, number: u32) -> Self {
        Any::number(ty, number).into()
    }

    pub fn index(number: u32) -> Self {
        Self::whole(Type::U32, number)
    }

    pub fn flag(holds: bool) -> Self {
        Value::from(holds).into()
    }

    /// A value that differs between devices, and so must not steer what is unrolled.
    pub fn opaque(value: Any) -> Self {
        Var::<gpu_ir::internal::Dyn>::new(value).get().into()
    }

    pub fn like(self, number: f64) -> Self {
        Any::number(self.ty(), number).into()
    }

    pub fn at_most(self, max: u32) -> Self {
        Self { max: self.max.min(max), ..self }
    }

    pub fn bound(self) -> u32 {
        self.max
    }

    pub fn get(self) -> Any {
        match self.form {
            Form::Plain(value) | Form::Rounded(value) => value,
            Form::Offset(base, offset) => base + offset,
            Form::Product(a, b) => a * b,
        }
    }

    /// The same number, which nothing fuses with.
    pub fn rounded(self) -> Self {
        if self.is_product() { Self { form: Form::Rounded(self.get()), ..self } } else { self }
    }

    fn is_product(self) -> bool {
        matches!(self.form, Form::Product(..) | Form::Rounded(_))
    }

    pub fn condition(self) -> Value<bool> {
        self.get().assume()
    }

    fn operands(self) -> [Any; 2] {
        match self.form {
            Form::Plain(a) | Form::Rounded(a) | Form::Offset(a, _) => [a, a],
            Form::Product(a, b) => [a, b],
        }
    }

    pub fn ty(self) -> Type {
        self.operands()[0].ty()
    }

    pub fn is_in_scope(self) -> bool {
        self.operands().into_iter().all(Any::is_in_scope)
    }

    /// Whether two numbers are sure to be the same.
    pub fn is(self, other: Self) -> bool {
        match (self.form, other.form) {
            (Form::Plain(a), Form::Plain(b)) | (Form::Rounded(a), Form::Rounded(b)) => a.is(b),
            (Form::Offset(a, x), Form::Offset(b, y)) => a.is(b) && x == y,
            _ => false,
        }
    }

    /// The bits of a constant of any type.
    pub fn known_bits(self) -> Option<u64> {
        if let Form::Plain(value) = self.form { value.known_bits() } else { None }
    }

    /// The bits of a constant `bool` or 32-bit integer.
    pub fn known(self) -> Option<u32> {
        self.known_bits().filter(|_| self.is_word() || self.ty() == Type::Bool).map(|bits| bits as u32)
    }

    fn is_word(self) -> bool {
        matches!(self.ty(), Type::I32 | Type::U32)
    }

    /// Whether this is a 32-bit integer that cannot be negative.
    fn is_natural(self) -> bool {
        self.ty() == Type::U32 || (self.ty() == Type::I32 && self.max <= i32::MAX as u32)
    }

    /// A 32-bit integer's variable and constant terms.
    fn terms(self) -> (Option<Any>, u32) {
        match (self.form, self.known()) {
            (_, Some(constant)) => (None, constant),
            (Form::Offset(base, offset), _) => (Some(base), offset),
            _ => (Some(self.get()), 0),
        }
    }

    fn from_terms(ty: Type, base: Option<Any>, offset: u32, max: u32) -> Self {
        match base {
            None => Self::whole(ty, offset),
            Some(base) => Self { form: if offset == 0 { Form::Plain(base) } else { Form::Offset(base, offset) }, max },
        }
    }

    /// Converts as WGSL's constructors do.
    pub fn cast(self, ty: Type) -> Self {
        match self.known() {
            _ if ty == self.ty() => self,
            Some(bits) if ty.bytes() <= 4 && !ty.is_float() => Self::whole(ty, bits),
            _ if self.is_word() && matches!(ty, Type::I32 | Type::U32) => {
                let (base, offset) = self.terms();
                Self::from_terms(ty, base.map(|base| base.cast_to(ty)), offset, self.max)
            }
            _ if self.ty().is_float() && ty.is_integer() => {
                // A float past the range becomes the largest integer that its type has too.
                let digits = if self.ty() == Type::F64 { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS };
                let bits = ty.bytes() * 8 - u32::from(ty != ty.unsigned());
                let largest = (u64::MAX >> (64 - bits)) & (u64::MAX << bits.saturating_sub(digits));
                self.get().cast_to(ty).min(Any::number(ty, largest)).into()
            }
            _ => self.get().cast_to(ty).into(),
        }
    }

    /// `then` where this holds, and `otherwise` where not.
    pub fn select(self, then: Self, otherwise: Self) -> Self {
        match self.known() {
            Some(0) => otherwise,
            Some(_) => then,
            None => Self::from(self.condition().select::<gpu_ir::internal::Dyn>(then.get(), otherwise.get()))
                .at_most(then.max.max(otherwise.max)),
        }
    }

    pub fn not(self) -> Self {
        match (self.known(), self.ty()) {
            (Some(bits), Type::Bool) => Self::flag(bits == 0),
            (Some(bits), ty) => Self::whole(ty, !bits),
            (None, _) => (!self.get()).into(),
        }
    }

    pub fn and(self, other: Self) -> Self {
        match (self.known(), other.known()) {
            (Some(a), Some(b)) => Self::whole(self.ty(), a & b),
            (Some(_), None) if self.ty() == Type::Bool => self.select(other, self),
            (None, Some(_)) if self.ty() == Type::Bool => other.and(self),
            _ => Self::from(self.get() & other.get()).at_most(self.max.min(other.max)),
        }
    }

    pub fn less(self, other: Self) -> Self {
        if self.is_natural() && other.is_natural() && other.known().is_some_and(|end| self.max < end) {
            return Self::flag(true);
        }
        other.binary(Op::Greater, self)
    }

    pub fn equals(self, other: Self) -> Self {
        self.apply(Op::Equal, other)
    }

    pub fn min(self, other: Self) -> Self {
        match self.signed().zip(other.signed()) {
            Some((a, b)) => {
                if a < b {
                    self
                } else {
                    other
                }
            }
            None if self.is_natural() && other.is_natural() => {
                Self::from(self.get().min(other.get())).at_most(self.max.min(other.max))
            }
            None => self.get().min(other.get()).into(),
        }
    }

    pub fn max(self, other: Self) -> Self {
        match self.signed().zip(other.signed()) {
            Some((a, b)) => {
                if a < b {
                    other
                } else {
                    self
                }
            }
            None if self.ty() == Type::I32 && other.known() == Some(0) => {
                Self::from(self.get().max(0)).at_most(self.max.min(i32::MAX as u32))
            }
            None => Self::from(self.get().max(other.get())).at_most(self.max.max(other.max)),
        }
    }

    /// A constant's value, with its sign.
    fn signed(self) -> Option<i64> {
        self.known().map(|bits| if self.ty() == Type::I32 { (bits as i32).into() } else { bits.into() })
    }

    /// Any of WGSL's binary operators.
    pub fn apply(self, op: Op, other: Self) -> Self {
        match (op, other.known()) {
            (Op::Add, _) => self + other,
            (Op::Subtract, _) => self - other,
            (Op::Multiply, _) => self * other,
            (Op::Divide, _) => self / other,
            (Op::Modulo, _) => self % other,
            (Op::And | Op::LogicalAnd, _) => self.and(other),
            (Op::Less, _) => self.less(other),
            (Op::ShiftLeft, Some(amount)) if self.is_word() => self * Self::whole(self.ty(), 1 << (amount % 32)),
            (Op::ShiftRight, Some(amount)) if self.is_natural() => {
                self.binary(op, other).at_most(self.max >> (amount % 32))
            }
            _ => self.binary(op, other),
        }
    }

    /// The operators that need no more than folding.
    fn binary(self, op: Op, other: Self) -> Self {
        if let Some((a, b)) = self.signed().zip(other.signed()) {
            let whole = |number: i64| Self::whole(self.ty(), number as u32);
            return match op {
                Op::Equal => Self::flag(a == b),
                Op::NotEqual => Self::flag(a != b),
                Op::LessEqual => Self::flag(a <= b),
                Op::Greater => Self::flag(a > b),
                Op::GreaterEqual => Self::flag(a >= b),
                Op::ExclusiveOr => whole(a ^ b),
                Op::ShiftRight => whole(a >> (b & 31)),
                _ => whole(a | b),
            };
        }
        let (a, b) = (self.get(), other.get());
        match op {
            Op::Equal => a.eq(b).into(),
            Op::NotEqual => a.ne(b).into(),
            Op::LessEqual => a.le(b).into(),
            Op::Greater => a.gt(b).into(),
            Op::GreaterEqual => a.ge(b).into(),
            Op::ExclusiveOr => (a ^ b).into(),
            Op::ShiftLeft => (a << b.cast::<u32>()).into(),
            Op::ShiftRight => (a >> b.cast::<u32>()).into(),
            _ => (a | b).into(),
        }
    }

    /// A positive constant divisor of a number that is not negative, so that unsigned division will do.
    fn natural_divisor(self, divisor: Self) -> Option<u32> {
        divisor.known().filter(|&bits| bits > 0 && self.is_natural() && divisor.is_natural())
    }
}

impl Add for Number {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        match (self.form, other.form) {
            (_, Form::Product(a, b)) if !self.is_product() => a.fma(b, self.get()).into(),
            (Form::Product(a, b), _) if !other.is_product() => a.fma(b, other.get()).into(),
            _ if self.is_word() => {
                let ((a, x), (b, y)) = (self.terms(), other.terms());
                let base = a.into_iter().chain(b).reduce(|a, b| a + b);
                Self::from_terms(self.ty(), base, x.wrapping_add(y), self.max.saturating_add(other.max))
            }
            _ => (self.get() + other.get()).into(),
        }
    }
}

impl Neg for Number {
    type Output = Self;

    fn neg(self) -> Self {
        match self.known() {
            Some(bits) => Self::whole(self.ty(), bits.wrapping_neg()),
            None if self.is_product() => Self { form: Form::Rounded(-self.get()), ..self },
            None => (-self.get()).into(),
        }
    }
}

/// Never fused: a difference is where a product meets its own rounded value.
impl Sub for Number {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        if other.known().is_some() { self + -other } else { (self.get() - other.get()).into() }
    }
}

impl Mul for Number {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let max = self.max.saturating_mul(other.max);
        match (self.known(), other.known()) {
            _ if self.ty().is_float() => Self { form: Form::Product(self.get(), other.get()), max: u32::MAX },
            (_, Some(factor)) => {
                let (base, offset) = self.terms();
                let base = base.filter(|_| factor != 0).map(|base| base * factor);
                Self::from_terms(self.ty(), base, offset.wrapping_mul(factor), max)
            }
            (Some(_), None) => other * self,
            (None, None) => Self::from(self.get() * other.get()).at_most(max),
        }
    }
}

/// In WGSL, an integer divided by zero stays as it is.
impl Div for Number {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        if let Some((a, b)) = self.signed().zip(other.signed()) {
            return Self::whole(self.ty(), a.checked_div(b).unwrap_or(a) as u32);
        }
        if let Some(divisor) = self.natural_divisor(other) {
            return Self::from(self.cast(Type::U32).get() / divisor).at_most(self.max / divisor).cast(self.ty());
        }
        if self.ty().is_float() {
            return (self.get() / other.get()).into();
        }
        other.equals(other.like(0.0)).select(self, (self.get() / other.get()).into())
    }
}

impl Rem for Number {
    type Output = Self;

    fn rem(self, other: Self) -> Self {
        if let Some((a, b)) = self.signed().zip(other.signed()) {
            return Self::whole(self.ty(), a.checked_rem(b).unwrap_or(0) as u32);
        }
        match self.natural_divisor(other) {
            Some(divisor) => {
                Self::from(self.cast(Type::U32).get() % divisor).at_most(self.max.min(divisor - 1)).cast(self.ty())
            }
            None => (self.get() % other.get()).into(),
        }
    }
}

/// Applies a function to each component. A scalar operand goes with all of them.
pub fn zip<const N: usize>(operands: [&[Number]; N], mut function: impl FnMut([Number; N]) -> Number) -> Vec<Number> {
    let count = operands.iter().map(|operand| operand.len()).max().unwrap_or(0);
    (0..count).map(|at| function(operands.map(|operand| operand[at % operand.len()]))).collect()
}
