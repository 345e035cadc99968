//! Ops that move, repeat and blank out elements, and the products of two vectors that are made of those.

mod matrices;
mod moves;
mod typed;
mod vectors;

use gpu_core::Result;
use gpu_core::internal::{Any, RawOperand, RawTensor};

use self::matrices::Triangle;
pub(crate) use self::moves::flip;
pub use self::typed::Shaping;
use crate::elementwise::logic::select;
use crate::registry::{Call, Op};
use crate::types::{ALL, BOOL, NUMBERS};

pub(crate) const OPS: &[Op] = &[
    Op::new("flip(x; dims)", ALL, "Reverses the order along each of the dims.", |call| {
        Ok(vec![moves::flip(call.input("x")?, &call.parameter::<Vec<isize>>("dims")?)?])
    }),
    Op::new(
        "roll(x; shift, dim)",
        ALL,
        "Moves the elements `shift` places on along a dim, and the last to the front.",
        |call| Ok(vec![moves::roll(call.input("x")?, call.parameter("shift")?, call.parameter("dim")?)?]),
    ),
    Op::new(
        "tril(x; [diagonal])",
        ALL,
        "0 above a diagonal of each matrix, which counts upward from the main one.",
        |call| triangle(call, Triangle::Lower),
    ),
    Op::new("triu(x; [diagonal])", ALL, "0 below that diagonal.", |call| triangle(call, Triangle::Upper)),
    Op::new(
        "pad(x; pad, [value])",
        ALL,
        "Adds `value`, or 0, before and after each dim by pairs of counts, the last dim's first. A negative count cuts.",
        |call| {
            let x = call.input("x")?;
            let value = call.optional_number("value", x.dtype())?.unwrap_or(Any::number(x.dtype().register(), 0));
            Ok(vec![moves::pad(x, &call.parameter::<Vec<isize>>("pad")?, value)?])
        },
    ),
    Op::new("masked_fill(x, mask; value)", ALL, "`value` where `mask` holds, and `x` elsewhere.", |call| {
        let x = call.input("x")?;
        let value = RawOperand::Number(call.number("value", x.dtype())?);
        Ok(vec![select(call.input_of("mask", BOOL)?, value, RawOperand::Tensor(x), x.dtype())?])
    }),
    Op::new("cross(a, b)", NUMBERS, "The cross product over the last dim, of size 3.", |call| {
        Ok(vec![vectors::cross(call.input("a")?, call.input("b")?)?])
    }),
];

fn triangle(call: &Call<'_>, kept: Triangle) -> Result<Vec<RawTensor>> {
    Ok(vec![matrices::triangle(call.input("x")?, kept, call.optional_parameter("diagonal")?.unwrap_or(0))?])
}
