//! `map` over typed tensors, with a closure parameter for each.

use gpu_ir::Value;

use super::{map_raw, map_raw_into};
use crate::error::op;
use crate::internal::Any;
use crate::raw::RawTensor;
use crate::{Backend, DType, Element, Result, Tensor};

/// Applies a closure to each element of one tensor, or of a tuple of up to eight, in one kernel.
///
/// The inputs broadcast as in NumPy, and may be views and of different types. The closure takes a [`Value`] for
/// each, and returns a value or a tuple of up to four, which become new tensors.
///
/// The closure runs once per call, on the host, to record what it does. The numbers in it become arguments of the
/// kernel, so other numbers compile nothing new.
///
/// ```
/// # use gpu_core::{Device, Tensor, map};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::new(&device, &[[1.0f32, -2.0], [3.0, -4.0]])?;
/// let bias = Tensor::new(&device, &[0.5f32, 3.0])?;
/// let y = map((&x, &bias), |x, bias| (x + bias).relu())?;
/// assert_eq!(y.to_vec()?, [1.5, 1.0, 3.5, 0.0]);
/// # Ok::<(), gpu_core::Error>(())
/// ```
pub fn map<B: Backend, F, R: MapOutputs>(inputs: impl MapInputs<B, F, R>, closure: F) -> Result<R::Tensors<B>> {
    let outputs = op("map", || map_raw(&inputs.tensors(), R::DTYPES, |values| inputs.apply(closure, values).values()))?;
    Ok(R::wrap(outputs))
}

/// As [`map`], into existing tensors or views of one shape, to which the inputs broadcast.
///
/// A destination may be an input too, or overlap one: the closure sees the inputs as they were before the call.
///
/// ```
/// # use gpu_core::{Device, Tensor, map_into};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let weights = Tensor::new(&device, &[1.0f32, 2.0])?;
/// let gradient = Tensor::new(&device, &[4.0f32, -4.0])?;
/// map_into(&weights, (&weights, &gradient), |w, g| w - g * 0.25)?;
/// assert_eq!(weights.to_vec()?, [0.0, 3.0]);
/// # Ok::<(), gpu_core::Error>(())
/// ```
pub fn map_into<B: Backend, F, R: MapOutputs>(
    destinations: R::Destinations<'_, B>,
    inputs: impl MapInputs<B, F, R>,
    closure: F,
) -> Result<()> {
    let outputs = R::unwrap(destinations);
    op("map", || map_raw_into(&outputs, &inputs.tensors(), |values| inputs.apply(closure, values).values()))
}

mod sealed {
    pub trait Sealed {}
}

/// The inputs of [`map`]: a `&Tensor` or a tuple of them, whose elements the closure `F` turns into `R`.
pub trait MapInputs<B, F, R>: sealed::Sealed {
    #[doc(hidden)]
    fn tensors(&self) -> Vec<&RawTensor>;

    #[doc(hidden)]
    fn apply(&self, closure: F, values: &[Any]) -> R;
}

/// What the closure of [`map`] returns: a [`Value`] or a tuple of them.
pub trait MapOutputs: sealed::Sealed {
    /// A tensor for each value.
    type Tensors<B: Backend>;

    /// A reference to a tensor for each value.
    type Destinations<'a, B: Backend>;

    #[doc(hidden)]
    const DTYPES: &'static [DType];

    #[doc(hidden)]
    fn values(self) -> Vec<Any>;

    #[doc(hidden)]
    fn wrap<B: Backend>(tensors: Vec<RawTensor>) -> Self::Tensors<B>;

    #[doc(hidden)]
    fn unwrap<B: Backend>(destinations: Self::Destinations<'_, B>) -> Vec<&RawTensor>;
}

// One name in parentheses is not a tuple, so the same macros serve a single tensor and a single value.
macro_rules! inputs {
    ($($ty:ident $name:ident $position:literal),+) => {
        #[allow(unused_parens)]
        impl<B, $($ty),+> sealed::Sealed for ($(&Tensor<B, $ty>),+) {}

        #[allow(unused_parens)]
        impl<B: Backend, $($ty: Element),+, F, R> MapInputs<B, F, R> for ($(&Tensor<B, $ty>),+)
        where
            F: FnOnce($(Value<$ty>),+) -> R,
        {
            fn tensors(&self) -> Vec<&RawTensor> {
                let ($($name),+) = self;
                vec![$($name.raw()),+]
            }

            fn apply(&self, closure: F, values: &[Any]) -> R {
                closure($(values[$position].assume()),+)
            }
        }
    };
}
inputs!(T0 a 0);
inputs!(T0 a 0, T1 b 1);
inputs!(T0 a 0, T1 b 1, T2 c 2);
inputs!(T0 a 0, T1 b 1, T2 c 2, T3 d 3);
inputs!(T0 a 0, T1 b 1, T2 c 2, T3 d 3, T4 e 4);
inputs!(T0 a 0, T1 b 1, T2 c 2, T3 d 3, T4 e 4, T5 f 5);
inputs!(T0 a 0, T1 b 1, T2 c 2, T3 d 3, T4 e 4, T5 f 5, T6 g 6);
inputs!(T0 a 0, T1 b 1, T2 c 2, T3 d 3, T4 e 4, T5 f 5, T6 g 6, T7 h 7);

macro_rules! outputs {
    ($($ty:ident $name:ident),+) => {
        #[allow(unused_parens)]
        impl<$($ty),+> sealed::Sealed for ($(Value<$ty>),+) {}

        #[allow(unused_parens)]
        impl<$($ty: Element),+> MapOutputs for ($(Value<$ty>),+) {
            type Tensors<B: Backend> = ($(Tensor<B, $ty>),+);
            type Destinations<'a, B: Backend> = ($(&'a Tensor<B, $ty>),+);
            const DTYPES: &'static [DType] = &[$($ty::DTYPE),+];

            fn values(self) -> Vec<Any> {
                let ($($name),+) = self;
                vec![$($name.erase()),+]
            }

            fn wrap<B: Backend>(mut tensors: Vec<RawTensor>) -> Self::Tensors<B> {
                ($(Tensor::<B, $ty>::from_raw(tensors.remove(0))),+)
            }

            fn unwrap<B: Backend>(($($name),+): Self::Destinations<'_, B>) -> Vec<&RawTensor> {
                vec![$($name.raw()),+]
            }
        }
    };
}
outputs!(T0 a);
outputs!(T0 a, T1 b);
outputs!(T0 a, T1 b, T2 c);
outputs!(T0 a, T1 b, T2 c, T3 d);
