//! Repeating each slice of a tensor some number of times.

use gpu_core::internal::{RawTensor, map_one};
use gpu_core::{DType, Result, require};

use super::gather::select_slices;
use super::shapes::at_least_1d;
use crate::reduce::{Extreme, Reducer, Source};
use crate::scan::cumsum;
use crate::select::searchsorted;

/// Slice `i` along `dim`, `repeats[i]` times. It waits for the device, to learn the result's size.
pub(super) fn repeat_interleave(x: &RawTensor, repeats: &RawTensor, dim: isize) -> Result<RawTensor> {
    repeats.require_on(x.runtime())?;
    let (x, given) = (at_least_1d(x)?, repeats.shape());
    let size = x.shape()[x.dim(dim)?];
    let matches = given.len() <= 1 && (repeats.len() == 1 || repeats.len() == size);
    require!(matches, "`repeats` has shape {given:?}, and must have one element or {size}, the size of dim {dim}");
    if size == 0 {
        return x.copy();
    }
    let repeats = repeats.to_dtype(DType::I64)?.expand(&[size])?;
    let ends = cumsum(&repeats, 0, false)?;
    // The first end to wrap is negative, as a bad count is.
    let least = Source::mapped(&[&repeats, &ends], DType::I64, |x| x[0].min(x[1]))?
        .reduce(Reducer::Extreme(Extreme::Least), ..)?;
    let found = RawTensor::stack(&[&least, &ends.select(0, size - 1)?], 0)?.to_vec::<i64>()?;
    require!(found[0] >= 0, "`repeats` holds a negative count, or adds up to more than i64 holds");
    let places = RawTensor::arange(x.runtime(), DType::I64, found[1] as usize)?;
    select_slices("repeat_interleave", &x, dim, &searchsorted(&ends, &places, true)?)
}

/// Each slice along `dim`, `count` times.
pub(super) fn repeat_each(x: &RawTensor, count: usize, dim: isize) -> Result<RawTensor> {
    let x = at_least_1d(x)?;
    let places = RawTensor::arange(x.runtime(), DType::I64, x.shape()[x.dim(dim)?].saturating_mul(count))?;
    let sources = map_one(&[&places], DType::I64, |place| place[0] / count as u64)?;
    select_slices("repeat_interleave", &x, dim, &sources)
}
