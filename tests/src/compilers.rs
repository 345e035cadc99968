//! Vendors' compilers, started without their GPUs. The cases run on the CPU within the limits that the driver reports,
//! and the driver then compiles the kernels that they built.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Seek, Write};
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Context, ensure};
use gpu_core::internal::{Driver, lock};
use gpu_core::{DeviceInfo, DeviceKind, Target};
use gpu_ir::code::{Kernel, Type};
use gpu_levelzero::LevelZeroDriver;
use libtest_mimic::Trial;

/// Metal's slots for buffers.
const METAL_SLOTS: usize = 31;

pub enum Compiler {
    Vulkan(gpu_vulkan::Compiler),
    LevelZero(Box<LevelZeroDriver>),
    /// `spirv-cross` on `PATH`, which is MoltenVK's translator. Metal's own compiler runs only on macOS.
    Metal,
}

impl Compiler {
    pub fn info(&self) -> DeviceInfo {
        match self {
            Self::Vulkan(compiler) => compiler.info().clone(),
            Self::LevelZero(driver) => driver.info().clone(),
            Self::Metal => apple_gpu(),
        }
    }

    fn check(&self, kernel: &Kernel, case: &str) -> anyhow::Result<()> {
        let (spills, unit) = match self {
            Self::Vulkan(compiler) => {
                (compiler.spills(kernel)?.context("the driver does not count spills")?, "registers")
            }
            Self::LevelZero(driver) => (driver.compile(kernel)?.spilled_bytes().into(), "bytes"),
            Self::Metal => return translate_to_metal(kernel),
        };
        // These cases write their own kernels or long closures, as users do, so no choice of the library's keeps them small.
        let may_spill = case.starts_with("ir::") || case.starts_with("wgsl::") || case.contains("::random_closures");
        ensure!(may_spill || spills == 0, "spills {spills} {unit}, in workgroups of {}", kernel.workgroup_size);
        Ok(())
    }
}

/// Enough to tell a family's kernels apart.
fn summary(kernel: &Kernel) -> String {
    let count = |ty| kernel.registers.iter().filter(|&&other| other == ty).count();
    let (all, integers) = (kernel.registers.len(), count(Type::I64) + count(Type::U64));
    format!("with {all} values: {} f32, {} f64, {integers} of 64-bit integers", count(Type::F32), count(Type::F64))
}

/// What the backend makes of the figures in MoltenVK's source, for an M1.
fn apple_gpu() -> DeviceInfo {
    let mut target = Target::MINIMAL;
    (target.subgroup_size, target.max_workgroup_size, target.workgroup_memory, target.registers) =
        (32, 1024, 32 << 10, 128);
    (target.byte_access, target.half_access, target.subgroup_arithmetic, target.f32_atomic_add) =
        (true, true, true, true);
    let mut info = DeviceInfo::new("vulkan", "Apple M1".into(), DeviceKind::IntegratedGpu);
    (info.target, info.compute_units) = (target, 8);
    info
}

fn translate_to_metal(kernel: &Kernel) -> anyhow::Result<()> {
    let mut module = tempfile::tempfile()?;
    module.write_all(bytemuck::cast_slice(&gpu_vulkan::emit_for_metal(kernel)?))?;
    module.rewind()?;
    let mut translate = Command::new("spirv-cross");
    // MoltenVK gives a slot to each binding, which the variables that alias it share.
    translate.args(["-", "--msl", "--msl-version", "30000", "--msl-decoration-binding"]);
    let output = translate.stdin(module).output().context("cannot run spirv-cross")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let source = String::from_utf8_lossy(&output.stdout);
    ensure!(!source.contains("optnone"), "Metal would not optimise it");
    let slots = source.matches("[[buffer(").count();
    ensure!(slots <= METAL_SLOTS, "it takes {slots} of Metal's {METAL_SLOTS} slots for buffers");
    Ok(())
}

thread_local! {
    /// The name of the case that this thread runs.
    pub static CASE: Cell<&'static str> = const { Cell::new("a case's own thread") };
}

/// A kernel, and the first case that built it.
type Found = (Kernel, &'static str);

/// A compiler, and the kernels that wait for it.
pub struct Backlog {
    pub compiler: Compiler,
    /// By family and then by hash.
    kernels: Mutex<BTreeMap<String, BTreeMap<u64, Found>>>,
}

impl Backlog {
    pub fn new(compiler: Compiler) -> Self {
        Self { compiler, kernels: Mutex::default() }
    }

    pub fn add(&self, kernel: &Kernel) {
        let mut hasher = DefaultHasher::new();
        (kernel.workgroup_size, &kernel.body).hash(&mut hasher);
        lock(&self.kernels)
            .entry(kernel.name.clone())
            .or_default()
            .entry(hasher.finish())
            .or_insert_with(|| (kernel.clone(), CASE.get()));
    }

    /// A trial for each kernel. Of a family, all but so many of the largest, which are the likeliest to spill, are ignored.
    pub fn trials(self: &Arc<Self>, largest: usize) -> Vec<Trial> {
        let mut trials = Vec::new();
        for (family, kernels) in std::mem::take(&mut *lock(&self.kernels)) {
            let mut kernels = Vec::from_iter(kernels);
            kernels.sort_by_key(|(_, (kernel, _))| Reverse(kernel.registers.len()));
            for (rank, (hash, (kernel, case))) in kernels.into_iter().enumerate() {
                let backlog = self.clone();
                let check = move || {
                    Ok(backlog
                        .compiler
                        .check(&kernel, case)
                        .map_err(|error| format!("{error:#}\nbuilt by {case}, {}", summary(&kernel)))?)
                };
                trials.push(Trial::test(format!("{family}-{hash:016x}"), check).with_ignored_flag(rank >= largest));
            }
        }
        trials
    }
}
