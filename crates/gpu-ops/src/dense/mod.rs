//! Matrix products, and the distances that are computed like them.

mod block;
mod cores;
mod cores_plan;
mod distance;
mod gradient;
mod hopper;
mod knn;
mod operand;
mod overflow;
mod panel;
mod parts;
mod product;
mod shuffled;
mod staged;
mod table;
mod tile;
mod typed;

use gpu_core::internal::{Any, Dims, Epilogue, RawTensor, broadcast_shapes, common_dtype, fusible_product, map_one};
use gpu_core::{DType, Result, require};

pub(crate) use self::knn::knn;
pub(crate) use self::table::OPS;
pub use self::typed::{Distances, Matmul, ProductInputs};
use crate::types::{FLOATS, require_type};

/// The product by NumPy's rules.
pub(crate) fn matmul(a: &RawTensor, b: &RawTensor) -> Result<RawTensor> {
    matmul_then(a, b, Epilogue::store(a.dtype()))
}

/// `x * weightᵀ + bias`, over the last dim of `x`.
pub(crate) fn linear(x: &RawTensor, weight: &RawTensor, bias: Option<&RawTensor>) -> Result<RawTensor> {
    let (dtype, given) = (common_dtype(x, &[weight])?, weight.shape());
    let fits = weight.rank() == 2 && x.shape().last() == given.last();
    require!(fits, "`x` has shape {:?} and `weight` {given:?}, and they must be [.., in] and [out, in]", x.shape());
    let Some(bias) = bias else { return matmul(x, &weight.transpose(0, 1)?) };
    common_dtype(x, &[bias])?;
    require!(**bias.shape() == given[..1], "`bias` has shape {:?}, and must be [{}]", bias.shape(), given[0]);
    matmul_then(x, &weight.transpose(0, 1)?, Epilogue::new(dtype, &[bias], dtype, |sum, bias| sum + bias[0])?)
}

/// The inner product of two vectors.
fn dot(a: &RawTensor, b: &RawTensor) -> Result<RawTensor> {
    let (left, right) = (a.shape(), b.shape());
    require!(
        a.rank() == 1 && left == right,
        "the shapes are {left:?} and {right:?}, and must be two vectors of one length"
    );
    matmul(a, b)
}

/// `alpha * a * b + beta * c`, which leaves out a term whose factor is 0, so that its NaNs do not spread.
pub(crate) fn gemm(a: &RawTensor, b: &RawTensor, c: &RawTensor, alpha: f64, beta: f64) -> Result<RawTensor> {
    let dtype = common_dtype(a, &[b, c])?;
    let Shapes { k, result, .. } = Shapes::of(a, b)?;
    let whole_c = c.expand(&result)?;
    let number = |value: f64| Any::number(dtype.register(), value);
    if alpha == 0.0 || k == 0 {
        return map_one(&[&whole_c], dtype, |c| if beta == 0.0 { number(0.0) } else { c[0] * number(beta) });
    }
    let epilogue = match (alpha, beta) {
        (1.0, 0.0) => Epilogue::store(dtype),
        (_, 0.0) => Epilogue::new(dtype, &[], dtype, |sum, _| sum * number(alpha))?,
        _ => Epilogue::new(dtype, &[c], dtype, |sum, c| sum.fma(number(alpha), c[0] * number(beta)))?,
    };
    matmul_then(a, b, epilogue)
}

/// [`matmul`], with each sum passed through an epilogue.
pub(crate) fn matmul_then(a: &RawTensor, b: &RawTensor, epilogue: Epilogue) -> Result<RawTensor> {
    if a.is_tracked() || b.is_tracked() || epilogue.inputs().iter().any(RawTensor::is_tracked) {
        return gradient::tracked_product(a, b, epilogue);
    }
    let Shapes { batch, m, k, n, result } = Shapes::of(a, b)?;
    if a.rank() == 2 && b.rank() == 2 {
        return fusible_product(a, b, &epilogue.viewed(|input| input.expand(&result))?, product::multiply);
    }
    let batched = |rows, columns| [&batch[..], &[rows, columns]].concat();
    let b = if b.rank() == 1 { &b.unsqueeze(1)? } else { b };
    let epilogue = epilogue.viewed(|input| input.expand(&result)?.reshape(&batched(m, n)))?;
    fusible_product(&a.expand(&batched(m, k))?, &b.expand(&batched(k, n))?, &epilogue, product::multiply)?
        .reshape(&result)
}

/// The sizes of a product, in which a vector counts as one row on the left and one column on the right.
struct Shapes {
    batch: Dims,
    m: usize,
    k: usize,
    n: usize,
    /// Without the dim that a vector was given.
    result: Dims,
}

impl Shapes {
    fn of(a: &RawTensor, b: &RawTensor) -> Result<Self> {
        common_dtype(a, &[b])?;
        require_type("a", a, FLOATS)?;
        let (left, right) = (a.shape(), b.shape());
        require!(
            a.rank() > 0 && b.rank() > 0,
            "the shapes are {left:?} and {right:?}, and each needs at least one dim"
        );
        let (left_batch, m, k) = match **left {
            [ref batch @ .., m, k] => (batch, Some(m), k),
            _ => (&[][..], None, left[0]),
        };
        let (right_batch, rows, n) = match **right {
            [ref batch @ .., rows, n] => (batch, rows, Some(n)),
            _ => (&[][..], right[0], None),
        };
        require!(k == rows, "the shapes {left:?} and {right:?} do not multiply: {k} columns meet {rows} rows");
        let batch = broadcast_shapes(left_batch, right_batch)?;
        let result = Dims::shape(&batch.iter().copied().chain(m).chain(n).collect::<Vec<_>>())?;
        Ok(Self { batch, m: m.unwrap_or(1), k, n: n.unwrap_or(1), result })
    }
}

/// The type that products of `dtype` are added up in.
fn sum_type(dtype: DType) -> DType {
    if dtype == DType::F64 { DType::F64 } else { DType::F32 }
}

/// The last two of some sizes or strides, and those before them.
fn split_matrix(dims: &[usize]) -> (&[usize], [usize; 2]) {
    let (batch, matrix) = dims.split_at(dims.len() - 2);
    (batch, [matrix[0], matrix[1]])
}
