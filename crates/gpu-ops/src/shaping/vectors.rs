//! Products of two vectors, and vectors that name a class.

use gpu_core::internal::{
    Any, Grid, Launch, Out, RawOperand, RawTensor, Saved, Tracked, Walk, broadcast_shapes, common_dtype,
};
use gpu_core::{DType, Result, require};
use gpu_ir::{exit_if, global_id};

use crate::index::{Scatter, Update};

pub(super) fn cross(a: &RawTensor, b: &RawTensor) -> Result<RawTensor> {
    let (dtype, shapes) = (common_dtype(a, &[b])?, [a.shape(), b.shape()]);
    let are_triples = shapes.iter().all(|shape| shape.last() == Some(&3));
    require!(are_triples, "the shapes are {:?} and {:?}, and each must end in 3", shapes[0], shapes[1]);
    let shape = broadcast_shapes(shapes[0], shapes[1])?;
    let (product, last) = (a.new_uninitialized(dtype, &shape)?, shape.len() - 1);
    let factors = [a.detach().expand(&shape)?, b.detach().expand(&shape)?];
    let walk = Walk::new(&shape[..last], factors.iter().map(|x| &x.strides()[..last]));
    let [first, second] = factors.each_ref().map(|x| (x, x.strides()[last]));
    let (grid, arguments) =
        (Grid::covering(a.runtime(), walk.count()), (first, second, &walk, walk.count(), Out(&product)));
    let launch = Launch::new(a.runtime(), "cross", grid, arguments, |(first, second, offsets, count, product)| {
        exit_if(global_id().ge(count));
        let starts = offsets.at(global_id());
        let [a, b] = [(first, starts[0]), (second, starts[1])]
            .map(|((x, stride), start)| [0u32, 1, 2].map(|axis| x.load(start + stride * axis)));
        for (axis, (i, j)) in (0u32..).zip([(1, 2), (2, 0), (0, 1)]) {
            product.store(global_id() * 3 + axis, a[i] * b[j] - a[j] * b[i]);
        }
    });
    // SAFETY: the walk gives the start of a triple of each factor, and the product has as many triples.
    unsafe { launch.run_unchecked()? };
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
