//! Data with a row for each entry of a `csr=` file, between the file's order and that of the compressed rows.

use anyhow::{Result, anyhow, ensure};
use gpu_io::{Array, SparseMatrix};
use gpu_ops::registry::Op;

/// Whether an op's input has a row for each entry. So has its gradient.
pub fn is_input_per_entry(op: &Op, name: &str) -> bool {
    matches!(name, "values" | "scores" | "edge") || op.name() == "edge_softmax_backward" && matches!(name, "grad" | "y")
}

/// Whether an op's result has a row for each entry.
pub fn is_output_per_entry(op: &Op) -> bool {
    matches!(op.name(), "sddmm" | "edge_softmax" | "edge_softmax_backward")
}

pub enum EntryOrder {
    /// That of the compressed rows.
    Same,
    /// Each entry's position in the file.
    Listed(Vec<u32>),
    /// The file has none, for this reason.
    Ambiguous(String),
}

impl EntryOrder {
    pub fn of(matrix: &SparseMatrix) -> Self {
        match matrix.file_positions() {
            Ok(positions) => positions.map_or(Self::Same, |positions| Self::Listed(positions.into())),
            Err(reason) => Self::Ambiguous(reason.to_string()),
        }
    }

    /// The positions, unless data can stay as it is. `what` names the data.
    pub fn positions(&self, what: &str) -> Result<Option<&[u32]>> {
        match self {
            Self::Same => Ok(None),
            Self::Listed(positions) => Ok(Some(positions)),
            Self::Ambiguous(reason) => Err(anyhow!(
                "{what} has a row for each entry of csr=, whose order is ambiguous: {reason}; \
                 with --sorted-entries it is by row and then by column, over the whole matrix"
            )),
        }
    }

    pub fn to_rows(&self, what: &str, array: Array) -> Result<Array> {
        self.reorder(what, array, |entry, position| (position, entry))
    }

    pub fn to_file(&self, what: &str, array: Array) -> Result<Array> {
        self.reorder(what, array, |entry, position| (entry, position))
    }

    /// `route` says from which row to which an entry's data moves.
    fn reorder(&self, what: &str, array: Array, route: fn(usize, usize) -> (usize, usize)) -> Result<Array> {
        let Some(positions) = self.positions(what)? else { return Ok(array) };
        let (shape, entries) = (array.shape(), positions.len());
        ensure!(shape.first() == Some(&entries), "{what} has shape {shape:?}, and the matrix has {entries} entries");
        let (size, mut bytes) = (array.bytes().len() / entries, vec![0; array.bytes().len()]);
        for (entry, &position) in positions.iter().enumerate() {
            let (from, to) = route(entry, position as usize);
            bytes[to * size..][..size].copy_from_slice(&array.bytes()[from * size..][..size]);
        }
        Ok(Array::from_bytes(array.dtype(), shape, bytes)?)
    }
}
