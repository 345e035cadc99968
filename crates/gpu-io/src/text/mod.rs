//! Text files: their lines, cells and numbers, and the edge lists and tables that are made of those.

mod edge_list;
mod headings;
mod labels;
mod layout;
pub(crate) mod lines;
pub(crate) mod numerals;
mod records;
mod table;

use std::path::Path;
use std::sync::Arc;

use gpu_core::Result;

use crate::{Array, EdgeList, SparseMatrix, file, mtx};

/// Reads an edge list, where a line `a b` means that node `a` sends to node `b`, and nodes count from 0.
///
/// The separator, comments, titles, a header and gzip are found by themselves. A further column is the weight if its
/// header says so. [`TextOptions`] settle what a file leaves open.
///
/// # Errors
/// If the file cannot be read, is malformed or is ambiguous; or if a node's number is above 2<sup>26</sup> and above
/// 16 times the number of edges.
pub fn read_edges(path: impl AsRef<Path>) -> Result<EdgeList> {
    TextOptions::new().read_edges(path)
}

/// Reads a table of numbers as `[rows, columns]`, or as `[rows]` if it has one column: i64 if all are written as
/// integers, and else f64. An empty cell is NaN.
///
/// The separator, comments, titles, a header, pandas' index and gzip are found by themselves.
///
/// # Errors
/// If the file cannot be read, is malformed or is ambiguous.
pub fn read_csv(path: impl AsRef<Path>) -> Result<Array> {
    TextOptions::new().read_csv(path)
}

/// What the caller knows of a text file, for where the file does not say.
///
/// ```
/// # let temporary = tempfile::tempdir()?;
/// # let path = temporary.path().join("ratings.csv");
/// # std::fs::write(&path, "from,to,stars,time\nbob,ann,4,1700000000\n")?;
/// let edges = gpu_io::TextOptions::new().renumber().weight_named("stars").read_edges(&path)?;
/// assert_eq!(edges.names().unwrap(), ["ann", "bob"]);
/// assert_eq!((edges.sources(), edges.targets()), (&[1][..], &[0][..]));
/// assert_eq!(edges.weights().unwrap().to_vec::<f32>()?, [4.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TextOptions {
    header: Option<bool>,
    nodes: Option<usize>,
    renumber: bool,
    ends: Option<[usize; 2]>,
    /// Whether a table's rows belong to nodes, and the names of those.
    has_node_rows: bool,
    node_names: Option<Arc<[String]>>,
    pub(crate) weights: Option<Weights>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Weights {
    None,
    Column(usize),
    Named(String),
}

/// How to say what a further column is.
pub(crate) const CHOOSE_WEIGHTS: &str = "say which column has the weights, or that none has: \
    `--weights 3` or `--weights none` in gpuops, `TextOptions::weight_column(3)` or `unweighted` in Rust";
/// How to say where the nodes are.
const CHOOSE_ENDS: &str = "name them `source` and `target`, or give their numbers: \
    `--ends 2,3` in gpuops, `TextOptions::end_columns(2, 3)` in Rust";
/// How to say what the first row is.
const CHOOSE_HEADER: &str =
    "say which it is: `--header INPUT` or `--no-header INPUT` in gpuops, `TextOptions::header` in Rust";

impl TextOptions {
    /// Options that leave everything to the file.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the first row has the columns' names.
    pub fn header(self, header: bool) -> Self {
        Self { header: Some(header), ..self }
    }

    /// The number of nodes. An edge list has that many, though the last have no edges. A table must have a row for
    /// each, as with [`node_rows`](Self::node_rows).
    pub fn nodes(self, nodes: usize) -> Self {
        Self { nodes: Some(nodes), has_node_rows: true, ..self }
    }

    /// A table's rows belong to nodes, which have these [names](EdgeList::names) or else only numbers. Rows that are
    /// labelled, by pandas' index or a first column `id` or `node`, are put in the nodes' order.
    pub fn node_rows(self, names: Option<&[String]>) -> Self {
        Self { has_node_rows: true, node_names: names.map(Arc::from), ..self }
    }

    /// The columns of an edge list that have the sources and the targets, counted from 1.
    pub fn end_columns(self, source: usize, target: usize) -> Self {
        Self { ends: Some([source, target]), ..self }
    }

    /// Takes an edge list's ids as [names](EdgeList::names), and numbers them from 0: by value if all are integers, and
    /// else in the order of their text.
    pub fn renumber(self) -> Self {
        Self { renumber: true, ..self }
    }

    /// The column of an edge list that has the weights, counted from 1. With 3, the values on the lines of a Matrix
    /// Market `pattern` are read.
    pub fn weight_column(self, column: usize) -> Self {
        Self { weights: Some(Weights::Column(column)), ..self }
    }

    /// The name of the column, or of NetworkX's attribute, that has the weights, in any letter case.
    pub fn weight_named(self, name: &str) -> Self {
        Self { weights: Some(Weights::Named(name.into())), ..self }
    }

    /// Leaves out all but the two nodes of each line, in an edge list or a Matrix Market file of coordinates.
    pub fn unweighted(self) -> Self {
        Self { weights: Some(Weights::None), ..self }
    }

    /// [`read_edges`] with these options.
    pub fn read_edges(&self, path: impl AsRef<Path>) -> Result<EdgeList> {
        file::named(path, |path| edge_list::read(path, self))
    }

    /// [`read_csv`] with these options.
    pub fn read_csv(&self, path: impl AsRef<Path>) -> Result<Array> {
        file::named(path, |path| table::read(path, self))
    }

    /// [`read_mtx`](crate::read_mtx) with these options.
    pub fn read_mtx(&self, path: impl AsRef<Path>) -> Result<SparseMatrix> {
        file::named(path, |path| mtx::read(path, self))
    }
}
