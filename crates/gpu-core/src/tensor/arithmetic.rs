//! Rust's operators on tensors.

use std::ops;

use half::{bf16, f16};

use gpu_ir::{IntoValue, Value};

use crate::internal::Any;
use crate::map::RawOperand;
use crate::{Backend, DType, Element, Float, Number, Result, Tensor};

mod sealed {
    pub trait Sealed {}
}

/// A further operand of an op on a `Tensor<B, T>`: another, a reference to one, the `Result` of an op that makes one,
/// or a number of type `T`. An `f32`, `f64` or `i32` goes with every float type.
///
/// ```compile_fail,E0277
/// # use gpu_core::{Device, Tensor};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let sum = Tensor::new(&device, &[1.0f32])? + Tensor::new(&device, &[1i64])?;
/// # Ok::<(), gpu_core::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not mix with a tensor of `{T}`; convert a tensor with `cast::<{T}>()`",
    label = "not a tensor or number of `{T}` on this backend"
)]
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

impl<B, T> sealed::Sealed for &&Tensor<B, T> {}
impl<B: Backend, T: Element> Operand<B, T> for &&Tensor<B, T> {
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
#[diagnostic::do_not_recommend]
impl<B: Backend, T: Element, N: Element + IntoValue<T>> Operand<B, T> for N {
    fn raw_operand(&self) -> Result<RawOperand<'_>> {
        Ok(RawOperand::Number(Value::from(T::default()).like(*self).erase()))
    }
}

impl<B: Backend, T: Element> Tensor<B, T> {
    fn operate(&self, name: &'static str, other: impl Operand<B, T>, function: fn(&[Any]) -> Any) -> Result<Self> {
        let other = other.raw_operand()?;
        Self::from_op(name, || self.raw.combine(&[other], T::DTYPE, function))
    }
}

/// An operator for tensors of `$element`, with any operand on the right or a `Result` on the left.
macro_rules! operator {
    ([$($generics:tt)*] $element:ty: $name:ident $method:ident $op:literal) => {
        operator!(@for [$($generics)*] $element, Tensor<B, $element>, Tensor<B, U>, $name $method $op);
        operator!(@for [$($generics)*] $element, &Tensor<B, $element>, &'a Tensor<B, U>, $name $method $op);
    };
    (@for [$($generics:tt)*] $element:ty, $tensor:ty, $other:ty, $name:ident $method:ident $op:literal) => {
        impl<B: Backend, R: Operand<B, $element>, $($generics)*> ops::$name<R> for $tensor {
            type Output = Result<Tensor<B, $element>>;

            fn $method(self, other: R) -> Self::Output {
                self.operate($op, other, |x| ops::$name::$method(x[0], x[1]))
            }
        }

        // Any `U`, so that a mix of types gets the message of `Operand`.
        impl<'a, B: Backend, U, $($generics)*> ops::$name<$other> for Result<Tensor<B, $element>>
        where
            $other: Operand<B, $element>,
        {
            type Output = Self;

            fn $method(self, other: $other) -> Self {
                ops::$name::$method(self?, other)
            }
        }
    };
}

/// The same with a number on the left.
macro_rules! number_on_the_left {
    ($name:ident $method:ident $op:literal: $($generics:tt $number:ty => $element:ty),*) => {$(
        number_on_the_left!(@for $generics $number, Tensor<B, $element>, $element, $name $method $op);
        number_on_the_left!(@for $generics $number, &Tensor<B, $element>, $element, $name $method $op);
    )*};
    (@for [$($generics:tt)*] $number:ty, $tensor:ty, $element:ty, $name:ident $method:ident $op:literal) => {
        impl<B: Backend, $($generics)*> ops::$name<$tensor> for $number {
            type Output = Result<Tensor<B, $element>>;

            fn $method(self, other: $tensor) -> Self::Output {
                other.operate($op, self, |x| ops::$name::$method(x[1], x[0]))
            }
        }
    };
}

macro_rules! arithmetic {
    ($($name:ident $method:ident $op:literal),*) => {$(
        operator!([T: Number] T: $name $method $op);
        // One float and one integer type for each element type, so that an untyped literal is never ambiguous.
        number_on_the_left!($name $method $op: [] f32 => f32, [] f32 => f16, [] f32 => bf16, [] f64 => f64);
        number_on_the_left!($name $method $op: [] i32 => i32, [] i64 => i64, [] u32 => u32, [T: Float] i32 => T);
    )*};
}
arithmetic!(Add add "add", Sub sub "sub", Mul mul "mul", Div div "div");
operator!([] bool: BitAnd bitand "logical_and");
operator!([] bool: BitOr bitor "logical_or");
operator!([] bool: BitXor bitxor "logical_xor");

impl<B: Backend> ops::Not for &Tensor<B, bool> {
    type Output = Result<Tensor<B, bool>>;

    fn not(self) -> Self::Output {
        Tensor::from_op("logical_not", || self.raw.combine(&[], DType::Bool, |x| !x[0]))
    }
}

impl<B: Backend> ops::Not for Tensor<B, bool> {
    type Output = Result<Self>;

    fn not(self) -> Self::Output {
        !&self
    }
}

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
