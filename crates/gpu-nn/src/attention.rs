//! The attention layer of a transformer.

use gpu_core::internal::op;
use gpu_core::require;
use gpu_ops::prelude::*;

use crate::linear::{Linear, glorot};

model! {
    /// Attention with several heads, between two projections: PyTorch's `MultiheadAttention` with `batch_first`.
    #[derive(Clone, Debug)]
    pub struct MultiheadAttention<B: Backend, T: Float = f32> {
        /// `[3 * width, width]`: the projections to queries, keys and values.
        pub in_proj_weight: Tensor<B, T>,
        /// `[3 * width]`.
        pub in_proj_bias: Option<Tensor<B, T>>,
        /// From the joined heads to the result.
        pub out_proj: Linear<B, T>,
        /// A divisor of the width.
        pub heads: usize,
    }
}

impl<B: Backend, T: Float> MultiheadAttention<B, T> {
    /// With biases, which are 0.
    pub fn new(random: &Generator<B>, width: usize, heads: usize) -> Result<Self> {
        op("MultiheadAttention", || require_divisor(heads, width))?;
        let in_proj_weight = glorot(random, width.saturating_mul(3), width)?;
        let zeros = |len| Tensor::zeros(&in_proj_weight.device(), &[len]).map(Some);
        let out_proj = Linear { bias: zeros(width)?, ..Linear::new(random, width, width)? };
        Ok(Self { in_proj_bias: zeros(3 * width)?, in_proj_weight, out_proj, heads })
    }

    /// The same layer without its biases.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { in_proj_bias: None, out_proj: self.out_proj.without_bias(), ..self }
    }

    /// Self-attention of `[.., length, width]`.
    ///
    /// A mask broadcasts to `[.., heads, length, length]`, and is true where a query may see a key. PyTorch's layer
    /// takes the opposite.
    pub fn forward(&self, x: &Tensor<B, T>, how: Attend<B>) -> Result<Tensor<B, T>> {
        self.out_proj.forward(&self.self_attention(x, how)?)
    }

    /// [`forward`](Self::forward) plus a tensor, such as a residual, in the pass that adds the last bias.
    pub fn forward_add(&self, x: &Tensor<B, T>, how: Attend<B>, other: &Tensor<B, T>) -> Result<Tensor<B, T>> {
        self.out_proj.forward_add(&self.self_attention(x, how)?, other)
    }

    /// Attention from `queries` to another sequence. `keys` and `values` have one length, and are often one tensor.
    pub fn forward_cross(
        &self,
        queries: &Tensor<B, T>,
        keys: &Tensor<B, T>,
        values: &Tensor<B, T>,
        how: Attend<B>,
    ) -> Result<Tensor<B, T>> {
        let project = |x: &Tensor<B, T>, part: usize| {
            let bias = self.in_proj_bias.as_ref().map(|bias| third(bias, 0, part)).transpose()?;
            x.linear(third(&self.in_proj_weight, 0, part)?, bias.as_ref())
        };
        self.out_proj.forward(&self.attend([project(queries, 0)?, project(keys, 1)?, project(values, 2)?], how)?)
    }

    fn self_attention(&self, x: &Tensor<B, T>, how: Attend<B>) -> Result<Tensor<B, T>> {
        let all = x.linear(&self.in_proj_weight, self.in_proj_bias.as_ref())?;
        self.attend([third(&all, -1, 0)?, third(&all, -1, 1)?, third(&all, -1, 2)?], how)
    }

    /// The heads are split and joined as views.
    fn attend(&self, [q, k, v]: [Tensor<B, T>; 3], how: Attend<B>) -> Result<Tensor<B, T>> {
        let split = |x: &Tensor<B, T>| {
            let (&width, outer) = x.shape().split_last().unwrap_or((&0, &[]));
            op("MultiheadAttention", || {
                require!(!outer.is_empty(), "an input is a vector, and must be [.., length, width]");
                require_divisor(self.heads, width)
            })?;
            x.reshape(&[outer, &[self.heads, width / self.heads]].concat())?.transpose(-3, -2)
        };
        let out = split(&q)?.attention(split(&k)?, split(&v)?, how)?.transpose(-3, -2)?;
        out.reshape(&[&out.shape()[..out.rank() - 2], &[v.size(-1)?]].concat())
    }
}

fn third<B: Backend, T: Float>(x: &Tensor<B, T>, dim: i32, part: usize) -> Result<Tensor<B, T>> {
    let size = x.size(dim)? / 3;
    x.slice(dim, part * size..(part + 1) * size)
}

fn require_divisor(heads: usize, width: usize) -> Result<()> {
    require!(heads > 0 && width.is_multiple_of(heads), "{heads} heads do not divide a width of {width}");
    Ok(())
}
