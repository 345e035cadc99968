//! A bad index reaches all that is made of its results, and nothing else.

use anyhow::{Result, ensure};
use gpu_core::ErrorKind;
use gpu_ops::prelude::{Adam, Generator, Indexing, Optimizer, Reductions, Selection};

use crate::{Csr, Device, Tensor};

fn is_bad_index<R>(result: gpu_core::Result<R>) -> bool {
    result.is_err_and(|error| error.kind() == ErrorKind::IndexOutOfRange && error.op() == Some("gather"))
}

#[test]
fn ops_that_read_on_the_host_report_it() -> Result<()> {
    let device = Device::open(0)?;
    let good = Tensor::new(&device, &[1i64, 0])?;
    let bad = good.gather(0, &Tensor::new(&device, &[0i64, 9])?)?;
    for _ in 0..2 {
        ensure!(is_bad_index(bad.nonzero()) && is_bad_index(bad.unique()));
        ensure!(is_bad_index(good.masked_select(&bad.cast()?)) && is_bad_index(bad.to_dlpack()));
        ensure!(is_bad_index(Csr::from_edges(&good, &bad, 2)) && is_bad_index(Csr::from_edges(&bad, &good, 2)));
    }
    let (graph, x) = (Csr::from_edges(&good, &good, 2)?, Tensor::new(&device, &[1.0f32, 2.0])?);
    ensure!(is_bad_index(graph.with_values(&bad.cast()?)?.transpose()?.spmv(&x)?.to_vec()));
    ensure!(graph.transpose()?.spmv(&x)?.to_vec()? == [1.0, 2.0] && good.to_dlpack().is_ok());
    Ok(())
}

#[test]
fn a_step_passes_it_to_the_parameters_but_a_draw_not_to_the_generator() -> Result<()> {
    let device = Device::open(0)?;
    let (weights, generator) = (Tensor::new(&device, &[1.0f32, 2.0])?, Generator::new(&device, 1)?);
    let adam = Optimizer::adam(&[&weights], 0.1, Adam::default())?;
    let bad = weights.gather(0, &Tensor::new(&device, &[0i64, 9])?)?;
    adam.step(&[&bad])?;
    adam.step(&[&generator.uniform(&[2])?])?;
    ensure!(is_bad_index(weights.to_vec()));
    // The averages still hold it.
    weights.fill(1.0)?;
    adam.step(&[&generator.uniform(&[2])?])?;
    ensure!(is_bad_index(weights.to_vec()));

    drop(gpu_ops::prelude::Dropout::dropout(&bad, 0.5, &generator)?);
    ensure!(generator.uniform::<f32>(&[2])?.to_vec().is_ok());
    Ok(())
}

#[test]
fn a_long_loop_that_never_reads_keeps_each_verdict() -> Result<()> {
    let device = Device::open(0)?;
    let (x, good, bad) = (Tensor::new(&device, &[1])?, Tensor::new(&device, &[0i64])?, Tensor::new(&device, &[1i64])?);
    let mut totals = [Tensor::zeros(&device, &[1])?, Tensor::zeros(&device, &[1])?];
    for step in 0..10_000 {
        totals[step % 2] = (&totals[step % 2] + x.gather(0, if step == 4097 { &bad } else { &good })?)?;
    }
    ensure!(totals[0].sum(..)?.to_string() == "5000" && is_bad_index(totals[1].item()));
    ensure!(device.memory_usage().peak <= 16 * 256);
    Ok(device.wait()?)
}

#[test]
fn tensors_that_are_borrowed_apart_may_overlap() -> Result<()> {
    let device = Device::open(0)?;
    let x = Tensor::<i32>::arange(&device, 10_000)?;
    // SAFETY: the memory is this library's own, and on one queue.
    let again = |view: Tensor<i32>| unsafe { Tensor::from_dlpack(&device, view.to_dlpack()?) };
    again(x.slice(0, 4..)?)?.copy_from(&again(x.slice(0, ..9996)?)?)?;
    x.slice(0, 4..)?.copy_from(&again(x.slice(0, ..9996)?)?)?;
    ensure!(x.to_vec()?[8..].iter().copied().eq(0..9992));
    Ok(())
}
