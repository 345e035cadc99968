//! `cargo xtask release`: packages the last commit, and uses it as a new user would. It publishes nothing.

use std::collections::BTreeSet;
use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use duct::{Expression, cmd};
use serde_json::json;

use crate::platforms;
use crate::report::{Outcome, Report, passes};
use crate::tools::Tools;
use crate::workspace::Workspace;

/// Every crate of the workspace has it.
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Where the README's manifest says that the crates come from.
const README_SOURCE: &str = r#"git = "REPOSITORY""#;
/// Some of the knobs, whose names no other text of the crates holds.
const KNOBS: [&str; 3] = ["lines_chunk_steps", "sparse_piece", "topk_always_groups"];

// What a program with `gpu-ops` and `gpu-cuda` alone may cost.
const MOST_CRATES: usize = 30;
const UNWANTED_CRATES: [&str; 2] = ["naga", "ash"];
const LONGEST_COLD_BUILD: Duration = Duration::from_secs(90);
/// Such a program: a graph convolution. The README's has layers, which bring the file readers.
const CUDA_ALONE: &str = r#"use gpu_ops::prelude::*;

fn main() -> Result<()> {
    let device = Device::<gpu_cuda::Cuda>::open(0)?;
    let (from, to) = (Tensor::new(&device, &[0i64, 1, 2])?, Tensor::new(&device, &[1i64, 0, 0])?);
    let x = Tensor::new(&device, &[[1.0f32, 2.0], [3.0, 4.0], [5.0, 6.0]])?;
    let h = Csr::from_edges(&from, &to, 3)?.spmm(&x.matmul(&Tensor::ones(&device, &[2, 1])?)?)?;
    let y = map(&h, |h| (h - 4.0).relu())?;
    println!("{y}");
    assert_eq!(y.to_vec()?, [14.0, 0.0, 0.0]);
    Ok(())
}
"#;

pub fn run(workspace: &Workspace) -> Result<ExitCode> {
    let folder = tempfile::tempdir()?;
    let user = User::new(workspace, folder.path())?;
    let mut report = Report::new(false);
    report.step("few dependencies", || few_dependencies(workspace));
    if report.step("package", || user.unpack_packages()) {
        report.step("cold build, CUDA alone", || user.time_cold_build());
        report.step("README, from the packages", || user.run_from_packages());
        report.step("README, from git", || user.run_from_git());
        report.step("cargo install", || user.install_gpuops());
    }
    platforms::check_each(workspace, &Tools::new(workspace)?, &mut report);
    Ok(report.finish())
}

/// Counts the crates that `gpu-ops` and `gpu-cuda` bring, with the versions of `Cargo.lock`.
pub fn few_dependencies(workspace: &Workspace) -> Result<Outcome> {
    let note = count_crates(|tree| workspace.cargo(&format!("{tree} --package gpu-ops --package gpu-cuda")))?;
    Ok(Outcome { note: Some(note), ..Outcome::PASSED })
}

/// The features that only this workspace's tests and benchmarks may switch on.
pub fn no_test_features(workspace: &Workspace) -> Result<Outcome> {
    let features_of = |packages: &str| {
        let tree = workspace.cargo(&format!("tree --edges normal --prefix none --format {{lib}}:{{f}} {packages}"));
        anyhow::Ok(tree.read()?.lines().filter(|line| line.starts_with("gpu_")).collect::<Vec<_>>().join("\n"))
    };
    let all = features_of(&format!("--package {}", workspace.published.join(" --package ")))?;
    ensure!(all.contains("gpu_core:") && !all.contains("testing"), "a published crate enables `testing`:\n{all}");
    let libraries = features_of("--package gpu-auto --package gpu-nn --package gpu-wgsl")?;
    ensure!(!libraries.contains("simulate"), "a library enables `simulate`:\n{libraries}");
    Ok(Outcome::PASSED)
}

fn count_crates(cargo: impl FnOnce(&str) -> Expression) -> Result<String> {
    let tree = cargo("tree --edges normal,build --prefix none").read()?;
    let name_and_version = |line| {
        let mut words = str::split_whitespace(line);
        words.next().zip(words.next())
    };
    let crates: BTreeSet<_> = tree.lines().filter_map(name_and_version).collect();
    for (name, _) in &crates {
        ensure!(!UNWANTED_CRATES.contains(name), "gpu-ops and gpu-cuda bring {name}");
    }
    ensure!(crates.len() <= MOST_CRATES, "{} crates with CUDA alone, and the most is {MOST_CRATES}", crates.len());
    Ok(format!("{} crates", crates.len()))
}

/// Someone with the README and a folder outside the checkout, where none of the workspace's settings apply.
struct User<'a> {
    workspace: &'a Workspace,
    home: &'a Path,
    /// The README's part of a `Cargo.toml`.
    manifest: String,
    program: String,
}

impl<'a> User<'a> {
    fn new(workspace: &'a Workspace, home: &'a Path) -> Result<Self> {
        let readme = fs::read_to_string(workspace.root.join("README.md"))?;
        let block = |language: &str| {
            let found = readme.split_once(&format!("```{language}")).and_then(|(_, rest)| rest.split_once("```"));
            found.map(|(code, _)| code.to_owned()).with_context(|| format!("README.md has no {language} block"))
        };
        Ok(Self { workspace, home, manifest: block("toml")?, program: block("rust")? })
    }

    /// The steps share it, so that other people's crates are built once.
    fn target(&self) -> PathBuf {
        self.home.join("target")
    }

    fn unpacked(&self, name: &str) -> PathBuf {
        self.home.join(format!("{name}-{VERSION}"))
    }

    /// Also writes the settings by which cargo takes the packages for those of crates.io.
    fn unpack_packages(&self) -> Result<Outcome> {
        // Cargo takes a version that it has seen to be unchanged, so an old target folder could hold stale crates.
        passes(self.workspace.cargo("package --workspace --locked").env("CARGO_TARGET_DIR", self.target()))?;
        let mut patches = String::from("[patch.crates-io]\n");
        for name in &self.workspace.published {
            let archive = self.target().join(format!("package/{name}-{VERSION}.crate"));
            passes(cmd!("tar", "-xzf", archive).dir(self.home))?;
            for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
                let packaged = fs::read(self.unpacked(name).join(file)).ok();
                ensure!(packaged == Some(fs::read(self.workspace.root.join(file))?), "{name}'s package lacks {file}");
            }
            patches += &format!("{name}.path = {}\n", json!(self.unpacked(name)));
        }
        fs::write(self.home.join("packages.toml"), patches)?;
        Ok(Outcome { passed: self.workspace.published.len(), ..Outcome::default() })
    }

    fn new_project(&self, name: &str, manifest: &str, program: &str) -> Result<PathBuf> {
        let project = self.home.join(name);
        fs::create_dir_all(project.join("src"))?;
        fs::write(project.join("Cargo.toml"), format!("[package]\nname = {name:?}\nedition = \"2024\"\n{manifest}"))?;
        fs::write(project.join("src/main.rs"), program)?;
        Ok(project)
    }

    fn cargo(&self, project: &Path, arguments: &str) -> Expression {
        cmd("cargo", arguments.split(' ')).dir(project).env("CARGO_TARGET_DIR", self.target())
    }

    fn cargo_with_packages(&self, project: &Path, arguments: &str) -> Expression {
        self.cargo(project, &format!("{arguments} --config ../packages.toml"))
    }

    /// The dependencies' versions are the newest, as a new user's are.
    fn time_cold_build(&self) -> Result<Outcome> {
        let manifest = format!("[dependencies]\ngpu-ops = {VERSION:?}\ngpu-cuda = {VERSION:?}\n");
        let project = self.new_project("cuda-alone", &manifest, CUDA_ALONE)?;
        passes(self.cargo_with_packages(&project, "fetch"))?;
        let count = count_crates(|tree| self.cargo_with_packages(&project, tree))?;

        let start = Instant::now();
        passes(self.cargo_with_packages(&project, "build --jobs 2 --target-dir cold").env("RUSTC_WRAPPER", ""))?;
        let time = start.elapsed();
        let note = format!("{count}, {time:.0?} with two jobs");
        ensure!(time < LONGEST_COLD_BUILD, "{note}, and the limit is {LONGEST_COLD_BUILD:?}");
        Ok(Outcome { note: Some(note), ..Outcome::PASSED })
    }

    fn readme_project(&self, name: &str, source: &str) -> Result<PathBuf> {
        ensure!(self.manifest.contains(README_SOURCE), "the README's manifest lacks {README_SOURCE}");
        self.new_project(name, &self.manifest.replace(README_SOURCE, source), &self.program)
    }

    fn run_from_packages(&self) -> Result<Outcome> {
        let project = self.readme_project("from-packages", &format!("version = {VERSION:?}"))?;
        passes(self.cargo_with_packages(&project, "run"))
    }

    fn run_from_git(&self) -> Result<Outcome> {
        let url = format!("file://{}", self.workspace.root.display());
        passes(self.cargo(&self.readme_project("from-git", &format!("git = {}", json!(url)))?, "run"))
    }

    fn install_gpuops(&self) -> Result<Outcome> {
        passes(self.cargo_with_packages(&self.unpacked("gpu-cli"), "install --path . --root ../installed"))?;
        let gpuops = self.home.join(format!("installed/bin/gpuops{EXE_SUFFIX}"));
        let program = String::from_utf8_lossy(&fs::read(&gpuops)?).into_owned();
        ensure!(!KNOBS.iter().any(|knob| program.contains(knob)), "gpuops holds the name of a knob");
        passes(cmd!(&gpuops, "devices"))?;
        passes(cmd!(&gpuops, "gcn", "--epochs", "20"))
    }
}
