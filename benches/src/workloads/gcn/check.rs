//! Holds each tensor of a step against f64 on the host, from the tensors that came before it. That follows the masks
//! that were drawn, and lets samples do: rows for what works row by row, and whole columns for the rest.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use super::{DROPOUT, KEPT_SCALE, LEARNING_RATE, Model, Step};
use crate::Tensor;
use crate::check::{expect_close, expect_within, read, row, samples, tolerance};
use crate::inputs::Graph;

const SAMPLED_ROWS: usize = 24;
const SAMPLED_COLUMNS: usize = 3;

pub(super) struct Checker {
    pub model: Rc<Model>,
    pub graph: Rc<Graph>,
    /// Of the graph's entries.
    pub values: Vec<f32>,
}

enum Direction {
    Forward,
    Reversed,
}

/// The parameters and the optimizer's state, between steps.
struct Snapshot {
    parameters: Vec<Vec<f64>>,
    state: HashMap<String, Vec<f64>>,
    draws: i64,
}

impl Checker {
    pub fn check(&self, take_step: &dyn Fn() -> gpu_ops::Result<Rc<Step>>) -> Result<()> {
        let before = self.snapshot()?;
        let step = take_step()?;
        let after = self.snapshot()?;
        ensure!(after.draws == before.draws + 2, "the step did not draw two new masks");
        self.check_forward(&step, &before)?;
        self.check_loss(&step).context("the loss")?;
        self.check_backward(&step, &before)?;
        check_adam(&step, &before, &after).context("the update")
    }

    fn snapshot(&self) -> Result<Snapshot> {
        let Model { parameters, optimizer, generator, .. } = &*self.model;
        let on_host = |(name, tensor): (String, gpu_ops::AnyTensor<_>)| -> Result<_> {
            Ok((name, read(&tensor.cast::<f32>()?)?))
        };
        Ok(Snapshot {
            parameters: parameters.iter().map(read).collect::<Result<_>>()?,
            state: optimizer.state().into_iter().map(on_host).collect::<Result<_>>()?,
            draws: generator.state().to_vec()?[1],
        })
    }

    fn check_forward(&self, step: &Step, before: &Snapshot) -> Result<()> {
        let [w1, b1, w2, b2] = std::array::from_fn(|position| &before.parameters[position]);
        let activate = |sum: f64, column: usize| (sum + b1[column]).max(0.0);
        expect_dropout(&step.input, &self.model.features).context("the input")?;
        expect_rows(&step.projected, |at| Ok(times(&row(&step.input, at)?, w1))).context("the projection")?;
        self.expect_gathered(&step.active, Direction::Forward, &step.projected, activate).context("the first layer")?;
        expect_dropout(&step.hidden, &step.active).context("the hidden features")?;
        expect_rows(&step.messages, |at| Ok(times(&row(&step.hidden, at)?, w2))).context("the messages")?;
        self.expect_gathered(&step.logits, Direction::Forward, &step.messages, |sum, column| sum + b2[column])
            .context("the logits")
    }

    fn check_loss(&self, step: &Step) -> Result<()> {
        let (logits, labels, classes) = (read(&step.logits)?, self.model.labels.to_vec()?, step.logits.shape()[1]);
        let log_softmax = |at: usize| {
            let logits = &logits[at * classes..][..classes];
            let maximum = logits.iter().copied().fold(f64::MIN, f64::max);
            let log_sum = logits.iter().map(|logit| (logit - maximum).exp()).sum::<f64>().ln();
            move |class: usize| logits[class] - maximum - log_sum
        };
        let (nodes, label) = (labels.len(), |at: usize| labels[at] as usize);
        expect_close(&step.loss, &[-(0..nodes).map(|at| log_softmax(at)(label(at))).sum::<f64>() / nodes as f64])?;
        expect_rows(&step.by_logits, |at| {
            let score = log_softmax(at);
            Ok((0..classes).map(|class| (score(class).exp() - f64::from(class == label(at))) / nodes as f64).collect())
        })
    }

    fn check_backward(&self, step: &Step, before: &Snapshot) -> Result<()> {
        let ([by_w1, by_b1, by_w2, by_b2], w2) = (&step.gradients, &before.parameters[2]);
        self.expect_gathered(&step.by_messages, Direction::Reversed, &step.by_logits, |sum, _| sum)
            .context("the gradient by the messages")?;
        let by_sums = |at| {
            let (grad, hidden) = (row(&step.by_messages, at)?, row(&step.hidden, at)?);
            let by_sum = |(weights, hidden)| if hidden > 0.0 { dot(&grad, weights) * KEPT_SCALE } else { 0.0 };
            Ok(w2.chunks(grad.len()).zip(hidden).map(by_sum).collect())
        };
        expect_rows(&step.by_sums, by_sums).context("the gradient by the first layer")?;
        self.expect_gathered(&step.by_projected, Direction::Reversed, &step.by_sums, |sum, _| sum)
            .and_then(|()| expect_column_products(by_w1, &step.input, &step.by_projected))
            .context("the gradient by the first weights")?;
        expect_column_products(by_w2, &step.hidden, &step.by_messages).context("the gradient by the second weights")?;
        expect_column_sums(by_b1, &step.by_sums).context("the gradient by the first bias")?;
        expect_column_sums(by_b2, &step.by_logits).context("the gradient by the second bias")
    }

    /// `got` is the graph's product with `x`, after `finish` of each sum and its column.
    fn expect_gathered(
        &self,
        got: &Tensor<f32>,
        direction: Direction,
        x: &Tensor<f32>,
        finish: impl Fn(f64, usize) -> f64,
    ) -> Result<()> {
        let (mut all_got, mut want) = (Vec::new(), Vec::new());
        for (at, column) in sampled_columns(x)? {
            let mut sums = vec![0.0; column.len()];
            for ((to, from), &value) in self.graph.entries().zip(&self.values) {
                let (to, from) = if matches!(direction, Direction::Forward) { (to, from) } else { (from, to) };
                sums[to] += f64::from(value) * column[from];
            }
            want.extend(sums.into_iter().map(|sum| finish(sum, at)));
            all_got.extend(read(&got.select(1, at)?)?);
        }
        expect_within(&all_got, &want, tolerance::<f32>())
    }
}

fn check_adam(step: &Step, before: &Snapshot, after: &Snapshot) -> Result<()> {
    const BETAS: [f64; 2] = [0.9, 0.999];
    let steps = before.state["step"][0] + 1.0;
    ensure!(after.state["step"] == [steps], "step {steps} was not counted");
    for (position, gradient) in step.gradients.iter().enumerate() {
        let gradient = read(gradient)?;
        let unbiased_average = |name: &str, beta: f64, power: i32| -> Result<Vec<f64>> {
            let name = format!("{name}.{position}");
            let pairs = before.state[&name].iter().zip(&gradient);
            let want: Vec<_> = pairs.map(|(old, new)| beta * old + (1.0 - beta) * new.powi(power)).collect();
            expect_within(&after.state[&name], &want, tolerance::<f32>()).context(name)?;
            Ok(want.iter().map(|average| average / (1.0 - beta.powf(steps))).collect())
        };
        let (means, squares) =
            (unbiased_average("exp_avg", BETAS[0], 1)?, unbiased_average("exp_avg_sq", BETAS[1], 2)?);
        let changes = means.iter().zip(squares).map(|(mean, square)| LEARNING_RATE * mean / (square.sqrt() + 1e-8));
        let want: Vec<_> = before.parameters[position].iter().zip(changes).map(|(old, change)| old - change).collect();
        expect_within(&after.parameters[position], &want, tolerance::<f32>())?;
    }
    Ok(())
}

/// Each element is dropped or scaled, and about the right share is dropped.
fn expect_dropout(got: &Tensor<f32>, x: &Tensor<f32>) -> Result<()> {
    let (mut dropped, mut count) = (0.0, 0.0);
    for (at, column) in sampled_columns(x)? {
        for (got, x) in read(&got.select(1, at)?)?.into_iter().zip(column) {
            ensure!(got == 0.0 || got == x * KEPT_SCALE, "{x} became {got}");
            count += f64::from(x != 0.0);
            dropped += f64::from(x != 0.0 && got == 0.0);
        }
    }
    let deviation = (count * DROPOUT * (1.0 - DROPOUT)).sqrt();
    ensure!((dropped - count * DROPOUT).abs() <= 6.0 * deviation, "{dropped} of {count} elements were dropped");
    Ok(())
}

fn expect_rows(got: &Tensor<f32>, want: impl Fn(usize) -> Result<Vec<f64>>) -> Result<()> {
    let rows = samples(got.shape()[0], SAMPLED_ROWS);
    let got: Vec<_> = rows.iter().map(|&at| row(got, at)).collect::<Result<_>>()?;
    let want: Vec<_> = rows.into_iter().map(want).collect::<Result<_>>()?;
    expect_within(&got.concat(), &want.concat(), tolerance::<f32>())
}

/// `got` is `aᵀ × b`.
fn expect_column_products(got: &Tensor<f32>, a: &Tensor<f32>, b: &Tensor<f32>) -> Result<()> {
    let (all, width, a, b) = (read(got)?, got.shape()[1], sampled_columns(a)?, sampled_columns(b)?);
    let pairs = a.iter().flat_map(|a| b.iter().map(move |b| (a, b)));
    let (got, want): (Vec<_>, Vec<_>) = pairs.map(|(a, b)| (all[a.0 * width + b.0], dot(&a.1, &b.1))).unzip();
    expect_within(&got, &want, tolerance::<f32>())
}

fn expect_column_sums(got: &Tensor<f32>, x: &Tensor<f32>) -> Result<()> {
    let (all, columns) = (read(got)?, sampled_columns(x)?);
    let (got, want): (Vec<_>, Vec<_>) =
        columns.iter().map(|(at, column)| (all[*at], column.iter().sum::<f64>())).unzip();
    expect_within(&got, &want, tolerance::<f32>())
}

fn sampled_columns(x: &Tensor<f32>) -> Result<Vec<(usize, Vec<f64>)>> {
    samples(x.shape()[1], SAMPLED_COLUMNS).into_iter().map(|at| Ok((at, read(&x.select(1, at)?)?))).collect()
}

/// A row times a row-major matrix.
fn times(row: &[f64], matrix: &[f64]) -> Vec<f64> {
    let width = matrix.len() / row.len();
    (0..width).map(|column| row.iter().zip(matrix[column..].iter().step_by(width)).map(|(a, b)| a * b).sum()).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
