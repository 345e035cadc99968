//! Finds the sentences of a file that are nearest in meaning to a query, with sentence-transformers/all-MiniLM-L6-v2.

mod bert;
mod embedder;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use gpu_auto::Auto;
use gpu_io::Array;
use gpu_ops::prelude::*;

use crate::embedder::Embedder;

/// Finds the sentences that are nearest in meaning to each query
#[derive(Parser)]
struct Arguments {
    /// A folder with the files of sentence-transformers/all-MiniLM-L6-v2
    model: PathBuf,
    /// A UTF-8 file with a sentence on each line
    sentences: PathBuf,
    /// What to look for
    #[arg(required_unless_present = "save")]
    queries: Vec<String>,
    /// How many sentences to show for each query
    #[arg(short, default_value_t = 3)]
    k: usize,
    /// Write the embedding of each line to this .npy file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// cuda, vulkan, levelzero or cpu, in place of the best device present
    #[arg(long)]
    backend: Option<String>,
}

fn main() -> Result<()> {
    let Arguments { model, sentences: path, queries, k, save, backend } = Arguments::parse();
    let text = std::fs::read_to_string(&path).with_context(|| path.display().to_string())?;
    let sentences: Vec<_> = text.lines().collect();
    ensure!(!sentences.is_empty(), "{} has no sentence", path.display());

    let device = backend.map_or_else(|| Device::<Auto>::open(0), |name| Auto::open_backend(&name, 0))?;
    let embedder = Embedder::load(&device, &model)?;
    let embeddings = embedder.embed(&sentences)?;
    if let Some(file) = save {
        gpu_io::write_npy(file, &Array::from_tensor(&embeddings)?)?;
    }

    let mut out = std::io::stdout().lock();
    for query in &queries {
        let (distances, nearest) = embedder.embed(&[query])?.knn(&embeddings, k.min(sentences.len()))?;
        writeln!(out, "{query}")?;
        for (distance, place) in distances.to_vec()?.into_iter().zip(nearest.to_vec()?) {
            // Between unit vectors, this is the cosine.
            writeln!(out, "  {:6.3}  {}", 1.0 - distance / 2.0, sentences[place as usize])?;
        }
    }
    Ok(())
}
