//! Other threads' work during a recording never leaves a stale value to be read.

use std::sync::Barrier;
use std::thread;

use anyhow::{Result, ensure};
use gpu_core::map_into;
use rayon::prelude::*;

use crate::{Csr, Device, Tensor};

fn worker<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    thread::scope(|scope| scope.spawn(work).join().expect("no thread panics"))
}

fn pool(threads: usize) -> Result<rayon::ThreadPool> {
    Ok(rayon::ThreadPoolBuilder::new().num_threads(threads).build()?)
}

fn count(x: &Tensor<i32>) -> gpu_core::Result<()> {
    map_into(x, x, |x| x + 1)
}

fn is_refused<R>(result: gpu_core::Result<R>) -> bool {
    result.is_err_and(|error| error.to_string().contains("keep parallel loops out of the closure"))
}

#[test]
fn a_worker_cannot_use_what_the_closure_writes_or_write_what_it_uses() -> Result<()> {
    let device = Device::open(0)?;
    let x = Tensor::new(&device, &[1, 2])?;
    let (earlier, _) = device.record(|| x.fill(5))?;
    type Work<'a> = &'a (dyn Fn(&Tensor<i32>) -> gpu_core::Result<()> + Sync);
    let works: [Work<'_>; 6] = [
        &|inside| (inside * 2).map(drop),
        &|inside| inside.slice(0, 1..)?.to_vec().map(drop),
        &|inside| inside.device().record(|| inside * 2).map(drop),
        &|_| x.fill(3),
        &|_| x.copy_from_slice(&[3, 4]),
        &|_| earlier.replay(),
    ];
    for work in works {
        ensure!(is_refused(device.record(|| (&x + 1).and_then(|inside| worker(|| work(&inside))))));
    }
    ensure!(x.to_vec()? == [5, 5]);
    Ok(())
}

#[test]
fn the_closure_cannot_use_what_a_worker_computed() -> Result<()> {
    let device = Device::open(0)?;
    let (x, state) = (Tensor::new(&device, &[1, 2])?, Tensor::new(&device, &[0, 0])?);
    ensure!(is_refused(device.record(|| worker(|| &x * 2)?.slice(0, 1..)? + 1)));
    ensure!(is_refused(device.record(|| worker(|| state.copy_from(&x)).and_then(|()| &state + 1))));
    ensure!(is_refused(device.record(|| worker(|| Tensor::new(&device, &[0, 0]))?.copy_from(&x))));
    let in_parallel = || (0..4).into_par_iter().map(|factor| &x * factor).collect::<gpu_core::Result<Vec<_>>>();
    ensure!(is_refused(device.record(in_parallel)));
    Ok(())
}

#[test]
fn a_result_that_passes_the_closure_by_is_an_error_once_it_is_stale() -> Result<()> {
    let device = Device::open(0)?;
    let (x, constant) = (Tensor::new(&device, &[1, 2])?, Tensor::new(&device, &[5, 6])?);
    let beside = || Ok::<_, gpu_core::Error>((((&x * 2)? + 1)?, (&constant * 2)?));
    let (recording, (own, (stale, unrelated))) = device.record(|| Ok(((&x + 1)?, worker(beside)?)))?;
    recording.replay()?;
    ensure!(stale.to_vec()? == [3, 5]);
    x.copy_from_slice(&[10, 20])?;
    recording.replay()?;
    ensure!(is_refused(stale.to_vec()) && is_refused((&stale + &own)?.to_vec()));
    ensure!(own.to_vec()? == [11, 21] && unrelated.to_vec()? == [10, 12]);
    Ok(())
}

#[test]
fn a_workers_update_in_place_is_an_error_after_a_replay() -> Result<()> {
    let (device, pool) = (Device::open(0)?, pool(1)?);
    type Job<'a> = &'a (dyn Fn() -> gpu_core::Result<()> + Sync);
    type Helper<'a> = &'a dyn Fn(Job<'_>) -> gpu_core::Result<()>;
    let helpers: [Helper<'_>; 2] = [&|job| worker(job), &|job| pool.install(job)];
    for helper in helpers {
        let (a, b) = (Tensor::new(&device, &[0])?, Tensor::new(&device, &[0, 0])?);
        let (changed, other) = (b.slice(0, ..1)?, b.slice(0, 1..)?);
        let step = || count(&a).and_then(|()| helper(&|| count(&changed)));
        step()?;
        let (recording, ()) = device.record(step)?;
        step()?;
        ensure!(b.to_vec()? == [3, 0], "nothing is skipped before a replay");
        recording.replay()?;
        ensure!(is_refused(b.to_vec()) && is_refused(&changed * 2) && is_refused(worker(|| b.to_vec())));
        ensure!(a.item()? == 4 && other.item()? == 0);
        changed.fill(7)?;
        ensure!(b.to_vec()? == [7, 0]);
        recording.replay()?;
        drop(recording);
        ensure!(is_refused(b.to_vec()));
    }
    Ok(())
}

#[test]
fn so_is_all_else_that_a_replay_would_have_changed() -> Result<()> {
    let device = Device::open(0)?;
    let [own, a, b, reset] = [0, 1, 2, 3].map(|number| Tensor::new(&device, &[number]).expect("there is room"));
    let generator = gpu_ops::Generator::new(&device, 1)?;
    let beside = || {
        let first = a.copy()?;
        a.copy_from(&b).and(b.copy_from(&first)).and(reset.fill(0))?;
        generator.uniform::<f32>(&[2])
    };
    let (recording, drawn) = device.record(|| count(&own).and_then(|()| worker(beside)))?;
    recording.replay()?;
    ensure!(is_refused(a.item()) && is_refused(b.item()) && is_refused(drawn.to_vec()) && reset.item()? == 0);
    count(&reset)?;
    recording.replay()?;
    ensure!(is_refused(reset.item()));
    Ok(())
}

#[test]
fn a_thread_keeps_the_tensors_that_it_works_on_before_or_after() -> Result<()> {
    let device = Device::open(0)?;
    for (before, after) in [(1, 0), (0, 1)] {
        let (own, other, turn) = (Tensor::new(&device, &[0])?, Tensor::new(&device, &[0])?, Barrier::new(2));
        let pass = || _ = (turn.wait(), turn.wait());
        let work = || {
            let outcomes = [before, 1, after].map(|counts| {
                turn.wait();
                ((0..counts).try_for_each(|_| count(&other)), turn.wait()).0
            });
            outcomes.into_iter().collect::<gpu_core::Result<()>>()
        };
        let recording = thread::scope(|scope| {
            let thread = scope.spawn(work);
            pass();
            let recorded = device.record(|| (count(&own), pass()).0);
            let replayed = recorded.and_then(|(recording, ())| recording.replay().map(|()| recording));
            pass();
            thread.join().expect("no thread panics").and(replayed)
        })?;
        recording.replay()?;
        ensure!((own.item()?, other.item()?) == (3, 2));
    }
    Ok(())
}

#[test]
fn unrelated_work_goes_on() -> Result<()> {
    let device = Device::open(0)?;
    let (shared, server) = (Tensor::new(&device, &[1.0f32, 2.0])?, pool(1)?);
    let other = server.install(|| Tensor::new(&device, &[0.0f32, 0.0]))?;
    let graph = Csr::from_edges(&Tensor::new(&device, &[0i64])?, &Tensor::new(&device, &[1i64])?, 2)?;
    let serve = || {
        map_into(&other, (&other, &shared), |a, b| a + b)?;
        // This fills a cache that the closure goes on to use.
        let answer = graph.transpose()?.spmv(&other)?.to_vec()?;
        Ok::<_, gpu_core::Error>((answer, Tensor::new(&device, &[1.0f32, 1.0])?))
    };
    let (recording, sums) = device.record(|| {
        let doubled = (&shared * 2.0)?;
        let (answer, uploaded) = server.install(serve)?;
        assert_eq!(answer, [2.0, 0.0]);
        graph.transpose()?.spmv(&doubled)? + uploaded
    })?;
    drop(server.install(serve)?);
    shared.copy_from_slice(&[3.0, 4.0])?;
    recording.replay()?;
    ensure!(sums.to_vec()? == [9.0, 1.0] && other.to_vec()? == [2.0, 4.0]);
    Ok(())
}
