//! What a scatter does where values meet.

use gpu_core::internal::{Any, AnyArray};
use gpu_ir::internal::Type;
use gpu_ir::{branch, target};

use super::sums::keep_residual;
use crate::Reduce;
use crate::reduce::{Extreme, Reducer};

/// From here up, what a flushing addition loses is less than what it rounds away: 2⁻¹⁰⁰.
const SAFE_FROM_FLUSHING: f32 = 1.0 / (1u128 << 100) as f32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Update {
    /// One of the values replaces the element.
    Assign,
    /// The last of the values replaces the element.
    AssignLast,
    /// The values are combined, with the element if `include_self`. An element that none goes to is kept.
    Reduce { reduce: Reduce, include_self: bool },
}

impl Update {
    pub const ADD: Self = Self::with_self(Reduce::Sum);

    pub const fn with_self(reduce: Reduce) -> Self {
        Self::Reduce { reduce, include_self: true }
    }

    pub(super) fn reduce(self) -> Option<Reduce> {
        match self {
            Self::Assign | Self::AssignLast => None,
            Self::Reduce { reduce, .. } => Some(reduce),
        }
    }

    pub(super) fn includes_self(self) -> bool {
        matches!(self, Self::Reduce { include_self: true, .. })
    }

    /// The arithmetic of values that meet. An assignment keeps one value, as a plain sum does.
    pub(super) fn reducer(self, ty: Type) -> Reducer {
        match self.reduce() {
            None => Reducer::Sum,
            Some(Reduce::Sum) => Reducer::sum_of(ty),
            Some(Reduce::Mean) => Reducer::Mean,
            Some(Reduce::Prod) => Reducer::Prod,
            Some(Reduce::Min) => Reducer::Extreme(Extreme::Least),
            Some(Reduce::Max) => Reducer::Extreme(Extreme::Greatest),
        }
    }

    /// The state that changes nothing when it comes first.
    pub(super) fn identity(self, ty: Type) -> Vec<Any> {
        self.reducer(ty).identity(ty, Type::I64)
    }

    pub(super) fn merge(self, earlier: Vec<Any>, later: Vec<Any>) -> Vec<Any> {
        if self.reduce().is_none() { later } else { self.reducer(later[0].ty()).merge(earlier, later) }
    }

    /// Combines a value into an array's first element, which others may be changing, and gives what that was. The
    /// update is a sum, or its state is one value.
    pub(super) fn apply_atomically(self, array: AnyArray, value: Any) -> Any {
        match self.reduce() {
            None => array.atomic_exchange(0, value),
            Some(Reduce::Sum | Reduce::Mean) => array.atomic_add(0, value),
            Some(Reduce::Prod) => array.atomic_update(0, |old| old * value),
            Some(Reduce::Min) => array.atomic_min(0, value),
            Some(Reduce::Max) => array.atomic_max(0, value),
        }
    }

    /// The same in a tensor, where an assignment needs no atomic. What a sum loses goes to `residual`, if given.
    pub(super) fn apply_in_tensor(self, tensor: AnyArray, residual: Option<AnyArray>, value: Any) {
        let usual = || keep_residual(residual, self.apply_atomically(tensor, value), value);
        match self.reduce() {
            None => tensor.store(0, value),
            // CUDA's instruction flushes subnormals, though its arithmetic keeps them.
            Some(Reduce::Sum) if value.ty() == Type::F32 && target().f32_atomic_add && target().subnormals => {
                let exactly = || keep_residual(residual, tensor.atomic_update(0, |old| old + value), value);
                branch(value.abs().lt(SAFE_FROM_FLUSHING), exactly, usual);
            }
            Some(_) => usual(),
        }
    }
}
