//! The kernels that give a result for each entry. Entries are all alike, so they need no schedule.

use gpu_core::internal::{Any, AnyArray, Const, Divisor, Grid, Launch, Out, RawTensor};
use gpu_core::{DType, Result};
use gpu_ir::internal::Dyn;
use gpu_ir::{Value, Var, exit_if, for_range, global_id, when};

use super::operand::{Operand, Side};
use super::pattern::Pattern;
use super::terms::{TermReader, Terms};
use crate::collective::{Team, tree};

/// The most invocations that share a sum over features.
const MAX_TEAM: usize = 8;

/// The loads from each operand that one of them has under way at once.
const IN_FLIGHT: u32 = 4;

impl Pattern {
    /// `[entries, width]`: `term` for each entry and feature, in one of the orders of entries.
    pub fn map_entries(
        &self,
        order: Side,
        dtype: DType,
        operands: &[Operand<'_>],
        term: impl FnOnce(&[Any]) -> Any,
    ) -> Result<RawTensor> {
        let terms = Terms::new(self, operands, None, |inputs| vec![term(inputs).cast_to(dtype.register())])?;
        let out = RawTensor::uninitialized(self.runtime(), dtype, &[self.entries(), terms.width])?;
        let count = self.entries() * terms.lanes();
        let arguments = (&terms, terms.row_ids()?, Divisor(terms.lanes()), count, Out(&out), self.places(order)?);
        let grid = Grid::covering(self.runtime(), count);
        let launch = Launch::new(self.runtime(), "map_entries", grid, arguments, |arguments| {
            let (terms, rows, lanes, count, out, places) = arguments;
            exit_if(global_id().ge(count));
            let (entry, lane) = lanes.div_rem(global_id());
            let (entry, feature) = (entry.cast(), lane * terms.vector);
            let of_row = terms.load_row(TermReader::row_of(rows, entry), feature);
            let results = terms.evaluate(&terms.load_entry(&of_row, &terms.locate(entry), feature));
            let place = places.map_or(global_id(), |places| lanes.size * places.assume::<u32>().load(entry) + lane);
            out.store_many(place * terms.vector, &results.concat());
        });
        // SAFETY: entries and lanes are in range, and `Terms` has checked its operands against the pattern.
        unsafe { launch.run_unchecked()? };
        Ok(out)
    }

    /// `[entries, heads]`: the sum of `term` over each head's share of the features. `heads` divides their number.
    pub fn sum_features(
        &self,
        name: &str,
        order: Side,
        dtype: DType,
        heads: usize,
        operands: &[Operand<'_>],
        term: impl FnOnce(&[Any]) -> Any,
    ) -> Result<RawTensor> {
        let head_width = Terms::width_of(operands).checked_div(heads).unwrap_or(0);
        let terms =
            Terms::new(self, operands, Some(head_width), |inputs| vec![term(inputs).cast_to(dtype.register())])?;
        let out = RawTensor::uninitialized(self.runtime(), dtype, &[self.entries(), heads])?;
        let lanes = head_width / terms.vector as usize;
        let team = lanes.next_power_of_two().min(MAX_TEAM) as u32;
        let in_flight = if lanes > team as usize { IN_FLIGHT } else { 1 };
        let sizes = (Divisor(heads), head_width, out.len());
        let arguments = (&terms, terms.row_ids()?, sizes, (Out(&out), self.places(order)?), Const((team, in_flight)));
        let grid = Grid::covering(self.runtime(), out.len() * team as usize);
        let launch = Launch::new(self.runtime(), name, grid, arguments, |arguments| {
            let (terms, rows, (heads, head_width, count), (out, places), (size, in_flight)) = arguments;
            let (team, position) = (Team::of(size), global_id() / size);
            let (entry, head) = heads.div_rem(position.min(count - 1));
            let (row, positions) = (TermReader::row_of(rows, entry.cast()), terms.locate(entry.cast()));
            let (start, spacing) = (head * head_width, size * terms.vector);
            let (end, sum) = (start + head_width, CompensatedSum::new(out));
            for_range(start + team.rank() * terms.vector, end, spacing * in_flight, |first: Value<usize>| {
                let load = |step: u32| {
                    let exists = (first + step * spacing).lt(end);
                    let feature = exists.select(first + step * spacing, first);
                    (exists, terms.load_entry(&terms.load_row(row, feature), &positions, feature))
                };
                let loaded: Vec<_> = (0..in_flight).map(load).collect();
                let sums = loaded.iter().map(|(exists, run)| exists.select(add_up(&terms.evaluate(run).concat()), 0));
                sum.add(add_up(&sums.collect::<Vec<_>>()));
            });
            let total = team.reduce(sum.total.get(), |a, b| a + b);
            when(position.lt(count) & team.rank().eq(0), || match places {
                Some(places) => out.store(heads.size * places.assume::<u32>().load(entry) + head, total),
                None => out.streaming().store(position, total),
            });
        });
        // SAFETY: entries and features are in range, and `Terms` has checked its operands against the pattern.
        unsafe { launch.run_unchecked()? };
        Ok(out)
    }

    /// Where each entry's result goes, unless to its own position.
    fn places(&self, order: Side) -> Result<Option<&RawTensor>> {
        assert!(matches!(order, Side::Entry | Side::Edge | Side::Source), "{order:?} is no order of the entries");
        self.positions(order)
    }
}

fn add_up(values: &[Any]) -> Any {
    tree(values, &|a, b| a + b)
}

/// Kahan's sum, which stays accurate over any number of features.
struct CompensatedSum {
    total: Var<Dyn>,
    excess: Var<Dyn>,
}

impl CompensatedSum {
    fn new(out: AnyArray) -> Self {
        let zero = || Var::new(Any::number(out.ty(), 0));
        Self { total: zero(), excess: zero() }
    }

    fn add(&self, value: Any) {
        let (before, value) = (self.total.get(), value - self.excess.get());
        let after = before + value;
        self.excess.set(after.is_finite().select((after - before) - value, 0));
        self.total.set(after);
    }
}
