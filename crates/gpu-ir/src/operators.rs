//! Rust's operators on values.

use std::ops;

use half::{bf16, f16};

use crate::Value;
use crate::code::{Binary, Type, Unary};
use crate::kind::{BitsKind, Dyn, FloatKind, IntegerKind, IntoValue, NumberKind};
use crate::op::{Op, apply};

macro_rules! binary {
    ($kind:ident: $($name:ident $method:ident $assign:ident $assign_method:ident => $op:ident),*) => {$(
        impl<T: $kind, R: IntoValue<T>> ops::$name<R> for Value<T> {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                self.binary(Binary::$op, other)
            }
        }

        impl<T: $kind, R: IntoValue<T>> ops::$assign<R> for Value<T> {
            fn $assign_method(&mut self, other: R) {
                *self = self.binary(Binary::$op, other);
            }
        }
    )*};
}
binary!(NumberKind:
    Add add AddAssign add_assign => Add,
    Sub sub SubAssign sub_assign => Sub,
    Mul mul MulAssign mul_assign => Mul,
    Div div DivAssign div_assign => Div,
    Rem rem RemAssign rem_assign => Rem
);
binary!(BitsKind:
    BitAnd bitand BitAndAssign bitand_assign => And,
    BitOr bitor BitOrAssign bitor_assign => Or,
    BitXor bitxor BitXorAssign bitxor_assign => Xor
);

macro_rules! shifts {
    ($($name:ident $method:ident),*) => {$(
        impl<T: IntegerKind, R: IntoValue<u32>> ops::$name<R> for Value<T> {
            type Output = Self;

            fn $method(self, amount: R) -> Self {
                Self::new(apply(Op::Binary(Binary::$name), &[self.node, amount.into_node(Type::U32)]))
            }
        }
    )*};
}
shifts!(Shl shl, Shr shr);

impl<T: NumberKind> ops::Neg for Value<T> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl<T: BitsKind> ops::Not for Value<T> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}

/// One float and one integer type for each kind, so that an untyped literal on the left is never ambiguous.
macro_rules! number_on_the_left {
    ($($generics:tt $number:ty => $kind:ty),*) => {$(
        number_on_the_left!(@one $generics $number, $kind: Add add);
        number_on_the_left!(@one $generics $number, $kind: Sub sub);
        number_on_the_left!(@one $generics $number, $kind: Mul mul);
        number_on_the_left!(@one $generics $number, $kind: Div div);
    )*};
    (@one [$($generics:tt)*] $number:ty, $kind:ty: $name:ident $method:ident) => {
        impl<$($generics)*> ops::$name<Value<$kind>> for $number {
            type Output = Value<$kind>;

            fn $method(self, other: Value<$kind>) -> Value<$kind> {
                other.like(self).binary(Binary::$name, other)
            }
        }
    };
}
number_on_the_left!([] f32 => f32, [] f32 => f16, [] f32 => bf16, [] f64 => f64, [] f64 => Dyn);
number_on_the_left!([] i32 => i32, [] u32 => u32, [] i64 => i64, [] u64 => u64, [] usize => usize, [T: FloatKind] i32 => T);
