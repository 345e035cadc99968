//! Other threads' work during a recording never leaves a stale value to be read.

use std::thread;

use anyhow::{Result, ensure};
use gpu_core::map_into;
use rayon::prelude::*;

use crate::{Csr, Device, Tensor};

fn worker<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    thread::scope(|scope| scope.spawn(work).join().expect("no thread panics"))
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
fn unrelated_work_goes_on() -> Result<()> {
    let device = Device::open(0)?;
    let (shared, other) = (Tensor::new(&device, &[1.0f32, 2.0])?, Tensor::new(&device, &[0.0f32, 0.0])?);
    let graph = Csr::from_edges(&Tensor::new(&device, &[0i64])?, &Tensor::new(&device, &[1i64])?, 2)?;
    let serve = || {
        map_into(&other, (&other, &shared), |a, b| a + b)?;
        // This fills a cache that the closure goes on to use.
        let answer = graph.transpose()?.spmv(&other)?.to_vec()?;
        Ok::<_, gpu_core::Error>((answer, Tensor::new(&device, &[1.0f32, 1.0])?))
    };
    let (recording, sums) = device.record(|| {
        let doubled = (&shared * 2.0)?;
        let (answer, uploaded) = worker(serve)?;
        assert_eq!(answer, [2.0, 0.0]);
        graph.transpose()?.spmv(&doubled)? + uploaded
    })?;
    drop(worker(serve)?);
    shared.copy_from_slice(&[3.0, 4.0])?;
    recording.replay()?;
    ensure!(sums.to_vec()? == [9.0, 1.0] && other.to_vec()? == [2.0, 4.0]);
    Ok(())
}
