//! How much memory the library holds of the driver, and how it divides work among submissions.

use std::thread;

use gpu_core::Tensor;
use gpu_core::internal::{Grid, Launch, Out, RawTensor};
use gpu_ir::{for_range, global_id, when};
use gpu_ops::prelude::Matmul;
use gpu_vulkan::Vulkan;

use super::spy::{seen, with_spy};
use crate::support::*;

cases![
    on "vulkan":
    released_memory_goes_back_to_the_driver,
    mixed_sizes_from_many_threads_do_not_fragment,
    long_work_is_divided_among_submissions,
    the_spans_of_a_long_sum_are_not_taken_for_tiles,
];

const MIB: usize = 1 << 20;

fn allocate(device: &gpu_core::Device<Vulkan>, bytes: usize) -> gpu_core::Result<RawTensor> {
    RawTensor::uninitialized(device.runtime(), Bool, &[bytes])
}

fn released_memory_goes_back_to_the_driver(device: &Device) -> Result<()> {
    with_spy(device, |open| {
        let device = open()?;
        ensure!(seen().allocated() == 0, "opening a device needs no memory");
        let pair = |number| Ok((allocate(&device, 100)?, allocate(&device, number * MIB)?));
        let (small, large): (Vec<_>, Vec<_>) = (1..20).map(pair).collect::<Result<_>>()?;
        drop(large);
        device.release_cached_memory()?;
        ensure!(seen().allocated() == 4 * MIB as u64, "small tensors keep one small block");
        drop(small);
        device.release_cached_memory()?;
        ensure!(seen().allocated() == 0);
        Ok(())
    })
}

/// The limit makes the pool give its blocks back again and again, while some tensors live through it all.
fn mixed_sizes_from_many_threads_do_not_fragment(device: &Device) -> Result<()> {
    const LIMIT: u64 = 256 << 20;
    let steps = if is_fast(device) { 20_000 } else { 2_000 };
    with_spy(device, |open| {
        let device = open()?;
        device.set_memory_limit(Some(LIMIT))?;
        let churn = |seed| {
            let (mut rng, mut slots, mut most) = (Rng::with_seed(seed), vec![None; 8], 0);
            for _ in 0..steps {
                let (slot, bits) = (rng.u32(1..1 << 8).trailing_zeros() as usize, rng.u32(..24));
                slots[slot] = Some(allocate(&device, rng.usize(1 << bits..2 << bits))?);
                most = seen().allocated().max(most);
            }
            ensure!(most <= 2 * LIMIT, "{most} bytes hold at most {LIMIT}");
            Ok(())
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..8).map(|seed| scope.spawn(move || churn(seed))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
        })
    })
}

/// Nothing tells how long a user's loop runs, so each of its workgroups is taken to go through all of its buffers.
fn long_work_is_divided_among_submissions(device: &Device) -> Result<()> {
    with_spy(device, |open| {
        let device = open()?;
        let x = Tensor::from_slice(&device, &[MIB / 4], &vec![0; MIB / 4])?;
        let count = |groups| {
            let (grid, arguments) = (Grid { groups, size: 1 }, (Out(x.raw()), 1_usize));
            let launch = Launch::new(device.runtime(), "loop", grid, arguments, |(x, rounds)| {
                let x = x.assume::<i32>();
                when(global_id().eq(0), || for_range::<usize>(0_usize, rounds, 1, |at| x.store(at, x.load(at) + 1)));
            });
            launch.run()
        };
        let submissions = |work: &dyn Fn() -> gpu_core::Result<()>| {
            device.wait()?;
            let before = seen().submissions;
            work().map(|()| seen().submissions - before)
        };
        let units = device.info().compute_units as usize;
        let ten = |groups| (0..10).try_for_each(|_| count(groups));
        let (light, heavy) = (device.record(|| ten(1))?.0, device.record(|| ten(64 * units))?.0);
        ensure!(submissions(&|| light.replay())? == 1);
        ensure!(submissions(&|| heavy.replay())? == 5);
        ensure!(submissions(&|| ten(64 * units))? == 5);
        (0..30).try_for_each(|_| heavy.replay())?;
        ensure!(x.slice(0, ..1)?.item()? == 350);
        Ok(())
    })
}

/// Each product has one tile, and so reads its 16 MiB once, however many workgroups share the sums.
fn the_spans_of_a_long_sum_are_not_taken_for_tiles(device: &Device) -> Result<()> {
    const TERMS: usize = 1 << 17;
    with_spy(device, |open| {
        let device = open()?;
        let x = Tensor::<_, f32>::ones(&device, &[TERMS, 16])?;
        let products = || (0..device.info().compute_units).map(|_| x.transpose(0, 1)?.matmul(&x)).collect();
        let (recording, products): (_, Vec<_>) = device.record(products)?;
        device.wait()?;
        let before = seen().submissions;
        recording.replay()?;
        let submissions = seen().submissions - before;
        ensure!(submissions == 1, "{submissions} submissions");
        ensure!(products[0].to_vec()? == [TERMS as f32; 256]);
        Ok(())
    })
}
