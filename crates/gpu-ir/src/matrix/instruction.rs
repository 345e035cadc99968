//! Matrix units and their instructions, as data.

use crate::code::{Operand, PipelineStep, Place, Register, Type, Variable};
use crate::kind::Format;

/// The type of what a unit multiplies. Its sums are `F64` for `F64`, and `F32` otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Factor {
    F16,
    Bf16,
    /// The bits of an `F32`, of which the lowest 13 are ignored.
    Tf32,
    F64,
}

impl Factor {
    /// How it lies in memory.
    pub const fn format(self) -> Format {
        match self {
            Self::F16 => Format::F16,
            Self::Bf16 => Format::Bf16,
            Self::Tf32 => Format::Word(Type::F32),
            Self::F64 => Format::Word(Type::F64),
        }
    }
}

/// Which lane holds which element of a fragment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holding {
    /// As `mma.sync` has it.
    Nvidia,
    /// As `dpas` has it.
    Intel,
    /// The driver's secret, as with Vulkan's cooperative matrices.
    Opaque,
}

/// An instruction by which a subgroup adds the product of an `m × k` and a `k × n` fragment to an `m × n` one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixUnit {
    /// The operands' type.
    pub factor: Factor,
    /// `[m, n, k]`, each of which divides 16.
    pub shape: [u32; 3],
    /// The subgroup width that it needs.
    pub lanes: u32,
    /// Where the elements are.
    pub holding: Holding,
}

/// An opaque fragment's part in a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Role {
    Left,
    Right,
    Sums,
}

impl MatrixUnit {
    /// A fragment's rows and columns.
    pub const fn size_of(self, role: Role) -> [u32; 2] {
        let [m, n, k] = self.shape;
        match role {
            Role::Left => [m, k],
            Role::Right => [k, n],
            Role::Sums => [m, n],
        }
    }
}

/// An opaque fragment. Sums are like a variable, and a factor is like a register.
/// Indexes [`Kernel::slots`](crate::code::Kernel::slots).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot(pub u32);

/// A factor in a workgroup array of `U32`, as `wgmma` reads it: blocks of lines of 128 bytes, whose eight pieces
/// have their numbers XORed with the line's. It starts at a multiple of eight lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SwizzledFactor {
    /// Its first word.
    pub start: Place,
    /// From the first 64 elements of a line to the next.
    pub block_words: u32,
    /// Whether a line is a run of terms: of a right factor, a column.
    pub along_terms: bool,
}

/// A step of a matrix product. All of a subgroup's lanes reach it together, unless it is one of the copies or of a pipeline.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum MatrixStep {
    /// `results = left * right + sums`, on a unit that is not opaque, with each lane's registers in the order of the
    /// vendor's instruction. Factors of 16 bits are in `U32`s: pairs, but for Intel's left one at 16 lanes.
    MultiplyAdd {
        unit: MatrixUnit,
        left: Vec<Operand>,
        right: Vec<Operand>,
        sums: Vec<Operand>,
        results: Vec<Register>,
    },
    /// NVIDIA's `wgmma`: a `MultiplyAdd` of 16 rows by any number of terms, which four neighbouring subgroups reach
    /// together with the same right factor. It replaces the sums unless it `adds`, and does so in place, since its
    /// compiler keeps every copy of them. Needs `Target::shared_products`.
    SharedMultiplyAdd { factor: Factor, left: Vec<Operand>, right: SwizzledFactor, sums: Vec<Variable>, adds: bool },
    /// NVIDIA's `ldmatrix`: 1, 2 or 4 blocks of 8 × 8 halves from a workgroup array of `U32`. Lane `8 * block + i`
    /// names the block's row `i`, and lane `4 * i + j` gets pair `j` of its row `i`, or if `transposed` of its column.
    LoadBlocks { results: Vec<Register>, row: Place, transposed: bool },
    /// Two `F32`s rounded to a 16-bit factor, in one `U32`. Needs NVIDIA's unit and `Target::bf16_conversion`.
    Pack { result: Register, factor: Factor, low: Operand, high: Operand },
    /// Starts to copy 16 aligned bytes from a buffer to a workgroup array, or zeros unless `present`, in which case
    /// `from` may be anywhere. This and the next two need `Target::async_copies`.
    StartCopy { from: Place, to: Place, present: Operand },
    /// Makes a group of this invocation's copies since the last group.
    GroupCopies,
    /// Waits for all but so many of this invocation's latest groups.
    AwaitCopies(u32),
    /// Needs `Target::pipelines`.
    Pipeline(PipelineStep),
    /// Clears sums. This and the rest need an opaque unit.
    Clear(Slot),
    /// From a workgroup array of `U32`, in which rows (or columns) start `pitch` words apart. The place is the same in
    /// all lanes, and it and the pitch are multiples of 4.
    Load { to: Slot, from: Place, pitch: u32, by_columns: bool },
    /// The counterpart of `Load`, for sums and by rows.
    Store { from: Slot, to: Place, pitch: u32 },
    /// `sums += left * right`.
    AddProduct { sums: Slot, left: Slot, right: Slot },
    /// Multiplies sums by others, element by element.
    Scale { sums: Slot, by: Slot },
}
