//! The two-layer graph attention network of Veličković and others (2018).
//!
//! The fused op never holds the attention weights, so they get no dropout. What keeps them from overfitting instead is
//! that they start uniform and learn slowly.

use gpu_ops::prelude::*;

use super::dataset::{Dataset, Features};
use super::{Backward, Floats, Model, adam, glorot};

const HEADS: usize = 8;
const HEAD_WIDTH: usize = 8;
const SLOPE: f64 = 0.2;
/// Both rates fall linearly to 0, so that the result does not depend on the noise of the last steps.
const LEARNING_RATE: f64 = 0.01;
const ATTENTION_LEARNING_RATE: f64 = 0.001;

pub struct Gat<B> {
    features: Features<B>,
    layers: [Layer<B>; 2],
}

impl<B: Backend> Model<B> for Gat<B> {
    const DROPOUT: f64 = 0.6;

    fn new(data: &Dataset<B>, generator: &Generator<B>) -> Result<Self> {
        let graph = data.graph.add_self_loops()?;
        let first = Layer::new(&graph, data.features.width(), HEADS, HEAD_WIDTH, generator)?;
        let second = Layer::new(&graph, HEADS * HEAD_WIDTH, 1, data.classes, generator)?;
        Ok(Self { features: data.features.clone(), layers: [first, second] })
    }

    #[cfg(all(test, feature = "cpu"))]
    fn parameters(&self) -> Vec<&Floats<B>> {
        self.layers.iter().flat_map(|layer| [&layer.weights, &layer.a_src, &layer.a_dst, &layer.bias]).collect()
    }

    fn forward(&self, dropout: f64, generator: &Generator<B>) -> Result<(Floats<B>, Backward<'_, B>)> {
        let [first, second] = &self.layers;
        let input = self.features.dropout(dropout, generator)?;
        let (attended, first_backward) = first.attend(&input.matmul(&first.weights)?)?;
        let elu = map(&attended, |x| x.gt(0.0).select(x, x.expm1()))?;
        let (hidden, mask) = elu.dropout(dropout, generator)?;
        let (logits, second_backward) = second.attend(&hidden.matmul(&second.weights)?)?;

        let backward = move |by_logits: &Floats<B>| {
            let mut by_second = second_backward(by_logits)?;
            let by_elu = by_second[0].matmul(&second.weights.transpose(0, 1)?)?.dropout_backward(&mask)?;
            let mut by_first = first_backward(&map((&by_elu, &elu), |grad, y| grad * (y.min(0.0) + 1.0))?)?;
            by_first[0] = input.matmul_backward(&by_first[0])?;
            by_second[0] = hidden.transpose(0, 1)?.matmul(&by_second[0])?;
            Ok([by_first, by_second].concat())
        };
        Ok((logits, Box::new(backward)))
    }

    fn update(&self, gradients: &[&Floats<B>]) -> Result<()> {
        self.layers.iter().zip(gradients.as_chunks().0).try_for_each(|(layer, &gradients)| layer.update(gradients))
    }

    fn schedule(&self, progress: f64) -> Result<()> {
        self.layers.iter().try_for_each(|layer| {
            layer.optimizer.set_learning_rate(LEARNING_RATE * (1.0 - progress))?;
            layer.attention_optimizer.set_learning_rate(ATTENTION_LEARNING_RATE * (1.0 - progress))
        })
    }
}

struct Layer<B> {
    graph: Csr<B, f32>,
    weights: Floats<B>,
    a_src: Floats<B>,
    a_dst: Floats<B>,
    bias: Floats<B>,
    optimizer: Optimizer<B, f32>,
    attention_optimizer: Optimizer<B, f32>,
}

impl<B: Backend> Layer<B> {
    fn new(graph: &Csr<B, f32>, inputs: usize, heads: usize, width: usize, generator: &Generator<B>) -> Result<Self> {
        let zeros = |shape: &[usize]| Tensor::zeros(&graph.device(), shape);
        let (weights, bias) = (glorot(generator, inputs, heads * width)?, zeros(&[heads * width])?);
        let (a_src, a_dst) = (zeros(&[heads, width])?, zeros(&[heads, width])?);
        let optimizer = adam(&[&weights, &bias], LEARNING_RATE)?;
        let attention_optimizer = adam(&[&a_src, &a_dst], ATTENTION_LEARNING_RATE)?;
        Ok(Self { graph: graph.clone(), weights, a_src, a_dst, bias, optimizer, attention_optimizer })
    }

    fn update(&self, [by_weights, by_src, by_dst, by_bias]: [&Floats<B>; 4]) -> Result<()> {
        self.optimizer.step(&[by_weights, by_bias])?;
        self.attention_optimizer.step(&[by_src, by_dst])
    }

    /// All of the layer after the product with its weights. The way back gives the gradients by that product, `a_src`,
    /// `a_dst` and the bias.
    fn attend(&self, product: &Floats<B>) -> Result<(Floats<B>, Backward<'_, B>)> {
        let Self { graph, a_src, a_dst, bias, .. } = self;
        let h = product.reshape(&[&[graph.rows()], a_src.shape()].concat())?;
        let out = (&graph.gat(&h, a_src, a_dst, SLOPE)?.reshape(product.shape())? + bias)?;
        let backward = move |grad: &Floats<B>| {
            let by = graph.gat_backward(&h, a_src, a_dst, &grad.reshape(h.shape())?, SLOPE)?;
            Ok(vec![by.h.reshape(grad.shape())?, by.a_src, by.a_dst, grad.sum(0)?])
        };
        Ok((out, Box::new(backward)))
    }
}
