//! PageRank of the graph in a Matrix Market file, whose entry `(i, j)` is a link from page `i` to page `j`.
//!
//! `cargo run --release --example pagerank -- graph.mtx`

use anyhow::{Context, ensure};
use gpu_auto::Auto;
use gpu_io::SparseMatrix;
use gpu_ops::prelude::*;

const DAMPING: f32 = 0.85;
/// Each step shrinks the error by the damping, so these leave less than f32 can show.
const STEPS: usize = 100;

fn pagerank<B: Backend>(device: &Device<B>, file: &SparseMatrix) -> anyhow::Result<Tensor<B, f32>> {
    let pages = file.rows();
    ensure!(pages == file.cols(), "the matrix is {pages} by {}, and must be square", file.cols());
    let links = Csr::new(&Tensor::new(device, file.indptr())?, &Tensor::new(device, file.indices())?, None, pages)?;
    let (incoming, degrees) = (links.transpose()?, links.degrees()?.cast::<f32>()?);

    let share = 1.0 / pages as f32;
    let mut ranks = Tensor::full(device, &[pages], share)?;
    for _ in 0..STEPS {
        let followed = incoming.spmv(&map((&ranks, &degrees), |rank, degree| rank * DAMPING / degree.max(1.0))?)?;
        // Whoever follows no link, by choice or for lack of one, jumps to any page.
        ranks = map((&followed, &followed.sum(..)?), |own, all| own + (1.0 - all) * share)?;
    }
    Ok(ranks)
}

fn main() -> anyhow::Result<()> {
    let path = std::env::args_os().nth(1).context("usage: pagerank GRAPH.mtx")?;
    let ranks = pagerank(&Device::<Auto>::open(0)?, &gpu_io::read_mtx(path)?)?;
    let (best, pages) = ranks.topk(ranks.len().min(10), 0)?;
    for (rank, page) in best.to_vec()?.into_iter().zip(pages.to_vec()?) {
        println!("page {}: {rank:.6}", page + 1);
    }
    Ok(())
}

#[test]
fn two_pages_link_to_a_dead_end() -> anyhow::Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, "%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 3\n2 3\n")?;
    let ranks = pagerank(&Auto::open_backend("cpu", 0)?, &gpu_io::read_mtx(&file)?)?.to_vec()?;
    // Each page gets the same by jumps, and the third gets 0.85 of the other two's besides.
    let want = [1.0, 1.0, 2.7].map(|weight| weight / 4.7);
    ensure!(ranks.iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-6), "got {ranks:?}, want {want:?}");
    Ok(())
}
