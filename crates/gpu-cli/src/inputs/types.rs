//! The element types that text inputs take.

use anyhow::Result;
use gpu_core::DType;
use gpu_io::Array;
use gpu_ops::registry::Op;

use super::location::{Dense, Matrix};

/// The inputs of ops that are integers, and those that are bool, whatever type the op computes in.
const INDICES: [&str; 11] =
    ["index", "indices", "indptr", "labels", "row", "col", "batch", "repeats", "offsets", "q_offsets", "k_offsets"];
const MASKS: [&str; 2] = ["mask", "cond"];

/// The type of one input of an op, if that does not follow the others.
pub fn own_type(name: &str, input: &Dense) -> Option<DType> {
    let holds = |dtype| match input {
        Dense::Typed(array) | Dense::Table(array) => array.exactly_as(dtype).is_ok(),
        Dense::Matrix(matrix) => matrix.entries.values_as(dtype).is_ok(),
    };
    // Attention's mask may be one of floats to add.
    let is_mask = MASKS.contains(&name) && holds(DType::Bool);
    if INDICES.contains(&name) { Some(DType::I64) } else { is_mask.then_some(DType::Bool) }
}

/// The float type of the typed inputs; or else, for an op, the integer type of its typed operands; or else the
/// narrowest type that the op takes and that loses nothing but a real's last digits.
pub fn common_type<'a>(op: Option<&Op>, inputs: impl Iterator<Item = (&'a str, &'a Dense)>) -> Result<DType> {
    let (mut typed, mut untyped) = (Vec::new(), Vec::new());
    for (name, input) in inputs {
        match input {
            Dense::Typed(array) if array.dtype().is_float() => return Ok(array.dtype()),
            Dense::Typed(array) if op.is_some() && !INDICES.contains(&name) => typed.push(array.dtype()),
            Dense::Typed(_) => {}
            _ if op.is_some() && own_type(name, input).is_some() => {}
            _ => untyped.push(input),
        }
    }
    let taken = op.map_or(DType::ALL, Op::types);
    if let Some(dtype) = typed.into_iter().find(|dtype| dtype.is_integer() && taken.contains(dtype)) {
        return Ok(dtype);
    }
    let widths = [DType::F32, DType::F64, DType::I64];
    let mut needed = 0;
    for input in untyped {
        let dtype = least_type(input)?;
        needed = needed.max(widths.iter().position(|&width| width == dtype).unwrap_or(0));
    }
    let mut candidates = widths[needed..].iter().chain(widths.iter().rev()).chain(taken);
    Ok(*candidates.find(|dtype| taken.contains(dtype)).unwrap_or(&DType::F32))
}

fn least_type(input: &Dense) -> Result<DType> {
    Ok(match input {
        Dense::Typed(array) | Dense::Table(array) => least_for(array),
        Dense::Matrix(Matrix { entries, is_typed }) => match entries.dtype() {
            None => DType::F32,
            Some(dtype) if *is_typed && dtype.is_float() => dtype,
            Some(dtype) => least_for(&entries.values_as(dtype)?),
        },
    })
}

/// f32, unless that would change a whole number or take a value out of its range.
fn least_for(values: &Array) -> DType {
    /// From here on every f64 is whole, and no sign of a count or an id.
    const EXACT: f64 = (1u64 << 53) as f64;
    let Ok(reals) = values.to_vec::<f64>() else { return DType::I64 };
    let suits_f32 = |&value: &f64| {
        let (narrow, is_integer) =
            (value as f32, values.dtype().is_integer() || value.fract() == 0.0 && value.abs() <= EXACT);
        f64::from(narrow) == value || value.is_nan() || !is_integer && narrow.is_normal()
    };
    if reals.iter().all(suits_f32) { DType::F32 } else { DType::F64 }
}
