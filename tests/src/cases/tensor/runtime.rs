use std::thread;

use gpu_core::kernel::{Array, Output, Value, Workgroups, global_id, launch, launch_unchecked, when};
use gpu_core::{Backend, map};

use crate::support::*;

cases![
    large_transfers_arrive_whole,
    threads_share_a_device,
    a_kernel_reads_its_inputs_as_they_were,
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

fn a_kernel_reads_its_inputs_as_they_were(device: &Device) -> Result<()> {
    const LEN: usize = 3000;
    fn reverse((from, to, len): (Array<i32>, Array<i32>, Value<usize>)) {
        when(global_id().lt(len), || to.store(global_id(), from.load(len - 1 - global_id())));
    }
    for (shift, is_checked) in [(0, true), (5, true), (5, false)] {
        let x = Tensor::<i32>::arange(device, LEN + shift)?;
        let (from, to, workgroups) = (x.slice(0, shift..)?, x.slice(0, ..LEN)?, Workgroups::covering(LEN, 64));
        if is_checked {
            launch(device, "reverse", workgroups, (&from, Output(&to), LEN), reverse)?;
        } else {
            // SAFETY: both tensors have `LEN` elements.
            unsafe { launch_unchecked(device, "reverse", workgroups, (&from, Output(&to), LEN), reverse)? };
        }
        ensure!(to.to_vec()?.into_iter().eq((shift as i32..(LEN + shift) as i32).rev()), "shifted by {shift}");
    }
    // One tensor is both, deep in the arguments.
    let x = Tensor::new(device, &[1, 2, 3])?;
    launch(device, "rotate", Workgroups::new(1, 1), (vec![Output(&x)], (vec![&x],)), |(to, (from,))| {
        (0..3usize).for_each(|at| to[0].store((at + 1) % 3, from[0].load(at)));
    })?;
    ensure!(x.to_vec()? == [3, 1, 2]);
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
