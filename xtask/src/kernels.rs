//! The vendors' own tools judge the kernels that the conformance suite dumped.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use duct::{Expression, cmd};
use rayon::prelude::*;

use crate::report::{Outcome, Skip};

/// A dumped kernel: `FAMILY-HASH.ptx`, `FAMILY-HASH.spv`, or `FAMILY-HASH.f64.spv` if it uses f64. Beside
/// SPIR-V lies a `.flags` file, with what the backend gives the driver's compiler for it.
pub struct Module {
    path: PathBuf,
    family: String,
    uses_f64: bool,
    bytes: u64,
}

impl Module {
    fn new(path: PathBuf, bytes: u64) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let family = name.rsplit_once('-').map_or(&*name, |(family, _)| family).to_owned();
        Self { path, family, uses_f64: name.ends_with(".f64.spv"), bytes }
    }

    fn intel_gpus(&self) -> &'static [&'static str] {
        if self.uses_f64 { &["pvc"] } else { &["dg2", "pvc"] }
    }

    fn may_spill(&self) -> bool {
        !self.family.contains("matmul") && !self.family.contains("spmm")
    }
}

pub fn dumped(dirs: &[PathBuf], extension: &str) -> Result<Vec<Module>> {
    let mut modules = Vec::new();
    for dir in dirs {
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            if entry.path().extension().is_some_and(|found| found == extension) {
                modules.push(Module::new(entry.path(), entry.metadata()?.len()));
            }
        }
    }
    ensure!(!modules.is_empty(), Skip("the suite emitted no kernel: see its row".into()));
    Ok(modules)
}

/// Prefers a module that every GPU can take, and then the largest, which is the likeliest to spill.
pub fn one_of_each_family(mut modules: Vec<Module>) -> Vec<Module> {
    modules.sort_by_cached_key(|module| {
        (module.family.clone(), module.uses_f64, Reverse(module.bytes), module.path.clone())
    });
    modules.dedup_by(|a, b| a.family == b.family);
    modules
}

/// How many of the modules use a matrix unit, which must be some, and all or one of each family of those.
pub fn on_matrix_units(mut modules: Vec<Module>, all: bool) -> Result<(usize, Vec<Module>)> {
    let names = |bytes: Vec<u8>| {
        ["mma.sync", "wgmma.mma", "matrix_mad"].iter().any(|name| String::from_utf8_lossy(&bytes).contains(name))
    };
    modules.retain(|module| fs::read(&module.path).is_ok_and(names));
    ensure!(!modules.is_empty(), "no kernel uses a matrix unit");
    Ok((modules.len(), if all { modules } else { one_of_each_family(modules) }))
}

/// Every `step`th in the order of their names, so that each family has its share.
pub fn one_in(step: usize, mut modules: Vec<Module>) -> Vec<Module> {
    modules.sort_by(|a, b| a.path.cmp(&b.path));
    modules.into_iter().step_by(step).collect()
}

pub fn ptxas(program: &Path, modules: &[Module], gpu: &str) -> Outcome {
    check_each(modules, |Module { path, .. }| {
        accepted(cmd!(program, "--gpu-name", gpu, "--output-file", path.with_extension("cubin"), path)).map(drop)
    })
}

pub fn spirv_val(program: &Path, modules: &[Module], environment: &str) -> Outcome {
    check_each(modules, |module| accepted(cmd!(program, "--target-env", environment, &module.path)).map(drop))
}

pub fn ocloc(program: &str, modules: &[Module]) -> Outcome {
    check_each(modules, |module| module.intel_gpus().iter().try_for_each(|gpu| compile(program, module, gpu, false)))
}

/// The machine code of each module must use XMX.
pub fn ocloc_emits_dpas(program: &str, modules: &[Module], gpu: &str) -> Outcome {
    check_each(modules, |module| {
        compile(program, module, gpu, true)?;
        let mut has_dpas = false;
        for entry in fs::read_dir(module.path.with_extension("ocloc"))? {
            let path = entry?.path();
            has_dpas |=
                path.extension().is_some_and(|found| found == "asm") && fs::read_to_string(path)?.contains("dpas");
        }
        ensure!(has_dpas, "has no dpas on {gpu}");
        Ok(())
    })
}

fn compile(ocloc: &str, module: &Module, gpu: &str, keeps_assembly: bool) -> Result<()> {
    let (path, out) = (&module.path, module.path.with_extension("ocloc"));
    let flags = fs::read_to_string(path.with_extension("flags"))?;
    let compile = ["compile", "-spirv_input", "-options", &flags, "-device", gpu].map(Path::new);
    let mut command = cmd(ocloc, compile.into_iter().chain([Path::new("-file"), path, Path::new("-out_dir"), &out]));
    if keeps_assembly {
        fs::create_dir_all(&out)?;
        command = command.env("IGC_ShaderDumpEnable", "1").env("IGC_DumpToCustomDir", &out);
    }
    let log = accepted(command)?;
    // To ocloc a spill is only a warning.
    ensure!(module.may_spill() || !log.contains("spill"), "spills registers on {gpu}\n{log}");
    Ok(())
}

/// Runs a checker, and gives what it printed.
fn accepted(command: Expression) -> Result<String> {
    let output = command.stdin_null().stderr_to_stdout().stdout_capture().unchecked().run()?;
    let log = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(output.status.success(), "{}\n{log}", output.status);
    Ok(log)
}

fn check_each(modules: &[Module], check: impl Fn(&Module) -> Result<()> + Sync) -> Outcome {
    let rejected = |module: &&Module| {
        check(module).inspect_err(|error| println!("FAILED {}: {error:#}", module.path.display())).is_err()
    };
    let failed = modules.par_iter().with_max_len(1).filter(rejected).count();
    Outcome { passed: modules.len() - failed, failed, ..Outcome::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_is_stood_for_by_its_largest_module_without_f64() {
        let files = [("sum-1.spv", 5), ("sum-2.f64.spv", 9), ("sum-3.spv", 7), ("tall-matmul-4.f64.spv", 1)];
        let chosen = one_of_each_family(files.map(|(name, bytes)| Module::new(name.into(), bytes)).into());
        let found: Vec<_> = chosen.iter().map(|m| (m.path.to_str().unwrap(), m.intel_gpus(), m.may_spill())).collect();
        assert_eq!(found, [("sum-3.spv", &["dg2", "pvc"][..], true), ("tall-matmul-4.f64.spv", &["pvc"], false)]);
    }
}
