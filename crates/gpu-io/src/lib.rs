//! Tensors and graphs from and to files: NumPy's `.npy` and `.npz`, `.safetensors`, SciPy's sparse `.npz`, Matrix Market,
//! edge lists, CSV, and the folders of the TU collection. Text may be gzipped.
//!
//! A file is read into an [`Array`], a [`SparseMatrix`] or an [`EdgeList`] on the host, which then goes to a device. An
//! error names the file, the line or array, and the cause. A write replaces its file in one step, or leaves it as it was.
//!
//! ```
//! # use gpu_ops::prelude::*;
//! # let device = Device::<gpu_cpu::Cpu>::open(0)?;
//! # let temporary = tempfile::tempdir()?;
//! # let folder = temporary.path();
//! use gpu_io::{Archive, Array, SparseMatrix, read_csv, read_edges, read_mtx, write_mtx, write_npz};
//!
//! std::fs::write(folder.join("edges.csv"), "source,target,weight\n1,0,0.5\n0,1,2\n")?;
//! std::fs::write(folder.join("features.csv"), "age,height\n1,2\n3,4\n")?;
//! let graph: Csr<_, f32> = read_edges(folder.join("edges.csv"))?.to_csr(&device)?;
//! let y = graph.spmm(&read_csv(folder.join("features.csv"))?.to_tensor(&device)?)?;
//! assert_eq!(y.to_vec()?, [1.5, 2.0, 2.0, 4.0]);
//!
//! write_npz(folder.join("results.npz"), [("y", &Array::from_tensor(&y)?)])?;
//! assert_eq!(Archive::open(folder.join("results.npz"))?.read("y")?.shape(), [2, 2]);
//!
//! write_mtx(folder.join("graph.mtx.gz"), &SparseMatrix::from_csr(&graph)?)?;
//! let a = read_mtx(folder.join("graph.mtx.gz"))?;
//! assert_eq!((a.indptr(), a.indices(), a.values()), (&[0, 1, 2][..], &[1, 0][..], &[0.5, 2.0][..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod archive;
mod array;
mod edges;
mod entries;
mod file;
mod memory;
mod mtx;
mod npy;
mod npz;
mod number;
mod numbers;
mod safetensors;
mod scipy;
mod sparse;
mod stored;
mod text;
mod tu;

pub use crate::archive::{Archive, read_npz, read_safetensors};
pub use crate::array::Array;
pub use crate::edges::{EdgeList, write_edges};
#[doc(hidden)]
pub use crate::file::write_bytes;
pub use crate::mtx::{read_mtx, write_dense_mtx, write_mtx};
pub use crate::npy::{read_npy, write_npy};
pub use crate::npz::{write_npz, write_npz_compressed};
pub use crate::safetensors::write_safetensors;
pub use crate::scipy::{read_sparse_npz, write_sparse_npz};
pub use crate::sparse::SparseMatrix;
pub use crate::text::{TextOptions, read_csv, read_edges};
pub use crate::tu::{TuDataset, read_tu};
