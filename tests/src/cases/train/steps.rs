//! Norms, a loss and an optimizer together.

use gpu_ops::prelude::{Adam, Losses, Norms, Optimizer, grad};

use crate::support::*;

cases![a_small_step_takes_few_launches, every_run_gives_the_same_bits];

/// Inputs, labels, and a weight and a bias.
type Problem = (Tensor<f32>, Tensor<i64>, [Tensor<f32>; 2]);

fn problem(device: &Device, shape: [usize; 2]) -> Result<Problem> {
    let mut rng = Rng::with_seed(1);
    let labels = Host::random_indices(&mut rng, I64, &shape[..1], shape[1]).upload(device)?.typed()?;
    let mut random = |shape: &[usize]| anyhow::Ok(Host::random(&mut rng, F32, shape).upload(device)?.typed()?);
    Ok((random(&shape)?, labels, [random(&shape[1..])?, random(&shape[1..])?]))
}

fn a_small_step_takes_few_launches(device: &Device) -> Result<()> {
    let (x, labels, affine) = problem(device, [500, 7])?;
    let (adam, running) =
        (Optimizer::adam(&affine, 0.1, Adam::default())?, gpu_ops::RunningStatistics::new(device, 7)?);
    let loss = |[weight, bias]: &[Tensor<f32>; 2]| x.batch_norm(weight, bias, &running, 1e-5)?.cross_entropy(&labels);
    let (step, ()) = device.record(|| adam.step(&grad(&affine, loss)?))?;
    // Two each way, the loss's own gradient of 1, and Adam.
    ensure!(format!("{step:?}").contains("launches: 6,"), "{step:?}");
    Ok(())
}

fn every_run_gives_the_same_bits(device: &Device) -> Result<()> {
    let (runs, rows) = if is_fast(device) { (30, 200_001) } else { (2, 20_001) };
    let bits = || -> Result<Vec<Vec<u8>>> {
        let (x, labels, affine) = problem(device, [rows, 7])?;
        let adam = Optimizer::adam(&affine, 0.1, Adam::default())?.clip_grad_norm(0.01)?;
        let grads = grad(&affine, |[weight, bias]| {
            x.layer_norm(weight, bias, 1e-5)?.batch_norm(weight, bias, None, 1e-5)?.cross_entropy(&labels)
        })?;
        adam.step(&grads)?;
        Ok(grads.iter().chain(&affine).map(|tensor| tensor.raw().to_bytes()).collect::<Result<_, _>>()?)
    };
    let first = bits()?;
    for run in 1..runs {
        ensure!(bits()? == first, "run {run} differs from the first");
    }
    Ok(())
}
