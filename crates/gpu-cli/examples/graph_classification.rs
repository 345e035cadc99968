//! A graph isomorphism network (Xu and others, 2019) classifies the graphs of a TU data set, such as MUTAG's molecules.
//! Graph `g` is tested in fold `g % 10`, by a model that was trained on the other nine.
//!
//! `cargo run --release --example graph_classification -- FOLDER [SEED]`

use std::path::Path;

use anyhow::Context;
use gpu_auto::Auto;
use gpu_nn::{Activation, GinConv, Linear, Mlp, global_pool};
use gpu_ops::GraphBatch;
use gpu_ops::prelude::*;

const WIDTH: usize = 32;
const LAYERS: usize = 3;

struct Data<B> {
    batch: GraphBatch<B, f32>,
    x: Tensor<B, f32>,
    labels: Tensor<B, i64>,
}

/// The nodes' labels, one-hot, are their features. Without those, their attributes are, or else their degrees.
fn read<B: Backend>(device: &Device<B>, folder: &Path) -> anyhow::Result<Data<B>> {
    let set = gpu_io::read_tu(folder)?;
    let (graph, node_graphs) = (set.edges.to_csr(device)?, set.node_graphs.to_tensor::<_, i64>(device)?);
    let x = match (set.node_labels, set.node_attributes) {
        (Some(kinds), _) => {
            let kinds =
                kinds.to_tensor::<_, i64>(device)?.reshape(&[graph.rows() as isize, -1])?.select(1, 0)?.unique()?;
            kinds.inverse.one_hot(kinds.values.len())?.cast()?
        }
        (None, Some(numbers)) => {
            numbers.rounded_to(DType::F32)?.to_tensor(device)?.reshape(&[graph.rows() as isize, -1])?
        }
        (None, None) => graph.degrees()?.unsqueeze(1)?.cast()?,
    };
    let labels = set.graph_classes.context("the data set has no graph labels")?.to_tensor(device)?;
    Ok(Data { batch: GraphBatch::new(&graph, &node_graphs, set.graphs)?, x, labels })
}

model! {
    struct Gin<B: Backend> {
        convs: Vec<GinConv<B>>,
        head: Linear<B>,
    }
}

impl<B: Backend> Gin<B> {
    fn new(data: &Data<B>, random: &Generator<B>) -> Result<Self> {
        let (features, classes) = (data.x.size(1)?, data.labels.max(..)?.item()? as usize + 1);
        let mlp =
            |layer| Mlp::new(random, &[if layer == 0 { features } else { WIDTH }, WIDTH, WIDTH], Activation::Relu);
        let convs = (0..LAYERS).map(|layer| GinConv::new(&data.x.device(), mlp(layer)?)).collect::<Result<_>>()?;
        Ok(Self { convs, head: Linear::new(random, LAYERS * WIDTH, classes)? })
    }

    /// Each graph's logits, from the sums of each layer's features over its nodes.
    fn forward(&self, Data { batch, x, .. }: &Data<B>) -> Result<Tensor<B, f32>> {
        let (mut h, mut sums) = (x.clone(), Vec::new());
        for conv in &self.convs {
            h = conv.forward(batch.graph(), &h)?.relu()?;
            sums.push(global_pool(&h, batch.node_graphs(), batch.graphs(), Reduce::Sum)?);
        }
        self.head.forward(&Tensor::concat(&sums, 1)?)
    }
}

fn cross_validate<B: Backend>(data: &Data<B>, seed: u64, folds: i64, epochs: usize) -> Result<f64> {
    let device = data.x.device();
    let (random, mut right) = (Generator::new(&device, seed)?, 0);
    for fold in 0..folds {
        let is_tested = Tensor::<_, i64>::arange(&device, data.labels.len())?.remainder(folds)?.eq(fold)?;
        let known = data.labels.masked_fill(&is_tested, -1)?;
        let (model, options) = (Gin::new(data, &random)?, CrossEntropy::default().ignore_index(-1));
        let adam = Optimizer::adam(&model, 0.01, Adam::default())?;
        let (epoch, ()) = device
            .record(|| adam.step(&grad(&model, |model| model.forward(data)?.cross_entropy_with(&known, options))?))?;
        (1..epochs).try_for_each(|_| epoch.replay())?;
        right += model.forward(data)?.argmax(1)?.eq(&data.labels)?.logical_and(&is_tested)?.sum(..)?.item()?;
    }
    Ok(right as f64 / data.labels.len() as f64)
}

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().context("usage: graph_classification FOLDER [SEED]")?;
    let seed = arguments.next().map_or(Ok(0), |seed| seed.parse()).context("the seed must be a whole number")?;
    let data = read(&Device::<Auto>::open(0)?, folder.as_ref())?;
    println!("{} graphs, {} nodes, {} edges", data.batch.graphs(), data.x.size(0)?, data.batch.graph().entries());
    println!("accuracy {:.3}", cross_validate(&data, seed, 10, 150)?);
    Ok(())
}

#[test]
fn it_tells_triangles_from_paths() -> anyhow::Result<()> {
    let (folder, graphs) = (tempfile::tempdir()?, 0..12);
    let write = |part: &str, lines: String| std::fs::write(folder.path().join(format!("T_{part}.txt")), lines);
    let both_ways = |a, b| format!("{a}, {b}\n{b}, {a}\n");
    let edges =
        |graph: usize| (0..2 + graph % 2).map(move |at| both_ways(3 * graph + 1 + at, 3 * graph + 1 + (at + 1) % 3));
    write("A", graphs.clone().flat_map(edges).collect())?;
    write("graph_indicator", graphs.clone().map(|graph| format!("{}\n", graph + 1).repeat(3)).collect())?;
    write("graph_labels", graphs.map(|graph| ["-1\n", "1\n"][graph % 2]).collect())?;
    assert_eq!(cross_validate(&read(&Auto::open_backend("cpu", 0)?, folder.path())?, 0, 3, 60)?, 1.0);
    Ok(())
}
