//! Products whose sums overflow on the way. An invocation that ends with a sum that is not finite adds it up again in
//! units of [`HEADROOM`], so that ordinary data pays only for the test.

use gpu_core::DType;
use gpu_core::internal::{Any, AnyArray};
use gpu_ir::internal::Dyn;
use gpu_ir::{Value, Var, break_if, for_range, when};

use crate::collective::{StateVar, tree};
use crate::reduce::HEADROOM;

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

/// A bit for each of an invocation's sums that is not finite. A kernel can store the sums before it turns to those, which
/// leaves its registers to the main loop.
pub(super) struct Suspects(Vec<Value<u32>>);

impl Suspects {
    /// Among sums of products of elements of `factors`. Those of f16 cannot overflow.
    pub fn among(sums: &[Any], factors: AnyArray) -> Self {
        if factors.format() == DType::F16.format() {
            return Self(Vec::new());
        }
        let words = StateVar::new(vec![Value::from(0u32); sums.len().div_ceil(32)]);
        let add_bit = |word: Value<u32>, (bit, sum): (u32, &Any)| sum.is_finite().select(word, word | (1u32 << bit));
        when(!tree(sums, &|a, b| a + b).is_finite(), || {
            words.set(sums.chunks(32).map(|sums| (0..).zip(sums).fold(0.into(), add_bit)).collect());
        });
        Self(words.get())
    }

    /// Adds each up again, from the `lines` of its position among the sums, and hands `replace` those that are no NaN.
    pub fn mend(
        &self,
        terms: Value<usize>,
        lines: impl FnOnce(Value<u32>) -> [Line; 2],
        replace: impl FnOnce(Value<u32>, Any),
    ) {
        let Self(words) = self;
        if words.is_empty() {
            return;
        }
        let end = tree(words, &|a, b| a | b).ne(0).select(32 * words.len() as u32, Value::from(0u32));
        for_range(0u32, end, 1, |position: Value<u32>| {
            when(((pick(words, position / 32) >> (position % 32)) & 1).ne(0), || {
                let scaled = scaled_sum(lines(position), terms);
                when(!scaled.is_nan(), || replace(position, scaled * HEADROOM));
            });
        });
    }
}

/// The value at a position that is known only on the device. Registers have no addresses.
pub(super) fn pick<T: gpu_ir::Kind>(values: &[Value<T>], position: Value<u32>) -> Value<T> {
    (0u32..).zip(values).skip(1).fold(values[0], |picked, (own, &value)| position.eq(own).select(value, picked))
}
