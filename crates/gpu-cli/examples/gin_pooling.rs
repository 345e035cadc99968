//! A graph isomorphism layer (Xu and others, 2019) and then top-k pooling (Gao and Ji, 2019), on a random graph.
//!
//! `cargo run --release --example gin_pooling`

use gpu_auto::Auto;
use gpu_ops::prelude::*;

/// A graph, and a row of features for each node.
struct Graph<B> {
    edges: Csr<B, f32>,
    x: Tensor<B, f32>,
}

impl<B: Backend> Graph<B> {
    /// A two-layer perceptron over each node's own features and the sum of its neighbours'.
    fn gin(self, eps: f64, [first, second]: [&Tensor<B, f32>; 2]) -> Result<Self> {
        let combined = self.x.gin_combine(&self.edges.spmm(&self.x)?, eps)?;
        let hidden = combined.matmul_map(first, (), |sum| sum.relu())?;
        Ok(Self { x: hidden.matmul(second)?, ..self })
    }

    /// The `k` nodes that lie furthest along `direction`, scaled by their scores, and the edges between them.
    fn pool(self, k: usize, direction: &Tensor<B, f32>) -> Result<Self> {
        let (scores, kept) = self.x.topk_score(direction)?.topk(k, 0)?;
        Ok(Self { edges: self.edges.subgraph(&kept)?.0, x: (self.x.index_select(0, &kept)? * scores.unsqueeze(1)?)? })
    }
}

fn main() -> Result<()> {
    const NODES: usize = 1000;
    let generator = Generator::new(&Device::<Auto>::open(0)?, 0)?;
    let ends = || generator.randint(&[8 * NODES], 0..NODES as i64);
    let weights = |shape: &[usize]| generator.normal::<f32>(shape)? * 0.1;

    let graph = Graph { edges: Csr::from_edges(&ends()?, &ends()?, NODES)?, x: generator.normal(&[NODES, 16])? };
    let pooled = graph.gin(0.1, [&weights(&[16, 32])?, &weights(&[32, 8])?])?.pool(NODES / 4, &weights(&[8])?)?;
    println!("kept {} nodes and {} edges", pooled.edges.rows(), pooled.edges.entries());
    println!("mean features: {:.3?}", pooled.x.mean(0)?.to_vec()?);
    Ok(())
}

#[test]
fn a_path_of_three_nodes_loses_its_first() -> Result<()> {
    let device = Auto::open_backend("cpu", 0)?;
    let (list, number) = (|ids| Tensor::from_slice(&device, &[2], ids), |value| Tensor::full(&device, &[1, 1], value));
    let edges = Csr::from_edges(&list(&[0, 1])?, &list(&[1, 2])?, 3)?;
    let graph = Graph { edges, x: Tensor::from_slice(&device, &[3, 1], &[-1.0, 2.0, 4.0])? };
    // The sums are -1.5, 2 and 8.
    let pooled = graph.gin(0.5, [&number(0.5)?, &number(0.25)?])?.pool(2, &Tensor::full(&device, &[1], 3.0)?)?;
    let (got, want) = (pooled.x.to_vec()?, [1.0f32, 0.25].map(|x| x * x.tanh()));
    assert!(got.iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-6), "got {got:?}, want {want:?}");
    assert_eq!((pooled.edges.col_indices()?.to_vec()?, pooled.edges.row_indices()?.to_vec()?), (vec![1], vec![0]));
    Ok(())
}
