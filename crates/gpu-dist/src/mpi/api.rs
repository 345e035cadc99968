//! MPI's functions, in whichever of three binary interfaces the library has.

use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::sync::Mutex;
use std::{env, fs, iter};

use gpu_core::internal::lock;
use gpu_core::{Error, ErrorKind, Result};

use crate::launcher::Launcher;
use crate::library::{Library, functions};

/// A pointer, or in MPICH's interface an `int`. The little-endian 64-bit machines pass both in the same register, and
/// an `int` that is written here fills the low half.
pub(super) type Handle = usize;

/// Room for any interface's `MPI_Status`.
pub(super) type Status = [u64; 8];

functions! {
    initialized = "MPI_Initialized"(*mut c_int);
    init_thread = "MPI_Init_thread"(*mut c_void, *mut c_void, c_int, *mut c_int);
    finalize = "MPI_Finalize"();
    comm_rank = "MPI_Comm_rank"(Handle, *mut c_int);
    comm_size = "MPI_Comm_size"(Handle, *mut c_int);
    comm_idup = "MPI_Comm_idup"(Handle, *mut Handle, *mut Handle);
    comm_set_errhandler = "MPI_Comm_set_errhandler"(Handle, Handle);
    comm_free = "MPI_Comm_free"(*mut Handle);
    isend = "MPI_Isend"(*const u8, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    irecv = "MPI_Irecv"(*mut u8, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    test = "MPI_Test"(*mut Handle, *mut c_int, *mut Status);
    error_string = "MPI_Error_string"(c_int, *mut u8, *mut c_int);
}

pub(super) struct Constants {
    pub world: Handle,
    pub byte: Handle,
    pub errors_return: Handle,
    pub thread_serialized: c_int,
}

const STANDARD: Constants = Constants { world: 0x101, byte: 0x247, errors_return: 0x143, thread_serialized: 2048 };
const MPICH: Constants =
    Constants { world: 0x4400_0000, byte: 0x4c00_010d, errors_return: 0x5400_0001, thread_serialized: 2 };

const MPICH_FILES: [&str; 2] = ["libmpi.so.12", "libmpich.so.12"];
const OPEN_MPI_FILES: [&str; 1] = ["libmpi.so.40"];
const STANDARD_FILES: [&str; 1] = ["libmpi_abi.so.1"];

pub(super) struct Api {
    pub path: PathBuf,
    pub constants: Constants,
    /// The lock makes the calls of all threads one after the other, as MPI is promised.
    functions: Mutex<Functions>,
}

impl Api {
    pub fn load(launcher: Launcher) -> Result<Self> {
        let remedy = "install MPICH or Open MPI, as with `conda install -c conda-forge mpich` or `apt install mpich`";
        let library = Library::load(super::NAME, "GPU_MPI_LIBRARY", candidates(launcher), remedy)?;
        let functions = Functions::find(&library)?.into();
        Ok(Self { constants: constants(&library), functions, path: library.path })
    }

    /// Makes one call, and turns its status into a result.
    pub fn call(&self, call: impl FnOnce(&Functions) -> c_int) -> Result<()> {
        let functions = lock(&self.functions);
        let status = call(&functions);
        if status == 0 {
            return Ok(());
        }
        let (mut text, mut length) = ([0; 1024], 0);
        // SAFETY: no interface writes more than 512 bytes.
        unsafe { (functions.error_string)(status, text.as_mut_ptr(), &mut length) };
        let text = String::from_utf8_lossy(text.get(..length as usize).unwrap_or_default()).replace('\n', " ");
        Err(Error::new(ErrorKind::Collective, format!("MPI failed, perhaps since a rank died: {text}")))
    }
}

/// A library joins only the ranks of its own launcher, so those that were installed with an `mpiexec` are first.
fn candidates(launcher: Launcher) -> Vec<PathBuf> {
    let files = match launcher {
        Launcher::OpenMpi => [&OPEN_MPI_FILES[..], &STANDARD_FILES].concat(),
        Launcher::Hydra => [&MPICH_FILES[..], &STANDARD_FILES].concat(),
        _ => [&MPICH_FILES[..], &OPEN_MPI_FILES, &STANDARD_FILES].concat(),
    };
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = ancestors_folders().chain(env::split_paths(&path).filter(|folder| folder.is_absolute()));
    let installed = (folders.filter(|folder| folder.join("mpiexec").exists()))
        .flat_map(|folder| Vec::from_iter(files.iter().map(|file| folder.join("../lib").join(file))))
        .filter(|file| file.exists());
    installed.chain(files.iter().map(PathBuf::from)).collect()
}

/// Where the programs are that started this one, the nearest first: a script or a profiler may stand before the launcher.
fn ancestors_folders() -> impl Iterator<Item = PathBuf> {
    let parent = |process: &String| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned())
    };
    let programs = iter::successors(parent(&"self".into()), parent).map(|process| format!("/proc/{process}/exe"));
    programs.filter_map(|program| Some(fs::read_link(program).ok()?.parent()?.to_owned()))
}

fn constants(library: &Library) -> Constants {
    let (mut major, mut minor) = (-1, -1);
    // SAFETY: that is the function's type, and it may be called before MPI has started.
    unsafe {
        let version = library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>("MPI_Abi_get_version");
        version.into_iter().for_each(|version| _ = version(&mut major, &mut minor));
    }
    // SAFETY: these are variables, of which only the address is taken.
    let address = |name| unsafe { library.get::<*const c_void>(name) }.map(|variable| variable.expose_provenance());
    match ["ompi_mpi_comm_world", "ompi_mpi_byte", "ompi_mpi_errors_return"].map(address) {
        _ if major >= 1 => STANDARD,
        [Ok(world), Ok(byte), Ok(errors_return)] => Constants { world, byte, errors_return, thread_serialized: 2 },
        _ => MPICH,
    }
}
