//! One full-batch Adam step of a two-layer graph convolutional network, with dropout before each layer.

mod check;

use std::rc::Rc;

use anyhow::Result;
use gpu_auto::Auto;
use gpu_ops::prelude::*;

use self::check::Checker;
use crate::inputs::Graph;
use crate::{Bench, Job, Tensor};

workloads![gcn_epoch_small, gcn_epoch_large];

const DROPOUT: f64 = 0.5;
/// What dropout multiplies the elements by that it keeps.
const KEPT_SCALE: f64 = 1.0 / (1.0 - DROPOUT);
const LEARNING_RATE: f64 = 0.01;

/// Cora's sizes, replayed.
fn gcn_epoch_small(bench: &Bench) -> Result<Job> {
    let graph = bench.graph_of(bench.scaled_side(2708), bench.scaled_side(13264));
    let (model, checker) = Model::new(bench, graph, [1433, 16, 7])?;
    let (recording, step) = bench.device.record(|| model.step())?;
    let step = Rc::new(step);
    Ok(Job::stateful(move || recording.replay().map(|()| step.clone()), move |step| checker.check(step)))
}

fn gcn_epoch_large(bench: &Bench) -> Result<Job> {
    let (model, checker) = Model::new(bench, bench.graph(), [128, 128, 40])?;
    Ok(Job::stateful(move || model.step().map(Rc::new), move |step| checker.check(step)))
}

struct Model {
    adjacency: Csr<Auto, f32>,
    reversed: Csr<Auto, f32>,
    features: Tensor<f32>,
    labels: Tensor<i64>,
    /// The weights and the bias of the first layer, and then of the second.
    parameters: [Tensor<f32>; 4],
    generator: Generator<Auto>,
    optimizer: Optimizer<Auto, f32>,
}

/// What a step computed. `by_x` is the gradient of the loss by `x`.
struct Step {
    input: Tensor<f32>,
    projected: Tensor<f32>,
    active: Tensor<f32>,
    hidden: Tensor<f32>,
    messages: Tensor<f32>,
    logits: Tensor<f32>,
    loss: Tensor<f32>,
    by_logits: Tensor<f32>,
    by_messages: Tensor<f32>,
    /// By the first layer's result before its relu.
    by_sums: Tensor<f32>,
    by_projected: Tensor<f32>,
    gradients: [Tensor<f32>; 4],
}

impl Model {
    fn new(bench: &Bench, graph: Rc<Graph>, [inputs, width, classes]: [usize; 3]) -> Result<(Rc<Self>, Checker)> {
        let (nodes, values) = (graph.nodes(), bench.uniform(&[graph.indices.len()])?);
        let adjacency = graph.upload(&bench.device)?.with_values(&values)?;
        let glorot = |rows: usize, columns: usize| -> Result<Tensor<f32>> {
            let bound = (6.0 / (rows + columns) as f64).sqrt();
            Ok(bench.uniform(&[rows, columns])?.scale_offset(2.0 * bound, -bound)?)
        };
        let zeros = |count| Tensor::zeros(&bench.device, &[count]);
        let parameters = [glorot(inputs, width)?, zeros(width)?, glorot(width, classes)?, zeros(classes)?];
        let model = Rc::new(Self {
            reversed: adjacency.transpose()?,
            adjacency,
            features: bench.uniform(&[nodes, inputs])?,
            labels: bench.indices(&[nodes], classes)?,
            generator: bench.generator()?,
            optimizer: Optimizer::adam(&parameters.each_ref(), LEARNING_RATE, Adam::default())?,
            parameters,
        });
        Ok((model.clone(), Checker { model, graph, values: values.to_vec()? }))
    }

    fn step(&self) -> gpu_ops::Result<Step> {
        let Self { adjacency, reversed, generator, parameters: [w1, b1, w2, b2], .. } = self;
        let (input, _) = self.features.dropout(DROPOUT, generator)?;
        let projected = input.matmul(w1)?;
        let active = map((&adjacency.spmm(&projected)?, b1), |sum, bias| (sum + bias).relu())?;
        let (hidden, _) = active.dropout(DROPOUT, generator)?;
        let messages = hidden.matmul(w2)?;
        let logits = (&adjacency.spmm(&messages)? + b2)?;
        let (loss, by_logits) = value_and_grad(&logits, |logits| logits.cross_entropy(&self.labels))?;

        let by_messages = reversed.spmm(&by_logits)?;
        // An element passed both relu and dropout exactly if it is positive.
        let by_sums = by_messages
            .matmul_map(&w2.transpose(0, 1)?, &hidden, |grad, hidden| hidden.gt(0.0).select(grad * KEPT_SCALE, 0.0))?;
        let by_projected = reversed.spmm(&by_sums)?;
        let by_w1 = input.transpose(0, 1)?.matmul(&by_projected)?;
        let gradients = [by_w1, by_sums.sum(0)?, hidden.transpose(0, 1)?.matmul(&by_messages)?, by_logits.sum(0)?];
        self.optimizer.step(&gradients.each_ref())?;
        Ok(Step {
            input,
            projected,
            active,
            hidden,
            messages,
            logits,
            loss,
            by_logits,
            by_messages,
            by_sums,
            by_projected,
            gradients,
        })
    }
}
