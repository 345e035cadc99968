//! The arithmetic of each reduction: a state for some elements, a way to merge two, and the result of the last.

use gpu_core::DType;
use gpu_core::internal::{Any, Runtime};
use gpu_ir::Value;
use gpu_ir::internal::Type;

use super::range::{HEADROOM, Unit, product, unless_overflowed};
use crate::collective::{State, tree};
use crate::lines::Step;

/// One end of the order of numbers. Of `bool`s, the least is their "all" and the greatest their "any".
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub(crate) enum Extreme {
    Least,
    Greatest,
}

impl Extreme {
    /// The value of a type that beats no other.
    pub fn worst(self, ty: Type) -> Any {
        let (least, greatest) = match ty {
            Type::F32 | Type::F64 => (Any::number(ty, f64::NEG_INFINITY), Any::number(ty, f64::INFINITY)),
            Type::I32 => (Any::number(ty, i32::MIN), Any::number(ty, i32::MAX)),
            Type::I64 => (Any::number(ty, i64::MIN), Any::number(ty, i64::MAX)),
            Type::Bool | Type::U32 | Type::U64 => (Any::number(ty, 0), Any::number(ty, u64::MAX)),
        };
        if self == Self::Least { greatest } else { least }
    }

    /// Whether `challenger` is strictly nearer this end. NaN beats every number.
    fn beats(self, challenger: Any, holder: Any) -> Value<bool> {
        let holds = if self == Self::Least { holder.le(challenger) } else { holder.ge(challenger) };
        !holds & holder.eq(holder)
    }
}

/// What a reduction computes. Where its state is more than one value, the variant lists them.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub(crate) enum Reducer {
    /// In the elements' own range: integers wrap, and floats may overflow on the way.
    Sum,
    /// Of floats: the sum, and the sum over [`HEADROOM`], which stands in if that overflows.
    WideSum,
    /// Of floats, as `WideSum`. Of integers, the sums of their high and low words, and the mean rounds down.
    Mean,
    /// Of floats, a [`product`]. Integers wrap.
    Prod,
    Extreme(Extreme),
    /// The extreme, and the index of its first occurrence.
    IndexOf(Extreme),
    /// The count, the mean, the sum of squared distances from it, and the [`Unit`] of the last two.
    Var,
    /// As `Var`.
    Std,
    /// The sum of squares, and its [`Unit`].
    Norm,
    /// The sum of the magnitudes.
    Norm1,
    /// The greatest magnitude.
    NormInf,
    /// The maximum, and the sum of `exp(x - maximum)`.
    LogSumExp,
    /// The factor and the term of the step `x * factor + term`. Order matters, so it is only scanned.
    Recurrence,
}

/// An invocation's elements of one line in one step.
pub(super) struct Batch<'a> {
    pub step: &'a Step,
    pub values: Vec<Any>,
    /// Their indices in the line, where those are not the step's positions.
    pub indices: Option<&'a [Value<usize>]>,
    /// The line's first element, for a variance: measuring from it keeps the digits of values far from zero.
    pub origin: Option<Any>,
}

impl Reducer {
    /// The sum that does not overflow on the way, for elements that compute in this type.
    pub(crate) fn sum_of(ty: Type) -> Self {
        if ty.is_float() { Self::WideSum } else { Self::Sum }
    }

    pub(crate) fn is_sum(self) -> bool {
        matches!(self, Self::Sum | Self::WideSum)
    }

    /// The types in which states pass from one kernel to the next.
    pub(crate) fn state_dtypes(self, dtype: DType) -> Vec<DType> {
        let stored = |value: &Any| if value.ty() == Type::I64 { DType::I64 } else { dtype.accumulator() };
        self.identity(dtype.register(), Type::I64).iter().map(stored).collect()
    }

    /// The usual size, unless the device lacks the memory to join the states of four lines for each invocation.
    pub(crate) fn workgroup_size(self, runtime: &Runtime, dtype: DType) -> u32 {
        let state: usize = self.state_dtypes(dtype).iter().map(|dtype| dtype.size().max(4)).sum();
        let bytes = (5 * state as u32).max(128);
        runtime.workgroup_size().min(1 << (runtime.target().workgroup_memory / bytes).ilog2())
    }

    pub(super) fn result_dtype(self, dtype: DType) -> DType {
        if matches!(self, Self::IndexOf(_)) { DType::I64 } else { dtype }
    }

    /// The state of no elements.
    pub(crate) fn identity(self, ty: Type, index_type: Type) -> Vec<Any> {
        let (zero, long_zero) = (Any::number(ty, 0), Any::number(Type::I64, 0));
        match self {
            Self::Sum | Self::Norm1 | Self::NormInf => vec![zero],
            Self::WideSum | Self::Mean => vec![if ty.is_float() { zero } else { long_zero }; 2],
            Self::Prod if ty.is_float() => vec![zero.like(1), zero, long_zero],
            Self::Prod => vec![zero.like(1)],
            Self::Extreme(end) => vec![end.worst(ty)],
            // This wins only if every element equals it, and then the first is the answer.
            Self::IndexOf(end) => vec![end.worst(ty), Any::number(index_type, 0)],
            Self::Var | Self::Std => vec![zero, zero, zero, Unit::least(ty).0],
            Self::Norm => vec![zero, Unit::least(ty).0],
            Self::Recurrence => vec![zero.like(1), zero],
            Self::LogSumExp => vec![zero.like(f64::NEG_INFINITY), zero],
        }
    }

    /// The state of one element, for a sum, a mean, a product or an extreme.
    pub(crate) fn of_one(self, x: Any) -> Vec<Any> {
        match self {
            Self::WideSum | Self::Mean if x.ty().is_float() => vec![x, x * HEADROOM.recip()],
            Self::Mean => vec![x.cast_to(Type::I64) >> 32u32, x.cast_to(Type::I64) & u32::MAX],
            Self::Prod if x.ty().is_float() => product::of_one(x),
            Self::Norm1 | Self::NormInf => vec![x.abs()],
            _ => vec![x],
        }
    }

    pub(super) fn summarize(self, Batch { step, values, indices, origin }: Batch<'_>, identity: &[Any]) -> Vec<Any> {
        let (values, zero) = (step.padded(&values, origin.unwrap_or(identity[0])), Any::number(identity[0].ty(), 0));
        let merge = |a, b| self.merge(a, b);
        let unit =
            || Unit::of(tree(&values.iter().copied().chain(origin).map(Any::abs).collect::<Vec<_>>(), &Any::max));
        match self {
            Self::WideSum | Self::Mean => {
                vec![sum(&values), values.iter().fold(zero, |sum, x| x.fma(HEADROOM.recip(), sum))]
            }
            Self::IndexOf(end) => {
                let candidates = values.iter().zip(indices.map_or_else(|| step.positions(), <[_]>::to_vec));
                let candidates: Vec<_> = candidates.map(|(&value, index)| vec![value, index.erase()]).collect();
                // Positions ascend, so there a tie needs no comparison of them.
                let in_order = |a: Vec<Any>, b: Vec<Any>| b.only_where(end.beats(b[0], a[0]), &a);
                if indices.is_some() { tree(&candidates, &merge) } else { tree(&candidates, &in_order) }
            }
            Self::Var | Self::Std => {
                let (unit, count) = (unit(), sum(&step.padded(&vec![zero.like(1); values.len()], zero)));
                let scale = unit.inverse();
                let shift = -origin.unwrap_or(zero) * scale;
                let values: Vec<_> = values.iter().map(|x| x.fma(scale, shift)).collect();
                let mean = sum(&values) / count.max(1);
                let squares: Vec<_> = values.iter().map(|&value| (value - mean).square()).collect();
                vec![count, mean, sum(&step.padded(&squares, zero)), unit.0]
            }
            Self::Norm => {
                let unit = unit();
                let scale = unit.inverse();
                vec![sum(&values.iter().map(|&x| (x * scale).square()).collect::<Vec<_>>()), unit.0]
            }
            Self::LogSumExp => {
                let maximum = tree(&values, &Any::max);
                let shift = finite_or_zero(maximum);
                vec![maximum, sum(&values.iter().map(|&value| (value - shift).exp()).collect::<Vec<_>>())]
            }
            Self::Prod if zero.ty().is_float() => tree(&Vec::from_iter(values.chunks(4).map(product::of_few)), &merge),
            _ => tree(&values.iter().map(|&value| self.of_one(value)).collect::<Vec<_>>(), &merge),
        }
    }

    pub(crate) fn merge(self, a: Vec<Any>, b: Vec<Any>) -> Vec<Any> {
        match self {
            Self::Sum | Self::WideSum | Self::Mean | Self::Norm1 => a.into_iter().zip(b).map(|(a, b)| a + b).collect(),
            Self::Prod if a[0].ty().is_float() => product::merge(&a, &b),
            Self::Prod => vec![a[0] * b[0]],
            Self::Recurrence => vec![times(a[0], b[0]), times(a[1], b[0]) + b[1]],
            Self::Extreme(Extreme::Least) => vec![a[0].minimum(b[0])],
            Self::Extreme(Extreme::Greatest) | Self::NormInf => vec![a[0].maximum(b[0])],
            Self::IndexOf(end) => b.only_where(end.beats(b[0], a[0]) | (!end.beats(a[0], b[0]) & b[1].lt(a[1])), &a),
            // Chan, Golub and LeVeque's pairwise update.
            Self::Var | Self::Std => {
                let (unit, [by_a, by_b]) = Unit::common(a[3], b[3]);
                let (count, mean) = (a[0] + b[0], a[1] * by_a);
                let gap = b[1] * by_b - mean;
                let pull = gap * (b[0] / count.max(1));
                vec![count, mean + pull, (pull * a[0]).fma(gap, a[2] * by_a.square() + b[2] * by_b.square()), unit]
            }
            Self::Norm => {
                let (unit, [by_a, by_b]) = Unit::common(a[1], b[1]);
                vec![a[0] * by_a.square() + b[0] * by_b.square(), unit]
            }
            Self::LogSumExp => {
                let maximum = a[0].max(b[0]);
                let shift = finite_or_zero(maximum);
                vec![maximum, a[1] * (a[0] - shift).exp() + b[1] * (b[0] - shift).exp()]
            }
        }
    }

    /// The result for the state of a whole line. `Mean`, `Var` and `Std` divide by `divisor`.
    pub(crate) fn finish(self, state: &[Any], divisor: Any) -> Any {
        let divisor = divisor.cast_to(state[0].ty());
        match self {
            Self::WideSum => unless_overflowed(state[0], state[1]),
            Self::Mean if state[0].ty().is_float() => {
                let fits = state[0].is_finite();
                fits.select(state[0], state[1]) / divisor * fits.select(divisor.like(1), HEADROOM)
            }
            Self::Mean => {
                let rest = state[0].remainder(divisor);
                let low = ((rest << 32u32) + state[1]).bitcast_to(Type::U64) / divisor.bitcast_to(Type::U64);
                (((state[0] - rest) / divisor) << 32u32) + low.bitcast_to(Type::I64)
            }
            Self::Prod if state[0].ty().is_float() => product::finish(state),
            Self::IndexOf(_) => state[1],
            Self::Var => state[2] / divisor * state[3] * state[3],
            Self::Std => (state[2] / divisor).sqrt() * state[3],
            Self::Norm => state[0].sqrt() * state[1],
            Self::LogSumExp => finite_or_zero(state[0]) + state[1].log(),
            _ => state[0],
        }
    }
}

fn sum(values: &[Any]) -> Any {
    tree(values, &|a, b| a + b)
}

/// A product in which 0 beats an infinity, which may be a stretch of factors that has overflowed.
fn times(a: Any, b: Any) -> Any {
    ((a * b).is_nan() & a.eq(a) & b.eq(b)).select(a.like(0), a * b)
}

/// Subtracting an infinite maximum would turn an infinite result into NaN.
fn finite_or_zero(maximum: Any) -> Any {
    maximum.is_finite().select(maximum, 0)
}
