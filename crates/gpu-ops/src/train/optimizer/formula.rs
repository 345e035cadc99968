//! The arithmetic of a step: what all elements share, and what becomes of each.

use gpu_core::internal::Any;
use gpu_core::{DType, Result};

use super::{Adam, Schedule, Sgd};

#[derive(Clone, Copy, Debug)]
pub(super) enum Rule {
    Adam(Adam),
    Sgd(Sgd),
}

impl Rule {
    pub fn name(self) -> &'static str {
        if matches!(self, Self::Adam(_)) { "adam" } else { "sgd" }
    }

    /// Checks the options, and names the tensors that the rule keeps for each parameter.
    pub fn averages(self) -> Result<&'static [&'static str]> {
        match self {
            Self::Adam(adam) => adam.averages(),
            Self::Sgd(sgd) => sgd.averages(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Formula {
    pub rule: Rule,
    pub schedule: Schedule,
    pub max_norm: Option<f64>,
    pub max_value: Option<f64>,
}

impl Formula {
    /// What all elements share, from the steps taken, the learning rate and, if it is clipped, the gradients' norm.
    pub fn factors(self, clock: &[Any]) -> Vec<Any> {
        let rate = self.schedule.rate(clock[1], clock[0]);
        let mut factors = if let Rule::Adam(adam) = self.rule { adam.factors(clock[0] + 1, rate) } else { vec![rate] };
        factors.extend(self.max_norm.map(|max_norm| (max_norm / (clock[2] + 1e-6)).minimum(1)));
        factors
    }

    /// From an element's value of type `dtype`, its averages and its master weight if it `has_master`, the next.
    pub fn update(self, dtype: DType, has_master: bool, factors: &[Any], gradient: Any, held: &[Any]) -> Vec<Any> {
        let factors: Vec<_> = factors.iter().map(|factor| factor.cast_to(gradient.ty())).collect();
        let gradient = self.max_norm.map_or(gradient, |_| gradient * factors[factors.len() - 1]);
        let gradient = self.max_value.map_or(gradient, |limit| gradient.clamp(-limit, limit));
        let (averages, master) = held[1..].split_at(held.len() - 1 - usize::from(has_master));
        // A weight that its master no longer rounds to has been overwritten, and wins.
        let value = master
            .first()
            .map_or(held[0], |&master| master.round_to(dtype.format()).eq(held[0]).select(master, held[0]));
        let mut next = match self.rule {
            Rule::Adam(adam) => adam.update(&factors, gradient, value, averages),
            Rule::Sgd(sgd) => sgd.update(factors[0], gradient, value, averages),
        };
        next.extend(has_master.then_some(next[0]));
        next
    }
}
