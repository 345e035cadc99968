//! Ops that keep some elements, in order. Each waits for the device, to learn the length of its output.

use gpu_core::internal::{
    Any, Dims, Divisor, Launch, Out, RawTensor, Saved, Walk, broadcast_shapes, map_one, map_raw_into,
};
use gpu_core::{DType, Result};
use gpu_ir::internal::Type;
use gpu_ir::{choose, when};

use super::marks::Marks;
use crate::index::index_select;
use crate::sort::sort;

/// The coordinates of the elements that are not 0, as `i64` of shape `[count, rank]`.
pub(crate) fn nonzero(x: &RawTensor) -> Result<RawTensor> {
    let marks = Marks::new(&x.to_dtype(DType::Bool)?)?;
    let out = x.new_uninitialized(DType::I64, &[marks.count, x.rank()])?;
    if out.is_empty() {
        return Ok(out);
    }
    let inner_sizes: Vec<_> = x.shape()[1..].iter().copied().map(Divisor).collect();
    let launch = Launch::new(
        x.runtime(),
        "nonzero",
        marks.grid(),
        (&marks, inner_sizes, Out(&out)),
        |(marks, inner_sizes, out)| {
            marks.for_each(|mark| {
                when(mark.is_set, || {
                    let (row, mut rest) = (out.skip(mark.earlier * (inner_sizes.len() + 1)), mark.position);
                    for (dim, size) in inner_sizes.iter().enumerate().rev() {
                        let (outer, coordinate) = size.div_rem(rest);
                        row.store(dim + 1, coordinate.cast_to(Type::I64));
                        rest = outer;
                    }
                    row.store(0, rest.cast_to(Type::I64));
                });
            });
        },
    );
    // SAFETY: each mark has a row of `out`.
    unsafe { launch.run_unchecked()? };
    Ok(out)
}

/// The elements where a mask is true, once the two are broadcast.
pub(crate) fn masked_select(x: &RawTensor, mask: &RawTensor) -> Result<RawTensor> {
    mask.require_on(x.runtime())?;
    let shape = broadcast_shapes(x.shape(), mask.shape())?;
    kept(&x.expand(&shape)?, &Selection { marks: Marks::new(&mask.expand(&shape)?)?, mask: Saved::new(mask), shape })
}

/// A mask that has been counted, so that gradients need not wait again.
#[derive(Clone)]
struct Selection {
    marks: Marks,
    mask: Saved,
    shape: Dims,
}

fn kept(x: &RawTensor, selection: &Selection) -> Result<RawTensor> {
    let (Selection { marks, mask, shape }, values) = (selection, x.detach());
    mask.get()?;
    let out = x.new_uninitialized(x.dtype(), &[marks.count])?;
    let arguments = (marks, &values, Walk::new(shape, [&**x.strides()]), Out(&out));
    let launch = Launch::new(x.runtime(), "masked_select", marks.grid(), arguments, |(marks, x, walk, out)| {
        marks.for_each(|mark| when(mark.is_set, || out.store(mark.earlier, x.load(walk.at(mark.position)[0]))));
    });
    // SAFETY: `x` has the mask's shape, and each mark has an element of `out`.
    unsafe { launch.run_unchecked()? };
    let selection = selection.clone();
    Ok(x.linear_op("masked_select", out, move |grad| among_zeros(grad, &selection)))
}

/// The elements of a list where the mask is true, and 0 elsewhere.
fn among_zeros(list: &RawTensor, selection: &Selection) -> Result<RawTensor> {
    let (Selection { marks, mask, shape }, values) = (selection, list.detach());
    mask.get()?;
    let out = list.new_uninitialized(list.dtype(), shape)?;
    let arguments = (marks, &values, list.strides()[0], Out(&out));
    let launch =
        Launch::new(list.runtime(), "masked_select_backward", marks.grid(), arguments, |(marks, list, step, out)| {
            let zero = Any::number(out.ty(), 0);
            marks.for_each(|mark| {
                out.store(mark.position, choose(mark.is_set, || list.load(mark.earlier * step), zero))
            });
        });
    // SAFETY: `out` has the mask's shape, and each mark has an element of `list`.
    unsafe { launch.run_unchecked()? };
    let selection = selection.clone();
    Ok(list.linear_op("masked_select", out, move |grad| kept(grad, &selection)))
}

/// The distinct values in order, each element's index among them, and how often each occurs.
pub(crate) fn unique(x: &RawTensor) -> Result<[RawTensor; 3]> {
    let (sorted, order) = sort(&x.detach().flatten()?, 0, false)?;
    let marks = Marks::new(&differs_from_previous(&sorted)?)?;
    let (values, inverse) =
        (x.new_uninitialized(x.dtype(), &[marks.count])?, x.new_uninitialized(DType::I64, x.shape())?);
    let starts = RawTensor::full(x.runtime(), DType::I64, &[marks.count + 1], Any::number(Type::I64, x.len() as i64))?;
    let arguments = (&marks, &sorted, &order, Out(&values), Out(&inverse), Out(&starts));
    let launch = Launch::new(
        x.runtime(),
        "unique",
        marks.grid(),
        arguments,
        |(marks, sorted, order, values, inverse, starts)| {
            marks.for_each(|mark| {
                let index = mark.is_set.select(mark.earlier, mark.earlier - 1);
                inverse.store(order.load(mark.position).cast::<usize>(), index.cast_to(Type::I64));
                when(mark.is_set, || {
                    values.store(index, sorted.load(mark.position));
                    starts.store(index, mark.position.cast_to(Type::I64));
                });
            });
        },
    );
    launch.run()?;
    let (ends, starts) = (starts.slice(0, 1, marks.count + 1, 1)?, starts.slice(0, 0, marks.count, 1)?);
    let counts = map_one(&[&ends, &starts], DType::I64, |run| run[0] - run[1])?;
    let saved = [Saved::new(&inverse), Saved::new(&counts)];
    // Equal elements share their value's gradient.
    let values = x.linear_op("unique", values, move |grad| {
        let (inverse, counts) = (saved[0].get()?, saved[1].get()?);
        let shares = map_one(&[grad, counts], grad.dtype(), |x| x[0] / x[1].cast_to(x[0].ty()))?;
        index_select(&shares, 0, &inverse.flatten()?)?.reshape(inverse.shape())
    });
    Ok([values, inverse, counts])
}

fn differs_from_previous(list: &RawTensor) -> Result<RawTensor> {
    let (mask, len) = (list.new_uninitialized(DType::Bool, list.shape())?, list.len());
    if len > 0 {
        mask.select(0, 0)?.fill(Any::number(Type::Bool, 1))?;
        let pairs = [&list.slice(0, 1, len, 1)?, &list.slice(0, 0, len - 1, 1)?];
        map_raw_into(&[&mask.slice(0, 1, len, 1)?], &pairs, |pair| vec![pair[0].ne(pair[1]).erase()])?;
    }
    Ok(mask)
}
