//! The fold whose terms depend on a sum over each head's features, such as a score: both in one pass over the entries.
//!
//! A team within a subgroup takes one head of one piece, and adds up its features by shuffles.

use gpu_core::internal::{Any, Const, Divisor, Grid, Launch, Out, RawTensor};
use gpu_core::{DType, Result};
use gpu_ir::internal::Fragment;
use gpu_ir::{Value, for_range, global_id, subgroup, when};

use super::fold::Fold;
use super::piece::Piece;
use super::stage::{Plan, Stage};
use super::terms::Terms;
use crate::collective::{State, StateVar, Team, tree};

/// What a formula's closure takes after its operands.
pub(super) struct HeadSums<'a> {
    pub heads: usize,
    /// What is summed, from the same operands.
    pub term: Fragment,
    /// `[entries, heads]`, if the sums are to be kept.
    pub out: Option<&'a RawTensor>,
}

impl Terms<'_> {
    /// Whether a subgroup can hold the features of one head.
    pub fn suit_heads(&self, heads: usize) -> bool {
        let target = self.formula.pattern.runtime().target();
        self.lanes() > 0 && self.lanes() / heads <= target.subgroup_size as usize
    }

    /// As [`fold`](Self::fold), for terms that [suit](Self::suit_heads) their heads, and were made for their width.
    pub fn fold_heads(&self, name: &str, fold: Fold, dtypes: &[DType], sums: &HeadSums<'_>) -> Result<Vec<RawTensor>> {
        self.fold_from(name, fold, dtypes, |stage, pieces| self.fold_entries_by_heads(name, stage, pieces, sums))
    }

    fn fold_entries_by_heads(
        &self,
        name: &str,
        stage: &Stage<'_>,
        pieces: &RawTensor,
        sums: &HeadSums<'_>,
    ) -> Result<()> {
        let (runtime, count, heads) = (pieces.runtime(), pieces.shape()[0], sums.heads);
        let lanes = self.lanes() / heads;
        let band = self.band().map(|band| band.div_ceil(lanes)).filter(|&band| heads.is_multiple_of(band));
        let plan = Plan { ways: 1, in_flight: self.in_flight(stage.plan.in_flight), ..stage.plan };
        let (team, stage) = (lanes.next_power_of_two(), Stage { plan, ..*stage });
        let sizes = (Divisor(count), Divisor(band.unwrap_or(heads)), heads, lanes);
        let arguments = (stage, pieces, self, (&sums.term, sums.out.map(Out)), sizes, Const(team as u32));
        let launch =
            Launch::new(runtime, name, Grid::covering(runtime, count * heads * team), arguments, |arguments| {
                let (folder, pieces, terms, (summand, out), (count, band_heads, heads, lanes), size) = arguments;
                let (Plan { fold, in_flight, .. }, team) = (folder.plan, Team::of(size));
                let (rest, head_in_band) = band_heads.div_rem(global_id() / size);
                let (band, number) = count.div_rem(rest);
                let (piece, head) = (Piece::load(pieces.assume(), number), band * band_heads.size + head_in_band);
                // Subgroups must be whole, so invocations past the end of a head or of the work repeat some.
                let rank = team.rank().cast::<usize>();
                let (is_real, lane) =
                    (head.lt(heads) & rank.lt(lanes), head.min(heads - 1) * lanes + rank.min(lanes - 1));
                let longest = Team::of(subgroup::size()).reduce(piece.end - piece.start, |a, b| a.max(b));

                let (feature, total) = (lane * terms.vector, StateVar::new(folder.identity()));
                let (of_row, last) = (terms.load_row(piece.row, feature), piece.end.max(1) - 1);
                for_range(0u32, longest, in_flight, |done: Value<u32>| {
                    let entries: Vec<_> = (0..in_flight).map(|step| piece.start + done + step).collect();
                    let positions: Vec<_> = entries.iter().map(|&entry| terms.locate(entry.min(last))).collect();
                    let mut loaded: Vec<_> =
                        positions.iter().map(|at| terms.load_entry(&of_row, at, feature)).collect();
                    let own = |operands: &Vec<Vec<Any>>| {
                        is_real.select(tree(&terms.evaluate_by(&summand, operands).concat(), &|a, b| a + b), 0)
                    };
                    let add = |a: Vec<Any>, b: Vec<Any>| a.into_iter().zip(b).map(|(a, b)| a + b).collect();
                    let head_sums = team.reduce(loaded.iter().map(own).collect(), add);
                    let mut partial = total.get();
                    for ((operands, &sum), &entry) in loaded.iter_mut().zip(&head_sums).zip(&entries) {
                        operands.push(vec![sum; terms.vector as usize]);
                        let (exists, term) = (entry.lt(piece.end), fold.start(terms.evaluate(operands)));
                        partial = fold.combine(partial.clone(), term).only_where(exists, &partial);
                        if let Some(out) = out {
                            when(exists & is_real & rank.eq(0), || out.store(heads * entry + head, sum));
                        }
                    }
                    total.set(partial);
                });
                folder.store(is_real, piece, lane, &total.get());
            });
        // SAFETY: the pieces hold the pattern's own rows and entries, and the stage's slots. The loop runs only if
        // there are entries, so `last` is one. `Terms` has checked its operands, and a lane is always within the width.
        unsafe { launch.run_unchecked() }
    }
}
