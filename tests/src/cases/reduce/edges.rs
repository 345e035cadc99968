use gpu_ops::prelude::{BoolReductions, Keep, Over, Reductions};

use super::check;
use crate::support::*;

cases![
    infinities_and_nan,
    the_first_among_equals_wins,
    long_sums_keep_their_digits,
    variance_far_from_zero,
    integers_total_in_i64,
    norms_of_other_orders,
    truth_values_have_extremes,
    empty_tensors,
    keeps_and_counts_dims,
    refuses_what_has_no_meaning,
];

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

fn infinities_and_nan(device: &Device) -> Result<()> {
    let rows = [[1.0, NAN, 3.0, NAN], [-INF; 4], [INF; 4], [2.0, INF, -INF, INF], [-INF, 0.0, -INF, 1.0], [NAN; 4]];
    let x = Host::new(F32, &[6, 4], rows.concat());
    for op in ["sum", "min", "max", "argmin", "argmax", "logsumexp", "var", "norm", "prod"] {
        check(device, op, (&x, &x.upload(device)?), &[1])?;
    }
    let large = Host::new(F32, &[2, 4], [[1000.0; 4], [-1000.0; 4]].concat());
    let got = run_one(device, "logsumexp", &[("x", &large.upload(device)?)], &[("dim", &1)])?;
    expect_close(&got, &Host::reference(F32, &[2], [1000.0 + 4f64.ln(), 4f64.ln() - 1000.0]))
}

/// Across lanes, subgroups and workgroups, and where memory's order is not the tensor's.
fn the_first_among_equals_wins(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(5);
    for winner in [7.0, NAN] {
        let x = Host::new(F32, &[280, 250], (0..70_000).map(|_| if rng.u32(..3000) == 0 { winner } else { 1.0 }));
        let tensor = x.upload(device)?;
        check(device, "argmax", (&x, &tensor), &[0, 1])?;
        let transposed = AnyTensor::from_raw(tensor.raw().transpose(0, 1)?);
        check(device, "argmax", (&Host::read(transposed.raw())?, &transposed), &[0, 1])?;
    }
    Ok(())
}

fn long_sums_keep_their_digits(device: &Device) -> Result<()> {
    for (dtype, value, count) in [(F32, 0.1, 3_000_000), (F16, 1.0, 5000), (Bf16, 1.0, 4096)] {
        let one = Host::new(dtype, &[1], [value]);
        let x = AnyTensor::from_raw(one.upload(device)?.raw().expand(&[count])?);
        let want = Host::reference(dtype, &[], [one.data[0] * count as f64]);
        expect_close(&run_one(device, "sum", &[("x", &x)], &[])?, &want)?;
    }
    Ok(())
}

fn variance_far_from_zero(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(6);
    let x = Host::new(F32, &[3, 1000], (0..3000).map(|_| 1e6 + rng.f64()));
    check(device, "var", (&x, &x.upload(device)?), &[1])?;
    let pair = Tensor::from_slice(device, &[2], &[1.0f32, 3.0])?;
    for (correction, want) in [(0.0, 1.0), (1.5, 4.0), (5.0, INF)] {
        expect_close(&Host::read(pair.var(.., correction)?.raw())?, &Host::reference(F32, &[], [want]))?;
    }
    Ok(())
}

fn integers_total_in_i64(device: &Device) -> Result<()> {
    let large = Tensor::from_slice(device, &[3], &[(1i64 << 62) + 1, (1 << 62) + 2, 1 << 62])?;
    ensure!(large.sum(..)?.item()? == (3i64 << 62) + 3);
    ensure!((large.max(..)?.item()?, large.argmin(..)?.item()?) == ((1 << 62) + 2, 2));
    let unsigned = Tensor::from_slice(device, &[3], &[u32::MAX, u32::MAX - 1, 1 << 31 | 1])?;
    ensure!(unsigned.sum(..)?.item()? == 5 * (1 << 31) - 2 && unsigned.min(..)?.item()? == 1 << 31 | 1);
    let signed = Tensor::new(device, &[2_000_000_000, 2_000_000_000])?;
    ensure!((signed.sum(..)?.item()?, signed.prod(..)?.item()?) == (4_000_000_000, 4_000_000_000_000_000_000));
    let truths = Tensor::new(device, &[true, false, true])?;
    ensure!((truths.sum(..)?.item()?, truths.prod(..)?.item()?) == (2, 0));
    ensure!(Tensor::<bool>::zeros(device, &[0])?.sum(..)?.item()? == 0);
    fn of_floats<T: gpu_core::Float>(x: &Tensor<T>) -> Result<f64> {
        Ok((x / x.sum(..)?)?.sum(..)?.item()?.to_f64())
    }
    fn of_numbers<T: gpu_core::Number>(x: &Tensor<T>) -> Result<String> {
        Ok(x.sum(..)?.item()?.to_string())
    }
    let inferred: f32 = Tensor::new(device, &[1.0, 3.0])?.sum(..)?.item()?;
    ensure!(of_floats(&Tensor::new(device, &[inferred])?)? == 1.0 && of_numbers(&signed)? == "4000000000");
    Ok(())
}

fn norms_of_other_orders(device: &Device) -> Result<()> {
    let x = Tensor::new(device, &[[3.0, -4.0], [0.0, 0.0], [f32::NAN, 1.0]])?;
    for (p, first) in [(1.0, 7.0), (2.0, 5.0), (INF, 4.0)] {
        let got = run_one(device, "norm", &[("x", &x.clone().into())], &[("dim", &1), ("p", &p)])?;
        expect_close(&got, &Host::reference(F32, &[3], [first, 0.0, NAN]))?;
    }
    expect_refusal(x.norm_p(.., 3.0), &["norm", "1, 2 or inf"])
}

fn truth_values_have_extremes(device: &Device) -> Result<()> {
    let x = Host::new(Bool, &[4, 2], [0.0, 0.0, 0.0, 1.0, 1.0, 0.0, 1.0, 1.0]);
    let none = Host::new(Bool, &[0], []).upload(device)?;
    ["min", "max", "argmin", "argmax"].into_iter().try_for_each(|op| {
        check(device, op, (&x, &x.upload(device)?), &[1])?;
        expect_refusal(run(device, op, &[("x", &none)], &[]), &[op, "empty"])
    })
}

fn empty_tensors(device: &Device) -> Result<()> {
    let x = Host::new(F32, &[0, 3], []);
    let tensor = x.upload(device)?;
    for op in ["sum", "mean", "prod", "var", "logsumexp", "norm"] {
        check(device, op, (&x, &tensor), &[0])?;
    }
    for op in ["min", "max", "argmin", "argmax"] {
        check(device, op, (&x, &tensor), &[1])?;
        expect_refusal(run(device, op, &[("x", &tensor)], &[]), &[op, "empty"])?;
    }
    let none = Tensor::<bool>::from_slice(device, &[0], &[])?;
    ensure!(none.all(..)?.item()? && !none.any(..)?.item()?);
    Ok(())
}

fn keeps_and_counts_dims(device: &Device) -> Result<()> {
    let x = Tensor::from_slice(device, &[2, 1, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
    let kept = x.sum(Over::from([-1, 0]).keepdim(true))?;
    ensure!(kept.shape() == [1, 1, 1] && kept.item()? == 10.0);
    ensure!(x.sum([])?.to_vec()? == x.to_vec()? && x.sum(1)?.shape() == [2, 2]);
    ensure!(x.sum(Keep(x.rank() - 1))?.shape() == [2, 1, 1] && x.sum(0usize)?.to_vec()? == [4.0, 6.0]);
    ensure!(x.sum(..)?.sum(-1)?.item()? == 10.0);
    let by_name = run_one(device, "sum", &[("x", &x.into())], &[("dim", &-3), ("keepdim", &true)])?;
    expect_equal(&by_name, &Host::new(F32, &[1, 1, 2], [4.0, 6.0]))
}

fn refuses_what_has_no_meaning(device: &Device) -> Result<()> {
    let x = Tensor::from_slice(device, &[1, 2], &[1.0f32, 2.0])?;
    expect_refusal(x.sum(2), &["sum", "dim 2"])?;
    expect_refusal(x.mean([1, -1]), &["mean", "twice"])?;
    expect_refusal(x.var(.., NAN), &["var", "correction"])?;
    let integers = Host::new(I32, &[1], [1.0]).upload(device)?;
    expect_refusal(run(device, "mean", &[("x", &integers)], &[]), &["mean", "i32", "cast"])?;
    expect_refusal(run(device, "any", &[("x", &integers)], &[]), &["any", "bool"])?;
    expect_refusal(run(device, "sum", &[("x", &integers)], &[("dim", &"")]), &["sum", "dim"])
}
