//! Gradients of closures, and the parameters that they are taken by.

mod parameters;
mod rules;
mod transforms;

use gpu_core::Result;
use gpu_core::internal::RawTensor;

pub use self::parameters::{Frozen, Parameters, Visitor};
pub(crate) use self::parameters::{Role, tensors_of};
pub use self::rules::{recompute, with_rule};
pub use self::transforms::{Pullback, grad, value_and_grad, vjp};
use crate::reduce::Source;

/// Sums a tensor down to a shape that broadcasts to its own.
pub(crate) fn sum_to(x: &RawTensor, shape: &[usize]) -> Result<RawTensor> {
    Source::from(x).sum_to(shape)
}
