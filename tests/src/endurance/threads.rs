//! Many threads that share a device and a tensor for a long time.

use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;
use gpu_ops::prelude::{Indexing, Reductions, map, map_into};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{Setting, Tensor, mebibytes};

const THREADS: u64 = 8;
/// Memory is measured after each.
const EPOCHS: u64 = 10;
const OPS_PER_ROUND: usize = 8;
const ROUNDS_PER_READ: usize = 100;
/// What the host's allocator and the driver may still take on once the first epochs have warmed them.
const HOST_GROWTH: u64 = 32 << 20;

pub fn million_ops(setting: &Setting) -> Result<()> {
    let device = setting.open()?;
    let rounds = setting.scaled(1_000_000).div_ceil((THREADS * EPOCHS) as usize * OPS_PER_ROUND);
    let numbers: Vec<u32> = (0..setting.scaled(1 << 20).max(1 << 13) as u32).collect();
    let numbers = Tensor::from_slice(&device, &[numbers.len()], &numbers)?;
    let (start, mut samples) = (Instant::now(), Vec::new());
    for epoch in 0..EPOCHS {
        thread::scope(|scope| {
            let (numbers, seeds) = (&numbers, epoch * THREADS..(epoch + 1) * THREADS);
            let threads: Vec<_> = seeds.map(|seed| scope.spawn(move || work(numbers, rounds, seed))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?)
        })?;
        let (host, usage, seconds) = (resident_bytes()?, device.memory_usage(), start.elapsed().as_secs_f64());
        let [on_host, in_pool] = [host, usage.used + usage.cached].map(mebibytes);
        println!("after {seconds:.2} s: {on_host:.0} MiB on the host, {in_pool:.0} MiB in the pool");
        samples.push((host, usage));
    }
    let (ops, kernels) = (rounds * (THREADS * EPOCHS) as usize * OPS_PER_ROUND, device.compiled_kernels());
    println!("{ops} ops from {THREADS} threads in {:.1} s, with {kernels} kernels", start.elapsed().as_secs_f64());

    let ((warm_host, warm), (host, last)) = (samples[2], samples[samples.len() - 1]);
    ensure!(host <= warm_host + HOST_GROWTH, "the host's memory grows");
    ensure!(last.used <= warm.used + 256 * THREADS, "the used memory grows from {warm:?} to {last:?}");
    ensure!(last.cached <= 2 * warm.cached + (16 << 20), "the cached memory grows from {warm:?} to {last:?}");
    Ok(())
}

/// Each round sums a list of ones, which come out as ones only if all its ops are right.
fn work(numbers: &Tensor<u32>, rounds: usize, seed: u64) -> Result<()> {
    let (device, mut rng) = (numbers.device(), Rng::with_seed(seed));
    let (total, mut expected) = (Tensor::<u32>::zeros(&device, &[])?, 0u32);
    for round in 1..=rounds {
        let long = numbers.len() >> rng.u32(..numbers.len().ilog2() - 12);
        let len = if rng.bool() { rng.usize(long / 2..long) } else { [1, 7, 100, 1000][rng.usize(..4)] };
        let (rising, factor) = (numbers.slice(0, ..len)?, rng.u32(..));
        let falling = map(&rising, |i| (len as u32 - 1) - i)?;
        let multiples = (&(&rising * factor)? + &rising)?.gather(0, &falling)?;
        let ones = map((&multiples, &falling), |multiple, i| multiple - i * factor.wrapping_add(1) + 1)?.copy()?;
        map_into(&total, (&total, &ones.sum(..)?), |total, sum| total + sum.cast::<u32>())?;
        expected = expected.wrapping_add(len as u32);
        if round % ROUNDS_PER_READ == 0 || round == rounds {
            ensure!(total.item()? == expected, "a result of seed {seed} is wrong by round {round}");
            expected = rng.u32(..);
            total.copy_from_slice(&[expected])?;
        }
    }
    Ok(())
}

fn resident_bytes() -> Result<u64> {
    let (id, mut system) = (sysinfo::get_current_pid().map_err(|reason| anyhow!(reason))?, System::new());
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[id]),
        true,
        ProcessRefreshKind::nothing().with_memory(),
    );
    Ok(system.process(id).context("this process is not listed")?.memory())
}
