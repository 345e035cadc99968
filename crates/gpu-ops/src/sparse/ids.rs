//! Lists of row, column and entry numbers, held as u32.

use gpu_core::DType::{I64, U32};
use gpu_core::internal::{CheckIndices, Grid, IndexChecker, Launch, Out, RawTensor};
use gpu_core::{Error, ErrorKind, Result, refuse, require};
use gpu_ir::{Array, Value, exit_if, global_id, when};

use crate::index::index_select;
use crate::scan::cumsum;
use crate::select::partition_point;
use crate::sort::{bits_for, sort_keys};
use crate::types::{INDICES, require_type};

/// The most rows, columns or entries of a matrix. Positions a little past the end still fit 32 bits.
pub(super) const MAX_SIZE: usize = i32::MAX as usize;

/// Scans of other lengths are other kernels, and each small matrix would compile its own.
pub(super) const COUNTS_PADDED_TO: usize = 4096;

/// A list's name, the list, the number that it must stay below, and what that counts.
pub(super) type Bounded<'a> = (&'a str, &'a RawTensor, usize, &'a str);

pub(super) fn require_size(what: &str, size: usize) -> Result<()> {
    if size > MAX_SIZE {
        let message = format!("a sparse matrix has at most {MAX_SIZE} {what}, not {size}");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(())
}

/// Refuses anything but a list of indices.
pub(super) fn require_list(name: &str, list: &RawTensor) -> Result<()> {
    require_type(name, list, INDICES)?;
    require!(list.rank() == 1, "`{name}` has shape {:?}, and must have one dim", list.shape());
    Ok(())
}

/// The number of rows of a user's `indptr`.
pub(super) fn rows_of(indptr: &RawTensor) -> Result<usize> {
    require_list("indptr", indptr)?;
    require!(!indptr.is_empty(), "`indptr` is empty, and must have one element more than there are rows");
    require_size("rows", indptr.len() - 1).map(|()| indptr.len() - 1)
}

/// The first position that a kernel's invocations object to.
pub(super) struct FirstFault(RawTensor);

impl FirstFault {
    pub fn new(like: &RawTensor) -> Result<Self> {
        RawTensor::from_slice(like.runtime(), &[1], &[u32::MAX]).map(Self)
    }

    pub fn argument(&self) -> Out<'_> {
        Out(&self.0)
    }

    pub fn report(record: Array<u32>, position: Value<usize>) {
        _ = record.atomic_min(0, position.cast::<u32>());
    }

    /// Waits for the kernel.
    pub fn read(self) -> Result<Option<usize>> {
        let position = self.0.to_vec::<u32>()?[0];
        Ok((position != u32::MAX).then_some(position as usize))
    }
}

/// Waits for one element of a list.
pub(super) fn read_at(list: &RawTensor, position: usize) -> Result<i64> {
    Ok(list.select(0, position)?.cast(I64)?.to_vec()?[0])
}

/// A private copy of a list, once all of it is seen to lie below `end`. `range` says what that stands for.
pub(super) fn checked(name: &str, list: &RawTensor, end: usize, range: &str) -> Result<RawTensor> {
    require_list(name, list)?;
    let (runtime, count) = (list.runtime(), list.len());
    let (copy, fault) = (list.new_uninitialized(U32, &[count])?, FirstFault::new(list)?);
    let arguments = (list.contiguous()?, count, end, Out(&copy), fault.argument());
    Launch::new(runtime, "check_ids", Grid::covering(runtime, count), arguments, |(list, count, end, copy, fault)| {
        let position = global_id();
        exit_if(position.ge(count));
        let id = list.load(position);
        when(!IndexChecker::is_valid(id, end), || FirstFault::report(fault.assume(), position));
        copy.store(position, id.cast_to(copy.ty()));
    })
    .run()?;
    let Some(position) = fault.read()? else { return Ok(copy) };
    let message = format!("`{name}[{position}]` is {}, out of range for {range}", read_at(list, position)?);
    Err(Error::new(ErrorKind::IndexOutOfRange, message))
}

/// Private copies of lists of one length, without a wait. An element that is out of range becomes 0, and is an error of
/// `op` for whoever reads what comes of them.
pub(super) fn guarded<const N: usize>(op: &'static str, lists: [Bounded<'_>; N]) -> Result<[RawTensor; N]> {
    let (runtime, count, mut parts) = (lists[0].1.runtime(), lists[0].1.len(), Vec::new());
    require_size("entries", count)?;
    for (name, list, end, what) in lists {
        require_list(name, list)?;
        require_size(what, end)?;
        if end == 0 && count > 0 {
            return Err(Error::new(ErrorKind::IndexOutOfRange, format!("`{name}[0]` is out of range for 0 {what}")));
        }
        parts.push((list, end, RawTensor::uninitialized(runtime, U32, &[count])?));
    }
    let operands = Vec::from_iter(parts.iter().map(|(list, end, copy)| (*list, list.strides()[0], *end, Out(copy))));
    let (grid, arguments) = (Grid::covering(runtime, count), (operands, count, CheckIndices(op)));
    Launch::new(runtime, "guard_ids", grid, arguments, |(operands, count, checker)| {
        exit_if(global_id().ge(count));
        for (list, stride, end, copy) in operands {
            let (_, id) = checker.check(list.load(global_id() * stride), end);
            copy.assume::<u32>().store(global_id(), id.cast::<u32>());
        }
    })
    .run()?;
    Ok(std::array::from_fn(|list| parts[list].2.clone()))
}

/// In a kernel, the row that has an entry, or `rows` for one past the end.
pub(super) fn owner(indptr: Array<u32>, rows: Value<usize>, entry: Value<u32>) -> Value<usize> {
    partition_point(rows, |row| indptr.load(row + 1).le(entry))
}

/// What [`group`] gives.
pub(super) struct Groups {
    /// Where each key starts among the sorted ones, and where the last ends.
    pub starts: RawTensor,
    pub sorted: RawTensor,
    /// The position that each had.
    pub order: RawTensor,
    pub carried: Vec<RawTensor>,
}

/// Sorts keys that are below `end`, stably, and brings other contiguous lists into their order.
pub(super) fn group(keys: &RawTensor, end: usize, lists: &[&RawTensor]) -> Result<Groups> {
    let ((sorted, order), runtime, count) = (sorted(keys, end)?, keys.runtime(), keys.len());
    let starts = keys.new_uninitialized(U32, &[end + 1])?;
    let carried: Vec<_> = lists.iter().map(|_| keys.new_uninitialized(U32, &[count])).collect::<Result<_>>()?;
    let moves = Vec::from_iter(lists.iter().copied().zip(carried.iter().map(Out)));
    let (grid, arguments) =
        (Grid::covering(runtime, count.max(end + 1)), (&sorted, &order, count, end, Out(&starts), moves));
    Launch::new(runtime, "group", grid, arguments, |(sorted, order, count, end, starts, moves)| {
        let own = global_id();
        when(own.le(end), || {
            let start = partition_point(count, |middle| sorted.assume::<u32>().load(middle).lt(own.cast::<u32>()));
            starts.assume::<u32>().store(own, start.cast::<u32>());
        });
        when(own.lt(count), || {
            moves.iter().for_each(|(from, to)| to.store(own, from.load(order.assume::<u32>().load(own))))
        });
    })
    .run()?;
    Ok(Groups { starts, sorted, order, carried })
}

/// For each number from 0 and below `count`, how many elements of a sorted, contiguous list are smaller.
///
/// Of sorted row numbers that gives an `indptr`.
pub(super) fn starts(sorted: &RawTensor, count: usize) -> Result<RawTensor> {
    ranks(sorted, 0, count)
}

/// The `indptr` of rows with these i64 lengths, and their sum.
pub(super) fn boundaries(lengths: &RawTensor) -> Result<(RawTensor, usize)> {
    let (ends, rows) = (cumsum(lengths, 0, false)?, lengths.len());
    let count = if rows == 0 { 0 } else { read_at(&ends, rows - 1)? as usize };
    require_size("entries", count)?;
    let indptr = RawTensor::zeros(lengths.runtime(), U32, &[rows + 1])?;
    indptr.slice(0, 1, rows + 1, 1)?.copy_from(&ends)?;
    Ok((indptr, count))
}

/// The row of each of the `count` entries of a contiguous `indptr`.
pub(super) fn owners(indptr: &RawTensor, count: usize) -> Result<RawTensor> {
    ranks(&indptr.slice(0, 1, indptr.len(), 1)?, 1, count)
}

/// `searchsorted` of the numbers from `first` on, which would take four times the memory for its queries and i64 results.
fn ranks(sorted: &RawTensor, first: u32, count: usize) -> Result<RawTensor> {
    let (runtime, out) = (sorted.runtime(), sorted.new_uninitialized(U32, &[count])?);
    let arguments = (sorted, sorted.len(), first, Out(&out));
    Launch::new(runtime, "ranks", Grid::covering(runtime, count), arguments, |(sorted, len, first, out)| {
        let number = global_id().cast::<u32>() + first;
        let rank = partition_point(len, |middle| sorted.assume::<u32>().load(middle).lt(number));
        out.assume::<u32>().store(global_id(), rank.cast::<u32>());
    })
    .run()?;
    Ok(out)
}

/// The rows of a tensor that a list names.
pub(super) fn take(from: &RawTensor, list: &RawTensor) -> Result<RawTensor> {
    index_select(from, 0, list)
}

/// A contiguous list of numbers below `end` in stable order, and the position that each had.
pub(super) fn sorted(list: &RawTensor, end: usize) -> Result<(RawTensor, RawTensor)> {
    sort_keys(list, bits_for(end))
}

/// As [`sorted`], or `None` for a list that is in order already. It waits for the device.
pub(super) fn sorted_if_needed(list: &RawTensor, end: usize) -> Result<Option<(RawTensor, RawTensor)>> {
    descent(list)?.map(|_| sorted(list, end)).transpose()
}

pub(super) fn require_sorted(name: &str, list: &RawTensor) -> Result<()> {
    let Some(position) = descent(list)? else { return Ok(()) };
    let (before, own) = (read_at(list, position - 1)?, read_at(list, position)?);
    refuse!("`{name}` falls from {before} to {own} at position {position}, and must be sorted")
}

/// Some position where a contiguous list falls. It waits for the device.
pub(super) fn descent(list: &RawTensor) -> Result<Option<usize>> {
    let (runtime, count, fault) = (list.runtime(), list.len(), FirstFault::new(list)?);
    let arguments = (list, count, fault.argument());
    Launch::new(runtime, "find_descent", Grid::covering(runtime, count), arguments, |(list, count, fault)| {
        let (list, fault, next) = (list.assume::<u32>(), fault.assume::<u32>(), global_id() + 1);
        exit_if(next.ge(count));
        // Half of a shuffled list would queue up to report.
        let is_news = fault.atomic_load(0).eq(u32::MAX);
        when(is_news & list.load(next).lt(list.load(next - 1)), || FirstFault::report(fault, next));
    })
    .run()?;
    fault.read()
}

/// The position of each number in a contiguous permutation.
pub(super) fn inverse(list: &RawTensor) -> Result<RawTensor> {
    let (runtime, count) = (list.runtime(), list.len());
    let out = list.new_uninitialized(U32, &[count])?;
    Launch::new(runtime, "invert", Grid::covering(runtime, count), (list, count, Out(&out)), |(list, count, out)| {
        exit_if(global_id().ge(count));
        out.assume::<u32>().store(list.assume::<u32>().load(global_id()), global_id().cast::<u32>());
    })
    .run()?;
    Ok(out)
}
