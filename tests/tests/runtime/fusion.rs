//! What a replay launches, binds and holds, as its driver sees it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, ensure};
use gpu_core::{Recording, bf16};
use gpu_ops::prelude::*;

use crate::flaky::Controls;
use crate::{Device, Tensor};

const SIDE: usize = 128;
const BYTES: usize = SIDE * SIDE * 4;

struct Bench {
    controls: Arc<Controls>,
    device: Device,
    x: Tensor<f32>,
    y: Tensor<f32>,
}

/// Of a replay. Memory counts in tensors of [`BYTES`], rounded down.
#[derive(Debug, PartialEq)]
struct Cost {
    launches: usize,
    /// The longest chain of launches that wait for each other.
    rounds: usize,
    bound: usize,
    held: usize,
}

impl Bench {
    fn new() -> Result<Self> {
        let controls = Arc::<Controls>::default();
        let device = controls.open()?;
        let random = Generator::new(&device, 1)?;
        Ok(Self { x: random.normal(&[SIDE, SIDE])?, y: random.normal(&[SIDE, SIDE])?, controls, device })
    }

    /// Checks a replay on new inputs against a run.
    fn cost(&self, body: impl Fn(&Tensor<f32>, &Tensor<f32>) -> gpu_ops::Result<Vec<Tensor<f32>>>) -> Result<Cost> {
        let before = self.device.memory_usage().used;
        let (recording, results) = self.device.record(|| body(&self.x, &self.y))?;
        let held = (self.device.memory_usage().used - before) as usize / BYTES;
        map_into(&self.x, &self.x, |x| 0.5 - x)?;
        recording.replay()?;
        for (got, want) in results.iter().zip(body(&self.x, &self.y)?) {
            ensure!(got.raw().to_bytes()? == want.raw().to_bytes()?);
        }
        let (launches, mut rounds) = (self.controls.recorded.lock().unwrap(), Vec::new());
        for (_, after) in launches.iter() {
            rounds.push(1 + after.iter().map(|&earlier| rounds[earlier]).max().unwrap_or(0));
        }
        ensure!(launches.len() == recording.launches());
        let bound = launches.iter().map(|(bytes, _)| bytes).sum::<usize>() / BYTES;
        Ok(Cost { launches: launches.len(), rounds: rounds.into_iter().max().unwrap_or(0), bound, held })
    }
}

fn one_launch(bound: usize, held: usize) -> Cost {
    Cost { launches: 1, rounds: 1, bound, held }
}

#[test]
fn elementwise_ops_become_one_pass() -> Result<()> {
    let bench = Bench::new()?;
    let chain = |x: &Tensor<f32>, y: &Tensor<f32>| (((x * 1.5)? + 0.25)?.sigmoid()? * y)? + x.abs()?.sqrt()?;
    assert_eq!(bench.cost(|x, y| Ok(vec![chain(x, y)?]))?, one_launch(3, 1));
    let halves = |x: &Tensor<f32>, y: &Tensor<f32>| ((x.cast::<bf16>()? * 3.3)? + y.cast()?)?.cast();
    assert_eq!(bench.cost(|x, y| Ok(vec![halves(x, y)?]))?, one_launch(3, 1));
    let through_views = |x: &Tensor<f32>, y: &Tensor<f32>| {
        let turned = (x + y.select(0, 3)?.exp()?)?.transpose(0, 1)?.slice(0, 1..)?;
        Ok(vec![(turned * 2.0)?.unsqueeze(0)?.relu()?])
    };
    assert_eq!(bench.cost(through_views)?, one_launch(2, 1));
    Ok(())
}

#[test]
fn a_temporary_that_is_held_is_still_written() -> Result<()> {
    let diamond = |x: &Tensor<f32>, y: &Tensor<f32>| {
        let (held, _unused) = ((x * y)?, x.exp()?);
        Ok(vec![(held.sin()? + held.cos()?)?, held])
    };
    assert_eq!(Bench::new()?.cost(diamond)?, one_launch(4, 2));
    Ok(())
}

#[test]
fn a_chain_joins_the_reduction_that_follows() -> Result<()> {
    let bench = Bench::new()?;
    for dim in [0, 1] {
        let cost = bench.cost(|x, y| Ok(vec![((x - y)?.abs()? * y.select(0, 0)?)?.sum(dim)?]))?;
        ensure!((cost.bound, cost.held) == (2, 0), "{cost:?}");
    }
    Ok(())
}

#[test]
fn a_backward_pass_fuses_too() -> Result<()> {
    let gradient = |x: &Tensor<f32>, y: &Tensor<f32>| Ok(vec![grad(x, |x| ((x * y)?.tanh()? * x)?.sum(..))?]);
    assert_eq!(Bench::new()?.cost(gradient)?, one_launch(3, 1));
    Ok(())
}

#[test]
fn a_long_chain_takes_few_kernels() -> Result<()> {
    let Bench { device, x, y, .. } = Bench::new()?;
    let (start, step) = (x.slice(0, ..1)?, y.slice(0, ..1)?);
    let run = || (0..5000).try_fold(start.clone(), |sum, _| (sum * 0.5)? + &step);
    let (want, kernels) = (run()?, device.compiled_kernels());
    let (recording, got) = device.record(run)?;
    got.fill(0.0)?;
    recording.replay()?;
    ensure!(got.to_vec()? == want.to_vec()?);
    ensure!(recording.launches() < 100 && device.compiled_kernels() < kernels + 6, "{recording:?}");
    Ok(())
}

#[test]
fn independent_launches_wait_for_nothing() -> Result<()> {
    let branches = |x: &Tensor<f32>, y: &Tensor<f32>| [x, y].iter().map(|it| it.softmax(1)?.softmax(1)).collect();
    assert_eq!(Bench::new()?.cost(branches)?, Cost { launches: 4, rounds: 2, bound: 8, held: 4 });
    Ok(())
}

#[test]
fn recording_takes_no_more_memory_than_running() -> Result<()> {
    let device = Device::open(0)?;
    let x = Tensor::<f32>::ones(&device, &[512, 256])?;
    let step = || {
        let rows = |count: usize| x.slice(0, ..count)?.softmax(1);
        let total = (0..8).try_fold(rows(512)?, |total, _| total + rows(512)?)?;
        x.copy_from(&total)?;
        // These have other sizes, and fit in the blocks before them.
        (260..500).step_by(40).try_for_each(|count| x.slice(0, ..count)?.copy_from(&rows(count)?.softmax(1)?))
    };
    let peak_of = |work: &dyn Fn() -> gpu_ops::Result<Option<Recording>>| {
        device.reset_peak_memory();
        work().map(|_| device.memory_usage().peak)
    };
    let running = peak_of(&|| step().map(|()| None))?;
    assert_eq!(peak_of(&|| Ok(Some(device.record(step)?.0)))?, running);
    Ok(())
}

#[test]
fn a_bad_index_spoils_only_its_own_results_of_a_fused_kernel() -> Result<()> {
    let device = Device::open(0)?;
    let (x, index) = (Tensor::new(&device, &[1, 2])?, Tensor::new(&device, &[0i64, 1])?);
    let (recording, (clean, mixed)) = device.record(|| {
        let (picked, clean) = (x.gather(0, &index)?, (&x * 2)?);
        Ok((clean.clone(), (clean + picked)?))
    })?;
    index.fill(2)?;
    recording.replay()?;
    ensure!(recording.launches() == 2 && clean.to_vec()? == [2, 4] && mixed.to_vec().is_err());
    Ok(())
}

#[test]
fn work_of_the_hosts_runs_in_its_place_in_each_replay() -> Result<()> {
    let device = Device::open(0)?;
    let (x, index, calls) =
        (Tensor::new(&device, &[1, 2])?, Tensor::new(&device, &[0i64, 1])?, Arc::<AtomicUsize>::default());
    let (recording, result) = device.record(|| {
        let (sent, crossing, received) =
            ((x.gather(0, &index)? * 2)?, (&x + 100)?, Tensor::<i32>::zeros(&device, &[2])?);
        let (from, to, calls) = (sent.clone(), received.clone(), calls.clone());
        device.runtime().outside(&[sent.raw()], &[received.raw()], move || {
            calls.fetch_add(1, SeqCst);
            to.copy_from_slice(&from.to_vec()?.into_iter().rev().collect::<Vec<_>>())
        })?;
        received + crossing
    })?;
    x.copy_from_slice(&[3, 4])?;
    recording.replay()?;
    ensure!(result.to_vec()? == [111, 110] && calls.load(SeqCst) == 2);
    index.fill(2)?;
    ensure!(recording.replay().is_err_and(|error| error.kind() == gpu_core::ErrorKind::IndexOutOfRange));
    Ok(())
}
