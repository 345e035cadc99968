//! The first half of a pass: where each tile's keys of each digit will go.

use gpu_core::internal::{AnyArray, Grid, Launch, Out, RawTensor};
use gpu_core::{DType, Result};
use gpu_ir::{Array, Value, Var, barrier, for_range, group_id, when};

use super::{Pass, Tiles};
use crate::collective::Team;
use crate::scan::cumsum;

/// A tile's first key with a digit goes to the sum of two numbers.
pub(super) struct Places {
    /// By row, digit and block: the keys of the row with a lower digit, or with this one in an earlier block.
    pub of_block: RawTensor,
    /// By row, tile and digit: the keys with this digit in earlier tiles of the block.
    pub in_block: RawTensor,
}

impl Pass<'_> {
    pub(super) fn count(&self) -> Result<Places> {
        let (rows, digits) = (self.rows(), self.tile.digits() as usize);
        let totals = self.keys.new_uninitialized(DType::U32, &[rows, digits * self.blocks()])?;
        let in_block = self.keys.new_uninitialized(DType::U32, &[rows, self.tiles(), digits])?;
        let grid = Grid { groups: rows * self.blocks(), size: self.tile.workgroup };
        let arguments = (self, Out(&totals), Out(&in_block));
        let launch = Launch::new(self.keys.runtime(), "radix_count", grid, arguments, count_block);
        // SAFETY: loads are clamped to their row, digits are masked, and the outputs have the shapes that slots assume.
        unsafe { launch.run_unchecked()? };
        Ok(Places { of_block: cumsum(&totals, 1, true)?, in_block })
    }
}

fn count_block((tiles, totals, in_block): (Tiles, AnyArray, AnyArray)) {
    let (row, block) = tiles.blocks_per_row.div_rem(group_id());
    let counts = Array::<u32>::workgroup(tiles.shape.digits());
    tiles.for_own_digit(|digit| counts.store(digit, 0));
    let first = block * tiles.per_block.size;
    for_range(first, (first + tiles.per_block.size).min(tiles.per_row.size), 1, |tile| {
        let keys = tiles.load_keys(row, &tiles.positions(tile));
        tiles.for_own_digit(|digit| in_block.store(tiles.tile_slot(row, tile, digit), counts.load(digit).erase()));
        barrier();
        keys.into_iter().for_each(|key| _ = counts.atomic_add(tiles.digit(key), 1));
        barrier();
    });
    tiles.for_own_digit(|digit| totals.store(tiles.block_slot(row, block, digit), counts.load(digit).erase()));
}

impl Tiles {
    /// Where a tile's first key with this invocation's digit goes, without [`Places`].
    pub(super) fn count_row(&self, row: Value<usize>, own: Value<usize>) -> Value<u32> {
        let (counts, earlier, total) = (Array::<u32>::workgroup(self.shape.digits()), Var::new(0u32), Var::new(0u32));
        self.for_own_digit(|digit| counts.store(digit, 0));
        for_range(0usize, self.per_row.size, 1, |tile: Value<usize>| {
            let keys = self.load_keys(row, &self.positions(tile));
            when(tile.eq(own), || earlier.set(total.get()));
            barrier();
            keys.into_iter().for_each(|key| _ = counts.atomic_add(self.digit(key), 1));
            barrier();
            self.for_own_digit(|digit| total.set(counts.load(digit)));
        });
        Team::workgroup().scan(total.get(), 0.into(), |a, b| a + b).before + earlier.get()
    }
}
