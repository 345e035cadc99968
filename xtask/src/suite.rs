//! The conformance suite on each backend's profiles, and the outside checks of the kernels that it emits.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use duct::cmd;
use rayon::prelude::*;

use crate::kernels;
use crate::report::{Absence, Outcome, Report};
use crate::tools::{self, Tools, Variables, with_variables};
use crate::workspace::Workspace;

#[derive(Clone, Copy, ValueEnum)]
pub enum Backend {
    Cpu,
    Cuda,
    Vulkan,
    Levelzero,
}

pub struct Suite<'a> {
    pub workspace: &'a Workspace,
    pub tools: &'a Tools,
    pub report: &'a mut Report,
    pub all_modules: bool,
}

impl Suite<'_> {
    pub fn run(&mut self, backend: Backend) -> Result<()> {
        match backend {
            Backend::Cpu => self.cpu(),
            Backend::Cuda => self.cuda()?,
            Backend::Vulkan => self.vulkan(),
            Backend::Levelzero => self.level_zero()?,
        }
        Ok(())
    }

    fn cpu(&mut self) {
        for profile in ["cpu", "cpu-minimal", "cpu-4", "cpu-8", "cpu-16", "cpu-32", "cpu-64"] {
            self.report.step(profile, || conformance(self.workspace, profile, &Variables::new(), &[]));
        }
    }

    fn cuda(&mut self) -> Result<()> {
        // sm_90a is sm_90 with Hopper's own instructions.
        for (profile, gpu) in [("ptx-sm60", "sm_60"), ("ptx-sm90", "sm_90a")] {
            let dump = [self.empty_dump(profile)?];
            self.report.step(profile, || {
                conformance(self.workspace, profile, &Variables::new(), &["--dump".as_ref(), &dump[0]])
            });
            let assemble = || Ok(kernels::ptxas(&self.tools.ptxas()?, &kernels::dumped(&dump, "ptx")?, gpu));
            self.report.step(&format!("{profile}: ptxas"), assemble);
        }
        for (profile, absence) in [("cuda", Absence::Allowed), ("cuda-wide", Absence::Unlisted)] {
            let on_gpu = || conformance(self.workspace, profile, &Variables::new(), &[]);
            self.report.step_unless_absent(profile, absence, on_gpu);
        }
        Ok(())
    }

    fn vulkan(&mut self) {
        self.report.step("vulkan: lavapipe", || {
            let mut variables = self.tools.lavapipe()?;
            // The suite runs each kernel only briefly, and this saves a third of the time to compile it.
            variables.push(("GALLIVM_PERF", "nopt".into()));
            in_shards(self.workspace, "vulkan", &variables, &[])
        });
        self.report.step_unless_absent("vulkan: GPU", Absence::Unlisted, || {
            // No validation: the packaged layer does not load beside a system driver with an older C++ runtime.
            let variables = vec![("VK_LOADER_DRIVERS_DISABLE", "*lvp*,*swiftshader*".into())];
            conformance(self.workspace, "vulkan", &variables, &[])
        });
    }

    fn level_zero(&mut self) -> Result<()> {
        let mut dumps = Vec::new();
        for width in ["16", "32"] {
            let dump = self.empty_dump(&format!("levelzero-{width}"))?;
            self.report.step(&format!("levelzero: test driver, {width}"), || {
                let mut variables = self.tools.level_zero()?;
                variables.push(("TEST_DRIVER_SUBGROUP_SIZE", width.into()));
                variables.push(("ZEL_ENABLE_BASIC_LEAK_CHECKER", "1".into()));
                in_shards(self.workspace, "levelzero", &variables, &["--dump".as_ref(), &dump])
            });
            dumps.push(dump);
        }
        self.report.step("levelzero: fewer features", || {
            let mut variables = self.tools.level_zero()?;
            variables.push(("TEST_DRIVER_WITHOUT", "f64,float-atomics".into()));
            conformance(self.workspace, "levelzero", &variables, &["--only=atomics,f64_by_name,scatter_add".as_ref()])
        });
        let modules = || kernels::dumped(&dumps, "spv");
        self.report.step("levelzero: spirv-val", || Ok(kernels::spirv_val(&self.tools.spirv_val()?, &modules()?)));
        self.report.step("levelzero: ocloc", || {
            let chosen = if self.all_modules { modules()? } else { kernels::one_of_each_family(modules()?) };
            Ok(kernels::ocloc(tools::ocloc()?, &chosen))
        });
        let on_gpu = || conformance(self.workspace, "levelzero", &Variables::new(), &[]);
        self.report.step_unless_absent("levelzero: GPU", Absence::Unlisted, on_gpu);
        Ok(())
    }

    /// A folder for a profile's kernels. It outlives the run, so that a rejected kernel can be read.
    fn empty_dump(&self, name: &str) -> Result<PathBuf> {
        let dir = self.workspace.target.join("kernels").join(name);
        if dir.exists() {
            fs::remove_dir_all(&dir)?;
        }
        fs::create_dir_all(&dir)?;
        Ok(dir)
    }
}

/// The suite as a process for each core, for the software drivers, which compile one kernel at a time in each process.
fn in_shards(workspace: &Workspace, profile: &str, variables: &Variables, flags: &[&Path]) -> Result<Outcome> {
    let shards = rayon::current_num_threads().min(8);
    let run = |shard| {
        let (shard, shards) = (format!("--shard={shard}"), format!("--shards={shards}"));
        conformance(workspace, profile, variables, &[flags, &[shard.as_ref(), shards.as_ref()]].concat())
    };
    (0..shards).into_par_iter().map(run).try_reduce(Outcome::default, |a, b| Ok(a.and(b)))
}

fn conformance(workspace: &Workspace, profile: &str, variables: &Variables, flags: &[&Path]) -> Result<Outcome> {
    let program = workspace.target.join(format!("debug/conformance{EXE_SUFFIX}"));
    let arguments = [&["--backend", profile, "--quiet"].map(Path::new), flags].concat();
    Outcome::of_tests(&with_variables(cmd(program, arguments).dir(&workspace.root), variables))
}
