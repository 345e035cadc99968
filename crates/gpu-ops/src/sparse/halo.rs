//! One rank's rows of a graph that is cut across several. Its columns are its own nodes, in the order of its rows, and
//! then its *halo*: the other ranks' nodes that send to them.

use std::fmt;
use std::sync::Arc;

use gpu_core::internal::{Divisor, Grid, Launch, Out, RawTensor, map_one};
use gpu_core::{Backend, Element, Float, Result, Tensor, require};
use gpu_ir::{Value, Var, exit_if, for_range, global_id};

use super::{Csr, Pattern, Receiver, Sender, Side, require_shape};
use crate::{Keep, Reductions, lazy_map};

/// A tracked collective between the rows that the other ranks need and the rows of the halo.
type Exchange = Box<dyn Fn(&RawTensor) -> Result<RawTensor> + Send + Sync>;

pub(super) struct Halo {
    /// Its entries' columns are the nodes to send.
    picker: Pattern,
    fetch: Exchange,
    send_back: Exchange,
}

impl Halo {
    /// The gradient by the rank's own rows, from that by those and the halo's. It has the same bits on every run.
    fn gradient(&self, grad: &RawTensor) -> Result<RawTensor> {
        let (nodes, dtype, width) = (self.picker.cols(), grad.dtype(), grad.shape()[1..].iter().product());
        let returned = (self.send_back)(&grad.slice(0, nodes, grad.shape()[0], 1)?)?;
        let is_spare = grad.is_sole_view() && grad.is_contiguous() && !grad.is_shared();
        let own = grad.slice(0, 0, nodes, 1)?;
        if grad.is_tracked() {
            let terms = self.picker.formula(dtype, &[Side::Entry.of(&returned)], |v| v[0])?;
            let sums = terms.sum("halo", Side::Column, width)?.reshape(own.shape())?;
            return map_one(&[&own, &sums], dtype, |v| v[0] + v[1]);
        }
        // Few rows get anything back, so changing those in place spares a tensor, and three passes over one.
        let (own, by_node) = (if is_spare { own } else { own.copy()? }, self.picker.transposed()?);
        let (runtime, lists) =
            (own.runtime(), [by_node.indptr(), by_node.indices(), by_node.row_ids()?].map(Clone::clone));
        let arguments = (lists.to_vec(), &returned, Divisor(width.max(1)), returned.len(), Out(&own));
        Launch::new(runtime, "add_returned", Grid::covering(runtime, returned.len()), arguments, |arguments| {
            let (lists, returned, width, count, own) = arguments;
            let [starts, rows, nodes] = std::array::from_fn(|list| lists[list].assume::<u32>());
            exit_if(global_id().ge(count));
            let (entry, feature) = width.div_rem(global_id());
            let (node, entry) = (nodes.load(entry), entry.cast::<u32>());
            // The first of a node's entries adds them all.
            exit_if(starts.load(node).ne(entry));
            let total = Var::new(own.load(width.size * node + feature));
            for_range(entry, starts.load(node + 1), 1u32, |entry: Value<u32>| {
                total.update(|total| total + returned.load(width.size * rows.load(entry) + feature));
            });
            own.store(width.size * node + feature, total.get());
        })
        .run()?;
        Ok(own)
    }
}

impl fmt::Debug for Halo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Halo").finish_non_exhaustive()
    }
}

impl Pattern {
    /// A tensor of the senders, with a row for each column.
    pub(super) fn with_halo(&self, x: &RawTensor) -> Result<RawTensor> {
        let Some(halo) = self.halo().get() else { return Ok(x.clone()) };
        let (shape, nodes) = (x.shape(), self.rows());
        require!(
            shape.first() == Some(&nodes),
            "a tensor of the senders has shape {shape:?}, and must have a row for each of this rank's {nodes} nodes"
        );
        let sent = halo.picker.map_entries(Side::Entry, x.dtype(), &[Side::Column.of(&x.detach())], |v| v[0])?;
        let fetched = (halo.fetch)(&sent.reshape(&shape.with(0, halo.picker.entries()))?)?;
        let (all, halo) = (RawTensor::concat(&[&x.detach(), &fetched], 0)?, halo.clone());
        Ok(x.linear_op("halo", all, move |grad| halo.gradient(grad)))
    }

    /// Gives a new pattern the halo of one that has the same rows and columns.
    pub(super) fn cut_like(self, other: &Self) -> Self {
        other.halo().get().into_iter().for_each(|halo| _ = self.halo().set(halo.clone()));
        self
    }

    /// Refuses a cut graph, on behalf of what would need the other ranks' rows.
    pub(super) fn require_whole(&self) -> Result<()> {
        require!(self.halo().get().is_none(), "it takes a whole graph, and this one is cut across ranks");
        Ok(())
    }

    /// Refuses a matrix that is neither a graph's nor a rank's part of one.
    pub(super) fn require_graph(&self) -> Result<()> {
        if self.halo().get().is_some() { Ok(()) } else { self.require_square() }
    }
}

/// # Graphs that are cut across ranks
///
/// The crate `gpu-dist` makes them. Such a matrix has a row for each of a rank's own nodes. Its columns are those nodes
/// and then its halo: the nodes of other ranks that send to them. Ops take tensors of the rank's own nodes for the
/// senders, and fetch the rest, so every rank must call them. On any other matrix these two change nothing:
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let graph = Csr::<_, f32>::from_edges(&Tensor::new(&device, &[1])?, &Tensor::new(&device, &[0])?, 2)?;
/// let x = Tensor::<_, i64>::arange(&device, graph.senders())?;
/// assert_eq!(graph.with_halo(&x)?.index_select(0, &graph.col_indices()?)?.to_vec()?, [1]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
impl<B: Backend, T: Float> Csr<B, T> {
    /// The number of rows that ops want in a tensor of the senders: [`cols`](Self::cols), without any halo.
    /// [Example](Self#graphs-that-are-cut-across-ranks)
    pub fn senders(&self) -> usize {
        if self.is_cut() { self.rows() } else { self.cols() }
    }

    /// A tensor of the senders, and after it the rows of the halo, so that [`col_indices`](Self::col_indices) indexes
    /// it. [Example](Self#graphs-that-are-cut-across-ranks)
    pub fn with_halo<U: Element>(&self, x: &Tensor<B, U>) -> Result<Tensor<B, U>> {
        Tensor::from_op("with_halo", || self.raw.pattern.with_halo(x.raw()))
    }

    /// Makes a new matrix a rank's part. `picker` has an entry for each row that `fetch` takes, in that node's column.
    #[doc(hidden)]
    pub fn cut(self, picker: &Self, fetch: Exchange, send_back: Exchange) -> Self {
        let halo = Halo { picker: picker.raw.pattern.clone(), fetch, send_back };
        _ = self.raw.pattern.halo().set(Arc::new(halo));
        self
    }

    pub(super) fn is_cut(&self) -> bool {
        self.raw.pattern.halo().get().is_some()
    }

    /// [`gat`](Self::gat), whose own kernels take one tensor for both ends of an edge.
    pub(super) fn gat_of_part(&self, [h, a_src, a_dst]: [&Tensor<B, T>; 3], slope: f64) -> Result<Tensor<B, T>> {
        require_shape("h", h.raw(), &[Some(self.rows()), None, None], "nodes, heads, features")?;
        let score = |name, a: &Tensor<B, T>| {
            require_shape(name, a.raw(), &[Some(h.shape()[1]), Some(h.shape()[2])], "heads, features")?;
            lazy_map((h, a), |h, a| h * a)?.sum(Keep(-1))
        };
        let (from, to) = (score("a_src", a_src)?, score("a_dst", a_dst)?);
        self.attend((Sender(&from), Receiver(&to), Sender(h)), |from, to, _| (from + to).leaky_relu(slope), |_, _, h| h)
    }
}
