//! The ways in which the terms of a row combine.

use gpu_core::internal::Any;
use gpu_ir::Value;
use gpu_ir::internal::Type;

use crate::reduce::{Extreme, HEADROOM, unless_overflowed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fold {
    /// Of so many terms, each by itself.
    Sums(usize),
    /// What the kernels make of `Sums` of floats, so that they do not overflow on the way.
    WideSums(usize),
    /// Of so many terms, as many others and a last one: the sum of each of the first, less its other's times the last's.
    Centered(usize),
    Mean,
    Min,
    Max,
    /// Of scores: their maximum, and the reciprocal of the sum of `exp(score - maximum)`.
    Softmax,
    /// Of a score and a value: the sum of the values, weighted by the softmax of the scores. The features of one
    /// invocation share their score.
    Attention,
}

/// The running result of one invocation: a list of parts that combine independently.
///
/// A part of `WideSums` is [`widened`], and one of `Mean` is the sum, and the same in units of [`LARGE`]. One of `Softmax`
/// is the maximum, and the sum of the weights `exp(score - maximum)`. `Attention` adds the weighted means of the values.
pub(super) type Partial = Vec<Vec<Any>>;

/// More than a row has entries, so that no sum overflows in units of it.
const LARGE: f64 = (1u64 << 32) as f64;

impl Fold {
    pub const SUM: Self = Self::Sums(1);

    /// Whether combining takes an exponential.
    pub(super) fn is_scaled(self) -> bool {
        matches!(self, Self::Softmax | Self::Attention)
    }

    /// The number of parts, and the values in each.
    fn layout(self, vector: u32) -> (usize, usize) {
        match self {
            Self::Sums(terms) => (vector as usize, terms),
            Self::WideSums(terms) => (vector as usize, 2 * terms),
            Self::Centered(terms) => (vector as usize, 2 * terms + 1),
            Self::Mean | Self::Softmax => (vector as usize, 2),
            Self::Attention => (1, 2 + vector as usize),
            _ => (vector as usize, 1),
        }
    }

    pub(super) fn partial_len(self, vector: u32) -> usize {
        let (parts, len) = self.layout(vector);
        parts * len
    }

    pub(super) fn identity(self, ty: Type, vector: u32) -> Partial {
        let zero = Any::number(ty, 0);
        let first = match self {
            Self::Sums(_) | Self::WideSums(_) | Self::Centered(_) | Self::Mean => zero,
            Self::Min => Extreme::Least.worst(ty),
            Self::Max | Self::Softmax | Self::Attention => Extreme::Greatest.worst(ty),
        };
        let (parts, len) = self.layout(vector);
        vec![(0..len).map(|place| if place == 0 { first } else { zero }).collect(); parts]
    }

    /// The partial result of one entry, from its terms for each feature. That of `WideSums` is not yet [`widened`].
    pub(super) fn start(self, terms: Vec<Vec<Any>>) -> Partial {
        let scored = |score: Any| vec![score, score.like(1.0)];
        match self {
            Self::Mean => terms.iter().map(|term| vec![term[0], term[0] * LARGE.recip()]).collect(),
            Self::Softmax => terms.iter().map(|term| scored(term[0])).collect(),
            Self::Attention => vec![scored(terms[0][0]).into_iter().chain(terms.iter().map(|term| term[1])).collect()],
            _ => terms,
        }
    }

    pub(super) fn combine(self, a: Partial, b: Partial) -> Partial {
        let combine = |(a, b): (&Vec<Any>, &Vec<Any>)| match self {
            Self::Sums(_) | Self::WideSums(_) | Self::Centered(_) | Self::Mean => {
                a.iter().zip(b).map(|(&a, &b)| a + b).collect()
            }
            Self::Min => vec![a[0].minimum(b[0])],
            Self::Max => vec![a[0].maximum(b[0])],
            Self::Softmax => combine_sums(a, b),
            Self::Attention => combine_means(a, b),
        };
        a.iter().zip(&b).map(combine).collect()
    }

    /// Each output's features, for a row that is not empty.
    pub(super) fn finish(self, partial: &Partial, degree: impl FnOnce() -> Value<u32>) -> Vec<Vec<Any>> {
        let each = |result: &dyn Fn(&[Any]) -> Any| partial.iter().map(|part| result(part)).collect::<Vec<_>>();
        match self {
            Self::Sums(terms) => (0..terms).map(|term| each(&|part| part[term])).collect(),
            Self::WideSums(terms) => {
                (0..terms).map(|term| each(&|part| unless_overflowed(part[term], part[terms + term]))).collect()
            }
            Self::Centered(terms) => {
                (0..terms).map(|term| each(&|part| part[term] - part[terms + term] * part[2 * terms])).collect()
            }
            Self::Min | Self::Max => vec![each(&|part| part[0])],
            Self::Mean => {
                let count = degree().cast_to(partial[0][0].ty());
                vec![each(&|part| mean(part, count))]
            }
            Self::Softmax => vec![each(&|part| part[0]), each(&|part| if_defined(part, part[1].reciprocal()))],
            Self::Attention => vec![partial[0][2..].iter().map(|&mean| if_defined(&partial[0], mean)).collect()],
        }
    }
}

/// Each part's sums, and then the same in units of [`HEADROOM`].
pub(super) fn widened(sums: Partial) -> Partial {
    sums.iter()
        .map(|part| part.iter().copied().chain(part.iter().map(|&sum| sum * HEADROOM.recip())).collect())
        .collect()
}

fn mean(sums: &[Any], count: Any) -> Any {
    let (fits, ty) = (sums[0].is_finite(), count.ty());
    let mean = fits.select(sums[0], sums[1]) / count;
    // Rounding must not carry a mean of finite terms past the largest number.
    let limit = Any::number(ty, if ty == Type::F32 { f32::MAX.into() } else { f64::MAX } / LARGE);
    fits.select(mean, mean.is_finite().select(mean.min(limit).max(-limit), mean) * LARGE)
}

/// The greater of two maxima, and the factors that bring the weights under each to its scale.
fn common_scale(a: Any, b: Any) -> [Any; 3] {
    // Equal infinities would give NaN.
    let factor = a.eq(b).select(a.like(0.0), -(a - b).abs()).exp();
    let (rises, one) = (a.lt(b), factor.like(1.0));
    [rises.select(b, a), rises.select(factor, one), rises.select(one, factor)]
}

/// Of parts that hold weighted sums in place of means. That takes no division, but they can overflow.
pub(super) fn combine_sums(a: &[Any], b: &[Any]) -> Vec<Any> {
    let [maximum, a_factor, b_factor] = common_scale(a[0], b[0]);
    let sums = a[1..].iter().zip(&b[1..]).map(|(&a, &b)| a.fma(a_factor, b * b_factor));
    std::iter::once(maximum).chain(sums).collect()
}

/// A part of weighted sums as one of means. The weights sum to at least 1, if there are any.
pub(super) fn sums_to_means(part: &[Any]) -> Vec<Any> {
    let scale = part[1].max(1).reciprocal();
    part[..2].iter().copied().chain(part[2..].iter().map(|&sum| sum * scale)).collect()
}

fn combine_means(a: &[Any], b: &[Any]) -> Vec<Any> {
    let [maximum, a_factor, b_factor] = common_scale(a[0], b[0]);
    let (a_weight, b_weight) = (a[1] * a_factor, b[1] * b_factor);
    let weight = a_weight + b_weight;
    let scale = weight.max(1).reciprocal();
    let (a_share, b_share) = (a_weight * scale, b_weight * scale);
    let means = a[2..].iter().zip(&b[2..]).map(|(&a, &b)| a.fma(a_share, b * b_share));
    [maximum, weight].into_iter().chain(means).collect()
}

/// As in PyTorch, a softmax whose maximum is infinite is NaN.
fn if_defined(part: &[Any], result: Any) -> Any {
    part[0].is_finite().select(result, f64::NAN)
}
