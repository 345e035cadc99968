//! Products of two vectors, and vectors that name a class.

use gpu_core::internal::{Any, RawOperand, RawTensor, Saved, Tracked, common_dtype, map_one};
use gpu_core::{DType, Result, require};

use crate::index::{Scatter, Update};

pub(super) fn cross(a: &RawTensor, b: &RawTensor) -> Result<RawTensor> {
    let (dtype, shapes) = (common_dtype(a, &[b])?, [a.shape(), b.shape()]);
    let are_triples = shapes.iter().all(|shape| shape.last() == Some(&3));
    require!(are_triples, "the shapes are {:?} and {:?}, and each must end in 3", shapes[0], shapes[1]);
    // Each component is a view that repeats along the last dim, so one kernel writes the result in order.
    let component = |(x, axis): (&RawTensor, usize)| x.detach().slice(-1, axis, axis + 1, 1);
    let mut inputs =
        [a, b].into_iter().flat_map(|x| [(x, 0), (x, 1), (x, 2)]).map(component).collect::<Result<Vec<_>>>()?;
    inputs.push(RawTensor::arange(a.runtime(), DType::I32, 3)?);
    let product = map_one(&inputs.iter().collect::<Vec<_>>(), dtype, |x| {
        let along = |i: usize, j: usize| x[i] * x[3 + j] - x[j] * x[3 + i];
        x[6].eq(0).select(along(1, 2), x[6].eq(1).select(along(2, 0), along(0, 1)))
    })?;
    let (left, right) = (Saved::new(a), Saved::new(b));
    Ok(Tracked::new("cross", &[a, b]).one(product, move |back| {
        Ok(vec![back.by(0, || cross(right.get()?, back.grad()))?, back.by(1, || cross(back.grad(), left.get()?))?])
    }))
}

pub(super) fn outer(a: &RawTensor, b: &RawTensor) -> Result<RawTensor> {
    let are_vectors = a.rank() == 1 && b.rank() == 1;
    require!(are_vectors, "the shapes are {:?} and {:?}, and both must be vectors", a.shape(), b.shape());
    a.unsqueeze(1)?.combine(&[RawOperand::Tensor(b)], a.dtype(), |x| x[0] * x[1])
}

pub(super) fn one_hot(labels: &RawTensor, classes: usize) -> Result<RawTensor> {
    let (index, one) = (labels.unsqueeze(-1)?, Any::number(DType::I64.register(), 1));
    Scatter { op: "one_hot", dim: -1, index: &index, src: RawOperand::Number(one), update: Update::Assign }
        .onto_zeros(DType::I64, &index.shape().with(labels.rank(), classes))
}
