//! The pieces that a schedule cuts rows into.

use gpu_core::internal::RawTensor;
use gpu_ir::{Array, Value};

/// The slot of a piece that is all of its row.
pub(super) const WHOLE: u32 = u32::MAX;

pub(super) const UNUSED: u32 = u32::MAX - 1;

/// The entries `start..end`, all of one row.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub start: Value<u32>,
    pub end: Value<u32>,
    pub row: Value<u32>,
    pub slot: Value<u32>,
}

impl Piece {
    pub fn load(pieces: Array<u32>, number: Value<usize>) -> Self {
        let fields = pieces.load_many(number * 4, 4);
        Self { start: fields[0], end: fields[1], row: fields[2], slot: fields[3] }
    }

    pub fn store(self, pieces: Array<u32>, number: Value<usize>) {
        pieces.store_many(number * 4, &[self.start, self.end, self.row, self.slot]);
    }

    pub fn is_whole_row(self) -> Value<bool> {
        self.slot.eq(WHOLE)
    }

    pub fn is_used(self) -> Value<bool> {
        self.slot.ne(UNUSED)
    }
}

#[derive(Debug)]
pub(super) struct Level {
    /// The four fields of each [`Piece`].
    pub pieces: RawTensor,
    /// The number of partial results that it leaves.
    pub slots: usize,
}
