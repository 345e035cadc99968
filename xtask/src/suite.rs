//! The conformance suite on each backend's profiles, and the outside checks of the kernels that it emits.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use duct::cmd;
use rayon::prelude::*;

use crate::kernels;
use crate::report::{Absence, Outcome, Report};
use crate::share::{Share, conformance};
use crate::tools::{self, Tools, Variables, with_variables};
use crate::vendors::Gpu;
use crate::workspace::Workspace;

#[derive(Clone, Copy, ValueEnum)]
pub enum Backend {
    Cpu,
    Cuda,
    Vulkan,
    Levelzero,
}

// What costs is the number of kernels that are compiled: about 0.05 s each on lavapipe, and 0.15 s on Level Zero.
/// The subgroup width, and whether the device is without 64-bit integers and push descriptors.
const LAVAPIPE: [(u32, bool, Share); 4] = [
    (8, false, Share::Part(0, 4)),
    (4, false, Share::Only("ir::subgroups")),
    (
        16,
        false,
        Share::Only("ir::subgroups,tensor_cores::tiles_in_several_bands,zeros_keep_their_sign,math::functions::round"),
    ),
    (8, true, Share::Only("ir::numbers,ir::memory")),
];
/// The second's cases are among the first's, so it compiles only the kernels that depend on the width.
const LEVEL_ZERO: [(&str, Share); 2] = [("16", Share::Part(1, 8)), ("32", Share::Part(1, 24))];
/// The kernels that use the most registers, and the instructions that drivers differ on.
const VENDORS: Share = Share::Only(
    "ir::subgroups,bool_operations,dense::tiles::each_tile_with_vectors,products::multiplies_in_every_type,\
     tiles_in_several_bands",
);
const CPU: [(&str, Share); 7] = [
    ("cpu", Share::Whole),
    ("cpu-minimal", Share::Whole),
    ("cpu-4", Share::Part(0, 5)),
    ("cpu-8", Share::Part(1, 5)),
    ("cpu-16", Share::Part(2, 5)),
    ("cpu-32", Share::Part(3, 5)),
    ("cpu-64", Share::Part(4, 5)),
];
/// With the GPU that ptxas is given, and one in how many kernels. sm_90a is sm_90 with Hopper's own instructions.
const PTX: [(&str, Share, &str, usize); 2] =
    [("ptx-sm60", Share::Part(2, 4), "sm_60", 3), ("ptx-sm90", Share::Whole, "sm_90a", 7)];

const MATRIX_CASES: Share = Share::Only("ir::matrices,tensor_cores::,dense::,attention::");
const FEW_MATRIX_CASES: Share =
    Share::Only("ir::matrices::sums,tensor_cores::portable_f16,attention::on_the_matrix_unit");
/// The profiles of each vendor's matrix units, with the GPU that their kernels are compiled for.
const PTX_MATRICES: [(&str, &str); 2] = [("ptx-sm75", "sm_75"), ("ptx-sm80", "sm_80")];
const VULKAN_MATRICES: [&str; 3] = ["matrices-nvidia", "matrices-amd", "matrices-intel"];
const XMX: [(&str, &str); 2] = [("xmx-dg2", "dg2"), ("xmx-pvc", "pvc")];

pub struct Suite<'a> {
    pub workspace: &'a Workspace,
    pub tools: &'a Tools,
    pub report: &'a mut Report,
    pub full: bool,
    pub all_modules: bool,
}

impl Suite<'_> {
    pub fn run(&mut self, backend: Backend) -> Result<()> {
        match backend {
            Backend::Cpu => self.cpu(),
            Backend::Cuda => self.cuda()?,
            Backend::Vulkan => self.vulkan()?,
            Backend::Levelzero => self.level_zero()?,
        }
        Ok(())
    }

    fn vendors(&mut self, gpus: &[Gpu]) {
        let (share, largest) = (self.share(VENDORS), if self.full { 2 } else { 1 });
        for gpu in gpus {
            gpu.step(self.workspace, self.tools, self.report, share, Some(largest));
        }
    }

    /// `gpuops check`, which must end as `is_right` says. It takes every family only in a full run.
    fn gpuops_check(&mut self, name: &str, backend: &str, variables: Result<Variables>, is_right: bool) {
        let program = self.workspace.target.join(format!("debug/gpuops{EXE_SUFFIX}"));
        let arguments = ["check", "--backend", backend].into_iter().chain((!self.full).then_some("reduce"));
        self.report.step(&format!("{backend}: {name}"), || {
            let output = with_variables(cmd(program, arguments), &variables?).stdout_capture().unchecked().run()?;
            let text = String::from_utf8_lossy(&output.stdout);
            print!("{text}");
            ensure!(output.status.success() == is_right && text.contains("FAILED") != is_right, "{}", output.status);
            Ok(Outcome::PASSED)
        });
    }

    /// The cases that use matrix units, on a simulated device that has a vendor's. Gives the folder of its kernels.
    fn matrix_cases(&mut self, profile: &str) -> Result<[PathBuf; 1]> {
        let dump = self.empty_dump(profile)?;
        let cases = if self.full { MATRIX_CASES } else { FEW_MATRIX_CASES };
        let flags = ["--skip=sparse::".as_ref(), "--dump".as_ref(), &*dump];
        self.report.step(profile, || {
            cases.run(|part| conformance(self.workspace, profile, &Variables::new(), &[part, &flags].concat()))
        });
        Ok([dump])
    }

    fn share(&self, usual: Share) -> Share {
        if self.full { Share::Whole } else { usual }
    }

    fn cpu(&mut self) {
        for (profile, share) in CPU {
            let share = self.share(share);
            self.report
                .step(profile, || share.run(|part| conformance(self.workspace, profile, &Variables::new(), part)));
        }
    }

    fn cuda(&mut self) -> Result<()> {
        for (profile, share, gpu, step) in PTX {
            let (dump, share) = ([self.empty_dump(profile)?], self.share(share));
            self.report.step(profile, || {
                let flags = ["--dump".as_ref(), &*dump[0]];
                share.run(|part| conformance(self.workspace, profile, &Variables::new(), &[part, &flags].concat()))
            });
            self.report.step(&format!("{profile}: ptxas"), || {
                let modules = kernels::dumped(&dump, "ptx")?;
                let (all, chosen) = (modules.len(), kernels::one_in(if self.full { 1 } else { step }, modules));
                Ok(kernels::ptxas(&self.tools.ptxas()?, &chosen, gpu).out_of(all))
            });
        }
        for (profile, gpu) in PTX_MATRICES {
            let dump = self.matrix_cases(profile)?;
            self.report.step(&format!("{profile}: ptxas"), || {
                let (all, chosen) = kernels::on_matrix_units(kernels::dumped(&dump, "ptx")?, self.full)?;
                Ok(kernels::ptxas(&self.tools.ptxas()?, &chosen, gpu).out_of(all))
            });
        }
        for (profile, absence) in [("cuda", Absence::Allowed), ("cuda-wide", Absence::Unlisted)] {
            let on_gpu = || conformance(self.workspace, profile, &Variables::new(), &[]);
            self.report.step_unless_absent(profile, absence, on_gpu);
        }
        Ok(())
    }

    fn vulkan(&mut self) -> Result<()> {
        for profile in VULKAN_MATRICES {
            let dump = self.matrix_cases(profile)?;
            self.report.step(&format!("{profile}: spirv-val"), || {
                Ok(kernels::spirv_val(&self.tools.spirv_val()?, &kernels::dumped(&dump, "spv")?, "vulkan1.2"))
            });
        }
        for (width, bare, share) in LAVAPIPE {
            let (name, share) = (if bare { "bare" } else { "lavapipe" }, self.share(share));
            self.report.step(&format!("vulkan: {name}, {width}"), || {
                let mut variables = if bare { self.tools.lavapipe_as("bare") } else { self.tools.lavapipe() }?;
                variables.push(("LP_NATIVE_VECTOR_WIDTH", (32 * width).to_string().into()));
                // The suite runs each kernel only briefly, and this saves a third of the time to compile it.
                variables.push(("GALLIVM_PERF", "nopt".into()));
                share.run(|part| in_shards(self.workspace, "vulkan", &variables, part))
            });
        }
        self.gpuops_check("gpuops check", "vulkan", self.tools.lavapipe(), true);
        self.gpuops_check("a planted fault", "vulkan", self.tools.lavapipe_as("faulty"), false);
        self.vendors(&[Gpu::Navi31, Gpu::Renoir, Gpu::Apple]);
        self.report.step_unless_absent("vulkan: GPU", Absence::Unlisted, || {
            // No validation: the packaged layer does not load beside a system driver with an older C++ runtime.
            let variables = vec![("VK_LOADER_DRIVERS_DISABLE", "*lvp*,*swiftshader*".into())];
            conformance(self.workspace, "vulkan", &variables, &[])
        });
        Ok(())
    }

    fn level_zero(&mut self) -> Result<()> {
        let mut dumps = Vec::new();
        for (width, share) in LEVEL_ZERO {
            let (dump, share) = (self.empty_dump(&format!("levelzero-{width}"))?, self.share(share));
            self.report.step(&format!("levelzero: test driver, {width}"), || {
                let mut variables = self.tools.level_zero()?;
                variables.push(("TEST_DRIVER_SUBGROUP_SIZE", width.into()));
                variables.push(("ZEL_ENABLE_BASIC_LEAK_CHECKER", "1".into()));
                let flags = ["--dump".as_ref(), &*dump];
                share.run(|part| in_shards(self.workspace, "levelzero", &variables, &[part, &flags].concat()))
            });
            dumps.push(dump);
        }
        self.report.step("levelzero: fewer features", || {
            let mut variables = self.tools.level_zero()?;
            variables.push(("TEST_DRIVER_WITHOUT", "f64,float-atomics".into()));
            conformance(self.workspace, "levelzero", &variables, &["--only=atomics,f64_by_name,scatter_add".as_ref()])
        });
        let modules = || kernels::dumped(&dumps, "spv");
        self.report
            .step("levelzero: spirv-val", || Ok(kernels::spirv_val(&self.tools.spirv_val()?, &modules()?, "spv1.3")));
        self.report.step("levelzero: ocloc", || {
            let modules = modules()?;
            let (all, chosen) =
                (modules.len(), if self.all_modules { modules } else { kernels::one_of_each_family(modules) });
            Ok(kernels::ocloc(tools::ocloc()?, &chosen).out_of(all))
        });
        self.gpuops_check("gpuops check", "levelzero", self.tools.level_zero(), true);
        self.vendors(if self.full { &[Gpu::Dg2, Gpu::Tgllp] } else { &[Gpu::Dg2] });
        for (profile, gpu) in XMX {
            let dump = self.matrix_cases(profile)?;
            self.report.step(&format!("{profile}: ocloc"), || {
                let (all, chosen) = kernels::on_matrix_units(kernels::dumped(&dump, "spv")?, self.full)?;
                Ok(kernels::ocloc_emits_dpas(tools::ocloc()?, &chosen, gpu).out_of(all))
            });
        }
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
