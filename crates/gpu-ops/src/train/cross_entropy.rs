//! Cross entropy, which reads the logits once for the loss and once for its gradient.

use gpu_core::internal::{
    Any, AnyArray, CheckIndices, Grid, IndexChecker, Launch, Out, RawTensor, Saved, Tracked, map_one,
};
use gpu_core::{DType, Result, refuse, require};
use gpu_ir::{Value, for_range, group_id, local_id, when, workgroup_size};

use crate::collective::{State, StateVar, Team, tree};
use crate::lines::{Lines, Tile};
use crate::reduce::{SoftmaxOutput, softmax};

/// What an invocation takes of a row in a step.
const ELEMENTS: u32 = 16;
/// Up to this many logits, one workgroup takes less time than a second launch.
const FEW_LOGITS: usize = 1 << 12;
const GROUPS_PER_UNIT: usize = 32;

/// The options of [`cross_entropy_with`](super::Losses::cross_entropy_with). By default no label is ignored or smoothed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct CrossEntropy {
    ignore_index: Option<i64>,
    label_smoothing: f64,
}

/// All that the backward pass keeps besides the inputs.
struct Summary {
    /// For each row: its maximum, the reciprocal of its sum of exponentials, and the probability of a wrong class.
    rows: Vec<RawTensor>,
    /// The number of rows that are not ignored.
    count: RawTensor,
}

impl CrossEntropy {
    /// Leaves out the rows with this label, which need not be a class. PyTorch ignores -100.
    pub fn ignore_index(self, label: i64) -> Self {
        Self { ignore_index: Some(label), ..self }
    }

    /// Takes this share, from 0 to 1, of each label's weight, and spreads it evenly over all classes.
    pub fn label_smoothing(self, label_smoothing: f64) -> Self {
        Self { label_smoothing, ..self }
    }

    pub(super) fn run(self, logits: &RawTensor, labels: &RawTensor) -> Result<RawTensor> {
        let [rows, classes] = **logits.shape() else {
            refuse!("`logits` has shape {:?}, and must be [rows, classes]", logits.shape())
        };
        let (shape, smoothing) = (labels.shape(), self.label_smoothing);
        require!(**shape == [rows], "`labels` has shape {shape:?}, and must be [{rows}]: one a row");
        require!((0.0..=1.0).contains(&smoothing), "`label_smoothing` is {smoothing}, and must be from 0 to 1");
        labels.require_on(logits.runtime())?;
        let tracked = Tracked::new("cross_entropy", &[logits]);
        if rows == 0 {
            let loss = RawTensor::full(logits.runtime(), logits.dtype(), &[], number(logits, f64::NAN))?;
            return Ok(tracked.one(loss, |back| back.zeros()));
        }
        require!(classes > 0, "`logits` has shape {:?}, and must have at least one class", logits.shape());
        let (loss, summary) = self.forward(&logits.detach(), labels)?;
        let saved = [logits, labels].map(Saved::new);
        Ok(tracked.one(loss, move |back| {
            let gradient = if back.is_tracked() { Self::tracked_backward } else { Self::backward };
            Ok(vec![Some(gradient(self, saved[0].get()?, saved[1].get()?, &summary, back.grad())?)])
        }))
    }

    fn labels<'a>(self, logits: &RawTensor, labels: &'a RawTensor) -> LabelArguments<'a> {
        let (smoothing, classes) = (self.label_smoothing, logits.shape()[1] as f64);
        let smoothing = (smoothing > 0.0).then(|| (number(logits, smoothing), number(logits, 1.0 / classes)));
        (labels, labels.strides()[0], self.ignore_index, smoothing)
    }

    fn forward(self, logits: &RawTensor, labels: &RawTensor) -> Result<(RawTensor, Summary)> {
        let (runtime, rows, dtype) = (logits.runtime(), logits.shape()[0], logits.dtype().accumulator());
        let (target, is_small) = (runtime.target(), logits.len() <= FEW_LOGITS);
        // Joining the rows' and the workgroup's sums can take 48 bytes of workgroup memory for each invocation.
        let largest = 1 << target.max_workgroup_size.min(target.workgroup_memory / 48).ilog2();
        // The largest workgroup leaves too few registers for f64.
        let largest = if dtype == DType::F64 { largest.min(512) } else { largest };
        let lines =
            Lines::one_by_one(&[logits], &[1], if is_small { largest } else { runtime.workgroup_size() }, ELEMENTS);
        let grid = lines.grid_of(if is_small { 1 } else { runtime.info().compute_units as usize * GROUPS_PER_UNIT });

        let new = |shape: &[usize]| logits.new_uninitialized(dtype, shape);
        let summary = Summary { rows: (0..3).map(|_| new(&[rows])).collect::<Result<_>>()?, count: new(&[])? };
        let loss = logits.new_uninitialized(logits.dtype(), &[])?;
        let parts = (grid.groups > 1).then(|| new(&[grid.groups, 2])).transpose()?;
        let finish = (Out(&loss), Out(&summary.count), number(logits, rows as f64));
        let inputs =
            (logits, (logits.strides()[0], logits.strides()[1]), logits.shape()[1], self.labels(logits, labels));
        let outputs = (summary.rows.iter().map(Out).collect::<Vec<_>>(), parts.as_ref().map(Out), finish);
        let arguments = (&lines, inputs, CheckIndices("cross_entropy"), outputs);
        let launch = Launch::new(runtime, "cross_entropy", grid, arguments, |arguments| {
            let (tile, (logits, strides, classes, labels), checker, (summary, parts, finish)) = arguments;
            let kernel = Forward { logits, strides, classes, labels: Labels::new(labels), checker, summary };
            let (zero, share) = (Any::number(logits.ty(), 0), finish.2.reciprocal());
            let so_far = StateVar::new((zero, zero));
            tile.for_each_turn(|tile| {
                let (counts, loss) = kernel.row(tile);
                so_far.set(add(so_far.get(), (loss * share, zero.like(1)).only_where(counts, &(zero, zero))));
            });
            let totals = Team::workgroup().reduce(so_far.get(), add);
            when(local_id().eq(0), || match parts {
                Some(parts) => parts.store_many(group_id() * 2, &[totals.0, totals.1]),
                None => write_mean(totals, finish),
            });
        });
        // SAFETY: a tile stays within the logits, and a checked label within its row. The labels and the summary have an
        // element for each row, and `parts` an aligned pair for each workgroup.
        unsafe { launch.run_unchecked()? };
        if let Some(parts) = &parts {
            let one_group = Grid { groups: 1, size: runtime.workgroup_size() };
            Launch::new(runtime, "mean_loss", one_group, (parts, parts.len(), finish), |(parts, length, finish)| {
                let so_far = StateVar::new((finish.2.like(0), finish.2.like(0)));
                for_range(local_id().cast::<usize>() * 2, length, workgroup_size() * 2, |part| {
                    so_far.set(add(so_far.get(), (parts.load(part), parts.load(part + 1))));
                });
                let totals = Team::workgroup().reduce(so_far.get(), add);
                when(local_id().eq(0), || write_mean(totals, finish));
            })
            .run()?;
        }
        Ok((loss, summary))
    }

    fn backward(
        self,
        logits: &RawTensor,
        labels: &RawTensor,
        summary: &Summary,
        grad: &RawTensor,
    ) -> Result<RawTensor> {
        let (runtime, out) = (logits.runtime(), logits.new_uninitialized(logits.dtype(), logits.shape())?);
        let lines = Lines::one_by_one(&[logits, &out], &[1], runtime.workgroup_size(), ELEMENTS).cut_every(1);
        let arguments = (&lines, logits, self.labels(logits, labels), &summary.rows, &summary.count, grad, Out(&out));
        let launch = Launch::new(runtime, "cross_entropy_backward", lines.grid(), arguments, |arguments| {
            let (tile, logits, labels, summary, count, grad, out) = arguments;
            let (labels, step) = (Labels::new(labels), tile.step(tile.chunk));
            let ((counts, label), factor) = (labels.load(tile.first_line), grad.load(0) / count.load(0));
            let [maximum, share, wrong] = std::array::from_fn(|part| summary[part].load(tile.first_line));
            let gradient = |(&logit, class): (&Any, Value<usize>)| {
                let is_label = class.eq(label.cast::<usize>());
                let slope = is_label.select(-wrong, (logit - maximum).exp() * share);
                let smoothed =
                    |(smoothing, share): (Any, Any)| smoothing.fma(is_label.select(1 - share, -share), slope);
                counts.select(labels.smoothing.map_or(slope, smoothed) * factor, 0)
            };
            tile.store(
                1,
                out,
                &step,
                &[tile.load(0, logits, &step)[0].iter().zip(step.positions()).map(gradient).collect()],
            );
        });
        // SAFETY: a tile stays within the operands of its lines. The labels and the summary have an element for each row.
        unsafe { launch.run_unchecked()? };
        Ok(out)
    }

    fn tracked_backward(
        self,
        logits: &RawTensor,
        labels: &RawTensor,
        summary: &Summary,
        grad: &RawTensor,
    ) -> Result<RawTensor> {
        let (dtype, classes, labels) = (logits.dtype().accumulator(), logits.shape()[1], labels.unsqueeze(1)?);
        // An ignored row may hold anything, and must not bring NaN into the gradients.
        let counts = |label: Any| is_counted(label, self.ignore_index.map(Value::from));
        let logits = map_one(&[logits, &labels], dtype, |values| counts(values[1]).select(values[0], 0))?;
        let probabilities = softmax(&logits, 1, SoftmaxOutput::Probability)?;
        let all_classes = RawTensor::arange(logits.runtime(), DType::I64, classes)?;
        map_one(&[&probabilities, &labels, &all_classes, grad, &summary.count], dtype, |values| {
            let [probability, label, class, grad, count] = std::array::from_fn(|input| values[input]);
            let (smoothing, even) = (self.label_smoothing, self.label_smoothing / classes as f64);
            let target = class.eq(label.cast_to(class.ty())).select(count.like(1.0 - smoothing + even), even);
            counts(label).select((probability - target) * (grad / count.max(1)), 0)
        })
    }
}

fn number(logits: &RawTensor, value: f64) -> Any {
    Any::number(logits.dtype().register(), value)
}

fn add(a: (Any, Any), b: (Any, Any)) -> (Any, Any) {
    (a.0 + b.0, a.1 + b.1)
}

/// The sum is of each loss over the number of all rows, so that it cannot overflow.
fn write_mean((sum, counted): (Any, Any), (loss, count, rows): (AnyArray, AnyArray, Any)) {
    loss.store(0, counted.eq(rows).select(sum, sum * (rows / counted)));
    count.store(0, counted);
}

type LabelArguments<'a> = (&'a RawTensor, usize, Option<i64>, Option<(Any, Any)>);

/// [`LabelArguments`] inside a kernel.
struct Labels {
    array: AnyArray,
    stride: Value<usize>,
    ignored: Option<Value<i64>>,
    /// With the reciprocal of the number of classes.
    smoothing: Option<(Any, Any)>,
}

fn is_counted(label: Any, ignored: Option<Value<i64>>) -> Value<bool> {
    ignored.map_or(true.into(), |ignored| label.cast::<i64>().ne(ignored))
}

impl Labels {
    fn new((array, stride, ignored, smoothing): <LabelArguments<'_> as gpu_core::internal::Argument>::Traced) -> Self {
        Self { array, stride, ignored, smoothing }
    }

    /// Whether a row counts, and its label or else 0.
    fn load(&self, row: Value<usize>) -> (Value<bool>, Any) {
        let label = self.array.load(row * self.stride);
        let counts = is_counted(label, self.ignored);
        (counts, counts.select(label, 0))
    }
}

struct Forward {
    logits: AnyArray,
    strides: (Value<usize>, Value<usize>),
    classes: Value<usize>,
    labels: Labels,
    checker: IndexChecker,
    summary: Vec<AnyArray>,
}

impl Forward {
    /// Writes the summary of a team's row. Gives whether this invocation is the one to count it, and its loss.
    fn row(&self, tile: &Tile) -> (Value<bool>, Any) {
        let (counts, label) = self.labels.load(tile.first_line);
        let label = self.checker.check(label, self.classes).1;
        let own = self.logits.load(tile.first_line * self.strides.0 + label * self.strides.1);
        let (zero, nothing) = (own.like(0), own.like(f64::NEG_INFINITY));
        // The maximum; the sum of `exp(logit - maximum)` over the other classes, which keeps a small loss accurate;
        // and for smoothing, half the mean of `logit - own`.
        let merge = |a: Vec<Any>, b: Vec<Any>| {
            let maximum = a[0].max(b[0]);
            let rescaled = |state: &[Any]| state[1] * (state[0] - finite_or_zero(maximum)).exp();
            [maximum, rescaled(&a) + rescaled(&b)].into_iter().chain(a.get(2).map(|&lead| lead + b[2])).collect()
        };
        let so_far =
            StateVar::new([nothing, zero].into_iter().chain(self.labels.smoothing.map(|_| zero)).collect::<Vec<_>>());
        tile.for_each_step(|step| {
            let (logits, sum) =
                (tile.load(0, self.logits, &step).remove(0), |terms: &[Any]| tree(terms, &|a, b| a + b));
            let (before, padded) = (so_far.get(), step.padded(&logits, nothing));
            let maximum = tree(&padded, &Any::max).max(before[0]);
            let shift = finite_or_zero(maximum);
            let power = |(&logit, class): (&Any, Value<usize>)| class.eq(label).select(zero, (logit - shift).exp());
            let others = sum(&padded.iter().zip(step.positions()).map(power).collect::<Vec<_>>());
            let lead = self.labels.smoothing.map(|(_, share)| {
                let origin = finite_or_zero(own) * -0.5;
                let leads: Vec<_> = logits.iter().map(|logit| logit.fma(0.5, origin) * share).collect();
                before[2] + sum(&step.padded(&leads, zero))
            });
            so_far.set([maximum, before[1].fma((before[0] - shift).exp(), others)].into_iter().chain(lead).collect());
        });
        let state = tile.team().reduce(so_far.get(), merge);

        // A row without a finite maximum has no softmax.
        let (maximum, others) = (state[0], state[1]);
        let score = maximum.is_finite().select(own - maximum, f64::NAN);
        let share = (score.exp() + others).reciprocal();
        tile.once_per_team(|| {
            let parts = self.summary.iter().zip([maximum, share, others * share]);
            parts.for_each(|(part, value)| part.store(tile.first_line, value));
        });
        let loss = score.eq(0).select(others, others - 1 + score.exp()).log1p() - score;
        let loss = self.labels.smoothing.map_or(loss, |(smoothing, _)| state[2].fma(smoothing * -2, loss));
        (counts & tile.has_lines & tile.team().rank().eq(0), loss)
    }
}

fn finite_or_zero(x: Any) -> Any {
    x.is_finite().select(x, 0)
}
