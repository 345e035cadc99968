//! The elements in another order, with a border, or several times.

use std::cmp::Reverse;

use gpu_core::internal::{Any, Const, Dims, Grid, Launch, Out, RawTensor, Walk};
use gpu_core::{DType, Result, refuse, require};
use gpu_ir::{Value, group_id, local_id, when, workgroup_size};

use crate::index::segment_reduce;
use crate::{Over, Reduce};

/// The bytes that an invocation has in flight.
const FLIPPED_TOGETHER: usize = 16;

/// The result's dims lie in memory in the order of those of `x`, so that loads and stores both follow it.
pub(crate) fn flip(x: &RawTensor, dims: &[isize]) -> Result<RawTensor> {
    let flipped = Over::from(dims).resolve(x.rank())?;
    let mut order: Dims = (0..x.rank()).collect();
    if !x.is_contiguous() && !x.strides().contains(&0) {
        order.sort_by_key(|&dim| Reverse(x.strides()[dim]));
    }
    let strides = |of_flipped: bool| -> Dims {
        order.iter().map(|dim| if flipped.contains(dim) == of_flipped { x.strides()[*dim] } else { 0 }).collect()
    };
    let shape: Dims = order.iter().map(|&dim| x.shape()[dim]).collect();
    let walk = Walk::new(&shape, [&*strides(false), &*strides(true)]);
    let start: usize = flipped.iter().map(|&dim| x.shape()[dim].saturating_sub(1) * x.strides()[dim]).sum();
    let (runtime, out) = (x.runtime(), x.new_uninitialized(x.dtype(), &shape)?);
    let each = (FLIPPED_TOGETHER / x.dtype().size()).min(8);
    let grid = Grid::covering(runtime, x.len().div_ceil(each));
    let arguments = (x.detach(), walk, start, Out(&out), x.len(), Const(each as u32));
    let launch = Launch::new(runtime, "flip", grid, arguments, |(x, offsets, start, out, count, each)| {
        let first = group_id() * (workgroup_size() * each) + local_id();
        let load = |position: Value<usize>| {
            let offsets = offsets.at(position.min(count - 1));
            (position, x.load(start - offsets[1] + offsets[0]))
        };
        let loaded: Vec<_> = (0..each).map(|step| load(first + step * workgroup_size())).collect();
        loaded.into_iter().for_each(|(position, value)| when(position.lt(count), || out.store(position, value)));
    });
    // SAFETY: `start` is the sum of the flipped dims' largest offsets, so each load is of an element of `x`.
    unsafe { launch.run_unchecked()? };
    let (dims, mut back) = (dims.to_vec(), order);
    order.iter().enumerate().for_each(|(place, &dim)| back[dim] = place);
    Ok(x.linear_op("flip", out.reorder(&back), move |grad| flip(grad, &dims)))
}

pub(super) fn roll(x: &RawTensor, shift: isize, dim: isize) -> Result<RawTensor> {
    // As in PyTorch, a scalar answers to the dims of a list.
    if x.rank() == 0 {
        return roll(&x.reshape(&[1])?, shift, dim)?.reshape(&[]);
    }
    let (size, whole) = (x.shape()[x.dim(dim)?], x.detach());
    let kept = size - shift.checked_rem_euclid(size as isize).unwrap_or(0) as usize;
    let rolled = RawTensor::concat(&[&whole.slice(dim, kept, size, 1)?, &whole.slice(dim, 0, kept, 1)?], dim)?;
    Ok(x.linear_op("roll", rolled, move |grad| roll(grad, kept as isize, dim)))
}

/// `counts` has a pair for each of the last dims, from the last backwards.
pub(super) fn pad(x: &RawTensor, counts: &[isize], value: Any) -> Result<RawTensor> {
    let (pairs, []) = counts.as_chunks::<2>() else { refuse!("`pad` is {counts:?}, and must list pairs") };
    require!(pairs.len() <= x.rank(), "`pad` has {} pairs, and the tensor {} dims", pairs.len(), x.rank());
    let (mut kept, mut shape, mut starts) = (x.clone(), *x.shape(), x.shape().iter().map(|_| 0).collect::<Dims>());
    for (dim, pair) in (0..x.rank()).rev().zip(pairs) {
        let (size, [before, after]) = (shape[dim], pair.map(|count| count.max(0).unsigned_abs()));
        let [front, back] = pair.map(|count| count.min(0).unsigned_abs());
        require!(front.saturating_add(back) <= size, "`pad` cuts more than the {size} positions of dim {dim}");
        kept = kept.slice(dim as isize, front, size - back, 1)?;
        (starts[dim], shape[dim]) = (before, kept.shape()[dim].saturating_add(before + after));
    }
    let sizes = *kept.shape();
    let inside = move |padded: &RawTensor| {
        let cut = |view: RawTensor, dim: usize| view.slice(dim as isize, starts[dim], starts[dim] + sizes[dim], 1);
        (0..sizes.len()).try_fold(padded.clone(), cut)
    };
    let padded = RawTensor::full(x.runtime(), x.dtype(), &shape, value)?;
    inside(&padded)?.copy_from(&kept.detach())?;
    Ok(kept.linear_op("pad", padded, inside))
}

/// The whole tensor so many times along each dim. Further counts in front add dims.
pub(super) fn repeat(x: &RawTensor, counts: &[isize]) -> Result<RawTensor> {
    require!(counts.len() >= x.rank(), "{counts:?} lacks a count for each of the {} dims", x.rank());
    let mut tiled = x.reshape(&[&vec![1; counts.len() - x.rank()], &**x.shape()].concat())?;
    for (dim, &count) in counts.iter().enumerate().rev().filter(|&(_, &count)| count != 1) {
        let Ok(count) = usize::try_from(count) else { refuse!("{counts:?} has a negative count") };
        let shape = *tiled.shape();
        let (outer, inner) = (shape[..dim].iter().product(), shape[dim..].iter().product());
        let copies = tiled.reshape(&[outer, 1, inner])?.expand(&[outer, count, inner])?;
        tiled = copies.reshape(&shape.with(dim, shape[dim].saturating_mul(count)))?;
    }
    let is_own = tiled.is_contiguous() && tiled.buffer_id() != x.buffer_id();
    if is_own { Ok(tiled) } else { tiled.copy() }
}

/// A view of the windows of `size` positions of a dim, `step` apart. A new last dim runs through each.
pub(super) fn unfold(x: &RawTensor, dim: isize, size: usize, step: usize) -> Result<RawTensor> {
    let dim = x.dim(dim)?;
    let (windows, whole) = (x.detach().windows(dim, size, step)?, x.shape()[dim]);
    Ok(x.linear_op("unfold", windows, move |grad| fold(grad, dim, whole, step)))
}

/// Adds up the windows of [`unfold`] where they came from, in a dim of `whole` positions.
fn fold(windows: &RawTensor, dim: usize, whole: usize, step: usize) -> Result<RawTensor> {
    let last = windows.rank() - 1;
    let (size, others) = (windows.shape()[last], (0..last).filter(|&other| other != dim));
    let places = RawTensor::arange(windows.runtime(), DType::I64, whole)?.windows(0, size, step)?.flatten()?;
    let rows = windows.reorder(&[dim, last].into_iter().chain(others).collect::<Dims>());
    let rows = rows.reshape(&[&[places.len()], &rows.shape()[2..]].concat())?;
    let order: Dims = (1..=dim).chain([0]).chain(dim + 1..last).collect();
    Ok(segment_reduce(&rows, &places, whole, Reduce::Sum)?.reorder(&order))
}
