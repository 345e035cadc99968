//! Reductions, softmax and scans.

use gpu_core::internal::with_knob;
use gpu_ops::prelude::{Reductions, Scans, Softmax, lazy_map};
use gpu_ops::{grad, vjp};

use super::*;

cases![
    rules_match_finite_differences,
    closures_in_front_of_reductions,
    equal_elements_share_and_kinks_give_zero,
    large_values_keep_their_digits,
    halves_find_their_extremes,
    long_lines,
    empty_tensors_and_scalars,
];

pub fn samples() -> Vec<Sample> {
    let of_rows = |op| sample(op).floats("x", &[3, 4]).set("dim", 1);
    let with_zeros = || Host::new(F64, &[3, 4], [2.0, 0.0, 3.0, 0.5, 0.0, 1.5, 0.0, -2.0, 0.0, 0.0, 0.0, 4.0]);
    let each = ["sum", "mean", "min", "max", "logsumexp", "var", "std", "norm", "argmin", "argmax"];
    let along = ["softmax", "log_softmax", "cumsum", "cumprod"];
    let others = [
        of_rows("norm").set("p", 1),
        of_rows("norm").set("p", "inf").set("keepdim", true),
        of_rows("cumsum").set("exclusive", true),
        sample("prod").floats("x", &[2, 3, 2]).set("dim", "2,0"),
        sample("prod").with("x", with_zeros()).set("dim", 1),
        sample("cumprod").with("x", with_zeros()).set("dim", 1),
    ];
    each.into_iter().chain(along).map(of_rows).chain(others).collect()
}

fn rules_match_finite_differences(device: &Device) -> Result<()> {
    check_samples(device, samples())
}

/// One input has every element, one broadcasts, and one only chooses.
fn closures_in_front_of_reductions(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let inputs = [&[3, 4][..], &[4], &[3, 1]].map(|shape| Host::random(&mut rng, F64, shape));
    fn reductions<T: gpu_core::Float>(inputs: &[AnyTensor]) -> gpu_ops::Result<Vec<AnyTensor>> {
        let [a, b, c] = [0, 1, 2].map(|input| inputs[input].typed::<T>());
        let lazy = lazy_map((&a?, &b?, &c?), |a, b, c| c.gt(0.0).select(a * b, a + b * 0.5))?;
        Ok([lazy.sum(1)?, lazy.var(1, 1.0)?, lazy.max(1)?, lazy.prod(1)?].map(Into::into).into())
    }
    check(device, &inputs, &|inputs| {
        if inputs[0].dtype() == F64 { reductions::<f64>(inputs) } else { reductions::<f32>(inputs) }
    })
}

/// The gradient of the sum of a function's results.
fn slopes<T: gpu_core::Float>(
    x: &Tensor<T>,
    function: impl Fn(&Tensor<T>) -> gpu_ops::Result<Tensor<T>>,
) -> Result<Host> {
    Host::read(grad(x, |x| function(x)?.sum(..))?.raw())
}

fn equal_elements_share_and_kinks_give_zero(device: &Device) -> Result<()> {
    let x = Tensor::new(device, &[[3.0f32, -3.0, 3.0, 0.0], [0.0; 4]])?;
    let want = |first: [f64; 4], second: f64| Host::reference(F32, &[2, 4], [first, [second; 4]].concat());
    let (third, unit) = (1.0 / 3.0, 3f64.sqrt().recip());
    expect_equal(&slopes(&x, |x| x.max(1))?, &want([0.5, 0.0, 0.5, 0.0], 0.25))?;
    expect_close(&slopes(&x, |x| x.norm(1))?, &want([unit, -unit, unit, 0.0], 0.0))?;
    expect_equal(&slopes(&x, |x| x.norm_p(1, 1.0))?, &want([1.0, -1.0, 1.0, 0.0], 0.0))?;
    expect_close(&slopes(&x, |x| x.norm_p(1, f64::INFINITY))?, &want([third, -third, third, 0.0], 0.0))?;
    ensure!(slopes(&x, |x| x.std(1, 1.0))?.data[4..] == [0.0; 4]);
    Ok(())
}

fn large_values_keep_their_digits(device: &Device) -> Result<()> {
    let x = Tensor::new(device, &[[-1e9f32; 4], [1e7, 1e7 + 1.0, 1e7, 1e7]])?;
    let rows = |first: f64, second: [f64; 4]| Host::reference(F32, &[2, 4], [[first; 4], second].concat());
    let e = 1f64.exp();
    expect_close(&slopes(&x, |x| x.logsumexp(1))?, &rows(0.25, [1.0, e, 1.0, 1.0].map(|power| power / (3.0 + e))))?;
    expect_close(&slopes(&x, |x| x.var(1, 0.0))?, &rows(0.0, [-0.125, 0.375, -0.125, -0.125]))
}

/// The closure's greatest result is no f16.
fn halves_find_their_extremes(device: &Device) -> Result<()> {
    let x = Tensor::new(device, &[1.0f32, 3.0])?.cast::<gpu_core::f16>()?;
    expect_close(&slopes(&x, |x| lazy_map(x, |x| x * 0.1)?.max(..))?, &Host::reference(F16, &[2], [0.0, 0.1]))
}

/// They take several steps, so softmax cannot keep them in registers.
fn long_lines(device: &Device) -> Result<()> {
    let (count, mut rng) = (5000, Rng::with_seed(2));
    let (host, weights) =
        (Host::from_fn(F32, &[count], |_| 1.0 + (rng.f64() - 0.5) / 64.0), Host::random(&mut rng, F32, &[count]));
    let (x, seed) = (host.upload(device)?.typed::<f32>()?, weights.upload(device)?.typed::<f32>()?);
    let pulled = |function: &dyn Fn(&Tensor<f32>) -> gpu_ops::Result<Tensor<f32>>| {
        Host::read(with_knob("lines_elements", 1, || vjp(&x, function)?.1.apply(&seed))?.raw())
    };
    let (total, weight): (f64, f64) = (host.data.iter().map(|x| x.exp()).sum(), weights.data.iter().sum());
    let want = host.data.iter().zip(&weights.data).map(|(x, own)| own - x.exp() / total * weight);
    expect_close(&pulled(&|x| x.log_softmax(0))?, &Host::reference(F32, &[count], want))?;
    let (mut product, mut later) = (host.data.iter().product::<f64>(), 0.0);
    let mut want = host.clone();
    for at in (0..count).rev() {
        later += weights.data[at] * product;
        (want.data[at], product) = (later / host.data[at], product / host.data[at]);
    }
    expect_close(&pulled(&|x| x.cumprod(0))?, &want)
}

fn empty_tensors_and_scalars(device: &Device) -> Result<()> {
    type Function = fn(&Tensor<f32>) -> gpu_ops::Result<Tensor<f32>>;
    let functions: [(Function, f64); 6] = [
        (|x| x.mean(0), 1.0),
        (|x| x.prod(0), 1.0),
        (|x| x.norm(0), -1.0),
        (|x| x.softmax(0), 0.0),
        (|x| x.cumsum_exclusive(0), 0.0),
        (|x| x.cumprod(0), 1.0),
    ];
    let (none, scalar) = (Tensor::zeros(device, &[0, 3])?, Tensor::full(device, &[], -2.0)?);
    functions.into_iter().try_for_each(|(function, slope)| {
        expect_equal(&slopes(&none, function)?, &Host::new(F32, &[0, 3], []))?;
        expect_equal(&slopes(&scalar, function)?, &Host::new(F32, &[], [slope]))
    })
}
