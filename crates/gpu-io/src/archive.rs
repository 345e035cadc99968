//! Files of named arrays, read one array at a time.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};

use gpu_core::{Result, refuse};

use crate::Array;
use crate::file::{self, Source, at, quoted};
use crate::npz::Npz;
use crate::safetensors::Tensors;

/// An open `.npz` or `.safetensors` file. An array is read only when asked for, so one that is huge, or of a type that
/// cannot be read, is in nobody's way.
pub struct Archive {
    path: PathBuf,
    names: Vec<String>,
    members: Members,
}

enum Members {
    Npz(Npz),
    Safetensors(Tensors),
}

impl Archive {
    /// Opens a file as `.npz` if its name ends so or it starts as a zip archive does, and else as `.safetensors`.
    ///
    /// # Errors
    /// If the file or its list of arrays cannot be read.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let named_npz = path.as_ref().extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz"));
        Self::with(path.as_ref(), |mut source| {
            if named_npz || source.signature(4)? == b"PK\x03\x04" {
                Npz::open(source).map(Members::Npz)
            } else {
                Tensors::open(source).map(Members::Safetensors)
            }
        })
    }

    fn with(path: &Path, open: impl FnOnce(Source<File>) -> Result<Members>) -> Result<Self> {
        let members = file::named(path, |path| open(Source::open(path)?))?;
        let mut names = match &members {
            Members::Npz(npz) => npz.names(),
            Members::Safetensors(tensors) => tensors.names(),
        };
        names.sort_unstable();
        Ok(Self { path: path.into(), names, members })
    }

    /// The arrays' names, sorted.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Whether SciPy's `save_npz` wrote it, so that it is for [`read_sparse_npz`](crate::read_sparse_npz).
    pub fn is_sparse_matrix(&self) -> bool {
        matches!(&self.members, Members::Npz(npz) if npz.is_sparse_matrix())
    }

    /// Reads one array.
    ///
    /// # Errors
    /// If none has this name, and as for [`read_npz`] or [`read_safetensors`].
    pub fn read(&mut self, name: &str) -> Result<Array> {
        file::named(&self.path, |_| {
            if self.names.binary_search_by(|known| known.as_str().cmp(name)).is_err() {
                refuse!("it has no array {}; it has {}", quoted(name), listed(&self.names));
            }
            match &mut self.members {
                Members::Npz(npz) => npz.read(name),
                Members::Safetensors(tensors) => {
                    tensors.read(name).map_err(at(format_args!("tensor {}", quoted(name))))
                }
            }
        })
    }

    fn read_all(mut self) -> Result<BTreeMap<String, Array>> {
        if let Members::Npz(npz) = &mut self.members {
            file::named(&self.path, |_| self.names.iter().try_for_each(|name| npz.admit(name).map(drop)))?;
        }
        self.names.clone().into_iter().map(|name| self.read(&name).map(|array| (name, array))).collect()
    }
}

impl fmt::Debug for Archive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Archive").field("path", &self.path).field("names", &self.names).finish_non_exhaustive()
    }
}

fn listed(names: &[String]) -> String {
    const MOST: usize = 20;
    let shown = names.iter().take(MOST).map(quoted).collect::<Vec<_>>().join(", ");
    match names.len() {
        0 => "none".into(),
        1..=MOST => shown,
        count => format!("{shown} and {} more", count - MOST),
    }
}

/// Reads every array of an `.npz` file, stored or compressed, by name. An [`Archive`] reads only those that are wanted.
///
/// # Errors
/// As for [`read_npy`](crate::read_npy), and if the arrays unpack to more than 2 GiB and more than 64 times the file.
pub fn read_npz(path: impl AsRef<Path>) -> Result<BTreeMap<String, Array>> {
    Archive::with(path.as_ref(), |source| Npz::open(source).map(Members::Npz))?.read_all()
}

/// Reads every tensor of a `.safetensors` file, by name. Integers of 8 and 16 bits become i32, and u64 becomes
/// i64. An [`Archive`] reads only those that are wanted.
///
/// # Errors
/// If the file cannot be read, is not what its header says, holds a float type that is no [`DType`](gpu_core::DType), or has a u64
/// that is too large.
pub fn read_safetensors(path: impl AsRef<Path>) -> Result<BTreeMap<String, Array>> {
    Archive::with(path.as_ref(), |source| Tensors::open(source).map(Members::Safetensors))?.read_all()
}
