//! Softmax over each row's entries, and graph attention.

use gpu_core::internal::{Any, RawTensor, common_dtype, map_one};
use gpu_core::{DType, Result, Tensor, require};

use super::matrix::product;
use super::operand::Operand;
use super::terms::Terms;
use super::{Fold, Pattern, Side, require_shape};
use crate::reduce::{Reducer, Source};

/// What [`Csr::gat_backward`](super::Csr::gat_backward) gives: the gradient by each input, in its shape.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GatGradients<B, T> {
    /// By the nodes' features.
    pub h: Tensor<B, T>,
    /// By the attention vector of the senders.
    pub a_src: Tensor<B, T>,
    /// By the attention vector of the receivers.
    pub a_dst: Tensor<B, T>,
}

impl Pattern {
    pub fn edge_softmax(&self, scores: &RawTensor) -> Result<RawTensor> {
        self.require_per_entry("scores", scores)?;
        self.softmax(Side::Edge, scores.dtype(), &[Side::Edge.of(scores)], |v| v[0])?.reshape(scores.shape())
    }

    pub fn edge_softmax_backward(&self, grad: &RawTensor, y: &RawTensor) -> Result<RawTensor> {
        self.require_per_entry("y", y)?;
        require!(grad.shape() == y.shape(), "`grad` has shape {:?}, and `y` has {:?}", grad.shape(), y.shape());
        self.softmax_backward(Side::Edge, common_dtype(grad, &[y])?, grad, y, &[], |by_score, _| by_score)?
            .reshape(y.shape())
    }

    fn require_per_entry(&self, name: &str, tensor: &RawTensor) -> Result<()> {
        match tensor.rank() {
            0 | 1 => require_shape(name, tensor, &[Some(self.entries())], "entries"),
            _ => require_shape(name, tensor, &[Some(self.entries()), None], "entries, heads"),
        }
    }

    /// `[entries, heads]`, from a closure that gives the scores.
    fn softmax(
        &self,
        order: Side,
        dtype: DType,
        operands: &[Operand<'_>],
        score: impl Fn(&[Any]) -> Any,
    ) -> Result<RawTensor> {
        let scores = Terms::new(self, operands, None, |v| vec![score(v)])?;
        let of_rows = scores.fold("edge_softmax", Fold::Softmax, dtype.accumulator())?;
        let operands = [&[Side::Row.of(&of_rows[0]), Side::Row.of(&of_rows[1])], operands].concat();
        self.map_entries(order, dtype, &operands, |v| (score(&v[2..]) - v[0]).exp() * v[1])
    }

    /// `then` takes the gradient by a score, and the `others` of its entry.
    fn softmax_backward(
        &self,
        order: Side,
        dtype: DType,
        grad: &RawTensor,
        y: &RawTensor,
        others: &[Operand<'_>],
        then: impl FnOnce(Any, &[Any]) -> Any,
    ) -> Result<RawTensor> {
        let both = [order.of(grad), order.of(y)];
        let expected = self.fold_rows("edge_softmax_backward", Fold::Sum, dtype.accumulator(), &both, product)?;
        let operands = [&both[..], &[Side::Row.of(&expected)], others].concat();
        self.map_entries(order, dtype, &operands, |v| then(v[1] * (v[0] - v[2]), &v[3..]))
    }
}

pub(super) fn leaky_relu(x: Any, slope: f64) -> Any {
    x.gt(0).select(x, x * slope)
}

/// The sum along a dim of the product of two broadcast tensors, not yet rounded to their type.
pub(super) fn dot(a: &RawTensor, b: &RawTensor, dim: isize) -> Result<RawTensor> {
    Source::mapped(&[a, b], a.dtype().accumulator(), product)?.reduce(Reducer::Sum, dim)
}

/// A graph attention layer, with its inputs checked.
pub(super) struct Gat<'a> {
    graph: &'a Pattern,
    h: &'a RawTensor,
    /// `a_src` and `a_dst`.
    vectors: [&'a RawTensor; 2],
    /// `[nodes, heads]`: what a node adds to the score of an edge that it sends, and of one that it receives.
    scores: [RawTensor; 2],
    slope: f64,
}

impl<'a> Gat<'a> {
    pub fn new(
        graph: &'a Pattern,
        h: &'a RawTensor,
        a_src: &'a RawTensor,
        a_dst: &'a RawTensor,
        slope: f64,
    ) -> Result<Self> {
        require_shape("h", h, &[Some(graph.rows()), None, None], "nodes, heads, features")?;
        graph.require_square()?;
        for (name, vector) in [("a_src", a_src), ("a_dst", a_dst)] {
            require_shape(name, vector, &[Some(h.shape()[1]), Some(h.shape()[2])], "heads, features")?;
        }
        common_dtype(h, &[a_src, a_dst])?;
        Ok(Self { graph, h, vectors: [a_src, a_dst], scores: [dot(h, a_src, 2)?, dot(h, a_dst, 2)?], slope })
    }

    fn ends(&self) -> [Operand<'_>; 2] {
        [Side::Column.of(&self.scores[0]), Side::Row.of(&self.scores[1])]
    }

    fn score(&self, ends: &[Any]) -> Any {
        leaky_relu(ends[0] + ends[1], self.slope)
    }

    /// One pass over the edges, with a running softmax.
    pub fn forward(&self) -> Result<RawTensor> {
        // Head by head, so that a band of features finds its scores close together.
        let sent = self.scores[0].transpose(0, 1)?.copy()?.transpose(0, 1)?;
        let operands = [Side::Column.of(&sent), Side::Row.of(&self.scores[1]), Side::Column.of(self.h)];
        let terms = Terms::new(self.graph, &operands, Some(self.h.shape()[2]), |v| vec![self.score(v), v[2]])?;
        terms.fold("gat", Fold::Attention, self.h.dtype())?[0].reshape(self.h.shape())
    }

    /// The gradients by `h`, `a_src` and `a_dst`. Nothing here is larger than `h` or `[edges, heads]`.
    pub fn backward(&self, grad: &RawTensor) -> Result<[RawTensor; 3]> {
        let (graph, shape, dtype) = (self.graph, self.h.shape(), common_dtype(self.h, &[grad])?);
        require!(grad.shape() == shape, "`grad` has shape {:?}, and `h` has {shape:?}", grad.shape());
        let (reversed, exact) = (graph.transposed()?, dtype.accumulator());

        let weights = graph.softmax(Side::Entry, exact, &self.ends(), |ends| self.score(ends))?;
        let by_weight = graph.sum_features(
            "sddmm",
            Side::Entry,
            exact,
            shape[1],
            &[Side::Row.of(grad), Side::Column.of(self.h)],
            product,
        )?;
        let by_score =
            graph.softmax_backward(Side::Entry, exact, &by_weight, &weights, &self.ends(), |by_score, ends| {
                (ends[0] + ends[1]).gt(0).select(by_score, by_score * self.slope)
            })?;
        let per_node = |graph: &Pattern, side: Side| {
            graph.fold_rows("gat_backward", Fold::Sum, exact, &[side.of(&by_score)], |v| v[0])?.unsqueeze(2)
        };
        let (by_sent, by_received) = (per_node(&reversed, Side::Source)?, per_node(graph, Side::Entry)?);
        let messages = [Side::Column.of(grad), Side::Source.of(&weights)];
        let by_message = reversed.fold_rows("spmm", Fold::Sum, exact, &messages, product)?.reshape(shape)?;

        let parts = [&by_message, &by_sent, self.vectors[0], &by_received, self.vectors[1]];
        let by_h = map_one(&parts, dtype, |v| v[1].fma(v[2], v[3].fma(v[4], v[0])))?;
        Ok([by_h, dot(self.h, &by_sent, 0)?.to_dtype(dtype)?, dot(self.h, &by_received, 0)?.to_dtype(dtype)?])
    }
}
