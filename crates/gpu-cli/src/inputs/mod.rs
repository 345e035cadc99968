//! Reading the files that a command line names.

mod entry_order;
mod flags;
mod for_op;
mod location;
mod types;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use gpu_core::{DType, ErrorKind};
use gpu_io::{Archive, Array};

pub use self::flags::ReadFlags;
pub use self::for_op::OpInputs;
pub use self::location::{Dense, Location, Sparse};
use crate::format::Format;

/// The name under which a matrix stays sparse.
const CSR: &str = "csr";

#[derive(clap::Args)]
pub struct InputArguments {
    /// name=FILE, name=FILE:KEY, csr=FILE for a graph, or an .npz or .safetensors file whose arrays are taken by name
    #[arg(value_name = "INPUT")]
    inputs: Vec<String>,

    #[command(flatten)]
    flags: ReadFlags,
}

/// The dense inputs by name.
#[derive(Default)]
pub struct Inputs {
    by_name: BTreeMap<String, Dense>,
    names: Vec<String>,
}

impl Inputs {
    /// Reads every input as a dense one. Of a file's arrays, it reads those that `pick` keeps.
    pub fn read(arguments: &InputArguments, pick: impl Fn(Option<Format>, &[String]) -> Vec<String>) -> Result<Self> {
        let mut inputs = Self::default();
        for argument in &arguments.inputs {
            match split_name(argument) {
                Some((name, at)) => inputs.insert(name, at.read_dense(&arguments.flags.options(name, true))?)?,
                None => {
                    let mut archive = open_unnamed(argument)?;
                    let names = pick(Format::of(Path::new(argument)), archive.names());
                    inputs.read_arrays(&mut archive, &names)?;
                }
            }
        }
        arguments.flags.check(&inputs.names, false)?;
        Ok(inputs)
    }

    /// Leaves out the arrays of other types, which are then unknown to whatever names them.
    fn read_arrays(&mut self, archive: &mut Archive, names: &[String]) -> Result<()> {
        names.iter().try_for_each(|name| match archive.read(name) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                crate::report(format_args!("warning: left out: {error}"));
                Ok(())
            }
            array => self.insert(name, Dense::Typed(array?)),
        })
    }

    fn insert(&mut self, name: &str, input: Dense) -> Result<()> {
        ensure!(self.by_name.insert(name.into(), input).is_none(), "the input {name} is given twice");
        self.names.push(name.into());
        Ok(())
    }

    fn iter(&self) -> impl Iterator<Item = (&str, &Dense)> {
        self.by_name.iter().map(|(name, input)| (name.as_str(), input))
    }

    /// The names in the order of the command line, and in alphabetical order within a file of arrays.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The type of the first input, once text has taken one.
    pub fn first_type(&self) -> Result<Option<DType>> {
        let Some(first) = self.names.first() else { return Ok(None) };
        if let Dense::Typed(array) = &self.by_name[first] {
            return Ok(Some(array.dtype()));
        }
        let operands: Vec<_> = self.iter().collect();
        Ok(Some(
            types::integers_that_hold(&operands, DType::ALL).map_or_else(|| types::common_type(None, &operands), Ok)?,
        ))
    }

    /// Every input as a dense array. Text takes the type that is `wanted` of it, and integers another integer type.
    pub fn into_arrays(self, wanted: impl Fn(&str) -> Result<Option<DType>>) -> Result<BTreeMap<String, Array>> {
        let common = types::common_type(None, &self.iter().collect::<Vec<_>>())?;
        let convert = |(name, input): (String, Dense)| {
            let wanted = wanted(&name)?;
            let mut array = into_array(&name, input, wanted.unwrap_or(common))?;
            if let Some(dtype) =
                wanted.filter(|&dtype| dtype != array.dtype() && dtype.is_integer() && !array.dtype().is_float())
            {
                array = array.exactly_as(dtype).with_context(|| format!("the input {name}"))?;
            }
            Ok((name, array))
        };
        self.by_name.into_iter().map(convert).collect()
    }
}

/// An input as an array, of this type unless it has its own.
fn into_array(name: &str, input: Dense, dtype: DType) -> Result<Array> {
    let array = match input {
        Dense::Typed(array) => Ok(array),
        Dense::Table(array) => array.with_reals_rounded_to(dtype),
        Dense::Matrix(matrix) => matrix.entries.to_dense(dtype),
    };
    array.with_context(|| format!("the input {name}"))
}

/// Splits `name=FILE`. An equals sign in the path of a file of arrays, as in `lr=0.1/in.safetensors`, names nothing.
fn split_name(argument: &str) -> Option<(&str, Location)> {
    let (name, place) = argument.split_once('=')?;
    let is_name = !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    (is_name && !Path::new(argument).is_file()).then(|| (name, Location::parse(place)))
}

fn open_unnamed(argument: &str) -> Result<Archive> {
    let is_archive = Format::of(Path::new(argument)).is_some_and(Format::is_archive);
    ensure!(is_archive, "the input {argument:?} needs a name, as in x=FILE");
    let archive = Archive::open(argument)?;
    ensure!(!archive.is_sparse_matrix(), "{argument} is a SciPy matrix and needs a name, as in {CSR}=FILE");
    Ok(archive)
}
