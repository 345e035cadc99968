use gpu_ops::prelude::{FloatFunctions, Logic, Reductions, Shaping, grad, map};

use super::*;

cases![rules_match_finite_differences, ops_of_rust_alone, kinks_and_tails];

pub fn samples() -> Vec<Sample> {
    let matrix = |op| sample(op).floats("x", &[3, 4]);
    vec![
        matrix("elu").set("alpha", 0.5),
        matrix("softplus"),
        matrix("erfc"),
        matrix("isfinite"),
        matrix("gelu").set("approximate", "tanh"),
        matrix("flip").set("dims", "1"),
        matrix("roll").set("shift", -5).set("dim", 1),
        matrix("tril"),
        matrix("triu").set("diagonal", 1),
        matrix("pad").set("pad", "1,-2,0,2").set("value", 3),
        matrix("masked_fill").mask("mask", &[4]).set("value", 3),
        sample("cross").floats("a", &[2, 3]).floats("b", &[3]),
    ]
}

fn rules_match_finite_differences(device: &Device) -> Result<()> {
    check_samples(device, samples())
}

fn ops_of_rust_alone(device: &Device) -> Result<()> {
    fn run<T: gpu_ops::Float>(op: usize, x: &Tensor<T>) -> gpu_ops::Result<Vec<AnyTensor>> {
        let row = x.select(0, 0)?;
        let results = match op {
            0 => vec![x.unfold(1, 2, 1)?, x.unfold(0, 2, 2)?],
            1 => vec![x.repeat(&[2, 1, 2])?],
            2 => vec![x.diag(1)?, row.diag(-1)?],
            3 => vec![row.outer(&row)?],
            _ => x.chunk(2, 1)?,
        };
        Ok(results.into_iter().map(Into::into).collect())
    }
    let x = [Host::random(&mut Rng::with_seed(1), F64, &[3, 3])];
    (0..5).try_for_each(|op| {
        let function = |x: &[AnyTensor]| match x[0].dtype() {
            F64 => run(op, &x[0].typed::<f64>()?),
            _ => run(op, &x[0].typed::<f32>()?),
        };
        check(device, &x, &function).with_context(|| format!("op {op}"))
    })
}

fn kinks_and_tails(device: &Device) -> Result<()> {
    type Function = fn(&Tensor<f32>) -> gpu_ops::Result<Tensor<f32>>;
    let x = Tensor::new(device, &[-1e30f32, 0.0, 1e30])?;
    let rows: [(Function, [f32; 3]); 5] = [
        (|x| x.softplus(), [0.0, 0.5, 1.0]),
        (|x| x.elu(0.5), [0.0, 0.5, 1.0]),
        (|x| x.gelu_tanh(), [0.0, 0.5, 1.0]),
        (|x| map(x, |x| x.powi(2) + x.powi(0)), [-2e30, 0.0, 2e30]),
        (|x| Tensor::new(&x.device(), &[true, false, true])?.where_cond(7.0, x), [0.0, 1.0, 0.0]),
    ];
    for (row, (function, want)) in rows.into_iter().enumerate() {
        let got = grad(&x, |x| function(x)?.sum(..))?.to_vec()?;
        ensure!(got == want, "row {row} gives {got:?}");
    }
    Ok(())
}
