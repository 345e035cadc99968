//! The devices that the suite runs on: real ones, and those that gpu-cpu stands in for.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpu_core::internal::{Runtime, Testing};
use gpu_core::{Backend, DeviceInfo, DeviceKind, Error, ErrorKind, Result, Target};
use gpu_ir::code::{Factor, Holding, Kernel, MatrixUnit, Type};

use crate::compilers::{Backlog, Compiler};
use crate::support::Device;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Profile {
    Cpu,
    /// Vulkan's minimum limits, and no optional feature.
    CpuMinimal,
    /// Subgroups of 4, Vulkan's minimum limits, and few features.
    #[value(name = "cpu-4")]
    Cpu4,
    /// Subgroups of 8, loose division and flushed subnormals with a fused `fma`, as NVIDIA has them under Vulkan.
    #[value(name = "cpu-8")]
    Cpu8,
    /// Subgroups of 16, and 64-bit indices at every size.
    #[value(name = "cpu-16")]
    Cpu16,
    #[value(name = "cpu-32")]
    Cpu32,
    #[value(name = "cpu-64")]
    Cpu64,
    /// The kernels of CUDA's oldest target, with 64-bit indices at every size.
    PtxSm60,
    /// The kernels of a T4.
    PtxSm75,
    /// The kernels of an A100.
    PtxSm80,
    /// The kernels of an H100.
    PtxSm90,
    /// The cooperative matrices of NVIDIA's GPUs under Vulkan.
    MatricesNvidia,
    /// Those of AMD's, in subgroups of 64.
    MatricesAmd,
    /// Those of Intel's Alchemist.
    MatricesIntel,
    /// XMX under Level Zero, on Alchemist.
    XmxDg2,
    /// The same on Ponte Vecchio.
    XmxPvc,
    /// The limits of the best Vulkan device, which then only compiles the kernels.
    VulkanCompiler,
    /// The same for Level Zero.
    #[value(name = "levelzero-compiler")]
    LevelZeroCompiler,
    /// The limits of Apple's GPUs. The kernels are then translated to Metal's language.
    Metal,
    Cuda,
    /// CUDA with 64-bit indices at every size.
    CudaWide,
    Vulkan,
    #[value(name = "levelzero")]
    LevelZero,
}

/// Opens a profile's device, set up to catch overruns and unwritten output.
pub struct Opener {
    pub profile: Profile,
    pub dump: Option<PathBuf>,
    /// For the profiles that compile their kernels afterwards.
    pub backlog: Option<Result<Arc<Backlog>>>,
}

impl Opener {
    pub fn new(profile: Profile, dump: Option<PathBuf>) -> Self {
        let backlog = profile.compiler().map(|compiler| Ok(Arc::new(Backlog::new(compiler?))));
        Self { profile, dump, backlog }
    }

    /// Adds the kernels that the CPU cannot run, and only refuses once they have been dumped.
    pub fn dump_pipelines(&self) -> anyhow::Result<()> {
        let (Profile::PtxSm90, Some(folder)) = (self.profile, self.dump.clone()) else { return Ok(()) };
        let runtime = simulate("Hopper", gpu_cuda::target(90), 132);
        let info = runtime.info().clone();
        let observer = move |kernel: &Kernel| Profile::PtxSm90.dump(kernel, &info, &folder);
        crate::cases::build_pipelines(&Device::from_runtime(runtime.observed_by(observer)))
    }

    pub fn open(&self) -> Result<Device> {
        let profile = self.profile;
        let wide = matches!(profile, Profile::Cpu16 | Profile::PtxSm60 | Profile::CudaWide);
        let (backlog, dump) = (self.backlog.clone().transpose()?, self.dump.clone());
        let runtime = match backlog.as_ref().map(|backlog| backlog.compiler.info()) {
            Some(real) => simulate(&real.name, real.target, real.compute_units),
            None => profile.runtime()?,
        };
        let info = runtime.info().clone();
        let observer = move |kernel: &Kernel| {
            backlog.iter().for_each(|backlog| backlog.add(kernel));
            dump.iter().try_for_each(|folder| profile.dump(kernel, &info, folder))
        };
        Ok(Device::from_runtime(runtime.for_testing(Testing { poison: true, wide }).observed_by(observer)))
    }
}

impl Profile {
    fn compiler(self) -> Option<Result<Compiler>> {
        match self {
            Self::VulkanCompiler => Some(gpu_vulkan::Compiler::open().map(Compiler::Vulkan)),
            Self::LevelZeroCompiler => {
                Some(gpu_levelzero::LevelZeroDriver::open(0).map(Box::new).map(Compiler::LevelZero))
            }
            Self::Metal => Some(Ok(Compiler::Metal)),
            _ => None,
        }
    }

    fn runtime(self) -> Result<Runtime> {
        let host = || Ok::<_, Error>(gpu_cpu::Cpu::devices()?.remove(0).target);
        let with_width = |mut target: Target, width| {
            target.subgroup_size = width;
            target
        };
        let target = match self {
            Self::Cpu => return gpu_cpu::Cpu::open_runtime(0),
            Self::Cuda | Self::CudaWide => return gpu_cuda::Cuda::open_runtime(0),
            Self::Vulkan => return gpu_vulkan::Vulkan::open_runtime(0),
            Self::LevelZero => return gpu_levelzero::LevelZero::open_runtime(0),
            Self::VulkanCompiler | Self::LevelZeroCompiler | Self::Metal => unreachable!("its compiler has the limits"),
            Self::CpuMinimal => Target::MINIMAL,
            Self::Cpu4 => {
                let mut target = with_width(Target::MINIMAL, 4);
                (target.f64, target.atomics64) = (true, true);
                target
            }
            Self::Cpu8 => {
                let mut target = with_width(host()?, 8);
                (target.exact_division, target.subnormals) = (false, false);
                target
            }
            Self::Cpu16 => with_width(host()?, 16),
            Self::Cpu32 => with_width(host()?, 32),
            Self::Cpu64 => with_width(host()?, 64),
            Self::PtxSm60 => gpu_cuda::target(60),
            Self::PtxSm75 => gpu_cuda::target(75),
            Self::PtxSm80 => gpu_cuda::target(80),
            Self::PtxSm90 => {
                let mut target = gpu_cuda::target(90);
                target.pipelines = false;
                target
            }
            Self::MatricesNvidia => with_matrices(host()?, 32, 48, 255, cooperative([16, 16, 16], 32)),
            Self::MatricesAmd => with_matrices(host()?, 64, 64, 255, cooperative([16, 16, 16], 64)),
            Self::MatricesIntel => with_matrices(host()?, 16, 64, 64, cooperative([8, 8, 16], 16)),
            Self::XmxDg2 => with_matrices(host()?, 8, 64, 64, gpu_levelzero::matrix_units(12, 55)),
            Self::XmxPvc => with_matrices(host()?, 16, 128, 64, gpu_levelzero::matrix_units(12, 60)),
        };
        Ok(simulate(&format!("{self:?}"), target, 4))
    }

    fn dump(self, kernel: &Kernel, info: &DeviceInfo, folder: &Path) -> Result<()> {
        let (extension, code) = match self {
            Self::PtxSm60 => ("ptx", gpu_cuda::emit(kernel, 60)?.into_bytes()),
            Self::PtxSm75 => ("ptx", gpu_cuda::emit(kernel, 75)?.into_bytes()),
            Self::PtxSm80 => ("ptx", gpu_cuda::emit(kernel, 80)?.into_bytes()),
            Self::MatricesNvidia | Self::MatricesAmd | Self::MatricesIntel => {
                ("spv", bytemuck::cast_slice(&gpu_vulkan::emit_spirv(kernel)?).to_vec())
            }
            Self::PtxSm90 | Self::Cuda | Self::CudaWide => ("ptx", gpu_cuda::emit(kernel, 90)?.into_bytes()),
            Self::LevelZero | Self::LevelZeroCompiler | Self::XmxDg2 | Self::XmxPvc => {
                ("spv", bytemuck::cast_slice(&gpu_levelzero::emit(kernel)?).to_vec())
            }
            _ => ("wgsl", gpu_vulkan::emit(kernel)?.into_bytes()),
        };
        let mut hasher = DefaultHasher::new();
        code.hash(&mut hasher);
        let f64 = if kernel.registers.contains(&Type::F64) { ".f64" } else { "" };
        let path = folder.join(format!("{}-{:016x}{f64}.{extension}", kernel.name, hasher.finish()));
        let mut written = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, code));
        if let Self::LevelZero | Self::LevelZeroCompiler | Self::XmxDg2 | Self::XmxPvc = self {
            let flags = gpu_levelzero::build_flags(kernel, info);
            written = written.and_then(|()| std::fs::write(path.with_extension("flags"), flags));
        }
        written.map_err(|error| Error::new(ErrorKind::Io, format!("{}: {error}", path.display())))
    }
}

fn simulate(name: &str, target: Target, compute_units: u32) -> Runtime {
    let mut info = DeviceInfo::new(gpu_cpu::Cpu::NAME, format!("simulated {name}"), DeviceKind::Cpu);
    (info.target, info.memory, info.compute_units) = (target, 4 << 30, compute_units);
    gpu_cpu::simulate(info)
}

fn cooperative(shape: [u32; 3], lanes: u32) -> Vec<MatrixUnit> {
    [Factor::F16, Factor::Bf16].map(|factor| MatrixUnit { factor, shape, lanes, holding: Holding::Opaque }).into()
}

/// A GPU under Vulkan or Level Zero.
fn with_matrices(mut target: Target, width: u32, kibibytes: u32, registers: u32, units: Vec<MatrixUnit>) -> Target {
    (target.subgroup_size, target.workgroup_memory, target.registers) = (width, kibibytes << 10, registers);
    (target.matrix_units, target.bf16_conversion) = (units, false);
    target
}
