//! Kipf and Welling's graph convolution (2017).

use gpu_ops::prelude::*;

use super::nodes::{Nodes, plus_bias};
use crate::Linear;

model! {
    /// The weighted sum of each node's neighbours, after a dense layer: PyG's `GCNConv`.
    #[derive(Clone, Debug)]
    pub struct GcnConv<B: Backend, T: Float = f32> {
        /// `[outputs]`.
        pub bias: Option<Tensor<B, T>>,
        /// Without a bias.
        pub lin: Linear<B, T>,
        /// Whether it applies [`Csr::gcn_normalize`] to the graph, as it does at first.
        pub normalize: bool,
    }
}

impl<B: Backend, T: Float> GcnConv<B, T> {
    /// With Glorot weights and a bias of 0.
    pub fn new(random: &Generator<B>, inputs: usize, outputs: usize) -> Result<Self> {
        let Linear { weight, bias } = Linear::glorot(random, inputs, outputs)?;
        Ok(Self { bias, lin: Linear { weight, bias: None }, normalize: true })
    }

    /// The graph's values, if it has any, weigh the edges.
    pub fn forward<'a>(&self, graph: &Csr<B, T>, x: impl Into<Nodes<'a, B, T>>) -> Result<Tensor<B, T>> {
        let sent = x.into().of(graph)?[0].through(&self.lin)?;
        plus_bias(if self.normalize { graph.gcn_propagate(&sent)? } else { graph.spmm(&sent)? }, &self.bias)
    }
}
