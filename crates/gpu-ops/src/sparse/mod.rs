//! Sparse matrices and graphs.
//!
//! A [`Pattern`] says where the entries are, and a `Formula` what to compute for each. Three kernels combine its terms:
//! `fold`, `map_entries` and `sum_features`. The ops are short compositions of those, and take their gradients from them.

mod algebra;
mod asynchronous;
mod attend;
mod attention;
mod backward;
mod batch;
mod build;
mod compressed;
mod copies;
mod csr;
mod entries;
mod features;
mod fold;
mod formula;
mod geometry;
mod halo;
mod heads;
mod ids;
mod loops;
mod matrix;
mod messages;
mod operand;
mod passing;
mod pattern;
mod piece;
mod quick_schedule;
mod rows;
mod rule;
mod sampler;
mod schedule;
mod stage;
mod subset;
mod table;
mod terms;
mod tiles;

pub use self::attention::GatGradients;
pub use self::batch::{GraphBatch, MiniBatch};
pub use self::compressed::Compressed;
pub use self::csr::Csr;
pub use self::features::GraphFeatures;
pub(crate) use self::fold::Fold;
pub(crate) use self::geometry::OPS as GEOMETRY_OPS;
pub(crate) use self::matrix::RawCsr;
pub(crate) use self::operand::Side;
pub use self::passing::{Edge, MessageInputs, Receiver, Sender, Shared};
pub(crate) use self::pattern::Pattern;
pub use self::sampler::SampledBlocks;
pub(crate) use self::table::OPS;

use std::sync::Arc;

use gpu_core::internal::{Any, RawTensor, Runtime};
use gpu_core::{DType, Result, require};

/// A view of ones.
fn ones(runtime: &Arc<Runtime>, dtype: DType, shape: &[usize]) -> Result<RawTensor> {
    RawTensor::full(runtime, dtype, &[], Any::number(dtype.register(), 1))?.expand(shape)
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
