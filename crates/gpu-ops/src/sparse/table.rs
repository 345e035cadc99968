//! The sparse ops by name. Each call builds and checks its matrix.

use gpu_core::DType::{F32, I64, U32};
use gpu_core::Result;
use gpu_core::internal::RawTensor;

use super::build::Coalesced;
use super::features::{gat_score, gin_combine, topk_score};
use super::{Pattern, RawCsr, Side};
use crate::registry::{Call, Op};
use crate::types::{ALL, FLOATS, INDICES, NUMBERS};

pub(crate) const OPS: &[Op] = &[
    Op::new("spmv(indptr, indices, [values], x)", NUMBERS, "A sparse matrix times a vector.", |call| {
        let x = call.input("x")?;
        Ok(vec![matrix(call, first_size(x))?.spmv(x)?])
    }),
    Op::new(
        "spmm(indptr, indices, [values], x; [reduce])",
        NUMBERS,
        "The sum, mean, min or max of `values[e] * x[j]` over each row's entries; 0 for an empty row.",
        |call| {
            let (x, reduce) = (call.input("x")?, call.optional_parameter("reduce")?.unwrap_or_default());
            Ok(vec![matrix(call, first_size(x))?.spmm(x, reduce)?])
        },
    ),
    Op::new("sddmm(indptr, indices, a, b)", FLOATS, "`dot(a[i], b[j])` for each entry `(i, j)`.", |call| {
        let b = call.input("b")?;
        Ok(vec![pattern(call, first_size(b))?.sddmm(call.input("a")?, b)?])
    }),
    Op::new("edge_softmax(indptr, scores)", FLOATS, "Softmax over each row's entries, for each head.", |call| {
        let scores = call.input("scores")?;
        Ok(vec![rows_alone(call, first_size(scores))?.edge_softmax(scores)?])
    }),
    Op::new("edge_softmax_backward(indptr, grad, y)", FLOATS, "The gradient by the scores that gave `y`.", |call| {
        let y = call.input("y")?;
        Ok(vec![rows_alone(call, first_size(y))?.edge_softmax_backward(call.input("grad")?, y)?])
    }),
    Op::new("gat_score(src, dst, a; slope)", FLOATS, "`leaky_relu(dot(a, concat(src[e], dst[e])))`.", |call| {
        Ok(vec![gat_score(call.input("src")?, call.input("dst")?, call.input("a")?, call.parameter("slope")?)?])
    }),
    Op::new(
        "gat(indptr, indices, h, a_src, a_dst; slope)",
        FLOATS,
        "Multi-head graph attention over `h`, which is `[nodes, heads, d]`. It adds no self loops.",
        |call| {
            let (graph, inputs) = gat_layer(call)?;
            Ok(vec![graph.gat(inputs, call.parameter("slope")?)?])
        },
    ),
    Op::new(
        "gat_backward(indptr, indices, h, a_src, a_dst, grad; slope) -> grad_h, grad_a_src, grad_a_dst",
        FLOATS,
        "The gradients of `gat`.",
        |call| {
            let (graph, inputs) = gat_layer(call)?;
            Ok(graph.gat_backward(inputs, call.input("grad")?, call.parameter("slope")?)?.into())
        },
    ),
    Op::new(
        "gatv2(indptr, indices, src, dst, a; slope)",
        FLOATS,
        "For each head, the sum of `src[j]`, weighted by the softmax of `dot(a, leaky_relu(src[j] + dst[i]))`.",
        |call| {
            let (src, dst, a) = (call.input("src")?, call.input("dst")?, call.input("a")?);
            Ok(vec![pattern(call, first_size(src))?.gatv2(src, dst, a, call.parameter("slope")?)?])
        },
    ),
    Op::new(
        "edge_attention(indptr, indices, q, k, v, [edge]; [scale])",
        FLOATS,
        "For each head, the sum of `v[j] + edge[e]`, weighted by the softmax of `scale * dot(q[i], k[j] + edge[e])`.",
        |call| {
            let inputs = [call.input("q")?, call.input("k")?, call.input("v")?];
            let (edge, scale) = (call.optional_input("edge")?, call.optional_parameter("scale")?);
            Ok(vec![pattern(call, first_size(inputs[1]))?.edge_attention(inputs, edge, scale)?])
        },
    ),
    Op::new("gin_combine(x, aggregated; eps)", FLOATS, "`(1 + eps) * x + aggregated`.", |call| {
        Ok(vec![gin_combine(call.input("x")?, call.input("aggregated")?, call.parameter("eps")?)?])
    }),
    Op::new("topk_score(x, p)", FLOATS, "`tanh(dot(x[i], p) / norm(p))`, or 0 if `p` is 0.", |call| {
        Ok(vec![topk_score(call.input("x")?, call.input("p")?)?])
    }),
    Op::new(
        "coo_to_csr(row, col, values; rows, cols) -> indptr, indices, values",
        NUMBERS,
        "A list of entries as compressed rows, with columns sorted and repeats summed.",
        |call| {
            let (row, col, values) =
                (call.input_of("row", INDICES)?, call.input_of("col", INDICES)?, call.input("values")?);
            Coalesced::new(row, col, values, call.parameter("rows")?, call.parameter("cols")?)?.into_lists()
        },
    ),
    Op::new(
        "csr_transpose(indptr, indices, [values]; cols) -> indptr, indices, values",
        ALL,
        "The transpose, whose rows keep the order of the entries. Without `values`, they are f32 ones.",
        |call| {
            let matrix = matrix(call, call.parameter("cols")?)?;
            let pattern = matrix.pattern.transposed()?;
            let values = pattern.reorder(Side::Edge.of(&matrix.values_or_ones(F32)?), Side::Entry)?;
            Ok(vec![pattern.indptr().cast(I64)?, pattern.indices().cast(I64)?, values])
        },
    ),
];

/// A tensor without dims is refused by the op, which knows the shape that it wants.
fn first_size(tensor: &RawTensor) -> usize {
    tensor.shape().first().copied().unwrap_or(0)
}

fn pattern(call: &Call<'_>, cols: usize) -> Result<Pattern> {
    Pattern::new(call.input_of("indptr", INDICES)?, call.input_of("indices", INDICES)?, cols)
}

/// For ops that never look at an entry's column.
fn rows_alone(call: &Call<'_>, entries: usize) -> Result<Pattern> {
    Pattern::new(call.input_of("indptr", INDICES)?, &RawTensor::zeros(call.runtime, U32, &[entries])?, 1)
}

fn matrix(call: &Call<'_>, cols: usize) -> Result<RawCsr> {
    RawCsr::new(pattern(call, cols)?, call.optional_input("values")?)
}

fn gat_layer<'a>(call: &Call<'a>) -> Result<(Pattern, [&'a RawTensor; 3])> {
    let h = call.input("h")?;
    Ok((pattern(call, first_size(h))?, [h, call.input("a_src")?, call.input("a_dst")?]))
}
