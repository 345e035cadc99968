//! Finding a shared library at run time.

use std::env;
use std::error::Error as _;
use std::path::PathBuf;

use gpu_core::{Error, ErrorKind, Result};

/// A library that is never unloaded, so that its functions stay valid.
pub(crate) struct Library {
    title: &'static str,
    pub path: PathBuf,
    loaded: &'static libloading::Library,
}

impl Library {
    /// The file that `variable` names, or else the first of the candidates that loads.
    pub fn load(title: &'static str, variable: &str, candidates: Vec<PathBuf>, remedy: &str) -> Result<Self> {
        let mut reasons = Vec::new();
        for path in env::var_os(variable).map_or(candidates, |path| vec![path.into()]) {
            // SAFETY: loading runs the library's initialisers, which is what its user asks for.
            match unsafe { libloading::Library::new(&path) } {
                Ok(loaded) => return Ok(Self { title, path, loaded: Box::leak(Box::new(loaded)) }),
                Err(error) => reasons.push(error.source().map_or_else(|| error.to_string(), ToString::to_string)),
            }
        }
        let reason = reasons.first().map_or("", String::as_str);
        Err(unavailable(format!("{title} could not be loaded ({reason}); {remedy}, or set {variable} to its file")))
    }

    /// # Safety
    /// `T` is the type of the function, or a pointer to the variable, that has this name.
    pub unsafe fn get<T: Copy>(&self, name: &str) -> Result<T> {
        // SAFETY: the caller's promise, and the library stays loaded.
        let found = unsafe { self.loaded.get::<T>(name.as_bytes()) }.map(|symbol| *symbol);
        let Self { title, path, .. } = self;
        found.map_err(|_| unavailable(format!("{} lacks {name}: it is not {title}, or is too old", path.display())))
    }
}

pub(crate) fn unavailable(reason: String) -> Error {
    Error::new(ErrorKind::Unavailable, reason)
}

/// Declares a struct of C functions that give a status, and `find`, which looks them up.
macro_rules! functions {
    ($($field:ident = $name:literal ($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Functions {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> functions!(@result $($result)?),)*
        }

        impl Functions {
            fn find(library: &$crate::library::Library) -> gpu_core::Result<Self> {
                // SAFETY: the types are those of the library's header.
                unsafe { Ok(Self { $($field: library.get($name)?,)* }) }
            }
        }
    };
    (@result) => { std::ffi::c_int };
    (@result $result:ty) => { $result };
}
pub(crate) use functions;
