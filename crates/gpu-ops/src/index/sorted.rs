//! Scattering in a fixed order: sort the values by destination, and fold those that then lie together.
//!
//! The dims over which the index repeats make up rows, which are sorted and moved as a whole. The sorted list is cut
//! into chunks of one length, whatever the destinations, so all invocations have the same work. A chunk finishes the
//! destinations inside it, and leaves its first and last as two entries of a shorter list, which is folded in turn.

use gpu_core::DType::{I64, U32};
use gpu_core::Result;
use gpu_core::internal::{
    Any, AnyArray, CheckIndices, Const, Dims, Divisor, Grid, Launch, Offsets, Out, RawTensor, Walk, knob,
};
use gpu_ir::{Value, Var, branch, exit_if, for_range, global_id, when};

use super::guard::Guard;
use super::job::Job;
use super::runs::{Run, Runs, aligned_width, batch, full_width};
use super::update::Update;
use crate::Reduce;
use crate::collective::{State, StateVar};
use crate::lines::transposed;
use crate::sort::{bits_for, sort_keys};

/// The lengths of a chunk. Short ones keep more invocations busy, and long ones leave less for the next list.
const SHORT_CHUNK: usize = 32;
const LONG_CHUNK: usize = 128;

/// Invocations for each compute unit from which chunks can be long.
const BUSY: usize = 4096;

/// The operands of the walk along a row.
const VALUES: usize = 0;
const OUT: usize = 1;

/// Updates `out`, which is not empty.
pub(super) fn scatter(job: Job<'_>, src: &RawTensor, out: &RawTensor) -> Result<()> {
    let is_in_row = |dim: usize| dim != job.dim && job.index.strides()[dim] == 0;
    let mut order: Dims = (0..src.rank()).collect();
    order.sort_by_key(|&dim| is_in_row(dim));
    let lead = order.iter().filter(|&&dim| !is_in_row(dim)).count();
    let dim = (0..job.dim).filter(|&dim| !is_in_row(dim)).count();
    let out = Rows { tensor: out.reorder(&order), lead };
    let keys = destinations(job.op, &Rows { tensor: job.index.reorder(&order), lead }, dim, &out)?;
    let (keys, positions) = sort_keys(&keys, bits_for(out.count() + 1))?;
    let values = vec![Rows { tensor: src.reorder(&order), lead }];
    let mut list = List { keys, values, positions: Some(positions), counts: None };
    src.runtime().all_or_nothing(|| {
        while let Some(shorter) = list.fold(job.update, &out)? {
            list = shorter;
        }
        Ok(())
    })
}

/// A tensor whose first `lead` dims number its rows.
struct Rows {
    tensor: RawTensor,
    lead: usize,
}

impl Rows {
    fn count(&self) -> usize {
        self.shape().iter().product()
    }

    fn shape(&self) -> &[usize] {
        &self.tensor.shape()[..self.lead]
    }

    fn strides(&self) -> &[usize] {
        &self.tensor.strides()[..self.lead]
    }

    /// Leads from a row's number to its start.
    fn starts(&self) -> Walk {
        Walk::new(self.shape(), [self.strides()])
    }

    fn row_shape(&self) -> &[usize] {
        &self.tensor.shape()[self.lead..]
    }

    fn row_strides(&self) -> &[usize] {
        &self.tensor.strides()[self.lead..]
    }
}

/// For each row of `index`, the number of the row of `out` that it names, or the count of those if it is bad.
fn destinations(op: &'static str, index: &Rows, dim: usize, out: &Rows) -> Result<RawTensor> {
    let (runtime, count) = (index.tensor.runtime(), index.count());
    let keys = RawTensor::uninitialized(runtime, if out.count() < i32::MAX as usize { U32 } else { I64 }, &[count])?;
    let numbering = Dims::shape(out.shape())?.contiguous_strides();
    let runs = Runs::new(index.shape(), &[index.strides(), &numbering.with(dim, 0)]);
    let (grid, along) = (Grid::covering(runtime, count.div_ceil(4)), (numbering[dim], out.shape()[dim], out.count()));
    let arguments = (&runs, grid.size as usize * 4, &index.tensor, along, Out(&keys), CheckIndices(op));
    let launch =
        Launch::new(runtime, "destinations", grid, arguments, |(runner, span, index, along, keys, checker)| {
            let (step, size, nowhere) = along;
            let guard = Guard::new(index, size);
            runner.visit(
                span,
                4,
                |run| guard.check(run.load(0, index))[0],
                |run, pick| {
                    let key = pick.valid.select(run.offset(1, 0) + pick.place * step, nowhere);
                    keys.store(run.position, key.cast_to(keys.ty()));
                },
            );
            guard.report(checker);
        });
    // SAFETY: the walk stays within `index`, and `keys` has an element for each of its positions.
    unsafe { launch.run_unchecked() }?;
    Ok(keys)
}

/// Entries in the order of their destinations.
struct List {
    keys: RawTensor,
    /// The first list has elements, and the others a tensor for each value of a state, all laid out alike.
    values: Vec<Rows>,
    /// Each entry's row of `values`, unless that is its own number.
    positions: Option<RawTensor>,
    /// How many values each entry stands for, unless that is one.
    counts: Option<RawTensor>,
}

impl List {
    /// Finishes what single chunks hold, and gives the list of the rest.
    fn fold(&self, update: Update, out: &Rows) -> Result<Option<Self>> {
        let (runtime, values, entries) = (self.keys.runtime(), &self.values[0], self.keys.len());
        // Each element of a run and entry of a batch has its own copy of the code that finishes it. Long divisions spill.
        let divides = update.reduce() == Some(Reduce::Mean) && !out.tensor.dtype().is_float();
        let limit =
            if divides { 1 } else { aligned_width(&values.tensor, values.strides(), full_width(&values.tensor)) };
        let row = Runs::new(out.row_shape(), &[values.row_strides(), out.row_strides()])
            .widened(aligned_width(&out.tensor, out.strides(), limit.min(8)), &[&values.tensor, &out.tensor]);
        let lanes = row.count() / row.width() as usize;
        let is_busy = entries / LONG_CHUNK * lanes >= runtime.info().compute_units as usize * BUSY;
        let length = knob("index_chunk").unwrap_or(if is_busy { LONG_CHUNK } else { SHORT_CHUNK });
        let chunks = entries.div_ceil(length);
        let keys = self.keys.new_uninitialized(self.keys.dtype(), &[2 * chunks])?;
        let counts = keys.new_uninitialized(U32, &[2 * chunks])?;
        let new_part = |dtype| keys.new_uninitialized(dtype, &[&[2 * chunks], out.row_shape()].concat());
        let partials: Vec<_> = update
            .reducer(out.tensor.dtype().register())
            .state_dtypes(out.tensor.dtype())
            .into_iter()
            .map(new_part)
            .collect::<Result<_>>()?;
        let parts: Vec<_> = self.values.iter().map(|part| &part.tensor).collect();
        // The later lists are short, and so bound by the wait for each batch.
        let widest_in_long_batches = if self.counts.is_some() { 4 } else { 1 };
        let wanted = (if row.width() > widest_in_long_batches { 4 } else { 8 }) / self.values.len() as u32;
        let batch = batch(runtime, if divides { 1 } else { wanted });
        let arguments = (
            (&row, Divisor(lanes), length, entries, Const((update, batch))),
            (&self.keys, parts, values.starts(), self.positions.as_ref(), self.counts.as_ref()),
            (Out(&out.tensor), out.starts(), out.count()),
            (Out(&keys), partials.iter().map(Out).collect::<Vec<_>>(), Out(&counts)),
        );
        let grid = Grid::covering(runtime, chunks * lanes);
        let launch = Launch::new(runtime, "fold_sorted", grid, arguments, |(plan, list, out, rest)| {
            let (row, lanes, length, entries, (update, batch)) = plan;
            let (chunk, lane) = lanes.div_rem(global_id());
            let (start, run) = (chunk * length, row.at(lane * row.width()));
            exit_if(start.ge(entries));
            let kernel = Kernel {
                entries: Entries { keys: list.0, values: list.1, starts: list.2, positions: list.3, counts: list.4 },
                destination: Destination { out: out.0, starts: out.1, rows: out.2 },
                rest: Rest { keys: rest.0, partials: rest.1, counts: rest.2, first: chunk * 2, row: row.count() },
                identity: (vec![update.identity(out.0.ty()); row.width() as usize], 0.into()),
                is_whole_list: entries.le(length),
                update,
                run,
            };
            kernel.fold(start, (start + length).min(entries), batch);
        });
        // SAFETY: entries are read below their count, positions are a permutation of the rows of `values`, keys are
        // compared with the rows of `out`, each chunk has two slots, and the runs are as wide as the tensors allow.
        unsafe { launch.run_unchecked() }?;
        let values = partials.into_iter().map(|tensor| Rows { tensor, lead: 1 }).collect();
        Ok((chunks > 1).then_some(Self { keys, values, positions: None, counts: Some(counts) }))
    }
}

/// The state of each element in one run of a row, over some entries, and the number of values in each.
type Partial = (Vec<Vec<Any>>, Value<u32>);

/// A [`List`] inside a kernel.
struct Entries {
    keys: AnyArray,
    values: Vec<AnyArray>,
    starts: Offsets,
    positions: Option<AnyArray>,
    counts: Option<AnyArray>,
}

struct Destination {
    out: AnyArray,
    starts: Offsets,
    rows: Value<usize>,
}

/// The next list, in which this chunk has the entry `first` and the one after it.
struct Rest {
    keys: AnyArray,
    partials: Vec<AnyArray>,
    counts: AnyArray,
    first: Value<usize>,
    /// The elements in a row.
    row: Value<usize>,
}

/// An invocation, which folds one run of the rows of one chunk.
struct Kernel<'a> {
    entries: Entries,
    destination: Destination,
    rest: Rest,
    identity: Partial,
    is_whole_list: Value<bool>,
    update: Update,
    run: Run<'a>,
}

impl Kernel<'_> {
    fn fold(&self, start: Value<usize>, end: Value<usize>, batch: u32) {
        let first_key = self.key(start);
        let (current, total) = (Var::new(first_key), StateVar::new(self.identity.clone()));
        let close = |may_go_on: Value<bool>, slot: u32| {
            let (key, total) = (current.get(), total.get());
            branch(may_go_on & !self.is_whole_list, || self.leave(slot, key, &total), || self.finish(key, &total));
        };
        for_range(start, end, batch, |first: Value<usize>| {
            let entries = (0..batch).map(|step| (first + step).min(end - 1));
            let loaded: Vec<_> = entries.map(|entry| (self.key(entry), self.load(entry))).collect();
            for (step, (key, partial)) in (0u32..).zip(loaded) {
                when(key.ne(current.get()), || {
                    close(current.get().eq(first_key), 0);
                    current.set(key);
                    total.set(self.identity.clone());
                });
                let before = total.get();
                total.set(self.combine(&before, &partial).only_where((first + step).lt(end), &before));
            }
        });
        when(current.get().eq(first_key), || self.leave(0, first_key, &self.identity));
        close(true.into(), 1);
    }

    fn key(&self, entry: Value<usize>) -> Value<usize> {
        self.entries.keys.load(entry).cast()
    }

    fn load(&self, entry: Value<usize>) -> Partial {
        let Entries { values, starts, positions, counts, .. } = &self.entries;
        let row = positions.map_or(entry, |positions| positions.load(entry).cast());
        let start = starts.at(row)[0];
        let parts: Vec<_> = values.iter().map(|part| self.run.load(VALUES, part.skip(start))).collect();
        counts.map_or_else(|| self.of_one(&parts[0]), |counts| (transposed(&parts), counts.load(entry).cast()))
    }

    fn of_one(&self, elements: &[Any]) -> Partial {
        (elements.iter().map(|&element| self.update.reducer(element.ty()).of_one(element)).collect(), 1.into())
    }

    fn combine(&self, earlier: &Partial, later: &Partial) -> Partial {
        (
            earlier.0.iter().zip(&later.0).map(|(a, b)| self.update.merge(a.clone(), b.clone())).collect(),
            earlier.1 + later.1,
        )
    }

    /// Makes a partial result the chunk's first or second entry of the next list.
    fn leave(&self, slot: u32, key: Value<usize>, (states, count): &Partial) {
        let (Rest { keys, partials, counts, row, .. }, entry) = (&self.rest, self.rest.first + slot);
        let place = entry * *row + self.run.position;
        partials.iter().zip(transposed(states)).for_each(|(part, values)| part.store_many(place, &values));
        when(self.run.position.eq(0), || {
            keys.store(entry, key.cast_to(keys.ty()));
            counts.store(entry, count.erase());
        });
    }

    /// Writes the result of all the entries with one key.
    fn finish(&self, key: Value<usize>, total: &Partial) {
        when(key.lt(self.destination.rows), || {
            let out = self.destination.out.skip(self.destination.starts.at(key)[0]);
            let own = self.update.includes_self().then(|| self.of_one(&self.run.load(OUT, out)));
            let (states, count) = own.map_or_else(|| total.clone(), |own| self.combine(&own, total));
            let values: Vec<_> =
                states.iter().map(|state| self.update.reducer(out.ty()).finish(state, count.erase())).collect();
            self.run.store(OUT, out, &values);
        });
    }
}
