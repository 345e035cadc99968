//! The error type of every crate in the library.

use std::borrow::Cow;

use gpu_ir::internal::BuildError;

use crate::span::span;

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to act on. The [`Error`]'s message says it for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A shape, type, parameter or file's content that the call does not accept.
    InvalidInput,
    /// An index in a tensor was negative or too large. The device stays usable.
    IndexOutOfRange,
    /// The device lacks a type or feature, or a size is past its limit.
    Unsupported,
    /// The backend's driver or the device asked for is not present.
    Unavailable,
    /// The device has no room for an allocation. It stays usable.
    OutOfMemory,
    /// A kernel could not be built or compiled.
    Compile,
    /// The device stopped working, and must be opened again.
    DeviceLost,
    /// The driver reported another failure.
    Driver,
    /// A file could not be read or written.
    Io,
    /// Another rank failed, disagreed about a collective, or did not answer in time.
    Collective,
}

/// A failure: its [kind](Self::kind), the op that it came from, and its cause.
///
/// ```
/// # use gpu_core::{Device, ErrorKind, Tensor};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let error = (Tensor::new(&device, &[1, 2])? + Tensor::new(&device, &[1, 2, 3])?).unwrap_err();
/// assert_eq!((error.kind(), error.op()), (ErrorKind::InvalidInput, Some("add")));
/// assert!(error.to_string().contains("broadcast"));
/// # Ok::<(), gpu_core::Error>(())
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{}{message}", op.as_deref().unwrap_or(""), if op.is_some() { ": " } else { "" })]
pub struct Error {
    kind: ErrorKind,
    op: Option<Cow<'static, str>>,
    message: String,
}

impl Error {
    /// An error whose message names the cause, in lower case and without a full stop.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, op: None, message: message.into() }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The op that failed, if an op did.
    pub fn op(&self) -> Option<&str> {
        self.op.as_deref()
    }

    /// Names the op that the user called, in place of any that it is made of. A bad index keeps its own op, which
    /// may be an earlier call than the one that reports it.
    #[doc(hidden)]
    pub fn in_op(mut self, op: impl Into<Cow<'static, str>>) -> Self {
        if self.kind != ErrorKind::IndexOutOfRange || self.op.is_none() {
            self.op = Some(op.into());
        }
        self
    }
}

/// So that `?` takes the result of a file's own calls.
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string())
    }
}

#[doc(hidden)]
impl From<BuildError> for Error {
    fn from(error: BuildError) -> Self {
        match error {
            BuildError::Invalid(message) => Self::new(ErrorKind::Compile, message),
            BuildError::Unsupported(message) => Self::new(ErrorKind::Unsupported, message),
        }
    }
}

/// Runs an op's body, and names the op in its error and its span.
#[doc(hidden)]
pub fn op<T>(name: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    span!(TRACE, "op", name);
    body().map_err(|error| error.in_op(name))
}

/// Returns an [`ErrorKind::InvalidInput`] error with a formatted message.
#[doc(hidden)]
#[macro_export]
macro_rules! refuse {
    ($($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::InvalidInput, format!($($message)+)))
    };
}

/// Returns an [`ErrorKind::InvalidInput`] error with a formatted message unless a condition holds.
#[doc(hidden)]
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::refuse!($($message)+);
        }
    }};
}
