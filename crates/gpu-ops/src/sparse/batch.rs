//! Many small graphs held as one, and mini-batches of them.

use std::fmt;
use std::sync::Arc;

use gpu_core::DType::{I64, U32};
use gpu_core::internal::{Grid, Launch, Out, RawTensor, map_one, op};
use gpu_core::{Backend, Error, ErrorKind, Float, Index, Result, Tensor, refuse, require};
use gpu_ir::{Array, Value, global_id, when};

use super::pattern::Order;
use super::schedule::Planning;
use super::{Csr, Pattern, RawCsr, ids, require_shape};
use crate::select::{nonzero, partition_point};

/// Graphs side by side in one square [`Csr`], with no edge between them: a mini-batch, or a whole data set. Each graph's
/// nodes come after those of the one before. Clones are cheap.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let list = |ids: &[i64]| Tensor::new(&device, ids);
/// let pair = Csr::<_, f32>::from_edges(&list(&[0])?, &list(&[1])?, 2)?;
/// let path = Csr::from_edges(&list(&[0, 1])?, &list(&[1, 2])?, 3)?;
/// let data = GraphBatch::join(&[pair, path])?;
/// assert_eq!((data.graphs(), data.node_graphs().to_vec()?), (2, vec![0, 0, 1, 1, 1]));
/// assert_eq!(data.graph().col_indices()?.to_vec()?, [0, 2, 3]);
///
/// let data = GraphBatch::new(data.graph(), data.node_graphs(), 2)?;
/// let chosen = data.select(&[1, 0])?;
/// assert_eq!(chosen.batch.graph().col_indices()?.to_vec()?, [0, 1, 3]);
/// assert_eq!((chosen.nodes.to_vec()?, chosen.edges.to_vec()?), (vec![2, 3, 4, 0, 1], vec![1, 2, 0]));
/// # Ok::<(), gpu_ops::Error>(())
/// ```
#[derive(Clone)]
pub struct GraphBatch<B, T> {
    graph: Csr<B, T>,
    node_graphs: Tensor<B, i64>,
    /// Each graph's first node and first entry, and then the totals. With them the host knows a mini-batch's sizes.
    starts: Arc<[[usize; 2]]>,
}

/// What [`GraphBatch::select`] gives: some graphs, and the positions by which to select their data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MiniBatch<B, T> {
    /// The chosen graphs. Their edges are row by row.
    pub batch: GraphBatch<B, T>,
    /// The position that each graph had.
    pub graphs: Tensor<B, i64>,
    /// The position that each node had.
    pub nodes: Tensor<B, i64>,
    /// The position that each edge had.
    pub edges: Tensor<B, i64>,
}

impl<B: Backend, T: Float> GraphBatch<B, T> {
    /// From graphs that are joined already, and each node's graph. It waits for the device. [Example](Self)
    ///
    /// # Errors
    /// If `node_graphs` falls anywhere or is not below `graphs`, or an edge joins two graphs.
    pub fn new<I: Index>(graph: &Csr<B, T>, node_graphs: &Tensor<B, I>, graphs: usize) -> Result<Self> {
        op("GraphBatch::new", || {
            let (pattern, node_graphs) = (&graph.raw.pattern, node_graphs.raw());
            pattern.require_square()?;
            node_graphs.require_on(pattern.runtime())?;
            require_shape("node_graphs", node_graphs, &[Some(pattern.rows())], "nodes")?;
            ids::require_size("graphs", graphs)?;
            let node_graphs = ids::checked("node_graphs", node_graphs, graphs, &format!("{graphs} graphs"))?;
            ids::require_sorted("node_graphs", &node_graphs)?;
            require_apart(pattern, &node_graphs)?;
            let nodes = ids::starts(&node_graphs, graphs + 1)?;
            let starts = RawTensor::stack(&[&nodes, &ids::take(pattern.indptr(), &nodes)?], 1)?.to_vec::<u32>()?;
            let starts = starts.chunks(2).map(|pair| [pair[0] as usize, pair[1] as usize]).collect();
            Ok(Self { graph: graph.clone(), node_graphs: Tensor::from_raw(node_graphs.cast(I64)?), starts })
        })
    }

    /// Joins square matrices, at least one. Their nodes and edges keep their order, so their data is joined with
    /// [`Tensor::concat`]. It does not wait, but queues a kernel for each: join a data set once, and
    /// [`select`](Self::select) from it. [Example](Self)
    pub fn join(graphs: &[Csr<B, T>]) -> Result<Self> {
        op("GraphBatch::join", || {
            let Some(first) = graphs.first() else { refuse!("there are no graphs to join") };
            let patterns: Vec<_> = graphs.iter().map(|graph| &graph.raw.pattern).collect();
            patterns.iter().try_for_each(|pattern| pattern.require_square())?;
            let starts = running_starts(patterns.iter().map(|pattern| [pattern.rows(), pattern.entries()]))?;
            let [nodes, entries] = starts[graphs.len()];
            let new = |dtype, len| first.raw.pattern.indptr().new_uninitialized(dtype, &[len]);
            let (lists, node_graphs) =
                ([new(U32, nodes + 1)?, new(U32, entries)?, new(U32, entries)?], new(I64, nodes)?);
            for (number, pattern) in patterns.iter().enumerate() {
                place(pattern, number, starts[number], &lists, &node_graphs)?;
            }
            let [indptr, indices, edges] = lists;
            let is_reordered = patterns.iter().any(|pattern| pattern.edges().is_some());
            let order = Order::Listed(is_reordered.then_some(edges));
            // SAFETY: the lists are checked patterns', each moved past the nodes and entries of those before it.
            let pattern = unsafe { Pattern::planned(indptr, indices, nodes, order, Planning::QUICK)? };
            let values = RawCsr::joined_values(&Vec::from_iter(graphs.iter().map(|graph| &graph.raw)))?;
            let graph = Csr::from_raw(RawCsr::new(pattern, values.as_ref())?);
            Ok(Self { graph, node_graphs: Tensor::from_raw(node_graphs), starts })
        })
    }

    /// The mini-batch of these graphs, which may repeat. It does not wait, and its work follows the size of the result.
    /// [Example](Self)
    pub fn select(&self, graphs: &[usize]) -> Result<MiniBatch<B, T>> {
        op("GraphBatch::select", || {
            if let Some(position) = graphs.iter().position(|&graph| graph >= self.graphs()) {
                let (graph, count) = (graphs[position], self.graphs());
                let message = format!("`graphs[{position}]` is {graph}, out of range for {count} graphs");
                return Err(Error::new(ErrorKind::IndexOutOfRange, message));
            }
            let size = |&graph: &usize| [0, 1].map(|kind| self.starts[graph + 1][kind] - self.starts[graph][kind]);
            let (whole, starts) = (&self.graph.raw, running_starts(graphs.iter().map(size))?);
            let record = |(&graph, new): (&usize, &[usize; 2])| {
                [graph, new[0], new[1], self.starts[graph][0], self.starts[graph][1]].map(|field| field as i64)
            };
            let table: Vec<_> = graphs.iter().zip(&*starts).flat_map(record).collect();
            let table = RawTensor::from_slice(whole.pattern.runtime(), &[graphs.len(), Move::FIELDS], &table)?;
            let (pattern, [node_graphs, nodes, edges]) = gather(&whole.pattern, &table, starts[graphs.len()])?;
            let graph = Csr::from_raw(whole.part(pattern, &edges)?);
            let [node_graphs, graphs, nodes, edges] =
                [node_graphs, table.select(1, 0)?, nodes, edges].map(Tensor::from_raw);
            Ok(MiniBatch { batch: Self { graph, node_graphs, starts }, graphs, nodes, edges })
        })
    }

    /// All the graphs as one. [Example](Self)
    pub fn graph(&self) -> &Csr<B, T> {
        &self.graph
    }

    /// Each node's graph, which PyG calls `batch`. [Example](Self)
    pub fn node_graphs(&self) -> &Tensor<B, i64> {
        &self.node_graphs
    }

    /// The number of graphs. [Example](Self)
    pub fn graphs(&self) -> usize {
        self.starts.len() - 1
    }
}

impl<B, T> fmt::Debug for GraphBatch<B, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphBatch({} graphs in {:?})", self.starts.len() - 1, self.graph)
    }
}

fn running_starts(sizes: impl Iterator<Item = [usize; 2]>) -> Result<Arc<[[usize; 2]]>> {
    let mut starts = vec![[0, 0]];
    for [nodes, entries] in sizes {
        let [first_node, first_entry] = starts[starts.len() - 1];
        ids::require_size("rows", first_node + nodes)?;
        ids::require_size("entries", first_entry + entries)?;
        starts.push([first_node + nodes, first_entry + entries]);
    }
    Ok(starts.into())
}

fn require_apart(pattern: &Pattern, node_graphs: &RawTensor) -> Result<()> {
    let ends = [ids::take(node_graphs, pattern.indices())?, ids::take(node_graphs, pattern.row_ids()?)?];
    let crossing = nonzero(&map_one(&[&ends[0], &ends[1]], U32, |v| v[0] ^ v[1])?)?.flatten()?;
    if crossing.is_empty() {
        return Ok(());
    }
    let entry = ids::read_at(&crossing, 0)? as usize;
    let [edge, from, to] = [&pattern.edge_ids()?, &ends[0], &ends[1]].map(|list| ids::read_at(list, entry));
    refuse!("edge {} goes from graph {} to graph {}, and must stay within one", edge?, from?, to?)
}

/// Copies a graph's `indptr`, indices and edges into a batch's.
fn place(
    pattern: &Pattern,
    number: usize,
    start: [usize; 2],
    lists: &[RawTensor; 3],
    graphs: &RawTensor,
) -> Result<()> {
    let (runtime, sizes) = (graphs.runtime(), (pattern.rows(), pattern.entries()));
    require!(Arc::ptr_eq(runtime, pattern.runtime()), "graph {number} is on another device than the first");
    let (old, new) = ((pattern.indptr(), pattern.indices(), pattern.edges()), Vec::from_iter(lists.iter().map(Out)));
    let arguments = (old, sizes, (start[0], start[1]), number as i64, new, Out(graphs));
    Launch::new(runtime, "join_graph", Grid::covering(runtime, sizes.1.max(sizes.0 + 1)), arguments, |arguments| {
        let ((indptr, indices, edges), (nodes, entries), (first_node, first_entry), number, new, graphs) = arguments;
        let (own, to_u32) = (global_id(), |number: Value<usize>| number.cast::<u32>().erase());
        when(own.le(nodes), || new[0].store(own + first_node, indptr.load(own) + to_u32(first_entry)));
        when(own.lt(nodes), || graphs.store(own + first_node, number.erase()));
        when(own.lt(entries), || {
            let edge = edges.map_or(to_u32(own), |edges| edges.load(own));
            new[1].store(own + first_entry, indices.load(own) + to_u32(first_node));
            new[2].store(own + first_entry, edge + to_u32(first_entry));
        });
    })
    .run()
}

/// Where a chosen graph's nodes and entries start in a mini-batch, and where they did in the whole.
struct Move {
    number: Value<usize>,
    new: [Value<u32>; 2],
    old: [Value<u32>; 2],
}

impl Move {
    /// The graph's old position comes first.
    const FIELDS: usize = 5;

    /// That of the graph with this new node, for a `kind` of 0, or entry.
    fn find(table: Array<i64>, count: Value<usize>, kind: usize, position: Value<u32>) -> Self {
        let field = |number: Value<usize>, field: usize| table.load(number * Self::FIELDS + field).cast::<u32>();
        let number = partition_point(count - 1, |number| field(number + 1, 1 + kind).le(position));
        Self { number, new: [1, 2].map(|at| field(number, at)), old: [3, 4].map(|at| field(number, at)) }
    }

    fn to_old(&self, kind: usize, new: Value<u32>) -> Value<u32> {
        new - self.new[kind] + self.old[kind]
    }

    fn to_new(&self, kind: usize, old: Value<u32>) -> Value<u32> {
        old - self.old[kind] + self.new[kind]
    }
}

/// The pattern of a table of [`Move`]s, with each node's graph and the old positions of the nodes and edges.
fn gather(whole: &Pattern, table: &RawTensor, [nodes, entries]: [usize; 2]) -> Result<(Pattern, [RawTensor; 3])> {
    let (runtime, new) = (whole.runtime(), |dtype, len| table.new_uninitialized(dtype, &[len]));
    let lists = [new(U32, nodes + 1)?, new(U32, entries)?, new(U32, entries)?];
    let positions = [new(I64, nodes)?, new(I64, nodes)?, new(I64, entries)?];
    let old = (vec![whole.indptr(), whole.indices(), whole.row_ids()?], whole.edges());
    let outputs = [&lists, &positions].map(|group| Vec::from_iter(group.iter().map(Out))).to_vec();
    let arguments = (table, table.shape()[0], old, (nodes as u32, entries as u32), outputs);
    Launch::new(runtime, "select_graphs", Grid::covering(runtime, entries.max(nodes + 1)), arguments, |arguments| {
        let (table, count, (old, old_edges), (nodes, entries), outputs) = arguments;
        let [old_indptr, old_indices, old_rows] = std::array::from_fn(|list| old[list].assume::<u32>());
        let [indptr, indices, rows] = std::array::from_fn(|list| outputs[0][list].assume::<u32>());
        let [graph_of, node_of, edge_of] = std::array::from_fn(|list| outputs[1][list].assume::<i64>());
        let own = global_id().cast::<u32>();
        when(own.eq(nodes), || indptr.store(own, entries));
        when(own.lt(nodes), || {
            let graph = Move::find(table.assume(), count, 0, own);
            let node = graph.to_old(0, own);
            indptr.store(own, graph.to_new(1, old_indptr.load(node)));
            graph_of.store(own, graph.number.cast::<i64>());
            node_of.store(own, node.cast::<i64>());
        });
        when(own.lt(entries), || {
            let graph = Move::find(table.assume(), count, 1, own);
            let entry = graph.to_old(1, own);
            indices.store(own, graph.to_new(0, old_indices.load(entry)));
            rows.store(own, graph.to_new(0, old_rows.load(entry)));
            edge_of.store(own, old_edges.map_or(entry, |edges| edges.assume().load(entry)).cast::<i64>());
        });
    })
    .run()?;
    let [indptr, indices, row_ids] = lists;
    // SAFETY: a graph's entries stay among its own nodes, and both have moved together.
    let pattern =
        unsafe { Pattern::planned(indptr, indices, nodes, Order::ByRows, Planning::QUICK)?.knowing_rows(row_ids) };
    Ok((pattern, positions))
}
