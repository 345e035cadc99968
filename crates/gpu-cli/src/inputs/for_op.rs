//! The inputs of an op, in the types, shapes and order that it takes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use gpu_io::{Archive, Array, TextOptions};
use gpu_ops::registry::Op;

use super::entry_order::{EntryOrder, is_input_per_entry, is_output_per_entry};
use super::location::{Dense, Location, Matrix, Sparse};
use super::{CSR, InputArguments, Inputs, into_array, open_unnamed, split_name, types};

/// The inputs of sparse ops whose rows a matrix's columns pick.
const PICKED_BY_COLUMN: [&str; 6] = ["x", "b", "h", "src", "k", "v"];

pub struct OpInputs {
    pub arrays: BTreeMap<String, Array>,
    /// The number of columns of `csr=`.
    pub cols: Option<usize>,
    order: EntryOrder,
    node_names: Option<Vec<String>>,
}

impl OpInputs {
    /// Data of the entries of `csr=` follows the file's order, unless `sorted_entries`.
    pub fn read(op: &Op, arguments: &InputArguments, sorted_entries: bool) -> Result<Self> {
        let graph = read_graph(op, arguments)?;
        let mut inputs = read_dense(op, arguments, graph.as_ref().map(|(graph, _)| graph))?;
        let mut read = Self { arrays: BTreeMap::new(), cols: None, order: EntryOrder::Same, node_names: None };
        let mut matrix = None;
        if let Some((graph, location)) = graph {
            let found = read.matrix(graph, &location, &inputs)?;
            read.order = match (sorted_entries, arguments.flags.undirected) {
                (true, _) => EntryOrder::Same,
                (false, true) => EntryOrder::Ambiguous("--undirected adds entries".into()),
                (false, false) => EntryOrder::of(&found.entries),
            };
            if is_output_per_entry(op) {
                read.order.positions("the result")?;
            }
            matrix = Some(Dense::Matrix(found));
        }

        inputs.by_name.iter_mut().for_each(|(name, input)| types::give_own_type(op, name, input));
        let values = matrix.iter().filter(|_| takes(op, "values")).map(|matrix| (CSR, matrix));
        let operands: Vec<_> =
            inputs.iter().chain(values).filter(|(name, input)| types::is_operand(name, input)).collect();
        let common = types::common_type(Some(op), &operands)?;
        let promotes = common.is_float() && types::follows_untyped(&operands);
        for (name, input) in inputs.by_name {
            let is_typed = matches!(input, Dense::Typed(_));
            let is_promoted = promotes && is_typed && types::is_operand(&name, &input);
            let dtype = if is_typed { common } else { types::own_type(&name, &input).unwrap_or(common) };
            let mut array = into_array(&name, input, dtype)?;
            if is_promoted && array.dtype().is_integer() {
                array = array.exactly_as(common).with_context(|| format!("the input {name}"))?;
            }
            if !is_typed {
                array = shape_column(op, &name, array)?;
            }
            if is_input_per_entry(op, &name) {
                array = read.order.to_rows(&name, array)?;
            }
            read.arrays.insert(name, array);
        }

        if let Some(Dense::Matrix(Matrix { entries, .. })) = matrix {
            for (name, part) in [("indptr", entries.indptr()), ("indices", entries.indices())] {
                if takes(op, name) {
                    let earlier = read.arrays.insert(name.into(), Array::from_slice(&[part.len()], part)?);
                    ensure!(earlier.is_none(), "the input {name} is given twice");
                }
            }
            if read.arrays.contains_key("values") {
                let is_plain = entries.dtype().is_none() || entries.values().iter().all(|&value| value == 1.0);
                ensure!(is_plain, "the input values is given twice, as {CSR}= has values that are not 1");
            } else if takes(op, "values") {
                let values = entries.values_as(common).with_context(|| format!("the input {CSR}"))?;
                read.arrays.insert("values".into(), values);
            }
        }
        Ok(read)
    }

    /// A graph as a matrix that fits the operands.
    fn matrix(&mut self, graph: Sparse, location: &Location, inputs: &Inputs) -> Result<Matrix> {
        let operands =
            || PICKED_BY_COLUMN.into_iter().filter_map(|name| Some((name, rows(inputs.by_name.get(name)?)?)));
        let matrix = match graph {
            Sparse::Matrix(matrix) => matrix,
            Sparse::Edges(mut edges) => {
                // A TU data set says how many nodes it has.
                if let Some((name, rows)) = operands().next().filter(|_| !location.path.is_dir()) {
                    edges = edges.with_nodes(rows).with_context(|| format!("{name} has {rows} rows: {location}"))?;
                }
                self.node_names = edges.names().map(Vec::from);
                Matrix { entries: edges.into_matrix()?, is_typed: false }
            }
        };
        // The op sees only the columns that occur, so it would accept any operand that is large enough.
        let cols = *self.cols.insert(matrix.entries.cols());
        for (name, rows) in operands() {
            ensure!(rows == cols, "the matrix has {cols} columns, but {name} has {rows} rows");
        }
        Ok(matrix)
    }

    /// A result, with any rows for the entries of `csr=` in the file's order.
    pub fn result(&self, op: &Op, array: Array) -> Result<Array> {
        if is_output_per_entry(op) { self.order.to_file("the result", array) } else { Ok(array) }
    }

    /// The gradient by a result, from a file of one array, in the order that the op has.
    pub fn cotangent(&self, op: &Op, file: &str) -> Result<Array> {
        let (Dense::Typed(array) | Dense::Table(array)) = Location::parse(file).read_dense(&TextOptions::new())? else {
            bail!("--vjp takes a dense array, and {file} is a sparse matrix")
        };
        if is_output_per_entry(op) { self.order.to_rows("--vjp", array) } else { Ok(array) }
    }

    /// The gradient by an input, in that input's order.
    pub fn gradient(&self, op: &Op, name: &str, array: Array) -> Result<Array> {
        if is_input_per_entry(op, name) {
            self.order.to_file(&format!("the gradient by {name}"), array)
        } else {
            Ok(array)
        }
    }

    /// Writes the ids of a renumbered graph.
    pub fn write_names(&self, arguments: &InputArguments) -> Result<()> {
        arguments.flags.write_names(self.node_names.as_deref())
    }
}

/// The graph, and where it is.
fn read_graph(op: &Op, InputArguments { inputs, flags }: &InputArguments) -> Result<Option<(Sparse, Location)>> {
    let mut graphs = inputs.iter().filter_map(|argument| split_name(argument)).filter(|(name, _)| *name == CSR);
    let Some((_, location)) = graphs.next() else { return Ok(None) };
    ensure!(graphs.next().is_none(), "the input {CSR} is given twice");
    ensure!(takes(op, "indptr"), "{} takes no {CSR}=; under another name the matrix is dense", op.signature());
    Ok(Some((flags.read_graph(CSR, &location)?, location)))
}

fn read_dense(
    op: &Op,
    InputArguments { inputs: arguments, flags }: &InputArguments,
    graph: Option<&Sparse>,
) -> Result<Inputs> {
    let has_graph = graph.is_some();
    let (mut inputs, mut unused) = (Inputs::default(), Vec::new());
    for argument in arguments {
        match split_name(argument) {
            Some((CSR, _)) => {}
            Some((name, location)) => {
                let mut options = flags.options(name, !has_graph);
                if let Some(graph) = graph.filter(|_| is_per_node(op, name)) {
                    options = options.node_rows(graph.names());
                }
                inputs.insert(name, location.read_dense(&options)?)?;
            }
            None => unused.extend(read_taken(op, &mut open_unnamed(argument)?, &mut inputs)?),
        }
    }
    let names: Vec<_> = inputs.names.iter().map(String::as_str).chain(has_graph.then_some(CSR)).collect();
    flags.check(&names, has_graph)?;

    for missing in op.inputs().filter(|slot| !names.contains(&slot.name)) {
        if let Some(name) = unused.iter().find(|name| looks_like(name, missing.name)) {
            bail!("there is no input `{name}`; rename it `{}`, or pick the arrays with name=FILE:KEY", missing.name);
        }
    }
    if !unused.is_empty() {
        crate::report(format_args!("warning: {} does not take the arrays {unused:?}", op.signature()));
    }
    Ok(inputs)
}

fn is_per_node(op: &Op, name: &str) -> bool {
    PICKED_BY_COLUMN.contains(&name) || matches!((op.name(), name), ("sddmm", "a") | (_, "dst" | "q"))
}

/// Reads the arrays that the op takes, and gives the names of the others.
fn read_taken(op: &Op, archive: &mut Archive, inputs: &mut Inputs) -> Result<Vec<String>> {
    let (taken, unused): (Vec<_>, _) = archive.names().iter().cloned().partition(|name| takes(op, name));
    taken.iter().try_for_each(|name| inputs.insert(name, Dense::Typed(archive.read(name)?)))?;
    Ok(unused)
}

fn takes(op: &Op, name: &str) -> bool {
    op.inputs().any(|slot| slot.name == name)
}

/// Whether an array's name is likely a slip for an input's: another case, letters swapped, or one more or fewer.
fn looks_like(name: &str, input: &str) -> bool {
    let name = name.to_lowercase();
    let lacking = |word: &str, other: &str| {
        let mut letters: Vec<_> = word.chars().collect();
        for letter in other.chars() {
            letters.iter().position(|&own| own == letter).map(|at| letters.swap_remove(at));
        }
        letters.len()
    };
    lacking(&name, input) + lacking(input, &name) <= usize::from(input.len() > 3)
}

/// The size of an input's first dimension, if it has one.
fn rows(input: &Dense) -> Option<usize> {
    match input {
        Dense::Typed(array) | Dense::Table(array) => array.shape().first().copied(),
        Dense::Matrix(matrix) => Some(matrix.entries.rows()),
    }
}

/// Text cannot tell a vector from a matrix of one column, so it is whichever the op needs.
fn shape_column(op: &Op, name: &str, array: Array) -> Result<Array> {
    let needs_vector = (op.name(), name) == ("spmv", "x") || name == "values";
    let needs_matrix = matches!(op.name(), "spmm" | "sddmm") && matches!(name, "x" | "a" | "b");
    Ok(match *array.shape() {
        [rows, 1] if needs_vector => array.reshape(&[rows])?,
        [rows] if needs_matrix => array.reshape(&[rows, 1])?,
        _ => array,
    })
}
