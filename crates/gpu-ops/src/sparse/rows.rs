//! The kernels that fold each row's entries into one result: SpMM, and all that has its shape.

use gpu_core::internal::{Divider, Divisor, Grid, Launch, RawTensor, knob};
use gpu_core::{DType, Result};
use gpu_ir::internal::hint_resident_groups;
use gpu_ir::{Array, Value, global_id};

use super::fold::{Fold, Partial};
use super::piece::Piece;
use super::stage::{Folder, Plan, Stage};
use super::terms::Terms;

/// The lanes of one band of features that are read by column and do not stay in the cache: a cache line of f32.
const BAND_LANES: usize = 8;

impl Terms<'_> {
    /// Each of the fold's outputs, as one of `dtypes`, which have the terms' register type.
    pub fn fold(&self, name: &str, fold: Fold, dtypes: &[DType]) -> Result<Vec<RawTensor>> {
        let fold = match fold {
            Fold::Sums(terms) if dtypes[0].is_float() => Fold::WideSums(terms),
            _ => fold,
        };
        self.fold_from(name, fold, dtypes, |stage, pieces| match &self.formula.pattern.schedule().tiles {
            Some(tiles) if tiles.suit(self) => tiles.fold(name, stage, self),
            _ => fold_entries(name, stage, pieces, self),
        })
    }

    /// The same, with `first` as the kernel that folds the pieces of the first level.
    pub fn fold_from(
        &self,
        name: &str,
        fold: Fold,
        dtypes: &[DType],
        first: impl Fn(&Stage<'_>, &RawTensor) -> Result<()>,
    ) -> Result<Vec<RawTensor>> {
        let (pattern, lanes, vector, dtype) = (&self.formula.pattern, self.lanes(), self.vector, dtypes[0]);
        let new = |dtype, shape: &[usize]| RawTensor::uninitialized(pattern.runtime(), dtype, shape);
        let outputs: Vec<_> =
            dtypes.iter().map(|&dtype| new(dtype, &[pattern.rows(), self.formula.width])).collect::<Result<_>>()?;
        let mut earlier = None;
        for level in &pattern.schedule().levels {
            let partials = new(dtype.accumulator(), &[level.slots, fold.partial_len(vector), lanes])?;
            let plan = Plan::new(pattern.runtime().target(), fold, vector, lanes, earlier.is_some());
            let stage = Stage { plan, outputs: &outputs, partials: &partials, indptr: pattern.indptr() };
            match &earlier {
                Some(earlier) => fold_partials(name, &stage, &level.pieces, earlier)?,
                None => first(&stage, &level.pieces)?,
            }
            earlier = Some(partials);
        }
        Ok(outputs)
    }

    /// The lanes to take for the whole matrix before the next, if not all.
    pub fn band(&self) -> Option<usize> {
        // The matrix and the result pass through the cache too.
        let cached = 1 << self.formula.pattern.runtime().info().cache_bytes().max(1).ilog2();
        knob("sparse_band").or((self.column_bytes() > cached).then_some(BAND_LANES))
    }
}

fn grid(stage: &Stage<'_>, pieces: &RawTensor) -> Grid {
    Grid::covering(pieces.runtime(), pieces.shape()[0] * stage.lanes() * stage.plan.ways as usize)
}

fn fold_entries(name: &str, stage: &Stage<'_>, pieces: &RawTensor, terms: &Terms<'_>) -> Result<()> {
    let stage = &Stage { plan: Plan { in_flight: terms.in_flight(stage.plan.in_flight), ..stage.plan }, ..*stage };
    let band = terms.band().filter(|&band| stage.lanes().is_multiple_of(band)).unwrap_or(stage.lanes());
    let arguments = (stage, pieces, Divisor(pieces.shape()[0]), Divisor(band), terms);
    let launch = Launch::new(pieces.runtime(), name, grid(stage, pieces), arguments, |arguments| {
        let (folder, pieces, count, band, terms) = arguments;
        if !folder.plan.fold.is_scaled() {
            // Left alone, NVIDIA's compiler saves registers by waiting for each load before the next.
            hint_resident_groups(4);
        }
        fold_own_share(&folder, pieces.assume(), count, band, |piece, lane| {
            let feature = lane * terms.vector;
            let of_row = terms.load_row(piece.row, feature);
            folder.fold(piece, |entries| {
                let positions: Vec<_> = entries.iter().map(|&entry| terms.locate(entry)).collect();
                let loaded: Vec<_> = positions.iter().map(|at| terms.load_entry(&of_row, at, feature)).collect();
                loaded.iter().map(|operands| folder.plan.fold.start(terms.evaluate(operands))).collect()
            })
        });
    });
    // SAFETY: the pieces hold the pattern's own rows and entries, and the stage's slots. `Terms` has checked its
    // operands against the pattern, and a lane is always within the width.
    unsafe { launch.run_unchecked() }
}

fn fold_partials(name: &str, stage: &Stage<'_>, pieces: &RawTensor, earlier: &RawTensor) -> Result<()> {
    let arguments = (stage, pieces, Divisor(pieces.shape()[0]), Divisor(stage.lanes()), earlier);
    let launch = Launch::new(pieces.runtime(), name, grid(stage, pieces), arguments, |arguments| {
        let (folder, pieces, count, band, earlier) = arguments;
        fold_own_share(&folder, pieces.assume(), count, band, |piece, lane| {
            folder.fold(piece, |slots| slots.iter().map(|&slot| folder.load_partial(earlier, slot, lane)).collect())
        });
    });
    // SAFETY: as above, and the pieces' entries are the slots of `earlier`.
    unsafe { launch.run_unchecked() }
}

/// Gives each team a lane of a piece. The lanes are taken in bands, each for all the pieces before the next, so that
/// more columns stay in cache.
fn fold_own_share(
    folder: &Folder,
    pieces: Array<u32>,
    count: Divider,
    band_lanes: Divider,
    fold: impl FnOnce(Piece, Value<usize>) -> Partial,
) {
    let (rest, lane_in_band) = band_lanes.div_rem(global_id() / folder.plan.ways);
    let (band, number) = count.div_rem(rest);
    let (piece, lane) = (Piece::load(pieces, number), band * band_lanes.size + lane_in_band);
    // Teams must be whole, so invocations past the end repeat some work.
    let partial = fold(piece, lane.min(folder.lanes - 1));
    folder.store(lane.lt(folder.lanes), piece, lane, &partial);
}
