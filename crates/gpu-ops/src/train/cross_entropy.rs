//! Cross entropy and its gradient.

use gpu_core::internal::{Any, CheckIndices, Grid, Launch, Out, RawTensor, map_one, op};
use gpu_core::{Backend, Float, Index, Result, Tensor, refuse, require};
use gpu_ir::{exit_if, global_id, when};

use crate::reduce::{Pass, Reads, Reducer, Source};
use crate::registry::Op;
use crate::sealed::Sealed;
use crate::types::{FLOATS, INDICES};

/// Losses, each with its gradient.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let logits = Tensor::new(&device, &[[3.0f32, 3.0]])?;
/// let (loss, grad) = logits.cross_entropy(&Tensor::new(&device, &[1])?)?;
/// assert!((loss.item()? - 2f32.ln()).abs() < 1e-6);
/// assert_eq!(grad.to_vec()?, [0.5, -0.5]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Losses<B: Backend, T: Float>: Sealed + Sized {
    /// The mean of `-log_softmax(self)[row, labels[row]]` over the rows of these `[rows, classes]` logits, and its
    /// gradient by them. A label that is not a class is an error at the next read or wait. [Example](Self#example)
    fn cross_entropy<I: Index>(&self, labels: &Tensor<B, I>) -> Result<(Self, Self)>;
}

impl<B: Backend, T: Float> Losses<B, T> for Tensor<B, T> {
    fn cross_entropy<I: Index>(&self, labels: &Tensor<B, I>) -> Result<(Self, Self)> {
        Ok(op("cross_entropy", || cross_entropy(self.raw(), labels.raw()))?.map(Self::from_raw).into())
    }
}

pub(crate) const OPS: &[Op] = &[Op::new(
    "cross_entropy(logits, labels) -> loss, grad",
    FLOATS,
    "The mean cross entropy over rows, and its gradient by the logits.",
    |call| Ok(cross_entropy(call.input("logits")?, call.input_of("labels", INDICES)?)?.into()),
)];

fn cross_entropy(logits: &RawTensor, labels: &RawTensor) -> Result<[RawTensor; 2]> {
    let (runtime, dtype) = (logits.runtime(), logits.dtype());
    let [rows, classes] = **logits.shape() else {
        refuse!("`logits` has shape {:?}, and must be [rows, classes]", logits.shape())
    };
    require!(**labels.shape() == [rows], "`labels` has shape {:?}, and must be [{rows}]: one a row", labels.shape());
    labels.require_on(runtime)?;
    if rows == 0 {
        return Ok([RawTensor::full(runtime, dtype, &[], Any::number(dtype.register(), f64::NAN))?, logits.copy()?]);
    }
    require!(classes > 0, "`logits` has shape {:?}, and must have at least one class", logits.shape());

    let pass = Pass { reducer: Reducer::LogSumExp, inputs: &[logits], reads: Reads::Elements(None), dtype };
    let state = pass.run_to_end(&[1], None)?;
    let (maxima, sums, share) = (&state[0], &state[1], Any::number(dtype.register(), 1.0 / rows as f64));
    let grad = map_one(&[logits, maxima, sums], dtype, |v| shifted(v[0], v[1]).exp() / v[2] * share)?;

    // Each row's label gives the row's loss, and corrects one element of the gradient.
    let losses = logits.new_uninitialized(dtype.accumulator(), &[rows])?;
    let inputs = (logits, (logits.strides()[0], logits.strides()[1]), labels, labels.strides()[0], maxima, sums);
    let arguments = (inputs, (rows, classes, share), CheckIndices("cross_entropy"), Out(&grad), Out(&losses));
    Launch::new(runtime, "cross_entropy", Grid::covering(runtime, rows), arguments, |arguments| {
        let ((logits, strides, labels, label_stride, maxima, sums), (rows, classes, share), checker, grad, losses) =
            arguments;
        let row = global_id();
        exit_if(row.ge(rows));
        let (valid, label) = checker.check(labels.load(row * label_stride), classes);
        let (score, sum) =
            (shifted(logits.load(row * strides.0 + label * strides.1), maxima.load(row)), sums.load(row));
        when(valid, || grad.store(row * classes + label, (score.exp() - sum) / sum * share));
        losses.store(row, valid.select(sum.log() - score, 0));
    })
    .run()?;
    Ok([Source::mapped(&[&losses], dtype, |v| v[0])?.reduce(Reducer::Mean, ..)?, grad])
}

/// A row without a finite maximum has no softmax.
fn shifted(logit: Any, maximum: Any) -> Any {
    maximum.is_finite().select(logit - maximum, f64::NAN)
}
