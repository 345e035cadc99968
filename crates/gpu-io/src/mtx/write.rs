//! Writing Matrix Market files.

use std::path::Path;

use gpu_core::{DType, Result, refuse};

use crate::entries::Entries;
use crate::{Array, SparseMatrix, file};

/// Writes a general Matrix Market file of coordinates, with the entries in the order of
/// [`to_csr`](SparseMatrix::to_csr). With `.gz` added to the name, it is compressed.
///
/// # Errors
/// If the file cannot be written.
pub fn write_mtx(path: impl AsRef<Path>, matrix: &SparseMatrix) -> Result<()> {
    file::named(path, |path| {
        let Entries { rows, cols, values } = matrix.listed()?;
        file::write_text(path, |out| {
            writeln!(out, "%%MatrixMarket matrix coordinate {} general", matrix.dtype().map_or("pattern", field))?;
            writeln!(out, "{} {} {}", matrix.rows(), matrix.cols(), rows.len())?;
            rows.iter().zip(&cols).enumerate().try_for_each(|(entry, (row, col))| match &values {
                Some(values) => writeln!(out, "{} {} {}", row + 1, col + 1, values.number(entry)),
                None => writeln!(out, "{} {}", row + 1, col + 1),
            })
        })
    })
}

/// Writes a matrix, or a vector as a column, as a Matrix Market array. With `.gz` added to the name, it is compressed.
///
/// # Errors
/// If the file cannot be written, or the rank is above 2.
pub fn write_dense_mtx(path: impl AsRef<Path>, array: &Array) -> Result<()> {
    file::named(path, |path| {
        let (rows, cols) = match *array.shape() {
            [] => (1, 1),
            [rows] => (rows, 1),
            [rows, cols] => (rows, cols),
            _ => refuse!("the shape is {:?}, and a Matrix Market file holds two dims", array.shape()),
        };
        file::write_text(path, |out| {
            writeln!(out, "%%MatrixMarket matrix array {} general\n{rows} {cols}", field(array.dtype()))?;
            (0..array.len()).try_for_each(|at| writeln!(out, "{}", array.number(at % rows * cols + at / rows)))
        })
    })
}

fn field(dtype: DType) -> &'static str {
    if dtype.is_float() { "real" } else { "integer" }
}
