//! The Rust types that tensors hold.

use std::fmt::{Debug, Display};

use gpu_ir::{FloatKind, IntegerKind, NumberKind, Scalar};
use half::{bf16, f16};

use crate::DType;

/// A type that a tensor can hold: `f32`, `f64`, `f16`, `bf16`, `i32`, `i64`, `u32` or `bool`.
///
/// It and the traits below it are sealed, so they can gain items and types.
pub trait Element: Scalar + Default + Debug + Display + PartialOrd + sealed::Bytes {
    /// This type, as a value.
    const DTYPE: DType;
}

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
pub trait Float: Number + FloatKind {
    /// The nearest value.
    fn from_f64(value: f64) -> Self;

    /// The same value.
    fn to_f64(self) -> f64;
}

/// A type that indices can have: `i64`, `i32` or `u32`.
pub trait Index: Number + IntegerKind + Into<i64> {}

macro_rules! numbers {
    ($($ty:ty => $dtype:ident),*) => {$(
        impl Element for $ty {
            const DTYPE: DType = DType::$dtype;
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
numbers!(f32 => F32, f64 => F64, f16 => F16, bf16 => Bf16, i32 => I32, i64 => I64, u32 => U32);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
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
