//! A program survives a failure at each of its calls in turn, and the host waits no more and no less than it must.

use std::ffi::{CStr, c_char};
use std::sync::LazyLock;

use gpu_core::kernel::{Output, Workgroups, launch, local_id};
use gpu_core::{ErrorKind, Recording, Result, map_into};
use gpu_levelzero::LevelZero;
use libloading::Library;

use crate::{Case, case};

type Device = gpu_core::Device<LevelZero>;
type Tensor = gpu_core::Tensor<LevelZero, i32>;

pub const CASES: &[Case] = &[
    case!(any_allocation_may_fail),
    case!(any_submission_may_fail),
    case!(the_device_may_be_lost_at_any_call),
    case!(a_long_replay_runs_whole_or_loses_the_device),
    case!(the_host_runs_ahead_but_not_far),
];

/// The driver that the loader has, since a library is loaded only once.
static DRIVER: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: the test driver has no initialisers.
    unsafe { Library::new(std::env::var_os("ZE_ENABLE_ALT_DRIVERS").unwrap()) }.unwrap()
});

/// Gives the number of calls that were counted for the failure asked for before.
fn fail(what: &CStr, nth: u32) -> u32 {
    // SAFETY: this is the function's type.
    unsafe { DRIVER.get::<extern "C" fn(*const c_char, u32) -> u32>("testDriverFail") }.unwrap()(what.as_ptr(), nth)
}

fn count(function: &str) -> usize {
    // SAFETY: this is the type of the driver's counters.
    unsafe { DRIVER.get::<extern "C" fn() -> usize>(function) }.unwrap()()
}

/// Tries once more after running out of memory.
fn retry<T>(step: impl Fn() -> Result<T>) -> Result<T> {
    step().or_else(|error| if error.kind() == ErrorKind::OutOfMemory { step() } else { Err(error) })
}

fn add(total: &Tensor, term: &Tensor) -> Result<()> {
    map_into(total, (total, term), |total, term| total + term)
}

/// A step that fails must do nothing, and one that succeeds must do all, for the total to come out right.
fn program(device: &Device) -> Result<()> {
    let upload = |values: [i32; 2]| retry(|| Tensor::from_slice(device, &[2], &values));
    let (term, total) = (upload([1, 10])?, upload([0, 0])?);
    let start = retry(|| device.timestamp())?;
    let (recording, ()) = retry(|| device.record(|| add(&total, &term).and_then(|()| add(&total, &total))))?;
    retry(|| total.copy_from_slice(&[5, 7]))?;
    // Freeing memory must be safe even where the wait before it fails.
    drop(upload([0, 0])?);
    retry(|| device.release_cached_memory())?;
    for _ in 0..3 {
        retry(|| recording.replay())?;
    }
    retry(|| add(&total, &term))?;
    retry(|| recording.replay())?;
    let end = retry(|| device.timestamp())?;
    drop(recording);
    assert!(retry(|| end.since(&start))?.as_secs() < 600);
    assert_eq!(retry(|| total.to_vec())?, [112, 432]);
    retry(|| add(&total, &term))
}

/// Runs `attempt` with the first call failing, then the second, until it makes too few. Gives how many it makes.
fn at_each_call(what: &CStr, mut attempt: impl FnMut()) -> u32 {
    let mut is_too_late = |nth| {
        fail(what, nth);
        attempt();
        assert_eq!(count("testDriverObjects"), 0, "a failure of call {nth} leaked");
        fail(what, 0) < nth
    };
    (1..).find(|&nth| is_too_late(nth)).unwrap() - 1
}

fn survives_each(what: &CStr) -> u32 {
    at_each_call(what, || program(&retry(|| Device::open(0)).unwrap()).unwrap())
}

fn any_allocation_may_fail() {
    assert!(survives_each(c"allocation") > 20);
}

fn any_submission_may_fail() {
    assert!(survives_each(c"submission") > 40);
}

fn the_device_may_be_lost_at_any_call() {
    let mut losses = 0;
    at_each_call(c"device", || {
        let run = |device: Device| {
            // It stays lost.
            program(&device).inspect_err(|_| assert_eq!(program(&device).unwrap_err().kind(), ErrorKind::DeviceLost))
        };
        if let Err(error) = Device::open(0).and_then(run) {
            assert_eq!(error.kind(), ErrorKind::DeviceLost, "{error}");
            losses += 1;
        }
    });
    assert!(losses > 60, "{losses}");
}

/// A total of 0, and a recording that adds 1 to it so many times.
fn counter(launches: usize) -> (Device, Tensor, Recording) {
    let device = Device::open(0).unwrap();
    let total = Tensor::from_slice(&device, &[2], &[0; 2]).unwrap();
    // A recording would fuse elementwise ops.
    let count = |_| {
        launch(&device, "count", Workgroups::new(1, 2), Output(&total), |total| {
            total.store(local_id(), total.load(local_id()) + 1)
        })
    };
    let (recording, ()) = device.record(|| (0..launches).try_for_each(count)).unwrap();
    total.copy_from_slice(&[0; 2]).unwrap();
    (device, total, recording)
}

fn a_long_replay_runs_whole_or_loses_the_device() {
    let outcome = |nth| {
        let (_, total, recording) = counter(130);
        fail(c"submission", nth);
        let replayed = retry(|| recording.replay()).map_err(|error| error.kind());
        (replayed, total.to_vec().map(|total| total[0]).map_err(|error| error.kind()))
    };
    let whole = (Ok(()), Ok(130));
    let lost = (Err(ErrorKind::DeviceLost), Err(ErrorKind::DeviceLost));
    // Each of its two lists takes five submissions, and the host can stand in for the fifth.
    let expected = [whole, whole, whole, whole, whole, lost, lost, lost, lost, whole];
    assert_eq!((1..=10).map(outcome).collect::<Vec<_>>(), expected);
}

/// How many launches the device has run during `work`, which in this driver it does only while the host waits.
fn run_during(work: impl FnOnce() -> Result<()>) -> usize {
    let before = count("testDriverLaunches");
    work().unwrap();
    count("testDriverLaunches") - before
}

fn the_host_runs_ahead_but_not_far() {
    let (device, total, recording) = counter(3);
    device.wait().unwrap();
    let replay_and_add = || recording.replay().and_then(|()| add(&total, &total));
    assert_eq!(run_during(|| replay_and_add().and_then(|()| replay_and_add())), 0);
    assert!((3..7).contains(&run_during(|| recording.replay())), "the third replay waits for the first alone");
    assert_eq!(total.to_vec().unwrap(), [21; 2]);
    assert_eq!(run_during(|| (0..300).try_for_each(|_| add(&total, &total))), 300 - 256);
}
