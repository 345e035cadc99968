//! Products whose right factor several subgroups read together, straight from its tile.

use super::engine::Engine;
use super::factors::Left;
use super::instruction::{MatrixStep, SwizzledFactor};
use super::sums::Sums;
use super::take_step;
use super::tile::{Cells, Padding, Tile};
use crate::builder::fail;
use crate::code::Type;
use crate::kind::FloatKind;
use crate::{Array, Target, target};

/// The neighbouring subgroups that take part in each such product.
pub const SHARERS: u32 = 4;
/// The width of such a tile is a multiple of this, and so is the column at which a factor starts.
pub const SHARED_COLUMNS: u32 = 64;

#[doc(hidden)]
impl<T: FloatKind> Engine<T> {
    pub fn shares_on(self, target: &Target) -> bool {
        target.shared_products && self.packs()
    }

    /// A tile that can be the right factor of shared products. It takes 2 bytes an element.
    pub fn shared_tile(self, rows: u32, columns: u32) -> Tile<T> {
        if !self.shares_on(&target()) {
            fail("the device has no shared products of this type");
        }
        let size = self.whole("a shared tile", [rows, columns], [8, SHARED_COLUMNS]);
        let (array, pitch) = (Array::workgroup_of(Type::U32, size[0] * size[1] / 2), SHARED_COLUMNS / 2);
        let mut cells = Cells::new(array, Padding { per_cell: 2, pitch, skew: 0 }, size);
        cells.swizzled_block = Some(size[0] * pitch);
        Tile { engine: self, cells, is_transposed: false }
    }
}

#[doc(hidden)]
impl<T: FloatKind> Sums<T> {
    /// Multiplies 16 rows, whose terms come in parts, by a part of a [`shared_tile`](Engine::shared_tile). The product
    /// replaces the sums unless it `adds`.
    pub fn take_shared_product(&self, left: &[Left<T>], right: Tile<T>, adds: bool) {
        let ([terms, columns], cells) = (right.size(), right.cells);
        let left_terms = left.iter().filter(|Left(part)| part.count == 16).map(|Left(part)| part.terms);
        let fits = left_terms.sum::<u32>() == terms && self.size == [16, columns];
        let (Some(unit), Some(block_words), true) = (right.engine.unit, cells.swizzled_block, fits) else {
            return fail("the factors do not suit a shared product");
        };
        let (left, start): (Vec<_>, _) =
            (left.iter().flat_map(|Left(part)| in_turns(&part.own, 1)).collect(), cells.start());
        take_step(|builder| MatrixStep::SharedMultiplyAdd {
            factor: unit.factor,
            left: left.iter().map(|value| builder.operand(value.node)).collect(),
            right: SwizzledFactor {
                start: cells.place(builder, start.erase()),
                block_words,
                along_terms: right.is_transposed,
            },
            sums: in_turns(&self.own, 2).into_iter().map(|sum| builder.variable(sum.handle().node)).collect(),
            adds,
        });
    }
}

/// So many of each row at a time.
fn in_turns<T: Copy>(rows: &[Vec<T>], run: usize) -> Vec<T> {
    let starts = (0..rows.first().map_or(0, Vec::len)).step_by(run);
    starts.flat_map(|start| rows.iter().flat_map(move |row| &row[start..start + run])).copied().collect()
}
