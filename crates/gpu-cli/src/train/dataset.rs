//! A graph whose nodes have features and classes, on the device.

use std::fmt;

use gpu_nn::{Dropout, Mode};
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
        let (classes, known, tested) = (self.classes, self.train.labels.len(), self.test.labels.len());
        write!(
            f,
            "{nodes} nodes ({known} to train on, {tested} to test), {edges} edges, {features} features, {classes} classes"
        )
    }
}

/// A row for each node.
pub enum Features<B> {
    Dense(Floats<B>),
    Sparse(Csr<B, f32>),
}

impl<B: Backend> Features<B> {
    pub fn width(&self) -> usize {
        match self {
            Self::Dense(rows) => rows.shape()[1],
            Self::Sparse(matrix) => matrix.cols(),
        }
    }

    /// Each row scaled so that its magnitudes sum to 1, unless they are all 0.
    pub fn as_shares(&self) -> Result<Self> {
        self.changed(|values| {
            let sums = match self {
                Self::Dense(_) => values.norm_p(Keep(1), 1.0)?,
                Self::Sparse(matrix) => {
                    matrix.aggregate(Edge(values), Reduce::Sum, Value::abs)?.index_select(0, &matrix.row_indices()?)?
                }
            };
            map((values, &sums), |value, sum| sum.gt(0.0).select(value / sum, 0.0))
        })
    }

    pub fn dropout(&self, dropout: &Dropout<B>, mode: Mode) -> Result<Self> {
        self.changed(|values| dropout.forward(values, mode))
    }

    fn changed(&self, change: impl FnOnce(&Floats<B>) -> Result<Floats<B>>) -> Result<Self> {
        Ok(match self {
            Self::Dense(rows) => Self::Dense(change(rows)?),
            Self::Sparse(matrix) => {
                let values = matrix.values().map_or_else(|| Tensor::ones(&matrix.device(), &[matrix.entries()]), Ok)?;
                Self::Sparse(matrix.with_values(&change(&values)?)?)
            }
        })
    }
}

/// Some nodes, with their classes.
pub struct Split<B> {
    /// The matrix that picks their rows. Unlike a gather's, its gradient has the same bits on every run.
    picker: Csr<B, f32>,
    labels: Tensor<B, i64>,
}

impl<B: Backend> Split<B> {
    /// `labels` has the class of every node in the graph.
    pub fn new(nodes: &Tensor<B, i64>, labels: &Tensor<B, i64>) -> Result<Self> {
        let picker = Csr::new(&Tensor::arange(&nodes.device(), nodes.len() + 1)?, nodes, None, labels.len())?;
        Ok(Self { picker, labels: labels.index_select(0, nodes)? })
    }

    /// The loss over these nodes, from the logits of all.
    pub fn cross_entropy(&self, logits: &Floats<B>) -> Result<Floats<B>> {
        self.picker.spmm(logits)?.cross_entropy(&self.labels)
    }

    pub fn accuracy(&self, logits: &Floats<B>) -> Result<f32> {
        self.picker.spmm(logits)?.argmax(1)?.eq(&self.labels)?.cast::<f32>()?.mean(..)?.item()
    }

    /// For two classes, the chance that a node of class 1 scores above one of class 0, with ties counting half. It
    /// needs a node of each.
    pub fn auc(&self, logits: &Floats<B>) -> Result<Option<f64>> {
        let picked = self.picker.spmm(logits)?;
        let scores = (picked.select(1, 1)? - picked.select(1, 0)?)?;
        let (ones, zeros) =
            (scores.masked_select(&self.labels.eq(1)?)?, scores.masked_select(&self.labels.eq(0)?)?.sort(0)?.0);
        let halves = (zeros.searchsorted(&ones)? + zeros.searchsorted_right(&ones)?)?.sum(..)?.item()?;
        let pairs = ones.len() as f64 * zeros.len() as f64;
        Ok((pairs > 0.0).then(|| halves as f64 / (2.0 * pairs)))
    }
}
