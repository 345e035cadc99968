//! The formats of files, as their names tell.

use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Npy,
    Npz,
    Safetensors,
    Mtx,
    /// An edge list or a table.
    Text,
}

impl Format {
    pub const EXTENSIONS: &str = ".npy, .npz, .safetensors, .mtx, .csv, .tsv, .txt or .edges";

    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        let (unpacked, packed) = name.strip_suffix(".gz").map_or((name.as_str(), false), |name| (name, true));
        match (unpacked.rsplit_once('.')?.1, packed) {
            ("npy", false) => Some(Self::Npy),
            ("npz", false) => Some(Self::Npz),
            ("safetensors", false) => Some(Self::Safetensors),
            ("mtx", _) => Some(Self::Mtx),
            ("csv" | "tsv" | "txt" | "edges" | "edgelist", _) => Some(Self::Text),
            _ => None,
        }
    }

    pub fn is_archive(self) -> bool {
        matches!(self, Self::Npz | Self::Safetensors)
    }
}
