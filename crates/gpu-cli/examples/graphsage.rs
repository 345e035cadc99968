//! GraphSAGE (Hamilton and others, 2017) finds the communities of a graph, from mini-batches of sampled neighbours.
//!
//! `cargo run --release --example graphsage`

use gpu_auto::Auto;
use gpu_nn::SageConv;
use gpu_ops::prelude::*;

const CLASSES: usize = 4;
const HIDDEN: usize = 16;
const DEGREE: usize = 20;
const FANOUT: usize = 8;
const BATCH: usize = 100;

type Floats<B> = Tensor<B, f32>;
type Ids<B> = Tensor<B, i64>;
type Graph<B> = Csr<B, f32>;

/// A graph whose edges mostly stay within a class, each node's features, and its class. The features are so noisy that
/// a node's own give its class about half of the time.
fn communities<B: Backend>(device: &Device<B>, nodes: usize) -> Result<(Graph<B>, Floats<B>, Ids<B>)> {
    let (generator, ids, classes) = (Generator::new(device, 0)?, Tensor::arange(device, nodes)?, CLASSES as i64);
    let labels = ids.remainder(classes)?;
    let dst = ids.expand(&[DEGREE, nodes])?.flatten()?;
    let (any, coins) = (generator.randint(dst.shape(), 0..nodes as i64)?, generator.uniform::<f32>(dst.shape())?);
    let src =
        map((&dst, &any, &coins), |dst, any, coin| coin.lt(0.8).select(any - any % classes + dst % classes, any))?;
    let features = (Tensor::eye(device, CLASSES)?.index_select(0, &labels)? + generator.normal(&[nodes, CLASSES])?)?;
    Ok((Csr::from_edges(&src, &dst, nodes)?, features, labels))
}

model! {
    struct Sage<B: Backend> {
        first: SageConv<B>,
        second: SageConv<B>,
    }
}

impl<B: Backend> Sage<B> {
    /// The logits of some nodes, from a sample of their neighbours and of those nodes' neighbours.
    fn forward(
        &self,
        graph: &Graph<B>,
        features: &Floats<B>,
        seeds: &Ids<B>,
        random: &Generator<B>,
    ) -> Result<Floats<B>> {
        let sample = graph.sample_blocks(seeds, &[FANOUT, FANOUT], random)?;
        // A block's receivers are the first of its senders.
        let layer = |conv: &SageConv<B>, block: &Graph<B>, h: Floats<B>| {
            conv.forward(block, (&h, &h.slice(0, ..block.rows())?))
        };
        let hidden = layer(&self.first, &sample.blocks[0], features.index_select(0, &sample.nodes)?)?.relu()?;
        layer(&self.second, &sample.blocks[1], hidden)
    }
}

/// Trains on one half of the nodes, and gives the accuracy on the other.
fn train<B: Backend>(device: &Device<B>, nodes: usize, epochs: usize) -> Result<f32> {
    let ((graph, features, labels), random) = (communities(device, nodes)?, Generator::new(device, 1)?);
    let model =
        Sage { first: SageConv::new(&random, CLASSES, HIDDEN)?, second: SageConv::new(&random, HIDDEN, CLASSES)? };
    let adam = Optimizer::adam(&model, 0.05, Adam::default())?;

    let known = nodes / 2;
    for epoch in 0..epochs {
        let mut losses = Vec::new();
        for batch in random.randperm(known)?.split(BATCH, 0)? {
            let classes = labels.index_select(0, &batch)?;
            let (loss, grads) = value_and_grad(&model, |model| {
                model.forward(&graph, &features, &batch, &random)?.cross_entropy(&classes)
            })?;
            adam.step(&grads)?;
            losses.push(loss);
        }
        println!("epoch {epoch}: loss {:.4}", Tensor::stack(&losses, 0)?.mean(..)?.item()?);
    }
    let logits = model.forward(&graph, &features, &Tensor::arange(device, nodes)?.slice(0, known..)?, &random)?;
    logits.argmax(1)?.eq(labels.slice(0, known..)?)?.cast::<f32>()?.mean(..)?.item()
}

fn main() -> Result<()> {
    println!("test accuracy {:.3}", train(&Device::<Auto>::open(0)?, 10_000, 3)?);
    Ok(())
}

#[test]
fn neighbours_reveal_the_class() -> Result<()> {
    let accuracy = train(&Auto::open_backend("cpu", 0)?, 800, 4)?;
    assert!(accuracy > 0.9, "the accuracy is {accuracy}");
    Ok(())
}
