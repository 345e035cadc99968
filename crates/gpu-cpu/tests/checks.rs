//! The mistakes that the CPU backend reports. What it computes is the conformance suite's to test.

use gpu_core::internal::{Const, Grid, Launch, Out};
use gpu_core::{Backend, Device, ErrorKind, Result, Tensor};
use gpu_cpu::{Cpu, simulate};
use gpu_ir::internal::Type;
use gpu_ir::{Array, barrier, exit_if, global_id, local_id, subgroup, when};
use rayon::prelude::*;

const SIZE: u32 = 64;

type Kernel = fn(Array<u32>);

fn host() -> Device<Cpu> {
    Device::open(0).unwrap()
}

/// Subgroups of 8, and 1 MiB of memory.
fn simulated() -> Device<Cpu> {
    let mut info = Cpu::devices().unwrap().remove(0);
    (info.target.subgroup_size, info.memory) = (8, 1 << 20);
    Device::from_runtime(simulate(info))
}

/// Runs two workgroups over a tensor with an element for each invocation.
fn run(device: &Device<Cpu>, kernel: Kernel) -> Result<Vec<u32>> {
    let out = Tensor::<Cpu, u32>::zeros(device, &[2 * SIZE as usize])?;
    let (runtime, grid) = (device.runtime(), Grid { groups: 2, size: SIZE });
    let launch =
        Launch::new(runtime, "probe", grid, (Out(out.raw()), Const(kernel)), |(out, kernel)| kernel(out.assume()));
    // SAFETY: this backend checks every access itself.
    unsafe { launch.run_unchecked()? };
    out.to_vec()
}

#[track_caller]
fn assert_fails(device: &Device<Cpu>, words: &str, kernel: Kernel) {
    let message = run(device, kernel).unwrap_err().to_string();
    assert!(message.contains("`probe`") && message.contains(words), "{message}");
}

/// A workgroup array that each invocation has written its own element of.
fn written() -> Array<u32> {
    let shared = Array::workgroup(SIZE);
    shared.store(local_id(), local_id());
    shared
}

#[test]
fn stray_accesses_are_errors() {
    let device = host();
    assert_fails(&device, "out of bounds", |out| out.store(global_id() + 1, 1));
    assert_fails(&device, "out of bounds", |out| out.store(0, out.load(2 * SIZE)));
    assert_fails(&device, "out of bounds", |out| out.store(0, out.load(local_id() - 1)));
    assert_fails(&device, "out of bounds", |out| _ = out.atomic_add(global_id() * 2, 1));
    assert_fails(&device, "misaligned", |out| out.store(0, out.load_many(local_id(), 4)[0]));
    assert_fails(&device, "misaligned", |out| out.store(0, out.load_many(local_id() % 16 * 4 + 2, 4)[0]));
    assert_fails(&device, "out of bounds", |out| out.store(0, out.load_many(local_id() % 16 * 4 + 68, 4)[0]));
    assert_fails(&device, "workgroup array 0", |_| written().store(local_id() + 1, 1));
    assert_fails(&device, "private array 0", |_| Array::<u32>::private(4).store(local_id() % 5, 1));
    let guarded = run(&device, |out| when(global_id().lt(3), || out.store(global_id() + 125, 1)));
    assert_eq!(guarded.unwrap()[124..], [0, 1, 1, 1]);
}

#[test]
fn races_are_found_only_in_simulation() {
    let races: [Kernel; 7] = [
        |out| out.store(global_id(), written().load(local_id() ^ 1)),
        |_| Array::<u32>::workgroup(1).store(0, 7),
        |_| _ = written().atomic_add(0, 1),
        |_| _ = written().load_many(local_id() / 4 * 4, 4),
        |_| {
            let shared = written();
            subgroup::barrier();
            _ = shared.load(local_id() ^ 8);
        },
        |_| {
            let shared = written();
            barrier();
            shared.store(local_id(), shared.load(local_id() ^ 1));
        },
        |_| {
            // The last to read is the one that writes.
            let shared = written();
            barrier();
            let first = shared.load(0);
            subgroup::barrier();
            when(local_id().eq(SIZE - 1), || shared.store(0, first));
        },
    ];
    for kernel in races {
        assert_fails(&simulated(), "race", kernel);
        run(&host(), kernel).unwrap();
    }
}

#[test]
fn operations_that_some_lanes_skip_are_errors() {
    let device = simulated();
    assert_fails(&device, "only 5 of 64", |_| when(local_id().lt(5), barrier));
    assert_fails(&device, "only 63 of 64", |_| {
        exit_if(local_id().eq(9));
        barrier();
    });
    assert_fails(&device, "only 4 of subgroup 1", |_| when(local_id().lt(12), subgroup::barrier));
    assert_fails(&device, "only 4 of subgroup 1", |out| {
        when(local_id().lt(12), || out.store(global_id(), subgroup::sum(local_id())));
    });
}

#[test]
fn unspecified_results_are_garbage() {
    let kernels: [Kernel; 4] = [
        |out| out.store(global_id(), Array::<u32>::workgroup(SIZE).load(local_id())),
        |out| out.store(global_id(), Array::<u32>::private(1).load(0)),
        |out| out.store(global_id(), subgroup::shuffle(local_id(), 8)),
        |out| out.store(global_id(), (local_id().cast::<f32>() - 100.0).cast_in_range(Type::U32).assume::<u32>()),
    ];
    for kernel in kernels {
        assert!(run(&simulated(), kernel).unwrap().into_iter().all(|bits| f32::from_bits(bits).is_nan()));
    }
}

/// Steps are run by recursion, and a test's thread has a small stack.
#[test]
fn the_deepest_nesting_runs() {
    fn nest(out: Array<u32>, depth: u32) {
        when(global_id().ge(depth), || if depth == 100 { out.store(global_id(), 1) } else { nest(out, depth + 1) });
    }
    assert_eq!(run(&host(), |out| nest(out, 1)).unwrap()[98..102], [0, 0, 1, 1]);
}

#[test]
fn a_full_device_refuses_and_recovers() {
    let device = simulated();
    let allocate = || Tensor::<Cpu, u32>::zeros(&device, &[150_000]);
    let first = allocate().unwrap();
    assert_eq!(allocate().err().map(|error| error.kind()), Some(ErrorKind::OutOfMemory));
    drop(first);
    assert!(allocate().is_ok());
}

/// A launch that waited inside rayon could pick up another of these while it held the device.
#[test]
fn rayon_tasks_share_a_device() {
    let device = host();
    let last = |i| Tensor::<Cpu, u32>::full(&device, &[1 << 18], i)?.slice(0, (1 << 18) - 1..)?.item();
    let values: Result<Vec<_>> = (0..32).into_par_iter().map(last).collect();
    assert!(values.unwrap().into_iter().eq(0..32));
}
