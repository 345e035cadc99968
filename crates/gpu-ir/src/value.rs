//! Values in a kernel, and their methods.

use std::marker::PhantomData;

use crate::builder::with_builder;
use crate::code::{Binary, Compare, Type, Unary};
use crate::kind::{Dyn, FloatKind, Format, IntegerKind, IntoValue, Kind, NumberKind, Scalar};
use crate::node::{Node, Source};
use crate::op::{Function, Op, apply};
use crate::slope::{self, Slope, Slopes};

/// One invocation's value of type `T`, known only when the kernel runs.
///
/// It has Rust's operators, with a value or a number on the right. Integers wrap, `/` and `%` truncate and give 0
/// for a zero divisor, and shift amounts wrap at the type's width. Comparisons are methods, and give a `Value<bool>`.
///
/// ```
/// # use gpu_core::{Device, Tensor, map};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::new(&device, &[-2.0f32, 0.0, 9.0])?;
/// let (roots, odd) = map(&x, |x| (x.gt(0.0).select(x.sqrt(), 1.0 - x.exp2()), (x.cast::<i32>() & 1).eq(1)))?;
/// assert_eq!(roots.to_vec()?, [0.75, 0.0, 3.0]);
/// assert_eq!(odd.to_vec()?, [false, false, true]);
/// # Ok::<(), gpu_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Value<T> {
    pub(crate) node: Node,
    kind: PhantomData<T>,
}

impl<T: Scalar> From<T> for Value<T> {
    fn from(number: T) -> Self {
        Self::new(number.into_node(T::format().register()))
    }
}

/// Calls a library function of up to three values. A traced closure records it as one step, so the function's own
/// constants stay compiled in and tracing stays quick. Differentiating it is an error.
pub fn call<T: Kind, const N: usize>(function: Function, inputs: [Value<T>; N]) -> Value<T> {
    const { assert!(N >= 1 && N <= 3) };
    Value::new(apply(Op::Call(function, None), &inputs.map(|input| input.node)))
}

/// [`call`], with the function's derivative: that of its meaning, and not of the polynomial that computes it.
pub fn call_with_slopes<T: Kind, const N: usize>(
    function: Function,
    slopes: Slopes,
    inputs: [Value<T>; N],
) -> Value<T> {
    const { assert!(N >= 1 && N <= 3) };
    Value::new(apply(Op::Call(function, Some(slopes)), &inputs.map(|input| input.node)))
}

impl<T: Kind> Value<T> {
    pub(crate) fn new(node: Node) -> Self {
        Self { node, kind: PhantomData }
    }

    pub(crate) fn unary<U: Kind>(self, op: Unary) -> Value<U> {
        Value::new(apply(Op::Unary(op), &[self.node]))
    }

    pub(crate) fn binary(self, op: Binary, other: impl IntoValue<T>) -> Self {
        Self::new(apply(Op::Binary(op), &[self.node, other.into_node(self.ty())]))
    }

    fn compare(self, op: Compare, other: impl IntoValue<T>) -> Value<bool> {
        Value::new(apply(Op::Compare(op), &[self.node, other.into_node(self.ty())]))
    }

    /// A number, or another value, as a value of this one's type.
    pub fn like(self, number: impl IntoValue<T>) -> Self {
        Self::new(number.into_node(self.ty()))
    }

    /// A small whole number of this value's type, compiled in.
    pub(crate) fn constant(self, number: i32) -> Self {
        Self::new(Node::integer(self.ty(), number.into()).pinned())
    }

    /// Converts as Rust's `as` does: float to integer saturates, and NaN becomes 0. To `bool` it is `self != 0`.
    pub fn cast<U: Scalar>(self) -> Value<U> {
        self.round_to(U::format()).assume()
    }

    /// The same bits as a type of the same width. `f16` and `bf16` values are held as `f32`.
    pub fn bitcast<U: Scalar>(self) -> Value<U> {
        self.bitcast_to(U::format().register()).assume()
    }

    /// `self == other`.
    pub fn eq(self, other: impl IntoValue<T>) -> Value<bool> {
        self.compare(Compare::Eq, other)
    }

    /// `self != other`.
    pub fn ne(self, other: impl IntoValue<T>) -> Value<bool> {
        self.compare(Compare::Ne, other)
    }

    /// `self < other`.
    pub fn lt(self, other: impl IntoValue<T>) -> Value<bool> {
        self.compare(Compare::Lt, other)
    }

    /// `self <= other`.
    pub fn le(self, other: impl IntoValue<T>) -> Value<bool> {
        self.compare(Compare::Le, other)
    }

    /// `self > other`.
    pub fn gt(self, other: impl IntoValue<T>) -> Value<bool> {
        self.like(other).lt(self)
    }

    /// `self >= other`.
    pub fn ge(self, other: impl IntoValue<T>) -> Value<bool> {
        self.like(other).le(self)
    }
}

/// For kernels whose types are chosen at run time.
#[doc(hidden)]
impl<T: Kind> Value<T> {
    pub fn ty(self) -> Type {
        self.node.ty
    }

    /// The bits of a number that is known while building.
    pub fn known_bits(self) -> Option<u64> {
        self.node.known_bits()
    }

    /// Whether two handles stand for one result.
    pub fn is(self, other: Self) -> bool {
        self.node.pinned() == other.node.pinned()
    }

    /// Whether the branch or loop that made the value is still open.
    pub fn is_in_scope(self) -> bool {
        match self.node.source {
            Source::Register { id, .. } => with_builder(|builder| builder.is_in_scope(id)).unwrap_or(false),
            _ => true,
        }
    }

    pub fn erase(self) -> Value<Dyn> {
        self.assume()
    }

    /// Changes the kind alone. The register type must be the one that `U` has.
    pub fn assume<U: Kind>(self) -> Value<U> {
        Value::new(self.node)
    }

    /// As [`cast`](Self::cast).
    pub fn cast_to(self, ty: Type) -> Value<Dyn> {
        if self.ty() == ty { self.erase() } else { Value::new(apply(Op::Cast(ty), &[self.node])) }
    }

    /// As [`cast`](Self::cast), but cheaper: a float out of the integer's range gives an unspecified value.
    pub fn cast_in_range(self, ty: Type) -> Value<Dyn> {
        Value::new(apply(Op::CastInRange(ty), &[self.node]))
    }

    /// As [`bitcast`](Self::bitcast).
    pub fn bitcast_to(self, ty: Type) -> Value<Dyn> {
        Value::new(apply(Op::Bitcast(ty), &[self.node]))
    }

    /// What storing the value in this format and loading it again would give.
    pub fn round_to(self, format: Format) -> Value<Dyn> {
        let value = self.cast_to(format.register());
        let round: Function = match format {
            Format::F16 => |x| x[0].encode(Format::F16).decode(Format::F16),
            Format::Bf16 => |x| x[0].encode(Format::Bf16).decode(Format::Bf16),
            _ => return value,
        };
        call_with_slopes(round, |_, _, _| Some(Slope::ONE), [value])
    }
}

#[doc(hidden)]
impl Value<Dyn> {
    /// A number of the given type.
    pub fn number(ty: Type, number: impl IntoValue<Dyn>) -> Self {
        Self::new(number.into_node(ty))
    }

    /// The bits that memory holds for this value, zero-extended to a `U32` or `U64`.
    pub fn encode(self, format: Format) -> Self {
        match format {
            Format::Bool => self.cast_to(Type::U32),
            Format::F16 => self.unary(Unary::ToF16),
            Format::Bf16 => self.unary(Unary::ToBf16),
            Format::Word(ty) => self.bitcast_to(ty.unsigned()),
        }
    }

    /// The inverse of [`encode`](Self::encode).
    pub fn decode(self, format: Format) -> Self {
        match format {
            Format::Bool => self.cast_to(Type::Bool),
            Format::F16 => self.unary(Unary::FromF16),
            Format::Bf16 => (self << self.constant(16).assume::<u32>()).bitcast_to(Type::F32),
            Format::Word(ty) => self.bitcast_to(ty),
        }
    }
}

impl Value<bool> {
    /// `then` where this holds, and `otherwise` where not. Both are computed; [`choose`](crate::choose) computes one.
    pub fn select<T: Kind>(self, then: impl Into<Value<T>>, otherwise: impl IntoValue<T>) -> Value<T> {
        let then = then.into();
        Value::new(apply(Op::Select, &[self.node, then.node, otherwise.into_node(then.ty())]))
    }
}

impl<T: NumberKind> Value<T> {
    /// The absolute value; the most negative integer stays as it is.
    pub fn abs(self) -> Self {
        self.unary(Unary::Abs)
    }

    /// The smaller value, ignoring a NaN, as [`f32::min`].
    pub fn min(self, other: impl IntoValue<T>) -> Self {
        self.binary(Binary::Min, other)
    }

    /// The larger value, ignoring a NaN, as [`f32::max`].
    pub fn max(self, other: impl IntoValue<T>) -> Self {
        self.binary(Binary::Max, other)
    }

    /// The smaller value, or NaN if either is.
    pub fn minimum(self, other: impl IntoValue<T>) -> Self {
        let least: Function = |x| (x[0].lt(x[1]) | x[0].is_nan()).select(x[0], x[1]);
        if self.ty().is_float() {
            call_with_slopes(least, slope::minimum, [self, self.like(other)])
        } else {
            self.min(other)
        }
    }

    /// The larger value, or NaN if either is.
    pub fn maximum(self, other: impl IntoValue<T>) -> Self {
        let most: Function = |x| (x[0].gt(x[1]) | x[0].is_nan()).select(x[0], x[1]);
        if self.ty().is_float() {
            call_with_slopes(most, slope::maximum, [self, self.like(other)])
        } else {
            self.max(other)
        }
    }

    /// `self.maximum(low).minimum(high)`: NaN stays NaN.
    pub fn clamp(self, low: impl IntoValue<T>, high: impl IntoValue<T>) -> Self {
        call_with_slopes(|x| x[0].maximum(x[1]).minimum(x[2]), slope::clamp, [self, self.like(low), self.like(high)])
    }

    /// `self.maximum(0)`.
    pub fn relu(self) -> Self {
        call_with_slopes(|x| x[0].lt(0).select(x[0].like(0), x[0]), |_, y, _| Some(slope::relu(y)), [self])
    }

    /// `self` where it is positive, and `self * slope` elsewhere.
    pub fn leaky_relu(self, slope: impl IntoValue<T>) -> Self {
        self.erase().gt(0).select(self, self * self.like(slope))
    }

    /// `self * self`.
    pub fn square(self) -> Self {
        self * self
    }

    /// -1, 0 or 1; 0 for NaN.
    pub fn sign(self) -> Self {
        let zero = self.constant(0);
        self.gt(zero).select(self.constant(1), self.lt(zero).select(self.constant(-1), zero))
    }

    /// Rounds down.
    pub fn floor(self) -> Self {
        self.unary(Unary::Floor)
    }

    /// Rounds up.
    pub fn ceil(self) -> Self {
        self.unary(Unary::Ceil)
    }

    /// Rounds toward zero.
    pub fn trunc(self) -> Self {
        self.unary(Unary::Trunc)
    }

    /// Rounds to the nearest whole number, and halves to the even one.
    pub fn round(self) -> Self {
        self.unary(Unary::Round)
    }

    /// Whether this is NaN.
    pub fn is_nan(self) -> Value<bool> {
        self.ne(self)
    }
}

impl<T: FloatKind> Value<T> {
    /// `self * factor + addend`, rounded once on devices that fuse it, which GPUs do.
    pub fn fma(self, factor: impl IntoValue<T>, addend: impl IntoValue<T>) -> Self {
        Self::new(apply(Op::Fma, &[self.node, factor.into_node(self.ty()), addend.into_node(self.ty())]))
    }

    /// The same value, through which no gradient passes.
    pub fn detach(self) -> Self {
        call_with_slopes(|x| x[0], |_, _, _| None, [self])
    }

    /// The square root.
    pub fn sqrt(self) -> Self {
        self.unary(Unary::Sqrt)
    }

    /// `1 / self`.
    pub fn reciprocal(self) -> Self {
        self.constant(1) / self
    }

    /// Whether this is neither infinite nor NaN.
    pub fn is_finite(self) -> Value<bool> {
        self.abs().lt(Self::new(Node::float(self.ty(), f64::INFINITY).pinned()))
    }

    /// This value's magnitude with the sign of another.
    pub fn copysign(self, sign: impl IntoValue<T>) -> Self {
        let copy = |inputs: &[Value<Dyn>]| {
            let ty = inputs[0].ty();
            let (bits, sign_bit) = (|i: usize| inputs[i].bitcast_to(ty.unsigned()), 1u64 << (ty.bytes() * 8 - 1));
            (bits(0) & (sign_bit - 1) | bits(1) & sign_bit).bitcast_to(ty)
        };
        call_with_slopes(copy, slope::copysign, [self, self.like(sign)])
    }
}

impl<T: IntegerKind> Value<T> {
    /// The number of set bits.
    pub fn count_ones(self) -> Value<u32> {
        self.unary(Unary::CountOnes)
    }

    /// The number of zeros above the highest set bit.
    pub fn leading_zeros(self) -> Value<u32> {
        self.unary(Unary::LeadingZeros)
    }

    /// The number of zeros below the lowest set bit.
    pub fn trailing_zeros(self) -> Value<u32> {
        (!self & (self - self.constant(1))).count_ones()
    }

    /// The bits in reverse order.
    pub fn reverse_bits(self) -> Self {
        self.unary(Unary::ReverseBits)
    }
}
