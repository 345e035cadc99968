//! The family's ops by name.

use super::distance::pairwise_sq_distance;
use super::knn::knn;
use super::{gemm, linear, matmul};
use crate::registry::Op;
use crate::types::FLOATS;

pub(crate) const OPS: &[Op] = &[
    Op::new("matmul(a, b)", FLOATS, "The matrix product, with NumPy's rules for vectors and batches.", |call| {
        Ok(vec![matmul(call.input("a")?, call.input("b")?)?])
    }),
    Op::new(
        "gemm(a, b, c; alpha, beta, [trans_a], [trans_b])",
        FLOATS,
        "`alpha*a*b + beta*c`. `c` broadcasts, and is not read if `beta` is 0.",
        |call| {
            let operand = |name, flag| {
                let input = call.input(name)?;
                if call.optional_parameter(flag)?.unwrap_or(false) {
                    input.transpose(-1, -2)
                } else {
                    Ok(input.clone())
                }
            };
            let (a, b) = (operand("a", "trans_a")?, operand("b", "trans_b")?);
            Ok(vec![gemm(&a, &b, call.input("c")?, call.parameter("alpha")?, call.parameter("beta")?)?])
        },
    ),
    Op::new(
        "linear(x, weight, [bias])",
        FLOATS,
        "`x` times the transpose of `weight`, which is `[out, in]`, plus `bias`.",
        |call| Ok(vec![linear(call.input("x")?, call.input("weight")?, call.optional_input("bias")?)?]),
    ),
    Op::new(
        "pairwise_sq_distance(a, b)",
        FLOATS,
        "The squared distance from each row of `a` to each row of `b`.",
        |call| Ok(vec![pairwise_sq_distance(call.input("a")?, call.input("b")?)?]),
    ),
    Op::new(
        "knn(queries, points; k) -> distances, indices",
        FLOATS,
        "The `k` nearest points to each query, nearest first, with squared distances. The lower index wins among equals.",
        |call| Ok(<[_; 2]>::from(knn(call.input("queries")?, call.input("points")?, call.parameter("k")?)?).into()),
    ),
];
