//! GraphSAGE (Hamilton and others, 2017) finds the communities of a graph, from mini-batches of sampled neighbours.
//!
//! `cargo run --release --example graphsage`

use gpu_auto::Auto;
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

/// Some of the edges into the targets, and the nodes that a layer reads for them: the targets, then the senders.
fn sample<B: Backend>(graph: &Graph<B>, targets: &Ids<B>, random: &Generator<B>) -> Result<(Graph<B>, Ids<B>)> {
    let (edges, _) = graph.sample_neighbors(targets, FANOUT, random)?;
    let (edges, senders) = edges.compact_columns()?;
    Ok((edges, Tensor::concat(&[targets, &senders], 0)?))
}

/// Each target's own features, beside the mean of its senders'.
fn aggregate<B: Backend>(edges: &Graph<B>, x: &Floats<B>) -> Result<Floats<B>> {
    let (own, senders) = (x.slice(0, ..edges.rows())?, x.slice(0, edges.rows()..)?);
    Tensor::concat(&[own, edges.spmm_reduce(&senders, Reduce::Mean)?], 1)
}

fn aggregate_backward<B: Backend>(edges: &Graph<B>, x: &Floats<B>, grad: &Floats<B>) -> Result<Floats<B>> {
    let (by_own, by_mean) = (grad.slice(1, ..x.shape()[1])?, grad.slice(1, x.shape()[1]..)?);
    Tensor::concat(&[by_own, edges.spmm_backward(&x.slice(0, edges.rows()..)?, &by_mean, Reduce::Mean)?], 0)
}

/// Trains on one half of the nodes, and gives the accuracy on the other.
fn train<B: Backend>(device: &Device<B>, nodes: usize, epochs: usize) -> Result<f32> {
    let ((graph, features, labels), random) = (communities(device, nodes)?, Generator::new(device, 1)?);
    let weights = |rows: usize, cols: usize| random.normal::<f32>(&[rows, cols])? / (rows as f32).sqrt();
    let (w1, w2) = (weights(2 * CLASSES, HIDDEN)?, weights(2 * HIDDEN, CLASSES)?);
    let adam = Optimizer::adam(&[&w1, &w2], 0.05, Adam::default())?;

    // The logits of a batch, and a way from their gradient to those of the weights.
    let forward = |batch: &Ids<B>| -> Result<_> {
        let (near, one_hop) = sample(&graph, batch, &random)?;
        let (far, two_hops) = sample(&graph, &one_hop, &random)?;
        let first = aggregate(&far, &features.index_select(0, &two_hops)?)?;
        let hidden = first.matmul(&w1)?.relu()?;
        let second = aggregate(&near, &hidden)?;
        let (logits, back) = (second.matmul(&w2)?, w2.t()?);
        Ok((logits, move |by_logits: Floats<B>| -> Result<_> {
            let by_sums = aggregate_backward(&near, &hidden, &by_logits.matmul(&back)?)?.relu_backward(&hidden)?;
            Ok([first.t()?.matmul(&by_sums)?, second.t()?.matmul(&by_logits)?])
        }))
    };

    let known = nodes / 2;
    for epoch in 0..epochs {
        let (order, mut losses) = (random.randperm(known)?, Vec::new());
        for start in (0..known).step_by(BATCH) {
            let batch = order.slice(0, start..known.min(start + BATCH))?;
            let (logits, backward) = forward(&batch)?;
            let (loss, by_logits) = value_and_grad(&logits, |x| x.cross_entropy(&labels.index_select(0, &batch)?))?;
            adam.step(&backward(by_logits)?)?;
            losses.push(loss);
        }
        println!("epoch {epoch}: loss {:.4}", Tensor::stack(&losses, 0)?.mean(..)?.item()?);
    }
    let (logits, _) = forward(&Tensor::arange(device, nodes)?.slice(0, known..)?)?;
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
