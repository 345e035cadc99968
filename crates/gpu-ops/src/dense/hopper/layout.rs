//! Where the elements of an f32 tile lie in workgroup memory.
//!
//! A tile is lines of 128 bytes, whose 16-byte chunks are permuted by the line's number modulo 8. If it lies along its
//! terms, it has a line for each row of A or column of B. Otherwise it is square blocks, each with a line for each term.

use gpu_core::internal::Any;
use gpu_ir::pipeline::load_blocks;
use gpu_ir::{Array, Value};

use super::variant::LINE_WORDS;

/// The permutation repeats after this many words.
const PERIOD: u32 = 8 * LINE_WORDS;

/// Defines an element's position, alike for values and for numbers.
macro_rules! position {
    ($along_terms:expr, $side:expr, $term:expr) => {{
        let (line, element) =
            if $along_terms { ($side, $term) } else { (($side & !(LINE_WORDS - 1)) + $term, $side & (LINE_WORDS - 1)) };
        line * LINE_WORDS + (element ^ ((line & 7) << 2))
    }};
}

/// A lane's own element in a tile.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    along_terms: bool,
    position: Value<u32>,
}

impl Cursor {
    pub fn new(along_terms: bool, side: Value<u32>, term: Value<u32>) -> Self {
        Self { along_terms, position: position!(along_terms, side, term) }
    }

    /// Where a lane starts to read [fragments](Self::fragment) whose rows begin at `first`.
    pub fn for_fragments(along_terms: bool, first: Value<u32>, lane: Value<u32>) -> Self {
        let (row, term) = if along_terms { (lane % 16, lane / 16 * 4) } else { (lane / 4, lane % 4) };
        Self::new(along_terms, first + row, term)
    }

    /// The same in the tile that starts at this word.
    pub fn moved(self, start: Value<u32>) -> Self {
        Self { position: self.position + start, ..self }
    }

    /// The memory from the element whose coordinates are the cursor's XOR these. The layout is linear in XOR, so this costs
    /// little. From [`PERIOD`] up, the two positions must have no bit in common.
    pub fn within(self, tiles: Array<u32>, side: u32, term: u32) -> Array<u32> {
        let offset = position!(self.along_terms, side, term);
        tiles.skip(self.position ^ (offset % PERIOD)).skip(offset - offset % PERIOD)
    }

    /// Four neighbouring terms, from a multiple of four.
    pub fn terms(self, tiles: Array<u32>, first: u32) -> Vec<Any> {
        let words = match self.along_terms {
            true => self.within(tiles, 0, first).load_many(0u32, 4),
            false => (first..first + 4).map(|term| self.within(tiles, 0, term).load(0u32)).collect(),
        };
        words.into_iter().map(Value::erase).collect()
    }

    /// 16 rows by one slice, as an instruction takes A.
    pub fn fragment(self, tiles: Array<u32>, slice: u32) -> Vec<Any> {
        if self.along_terms {
            return load_blocks(self.within(tiles, 0, 8 * slice));
        }
        (0..4).map(|i| self.within(tiles, i % 2 * 8, 8 * slice + i / 2 * 4).load(0u32).erase()).collect()
    }
}
