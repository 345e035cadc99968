//! A sparse matrix on the host.

use std::sync::OnceLock;

use gpu_core::{Backend, DType, Device, Error, ErrorKind, Float, Result, Tensor, refuse, require};
use gpu_ops::Csr;

use crate::entries::{Entries, Repeats};
use crate::number::Number;
use crate::{Array, EdgeList, memory};

/// A dense form may take this many bytes, or [`DENSE_BYTES_PER_ENTRY`] for each entry if that is more.
const DENSE_BYTES: usize = 2 << 30;
const DENSE_BYTES_PER_ENTRY: usize = 64;

/// A matrix on the host in compressed sparse row form. Each row's columns ascend. None repeats, unless the matrix was
/// made of an [`EdgeList`] or a [`Csr`] that has an edge twice.
#[derive(Clone, Debug)]
pub struct SparseMatrix {
    cols: usize,
    indptr: Vec<i64>,
    indices: Vec<i64>,
    /// In the file's type, unless they are all 1.
    values: Option<Array>,
    as_f64: OnceLock<Vec<f64>>,
    order: Order,
}

/// How the entries were listed.
#[derive(Clone, Debug)]
pub(crate) enum Order {
    Sorted,
    /// Each entry's position in the list.
    Listed(Vec<u32>),
    /// Not one by one, for this reason.
    Lost(&'static str),
}

impl SparseMatrix {
    pub(crate) fn from_parts(
        cols: usize,
        indptr: Vec<i64>,
        indices: Vec<i64>,
        values: Option<Array>,
        order: Order,
    ) -> Self {
        Self { cols, indptr, indices, values, as_f64: OnceLock::new(), order }
    }

    pub(crate) fn with_order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// Waits for a matrix, and downloads it. [`write_mtx`](crate::write_mtx) lists its entries in their order.
    pub fn from_csr<B: Backend, T: Float>(matrix: &Csr<B, T>) -> Result<Self> {
        download(matrix)?.compress(matrix.rows(), matrix.cols(), Repeats::Kept)
    }

    /// Uploads the matrix, with its values as [`values_as`](Self::values_as) gives them. A pattern has none.
    ///
    /// Data of the entries then goes in and comes out in the file's order; or, where the file has
    /// [none](Self::file_positions), in that of [`indices`](Self::indices).
    pub fn to_csr<B: Backend, T: Float>(&self, device: &Device<B>) -> Result<Csr<B, T>> {
        if let Order::Listed(_) = self.order {
            let Entries { rows, cols, values } = self.listed()?;
            return upload(device, [&rows, &cols], values.as_ref(), [self.rows(), self.cols]);
        }
        let values = self.values.as_ref().map(|values| upload_values(device, values)).transpose()?;
        Csr::new(&Tensor::new(device, &self.indptr)?, &Tensor::new(device, &self.indices)?, values.as_ref(), self.cols)
    }

    /// The graph with an edge from `j` to `i` for each entry `(i, j)`, in the order of [`to_csr`](Self::to_csr).
    ///
    /// # Errors
    /// If the matrix is not square.
    pub fn to_edges(&self) -> Result<EdgeList> {
        EdgeList::from_entries(self.listed()?, self.rows(), self.cols)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.indptr.len() - 1
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// Where each row's entries start, and then where the last row's end.
    pub fn indptr(&self) -> &[i64] {
        &self.indptr
    }

    /// Each entry's column.
    pub fn indices(&self) -> &[i64] {
        &self.indices
    }

    /// Each entry's value as f64. [`values_as`](Self::values_as) gives integers past 2<sup>53</sup> exactly.
    pub fn values(&self) -> &[f64] {
        self.as_f64.get_or_init(|| (0..self.indices.len()).map(|entry| self.value(entry).to_f64()).collect())
    }

    /// The type that the values are held in: i64 or f64 for text, and none for a pattern, whose values are all 1.
    pub fn dtype(&self) -> Option<DType> {
        self.values.as_ref().map(Array::dtype)
    }

    /// The position in the file of each entry of [`indices`](Self::indices), or none if the file has that order.
    ///
    /// # Errors
    /// If the file does not list the entries one by one: it has one triangle, repeats a place, or leaves out zeros.
    pub fn file_positions(&self) -> Result<Option<&[u32]>> {
        match &self.order {
            Order::Sorted => Ok(None),
            Order::Listed(positions) => Ok(Some(positions)),
            Order::Lost(reason) => refuse!("the file gives the entries no order, as {reason}"),
        }
    }

    /// The values in a type. Reals are rounded to a float type.
    ///
    /// # Errors
    /// If a value is too large for the type, or an integer is not exact in it, or it is no float and a value is not whole.
    pub fn values_as(&self, dtype: DType) -> Result<Array> {
        let count = self.indices.len();
        scatter(dtype, &[count], (0..count).map(|entry| Ok((entry, self.value(entry)))))
    }

    /// The matrix with its zeros filled in.
    ///
    /// # Errors
    /// As for [`values_as`](Self::values_as), and if it would take more than 2 GiB and more than 64 bytes an entry.
    pub fn to_dense(&self, dtype: DType) -> Result<Array> {
        let (rows, cols) = (self.rows(), self.cols);
        let limit = DENSE_BYTES.max(self.indices.len().saturating_mul(DENSE_BYTES_PER_ENTRY));
        if rows.saturating_mul(cols).saturating_mul(dtype.size()) > limit {
            let message =
                format!("a dense {rows} x {cols} {dtype} matrix is past the limit of {limit} bytes; keep it sparse");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let places = self.indptr.windows(2).enumerate().flat_map(|(row, ends)| {
            let mut next = ends[0] as usize;
            self.indices[next..ends[1] as usize].chunk_by(i64::eq).map(move |repeats| {
                let first = next;
                next += repeats.len();
                let sum = (first + 1..next).try_fold(self.value(first), |sum, entry| sum.plus(self.value(entry)))?;
                Ok((row * cols + repeats[0] as usize, sum))
            })
        });
        scatter(dtype, &[rows, cols], places)
    }

    fn value(&self, entry: usize) -> Number {
        self.values.as_ref().map_or(Number::Integer(1), |values| values.number(entry))
    }

    /// The entries in the file's order, if it has one.
    pub(crate) fn listed(&self) -> Result<Entries> {
        let count = self.indices.len();
        let (mut rows, mut cols, mut entries) =
            (memory::zeroed(count)?, memory::zeroed(count)?, memory::zeroed(count)?);
        let positions = self.file_positions().unwrap_or(None);
        for (row, ends) in self.indptr.windows(2).enumerate() {
            for entry in ends[0] as usize..ends[1] as usize {
                let position = positions.map_or(entry, |positions| positions[entry] as usize);
                (rows[position], cols[position]) = (row as u32, self.indices[entry] as u32);
                entries[position] = entry as u32;
            }
        }
        let values = self.values.as_ref().map(|values| values.select(entries.iter().map(|&entry| entry as usize)));
        Ok(Entries { rows, cols, values: values.transpose()? })
    }
}

/// Matrices are equal if their entries are, whatever the type and order that their files had.
impl PartialEq for SparseMatrix {
    fn eq(&self, other: &Self) -> bool {
        (self.cols, &self.indptr, &self.indices) == (other.cols, &other.indptr, &other.indices)
            && (0..self.indices.len()).all(|entry| match (self.value(entry), other.value(entry)) {
                (Number::Real(ours), Number::Real(theirs)) => ours == theirs,
                (ours, theirs) => ours.whole() == theirs.whole(),
            })
    }
}

/// An array of zeros with each value at its place.
fn scatter(dtype: DType, shape: &[usize], values: impl Iterator<Item = Result<(usize, Number)>>) -> Result<Array> {
    let size = dtype.size();
    let mut bytes = memory::zeroed(shape.iter().product::<usize>() * size)?;
    for value in values {
        let (place, element) = match value? {
            (place, integer @ Number::Integer(_)) => (place, integer.exact(dtype)?),
            (place, real) => (place, real.rounded(dtype)?),
        };
        bytes[place * size..][..size].copy_from_slice(&element[..size]);
    }
    Array::from_bytes(dtype, shape, bytes)
}

pub(crate) fn upload<B: Backend, T: Float>(
    device: &Device<B>,
    [rows, cols]: [&[u32]; 2],
    values: Option<&Array>,
    [height, width]: [usize; 2],
) -> Result<Csr<B, T>> {
    let matrix = Csr::from_bipartite_edges(&Tensor::new(device, cols)?, &Tensor::new(device, rows)?, width, height)?;
    match values {
        Some(values) => matrix.with_values(&upload_values(device, values)?),
        None => Ok(matrix),
    }
}

fn upload_values<B: Backend, T: Float>(device: &Device<B>, values: &Array) -> Result<Tensor<B, T>> {
    values.with_reals_rounded_to(T::DTYPE)?.to_tensor(device)
}

pub(crate) fn download<B: Backend, T: Float>(matrix: &Csr<B, T>) -> Result<Entries> {
    let list = |indices: Tensor<B, i64>| memory::collect(indices.to_vec()?.into_iter().map(|index| index as u32));
    let values = matrix.values().as_ref().map(Array::from_tensor).transpose()?;
    require!(values.as_ref().is_none_or(|values| values.shape().len() == 1), "a file holds one value for each entry");
    Ok(Entries { rows: list(matrix.row_indices()?)?, cols: list(matrix.col_indices()?)?, values })
}
