//! Classifying nodes, on a whole graph or on sampled neighbours.

use anyhow::Result;
use gpu_auto::Auto;
use gpu_nn::{BatchNorm, Dropout, Gatv2Conv, GcnConv, Mode, ResGatedGraphConv, SageConv, TransformerConv};
use gpu_ops::prelude::*;

use super::training::{Model, Training};
use crate::{Bench, Job, Tensor};

type Graph = Csr<Auto, f32>;

/// The nodes, edges, features and classes of ogbn-arxiv, with its edges both ways.
const ARXIV: [usize; 4] = [169_343, 2_315_598, 128, 40];
/// The inputs, the width of a head and the heads of each attention layer.
const ATTENTION: [[usize; 3]; 3] = [[128, 64, 4], [256, 64, 4], [256, 40, 1]];

model! {
    struct Classifier<C> {
        convs: Vec<C>,
        norms: Vec<BatchNorm<Auto>>,
        dropout: Dropout<Auto>,
    }
}

/// Each layer but the last is followed by batch norm, dropout and ReLU. Those two commute, and in this order the next
/// layer saves the same tensor as ReLU.
fn classifier<C: Model>(
    bench: &Bench,
    [nodes, edges, features, classes]: [usize; 4],
    hidden: usize,
    convs: impl FnOnce(&Generator<Auto>) -> gpu_ops::Result<Vec<C>>,
    forward: fn(&C, &Graph, &Tensor<f32>) -> gpu_ops::Result<Tensor<f32>>,
) -> Result<std::rc::Rc<Training<Classifier<C>>>> {
    let (nodes, random) = (bench.scaled(nodes).max(8), bench.generator()?);
    let graph = bench.graph_of(nodes, bench.scaled(edges).max(16)).upload(&bench.device)?;
    let (x, labels, convs) = (bench.normal(&[nodes, features])?, bench.indices(&[nodes], classes)?, convs(&random)?);
    let norms = (1..convs.len()).map(|_| BatchNorm::new(&bench.device, hidden)).collect::<Result<_, _>>()?;
    Training::new(Classifier { convs, norms, dropout: Dropout::new(&random, 0.5) }, &random, move |model| {
        let mut h = x.clone();
        for (conv, norm) in model.convs.iter().zip(&model.norms) {
            h = norm.forward(&forward(conv, &graph, &h)?, Mode::Train)?;
            h = model.dropout.forward(&h, Mode::Train)?;
            h = h.relu()?;
        }
        forward(&model.convs[model.norms.len()], &graph, &h)?.cross_entropy(&labels)
    })
}

fn layers<C>(widths: &[usize], new: impl Fn(usize, usize) -> gpu_ops::Result<C>) -> gpu_ops::Result<Vec<C>> {
    widths.windows(2).map(|pair| new(pair[0], pair[1])).collect()
}

pub(super) fn gcn_cora(bench: &Bench) -> Result<Job> {
    let convs =
        |random: &_| layers(&[1433, 16, 7], |a, b| Ok(GcnConv { normalize: false, ..GcnConv::new(random, a, b)? }));
    classifier(bench, [2708, 13264, 1433, 7], 16, convs, |conv, graph, x| conv.forward(graph, x))?.replayed()
}

pub(super) fn sage_arxiv(bench: &Bench) -> Result<Job> {
    let convs = |random: &_| layers(&[128, 256, 256, 40], |a, b| SageConv::new(random, a, b));
    Ok(classifier(bench, ARXIV, 256, convs, |conv, graph, x| conv.forward(graph, x))?.job())
}

pub(super) fn gatv2_arxiv(bench: &Bench) -> Result<Job> {
    let conv = |random: &_, [a, b, heads]: [usize; 3]| {
        Ok(Gatv2Conv { add_self_loops: false, ..Gatv2Conv::new(random, a, b, heads)? })
    };
    let convs = |random: &_| ATTENTION.into_iter().map(|sizes| conv(random, sizes)).collect();
    Ok(classifier(bench, ARXIV, 256, convs, |conv, graph, x| conv.forward(graph, x, Mode::Train))?.job())
}

pub(super) fn transformer_conv_arxiv(bench: &Bench) -> Result<Job> {
    let convs =
        |random: &_| ATTENTION.into_iter().map(|[a, b, heads]| TransformerConv::new(random, a, b, heads)).collect();
    Ok(classifier(bench, ARXIV, 256, convs, |conv, graph, x| conv.forward(graph, x, None, Mode::Train))?.job())
}

pub(super) fn gated_arxiv(bench: &Bench) -> Result<Job> {
    let convs = |random: &_| layers(&[128, 128, 128, 40], |a, b| ResGatedGraphConv::new(random, a, b));
    Ok(classifier(bench, ARXIV, 128, convs, |conv, graph, x| conv.forward(graph, x))?.job())
}

/// ogbn-products' sizes. Each step samples 15, 10 and 5 neighbours from 1,024 seeds.
pub(super) fn sage_sampled(bench: &Bench) -> Result<Job> {
    let (nodes, edges, random) = (bench.scaled(2_449_029), bench.scaled(123_718_280), bench.generator()?);
    let skewed_ids = || {
        let ranks = map(&random.uniform::<f64>(&[edges])?, |u| (u * u * nodes as f64).cast::<i64>())?;
        random.randperm(nodes)?.index_select(0, &ranks)
    };
    let indptr = skewed_ids()?.bincount(nodes + 1)?.cumsum_exclusive(0)?;
    let graph = Graph::new(&indptr, &skewed_ids()?, None, nodes)?;
    let (x, labels, batch) = (bench.normal(&[nodes, 100])?, bench.indices(&[nodes], 47)?, bench.scaled_side(1024));
    let (convs, dropout) =
        (layers(&[100, 256, 256, 47], |a, b| SageConv::new(&random, a, b))?, Dropout::new(&random, 0.5));
    let training = Training::new(convs, &random, move |convs: &Vec<SageConv<Auto>>| {
        let seeds = dropout.random.randint(&[batch], 0..nodes as i64)?.unique()?.values;
        let sample = graph.sample_blocks(&seeds, &[15, 10, 5], &dropout.random)?;
        let mut h = x.index_select(0, &sample.nodes)?;
        for (layer, (conv, block)) in convs.iter().zip(&sample.blocks).enumerate() {
            h = if layer == 0 { h } else { dropout.forward(&h, Mode::Train)?.relu()? };
            h = conv.forward(block, (&h, &h.slice(0, ..block.rows())?))?;
        }
        h.cross_entropy(&labels.index_select(0, &seeds)?)
    });
    Ok(training?.job())
}
