//! Products that fit their type, and whose sums or terms do not.

use gpu_ops::Matmul;

use super::{laid_out, matmul};
use crate::support::*;

cases![as_the_device_chooses, by_tiles, by_portable_tensor_cores, by_the_pipeline, before_a_bias];

/// Each row of `a` is of one of these kinds, in turn.
#[derive(Clone, Copy)]
enum Row {
    /// Huge terms, of which the later half takes back nearly all.
    Cancelling,
    Ordinary,
    /// Two terms that are each past the range.
    HugeTerms,
    /// An infinity, after sums that overflow the other way.
    Infinite,
    Overflowing,
    EndsInNan,
}

const ROWS: [Row; 7] =
    [Row::Cancelling, Row::Ordinary, Row::HugeTerms, Row::Infinite, Row::Overflowing, Row::EndsInNan, Row::Ordinary];

/// Two products whose sums are exact in any order, for an even `k`, and their result.
fn problem(dtype: DType, [m, k, n]: [usize; 3]) -> [Host; 3] {
    let huge = 2f64.powi(if dtype == F64 { 1020 } else { 124 });
    let row = |at: &[usize]| ROWS[(at[0] + at[1]) % ROWS.len()];
    let a = Host::from_fn(dtype, &[2, m, k], |at| match (row(at), at[2]) {
        (Row::Cancelling, term) if term < k / 2 => huge,
        (Row::Cancelling, term) if term < k - 1 => -huge,
        (Row::Ordinary, 1) => 3.0,
        (Row::HugeTerms, 0) => 8.0 * huge,
        (Row::HugeTerms, term) if term == k - 1 => -7.0 * huge,
        (Row::Infinite, term) if term == k - 1 => f64::NEG_INFINITY,
        (Row::EndsInNan, term) if term == k - 1 => f64::NAN,
        (Row::Infinite | Row::Overflowing | Row::EndsInNan, _) => huge,
        _ => 0.0,
    });
    let factor = |matrix: usize, column: usize| [2.0, -4.0, 8.0, 4.0, -2.0][(matrix + column) % 5];
    let want = Host::from_fn(dtype, &[2, m, n], |at| {
        factor(at[0], at[2])
            * match row(at) {
                Row::Cancelling | Row::HugeTerms => huge,
                Row::Ordinary => 3.0,
                Row::Infinite => f64::NEG_INFINITY,
                Row::Overflowing => f64::INFINITY,
                Row::EndsInNan => f64::NAN,
            }
    });
    [a, Host::from_fn(dtype, &[2, k, n], |at| factor(at[0], at[2])), want]
}

/// The bits of `layout` say which operands are transposed in memory.
fn check(device: &Device, dtype: DType, sizes: [usize; 3], layout: usize, knobs: &[(&str, usize)]) -> Result<()> {
    let [a, b, want] = problem(dtype, sizes);
    let (a, b) = (laid_out(device, &a, layout & 1 != 0)?, laid_out(device, &b, layout & 2 != 0)?);
    with_knobs(knobs, &|| expect_equal(&matmul(device, &a, &b)?, &want))
        .with_context(|| format!("{dtype} {sizes:?}, layout {layout}, {knobs:?}"))
}

fn as_the_device_chooses(device: &Device) -> Result<()> {
    for dtype in supported(device, &[F32, F64, Bf16]) {
        [[7, 64, 1], [9, 40, 5]].into_iter().try_for_each(|sizes| check(device, dtype, sizes, 0, &[]))?;
    }
    [[1, 8192, 40], [40, 8192, 1], [7, 8400, 9]].into_iter().try_for_each(|sizes| check(device, F32, sizes, 2, &[]))?;
    let (a, b) = (Tensor::new(device, &[2f32.powi(127), 1.5 * 2f32.powi(126)])?, Tensor::new(device, &[4.0, -4.0])?);
    ensure!(a.dot(&b)?.item()? == 2f32.powi(127));
    Ok(())
}

fn by_tiles(device: &Device) -> Result<()> {
    for tile in 0..if is_fast(device) { 8 } else { 3 } {
        check(device, F32, [37, 40, 35], tile % 4, &[("matmul_tile", tile), ("matmul_splits", 1)])?;
    }
    for cut in [("matmul_splits", 2), ("matmul_splits", 70), ("matmul_stretch", 512)] {
        check(device, F32, [7, 1120, 3], 1, &[("matmul_tile", 0), cut])?;
    }
    Ok(())
}

fn by_portable_tensor_cores(device: &Device) -> Result<()> {
    let units = &device.info().target.matrix_units;
    let has_unit = |dtype: &DType| units.iter().any(|unit| unit.factor.format() == dtype.format());
    for dtype in [F32, F64, Bf16].into_iter().filter(has_unit) {
        for (tiling, parts) in [(2, 1), (2, 2), (0, 1), (1, 1)].into_iter().take(if is_fast(device) { 4 } else { 2 }) {
            check(device, dtype, [75, 136, 43], tiling, &[("matmul_cores", tiling), ("matmul_cores_parts", parts)])?;
        }
    }
    Ok(())
}

fn by_the_pipeline(device: &Device) -> Result<()> {
    let cuts = [(F32, 128, 1), (F32, 32, 3), (Bf16, 256, 1), (Bf16, 64, 2)];
    for (dtype, columns, parts) in cuts.into_iter().filter(|_| device.info().target.pipelines) {
        let knobs = [("matmul_pipeline", 1), ("matmul_pipeline_columns", columns), ("matmul_pipeline_parts", parts)];
        (0..4).try_for_each(|layout| check(device, dtype, [139, 202, 267], layout, &knobs))?;
    }
    Ok(())
}

fn before_a_bias(device: &Device) -> Result<()> {
    let ([a, b, sums], bias) = (problem(F32, [40, 64, 40]), 2f64.powi(124));
    let [a, b] = [a.upload(device)?.typed::<f32>()?, b.upload(device)?.typed()?];
    let got = a.gemm(&b, &Tensor::full(device, &[40], bias as f32)?, 1.0, 1.0)?;
    expect_equal(&Host::read(got.raw())?, &Host::new(F32, &sums.shape, sums.data.iter().map(|sum| sum + bias)))
}
