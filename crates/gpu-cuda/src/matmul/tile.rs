//! An operand's tile in shared memory, and the fragments that a warp reads of it.
//!
//! A tile is lines of 128 bytes, whose 16-byte chunks are permuted by the line's number modulo 8: the 128-byte swizzle
//! of the bulk copy engine and of `wgmma`. A K-major tile has a line for each position along its side. A side-major
//! one is square blocks, each with a line for each position along K.

use super::code::{Class, Reg, put, vector};
use super::variant::{Arithmetic, LINE, Major};

/// An instruction takes 32 bytes of K, so a step has this many slices.
pub(super) const SLICES: u32 = 4;

/// The swizzle repeats after this many bytes.
pub(super) const PERIOD: u32 = 8 * LINE;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub arithmetic: Arithmetic,
    pub major: Major,
}

/// Defines an element's byte offset, alike for registers and for numbers.
macro_rules! offset {
    ($layout:expr, $side:expr, $k:expr) => {{
        let (side, k, size, width) = ($side, $k, $layout.arithmetic.size(), $layout.arithmetic.line());
        let (line, element) = match $layout.major {
            Major::K => (side, k),
            Major::Side => ((side & !(width - 1)) + k, side & (width - 1)),
        };
        line * LINE + ((element * size) ^ ((line & 7) << 4))
    }};
}

impl Layout {
    /// A lane's own element.
    pub fn cursor<'c>(self, side: Reg<'c>, k: Reg<'c>) -> Cursor<'c> {
        Cursor { layout: self, offset: offset!(self, side, k) }
    }

    /// Where a lane starts to read [fragments](Cursor::fragment) of f32 whose side begins at `first`.
    pub fn fragment_cursor<'c>(self, first: Reg<'c>, lane: Reg<'c>) -> Cursor<'c> {
        match self.major {
            Major::K => self.cursor(first + (lane & 15), (lane >> 4) * 4),
            Major::Side => self.cursor(first + (lane >> 2), lane & 3),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Cursor<'c> {
    layout: Layout,
    offset: Reg<'c>,
}

impl<'c> Cursor<'c> {
    /// The address of the element whose coordinates are the cursor's XOR these. The layout is linear in XOR, so this
    /// costs little. From [`PERIOD`] up, the two offsets must have no bit in common.
    pub fn address(self, tile: Reg<'c>, side: u32, k: u32) -> String {
        let offset = offset!(self.layout, side, k);
        format!("[{} + {}]", (self.offset ^ (offset % PERIOD)) + tile, offset - offset % PERIOD)
    }

    pub fn load(self, tile: Reg<'c>, side: u32, k: u32) -> Reg<'c> {
        tile.code.compute(Class::Word, "ld.shared.b32", self.address(tile, side, k))
    }

    /// 16 positions along the side by one slice of f32, as an instruction takes A.
    pub fn fragment(self, tile: Reg<'c>, slice: u32) -> Vec<Reg<'c>> {
        let k = slice * self.layout.arithmetic.line() / SLICES;
        if self.layout.major == Major::Side {
            return (0..4).map(|i| self.load(tile, i % 2 * 8, k + i / 2 * 4)).collect();
        }
        let (fragment, address) = (tile.code.registers(Class::Word, 4), self.address(tile, 0, k));
        put!(tile.code, "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {}, {address}", vector(&fragment));
        fragment
    }
}

/// The high and low parts of f32 values: the nearest TF32, and the rest.
///
/// A value that would round to infinity is cut short instead. An infinity goes whole into the low part, with ±1 for
/// the high one: there it meets only the other operand's high part, whose sign and zeroness are that operand's own.
pub(super) fn split<'c>(values: &[Reg<'c>]) -> (Vec<Reg<'c>>, Vec<Reg<'c>>) {
    let parts = |&value: &Reg<'c>| {
        let code = value.code;
        let magnitude = code.compute(Class::Word, "abs.f32", value);
        let rounds = code.compute(Class::Predicate, "setp.lt.f32", format_args!("{magnitude}, 0f7F7FF000"));
        let finite = code.compute(Class::Predicate, "setp.lt.f32", format_args!("{magnitude}, 0f7F800000"));
        let high = rounds.select(value + 0x1000, value) & finite.select(0xffff_e000_u32, 0xbf80_0000_u32);
        (high, code.compute(Class::Word, "sub.rn.f32", format_args!("{value}, {high}")))
    };
    values.iter().map(parts).unzip()
}

/// Adds the tensor cores' sums to f32 totals. This rounds to nearest, where their own additions cut towards zero.
pub(super) fn add_to(totals: &[Reg<'_>], sums: &[Reg<'_>]) {
    for (total, sum) in totals.iter().zip(sums) {
        put!(total.code, "add.rn.f32 {total}, {total}, {sum}");
    }
}
