//! Matrix products, distances and nearest neighbours.

mod distances;
mod products;
mod range;
mod tiles;

use gpu_core::internal::{broadcast_shapes, with_knob};

use crate::support::*;

pub const FILES: &[&[Case]] = &[products::CASES, range::CASES, tiles::CASES, distances::CASES];

/// The reference for `[.., m, k]` by `[.., k, n]`.
fn product(a: &Host, b: &Host) -> Result<Host> {
    let ((left, &[m, k]), (right, &[_, n])) =
        (a.shape.split_last_chunk().context("a matrix")?, b.shape.split_last_chunk().context("a matrix")?);
    let batch = broadcast_shapes(left, right)?;
    let mut data = Vec::new();
    for matrix in coordinates(&batch) {
        let corner = [&matrix[..], &[0, 0]].concat();
        let (a, b) = (&a.data[a.position(&corner)..], &b.data[b.position(&corner)..]);
        data.extend((0..m * n).map(|at| (0..k).map(|term| a[at / n * k + term] * b[term * n + at % n]).sum::<f64>()));
    }
    Ok(Host::reference(a.dtype, &[&batch[..], &[m, n]].concat(), data))
}

/// A matrix whose rows are contiguous, or else its columns.
fn laid_out(device: &Device, matrix: &Host, transposed: bool) -> Result<AnyTensor> {
    let tensor = matrix.upload(device)?;
    if !transposed {
        return Ok(tensor);
    }
    Ok(AnyTensor::from_raw(tensor.raw().transpose(-1, -2)?.copy()?.transpose(-1, -2)?))
}

fn matmul(device: &Device, a: &AnyTensor, b: &AnyTensor) -> Result<Host> {
    run_one(device, "matmul", &[("a", a), ("b", b)], &[])
}

/// Forces each tile that the device has room for. With few registers, that leaves out the three largest.
fn with_each_tile(device: &Device, check: impl Fn(usize) -> Result<()>) -> Result<()> {
    let tiles = if device.info().target.registers > 64 { 8 } else { 5 };
    (0..tiles).try_for_each(|tile| with_knob("matmul_tile", tile, || check(tile)).context(format!("tile {tile}")))
}
