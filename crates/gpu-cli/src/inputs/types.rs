//! The element types that text inputs take.

use anyhow::Result;
use gpu_core::DType;
use gpu_io::Array;
use gpu_ops::registry::Op;

use super::location::{Dense, Matrix};

/// The inputs of ops that are integers, and those that are bool, whatever type the op computes in.
const INDICES: [&str; 8] = ["index", "indices", "indptr", "labels", "row", "col", "batch", "repeats"];
const MASKS: [&str; 2] = ["mask", "cond"];

/// The ops whose result outgrows the range of their input.
const SUMS: [&str; 2] = ["sum", "cumsum"];
const PRODUCTS: [&str; 2] = ["prod", "cumprod"];

fn holds(input: &Dense, dtype: DType) -> bool {
    match input {
        Dense::Typed(array) | Dense::Table(array) => array.exactly_as(dtype).is_ok(),
        Dense::Matrix(matrix) => matrix.entries.values_as(dtype).is_ok(),
    }
}

/// The type of one input of an op, if that does not follow the others.
pub fn own_type(name: &str, input: &Dense) -> Option<DType> {
    // Attention's mask may be one of floats to add.
    let is_mask = MASKS.contains(&name) && holds(input, DType::Bool);
    if INDICES.contains(&name) { Some(DType::I64) } else { is_mask.then_some(DType::Bool) }
}

/// Makes whole floats indices, and 0 and 1 a mask. Anything else is left for the op to refuse.
pub fn give_own_type(op: &Op, name: &str, input: &mut Dense) {
    let Dense::Typed(array) = input else { return };
    let is_float = array.dtype().is_float();
    let dtype = match (INDICES.contains(&name), MASKS.contains(&name)) {
        (true, _) if is_float => DType::I64,
        (_, true) if !(is_float && op.name().contains("attention")) => DType::Bool,
        _ => return,
    };
    if let Ok(converted) = array.exactly_as(dtype) {
        *array = converted;
    }
}

/// Whether an op's input has the type that it computes in.
pub fn is_operand(name: &str, input: &Dense) -> bool {
    match input {
        Dense::Typed(_) => !INDICES.contains(&name),
        _ => own_type(name, input).is_none(),
    }
}

/// Whether text or a sparse matrix, and no array of floats, decides the common type.
pub fn follows_untyped(operands: &[(&str, &Dense)]) -> bool {
    typed(operands).all(|dtype| !dtype.is_float()) && typed(operands).count() < operands.len()
}

fn typed(operands: &[(&str, &Dense)]) -> impl Iterator<Item = DType> {
    operands.iter().filter_map(|(_, input)| if let Dense::Typed(array) = input { Some(array.dtype()) } else { None })
}

/// Where no input is an array of floats, the first of the arrays' integer types that is `taken` and holds all the text.
pub fn integers_that_hold(operands: &[(&str, &Dense)], taken: &[DType]) -> Option<DType> {
    let holds_all = |dtype| {
        operands.iter().all(|(_, input)| match input {
            Dense::Typed(array) => !array.dtype().is_float(),
            _ => holds(input, dtype),
        })
    };
    typed(operands).find(|&dtype| dtype.is_integer() && taken.contains(&dtype) && holds_all(dtype))
}

/// The float type of the typed inputs; or else, for an op, their integer type if it holds the others; or else the
/// narrowest type that the op takes and that loses nothing but a real's last digits.
pub fn common_type(op: Option<&Op>, operands: &[(&str, &Dense)]) -> Result<DType> {
    if let Some(dtype) = typed(operands).find(|dtype| dtype.is_float()) {
        return Ok(dtype);
    }
    let taken = op.map_or(DType::ALL, Op::types);
    let inputs = || operands.iter().map(|&(_, input)| input);
    let is_typed = |input: &Dense| matches!(input, Dense::Typed(_));
    if let Some(op) = op {
        if let Some(dtype) = integers_that_hold(operands, taken) {
            return Ok(dtype);
        }
        if let [(_, only)] = operands
            && let Some(dtype) = type_of_totals(op, only)?
        {
            return Ok(dtype);
        }
    }
    if inputs().all(is_typed) {
        return Ok(DType::F32);
    }
    let widths = [DType::F32, DType::F64, DType::I64];
    let mut needed = 0;
    for input in inputs().filter(|input| op.is_some() || !is_typed(input)) {
        let dtype = least_type(input)?;
        needed = needed.max(widths.iter().position(|&width| width == dtype).unwrap_or(0));
    }
    let mut candidates = widths[needed..].iter().chain(widths.iter().rev()).chain(taken);
    Ok(*candidates.find(|dtype| taken.contains(dtype)).unwrap_or(&DType::F32))
}

/// For sums and products of integers, i64; or f64 if they could overflow that.
fn type_of_totals(op: &Op, input: &Dense) -> Result<Option<DType>> {
    let is_sum = SUMS.contains(&op.name());
    let values = match input {
        _ if !is_sum && !PRODUCTS.contains(&op.name()) => return Ok(None),
        Dense::Table(array) if array.dtype().is_integer() => array.to_vec::<i64>()?,
        Dense::Matrix(Matrix { entries, .. }) if entries.dtype().is_some_and(DType::is_integer) => {
            entries.values_as(DType::I64)?.to_vec()?
        }
        _ => return Ok(None),
    };
    let mut sizes = values.iter().map(|value| value.checked_abs());
    let bound = if is_sum {
        sizes.try_fold(0i64, |sum, size| sum.checked_add(size?))
    } else {
        sizes.try_fold(1i64, |product, size| product.checked_mul(size?.max(1)))
    };
    let needs_i64 = bound.is_some() || !holds(input, DType::F64);
    Ok(Some(if needs_i64 { DType::I64 } else { DType::F64 }))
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
