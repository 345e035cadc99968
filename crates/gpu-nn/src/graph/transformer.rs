//! The graph transformer of Shi and others (2021).

use gpu_core::refuse;
use gpu_ops::prelude::*;

use super::attention::attend;
use super::nodes::{Nodes, join_heads, split_heads};
use crate::{Dropout, Linear, Mode};

model! {
    /// Dot-product attention along the edges, plus a dense layer of the node itself: PyG's `TransformerConv`.
    #[derive(Clone, Debug)]
    pub struct TransformerConv<B: Backend, T: Float = f32> {
        /// For the senders.
        pub lin_key: Linear<B, T>,
        /// For the receivers.
        pub lin_query: Linear<B, T>,
        /// For the senders.
        pub lin_value: Linear<B, T>,
        /// For the edges, after [`with_edges`](Self::with_edges).
        pub lin_edge: Option<Linear<B, T>>,
        /// For the node itself.
        pub lin_skip: Linear<B, T>,
        /// The number of heads.
        pub heads: usize,
        /// Whether the heads lie side by side in the output. [`averaged`](Self::averaged) changes it.
        pub concat: bool,
        /// On the attention weights, with a `p` of 0 at first.
        pub dropout: Dropout<B>,
    }
}

impl<B: Backend, T: Float> TransformerConv<B, T> {
    /// Its output has `heads * width` features.
    pub fn new(random: &Generator<B>, inputs: usize, width: usize, heads: usize) -> Result<Self> {
        let linear = || Linear::new(random, inputs, heads.saturating_mul(width));
        Ok(Self {
            lin_key: linear()?,
            lin_query: linear()?,
            lin_value: linear()?,
            lin_edge: None,
            lin_skip: linear()?,
            heads,
            concat: true,
            dropout: Dropout::new(random, 0.0),
        })
    }

    /// A new layer that gives the mean of its heads, and so `width` features: PyG's `concat=False`.
    pub fn averaged(self) -> Result<Self> {
        let (weight, random) = (&self.lin_key.weight, &self.dropout.random);
        let lin_skip = Linear::new(random, weight.size(1)?, weight.size(0)? / self.heads.max(1))?;
        Ok(Self { concat: false, lin_skip, ..self })
    }

    /// A new layer for edges that have so many features: PyG's `edge_dim`.
    pub fn with_edges(self, features: usize) -> Result<Self> {
        let lin_edge = Linear::new(&self.dropout.random, features, self.lin_key.weight.size(0)?)?;
        Ok(Self { lin_edge: Some(lin_edge.without_bias()), ..self })
    }

    /// `edges` is `[edges, features]` for a layer [`with_edges`](Self::with_edges), and otherwise `None`. The graph's
    /// values play no part.
    pub fn forward<'a>(
        &self,
        graph: &Csr<B, T>,
        x: impl Into<Nodes<'a, B, T>>,
        edges: Option<&Tensor<B, T>>,
        mode: Mode,
    ) -> Result<Tensor<B, T>> {
        let (x, split, dropout) = (x.into(), |x: Result<_>| split_heads(x?, self.heads), (&self.dropout, mode));
        let [senders, receivers] = x.of(graph)?;
        let (k, v) = (split(senders.through(&self.lin_key))?, split(senders.through(&self.lin_value))?);
        let q = split(receivers.through(&self.lin_query))?;
        let (q, k, v, scale) = (Receiver(&q), Sender(&k), Sender(&v), (q.size(-1)? as f64).sqrt().recip());
        let out = match (&self.lin_edge, edges) {
            (None, None) => attend(graph, (q, k, v), dropout, |q, k, _| q * k * scale, |_, _, v| v)?,
            (Some(lin_edge), Some(edges)) => {
                let e = split(lin_edge.forward(edges))?;
                attend(graph, (q, k, v, Edge(&e)), dropout, |q, k, _, e| q * (k + e) * scale, |_, _, v, e| v + e)?
            }
            _ => refuse!("a `TransformerConv` takes features of edges if it was made `with_edges`, and only then"),
        };
        receivers.through_onto(&self.lin_skip, &join_heads(out, self.concat)?)
    }
}
