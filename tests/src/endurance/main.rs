//! What a service needs of a device, at sizes that take a real GPU. Each case prints its figures.

mod full;
mod large;
mod speed;
mod threads;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use gpu_auto::Auto;
use gpu_core::{DeviceKind, ErrorKind};
use libtest_mimic::Trial;

type Device = gpu_core::Device<Auto>;
type Tensor<T> = gpu_core::Tensor<Auto, T>;

/// Sizes that the host's cores get through in a moment.
const SHRINK_WITHOUT_A_GPU: u32 = 18;

/// Tries a device with huge tensors, full memory and many threads, and times its start and its transfers.
#[derive(Parser)]
struct Options {
    /// cuda, vulkan, levelzero or cpu.
    #[arg(long, default_value = "cpu")]
    backend: String,
    /// Halves every size so many times [default: 0 on a GPU, and otherwise 18]
    #[arg(long, value_parser = clap::value_parser!(u32).range(..=20))]
    shrink: Option<u32>,
    /// Computes one result, and prints it.
    #[arg(long, hide = true)]
    first_result: bool,
    #[command(flatten)]
    libtest: libtest_mimic::Arguments,
}

/// What a case runs on.
#[derive(Clone)]
struct Setting {
    backend: String,
    shrink: u32,
}

impl Setting {
    fn open(&self) -> Result<Device> {
        Ok(Auto::open_backend(&self.backend, 0)?)
    }

    fn scaled(&self, size: usize) -> usize {
        (size >> self.shrink).max(1)
    }
}

/// A name, the bytes that it needs in one tensor before shrinking, and the case. It needs twice those in all.
type Case = (&'static str, usize, fn(&Setting) -> Result<()>);

const CASES: &[Case] = &[
    ("speed::start", 0, speed::start),
    ("speed::transfers", 1 << 30, speed::transfers),
    ("large::refusals", 0, large::refusals),
    ("large::flags_and_repeats", 1 << 31, large::flags_and_repeats),
    ("large::reductions_and_scans", 36 << 30, large::reductions_and_scans),
    ("large::indexing", 36 << 30, large::indexing),
    ("large::views_and_products", 36 << 30, large::views_and_products),
    ("large::selection_and_draws", 36 << 30, large::selection_and_draws),
    ("full::memory", 0, full::memory),
    ("threads::million_ops", 0, threads::million_ops),
];

fn main() -> Result<ExitCode> {
    let Options { backend, shrink, first_result, mut libtest } = Options::parse();
    if first_result {
        return speed::first_result(&Auto::open_backend(&backend, 0)?).map(|()| ExitCode::SUCCESS);
    }
    let info = match Auto::backend_devices(&backend) {
        Ok(mut devices) => devices.remove(0),
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            println!("skipped: {error}");
            return Ok(ExitCode::SUCCESS);
        }
        Err(error) => return Err(error.into()),
    };
    let is_gpu = info.kind <= DeviceKind::IntegratedGpu;
    let setting = Setting { backend, shrink: shrink.unwrap_or(if is_gpu { 0 } else { SHRINK_WITHOUT_A_GPU }) };
    println!("device: {}, with sizes halved {} times", info.name, setting.shrink);
    let trial = |&(name, bytes, run): &Case| {
        let (setting, fits) =
            (setting.clone(), setting.scaled(bytes) as u64 <= info.max_allocation.min(info.memory / 2));
        Trial::test(name, move || Ok(run(&setting).map_err(|error| format!("{error:#}"))?)).with_ignored_flag(!fits)
    };
    // Each case has the device and the process to itself.
    libtest.test_threads = Some(1);
    Ok(libtest_mimic::run(&libtest, CASES.iter().map(trial).collect()).exit_code())
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
