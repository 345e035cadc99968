use gpu_core::internal::Any;
use gpu_ops::prelude::*;

use super::*;
use crate::support::{Device, Result, Tensor};

cases![
    products_match_finite_differences,
    distances_match_finite_differences,
    a_last_step_is_differentiated,
    half_types_keep_their_type
];

fn products() -> Vec<Sample> {
    let shapes: [(&[usize], &[usize]); 8] = [
        (&[7, 3], &[3, 6]),
        (&[3], &[3, 2]),
        (&[2, 2, 3], &[3]),
        (&[3], &[3]),
        (&[3], &[2, 3, 2]),
        (&[2, 1, 2, 3], &[2, 3, 2]),
        (&[2, 3], &[2, 3, 2]),
        (&[0, 3], &[3, 2]),
    ];
    let gemm = || sample("gemm").floats("a", &[3, 2]).floats("b", &[3, 4]).floats("c", &[4]).set("trans_a", true);
    let others = [
        gemm().set("alpha", 0.5).set("beta", 2),
        gemm().set("alpha", 0).set("beta", 2),
        sample("linear").floats("x", &[2, 2, 3]).floats("weight", &[4, 3]).floats("bias", &[4]),
        sample("linear").floats("x", &[3]).floats("weight", &[4, 3]),
    ];
    shapes.into_iter().map(|(a, b)| sample("matmul").floats("a", a).floats("b", b)).chain(others).collect()
}

fn distances() -> Vec<Sample> {
    let pairwise = |dims| sample("pairwise_sq_distance").floats("a", &[2, dims]).floats("b", &[4, dims]);
    vec![pairwise(3), pairwise(17), sample("knn").floats("queries", &[2, 3]).floats("points", &[5, 3]).set("k", 2)]
}

pub fn samples() -> Vec<Sample> {
    products().into_iter().chain(distances()).collect()
}

fn products_match_finite_differences(device: &Device) -> Result<()> {
    check_samples(device, products())
}

fn distances_match_finite_differences(device: &Device) -> Result<()> {
    check_samples(device, distances())
}

fn a_last_step_is_differentiated(device: &Device) -> Result<()> {
    fn layer<T: Float>(x: &[AnyTensor], step: fn(Any, Any) -> Any) -> gpu_ops::Result<AnyTensor> {
        let closure = |sum: Value<T>, bias: Value<T>| step(sum.erase(), bias.erase()).assume::<T>();
        Ok(x[0].typed::<T>()?.matmul_map(x[1].typed()?, &x[2].typed::<T>()?, closure)?.into())
    }
    let rng = &mut Rng::with_seed(1);
    let inputs = [&[2, 3][..], &[3, 4], &[4]].map(|shape| Host::random(rng, F64, shape));
    // The first one's derivative needs only its result, and the second one's the sums.
    let steps: [fn(Any, Any) -> Any; 2] = [|sum, bias| (sum + bias).tanh(), |sum, bias| sum.sin() * bias];
    steps.into_iter().try_for_each(|step| {
        check(device, &inputs, &|x| {
            Ok(vec![if x[0].dtype() == F64 { layer::<f64>(x, step)? } else { layer::<f32>(x, step)? }])
        })
    })
}

fn half_types_keep_their_type(device: &Device) -> Result<()> {
    let half = |values: &[[f32; 2]]| Tensor::new(device, values)?.cast::<gpu_ops::bf16>();
    let (x, weight, bias) =
        (half(&[[1.0, 2.0], [3.0, 4.0]])?, half(&[[5.0, 6.0]])?, half(&[[7.0, 0.0]])?.select(1, 0)?);
    let (y, pullback) = vjp((&x, &weight, &bias), |(x, weight, bias)| x.linear(weight, Some(bias)))?;
    let (by_x, by_weight, by_bias) = pullback.apply(Tensor::<gpu_ops::bf16>::ones(device, y.shape())?)?;
    let got = [y, by_x, by_weight, by_bias].map(|tensor| tensor.cast::<f32>()?.to_vec());
    let got = got.into_iter().collect::<Result<Vec<_>, _>>()?;
    ensure!(got == [&[24.0, 46.0][..], &[5.0, 6.0, 5.0, 6.0], &[4.0, 6.0], &[2.0]], "got {got:?}");
    Ok(())
}
