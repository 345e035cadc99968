//! Products whose sums overflow on the way. An invocation that ends with a sum that is not finite adds it up again in
//! units of [`HEADROOM`], so that ordinary data pays only for the test.

use gpu_core::DType;
use gpu_core::internal::{Any, AnyArray};
use gpu_ir::internal::Dyn;
use gpu_ir::{Value, Var, break_if, for_range, when};

use crate::collective::tree;
use crate::reduce::{HEADROOM, unless_overflowed};

/// The terms that are loaded together.
const IN_FLIGHT: u32 = 4;

/// A row of `a` or a column of `b`.
#[derive(Clone, Copy)]
pub(super) struct Line {
    /// At the first term.
    pub start: AnyArray,
    pub stride: Value<usize>,
}

/// The inner product of two lines, over [`HEADROOM`]. It stops at a NaN, so data that is full of them stays quick.
pub(super) fn scaled_sum(lines: [Line; 2], terms: Value<usize>) -> Any {
    let total = Var::<Dyn>::new(Any::number(lines[0].start.ty(), 0));
    for_range(0usize, terms, IN_FLIGHT, |first: Value<usize>| {
        let product = |step: u32| {
            let [a, b] = lines.map(|line| line.start.load((first + step).min(terms - 1) * line.stride));
            (first + step).lt(terms).select(a * HEADROOM.recip() * b, 0)
        };
        total.update(|total| total + tree(&Vec::from_iter((0..IN_FLIGHT).map(product)), &|a, b| a + b));
        break_if(total.get().is_nan());
    });
    total.get()
}

/// An invocation's sums of products of `factors`, with none overflowed on the way. `lines` gives those of the sum at a
/// position in the list.
pub(super) fn mended(
    sums: &[Any],
    terms: Value<usize>,
    factors: AnyArray,
    lines: impl FnOnce(Value<u32>) -> [Line; 2],
) -> Vec<Any> {
    if factors.format() == DType::F16.format() {
        return sums.to_vec();
    }
    let kept: Vec<Var<Dyn>> = sums.iter().map(|&sum| Var::new(sum)).collect();
    let values = || Vec::from_iter(kept.iter().map(|sum| sum.get()));
    when(!tree(sums, &|a, b| a + b).is_finite(), || {
        for_range(0u32, sums.len() as u32, 1, |position: Value<u32>| {
            let sum = Var::<Dyn>::new(pick(&values(), position));
            when(!sum.get().is_finite(), || {
                sum.update(|sum| unless_overflowed(sum, scaled_sum(lines(position), terms)))
            });
            (0u32..).zip(&kept).for_each(|(own, kept)| kept.update(|old| position.eq(own).select(sum.get(), old)));
        });
    });
    values()
}

/// The value at a position that is known only on the device. Registers have no addresses.
pub(super) fn pick<T: gpu_ir::Kind>(values: &[Value<T>], position: Value<u32>) -> Value<T> {
    (0u32..).zip(values).skip(1).fold(values[0], |picked, (own, &value)| position.eq(own).select(value, picked))
}
