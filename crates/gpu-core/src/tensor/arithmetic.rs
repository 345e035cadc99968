//! Rust's arithmetic operators on tensors.

use std::ops;

use half::{bf16, f16};

use gpu_ir::{IntoValue, Value};

use crate::internal::Any;
use crate::map::RawOperand;
use crate::{Backend, Element, Number, Result, Tensor};

mod sealed {
    pub trait Sealed {}
}

/// A further operand of an op on a `Tensor<B, T>`: another, a reference to one, the `Result` of an op that makes one,
/// or a number of type `T`. An `f32` or `f64` goes with every float type.
pub trait Operand<B, T>: sealed::Sealed {
    #[doc(hidden)]
    fn raw_operand(&self) -> Result<RawOperand<'_>>;
}

impl<B, T> sealed::Sealed for Tensor<B, T> {}
impl<B: Backend, T: Element> Operand<B, T> for Tensor<B, T> {
    fn raw_operand(&self) -> Result<RawOperand<'_>> {
        Ok(RawOperand::Tensor(&self.raw))
    }
}

impl<B, T> sealed::Sealed for &Tensor<B, T> {}
impl<B: Backend, T: Element> Operand<B, T> for &Tensor<B, T> {
    fn raw_operand(&self) -> Result<RawOperand<'_>> {
        Tensor::raw_operand(self)
    }
}

impl<B, T> sealed::Sealed for Result<Tensor<B, T>> {}
impl<B: Backend, T: Element> Operand<B, T> for Result<Tensor<B, T>> {
    fn raw_operand(&self) -> Result<RawOperand<'_>> {
        self.as_ref().map_err(Clone::clone).and_then(Tensor::raw_operand)
    }
}

impl<N: Element> sealed::Sealed for N {}
impl<B: Backend, T: Element, N: Element + IntoValue<T>> Operand<B, T> for N {
    fn raw_operand(&self) -> Result<RawOperand<'_>> {
        Ok(RawOperand::Number(Value::from(T::default()).like(*self).erase()))
    }
}

impl<B: Backend, T: Number> Tensor<B, T> {
    fn operate(&self, name: &'static str, other: impl Operand<B, T>, function: fn(&[Any]) -> Any) -> Result<Self> {
        let other = other.raw_operand()?;
        Self::from_op(name, || self.raw.combine(&[other], T::DTYPE, function))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        operators!(@for Tensor<B, T>, $name $method);
        operators!(@for &Tensor<B, T>, $name $method);
        // One number type for each element type, so that an untyped literal on the left is never ambiguous.
        operators!(@numbers $name $method: f32 => f32, f32 => f16, f32 => bf16, f64 => f64, i32 => i32, i64 => i64, u32 => u32);
    )*};
    (@for $tensor:ty, $name:ident $method:ident) => {
        impl<B: Backend, T: Number, R: Operand<B, T>> ops::$name<R> for $tensor {
            type Output = Result<Tensor<B, T>>;

            fn $method(self, other: R) -> Self::Output {
                self.operate(stringify!($method), other, |x| ops::$name::$method(x[0], x[1]))
            }
        }

        impl<B: Backend, T: Number> ops::$name<$tensor> for Result<Tensor<B, T>> {
            type Output = Self;

            fn $method(self, other: $tensor) -> Self {
                ops::$name::$method(self?, other)
            }
        }
    };
    (@numbers $name:ident $method:ident: $($number:ty => $element:ty),*) => {$(
        operators!(@number $number, Tensor<B, $element>, $element, $name $method);
        operators!(@number $number, &Tensor<B, $element>, $element, $name $method);
    )*};
    (@number $number:ty, $tensor:ty, $element:ty, $name:ident $method:ident) => {
        impl<B: Backend> ops::$name<$tensor> for $number {
            type Output = Result<Tensor<B, $element>>;

            fn $method(self, other: $tensor) -> Self::Output {
                other.operate(stringify!($method), self, |x| ops::$name::$method(x[1], x[0]))
            }
        }
    };
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl<B: Backend, T: Number> ops::Neg for &Tensor<B, T> {
    type Output = Result<Tensor<B, T>>;

    fn neg(self) -> Self::Output {
        Tensor::from_op("neg", || self.raw.combine(&[], T::DTYPE, |x| -x[0]))
    }
}

impl<B: Backend, T: Number> ops::Neg for Tensor<B, T> {
    type Output = Result<Self>;

    fn neg(self) -> Self::Output {
        -&self
    }
}
