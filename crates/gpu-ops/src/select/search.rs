//! Binary search in sorted rows.

use gpu_core::internal::{Divisor, Grid, Launch, Out, RawTensor, common_dtype};
use gpu_core::{DType, Result, refuse, require};
use gpu_ir::internal::Type;
use gpu_ir::{Value, Var, exit_if, global_id, repeat_while};

use crate::sort::Order;

/// For each element, how many of `sorted` are below it, or with `right` not above it, as `i64`. A `sorted` of several
/// dims has a row for each row of `x`.
pub(crate) fn searchsorted(sorted: &RawTensor, x: &RawTensor, right: bool) -> Result<RawTensor> {
    let order = Order::by_value(common_dtype(sorted, &[x])?, false);
    let Some((&len, rows)) = sorted.shape().split_last() else { refuse!("`sorted` has no dims") };
    require!(
        rows.is_empty() || x.shape().split_last().is_some_and(|(_, own)| own == rows),
        "`sorted` is {:?} and `x` is {:?}; all but their last dims must agree, unless `sorted` has only one",
        sorted.shape(),
        x.shape()
    );
    let (sorted, x, out) =
        (sorted.detach().contiguous()?, x.detach().contiguous()?, x.new_uninitialized(DType::I64, x.shape())?);
    let per_row = Divisor(if rows.is_empty() { x.len() } else { x.shape()[rows.len()] });
    let arguments = (&sorted, len, &x, x.len(), per_row, order, right, Out(&out));
    let launch =
        Launch::new(x.runtime(), "searchsorted", Grid::covering(x.runtime(), x.len()), arguments, |arguments| {
            let (sorted, len, x, count, per_row, coder, right, out) = arguments;
            exit_if(global_id().ge(count));
            let (row, key) = (sorted.skip(per_row.div_rem(global_id()).0 * len), coder.key(x.load(global_id())));
            let position = partition_point(len, |middle| {
                let other = coder.key(row.load(middle));
                other.lt(key) | (right & other.eq(key))
            });
            out.store(global_id(), position.cast_to(Type::I64));
        });
    // SAFETY: the search stays within its row whatever that holds, and `out` has the shape of `x`.
    unsafe { launch.run_unchecked()? };
    Ok(out)
}

/// The first of `len` positions that is not before the one sought, or `len`. Only positions below `len` are tried.
pub(crate) fn partition_point(len: Value<usize>, is_before: impl FnOnce(Value<usize>) -> Value<bool>) -> Value<usize> {
    let (low, high) = (Var::<usize>::new(0usize), Var::<usize>::new(len));
    repeat_while(
        || low.get().lt(high.get()),
        || {
            let middle = (low.get() + high.get()) / 2;
            let is_before = is_before(middle);
            low.set(is_before.select(middle + 1, low.get()));
            high.set(is_before.select(high.get(), middle));
        },
    );
    low.get()
}
