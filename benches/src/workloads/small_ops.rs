//! Ops so small that their time is that of launching them.

use anyhow::Result;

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

fn small_ops_replay(bench: &Bench) -> Result<Job> {
    let chain = Chain::new(bench)?;
    let (recording, sums) = bench.device.record(|| chain.run())?;
    let check = move |replay: &dyn Fn() -> gpu_ops::Result<()>| {
        // With another start, the sums of an earlier run do not pass.
        chain.start.copy_from(&sums)?;
        replay()?;
        chain.check(&sums)
    };
    Ok(Job::stateful(move || recording.replay(), check))
}
