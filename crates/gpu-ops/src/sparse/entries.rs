//! The kernels that give a result for each entry. Entries are all alike, so they need no schedule.

use gpu_core::Result;
use gpu_core::internal::{Any, AnyArray, Const, Divisor, Grid, Launch, Out, RawTensor};
use gpu_ir::internal::Dyn;
use gpu_ir::{Value, Var, exit_if, for_range, global_id, when};

use super::operand::Side;
use super::terms::{TermReader, Terms};
use crate::collective::{Team, tree};
use crate::reduce::{HEADROOM, unless_overflowed};

/// The most invocations that share a sum over features.
const MAX_TEAM: usize = 8;

/// The loads from each operand that one of them has under way at once.
const IN_FLIGHT: u32 = 4;

impl Terms<'_> {
    /// `[entries, width]`: the one term for each entry and feature, in one of the orders of entries.
    pub fn map_entries(&self, order: Side) -> Result<RawTensor> {
        let (pattern, runtime) = (&self.formula.pattern, self.formula.pattern.runtime());
        let out = RawTensor::uninitialized(runtime, self.formula.dtypes[0], &[pattern.entries(), self.formula.width])?;
        let count = pattern.entries() * self.lanes();
        let arguments = (self, self.row_ids()?, Divisor(self.lanes()), count, Out(&out), self.places(order)?);
        let grid = Grid::covering(runtime, count);
        let launch = Launch::new(runtime, "map_entries", grid, arguments, |arguments| {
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

    /// `[entries, heads]`: the sum of the one term over each head's share of the features, for which it was made.
    pub fn sum_features(&self, name: &str, order: Side, heads: usize) -> Result<RawTensor> {
        let (pattern, runtime) = (&self.formula.pattern, self.formula.pattern.runtime());
        let head_width = self.formula.width / heads;
        let out = RawTensor::uninitialized(runtime, self.formula.dtypes[0], &[pattern.entries(), heads])?;
        let lanes = head_width / self.vector as usize;
        let team = lanes.next_power_of_two().min(MAX_TEAM) as u32;
        let in_flight = (lanes.div_ceil(team as usize).min(IN_FLIGHT as usize) as u32).next_power_of_two();
        let sizes = (Divisor(heads), head_width, out.len());
        let arguments = (self, self.row_ids()?, sizes, (Out(&out), self.places(order)?), Const((team, in_flight)));
        let grid = Grid::covering(runtime, out.len() * team as usize);
        let launch = Launch::new(runtime, name, grid, arguments, |arguments| {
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
                let runs: Vec<_> = loaded.iter().map(|(exists, run)| (*exists, terms.evaluate(run).concat())).collect();
                let add_runs = |of_run: fn(&[Any]) -> Any| {
                    add_up(&Vec::from_iter(runs.iter().map(|(exists, run)| exists.select(of_run(run), 0))))
                };
                let scaled = |run: &[Any]| run.iter().fold(run[0].like(0), |sum, x| x.fma(HEADROOM.recip(), sum));
                sum.add(add_runs(add_up), add_runs(scaled));
            });
            let (total, scaled) = team.reduce((sum.total.get(), sum.scaled.get()), |a, b| (a.0 + b.0, a.1 + b.1));
            let total = unless_overflowed(total, scaled);
            when(position.lt(count) & team.rank().eq(0), || match places {
                Some(places) => out.store(heads.size * places.assume::<u32>().load(entry) + head, total),
                None => out.streaming().store(position, total),
            });
        });
        // SAFETY: entries and features are in range, and `Terms` has checked its operands against the pattern.
        unsafe { launch.run_unchecked()? };
        Ok(out)
    }

    /// `[entries, head_width]`: the sum of the one term over the heads, for whose width it was made.
    pub fn sum_heads(&self, name: &str, order: Side, head_width: usize) -> Result<RawTensor> {
        let (pattern, runtime) = (&self.formula.pattern, self.formula.pattern.runtime());
        let out = RawTensor::uninitialized(runtime, self.formula.dtypes[0], &[pattern.entries(), head_width])?;
        let lanes = head_width / self.vector as usize;
        let count = pattern.entries() * lanes;
        let sizes = (Divisor(lanes), self.formula.width, count);
        let arguments = (self, self.row_ids()?, sizes, Out(&out), self.places(order)?);
        let launch = Launch::new(runtime, name, Grid::covering(runtime, count), arguments, |arguments| {
            let (terms, rows, (lanes, width, count), out, places) = arguments;
            exit_if(global_id().ge(count));
            let (entry, lane) = lanes.div_rem(global_id());
            let (row, positions) = (TermReader::row_of(rows, entry.cast()), terms.locate(entry.cast()));
            let sums: Vec<_> = (0..terms.vector).map(|_| CompensatedSum::new(out)).collect();
            for_range(lane * terms.vector, width, lanes.size * terms.vector, |feature: Value<usize>| {
                let results = terms.evaluate(&terms.load_entry(&terms.load_row(row, feature), &positions, feature));
                sums.iter().zip(results.concat()).for_each(|(sum, term)| sum.add(term, term * HEADROOM.recip()));
            });
            let place = places.map_or(global_id(), |places| lanes.size * places.assume::<u32>().load(entry) + lane);
            let totals = sums.iter().map(|sum| unless_overflowed(sum.total.get(), sum.scaled.get()));
            out.store_many(place * terms.vector, &Vec::from_iter(totals));
        });
        // SAFETY: entries and features are in range, and `Terms` has checked its operands against the pattern.
        unsafe { launch.run_unchecked()? };
        Ok(out)
    }

    /// Where each entry's result goes, unless to its own position.
    fn places(&self, order: Side) -> Result<Option<&RawTensor>> {
        assert!(order.is_order(), "{order:?} is no order of the entries");
        self.formula.pattern.positions(order)
    }
}

fn add_up(values: &[Any]) -> Any {
    tree(values, &|a, b| a + b)
}

/// Kahan's sum, which stays accurate over any number of features.
struct CompensatedSum {
    total: Var<Dyn>,
    excess: Var<Dyn>,
    /// The plain sum, in units of [`HEADROOM`].
    scaled: Var<Dyn>,
}

impl CompensatedSum {
    fn new(out: AnyArray) -> Self {
        let zero = || Var::new(Any::number(out.ty(), 0));
        Self { total: zero(), excess: zero(), scaled: zero() }
    }

    fn add(&self, value: Any, scaled: Any) {
        self.scaled.update(|sum| sum + scaled);
        let (before, value) = (self.total.get(), value - self.excess.get());
        let after = before + value;
        self.excess.set(after.is_finite().select((after - before) - value, 0));
        self.total.set(after);
    }
}
