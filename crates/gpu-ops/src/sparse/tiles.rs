//! The fold of one feature: SpMV.
//!
//! With so little to read for each entry, the reads of the entries themselves must be whole cache lines. So a workgroup
//! takes a tile of neighbouring pieces, computes all their terms in order, and folds them from workgroup memory.

use gpu_core::DType::U32;
use gpu_core::Result;
use gpu_core::internal::{AnyArray, Const, Grid, Launch, Out, RawTensor, map_one};
use gpu_ir::{Array, Value, barrier, for_range, global_id, group_id, local_id, when, workgroup_size};

use super::ids;
use super::piece::Piece;
use super::stage::{Folder, Plan, Stage};
use super::terms::{TermReader, Terms};

const ENTRIES_PER_INVOCATION: u32 = 4;
/// The invocations that take turns at a piece.
const WAYS: u32 = 2;

/// A tile starts on a cache line of indices. The cache serves about as many requests as there are entries, and an
/// unaligned read would be two.
const ALIGNMENT: u32 = 32;

#[derive(Debug)]
pub(super) struct Tiles {
    /// Of the first level, in the order of their entries.
    pieces: RawTensor,
    /// For each tile its range of pieces, and its range of entries.
    bounds: RawTensor,
    /// The most entries of a tile.
    capacity: u32,
}

impl Tiles {
    /// A piece counts as one more entry, so that no tile has very many empty rows.
    pub fn new(pieces: &RawTensor, entries: usize, piece_length: u32) -> Result<Self> {
        let (runtime, count) = (pieces.runtime(), pieces.shape()[0]);
        let capacity = runtime.workgroup_size() * ENTRIES_PER_INVOCATION;
        let spacing = u64::from(capacity - piece_length - ALIGNMENT);
        let tile_ids = map_one(&[&pieces.select(1, 0)?, &RawTensor::arange(runtime, U32, count)?], U32, |v| {
            ((v[0].cast::<u64>() + v[1].cast::<u64>()) / spacing).erase()
        })?;
        let tiles = (entries + count).div_ceil(spacing as usize);
        let bounds = pieces.new_uninitialized(U32, &[tiles, 4])?;
        let arguments = (ids::starts(&tile_ids, tiles + 1)?, pieces, Out(&bounds));
        Launch::new(runtime, "bound_tiles", Grid::covering(runtime, tiles), arguments, |(starts, pieces, bounds)| {
            let [first, end] = [0, 1].map(|next| starts.assume::<u32>().load(global_id() + next));
            // Only the last tile can be empty, and it takes the last piece's end for both bounds.
            let [head, tail] = [first, end - 1].map(|number| Piece::load(pieces.assume(), number.cast()));
            let start = first.lt(end).select(head.start, tail.end);
            bounds.assume().store_many(global_id() * 4, &[first, end, start / ALIGNMENT * ALIGNMENT, tail.end]);
        })
        .run()?;
        Ok(Self { pieces: pieces.clone(), bounds, capacity })
    }

    /// Whether the terms have one feature, and leave some workgroup memory for the teams.
    pub fn suit(&self, terms: &Terms<'_>) -> bool {
        let bytes = terms.formula.closure.result_types().map(|ty| self.capacity * ty.bytes()).sum::<u32>();
        terms.formula.width == 1 && bytes <= self.pieces.runtime().target().workgroup_memory / 2
    }

    /// The first stage of a fold of terms that [`suit`](Self::suit).
    pub fn fold(&self, name: &str, stage: &Stage<'_>, terms: &Terms<'_>) -> Result<()> {
        let runtime = self.pieces.runtime();
        let stage = Stage { plan: Plan { ways: WAYS, ..stage.plan }, ..*stage };
        let grid = Grid { groups: self.bounds.shape()[0], size: runtime.workgroup_size() };
        let arguments = (stage, &self.pieces, &self.bounds, terms, terms.row_ids()?, Const(self.capacity));
        let launch = Launch::new(runtime, name, grid, arguments, |arguments| {
            let (folder, pieces, bounds, terms, rows, capacity) = arguments;
            let bounds = bounds.assume::<u32>().load_many(group_id() * 4, 4);
            let tile = Tile::new(&terms.streaming(), rows, folder.partials, capacity, bounds[2], bounds[3]);
            barrier();
            tile.fold(&folder, pieces.streaming().assume(), bounds[0], bounds[1]);
        });
        // SAFETY: a tile's pieces lie within its entries, which fit its capacity. `Terms` has checked its operands.
        unsafe { launch.run_unchecked() }
    }
}

/// The terms of the entries from `start`, in workgroup memory.
struct Tile {
    /// One array for each result of the closure.
    terms: Vec<AnyArray>,
    start: Value<u32>,
}

impl Tile {
    fn new(
        reader: &TermReader,
        rows: Option<AnyArray>,
        like: AnyArray,
        capacity: u32,
        start: Value<u32>,
        end: Value<u32>,
    ) -> Self {
        let terms: Vec<_> = (0..reader.results).map(|_| AnyArray::workgroup_of(like.ty(), capacity)).collect();
        let places: Vec<_> = (0..capacity).step_by(workgroup_size() as usize).map(|step| local_id() + step).collect();
        when(start.lt(end), || {
            let entries: Vec<_> = places.iter().map(|&place| (start + place).min(end - 1)).collect();
            let positions: Vec<_> = entries.iter().map(|&entry| reader.locate(entry)).collect();
            let load = |(&entry, at): (&Value<u32>, &Vec<_>)| {
                reader.load_entry(&reader.load_row(TermReader::row_of(rows, entry), 0.into()), at, 0.into())
            };
            let loaded: Vec<_> = entries.iter().zip(&positions).map(load).collect();
            for (&place, operands) in places.iter().zip(&loaded) {
                terms.iter().zip(&reader.evaluate(operands)[0]).for_each(|(array, &term)| array.store(place, term));
            }
        });
        Self { terms, start }
    }

    fn fold(&self, folder: &Folder, pieces: Array<u32>, first: Value<u32>, end: Value<u32>) {
        let Plan { fold, ways, .. } = folder.plan;
        let load = |&entry: &Value<u32>| {
            fold.start(vec![self.terms.iter().map(|array| array.load(entry - self.start)).collect()])
        };
        for_range(first, end, workgroup_size() / ways, |round: Value<u32>| {
            let number = round + local_id() / ways;
            let piece = Piece::load(pieces, number.min(end - 1).cast());
            let piece = Piece { end: number.lt(end).select(piece.end, piece.start), ..piece };
            let partial = folder.fold(piece, |entries| entries.iter().map(load).collect());
            folder.store(number.lt(end), piece, 0.into(), &partial);
        });
    }
}
