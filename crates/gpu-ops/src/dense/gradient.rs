//! The rules of products and distances.

use gpu_core::Result;
use gpu_core::internal::{MapRule, RawTensor, Saved, Tracked, map_one};

use super::distance::{FEW_DIMS, pairwise_sq_distance};
use super::knn::knn;
use super::{Epilogue, Shapes, matmul, matmul_then, split_matrix, sum_type};
use crate::reduce::{Reducer, Source};

/// [`matmul_then`], where a factor or an input of the epilogue is tracked.
pub(super) fn tracked_product(a: &RawTensor, b: &RawTensor, epilogue: Epilogue) -> Result<RawTensor> {
    let (shape, factors) = (Shapes::of(a, b)?.result, [a.detach(), b.detach()]);
    let product = |step: Epilogue| matmul_then(&factors[0], &factors[1], step);
    let Some(closure) = epilogue.closure() else { return Ok(with_product_rule(a, b, product(epilogue)?)) };
    let others = epilogue.inputs();

    // The epilogue stays fused unless its derivative reads the sums, for which this stands without holding any.
    let unstored = with_product_rule(a, b, a.new_uninitialized(a.dtype(), &[])?.expand(&shape)?);
    others.iter().try_for_each(|input| input.detach().expand(&shape).map(drop))?;
    let inputs: Vec<_> = std::iter::once(&unstored).chain(others).collect();
    let rule = MapRule::keeping_results(&inputs, closure, &[epilogue.dtype])?;
    if rule.reads(0) {
        return epilogue.apply(with_product_rule(a, b, product(Epilogue::store(sum_type(a.dtype())))?));
    }
    let fused = product(epilogue.viewed(|input| Ok(input.detach()))?)?;
    Ok(rule.attach(&inputs, vec![fused]).remove(0))
}

fn with_product_rule(a: &RawTensor, b: &RawTensor, product: RawTensor) -> RawTensor {
    let (for_a, for_b) = (a.is_tracked().then(|| Saved::new(b)), b.is_tracked().then(|| Saved::new(a)));
    let (dtype, shapes, by_columns) = (a.dtype(), [*a.shape(), *b.shape()], [a, b].map(lies_by_columns));
    Tracked::new("matmul", &[a, b]).one(product, move |back| {
        let [is_row, is_column] = shapes.map(|shape| shape.len() == 1);
        let as_matrix =
            |x: &RawTensor, is_vector: bool, dim: isize| if is_vector { x.unsqueeze(dim) } else { Ok(x.clone()) };
        let grad = as_matrix(&as_matrix(&back.grad().to_dtype(dtype)?, is_column, -1)?, is_row, -2)?;
        let saved = |saved: &Option<Saved>| saved.as_ref().expect("the other factor was tracked").get().cloned();
        let by_a = back.by(0, || {
            let b = as_matrix(&saved(&for_a)?, is_column, -1)?;
            let has_shape_of_a = !is_row && shapes[1].len() == 2 && !by_columns[0];
            match has_shape_of_a.then(|| back.take_earlier(0)).flatten() {
                Some(earlier) => {
                    matmul_then(&grad, &turned(&b)?, Epilogue::new(dtype, &[&earlier], dtype, |sum, x| sum + x[0])?)
                }
                None => summed_product(&grad, &turned(&b)?, shapes[0].len() <= 2, by_columns[0]),
            }
        })?;
        let by_b = back.by(1, || {
            let a = as_matrix(&saved(&for_b)?, is_row, -2)?;
            let gradient = summed_product(&turned(&a)?, &grad, shapes[1].len() <= 2, by_columns[1])?;
            if is_column { gradient.squeeze(-1) } else { Ok(gradient) }
        })?;
        Ok(vec![by_a, by_b])
    })
}

fn lies_by_columns(matrix: &RawTensor) -> bool {
    matrix.rank() >= 2 && matches!(split_matrix(matrix.strides()).1, [1, (2..)])
}

fn turned(matrices: &RawTensor) -> Result<RawTensor> {
    matrices.transpose(-1, -2)
}

/// `left * right`, laid out as the factor whose gradient it is. For a factor that a whole batch shared, the batch
/// joins the inner dim, so that no matrix is stored for each of its members.
fn summed_product(left: &RawTensor, right: &RawTensor, is_shared: bool, by_columns: bool) -> Result<RawTensor> {
    let stacked = |matrices: &RawTensor| {
        let (batch, [rows, columns]) = split_matrix(matrices.shape());
        matrices.reshape(&[batch.iter().product::<usize>() * rows, columns])
    };
    if is_shared && left.rank().max(right.rank()) > 2 {
        return summed_product(&turned(&stacked(&turned(left)?)?)?, &stacked(right)?, false, by_columns);
    }
    if by_columns { turned(&matmul(&turned(right)?, &turned(left)?)?) } else { matmul(left, right) }
}

/// [`pairwise_sq_distance`], where an input is tracked.
pub(super) fn tracked_distances(a: &RawTensor, b: &RawTensor) -> Result<RawTensor> {
    let (distances, saved) = (pairwise_sq_distance(&a.detach(), &b.detach())?, [a, b].map(Saved::new));
    Ok(Tracked::new("pairwise_sq_distance", &[a, b]).one(distances, move |back| {
        let (a, b) = (saved[0].get()?, saved[1].get()?);
        Ok(vec![back.by(0, || pull(a, b, back.grad()))?, back.by(1, || pull(b, a, &turned(back.grad())?))?])
    }))
}

/// For each point, twice the sum of its differences from the others, each times its weight.
fn pull(points: &RawTensor, others: &RawTensor, weights: &RawTensor) -> Result<RawTensor> {
    let sums = sum_type(points.dtype());
    if points.shape()[1] <= FEW_DIMS || others.is_empty() {
        let inputs = [&points.unsqueeze(1)?, others, &weights.unsqueeze(2)?];
        return Source::mapped(&inputs, sums, |x| (x[0] - x[1]) * x[2] * 2)?.sum(1);
    }
    // Measuring from the middle of the data keeps the digits of points that lie far from the origin.
    let middle =
        Source::mapped(&[&others.detach()], sums, |x| x[0].is_finite().select(x[0], 0))?.reduce(Reducer::Mean, 0)?;
    let centred = |points: &RawTensor| map_one(&[points, &middle], sums, |x| x[0] - x[1]);
    let weights = weights.to_dtype(sums)?;
    let totals = Source::from(&weights).sum(1)?.unsqueeze(1)?;
    let step = Epilogue::new(sums, &[&centred(points)?, &totals], sums, |sum, x| x[0].fma(x[1], -sum) * 2)?;
    matmul_then(&weights, &centred(others)?, step)
}

/// [`knn`], where an input is tracked. The choice of neighbours is a constant.
pub(super) fn tracked_knn(queries: &RawTensor, points: &RawTensor, k: usize) -> Result<(RawTensor, RawTensor)> {
    let (found, saved) = (knn(&queries.detach(), &points.detach(), k)?, [queries, points].map(Saved::new));
    let tracked = Tracked::new("knn", &[queries, points]).keeping_results();
    let mut results = tracked.many(<[_; 2]>::from(found).into(), move |back| {
        back.through(&[saved[0].get()?, saved[1].get()?], |inputs| {
            let (queries, points) = (&inputs[0], &inputs[1]);
            let nearest = crate::index::index_select(points, 0, &back.result(1)?.flatten()?)?;
            let pairs = [&queries.unsqueeze(1)?, &nearest.reshape(&[queries.shape()[0], k, queries.shape()[1]])?];
            Ok(vec![Source::mapped(&pairs, queries.dtype(), |x| (x[0] - x[1]).square())?.reduce(Reducer::Sum, 2)?])
        })
    });
    Ok((results.remove(0), results.remove(0)))
}
