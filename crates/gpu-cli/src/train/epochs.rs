//! The training loop.

use std::time::{Duration, Instant};

use gpu_dist::Communicator;
use gpu_nn::Mode;
use gpu_ops::AnyTensor;
use gpu_ops::prelude::*;
use indicatif::{ProgressBar, ProgressStyle};

use super::Floats;
use super::dataset::Dataset;
use super::network::Network;
use super::recipe::Recipe;

/// How often the progress bar waits for the device and shows its loss.
const REFRESH: Duration = Duration::from_millis(100);

/// Trains on the whole graph, and gives the time that an epoch took, if there was one.
pub fn train<B: Backend, M: Network<B>>(
    model: &M,
    recipe: &Recipe,
    data: &Dataset<B>,
) -> anyhow::Result<Option<Duration>> {
    if recipe.epochs == 0 {
        return Ok(None);
    }
    // The parameters or gradients that learn at the full rate, and those that learn at a tenth of it.
    let groups = |model: &M| {
        let mut groups: [Vec<AnyTensor<B>>; 2] = Default::default();
        for (name, tensor) in model.named_parameters() {
            groups[usize::from(recipe.restrains_attention() && name.contains("att_"))].push(tensor);
        }
        groups
    };
    let schedule =
        if recipe.restrains_attention() { Schedule::linear(recipe.epochs as usize, 0.0) } else { Schedule::default() };
    let adam = |(group, share): (&Vec<_>, f64)| {
        Optimizer::adam(group, recipe.learning_rate * share, Adam::default().weight_decay(recipe.weight_decay()))?
            .schedule(schedule)
    };
    let parameters = groups(model);
    let optimizers = parameters.iter().zip([1.0, 0.1]).filter(|(group, _)| !group.is_empty()).map(adam);
    let optimizers: Vec<_> = optimizers.collect::<Result<_>>()?;

    repeat(&data.comm, recipe.epochs, || {
        let (loss, grads) = value_and_grad(model, |model| data.train.cross_entropy(&model.logits(data, Mode::Train)?))?;
        data.comm.average_gradients(&grads)?;
        optimizers.iter().zip(groups(&grads)).try_for_each(|(adam, grads)| adam.step(&grads))?;
        Ok(loss)
    })
    .map(Some)
}

/// Records the first epoch and replays it for the rest, under a progress bar, and gives the time that each took. The
/// first compiles the kernels, so it counts only if it is alone.
fn repeat<B: Backend>(
    comm: &Communicator<B>,
    epochs: u32,
    epoch: impl FnOnce() -> Result<Floats<B>>,
) -> anyhow::Result<Duration> {
    let style = ProgressStyle::with_template("{bar:40} epoch {pos}/{len} {msg}")?;
    let bar = if comm.rank() == 0 { ProgressBar::new(epochs.into()).with_style(style) } else { ProgressBar::hidden() };
    let device = comm.device();
    let (mut start, mut refreshed) = (Instant::now(), Instant::now());
    let (recording, loss) = device.record(epoch)?;
    if epochs > 1 {
        device.wait()?;
        start = Instant::now();
    }
    for done in 1..epochs {
        recording.replay()?;
        if !bar.is_hidden() && refreshed.elapsed() >= REFRESH {
            bar.set_message(format!("loss {:.4}", loss.item()?));
            bar.set_position((done + 1).into());
            refreshed = Instant::now();
        }
    }
    device.wait()?;
    bar.finish_and_clear();
    Ok(start.elapsed() / (epochs - 1).max(1))
}
