//! One rank's part of a graph.

use std::fmt;

use gpu_core::internal::{RawTensor, forbid, op};
use gpu_core::{Backend, Element, Float, Index, Result, Tensor, refuse, require};
use gpu_ops::Csr;

use crate::collectives::rows_of;
use crate::partition::checked_edges;
use crate::routes::fingerprint;
use crate::{Communicator, Partition};

/// The nodes that a [`Partition`] gives this rank, and the edges into them.
///
/// Its [`graph`](Self::graph) goes into message passing and the layers as a whole one does, with tensors that have a row
/// for each of this rank's [`nodes`](Self::nodes). Those ops fetch the rows of the *halo*, the other ranks' nodes that
/// send to these, and return their gradients. So they are collectives: every rank calls them.
///
/// ```
/// use gpu_dist::{Communicator, GraphPart, Partition};
/// use gpu_ops::prelude::*;
///
/// let comm = Communicator::<gpu_cpu::Cpu>::open()?;
/// let (src, dst) = ([0, 1, 2, 3], [1, 2, 3, 0]);
/// let part = GraphPart::new(&comm, &Partition::balanced(&src, &dst, 4, comm.ranks())?, &src, &dst)?;
///
/// let x = part.node_tensor(&[4], &[1.0f32, 2.0, 3.0, 4.0])?;
/// let weights = part.edge_tensor(&[4], &[1.0f32, 1.0, 1.0, 10.0])?;
/// let sums = part.graph().aggregate((Sender(&x), Edge(&weights)), Reduce::Sum, |x, weight| x * weight)?;
/// if let Some(all) = part.gather(&sums)? {
///     assert_eq!(all, [40.0, 1.0, 2.0, 3.0]);
/// }
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub struct GraphPart<B, T = f32> {
    comm: Communicator<B>,
    graph: Csr<B, T>,
    nodes: Vec<usize>,
    edges: Vec<usize>,
    all_nodes: usize,
    listed_edges: usize,
}

impl<B: Backend, T: Float> GraphPart<B, T> {
    /// Takes this rank's part of the graph with an edge from each `src[e]` to `dst[e]`. Every rank calls it, with the same
    /// partition. Edges into other ranks' nodes are passed over, so a rank may list only its own.
    ///
    /// # Errors
    /// If the partition has not one part for each rank or differs between them, or an edge names a node that it lacks.
    pub fn new<I: Index>(comm: &Communicator<B>, partition: &Partition, src: &[I], dst: &[I]) -> Result<Self> {
        comm.group.run("GraphPart::new", || {
            forbid("cutting a graph")?;
            let (owners, rank, ranks, device) = (partition.owners(), comm.rank(), comm.ranks(), comm.device());
            require!(partition.parts() == ranks, "the partition has {} parts for {ranks} ranks", partition.parts());
            let is_own = |node: usize| owners[node] as usize == rank;
            let listed = checked_edges(src, dst, owners.len())?;
            let (edges, ends): (Vec<_>, Vec<_>) =
                listed.enumerate().filter(|&(_, [_, to])| is_own(to as usize)).unzip();

            let nodes: Vec<_> = (0..owners.len()).filter(|&node| is_own(node)).collect();
            let mut halo: Vec<_> = ends.iter().map(|&[from, _]| from).filter(|&from| !is_own(from as usize)).collect();
            halo.sort_unstable_by_key(|&node| (owners[node as usize], node));
            halo.dedup();
            let (mut columns, mut receives) = (vec![u32::MAX; owners.len()], vec![0; ranks]);
            for (column, node) in (0..).zip(nodes.iter().copied().chain(halo.iter().map(|&node| node as usize))) {
                columns[node] = column;
            }
            halo.iter().for_each(|&node| receives[owners[node as usize] as usize] += 1);
            let list = |nodes: &mut dyn Iterator<Item = u32>| {
                Tensor::new(&device, &Vec::from_iter(nodes.map(|node| columns[node as usize])))
            };
            let [senders, receivers] = [0, 1].map(|end| list(&mut ends.iter().map(|ends| ends[end])));
            let graph = Csr::from_bipartite_edges(&senders?, &receivers?, nodes.len() + halo.len(), nodes.len())?;

            let part = |graph| Self {
                comm: comm.clone(),
                graph,
                all_nodes: owners.len(),
                listed_edges: src.len(),
                nodes,
                edges,
            };
            if ranks == 1 {
                return Ok(part(graph));
            }

            let owned = fingerprint(owners.iter().map(|&owner| owner as usize));
            comm.group.agree(&format!("GraphPart::new({} nodes, with the partition {owned})", owners.len()), 0)?;
            let (wanted, sends) = comm.all_to_all_raw(Tensor::new(&device, &halo)?.raw(), &receives)?;
            let wanted = list(&mut wanted.to_vec()?.into_iter())?;
            let picker = Csr::new(&Tensor::arange(&device, wanted.len() + 1)?, &wanted, None, graph.rows())?;

            let exchange = |what: &'static str, sends: Vec<usize>, receives: Vec<usize>| {
                let (comm, number) = (comm.clone(), comm.group.rounds());
                Box::new(move |rows: &RawTensor| {
                    let call = comm.call(format!("{what} of {} in graph #{number}", rows_of(rows)));
                    call.group.run("halo", || call.all_to_all(rows, &sends, &receives))
                })
            };
            let fetch = exchange("the halo", sends.clone(), receives.clone());
            let graph = graph.cut(&picker, fetch, exchange("the gradient by the halo", receives, sends));
            Ok(part(graph))
        })
    }

    /// This rank's rows, without values. [`Csr::with_values`] takes those from [`edge_tensor`](Self::edge_tensor).
    pub fn graph(&self) -> &Csr<B, T> {
        &self.graph
    }

    /// The number that each of this rank's nodes has in the whole graph, in rising order.
    pub fn nodes(&self) -> &[usize] {
        &self.nodes
    }

    /// The position that each of this rank's edges has in the lists that it gave, in rising order.
    pub fn edges(&self) -> &[usize] {
        &self.edges
    }

    /// Uploads this rank's rows of an array on the host, which has this shape and a row for each node of the whole graph.
    pub fn node_tensor<U: Element>(&self, shape: &[usize], data: &[U]) -> Result<Tensor<B, U>> {
        op("node_tensor", || self.upload(&self.nodes, (self.all_nodes, "nodes"), shape, data))
    }

    /// The same for an array with a row for each edge that was listed.
    pub fn edge_tensor<U: Element>(&self, shape: &[usize], data: &[U]) -> Result<Tensor<B, U>> {
        op("edge_tensor", || self.upload(&self.edges, (self.listed_edges, "edges"), shape, data))
    }

    /// The rows that this rank has for some nodes of the whole graph, such as those to train on, in their order. Other
    /// ranks' nodes are left out.
    pub fn rows_of<I: Index>(&self, nodes: &[I]) -> Result<Tensor<B, i64>> {
        op("rows_of", || {
            let mut rows = Vec::new();
            for (position, node) in nodes.iter().map(|&node| node.into()).enumerate() {
                let Some(node) = usize::try_from(node).ok().filter(|&node| node < self.all_nodes) else {
                    refuse!("`nodes[{position}]` is {node}, out of range for {} nodes", self.all_nodes)
                };
                rows.extend(self.nodes.binary_search(&node).map(|row| row as i64));
            }
            Tensor::new(&self.comm.device(), &rows)
        })
    }

    /// Brings all ranks' rows of a tensor of nodes to rank 0's host, in the whole graph's order. The other ranks get
    /// `None`. They send in turn, so that no device holds more than one other part.
    pub fn gather<U: Element>(&self, x: &Tensor<B, U>) -> Result<Option<Vec<U>>> {
        let (comm, own, x) = (&self.comm, self.nodes.len(), x.raw().detach());
        comm.group.run("gather", || {
            forbid("gathering on the host")?;
            let shape = x.shape();
            require!(shape.first() == Some(&own), "the tensor has shape {shape:?}, and this rank has {own} nodes");
            let numbers = Vec::from_iter(self.nodes.iter().map(|&node| node as u32));
            let (numbers, width) = (Tensor::new(&comm.device(), &numbers)?, shape[1..].iter().product::<usize>());
            let call = comm.call(format!("gather({} of {} nodes)", rows_of(&x), self.all_nodes));
            let mut all = vec![U::default(); if comm.rank() == 0 { self.all_nodes * width } else { 0 }];
            for (sender, rows) in comm.group.agree(&call.text, own)?.into_iter().enumerate() {
                let (mut sends, mut receives) = (vec![0; comm.ranks()], vec![0; comm.ranks()]);
                sends[0] = if comm.rank() == sender { rows } else { 0 };
                receives[sender] = if comm.rank() == 0 { rows } else { 0 };
                let send = |x: &RawTensor| call.all_to_all(&x.slice(0, 0, sends[0], 1)?, &sends, &receives);
                let (nodes, values) = (send(numbers.raw())?.to_vec::<u32>()?, send(&x)?.to_vec::<U>()?);
                for (row, &node) in values.chunks(width.max(1)).zip(&nodes) {
                    all[node as usize * width..][..width].copy_from_slice(row);
                }
            }
            Ok((comm.rank() == 0).then_some(all))
        })
    }

    fn upload<U: Element>(
        &self,
        rows: &[usize],
        (all, what): (usize, &str),
        shape: &[usize],
        data: &[U],
    ) -> Result<Tensor<B, U>> {
        require!(
            shape.first() == Some(&all),
            "the shape is {shape:?}, and must have a row for each of the {all} {what}"
        );
        let elements = shape.iter().fold(1usize, |elements, &size| elements.saturating_mul(size));
        require!(elements == data.len(), "the shape {shape:?} takes {elements} elements, not {}", data.len());
        let width = elements / all.max(1);
        let own: Vec<_> = rows.iter().flat_map(|&row| &data[row * width..][..width]).copied().collect();
        Tensor::from_slice(&self.comm.device(), &[&[rows.len()], &shape[1..]].concat(), &own)
    }
}

impl<B, T> fmt::Debug for GraphPart<B, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphPart").field("comm", &self.comm).field("graph", &self.graph).finish_non_exhaustive()
    }
}
