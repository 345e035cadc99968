//! The folders of the TU collection of graph data sets.

use std::fs;
use std::path::{Path, PathBuf};

use gpu_core::{Result, refuse, require};

use crate::file::{self, io_error};
use crate::{Array, EdgeList, TextOptions, memory};

/// Many small graphs as one, whose nodes and graphs count from 0. Labels and attributes are as the files have them, a
/// row for each graph, node or edge.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TuDataset {
    /// The edges of all graphs, in the order of the file.
    pub edges: EdgeList,
    /// The number of graphs.
    pub graphs: usize,
    /// Each node's graph, as i64.
    pub node_graphs: Array,
    /// From `NAME_graph_labels.txt`.
    pub graph_labels: Option<Array>,
    /// Each graph's label as its rank among the distinct ones, so that -1 and 1 become the classes 0 and 1.
    pub graph_classes: Option<Array>,
    /// From `NAME_graph_attributes.txt`.
    pub graph_attributes: Option<Array>,
    /// From `NAME_node_labels.txt`.
    pub node_labels: Option<Array>,
    /// From `NAME_node_attributes.txt`.
    pub node_attributes: Option<Array>,
    /// From `NAME_edge_labels.txt`.
    pub edge_labels: Option<Array>,
    /// From `NAME_edge_attributes.txt`.
    pub edge_attributes: Option<Array>,
}

/// Reads a folder with `NAME_A.txt`, `NAME_graph_indicator.txt`, and any of the files of labels and attributes.
///
/// # Errors
/// If a file is missing or malformed, the files do not fit together, or an edge joins two graphs.
pub fn read_tu(folder: impl AsRef<Path>) -> Result<TuDataset> {
    let files = file::named(&folder, Files::find)?;
    let plain = TextOptions::new().header(false);

    let indicator = files.required("graph_indicator")?;
    let listed = plain.read_csv(&indicator)?;
    let node_graphs = file::named(&indicator, |_| graphs_from_zero(&listed))?;
    let (nodes, graphs) = (node_graphs.len(), node_graphs.iter().max().map_or(0, |&last| last as usize + 1));
    let adjacency = files.required("a")?;
    let listed = plain.read_edges(&adjacency)?;
    let edges = file::named(&adjacency, |_| edges_from_zero(listed, &node_graphs))?;

    let table = |part: &str, rows: usize, each: &str| {
        let Some(path) = files.optional(part) else { return Ok(None) };
        let table = plain.read_csv(&path)?;
        let found = table.shape()[0];
        file::named(&path, |_| {
            require!(found == rows, "it has {found} rows for {rows} {each}");
            Ok(Some(table))
        })
    };
    let graph_labels = table("graph_labels", graphs, "graphs")?;
    Ok(TuDataset {
        graphs,
        node_graphs: Array::from_slice(&[nodes], &node_graphs)?,
        graph_classes: graph_labels.as_ref().map(ranks).transpose()?,
        graph_labels,
        graph_attributes: table("graph_attributes", graphs, "graphs")?,
        node_labels: table("node_labels", nodes, "nodes")?,
        node_attributes: table("node_attributes", nodes, "nodes")?,
        edge_labels: table("edge_labels", edges.sources.len(), "edges")?,
        edge_attributes: table("edge_attributes", edges.sources.len(), "edges")?,
        edges,
    })
}

/// A folder's text files, by their names in lower case and without `.txt` or `.txt.gz`.
struct Files {
    folder: PathBuf,
    name: String,
    paths: Vec<(String, PathBuf)>,
}

impl Files {
    fn find(folder: &Path) -> Result<Self> {
        let mut paths = Vec::new();
        for entry in fs::read_dir(folder).map_err(io_error)? {
            let entry = entry.map_err(io_error)?;
            let name = entry.file_name().to_string_lossy().to_lowercase();
            let stem = name.trim_end_matches(".gz").strip_suffix(".txt").filter(|stem| !stem.starts_with('.'));
            paths.extend(stem.map(|stem| (stem.to_owned(), entry.path())));
        }
        paths.sort();
        paths.dedup_by(|later, first| later.0 == first.0);
        match paths.iter().filter_map(|(stem, _)| stem.strip_suffix("_a")).collect::<Vec<_>>()[..] {
            [name] => Ok(Self { folder: folder.into(), name: name.into(), paths }),
            [] => refuse!("it has no file NAME_A.txt, so it is not the folder of a TU data set"),
            [first, second, ..] => refuse!("it holds the data sets {first:?} and {second:?}; give each its own folder"),
        }
    }

    fn optional(&self, part: &str) -> Option<PathBuf> {
        let wanted = format!("{}_{part}", self.name);
        self.paths.iter().find(|(stem, _)| *stem == wanted).map(|(_, path)| path.clone())
    }

    fn required(&self, part: &str) -> Result<PathBuf> {
        file::named(&self.folder, |_| match self.optional(part) {
            Some(path) => Ok(path),
            None => refuse!("it has no file NAME_{part}.txt"),
        })
    }
}

fn graphs_from_zero(listed: &Array) -> Result<Vec<i64>> {
    require!(listed.shape().len() == 1, "it must have one number on each line");
    let mut graphs = listed.to_vec::<i64>()?;
    let nodes = graphs.len() as i64;
    for (node, graph) in (1..).zip(&mut graphs) {
        require!((1..=nodes).contains(graph), "node {node} is in graph {graph}, which is not from 1 to {nodes}");
        *graph -= 1;
    }
    Ok(graphs)
}

fn edges_from_zero(mut edges: EdgeList, node_graphs: &[i64]) -> Result<EdgeList> {
    let nodes = node_graphs.len();
    for (source, target) in edges.sources.iter_mut().zip(&mut edges.targets) {
        let graph = |node: u32| node_graphs.get((node as usize).wrapping_sub(1));
        let (from, to) = (graph(*source), graph(*target));
        require!(from.and(to).is_some(), "the edge {source}, {target} has a node that is not from 1 to {nodes}");
        require!(from == to, "the edge {source}, {target} joins two graphs");
        (*source, *target) = (*source - 1, *target - 1);
    }
    Ok(EdgeList { nodes, ..edges })
}

fn ranks(labels: &Array) -> Result<Array> {
    let values = || labels.numbers().map(|label| label.to_f64());
    let mut distinct = memory::collect(values())?;
    distinct.sort_unstable_by(f64::total_cmp);
    distinct.dedup();
    let rank = |label| distinct.partition_point(|&other| other < label) as i64;
    Array::from_slice(labels.shape(), &memory::collect(values().map(rank))?)
}
