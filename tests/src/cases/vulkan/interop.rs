//! The user's commands have no barriers, so under validation any gap in the promised order is a hazard.

use std::sync::Arc;

use ash::vk::{self, Handle};
use gpu_core::{Backend, ErrorKind, Tensor, f16, map_into};
use gpu_ops::prelude::Reductions;
use gpu_vulkan::{BufferOffset, Vulkan};

use super::user::{BUFFER_BYTES, with_user};
use crate::support::*;

cases![
    on "vulkan":
    work_on_one_queue_runs_in_order,
    borrowed_elements_may_start_anywhere,
    only_declared_features_are_used,
    the_owner_lives_as_long_as_views_and_recordings,
    what_cannot_work_is_refused;
    alone: a_device_of_ours_can_be_shared
];

fn increment<B: Backend>(x: &Tensor<B, i32>) -> gpu_core::Result<()> {
    map_into(x, x, |x| x + 1)
}

fn work_on_one_queue_runs_in_order(device: &Device) -> Result<()> {
    with_user(device, |user| {
        // SAFETY: the device, and the buffer with its first elements, outlive the closure.
        let (device, theirs) = unsafe {
            let device = Vulkan::open_with(user.handles)?;
            (device.clone(), Vulkan::borrow::<_, i32>(&device, user.at(0), &[4], None, ())?)
        };
        user.write(&[1, 2, 3, 4])?;
        let (recording, ()) = device.record(|| increment(&theirs))?;
        device.wait()?;
        ensure!(user.read::<i32>(4)? == [2, 3, 4, 5]);

        user.write(&[10, 20, 30, 40])?;
        recording.replay()?;
        let ours = Tensor::zeros(&device, &[4])?;
        ours.copy_from(&theirs)?;
        let lent = Vulkan::lend(&ours.slice(0, 2..)?)?;
        let (from, span) =
            (vk::Buffer::from_raw(lent.buffer), vk::BufferCopy::default().src_offset(lent.offset).size(8));
        // SAFETY: both buffers have these bytes, and `ours` is kept.
        user.submit(|commands| unsafe { user.device.cmd_copy_buffer(commands, from, user.buffer, &[span]) })?;
        // The library has nothing of its own left to wait for.
        device.wait()?;
        ensure!(user.read::<i32>(4)? == [31, 41, 31, 41]);

        increment(&theirs)?;
        Vulkan::submit(&device)?;
        user.write(&[0])?;
        ensure!(theirs.to_vec()? == [0, 42, 32, 42]);
        Ok(())
    })
}

fn borrowed_elements_may_start_anywhere(device: &Device) -> Result<()> {
    const LEN: usize = BUFFER_BYTES as usize / 4;
    with_user(device, |user| {
        // SAFETY: the user's device outlives the closure.
        let device = unsafe { Vulkan::open_with(user.handles) }?;
        let mut want: Vec<_> = (0..LEN as i32).collect();
        user.write(&want)?;
        // The runs overlap, so only their places in the buffer show that they must wait for each other.
        let runs = [(0, 9, 1), (1, 70, 1), (5, 3, 2), (64, 8, 1), (67, 300, 3), (LEN - 3, 3, 1), (LEN, 0, 1)];
        let borrow = |(first, len, stride): (usize, usize, usize)| {
            // SAFETY: each run lies in the buffer.
            unsafe { Vulkan::borrow(&device, user.at(4 * first as u64), &[len], Some(&[stride]), ()) }
        };
        let tensors = runs.into_iter().map(borrow).collect::<Result<Vec<_>, _>>()?;
        for (tensor, (first, len, stride)) in tensors.iter().zip(runs) {
            increment(tensor)?;
            want[first..].iter_mut().step_by(stride).take(len).for_each(|x| *x += 1);
        }
        ensure!(tensors[5].to_vec()? == want[LEN - 3..] && user.read::<i32>(LEN)? == want);
        ensure!(Vulkan::lend(&tensors[4])? == user.at(4 * 67));

        user.write(&[f16::ONE.to_bits(); 4])?;
        // SAFETY: the elements lie in the buffer.
        unsafe { Vulkan::borrow(&device, user.at(2), &[2], None, ()) }?.fill(f16::ZERO)?;
        ensure!(user.read::<u16>(4)? == [f16::ONE, f16::ZERO, f16::ZERO, f16::ONE].map(f16::to_bits));
        Ok(())
    })
}

fn only_declared_features_are_used(device: &Device) -> Result<()> {
    with_user(device, |user| {
        // SAFETY: the user's device outlives the closure.
        let device = unsafe { Vulkan::open_with(user.handles) }?;
        ensure!(Vulkan::handles(&device)? == user.handles);
        expect_refusal(Tensor::<_, f64>::zeros(&device, &[1]), &["f64"])?;
        // With the features, this would take subgroups and 16-bit access.
        let halves = Tensor::from_slice(&device, &[300], &[f16::from_f32(0.5); 300])?;
        ensure!(halves.sum(..)?.item()? == f16::from_f32(150.0));
        Ok(())
    })
}

fn the_owner_lives_as_long_as_views_and_recordings(device: &Device) -> Result<()> {
    with_user(device, |user| {
        let owner = Arc::new(());
        // SAFETY: the device, and the buffer with its first elements, outlive the closure.
        let tensor =
            unsafe { Vulkan::borrow(&Vulkan::open_with(user.handles)?, user.at(0), &[4], None, owner.clone()) }?;
        user.write(&[0; 4])?;
        let (recording, ()) = tensor.device().record(|| increment(&tensor))?;
        drop(tensor);
        recording.replay()?;
        ensure!(Arc::strong_count(&owner) == 2);
        drop(recording);
        ensure!(Arc::strong_count(&owner) == 1 && user.read::<i32>(4)? == [2; 4]);
        Ok(())
    })
}

fn what_cannot_work_is_refused(device: &Device) -> Result<()> {
    let cpu = gpu_core::Device::<gpu_cpu::Cpu>::open(0)?;
    expect_refusal(Vulkan::handles(&cpu), &["handles", "not a Vulkan one"])?;
    expect_refusal(Vulkan::lend(&Tensor::<_, i32>::zeros(&cpu, &[1])?), &["lend", "not a Vulkan one"])?;
    expect_refusal(device.record(|| Vulkan::submit(device)), &["submit", "recording"])?;
    with_user(device, |user| {
        let (mut no_queue, mut no_family) = (user.handles, user.handles);
        (no_queue.queue, no_family.queue_family) = (0, 99);
        // SAFETY: all that is wrong with these is documented to be refused, and nothing that is borrowed is used.
        unsafe {
            expect_refusal(Vulkan::open_with(no_queue), &["open_with", "queue", "null"])?;
            expect_refusal(Vulkan::open_with(no_family), &["compute queue", "family 99"])?;
            let device = Vulkan::open_with(user.handles)?;
            let borrow = |start, len| Vulkan::borrow::<_, i32>(&device, start, &[len], None, ());
            expect_refusal(borrow(user.at(2), 1), &["borrow", "aligned"])?;
            expect_refusal(borrow(BufferOffset::new(0, 0), 1), &["null"])?;
            expect_refusal(borrow(user.at(u64::MAX - 3), 2), &["past any buffer"])?;
            ensure!(borrow(user.at(0), 1 << 31).is_err_and(|error| error.kind() == ErrorKind::Unsupported));
        }
        Ok(())
    })
}

/// A second device on the same objects plays the other library.
fn a_device_of_ours_can_be_shared(device: &Device) -> Result<()> {
    let ours = Tensor::full(device, &[4], 5)?;
    Vulkan::submit(device)?;
    // SAFETY: `device` and `ours` outlive these, and only this thread uses the queue.
    let theirs = unsafe {
        let other = Vulkan::open_with(Vulkan::handles(device)?)?;
        ensure!(format!("{:?}", other.info().target) == format!("{:?}", device.info().target));
        Vulkan::borrow(&other, Vulkan::lend(&ours)?, &[4], None, ())?
    };
    increment(&theirs)?;
    Vulkan::submit(&theirs.device())?;
    ensure!(ours.to_vec()? == [6; 4]);
    Ok(())
}
