//! Ops so small that their time is that of launching them.

use anyhow::{Result, ensure};

use crate::check::{expect_within, read};
use crate::{Bench, Job, Tensor};

workloads![small_ops, small_ops_replay];

/// 1,000 dependent adds of 1,024 elements.
#[derive(Clone)]
struct Chain {
    start: Tensor<f32>,
    step: Tensor<f32>,
    adds: usize,
}

impl Chain {
    fn new(bench: &Bench) -> Result<Self> {
        Ok(Self { start: bench.normal(&[1024])?, step: bench.normal(&[1024])?, adds: bench.scaled_side(1000) })
    }

    fn run(&self) -> gpu_ops::Result<Tensor<f32>> {
        (0..self.adds).try_fold(self.start.clone(), |sum, _| &sum + &self.step)
    }

    /// The reference rounds each sum as the device must, so the two agree exactly.
    fn check(&self, sums: &Tensor<f32>) -> Result<()> {
        let add_up = |(start, step): (f64, f64)| (0..self.adds).fold(start, |sum, _| f64::from((sum + step) as f32));
        let want: Vec<_> = read(&self.start)?.into_iter().zip(read(&self.step)?).map(add_up).collect();
        expect_within(&read(sums)?, &want, 0.0)
    }
}

fn small_ops(bench: &Bench) -> Result<Job> {
    let chain = Chain::new(bench)?;
    let checker = chain.clone();
    Ok(Job::new(move || chain.run(), move |sums| checker.check(&sums)))
}

/// The adds are in place, into two windows of one tensor in turn. Those overlap, so no two adds can be fused.
fn small_ops_replay(bench: &Bench) -> Result<Job> {
    const SHIFT: usize = 4;
    let (Chain { step, adds, .. }, total) = (Chain::new(bench)?, bench.normal::<f32>(&[1024 + SHIFT])?);
    let windows = [total.slice(0, ..step.len())?, total.slice(0, SHIFT..)?];
    let add = |window: &Tensor<f32>| gpu_ops::map_into(window, (window, &step), |sum, step| sum + step);
    let (recording, ()) = bench.device.record(|| windows.iter().cycle().take(adds).try_for_each(add))?;
    ensure!(recording.launches() == adds, "{adds} adds became {} launches", recording.launches());
    let check = move |replay: &dyn Fn() -> gpu_ops::Result<()>| {
        let (mut want, step) = (total.to_vec()?, step.to_vec()?);
        (0..adds).for_each(|add| want[add % 2 * SHIFT..].iter_mut().zip(&step).for_each(|(sum, step)| *sum += step));
        replay()?;
        expect_within(&read(&total)?, &want.into_iter().map(f64::from).collect::<Vec<_>>(), 0.0)
    };
    Ok(Job::stateful(move || recording.replay(), check))
}
