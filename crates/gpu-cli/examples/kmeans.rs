//! k-means by Lloyd's algorithm, on points that lie in blobs.
//!
//! `cargo run --release --example kmeans`

use gpu_auto::Auto;
use gpu_ops::prelude::*;

const BLOBS: [[f32; 2]; 4] = [[-6.0, -2.0], [-1.0, 7.0], [2.0, -6.0], [8.0, 3.0]];
const MAX_ROUNDS: usize = 100;

/// Points that are normally distributed around the [`BLOBS`].
fn sample<B: Backend>(device: &Device<B>, count: usize) -> Result<Tensor<B, f32>> {
    let generator = Generator::new(device, 0)?;
    let blobs = generator.randint(&[count], 0..BLOBS.len() as i64)?;
    Tensor::new(device, &BLOBS)?.index_select(0, &blobs)? + generator.normal(&[count, 2])?
}

/// The first point, and then each time the one that is farthest from those chosen.
fn spread_out<B: Backend>(points: &Tensor<B, f32>, k: usize) -> Result<Tensor<B, f32>> {
    let mut centres = points.slice(0, ..1)?;
    for _ in 1..k {
        let (distances, _) = points.knn(&centres, 1)?;
        centres = Tensor::concat(&[centres, points.index_select(0, &distances.argmax(0)?)?], 0)?;
    }
    Ok(centres)
}

/// The `[k, d]` centres of `[n, d]` points.
fn kmeans<B: Backend>(points: &Tensor<B, f32>, k: usize) -> Result<Tensor<B, f32>> {
    let mut centres = spread_out(points, k)?;
    for round in 0..MAX_ROUNDS {
        let (distances, nearest) = points.knn(&centres, 1)?;
        println!("round {round}: mean squared distance {:.4}", distances.mean(..)?.item()?);

        let means = points.segment_reduce(&nearest.flatten()?, k, Reduce::Mean)?;
        // A centre that has lost all its points stays where it is.
        let moved = nearest.bincount(k)?.gt(0)?.unsqueeze(1)?.where_cond(&means, &centres)?;
        let shift = lazy_map((&moved, &centres), |new, old| (new - old).abs())?.max(..)?.item()?;
        centres = moved;
        if shift < 1e-3 {
            break;
        }
    }
    Ok(centres)
}

fn main() -> Result<()> {
    let centres = kmeans(&sample(&Device::<Auto>::open(0)?, 1_000_000)?, BLOBS.len())?;
    println!("centres: {:.2?}", centres.to_vec()?.as_chunks::<2>().0);
    Ok(())
}

#[test]
fn it_finds_every_blob() -> Result<()> {
    let centres = kmeans(&sample(&Auto::open_backend("cpu", 0)?, 4000)?, BLOBS.len())?.to_vec()?;
    for [x, y] in BLOBS {
        let found = centres.chunks(2).any(|centre| (centre[0] - x).hypot(centre[1] - y) < 0.15);
        assert!(found, "none of {centres:?} is near ({x}, {y})");
    }
    Ok(())
}
