//! The conformance suite: one list of cases, run on whichever backend is asked for.

mod cases;
mod compilers;
mod op_table;
mod profile;
#[path = "../shaders/mod.rs"]
mod sample_shaders;
mod support;

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use clap::Parser;
use gpu_core::ErrorKind;
use libtest_mimic::Trial;

use crate::profile::{Opener, Profile};
use crate::support::sample::{ALWAYS, Sample};

/// Runs the conformance suite on one backend.
#[derive(Parser)]
struct Options {
    /// The backend, or the device that gpu-cpu simulates.
    #[arg(long, value_enum, default_value = "cpu")]
    backend: Profile,
    /// Writes each kernel's PTX, WGSL or SPIR-V into this folder.
    #[arg(long)]
    dump: Option<PathBuf>,
    /// Runs the cases whose names hold any of these words.
    #[arg(long, value_delimiter = ',', default_value = "")]
    only: Vec<String>,
    /// Takes every `--shards`th case, starting from this one, so that several processes can share the suite.
    #[arg(long, default_value_t = 0)]
    shard: usize,
    /// How many processes share the suite.
    #[arg(long, default_value = "1")]
    shards: NonZero<usize>,
    #[command(flatten)]
    sample: Sample,
    /// Gives a GPU the small inputs that software devices get, for a run under a slow checker.
    #[arg(long)]
    small: bool,
    /// Gives a profile's compiler only so many kernels of each family, the largest first.
    #[arg(long, value_name = "N")]
    largest: Option<usize>,
    /// Writes the manual's table of ops, with the worst errors of this run, into this file.
    #[arg(long)]
    op_table: Option<PathBuf>,
    #[command(flatten)]
    libtest: libtest_mimic::Arguments,
}

fn main() -> anyhow::Result<ExitCode> {
    let Options { backend, dump, only, shard, shards, sample, small, largest, op_table, libtest } = Options::parse();
    for start in ALWAYS {
        anyhow::ensure!(cases::all().any(|case| case.name().starts_with(start)), "no case starts with {start}");
    }
    support::SMALL.store(small, Ordering::Relaxed);
    let opener = Arc::new(Opener::new(backend, dump));
    opener.dump_pipelines()?;
    let device = match opener.open() {
        Ok(device) => Some(device),
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            println!("skipped: {error}");
            None
        }
        Err(error) => return Err(error.into()),
    };
    if let Some(device) = &device {
        println!("device: {}", device.info().name);
    }
    let mut chosen: Vec<_> = cases::all().filter(|case| only.iter().any(|word| case.name().contains(word))).collect();
    // This gives each shard as many of those that run.
    chosen.sort_by_key(|case| !sample.holds(case));
    let trials = chosen.into_iter().skip(shard).step_by(shards.get()).map(|case| {
        let device = device.clone().filter(|device| case.backend.is_none_or(|name| name == device.info().backend));
        let (opener, absent) = (opener.clone(), device.is_none());
        let run = move || {
            sample.begin(case);
            compilers::CASE.set(case.name());
            let shared = device.ok_or("the backend is absent")?;
            let device = if case.alone { opener.open()? } else { shared };
            // Waiting also takes any bad index that the case left unread, which would fail this thread's next case.
            let outcome = ((case.run)(&device), device.wait(), device.release_cached_memory());
            outcome.0.map_err(|error| format!("{error:#}"))?;
            Ok(outcome.1.and(outcome.2)?)
        };
        Trial::test(case.name(), run).with_ignored_flag(absent || !sample.holds(case))
    });
    let conclusion = libtest_mimic::run(&libtest, trials.collect());
    if let Some(path) = op_table {
        std::fs::write(path, op_table::render())?;
    }
    let Some(Ok(backlog)) = &opener.backlog else { return Ok(conclusion.exit_code()) };
    let every_kernel = libtest_mimic::Arguments { filter: None, ..libtest };
    let compiled = libtest_mimic::run(&every_kernel, backlog.trials(largest.unwrap_or(usize::MAX)));
    Ok(if conclusion.has_failed() { conclusion } else { compiled }.exit_code())
}
