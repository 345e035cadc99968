//! Gathering and scattering by indices.

mod atomic;
mod bands;
mod gather;
mod guard;
mod job;
mod repeat;
mod rule;
mod runs;
mod scatter;
mod shapes;
mod sorted;
mod stage;
mod sums;
mod typed;
mod update;

use gpu_core::Result;
use gpu_core::internal::{RawOperand, RawTensor};

pub(crate) use self::gather::{embedding, gather, index_select};
pub(crate) use self::rule::put_back;
pub(crate) use self::scatter::{Scatter, index_add, segment_reduce};
pub use self::typed::{Indexing, Repeats};
pub(crate) use self::update::Update;
use crate::registry::{Call, Op};
use crate::types::{ALL, INDICES};

pub(crate) const OPS: &[Op] = &[
    Op::new(
        "gather(x, index; dim)",
        ALL,
        "`out[i][j] = x[i][index[i][j]]` for dim 1, and likewise for others.",
        |call| Ok(vec![gather(call.input("x")?, call.parameter("dim")?, index(call)?)?]),
    ),
    Op::new("index_select(x, index; dim)", ALL, "The slices along a dim that a list of indices names.", |call| {
        Ok(vec![index_select(call.input("x")?, call.parameter("dim")?, index(call)?)?])
    }),
    Op::new("embedding(weight, index)", ALL, "The rows of `weight` that `index` names, in its shape.", |call| {
        Ok(vec![embedding(call.input("weight")?, index(call)?)?])
    }),
    Op::new("repeat_interleave(x, repeats; dim)", ALL, "Slice `i` along a dim, `repeats[i]` times.", |call| {
        Ok(vec![repeat::repeat_interleave(
            call.input("x")?,
            call.input_of("repeats", INDICES)?,
            call.parameter("dim")?,
        )?])
    }),
    Op::new("index_add(x, index, src; dim)", ALL, "`x`, with slice `i` of `src` added to slice `index[i]`.", |call| {
        Ok(vec![index_add(call.input("x")?, call.parameter("dim")?, index(call)?, call.input("src")?)?])
    }),
    Op::new(
        "scatter(x, index, src; dim)",
        ALL,
        "`out[i][index[i][j]] = src[i][j]` for dim 1. Of duplicates one wins: the last, in deterministic mode.",
        |call| scatter(call, "scatter", RawOperand::Tensor(call.input("src")?), Update::Assign),
    ),
    Op::new("scatter_value(x, index; dim, value)", ALL, "As `scatter`, with one value for all.", |call| {
        let value = call.number("value", call.input("x")?.dtype())?;
        scatter(call, "scatter_value", RawOperand::Number(value), Update::Assign)
    }),
    Op::new("scatter_add(x, index, src; dim)", ALL, "`out[i][index[i][j]] += src[i][j]` for dim 1.", |call| {
        scatter(call, "scatter_add", RawOperand::Tensor(call.input("src")?), Update::ADD)
    }),
    Op::new(
        "scatter_reduce(x, index, src; dim, reduce, include_self)",
        ALL,
        "As `scatter_add`, by sum, prod, mean, min or max, and without the element of `x` unless `include_self`.",
        |call| {
            let (reduce, include_self) = (call.parameter("reduce")?, call.parameter("include_self")?);
            let src = RawOperand::Tensor(call.input("src")?);
            scatter(call, "scatter_reduce", src, Update::Reduce { reduce, include_self })
        },
    ),
    Op::new(
        "segment_reduce(src, index; segments, reduce)",
        ALL,
        "Row `i` of `src` goes to row `index[i]`, by sum, mean, min or max. An empty segment is 0.",
        |call| {
            let (segments, reduce) = (call.parameter("segments")?, call.parameter("reduce")?);
            Ok(vec![segment_reduce(call.input("src")?, index(call)?, segments, reduce)?])
        },
    ),
];

fn index<'a>(call: &Call<'a>) -> Result<&'a RawTensor> {
    call.input_of("index", INDICES)
}

fn scatter(call: &Call<'_>, op: &'static str, src: RawOperand<'_>, update: Update) -> Result<Vec<RawTensor>> {
    Ok(vec![Scatter { op, dim: call.parameter("dim")?, index: index(call)?, src, update }.onto(call.input("x")?)?])
}
