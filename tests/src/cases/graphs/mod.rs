//! Making graphs. References work on lists of edges.

mod algebra;
mod asynchronous;
mod batches;
mod nearest;
mod radius;
mod sampler;

use super::sparse::graph::{Csr, Graph, ids, list, run_on_copies, with_short_pieces};
use crate::support::*;

pub const FILES: &[&[Case]] =
    &[asynchronous::CASES, batches::CASES, sampler::CASES, radius::CASES, nearest::CASES, algebra::CASES];

/// A sender and a receiver.
type Edge = (usize, usize);

fn read_ids(tensor: &Tensor<i64>) -> Result<Vec<usize>> {
    Ok(tensor.to_vec()?.into_iter().map(|id| id as usize).collect())
}

fn edges_of(graph: &Csr<f32>) -> Result<Vec<Edge>> {
    Ok(read_ids(&graph.col_indices()?)?.into_iter().zip(read_ids(&graph.row_indices()?)?).collect())
}

fn values_of(graph: &Csr<f32>) -> Result<Vec<f32>> {
    Ok(graph.values().context("it has no values")?.to_vec()?)
}

fn random_edges(rng: &mut Rng, nodes: usize, count: usize) -> Vec<Edge> {
    (0..count).map(|_| (rng.usize(..nodes), rng.usize(..nodes))).collect()
}

fn ends(device: &Device, edges: &[Edge]) -> Result<(Tensor<i64>, Tensor<i64>)> {
    let (src, dst): (Vec<_>, Vec<_>) = edges.iter().copied().unzip();
    Ok((ids(device, &src)?, ids(device, &dst)?))
}

/// The graph whose edges have their positions as values.
fn numbered(device: &Device, edges: &[Edge], nodes: usize) -> Result<Csr<f32>> {
    let (src, dst) = ends(device, edges)?;
    Ok(Csr::<f32>::from_edges(&src, &dst, nodes)?.with_values(&Tensor::arange(device, edges.len())?)?)
}

/// Checks a graph's edges, and that products with it and with its transpose go over them all.
fn expect_edges(graph: &Csr<f32>, edges: &[Edge]) -> Result<()> {
    ensure!(edges_of(graph)? == edges, "got the edges {:?}, want {edges:?}", edges_of(graph)?);
    let reversed: Vec<_> = edges.iter().map(|&(from, to)| (to, from)).collect();
    for (graph, edges) in [(graph.without_values(), edges), (graph.without_values().transpose()?, &reversed)] {
        let (feature, mut sums) = (|node: usize| (node % 61 + 1) as f32, vec![0.0; graph.rows()]);
        edges.iter().for_each(|&(from, to)| sums[to] += feature(from));
        let x = Tensor::from_slice(&graph.device(), &[graph.cols()], &Vec::from_iter((0..graph.cols()).map(feature)))?;
        ensure!(graph.spmv(&x)?.to_vec()? == sums, "the product of {graph:?} is wrong");
    }
    Ok(())
}

/// Checks the `indptr` and `indices` of an op by name.
fn expect_rows(got: &[Host], rows: &[Vec<usize>]) -> Result<()> {
    let mut indptr = vec![0];
    rows.iter().for_each(|row| indptr.push(indptr[indptr.len() - 1] + row.len()));
    expect_equal(&got[0], &list(I64, &indptr))?;
    expect_equal(&got[1], &list(I64, &rows.concat()))
}

/// Multiples of 1/8 below `size`, so that distances are exact and some are equal.
fn on_grid(rng: &mut Rng, dtype: DType, shape: &[usize], size: usize) -> Host {
    Host::from_fn(dtype, shape, |_| rng.usize(..16 * size) as f64 / 8.0 - size as f64)
}

fn sorted_batch(rng: &mut Rng, nodes: usize, graphs: usize) -> Vec<usize> {
    let mut batch: Vec<_> = (0..nodes).map(|_| rng.usize(..graphs)).collect();
    batch.sort_unstable();
    batch
}
