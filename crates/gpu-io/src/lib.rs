//! Tensors from and to `.npy` and `.safetensors` files, and sparse matrices from Matrix Market files.
//!
//! A file is read into an [`Array`] or a [`SparseMatrix`] on the host, which then goes to a device. An error names the
//! file, the line if there is one, and the cause. A write replaces its file in one step, or leaves it as it was.
//!
//! ```
//! # use gpu_core::{Device, Tensor};
//! # let device = Device::<gpu_cpu::Cpu>::open(0)?;
//! # let temporary = tempfile::tempdir()?;
//! # let folder = temporary.path();
//! use gpu_io::{Array, read_mtx, read_npy, read_safetensors, write_npy, write_safetensors};
//!
//! let x = Array::from_tensor(&Tensor::new(&device, &[[1.0f32, 2.0], [3.0, 4.0]])?)?;
//! write_npy(folder.join("x.npy"), &x)?;
//! let loaded: Tensor<_, f32> = read_npy(folder.join("x.npy"))?.to_tensor(&device)?;
//! assert_eq!((loaded.shape(), loaded.to_vec()?), (x.shape(), x.to_vec()?));
//!
//! write_safetensors(folder.join("model.safetensors"), [("weights", &x)])?;
//! assert_eq!(read_safetensors(folder.join("model.safetensors"))?["weights"], x);
//!
//! std::fs::write(folder.join("a.mtx"), "%%MatrixMarket matrix coordinate real general\n2 2 1\n2 1 0.5\n")?;
//! let a = read_mtx(folder.join("a.mtx"))?;
//! assert_eq!((a.indptr(), a.indices(), a.values()), (&[0, 0, 1][..], &[0][..], &[0.5][..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod array;
mod file;
mod memory;
mod mtx;
mod npy;
mod safetensors;
mod sparse;

pub use crate::array::Array;
pub use crate::mtx::read_mtx;
pub use crate::npy::{read_npy, write_npy};
pub use crate::safetensors::{read_safetensors, write_safetensors};
pub use crate::sparse::SparseMatrix;
