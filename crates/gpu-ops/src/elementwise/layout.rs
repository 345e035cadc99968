//! Ops that make, move and convert elements.

use gpu_core::internal::RawTensor;

use crate::registry::Op;
use crate::types::ALL;

pub(crate) const OPS: &[Op] = &[
    Op::new("copy(x)", ALL, "The same elements.", |call| Ok(vec![call.input("x")?.copy()?])),
    Op::new("cast(x; dtype)", ALL, "Converts as Rust's `as`; to bool, `x != 0`.", |call| {
        Ok(vec![call.input("x")?.cast(call.parameter("dtype")?)?])
    }),
    Op::new("fill(; shape, value, dtype)", ALL, "A tensor with one value everywhere.", |call| {
        let (shape, dtype): (Vec<usize>, _) = (call.parameter("shape")?, call.parameter("dtype")?);
        Ok(vec![RawTensor::full(call.runtime, dtype, &shape, call.number("value", dtype)?)?])
    }),
    Op::new("transpose(x; dim0, dim1)", ALL, "Swaps two dims.", |call| {
        Ok(vec![call.input("x")?.transpose(call.parameter("dim0")?, call.parameter("dim1")?)?.copy()?])
    }),
    Op::new("permute(x; dims)", ALL, "Dim `i` of the result is dim `dims[i]` of `x`.", |call| {
        Ok(vec![call.input("x")?.permute(&call.parameter::<Vec<isize>>("dims")?)?.copy()?])
    }),
    Op::new("concat(a, b; dim)", ALL, "Joins two tensors along a dim.", |call| {
        Ok(vec![RawTensor::concat(&[call.input("a")?, call.input("b")?], call.parameter("dim")?)?])
    }),
];
