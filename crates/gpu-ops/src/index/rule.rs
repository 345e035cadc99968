//! The gradients of scatters.

use gpu_core::DType::{I64, U32};
use gpu_core::internal::{Any, Back, Dims, RawOperand, RawTensor, Saved, Tracked, map_one};
use gpu_core::{DType, Result};

use super::gather::{gather, read};
use super::job::tensor_of;
use super::shapes::{at_least_1d, covered, spread};
use super::{Scatter, Update};
use crate::Reduce::{Max, Mean, Min, Prod, Sum};

/// The inputs of the rule.
const X: usize = 0;
const SRC: usize = 1;

/// Gives a scatter's result its rule. Without `x`, it started as zeros.
pub(super) fn tracked(scatter: Scatter<'_>, x: Option<&RawTensor>, out: RawTensor) -> Result<RawTensor> {
    let (Scatter { op, index, update, .. }, src) = (scatter, tensor_of(scatter.src));
    let (whole, reads_values) = (at_least_1d(&out)?, matches!(update.reduce(), Some(Prod | Min | Max)));
    let (dim, shape, src_shape) = (whole.dim(scatter.dim)?, *whole.shape(), *src.unwrap_or(index).shape());
    let save = |tensor: Option<&RawTensor>| tensor.filter(|_| reads_values).map(Saved::new);
    let (saved_index, saved) = (Saved::new(index), [save(x.filter(|_| update.includes_self())), save(src)]);
    // `index` stands in for an input that is absent: it is never tracked.
    let tracked = Tracked::new(op, &[x.unwrap_or(index), src.unwrap_or(index)]);
    let tracked = if matches!(update.reduce(), Some(Min | Max)) { tracked.keeping_results() } else { tracked };
    Ok(tracked.one(out, move |back| {
        let places = Places { op, dim, index: at_least_1d(saved_index.get()?)?, shape };
        if places.index.is_empty() {
            return Ok(vec![Some(back.grad().clone()), back.zeros()?.remove(SRC)]);
        }
        let restore = |input: usize| saved[input].as_ref().map(|saved| at_least_1d(saved.get()?)).transpose();
        let src = restore(SRC)?.map(|src| covered("src", &src, &places.index, None)).transpose()?;
        let [by_x, by_src] = places.gradients(back, update, restore(X)?.as_ref(), src.as_ref())?;
        let padded = |corner: RawTensor| {
            let pad =
                |part: RawTensor, (dim, &size): (usize, &usize)| part.among_zeros(dim, size, 0, part.shape()[dim], 1);
            src_shape.iter().enumerate().try_fold(corner, pad)
        };
        Ok(vec![by_x, by_src.map(padded).transpose()?])
    }))
}

/// Zeros of `shape`, with `values` where a gather by `index` would read. No two indices of a line are equal.
pub(crate) fn put_back(
    op: &'static str,
    values: &RawTensor,
    dim: isize,
    index: &RawTensor,
    shape: &Dims,
) -> Result<RawTensor> {
    let (src, saved) = (values.detach(), Saved::new(index));
    let scatter = Scatter { op, dim, index, src: RawOperand::Tensor(&src), update: Update::Assign };
    Ok(values.linear_op(op, scatter.onto_zeros(src.dtype(), shape)?, move |grad| gather(grad, dim, saved.get()?)))
}

/// Where a scatter sent its values. *Slots* are the elements of its result.
#[derive(Clone)]
struct Places {
    op: &'static str,
    dim: usize,
    index: RawTensor,
    /// Of the slots.
    shape: Dims,
}

impl Places {
    /// By `x` and by the values. They are given for a product or an extreme, `x` only if it took part.
    fn gradients(
        &self,
        back: &Back<'_>,
        update: Update,
        x: Option<&RawTensor>,
        src: Option<&RawTensor>,
    ) -> Result<[Option<RawTensor>; 2]> {
        let (grad, includes_self) = (at_least_1d(back.grad())?, update.includes_self());
        let (dtype, precise) = (grad.dtype(), grad.dtype().accumulator());
        let by_x = |where_included: &dyn Fn() -> Result<RawTensor>| {
            back.by(X, || if includes_self { where_included() } else { self.cleared(&grad) })
        };
        Ok(match (update.reduce(), src) {
            (Some(Sum), _) => [by_x(&|| Ok(grad.clone()))?, back.by(SRC, || self.gather(&grad))?],
            (Some(Mean), _) => {
                let share = |x: &[Any]| x[0] / (x[1] + u32::from(includes_self)).max(1).cast_to(x[0].ty());
                let shares = map_one(&[&grad, &self.counts()?], dtype, share)?;
                [by_x(&|| Ok(shares.clone()))?, back.by(SRC, || self.gather(&shares))?]
            }
            (Some(Prod), Some(src)) => {
                let (src, times) =
                    (src.to_dtype(precise)?, |a: &RawTensor, b: &RawTensor| map_one(&[a, b], precise, |x| x[0] * x[1]));
                let by_src = || {
                    times(
                        &self.gather(&x.map_or_else(|| Ok(grad.clone()), |x| times(&grad, x))?)?,
                        &self.products_of_others(&src, src.open_tapes())?,
                    )
                };
                [by_x(&|| times(&grad, &self.products(&src)?))?, back.by(SRC, by_src)?]
            }
            (Some(_), Some(src)) => {
                let best = at_least_1d(&back.result(0)?.detach())?;
                let wins = |value: &RawTensor, best: &RawTensor| {
                    map_one(&[value, best], U32, |x| (x[0].eq(x[1]) | x[0].is_nan()).erase())
                };
                let (sent, own) = (wins(src, &self.gather(&best)?)?, x.map(|x| wins(x, &best)).transpose()?);
                let count = self.scatter(RawOperand::Tensor(&sent), Update::ADD);
                let ties = own.as_ref().map_or_else(|| count.onto_zeros(U32, &self.shape), |own| count.onto(own))?;
                let shares = map_one(&[&grad, &ties], dtype, |x| x[0] / x[1].max(1).cast_to(x[0].ty()))?;
                let won = |wins: &RawTensor, shares: &RawTensor| {
                    map_one(&[wins, shares], dtype, |x| x[0].ne(0).select(x[1], 0))
                };
                [
                    by_x(&|| won(own.as_ref().unwrap_or(&ties), &shares))?,
                    back.by(SRC, || won(&sent, &self.gather(&shares)?))?,
                ]
            }
            _ => {
                let by_last = || {
                    map_one(&[&self.is_last(None)?, &self.gather(&grad)?], dtype, |x| {
                        x[0].assume::<bool>().select(x[1], 0)
                    })
                };
                [back.by(X, || self.cleared(&grad))?, back.by(SRC, by_last)?]
            }
        })
    }

    fn scatter<'a>(&'a self, src: RawOperand<'a>, update: Update) -> Scatter<'a> {
        Scatter { op: self.op, dim: self.dim as isize, index: &self.index, src, update }
    }

    /// For each value, the element of its slot.
    fn gather(&self, slots: &RawTensor) -> Result<RawTensor> {
        read(self.op, slots, self.dim, &self.index)
    }

    /// With 0 in the slots that a value went to.
    fn cleared(&self, slots: &RawTensor) -> Result<RawTensor> {
        self.scatter(RawOperand::Number(Any::number(slots.dtype().register(), 0)), Update::Assign).onto(slots)
    }

    /// How many values went to each slot, counted once for a row that shares its index.
    fn counts(&self) -> Result<RawTensor> {
        let is_shared = |&dim: &usize| {
            dim != self.dim && self.index.strides()[dim] == 0 && self.index.shape()[dim] == self.shape[dim]
        };
        let mut rows = self.clone();
        for dim in (0..self.shape.len()).filter(is_shared) {
            (rows.index, rows.shape[dim]) = (rows.index.slice(dim as isize, 0, 1, 1)?, 1);
        }
        rows.scatter(RawOperand::Number(Any::number(U32.register(), 1)), Update::ADD).onto_zeros(U32, &rows.shape)
    }

    /// Whether each value is the last that went to its slot: of all, or of those that are marked.
    fn is_last(&self, marks: Option<&RawTensor>) -> Result<RawTensor> {
        let length = self.index.shape()[self.dim];
        let numbers =
            RawTensor::arange(self.index.runtime(), if length < u32::MAX as usize { U32 } else { I64 }, length + 1)?;
        let mut turns = spread(&numbers.slice(0, 1, length + 1, 1)?, self.index.shape(), self.dim)?;
        if let Some(marks) = marks {
            turns = map_one(&[marks, &turns], turns.dtype(), |x| x[0].assume::<bool>().select(x[1], 0))?;
        }
        let last =
            self.scatter(RawOperand::Tensor(&turns), Update::with_self(Max)).onto_zeros(turns.dtype(), &self.shape)?;
        map_one(&[&turns, &self.gather(&last)?], DType::Bool, |x| (x[0].eq(x[1]) & x[0].ne(0)).erase())
    }

    fn products(&self, values: &RawTensor) -> Result<RawTensor> {
        let one = RawTensor::full(values.runtime(), values.dtype(), &[], Any::number(values.dtype().register(), 1))?;
        self.scatter(RawOperand::Tensor(values), Update::with_self(Prod)).onto(&one.expand(&self.shape)?)
    }

    /// For each value, the product of the others that went to its slot, with its derivatives up to `order`.
    ///
    /// Dividing by the value fails for zeros, so one zero of each slot is set apart as a factor. The other zeros'
    /// results are multiples of it, and need the rest's only to a lower order.
    fn products_of_others(&self, values: &RawTensor, order: usize) -> Result<RawTensor> {
        let dtype = values.dtype();
        let is_apart = self.is_last(Some(&map_one(&[values], DType::Bool, |x| x[0].eq(0).erase())?))?;
        let only =
            |apart: bool| map_one(&[&is_apart, values], dtype, |x| x[0].assume::<bool>().eq(apart).select(x[1], 1));
        let (zero, rest) = (self.gather(&self.products(&only(true)?)?)?, only(false)?);
        let of_rest = if order == 0 { &rest } else { &self.products_of_others(&rest, order - 1)? };
        let operands = [&is_apart, &zero, &self.gather(&self.products(&rest)?)?, &rest, of_rest];
        map_one(&operands, dtype, |x| x[0].assume::<bool>().select(x[2], x[1] * x[3].ne(0).select(x[2] / x[3], x[4])))
    }
}
