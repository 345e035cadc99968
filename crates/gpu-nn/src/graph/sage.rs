//! Hamilton, Ying and Leskovec's GraphSAGE (2017).

use gpu_ops::prelude::*;

use super::nodes::{Nodes, Rows, plus_bias};
use crate::Linear;

model! {
    /// A dense layer of the mean of each node's neighbours, plus one of the node itself: PyG's `SAGEConv`.
    #[derive(Clone, Debug)]
    pub struct SageConv<B: Backend, T: Float = f32> {
        /// For the neighbours.
        pub lin_l: Linear<B, T>,
        /// For the node itself, without a bias.
        pub lin_r: Linear<B, T>,
        /// How the neighbours are joined: their mean, at first.
        pub aggr: Reduce,
    }
}

impl<B: Backend, T: Float> SageConv<B, T> {
    /// With [`Linear::new`]'s weights.
    pub fn new(random: &Generator<B>, inputs: usize, outputs: usize) -> Result<Self> {
        let linear = || Linear::new(random, inputs, outputs);
        Ok(Self { lin_l: linear()?, lin_r: linear()?.without_bias(), aggr: Reduce::Mean })
    }

    /// The graph's values play no part.
    pub fn forward<'a>(&self, graph: &Csr<B, T>, x: impl Into<Nodes<'a, B, T>>) -> Result<Tensor<B, T>> {
        let (x, gather) = (x.into(), |x: &Tensor<B, T>| graph.aggregate(Sender(x), self.aggr, |x| x));
        let [senders, receivers] = x.of(graph)?;
        let own = receivers.through(&self.lin_r)?;
        match (senders, self.aggr) {
            // Sparse features cannot be gathered, but a sum may follow the weights as well as precede them.
            (Rows::Sparse(x), Reduce::Sum | Reduce::Mean) => {
                plus_bias((gather(&x.spmm(&self.lin_l.weight.t()?)?)? + own)?, &self.lin_l.bias)
            }
            _ => self.lin_l.forward_add(&gather(senders.dense()?)?, &own),
        }
    }
}
