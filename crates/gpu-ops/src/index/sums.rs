//! What keeps a sum by atomics right: residuals for what it rounds away, and care for values that could overflow it.

use gpu_core::internal::{Any, AnyArray};
use gpu_ir::internal::Type;
use gpu_ir::{Value, Var, branch, break_if, for_range, when};

use crate::reduce::{HEADROOM, below_overflow};

/// What a residual counts in. Only f64 has the range to spare.
fn residual_unit(ty: Type) -> f64 {
    if ty == Type::F64 { HEADROOM } else { 1.0 }
}

/// Adds what `old + value` rounded away to an array's first element, unless it is so small a share of `value` that
/// all such together are within the tolerance. Few additions lose more, so few take a second atomic.
pub(super) fn keep_residual(residual: Option<AnyArray>, old: Any, value: Any) {
    let Some(residual) = residual else { return };
    let negligible = 0.5f64.powi(if value.ty() == Type::F32 { 17 } else { 42 });
    let lost = value - ((old + value) - old);
    when(lost.abs().gt(value.abs() * negligible), || {
        _ = residual.atomic_add(0, lost * residual_unit(value.ty()).recip())
    });
}

/// A sum with what it lost, which means nothing once the sum is infinite.
pub(super) fn with_residual(sum: Any, residual: Any) -> Any {
    (sum.is_finite() & residual.ne(0)).select(plus_scaled(sum, residual, residual_unit(sum.ty())), sum)
}

/// Whether it is half of the last place of the largest number, or more. Adding less never overflows.
pub(super) fn is_huge(value: Any) -> Value<bool> {
    let digits = if value.ty() == Type::F32 { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS };
    value.abs().ge(below_overflow(value.ty(), digits as i32 + 1))
}

/// Adds a huge value to an array's first element, or to its residual if the element would overflow. For f64 alone.
pub(super) fn add_or_set_aside(element: AnyArray, residual: AnyArray, value: Any) {
    let overflows = |old: Any| old.is_finite() & value.is_finite() & !(old + value).is_finite();
    let old = element.atomic_update(0, |old| overflows(old).select(old, old + value));
    let set_aside = || _ = residual.atomic_add(0, value * residual_unit(value.ty()).recip());
    branch(overflows(old), set_aside, || keep_residual(Some(residual), old, value));
}

/// Adds all the huge values of a line that go to an array's first element at once, if number `own` is the first of
/// them. `line` gives a value by its number, and whether it goes there. That reads up to all `length`, so it is for short lines.
pub(super) fn add_together(
    element: AnyArray,
    (own, value): (Value<usize>, Any),
    length: Value<usize>,
    line: impl FnOnce(Value<usize>) -> (Any, Value<bool>),
) {
    let (total, excess) = (Var::new(value.is_finite().select(value.like(0), value)), Var::new(value.like(0)));
    let is_first = Var::<bool>::new(true);
    for_range(0usize, value.is_finite().select(length, 0), 1, |number: Value<usize>| {
        let (term, goes_there) = line(number);
        let joins = goes_there & is_huge(term);
        is_first.set(!(joins & term.is_finite()) | number.ge(own));
        break_if(!is_first.get());
        // Kahan's summation. An infinity joins too, lest the others overflow to the opposite one.
        let (before, term) = (total.get(), joins.select(term * HEADROOM.recip(), 0) - excess.get());
        total.set(before + term);
        excess.set(total.get().is_finite().select((total.get() - before) - term, 0));
    });
    when(is_first.get(), || _ = element.atomic_update(0, |old| plus_scaled(old, total.get(), HEADROOM)));
}

/// `plain + scaled * unit`, which may fit though the product does not.
fn plus_scaled(plain: Any, scaled: Any, unit: f64) -> Any {
    let product = scaled * unit;
    product.is_finite().select(plain + product, (plain * unit.recip() + scaled) * unit)
}
