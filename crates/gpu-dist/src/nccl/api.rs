//! NCCL's functions, types and constants, as in `nccl.h`.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;

use gpu_core::{DType, Error, ErrorKind, Result};

use crate::library::{Library, functions, unavailable};

/// 2.18.0, as `ncclGetVersion` gives it.
const OLDEST_VERSION: c_int = 21_800;

const SUCCESS: c_int = 0;
const IN_PROGRESS: c_int = 7;
pub(super) const UINT8: c_int = 1;
pub(super) const SUM: c_int = 0;

/// The types that NCCL adds as this library would. It rounds the half types at every step.
pub(super) fn summed_type(dtype: DType) -> Option<c_int> {
    match dtype {
        DType::F32 => Some(7),
        DType::F64 => Some(8),
        _ => None,
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct UniqueId(pub [u8; 128]);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Comm(pub *mut c_void);

// SAFETY: any thread may use a communicator, one at a time.
unsafe impl Send for Comm {}

/// `ncclConfig_t` as NCCL 2.17 had it. Later versions go by its size and version, and take defaults for the rest.
#[repr(C)]
pub(super) struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    cga_cluster_size: c_int,
    min_ctas: c_int,
    max_ctas: c_int,
    net_name: *const c_char,
}

impl Config {
    /// No call of such a communicator waits for another rank, so that it can be given up at any time.
    pub const NON_BLOCKING: Self = Self {
        size: size_of::<Self>(),
        magic: 0xcafe_beef,
        version: 21_700,
        blocking: 0,
        cga_cluster_size: c_int::MIN,
        min_ctas: c_int::MIN,
        max_ctas: c_int::MIN,
        net_name: ptr::null(),
    };
}

type Stream = *mut c_void;

functions! {
    get_version = "ncclGetVersion"(*mut c_int);
    get_unique_id = "ncclGetUniqueId"(*mut UniqueId);
    comm_init_rank_config = "ncclCommInitRankConfig"(*mut Comm, c_int, UniqueId, c_int, *mut Config);
    comm_get_async_error = "ncclCommGetAsyncError"(Comm, *mut c_int);
    comm_destroy = "ncclCommDestroy"(Comm);
    comm_abort = "ncclCommAbort"(Comm);
    get_error_string = "ncclGetErrorString"(c_int) -> *const c_char;
    get_last_error = "ncclGetLastError"(Comm) -> *const c_char;
    group_start = "ncclGroupStart"();
    group_end = "ncclGroupEnd"();
    all_reduce = "ncclAllReduce"(*const c_void, *mut c_void, usize, c_int, c_int, Comm, Stream);
    all_gather = "ncclAllGather"(*const c_void, *mut c_void, usize, c_int, Comm, Stream);
    send = "ncclSend"(*const c_void, usize, c_int, c_int, Comm, Stream);
    recv = "ncclRecv"(*mut c_void, usize, c_int, c_int, Comm, Stream);
}

impl Functions {
    pub fn get() -> Result<&'static Self> {
        static FUNCTIONS: OnceLock<Result<Functions>> = OnceLock::new();
        FUNCTIONS.get_or_init(Self::load).as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        let remedy = "install NVIDIA's libnccl2 or conda-forge's nccl, and put its folder in LD_LIBRARY_PATH";
        let library = Library::load(super::NAME, "GPU_NCCL_LIBRARY", vec!["libnccl.so.2".into()], remedy)?;
        let (nccl, mut version) = (Self::find(&library)?, 0);
        // SAFETY: it writes the version.
        nccl.check(unsafe { (nccl.get_version)(&mut version) })?;
        if version < OLDEST_VERSION {
            let (path, major, minor) = (library.path.display(), version / 10_000, version / 100 % 100);
            return Err(unavailable(format!("{path} is NCCL {major}.{minor}, and 2.18 or later is needed")));
        }
        Ok(nccl)
    }

    /// Whether the call is over, and not still in progress, unless it has failed.
    pub fn check(&self, status: c_int) -> Result<bool> {
        if matches!(status, SUCCESS | IN_PROGRESS) {
            return Ok(status == SUCCESS);
        }
        // SAFETY: both give strings that NCCL keeps, and the second takes any communicator or none.
        let [kind, detail] = unsafe {
            [(self.get_error_string)(status), (self.get_last_error)(Comm(ptr::null_mut()))]
                .map(|text| if text.is_null() { "".into() } else { CStr::from_ptr(text).to_string_lossy() })
        };
        let separator = if detail.is_empty() { "" } else { ": " };
        Err(Error::new(ErrorKind::Collective, format!("NCCL failed: {kind}{separator}{}", detail.trim_end())))
    }

    /// The same of a communicator's last call, and of its work on the device.
    ///
    /// # Safety
    /// The communicator is alive, and no other thread is using it.
    pub unsafe fn progress(&self, comm: Comm) -> Result<bool> {
        let mut status = SUCCESS;
        // SAFETY: the caller's promise, and it writes the status.
        self.check(unsafe { (self.comm_get_async_error)(comm, &mut status) })?;
        self.check(status)
    }
}
