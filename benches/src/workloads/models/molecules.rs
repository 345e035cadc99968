//! Batches of small graphs.

use anyhow::Result;
use gpu_auto::Auto;
use gpu_nn::{Activation, GineConv, Linear, Mlp, global_pool};
use gpu_ops::prelude::*;

use super::training::Training;
use crate::{Bench, Job, Tensor};

/// The senders and receivers of graphs in which each atom hears from `degree` random others, and each atom's graph.
fn molecules(bench: &Bench, graphs: usize, atoms: usize, degree: usize) -> Result<[Tensor<i64>; 3]> {
    let counted =
        |count: usize, repeats: usize| Tensor::<i64>::arange(&bench.device, count * repeats)? / repeats as i64;
    let (dst, size) = (counted(graphs * atoms, degree)?, atoms as i64);
    let src =
        map((&dst, &bench.indices(dst.shape(), atoms - 1)?), |dst, by| dst / size * size + (dst + by + 1) % size)?;
    Ok([src, dst, counted(graphs, atoms)?])
}

/// Five GINE layers. Each step stands for a new batch, so it builds its graph.
pub(super) fn gine_molecules(bench: &Bench) -> Result<Job> {
    let (graphs, random) = (bench.scaled(256), bench.generator()?);
    let [src, dst, batch] = molecules(bench, graphs, 25, 2)?;
    let (x, edges, y) =
        (bench.normal(&[batch.len(), 128])?, bench.normal(&[src.len(), 128])?, bench.normal(&[graphs, 1])?);
    let conv = |_| GineConv::new(&bench.device, Mlp::new(&random, &[128, 256, 128], Activation::Relu)?);
    let model = ((0..5).map(conv).collect::<Result<Vec<GineConv<Auto>>, _>>()?, Linear::new(&random, 128, 1)?);
    let training = Training::new(model, &random, move |(convs, head)| {
        let graph = Csr::from_edges_async(&src, &dst, batch.len())?;
        let h = convs.iter().try_fold(x.clone(), |h, conv| conv.forward(&graph, &h, &edges)?.relu())?;
        head.forward(&global_pool(&h, &batch, graphs, Reduce::Mean)?)?.mse_loss(&y)
    });
    Ok(training?.job())
}

model! {
    struct Potential {
        filters: Vec<Mlp<Auto>>,
        updates: Vec<Mlp<Auto>>,
        head: Linear<Auto>,
    }
}

/// Like SchNet, and trained on forces, so through second derivatives.
pub(super) fn forces(bench: &Bench) -> Result<Job> {
    let random = bench.generator()?;
    let [src, dst, batch] =
        molecules(bench, bench.scaled(128), bench.scaled_side(64).max(3), bench.scaled_side(32).max(2))?;
    let graph = Csr::<_, f32>::from_edges(&src, &dst, batch.len())?;
    let (x, positions, target) =
        (bench.normal(&[batch.len(), 128])?, bench.normal(&[batch.len(), 3])?, bench.normal(&[batch.len(), 3])?);
    let centres = (Tensor::<f32>::arange(&bench.device, 32)? * (5.0 / 31.0))?;
    let mlps =
        |first| (0..3).map(|_| Mlp::new(&random, &[first, 128, 128], Activation::Silu)).collect::<Result<_, _>>();
    let model =
        Potential { filters: mlps(32)?, updates: mlps(128)?, head: Linear::new(&random, 128, 1)?.without_bias() };
    let training = Training::new(model, &random, move |model| {
        let energy = |p: &Tensor<f32>| {
            let distances = graph.score_edges((Sender(p), Receiver(p)), |from, to| (from - to).square())?.sqrt()?;
            let basis =
                map((&distances.unsqueeze(1)?, &centres), |distance, centre| (-(distance - centre).square()).exp())?;
            let mut h = x.clone();
            for (filter, update) in model.filters.iter().zip(&model.updates) {
                let received =
                    graph
                        .aggregate((Sender(&h), Edge(&filter.forward(&basis)?)), Reduce::Sum, |h, weight| h * weight)?;
                h = (h + update.forward(&received)?)?;
            }
            model.head.forward(&h)?.sum(..)
        };
        (-grad(&positions, energy)?)?.mse_loss(&target)
    });
    Ok(training?.job())
}
