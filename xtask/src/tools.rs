//! The software drivers and outside checkers, each installed on first use and without root.

use std::env::{self, consts::DLL_PREFIX, consts::DLL_SUFFIX};
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use duct::{Expression, cmd};
use serde_json::{Value, json};

use crate::debian;
use crate::report::Skip;
use crate::workspace::Workspace;

/// Environment variables.
pub type Variables = Vec<(&'static str, OsString)>;

/// Of two values for one name the later counts. With `duct`, that is the one that is given first.
pub fn with_variables(command: Expression, variables: &Variables) -> Expression {
    variables.iter().rev().fold(command, |command, (name, value)| command.env(name, value))
}

/// The search path in `variable`, with `dirs` in front.
pub fn search_first(variable: &str, dirs: impl IntoIterator<Item = PathBuf>) -> Result<OsString> {
    let rest = env::var_os(variable);
    Ok(env::join_paths(dirs.into_iter().chain(rest.iter().flat_map(env::split_paths)))?)
}

#[derive(Clone, Copy)]
enum Installer {
    Micromamba,
    Pip,
    Debian,
}

/// Packages that share a folder.
struct Kit {
    folder: &'static str,
    installer: Installer,
    packages: &'static str,
}

const VULKAN: Kit = Kit {
    folder: "vulkan",
    installer: Installer::Micromamba,
    packages: "mesa-lavapipe=26.2 vulkan-validation-layers=1.4.341 spirv-tools=2026.4",
};
const LEVEL_ZERO: Kit = Kit {
    folder: "levelzero",
    installer: Installer::Micromamba,
    packages: "intel-opencl-rt=2026.2.0 level-zero=1.33.1",
};
const MPICH: Kit = Kit { folder: "mpich", installer: Installer::Micromamba, packages: "mpich=5.0.2" };
/// CUDA 12's ptxas is the last that knows sm_60.
const PTXAS: Kit = Kit { folder: "ptxas", installer: Installer::Pip, packages: "nvidia-cuda-nvcc-cu12==12.9.86" };
const LINTERS: Kit = Kit { folder: "linters", installer: Installer::Pip, packages: "ruff==0.17.8 mypy==2.5.0" };

const VENDORS: Kit =
    Kit { folder: "vendors", installer: Installer::Debian, packages: "mesa-vulkan-drivers mesa-drm-shim spirv-cross" };
const RUST: Kit = Kit { folder: "rust", installer: Installer::Micromamba, packages: "rust=1.95.0 rust-src=1.95.0" };

impl Kit {
    fn install(&self, prefix: &Path) -> Result<()> {
        eprintln!("installing {} in {}", self.packages, prefix.display());
        let run = |program: &str, flags: &str| {
            let arguments =
                flags.split(' ').map(Path::new).chain([prefix]).chain(self.packages.split(' ').map(Path::new));
            cmd(program, arguments).stdin_null().stdout_to_stderr().run().is_ok()
        };
        let (installed, remedy) = match self.installer {
            Installer::Micromamba => {
                (run("micromamba", "create --quiet --yes --channel conda-forge --prefix"), "micromamba on x86-64 Linux")
            }
            Installer::Pip => (run("python3", "-m pip install --quiet --upgrade --target"), "Python 3 with pip"),
            Installer::Debian => (debian::unpack(self.packages, prefix).is_ok(), "Debian 12 after `apt-get update`"),
        };
        ensure!(installed, Skip(format!("cannot install {}: that takes {remedy}, and the network", self.packages)));
        Ok(())
    }
}

/// Each method gives a [`Skip`] error, with the remedy, for a tool that this machine cannot have.
pub struct Tools {
    dir: PathBuf,
    target: PathBuf,
}

impl Tools {
    pub fn new(workspace: &Workspace) -> Result<Self> {
        let dir = env::var_os("GPU_TOOLS_DIR").map_or(workspace.target.join("tools"), PathBuf::from);
        let dir = path::absolute(dir).context("GPU_TOOLS_DIR is not a path")?;
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        Ok(Self { dir, target: workspace.target.clone() })
    }

    fn built_library(&self, name: &str) -> PathBuf {
        self.target.join(format!("debug/{DLL_PREFIX}{name}{DLL_SUFFIX}"))
    }

    /// The kit's folder. The stamp is written last, so an interrupted installation is done again.
    fn installed(&self, kit: &Kit) -> Result<PathBuf> {
        let lock = File::create(self.dir.join(".lock"))?;
        lock.lock()?;
        let prefix = self.dir.join(kit.folder);
        let stamp = prefix.join(".installed");
        if !fs::read_to_string(&stamp).is_ok_and(|packages| packages == kit.packages) {
            kit.install(&prefix)?;
            fs::write(stamp, kit.packages)?;
        }
        Ok(prefix)
    }

    /// Downloads ahead of need. A failure shows in the step that needs the kit, which tries again.
    pub fn install_all(&self) {
        for kit in [&LINTERS, &VULKAN, &LEVEL_ZERO, &MPICH, &PTXAS, &VENDORS] {
            _ = self.installed(kit);
        }
    }

    /// The settings for each software driver, and for MPI.
    pub fn drivers(&self) -> [Result<Variables>; 4] {
        [self.lavapipe(), self.level_zero(), level_zero_headers(), self.mpich()]
    }

    /// Names MPICH's `mpiexec` for the tests, and keeps its ranks to shared memory and the loopback interface.
    fn mpich(&self) -> Result<Variables> {
        Ok(vec![
            ("GPU_TEST_MPIEXEC", self.mpi_programs()?.join("mpiexec").into()),
            ("HYDRA_IFACE", "lo".into()),
            ("HYDRA_LAUNCHER", "fork".into()),
            ("UCX_TLS", "self,sm".into()),
        ])
    }

    /// Makes lavapipe the only Vulkan driver, under the validation layer, and tells the tests where our own is.
    pub fn lavapipe(&self) -> Result<Variables> {
        let manifest = format!("share/vulkan/icd.d/lvp_icd.{}.json", env::consts::ARCH);
        let mut variables = self.vulkan_validation()?;
        variables.push(("VK_DRIVER_FILES", self.installed(&VULKAN)?.join(manifest).into()));
        variables.push(("VULKAN_TEST_DRIVER", self.vulkan_test_driver()?.into()));
        variables.push(("VULKAN_TEST_LAVAPIPE", self.installed(&VULKAN)?.join("lib/libvulkan_lvp.so").into()));
        Ok(variables)
    }

    /// Makes our test driver the only one, as one of the devices that it can be.
    pub fn lavapipe_as(&self, device: &str) -> Result<Variables> {
        let ours = [("VK_DRIVER_FILES", self.vulkan_test_driver()?.into()), ("VULKAN_TEST_DEVICE", device.into())];
        Ok([self.lavapipe()?, ours.into()].concat())
    }

    /// Its manifest. As with MoltenVK's, the loader hides the driver from a program that does not ask for such.
    fn vulkan_test_driver(&self) -> Result<PathBuf> {
        let (path, library) = (self.target.join("vulkan-test-driver.json"), self.built_library("vulkan_test_driver"));
        let driver = json!({ "api_version": "1.4.0", "library_path": library, "is_portability_driver": true });
        let manifest = json!({ "file_format_version": "1.0.1", "ICD": driver }).to_string();
        if !fs::read_to_string(&path).is_ok_and(|found| found == manifest) {
            fs::write(&path, manifest)?;
        }
        Ok(path)
    }

    fn vulkan_validation(&self) -> Result<Variables> {
        let prefix = self.installed(&VULKAN)?;
        let layers = prefix.join("layers");
        if !layers.join("validation.json").exists() {
            // The packaged manifest names its library without a path, which finds the system's older layer.
            let packaged = fs::read(prefix.join("share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json"))?;
            let mut manifest: Value = serde_json::from_slice(&packaged)?;
            manifest["layer"]["library_path"] = prefix.join("lib/libVkLayer_khronos_validation.so").to_str().into();
            fs::create_dir_all(&layers)?;
            fs::write(layers.join("validation.json"), manifest.to_string())?;
        }
        Ok(vec![
            ("VK_LAYER_PATH", layers.into()),
            ("GPU_VULKAN_VALIDATE", "1".into()),
            ("VK_KHRONOS_VALIDATION_VALIDATE_SYNC", "true".into()),
            ("VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC", "true".into()),
        ])
    }

    /// Makes the test driver the only Level Zero driver, under the real loader and its validation layer.
    pub fn level_zero(&self) -> Result<Variables> {
        let prefix = self.installed(&LEVEL_ZERO)?;
        Ok(vec![
            ("LD_LIBRARY_PATH", search_first("LD_LIBRARY_PATH", [prefix.join("lib")])?),
            ("OCL_ICD_VENDORS", prefix.join("etc/OpenCL/vendors").into()),
            ("ZE_ENABLE_ALT_DRIVERS", self.built_library("level_zero_test_driver").into()),
            ("TEST_DRIVER_CACHE", self.target.join("level-zero-kernels").into()),
            ("ZE_ENABLE_VALIDATION_LAYER", "1".into()),
            ("ZE_ENABLE_PARAMETER_VALIDATION", "1".into()),
        ])
    }

    /// Makes AMD's Vulkan driver the only one, on a shim that stands in for this GPU's kernel driver.
    pub fn radv(&self, gpu: &str) -> Result<Variables> {
        let prefix = self.installed(&VENDORS)?;
        let libraries = prefix.join(format!("usr/lib/{}-linux-gnu", env::consts::ARCH));
        Ok(vec![
            ("VK_DRIVER_FILES", prefix.join("usr/share/vulkan/icd.d/radeon_icd.json").into()),
            ("LD_PRELOAD", libraries.join("libamdgpu_noop_drm_shim.so").into()),
            ("LD_LIBRARY_PATH", search_first("LD_LIBRARY_PATH", [libraries])?),
            ("AMDGPU_GPU_ID", gpu.into()),
            ("MESA_SHADER_CACHE_DISABLE", "true".into()),
        ])
    }

    /// Makes Intel's own Level Zero driver the only one, as a GPU with these slices, subslices and units. Its commands go
    /// nowhere.
    pub fn compute_runtime(&self, gpu: &str, layout: &str) -> Result<Variables> {
        // The driver is in the same package.
        ocloc()?;
        Ok(vec![
            ("LD_LIBRARY_PATH", search_first("LD_LIBRARY_PATH", [self.installed(&LEVEL_ZERO)?.join("lib")])?),
            ("ZE_ENABLE_ALT_DRIVERS", "libze_intel_gpu.so.1".into()),
            ("NEOReadDebugKeys", "1".into()),
            ("SetCommandStreamReceiver", "1".into()),
            ("AUBDumpCaptureFileName", "/dev/null".into()),
            ("ProductFamilyOverride", gpu.into()),
            ("HardwareInfoOverride", layout.into()),
        ])
    }

    pub fn spirv_cross(&self) -> Result<Variables> {
        Ok(vec![("PATH", search_first("PATH", [self.installed(&VENDORS)?.join("usr/bin")])?)])
    }

    /// The folder of a `cargo` and `rustc` that have the standard library's source.
    pub fn rust_with_sources(&self) -> Result<PathBuf> {
        Ok(self.installed(&RUST)?.join("bin"))
    }

    pub fn mpi_programs(&self) -> Result<PathBuf> {
        Ok(self.installed(&MPICH)?.join("bin"))
    }

    pub fn ptxas(&self) -> Result<PathBuf> {
        Ok(self.installed(&PTXAS)?.join("nvidia/cuda_nvcc/bin/ptxas"))
    }

    pub fn spirv_val(&self) -> Result<PathBuf> {
        Ok(self.installed(&VULKAN)?.join("bin/spirv-val"))
    }

    /// The `PYTHONPATH` that holds ruff and mypy.
    pub fn python_linters(&self) -> Result<PathBuf> {
        self.installed(&LINTERS)
    }
}

/// Intel's offline compiler, which only the system's packages have.
pub fn ocloc() -> Result<&'static str> {
    let found = cmd!("ocloc", "--help").stdout_null().stderr_null().unchecked().run().is_ok();
    ensure!(found, Skip("no ocloc on PATH: Debian has it in intel-opencl-icd, Ubuntu in intel-ocloc".into()));
    Ok("ocloc")
}

fn level_zero_headers() -> Result<Variables> {
    let dir = env::var_os("LEVEL_ZERO_INCLUDE").unwrap_or("/usr/include/level_zero".into());
    ensure!(
        Path::new(&dir).join("ze_api.h").exists(),
        Skip(format!("no ze_api.h in {}: install libze-dev, or set LEVEL_ZERO_INCLUDE", dir.display()))
    );
    Ok(vec![("LEVEL_ZERO_INCLUDE", dir)])
}
