//! Counting elements by bin: in workgroup memory if the bins fit there, and otherwise straight into the result.

use gpu_core::internal::{
    Any, AnyArray, Argument, Binder, CheckIndices, Const, Launch, Out, RawTensor, Tracer, map_one,
};
use gpu_core::{DType, Result, require};
use gpu_ir::{Array, Value, barrier, for_range, local_id, when, workgroup_size};

use super::bins::{Binner, Bins};
use crate::lines::{Lines, Tile};

/// Bins are numbered in `u32`, with numbers to spare for elements that have none.
const MAX_BINS: usize = 1 << 31;
/// The sizes that a workgroup's own counters come in.
const LOCAL_COUNTERS: [u32; 3] = [1 << 10, 1 << 12, 12 << 10];
/// What an invocation loads in a step.
const ELEMENTS: u32 = 16;

/// How many elements fall in each of `bins` equal parts of `min..=max`, as `i64`.
pub(crate) fn histogram(x: &RawTensor, bins: usize, min: f64, max: f64) -> Result<RawTensor> {
    require!((1..=MAX_BINS).contains(&bins), "`bins` is {bins}, and must be from 1 to {MAX_BINS}");
    let binning = Bins::new(x, bins as u32, min, max)?;
    count("histogram", &x.detach(), bins, binning, |(elements, binner): (Elements, Binner)| {
        elements.count(|x, _| binner.bin(x))
    })
}

/// How often each integer in `0..bins` occurs, as `i64`. Any other is a bad index.
pub(crate) fn bincount(x: &RawTensor, bins: usize) -> Result<RawTensor> {
    require!(bins <= MAX_BINS, "`bins` is {bins}, and must be at most {MAX_BINS}");
    count("bincount", x, bins, CheckIndices("bincount"), |(elements, checker)| {
        elements.count(|index, bins| {
            let (is_valid, bin) = checker.check(index, bins.cast());
            is_valid.select(bin.cast::<u32>(), bins)
        });
    })
}

fn count<A: Argument>(
    name: &str,
    x: &RawTensor,
    bins: usize,
    binning: A,
    kernel: fn((Elements, A::Traced)),
) -> Result<RawTensor> {
    let runtime = x.runtime();
    let has_wide_counters = runtime.target().atomics64;
    let (dtype, shape) = if has_wide_counters { (DType::I64, &[bins][..]) } else { (DType::U32, &[bins, 2][..]) };
    let totals = RawTensor::zeros(runtime, dtype, shape)?;
    if !x.is_empty() {
        let dims: Vec<_> = (0..x.rank()).collect();
        let lines = Lines::new(&[x], &dims, runtime.workgroup_size(), ELEMENTS).cut_for(runtime.info().compute_units);
        let fits = |&counters: &u32| bins < counters as usize && counters * 4 <= runtime.target().workgroup_memory;
        let local = LOCAL_COUNTERS.into_iter().find(fits);
        let counting = Counting((&lines, x, Out(&totals), bins as u32, Const(local)));
        // SAFETY: a tile stays within `x`, and bins are checked against the counters.
        unsafe { Launch::new(runtime, name, lines.grid(), (counting, binning), kernel).run_unchecked()? };
    }
    if has_wide_counters {
        return Ok(totals);
    }
    if bins == 0 {
        let none = x.new_uninitialized(DType::I64, &[0])?;
        return none.inherit_faults(&totals).map(|()| none);
    }
    let (low, high) = (totals.select(1, 0)?, totals.select(1, 1)?);
    map_one(&[&low, &high], DType::I64, |words| (words[1].cast::<i64>() << 32 | words[0].cast::<i64>()).erase())
}

struct Counting<'a>((&'a Lines, &'a RawTensor, Out<'a>, u32, Const<Option<u32>>));

impl Argument for Counting<'_> {
    type Traced = Elements;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.0.bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Elements {
        let (tile, x, totals, bins, local_counters) = self.0.trace(tracer);
        Elements { tile, x, totals, bins, local_counters }
    }
}

/// A workgroup's share of the elements, and where their counts go.
struct Elements {
    tile: Tile,
    x: AnyArray,
    /// An `i64` for each bin, or its low and high words on a device without 64-bit atomics.
    totals: AnyArray,
    bins: Value<u32>,
    local_counters: Option<u32>,
}

impl Elements {
    /// `bin` takes an element and the number of bins. The element is left out unless it gives one of them.
    fn count(&self, bin: impl Fn(Any, Value<u32>) -> Value<u32>) {
        let Some(len) = self.local_counters else {
            return self.for_each_bin(bin, |bin| when(bin.lt(self.bins), || self.add_to_total(bin, 1.into())));
        };
        let counters = Array::<u32>::workgroup(len);
        for_range(local_id(), self.bins + 1, workgroup_size(), |bin| counters.store(bin, 0));
        barrier();
        // A spare counter takes what is left out, which saves a branch.
        self.for_each_bin(bin, |bin| _ = counters.atomic_add(bin.min(self.bins), 1));
        barrier();
        for_range(local_id(), self.bins, workgroup_size(), |bin| {
            let count = counters.load(bin);
            when(count.ne(0), || self.add_to_total(bin, count));
        });
    }

    fn for_each_bin(&self, bin: impl Fn(Any, Value<u32>) -> Value<u32>, tally: impl Fn(Value<u32>)) {
        self.tile.for_each_step(|step| {
            for (&element, is_present) in self.tile.load(0, self.x, &step)[0].iter().zip(step.present()) {
                tally((is_present & self.tile.has_lines).select(bin(element, self.bins), self.bins));
            }
        });
    }

    fn add_to_total(&self, bin: Value<u32>, count: Value<u32>) {
        if self.totals.ty().bytes() == 8 {
            _ = self.totals.atomic_add(bin, count.cast_to(self.totals.ty()));
            return;
        }
        let (words, low) = (self.totals.assume::<u32>(), bin.cast::<usize>() * 2);
        let wrapped = (words.atomic_add(low, count) + count).lt(count);
        when(wrapped, || _ = words.atomic_add(low + 1, 1));
    }
}
