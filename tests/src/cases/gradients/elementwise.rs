use gpu_core::internal::RawTensor;
use gpu_ops::prelude::*;

use super::*;
use crate::support::{Device, Result, Tensor};

cases![
    functions_match_finite_differences,
    arithmetic_matches_finite_differences,
    views_match_finite_differences,
    kinks_and_ties_are_pytorchs
];

const SHAPE: &[usize] = &[2, 3];

fn functions() -> Vec<Sample> {
    let anywhere = "exp exp2 expm1 sin cos atan sinh cosh tanh erf sigmoid gelu silu cbrt";
    let inside = "reciprocal sqrt rsqrt log log2 log10 log1p tan asin acos";
    let anywhere = anywhere.split(' ').map(|op| sample(op).floats("x", SHAPE));
    anywhere.chain(inside.split(' ').map(|op| sample(op).fractions("x", SHAPE))).collect()
}

fn arithmetic() -> Vec<Sample> {
    let x = |op| sample(op).floats("x", SHAPE);
    let pair = |op| sample(op).floats("a", SHAPE).fractions("b", &[3]);
    let unary = "abs sign floor ceil round trunc square relu neg fract normalize_sign isnan copy";
    let binary = "add sub mul div minimum maximum remainder atan2 hypot pct_change eq ne lt le gt ge";
    let others = [
        sample("pow").fractions("a", SHAPE).floats("b", &[2, 1]),
        sample("pow").floats("a", SHAPE).set("b", 3),
        sample("relu_backward").floats("grad", SHAPE).floats("x", SHAPE),
        sample("sigmoid_backward").floats("grad", SHAPE).fractions("y", SHAPE),
        sample("tanh_backward").floats("grad", SHAPE).fractions("y", SHAPE),
        x("scale_offset").set("scale", 1.5).set("offset", -1),
        x("step").set("edge", 0.5),
        x("clamp").set("min", -1).set("max", 0.5),
        x("leaky_relu").set("slope", 0.2),
        x("smoothstep").set("edge0", -1.5).set("edge1", 1),
        x("cast").set("dtype", "i32"),
        x("transpose").set("dim0", 0).set("dim1", 1),
        sample("permute").floats("x", &[2, 3, 4]).set("dims", "2,0,1"),
        sample("concat").floats("a", SHAPE).floats("b", &[2, 1]).set("dim", 1),
        pair("lerp").set("t", 0.7),
        pair("ema").set("alpha", 0.1),
        pair("where").mask("cond", SHAPE),
    ];
    unary.split(' ').map(x).chain(binary.split(' ').map(pair)).chain(others).collect()
}

pub fn samples() -> Vec<Sample> {
    functions().into_iter().chain(arithmetic()).collect()
}

fn functions_match_finite_differences(device: &Device) -> Result<()> {
    check_samples(device, functions())
}

fn arithmetic_matches_finite_differences(device: &Device) -> Result<()> {
    check_samples(device, arithmetic())
}

fn views_match_finite_differences(device: &Device) -> Result<()> {
    let views: [fn(&RawTensor) -> gpu_ops::Result<RawTensor>; 5] = [
        |x| x.transpose(0, 2)?.reshape(&[6, 4]),
        |x| x.slice(2, 1, 4, 2)?.select(0, 1),
        |x| x.slice(1, 1, 1, 1),
        |x| x.slice(1, 2, 3, 1)?.expand(&[3, 2, 5, 4])?.unsqueeze(1)?.squeeze(1),
        |x| RawTensor::stack(&[x, x], 1),
    ];
    let input = [Host::random(&mut Rng::with_seed(1), F64, &[2, 3, 4])];
    views.iter().try_for_each(|view| check(device, &input, &|x| Ok(vec![AnyTensor::from_raw(view(x[0].raw())?)])))
}

fn kinks_and_ties_are_pytorchs(device: &Device) -> Result<()> {
    type Formula = fn(Value<f32>) -> Value<f32>;
    let x = Tensor::new(device, &[-1.0f32, 0.0, 1.0])?;
    let cases: [(Formula, [f32; 3]); 10] = [
        (Value::relu, [0.0, 0.0, 1.0]),
        (Value::abs, [-1.0, 0.0, 1.0]),
        (|x| x.maximum(0.0), [0.0, 0.5, 1.0]),
        (|x| x.minimum(x * x), [1.0, 0.5, 1.5]),
        (|x| x.clamp(0.0, 0.5), [0.0, 1.0, 0.0]),
        (|x| x.pow(2.0) + x.pow(0.0), [-2.0, 0.0, 2.0]),
        // What was not chosen has an infinite slope, or none.
        (|x| x.gt(0.0).select(x.sqrt(), x), [1.0, 1.0, 0.5]),
        (|x| x.relu().sqrt(), [0.0, 0.0, 0.5]),
        (|x| (x * 3.0).cast::<gpu_ops::bf16>().cast(), [3.0; 3]),
        (|x| x + (x.sign() - x).detach(), [1.0; 3]),
    ];
    for (position, (formula, want)) in cases.into_iter().enumerate() {
        let got = vjp(&x, |x| map(x, formula))?.1.apply(Tensor::<f32>::ones(device, &[3])?)?.to_vec()?;
        ensure!(got == want, "formula {position} has the slopes {got:?}, and must have {want:?}");
    }
    Ok(())
}
