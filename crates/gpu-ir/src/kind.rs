//! The Rust types that a [`Value`] can stand for, and the numbers that mix with values.

use half::{bf16, f16};

use crate::Value;
use crate::builder::{fail, index_type};
use crate::code::Type;
use crate::node::Node;

/// How elements lie in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    /// A byte that is 0 or 1.
    Bool,
    /// Computed in f32.
    F16,
    /// Computed in f32.
    Bf16,
    /// A number, as in its register.
    Word(Type),
}

impl Format {
    /// The type that elements are computed in.
    pub const fn register(self) -> Type {
        match self {
            Self::Bool => Type::Bool,
            Self::F16 | Self::Bf16 => Type::F32,
            Self::Word(ty) => ty,
        }
    }

    /// The size of one element.
    pub const fn bytes(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::Word(ty) => ty.bytes(),
        }
    }
}

impl From<Type> for Format {
    fn from(ty: Type) -> Self {
        if ty == Type::Bool { Self::Bool } else { Self::Word(ty) }
    }
}

mod sealed {
    pub trait Sealed {}
}

/// Anything that can be the `T` of a [`Value<T>`]. It is sealed, as are the traits that build on it.
pub trait Kind: sealed::Sealed + Copy + Send + Sync + 'static {}

/// A [`Kind`] with arithmetic and an order.
pub trait NumberKind: Kind {}

/// `f32`, `f64`, `f16` and `bf16`. The last two are computed in f32, and rounded when stored or cast.
pub trait FloatKind: NumberKind {}

/// A [`Kind`] with `&`, `|`, `^` and `!`: the integers and `bool`.
pub trait BitsKind: Kind {}

/// `i32`, `u32`, `i64`, `u64` and `usize`. A `usize` has 32 bits in a launch whose tensors and sizes are all below
/// 2³¹, and 64 otherwise.
pub trait IntegerKind: NumberKind + BitsKind {}

/// A Rust type whose values a kernel can hold.
pub trait Scalar: Kind + IntoValue<Self> {
    /// How it is stored.
    #[doc(hidden)]
    fn format() -> Format;
}

/// A kind whose type is chosen while the kernel is built, so that one non-generic function serves every element
/// type. It has every operation; one that its type lacks fails the build.
#[derive(Clone, Copy, Debug)]
pub enum Dyn {}

/// An operand for a [`Value<T>`]: another such value, or a Rust number of that type. `f32`, `f64` and `i32`
/// numbers mix with every float kind, and `u32` numbers and values mix with `usize`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not mix with a value of `{T}`; convert a value with `cast::<{T}>()`",
    label = "not a value or number of `{T}`"
)]
pub trait IntoValue<T>: Copy {
    /// The operand, next to a value of type `ty`.
    #[doc(hidden)]
    fn into_node(self, ty: Type) -> Node;
}

macro_rules! implement {
    ($name:path: $($ty:ty),*) => { $(impl $name for $ty {})* };
}
implement!(sealed::Sealed: bool, i32, u32, i64, u64, usize, f16, bf16, f32, f64, Dyn);
implement!(Kind: bool, i32, u32, i64, u64, usize, f16, bf16, f32, f64, Dyn);
implement!(NumberKind: i32, u32, i64, u64, usize, f16, bf16, f32, f64, Dyn);
implement!(FloatKind: f16, bf16, f32, f64, Dyn);
implement!(BitsKind: bool, i32, u32, i64, u64, usize, Dyn);
implement!(IntegerKind: i32, u32, i64, u64, usize, Dyn);

macro_rules! scalars {
    ($($ty:ty => $format:expr),*) => {$(
        impl Scalar for $ty {
            fn format() -> Format {
                $format.into()
            }
        }
    )*};
}
scalars!(
    bool => Type::Bool, i32 => Type::I32, u32 => Type::U32, i64 => Type::I64, u64 => Type::U64,
    usize => index_type(), f16 => Format::F16, bf16 => Format::Bf16, f32 => Type::F32, f64 => Type::F64
);

macro_rules! numbers {
    ($make:path: $($ty:ty => $($kind:ty)|+),*) => {$($(
        impl IntoValue<$kind> for $ty {
            fn into_node(self, ty: Type) -> Node {
                $make(ty, self.into())
            }
        }
    )+)*};
}
// `i32` is what an untyped literal becomes where several integer types would do.
numbers!(Node::integer: bool => bool, i32 => i32 | usize, u32 => u32 | usize | Dyn, i64 => i64 | Dyn, u64 => u64 | Dyn);
numbers!(Node::float: f16 => f16, bf16 => bf16);

impl IntoValue<usize> for usize {
    fn into_node(self, ty: Type) -> Node {
        if ty == Type::U32 && u32::try_from(self).is_err() {
            fail(format!("the constant {self} does not fit this launch's 32-bit indices; pass it as an argument"));
        }
        Node::integer(ty, self as i128)
    }
}

impl<T: FloatKind> IntoValue<T> for i32 {
    fn into_node(self, ty: Type) -> Node {
        Node::integer(ty, self.into())
    }
}

impl<T: FloatKind> IntoValue<T> for f32 {
    fn into_node(self, ty: Type) -> Node {
        Node::float(ty, self.into())
    }
}

impl<T: FloatKind> IntoValue<T> for f64 {
    fn into_node(self, ty: Type) -> Node {
        Node::float(ty, self)
    }
}

impl<T: Kind> IntoValue<T> for Value<T> {
    fn into_node(self, _: Type) -> Node {
        self.node
    }
}

impl IntoValue<usize> for Value<u32> {
    fn into_node(self, ty: Type) -> Node {
        self.cast_to(ty).node
    }
}
