//! The sparse matrices of SciPy's `save_npz`.

use std::iter;
use std::path::Path;

use gpu_core::{DType, Error, ErrorKind, Result, refuse, require};
use zip::CompressionMethod;

use crate::entries::{Entries, Repeats, check_sides};
use crate::file::{self, Source, quoted};
use crate::npz::{self, Member, Npz, in_array};
use crate::{Array, SparseMatrix, memory, npy};

/// Reads a CSR, CSC or COO matrix that SciPy's `save_npz` wrote. Duplicates are summed.
///
/// # Errors
/// As for [`read_npz`](crate::read_npz); if the arrays do not fit together; and past the limits of
/// [`read_mtx`](crate::read_mtx).
pub fn read_sparse_npz(path: impl AsRef<Path>) -> Result<SparseMatrix> {
    file::named(path, |path| parse(&mut Npz::open(Source::open(path)?)?))
}

/// Writes a matrix for SciPy's `load_npz`, in CSR form and compressed. f16 and bf16, which SciPy lacks, become f32.
///
/// # Errors
/// If the file cannot be written.
pub fn write_sparse_npz(path: impl AsRef<Path>, matrix: &SparseMatrix) -> Result<()> {
    file::named(path, |path| {
        let dtype = match matrix.dtype() {
            Some(DType::F16 | DType::Bf16) | None => DType::F32,
            Some(dtype) => dtype,
        };
        let list = |numbers: &[i64]| Array::from_slice(&[numbers.len()], numbers);
        let (shape, data) = (list(&[matrix.rows() as i64, matrix.cols() as i64])?, matrix.values_as(dtype)?);
        let (indptr, indices) = (list(matrix.indptr())?, list(matrix.indices())?);
        let mut members =
            npz::members_of([("indices", &indices), ("indptr", &indptr), ("shape", &shape), ("data", &data)])?;
        members.push(Member { name: "format".into(), header: npy::header("|S3", &[]), data: b"csr" });
        npz::write(path, &members, CompressionMethod::Deflated)
    })
}

fn parse(npz: &mut Npz) -> Result<SparseMatrix> {
    require!(npz.is_sparse_matrix(), "it lacks the arrays format, shape and data, which SciPy's save_npz writes");
    let format = npz.read_word("format")?;
    if !matches!(format.as_str(), "csr" | "csc" | "coo") {
        let message = format!("the format is {}, not csr, csc or coo; save the matrix's tocsr()", quoted(format));
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let shape = npz.read("shape")?;
    require!(shape.shape() == [2], "the shape has {} sizes, and a matrix's has 2", shape.len());
    let shape = shape.to_vec::<i64>().map_err(in_array("shape"))?;
    let (Ok(height), Ok(width)) = (u64::try_from(shape[0]), u64::try_from(shape[1])) else {
        refuse!("the shape {shape:?} has a negative size");
    };
    let values = npz.read("data")?;
    require!(values.shape().len() == 1, "array \"data\": the shape is {:?}, and must have one dim", values.shape());
    let count = values.len();
    check_sides(height, width, count as u64)?;

    let mut list = |name, length: usize, end: u64| {
        let array = npz.read(name)?;
        list_below(&array, length, end).map_err(in_array(name))
    };
    let (rows, cols) = if format == "coo" {
        (list("row", count, height)?, list("col", count, width)?)
    } else {
        let (major, minor) = if format == "csr" { (height, width) } else { (width, height) };
        let starts = list("indptr", major as usize + 1, count as u64 + 1)?;
        let (expanded, indices) = (expand(&starts, count).map_err(in_array("indptr"))?, list("indices", count, minor)?);
        if format == "csr" { (expanded, indices) } else { (indices, expanded) }
    };
    Entries { rows, cols, values: Some(values) }.compress(height as usize, width as usize, Repeats::Summed)
}

fn list_below(array: &Array, length: usize, end: u64) -> Result<Vec<u32>> {
    require!(array.shape() == [length], "the shape is {:?}, and must be [{length}]", array.shape());
    let mut list = memory::with_capacity(length)?;
    for (place, number) in array.numbers().enumerate() {
        match number.whole().and_then(|index| u32::try_from(index).ok()).filter(|&index| u64::from(index) < end) {
            Some(index) => list.push(index),
            None => refuse!("element {place} is {number}, not a whole number from 0 and below {end}"),
        }
    }
    Ok(list)
}

/// Each entry's row, from where the rows start.
fn expand(starts: &[u32], count: usize) -> Result<Vec<u32>> {
    let rises = starts[0] == 0 && starts.is_sorted() && starts[starts.len() - 1] as usize == count;
    require!(rises, "it does not rise from 0 to the {count} entries");
    let mut rows = memory::with_capacity(count)?;
    for (row, ends) in starts.windows(2).enumerate() {
        rows.extend(iter::repeat_n(row as u32, (ends[1] - ends[0]) as usize));
    }
    Ok(rows)
}
