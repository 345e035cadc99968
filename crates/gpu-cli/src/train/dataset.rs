//! A graph whose nodes have features and classes, on the device: all of it, or one rank's part.

use gpu_dist::{Communicator, GraphPart};
use gpu_io::Array;
use gpu_nn::{Dropout, Mode};
use gpu_ops::prelude::*;

use super::Floats;

pub struct Dataset<B> {
    pub comm: Communicator<B>,
    /// Unless the rank is alone.
    pub part: Option<GraphPart<B>>,
    pub graph: Csr<B, f32>,
    pub features: Features<B>,
    pub classes: usize,
    pub train: Split<B>,
    pub validation: Option<Split<B>>,
    pub test: Split<B>,
}

impl<B: Backend> Dataset<B> {
    /// A matrix with a row for each of this rank's nodes, as one of all nodes on rank 0.
    pub fn gather(&self, rows: &Floats<B>) -> Result<Option<Array>> {
        let Some(part) = &self.part else { return Array::from_tensor(rows).map(Some) };
        let width = rows.shape()[1];
        part.gather(rows)?.map(|all| Array::from_slice(&[all.len() / width, width], &all)).transpose()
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

/// Some nodes, with their classes. Its figures are over those of all ranks.
pub struct Split<B> {
    comm: Communicator<B>,
    /// The matrix that picks their rows. Unlike a gather's, its gradient has the same bits on every run.
    picker: Csr<B, f32>,
    labels: Tensor<B, i64>,
}

impl<B: Backend> Split<B> {
    /// `labels` has the class of every node in the graph.
    pub fn new(comm: &Communicator<B>, nodes: &Tensor<B, i64>, labels: &Tensor<B, i64>) -> Result<Self> {
        let picker = Csr::new(&Tensor::arange(&nodes.device(), nodes.len() + 1)?, nodes, None, labels.len())?;
        Ok(Self { comm: comm.clone(), picker, labels: labels.index_select(0, nodes)? })
    }

    /// The loss over these nodes, from the logits of all.
    pub fn cross_entropy(&self, logits: &Floats<B>) -> Result<Floats<B>> {
        self.over_ranks(self.picker.spmm(logits)?.cross_entropy(&self.labels)?)
    }

    pub fn accuracy(&self, logits: &Floats<B>) -> Result<f32> {
        self.over_ranks(self.picker.spmm(logits)?.argmax(1)?.eq(&self.labels)?.cast::<f32>()?.mean(..)?)?.item()
    }

    fn over_ranks(&self, mean: Floats<B>) -> Result<Floats<B>> {
        if self.comm.ranks() == 1 { Ok(mean) } else { self.comm.mean(&mean, self.labels.len()) }
    }

    /// For two classes, the chance that a node of class 1 scores above one of class 0, with ties counting half. It
    /// needs a node of each.
    pub fn auc(&self, logits: &Floats<B>) -> Result<Option<f64>> {
        let picked = self.picker.spmm(logits)?;
        let scores = self.comm.all_gather(&(picked.select(1, 1)? - picked.select(1, 0)?)?)?;
        let labels = self.comm.all_gather(&self.labels)?;
        let (ones, zeros) = (scores.masked_select(&labels.eq(1)?)?, scores.masked_select(&labels.eq(0)?)?.sort(0)?.0);
        let halves = (zeros.searchsorted(&ones)? + zeros.searchsorted_right(&ones)?)?.sum(..)?.item()?;
        let pairs = ones.len() as f64 * zeros.len() as f64;
        Ok((pairs > 0.0).then(|| halves as f64 / (2.0 * pairs)))
    }
}
