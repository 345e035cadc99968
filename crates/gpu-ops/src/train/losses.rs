//! The losses as methods and by name, and those that are the mean of a formula.

use gpu_core::internal::{Any, RawTensor, Saved, Tracked, any_tracked, common_dtype, map_raw};
use gpu_core::{Backend, Float, Index, Result, Tensor, require};

use super::CrossEntropy;
use crate::reduce::{Reducer, Source};
use crate::registry::Op;
use crate::sealed::Sealed;
use crate::types::{FLOATS, INDICES};

/// Losses. Each is a mean, of rank 0, and is NaN if there is nothing to take it of.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let (logits, labels) = (Tensor::new(&device, &[[3.0f32, 3.0], [0.0, 0.0]])?, Tensor::new(&device, &[1, 0])?);
/// let (loss, by_logits) = value_and_grad(&logits, |logits| logits.cross_entropy(&labels))?;
/// assert!((loss.item()? - 2f32.ln()).abs() < 1e-6);
/// assert_eq!(by_logits.to_vec()?, [0.25, -0.25, -0.25, 0.25]);
///
/// let options = CrossEntropy::default().ignore_index(0).label_smoothing(0.5);
/// let by_logits = grad(&logits, |logits| logits.cross_entropy_with(&labels, options))?;
/// assert_eq!(by_logits.to_vec()?, [0.25, -0.25, 0.0, 0.0]);
///
/// let targets = Tensor::ones(&device, &[2, 2])?;
/// assert_eq!(logits.mse_loss(&targets)?.item()?, 2.5);
/// assert!((logits.bce_with_logits(&targets)?.item()? - 0.370867).abs() < 1e-6);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Losses<B: Backend, T: Float>: Sealed + Sized {
    /// The mean of `-log_softmax(self)[row, labels[row]]` over the rows of these `[rows, classes]` logits. A label
    /// that is not a class is a bad index. [Example](Self#example)
    fn cross_entropy<I: Index>(&self, labels: &Tensor<B, I>) -> Result<Self> {
        self.cross_entropy_with(labels, CrossEntropy::default())
    }

    /// [`cross_entropy`](Self::cross_entropy) with a label to ignore, or with smoothed labels. [Example](Self#example)
    fn cross_entropy_with<I: Index>(&self, labels: &Tensor<B, I>, options: CrossEntropy) -> Result<Self>;

    /// The mean squared difference from a tensor of the same shape. [Example](Self#example)
    fn mse_loss(&self, targets: &Self) -> Result<Self>;

    /// The mean binary cross entropy of `sigmoid(self)` against probabilities of the same shape.
    /// [Example](Self#example)
    fn bce_with_logits(&self, targets: &Self) -> Result<Self>;
}

impl<B: Backend, T: Float> Losses<B, T> for Tensor<B, T> {
    fn cross_entropy_with<I: Index>(&self, labels: &Tensor<B, I>, options: CrossEntropy) -> Result<Self> {
        Self::from_op("cross_entropy", || options.run(self.raw(), labels.raw()))
    }

    fn mse_loss(&self, targets: &Self) -> Result<Self> {
        Self::from_op(MSE.name, || MSE.run(self.raw(), targets.raw()))
    }

    fn bce_with_logits(&self, targets: &Self) -> Result<Self> {
        Self::from_op(BCE.name, || BCE.run(self.raw(), targets.raw()))
    }
}

pub(crate) const OPS: &[Op] = &[
    Op::new(
        "cross_entropy(logits, labels; [ignore_index], [label_smoothing])",
        FLOATS,
        "The mean cross entropy over the rows whose label is not `ignore_index`.",
        |call| {
            let options =
                CrossEntropy::default().label_smoothing(call.optional_parameter("label_smoothing")?.unwrap_or(0.0));
            let ignored: Option<isize> = call.optional_parameter("ignore_index")?;
            let options = ignored.map_or(options, |label| options.ignore_index(label as i64));
            Ok(vec![options.run(call.input("logits")?, call.input_of("labels", INDICES)?)?])
        },
    ),
    Op::new("mse_loss(a, b)", FLOATS, "The mean squared difference of two tensors of one shape.", |call| {
        Ok(vec![MSE.run(call.input("a")?, call.input("b")?)?])
    }),
    Op::new(
        "bce_with_logits(logits, targets)",
        FLOATS,
        "The mean binary cross entropy of `sigmoid(logits)` against targets of the same shape.",
        |call| Ok(vec![BCE.run(call.input("logits")?, call.input("targets")?)?]),
    ),
];

/// The mean of a formula of two tensors.
#[derive(Clone, Copy)]
struct Pointwise {
    name: &'static str,
    /// The formula times a share. It takes that in early, since a term may overflow where the mean does not.
    term: fn(Any, Any, Any) -> Any,
    /// Its derivatives by the two, times a factor.
    slopes: fn(Any, Any, Any) -> [Any; 2],
}

const MSE: Pointwise = Pointwise {
    name: "mse_loss",
    term: |a, b, share| (a - b) * share * (a - b),
    slopes: |a, b, factor| [factor * 2, factor * -2].map(|factor| (a - b) * factor),
};

const BCE: Pointwise = Pointwise {
    name: "bce_with_logits",
    term: |x, target, share| (x * x.gt(0).select(1 - target, -target) + (-x.abs()).exp().log1p()) * share,
    // `sigmoid(x) - target` would cancel where the prediction is good.
    slopes: |x, target, factor| [((1 - target) * x.sigmoid() - target * (-x).sigmoid()) * factor, -x * factor],
};

impl Pointwise {
    fn run(self, a: &RawTensor, b: &RawTensor) -> Result<RawTensor> {
        let (dtype, share) = (common_dtype(a, &[b])?, 1.0 / a.len() as f64);
        require!(a.shape() == b.shape(), "the shapes {:?} and {:?} differ, and must be equal", a.shape(), b.shape());
        let terms = Source::mapped(&[&a.detach(), &b.detach()], dtype, |x| (self.term)(x[0], x[1], x[0].like(share)))?;
        let loss = terms.reduce(if a.is_empty() { Reducer::Mean } else { Reducer::Sum }, ..)?;
        if !any_tracked(&[a, b]) {
            return Ok(loss);
        }
        let saved = [a, b].map(Saved::new);
        Ok(Tracked::new(self.name, &[a, b]).one(loss, move |back| {
            let wanted: Vec<_> = (0..2).filter(|&input| back.wanted()[input]).collect();
            let gradients =
                map_raw(&[saved[0].get()?, saved[1].get()?, back.grad()], &vec![dtype; wanted.len()], |x| {
                    let slopes = (self.slopes)(x[0], x[1], x[2] * share);
                    wanted.iter().map(|&input| slopes[input]).collect()
                })?;
            let mut gradients = gradients.into_iter();
            Ok(back.wanted().iter().map(|&is_wanted| is_wanted.then(|| gradients.next()).flatten()).collect())
        }))
    }
}
