//! The sets of element types that ops accept.

use gpu_core::DType::{self, Bf16, Bool, F16, F32, F64, I32, I64, U32};
use gpu_core::internal::{Any, RawOperand, RawTensor};
use gpu_core::{Result, bf16, f16, require};

pub(crate) const ALL: &[DType] = DType::ALL;
pub(crate) const NUMBERS: &[DType] = &[F32, F64, F16, Bf16, I32, I64, U32];
pub(crate) const FLOATS: &[DType] = &[F32, F64, F16, Bf16];
pub(crate) const INDICES: &[DType] = &[I32, I64, U32];
pub(crate) const BOOL: &[DType] = &[Bool];

/// Refuses an input of any other type, by the input's name.
pub(crate) fn require_type(name: &str, tensor: &RawTensor, allowed: &[DType]) -> Result<()> {
    require!(
        allowed.contains(&tensor.dtype()),
        "`{name}` is {}, and must be one of {}; convert it with `cast`",
        tensor.dtype(),
        allowed.iter().map(DType::to_string).collect::<Vec<_>>().join(", ")
    );
    Ok(())
}

/// A number as a float type holds it, which is how limits and thresholds are compared with data. Integers keep it.
pub(crate) fn nearest_in(dtype: DType, number: f64) -> f64 {
    match dtype {
        F32 => (number as f32).into(),
        F16 => f16::from_f32(number as f32).into(),
        Bf16 => bf16::from_f32(number as f32).into(),
        _ => number,
    }
}

/// An operand that is compared with data of `dtype`: a number is first rounded to that.
pub(crate) fn as_limit(operand: RawOperand<'_>, dtype: DType) -> RawOperand<'_> {
    match operand {
        RawOperand::Number(number) if matches!(dtype, F16 | Bf16) => {
            let rounded = |bits: u64| Any::number(number.ty(), nearest_in(dtype, f32::from_bits(bits as u32).into()));
            RawOperand::Number(number.known_bits().map_or(number, rounded))
        }
        _ => operand,
    }
}
