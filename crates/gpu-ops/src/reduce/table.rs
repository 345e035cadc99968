//! The family's ops by name.

use gpu_core::internal::RawTensor;
use gpu_core::{DType, Result};

use super::Extreme::{Greatest, Least};
use super::{Over, Reducer, SoftmaxOutput, Source, softmax};
use crate::registry::{Call, Op};
use crate::types::{ALL, BOOL, FLOATS};

pub(crate) const OPS: &[Op] = &[
    Op::new("sum(x; [dim], [keepdim])", ALL, "The sum; of integers and bool, as i64.", |call| {
        Ok(vec![source(call)?.sum(over(call)?)?])
    }),
    Op::new("mean(x; [dim], [keepdim])", FLOATS, "The mean; NaN of no elements.", |call| reduce(call, Reducer::Mean)),
    Op::new("prod(x; [dim], [keepdim])", ALL, "The product; of integers and bool, as i64.", |call| {
        Ok(vec![source(call)?.prod(over(call)?)?])
    }),
    Op::new("min(x; [dim], [keepdim])", ALL, "The least element, or NaN if any is.", |call| {
        pick(call, Reducer::Extreme(Least))
    }),
    Op::new("max(x; [dim], [keepdim])", ALL, "The greatest element, or NaN if any is.", |call| {
        pick(call, Reducer::Extreme(Greatest))
    }),
    Op::new("logsumexp(x; [dim], [keepdim])", FLOATS, "`log(sum(exp(x)))`, without overflow.", |call| {
        reduce(call, Reducer::LogSumExp)
    }),
    Op::new(
        "var(x; [dim], [keepdim], [correction])",
        FLOATS,
        "The variance, with the count less `correction` (1 by default) as its divisor.",
        |call| spread(call, Reducer::Var),
    ),
    Op::new("std(x; [dim], [keepdim], [correction])", FLOATS, "The square root of `var`.", |call| {
        spread(call, Reducer::Std)
    }),
    Op::new(
        "norm(x; [p], [dim], [keepdim])",
        FLOATS,
        "The vector norm of order `p`: 1, 2 (by default) or `inf`.",
        |call| Ok(vec![source(call)?.norm(over(call)?, call.optional_parameter("p")?.unwrap_or(2.0))?]),
    ),
    Op::new("argmin(x; [dim], [keepdim])", ALL, "The index of the first least element; NaN wins.", |call| {
        pick(call, Reducer::IndexOf(Least))
    }),
    Op::new("argmax(x; [dim], [keepdim])", ALL, "The index of the first greatest element; NaN wins.", |call| {
        pick(call, Reducer::IndexOf(Greatest))
    }),
    Op::new("any(x; [dim], [keepdim])", BOOL, "Whether some element is true.", |call| {
        reduce(call, Reducer::Extreme(Greatest))
    }),
    Op::new("all(x; [dim], [keepdim])", BOOL, "Whether every element is true.", |call| {
        reduce(call, Reducer::Extreme(Least))
    }),
    Op::new("softmax(x; dim)", FLOATS, "`exp(x) / sum(exp(x))` along a dim, without overflow.", |call| {
        Ok(vec![softmax(call.input("x")?, call.parameter("dim")?, SoftmaxOutput::Probability)?])
    }),
    Op::new("log_softmax(x; dim)", FLOATS, "`x - logsumexp(x)` along a dim.", |call| {
        Ok(vec![softmax(call.input("x")?, call.parameter("dim")?, SoftmaxOutput::Logarithm)?])
    }),
];

fn source(call: &Call<'_>) -> Result<Source> {
    call.input("x").map(Source::from)
}

fn reduce(call: &Call<'_>, reducer: Reducer) -> Result<Vec<RawTensor>> {
    Ok(vec![source(call)?.reduce(reducer, over(call)?)?])
}

fn spread(call: &Call<'_>, reducer: Reducer) -> Result<Vec<RawTensor>> {
    let correction = call.optional_parameter("correction")?.unwrap_or(1.0);
    Ok(vec![source(call)?.reduce_corrected(reducer, &over(call)?, correction)?])
}

/// `bool`s are compared as numbers, since their own extremes are `any` and `all`, which have a value for nothing.
fn pick(call: &Call<'_>, reducer: Reducer) -> Result<Vec<RawTensor>> {
    let x = source(call)?;
    let numbers = x.converted(if x.dtype == DType::Bool { DType::U32 } else { x.dtype });
    Ok(vec![numbers.reduce(reducer, over(call)?)?.to_dtype(reducer.result_dtype(x.dtype))?])
}

fn over(call: &Call<'_>) -> Result<Over> {
    let dims: Option<Vec<isize>> = call.optional_parameter("dim")?;
    gpu_core::require!(dims.as_ref().is_none_or(|dims| !dims.is_empty()), "`dim` is empty; leave it out to reduce all");
    let over = dims.map_or(Over::from(..), |dims| dims.as_slice().into());
    Ok(over.keepdim(call.optional_parameter("keepdim")?.unwrap_or(false)))
}
