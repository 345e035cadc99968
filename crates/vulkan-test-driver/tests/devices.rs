//! The backend on each device that the driver can be. Each test runs in a process of its own, since the driver reads its
//! settings once. They are reported as ignored unless `VULKAN_TEST_DRIVER` names its manifest, which marks it as a
//! portability driver.

use std::env;
use std::process::{Command, ExitCode};

use gpu_core::internal::{Grid, Launch, Out};
use gpu_core::{Backend, ErrorKind, Result, map};
use gpu_ir::{Array, Var, barrier, for_range, local_id, subgroup};
use gpu_ops::prelude::*;
use gpu_vulkan::Vulkan;
use libtest_mimic::{Arguments, Failed, Trial};

type Device = gpu_core::Device<Vulkan>;
type Tensor<T> = gpu_core::Tensor<Vulkan, T>;

/// Names the one case that a child process runs.
const CASE: &str = "VULKAN_TEST_CASE";

macro_rules! cases {
    ($($run:ident on $device:literal,)*) => { [$((stringify!($run), $device, $run as fn() -> Result<()>)),*] };
}

fn main() -> ExitCode {
    let cases = cases![
        i64_tensors_work_without_int64_or_push_descriptors on "bare",
        a_last_subgroup_is_filled_up on "bare",
        tensors_go_past_the_carve_out on "carve-out",
        apple_has_subgroups_and_thirty_buffers on "apple",
        products_keep_their_values_for_metal on "apple",
        a_moltenvk_with_fast_math_is_refused on "old-apple",
        a_width_that_varies_is_not_used on "intel-mac",
    ];
    if let Ok(name) = env::var(CASE) {
        cases.iter().find(|case| case.0 == name).expect("the parent names a case").2().unwrap();
        return ExitCode::SUCCESS;
    }
    let no_driver = env::var_os("VULKAN_TEST_DRIVER").is_none();
    let trials =
        cases.map(|(name, device, _)| Trial::test(name, || in_child(name, device)).with_ignored_flag(no_driver));
    libtest_mimic::run(&Arguments::from_args(), trials.into()).exit_code()
}

fn in_child(case: &str, device: &str) -> Result<(), Failed> {
    let mut child = Command::new(env::current_exe()?);
    child.env("VK_DRIVER_FILES", env::var("VULKAN_TEST_DRIVER")?).env("VULKAN_TEST_DEVICE", device);
    let output = child.env(CASE, case).output()?;
    if output.status.success() {
        Ok(())
    } else {
        Err(format!("{}\n{}", output.status, String::from_utf8_lossy(&output.stderr)).into())
    }
}

fn i64_tensors_work_without_int64_or_push_descriptors() -> Result<()> {
    let device = Device::open(0)?;
    let numbers = [3, -7, 1 << 40, i64::MIN + 1, 0x1234_5678_9abc];
    let x = Tensor::from_slice(&device, &[5], &numbers)?;
    let (recording, y): (_, Tensor<i64>) = device.record(|| map(&x, |x| (x * 0x1_0000_0003_i64 + 5) / 1_000_003))?;
    recording.replay()?;
    assert_eq!(y.to_vec()?, numbers.map(|x| x.wrapping_mul(0x1_0000_0003).wrapping_add(5) / 1_000_003));
    assert_eq!(x.cast::<f32>()?.to_vec()?, numbers.map(|x| x as f32));
    assert_eq!(x.cast::<f64>().unwrap_err().kind(), ErrorKind::Unsupported);
    Ok(())
}

/// The loop's length comes from memory, which the added lanes do not read, and they must still reach its barriers.
fn a_last_subgroup_is_filled_up() -> Result<()> {
    const SIZE: u32 = 21;
    let device = Device::open(0)?;
    let (rounds, out) = (Tensor::from_slice(&device, &[1], &[3u32])?, Tensor::<u32>::zeros(&device, &[32])?);
    let (grid, arguments) = (Grid { groups: 1, size: SIZE }, (rounds.raw(), Out(out.raw())));
    let launch = Launch::new(device.runtime(), "rotate", grid, arguments, |(rounds, out)| {
        subgroup::allow_partial();
        let (board, held) = (Array::<u32>::workgroup(32), Var::<u32>::new(local_id()));
        for_range::<u32>(0u32, rounds.assume::<u32>().load(0), 1, |_| {
            board.store(local_id(), held.get());
            barrier();
            held.set(board.load((local_id() + 1) % SIZE));
            barrier();
        });
        out.assume::<u32>().store(local_id(), held.get() + 100 * subgroup::sum(gpu_ir::Value::from(1u32)));
    });
    launch.run()?;
    let width = device.info().target.subgroup_size;
    let expected =
        (0..32).map(|id| if id < SIZE { (id + 3) % SIZE + 100 * width.min(SIZE - id / width * width) } else { 0 });
    assert_eq!(out.to_vec()?, expected.collect::<Vec<_>>());
    Ok(())
}

fn tensors_go_past_the_carve_out() -> Result<()> {
    let device = Device::open(0)?;
    assert_eq!((device.info().memory >> 20, device.info().max_allocation >> 20), (48 + 128, 128));
    let ones = |mebibytes: usize| Tensor::<i32>::ones(&device, &[mebibytes << 18]);
    // The first fits the carve-out's size, but is refused there. The last fits only there.
    let tensors = [ones(40)?, ones(64)?, ones(32)?];
    for x in &tensors {
        assert_eq!(x.slice(0, -1..)?.item()?, 1);
    }
    assert_eq!(ones(32).unwrap_err().kind(), ErrorKind::OutOfMemory);
    Ok(())
}

fn apple_has_subgroups_and_thirty_buffers() -> Result<()> {
    let device = Device::open(0)?;
    let target = &device.info().target;
    assert!(target.subgroup_size >= 4 && target.max_buffers == 30, "{target:?}");
    assert_eq!(Tensor::<i32>::ones(&device, &[1000])?.sum(..)?.item()?, 1000);
    Ok(())
}

fn products_keep_their_values_for_metal() -> Result<()> {
    let device = Device::open(0)?;
    let numbers = [0.0, -0.0, 1.1, -3e30, f32::INFINITY];
    let squares: Tensor<f32> = map(&Tensor::from_slice(&device, &[5], &numbers)?, |x| x * x.abs())?;
    let bits: Vec<_> = squares.to_vec()?.into_iter().map(f32::to_bits).collect();
    assert_eq!(bits, numbers.map(|x| (x * x.abs()).to_bits()));
    Ok(())
}

fn a_moltenvk_with_fast_math_is_refused() -> Result<()> {
    let error = Vulkan::devices().unwrap_err();
    assert!(error.to_string().ends_with("it needs version 1.4 or later"), "{error}");
    Ok(())
}

fn a_width_that_varies_is_not_used() -> Result<()> {
    assert_eq!(Vulkan::devices()?[0].target.subgroup_size, 1);
    Ok(())
}
