//! Sorting, and the first few of each line.

use std::cmp::Ordering;

use gpu_core::internal::with_knob;
use gpu_ops::prelude::Sorting;

use super::reduce::map_lines;
use crate::support::*;

pub const FILES: &[&[Case]] = &[CASES];

cases![
    every_type_and_dim_of_views,
    short_rows_of_every_length_class,
    long_rows_of_every_type,
    tiles_in_several_blocks,
    special_floats_keep_their_bits,
    integers_at_their_limits,
    argsort_is_stable,
    topk_of_views,
    topk_through_groups,
    topk_with_more_candidates_than_a_workgroup_holds,
    edge_shapes_and_refusals,
];

/// NaN is the largest, and the zeros are equal.
pub fn compare(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}

fn stable_order(line: &[f64], descending: bool) -> Vec<usize> {
    let mut order: Vec<_> = (0..line.len()).collect();
    order.sort_by(|&a, &b| if descending { compare(line[b], line[a]) } else { compare(line[a], line[b]) });
    order
}

/// Checks `topk`, or `sort` without a `k`.
fn check(
    device: &Device,
    (x, tensor): (&Host, &AnyTensor),
    k: Option<usize>,
    dim: usize,
    descending: bool,
) -> Result<()> {
    let got = match k {
        Some(k) => run(device, "topk", &[("x", tensor)], &[("k", &k), ("dim", &dim), ("largest", &descending)])?,
        None => run(device, "sort", &[("x", tensor)], &[("dim", &dim), ("descending", &descending)])?,
    };
    let order = map_lines(x, dim, |line| stable_order(line, descending).into_iter().map(|at| at as f64).collect());
    let mut shape = x.shape.clone();
    shape[dim] = k.unwrap_or(shape[dim]);
    let indices = Host::from_fn(I64, &shape, |at| order.at(at));
    let values =
        Host::from_fn(x.dtype, &shape, |at| x.at(&[&at[..dim], &[order.at(at) as usize], &at[dim + 1..]].concat()));
    let both = expect_equal(&got[1], &indices).and_then(|()| expect_equal(&got[0], &values));
    both.with_context(|| format!("{}{:?} along dim {dim}, k: {k:?}, descending: {descending}", x.dtype, x.shape))
}

fn check_rows(device: &Device, x: &Host, k: Option<usize>, descending: bool) -> Result<()> {
    check(device, (x, &x.upload(device)?), k, 1, descending)
}

fn argsort_is_stable(device: &Device) -> Result<()> {
    let x = awkward(&mut Rng::with_seed(9), F32, &[3, 50]);
    let tensor = x.upload(device)?;
    [false, true].into_iter().try_for_each(|descending| {
        let want = map_lines(&x, 1, |line| stable_order(line, descending).into_iter().map(|at| at as f64).collect());
        let got = run_one(device, "argsort", &[("x", &tensor)], &[("dim", &1), ("descending", &descending)])?;
        expect_equal(&got, &Host { dtype: I64, ..want })
    })
}

/// Values that differ in all their bits, among many ties, NaNs and infinities.
pub fn awkward(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Host {
    let value = |_| match rng.usize(..40) {
        0 => [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0][rng.usize(..4)],
        1..16 => f64::from(rng.i32(-2..3)),
        _ if dtype == Bool => 0.0,
        _ => (rng.f64() - 0.5) * 2f64.powi(rng.i32(0..if dtype == F16 { 16 } else { 52 })),
    };
    Host::new(dtype, shape, (0..shape.iter().product()).map(value))
}

/// Sends rows of any length to the radix sort.
fn by_radix<R>(body: impl FnOnce() -> R) -> R {
    with_knob("sort_network", 0, body)
}

fn every_type_and_dim_of_views(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for (dtype, rank) in supported(device, DType::ALL).into_iter().zip(1..=8) {
        let shape = random_shape(&mut rng, rank, 1000);
        let x = awkward(&mut rng, dtype, &shape);
        check(device, (&x, &x.upload_as_view(device, &mut rng)?), None, rng.usize(..rank), rng.bool())?;
    }
    Ok(())
}

fn short_rows_of_every_length_class(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for len in [1, 2, 8, 9, 31, 64, 100, 255, 257, 1024, 1025, 4096] {
        check_rows(device, &awkward(&mut rng, F32, &[(2100 / len).min(300) + 1, len]), None, rng.bool())?;
    }
    check_rows(device, &awkward(&mut rng, I64, &[1, 4000]), None, false)
}

fn long_rows_of_every_type(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for dtype in supported(device, DType::ALL) {
        let shape = [rng.usize(1..3), rng.usize(4097..5000)];
        check_rows(device, &awkward(&mut rng, dtype, &shape), None, rng.bool())?;
    }
    Ok(())
}

fn tiles_in_several_blocks(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(4);
    for (shape, descending) in [([1, 24_576], false), ([2, 24_601], true)] {
        let x = awkward(&mut rng, F32, &shape);
        with_knob("sort_block_tiles", 2, || check_rows(device, &x, None, descending))?;
    }
    Ok(())
}

fn special_floats_keep_their_bits(device: &Device) -> Result<()> {
    let (nan, sign) = (f32::NAN.to_bits(), 1 << 31);
    let bits = [nan | sign | 5, 0, 1, sign, f32::INFINITY.to_bits(), nan | 7, sign | 1, 0, f32::MAX.to_bits()];
    let x = Tensor::from_slice(device, &[bits.len()], &bits.map(f32::from_bits))?;
    let expect = |(values, indices): (Tensor<f32>, Tensor<i64>), order: [i64; 9]| {
        ensure!(indices.to_vec()? == order, "got the order {:?}", indices.to_vec()?);
        ensure!(values.to_vec()?.into_iter().map(f32::to_bits).eq(order.map(|at| bits[at as usize])));
        Ok(())
    };
    let both_ways = || {
        expect(x.sort(0)?, [6, 1, 3, 7, 2, 8, 4, 0, 5])?;
        expect(x.sort_descending(0)?, [0, 5, 4, 8, 2, 1, 3, 7, 6])
    };
    both_ways().and_then(|()| by_radix(both_ways))
}

fn integers_at_their_limits(device: &Device) -> Result<()> {
    let x = Tensor::from_slice(device, &[5], &[i64::MAX, i64::MIN + 1, i64::MAX - 1, i64::MIN, i64::MAX])?;
    let both_ways = || {
        ensure!(x.sort(0)?.0.to_vec()? == [i64::MIN, i64::MIN + 1, i64::MAX - 1, i64::MAX, i64::MAX]);
        ensure!(x.sort_descending(0)?.1.to_vec()? == [0, 4, 2, 1, 3]);
        Ok(())
    };
    both_ways().and_then(|()| by_radix(both_ways))
}

fn topk_of_views(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(5);
    for (dtype, rank) in [F32, I64, Bf16].repeat(4).into_iter().zip((1..=4).cycle()) {
        let (shape, dim) = (random_shape(&mut rng, rank, 2000), rng.usize(..rank));
        let x = awkward(&mut rng, dtype, &shape);
        let k = rng.usize(1..=shape[dim]).div_ceil(rng.usize(1..9));
        check(device, (&x, &x.upload_as_view(device, &mut rng)?), Some(k), dim, rng.bool())?;
    }
    Ok(())
}

fn topk_through_groups(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(6);
    let shapes =
        [(F32, [2, 16_384], 16), (F32, [3, 1283], 1), (F16, [2, 2050], 33), (I64, [1, 5003], 7), (Bool, [2, 2048], 5)];
    let grouped = |x: &Host, k, largest| with_knob("topk_always_groups", 1, || check_rows(device, x, Some(k), largest));
    for (dtype, shape, k) in shapes {
        grouped(&awkward(&mut rng, dtype, &shape), k, rng.bool())?;
    }
    // The winners all lie in the last groups or the first.
    let rising = Host::from_fn(F32, &[1, 5003], |at| (at[1] / 3) as f64);
    [false, true].into_iter().try_for_each(|largest| grouped(&rising, 4, largest))
}

fn topk_with_more_candidates_than_a_workgroup_holds(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(7);
    check_rows(device, &awkward(&mut rng, F32, &[1, 20_001]), Some(1100), true)?;
    check_rows(device, &awkward(&mut rng, F32, &[1, 5000]), Some(3000), false)?;
    // Every element ties with the padding of the last group.
    let all_nan = Host::new(F32, &[2, 65], [f64::NAN; 130]);
    by_radix(|| check_rows(device, &all_nan, Some(4), false))
}

fn edge_shapes_and_refusals(device: &Device) -> Result<()> {
    let (empty, scalar) = (Tensor::<f32>::zeros(device, &[2, 0])?, Tensor::from_slice(device, &[], &[3i32])?);
    ensure!(empty.sort(0)?.1.shape() == [2, 0] && empty.sort(1)?.0.shape() == [2, 0]);
    ensure!(empty.topk(1, 0)?.0.shape() == [1, 0] && scalar.topk(0, 0)?.0.shape() == [0]);
    let (value, index) = scalar.sort(-1)?;
    ensure!(value.shape().is_empty() && (value.item()?, index.item()?) == (3, 0));
    expect_refusal(empty.topk_smallest(3, 0), &["topk", "`k` is 3", "2 elements"])?;
    expect_refusal(empty.sort(2), &["sort", "dim 2"])?;
    expect_refusal(scalar.expand(&[(1 << 31) + 1])?.sort(0), &["sort", "at most 2147483648"])
}
