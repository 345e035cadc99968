//! Rows cut into pieces of bounded length, so that no invocation has much more to do than another.
//!
//! A row of one piece is finished at once. The pieces of a longer row each leave a partial result, and those are the
//! entries of that row in the next level. So results are combined in a fixed order, with no atomics.

use gpu_core::DType::U32;
use gpu_core::Result;
use gpu_core::internal::{Grid, Launch, Out, RawTensor, forbid, knob, map_one};
use gpu_ir::{exit_if, global_id};

use super::ids::{self, COUNTS_PADDED_TO};
use super::piece::{Level, Piece, WHOLE};
use super::quick_schedule;
use super::tiles::Tiles;
use crate::scan::cumsum;

/// With fewer entries than this a launch lasts as long as its longest piece, so pieces are short.
const MANY_ENTRIES: usize = 1 << 21;
const SHORT_PIECE: usize = 32;
/// With fewer than this, even those leave most of a device idle.
const FEW_ENTRIES: usize = 1 << 16;
const TINY_PIECE: usize = 16;
const LONG_PIECE: usize = 128;
/// Of partial results.
const LATER_PIECE: usize = 256;
/// A quick schedule has all the levels that a row could need, and each is a launch.
const QUICK_LATER_PIECE: usize = 1024;

/// Short pieces are reordered only among this many neighbours, whose entries and results then meet in the cache.
const WINDOW: usize = 4096;

/// How much to spend on a schedule.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Planning {
    /// A wait for each level, and a sort: the fastest products.
    Thorough,
    /// One launch, for rows that have at most so many entries.
    Quick { longest: usize },
}

impl Planning {
    pub const QUICK: Self = Self::Quick { longest: usize::MAX };
}

#[derive(Debug)]
pub(super) struct Schedule {
    /// At least one. The first has a piece for every row, and the last leaves no partial results.
    pub levels: Vec<Level>,
    /// Unless it is quick.
    pub tiles: Option<Tiles>,
}

impl Schedule {
    pub fn new(indptr: &RawTensor, entries: usize, planning: Planning) -> Result<Self> {
        let usual = match entries {
            ..FEW_ENTRIES => TINY_PIECE,
            FEW_ENTRIES..MANY_ENTRIES => SHORT_PIECE,
            _ => LONG_PIECE,
        };
        let lengths = |later| [usual, later].map(|usual| knob("sparse_piece").unwrap_or(usual) as u32);
        if let Planning::Quick { longest } = planning {
            // A replay would change the pattern, and not what has been worked out from it and kept.
            forbid("building a `Csr`")?;
            let levels = quick_schedule::levels(indptr, entries, longest, lengths(QUICK_LATER_PIECE))?;
            return Ok(Self { levels, tiles: None });
        }
        let [length, later_length] = lengths(LATER_PIECE);
        let (first, mut slot_starts) = Level::new(indptr, length, true)?;
        let tiles = Tiles::new(&first.pieces, entries, length)?;
        let mut levels = vec![Level { pieces: by_length(&first.pieces, length)?, ..first }];
        while levels[levels.len() - 1].slots > 0 {
            let (level, next) = Level::new(&slot_starts, later_length, false)?;
            levels.push(level);
            slot_starts = next;
        }
        Ok(Self { levels, tiles: Some(tiles) })
    }
}

/// Each row's number of pieces, and under that its number of slots. Further columns make room for the totals.
fn count_pieces(indptr: &RawTensor, length: u32, keeps_empty_rows: bool) -> Result<RawTensor> {
    let (runtime, len) = (indptr.runtime(), indptr.len());
    let counts = indptr.new_uninitialized(U32, &[2, len.next_multiple_of(COUNTS_PADDED_TO)])?;
    let arguments = (indptr, (len, counts.shape()[1]), length, u32::from(keeps_empty_rows), Out(&counts));
    Launch::new(
        runtime,
        "count_pieces",
        Grid::covering(runtime, counts.shape()[1]),
        arguments,
        |(indptr, (len, padded), length, least, out)| {
            let (indptr, out, row) = (indptr.assume::<u32>(), out.assume::<u32>(), global_id());
            exit_if(row.ge(padded));
            let entries = indptr.load((row + 1).min(len - 1)) - indptr.load(row.min(len - 1));
            let pieces = ((entries + length - 1) / length).max(least);
            out.store(row, pieces);
            out.store(padded + row, pieces.gt(1).select(pieces, 0));
        },
    )
    .run()?;
    Ok(counts)
}

impl Level {
    /// The level, and the `indptr` of the next.
    fn new(indptr: &RawTensor, length: u32, keeps_empty_rows: bool) -> Result<(Self, RawTensor)> {
        let starts = cumsum(&count_pieces(indptr, length, keeps_empty_rows)?, 1, true)?;
        let totals = starts.select(1, indptr.len() - 1)?.to_vec::<u32>()?;
        let (count, slots) = (totals[0] as usize, totals[1] as usize);
        let list = |number| starts.select(0, number)?.slice(0, 0, indptr.len(), 1);
        let (first_pieces, first_slots) = (list(0)?, list(1)?);
        let pieces = indptr.new_uninitialized(U32, &[count, 4])?;
        let lists = vec![ids::owners(&first_pieces, count)?, indptr.clone(), first_pieces, first_slots.clone()];
        let (runtime, arguments) = (indptr.runtime(), (lists, length, Out(&pieces)));
        Launch::new(runtime, "cut_rows", Grid::covering(runtime, count), arguments, |(lists, length, pieces)| {
            let [rows, indptr, first_pieces, first_slots] = std::array::from_fn(|list| lists[list].assume::<u32>());
            let row = rows.load(global_id());
            let (row_start, row_end) = (indptr.load(row), indptr.load(row + 1));
            let place = global_id().cast::<u32>() - first_pieces.load(row);
            let start = row_start + place * length;
            let slot = (row_end - row_start).gt(length).select(first_slots.load(row) + place, WHOLE);
            Piece { start, end: row_end.min(start + length), row, slot }.store(pieces.assume(), global_id());
        })
        .run()?;
        Ok((Self { pieces, slots }, first_slots))
    }
}

/// Puts pieces of one length side by side, so that invocations which run together finish together. Long pieces come
/// first, and so none starts when the rest are done.
fn by_length(pieces: &RawTensor, length: u32) -> Result<RawTensor> {
    let count = pieces.shape()[0];
    let fields = [&pieces.select(1, 0)?, &pieces.select(1, 1)?, &RawTensor::arange(pieces.runtime(), U32, count)?];
    let keys = map_one(&fields, U32, |v| {
        let (entries, window) = (v[1] - v[0], v[2] / WINDOW as u32 + 1);
        entries.le(SHORT_PIECE as u32).select(window, 0) * (length + 1) + length - entries
    })?;
    ids::take(pieces, &ids::sorted(&keys, (count / WINDOW + 2) * (length as usize + 1))?.1)
}
