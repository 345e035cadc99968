//! What only CUDA has: its interop and its graphs. A second device on the same GPU plays the other library.

use std::sync::Arc;
use std::{ptr, thread};

use gpu_core::{Element, bf16, f16, map, map_into};
use gpu_cuda::{Cuda, Handles};
use gpu_ops::prelude::{Generator, Matmul, Scans, Softmax, Sorting};

use crate::support::*;

pub const FILES: &[&[Case]] = &[CASES];

cases![
    on "cuda":
    borrowed_memory_may_start_anywhere,
    a_borrowed_matrix_is_multiplied_in_place,
    the_owner_lives_as_long_as_views_and_recordings,
    memory_that_the_gpu_cannot_use_is_refused,
    devices_on_one_stream_need_no_waits,
    handles_that_cannot_work_are_refused,
    dlpack_shares_memory_between_streams,
    each_kernel_of_a_graph_sees_the_one_before,
    a_long_graph_needs_little_stack,
    a_burst_gives_what_single_launches_give,
    only_ops_on_shared_memory_end_a_burst,
];

/// Memory of another device, with its address.
fn foreign<T: Element>(data: &[T]) -> Result<(gpu_core::Tensor<Cuda, T>, u64)> {
    let tensor = gpu_core::Tensor::from_slice(&gpu_core::Device::<Cuda>::open(0)?, &[data.len()], data)?;
    tensor.device().wait()?;
    let address = Cuda::lend(&tensor)?;
    Ok((tensor, address))
}

fn borrowed_memory_may_start_anywhere(device: &Device) -> Result<()> {
    fn check<T: Element + PartialEq>(device: &Device, nth: impl Fn(usize) -> T) -> Result<()> {
        let data: Vec<_> = (0..100).map(&nth).collect();
        let (theirs, address) = foreign(&data)?;
        for first in 0..=16 / size_of::<T>() {
            let (range, address) = (first..first + 67, address + (first * size_of::<T>()) as u64);
            // SAFETY: the range is within `theirs`, whose device is idle.
            let ours: Tensor<T> = unsafe { Cuda::borrow(device, address, &[range.len()], None, theirs.clone()) }?;
            ensure!(Cuda::lend(&ours)? == address && ours.copy()?.to_vec()? == data[range.clone()]);
            ours.fill(nth(101))?;
            drop(ours);
            let mut expected = data.clone();
            expected[range].fill(nth(101));
            ensure!(theirs.to_vec()? == expected, "a fill of {} from element {first} went astray", T::DTYPE);
            theirs.copy_from_slice(&data)?;
            theirs.device().wait()?;
        }
        Ok(())
    }
    check(device, |i| i == 101 || i % 5 == 0)?;
    check(device, |i| f16::from_f32(i as f32))?;
    check(device, |i| i as f32)?;
    check(device, |i| i as i64)
}

fn a_borrowed_matrix_is_multiplied_in_place(device: &Device) -> Result<()> {
    const SIDE: usize = 256;
    let data: Vec<_> = (0..SIDE * SIDE + 8).map(|i| bf16::from_f32((i % 3) as f32 - 1.0)).collect();
    let (theirs, address) = foreign(&data)?;
    for first in [0, 1, 8] {
        let address = address + 2 * first as u64;
        // SAFETY: the elements are within `theirs`, whose device is idle.
        let a: Tensor<bf16> = unsafe { Cuda::borrow(device, address, &[SIDE; 2], Some(&[1, SIDE]), theirs.clone()) }?;
        let at = |row: usize, column: usize| data[first + row + column * SIDE].to_f32();
        let sum = |place: usize| (0..SIDE).map(|k| at(place / SIDE, k) * at(k, place % SIDE)).sum();
        ensure!(a.matmul(&a)?.to_vec()?.into_iter().eq((0..SIDE * SIDE).map(sum).map(bf16::from_f32)));
    }
    Ok(())
}

fn the_owner_lives_as_long_as_views_and_recordings(device: &Device) -> Result<()> {
    let (theirs, address) = foreign(&[1, 2, 3, 4])?;
    let owner = Arc::new(theirs);
    // SAFETY: the elements are the owner's, whose device is idle.
    let view = unsafe { Cuda::borrow::<_, i32>(device, address, &[4], None, owner.clone()) }?.slice(0, 2..)?;
    let (doubling, ()) = device.record(|| map_into(&view, &view, |x| x * 2))?;
    expect_refusal(device.record(|| Cuda::lend(&view)), &["lend", "recording"])?;
    drop(view);
    ensure!(Arc::strong_count(&owner) == 2);
    doubling.replay()?;
    drop(doubling);
    ensure!(Arc::strong_count(&owner) == 1 && owner.to_vec()? == [1, 2, 12, 16]);
    Ok(())
}

fn memory_that_the_gpu_cannot_use_is_refused(device: &Device) -> Result<()> {
    let (host, (theirs, address)) = ([0.0f32; 1024], foreign(&[0.0f32; 1024])?);
    let owner = Arc::new(theirs);
    // SAFETY: no tensor that this gives is used, but for an empty one.
    let borrow = |address, len| unsafe { Cuda::borrow::<_, f32>(device, address, &[len], None, owner.clone()) };
    expect_refusal(borrow(host.as_ptr() as u64, 4), &["borrow", "not in a GPU's memory"])?;
    expect_refusal(borrow(0, 4), &["not in a GPU's memory"])?;
    expect_refusal(borrow(address + 2, 4), &["aligned"])?;
    expect_refusal(borrow(address + 4, 1024), &["4096 bytes", "ends 4092 bytes after"])?;
    ensure!(borrow(address, 1024).is_ok() && borrow(0, 0)?.to_vec()?.is_empty());
    ensure!(Arc::strong_count(&owner) == 1);
    let cpu = gpu_core::Device::<gpu_cpu::Cpu>::open(0)?;
    expect_refusal(Cuda::handles(&cpu), &["cpu", "not a CUDA"])
}

fn devices_on_one_stream_need_no_waits(device: &Device) -> Result<()> {
    const LEN: usize = 1 << 24;
    let ours = Cuda::handles(device)?;
    for handles in [ours, Handles::new(ours.ordinal, ours.stream), Handles::new(ours.ordinal, ptr::null_mut())] {
        // SAFETY: `device` outlives both.
        let (first, second) = unsafe { (Cuda::open_with(handles)?, Cuda::open_with(handles)?) };
        let found = Cuda::handles(&first)?;
        ensure!((found.context, found.stream) == (ours.context, handles.stream));
        let x = gpu_core::Tensor::<_, i32>::zeros(&first, &[LEN])?;
        // SAFETY: the elements are those of `x`, and both devices use one stream.
        let y = unsafe { Cuda::borrow::<_, i32>(&second, Cuda::lend(&x)?, &[LEN], None, x.clone()) }?;
        let (doubling, ()) = second.record(|| map_into(&y, &y, |y| y * 2))?;
        for _ in 0..10 {
            map_into(&x, &x, |x| x + 1)?;
            doubling.replay()?;
        }
        ensure!(x.to_vec()?.iter().all(|&x| x == 2046));
    }
    // The stream has outlived the devices that borrowed it.
    ensure!(Tensor::full(device, &[1], 7)?.item()? == 7);
    Ok(())
}

fn handles_that_cannot_work_are_refused(device: &Device) -> Result<()> {
    let ordinal = Cuda::handles(device)?.ordinal;
    // SAFETY: both are default streams, which are always valid.
    let open = |ordinal, stream| unsafe { Cuda::open_with(Handles::new(ordinal, ptr::without_provenance_mut(stream))) };
    expect_refusal(open(ordinal, 2), &["per-thread"])?;
    expect_refusal(open(1000, 0), &["ordinal 1000"])
}

fn dlpack_shares_memory_between_streams(device: &Device) -> Result<()> {
    let theirs = gpu_core::Tensor::<_, i32>::zeros(&gpu_core::Device::<Cuda>::open(0)?, &[4096, 4096])?;
    (0..50).try_for_each(|_| map_into(&theirs, &theirs, |x| x + 1))?;
    let packed = theirs.transpose(0, 1)?.slice(0, 1..)?.to_dlpack()?;
    ensure!(packed.device() == (2, Cuda::handles(device)?.ordinal as i32));
    // SAFETY: `theirs` is not used again until `ours` is gone.
    let ours = unsafe { Tensor::<i32>::from_dlpack(device, packed) }?;
    ensure!(ours.strides() == [1, 4096] && Cuda::lend(&ours)? == Cuda::lend(&theirs)? + 4);
    map_into(&ours, &ours, |x| x * 2)?;
    drop(ours);
    ensure!(theirs.to_vec()?.iter().enumerate().all(|(at, &x)| x == if at % 4096 == 0 { 50 } else { 100 }));
    Ok(())
}

/// Short kernels start before the one ahead has ended. Here each reads what other workgroups of that one wrote, into
/// memory that an earlier one has read.
fn each_kernel_of_a_graph_sees_the_one_before(device: &Device) -> Result<()> {
    for side in [8, 100, 512, 1500] {
        let start: Vec<_> = (0..side * side).map(|i| i as i32).collect();
        let x = Tensor::from_slice(device, &[side, side], &start)?;
        let step = |x: Tensor<i32>, _| map((&x.transpose(0, 1)?, &x), |a, b| a * 2 + b + 1);
        let steps = || (0..200).try_fold(x.clone(), step);
        let (recording, ()) = device.record(|| x.copy_from(&steps()?))?;
        let mut eager = x.copy()?;
        for _ in 0..10 {
            recording.replay()?;
            eager = (0..200).try_fold(eager, step)?;
        }
        ensure!(x.to_vec()? == eager.to_vec()?, "the replays differ at a side of {side}");
    }
    Ok(())
}

fn a_long_graph_needs_little_stack(device: &Device) -> Result<()> {
    let launches = if is_fast(device) { 100_000 } else { 1000 };
    let count = || {
        let x = Tensor::<i32>::zeros(device, &[1])?;
        let count = || (0..launches).try_for_each(|_| map_into(&x, &x, |x| x + 1));
        let (recording, ()) = with_knobs(&[("fusion", 0)], &|| device.record(count))?;
        recording.replay()?;
        recording.replay()?;
        x.item()
    };
    let counted = thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(1 << 20).spawn_scoped(scope, count)?;
        anyhow::Ok(thread.join().ok().context("the thread panicked")??)
    })?;
    ensure!(counted == 3 * launches);
    Ok(())
}

/// Taking the handles ends a burst. These devices are not the harness's, whose uploads into each new tensor do so too.
fn a_burst_gives_what_single_launches_give(_: &Device) -> Result<()> {
    let run = |single_from: usize| {
        let device = gpu_core::Device::<Cuda>::open(0)?;
        device.set_deterministic(true);
        let (mut rng, generator) = (Rng::with_seed(1), Generator::new(&device, 1)?);
        let (total, mut reads) = (gpu_core::Tensor::<_, f32>::zeros(&device, &[300, 40])?, Vec::new());
        for step in 0..3000 {
            let part = total.slice(0, rng.usize(..299)..)?;
            let x = (&part + &generator.uniform(part.shape())?)?;
            let y = match rng.u8(..5) {
                0 => x.softmax(1)?,
                1 => x.cumsum(0)?,
                2 => x.sort(1)?.0,
                3 => x.matmul(&total.slice(0, ..40)?)?,
                _ => x.transpose(0, 1)?.copy()?.transpose(0, 1)?,
            };
            map_into(&part, (&part, &y), |old, y| old * 0.99 + y / (y + 1.0))?;
            if step >= single_from {
                Cuda::handles(&device)?;
            }
            if rng.u8(..) == 0 {
                reads.push(total.to_vec()?);
            }
        }
        anyhow::Ok((reads, total.to_vec()?))
    };
    let single = run(0)?;
    ensure!(run(usize::MAX)? == single && run(2000)? == single);
    Ok(())
}

/// `other` plays code that was handed the stream and an address once, and never calls the first device again.
fn only_ops_on_shared_memory_end_a_burst(_: &Device) -> Result<()> {
    type Counter = gpu_core::Tensor<Cuda, i32>;
    let device = gpu_core::Device::<Cuda>::open(0)?;
    // SAFETY: `device` outlives it.
    let other = unsafe { Cuda::open_with(Cuda::handles(&device)?) }?;
    let (lent, private) = (Counter::zeros(&device, &[1])?, Counter::zeros(&device, &[1])?);
    // SAFETY: the element is that of `lent`, and both devices use one stream.
    let borrowed: Counter = unsafe { Cuda::borrow(&other, Cuda::lend(&lent)?, &[1], None, lent.clone()) }?;
    let count = |x: &Counter| map_into(x, x, |x| x + 1);
    let is_gathered = |x: &Counter| {
        let held = (0..100).map(|_| count(x).and_then(|()| Cuda::held_launches(&x.device())));
        held.sum::<gpu_core::Result<usize>>().map(|held| held > 0)
    };
    for round in 1..=3 {
        ensure!(is_gathered(&private)?, "no burst was gathered, which takes a driver for CUDA 12");
        map_into(&lent, &private, |x| x)?;
        ensure!(borrowed.item()? == 100 * round);
        ensure!(!is_gathered(&lent)? && !is_gathered(&borrowed)?);
        ensure!(lent.item()? == 100 * round + 200);
    }
    ensure!(is_gathered(&Counter::zeros(&other, &[1])?)?, "a device on a borrowed stream gathers nothing");
    drop((borrowed, lent));
    ensure!(is_gathered(&Counter::zeros(&device, &[1])?)?, "memory that was once lent still counts as shared");
    ensure!(is_gathered(&private)?);
    // SAFETY: the element is that of `private`, and both devices use one stream.
    let late: Counter = unsafe { Cuda::borrow(&other, Cuda::lend(&private)?, &[1], None, private.clone()) }?;
    ensure!(late.item()? == 400);
    Ok(())
}
