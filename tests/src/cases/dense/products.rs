//! What products mean, by whichever kernel the device chooses.

use gpu_core::internal::with_knob;
use gpu_core::{Precision, f16};
use gpu_ops::Matmul;

use super::{laid_out, matmul, product};
use crate::support::*;

cases![
    batches_of_views,
    stacked_and_uneven_batches,
    vectors,
    empty_sizes,
    long_sums_keep_their_accuracy,
    infinities_and_nan_stay_in_their_rows,
    gemm_scales_and_adds,
    closures_see_unrounded_sums,
    refusals;
    alone: new_sizes_and_numbers_compile_nothing, each_precision,
];

/// As the device chooses, by the portable tiles, and by those with split sums.
fn each_way(check: impl Fn() -> Result<()>) -> Result<()> {
    check()?;
    with_knob("matmul_tile", 0, || check().and_then(|()| with_knob("matmul_splits", 2, &check)))
}

fn batches_of_views(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for dtype in supported(device, FLOATS).into_iter().cycle().take(8) {
        let [m, k, n] = [(); 3].map(|()| [rng.usize(1..5), 4 * rng.usize(1..10), rng.usize(5..40)][rng.usize(..3)]);
        let rank = rng.usize(..3);
        let batch = random_shape(&mut rng, rank, 6);
        let mut operand = |matrix: [usize; 2]| {
            let own = batch[rng.usize(..=rank)..].iter().map(|&size| if rng.bool() { size } else { 1 });
            let shape: Vec<_> = own.chain(matrix).collect();
            Host::random(&mut rng, dtype, &shape)
        };
        let (a, b) = (operand([m, k]), operand([k, n]));
        let got = matmul(device, &a.upload_as_view(device, &mut rng)?, &b.upload_as_view(device, &mut rng)?)?;
        expect_close(&got, &product(&a, &b)?).with_context(|| format!("{:?} by {:?}", a.shape, b.shape))?;
    }
    Ok(())
}

fn stacked_and_uneven_batches(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(3);
    let shapes: [(&[usize], &[usize]); 4] = [
        (&[3, 12, 20], &[20, 8]),
        (&[3, 1, 12, 20], &[2, 20, 8]),
        (&[300, 2, 3], &[300, 3, 2]),
        (&[2, 1, 1, 1, 1, 2, 2, 3], &[2, 1, 3, 1]),
    ];
    for (left, right) in shapes {
        let (a, b) = (Host::random(&mut rng, F32, left), Host::random(&mut rng, F32, right));
        each_way(|| expect_close(&matmul(device, &a.upload(device)?, &b.upload(device)?)?, &product(&a, &b)?))?;
    }
    Ok(())
}

fn vectors(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(4);
    for dtype in [F32, F16] {
        let (vector, matrices) = (Host::random(&mut rng, dtype, &[50]), Host::random(&mut rng, dtype, &[2, 50, 50]));
        let shaped = |host: &Host, shape: &[usize]| Host { shape: shape.to_vec(), ..host.clone() };
        let (row, column) = (shaped(&vector, &[1, 50]), shaped(&vector, &[50, 1]));
        let (v, m) = (vector.upload(device)?, matrices.upload(device)?);
        expect_close(&matmul(device, &v, &m)?, &shaped(&product(&row, &matrices)?, &[2, 50]))?;
        expect_close(&matmul(device, &m, &v)?, &shaped(&product(&matrices, &column)?, &[2, 50]))?;
        expect_close(&matmul(device, &v, &v)?, &shaped(&product(&row, &column)?, &[]))?;
    }
    Ok(())
}

fn empty_sizes(device: &Device) -> Result<()> {
    let ones = |shape: &[usize]| Tensor::full(device, shape, 1.0f32);
    ensure!(ones(&[2, 0])?.matmul(&ones(&[0, 3])?)?.to_vec()? == [0.0; 6]);
    ensure!(ones(&[2, 0])?.gemm(&ones(&[0, 3])?, &ones(&[3])?, 2.0, 5.0)?.to_vec()? == [5.0; 6]);
    ensure!(ones(&[0, 4])?.matmul(&ones(&[4, 3])?)?.shape() == [0, 3]);
    ensure!(ones(&[0, 2, 4])?.matmul(&ones(&[4, 3])?)?.shape() == [0, 2, 3]);
    Ok(())
}

/// Equal terms round the same way each time, so one chain of these would be off by a thousandth.
fn long_sums_keep_their_accuracy(device: &Device) -> Result<()> {
    let k = 200_000;
    for [m, n] in [[8, 8], [33, 1], [1, 33]] {
        let (a, b) = (Tensor::full(device, &[m, k], 0.1f32)?, Tensor::full(device, &[k, n], 1.0f32)?);
        let want = Host::reference(F32, &[m, n], vec![k as f64 * 0.1; m * n]);
        expect_close(&Host::read(a.matmul(&b)?.raw())?, &want).with_context(|| format!("{m} by {n}"))?;
    }
    Ok(())
}

fn infinities_and_nan_stay_in_their_rows(device: &Device) -> Result<()> {
    let special = |at: &[usize]| match *at {
        [0, 0] => f64::INFINITY,
        [1, 18] => f64::NAN,
        [36, 5] => f32::MAX.into(),
        _ => 1.0,
    };
    let (a, b) = (Host::from_fn(F32, &[37, 19], special), Host::from_fn(F32, &[19, 9], |_| 0.5));
    each_way(|| expect_equal(&matmul(device, &a.upload(device)?, &b.upload(device)?)?, &product(&a, &b)?))
}

fn gemm_scales_and_adds(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(5);
    for (dtype, shape) in supported(device, FLOATS).into_iter().zip([&[12][..], &[20, 1], &[2, 20, 12], &[]]) {
        let [a, b, c] = [&[2, 20, 24], &[24, 12][..], shape].map(|shape| Host::random(&mut rng, dtype, shape));
        let sums = product(&a, &b)?;
        let want = coordinates(&sums.shape).map(|at| 0.3 * sums.at(&at) - 2.0 * c.at(&at));
        let want = Host::reference(dtype, &sums.shape, want);
        let stored_b = AnyTensor::from_raw(laid_out(device, &b, true)?.raw().transpose(0, 1)?);
        let inputs = [("a", &a.upload(device)?), ("b", &stored_b), ("c", &c.upload(device)?)];
        let gemm = || run_one(device, "gemm", &inputs, &[("alpha", &0.3), ("beta", &-2), ("trans_b", &true)]);
        each_way(|| expect_close(&gemm()?, &want))?;
    }
    let (ones, nan) = (Tensor::full(device, &[8, 8], 1.0f32)?, Tensor::full(device, &[8, 8], f32::NAN)?);
    ensure!(ones.gemm(&ones, &nan, 0.5, 0.0)?.to_vec()? == [4.0; 64]);
    ensure!(nan.gemm(&ones, &ones, 0.0, 3.0)?.to_vec()? == [3.0; 64]);
    ensure!(nan.gemm(&nan, &nan, 0.0, 0.0)?.to_vec()? == [0.0; 64]);
    ensure!(ones.slice(1, ..0)?.gemm(&ones.slice(0, ..0)?, &ones, f64::INFINITY, 3.0)?.to_vec()? == [3.0; 64]);
    Ok(())
}

fn closures_see_unrounded_sums(device: &Device) -> Result<()> {
    let large = Tensor::full(device, &[16, 16], f16::from_f32(256.0))?;
    let rows = Tensor::from_slice(device, &[16, 1], &Vec::from_iter(0..16i64))?;
    let columns = Tensor::from_slice(device, &[16], &Vec::from_iter((0..16).map(|column| column % 2 == 0)))?;
    let want: Vec<_> = (0..256).map(|at| if at % 2 == 0 { (1 << 20) + at / 16 } else { 0 }).collect();
    each_way(|| {
        ensure!(large.matmul_map(&large, (), |sum| sum / 1024.0)?.to_vec()? == [f16::from_f32(1024.0); 256]);
        let masked =
            large.matmul_map(&large, (&rows, &columns), |sum, row, keep| keep.select(sum.cast::<i64>() + row, 0))?;
        ensure!(masked.to_vec()? == want);
        Ok(())
    })
}

fn refusals(device: &Device) -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::<f32>::zeros(device, shape);
    let (a, b) = (zeros(&[2, 3])?, zeros(&[3, 4])?);
    expect_refusal(a.matmul(&a), &["matmul", "[2, 3]", "3 columns meet 2 rows"])?;
    expect_refusal(a.matmul(&zeros(&[])?), &["matmul", "at least one dim"])?;
    expect_refusal(zeros(&[2, 2, 3])?.matmul(&zeros(&[3, 3, 4])?), &["matmul", "broadcast"])?;
    expect_refusal(a.gemm(&b, &zeros(&[3])?, 1.0, 0.0), &["gemm", "broadcast"])?;
    expect_refusal(a.matmul_map(&b, &zeros(&[5, 2, 4])?, |sum, x| sum + x), &["matmul_map", "broadcast"])?;
    expect_refusal(matmul(device, &a.clone().into(), &b.cast::<f16>()?.into()), &["matmul", "cast"])?;
    expect_refusal(matmul(device, &a.cast::<i32>()?.into(), &b.cast::<i32>()?.into()), &["matmul", "i32"])
}

fn new_sizes_and_numbers_compile_nothing(device: &Device) -> Result<()> {
    let compiled_after = |size: usize, alpha: f64| -> Result<usize> {
        let [a, b, c] = [(); 3].map(|()| Tensor::from_slice(device, &[size, size], &vec![1.0f32; size * size]));
        let got = a?.gemm(&b?, &c?, alpha, 1.0)?.to_vec()?;
        ensure!(got.iter().all(|&sum| f64::from(sum) == alpha * size as f64 + 1.0));
        Ok(device.compiled_kernels())
    };
    ensure!(compiled_after(20, 2.0)? == compiled_after(28, 0.5)?);
    Ok(())
}

fn each_precision(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(6);
    let (a, b) = (Host::random(&mut rng, F32, &[64, 96]), Host::random(&mut rng, F32, &[96, 64]));
    ensure!(device.matmul_precision() == Precision::Full);
    // TF32 has the digits of f16, and so is held to its tolerance.
    for (precision, dtype) in [(Precision::Fma, F32), (Precision::Tf32, F16)] {
        device.set_matmul_precision(precision);
        let got = matmul(device, &a.upload(device)?, &b.upload(device)?)?;
        expect_close(&Host { dtype, ..got }, &Host { dtype, ..product(&a, &b)? })?;
    }
    Ok(())
}
