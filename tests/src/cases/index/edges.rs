use gpu_core::f16;
use gpu_ops::prelude::Indexing;

use super::*;

cases![
    scalars_and_empty_tensors,
    nan_and_infinity_in_extremes,
    halves_accumulate_in_f32,
    subnormals_add_up,
    a_hot_destination_stays_accurate,
    sums_of_any_length_stay_accurate,
    means_and_products_do_not_overflow_on_the_way,
    sums_do_not_overflow_on_the_way,
    rows_past_32_bits;
    alone: deterministic_mode_repeats_its_bits,
];

fn scalars_and_empty_tensors(device: &Device) -> Result<()> {
    let (scalar, zero) = (Tensor::full(device, &[], 5.0f32)?, Tensor::<i64>::zeros(device, &[])?);
    for out in [scalar.gather(0, &zero)?, scalar.index_select(-1, &zero)?, scalar.scatter(0, &zero, &scalar)?] {
        ensure!(out.rank() == 0 && out.item()? == 5.0);
    }
    let (x, none) = (Tensor::full(device, &[3, 4], 2.0f32)?, Tensor::<i64>::zeros(device, &[0])?);
    ensure!(x.index_select(1, &none)?.shape() == [3, 0]);
    ensure!(x.gather(0, &none.reshape(&[0, 4])?)?.shape() == [0, 4]);
    ensure!(x.scatter_add(0, &none.reshape(&[0, 4])?, &x)?.to_vec()? == [2.0; 12]);
    let no_rows = Tensor::<f32>::zeros(device, &[0, 4])?;
    ensure!(no_rows.segment_reduce(&none, 3, Reduce::Mean)?.to_vec()? == [0.0; 12]);
    ensure!(no_rows.segment_reduce(&none, 0, Reduce::Max)?.shape() == [0, 4]);
    Ok(())
}

fn nan_and_infinity_in_extremes(device: &Device) -> Result<()> {
    let (index, infinity) = (list(device, &[0i64, 0, 0, 1, 2])?, f32::INFINITY);
    let src = list(device, &[1.0, f32::NAN, 2.0, -infinity, infinity])?;
    let want = Host::new(F32, &[4], [f64::NAN, f64::NEG_INFINITY, f64::INFINITY, 0.0]);
    on_paths(&PATHS, || {
        let check = |reduce| expect_equal(&Host::read(src.segment_reduce(&index, 4, reduce)?.raw())?, &want);
        [Reduce::Min, Reduce::Max].into_iter().try_for_each(check)
    })
}

/// In f16, 2048 + 1 is 2048.
fn halves_accumulate_in_f32(device: &Device) -> Result<()> {
    let (x, index) = (list(device, &[f16::from_f32(2048.0)])?, Tensor::<i64>::zeros(device, &[100])?);
    let ones = Tensor::full(device, &[100], f16::ONE)?;
    on_paths(&PATHS, || {
        ensure!(x.scatter_add(0, &index, &ones)?.item()?.to_f32() == 2148.0);
        Ok(())
    })
}

fn subnormals_add_up(device: &Device) -> Result<()> {
    let tiny = if device.info().target.subnormals { f32::from_bits(3) } else { f32::MIN_POSITIVE };
    let (x, index) = (list(device, &[tiny, tiny])?, list(device, &[0i64, 0, 1])?);
    on_paths(&PATHS, || {
        ensure!(x.scatter_add(0, &index, &list(device, &[tiny, tiny, 0.0])?)?.to_vec()? == [3.0 * tiny, tiny]);
        Ok(())
    })
}

/// Added one by one in f32, these would be off by two parts in a thousand.
fn a_hot_destination_stays_accurate(device: &Device) -> Result<()> {
    let (index, src) = (Tensor::<i64>::zeros(device, &[200_000])?, Tensor::full(device, &[200_000], 0.1f32)?);
    on_paths(&[&[], &[("index_sorted", 1)]], || {
        let sums = list(device, &[0.0, 1.0])?.scatter_add(0, &index, &src)?;
        expect_close(&Host::read(sums.raw())?, &Host::reference(F32, &[2], [20_000.0, 1.0]))
    })
}

/// Added one by one, each of these sums would be off by more than the tolerance.
fn sums_of_any_length_stay_accurate(device: &Device) -> Result<()> {
    for (dtype, count, first, term) in [(F32, 8192, 0.0, 0.1), (F32, 2000, 1.0, 5e-8), (F64, 60_000, 1.0, 1e-16)] {
        if supported(device, &[dtype]).is_empty() {
            continue;
        }
        let (x, src) = (Host::new(dtype, &[1], [first]), Host::new(dtype, &[count], vec![term; count]));
        let index = AnyTensor::from(Tensor::<i64>::zeros(device, &[count])?);
        let inputs = [("x", &x.upload(device)?), ("index", &index), ("src", &src.upload(device)?)];
        let want = Host::reference(dtype, &[1], [first + src.data[0] * count as f64]);
        on_paths(&[DIRECT, STAGED, &[]], || {
            expect_close(&run_one(device, "scatter_add", &inputs, &[("dim", &0)])?, &want)
        })?;
    }
    let (index, src) = (Tensor::<i64>::zeros(device, &[8192])?, Tensor::full(device, &[8192, 1], 0.1f32)?);
    let sum = src.segment_reduce(&index, 1, Reduce::Sum)?.item()?;
    ensure!((sum / 819.2 - 1.0).abs() < 1e-5, "the sum is {sum}");
    src.select(0, 5000)?.fill(f32::INFINITY)?;
    ensure!(src.segment_reduce(&index, 1, Reduce::Sum)?.item()? == f32::INFINITY);
    Ok(())
}

fn means_and_products_do_not_overflow_on_the_way(device: &Device) -> Result<()> {
    fn means<T: gpu_core::Element>(device: &Device, src: [T; 4]) -> Result<Vec<T>> {
        Ok(list(device, &src)?.segment_reduce(&list(device, &[0i64, 1, 0, 1])?, 2, Reduce::Mean)?.to_vec()?)
    }
    ensure!(means(device, [1_700_000_000, i32::MIN, 1_700_000_000, i32::MIN + 1])? == [1_700_000_000, i32::MIN]);
    ensure!(means(device, [u32::MAX, 1, u32::MAX, 2])? == [u32::MAX, 1]);
    ensure!(means(device, [i64::MAX, i64::MIN, i64::MAX - 3, i64::MIN + 5])? == [i64::MAX - 2, i64::MIN + 2]);
    ensure!(means(device, [3e38f32, 1e-37, 3e38, 1e-37])? == [3e38, 1e-37]);
    let (index, src) = (list(device, &[0i64; 3])?, list(device, &[2f32.powi(100), 2f32.powi(100), 2f32.powi(-90)])?);
    ensure!(list(device, &[2f32.powi(-110)])?.scatter_reduce(0, &index, &src, Reduce::Prod, true)?.item()? == 1.0);
    Ok(())
}

/// In each column, all the positive values of a destination come before its negative ones.
fn sums_do_not_overflow_on_the_way(device: &Device) -> Result<()> {
    for (dtype, rows, columns) in [(F32, 40, 3), (F32, 400, 1), (F64, 9000, 1)] {
        if supported(device, &[dtype]).is_empty() {
            continue;
        }
        let (top, infinity) = (2f64.powi(if dtype == F32 { 127 } else { 1023 }), f64::INFINITY);
        // Four destinations: one whose values cancel, one that really overflows, one with an infinity, and a small one.
        let value = |row: usize| match (row % 4, row < rows / 2) {
            (0, false) => -top,
            (2, _) if row == 6 => -infinity,
            (3, _) => 1.0,
            _ => top,
        };
        let src = Host::from_fn(dtype, &[rows, columns], |at| value(at[0])).upload(device)?;
        let index = Host::from_fn(I64, &[rows, columns], |at| (at[0] % 4) as f64).upload(device)?;
        let x = Host::from_fn(dtype, &[4, columns], |at| if at[0] == 0 { 1.5 * top } else { 0.0 }).upload(device)?;
        let want = [1.5 * top, infinity, -infinity, (rows / 4) as f64];
        // Lines in workgroup memory lie along the last dim.
        let turned = [x, index, src].map(|tensor| tensor.raw().transpose(0, 1).map(AnyTensor::from_raw));
        let turned: Vec<_> = turned.into_iter().collect::<gpu_core::Result<_>>()?;
        let inputs: Vec<_> = ["x", "index", "src"].into_iter().zip(&turned).collect();
        on_paths(&PATHS, || {
            let got = run_one(device, "scatter_add", &inputs, &[("dim", &1)])?;
            expect_equal(&got, &Host::from_fn(dtype, &[columns, 4], |at| want[at[1]]))
        })?;
    }
    let (index, rows) = (list(device, &[0i64; 3])?, Tensor::new(device, &[[3e38f32, 1.0], [3e38, 1.0], [-3e38, 1.0]])?);
    ensure!(rows.segment_reduce(&index, 1, Reduce::Sum)?.to_vec()? == [3e38, 3.0]);
    Ok(())
}

/// Only a GPU with room for the tensor gets the full size. The profiles with 64-bit indices run the same kernels.
fn rows_past_32_bits(device: &Device) -> Result<()> {
    let has_room = is_fast(device) && device.info().max_allocation >= 32 << 30;
    let side = if has_room { 1 << 16 } else { 1 << 6 };
    let x = Tensor::<f16>::zeros(device, &[side + 1, side])?;
    let (last, ones) = (list(device, &[side as u32])?.expand(&[1, side])?, Tensor::full(device, &[1, side], f16::ONE)?);
    x.scatter_in_place(0, &last, &ones)?;
    // One key for each row, and then one for each element.
    for index in [last.clone(), last.copy()?] {
        with_knobs(SORTED, &|| x.scatter_add_in_place(0, &index, &ones))?;
    }
    let rows = x.index_select(0, &list(device, &[0, side as u32])?)?.cast::<f32>()?;
    ensure!(rows.to_vec()? == [vec![0.0; side], vec![3.0; side]].concat());
    Ok(())
}

fn deterministic_mode_repeats_its_bits(device: &Device) -> Result<()> {
    device.set_deterministic(true);
    let (runs, count) = if is_fast(device) { (100, 100_000) } else { (3, 2000) };
    let mut rng = Rng::with_seed(1);
    let values = Host::from_fn(F32, &[count], |_| 1.0 + (rng.f64() - 0.5) / 64.0);
    let ids = Host::from_fn(I64, &[count], |_| rng.f64().powi(4) * 50.0);
    let (src, index) = (values.upload(device)?.typed::<f32>()?, ids.upload(device)?.typed::<i64>()?);
    let (x, mut last) = (Tensor::full(device, &[50], 1.0)?, vec![1.0; 50]);
    ids.data.iter().zip(&values.data).for_each(|(&id, &value)| last[id as usize] = value as f32);
    ensure!(x.scatter(0, &index, &src)?.to_vec()? == last, "the last duplicate does not win");
    let ops: [&dyn Fn() -> gpu_core::Result<Tensor<f32>>; 4] = [
        &|| x.scatter_add(0, &index, &src),
        &|| x.scatter_reduce(0, &index, &src, Reduce::Prod, true),
        &|| x.scatter_reduce(0, &index, &src, Reduce::Mean, false),
        &|| src.segment_reduce(&index, 50, Reduce::Sum),
    ];
    for (number, op) in ops.into_iter().enumerate() {
        let first = op()?.raw().to_bytes()?;
        for _ in 1..runs {
            ensure!(op()?.raw().to_bytes()? == first, "op {number} gave other bits");
        }
    }
    Ok(())
}
