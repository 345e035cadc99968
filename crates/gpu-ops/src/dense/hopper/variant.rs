//! What is compiled into a kernel.

use gpu_ir::code::Factor;

/// The rows of the output in every tile.
pub(super) const TILE_ROWS: u32 = 128;
/// The bytes of a line of workgroup memory. One step of a kernel takes this much of K.
pub(super) const LINE: u32 = 128;
pub(super) const LINE_WORDS: u32 = LINE / 4;
/// An instruction takes 32 bytes of K, so a step has this many slices.
pub(super) const SLICES: u32 = 4;
/// The subgroups that multiply.
pub(super) const MULTIPLIERS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Arithmetic {
    F16,
    Bf16,
    Tf32,
    /// f32 as three TF32 products of high and low parts.
    SplitF32,
}

impl Arithmetic {
    pub fn factor(self) -> Factor {
        match self {
            Self::F16 => Factor::F16,
            Self::Bf16 => Factor::Bf16,
            Self::Tf32 | Self::SplitF32 => Factor::Tf32,
        }
    }

    /// The elements in a line, and so the length of K in a step.
    pub fn line(self) -> u32 {
        LINE / self.factor().format().bytes()
    }

    /// Whether it takes operands that lie across their terms.
    pub fn turns(self) -> bool {
        self != Self::Tf32
    }

    /// Whether this tile can be one of a cluster of two.
    pub fn clusters(self, columns: u32) -> bool {
        self != Self::SplitF32 && columns.is_multiple_of(128)
    }

    /// The widths of its tiles, widest first.
    pub fn columns(self) -> &'static [u32] {
        if self == Self::SplitF32 { &[128, 64, 32] } else { &[256, 192, 128, 64] }
    }
}

/// A side is 0 for A and the rows, and 1 for B and the columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    pub arithmetic: Arithmetic,
    /// Whether each operand is contiguous along K.
    pub along_terms: [bool; 2],
    /// The columns of the output in a tile.
    pub columns: u32,
    /// Workgroups that take tiles one above the other, and load their common B once.
    pub cluster: u32,
    /// Whether each row of the output starts at a multiple of 16 bytes.
    pub aligned_output: bool,
    /// The columns of an epilogue's input that are read together.
    pub input_width: u32,
    /// For split f32, the slices of K that the tensor cores sum before an f32 addition takes over.
    pub summed_slices: u32,
}

impl Variant {
    pub fn splits(self) -> bool {
        self.arithmetic == Arithmetic::SplitF32
    }

    pub fn workgroup_size(self) -> u32 {
        if self.splits() { 512 } else { 384 }
    }

    /// The lines of an operand's tile that each workgroup loads.
    pub fn share(self, side: usize) -> u32 {
        [TILE_ROWS, self.columns / self.cluster][side]
    }

    /// The lines that one copy brings.
    pub fn box_lines(self, side: usize) -> u32 {
        if self.along_terms[side] { self.share(side) } else { self.arithmetic.line() }
    }
}
