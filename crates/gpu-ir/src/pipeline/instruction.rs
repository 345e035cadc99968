//! A pipeline's instructions, as data.

use crate::code::{Factor, Operand, Place, Register, SwizzledFactor, Variable};

/// The most maps of one kernel.
pub const MAX_MAPS: usize = 4;

/// A batch of matrices in a buffer, which bulk copies move in boxes of some lines of 128 bytes. In workgroup memory a box
/// lies as a [`SwizzledFactor`] does. Past the matrix's edges it reads as zeros, and is not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoxMap {
    /// A position in [`Kernel::buffers`](crate::code::Kernel::buffers).
    pub buffer: u32,
    /// 2 or 4.
    pub element_bytes: u32,
    /// Whether what is read is rounded to TF32.
    pub rounds: bool,
    /// The lines of a box.
    pub lines: u32,
    /// The position of the argument that says at which element the first matrix starts. This and the strides are whole
    /// 16 bytes.
    pub start: u32,
    /// Those of the elements in a line, the lines in a matrix, and the matrices.
    pub sizes: [u32; 3],
    /// Those of the elements from line to line, and from matrix to matrix.
    pub strides: [u32; 2],
}

/// A slice of a factor that four neighbouring subgroups multiply: 32 bytes of its terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum TeamFactor {
    /// Of a left one: each subgroup's 16 rows, as `mma.sync` takes them.
    Held(Vec<Operand>),
    /// By the result of [`PipelineStep::Describe`]. Only factors of 16 bits may lie across their terms.
    Shared { description: Operand, along_terms: bool },
}

/// A `signal` is an element of a workgroup array of `U64`, and a `corner` is an element, a line and a matrix of the map
/// at that position in [`Kernel::maps`](crate::code::Kernel::maps). [`pipeline`](crate::pipeline) says what each step does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum PipelineStep {
    Prepare { signal: Place, arrivals: u32 },
    Begin,
    Arrive { signal: Place, workgroup: Option<Operand> },
    Expect { signal: Place, bytes: u32 },
    Await { signal: Place, parity: Operand },
    Load { map: u32, corner: [Operand; 3], to: Place, signal: Place, sharers: u32 },
    Store { map: u32, corner: [Operand; 3], from: Place },
    AwaitStores(u32),
    ShowWrites,
    SetRegisters { count: u32, grows: bool },
    Gate { number: Operand, invocations: u32, waits: bool },
    Describe { result: Register, factor: SwizzledFactor, slice: u32 },
    Multiply { factor: Factor, terms: Vec<[TeamFactor; 2]>, sums: Vec<Variable>, adds: bool },
    AwaitProducts(u32),
}
