//! What the suite and the manual's tests share.

use gpu_core::DType::{self, Bf16, F16, F32, F64, I32, I64, U32};
use gpu_ops::registry::Op;

/// The types that the manual calls floats.
pub const FLOATS: &[DType] = &[F32, F64, F16, Bf16];
/// The types that the manual calls numbers.
pub const NUMBERS: &[DType] = &[F32, F64, F16, Bf16, I32, I64, U32];

/// The start of an op's row in the manual: all that the registry decides.
pub fn described(op: &Op) -> String {
    let named = [("all", DType::ALL), ("numbers", NUMBERS), ("floats", FLOATS)];
    let types = match named.iter().find(|(_, types)| *types == op.types()) {
        Some((name, _)) => name.to_string(),
        None => op.types().iter().map(DType::to_string).collect::<Vec<_>>().join(", "),
    };
    format!("| `{}` | {} | {types} |", op.signature(), op.summary().replace('|', "\\|"))
}

/// The pages whose examples are tests.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/autodiff.md")]
#[doc = include_str!("../../docs/layers.md")]
#[doc = include_str!("../../docs/custom-ops.md")]
#[doc = include_str!("../../docs/ops/attention.md")]
#[doc = include_str!("../../docs/ops/messages.md")]
#[doc = include_str!("../../docs/distributed.md")]
#[doc = include_str!("../../docs/wgsl.md")]
#[doc = include_str!("../../docs/runtime.md")]
struct Manual;
