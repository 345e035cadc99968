//! The two-layer graph convolutional network of Kipf and Welling (2017).

use gpu_ops::prelude::*;

use super::dataset::{Dataset, Features};
use super::{Backward, Floats, Model, adam, glorot};

const HIDDEN: usize = 16;
const LEARNING_RATE: f64 = 0.01;

pub struct Gcn<B> {
    features: Features<B>,
    adjacency: Csr<B, f32>,
    reversed: Csr<B, f32>,
    weights: [Floats<B>; 2],
    biases: [Floats<B>; 2],
    optimizer: Optimizer<B, f32>,
}

impl<B: Backend> Model<B> for Gcn<B> {
    const DROPOUT: f64 = 0.5;

    fn new(data: &Dataset<B>, generator: &Generator<B>) -> Result<Self> {
        let (device, adjacency) = (data.graph.device(), data.graph.gcn_normalize()?);
        let weights = [glorot(generator, data.features.width(), HIDDEN)?, glorot(generator, HIDDEN, data.classes)?];
        let biases = [Tensor::zeros(&device, &[HIDDEN])?, Tensor::zeros(&device, &[data.classes])?];
        Ok(Self {
            features: data.features.clone(),
            reversed: adjacency.transpose()?,
            adjacency,
            optimizer: adam(&[&weights[0], &weights[1], &biases[0], &biases[1]], LEARNING_RATE)?,
            weights,
            biases,
        })
    }

    #[cfg(all(test, feature = "cpu"))]
    fn parameters(&self) -> Vec<&Floats<B>> {
        self.weights.iter().chain(&self.biases).collect()
    }

    fn forward(&self, dropout: f64, generator: &Generator<B>) -> Result<(Floats<B>, Backward<'_, B>)> {
        let Self { features, adjacency, reversed, weights, biases, .. } = self;
        let input = features.dropout(dropout, generator)?;
        let gathered = adjacency.spmm(&input.matmul(&weights[0])?)?;
        let active = map((&gathered, &biases[0]), |sum, bias| (sum + bias).relu())?;
        let (hidden, mask) = active.dropout(dropout, generator)?;
        let logits = (&adjacency.spmm(&hidden.matmul(&weights[1])?)? + &biases[1])?;

        let backward = move |by_logits: &Floats<B>| {
            let by_messages = reversed.spmm(by_logits)?;
            let by_active = by_messages.matmul(&weights[1].transpose(0, 1)?)?.dropout_backward(&mask)?;
            let by_gathered = by_active.relu_backward(&active)?;
            Ok(vec![
                input.matmul_backward(&reversed.spmm(&by_gathered)?)?,
                hidden.transpose(0, 1)?.matmul(&by_messages)?,
                by_gathered.sum(0)?,
                by_logits.sum(0)?,
            ])
        };
        Ok((logits, Box::new(backward)))
    }

    fn update(&self, gradients: &[&Floats<B>]) -> Result<()> {
        self.optimizer.step(gradients)
    }
}
