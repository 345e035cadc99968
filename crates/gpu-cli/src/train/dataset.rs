//! A graph whose nodes have features and classes, on the device.

use std::fmt;

use gpu_ops::prelude::*;

use super::Floats;

pub struct Dataset<B> {
    pub graph: Csr<B, f32>,
    pub features: Features<B>,
    pub classes: usize,
    pub train: Split<B>,
    pub validation: Option<Split<B>>,
    pub test: Split<B>,
}

impl<B: Backend> fmt::Display for Dataset<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (nodes, edges, features) = (self.graph.rows(), self.graph.entries(), self.features.width());
        let (classes, known) = (self.classes, self.train.labels.len());
        write!(f, "{nodes} nodes ({known} to train on), {edges} edges, {features} features, {classes} classes")
    }
}

/// A row for each node.
pub enum Features<B> {
    Dense(Floats<B>),
    /// The entries, and their values.
    Sparse(Csr<B, f32>, Floats<B>),
}

impl<B: Backend> Features<B> {
    /// Scales each row so that its magnitudes sum to 1, unless they are all 0.
    pub fn dense(rows: &Floats<B>) -> Result<Self> {
        Ok(Self::Dense(shares(rows, &rows.abs()?.sum(1)?.unsqueeze(1)?)?))
    }

    /// As [`dense`](Self::dense).
    pub fn sparse(matrix: Csr<B, f32>) -> Result<Self> {
        let ones = |count| Tensor::full(&matrix.device(), &[count], 1.0);
        let values = matrix.values().map_or_else(|| ones(matrix.entries()), Ok)?;
        let sums = matrix.with_values(&values.abs()?)?.spmv(&ones(matrix.cols())?)?;
        let values = shares(&values, &sums.index_select(0, &matrix.row_indices()?)?)?;
        Ok(Self::Sparse(matrix, values))
    }

    pub fn width(&self) -> usize {
        match self {
            Self::Dense(rows) => rows.shape()[1],
            Self::Sparse(matrix, _) => matrix.cols(),
        }
    }

    pub fn dropout(&self, p: f64, generator: &Generator<B>) -> Result<Self> {
        Ok(match self {
            Self::Dense(rows) => Self::Dense(rows.dropout(p, generator)?.0),
            Self::Sparse(matrix, values) => Self::Sparse(matrix.clone(), values.dropout(p, generator)?.0),
        })
    }

    pub fn matmul(&self, weights: &Floats<B>) -> Result<Floats<B>> {
        match self {
            Self::Dense(rows) => rows.matmul(weights),
            Self::Sparse(matrix, values) => matrix.with_values(values)?.spmm(weights),
        }
    }

    /// The gradient by the weights of [`matmul`](Self::matmul), from that by its result.
    pub fn matmul_backward(&self, grad: &Floats<B>) -> Result<Floats<B>> {
        match self {
            Self::Dense(rows) => rows.transpose(0, 1)?.matmul(grad),
            Self::Sparse(matrix, values) => matrix.with_values(values)?.transpose()?.spmm(grad),
        }
    }
}

impl<B> Clone for Features<B> {
    fn clone(&self) -> Self {
        match self {
            Self::Dense(rows) => Self::Dense(rows.clone()),
            Self::Sparse(matrix, values) => Self::Sparse(matrix.clone(), values.clone()),
        }
    }
}

fn shares<B: Backend>(values: &Floats<B>, sums: &Floats<B>) -> Result<Floats<B>> {
    map((values, sums), |value, sum| sum.gt(0.0).select(value / sum, 0.0))
}

/// Some nodes, with their classes.
pub struct Split<B> {
    /// The matrix that picks their rows. Its transpose sends gradients back, with the same bits on every run.
    picker: Csr<B, f32>,
    spreader: Csr<B, f32>,
    labels: Tensor<B, i64>,
}

impl<B: Backend> Split<B> {
    /// `labels` has the class of every node in the graph.
    pub fn new(nodes: &Tensor<B, i64>, labels: &Tensor<B, i64>) -> Result<Self> {
        let picker = Csr::new(&Tensor::arange(&nodes.device(), nodes.len() + 1)?, nodes, None, labels.len())?;
        Ok(Self { spreader: picker.transpose()?, picker, labels: labels.index_select(0, nodes)? })
    }

    /// The loss over these nodes, and its gradient by the logits of all nodes.
    pub fn cross_entropy(&self, logits: &Floats<B>) -> Result<(Floats<B>, Floats<B>)> {
        let (loss, grad) = value_and_grad(self.picker.spmm(logits)?, |logits| logits.cross_entropy(&self.labels))?;
        Ok((loss, self.spreader.spmm(&grad)?))
    }

    pub fn accuracy(&self, logits: &Floats<B>) -> Result<f32> {
        self.picker.spmm(logits)?.argmax(1)?.eq(&self.labels)?.cast::<f32>()?.mean(..)?.item()
    }
}
