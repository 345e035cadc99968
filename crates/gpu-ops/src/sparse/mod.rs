//! Sparse matrices and graphs.
//!
//! A [`Pattern`] says where the entries are, and has three kernels that take a closure: `fold_rows`, `map_entries`
//! and `sum_features`. The ops are short compositions of those.

mod attention;
mod backward;
mod build;
mod compressed;
mod csr;
mod entries;
mod features;
mod fold;
mod ids;
mod loops;
mod matrix;
mod operand;
mod pattern;
mod rows;
mod schedule;
mod stage;
mod subset;
mod table;
mod terms;
mod tiles;

pub use self::attention::GatGradients;
pub use self::compressed::Compressed;
pub use self::csr::Csr;
pub use self::features::GraphFeatures;
pub(crate) use self::fold::Fold;
pub(crate) use self::matrix::RawCsr;
pub(crate) use self::operand::Side;
pub(crate) use self::pattern::Pattern;
pub(crate) use self::table::OPS;

use std::sync::Arc;

use gpu_core::internal::{Any, RawTensor, Runtime};
use gpu_core::{DType, Result, require};

/// A view of so many ones.
fn ones(runtime: &Arc<Runtime>, dtype: DType, count: usize) -> Result<RawTensor> {
    RawTensor::full(runtime, dtype, &[], Any::number(dtype.register(), 1))?.expand(&[count])
}

/// Refuses any other shape. A size of `None` is free, and `meaning` names the dims.
fn require_shape(name: &str, tensor: &RawTensor, sizes: &[Option<usize>], meaning: &str) -> Result<()> {
    let shape = tensor.shape();
    let fits =
        shape.len() == sizes.len() && shape.iter().zip(sizes).all(|(&own, size)| size.is_none_or(|size| size == own));
    let wanted =
        || sizes.iter().map(|size| size.map_or("_".into(), |size| size.to_string())).collect::<Vec<_>>().join(", ");
    require!(fits, "`{name}` has shape {shape:?}, and must be [{meaning}], which is [{}]", wanted());
    Ok(())
}
