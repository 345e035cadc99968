use std::thread;

use gpu_core::internal::{CheckIndices, Grid, Launch, Out};
use gpu_core::{Backend, ErrorKind, map};
use gpu_ir::global_id;

use crate::support::*;

cases![
    large_transfers_arrive_whole,
    threads_share_a_device,
    a_bad_index_reaches_only_its_caller,
    survives_a_huge_allocation,
    refuses_tensors_of_two_devices,
    tensors_move_between_backends,
    refuses_f64_by_name_where_it_is_missing,
    timestamps_advance
];

/// Past the sizes at which backends split a copy.
fn large_transfers_arrive_whole(device: &Device) -> Result<()> {
    let block: Vec<i32> = (0..4099).collect();
    let values = block.repeat(2101);
    let x = Tensor::from_slice(device, &[values.len()], &values)?;
    ensure!(x.slice(0, 3..)?.to_vec()? == values[3..]);
    Ok(())
}

fn threads_share_a_device(device: &Device) -> Result<()> {
    let start = Tensor::<i32>::zeros(device, &[777])?;
    let count_by = |step: i32| {
        let total = (0..100).try_fold(start.clone(), |x, _| &x + step)?;
        ensure!(total.to_vec()? == [100 * step; 777]);
        Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (1..=4).map(|step| scope.spawn(move || count_by(step))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })
}

fn a_bad_index_reaches_only_its_caller(device: &Device) -> Result<()> {
    let (indices, out) =
        (Tensor::from_slice(device, &[3], &[2i64, -(1 << 40), 0])?, Tensor::<i64>::zeros(device, &[3])?);
    let arguments = (indices.raw(), Out(out.raw()), 5usize, CheckIndices("probe"));
    Launch::new(device.runtime(), "probe", Grid { groups: 1, size: 3 }, arguments, |(indices, out, size, checker)| {
        let (_, index) = checker.check(indices.load(global_id()), size);
        out.store(global_id(), index.cast::<i64>().erase());
    })
    .run()?;
    let elsewhere = thread::scope(|scope| scope.spawn(|| out.to_vec()).join().expect("no thread panics"));
    ensure!(elsewhere? == [2, 0, 0]);
    let error = device.wait().err().context("the caller's wait gave no error")?;
    ensure!(error.kind() == ErrorKind::IndexOutOfRange);
    ensure!(error.to_string() == "probe: index -1099511627776 is out of range for size 5", "{error}");
    ensure!(out.to_vec()? == [2, 0, 0]);
    Ok(())
}

fn survives_a_huge_allocation(device: &Device) -> Result<()> {
    expect_refusal(Tensor::<f32>::zeros(device, &[1 << 50]), &["zeros", "limit"])?;
    ensure!(Tensor::full(device, &[2], 3)?.to_vec()? == [3, 3]);
    Ok(())
}

fn refuses_tensors_of_two_devices(device: &Device) -> Result<()> {
    let other = Device::from_runtime(gpu_cpu::Cpu::open_runtime(0)?);
    let (here, there) = (Tensor::full(device, &[2], 1)?, Tensor::full(&other, &[2], 2)?);
    expect_refusal(&here + &there, &["add", "different devices"])?;
    ensure!((&here + &there.to_device(device)?)?.to_vec()? == [3, 3]);
    Ok(())
}

fn tensors_move_between_backends(device: &Device) -> Result<()> {
    let host = gpu_core::Device::<gpu_cpu::Cpu>::open(0)?;
    let x = Tensor::from_slice(device, &[2, 3], &[1, 2, 3, 4, 5, 6])?;
    for view in [x.clone(), x.select(0, 1)?, x.t()?, x.slice(1, ..0)?, x.select(0, 0)?.select(0, 2)?] {
        let back = view.to_device(&host)?.to_device(device)?;
        ensure!(back.shape() == view.shape() && back.to_vec()? == view.to_vec()?, "{:?}", view.shape());
    }
    let on_the_same = x.to_device(device)?;
    x.select(0, 1)?.copy_from_slice(&[7, 8, 9])?;
    ensure!(on_the_same.to_vec()? == [1, 2, 3, 4, 5, 6] && x.to_vec()? == [1, 2, 3, 7, 8, 9]);

    let flags = Tensor::from_slice(device, &[7], &[true; 7])?;
    flags.slice(0, 1..6)?.copy_from_slice(&[false, true, false, false, false])?;
    ensure!(flags.slice(0, 1..)?.to_device(&host)?.to_vec()? == [false, true, false, false, false, true]);
    Ok(())
}

fn refuses_f64_by_name_where_it_is_missing(device: &Device) -> Result<()> {
    let x = Tensor::full(device, &[2], 1.0f32)?;
    let (stored, computed) = (x.cast::<f64>(), map(&x, |x| (x.cast::<f64>() + 1e-12 - 1.0).cast::<f32>()));
    if device.info().target.f64 {
        ensure!(stored?.to_vec()? == [1.0; 2] && computed?.to_vec()? == [(1.0f64 + 1e-12 - 1.0) as f32; 2]);
        return Ok(());
    }
    expect_refusal(stored, &["cast", "f64"])?;
    expect_refusal(computed, &["map", "f64"])
}

fn timestamps_advance(device: &Device) -> Result<()> {
    let start = device.timestamp()?;
    _ = Tensor::<f32>::zeros(device, &[1 << 20])?;
    let elapsed = device.timestamp()?.since(&start)?;
    ensure!(!elapsed.is_zero() && elapsed.as_secs() < 600, "{elapsed:?}");
    Ok(())
}
