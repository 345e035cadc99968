//! Reading one input, wherever it lies and whatever its format.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use gpu_io::{Archive, Array, EdgeList, SparseMatrix, TextOptions, TuDataset};

use crate::format::Format;

/// A file or a TU data set's folder, and perhaps one array of it.
#[derive(Clone)]
pub struct Location {
    pub path: PathBuf,
    pub key: Option<String>,
}

/// An input that an op takes whole. Text has no element type, so it gets one when all the inputs are known.
pub enum Dense {
    Typed(Array),
    Table(Array),
    Matrix(Matrix),
}

pub struct Matrix {
    pub entries: SparseMatrix,
    /// Whether the file says what type the values have.
    pub is_typed: bool,
}

pub enum Sparse {
    Matrix(Matrix),
    Edges(EdgeList),
}

impl Sparse {
    /// The ids of a renumbered graph's nodes.
    pub fn names(&self) -> Option<&[String]> {
        match self {
            Self::Matrix(_) => None,
            Self::Edges(edges) => edges.names(),
        }
    }
}

impl Location {
    /// From `FILE` or `FILE:KEY`. Either may have colons of its own.
    pub fn parse(text: &str) -> Self {
        let has_arrays = |path: &Path| Format::of(path).map_or_else(|| path.is_dir(), Format::is_archive);
        let mut splits = text.match_indices(':').map(|(at, _)| (Path::new(&text[..at]), &text[at + 1..]));
        match splits.find(|(path, _)| has_arrays(path)).filter(|_| !Path::new(text).exists()) {
            Some((path, key)) => Self { path: path.into(), key: Some(key.into()) },
            None => Self { path: text.into(), key: None },
        }
    }

    pub fn format(&self) -> Option<Format> {
        Format::of(&self.path)
    }

    pub fn read_dense(&self, options: &TextOptions) -> Result<Dense> {
        let path = &self.path;
        Ok(match self.format() {
            _ if path.is_dir() => Dense::Table(self.part_of(gpu_io::read_tu(path)?)?),
            Some(Format::Npy) => Dense::Typed(gpu_io::read_npy(path)?),
            Some(Format::Npz | Format::Safetensors) => self.read_archive()?,
            Some(Format::Mtx) => Dense::Matrix(Matrix { entries: options.read_mtx(path)?, is_typed: false }),
            Some(Format::Text) => Dense::Table(options.read_csv(path)?),
            None => bail!("{self} must end in {}; text may have .gz added", Format::EXTENSIONS),
        })
    }

    pub fn read_sparse(&self, options: &TextOptions) -> Result<Sparse> {
        if self.path.is_dir() && self.key.is_none() {
            return Ok(Sparse::Edges(gpu_io::read_tu(&self.path)?.edges));
        }
        if self.format() == Some(Format::Text) {
            return Ok(Sparse::Edges(options.read_edges(&self.path)?));
        }
        Ok(match self.read_dense(options)? {
            Dense::Matrix(matrix) => Sparse::Matrix(matrix),
            Dense::Typed(array) | Dense::Table(array) => {
                Sparse::Edges(EdgeList::from_array(&array).with_context(|| self.to_string())?)
            }
        })
    }

    fn read_archive(&self) -> Result<Dense> {
        let mut archive = Archive::open(&self.path)?;
        let name = match (&self.key, archive.names()) {
            (None, _) if archive.is_sparse_matrix() => {
                return Ok(Dense::Matrix(Matrix { entries: gpu_io::read_sparse_npz(&self.path)?, is_typed: true }));
            }
            (Some(name), _) | (None, [name]) => name.clone(),
            (None, []) => bail!("{self} holds no array"),
            (None, names @ [first, ..]) => bail!(
                "{self} holds {} arrays; pick one, as in {self}:{}, or give it without a name to take them by theirs",
                names.len(),
                first.escape_debug()
            ),
        };
        Ok(Dense::Typed(archive.read(&name)?))
    }

    fn part_of(&self, data: TuDataset) -> Result<Array> {
        let parts = [
            ("node_graphs", Some(data.node_graphs)),
            ("graph_labels", data.graph_labels),
            ("graph_classes", data.graph_classes),
            ("graph_attributes", data.graph_attributes),
            ("node_labels", data.node_labels),
            ("node_attributes", data.node_attributes),
            ("edge_labels", data.edge_labels),
            ("edge_attributes", data.edge_attributes),
        ];
        let names: Vec<_> = parts.iter().filter(|(_, part)| part.is_some()).map(|&(name, _)| name).collect();
        let part = parts.into_iter().find(|(name, _)| self.key.as_deref() == Some(name)).and_then(|(_, part)| part);
        part.with_context(|| format!("{self}: give FOLDER:KEY, where KEY is one of {}", names.join(", ")))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        self.key.iter().try_for_each(|key| write!(f, ":{}", key.escape_debug()))
    }
}
