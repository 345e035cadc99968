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
use crate::reduce::{Reducer, Source};

/// Sums a tensor down to a shape that broadcasts to its own.
pub(crate) fn sum_to(x: &RawTensor, shape: &[usize]) -> Result<RawTensor> {
    let (whole, added) = (*x.shape(), x.rank() - shape.len());
    let is_summed = |&dim: &usize| whole[dim] != 1 && (dim < added || shape[dim - added] == 1);
    let dims: Vec<_> = (0..x.rank()).filter(is_summed).map(|dim| dim as isize).collect();
    if dims.is_empty() {
        return x.reshape(shape);
    }
    let sum = Source::from(&x.detach()).reduce(Reducer::Sum, &*dims)?.reshape(shape)?;
    Ok(x.linear_op("sum", sum, move |grad| grad.expand(&whole)))
}
