use gpu_core::ErrorKind;
use gpu_ops::prelude::Indexing;

use super::*;

cases![bad_indices_are_skipped_and_reported, narrow_bad_indices, nothing_to_index, empty_rows, shapes_and_types];

/// A read names the op and the index, and the memory holds `want`.
fn expect_skipped(out: Tensor<f32>, op: &str, bad: i64, want: &[f32]) -> Result<()> {
    let first = out.to_vec();
    ensure!(first.as_ref().is_err_and(|error| error.kind() == ErrorKind::IndexOutOfRange), "{op} gave {first:?}");
    expect_refusal(first, &[&format!("{op}: index {bad} ")])?;
    out.raw().forget_faults();
    let got = out.to_vec()?;
    ensure!(got == want, "{op} left {got:?}, want {want:?}");
    Ok(())
}

fn bad_indices_are_skipped_and_reported(device: &Device) -> Result<()> {
    let (x, src) = (list(device, &[1.0f32, 2.0, 3.0])?, list(device, &[10.0, 20.0, 30.0, 30.0])?);
    [3, -1, 1 << 32, (1 << 32) + 1, i64::MIN].into_iter().try_for_each(|bad| {
        let index = list(device, &[0, bad, 2, 2])?;
        on_paths(&PATHS, || {
            expect_skipped(x.gather(0, &index)?, "gather", bad, &[1.0, 0.0, 3.0, 3.0])?;
            let rows = x.unsqueeze(1)?.expand(&[3, 4])?.copy()?.index_select(0, &index)?;
            expect_skipped(rows, "index_select", bad, [[1.0; 4], [0.0; 4], [3.0; 4], [3.0; 4]].as_flattened())?;
            expect_skipped(x.scatter(0, &index, &src)?, "scatter", bad, &[10.0, 2.0, 30.0])?;
            expect_skipped(x.scatter_value(0, &index, 9.0)?, "scatter_value", bad, &[9.0, 2.0, 9.0])?;
            expect_skipped(x.scatter_add(0, &index, &src)?, "scatter_add", bad, &[11.0, 2.0, 63.0])?;
            let means = x.scatter_reduce(0, &index, &src, Reduce::Mean, false)?;
            expect_skipped(means, "scatter_reduce", bad, &[10.0, 2.0, 30.0])?;
            expect_skipped(src.segment_reduce(&index, 3, Reduce::Max)?, "segment_reduce", bad, &[10.0, 0.0, 30.0])
        })
    })
}

fn narrow_bad_indices(device: &Device) -> Result<()> {
    let x = list(device, &[1.0f32, 2.0, 3.0])?;
    expect_skipped(x.gather(0, &list(device, &[-2i32, 1])?)?, "gather", -2, &[0.0, 2.0])?;
    expect_skipped(
        x.scatter_add(0, &list(device, &[u32::MAX, 0])?, &x)?,
        "scatter_add",
        u32::MAX.into(),
        &[3.0, 2.0, 3.0],
    )
}

fn nothing_to_index(device: &Device) -> Result<()> {
    let (empty, index) = (Tensor::<f32>::zeros(device, &[0])?, list(device, &[0i64])?);
    expect_skipped(empty.gather(0, &index)?, "gather", 0, &[0.0])?;
    let sums = index.segment_reduce(&index, 0, Reduce::Sum)?;
    ensure!(sums.is_empty());
    expect_refusal(sums.to_vec(), &["segment_reduce: index 0 "])
}

fn empty_rows(device: &Device) -> Result<()> {
    let (rows, index) = (Tensor::<f32>::zeros(device, &[2, 0])?, list(device, &[1i64, 2])?);
    let (picked, sums) = (rows.index_select(0, &index)?, rows.segment_reduce(&index, 2, Reduce::Sum)?);
    ensure!(picked.shape() == [2, 0] && sums.shape() == [2, 0]);
    expect_refusal(picked.to_vec(), &["index_select: index 2 "])?;
    expect_refusal(sums.to_vec(), &["segment_reduce: index 2 "])?;
    let sums = rows.segment_reduce(&index, 3, Reduce::Sum)?;
    ensure!(sums.shape() == [3, 0] && sums.to_vec()?.is_empty());
    Ok(())
}

fn shapes_and_types(device: &Device) -> Result<()> {
    let (x, index) = (Tensor::<f32>::zeros(device, &[3, 4])?, |shape: &[usize]| Tensor::<i64>::zeros(device, shape));
    expect_refusal(x.gather(0, &index(&[2, 5])?), &["gather", "[2, 5]", "`x`", "dim 1"])?;
    expect_refusal(x.gather(0, &index(&[2])?), &["gather", "ranks differ"])?;
    expect_refusal(x.gather(2, &index(&[2, 2])?), &["gather", "dim 2"])?;
    expect_refusal(x.index_select(0, &index(&[2, 2])?), &["index_select", "one dim"])?;
    expect_refusal(x.scatter_add(0, &index(&[4, 4])?, &x), &["scatter_add", "`src`", "dim 0"])?;
    expect_refusal(x.segment_reduce(&index(&[4])?, 2, Reduce::Sum), &["segment_reduce", "each row"])?;
    expect_refusal(x.segment_reduce(&index(&[3])?, 2, Reduce::Prod), &["segment_reduce", "prod"])?;
    let (expanded, truths) = (x.select(0, 0)?.expand(&[3, 4])?, x.cast::<bool>()?);
    expect_refusal(expanded.scatter_value_in_place(0, &index(&[1, 1])?, 1.0), &["scatter_value", "overlaps itself"])?;
    expect_refusal(truths.scatter_reduce(0, &index(&[1, 1])?, &truths, Reduce::Mean, true), &["bool has no mean"])?;
    let (floats, integers) = (x.into(), index(&[3, 4])?.into());
    expect_refusal(run(device, "gather", &[("x", &floats), ("index", &floats)], &[("dim", &0)]), &["`index` is f32"])?;
    let mixed = [("x", &floats), ("index", &integers), ("src", &integers)];
    expect_refusal(run(device, "scatter", &mixed, &[("dim", &0)]), &["scatter", "cast"])
}
