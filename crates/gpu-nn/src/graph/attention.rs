//! Graph attention: that of Veličković and others (2018), and of Brody, Alon and Yahav (2022).

use gpu_ops::MessageInputs;
use gpu_ops::prelude::*;

use super::nodes::{Nodes, join_heads, plus_bias, split_heads};
use crate::linear::glorot;
use crate::{Dropout, Linear, Mode};

const NEGATIVE_SLOPE: f64 = 0.2;

model! {
    /// Weighs neighbours by the softmax of a score that is a sum of the sender's and the receiver's: PyG's `GATConv`.
    #[derive(Clone, Debug)]
    pub struct GatConv<B: Backend, T: Float = f32> {
        /// `[1, heads, width]`.
        pub att_src: Tensor<B, T>,
        /// `[1, heads, width]`.
        pub att_dst: Tensor<B, T>,
        /// As long as the output.
        pub bias: Option<Tensor<B, T>>,
        /// Without a bias.
        pub lin: Linear<B, T>,
        /// Whether the heads lie side by side in the output. [`averaged`](Self::averaged) changes it.
        pub concat: bool,
        /// Of the scores' leaky ReLU: 0.2 at first.
        pub negative_slope: f64,
        /// On the attention weights, with a `p` of 0 at first.
        pub dropout: Dropout<B>,
        /// Whether each node gets exactly one self loop, as it does at first.
        pub add_self_loops: bool,
    }

    /// Weighs neighbours by the softmax of `att · leaky_relu(sender + receiver)`: PyG's `GATv2Conv`.
    #[derive(Clone, Debug)]
    pub struct Gatv2Conv<B: Backend, T: Float = f32> {
        /// `[1, heads, width]`.
        pub att: Tensor<B, T>,
        /// As long as the output.
        pub bias: Option<Tensor<B, T>>,
        /// For the senders.
        pub lin_l: Linear<B, T>,
        /// For the receivers.
        pub lin_r: Linear<B, T>,
        /// Whether the heads lie side by side in the output. [`averaged`](Self::averaged) changes it.
        pub concat: bool,
        /// Of the leaky ReLU: 0.2 at first.
        pub negative_slope: f64,
        /// On the attention weights, with a `p` of 0 at first.
        pub dropout: Dropout<B>,
        /// Whether each node gets exactly one self loop, as it does at first.
        pub add_self_loops: bool,
    }
}

impl<B: Backend, T: Float> GatConv<B, T> {
    /// Its output has `heads * width` features.
    pub fn new(random: &Generator<B>, inputs: usize, width: usize, heads: usize) -> Result<Self> {
        let Linear { weight, bias } = Linear::glorot(random, inputs, heads.saturating_mul(width))?;
        Ok(Self {
            att_src: glorot(random, heads, width)?.unsqueeze(0)?,
            att_dst: glorot(random, heads, width)?.unsqueeze(0)?,
            bias,
            lin: Linear { weight, bias: None },
            concat: true,
            negative_slope: NEGATIVE_SLOPE,
            dropout: Dropout::new(random, 0.0),
            add_self_loops: true,
        })
    }

    /// A new layer that gives the mean of its heads, and so `width` features: PyG's `concat=False`.
    pub fn averaged(self) -> Result<Self> {
        Ok(Self { concat: false, bias: head_of_zeros(&self.att_src)?, ..self })
    }

    /// The graph's values play no part.
    pub fn forward<'a>(&self, graph: &Csr<B, T>, x: impl Into<Nodes<'a, B, T>>, mode: Mode) -> Result<Tensor<B, T>> {
        let (x, heads) = (x.into(), self.att_src.size(-2)?);
        let [senders, receivers] = x.of(graph)?;
        let sent = split_heads(senders.through(&self.lin)?, heads)?;
        let received = if x.is_bipartite() { &split_heads(receivers.through(&self.lin)?, heads)? } else { &sent };
        let score = |h: &Tensor<B, T>, att: &Tensor<B, T>| lazy_map((h, att), |h, att| h * att)?.sum(Keep(-1));
        let (from, to) = (score(&sent, &self.att_src)?, score(received, &self.att_dst)?);
        let graph = if self.add_self_loops { &graph.with_unit_loops()? } else { graph };
        let inputs = (Sender(&from), Receiver(&to), Sender(&sent));
        let score = |from: Value<T>, to: Value<T>, _| (from + to).leaky_relu(self.negative_slope);
        let out = attend(graph, inputs, (&self.dropout, mode), score, |_, _, sent| sent)?;
        plus_bias(join_heads(out, self.concat)?, &self.bias)
    }
}

impl<B: Backend, T: Float> Gatv2Conv<B, T> {
    /// Its output has `heads * width` features.
    pub fn new(random: &Generator<B>, inputs: usize, width: usize, heads: usize) -> Result<Self> {
        let outputs = heads.saturating_mul(width);
        let linear = || {
            Ok::<_, gpu_ops::Error>(Linear {
                weight: glorot(random, outputs, inputs)?,
                ..Linear::new(random, inputs, outputs)?
            })
        };
        let att = glorot(random, heads, width)?.unsqueeze(0)?;
        Ok(Self {
            bias: Some(att.flatten()?.zeros_like()?),
            att,
            lin_l: linear()?,
            lin_r: linear()?,
            concat: true,
            negative_slope: NEGATIVE_SLOPE,
            dropout: Dropout::new(random, 0.0),
            add_self_loops: true,
        })
    }

    /// A new layer that gives the mean of its heads, and so `width` features: PyG's `concat=False`.
    pub fn averaged(self) -> Result<Self> {
        Ok(Self { concat: false, bias: head_of_zeros(&self.att)?, ..self })
    }

    /// The graph's values play no part.
    pub fn forward<'a>(&self, graph: &Csr<B, T>, x: impl Into<Nodes<'a, B, T>>, mode: Mode) -> Result<Tensor<B, T>> {
        let (x, att, heads) = (x.into(), self.att.squeeze(0)?, self.att.size(-2)?);
        let [senders, receivers] = x.of(graph)?;
        let left = split_heads(senders.through(&self.lin_l)?, heads)?;
        let right = split_heads(receivers.through(&self.lin_r)?, heads)?;
        let graph = if self.add_self_loops { &graph.with_unit_loops()? } else { graph };
        let inputs = (Sender(&left), Receiver(&right), Shared(&att));
        let score =
            |left: Value<T>, right: Value<T>, att: Value<T>| att * (left + right).leaky_relu(self.negative_slope);
        let out = attend(graph, inputs, (&self.dropout, mode), score, |left, _, _| left)?;
        plus_bias(join_heads(out, self.concat)?, &self.bias)
    }
}

/// A bias as wide as one head of an attention vector.
fn head_of_zeros<B: Backend, T: Float>(att: &Tensor<B, T>) -> Result<Option<Tensor<B, T>>> {
    Tensor::zeros(&att.device(), &[att.size(-1)?]).map(Some)
}

/// [`Csr::attend`], under a dropout layer.
pub(super) fn attend<B: Backend, T: Float, I, S, M>(
    graph: &Csr<B, T>,
    inputs: I,
    (dropout, mode): (&Dropout<B>, Mode),
    score: S,
    message: M,
) -> Result<Tensor<B, T>>
where
    I: MessageInputs<B, S, T> + MessageInputs<B, M, T>,
{
    match dropout.drops(mode) {
        true => graph.attend_dropout(inputs, dropout.p, &dropout.random, score, message),
        false => graph.attend(inputs, score, message),
    }
}
