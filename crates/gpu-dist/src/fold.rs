//! Combining what the ranks have sent, on the device.

use gpu_core::internal::RawTensor;
use gpu_core::{bf16, f16, refuse, require};
use gpu_ops::prelude::*;

/// [`fold`] for some backend.
pub(crate) type Fold = fn(&RawTensor, Reduce) -> Result<RawTensor>;

/// Refuses what [`fold`] would, before anything is sent.
pub(crate) fn require_foldable(dtype: DType, reduce: Reduce) -> Result<()> {
    require!(reduce != Reduce::Mean || dtype.is_float(), "a mean takes floats, and the tensor holds {dtype}");
    Ok(())
}

/// From `[ranks, n]` to `[n]`, in the same type.
pub(crate) fn fold<B: Backend>(parts: &RawTensor, reduce: Reduce) -> Result<RawTensor> {
    let dtype = parts.dtype();
    macro_rules! numbers {
        ($ty:ty) => {{
            let parts = Tensor::<B, $ty>::from_raw(parts.clone());
            match reduce {
                Reduce::Sum => parts.sum(0)?.raw().to_dtype(dtype),
                Reduce::Prod => parts.prod(0)?.raw().to_dtype(dtype),
                Reduce::Min => Ok(parts.min(0)?.raw().clone()),
                Reduce::Max => Ok(parts.max(0)?.raw().clone()),
                _ => refuse!("{reduce:?} does not combine {dtype}"),
            }
        }};
    }
    macro_rules! floats {
        ($ty:ty) => {
            match reduce {
                Reduce::Mean => Ok(Tensor::<B, $ty>::from_raw(parts.clone()).mean(0)?.raw().clone()),
                _ => numbers!($ty),
            }
        };
    }
    let truths = || Tensor::<B, bool>::from_raw(parts.clone());
    match (dtype, reduce) {
        (DType::F32, _) => floats!(f32),
        (DType::F64, _) => floats!(f64),
        (DType::F16, _) => floats!(f16),
        (DType::Bf16, _) => floats!(bf16),
        (DType::I32, _) => numbers!(i32),
        (DType::I64, _) => numbers!(i64),
        (DType::U32, _) => numbers!(u32),
        (DType::Bool, Reduce::Sum | Reduce::Max) => Ok(truths().any(0)?.raw().clone()),
        (DType::Bool, Reduce::Prod | Reduce::Min) => Ok(truths().all(0)?.raw().clone()),
        _ => refuse!("{reduce:?} does not combine {dtype}"),
    }
}
