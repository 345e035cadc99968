//! Ops that give or take `bool`.

use gpu_core::internal::{Any, RawOperand, RawTensor, common_dtype, map_one};
use gpu_core::{Backend, DType, Element, Operand, Result, Tensor, Value};

use super::{entry, signature};
use crate::registry::Op;
use crate::sealed::Sealed;
use crate::types::{ALL, BOOL};

fn compare(a: &RawTensor, b: RawOperand<'_>, holds: fn(Any, Any) -> Value<bool>) -> Result<RawTensor> {
    // A number is first rounded to the tensor's type, so that an f16 made from 0.1 equals 0.1.
    let rounded = |x: Any| if let RawOperand::Number(_) = b { x.round_to(a.dtype().format()) } else { x };
    a.combine_with(&[b], DType::Bool, |x| holds(x[0], rounded(x[1])).erase())
}

fn isnan(x: &RawTensor) -> Result<RawTensor> {
    map_one(&[x], DType::Bool, |x| x[0].is_nan().erase())
}

fn isfinite(x: &RawTensor) -> Result<RawTensor> {
    if !x.dtype().is_float() {
        return RawTensor::full(x.runtime(), DType::Bool, x.shape(), Value::from(true).erase());
    }
    map_one(&[x], DType::Bool, |x| x[0].is_finite().erase())
}

/// `a` where the condition holds and `b` elsewhere, as a tensor of their type.
pub(crate) fn select(condition: &RawTensor, a: RawOperand<'_>, b: RawOperand<'_>, dtype: DType) -> Result<RawTensor> {
    let pick = |x: &[Any], a: Any, b: Any| x[0].assume::<bool>().select(a, b);
    match (a, b) {
        (RawOperand::Tensor(a), RawOperand::Tensor(b)) => {
            map_one(&[condition, a, b], common_dtype(a, &[b])?, |x| pick(x, x[1], x[2]))
        }
        (RawOperand::Tensor(a), RawOperand::Number(b)) => map_one(&[condition, a], dtype, |x| pick(x, x[1], b)),
        (RawOperand::Number(a), RawOperand::Tensor(b)) => map_one(&[condition, b], dtype, |x| pick(x, a, x[1])),
        (RawOperand::Number(a), RawOperand::Number(b)) => map_one(&[condition], dtype, |x| pick(x, a, b)),
    }
}

macro_rules! comparisons {
    ($($name:ident $summary:literal),*) => {
        /// Elementwise tests. `b` is a tensor, which broadcasts, or a number. With a NaN, only `ne` holds.
        ///
        /// # Example
        ///
        /// ```
        /// # use gpu_ops::prelude::*;
        /// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
        /// let x = Tensor::new(&device, &[1.0, 2.0, f32::NAN])?;
        /// assert_eq!(x.eq(&x)?.to_vec()?, [true, true, false]);
        /// assert_eq!(x.ne(1.0)?.to_vec()?, [false, true, true]);
        /// assert_eq!(x.lt(2.0)?.to_vec()?, [true, false, false]);
        /// assert_eq!(x.le(2.0)?.to_vec()?, [true, true, false]);
        /// assert_eq!(x.gt(1.0)?.to_vec()?, [false, true, false]);
        /// assert_eq!(x.ge(1.0)?.to_vec()?, [true, true, false]);
        /// assert_eq!(x.is_nan()?.to_vec()?, [false, false, true]);
        /// assert_eq!(x.is_finite()?.to_vec()?, [true, true, false]);
        /// # Ok::<(), gpu_ops::Error>(())
        /// ```
        pub trait Comparisons<B: Backend, T: Element>: Sealed {
            $(
                #[doc = $summary]
                /// [Example](Self#example)
                fn $name(&self, b: impl Operand<B, T>) -> Result<Tensor<B, bool>>;
            )*

            /// Whether each element is NaN. [Example](Self#example)
            fn is_nan(&self) -> Result<Tensor<B, bool>>;

            /// Whether each element is neither NaN nor infinite. [Example](Self#example)
            fn is_finite(&self) -> Result<Tensor<B, bool>>;
        }

        impl<B: Backend, T: Element> Comparisons<B, T> for Tensor<B, T> {
            $(
                fn $name(&self, b: impl Operand<B, T>) -> Result<Tensor<B, bool>> {
                    let b = b.raw_operand()?;
                    Tensor::from_op(stringify!($name), || compare(self.raw(), b, Any::$name))
                }
            )*

            fn is_nan(&self) -> Result<Tensor<B, bool>> {
                Tensor::from_op("isnan", || isnan(self.raw()))
            }

            fn is_finite(&self) -> Result<Tensor<B, bool>> {
                Tensor::from_op("isfinite", || isfinite(self.raw()))
            }
        }

        pub(crate) const COMPARISONS: &[Op] = &[$(
            Op::new(signature!($name(a, b)), ALL, $summary, |call| {
                let a = call.input("a")?;
                Ok(vec![compare(a, call.operand("b", a.dtype())?, Any::$name)?])
            })
        ),*];
    };
}
comparisons!(
    eq "Whether each element equals `b`.",
    ne "Whether each element differs from `b`.",
    lt "Whether each element is less than `b`.",
    le "Whether each element is at most `b`.",
    gt "Whether each element is greater than `b`.",
    ge "Whether each element is at least `b`."
);

/// Elementwise ops on `bool` tensors, which broadcast. The first three are also the operators `!`, `&` and `|`.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::new(&device, &[1, 2, 3])?;
/// let (low, high) = (x.le(2)?, x.ge(2)?);
/// assert_eq!(low.logical_not()?.to_vec()?, [false, false, true]);
/// assert_eq!(low.logical_and(&high)?.to_vec()?, [false, true, false]);
/// assert_eq!(low.logical_or(&high)?.to_vec()?, [true, true, true]);
/// assert_eq!(high.where_cond(&x, 0)?.to_vec()?, [0, 2, 3]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Logic<B: Backend>: Sealed {
    /// The opposite of each element. [Example](Self#example)
    fn logical_not(&self) -> Result<Tensor<B, bool>>;

    /// Whether both hold. [Example](Self#example)
    fn logical_and(&self, b: impl Operand<B, bool>) -> Result<Tensor<B, bool>>;

    /// Whether either holds. [Example](Self#example)
    fn logical_or(&self, b: impl Operand<B, bool>) -> Result<Tensor<B, bool>>;

    /// `a` where this holds, and `b` elsewhere: PyTorch's `where`. Either may be a number. [Example](Self#example)
    fn where_cond<T: Element>(&self, a: impl Operand<B, T>, b: impl Operand<B, T>) -> Result<Tensor<B, T>>;
}

impl<B: Backend> Logic<B> for Tensor<B, bool> {
    fn logical_not(&self) -> Result<Self> {
        Self::from_op("logical_not", || self.raw().combine(&[], DType::Bool, |x| !x[0]))
    }

    fn logical_and(&self, b: impl Operand<B, bool>) -> Result<Self> {
        let b = b.raw_operand()?;
        Self::from_op("logical_and", || self.raw().combine(&[b], DType::Bool, |x| x[0] & x[1]))
    }

    fn logical_or(&self, b: impl Operand<B, bool>) -> Result<Self> {
        let b = b.raw_operand()?;
        Self::from_op("logical_or", || self.raw().combine(&[b], DType::Bool, |x| x[0] | x[1]))
    }

    fn where_cond<T: Element>(&self, a: impl Operand<B, T>, b: impl Operand<B, T>) -> Result<Tensor<B, T>> {
        let (a, b) = (a.raw_operand()?, b.raw_operand()?);
        Tensor::from_op("where", || select(self.raw(), a, b, T::DTYPE))
    }
}

pub(crate) const OPS: &[Op] = &[
    Op::new("isnan(x)", ALL, "Whether each element is NaN.", |call| Ok(vec![isnan(call.input("x")?)?])),
    Op::new("isfinite(x)", ALL, "Whether each element is neither NaN nor infinite.", |call| {
        Ok(vec![isfinite(call.input("x")?)?])
    }),
    entry!(BOOL, "The opposite of each element.", logical_not(x) = !x),
    entry!(BOOL, "Whether both hold.", logical_and(a, b) = a & b),
    entry!(BOOL, "Whether either holds.", logical_or(a, b) = a | b),
    Op::new("where(cond, a, [b]; [b])", ALL, "`a` where `cond` holds, and `b` elsewhere.", |call| {
        let a = call.input("a")?;
        Ok(vec![select(call.input_of("cond", BOOL)?, RawOperand::Tensor(a), call.operand("b", a.dtype())?, a.dtype())?])
    }),
];
