//! `cargo check` of the published crates for the platforms that no test runs on.

use std::path::Path;

use anyhow::Result;
use duct::cmd;

use crate::report::{Outcome, Report, passes};
use crate::tools::Tools;
use crate::workspace::Workspace;

const PLATFORMS: [(&str, &str); 3] = [
    ("macOS on ARM", "aarch64-apple-darwin"),
    ("Windows", "x86_64-pc-windows-msvc"),
    ("Linux on ARM", "aarch64-unknown-linux-gnu"),
];

pub fn check_each(workspace: &Workspace, tools: &Tools, report: &mut Report) {
    for (name, target) in PLATFORMS {
        report.step(&format!("check for {name}"), || check(workspace, tools, target));
    }
}

fn check(workspace: &Workspace, tools: &Tools, target: &str) -> Result<Outcome> {
    let published = workspace.published.join(" --package ");
    let check = format!("check --all-features --target {target} --package {published}");
    let libraries = cmd!("rustc", "--print", "target-libdir", "--target", target).dir(&workspace.root).read()?;
    if Path::new(&libraries).exists() {
        return passes(workspace.cargo(&check));
    }
    // Without rustup's target, cargo checks the standard library first, which a stable toolchain does only on request.
    let programs = tools.rust_with_sources()?;
    let cargo = cmd(programs.join("cargo"), check.split(' ').chain(["-Zbuild-std=std"])).dir(&workspace.root);
    // rustup's search path would make this `rustc` take rustup's libraries, and with them its sysroot.
    passes(cargo.env("RUSTC_BOOTSTRAP", "1").env("RUSTC", programs.join("rustc")).env_remove("LD_LIBRARY_PATH"))
}
