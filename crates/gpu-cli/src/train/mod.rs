//! `gpuops gcn` and its kin: classifying the nodes of a graph, with the public API alone and on any backend.

mod communities;
mod conv;
mod dataset;
mod epochs;
mod folder;
mod network;
mod parts;
mod recipe;
mod targets;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use gpu_io::Array;
use gpu_nn::Mode;
use gpu_ops::prelude::*;

pub use self::conv::Kind;
use self::dataset::Dataset;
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
}

type Floats<B> = Tensor<B, f32>;

pub fn run(kind: Kind, arguments: &Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    let recipe = Recipe::new(kind, &arguments.recipe)?;
    // A mistake in these must not cost a whole training.
    require_destination("--save", arguments.save.as_deref(), Format::Safetensors, "safetensors")?;
    require_destination("--predictions", arguments.predictions.as_deref(), Format::Npy, "npy")?;

    let device = arguments.backend.open()?;
    let mut data = match &arguments.folder {
        Some(path) => folder::read(&device, path, &arguments.data)?,
        None => communities::generate(&device)?,
    };
    writeln!(out, "{data}\ndevice: {} ({})", device.info().name, device.info().backend)?;
    data.graph = kind.prepare(&data.graph)?;

    let random = Generator::new(&device, arguments.seed)?;
    if recipe.residual {
        return fit(&Residual::new(&recipe, &data, &random)?, &recipe, &data, arguments, out);
    }
    data.features = data.features.as_shares()?;
    fit(&Plain::new(&recipe, &data, &random)?, &recipe, &data, arguments, out)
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
    out: &mut impl Write,
) -> anyhow::Result<()> {
    if let Some(path) = &arguments.load {
        let hint = || format!("{} must be from a run with this model, options and sizes of data", path.display());
        anyhow::Context::with_context(gpu_nn::load(model, path), hint)?;
    }
    if let Some(time) = epochs::train(model, recipe, data)? {
        writeln!(out, "{} epochs, {:.3} ms per epoch", recipe.epochs, time.as_secs_f64() * 1e3)?;
    }

    let logits = model.logits(data, Mode::Eval)?;
    let loss = data.train.cross_entropy(&logits)?.item()?;
    ensure!(!loss.is_nan(), "the training loss is NaN, so nothing was saved; try a lower --lr, or smaller features");
    if let Some(path) = &arguments.save {
        gpu_nn::save(model, path)?;
    }
    if let Some(path) = &arguments.predictions {
        gpu_io::write_npy(path, &Array::from_tensor(&logits.softmax(1)?)?)?;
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
