//! The features that a graph layer reads.

use gpu_core::{refuse, require};
use gpu_ops::prelude::*;

use crate::Linear;

/// The features of a graph's nodes. A layer takes anything that converts to it:
///
/// | given | means |
/// |---|---|
/// | `&x` | a `[nodes, features]` tensor |
/// | `(&senders, &receivers)` | one such for each side of a bipartite graph |
/// | `&matrix` | a [`Csr`] with a row for each node, such as a bag of words, which stays sparse |
#[derive(Debug)]
pub struct Nodes<'a, B, T> {
    senders: Rows<'a, B, T>,
    /// `None` if they are the senders.
    receivers: Option<Rows<'a, B, T>>,
}

#[derive(Debug)]
pub(super) enum Rows<'a, B, T> {
    Dense(&'a Tensor<B, T>),
    Sparse(&'a Csr<B, T>),
}

impl<'a, B, T> From<&'a Tensor<B, T>> for Nodes<'a, B, T> {
    fn from(x: &'a Tensor<B, T>) -> Self {
        Self { senders: Rows::Dense(x), receivers: None }
    }
}

impl<'a, B, T> From<(&'a Tensor<B, T>, &'a Tensor<B, T>)> for Nodes<'a, B, T> {
    fn from((senders, receivers): (&'a Tensor<B, T>, &'a Tensor<B, T>)) -> Self {
        Self { senders: Rows::Dense(senders), receivers: Some(Rows::Dense(receivers)) }
    }
}

impl<'a, B, T> From<&'a Csr<B, T>> for Nodes<'a, B, T> {
    fn from(x: &'a Csr<B, T>) -> Self {
        Self { senders: Rows::Sparse(x), receivers: None }
    }
}

impl<'a, B: Backend, T: Float> Nodes<'a, B, T> {
    /// The senders' features and the receivers', which must have a row for each of those in the graph.
    pub(super) fn of(&self, graph: &Csr<B, T>) -> Result<[&Rows<'a, B, T>; 2]> {
        let sides = [&self.senders, self.receivers.as_ref().unwrap_or(&self.senders)];
        for (rows, (side, count)) in sides.iter().zip([("senders", graph.senders()), ("receivers", graph.rows())]) {
            let shape = match rows {
                Rows::Dense(x) => x.shape(),
                Rows::Sparse(x) => &[x.rows(), x.cols()],
            };
            let fits = shape.len() == 2 && shape[0] == count;
            require!(fits, "the features of the {side} have shape {shape:?}, and must be [{count}, features]");
        }
        Ok(sides)
    }

    pub(super) fn is_bipartite(&self) -> bool {
        self.receivers.is_some()
    }
}

impl<B: Backend, T: Float> Rows<'_, B, T> {
    pub fn dense(&self) -> Result<&Tensor<B, T>> {
        let Self::Dense(x) = self else { refuse!("this layer takes no sparse features") };
        Ok(x)
    }

    pub fn through(&self, layer: &Linear<B, T>) -> Result<Tensor<B, T>> {
        match self {
            Self::Dense(x) => layer.forward(x),
            Self::Sparse(x) => layer.forward_sparse(x),
        }
    }

    /// [`through`](Self::through), plus another tensor.
    pub fn through_onto(&self, layer: &Linear<B, T>, other: &Tensor<B, T>) -> Result<Tensor<B, T>> {
        match self {
            Self::Dense(x) => layer.forward_add(x, other),
            Self::Sparse(x) => layer.forward_sparse(x)? + other,
        }
    }
}

/// `[n, heads * d]` as `[n, heads, d]`.
pub(super) fn split_heads<B: Backend, T: Float>(x: Tensor<B, T>, heads: usize) -> Result<Tensor<B, T>> {
    let width = x.shape()[x.rank() - 1];
    require!(heads > 0 && width.is_multiple_of(heads), "{width} features do not divide into {heads} heads");
    x.reshape(&[x.shape()[0], heads, width / heads])
}

/// The heads of `[n, heads, d]` side by side, or else their mean.
pub(super) fn join_heads<B: Backend, T: Float>(x: Tensor<B, T>, concat: bool) -> Result<Tensor<B, T>> {
    let [nodes, heads, width] = [0, 1, 2].map(|dim| x.shape()[dim]);
    if concat || heads == 1 { x.reshape(&[nodes, heads * width]) } else { x.mean(1) }
}

pub(super) fn plus_bias<B: Backend, T: Float>(x: Tensor<B, T>, bias: &Option<Tensor<B, T>>) -> Result<Tensor<B, T>> {
    bias.iter().try_fold(x, |x, bias| x + bias)
}
