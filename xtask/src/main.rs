//! `cargo xtask`: the workspace's checks, software drivers, bundles and packages. `docs/testing.md` is the manual.

mod ci;
mod debian;
mod kernels;
mod platforms;
mod release;
mod report;
mod share;
mod suite;
mod tools;
mod vendors;
mod workspace;

use std::env::consts::EXE_SUFFIX;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::tools::Tools;
use crate::workspace::Workspace;

/// The workspace's checks, software drivers, bundles and packages.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Runs the lints, the tests, and the conformance suite on each backend
    Ci(ci::Options),
    /// Gives the suite's kernels to AMD's, Intel's and Apple's compilers, without their GPUs
    Vendors(vendors::Options),
    /// Runs a command on the software drivers; `gpuops` in it is a fresh optimised build
    Exec {
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Builds gpuops, conformance, endurance and scoreboard for a GPU machine that has no Rust
    Bundle {
        /// Where the programs go
        dir: PathBuf,
    },
    /// Packages the last commit, and uses it from outside the checkout as a new user would; publishes nothing
    Release,
}

fn main() -> ExitCode {
    let task = Task::parse();
    let done = Workspace::find().and_then(|workspace| match task {
        Task::Ci(options) => ci::run(&workspace, &options),
        Task::Vendors(options) => vendors::run(&workspace, &options),
        Task::Exec { command } => exec(&workspace, &command),
        Task::Bundle { dir } => bundle(&workspace, &dir),
        Task::Release => release::run(&workspace),
    });
    done.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn exec(workspace: &Workspace, words: &[OsString]) -> Result<ExitCode> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);

    let tools = Tools::new(workspace)?;
    workspace.build("--package level-zero-test-driver --package vulkan-test-driver")?;
    for set_up in tools.drivers() {
        match set_up {
            Ok(variables) => _ = command.envs(variables),
            Err(reason) => eprintln!("warning: {reason:#}"),
        }
    }
    let mut programs = Vec::from_iter(tools.mpi_programs());
    if words.iter().any(|word| word == "gpuops") {
        workspace.build("--release --package gpu-cli")?;
        programs.push(workspace.target.join("release"));
    }
    command.env("PATH", tools::search_first("PATH", programs)?);
    let status = command.status().with_context(|| format!("cannot run {}", words[0].display()))?;
    Ok(exit_code(status))
}

/// What a shell would put in `$?`.
fn exit_code(status: ExitStatus) -> ExitCode {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return ExitCode::from(128 + signal as u8);
    }
    status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}

fn bundle(workspace: &Workspace, dir: &Path) -> Result<ExitCode> {
    const MAX_BYTES: u64 = 60_000_000;
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    workspace.build("--release --bins --package gpu-cli --package gpu-conformance --package gpu-benches")?;
    let mut bytes = 0;
    for program in ["gpuops", "conformance", "endurance", "scoreboard"] {
        let file = format!("{program}{EXE_SUFFIX}");
        bytes += fs::copy(workspace.target.join("release").join(&file), dir.join(&file))
            .with_context(|| format!("cannot copy {file} to {}", dir.display()))?;
    }
    ensure!(bytes < MAX_BYTES, "the bundle has {bytes} bytes, and must stay under {MAX_BYTES}");
    println!("{}: {:.1} MB", dir.display(), bytes as f64 / 1e6);
    Ok(ExitCode::SUCCESS)
}
