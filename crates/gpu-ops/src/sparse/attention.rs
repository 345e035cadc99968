//! Softmax over each row's entries, and graph attention.

use gpu_core::internal::{RawTensor, common_dtype, map_one};
use gpu_core::{Result, Tensor, require};

use super::attend::by_head_gradients;
use super::formula::Formula;
use super::matrix::product;
use super::messages::Messages;
use super::rule::Rule;
use super::terms::Terms;
use super::{Fold, Pattern, Side, require_shape};
use crate::reduce::Source;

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
        self.require_per_edge("scores", scores)?;
        self.formula(scores.dtype(), &[Side::Edge.of(scores)], |v| v[0])?.softmax(Side::Edge)?.reshape(scores.shape())
    }

    pub fn edge_softmax_backward(&self, grad: &RawTensor, y: &RawTensor) -> Result<RawTensor> {
        self.require_per_edge("y", y)?;
        require!(grad.shape() == y.shape(), "`grad` has shape {:?}, and `y` has {:?}", grad.shape(), y.shape());
        common_dtype(grad, &[y])?;
        let by_score = self.softmax_backward(Side::Edge, grad, y)?;
        by_score.sum("map_entries", Side::Edge, by_score.width)?.reshape(y.shape())
    }

    /// The gradient by each score.
    pub(super) fn softmax_backward(&self, order: Side, grad: &RawTensor, y: &RawTensor) -> Result<Formula> {
        let both = [order.of(grad), order.of(y)];
        let expected = self.fold_rows("edge_softmax_backward", Fold::SUM, y.dtype().accumulator(), &both, product)?;
        self.formula(y.dtype(), &[&both[..], &[Side::Row.of(&expected)]].concat(), |v| v[1] * (v[0] - v[2]))
    }
}

impl Formula {
    /// `[entries, width]`: the softmax of the one term over each row, in one of the orders of entries.
    pub fn softmax(&self, order: Side) -> Result<RawTensor> {
        let of_rows =
            Terms::new(self, None)?.fold("edge_softmax", Fold::Softmax, &[self.dtypes[0].accumulator(); 2])?;
        let powers = self.detach().with(Side::Row.of(&of_rows[0]), |score, maximum| (score - maximum).exp())?;
        let weights = powers.with(Side::Row.of(&of_rows[1]), |power, scale| power * scale)?;
        let weights = weights.sum("map_entries", order, self.width)?;
        let Some(tracked) = self.tracked() else { return Ok(weights) };
        let (rule, pattern) = (Rule::new(self, &tracked)?, self.pattern.clone());
        Ok(self.node("edge_softmax").keeping_results().one(weights, move |back| {
            let by_score = pattern.softmax_backward(order, back.grad(), &back.result(0)?)?;
            rule.gradients(back.wanted(), &[Some(order.of(&by_score.sum("map_entries", order, by_score.width)?))])
        }))
    }
}

/// The sum along a dim of the product of two broadcast tensors, not yet rounded to their type.
pub(super) fn dot(a: &RawTensor, b: &RawTensor, dim: isize) -> Result<RawTensor> {
    Source::mapped(&[a, b], a.dtype().accumulator(), product)?.sum(dim)
}

impl Pattern {
    /// The inputs are `h`, `a_src` and `a_dst`.
    pub fn gat(&self, inputs: [&RawTensor; 3], slope: f64) -> Result<RawTensor> {
        let messages = self.gat_messages(inputs)?;
        messages.attend(|v| (v[0] + v[1]).leaky_relu(slope), |v| v[2], None)
    }

    /// The gradients by the inputs. Nothing here is larger than `h` or `[edges, heads]`.
    pub fn gat_backward(&self, inputs: [&RawTensor; 3], grad: &RawTensor, slope: f64) -> Result<[RawTensor; 3]> {
        let [h, a_src, a_dst] = inputs;
        let (shape, dtype, messages) = (h.shape(), common_dtype(h, &[grad])?, self.gat_messages(inputs)?);
        require!(grad.shape() == shape, "`grad` has shape {:?}, and `h` has {shape:?}", grad.shape());
        let (scores, sent) = (messages.of(|v| (v[0] + v[1]).leaky_relu(slope))?, messages.of(|v| v[2])?);
        let found = by_head_gradients(&scores, &sent, &[true; 3], grad)?;
        let [by_sent, by_received, by_message] = [0, 1, 2].map(|input| found[input].as_ref().expect("all are used"));
        let parts = [by_message, by_sent, a_src, by_received, a_dst];
        let by_h = map_one(&parts, dtype, |v| v[1].fma(v[2], v[3].fma(v[4], v[0])))?;
        Ok([by_h, dot(h, by_sent, 0)?.to_dtype(dtype)?, dot(h, by_received, 0)?.to_dtype(dtype)?])
    }

    /// What a node adds to the score of an edge that it sends, and of one that it receives, and its message.
    fn gat_messages(&self, [h, a_src, a_dst]: [&RawTensor; 3]) -> Result<Messages<'_>> {
        require_shape("h", h, &[Some(self.rows()), None, None], "nodes, heads, features")?;
        self.require_square()?;
        for (name, vector) in [("a_src", a_src), ("a_dst", a_dst)] {
            require_shape(name, vector, &[Some(h.shape()[1]), Some(h.shape()[2])], "heads, features")?;
        }
        let dtype = common_dtype(h, &[a_src, a_dst])?;
        // Head by head, so that a band of features finds its scores close together.
        let sent = dot(h, a_src, 2)?.transpose(0, 1)?.copy()?.transpose(0, 1)?.unsqueeze(2)?;
        let received = dot(h, a_dst, 2)?.unsqueeze(2)?;
        Messages::new(self, dtype, &[Side::Column.of(&sent), Side::Row.of(&received), Side::Column.of(h)])
    }
}
