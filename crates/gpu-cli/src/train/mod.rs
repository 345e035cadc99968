//! `gpuops gcn` and `gpuops gat`: classifying the nodes of a graph, with the public API alone and on any backend.

mod communities;
mod dataset;
mod folder;
mod gat;
mod gcn;
mod parts;
mod targets;

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use gpu_auto::Auto;
use gpu_ops::prelude::*;
use indicatif::{ProgressBar, ProgressStyle};

use self::dataset::Dataset;
pub use self::gat::Gat;
pub use self::gcn::Gcn;
use crate::backend::BackendFlags;

/// How often the progress bar waits for the device and shows its loss.
const REFRESH: Duration = Duration::from_millis(100);
const WEIGHT_DECAY: f64 = 5e-4;

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder, or an .npz or .safetensors file, with the graph, features, labels, train, test and, if you like, val.
    /// Without one, a graph of communities is generated
    #[arg(value_name = "DATA")]
    folder: Option<PathBuf>,

    #[command(flatten)]
    data: folder::DataFlags,

    /// The seed of the first weights and of dropout
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,

    /// The number of passes over the whole graph
    #[arg(long, default_value_t = 200, value_name = "N")]
    epochs: u32,

    #[command(flatten)]
    backend: BackendFlags,
}

type Floats<B> = Tensor<B, f32>;

/// Takes the gradient by a forward pass's logits, and gives the gradient by each parameter.
type Backward<'a, B> = Box<dyn FnOnce(&Floats<B>) -> Result<Vec<Floats<B>>> + 'a>;

/// A network that scores each class for each node.
pub trait Model<B: Backend>: Sized {
    const DROPOUT: f64;

    fn new(data: &Dataset<B>, generator: &Generator<B>) -> Result<Self>;

    /// In the order of their gradients.
    #[cfg(all(test, feature = "cpu"))]
    fn parameters(&self) -> Vec<&Floats<B>>;

    /// The logits, `[nodes, classes]`, and the way back from them.
    fn forward(&self, dropout: f64, generator: &Generator<B>) -> Result<(Floats<B>, Backward<'_, B>)>;

    /// Takes a step.
    fn update(&self, gradients: &[&Floats<B>]) -> Result<()>;

    /// Sets the learning rates of the next epoch. `progress` is the share of the epochs that came before it.
    fn schedule(&self, _progress: f64) -> Result<()> {
        Ok(())
    }
}

pub fn run<M: Model<Auto>>(arguments: &Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    train::<Auto, M>(&arguments.backend.open()?, arguments, out)
}

fn train<B: Backend, M: Model<B>>(
    device: &Device<B>,
    arguments: &Arguments,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let data = match &arguments.folder {
        Some(path) => folder::read(device, path, &arguments.data)?,
        None => communities::generate(device)?,
    };
    writeln!(out, "device: {} ({})\n{data}", device.info().name, device.info().backend)?;

    let generator = Generator::new(device, arguments.seed)?;
    let model = M::new(&data, &generator)?;
    let epoch = || {
        let (logits, backward) = model.forward(M::DROPOUT, &generator)?;
        let (loss, by_logits) = data.train.cross_entropy(&logits)?;
        model.update(&backward(&by_logits)?.iter().collect::<Vec<_>>())?;
        Ok(loss)
    };
    if let Some(time) = repeat(device, arguments.epochs, epoch, |progress| model.schedule(progress))? {
        writeln!(out, "{} epochs, {:.3} ms per epoch", arguments.epochs, time.as_secs_f64() * 1e3)?;
    }

    let (logits, _) = model.forward(0.0, &generator)?;
    writeln!(out, "training loss {}", data.train.cross_entropy(&logits)?.0.item()?)?;
    if let Some(validation) = &data.validation {
        writeln!(out, "validation accuracy {:.3}", validation.accuracy(&logits)?)?;
    }
    Ok(writeln!(out, "test accuracy {:.3}", data.test.accuracy(&logits)?)?)
}

/// Records the first epoch and replays it for the rest, under a progress bar, and gives the time that each took. The
/// first compiles the kernels, so it counts only if it is alone.
fn repeat<B: Backend>(
    device: &Device<B>,
    epochs: u32,
    epoch: impl FnOnce() -> Result<Floats<B>>,
    schedule: impl Fn(f64) -> Result<()>,
) -> anyhow::Result<Option<Duration>> {
    if epochs == 0 {
        return Ok(None);
    }
    let style = ProgressStyle::with_template("{bar:40} epoch {pos}/{len} {msg}")?;
    let bar = ProgressBar::new(epochs.into()).with_style(style);
    let (mut start, mut refreshed) = (Instant::now(), Instant::now());
    let (recording, loss) = device.record(epoch)?;
    if epochs > 1 {
        device.wait()?;
        start = Instant::now();
    }
    for done in 1..epochs {
        schedule(f64::from(done) / f64::from(epochs))?;
        recording.replay()?;
        if !bar.is_hidden() && refreshed.elapsed() >= REFRESH {
            bar.set_message(format!("loss {:.4}", loss.item()?));
            bar.set_position((done + 1).into());
            refreshed = Instant::now();
        }
    }
    device.wait()?;
    bar.finish_and_clear();
    Ok(Some(start.elapsed() / (epochs - 1).max(1)))
}

fn adam<B: Backend>(parameters: &[&Floats<B>], learning_rate: f64) -> Result<Optimizer<B, f32>> {
    Optimizer::adam(parameters, learning_rate, Adam::default().weight_decay(WEIGHT_DECAY))
}

/// Glorot and Bengio's uniform weights, which keep the variance of signals and gradients from layer to layer.
fn glorot<B: Backend>(generator: &Generator<B>, rows: usize, cols: usize) -> Result<Floats<B>> {
    let bound = (6.0 / (rows + cols) as f64).sqrt();
    generator.uniform(&[rows, cols])?.scale_offset(2.0 * bound, -bound)
}

#[cfg(all(test, feature = "cpu"))]
mod tests {
    use super::*;

    /// Steps each parameter both ways along its gradient, under one dropout mask, and compares the loss's slope.
    fn check_gradients<M: Model<Auto>>() -> Result<()> {
        const CHANGE: f32 = 2e-4;
        let device = Auto::open_backend("cpu", 0)?;
        let data = communities::generate(&device)?;
        let generator = Generator::new(&device, 1)?;
        let model = M::new(&data, &generator)?;
        // Away from the start, where the gradients of the attention vectors are too small for f32 to measure.
        for value in model.parameters() {
            value.copy_from(&generator.normal(value.shape())?.scale_offset(0.5, 0.0)?)?;
        }
        let evaluate = || {
            let (logits, backward) = model.forward(M::DROPOUT, &Generator::new(&device, 2)?)?;
            data.train.cross_entropy(&logits).map(|(loss, by_logits)| (loss, backward, by_logits))
        };
        let (_, backward, by_logits) = evaluate()?;
        for (position, (value, gradient)) in model.parameters().into_iter().zip(backward(&by_logits)?).enumerate() {
            let (start, step) = (value.copy()?, CHANGE / gradient.square()?.sum(..)?.item()?);
            let loss_at = |step: f32| {
                map_into(value, (&start, &gradient), |start, gradient| start + gradient * step)?;
                evaluate()?.0.item()
            };
            let ratio = (loss_at(step)? - loss_at(-step)?) / (2.0 * CHANGE);
            assert!((ratio - 1.0).abs() < 0.03, "parameter {position} has {ratio} times the slope of its gradient");
            value.copy_from(&start)?;
        }
        Ok(())
    }

    #[test]
    fn gradients_match_finite_differences() -> Result<()> {
        check_gradients::<Gcn<_>>()?;
        check_gradients::<Gat<_>>()
    }
}
