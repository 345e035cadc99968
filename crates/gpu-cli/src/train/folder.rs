//! Reading a data set from a folder or a file of arrays, and refusing one whose parts do not fit together.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gpu_io::{Array, SparseMatrix, TextOptions};
use gpu_ops::DType;

use super::parts::{FEATURES, GRAPH, LABELS, Parts, SPLITS};
use super::source::{Matrix, Rows, Source};
use super::targets::{self, UNLABELLED};
use crate::format::Format;
use crate::inputs::{Dense, Location, ReadFlags, Sparse};

/// A few bytes of a sparse file can ask for any number, and each takes a row of weights.
const MAX_FEATURES: usize = 1 << 22;

#[derive(clap::Args)]
pub struct DataFlags {
    /// Which split to take, counted from 0, where the masks have several
    #[arg(long, default_value_t = 0, value_name = "N")]
    split: usize,

    #[command(flatten)]
    read: ReadFlags,
}

/// Only one rank `writes` the ids of a renumbered graph.
pub fn read(path: &Path, flags: &DataFlags, writes: bool) -> Result<Source> {
    flags.read.check(&Parts::names(), true)?;
    let mut reader = Reader { parts: Parts::list(path)?, flags, names: None };
    let (graph_at, features_at) = (reader.parts.required(GRAPH)?, reader.parts.required(FEATURES)?);
    let (graph, features) = match flags.read.read_graph(GRAPH, &graph_at)? {
        Sparse::Matrix(matrix) => {
            let features = reader.dense(FEATURES, &features_at, Some(matrix.entries.rows()));
            (matrix.entries, features)
        }
        Sparse::Edges(edges) => {
            reader.names = edges.names().map(Vec::from);
            let (features, nodes) = reader.features_beside_edges(&features_at, edges.nodes())?;
            let edges =
                edges.with_nodes(nodes).with_context(|| format!("{features_at} has {nodes} rows: {graph_at}"))?;
            flags.read.write_names(edges.names().filter(|_| writes))?;
            (edges.into_matrix()?, Ok(features))
        }
    };
    let nodes = graph.rows();
    let graph = checked_graph(graph).with_context(|| graph_at.to_string())?;
    let features = checked_features(features?, nodes).with_context(|| features_at.to_string())?;

    let labels_at = reader.parts.required(LABELS)?;
    let labels =
        targets::labels(&reader.list(LABELS, &labels_at, nodes)?, nodes).with_context(|| labels_at.to_string())?;
    let has_counted_header = |location: &Location| {
        let is_text = location.format() == Some(Format::Text);
        is_text
            && matches!(location.read_dense(&TextOptions::new().header(false)), Ok(Dense::Table(all)) if all.shape()[0] == nodes + 1)
    };
    let from_pandas = || has_counted_header(&labels_at) || has_counted_header(&features_at);
    let mut splits =
        Splits { reader: &reader, labels: &labels, owners: vec![None; nodes], from_pandas: &from_pandas, doubt: None };
    let [train, validation, test] = SPLITS;
    Ok(Source {
        graph,
        features,
        train: splits.read(train, &reader.parts.required(train)?)?,
        validation: reader.parts.optional(validation)?.map(|at| splits.read(validation, &at)).transpose()?,
        test: splits.read(test, &reader.parts.required(test)?)?,
        labels,
    })
}

struct Reader<'a> {
    parts: Parts,
    flags: &'a DataFlags,
    /// The ids of a renumbered graph.
    names: Option<Vec<String>>,
}

impl Reader<'_> {
    fn dense(&self, part: &str, location: &Location, nodes: Option<usize>) -> Result<Dense> {
        let options = self.flags.read.options(part, false).node_rows(self.names.as_deref());
        location.read_dense(&nodes.into_iter().fold(options, |options, nodes| options.nodes(nodes)))
    }

    /// The features and their number of rows, which an edge list understates if the last nodes have no edges.
    fn features_beside_edges(&self, location: &Location, fewest: usize) -> Result<(Dense, usize)> {
        let rows = |features: &Dense| match features {
            Dense::Typed(array) | Dense::Table(array) => array.shape().first().copied().unwrap_or(1),
            Dense::Matrix(matrix) => matrix.entries.rows(),
        };
        let features = self.dense(FEATURES, location, Some(fewest)).or_else(|_| {
            let nodes = rows(&self.dense(FEATURES, location, None)?);
            self.dense(FEATURES, location, Some(nodes))
        })?;
        let nodes = rows(&features);
        Ok((features, nodes))
    }

    /// Labels or a split. In text, either may be one row, and a split need not have a row for each node.
    fn list(&self, part: &str, location: &Location, nodes: usize) -> Result<Array> {
        let plainly = || location.read_dense(&self.flags.read.options(part, false));
        let list = self.dense(part, location, Some(nodes)).or_else(|error| match plainly() {
            Ok(Dense::Table(array)) if array.shape()[0] != nodes => Ok(Dense::Table(array)),
            Err(plainer) if location.format() == Some(Format::Text) && part != LABELS => Err(plainer),
            _ => Err(error),
        })?;
        Ok(match list {
            Dense::Typed(array) | Dense::Table(array) => array,
            Dense::Matrix(matrix) => matrix.entries.to_dense(DType::F64).with_context(|| location.to_string())?,
        })
    }
}

/// Reads splits that share no node.
struct Splits<'a> {
    reader: &'a Reader<'a>,
    labels: &'a [i64],
    /// The split that each node is in.
    owners: Vec<Option<&'static str>>,
    /// Whether another part has the header 0, 1, 2 and so on, which pandas writes.
    from_pandas: &'a dyn Fn() -> bool,
    /// What to say if node 0 comes again, after a first line that could be such a header.
    doubt: Option<String>,
}

impl Splits<'_> {
    fn read(&mut self, part: &'static str, location: &Location) -> Result<Vec<i64>> {
        let nodes = self.labels.len();
        let array = self.reader.list(part, location, nodes)?;
        self.check_first_line(part, location, &array)?;
        let members = targets::members(&array, nodes, self.reader.flags.split).with_context(|| location.to_string())?;
        if let (Some(doubt), Some(_)) = (&self.doubt, self.owners[0]) {
            ensure!(!members.contains(&0), "node 0 is in two splits; {doubt}");
        }
        for &node in &members {
            ensure!(
                self.labels[node as usize] != UNLABELLED,
                "{location}: node {node} has no label, and needs a class"
            );
            if let Some(other) = self.owners[node as usize].replace(part) {
                bail!("{location}: node {node} is in both {other} and {part}, and splits must not overlap");
            }
        }
        Ok(members)
    }

    /// pandas heads a list with `0`. Refuses one that starts so where the rest suggests that this is no node.
    fn check_first_line(&mut self, part: &str, location: &Location, list: &Array) -> Result<()> {
        /// A shuffled list of this many seldom starts with 0.
        const MANY: usize = 8;
        if location.format() != Some(Format::Text) || self.reader.flags.read.settles_header(part) {
            return Ok(());
        }
        let numbers = list.to_vec::<i64>().unwrap_or_default();
        let [0, rest @ ..] = &numbers[..] else { return Ok(()) };
        let is_first_line =
            matches!(location.read_dense(&TextOptions::new().header(false)), Ok(Dense::Table(all)) if all == *list);
        if !is_first_line || list.shape().len() > 1 || rest.iter().all(|&number| number <= 1) {
            return Ok(());
        }
        let doubt = format!(
            "{location}: line 1: 0 could be pandas' header or a node; say which with `--header {part}` or `--no-header {part}`"
        );
        let is_shuffled =
            rest.len() >= MANY && rest.windows(2).filter(|pair| pair[0] > pair[1]).count() * 4 > rest.len();
        ensure!(!(rest.contains(&0) || is_shuffled || (self.from_pandas)()), "{doubt}");
        if location.path.extension().is_some_and(|extension| extension == "csv") {
            crate::report(format_args!("warning: {doubt}; it is read as a node"));
        }
        self.doubt = Some(doubt);
        Ok(())
    }
}

fn checked_graph(matrix: SparseMatrix) -> Result<Matrix> {
    let (rows, cols) = (matrix.rows(), matrix.cols());
    ensure!(rows == cols && rows > 0, "the matrix is {rows} by {cols}, and must be square and not empty");
    if let Some(weight) = matrix.values().iter().find(|weight| **weight < 0.0) {
        bail!("an edge has the weight {weight}, and none may be negative");
    }
    finite_matrix(matrix)
}

fn checked_features(features: Dense, nodes: usize) -> Result<Rows> {
    let shape = match &features {
        Dense::Table(column) if column.shape().len() == 1 => vec![column.shape()[0], 1],
        Dense::Typed(array) | Dense::Table(array) => array.shape().into(),
        Dense::Matrix(matrix) => vec![matrix.entries.rows(), matrix.entries.cols()],
    };
    ensure!(
        matches!(*shape, [rows, width] if rows == nodes && width > 0),
        "the shape is {shape:?}, and must be [{nodes}, features]: a row for each node of the graph"
    );
    ensure!(shape[1] <= MAX_FEATURES, "there are {} features, and the limit is {MAX_FEATURES}", shape[1]);
    Ok(match features {
        Dense::Typed(array) | Dense::Table(array) => Rows::Dense(finite(array.reshape(&shape)?)?),
        Dense::Matrix(matrix) => Rows::Sparse(finite_matrix(matrix.entries)?),
    })
}

fn finite_matrix(entries: SparseMatrix) -> Result<Matrix> {
    Ok(Matrix { values: finite(entries.values_as(entries.dtype().unwrap_or(DType::F32))?)?.to_vec()?, entries })
}

/// In f32.
fn finite(values: Array) -> Result<Array> {
    let values = if values.dtype() == DType::F32 { values } else { values.rounded_to(DType::F32)? };
    let is_finite = values.bytes().as_chunks().0.iter().all(|&bytes| f32::from_le_bytes(bytes).is_finite());
    ensure!(is_finite, "a value is missing, NaN or infinite");
    Ok(values)
}
