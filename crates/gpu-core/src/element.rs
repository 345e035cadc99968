//! The Rust types that tensors hold.

use std::fmt::{Debug, Display};

use gpu_ir::{FloatKind, IntegerKind, NumberKind, Scalar};
use half::{bf16, f16};

use crate::DType;

/// A type that a tensor can hold: `f32`, `f64`, `f16`, `bf16`, `i32`, `i64`, `u32` or `bool`.
///
/// It and the traits below it are sealed, so they can gain items and types.
pub trait Element: Scalar + Default + Debug + Display + PartialOrd + TotalsIn<Self::Total> + sealed::Bytes {
    /// This type, as a value.
    const DTYPE: DType;

    /// The type of its sums and products: `i64` for integers and `bool`, and a float's own.
    type Total: Number;
}

/// Holds where `U` is this type's [`Total`](Element::Total). Unlike that, it tells `U` while the type is still known
/// only as an integer or a float, as that of a literal is.
pub trait TotalsIn<U>: sealed::Bytes {}

impl<T: Float> TotalsIn<T> for T {}
impl<T: Index> TotalsIn<i64> for T {}
impl TotalsIn<i64> for bool {}

/// An element type that a model of the float type `T` may hold: `T` itself, the integers and `bool`.
pub trait Beside<T>: Element {}

impl<T: Float> Beside<T> for T {}
impl<T> Beside<T> for i32 {}
impl<T> Beside<T> for i64 {}
impl<T> Beside<T> for u32 {}
impl<T> Beside<T> for bool {}

mod sealed {
    pub trait Bytes: bytemuck::NoUninit {
        /// A type of the same size for which any bytes are valid.
        type Stored: bytemuck::Pod;

        fn from_stored(stored: Vec<Self::Stored>) -> Vec<Self>;
    }
}

/// An [`Element`] other than `bool`.
pub trait Number: Element + NumberKind {}

/// `f32`, `f64`, `f16` or `bf16`. The last two compute and accumulate in f32, and round once.
pub trait Float: Number + Element<Total = Self> + FloatKind {
    /// The nearest value.
    fn from_f64(value: f64) -> Self;

    /// The same value.
    fn to_f64(self) -> f64;
}

/// A type that indices can have: `i64`, `i32` or `u32`.
pub trait Index: Number + Element<Total = i64> + IntegerKind + Into<i64> {}

macro_rules! numbers {
    ($($ty:ty => $dtype:ident in $total:ty),*) => {$(
        impl Element for $ty {
            const DTYPE: DType = DType::$dtype;
            type Total = $total;
        }

        impl sealed::Bytes for $ty {
            type Stored = Self;

            fn from_stored(stored: Vec<Self>) -> Vec<Self> {
                stored
            }
        }

        impl Number for $ty {}
    )*};
}
numbers!(f32 => F32 in Self, f64 => F64 in Self, f16 => F16 in Self, bf16 => Bf16 in Self);
numbers!(i32 => I32 in i64, i64 => I64 in i64, u32 => U32 in i64);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
    type Total = i64;
}

impl sealed::Bytes for bool {
    type Stored = u8;

    fn from_stored(stored: Vec<u8>) -> Vec<Self> {
        stored.into_iter().map(|byte| byte != 0).collect()
    }
}

macro_rules! floats {
    ($($ty:ty => $narrow:expr),*) => {$(
        impl Float for $ty {
            fn from_f64(value: f64) -> Self {
                $narrow(value)
            }

            fn to_f64(self) -> f64 {
                self.into()
            }
        }
    )*};
}
floats!(f32 => |value| value as f32, f64 => std::convert::identity, f16 => f16::from_f64, bf16 => bf16::from_f64);

impl Index for i64 {}
impl Index for i32 {}
impl Index for u32 {}
