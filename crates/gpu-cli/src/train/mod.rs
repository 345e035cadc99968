//! `gpuops gcn` and its kin: classifying the nodes of a graph, with the public API alone and on any backend.

mod communities;
mod conv;
mod dataset;
mod epochs;
mod folder;
mod kind;
mod network;
mod parts;
mod ranks;
mod recipe;
mod source;
mod targets;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use gpu_dist::Communicator;
use gpu_nn::Mode;
use gpu_ops::prelude::*;

use self::dataset::Dataset;
pub use self::kind::Kind;
use self::network::{Network, Plain, Residual};
use self::recipe::Recipe;
use crate::backend::BackendFlags;
use crate::format::Format;

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder, or an .npz or .safetensors file, with the graph, features, labels, train, test and, if you like, val.
    /// Without one, a graph of communities is generated
    #[arg(value_name = "DATA")]
    folder: Option<PathBuf>,

    #[command(flatten)]
    data: folder::DataFlags,

    #[command(flatten)]
    recipe: recipe::Flags,

    /// The seed of the first weights and of dropout
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,

    /// Start from the weights in this .safetensors file; with --epochs 0, only predict
    #[arg(long, value_name = "FILE")]
    load: Option<PathBuf>,

    /// Write the trained weights to this .safetensors file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    /// Write each node's probability of each class to this .npy file
    #[arg(long, value_name = "FILE")]
    predictions: Option<PathBuf>,

    #[command(flatten)]
    backend: BackendFlags,

    #[command(flatten)]
    ranks: ranks::RankFlags,
}

type Floats<B> = Tensor<B, f32>;

pub fn run(kind: Kind, arguments: &Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    let recipe = Recipe::new(kind, &arguments.recipe)?;
    let comm = arguments.ranks.join(&arguments.backend)?;
    let out: &mut dyn Write = if comm.rank() == 0 { out } else { &mut io::sink() };
    let result = run_rank(&comm, &recipe, arguments, out);
    if comm.ranks() == 1 { result } else { result.map_err(|error| error.context(format!("rank {}", comm.rank()))) }
}

/// Rank 0 alone reads and writes the weights, so the others need not see its files.
fn run_rank<B: Backend>(
    comm: &Communicator<B>,
    recipe: &Recipe,
    arguments: &Arguments,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    if comm.rank() == 0 {
        // A mistake in these must not cost a whole training.
        require_destination("--save", arguments.save.as_deref(), Format::Safetensors, "safetensors")?;
        require_destination("--predictions", arguments.predictions.as_deref(), Format::Npy, "npy")?;
    }
    let device = comm.device();
    let source = match &arguments.folder {
        Some(path) => folder::read(path, &arguments.data, comm.rank() == 0)?,
        None => communities::generate(&device)?,
    };
    let partition = arguments.ranks.partition(source.labels.len(), comm.ranks())?;
    writeln!(out, "{source}\ndevice: {} ({})", device.info().name, device.info().backend)?;
    let mut data = source.upload(comm, partition)?;
    if arguments.ranks.distributed {
        ranks::print_parts(comm, &data.graph, out)?;
    }
    data.graph = recipe.kind.prepare(&data.graph)?;

    // Each rank drops other features. All then take rank 0's weights, which are those of a single process.
    let random = Generator::new(&device, arguments.seed ^ (comm.rank() as u64).reverse_bits())?;
    if recipe.residual {
        return fit(&Residual::new(recipe, &data, &random)?, recipe, &data, arguments, out);
    }
    data.features = data.features.as_shares()?;
    fit(&Plain::new(recipe, &data, &random)?, recipe, &data, arguments, out)
}

fn require_destination(flag: &str, path: Option<&Path>, format: Format, extension: &str) -> anyhow::Result<()> {
    let Some(path) = path else { return Ok(()) };
    ensure!(Format::of(path) == Some(format), "{flag} {} must end in .{extension}", path.display());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    ensure!(folder.is_dir() && !path.is_dir(), "{flag} {} must be a file in a folder that exists", path.display());
    Ok(())
}

fn fit<B: Backend>(
    model: &impl Network<B>,
    recipe: &Recipe,
    data: &Dataset<B>,
    arguments: &Arguments,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let (comm, is_first) = (&data.comm, data.comm.rank() == 0);
    if let Some(path) = arguments.load.as_ref().filter(|_| is_first) {
        let hint = || format!("{} must be from a run with this model, options and sizes of data", path.display());
        anyhow::Context::with_context(gpu_nn::load(model, path), hint)?;
    }
    comm.replicate(model)?;
    let sent_before = comm.bytes_sent();
    if let Some(time) = epochs::train(model, recipe, data)? {
        writeln!(out, "{} epochs, {:.3} ms per epoch", recipe.epochs, time.as_secs_f64() * 1e3)?;
        if comm.ranks() > 1 {
            let sent = ranks::over_ranks(comm, comm.bytes_sent() - sent_before, Reduce::Sum)?;
            writeln!(out, "{} bytes sent per epoch, by all ranks together", sent / i64::from(recipe.epochs))?;
        }
    }

    let logits = model.logits(data, Mode::Eval)?;
    let loss = data.train.cross_entropy(&logits)?.item()?;
    ensure!(!loss.is_nan(), "the training loss is NaN, so nothing was saved; try a lower --lr, or smaller features");
    if let Some(path) = arguments.save.as_ref().filter(|_| is_first) {
        gpu_nn::save(model, path)?;
    }
    if let Some(path) = &arguments.predictions
        && let Some(probabilities) = data.gather(&logits.softmax(1)?)?
    {
        gpu_io::write_npy(path, &probabilities)?;
    }
    if arguments.ranks.distributed {
        let peak = ranks::over_ranks(comm, comm.device().memory_usage().peak, Reduce::Max)?;
        writeln!(out, "at most {:.1} MB of tensors on a rank", peak as f64 / 1e6)?;
    }
    writeln!(out, "training loss {loss}")?;
    if let Some(validation) = &data.validation {
        writeln!(out, "validation accuracy {:.3}", validation.accuracy(&logits)?)?;
    }
    if data.classes == 2 {
        match data.test.auc(&logits)? {
            Some(auc) => writeln!(out, "test AUC {auc:.4}")?,
            None => writeln!(out, "there is no AUC, as the test nodes are all of one class")?,
        }
    }
    Ok(writeln!(out, "test accuracy {:.3}", data.test.accuracy(&logits)?)?)
}
