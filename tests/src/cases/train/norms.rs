use gpu_ops::prelude::{Norms, Parameters, Reductions};
use gpu_ops::{RunningStatistics, grad, recompute};

use super::{both_ways, expect_all_close};
use crate::support::*;

cases![
    every_type_over_views,
    short_and_long_lines,
    without_a_weight_or_a_bias,
    huge_tiny_flat_and_far_from_zero,
    running_statistics,
    refusals
];

const NORMS: [&str; 3] = ["layer_norm", "rms_norm", "batch_norm"];

#[derive(Clone, Copy)]
struct Norm<'a> {
    op: &'a str,
    eps: f64,
    /// Whether it has a weight, and a bias.
    affine: [bool; 2],
}

impl<'a> Norm<'a> {
    fn new(op: &'a str) -> Self {
        Self { op, eps: 1e-5, affine: [true, op != "rms_norm"] }
    }

    /// The places in `x.data` of each line.
    fn lines(self, x: &Host) -> Vec<Vec<usize>> {
        let (count, width) = (x.data.len(), x.shape[x.shape.len() - 1]);
        if self.op == "batch_norm" {
            return (0..width).map(|column| (column..count).step_by(width).collect()).collect();
        }
        (0..count).step_by(width.max(1)).map(|start| (start..start + width).collect()).collect()
    }

    fn check(self, device: &Device, x: &Host, upload: impl FnMut(&Host) -> Result<AnyTensor>) -> Result<()> {
        let (mut rng, width) = (Rng::with_seed(9), x.shape[x.shape.len() - 1]);
        let [weight, bias, grad] =
            [&[width][..], &[width], &x.shape].map(|shape| Host::random(&mut rng, x.dtype, shape));
        let weight_at = |at: usize| if self.affine[0] { weight.data[at % width] } else { 1.0 };
        let zeros = |like: &Host| Host::reference(x.dtype, &like.shape, vec![0.0; like.data.len()]);
        let [mut out, mut by_x, mut by_weight, mut by_bias] = [x, x, &weight, &bias].map(zeros);
        for line in self.lines(x) {
            let mean = |term: &dyn Fn(usize) -> f64| line.iter().map(|&at| term(at)).sum::<f64>() / line.len() as f64;
            let centered = |term: &dyn Fn(usize) -> f64| if self.op == "rms_norm" { 0.0 } else { mean(term) };
            let rough = centered(&|at| x.data[at]);
            let rest = centered(&|at| x.data[at] - rough);
            let slope = (mean(&|at| (x.data[at] - rough - rest).powi(2)) + self.eps).sqrt().recip();
            let (standard, pull) =
                (|at: usize| (x.data[at] - rough - rest) * slope, |at: usize| grad.data[at] * weight_at(at));
            let (shift, stretch) = (centered(&pull), mean(&|at| pull(at) * standard(at)));
            for &at in &line {
                out.data[at] = standard(at) * weight_at(at) + if self.affine[1] { bias.data[at % width] } else { 0.0 };
                by_x.data[at] = (pull(at) - shift - standard(at) * stretch) * slope;
                by_weight.data[at % width] += grad.data[at] * standard(at);
                by_bias.data[at % width] += grad.data[at];
            }
        }
        let (mut inputs, mut want) = (vec![("x", x)], vec![out, by_x]);
        for (is_given, input, gradient) in
            [(self.affine[0], ("weight", &weight), by_weight), (self.affine[1], ("bias", &bias), by_bias)]
        {
            inputs.extend(is_given.then_some(input));
            want.extend(is_given.then_some(gradient));
        }
        let got = both_ways(device, self.op, &inputs, &[("eps", &self.eps.to_string())], &grad, upload)?;
        expect_all_close(&got, &want).with_context(|| format!("{} of {}{:?}", self.op, x.dtype, x.shape))
    }
}

fn every_type_over_views(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for dtype in supported(device, FLOATS) {
        for op in NORMS {
            let x = Host::random(&mut rng, dtype, if op == "batch_norm" { &[9, 5] } else { &[3, 3, 5] });
            Norm::new(op).check(device, &x, |host| host.upload_as_view(device, &mut rng))?;
        }
    }
    Ok(())
}

fn short_and_long_lines(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(2);
    let cases = [
        // Workgroups that take several turns, with one team or many.
        ("layer_norm", Bf16, [131, 1024]),
        ("layer_norm", F32, [5003, 7]),
        ("layer_norm", F32, [19, 2000]),
        // Lines that no workgroup holds.
        ("layer_norm", F32, [3, 40_003]),
        ("rms_norm", F16, [2, 20_000]),
        ("batch_norm", F32, [2708, 16]),
        ("batch_norm", F32, [2100, 64]),
        ("batch_norm", Bf16, [50_001, 3]),
        ("layer_norm", F32, [5, 1]),
        ("layer_norm", F32, [0, 3]),
        ("rms_norm", F32, [3, 0]),
        ("batch_norm", F32, [0, 3]),
    ];
    cases.into_iter().try_for_each(|(op, dtype, shape)| {
        Norm::new(op).check(device, &Host::random(&mut rng, dtype, &shape), |host| host.upload(device))
    })
}

fn without_a_weight_or_a_bias(device: &Device) -> Result<()> {
    let x = Host::random(&mut Rng::with_seed(3), F32, &[9, 5]);
    let cases = [("layer_norm", [false, true]), ("rms_norm", [false, false]), ("batch_norm", [true, false])];
    cases
        .into_iter()
        .try_for_each(|(op, affine)| Norm { affine, ..Norm::new(op) }.check(device, &x, |host| host.upload(device)))
}

fn huge_tiny_flat_and_far_from_zero(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(4);
    let cases = [("layer_norm", [4, 1000]), ("rms_norm", [4, 1000]), ("batch_norm", [20_001, 2])];
    for (op, shape) in cases {
        for (center, spread, eps) in
            [(1e6, 1.0, 1e-5), (0.0, 1e30, 1e-5), (1e33, 1e30, 1e-5), (0.0, 1e-30, 0.0), (0.0, 1e-30, 1e-5)]
        {
            let x = Host::from_fn(F32, &shape, |_| center + spread * (rng.f64() - 0.5));
            let checked = Norm { eps, ..Norm::new(op) }.check(device, &x, |host| host.upload(device));
            checked.with_context(|| format!("{center:e} ± {spread:e}"))?;
        }
        let outlier = Host::from_fn(F32, &shape, |at| if at == [0, 0] { 1e7 } else { rng.f64() });
        let flat = Host::from_fn(F32, &shape, |_| if op == "rms_norm" { 0.0 } else { 1.1e38 });
        [outlier, flat].iter().try_for_each(|x| Norm::new(op).check(device, x, |host| host.upload(device)))?;
    }
    // The gradient of these is subnormal.
    let widest = Host::new(F32, &[2, 2], [3e38, -3e38, -3e38, 3e38]).upload(device)?;
    NORMS.into_iter().try_for_each(|op| {
        expect_close(
            &run_one(device, op, &[("x", &widest)], &[])?,
            &Host::reference(F32, &[2, 2], [1.0, -1.0, -1.0, 1.0]),
        )
    })
}

fn running_statistics(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(5);
    for rows in [9, 20_001] {
        let host = Host::from_fn(F32, &[rows, 2], |at| 50.0 * at[1] as f64 + 3.0 * rng.f64());
        let (x, mut running) = (host.upload(device)?.typed::<f32>()?, RunningStatistics::new(device, 2)?);
        running.momentum = 0.25;
        _ = x.batch_norm(None, None, &running, 1e-5)?;
        // The backward pass runs this part again, which is no third batch.
        _ = grad(&x, |x| recompute((x, &running), |(x, running)| x.batch_norm(None, None, running, 1e-5))?.sum(..))?;
        ensure!(running.batches.item()? == 2, "{} batches", running.batches);
        let names: Vec<_> = running.state_dict().into_iter().map(|(name, _)| name).collect();
        ensure!(
            names == ["running_mean", "running_var", "num_batches_tracked"] && running.named_parameters().is_empty()
        );

        let (mut means, mut vars, kept) = (Vec::new(), Vec::new(), 0.75 * 0.75);
        for line in Norm::new("batch_norm").lines(&host) {
            let mean = line.iter().map(|&at| host.data[at]).sum::<f64>() / rows as f64;
            let var = line.iter().map(|&at| (host.data[at] - mean).powi(2)).sum::<f64>() / (rows - 1) as f64;
            means.push((1.0 - kept) * mean);
            vars.push(kept + (1.0 - kept) * var);
        }
        let want = Host::from_fn(F32, &[rows, 2], |at| (host.at(at) - means[at[1]]) / (vars[at[1]] + 0.5).sqrt());
        expect_close(&Host::read(x.batch_norm_by(None, None, &running.mean, &running.var, 0.5)?.raw())?, &want)?;
        expect_close(&Host::read(running.mean.raw())?, &Host::reference(F32, &[2], means))?;
        expect_close(&Host::read(running.var.raw())?, &Host::reference(F32, &[2], vars))?;
    }
    Ok(())
}

fn refusals(device: &Device) -> Result<()> {
    let ones = |shape: &[usize]| Tensor::<f32>::ones(device, shape);
    let (x, mut running) = (ones(&[3, 4])?, RunningStatistics::new(device, 4)?);
    expect_refusal(x.layer_norm(&ones(&[3])?, None, 1e-5), &["layer_norm", "`weight` has shape [3]", "[4]"])?;
    expect_refusal(x.layer_norm(None, &ones(&[1, 4])?, 1e-5), &["`bias` has shape [1, 4]"])?;
    expect_refusal(x.rms_norm(None, -1.0), &["rms_norm", "`eps` is -1"])?;
    expect_refusal(ones(&[])?.rms_norm(None, 1e-5), &["scalar"])?;
    expect_refusal(ones(&[2, 3, 4])?.batch_norm(None, None, None, 1e-5), &["batch_norm", "[rows, features]"])?;
    expect_refusal(ones(&[1, 4])?.batch_norm(None, None, &running, 1e-5), &["one row"])?;
    expect_refusal(ones(&[3, 5])?.batch_norm(None, None, &running, 1e-5), &["`mean` has shape [4]"])?;
    expect_refusal(x.batch_norm(&running.var, None, &running, 1e-5), &["`var` shares memory"])?;
    running.momentum = 2.0;
    expect_refusal(x.batch_norm(None, None, &running, 1e-5), &["`momentum` is 2"])?;
    ensure!(running.batches.item()? == 0, "a refused batch was counted");
    let inputs = [("x", &x.into()), ("mean", &running.mean.into())];
    expect_refusal(run(device, "batch_norm", &inputs, &[]), &["both or neither"])
}
