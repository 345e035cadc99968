//! Bresson and Laurent's residual gated graph convolution (2017).

use gpu_ops::prelude::*;

use super::nodes::Nodes;
use crate::Linear;

model! {
    /// The sum of `sigmoid(key + query) * value` over each node's neighbours, plus a dense layer of the node itself:
    /// PyG's `ResGatedGraphConv`.
    #[derive(Clone, Debug)]
    pub struct ResGatedGraphConv<B: Backend, T: Float = f32> {
        /// `[outputs]`.
        pub bias: Option<Tensor<B, T>>,
        /// For the receivers.
        pub lin_key: Linear<B, T>,
        /// For the senders.
        pub lin_query: Linear<B, T>,
        /// For the senders.
        pub lin_value: Linear<B, T>,
        /// For the node itself, without a bias.
        pub lin_skip: Linear<B, T>,
    }
}

impl<B: Backend, T: Float> ResGatedGraphConv<B, T> {
    /// With [`Linear::new`]'s weights, and a bias of 0.
    pub fn new(random: &Generator<B>, inputs: usize, outputs: usize) -> Result<Self> {
        let linear = || Linear::new(random, inputs, outputs);
        let (lin_key, lin_query, lin_value, lin_skip) = (linear()?, linear()?, linear()?, linear()?.without_bias());
        Ok(Self {
            bias: Some(Tensor::zeros(&lin_key.weight.device(), &[outputs])?),
            lin_key,
            lin_query,
            lin_value,
            lin_skip,
        })
    }

    /// The graph's values play no part.
    pub fn forward<'a>(&self, graph: &Csr<B, T>, x: impl Into<Nodes<'a, B, T>>) -> Result<Tensor<B, T>> {
        let x = x.into();
        let [senders, receivers] = x.of(graph)?;
        let (k, q, v) =
            (receivers.through(&self.lin_key)?, senders.through(&self.lin_query)?, senders.through(&self.lin_value)?);
        let sums =
            graph.aggregate((Receiver(&k), Sender(&q), Sender(&v)), Reduce::Sum, |k, q, v| (k + q).sigmoid() * v)?;
        receivers.through_onto(&Linear { weight: self.lin_skip.weight.clone(), bias: self.bias.clone() }, &sums)
    }
}
