use gpu_core::internal::map_one;
use gpu_core::{f16, map, map_into};

use crate::support::*;

cases![
    broadcasts_over_views, every_length_and_offset, turns_transposed_inputs, mixes_types_and_gives_several_outputs, halves_round_once,
    works_in_place, reads_overlapping_inputs_first, refuses_bad_shapes, operators_broadcast,
    repeated_ops_follow_their_operands;
    alone: captured_numbers_compile_one_kernel
];

fn broadcasts_over_views(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for (rank, dtype) in (0..=8).zip(supported(device, NUMBERS).into_iter().cycle()) {
        let shape = random_shape(&mut rng, rank, 6000);
        let smaller: Vec<_> =
            shape[rng.usize(..=rank)..].iter().map(|&size| if rng.bool() { size } else { 1 }).collect();
        let (a, b) = (Host::random(&mut rng, dtype, &shape), Host::random(&mut rng, dtype, &smaller));
        let inputs = (a.upload_as_view(device, &mut rng)?, b.upload_as_view(device, &mut rng)?);
        let got = map_one(&[inputs.0.raw(), inputs.1.raw()], dtype, |x| x[0] * 2 + x[1])?;
        let want = Host::reference(dtype, &shape, coordinates(&shape).map(|at| a.at(&at) * 2.0 + b.at(&at)));
        expect_close(&Host::read(&got)?, &want).with_context(|| format!("{shape:?} with {smaller:?}"))?;
    }
    Ok(())
}

/// Vectors, their tails and misaligned starts, leaving the neighbours as they were.
fn every_length_and_offset(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for dtype in [F32, F16, Bool] {
        let (source, before) = (Host::random(&mut rng, dtype, &[4200]), Host::random(&mut rng, dtype, &[4200]));
        for (start, len) in [(0, 0), (0, 1), (0, 15), (0, 1024), (0, 4099), (1, 2), (1, 2050), (16, 1031)] {
            let (from, to) = (source.upload(device)?, before.upload(device)?);
            to.raw().slice(0, start, start + len, 1)?.copy_from(&from.raw().slice(0, start, start + len, 1)?)?;
            let pick = |at: &[usize]| if (start..start + len).contains(&at[0]) { source.at(at) } else { before.at(at) };
            expect_equal(&Host::read(to.raw())?, &Host::from_fn(dtype, &[4200], pick))?;
        }
    }
    Ok(())
}

fn turns_transposed_inputs(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(4);
    let shapes = [[1, 131, 70], [3, 17, 33], [2, 64, 64], [1, 65, 16]];
    for (dtype, [batches, rows, columns]) in supported(device, &[F32, F16, I64, F64]).into_iter().zip(shapes) {
        let (a, b) =
            (Host::random(&mut rng, dtype, &[columns, batches, rows]), Host::random(&mut rng, dtype, &[rows, columns]));
        let turned = a.upload(device)?.raw().permute(&[1, 2, 0])?;
        let got = map_one(&[&turned, b.upload(device)?.raw()], dtype, |x| x[0] - x[1])?;
        let want = Host::from_fn(dtype, &[batches, rows, columns], |at| a.at(&[at[2], at[0], at[1]]) - b.at(at));
        expect_equal(&Host::read(&got)?, &want)?;
    }
    Ok(())
}

fn mixes_types_and_gives_several_outputs(device: &Device) -> Result<()> {
    let x = Tensor::from_slice(device, &[5], &[1.5f32, -2.5, 0.0, 7.0, -0.25])?;
    let n = Tensor::from_slice(device, &[5], &[1i64 << 60, 2, 3, -4, 5])?;
    let (negative, sum) = map((&x, &n), |x, n| (x.lt(0.0), n + x.cast::<i64>()))?;
    ensure!(negative.to_vec()? == [false, true, false, false, true]);
    ensure!(sum.to_vec()? == [(1 << 60) + 1, 0, 3, 3, 5]);
    Ok(())
}

fn halves_round_once(device: &Device) -> Result<()> {
    let x = Tensor::full(device, &[3], f16::from_f32(2048.0))?;
    ensure!(map(&x, |x| x + 1.0 + 1.0)?.to_vec()? == [f16::from_f32(2050.0); 3]);
    Ok(())
}

fn works_in_place(device: &Device) -> Result<()> {
    let a = Tensor::from_slice(device, &[2, 3], &[1, 2, 3, 4, 5, 6])?;
    let b = Tensor::from_slice(device, &[2, 3], &[10, 20, 30, 40, 50, 60])?;
    map_into((&a, &b), (&a, &b), |a, b| (b, a + 1))?;
    ensure!(a.to_vec()? == [10, 20, 30, 40, 50, 60] && b.to_vec()? == [2, 3, 4, 5, 6, 7]);
    let (first, last) = (b.select(1, 0)?, b.select(1, 2)?);
    map_into((&first, &last), (&first, &last), |first, last| (last, first))?;
    ensure!(b.to_vec()? == [4, 3, 2, 7, 6, 5]);
    Ok(())
}

fn reads_overlapping_inputs_first(device: &Device) -> Result<()> {
    let values: Vec<i32> = (0..10_000).collect();
    let x = Tensor::from_slice(device, &[10_000], &values)?;
    x.slice(0, 1..)?.copy_from(&x.slice(0, ..9999)?)?;
    ensure!(x.to_vec()?[1..] == values[..9999]);
    let square = Tensor::from_slice(device, &[100, 100], &values)?;
    square.copy_from(&square.transpose(0, 1)?)?;
    ensure!(square.to_vec()?.iter().zip(0..).all(|(&value, i)| value == i % 100 * 100 + i / 100));
    Ok(())
}

fn refuses_bad_shapes(device: &Device) -> Result<()> {
    let (a, b) = (Tensor::<f32>::zeros(device, &[2, 3])?, Tensor::<f32>::zeros(device, &[4])?);
    expect_refusal(map((&a, &b), |a, b| a + b), &["map", "[2, 3]", "[4]"])?;
    expect_refusal(&a + &b, &["add", "broadcast"])?;
    expect_refusal(b.copy_from(&a), &["copy_from", "broadcast"])?;
    expect_refusal(b.expand(&[2, 4])?.fill(1.0), &["fill", "overlaps itself"])?;
    expect_refusal(map_into((&a, &a), &a, |a| (a, a)), &["same tensor"])
}

fn operators_broadcast(device: &Device) -> Result<()> {
    let column = Tensor::from_slice(device, &[2, 1], &[7, -7])?;
    let row = Tensor::from_slice(device, &[3], &[2i32, 0, -1])?;
    ensure!((&column / &row)?.to_vec()? == [3, 0, -7, -3, 0, 7]);
    ensure!((&(&column - &row)? * 2)?.to_vec()? == [10, 14, 16, -18, -14, -12]);
    ensure!(((&column - &row) - &row)?.to_vec()? == [3, 7, 9, -11, -7, -5]);
    ensure!((&row - (&column - &row))?.to_vec()? == [-3, -7, -9, 11, 7, 5]);
    ensure!((10 - &row)?.to_vec()? == [8, 10, 11]);
    expect_refusal(&row - row.t(), &["transpose"])?;
    expect_refusal(row.t() - &row, &["transpose"])?;
    ensure!((-row)?.to_vec()? == [-2, 0, 1]);
    Ok(())
}

/// Each call differs from an earlier one in one thing, and in the second round each repeats a launch on new tensors.
fn repeated_ops_follow_their_operands(device: &Device) -> Result<()> {
    for round in [0, 100] {
        let x = Tensor::from_slice(device, &[8], &[1, 2, 3, 4, 5, 6, 7, 8].map(|x: i32| x + round))?;
        let y = Tensor::from_slice(device, &[8], &[80, 70, 60, 50, 40, 30, 20, 10].map(|y: i32| y + round))?;
        let (front, back) = (x.slice(0, 0..4)?, x.slice(0, 4..8)?);
        ensure!((&x - x.clone())?.to_vec()? == [0; 8]);
        ensure!((&y - &x)?.to_vec()? == [79, 68, 57, 46, 35, 24, 13, 2]);
        ensure!((&front - &back)?.to_vec()? == [-4; 4] && (&back - &front)?.to_vec()? == [4; 4]);
        ensure!((&y.slice(0, 4..8)? - &front)?.to_vec()? == [39, 28, 17, 6]);
        ensure!((&back - &x.slice(0, 0..1)?.expand(&[4])?)?.to_vec()? == [4, 5, 6, 7]);
        ensure!((&back.reshape(&[2, 2])? - &front.reshape(&[2, 2])?)?.shape() == [2, 2]);
        ensure!((&front - round)?.to_vec()? == [1, 2, 3, 4] && (round - &front)?.to_vec()? == [-1, -2, -3, -4]);
        expect_refusal(&x - &front, &["broadcast"])?;
    }
    Ok(())
}

fn captured_numbers_compile_one_kernel(device: &Device) -> Result<()> {
    let x = Tensor::from_slice(device, &[2], &[1.0f32, 2.0])?;
    let scaled = (0..1000u16).map(|factor| map(&x, |x| x * f32::from(factor))).collect::<Result<Vec<_>, _>>()?;
    for (factor, result) in (0..1000u16).map(f32::from).zip(scaled) {
        ensure!(result.to_vec()? == [factor, 2.0 * factor]);
    }
    ensure!(device.compiled_kernels() == 1, "{} kernels", device.compiled_kernels());
    Ok(())
}
