//! Attention as a method, and by name.

use std::marker::PhantomData;

use gpu_core::DType::{Bf16, Bool, F16, F32, F64};
use gpu_core::internal::RawTensor;
use gpu_core::{AsTensor, Backend, Float, Result, Tensor};

use super::attention;
use crate::registry::{Call, Op};
use crate::sealed::Sealed;
use crate::types::FLOATS;

/// Scaled dot-product attention, fused: the weights are never stored, so memory is linear in the lengths.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// // Equal keys get equal weights, so each query takes the mean of the values that it may see.
/// let keys = Tensor::<_, f32>::ones(&device, &[3, 8])?;
/// let values = Tensor::new(&device, &[[2.0f32], [4.0], [9.0]])?;
/// assert_eq!(keys.attention(&keys, &values, Attend::all())?.round()?.to_vec()?, [5.0, 5.0, 5.0]);
/// assert_eq!(keys.attention(&keys, &values, Attend::causal())?.round()?.to_vec()?, [2.0, 3.0, 5.0]);
///
/// let real = Tensor::new(&device, &[false, true, true])?;
/// assert_eq!(keys.attention(&keys, &values, Attend::causal().mask(&real))?.to_vec()?, [0.0, 4.0, 6.5]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Attention<B: Backend, T: Float>: Sealed + Sized {
    /// `softmax(scale * self * keysᵀ + bias) * values`: PyTorch's `scaled_dot_product_attention`.
    /// [Example](Self#example)
    ///
    /// These queries are `[.., heads, queries, d]`, the keys `[.., heads, keys, d]`, the values `[.., heads, keys, e]`
    /// and the result `[.., heads, queries, e]`. The keys and values may have a divisor of the heads, and then each
    /// serves that many neighbouring heads. The dims before broadcast. A query that may see no key gives 0.
    fn attention(&self, keys: impl AsTensor<B, T>, values: impl AsTensor<B, T>, how: Attend<B>) -> Result<Self>;
}

impl<B: Backend, T: Float> Attention<B, T> for Tensor<B, T> {
    fn attention(&self, keys: impl AsTensor<B, T>, values: impl AsTensor<B, T>, how: Attend<B>) -> Result<Self> {
        let (keys, values, masks) = (keys.as_tensor(), values.as_tensor(), [&how.mask, &how.bias]);
        let masks: Vec<_> = masks.into_iter().flatten().collect();
        Self::from_op("attention", || attention([self.raw(), keys.raw(), values.raw()], &masks, how.causal, how.scale))
    }
}

/// Which keys each query of an [`attention`](Attention::attention) sees, and how their scores are changed.
/// [Example](Attention#example)
#[derive(Clone, Debug)]
#[must_use]
pub struct Attend<B> {
    causal: bool,
    mask: Option<RawTensor>,
    bias: Option<RawTensor>,
    scale: Option<f64>,
    backend: PhantomData<B>,
}

impl<B: Backend> Attend<B> {
    /// Each query sees every key.
    pub fn all() -> Self {
        Self { causal: false, mask: None, bias: None, scale: None, backend: PhantomData }
    }

    /// Query `i` sees keys 0 to `i`, whatever the two lengths are.
    pub fn causal() -> Self {
        Self { causal: true, ..Self::all() }
    }

    /// Of those keys, it sees only where this is true. It broadcasts to `[.., heads, queries, keys]`.
    pub fn mask(self, mask: &Tensor<B, bool>) -> Self {
        Self { mask: Some(mask.raw().clone()), ..self }
    }

    /// Adds this to the scaled scores. It broadcasts to `[.., heads, queries, keys]`, and can be differentiated by.
    pub fn bias<T: Float>(self, bias: &Tensor<B, T>) -> Self {
        Self { bias: Some(bias.raw().clone()), ..self }
    }

    /// Multiplies the dot products by this, in place of `1 / sqrt(d)`.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }
}

pub(crate) const OPS: &[Op] = &[Op::new(
    "attention(q, k, v, [mask]; [causal], [scale])",
    FLOATS,
    "`softmax(scale * q * transpose(k)) * v` for each head. A query sees the keys where a bool `mask` is true; a float one is added to the scores.",
    by_name,
)];

fn by_name(call: &Call<'_>) -> Result<Vec<RawTensor>> {
    let inputs = [call.input("q")?, call.input("k")?, call.input("v")?];
    let mask = call.optional_input_of("mask", &[Bool, F32, F64, F16, Bf16])?;
    let (causal, scale) = (call.optional_parameter("causal")?.unwrap_or(false), call.optional_parameter("scale")?);
    Ok(vec![attention(inputs, mask.as_slice(), causal, scale)?])
}
