//! The mean and variance of a line, with no overflow on the way and no loss far from zero.

use gpu_core::internal::Any;
use gpu_ir::internal::Type;

use crate::collective::{State, Team, tree};
use crate::lines::Step;
use crate::reduce::Unit;

/// Of some elements, each measured in a power of two near the largest.
#[derive(Clone, Copy)]
pub(super) struct Moments {
    count: Any,
    unit: Any,
    /// The mean is the sum of these two. One float would be too coarse where it is far greater than the spread.
    high: Any,
    low: Any,
    /// The sum of the squared distances from the mean.
    squares: Any,
}

/// An invocation's elements of one line, and the team that holds the others.
pub(super) struct Held<'a> {
    pub step: &'a Step,
    pub values: &'a [Any],
    pub team: Team,
    /// How many the team has.
    pub count: Any,
    /// An element on which the team agrees, or `None` to take the mean as 0.
    pub origin: Option<Any>,
}

impl Moments {
    pub const PARTS: usize = 5;

    pub fn none(ty: Type) -> Self {
        let zero = Any::number(ty, 0);
        Self { count: zero, unit: Unit::least(ty).0, high: zero, low: zero, squares: zero }
    }

    /// The unit is no less than about `floor`.
    pub fn of(Held { step, values, team, count, origin }: Held<'_>, floor: Any) -> Self {
        let largest = values.iter().fold(floor, |largest, x| largest.max(x.abs()));
        let unit = Unit::of(team.reduce(largest, Any::max));
        let (scale, zero) = (unit.inverse(), floor.like(0));
        let from = |point: Any| step.padded(&values.iter().map(|x| x.fma(scale, -point)).collect::<Vec<_>>(), zero);
        let sum = |terms: &[Any]| tree(terms, &|a, b| a + b);
        let sum_of_squares = |terms: &[Any]| terms.iter().fold(zero, |sum, &term| term.fma(term, sum));
        let Some(origin) = origin.map(|origin| origin * scale) else {
            let squares = team.reduce(sum_of_squares(&from(zero)), |a, b| a + b);
            return Self { count, unit: unit.0, high: zero, low: zero, squares };
        };
        // Measured from one of them, equal elements have an exact mean.
        let share = count.max(1).reciprocal();
        let high = team.reduce(sum(&from(origin)), |a, b| a + b).fma(share, origin);
        let distances = from(high);
        let (rest, squares) = team.reduce((sum(&distances), sum_of_squares(&distances)), |a, b| (a.0 + b.0, a.1 + b.1));
        let low = rest * share;
        Self { count, unit: unit.0, high, low, squares: (-low).fma(rest, squares).maximum(0) }
    }

    /// Chan, Golub and LeVeque's pairwise update.
    pub fn merge(self, other: Self) -> Self {
        let (unit, [to_a, to_b]) = Unit::common(self.unit, other.unit);
        let (a, b) = (self.scaled(to_a), other.scaled(to_b));
        // The mean moves from that of the larger part, so that a small or empty one costs it no digits.
        let (a, b) = (a.only_where(a.count.ge(b.count), &b), b.only_where(a.count.ge(b.count), &a));
        let (count, gap) = (a.count + b.count, (b.high - a.high) + (b.low - a.low));
        let pull = gap * (b.count / count.max(1));
        let high = a.high + (a.low + pull);
        let squares = (pull * a.count).fma(gap, a.squares + b.squares);
        Self { count, unit, high, low: (a.low + pull) - (high - a.high), squares }
    }

    fn scaled(self, factor: Any) -> Self {
        Self { high: self.high * factor, low: self.low * factor, squares: self.squares * factor * factor, ..self }
    }

    pub fn mean(self) -> Any {
        (self.high + self.low) * self.unit
    }

    pub fn unbiased_variance(self) -> Any {
        self.squares / (self.count - 1) * self.unit * self.unit
    }

    pub fn standardizer(self, eps: Any, centered: bool) -> Standardizer {
        // Without a variance all depends on `eps`, which a large unit would round away.
        let is_flat = self.squares.eq(0);
        let (scale, factor) = (is_flat.select(eps.like(1), Unit(self.unit).inverse()), is_flat.select(self.unit, 1));
        let gain = (eps * scale).fma(scale, self.squares / self.count).rsqrt();
        Standardizer { scale, gain, center: centered.then(|| [self.high * factor, -self.low * factor * gain]) }
    }
}

impl State for Moments {
    fn map_values(&self, change: &mut dyn FnMut(Any) -> Any) -> Self {
        let [count, unit, high, low, squares] = [self.count, self.unit, self.high, self.low, self.squares].map(change);
        Self { count, unit, high, low, squares }
    }
}

/// What takes a line's elements to a mean of 0 and a variance of 1. It is all that the backward pass keeps of a line.
#[derive(Clone, Copy)]
pub(super) struct Standardizer {
    scale: Any,
    gain: Any,
    /// What is taken off before the gain, and what is added after it.
    center: Option<[Any; 2]>,
}

impl Standardizer {
    pub fn parts(centered: bool) -> usize {
        if centered { 4 } else { 2 }
    }

    pub fn from_values(values: &[Any]) -> Self {
        Self { scale: values[0], gain: values[1], center: values[2..].try_into().ok() }
    }

    pub fn values(self) -> impl Iterator<Item = Any> {
        [self.scale, self.gain].into_iter().chain(self.center.into_iter().flatten())
    }

    pub fn apply(self, x: Any) -> Any {
        let Self { scale, gain, center } = self;
        center.map_or_else(|| x * scale * gain, |[high, shift]| x.fma(scale, -high).fma(gain, shift))
    }

    /// `1 / sqrt(variance + eps)`.
    pub fn slope(self) -> Any {
        self.scale * self.gain
    }

    /// The gradient by an element, over the slope. `means` are the line's, of `grad` and of `grad * standard`.
    pub fn project(self, standard: Any, grad: Any, means: [Any; 2]) -> Any {
        (-standard).fma(means[1], if self.center.is_some() { grad - means[0] } else { grad })
    }
}
