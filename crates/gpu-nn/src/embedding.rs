//! A table of learned rows.

use gpu_ops::Index;
use gpu_ops::prelude::*;

model! {
    /// A row for each id: PyTorch's `Embedding`.
    #[derive(Clone, Debug)]
    pub struct Embedding<B: Backend, T: Float = f32> {
        /// `[ids, width]`.
        pub weight: Tensor<B, T>,
    }
}

impl<B: Backend, T: Float> Embedding<B, T> {
    /// With standard normal rows.
    pub fn new(random: &Generator<B>, ids: usize, width: usize) -> Result<Self> {
        Ok(Self { weight: random.normal(&[ids, width])? })
    }

    /// Ids of any shape give that shape and then `width`.
    pub fn forward<I: Index>(&self, ids: &Tensor<B, I>) -> Result<Tensor<B, T>> {
        self.weight.embedding(ids)
    }
}
