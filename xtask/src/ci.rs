//! `cargo xtask ci`: the steps, in order. A failed step does not stop the later ones, unless it is the build.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use duct::cmd;

use crate::platforms;
use crate::release::{few_dependencies, no_test_features};
use crate::report::{Outcome, Report, Skip, passes};
use crate::suite::{Backend, Suite};
use crate::tools::{Tools, Variables, with_variables};
use crate::workspace::Workspace;

#[derive(Args)]
pub struct Options {
    /// Run the conformance suite on this backend only
    #[arg(long)]
    backend: Option<Backend>,
    /// Run this stage only
    #[arg(long, value_name = "STAGE")]
    only: Option<Stage>,
    /// Run every case and type on every profile, not a sample of them
    #[arg(long)]
    full: bool,
    /// Compile every Level Zero module with ocloc, not one of each kernel family
    #[arg(long)]
    all_modules: bool,
    /// Fail if any step but CUDA execution is skipped
    #[arg(long)]
    strict: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Stage {
    Lints,
    Platforms,
    Tests,
    Suite,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<ExitCode> {
    let tools = Tools::new(workspace)?;
    std::thread::scope(|scope| {
        if options.only.is_none() && options.backend.is_none() {
            scope.spawn(|| tools.install_all());
        }
        stages(workspace, &tools, options)
    })
}

fn stages(workspace: &Workspace, tools: &Tools, options: &Options) -> Result<ExitCode> {
    let mut report = Report::new(options.strict);
    let wanted = |stage| options.only.is_none_or(|only| only == stage);
    if wanted(Stage::Lints) {
        lints(workspace, tools, &mut report, options.full);
    }
    if options.only.map_or(options.full, |only| only == Stage::Platforms) {
        platforms::check_each(workspace, tools, &mut report);
    }
    // One build of everything unifies features as `cargo test` does, so no dependency is compiled twice.
    let build = || passes(workspace.cargo("build --workspace --all-features --lib --bins --tests"));
    let built = (wanted(Stage::Tests) || wanted(Stage::Suite)) && report.step("build", build);
    if built && wanted(Stage::Tests) {
        tests(workspace, tools, &mut report);
    }
    if built && wanted(Stage::Suite) {
        let mut suite =
            Suite { workspace, tools, report: &mut report, full: options.full, all_modules: options.all_modules };
        for &backend in options.backend.as_ref().map_or(Backend::value_variants(), std::slice::from_ref) {
            suite.run(backend)?;
        }
    }
    Ok(report.finish())
}

fn lints(workspace: &Workspace, tools: &Tools, report: &mut Report, full: bool) {
    let component = |name: &str, arguments: &str| {
        let found = workspace.cargo(&format!("{name} --version")).stdout_null().stderr_null().run().is_ok();
        ensure!(found, Skip(format!("no `cargo {name}`: run `rustup component add rustfmt clippy`")));
        passes(workspace.cargo(&format!("{name} {arguments}")))
    };
    report.step("rustfmt", || component("fmt", "--all --check"));
    report.step("clippy", || component("clippy", "--workspace --all-features --all-targets -- -D warnings"));
    if full {
        // Its tokenizer takes longer to check than the library.
        let example = "--manifest-path examples/sentences/Cargo.toml";
        report.step("the example `sentences`", || {
            component("fmt", &format!("{example} --check"))?;
            component("clippy", &format!("{example} --locked --target-dir target/sentences -- -D warnings"))
        });
    }
    report.step("docs", || {
        passes(workspace.cargo("doc --workspace --all-features --no-deps").env("RUSTDOCFLAGS", "-D warnings"))
    });
    report.step("each crate alone", || {
        // Each has other features in its dependencies, which are then checked again.
        let chosen: Vec<_> = workspace.published.iter().filter(|&name| full || name == "gpu-ops").collect();
        for &name in &chosen {
            passes(workspace.cargo(&format!("check --package {name}"))).with_context(|| name.clone())?;
        }
        Ok(Outcome { passed: chosen.len(), ..Outcome::default() }.out_of(workspace.published.len()))
    });
    report.step("few dependencies", || few_dependencies(workspace));
    report.step("no test code for users", || no_test_features(workspace));
    match python_files(workspace) {
        Ok(files) if files.is_empty() => {}
        files => _ = report.step("ruff and mypy", || python_lints(workspace, tools, &files?)),
    }
}

fn python_files(workspace: &Workspace) -> Result<Vec<String>> {
    let list = cmd!("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.py").dir(&workspace.root);
    let files = list.read().context(Skip("cannot list the Python files: run this in a git checkout".into()))?;
    Ok(files.split_terminator('\0').map(str::to_owned).collect())
}

fn python_lints(workspace: &Workspace, tools: &Tools, files: &[String]) -> Result<Outcome> {
    let linters = tools.python_linters()?;
    let lint = |module, mode| {
        let arguments = ["-m", module, mode].into_iter().chain(files.iter().map(String::as_str));
        passes(cmd("python3", arguments).dir(&workspace.root).env("PYTHONPATH", &linters)).context(module)
    };
    lint("ruff", "check").and(lint("mypy", "--strict"))
}

fn tests(workspace: &Workspace, tools: &Tools, report: &mut Report) {
    let mut variables = Variables::new();
    // Without a driver, the tests that need it check nothing. This row is where that shows.
    report.step("drivers for the tests", || {
        let mut outcome = Ok(Outcome::PASSED);
        for set_up in tools.drivers() {
            match set_up {
                Ok(more) => variables.extend(more),
                Err(reason) => outcome = Err(reason),
            }
        }
        outcome
    });
    let command = with_variables(workspace.cargo("test --workspace --all-features --no-fail-fast --quiet"), &variables);
    report.step("unit, doc and CLI tests", || Outcome::of_tests(&command));
}
