//! Stable sorting, and the first few of each line.

mod candidates;
mod network;
mod order;
mod radix;
mod top;

use gpu_core::internal::{Dims, RawTensor, Saved, op, resolve_dim};
use gpu_core::{Backend, DType, Element, Error, ErrorKind, Int, Result, Tensor, require};

use self::candidates::Candidates;
pub(crate) use self::order::Order;
use self::radix::Payload;
use crate::index::put_back;
use crate::registry::Op;
use crate::types::ALL;

/// Positions travel as `u32`, with room for the padding past a line's end.
const MAX_LEN: usize = 1 << 31;

pub(crate) const OPS: &[Op] = &[
    Op::new(
        "sort(x; dim, [descending]) -> values, indices",
        ALL,
        "Sorts along a dim. Equal elements keep their order, and NaN is the largest.",
        |call| {
            let descending = call.optional_parameter("descending")?.unwrap_or(false);
            Ok(<[_; 2]>::from(sort(call.input("x")?, call.parameter("dim")?, descending)?).into())
        },
    ),
    Op::new("argsort(x; dim, [descending])", ALL, "The indices of `sort`.", |call| {
        let descending = call.optional_parameter("descending")?.unwrap_or(false);
        Ok(vec![sort(call.input("x")?, call.parameter("dim")?, descending)?.1])
    }),
    Op::new(
        "topk(x; k, dim, [largest]) -> values, indices",
        ALL,
        "The `k` largest along a dim, or the smallest, in order. The lower index wins among equals; NaN is the largest.",
        |call| {
            let largest = call.optional_parameter("largest")?.unwrap_or(true);
            Ok(<[_; 2]>::from(topk(call.input("x")?, call.parameter("k")?, call.parameter("dim")?, largest)?).into())
        },
    ),
];

/// Sorting along a dim of up to 2³¹ elements. Most methods give the values, and the index along the dim that each
/// came from. Equal elements keep their order, `-0.0` equals `0.0`, and NaN is the largest.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::new(&device, &[2, -1, 7, 2])?;
/// let (values, indices) = x.sort(0)?;
/// assert_eq!((values.to_vec()?, indices.to_vec()?), (vec![-1, 2, 2, 7], vec![1, 0, 3, 2]));
/// assert_eq!(x.sort_descending(0)?.1.to_vec()?, [2, 0, 3, 1]);
/// assert_eq!(x.argsort(0)?.to_vec()?, [1, 0, 3, 2]);
/// assert_eq!(x.argsort_descending(0)?.to_vec()?, [2, 0, 3, 1]);
/// assert_eq!(x.topk(2, 0)?.0.to_vec()?, [7, 2]);
/// assert_eq!(x.topk_smallest(2, 0)?.0.to_vec()?, [-1, 2]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Sorting<B: Backend, T: Element>: crate::sealed::Sealed + Sized {
    /// From the smallest to the largest. [Example](Self#example)
    fn sort(&self, dim: impl Int) -> Result<(Self, Tensor<B, i64>)>;

    /// From the largest to the smallest. [Example](Self#example)
    fn sort_descending(&self, dim: impl Int) -> Result<(Self, Tensor<B, i64>)>;

    /// The indices of [`sort`](Self::sort). [Example](Self#example)
    fn argsort(&self, dim: impl Int) -> Result<Tensor<B, i64>>;

    /// The indices of [`sort_descending`](Self::sort_descending). [Example](Self#example)
    fn argsort_descending(&self, dim: impl Int) -> Result<Tensor<B, i64>>;

    /// The first `k` of [`sort_descending`](Self::sort_descending), without sorting the rest. [Example](Self#example)
    fn topk(&self, k: usize, dim: impl Int) -> Result<(Self, Tensor<B, i64>)>;

    /// The first `k` of [`sort`](Self::sort), without sorting the rest. [Example](Self#example)
    fn topk_smallest(&self, k: usize, dim: impl Int) -> Result<(Self, Tensor<B, i64>)>;
}

impl<B: Backend, T: Element> Sorting<B, T> for Tensor<B, T> {
    fn sort(&self, dim: impl Int) -> Result<(Self, Tensor<B, i64>)> {
        typed("sort", || sort(self.raw(), dim.signed(), false))
    }

    fn sort_descending(&self, dim: impl Int) -> Result<(Self, Tensor<B, i64>)> {
        typed("sort", || sort(self.raw(), dim.signed(), true))
    }

    fn argsort(&self, dim: impl Int) -> Result<Tensor<B, i64>> {
        Tensor::from_op("argsort", || Ok(sort(self.raw(), dim.signed(), false)?.1))
    }

    fn argsort_descending(&self, dim: impl Int) -> Result<Tensor<B, i64>> {
        Tensor::from_op("argsort", || Ok(sort(self.raw(), dim.signed(), true)?.1))
    }

    fn topk(&self, k: usize, dim: impl Int) -> Result<(Self, Tensor<B, i64>)> {
        typed("topk", || topk(self.raw(), k, dim.signed(), true))
    }

    fn topk_smallest(&self, k: usize, dim: impl Int) -> Result<(Self, Tensor<B, i64>)> {
        typed("topk", || topk(self.raw(), k, dim.signed(), false))
    }
}

fn typed<B: Backend, T: Element>(
    name: &'static str,
    body: impl FnOnce() -> Result<Sorted>,
) -> Result<(Tensor<B, T>, Tensor<B, i64>)> {
    let (values, indices) = op(name, body)?;
    Ok((Tensor::from_raw(values), Tensor::from_raw(indices)))
}

/// Contiguous tensors of elements in order, and of what came with each.
type Sorted = (RawTensor, RawTensor);

/// The values, and their indices as `i64`.
pub(crate) fn sort(x: &RawTensor, dim: isize, descending: bool) -> Result<Sorted> {
    let order = Order::by_value(x.dtype(), descending);
    Ok(tracked("sort", x, dim, along(x, dim, None, DType::I64, |rows| sort_rows(rows, order, rows.shape()[1]))?))
}

/// The values, and their indices as `i64`.
pub(crate) fn topk(x: &RawTensor, k: usize, dim: isize, largest: bool) -> Result<Sorted> {
    let order = Order::by_value(x.dtype(), largest);
    Ok(tracked("topk", x, dim, along(x, dim, Some(k), DType::I64, |rows| top::first(rows, order, k))?))
}

/// Each value's gradient goes back to where the value came from.
fn tracked(op: &'static str, x: &RawTensor, dim: isize, (values, indices): Sorted) -> Sorted {
    let (shape, saved) = (*x.shape(), Saved::new(&indices));
    (x.linear_op(op, values, move |grad| put_back(op, grad, dim, saved.get()?, &shape)), indices)
}

/// The bits that numbers below `count` need.
pub(crate) fn bits_for(count: usize) -> u32 {
    usize::BITS - count.saturating_sub(1).leading_zeros()
}

/// Sorts integers in `0..1 << bits` along the last dim, stably, and gives them with their former positions as `u32`.
/// Other keys give unspecified results, but positions that are in range.
pub(crate) fn sort_keys(keys: &RawTensor, bits: u32) -> Result<Sorted> {
    let order = Order::by_bits(keys.dtype(), bits);
    along(keys, -1, None, DType::U32, |rows| radix::sort_rows(rows, order, Payload::Positions(DType::U32)))
}

/// As [`sort_keys`], with a payload of the keys' shape in place of positions.
pub(crate) fn sort_pairs(keys: &RawTensor, bits: u32, payload: &RawTensor) -> Result<Sorted> {
    along(keys, -1, None, payload.dtype(), |rows| {
        let payload = payload.contiguous()?.reshape(rows.shape())?;
        radix::sort_rows(rows, Order::by_bits(keys.dtype(), bits), Payload::Tensor(&payload))
    })
}

/// Calls `sort` with the lines along a dim as a contiguous matrix, unless the results, of `k` a line, are empty.
fn along(
    x: &RawTensor,
    dim: isize,
    k: Option<usize>,
    payload: DType,
    sort: impl FnOnce(&RawTensor) -> Result<Sorted>,
) -> Result<Sorted> {
    let lines = if x.rank() == 0 { x.detach().reshape(&[1])? } else { x.detach() };
    let dim = resolve_dim(dim, lines.rank())?;
    let (len, last) = (lines.shape()[dim], lines.rank() - 1);
    let k = k.unwrap_or(len);
    require!(k <= len, "`k` is {k}, and dim {dim} has only {len} elements");
    let shape: Dims = if x.rank() == 0 && k == 1 { *x.shape() } else { lines.shape().with(dim, k) };
    if shape.contains(&0) {
        return Ok((x.new_uninitialized(x.dtype(), &shape)?, x.new_uninitialized(payload, &shape)?));
    }
    if len > MAX_LEN {
        let message = format!("dim {dim} has {len} elements, and at most {MAX_LEN} can be sorted");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let lines = lines.transpose(dim as isize, -1)?.contiguous()?;
    let (values, carried) = sort(&lines.reshape(&[lines.len() / len, len])?)?;
    let restore = |rows: RawTensor| {
        rows.reshape(&lines.shape().with(last, k))?.transpose(dim as isize, -1)?.contiguous()?.reshape(&shape)
    };
    Ok((restore(values)?, restore(carried)?))
}

/// The first `k` of each row of a contiguous matrix, and their positions as `i64`.
fn sort_rows(x: &RawTensor, order: Order, k: usize) -> Result<Sorted> {
    if x.shape()[1] <= network::capacity(x, order) {
        return network::first(&Candidates { x, order, groups: None }, k);
    }
    let (values, positions) = radix::sort_rows(x, order, Payload::Positions(DType::I64))?;
    // A view would keep all of the sorted rows in memory.
    let first = |all: RawTensor| if k == x.shape()[1] { Ok(all) } else { all.slice(1, 0, k, 1)?.copy() };
    Ok((first(values)?, first(positions)?))
}
