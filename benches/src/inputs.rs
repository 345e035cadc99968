//! The sizes and random inputs of the workloads.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use anyhow::Result;
use fastrand::Rng;
use gpu_auto::Auto;
use gpu_core::{Device, Float};
use gpu_ops::{Csr, Generator};

use crate::Tensor;

/// A device, and how far the workloads are scaled down for it.
pub struct Bench {
    /// Where the workloads run.
    pub device: Device<Auto>,
    shrink: usize,
    rng: RefCell<Rng>,
    graph: OnceCell<Rc<Graph>>,
}

/// A square matrix in CSR form, with sorted and possibly repeated columns.
pub(crate) struct Graph {
    pub indptr: Vec<i64>,
    pub indices: Vec<i64>,
}

impl Bench {
    /// Workloads with about `1 / shrink` of their full size.
    pub fn new(device: Device<Auto>, shrink: usize) -> Self {
        Self { device, shrink: shrink.max(1), rng: RefCell::new(Rng::with_seed(0)), graph: OnceCell::new() }
    }

    /// The one size that a workload's data grows with.
    pub(crate) fn scaled(&self, size: usize) -> usize {
        (size / self.shrink).max(1)
    }

    /// One of two sizes whose product the data grows with.
    pub(crate) fn scaled_side(&self, size: usize) -> usize {
        (size / self.shrink.isqrt()).max(1)
    }

    pub(crate) fn generator(&self) -> Result<Generator<Auto>> {
        Ok(Generator::new(&self.device, self.rng.borrow_mut().u64(..))?)
    }

    /// Uniform from 0 up to 1.
    pub(crate) fn uniform<T: Float>(&self, shape: &[usize]) -> Result<Tensor<T>> {
        Ok(self.generator()?.uniform(shape)?)
    }

    /// Standard normal.
    pub(crate) fn normal<T: Float>(&self, shape: &[usize]) -> Result<Tensor<T>> {
        Ok(self.generator()?.normal(shape)?)
    }

    /// Uniform from 0 up to `end`.
    pub(crate) fn indices(&self, shape: &[usize], end: usize) -> Result<Tensor<i64>> {
        Ok(self.generator()?.randint(shape, 0..end as i64)?)
    }

    /// `floor(nodes * u²)` with the ids shuffled, so the commonest comes about `count / sqrt(nodes)` times.
    pub(crate) fn skewed_ids(&self, nodes: usize, count: usize) -> Vec<i64> {
        let rng = &mut *self.rng.borrow_mut();
        let mut ids: Vec<_> = (0..nodes as i64).collect();
        rng.shuffle(&mut ids);
        (0..count).map(|_| ids[(rng.f64().powi(2) * nodes as f64) as usize]).collect()
    }

    /// The graph of the sparse rows: 2²⁰ nodes and 2²⁴ edges.
    pub(crate) fn graph(&self) -> Rc<Graph> {
        self.graph.get_or_init(|| self.graph_of(self.scaled(1 << 20), self.scaled(1 << 24))).clone()
    }

    /// A graph with both ends of its edges skewed.
    pub(crate) fn graph_of(&self, nodes: usize, edges: usize) -> Rc<Graph> {
        let ends = self.skewed_ids(nodes, edges).into_iter().zip(self.skewed_ids(nodes, edges));
        let mut keys: Vec<_> = ends.map(|(row, column)| row << 32 | column).collect();
        keys.sort_unstable();
        let indptr = (0..=nodes as i64).map(|row| keys.partition_point(|&key| key >> 32 < row) as i64).collect();
        Rc::new(Graph { indptr, indices: keys.iter().map(|key| key & 0xffff_ffff).collect() })
    }
}

impl Graph {
    pub fn nodes(&self) -> usize {
        self.indptr.len() - 1
    }

    /// The row and the column of each entry.
    pub fn entries(&self) -> impl Iterator<Item = (usize, usize)> {
        let columns = |row: usize| &self.indices[self.indptr[row] as usize..self.indptr[row + 1] as usize];
        (0..self.nodes()).flat_map(move |row| columns(row).iter().map(move |&column| (row, column as usize)))
    }

    pub fn upload(&self, device: &Device<Auto>) -> Result<Csr<Auto, f32>> {
        let upload = |list: &[i64]| Tensor::from_slice(device, &[list.len()], list);
        Ok(Csr::new(&upload(&self.indptr)?, &upload(&self.indices)?, None, self.nodes())?)
    }
}
