//! From the nodes of a batch to its graphs.

use gpu_ops::Index;
use gpu_ops::prelude::*;

/// The sum, mean, min or max of the rows of each graph's nodes: PyG's `global_add_pool` and its kin. `batch` is each
/// node's graph, and a graph without nodes gives 0.
pub fn global_pool<B: Backend, T: Float, I: Index>(
    x: &Tensor<B, T>,
    batch: &Tensor<B, I>,
    graphs: usize,
    reduce: Reduce,
) -> Result<Tensor<B, T>> {
    x.segment_reduce(batch, graphs, reduce)
}
