//! The pool, its limit, and the cache of kernels.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use anyhow::{Result, ensure};
use fastrand::Rng;
use gpu_core::kernel::{Const, Output, Workgroups, launch};
use gpu_core::{ErrorKind, MemoryUsage, map};

use crate::flaky::{Controls, Object};
use crate::{Device, Tensor};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// Memory that is never touched, and so costs nothing.
fn take(device: &Device, bytes: u64) -> gpu_core::Result<Tensor<bool>> {
    // SAFETY: nothing reads it.
    unsafe { Tensor::uninitialized(device, &[bytes as usize]) }
}

fn in_kib(device: &Device) -> [u64; 3] {
    let MemoryUsage { used, cached, peak, .. } = device.memory_usage();
    [used, cached, peak].map(|bytes| bytes / KIB)
}

#[test]
fn usage_follows_tensors_and_their_views() -> Result<()> {
    let device = Device::open(0)?;
    let (large, small) = (take(&device, 64 * KIB + 1)?, take(&device, 4 * KIB)?);
    let view = large.slice(0, ..1)?;
    drop((large, small));
    assert_eq!(in_kib(&device), [72, 4, 76]);
    drop(view);
    let _again = take(&device, 70 * KIB)?;
    assert_eq!(in_kib(&device), [72, 4, 76]);
    device.release_cached_memory()?;
    assert_eq!(in_kib(&device), [72, 0, 76]);
    Ok(())
}

#[test]
fn the_limit_empties_the_cache_before_it_refuses() -> Result<()> {
    let device = Device::open(0)?;
    device.set_memory_limit(Some(100 * KIB))?;
    drop(take(&device, 64 * KIB)?);
    let (first, second) = (take(&device, 48 * KIB)?, take(&device, 48 * KIB)?);
    let error = take(&device, 8 * KIB).unwrap_err();
    ensure!(error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("limit of 102400"), "{error}");
    assert_eq!(in_kib(&device), [96, 0, 96]);

    device.set_memory_limit(Some(50 * KIB))?;
    drop(first);
    ensure!(take(&device, 48 * KIB).is_err(), "a cached block gets past a lowered limit");
    drop(second);
    let _only = take(&device, 48 * KIB)?;
    assert_eq!(in_kib(&device), [48, 0, 96]);
    device.set_memory_limit(None)?;
    Ok(take(&device, MIB).map(drop)?)
}

#[test]
fn threads_cannot_pass_the_limit_together() -> Result<()> {
    let device = Device::open(0)?;
    device.set_memory_limit(Some(64 * KIB))?;
    let churn = |seed: u64| {
        let mut rng = Rng::with_seed(seed);
        for round in 0..300 {
            let len = rng.usize(1..10_000);
            match Tensor::full(&device, &[len], round) {
                Ok(tensor) => assert!(tensor.to_vec().unwrap() == vec![round; len]),
                Err(error) => assert_eq!(error.kind(), ErrorKind::OutOfMemory),
            }
            let usage = device.memory_usage();
            assert!(usage.used + usage.cached <= 64 * KIB, "{usage:?}");
            if round % 50 == 0 {
                device.release_cached_memory().unwrap();
            }
        }
    };
    thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || churn(seed))));
    device.release_cached_memory()?;
    assert_eq!(in_kib(&device)[..2], [0, 0]);
    Ok(())
}

#[test]
fn sizes_that_never_return_are_not_hoarded() -> Result<()> {
    let device = Device::open(0)?;
    for bytes in (8..=32).map(|size| size * size * size * KIB) {
        let held = (0..32 * MIB / bytes).map(|_| take(&device, bytes)).collect::<Result<Vec<_>, _>>()?;
        drop(held);
        let usage = device.memory_usage();
        ensure!(usage.cached <= 5 * usage.peak + 128 * MIB, "{usage:?}");
    }
    Ok(())
}

/// Were each request to look through all the temporaries, this would take minutes.
#[test]
fn a_recording_reuses_its_temporaries_among_many_live_ones() -> Result<()> {
    const LIVE: u64 = 100_000;
    let device = Device::open(0)?;
    let _recording = device.record(|| {
        let mut live = (0..LIVE).map(|_| take(&device, 256)).collect::<Result<Vec<_>, _>>()?;
        live.iter_mut().try_for_each(|oldest| take(&device, 256).map(|new| *oldest = new))
    })?;
    let usage = device.memory_usage();
    ensure!((LIVE..LIVE + LIVE / 50).contains(&(usage.peak / 256)), "{usage:?}");
    Ok(())
}

#[test]
fn numbers_in_a_closure_compile_nothing() -> Result<()> {
    let device = Device::open(0)?;
    let x = Tensor::full(&device, &[3], 2.0f32)?;
    let with = |number: f32| map(&x, |x| (x * number + number).pow(number).maximum(1.0) / number).map(drop);
    with(0.3)?;
    let kernels = device.compiled_kernels();
    [0.0, -0.0, 1.0, 2.0, 0.5, -1.0, f32::NAN, f32::INFINITY].into_iter().try_for_each(with)?;
    assert_eq!(device.compiled_kernels(), kernels);
    Ok(())
}

#[test]
fn endless_constants_do_not_grow_the_cache_of_kernels() -> Result<()> {
    let controls = Arc::<Controls>::default();
    let device = controls.open()?;
    let out = Tensor::<u32>::zeros(&device, &[1])?;
    let store = |number: u32| {
        launch(&device, "store", Workgroups::new(1, 1), (Output(&out), Const(number)), |(out, it)| out.store(0, it))
    };
    let (recording, ()) = device.record(|| store(u32::MAX))?;
    (0..5000).try_for_each(store)?;
    ensure!(controls.alive(Object::Program) <= 4096 && controls.freed_in_flight.load(SeqCst) == 0);
    assert_eq!(out.item()?, 4999);
    recording.replay()?;
    assert_eq!(out.item()?, u32::MAX);
    Ok(())
}

#[test]
fn a_constant_cannot_stand_for_other_arguments() -> Result<()> {
    /// Hashes with no mark of where it ends.
    #[derive(Clone)]
    struct Bytes(&'static [u8]);

    impl Hash for Bytes {
        fn hash<H: Hasher>(&self, state: &mut H) {
            state.write(self.0);
        }
    }

    let device = Device::open(0)?;
    let out = Tensor::<u32>::zeros(&device, &[1])?;
    for first in [&b"ab"[..], b"a"] {
        let arguments = (Output(&out), Const(Bytes(first)), Const(Bytes(&b"abc"[first.len()..])));
        let kernel = |(out, first, _): (gpu_core::kernel::Array<u32>, Bytes, Bytes)| out.store(0, first.0.len() as u32);
        launch(&device, "length", Workgroups::new(1, 1), arguments, kernel)?;
        assert_eq!(out.item()? as usize, first.len());
    }
    Ok(())
}
