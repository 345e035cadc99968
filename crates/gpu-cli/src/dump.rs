//! Writing out the code that a device would be given, without the device.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use gpu_auto::Auto;
use gpu_core::{Device, DeviceInfo, DeviceKind, Error, ErrorKind, Target};
use gpu_ir::code::{Factor, Holding, Kernel, MatrixUnit};

#[derive(clap::Args)]
pub struct DumpFlags {
    /// Write each kernel's code for --target into this folder; the CPU stands in for the device
    #[arg(long, value_name = "FOLDER", requires = "target", conflicts_with = "backend")]
    dump: Option<PathBuf>,

    /// What --dump writes: PTX for an NVIDIA generation, WGSL and SPIR-V for Vulkan, or SPIR-V for Level Zero
    #[arg(long, value_enum, ignore_case = true, requires = "dump")]
    target: Option<NamedTarget>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum NamedTarget {
    #[value(name = "sm_60")]
    Sm60 = 60,
    #[value(name = "sm_70")]
    Sm70 = 70,
    #[value(name = "sm_75")]
    Sm75 = 75,
    #[value(name = "sm_80")]
    Sm80 = 80,
    #[value(name = "sm_90")]
    Sm90 = 90,
    /// A desktop GPU with subgroups of 32, and cooperative matrices
    Vulkan,
    /// Only what Vulkan guarantees
    VulkanMinimal,
    /// An Intel GPU with subgroups of 16
    Levelzero,
    /// The same with the matrix engines of Alchemist
    Dg2,
    /// The same with those of Ponte Vecchio
    Pvc,
}

impl DumpFlags {
    /// A simulated device that writes out each kernel that it compiles, if one is asked for.
    pub fn open(&self) -> Option<Device<Auto>> {
        let (folder, named) = self.dump.clone().zip(self.target)?;
        let count = AtomicUsize::new(0);
        let write = move |kernel: &Kernel| {
            let number = count.fetch_add(1, Ordering::Relaxed);
            named.emit(kernel)?.into_iter().try_for_each(|(extension, code)| {
                let created = std::fs::create_dir_all(&folder);
                created.map_err(|error| Error::new(ErrorKind::Io, format!("{}: {error}", folder.display())))?;
                gpu_io::write_bytes(folder.join(format!("{number:03}-{}.{extension}", kernel.name)), &code)
            })
        };
        let mut info = DeviceInfo::new("cpu", "the simulated target".into(), DeviceKind::Cpu);
        (info.target, info.compute_units) = (named.target(), 128);
        (info.memory, info.max_allocation) = (64 << 30, 64 << 30);
        Some(Device::from_runtime(gpu_cpu::simulate(info).observed_by(write)))
    }
}

impl NamedTarget {
    fn target(self) -> Target {
        let mut target = Target::MINIMAL;
        (target.subgroup_size, target.workgroup_memory, target.registers) = match self {
            Self::VulkanMinimal => return target,
            Self::Vulkan => (32, 48 << 10, 255),
            Self::Levelzero | Self::Dg2 | Self::Pvc => (16, 64 << 10, 64),
            _ => return gpu_cuda::target(self as u32),
        };
        target.max_workgroup_size = 1024;
        (target.f64, target.fused_fma, target.byte_access, target.half_access) = (true, true, true, true);
        (target.subgroup_arithmetic, target.atomics64, target.f32_atomic_add) = (true, true, true);
        target.f64_atomic_add = matches!(self, Self::Vulkan | Self::Pvc);
        let cooperative = |factor| MatrixUnit { factor, shape: [16; 3], lanes: 32, holding: Holding::Opaque };
        target.matrix_units = match self {
            Self::Vulkan => [Factor::F16, Factor::Bf16].map(cooperative).into(),
            Self::Dg2 => gpu_levelzero::matrix_units(12, 55),
            Self::Pvc => gpu_levelzero::matrix_units(12, 60),
            _ => Vec::new(),
        };
        target
    }

    /// Each file's extension and contents.
    fn emit(self, kernel: &Kernel) -> gpu_core::Result<Vec<(&'static str, Vec<u8>)>> {
        let spirv = |words: Vec<u32>| ("spv", words.into_iter().flat_map(u32::to_le_bytes).collect());
        Ok(match self {
            Self::Vulkan | Self::VulkanMinimal => {
                vec![("wgsl", gpu_vulkan::emit(kernel)?.into()), spirv(gpu_vulkan::emit_spirv(kernel)?)]
            }
            Self::Levelzero | Self::Dg2 | Self::Pvc => vec![spirv(gpu_levelzero::emit(kernel)?)],
            _ => vec![("ptx", gpu_cuda::emit(kernel, self as u32)?.into())],
        })
    }
}
