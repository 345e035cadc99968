//! A generated citation graph. Papers mostly cite their own field and lean to its words, so that neither the edges nor
//! the features alone tell the fields apart as well as both do.

use std::ops::Range;

use gpu_io::SparseMatrix;
use gpu_ops::prelude::*;

use super::source::{Matrix, Rows, Source};

/// Node or word `i` belongs to community `i % COMMUNITIES`.
const COMMUNITIES: i64 = 6;
const NODES: usize = 3000;
const WORDS: usize = 600;
const EDGES_PER_NODE: usize = 3;
const WORDS_PER_NODE: usize = 16;
const TRAIN: Range<i64> = 0..120;
const TEST: Range<i64> = 2000..NODES as i64;

/// The same data on every run and backend.
pub fn generate<B: Backend>(device: &Device<B>) -> Result<Source> {
    let (generator, nodes) = (Generator::new(device, u64::MAX)?, Tensor::<_, i64>::arange(device, NODES)?);
    let labels = map(&nodes, |node| node % COMMUNITIES)?;
    // Each node makes `count` choices out of `options`, and keeps a share of them within its community.
    let choose = |count: usize, options: usize, loyalty: f32| {
        let choosers = nodes.expand(&[count, NODES])?.reshape(&[count * NODES])?;
        let (any, coins) =
            (generator.randint(choosers.shape(), 0..options as i64)?, generator.uniform::<f32>(choosers.shape())?);
        let choices = map((&choosers, &any, &coins), |node, any, coin| {
            coin.lt(loyalty).select(any - any % COMMUNITIES + node % COMMUNITIES, any)
        });
        Result::<_>::Ok((choosers, choices?))
    };

    let (citing, cited) = choose(EDGES_PER_NODE, NODES, 0.7)?;
    let (src, dst) = (Tensor::concat(&[&citing, &cited], 0)?, Tensor::concat(&[&cited, &citing], 0)?);
    let (papers, words) = choose(WORDS_PER_NODE, WORDS, 0.25)?;
    let counts = Csr::from_coo(&papers, &words, &Tensor::full(device, words.shape(), 1.0)?, NODES, WORDS)?;
    let download = |matrix: &Csr<B, f32>| {
        let entries = SparseMatrix::from_csr(matrix)?;
        Result::<_>::Ok(Matrix { values: entries.values_as(DType::F32)?.to_vec()?, entries })
    };
    Ok(Source {
        graph: download(&Csr::from_edges(&src, &dst, NODES)?)?,
        features: Rows::Sparse(download(&counts)?),
        labels: labels.to_vec()?,
        train: TRAIN.collect(),
        validation: None,
        test: TEST.collect(),
    })
}
