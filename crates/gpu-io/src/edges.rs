//! A graph's edges on the host.

use std::io::Write;
use std::path::Path;

use gpu_core::{Backend, Device, Error, ErrorKind, Float, Result, refuse, require};
use gpu_ops::Csr;

use crate::entries::{Entries, Repeats, side_limit};
use crate::sparse::{self, SparseMatrix};
use crate::{Array, file, memory};

/// Edges in the order of their file, each from a source to a target. Nodes count from 0, and repeated edges stay.
#[derive(Clone, Debug, PartialEq)]
pub struct EdgeList {
    pub(crate) nodes: usize,
    pub(crate) sources: Vec<u32>,
    pub(crate) targets: Vec<u32>,
    pub(crate) weights: Option<Array>,
    pub(crate) names: Option<Vec<String>>,
}

impl EdgeList {
    /// Edges among as many nodes as the largest number needs.
    pub(crate) fn new(mut sources: Vec<u32>, mut targets: Vec<u32>, weights: Option<Array>) -> Result<Self> {
        sources.shrink_to_fit();
        targets.shrink_to_fit();
        let nodes = sources.iter().chain(&targets).max().map_or(0, |&largest| u64::from(largest) + 1);
        let (edges, limit) = (sources.len(), side_limit(sources.len() as u64));
        if nodes > limit {
            let message =
                format!("node {} is past the limit of {limit} nodes for {edges} edges; {RENUMBER}", nodes - 1);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(Self { nodes: nodes as usize, sources, targets, weights, names: None })
    }

    pub(crate) fn from_entries(entries: Entries, rows: usize, cols: usize) -> Result<Self> {
        require!(rows == cols, "the matrix is {rows} by {cols}, and a graph's must be square");
        Ok(Self { nodes: rows, sources: entries.cols, targets: entries.rows, weights: entries.values, names: None })
    }

    /// From whole numbers of shape `[edges, 2]`, or `[2, edges]` as in PyG's `edge_index`. The source comes first.
    ///
    /// # Errors
    /// For another shape or number, and for a `[2, 2]` array whose two readings differ.
    pub fn from_array(array: &Array) -> Result<Self> {
        let (edges, step, to_target) = match *array.shape() {
            [2, 2] if array.number(1) != array.number(2) => {
                refuse!("a [2, 2] array could have an edge in each row or in each column; save the edges as text")
            }
            [edges, 2] => (edges, 2, 1),
            [2, edges] => (edges, 1, edges),
            _ => refuse!("the shape is {:?}, and edges must be [edges, 2] or [2, edges]", array.shape()),
        };
        let ends = |first: usize| {
            let mut nodes = memory::with_capacity(edges)?;
            for edge in 0..edges {
                let number = array.number(first + edge * step);
                match number.whole().and_then(|node| u32::try_from(node).ok()) {
                    Some(node) => nodes.push(node),
                    None => refuse!("edge {edge} has the node {number}, not a whole number from 0 and below 2^32"),
                }
            }
            Ok(nodes)
        };
        Self::new(ends(0)?, ends(to_target)?, None)
    }

    /// Waits for a graph, and downloads its edges in their order.
    ///
    /// # Errors
    /// If the matrix is not square.
    pub fn from_csr<B: Backend, T: Float>(graph: &Csr<B, T>) -> Result<Self> {
        Self::from_entries(sparse::download(graph)?, graph.rows(), graph.cols())
    }

    /// The same edges among more nodes, since a list cannot show that the last nodes have none.
    ///
    /// # Errors
    /// If it has more nodes than that.
    pub fn with_nodes(self, nodes: usize) -> Result<Self> {
        if self.nodes > nodes {
            let from_one = self.nodes == nodes + 1 && !self.sources.contains(&0) && !self.targets.contains(&0);
            let hint = if from_one { "; nodes count from 0, and these seem to count from 1" } else { "" };
            refuse!("node {} is out of range for {nodes} nodes{hint}", self.nodes - 1);
        }
        let named = self.nodes;
        require!(self.names.is_none() || named == nodes, "the list names {named} nodes, and there should be {nodes}");
        require!(u32::try_from(nodes).is_ok(), "there are {nodes} nodes, and the limit is {}", u32::MAX);
        Ok(Self { nodes, ..self })
    }

    /// These edges, and after them the reverse of each one whose reverse is not among them, with the same weight.
    pub fn undirected(mut self) -> Result<Self> {
        let count = self.sources.len();
        let mut present = memory::collect(self.sources.iter().copied().zip(self.targets.iter().copied()))?;
        present.sort_unstable();
        let mut origins = memory::collect(0..count)?;
        for edge in 0..count {
            let (source, target) = (self.sources[edge], self.targets[edge]);
            if present.binary_search(&(target, source)).is_err() {
                memory::push(&mut self.sources, target)?;
                memory::push(&mut self.targets, source)?;
                memory::push(&mut origins, edge)?;
            }
        }
        self.weights = self.weights.map(|weights| weights.select(origins.into_iter())).transpose()?;
        Ok(self)
    }

    /// The number of nodes.
    pub fn nodes(&self) -> usize {
        self.nodes
    }

    /// The node that each edge comes from.
    pub fn sources(&self) -> &[u32] {
        &self.sources
    }

    /// The node that each edge goes to.
    pub fn targets(&self) -> &[u32] {
        &self.targets
    }

    /// Each edge's weight, if they have any.
    pub fn weights(&self) -> Option<&Array> {
        self.weights.as_ref()
    }

    /// Each node's id in the file, if they were [renumbered](crate::TextOptions::renumber).
    pub fn names(&self) -> Option<&[String]> {
        self.names.as_deref()
    }

    /// Uploads the graph, whose row `i` lists the nodes that send to node `i`. The edges keep their order.
    ///
    /// # Errors
    /// If a weight is too large for `T`, or is an integer that is not exact in it.
    pub fn to_csr<B: Backend, T: Float>(&self, device: &Device<B>) -> Result<Csr<B, T>> {
        sparse::upload(device, [&self.targets, &self.sources], self.weights(), [self.nodes; 2])
    }

    /// The matrix of [`to_csr`](Self::to_csr), on the host.
    pub fn into_matrix(self) -> Result<SparseMatrix> {
        let entries = Entries { rows: self.targets, cols: self.sources, values: self.weights };
        entries.compress(self.nodes, self.nodes, Repeats::Kept)
    }
}

/// How to read ids that are no node numbers.
pub(crate) const RENUMBER: &str =
    "text ids and sparse ids need renumbering: `--renumber NAMES.txt` in gpuops, `TextOptions::renumber` in Rust";

/// Writes a line for each edge: the numbers of its source and its target, and its weight if it has one.
///
/// A `.csv` or `.tsv` file starts with the header `source,target,weight`. Any other has spaces, and that header as a
/// comment. With `.gz` added to the name, it is compressed.
///
/// # Errors
/// If the file cannot be written.
pub fn write_edges(path: impl AsRef<Path>, edges: &EdgeList) -> Result<()> {
    let name = path.as_ref().to_string_lossy().to_ascii_lowercase();
    let (mark, gap) = match name.trim_end_matches(".gz").rsplit('.').next() {
        Some("csv") => ("", ','),
        Some("tsv") => ("", '\t'),
        _ => ("# ", ' '),
    };
    let fill = |out: &mut dyn Write| {
        let weight = edges.weights().map_or(String::new(), |_| format!("{gap}weight"));
        writeln!(out, "{mark}source{gap}target{weight}")?;
        edges.sources.iter().zip(&edges.targets).enumerate().try_for_each(|(edge, (source, target))| {
            match edges.weights() {
                Some(weights) => writeln!(out, "{source}{gap}{target}{gap}{}", weights.number(edge)),
                None => writeln!(out, "{source}{gap}{target}"),
            }
        })
    };
    file::named(path, |path| file::write_text(path, fill))
}
