//! The flags that settle what a file leaves open.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use gpu_io::TextOptions;

use super::location::{Location, Matrix, Sparse};
use crate::format::Format;

#[derive(clap::Args)]
pub struct ReadFlags {
    /// The weights of an edge list or a pattern .mtx file: a column's number from 1, its name, or `none`
    #[arg(long, value_name = "COLUMN")]
    weights: Option<String>,

    /// The columns of an edge list that have its nodes, counted from 1
    #[arg(long, value_name = "SOURCE,TARGET", value_parser = parse_ends)]
    ends: Option<(usize, usize)>,

    /// Add the reverse of each edge of the graph that lacks one
    #[arg(long)]
    pub undirected: bool,

    /// Number an edge list's ids from 0, in sorted order, and write them to this file, one a line
    #[arg(long, value_name = "FILE")]
    renumber: Option<PathBuf>,

    /// The first row of this input has the names of its columns
    #[arg(long, value_name = "INPUT")]
    header: Vec<String>,

    /// The first row of this input is data
    #[arg(long, value_name = "INPUT")]
    no_header: Vec<String>,
}

fn parse_ends(text: &str) -> Result<(usize, usize)> {
    let (source, target) = text.split_once(',').context("expected SOURCE,TARGET")?;
    Ok((source.trim().parse()?, target.trim().parse()?))
}

impl ReadFlags {
    /// Refuses a flag about an input that is not there.
    pub fn check(&self, inputs: &[impl AsRef<str>], has_graph: bool) -> Result<()> {
        let inputs: Vec<_> = inputs.iter().map(AsRef::as_ref).collect();
        for name in self.header.iter().chain(&self.no_header) {
            let known = inputs.join(", ");
            ensure!(inputs.contains(&name.as_str()), "--header and --no-header take one of {known}, not {name}");
            ensure!(!self.header.contains(name) || !self.no_header.contains(name), "{name} has a header or has none");
        }
        let is_about_graph = self.undirected || self.renumber.is_some() || self.ends.is_some();
        ensure!(has_graph || !is_about_graph, "--undirected, --renumber and --ends need a graph");
        Ok(())
    }

    /// Whether a flag says what an input's first row is.
    pub fn settles_header(&self, input: &str) -> bool {
        self.header.iter().chain(&self.no_header).any(|name| name == input)
    }

    /// How to read a dense input. `--weights` concerns it only if there is no graph.
    pub fn options(&self, input: &str, with_weights: bool) -> TextOptions {
        let mut options = TextOptions::new();
        if self.settles_header(input) {
            options = options.header(self.header.iter().any(|name| name == input));
        }
        match self.weights.as_deref().filter(|_| with_weights).map(|text| (text, text.parse())) {
            None => options,
            Some((_, Ok(column))) => options.weight_column(column),
            Some((text, _)) if text.eq_ignore_ascii_case("none") => options.unweighted(),
            Some((name, _)) => options.weight_named(name),
        }
    }

    pub fn read_graph(&self, input: &str, location: &Location) -> Result<Sparse> {
        let mut options = self.options(input, true);
        let format = location.format();
        let is_text = matches!(format, Some(Format::Text | Format::Mtx));
        ensure!(self.weights.is_none() || is_text, "--weights is for edge lists and .mtx files, not {location}");
        if let Some((source, target)) = self.ends {
            ensure!(format == Some(Format::Text), "--ends is for edge lists, not {location}");
            options = options.end_columns(source, target);
        }
        if let Some(names) = &self.renumber {
            ensure!(format == Some(Format::Text), "--renumber is for edge lists, not {location}");
            let is_input =
                names.canonicalize().is_ok_and(|names| location.path.canonicalize().is_ok_and(|path| path == names));
            ensure!(!is_input, "--renumber names the file to write the ids to, which cannot be the edge list");
            options = options.renumber();
        }
        Ok(match location.read_sparse(&options)? {
            graph if !self.undirected => graph,
            Sparse::Edges(edges) => Sparse::Edges(edges.undirected()?),
            Sparse::Matrix(Matrix { entries, is_typed }) => {
                let edges = entries.to_edges().with_context(|| location.to_string())?;
                Sparse::Matrix(Matrix { entries: edges.undirected()?.into_matrix()?, is_typed })
            }
        })
    }

    /// Writes the ids of a renumbered graph.
    pub fn write_names(&self, names: Option<&[String]>) -> Result<()> {
        let (Some(path), Some(names)) = (&self.renumber, names) else { return Ok(()) };
        if let Some(name) = names.iter().find(|name| name.contains('\n')) {
            bail!("the id {name:?} has a line break, so it cannot be one line of {}", path.display());
        }
        let lines: String = names.iter().flat_map(|name| [name, "\n"]).collect();
        Ok(gpu_io::write_bytes(path, lines.as_bytes())?)
    }
}
