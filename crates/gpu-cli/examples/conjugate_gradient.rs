//! Conjugate gradient solves Poisson's equation on a square grid.
//!
//! `cargo run --release --example conjugate_gradient`

use gpu_auto::Auto;
use gpu_ops::prelude::*;

/// Reading the residual waits for the device, so it is done once in so many steps.
const STEPS_PER_CHECK: usize = 20;

/// The five-point Laplacian, with zeros beyond the border.
fn laplacian<B: Backend>(device: &Device<B>, side: usize) -> Result<Csr<B, f32>> {
    let cells = Tensor::<_, i64>::arange(device, side * side)?;
    let grid = cells.reshape(&[side, side])?;
    let (mut rows, mut cols) = (vec![cells.clone()], vec![cells]);
    for dim in [0, 1] {
        let (before, after) = (grid.slice(dim, ..side - 1)?.flatten()?, grid.slice(dim, 1..)?.flatten()?);
        rows.extend([before.clone(), after.clone()]);
        cols.extend([after, before]);
    }
    let (rows, cols) = (Tensor::concat(&rows, 0)?, Tensor::concat(&cols, 0)?);
    let values = map((&rows, &cols), |row, col| row.eq(col).select(4.0f32, -1.0))?;
    Csr::from_coo(&rows, &cols, &values, side * side, side * side)
}

/// Solves `a x = b` for a symmetric, positive definite `a`, until the residual is a share of `b` in length.
fn solve<B: Backend>(a: &Csr<B, f32>, b: &Tensor<B, f32>, tolerance: f32) -> Result<Tensor<B, f32>> {
    let (x, residual, direction) = (b.zeros_like()?, b.copy()?, b.copy()?);
    // The scalars stay on the device, as tensors that broadcast. Once the residual is 0, so are the steps.
    let mut squared = b.dot(b)?;
    let ratio = |above: Value<f32>, below: Value<f32>| below.gt(0.0).select(above / below, 0.0);
    let start = squared.item()?;
    for steps in 1..=a.rows() {
        let image = a.spmv(&direction)?;
        let alpha = map((&squared, &direction.dot(&image)?), ratio)?;
        map_into((&x, &residual), (&x, &residual, &direction, &image, &alpha), |x, r, p, ap, alpha| {
            (x + alpha * p, r - alpha * ap)
        })?;
        let next = residual.dot(&residual)?;
        map_into(&direction, (&residual, &direction, &next, &squared), |r, p, new, old| r + ratio(new, old) * p)?;
        squared = next;

        if steps % STEPS_PER_CHECK == 0 && squared.item()? <= tolerance * tolerance * start {
            println!("converged within {steps} steps");
            break;
        }
    }
    Ok(x)
}

/// The largest error in the solution of a system that is made from a known one.
fn error_on_grid<B: Backend>(device: &Device<B>, side: usize) -> Result<f32> {
    let (a, truth) = (laplacian(device, side)?, Generator::new(device, 0)?.uniform(&[side * side])?);
    (solve(&a, &a.spmv(&truth)?, 1e-7)? - truth)?.abs()?.max(..)?.item()
}

fn main() -> Result<()> {
    println!("largest error {:.1e}", error_on_grid(&Device::<Auto>::open(0)?, 256)?);
    Ok(())
}

#[test]
fn it_converges() -> Result<()> {
    let device = Auto::open_backend("cpu", 0)?;
    // On a grid of 2 by 2, each cell has two neighbours.
    let x = solve(&laplacian(&device, 2)?, &Tensor::ones(&device, &[4])?, 1e-7)?;
    assert_eq!(x.to_vec()?, [0.5; 4]);
    let error = error_on_grid(&device, 24)?;
    assert!(error < 1e-4, "the error is {error}");
    Ok(())
}
