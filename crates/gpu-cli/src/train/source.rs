//! A data set on the host, and putting all of it or one rank's part on a device.

use std::{fmt, iter};

use gpu_dist::{Communicator, GraphPart, Partition};
use gpu_io::{Array, SparseMatrix};
use gpu_ops::prelude::*;

use super::dataset::{Dataset, Features, Split};

pub struct Source {
    pub graph: Matrix,
    pub features: Rows,
    pub labels: Vec<i64>,
    pub train: Vec<i64>,
    pub validation: Option<Vec<i64>>,
    pub test: Vec<i64>,
}

/// The f32 features of each node.
pub enum Rows {
    Dense(Array),
    Sparse(Matrix),
}

pub struct Matrix {
    pub entries: SparseMatrix,
    pub values: Vec<f32>,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let features = match &self.features {
            Rows::Dense(array) => array.shape()[1],
            Rows::Sparse(matrix) => matrix.entries.cols(),
        };
        let (nodes, edges, classes) = (self.labels.len(), self.graph.values.len(), self.classes());
        let (known, tested) = (self.train.len(), self.test.len());
        write!(
            f,
            "{nodes} nodes ({known} to train on, {tested} to test), {edges} edges, {features} features, {classes} classes"
        )
    }
}

impl Source {
    fn classes(&self) -> usize {
        self.labels.iter().max().map_or(0, |&largest| (largest + 1) as usize)
    }

    /// This rank's part: by the given partition, or else by a balanced one.
    pub fn upload<B: Backend>(self, comm: &Communicator<B>, partition: Option<Partition>) -> Result<Dataset<B>> {
        let (device, nodes) = (&comm.device(), self.labels.len());
        if comm.ranks() == 1 {
            let features = match &self.features {
                Rows::Dense(array) => Features::Dense(array.to_tensor(device)?),
                Rows::Sparse(matrix) => Features::Sparse(matrix.upload(device)?),
            };
            let (graph, labels) = (self.graph.upload(device)?, Tensor::new(device, &self.labels)?);
            return self.dataset(comm, None, graph, features, &labels);
        }
        let (src, lengths) = (self.graph.entries.indices(), self.graph.entries.indptr().windows(2));
        let dst: Vec<_> =
            (0..).zip(lengths).flat_map(|(row, ends)| iter::repeat_n(row, (ends[1] - ends[0]) as usize)).collect();
        let partition = partition.map_or_else(|| Partition::balanced(src, &dst, nodes, comm.ranks()), Ok)?;
        let part = GraphPart::new(comm, &partition, src, &dst)?;
        let features = match &self.features {
            Rows::Dense(array) => Features::Dense(part.node_tensor(array.shape(), &array.to_vec()?)?),
            Rows::Sparse(matrix) => Features::Sparse(matrix.upload_rows(device, part.nodes())?),
        };
        let graph = part.graph().with_values(&part.edge_tensor(&[src.len()], &self.graph.values)?)?;
        let labels = part.node_tensor(&[nodes], &self.labels)?;
        self.dataset(comm, Some(part), graph, features, &labels)
    }

    fn dataset<B: Backend>(
        &self,
        comm: &Communicator<B>,
        part: Option<GraphPart<B>>,
        graph: Csr<B, f32>,
        features: Features<B>,
        labels: &Tensor<B, i64>,
    ) -> Result<Dataset<B>> {
        let split = |nodes: &Vec<i64>| {
            let rows = part.as_ref().map_or_else(|| Tensor::new(&comm.device(), nodes), |part| part.rows_of(nodes))?;
            Split::new(comm, &rows, labels)
        };
        let (train, validation, test) =
            (split(&self.train)?, self.validation.as_ref().map(split).transpose()?, split(&self.test)?);
        Ok(Dataset { comm: comm.clone(), part, graph, features, classes: self.classes(), train, validation, test })
    }
}

impl Matrix {
    /// In the order of its rows, which is the fastest, as training has no data of its own for the entries.
    fn upload<B: Backend>(&self, device: &Device<B>) -> Result<Csr<B, f32>> {
        self.csr(device, self.entries.indptr(), self.entries.indices(), &self.values)
    }

    fn upload_rows<B: Backend>(&self, device: &Device<B>, rows: &[usize]) -> Result<Csr<B, f32>> {
        let (mut indptr, mut indices, mut values) = (vec![0], Vec::new(), Vec::new());
        for &row in rows {
            let entries = self.entries.indptr()[row] as usize..self.entries.indptr()[row + 1] as usize;
            indices.extend(&self.entries.indices()[entries.clone()]);
            values.extend(&self.values[entries]);
            indptr.push(indices.len() as i64);
        }
        self.csr(device, &indptr, &indices, &values)
    }

    fn csr<B: Backend>(
        &self,
        device: &Device<B>,
        indptr: &[i64],
        indices: &[i64],
        values: &[f32],
    ) -> Result<Csr<B, f32>> {
        let (indptr, indices) = (Tensor::new(device, indptr)?, Tensor::new(device, indices)?);
        Csr::new(&indptr, &indices, Some(&Tensor::new(device, values)?), self.entries.cols())
    }
}
