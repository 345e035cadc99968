//! The graph isomorphism layer of Xu and others (2019), and Hu and others' form of it for edges with features (2020).

use gpu_ops::prelude::*;

use super::nodes::Nodes;
use crate::{Linear, Mlp};

model! {
    /// A network of `(1 + eps) * x` plus the sum of each node's neighbours: PyG's `GINConv`.
    ///
    /// For another network than an [`Mlp`], pass [`combine`](Self::combine)'s result through `nn` yourself.
    #[derive(Clone, Debug)]
    pub struct GinConv<B: Backend, T: Float = f32, N = Mlp<B, T>> {
        /// `[1]`: 0 at first, and not trained.
        pub eps: Frozen<Tensor<B, T>>,
        /// The network.
        pub nn: N,
    }

    /// As [`GinConv`], where a neighbour sends `relu(x + edge)`: PyG's `GINEConv`.
    #[derive(Clone, Debug)]
    pub struct GineConv<B: Backend, T: Float = f32, N = Mlp<B, T>> {
        /// `[1]`: 0 at first, and not trained.
        pub eps: Frozen<Tensor<B, T>>,
        /// The network.
        pub nn: N,
        /// From the edges' features to the nodes', if they differ: PyG's `edge_dim`. `None` at first.
        pub lin: Option<Linear<B, T>>,
    }
}

impl<B: Backend, T: Float, N> GinConv<B, T, N> {
    /// Around a network.
    pub fn new(device: &Device<B>, nn: N) -> Result<Self> {
        Ok(Self { eps: Frozen(Tensor::zeros(device, &[1])?), nn })
    }

    /// The network's input. The graph's values play no part.
    pub fn combine<'a>(&self, graph: &Csr<B, T>, x: impl Into<Nodes<'a, B, T>>) -> Result<Tensor<B, T>> {
        let x = x.into();
        let [senders, receivers] = x.of(graph)?;
        with_own(&graph.aggregate(Sender(senders.dense()?), Reduce::Sum, |x| x)?, receivers.dense()?, &self.eps)
    }
}

impl<B: Backend, T: Float> GinConv<B, T> {
    /// The network of [`combine`](Self::combine).
    pub fn forward<'a>(&self, graph: &Csr<B, T>, x: impl Into<Nodes<'a, B, T>>) -> Result<Tensor<B, T>> {
        self.nn.forward(&self.combine(graph, x)?)
    }
}

impl<B: Backend, T: Float, N> GineConv<B, T, N> {
    /// Around a network.
    pub fn new(device: &Device<B>, nn: N) -> Result<Self> {
        let GinConv { eps, nn } = GinConv::new(device, nn)?;
        Ok(Self { eps, nn, lin: None })
    }

    /// The network's input. `edges` has a row for each edge, and the graph's values play no part.
    pub fn combine<'a>(
        &self,
        graph: &Csr<B, T>,
        x: impl Into<Nodes<'a, B, T>>,
        edges: &Tensor<B, T>,
    ) -> Result<Tensor<B, T>> {
        let (x, edges) = (x.into(), self.lin.iter().try_fold(edges.clone(), |edges, lin| lin.forward(&edges))?);
        let [senders, receivers] = x.of(graph)?;
        let sums =
            graph.aggregate((Sender(senders.dense()?), Edge(&edges)), Reduce::Sum, |x, edge| (x + edge).relu())?;
        with_own(&sums, receivers.dense()?, &self.eps)
    }
}

impl<B: Backend, T: Float> GineConv<B, T> {
    /// The network of [`combine`](Self::combine).
    pub fn forward<'a>(
        &self,
        graph: &Csr<B, T>,
        x: impl Into<Nodes<'a, B, T>>,
        edges: &Tensor<B, T>,
    ) -> Result<Tensor<B, T>> {
        self.nn.forward(&self.combine(graph, x, edges)?)
    }
}

fn with_own<B: Backend, T: Float>(sums: &Tensor<B, T>, own: &Tensor<B, T>, eps: &Tensor<B, T>) -> Result<Tensor<B, T>> {
    map((sums, own, eps), |sum, own, eps| own.fma(eps + 1.0, sum))
}
