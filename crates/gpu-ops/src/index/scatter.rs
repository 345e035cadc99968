//! Writing values to the elements that indices name: the checks, and the choice between atomics and sorting.

use gpu_core::internal::{RawOperand, RawTensor, common_dtype, knob};
use gpu_core::{DType, Result, require};

use super::gather::report_bad;
use super::job::{Job, copy_if_given, tensor_of};
use super::shapes::{at_least_1d, covered, spread};
use super::update::Update;
use super::{atomic, rule, sorted};
use crate::Reduce;
use crate::types::{INDICES, require_type};

/// The bytes in a row from which sorting rows costs less than atomics on their elements.
const WIDE_ROW: usize = 64;

/// A pass over this many elements takes longer than it does to launch a sort's kernels.
const MANY_ELEMENTS: usize = 1 << 23;

/// With this many elements for each index, sorting the indices costs less than a pass over the elements.
const SPARSE: usize = 8;

/// One call of the scatter family.
#[derive(Clone, Copy)]
pub(crate) struct Scatter<'a> {
    /// The name under which a bad index is reported.
    pub op: &'static str,
    pub dim: isize,
    pub index: &'a RawTensor,
    pub src: RawOperand<'a>,
    pub update: Update,
}

impl Scatter<'_> {
    /// A new tensor: `x` with the updates.
    pub fn onto(self, x: &RawTensor) -> Result<RawTensor> {
        self.fill(Some(x), x.new_uninitialized(x.dtype(), x.shape())?)
    }

    /// Updates `x`. The other operands are read as they were before the call.
    pub fn in_place(self, x: &RawTensor) -> Result<()> {
        x.require_writable()?;
        tensor_of(self.src).into_iter().chain([x]).try_for_each(RawTensor::require_untracked)?;
        let apart = |input: &RawTensor| if input.may_overlap(x) { input.copy() } else { Ok(input.clone()) };
        let (index, src) = (apart(self.index)?, tensor_of(self.src).map(apart).transpose()?);
        Scatter { index: &index, src: src.as_ref().map_or(self.src, RawOperand::Tensor), ..self }.run(None, x, false)
    }

    /// A new tensor: zeros of `shape` and `dtype` with the updates.
    pub fn onto_zeros(self, dtype: DType, shape: &[usize]) -> Result<RawTensor> {
        let out = RawTensor::zeros(tensor_of(self.src).unwrap_or(self.index).runtime(), dtype, shape)?;
        self.fill(None, out)
    }

    /// Gives a new tensor its elements and its rule. It holds zeros, unless it is to start as `x`.
    fn fill(self, x: Option<&RawTensor>, out: RawTensor) -> Result<RawTensor> {
        let src = tensor_of(self.src);
        // The gradient has to know which of the duplicates won.
        let needs_winner = self.update == Update::Assign && src.is_some_and(RawTensor::is_tracked);
        let (update, values) =
            (if needs_winner { Update::AssignLast } else { self.update }, src.map(RawTensor::detach));
        let detached = Scatter { src: values.as_ref().map_or(self.src, RawOperand::Tensor), update, ..self };
        detached.run(x.map(RawTensor::detach).as_ref(), &out, x.is_none())?;
        if x.into_iter().chain(src).any(RawTensor::is_tracked) { rule::tracked(self, x, out) } else { Ok(out) }
    }

    /// Updates `out`, whose elements start as those of `from` if that is given.
    fn run(self, from: Option<&RawTensor>, out: &RawTensor, onto_zeros: bool) -> Result<()> {
        require_type("index", self.index, INDICES)?;
        self.index.require_on(out.runtime())?;
        common_dtype(out, tensor_of(self.src).as_slice())?;
        let is_mean_of_truths = out.dtype() == DType::Bool && self.update.reduce() == Some(Reduce::Mean);
        require!(!is_mean_of_truths, "bool has no mean; convert it with `cast`");
        let (whole, index) = (at_least_1d(out)?, at_least_1d(self.index)?);
        let (dim, mut from) = (whole.dim(self.dim)?, from.map(at_least_1d).transpose()?);
        if index.is_empty() {
            return copy_if_given(from.as_ref(), &whole);
        }
        let corner = covered("x", &whole, &index, Some(dim))?;
        let src = tensor_of(self.src).map(|src| covered("src", &at_least_1d(src)?, &index, None)).transpose()?;
        if corner.shape() != whole.shape() {
            copy_if_given(from.take().as_ref(), &whole)?;
        }
        let src = src.as_ref().map_or(self.src, RawOperand::Tensor);
        Job { op: self.op, dim, index: &index, src, update: self.update, onto_zeros }.run(from.as_ref(), &corner)
    }
}

impl Job<'_> {
    fn run(self, from: Option<&RawTensor>, out: &RawTensor) -> Result<()> {
        match (self.src, self.update) {
            // Every index is bad, and there is only that to report.
            _ if out.is_empty() => atomic::scatter(Self { update: Update::Assign, ..self }, None, out),
            (RawOperand::Tensor(src), Update::Reduce { reduce, include_self }) if out.dtype() == DType::Bool => {
                let reduce = if matches!(reduce, Reduce::Sum | Reduce::Max) { Reduce::Max } else { Reduce::Min };
                let (src, words) = (src.cast(DType::U32)?, from.unwrap_or(out).cast(DType::U32)?);
                let update = Update::Reduce { reduce, include_self };
                Job { src: RawOperand::Tensor(&src), update, ..self }.run(None, &words)?;
                out.copy_from(&words)
            }
            (RawOperand::Tensor(src), _) if self.sorts(out) => {
                copy_if_given(from, out)?;
                sorted::scatter(self, src, out)
            }
            _ => atomic::scatter(self, from, out),
        }
    }

    /// Whether atomics are missing, or cannot hold a state of several values, or would make the result depend on their order where it must not.
    fn must_sort(self, out: &RawTensor) -> bool {
        let (runtime, dtype) = (out.runtime(), out.dtype());
        match self.update {
            Update::Assign => runtime.is_deterministic(),
            Update::AssignLast => true,
            Update::Reduce { reduce, .. } => {
                (reduce != Reduce::Sum && self.update.identity(dtype.register()).len() > 1)
                    || (runtime.is_deterministic() && dtype.is_float())
                    || (dtype.size() == 8 && !runtime.target().atomics64)
            }
        }
    }

    /// Whether sorting is faster or more accurate than atomics.
    fn is_better_sorted(self, out: &RawTensor) -> bool {
        let (index, dtype, last) = (self.index, out.dtype(), out.rank() - 1);
        let long_chains_suffer = match self.update.reduce() {
            None => return false,
            Some(Reduce::Sum) => dtype.is_float() && !out.runtime().target().f64_atomic_add,
            Some(Reduce::Mean | Reduce::Prod) => true,
            Some(Reduce::Min | Reduce::Max) => false,
        };
        let has_wide_rows =
            last != self.dim && index.strides()[last] == 0 && index.shape()[last] * dtype.size() >= WIDE_ROW;
        let changes_little = out.len() >= MANY_ELEMENTS.max(index.len().saturating_mul(SPARSE));
        (self.has_long_chains() && long_chains_suffer)
            || (has_wide_rows && index.len() >= 2 * MANY_ELEMENTS)
            || (changes_little && atomic::copies_destination(self, dtype))
    }

    fn sorts(self, out: &RawTensor) -> bool {
        self.must_sort(out) || knob("index_sorted").map_or_else(|| self.is_better_sorted(out), |wanted| wanted != 0)
    }
}

/// Row `i` of `src` goes to row `index[i]` of a new tensor of `segments` rows. A row that none goes to is 0.
pub(crate) fn segment_reduce(src: &RawTensor, index: &RawTensor, segments: usize, reduce: Reduce) -> Result<RawTensor> {
    require!(reduce != Reduce::Prod, "`reduce` is prod, and must be one of sum, mean, min, max");
    let (shape, ids) = (src.shape(), index.shape());
    let matches = ids.len() == 1 && shape.first() == ids.first();
    require!(matches, "`index` has shape {ids:?}, and must have one element for each row of `src`, of shape {shape:?}");
    let (rows, update) = (spread(index, shape, 0)?, Update::Reduce { reduce, include_self: false });
    let out = Scatter { op: "segment_reduce", dim: 0, index: &rows, src: RawOperand::Tensor(src), update }
        .onto_zeros(src.dtype(), &shape.with(0, segments))?;
    if src.is_empty() {
        report_bad("segment_reduce", index, segments, &out)?;
    }
    Ok(out)
}

/// A new tensor: `x`, with slice `i` of `src` along `dim` added to slice `index[i]`.
pub(crate) fn index_add(x: &RawTensor, dim: isize, index: &RawTensor, src: &RawTensor) -> Result<RawTensor> {
    let (whole, src) = (at_least_1d(x)?, at_least_1d(src)?);
    let along = whole.dim(dim)?;
    let spread = spread(index, whole.shape(), along)?;
    let (shape, wanted) = (src.shape(), spread.shape());
    require!(shape == wanted, "`src` has shape {shape:?}, and must be {wanted:?}: a slice of `x` for each index");
    let out =
        Scatter { op: "index_add", dim, index: &spread, src: RawOperand::Tensor(&src), update: Update::ADD }.onto(x)?;
    if src.is_empty() {
        report_bad("index_add", index, whole.shape()[along], &out)?;
    }
    Ok(out)
}
