//! A bad index follows the data.

use std::thread;

use gpu_core::internal::{CheckIndices, Grid, Launch, Out};
use gpu_core::{Backend, ErrorKind, map_into};
use gpu_ir::global_id;
use gpu_ops::prelude::{Indexing, Matmul};

use crate::support::*;

cases![
    every_reader_gets_the_error,
    it_passes_through_ops_views_and_copies,
    a_wait_reports_the_callers_first_once,
    overwriting_makes_a_tensor_good,
    parts_of_a_buffer_have_their_own_verdicts,
    each_replay_has_its_own_verdict;
    alone: verdicts_outlast_many_later_checks
];

fn pick(device: &Device, index: i64) -> gpu_core::Result<Tensor<f32>> {
    Tensor::new(device, &[10.0, 20.0, 30.0])?.index_select(0, &Tensor::new(device, &[0, index, 2])?)
}

fn elsewhere<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    thread::scope(|scope| scope.spawn(work).join().expect("no thread panics"))
}

fn every_reader_gets_the_error(device: &Device) -> Result<()> {
    let (indices, out) = (Tensor::new(device, &[2i64, -(1 << 40), 0])?, Tensor::<i64>::zeros(device, &[3])?);
    let arguments = (indices.raw(), Out(out.raw()), 5usize, CheckIndices("probe"));
    Launch::new(device.runtime(), "probe", Grid { groups: 1, size: 3 }, arguments, |(indices, out, size, checker)| {
        let (_, index) = checker.check(indices.load(global_id()), size);
        out.store(global_id(), index.cast::<i64>().erase());
    })
    .run()?;
    ensure!(indices.to_vec()?.len() == 3 && elsewhere(|| device.wait()).is_ok());
    let message = "probe: index -1099511627776 is out of range for size 5";
    for read in [elsewhere(|| out.to_vec()), out.to_vec(), out.to_vec()] {
        let error = read.err().context("a read gave no error")?;
        ensure!(error.kind() == ErrorKind::IndexOutOfRange && error.to_string() == message, "{error}");
    }
    ensure!(elsewhere(|| out.to_string()).contains(message));
    let orphan = elsewhere(|| pick(device, 7))?;
    expect_refusal(orphan.to_vec(), &["index_select: index 7"])
}

fn it_passes_through_ops_views_and_copies(device: &Device) -> Result<()> {
    let (bad, good) = (pick(device, 7)?, pick(device, 1)?);
    let (updated, other) = (good.copy()?, Device::from_runtime(gpu_cpu::Cpu::open_runtime(0)?));
    map_into(&updated, (&updated, &bad), |a, b| a + b)?;
    let product = bad.unsqueeze(1)?.matmul(&good.unsqueeze(0)?)?;
    // The second sum repeats the launch of the first.
    let (sound, sum) = ((&good + &good.copy()?)?, (&good + &bad)?);
    for result in [bad.slice(0, 1..)?, sum, updated, product.t()?, Tensor::concat(&[&good, &bad], 0)?] {
        expect_refusal(result.to_vec(), &["index_select: index 7"])?;
        expect_refusal(result.to_device(&other), &["index_select: index 7"])?;
    }
    ensure!(sound.to_vec()? == [20.0, 40.0, 60.0]);
    Ok(())
}

fn a_wait_reports_the_callers_first_once(device: &Device) -> Result<()> {
    let (first, _) = (pick(device, 7)?, pick(device, 8)?);
    ensure!(elsewhere(|| first.to_vec()).is_err() && first.to_string().contains("index 7"));
    expect_refusal(device.wait(), &["index 7"])?;
    device.wait()?;

    drop(pick(device, 9)?);
    expect_refusal(first.to_vec(), &["index 7"])?;
    expect_refusal(device.wait(), &["index 9"])?;

    expect_refusal(pick(device, 10)?.to_vec(), &["index 10"])?;
    Ok(device.wait()?)
}

fn overwriting_makes_a_tensor_good(device: &Device) -> Result<()> {
    let (bad, good, rows) = (pick(device, 7)?, pick(device, 1)?, Tensor::<f32>::zeros(device, &[3, 3])?);
    rows.select(0, 1)?.copy_from(&bad)?;
    ensure!(rows.select(0, 0)?.to_vec()? == [0.0; 3] && (rows.select(0, 2)? + 1.0)?.to_vec()? == [1.0; 3]);
    rows.select(1, 0)?.fill(1.0)?;
    rows.slice_step(1, .., 2)?.fill(1.0)?;
    expect_refusal(rows.to_vec(), &["index 7"])?;
    rows.select(0, 1)?.copy_from(&good)?;
    ensure!(rows.to_vec()?[3..6] == [10.0, 20.0, 30.0]);

    let overwrites: [&dyn Fn() -> gpu_core::Result<()>; 4] =
        [&|| rows.fill(2.0), &|| rows.copy_from_slice(&[2.0; 9]), &|| rows.t()?.copy_from_slice(&[2.0; 9]), &|| {
            (0..3).try_for_each(|row| rows.select(0, row)?.fill(2.0))
        }];
    for overwrite in overwrites {
        rows.copy_from(&bad)?;
        overwrite()?;
        ensure!(rows.to_vec()? == [2.0; 9]);
    }
    Ok(())
}

fn parts_of_a_buffer_have_their_own_verdicts(device: &Device) -> Result<()> {
    let rows = Tensor::<f32>::zeros(device, &[100, 3])?;
    let write = |row, index| rows.select(0, row)?.copy_from(&pick(device, index)?);
    let read = |row| rows.select(0, row)?.to_vec();
    elsewhere(|| write(0, 7))?;
    write(9, 1)?;
    write(11, 8)?;
    ensure!(read(9)? == [10.0, 20.0, 30.0] && read(1)? == [0.0; 3] && read(10)? == [0.0; 3]);
    expect_refusal(read(0), &["index 7"])?;
    expect_refusal(read(11), &["index 8"])?;

    rows.copy_from(&pick(device, 9)?)?;
    rows.select(0, 5)?.fill(1.0)?;
    ensure!(read(5)? == [1.0; 3]);
    [4, 6].into_iter().try_for_each(|row| expect_refusal(read(row), &["index 9"]))?;

    // More stretches than are told apart lose no fault.
    (1..100).step_by(2).try_for_each(|row| rows.select(0, row)?.fill(1.0))?;
    (0..100).step_by(2).try_for_each(|row| expect_refusal(read(row), &["index 9"]))?;
    rows.fill(2.0)?;
    ensure!(rows.to_vec()? == [2.0; 300]);
    Ok(())
}

fn each_replay_has_its_own_verdict(device: &Device) -> Result<()> {
    let (x, total) = (Tensor::new(device, &[7, 8])?, Tensor::<i32>::zeros(device, &[1])?);
    let (index, steady) = (Tensor::new(device, &[2i64])?, Tensor::new(device, &[0i64])?);
    let (recording, (picked, unrelated)) = device.record(|| {
        let picked = (x.gather(0, &index)? + 0)?;
        total.copy_from(&(&total + &picked)?)?;
        // This takes the block that the first gather had.
        Ok((picked, x.gather(0, &steady)?))
    })?;
    expect_refusal(device.wait(), &["gather: index 2"])?;
    ensure!(picked.item().is_err() && unrelated.item()? == 7);

    total.fill(0)?;
    index.copy_from_slice(&[5])?;
    expect_refusal(elsewhere(|| recording.replay().and_then(|()| device.wait())), &["gather: index 5"])?;
    index.copy_from_slice(&[6])?;
    recording.replay()?;
    let kept = picked.copy()?;
    index.copy_from_slice(&[1])?;
    recording.replay()?;
    ensure!((picked.item()?, unrelated.item()?) == (8, 7));
    expect_refusal(total.item(), &["gather: index 5"])?;
    expect_refusal(kept.item(), &["gather: index 6"])?;
    total.fill(0)?;
    recording.replay()?;
    ensure!(total.item()? == 8);

    let (plain, doubled) = device.record(|| &total * 2)?;
    total.copy_from(&kept)?;
    plain.replay()?;
    expect_refusal(doubled.item(), &["gather: index 6"])?;
    total.fill(3)?;
    plain.replay()?;
    ensure!(doubled.item()? == 6);
    Ok(())
}

/// There are more than the device has slots for, and more in the recording than it has records.
fn verdicts_outlast_many_later_checks(device: &Device) -> Result<()> {
    let (x, index) = (Tensor::new(device, &[1i64, 0])?, Tensor::new(device, &[0i64])?);
    let (bad, good) = (pick(device, 7)?, pick(device, 1)?);
    let (recording, end) = device.record(|| (0..1100).try_fold(index.clone(), |at, _| x.gather(0, &at)))?;
    (0..6).try_for_each(|_| recording.replay())?;
    ensure!(end.item()? == 0 && good.to_vec()? == [10.0, 20.0, 30.0]);
    expect_refusal(bad.to_vec(), &["index 7"])?;
    index.fill(2)?;
    recording.replay()?;
    expect_refusal(end.item(), &["gather: index 2"])
}
