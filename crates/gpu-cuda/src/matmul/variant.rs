//! What is compiled into a kernel.

use gpu_core::DType;

/// The rows of the output in every tile.
pub(super) const TILE_ROWS: u32 = 128;

/// The bytes of a line of shared memory. One step of a kernel takes this much of K.
pub(super) const LINE: u32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Arithmetic {
    F16,
    Bf16,
    Tf32,
    /// f32 as three TF32 products of high and low parts.
    SplitF32,
}

impl Arithmetic {
    pub fn operand(self) -> DType {
        match self {
            Self::F16 => DType::F16,
            Self::Bf16 => DType::Bf16,
            Self::Tf32 | Self::SplitF32 => DType::F32,
        }
    }

    /// The bytes of an operand's element.
    pub fn size(self) -> u32 {
        self.operand().size() as u32
    }

    /// The elements in a line, and so the length of K in a step.
    pub fn line(self) -> u32 {
        LINE / self.size()
    }

    /// The operands' type in an instruction.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::Tf32 | Self::SplitF32 => "tf32",
        }
    }

    /// Whether `wgmma` takes side-major operands of it.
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

/// Which way an operand is contiguous. Its side is M for A, and N for B.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Major {
    K,
    Side,
}

impl Major {
    /// A pair along the side and K, reordered so that the contiguous one is first.
    pub fn inner_first<T>(self, side: T, k: T) -> (T, T) {
        if self == Self::K { (k, side) } else { (side, k) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    pub arithmetic: Arithmetic,
    pub majors: [Major; 2],
    /// The columns of the output in a tile.
    pub columns: u32,
    /// Workgroups that take tiles one above the other, and load their common B once.
    pub cluster: u32,
    pub output: DType,
    /// Whether each row of the output starts at a multiple of 16 bytes.
    pub aligned_output: bool,
    /// For split f32, the slices of K that the tensor cores sum before an f32 addition takes over.
    pub summed_slices: u32,
}

impl Variant {
    /// The lines of A's and B's tiles.
    pub fn sides(&self) -> [u32; 2] {
        [TILE_ROWS, self.columns]
    }
}
