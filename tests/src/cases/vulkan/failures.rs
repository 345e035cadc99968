//! Each call to the driver fails in turn.

use std::collections::BTreeSet;

use ash::vk;
use gpu_core::internal::{Grid, Launch, Out};
use gpu_core::{ErrorKind, Tensor};
use gpu_vulkan::Vulkan;

use super::spy::{Opener, Pace, Plan, Seen, seen, with_spy};
use crate::support::*;

cases![on "vulkan": a_shortage_at_any_call_loses_no_work, a_long_shortage_gives_no_wrong_result, a_loss_at_any_call_is_an_error];

/// Adds 1, by more arguments than push constants hold.
fn count(x: &Tensor<Vulkan, i64>) -> gpu_core::Result<()> {
    let terms: Vec<_> = (0..33).map(|term| i64::from(term == 32)).collect();
    let (runtime, grid) = (x.raw().runtime(), Grid { groups: 1, size: 1 });
    let launch = Launch::new(runtime, "count", grid, (Out(x.raw()), terms), |(x, terms)| {
        let x = x.assume::<i64>();
        x.store(0u32, terms.into_iter().fold(x.load(0u32), |sum, term| sum + term));
    });
    launch.run()
}

/// Repeats a step until it does not run out of memory. So a step that fails must have done nothing.
fn persist<T>(step: impl Fn() -> gpu_core::Result<T>) -> gpu_core::Result<T> {
    let is_over =
        |result: &gpu_core::Result<T>| !matches!(result, Err(error) if error.kind() == ErrorKind::OutOfMemory);
    (0..20).map(|_| step()).find(is_over).unwrap_or_else(step)
}

/// Makes every kind of call, and gives a number that counts its launches.
fn work(open: Opener<'_>) -> gpu_core::Result<i64> {
    let device = persist(open)?;
    let (x, scratch) =
        (persist(|| Tensor::from_slice(&device, &[1], &[0]))?, persist(|| Tensor::from_slice(&device, &[1], &[0]))?);
    let start = persist(|| device.timestamp())?;
    persist(|| count(&x))?;
    // Recording runs its body even if it then fails.
    let (recording, ()) = persist(|| device.record(|| count(&scratch)))?;
    persist(|| scratch.copy_from_slice(&[100]))?;
    persist(|| recording.replay())?;
    persist(|| count(&x))?;
    let end = persist(|| device.timestamp())?;
    persist(|| end.since(&start))?;
    persist(|| count(&x))?;
    persist(|| device.wait())?;
    Ok(persist(|| x.item())? + persist(|| scratch.item())?)
}

const LAUNCHES: i64 = 104;

/// Runs the work with `length` calls failing from each call on, and checks that nothing leaks.
fn sweep(
    device: &Device,
    (code, length): (vk::Result, usize),
    is_acceptable: impl Fn(&gpu_core::Result<i64>) -> bool,
) -> Result<()> {
    with_spy(device, |open| {
        for pace in [Pace::Instant, Pace::Slow] {
            let mut reached = BTreeSet::new();
            for first in 0.. {
                *seen() = Seen::default();
                seen().plan = Some(Plan { calls: first..first.saturating_add(length), code, pace });
                let result = work(open);
                let seen = seen();
                let Some(&name) = seen.failed.first() else {
                    ensure!(result? == LAUNCHES);
                    break;
                };
                reached.insert(name);
                let story = format!("after {:?} failed, from call {first}, at pace {pace:?}", seen.failed);
                ensure!(is_acceptable(&result), "{result:?} {story}");
                ensure!(seen.objects == 0 && seen.allocated() == 0, "a leak {story}");
            }
            let of_descriptor_sets = if reached.contains("vkCreateDescriptorPool") { 2 } else { 0 };
            ensure!(reached.len() == 19 + of_descriptor_sets, "only {reached:?} were reached at pace {pace:?}");
        }
        Ok(())
    })
}

fn is_right(result: &gpu_core::Result<i64>) -> bool {
    matches!(result, Ok(LAUNCHES))
}

fn is_right_or_lost(result: &gpu_core::Result<i64>) -> bool {
    is_right(result) || matches!(result, Err(error) if error.kind() == ErrorKind::DeviceLost)
}

fn a_shortage_at_any_call_loses_no_work(device: &Device) -> Result<()> {
    sweep(device, (vk::Result::ERROR_OUT_OF_DEVICE_MEMORY, 1), is_right)
}

/// A wait that cannot submit or cannot wait has to give up the device.
fn a_long_shortage_gives_no_wrong_result(device: &Device) -> Result<()> {
    sweep(device, (vk::Result::ERROR_OUT_OF_HOST_MEMORY, 4), is_right_or_lost)
}

/// A loss as the device closes has no one to tell.
fn a_loss_at_any_call_is_an_error(device: &Device) -> Result<()> {
    sweep(device, (vk::Result::ERROR_DEVICE_LOST, usize::MAX), is_right_or_lost)
}
