//! Products and distances of typed tensors.

use gpu_core::internal::{Any, RawTensor, op};
use gpu_core::{AsTensor, Backend, Element, Float, Result, Tensor, Value};

use super::distance::pairwise_sq_distance;
use super::knn::knn;
use super::{Epilogue, dot, gemm, linear, matmul, matmul_then};

/// Matrix products. A transposed or sliced view is multiplied where it lies, with no copy by the caller.
///
/// `f16` and `bf16` add up in `f32` and round once.
/// [`Device::set_matmul_precision`](crate::Device::set_matmul_precision) says how `f32` is multiplied.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::new(&device, &[[1.0f32, 2.0], [3.0, 4.0]])?;
/// let bias = Tensor::new(&device, &[-8.0f32, 1.0])?;
/// assert_eq!(x.matmul(x.t()?)?.to_vec()?, [5.0, 11.0, 11.0, 25.0]);
/// assert_eq!(x.linear(&x, Some(&bias))?.to_vec()?, [-3.0, 12.0, 3.0, 26.0]);
/// assert_eq!(bias.dot(&bias)?.item()?, 65.0);
/// assert_eq!(x.gemm(&x, &bias, 2.0, 1.0)?.to_vec()?, [6.0, 21.0, 22.0, 45.0]);
///
/// let layer = x.matmul_map(&x, &bias, |product, bias| (product + bias).relu())?;
/// assert_eq!(layer.to_vec()?, [0.0, 11.0, 7.0, 23.0]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Matmul<B: Backend, T: Float>: crate::sealed::Sealed + Sized {
    /// `[.., m, k]` by `[.., k, n]` gives `[.., m, n]`, and the batch dims broadcast. A vector is one row on the left
    /// and one column on the right, and that dim is left out of the result. [Example](Self#example)
    fn matmul(&self, other: impl AsTensor<B, T>) -> Result<Self>;

    /// `self * weightᵀ + bias` over the last dim, with PyTorch's `[out, in]` weights. [Example](Self#example)
    fn linear(&self, weight: impl AsTensor<B, T>, bias: Option<&Self>) -> Result<Self>;

    /// The sum of the products of two vectors' elements, as a scalar on the device. [Example](Self#example)
    fn dot(&self, other: impl AsTensor<B, T>) -> Result<Self>;

    /// `alpha * self.matmul(b) + beta * c`. `c` broadcasts to the product, and is not read if `beta` is 0.
    /// [Example](Self#example)
    fn gemm(&self, b: impl AsTensor<B, T>, c: impl AsTensor<B, T>, alpha: f64, beta: f64) -> Result<Self>;

    /// [`matmul`](Self::matmul) with a closure as its last step, as in [`map`](crate::map). [Example](Self#example)
    ///
    /// The closure takes an element of the product, not yet rounded to 16 bits, and one of each input. The inputs are
    /// `()`, a tensor or a tuple of up to four, and broadcast to the product.
    fn matmul_map<F, U: Element>(
        &self,
        other: impl AsTensor<B, T>,
        inputs: impl ProductInputs<B, T, F, U>,
        closure: F,
    ) -> Result<Tensor<B, U>>;
}

impl<B: Backend, T: Float> Matmul<B, T> for Tensor<B, T> {
    fn matmul(&self, other: impl AsTensor<B, T>) -> Result<Self> {
        Self::from_op("matmul", || matmul(self.raw(), other.as_tensor().raw()))
    }

    fn linear(&self, weight: impl AsTensor<B, T>, bias: Option<&Self>) -> Result<Self> {
        Self::from_op("linear", || linear(self.raw(), weight.as_tensor().raw(), bias.map(Self::raw)))
    }

    fn dot(&self, other: impl AsTensor<B, T>) -> Result<Self> {
        Self::from_op("dot", || dot(self.raw(), other.as_tensor().raw()))
    }

    fn gemm(&self, b: impl AsTensor<B, T>, c: impl AsTensor<B, T>, alpha: f64, beta: f64) -> Result<Self> {
        Self::from_op("gemm", || gemm(self.raw(), b.as_tensor().raw(), c.as_tensor().raw(), alpha, beta))
    }

    fn matmul_map<F, U: Element>(
        &self,
        other: impl AsTensor<B, T>,
        inputs: impl ProductInputs<B, T, F, U>,
        closure: F,
    ) -> Result<Tensor<B, U>> {
        Tensor::from_op("matmul_map", || {
            let step = Epilogue::new(T::DTYPE, &inputs.tensors(), U::DTYPE, |sum, x| inputs.apply(closure, sum, x))?;
            matmul_then(self.raw(), other.as_tensor().raw(), step)
        })
    }
}

/// Squared Euclidean distances between the rows of two matrices. They are never negative, and stay accurate for close
/// points far from the origin.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let points = Tensor::new(&device, &[[0.0f32, 0.0], [3.0, 4.0], [1.0, 1.0]])?;
/// let query = Tensor::new(&device, &[[3.0f32, 3.0]])?;
/// assert_eq!(query.pairwise_sq_distance(&points)?.to_vec()?, [18.0, 1.0, 8.0]);
/// let (distances, indices) = query.knn(&points, 2)?;
/// assert_eq!((distances.to_vec()?, indices.to_vec()?), (vec![1.0, 8.0], vec![1, 2]));
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Distances<B: Backend, T: Float>: crate::sealed::Sealed + Sized {
    /// `[n, d]` and `[m, d]` give `[n, m]`. [Example](Self#example)
    fn pairwise_sq_distance(&self, other: impl AsTensor<B, T>) -> Result<Self>;

    /// For each row, the squared distances to its `k` nearest `points`, nearest first, and their indices. The lower
    /// index wins among equals, and NaN is the farthest. Its temporaries stay small however many rows there are.
    /// [Example](Self#example)
    fn knn(&self, points: impl AsTensor<B, T>, k: usize) -> Result<(Self, Tensor<B, i64>)>;
}

impl<B: Backend, T: Float> Distances<B, T> for Tensor<B, T> {
    fn pairwise_sq_distance(&self, other: impl AsTensor<B, T>) -> Result<Self> {
        Self::from_op("pairwise_sq_distance", || pairwise_sq_distance(self.raw(), other.as_tensor().raw()))
    }

    fn knn(&self, points: impl AsTensor<B, T>, k: usize) -> Result<(Self, Tensor<B, i64>)> {
        let (distances, indices) = op("knn", || knn(self.raw(), points.as_tensor().raw(), k))?;
        Ok((Self::from_raw(distances), Tensor::from_raw(indices)))
    }
}

mod sealed {
    pub trait Sealed {}
}

/// The other inputs of [`Matmul::matmul_map`], whose elements the closure `F` takes after the product's.
pub trait ProductInputs<B, T, F, U>: sealed::Sealed {
    #[doc(hidden)]
    fn tensors(&self) -> Vec<&RawTensor>;

    #[doc(hidden)]
    fn apply(&self, closure: F, product: Any, values: &[Any]) -> Any;
}

// One name in parentheses is not a tuple, so the same macro serves a single tensor.
macro_rules! inputs {
    ($($ty:ident $name:ident $position:literal),*) => {
        #[allow(unused_parens)]
        impl<$($ty: crate::sealed::Sealed),*> sealed::Sealed for ($(&$ty),*) {}

        #[allow(unused_parens)]
        impl<B: Backend, T: Float, $($ty: Element,)* F, U: Element> ProductInputs<B, T, F, U> for ($(&Tensor<B, $ty>),*)
        where
            F: FnOnce(Value<T>, $(Value<$ty>),*) -> Value<U>,
        {
            fn tensors(&self) -> Vec<&RawTensor> {
                let ($($name),*) = self;
                vec![$($name.raw()),*]
            }

            fn apply(&self, closure: F, product: Any, _values: &[Any]) -> Any {
                closure(product.assume(), $(_values[$position].assume()),*).erase()
            }
        }
    };
}
inputs!();
inputs!(T0 a 0);
inputs!(T0 a 0, T1 b 1);
inputs!(T0 a 0, T1 b 1, T2 c 2);
inputs!(T0 a 0, T1 b 1, T2 c 2, T3 d 3);
