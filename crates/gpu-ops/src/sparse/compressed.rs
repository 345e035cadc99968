//! A matrix row by row, as other libraries and a user's own kernels take it.

use gpu_core::DType::I64;
use gpu_core::internal::op;
use gpu_core::{Backend, Float, Result, Tensor};

use super::Csr;

/// What [`Csr::compressed`] gives: copies of a matrix's lists, with its entries row by row.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compressed<B, T> {
    /// Where each row's entries start, and where the last row's end.
    pub indptr: Tensor<B, i64>,
    /// The column of each entry.
    pub indices: Tensor<B, i64>,
    /// The value of each entry, unless they are all 1.
    pub values: Option<Tensor<B, T>>,
    /// The position of each entry among the edges. Select by it to bring their data into this order.
    pub edges: Tensor<B, i64>,
}

impl<B: Backend, T: Float> Csr<B, T> {
    /// The entries row by row, whatever the order of the edges.
    ///
    /// ```
    /// # use gpu_ops::prelude::*;
    /// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
    /// let (src, dst) = (Tensor::new(&device, &[1, 0, 0])?, Tensor::new(&device, &[1, 1, 0])?);
    /// let graph = Csr::<_, f32>::from_edges(&src, &dst, 2)?.with_values(&Tensor::new(&device, &[5.0f32, 6.0, 7.0])?)?;
    /// let rows = graph.compressed()?;
    /// assert_eq!((rows.indptr.to_vec()?, rows.indices.to_vec()?), (vec![0, 1, 3], vec![0, 1, 0]));
    /// assert_eq!((rows.values.unwrap().to_vec()?, rows.edges.to_vec()?), (vec![7.0, 5.0, 6.0], vec![2, 0, 1]));
    /// # Ok::<(), gpu_ops::Error>(())
    /// ```
    pub fn compressed(&self) -> Result<Compressed<B, T>> {
        op("compressed", || {
            let pattern = &self.raw.pattern;
            Ok(Compressed {
                indptr: Tensor::from_raw(pattern.indptr().cast(I64)?),
                indices: Tensor::from_raw(pattern.indices().cast(I64)?),
                values: self.raw.values_by_rows()?.map(Tensor::from_raw),
                edges: Tensor::from_raw(pattern.edge_ids()?.cast(I64)?),
            })
        })
    }
}
