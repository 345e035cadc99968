//! A schedule from one launch and no wait, for a graph that is used once.
//!
//! The host cannot count the pieces, so each has a place that follows from its entries alone. Where pieces span `s`
//! entries, at most one that is not its row's first starts in each window of `s` entries, and a row of `n > s` entries
//! needs at most `2 * (n / s)` slots. Places that no piece takes are marked unused.

use gpu_core::DType::U32;
use gpu_core::Result;
use gpu_core::internal::{Grid, Launch, Out, RawTensor};
use gpu_ir::{Array, Value, global_id, when};

use super::ids::{self, MAX_SIZE};
use super::piece::{Level, Piece, UNUSED, WHOLE};

/// The levels for rows of at most `longest` entries, with pieces of `length` entries and then `later_length` slots.
pub(super) fn levels(
    indptr: &RawTensor,
    entries: usize,
    longest: usize,
    [length, later_length]: [u32; 2],
) -> Result<Vec<Level>> {
    let (runtime, rows) = (indptr.runtime(), indptr.len() - 1);
    let (mut levels, mut spans, mut span) = (Vec::<Level>::new(), Vec::new(), length as usize);
    let mut earlier_windows = None;
    while earlier_windows != Some(0) {
        let windows = if span < longest.min(entries) { entries / span } else { 0 };
        let pieces = indptr.new_uninitialized(U32, &[earlier_windows.unwrap_or(windows + rows), 4])?;
        levels.push(Level { pieces, slots: 2 * windows });
        spans.push((span as u32, windows));
        (span, earlier_windows) = (span.saturating_mul(later_length as usize).min(MAX_SIZE), Some(windows));
    }
    let grid = Grid::covering(runtime, rows.max(spans[0].1));
    let arguments = (indptr, rows, spans, later_length, Vec::from_iter(levels.iter().map(|level| Out(&level.pieces))));
    Launch::new(runtime, "place_pieces", grid, arguments, |(indptr, rows, spans, later_length, pieces)| {
        let (indptr, own) = (indptr.assume::<u32>(), global_id());
        let (length, extras) = spans[0];
        // Long pieces come first, and so none starts when the rest are done.
        when(own.lt(rows), || {
            Row::new(indptr, own.cast()).of_entries(length, 0.into()).store(pieces[0].assume(), extras + own);
        });
        for (level, pair) in spans.windows(2).enumerate() {
            let [(span, windows), (next_span, _)] = [pair[0], pair[1]];
            when(own.lt(windows), || {
                let entry = (own.cast::<u32>() + 1) * span;
                let row = Row::new(indptr, ids::owner(indptr, rows, entry).min(rows - 1).cast());
                let place = (entry - row.start + span - 1) / span;
                let exists = place.gt(0) & (place * span).lt(row.len);
                if level == 0 {
                    or_unused(row.of_entries(span, place), exists).store(pieces[0].assume(), own);
                }
                // The next level's piece goes with the first of its slots that has a window.
                let leads = exists & (place.eq(1) | (place % later_length).eq(0));
                let next = row.of_slots(span, next_span, later_length, place / later_length);
                or_unused(next, leads).store(pieces[level + 1].assume(), own);
            });
        }
    })
    .run()?;
    Ok(levels)
}

struct Row {
    number: Value<u32>,
    start: Value<u32>,
    len: Value<u32>,
}

impl Row {
    fn new(indptr: Array<u32>, number: Value<u32>) -> Self {
        let start = indptr.load(number);
        Self { number, start, len: indptr.load(number + 1) - start }
    }

    fn first_slot(&self, span: Value<u32>) -> Value<u32> {
        self.start / span * 2
    }

    fn slot(&self, span: Value<u32>, place: Value<u32>) -> Value<u32> {
        self.len.gt(span).select(self.first_slot(span) + place, WHOLE)
    }

    /// One of its pieces in the first level.
    fn of_entries(&self, span: Value<u32>, place: Value<u32>) -> Piece {
        let start = self.start + place * span;
        Piece { start, end: (self.start + self.len).min(start + span), row: self.number, slot: self.slot(span, place) }
    }

    /// One of its pieces in a later level, of `length` slots of the level before.
    fn of_slots(&self, earlier_span: Value<u32>, span: Value<u32>, length: Value<u32>, place: Value<u32>) -> Piece {
        let (first, count) = (self.first_slot(earlier_span), (self.len + earlier_span - 1) / earlier_span);
        let start = first + place * length;
        Piece { start, end: (first + count).min(start + length), row: self.number, slot: self.slot(span, place) }
    }
}

fn or_unused(piece: Piece, exists: Value<bool>) -> Piece {
    let [start, end] = [piece.start, piece.end].map(|entry| exists.select(entry, 0));
    Piece { start, end, slot: exists.select(piece.slot, UNUSED), ..piece }
}
