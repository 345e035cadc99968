//! The typed sparse matrix: a thin layer over [`RawCsr`].

use std::fmt;
use std::marker::PhantomData;

use gpu_core::DType::I64;
use gpu_core::internal::{RawTensor, op};
use gpu_core::{Backend, Device, Float, Index, Result, Tensor};

use super::attention::GatGradients;
use super::build::Coalesced;
use super::{Pattern, RawCsr, Side};
use crate::Reduce;

/// A sparse matrix in compressed rows, or a graph whose row `i` lists the nodes that send to node `i`.
///
/// Columns may be unsorted and may repeat. Without values, every entry is 1. It has at most 2³¹ − 1 rows, columns and
/// entries.
///
/// Its entries, or edges, keep the order in which they were given. Values, scores and all other data of the edges go in
/// and come out in that order.
///
/// Building one waits for the device, [unless asked not to](Self#building-without-a-wait): it checks the indices, keeps a private copy of them, and plans how to share out
/// long and short rows. Its ops then check no index, and give the same bits on every run. Clones are cheap, and
/// share the values as a [`Tensor`]'s do.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let (indptr, indices) = (Tensor::new(&device, &[0, 2, 3])?, Tensor::new(&device, &[0, 2, 1])?);
/// let matrix = Csr::new(&indptr, &indices, Some(&Tensor::new(&device, &[1.0f32, 2.0, 3.0])?), 3)?;
///
/// let y = matrix.spmv(&Tensor::new(&device, &[1.0, 10.0, 100.0])?)?;
/// assert_eq!(y.to_vec()?, [201.0, 30.0]);
/// assert_eq!(matrix.transpose()?.spmv(&y)?.to_vec()?, [201.0, 90.0, 402.0]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
#[must_use]
pub struct Csr<B, T> {
    pub(super) raw: RawCsr,
    types: PhantomData<(B, T)>,
}

/// # Building a matrix
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let (src, dst) = (Tensor::new(&device, &[0, 1])?, Tensor::new(&device, &[1, 0])?);
/// let (weights, identity) = (Tensor::new(&device, &[2.0f32, 3.0])?, Tensor::eye(&device, 2)?);
/// let dense = |matrix: &Csr<_, f32>| matrix.spmm(&identity)?.to_vec();
///
/// let graph = Csr::from_edges(&src, &dst, 2)?;
/// assert_eq!(dense(&graph)?, [0.0, 1.0, 1.0, 0.0]);
/// assert_eq!(dense(&graph.with_values(&weights)?)?, [0.0, 3.0, 2.0, 0.0]);
/// assert_eq!(dense(&graph.add_self_loops()?)?, [1.0; 4]);
/// assert!(dense(&graph.gcn_normalize()?)?.iter().all(|value| (value - 0.5).abs() < 1e-6));
/// assert_eq!(graph.gcn_propagate(&identity)?.to_vec()?, dense(&graph.gcn_normalize()?)?);
/// assert_eq!(dense(&graph.add_self_loops()?.with_unit_loops()?)?, [1.0; 4]);
/// assert!(graph.with_values(&weights)?.without_values().values().is_none());
/// assert_eq!(dense(&Csr::from_bipartite_edges(&src, &dst, 2, 3)?)?, [0.0, 1.0, 1.0, 0.0, 0.0, 0.0]);
///
/// let matrix = Csr::from_coo(&dst, &src, &weights, 2, 2)?;
/// assert_eq!(dense(&matrix)?, [0.0, 3.0, 2.0, 0.0]);
/// assert_eq!(dense(&matrix.transpose()?)?, [0.0, 2.0, 3.0, 0.0]);
/// assert_eq!(dense(&Csr::new(&Tensor::new(&device, &[0, 2])?, &dst, Some(&weights), 2)?)?, [3.0, 2.0]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
impl<B: Backend, T: Float> Csr<B, T> {
    /// Row `i` has the entries `indptr[i]..indptr[i + 1]`, whose columns are in `indices`.
    /// [Example](Self#building-a-matrix)
    ///
    /// # Errors
    /// Names the first index that is not below `cols`, or the place where `indptr` fails to rise from 0 to the number
    /// of entries.
    pub fn new<I: Index>(
        indptr: &Tensor<B, I>,
        indices: &Tensor<B, I>,
        values: Option<&Tensor<B, T>>,
        cols: usize,
    ) -> Result<Self> {
        Self::from_op("Csr::new", || {
            let pattern = Pattern::new(indptr.raw(), indices.raw(), cols)?;
            RawCsr::new(pattern, values.map(Tensor::raw))
        })
    }

    /// From the row, column and value of each entry, in any order. Repeats are summed into the first of them, and
    /// the edges that remain keep their order. [Example](Self#building-a-matrix)
    pub fn from_coo<I: Index>(
        row: &Tensor<B, I>,
        col: &Tensor<B, I>,
        values: &Tensor<B, T>,
        rows: usize,
        cols: usize,
    ) -> Result<Self> {
        Self::from_op("from_coo", || Coalesced::new(row.raw(), col.raw(), values.raw(), rows, cols)?.into_matrix())
    }

    /// The graph with an edge from each `src[e]` to `dst[e]`, without values. Repeated edges stay.
    /// [Example](Self#building-a-matrix)
    pub fn from_edges<I: Index>(src: &Tensor<B, I>, dst: &Tensor<B, I>, nodes: usize) -> Result<Self> {
        Self::from_op("from_edges", || RawCsr::from_edges((src.raw(), nodes, "nodes"), (dst.raw(), nodes, "nodes")))
    }

    /// As [`from_edges`](Self::from_edges), between two sets of nodes: a matrix of `receivers` rows and `senders`
    /// columns. [Example](Self#building-a-matrix)
    pub fn from_bipartite_edges<I: Index>(
        src: &Tensor<B, I>,
        dst: &Tensor<B, I>,
        senders: usize,
        receivers: usize,
    ) -> Result<Self> {
        Self::from_op("from_bipartite_edges", || {
            RawCsr::from_edges((src.raw(), senders, "senders"), (dst.raw(), receivers, "receivers"))
        })
    }

    /// The same edges with other values, of any float type: `[edges]`, or `[edges, heads]` for [`spmm`](Self::spmm).
    /// It queues no work, and shares the checked indices, the
    /// schedule and the transpose's. [Example](Self#building-a-matrix)
    pub fn with_values<U: Float>(&self, values: &Tensor<B, U>) -> Result<Csr<B, U>> {
        Csr::from_op("with_values", || RawCsr::new(self.raw.pattern.clone(), Some(values.raw())))
    }

    /// The same edges, all of 1. It queues no work, and shares what [`with_values`](Self::with_values) does.
    /// [Example](Self#building-a-matrix)
    pub fn without_values(&self) -> Self {
        Self::from_raw(self.raw.pattern.clone().into())
    }

    /// The transpose: the same edges in the same order, each reversed. Its indices are sorted out once and kept. The
    /// values are copied at each call, so keep the result while they stay the same. [Example](Self#building-a-matrix)
    pub fn transpose(&self) -> Result<Self> {
        Self::from_op("transpose", || self.raw.transpose())
    }

    /// `A + I`: the edges of a square matrix, and after them a loop of 1 at each node, whether it had one or not.
    /// [Example](Self#building-a-matrix)
    pub fn add_self_loops(&self) -> Result<Self> {
        Self::from_op("add_self_loops", || self.raw.add_self_loops())
    }

    /// The edges that are not loops, and after them one loop at each node, without values: the graph that PyG's
    /// attention layers use. In a bipartite graph, those are the nodes below both `rows` and `cols`. It is worked out
    /// once, with a wait, and kept. [Example](Self#building-a-matrix)
    pub fn with_unit_loops(&self) -> Result<Self> {
        Self::from_op("with_unit_loops", || self.raw.pattern.with_unit_loops().map(RawCsr::from))
    }

    /// The matrix that a GCN layer multiplies by: the edges, and after them a loop of 1 at each node that has none, with
    /// entry `(i, j)` divided by `sqrt(d[i] * d[j])`, where `d` has the sums of the rows.
    /// [Example](Self#building-a-matrix)
    ///
    /// As in PyG, only the last of a node's loops counts, and any others become 0. A node whose sum is 0 sends and
    /// receives nothing.
    pub fn gcn_normalize(&self) -> Result<Self> {
        Self::from_op("gcn_normalize", || self.raw.gcn_normalize(T::DTYPE))
    }

    /// `gcn_normalize()?.spmm(x)`. For a graph without values, the normalised matrix is worked out once and kept.
    /// It never waits on a graph that was [built without a wait](Self#building-without-a-wait).
    /// [Example](Self#building-a-matrix)
    pub fn gcn_propagate(&self, x: &Tensor<B, T>) -> Result<Tensor<B, T>> {
        Tensor::from_op("gcn_propagate", || self.raw.gcn_propagate(self.with_halo(x)?.raw(), T::DTYPE))
    }

    /// Runs an op's body as [`op`] does, and wraps its result.
    pub(super) fn from_op(name: &'static str, body: impl FnOnce() -> Result<RawCsr>) -> Result<Self> {
        op(name, body).map(Self::from_raw)
    }

    pub(super) fn from_raw(raw: RawCsr) -> Self {
        Self { raw, types: PhantomData }
    }
}

/// # Looking at a matrix
///
/// Indices come out as copies, in the order of the edges. [`compressed`](Self::compressed) has them row by row.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let (src, dst) = (Tensor::new(&device, &[1, 0, 0])?, Tensor::new(&device, &[1, 1, 0])?);
/// let graph = Csr::<_, f32>::from_edges(&src, &dst, 2)?;
/// assert_eq!((graph.device(), graph.rows(), graph.cols(), graph.entries()), (device, 2, 2, 3));
/// assert!(graph.values().is_none());
/// assert_eq!(graph.col_indices()?.to_vec()?, [1, 0, 0]);
/// assert_eq!(graph.row_indices()?.to_vec()?, [1, 1, 0]);
/// assert_eq!(graph.degrees()?.to_vec()?, [1, 2]);
/// assert_eq!(graph.diagonal()?.to_vec()?, [1.0, 1.0]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
impl<B: Backend, T: Float> Csr<B, T> {
    /// The device that holds it. [Example](Self#looking-at-a-matrix)
    pub fn device(&self) -> Device<B> {
        Device::from_runtime(self.raw.pattern.runtime().clone())
    }

    /// The number of rows. [Example](Self#looking-at-a-matrix)
    pub fn rows(&self) -> usize {
        self.raw.pattern.rows()
    }

    /// The number of columns. [Example](Self#looking-at-a-matrix)
    pub fn cols(&self) -> usize {
        self.raw.pattern.cols()
    }

    /// The number of entries, or edges. [Example](Self#looking-at-a-matrix)
    pub fn entries(&self) -> usize {
        self.raw.pattern.entries()
    }

    /// The value of each edge, unless they are all 1. [Example](Self#looking-at-a-matrix)
    pub fn values(&self) -> Option<Tensor<B, T>> {
        self.raw.values().cloned().map(Tensor::from_raw)
    }

    /// The column of each edge, which is its sender. [Example](Self#looking-at-a-matrix)
    pub fn col_indices(&self) -> Result<Tensor<B, i64>> {
        Tensor::from_op("col_indices", || self.by_edges(self.raw.pattern.indices()))
    }

    /// The row of each edge, which is its receiver. [Example](Self#looking-at-a-matrix)
    pub fn row_indices(&self) -> Result<Tensor<B, i64>> {
        Tensor::from_op("row_indices", || self.by_edges(self.raw.pattern.row_ids()?))
    }

    fn by_edges(&self, ids: &RawTensor) -> Result<RawTensor> {
        self.raw.pattern.map_entries(Side::Edge, I64, &[Side::Entry.of(ids)], |v| v[0])?.flatten()
    }

    /// The number of entries in each row. [Example](Self#looking-at-a-matrix)
    pub fn degrees(&self) -> Result<Tensor<B, i64>> {
        Tensor::from_op("degrees", || self.raw.pattern.degrees(I64))
    }

    /// The main diagonal, with repeated entries summed. [Example](Self#looking-at-a-matrix)
    pub fn diagonal(&self) -> Result<Tensor<B, T>> {
        Tensor::from_op("diagonal", || self.raw.diagonal(T::DTYPE))
    }
}

/// # Products and attention
///
/// A row without entries gives 0.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// // Both nodes send to node 0.
/// let graph = Csr::from_edges(&Tensor::new(&device, &[0, 1])?, &Tensor::new(&device, &[0, 0])?, 2)?;
/// let x = Tensor::new(&device, &[[1.0f32, 2.0], [3.0, 4.0]])?;
/// assert_eq!(graph.spmv(&x.select(1, 0)?)?.to_vec()?, [4.0, 0.0]);
/// assert_eq!(graph.spmm(&x)?.to_vec()?, [4.0, 6.0, 0.0, 0.0]);
/// assert_eq!(graph.spmm_reduce(&x, Reduce::Max)?.to_vec()?, [3.0, 4.0, 0.0, 0.0]);
/// assert_eq!(graph.sddmm(&x, &x)?.to_vec()?, [5.0, 11.0]);
///
/// let weights = graph.edge_softmax(&Tensor::new(&device, &[7.0, 7.0])?)?;
/// assert_eq!(weights.to_vec()?, [0.5, 0.5]);
/// assert_eq!(graph.edge_softmax_backward(&Tensor::new(&device, &[4.0, 0.0])?, &weights)?.to_vec()?, [1.0, -1.0]);
///
/// // One head, whose attention vectors of 0 weigh the senders equally.
/// let (h, a) = (x.unsqueeze(1)?, Tensor::zeros(&device, &[1, 2])?);
/// assert_eq!(graph.gat(&h, &a, &a, 0.2)?.to_vec()?, [2.0, 3.0, 0.0, 0.0]);
/// assert_eq!(graph.gat_backward(&h, &a, &a, &Tensor::ones(&device, h.shape())?, 0.2)?.h.to_vec()?, [0.5; 4]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
impl<B: Backend, T: Float> Csr<B, T> {
    /// The product with a vector of [`cols`](Self::cols) elements. [Example](Self#products-and-attention)
    pub fn spmv(&self, x: &Tensor<B, T>) -> Result<Tensor<B, T>> {
        Tensor::from_op("spmv", || self.raw.spmv(self.with_halo(x)?.raw()))
    }

    /// The product with a dense matrix of [`cols`](Self::cols) rows, or with each head of a tensor that is
    /// `[cols, heads, d]`. [Example](Self#products-and-attention)
    pub fn spmm(&self, x: &Tensor<B, T>) -> Result<Tensor<B, T>> {
        self.spmm_reduce(x, Reduce::Sum)
    }

    /// The sum, mean, min or max of `values[e] * x[j]` over each row's entries. [Example](Self#products-and-attention)
    pub fn spmm_reduce(&self, x: &Tensor<B, T>, reduce: Reduce) -> Result<Tensor<B, T>> {
        Tensor::from_op("spmm", || self.raw.spmm(self.with_halo(x)?.raw(), reduce))
    }

    /// `dot(a[i], b[j])` for each edge `(i, j)`, whatever its value. Of `[n, heads, d]`, it is `[edges, heads]`.
    /// [Example](Self#products-and-attention)
    pub fn sddmm(&self, a: &Tensor<B, T>, b: &Tensor<B, T>) -> Result<Tensor<B, T>> {
        Tensor::from_op("sddmm", || self.raw.pattern.sddmm(a.raw(), self.with_halo(b)?.raw()))
    }

    /// Softmax over each row's entries, of scores that are `[edges]` or `[edges, heads]`.
    /// [Example](Self#products-and-attention)
    pub fn edge_softmax(&self, scores: &Tensor<B, T>) -> Result<Tensor<B, T>> {
        Tensor::from_op("edge_softmax", || self.raw.pattern.edge_softmax(scores.raw()))
    }

    /// The gradient by the scores, from the gradient by the result `y` of [`edge_softmax`](Self::edge_softmax).
    /// [Example](Self#products-and-attention)
    pub fn edge_softmax_backward(&self, grad: &Tensor<B, T>, y: &Tensor<B, T>) -> Result<Tensor<B, T>> {
        Tensor::from_op("edge_softmax_backward", || self.raw.pattern.edge_softmax_backward(grad.raw(), y.raw()))
    }

    /// Graph attention: for each head, `out[i]` is the sum of `h[j]` over row `i`, weighted by the softmax of
    /// `leaky_relu(dot(a_src, h[j]) + dot(a_dst, h[i]))`. [Example](Self#products-and-attention)
    ///
    /// `h` is `[nodes, heads, d]`, and `a_src` and `a_dst` are `[heads, d]`. It ignores the values, adds no self loops,
    /// and stores nothing for each edge.
    pub fn gat(
        &self,
        h: &Tensor<B, T>,
        a_src: &Tensor<B, T>,
        a_dst: &Tensor<B, T>,
        slope: f64,
    ) -> Result<Tensor<B, T>> {
        if self.is_cut() {
            return op("gat", || self.gat_of_part([h, a_src, a_dst], slope));
        }
        Tensor::from_op("gat", || self.raw.pattern.gat([h, a_src, a_dst].map(Tensor::raw), slope))
    }

    /// The gradients of [`gat`](Self::gat), from the gradient by its result. The derivative at a score of 0 is `slope`.
    /// [Example](Self#products-and-attention)
    pub fn gat_backward(
        &self,
        h: &Tensor<B, T>,
        a_src: &Tensor<B, T>,
        a_dst: &Tensor<B, T>,
        grad: &Tensor<B, T>,
        slope: f64,
    ) -> Result<GatGradients<B, T>> {
        let backward = || self.raw.pattern.gat_backward([h, a_src, a_dst].map(Tensor::raw), grad.raw(), slope);
        let [h, a_src, a_dst] = op("gat_backward", backward)?.map(Tensor::from_raw);
        Ok(GatGradients { h, a_src, a_dst })
    }
}

impl<B, T> Clone for Csr<B, T> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), types: PhantomData }
    }
}

impl<B, T> fmt::Debug for Csr<B, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pattern = &self.raw.pattern;
        let (rows, cols, entries) = (pattern.rows(), pattern.cols(), pattern.entries());
        write!(f, "Csr({rows} by {cols} with {entries} entries on {})", pattern.runtime().info().name)
    }
}
