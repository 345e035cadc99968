//! The driver's status codes as errors.

use std::ffi::CStr;
use std::mem::MaybeUninit;

use gpu_core::{Error, ErrorKind, Result};

use crate::sys::{self, CUresult};

/// What a driver function returns. A driver that is newer than the bindings has codes that `CUresult` lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Status(u32);

impl Status {
    pub const SUCCESS: Self = Self::of(CUresult::CUDA_SUCCESS);

    pub const fn of(known: CUresult) -> Self {
        Self(known as u32)
    }

    fn is_among(self, known: &[CUresult]) -> bool {
        known.iter().any(|&code| self == Self::of(code))
    }
}

const NOT_COMPILED: [CUresult; 6] = [
    CUresult::CUDA_ERROR_INVALID_PTX,
    CUresult::CUDA_ERROR_INVALID_IMAGE,
    CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU,
    CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
    CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
    CUresult::CUDA_ERROR_JIT_COMPILATION_DISABLED,
];

/// Busy in exclusive mode, or forbidden.
const NOT_OURS: [CUresult; 2] = [CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE, CUresult::CUDA_ERROR_DEVICE_NOT_LICENSED];

/// After one of these, every call in the context fails.
const FATAL: [CUresult; 15] = [
    CUresult::CUDA_ERROR_DEINITIALIZED,
    CUresult::CUDA_ERROR_ECC_UNCORRECTABLE,
    CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE,
    CUresult::CUDA_ERROR_CONTAINED,
    CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
    CUresult::CUDA_ERROR_LAUNCH_TIMEOUT,
    CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED,
    CUresult::CUDA_ERROR_ASSERT,
    CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR,
    CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION,
    CUresult::CUDA_ERROR_MISALIGNED_ADDRESS,
    CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE,
    CUresult::CUDA_ERROR_INVALID_PC,
    CUresult::CUDA_ERROR_LAUNCH_FAILED,
    CUresult::CUDA_ERROR_EXTERNAL_DEVICE,
];

/// Turns a call's status into a result. `action` completes "CUDA could not".
#[inline]
pub(crate) fn check(status: Status, action: &str) -> Result<()> {
    if status == Status::SUCCESS { Ok(()) } else { Err(failure(status, action)) }
}

/// Runs a call that gives its result through a pointer.
///
/// # Safety
/// `call` writes a valid `T` whenever it reports success.
#[inline]
pub(crate) unsafe fn fetch<T>(action: &str, call: impl FnOnce(*mut T) -> Status) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    check(call(value.as_mut_ptr()), action)?;
    // SAFETY: the call succeeded.
    Ok(unsafe { value.assume_init() })
}

#[cold]
fn failure(status: Status, action: &str) -> Error {
    let kind = kind_of(status);
    let remedy = if kind == ErrorKind::DeviceLost { "; the process must restart to use this GPU again" } else { "" };
    Error::new(kind, format!("CUDA could not {action}: {} (error {}){remedy}", describe(status), status.0))
}

fn kind_of(status: Status) -> ErrorKind {
    let kinds: [(&[CUresult], _); 4] = [
        (&[CUresult::CUDA_ERROR_OUT_OF_MEMORY], ErrorKind::OutOfMemory),
        (&NOT_COMPILED, ErrorKind::Compile),
        (&NOT_OURS, ErrorKind::Unavailable),
        (&FATAL, ErrorKind::DeviceLost),
    ];
    kinds.into_iter().find(|(codes, _)| status.is_among(codes)).map_or(ErrorKind::Driver, |(_, kind)| kind)
}

fn describe(status: Status) -> String {
    // The toolkit's stub fails every call, the one below included.
    if status == Status::of(CUresult::CUDA_ERROR_STUB_LIBRARY) {
        return "the library found is the toolkit's stub, not a driver".into();
    }
    let mut text = std::ptr::null();
    // SAFETY: the driver leaves `text` null, or points it at a static string.
    unsafe {
        sys::cuGetErrorString(status, &mut text);
        if text.is_null() { "unknown error".into() } else { CStr::from_ptr(text).to_string_lossy().into_owned() }
    }
}
