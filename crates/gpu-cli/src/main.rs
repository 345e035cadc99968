//! `gpuops`: lists GPUs, and runs tensor, sparse and graph ops on files.

mod backend;
mod check;
mod devices;
#[cfg(feature = "dump")]
mod dump;
mod format;
mod inputs;
mod ops;
mod output;
mod run;
mod train;
mod wgsl;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Runs tensor, sparse and graph ops on CUDA, Vulkan, Level Zero or the CPU.
#[derive(Parser)]
#[command(name = "gpuops", version)]
enum Command {
    /// List every backend's devices and their capabilities, or why it is unavailable
    Devices,
    /// Check a sample of every family of ops on a device, and measure its speed
    Check(check::Arguments),
    /// List the ops, with their inputs, parameters and outputs
    Ops(ops::Arguments),
    /// Run one op on files
    Run(run::Arguments),
    /// Run a line of WGSL over the elements of files
    Eval(wgsl::EvalArguments),
    /// Run a WGSL compute shader on files
    Shader(wgsl::ShaderArguments),
    /// Train a graph convolutional network to classify nodes
    Gcn(train::Arguments),
    /// Train a graph attention network to classify nodes
    Gat(train::Arguments),
    /// Train GraphSAGE to classify nodes
    Sage(train::Arguments),
    /// Train GATv2 to classify nodes
    Gatv2(train::Arguments),
    /// Train a graph transformer to classify nodes
    Transformer(train::Arguments),
}

fn main() -> ExitCode {
    let command = match Command::try_parse() {
        Ok(command) => command,
        Err(error) => return refuse_usage(&error),
    };
    let out = &mut io::stdout().lock();
    let result = match command {
        Command::Devices => devices::list(out),
        Command::Check(arguments) => check::run(&arguments, out),
        Command::Ops(arguments) => ops::list(&arguments, out),
        Command::Run(arguments) => run::run(&arguments),
        Command::Eval(arguments) => wgsl::eval(&arguments),
        Command::Shader(arguments) => wgsl::shader(&arguments),
        Command::Gcn(arguments) => train::run(train::Kind::Gcn, &arguments, out),
        Command::Gat(arguments) => train::run(train::Kind::Gat, &arguments, out),
        Command::Sage(arguments) => train::run(train::Kind::Sage, &arguments, out),
        Command::Gatv2(arguments) => train::run(train::Kind::Gatv2, &arguments, out),
        Command::Transformer(arguments) => train::run(train::Kind::Transformer, &arguments, out),
    };
    match result {
        Err(error) if !is_closed_pipe(&error) => {
            report(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Prints help or a usage error. Like any refusal of `run`, the error names the op.
fn refuse_usage(error: &clap::Error) -> ExitCode {
    match op_to_run() {
        Some(op) if error.use_stderr() => {
            report(error.to_string().trim_end().replacen("error: ", &format!("error: {op}: "), 1));
            ExitCode::from(2)
        }
        _ => error.exit(),
    }
}

/// The op on a `run` command line that does not parse as a whole.
fn op_to_run() -> Option<String> {
    let matches = Command::command().ignore_errors(true).try_get_matches().ok()?;
    matches.subcommand_matches("run")?.get_one("op").cloned()
}

/// Whether the reader of standard output has had enough, as `head` does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
fn report(line: impl std::fmt::Display) {
    // In one piece: standard error has no buffer, and ranks share it.
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}
