//! The gradients of scans. Those of products divide by nothing, so zeros are no special case at any order.

use gpu_core::Result;
use gpu_core::internal::{Any, RawTensor, Saved, Tracked, map_one};

use super::step::Plan;
use super::{cumprod, cumsum, scan_chunks};
use crate::lines::Lines;
use crate::reduce::Reducer;
use crate::shaping::flip;

/// Gives a scan of `x` its rule. A scalar has no `dim`.
pub(super) fn tracked(
    x: &RawTensor,
    out: RawTensor,
    dim: Option<usize>,
    reducer: Reducer,
    exclusive: bool,
) -> RawTensor {
    let Some(dim) = dim.filter(|_| !x.is_empty()) else {
        return Tracked::new("scan", &[x])
            .one(out, move |back| if exclusive { back.zeros() } else { Ok(vec![Some(back.grad().clone())]) });
    };
    if reducer.is_sum() {
        return x
            .linear_op("cumsum", out, move |grad| backwards(grad, dim, |grad| cumsum(grad, dim as isize, exclusive)));
    }
    let saved = Saved::new(x);
    Tracked::new("cumprod", &[x]).one(out, move |back| {
        let x = saved.get()?.to_dtype(back.grad().dtype().accumulator())?;
        let operands = [&products_before(&x, dim)?, &pulled_back(&x, &back.grad().to_dtype(x.dtype())?, dim)?];
        // After a zero, it does not matter that what follows has overflowed.
        let gradient = |x: &[Any]| (x[0].ne(0) | x[1].abs().ne(f64::INFINITY)).select(x[0] * x[1], 0);
        Ok(vec![Some(map_one(&operands, x.dtype(), gradient)?)])
    })
}

/// For each element, the product of the others along a dim that is not empty.
pub(crate) fn products_of_others(x: &RawTensor, dim: usize) -> Result<RawTensor> {
    let (before, after) = (products_before(x, dim)?, backwards(x, dim, |x| products_before(x, dim))?);
    map_one(&[&before, &after], x.dtype(), |x| x[0] * x[1])
}

fn products_before(x: &RawTensor, dim: usize) -> Result<RawTensor> {
    delayed(&cumprod(x, dim as isize)?, dim, 1)
}

/// Each element's predecessor along a dim, and a number for the first.
fn delayed(x: &RawTensor, dim: usize, first: i32) -> Result<RawTensor> {
    let first =
        RawTensor::full(x.runtime(), x.dtype(), &x.shape().with(dim, 1), Any::number(x.dtype().register(), first))?;
    RawTensor::concat(&[&first, &x.slice(dim as isize, 0, x.shape()[dim] - 1, 1)?], dim as isize)
}

/// A scan from the other end.
fn backwards(x: &RawTensor, dim: usize, scan: impl FnOnce(&RawTensor) -> Result<RawTensor>) -> Result<RawTensor> {
    flip(&scan(&flip(x, &[dim as isize])?)?, &[dim as isize])
}

/// `out[i] = grad[i] + factors[i + 1] * out[i + 1]`: all that a [`recurrence`] owes to each of its steps.
fn pulled_back(factors: &RawTensor, grad: &RawTensor, dim: usize) -> Result<RawTensor> {
    backwards(grad, dim, |grad| recurrence(&delayed(&flip(factors, &[dim as isize])?, dim, 0)?, grad, dim))
}

/// `out[i] = factors[i] * out[i - 1] + terms[i]`, from 0.
fn recurrence(factors: &RawTensor, terms: &RawTensor, dim: usize) -> Result<RawTensor> {
    let (runtime, dtype, shape) = (terms.runtime(), terms.dtype(), terms.shape());
    let (products, out) = (terms.new_uninitialized(dtype, shape)?, terms.new_uninitialized(dtype, shape)?);
    let operands = [&factors.detach(), &terms.detach(), &products, &out];
    let plan = Plan { reducer: Reducer::Recurrence, ty: dtype.register(), exclusive: false, of_states: true };
    // The lines are not cut, since a reduction of the chunks would not keep the steps in order.
    let lines = Lines::new(&operands, &[dim], plan.reducer.workgroup_size(runtime, dtype), 4);
    scan_chunks(plan, &lines, operands.split_at(2), &[])?;
    let saved = Saved::new(factors);
    Ok(Tracked::new("cumprod", &[factors, terms]).keeping_results().one(out, move |back| {
        let owed = pulled_back(saved.get()?, back.grad(), dim)?;
        let by_factors = || map_one(&[&owed, &delayed(&back.result(0)?, dim, 0)?], dtype, |x| x[0] * x[1]);
        Ok(vec![back.by(0, by_factors)?, Some(owed)])
    }))
}
