//! The IR as data: what the builder produces and a backend's emitter reads.
//!
//! A [`Kernel`] is built for one [`Target`](crate::Target) and holds only what that target can do, so an emitter
//! translates each instruction literally. The builder has checked types and scopes. Where a case is called
//! *unspecified* below, any result will do, but it must not trap or hang.

pub use crate::matrix::instruction::{Factor, Holding, MatrixStep, MatrixUnit, Role, Slot, SwizzledFactor};
pub use crate::pipeline::instruction::{BoxMap, MAX_MAPS, PipelineStep, TeamFactor};

/// The type of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Type {
    Bool,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
}

impl Type {
    /// Whether this is `F32` or `F64`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// Whether this is a signed or unsigned integer.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I32 | Self::U32 | Self::I64 | Self::U64)
    }

    /// Whether this is `I32` or `I64`.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I32 | Self::I64)
    }

    /// The size in memory.
    pub const fn bytes(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The unsigned integer that holds this type's bits.
    pub const fn unsigned(self) -> Self {
        if self.bytes() == 8 { Self::U64 } else { Self::U32 }
    }
}

/// A value assigned once, and visible from there to the end of its block. Indexes [`Kernel::registers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u32);

/// A mutable value of one invocation, always set before it is read. Indexes [`Kernel::variables`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variable(pub u32);

/// An instruction's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// An earlier result.
    Register(Register),
    /// A type and its bits, zero-extended. Floats may be NaN or infinite, and every operand of an instruction may
    /// be a constant, whatever overflow that causes.
    Constant(Type, u64),
}

/// An operation on one value. The result has the operand's type unless stated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// Floats: flips the sign, of zero too.
    Neg,
    /// Floats: clears the sign.
    Abs,
    /// Integers and `Bool`.
    Not,
    /// Floats.
    Sqrt,
    /// `F32`: `1 / sqrt` within 2 ULP, with subnormals flushed or not.
    RoughRsqrt,
    /// `F32`: `1 / x` within 2.5 ULP, where both are normal.
    RoughInverse,
    /// `F32`: `2^x` within `3 + 2 * abs(x)` ULP, with subnormals flushed or not. 0 for minus infinity.
    RoughExp2,
    /// Floats. This and the next three keep the sign of zero.
    Floor,
    /// Floats.
    Ceil,
    /// Floats.
    Trunc,
    /// Floats: to the nearest integer, ties to even.
    Round,
    /// `U32`.
    CountOnes,
    /// `U32`: 32 for zero.
    LeadingZeros,
    /// `U32`.
    ReverseBits,
    /// `U32` holding an f16 in its low half and zeros above, to `F32`. Needs `Target::f16_conversion`.
    FromF16,
    /// `F32` to a `U32` holding the nearest f16, ties to even. Needs `Target::f16_conversion`.
    ToF16,
    /// `F32` to a `U32` holding the nearest bf16, ties to even. Needs `Target::bf16_conversion`.
    ToBf16,
}

/// An operation on two values of the result's type. Integers wrap. Floats follow IEEE 754, rounding to nearest,
/// and are never contracted or reassociated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    /// Numbers.
    Add,
    /// Numbers.
    Sub,
    /// Numbers.
    Mul,
    /// Numbers. Integers truncate; the builder keeps a zero divisor and `MIN / -1` from executing.
    Div,
    /// Unsigned integers; the builder keeps a zero divisor from executing.
    Rem,
    /// Numbers. Of a NaN and a number, the number; of two zeros, either.
    Min,
    /// As `Min`.
    Max,
    /// Integers and `Bool`.
    And,
    /// Integers and `Bool`.
    Or,
    /// Integers and `Bool`.
    Xor,
    /// Integers. The second operand is a `U32` below the first one's width.
    Shl,
    /// As `Shl`; arithmetic for signed integers.
    Shr,
}

/// A comparison of two numbers of one type. With a NaN, only `Ne` is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
}

/// Which lane a shuffle reads. The result is unspecified if that lane is inactive or does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shuffle {
    /// The lane with the given number, which may differ between lanes.
    Index,
    /// This lane's number, exclusive-or a constant.
    Xor,
    /// This lane's number minus a constant.
    Up,
}

/// A computation without side effects.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expression {
    /// The scalar argument at this position in [`Kernel::arguments`].
    Argument(u32),
    /// `U32`: the invocation's number in its workgroup. In a kernel with a [`Kernel::subgroup_size`], each run of
    /// that many consecutive numbers is one subgroup, in lane order.
    LocalId,
    /// `U32`: the workgroup's number in this launch. Workgroups and launches have one dimension.
    GroupId,
    /// A variable's current value.
    Get(Variable),
    /// See [`Unary`].
    Unary(Unary, Operand),
    /// See [`Binary`].
    Binary(Binary, Operand, Operand),
    /// See [`Compare`].
    Compare(Compare, Operand, Operand),
    /// Floats: `a * b + c`, rounded once where `Target::fused_fma` is set.
    Fma(Operand, Operand, Operand),
    /// A condition, the value if it holds, and the value if not. Any type.
    Select(Operand, Operand, Operand),
    /// One number type to another, as Rust's `as`, but float to integer is unspecified for NaN and out of range.
    /// Integers convert only between widths: a signed source sign-extends.
    Convert(Operand),
    /// The same bits as another number type of the same width.
    Bitcast(Operand),
    /// A `U32` value as another lane holds it, and a `U32` that chooses the lane.
    Shuffle(Shuffle, Operand, Operand),
    /// `U32`: bit `i` is set if lane `32 * word + i` is active and its condition holds.
    Ballot {
        /// A `Bool`.
        condition: Operand,
        /// 0, or 1 in a subgroup of 64.
        word: u32,
    },
    /// Over a subgroup's active lanes, given to all: `Add` of 32-bit numbers, `Min` or `Max` of 32-bit integers. The order is
    /// the same on every run. Needs `Target::subgroup_arithmetic`.
    SubgroupReduce(Binary, Operand),
    /// The sum over the active lanes up to and including this one. Needs `Target::subgroup_arithmetic`.
    SubgroupScan(Operand),
}

/// Where an access goes. Arrays start with unspecified contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    /// One of [`Kernel::buffers`]. A buffer has no type: one kernel may access it in several units and widths,
    /// atomically and not.
    Buffer(u32),
    /// One of [`Kernel::workgroup_arrays`], always accessed as its own type, in any mix of widths. One that has
    /// atomic accesses also has plain ones, but no vectors.
    Workgroup(u32),
    /// One of [`Kernel::private_arrays`], accessed as its own type, one element at a time and never atomically.
    Private(u32),
}

/// What an index counts, and what one element of an access is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    /// A byte of a buffer, zero-extended to or truncated from a `U32`. Never a vector or atomic. Needs
    /// `Target::byte_access`.
    U8,
    /// As `U8`, for two bytes. Needs `Target::half_access`.
    U16,
    /// A number.
    Word(Type),
}

impl Unit {
    /// The size of one element.
    pub const fn bytes(self) -> u32 {
        match self {
            Self::U8 => 1,
            Self::U16 => 2,
            Self::Word(ty) => ty.bytes(),
        }
    }

    /// The type of the register that holds one element.
    pub const fn register(self) -> Type {
        match self {
            Self::U8 | Self::U16 => Type::U32,
            Self::Word(ty) => ty,
        }
    }
}

/// The address of an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The buffer or array.
    pub memory: Memory,
    /// The element type.
    pub unit: Unit,
    /// Counted in `unit`s from the start; for a vector, a multiple of its length. `U32`, or for a buffer also
    /// `U64`. The byte offset may pass 32 bits even where the index does not.
    pub index: Operand,
}

/// A relaxed atomic access, coherent across the device (a buffer) or the workgroup (an array). It works on 32-bit
/// integers everywhere; see [`Target`](crate::Target) for 64-bit integers and for `Add` on floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Atomic {
    /// Ignores the value.
    Load,
    /// Leaves the result unspecified.
    Store,
    Exchange,
    /// Stores the value if memory holds this operand. It never fails spuriously.
    CompareExchange(Operand),
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
}

/// Who waits at a barrier, and which of their earlier accesses they all see after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Barrier {
    /// The subgroup; workgroup arrays.
    Subgroup,
    /// The workgroup; workgroup arrays.
    Workgroup,
    /// The workgroup; workgroup arrays and buffers.
    Storage,
}

/// One step of a kernel. Nothing follows `Break` or `Return` in its block.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Instruction {
    Let(Register, Expression),
    Set(Variable, Operand),
    /// Reads 1, 2 or 4 consecutive elements, at most 16 bytes. `streaming` hints that they won't be used again.
    Load {
        results: Vec<Register>,
        from: Place,
        streaming: bool,
    },
    /// The counterpart of `Load`.
    Store {
        values: Vec<Operand>,
        to: Place,
        streaming: bool,
    },
    /// `result` is what memory held before.
    Atomic {
        result: Register,
        op: Atomic,
        at: Place,
        value: Operand,
    },
    Barrier(Barrier),
    Matrix(MatrixStep),
    If {
        condition: Operand,
        then: Vec<Instruction>,
        otherwise: Vec<Instruction>,
    },
    /// Repeats its body until `Break` or `Return`.
    Loop(Vec<Instruction>),
    /// Leaves the innermost loop.
    Break,
    /// Ends the invocation.
    Return,
}

/// A buffer parameter. Its start is aligned to 16 bytes. A buffer that is written is bound to no other parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferParameter {
    /// Whether the kernel stores to it or accesses it atomically. If not, it is constant during the launch.
    pub written: bool,
}

/// An array in workgroup or private memory, aligned to 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Array {
    /// `U32` or `U64`: the builder bitcasts other types. Signed `Min` and `Max` become compare-exchange loops.
    pub ty: Type,
    /// A positive number of elements, which fill a multiple of 16 bytes.
    pub len: u32,
}

/// How a kernel's running time grows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Work {
    /// With the size of its buffers.
    #[default]
    Linear,
    /// Each workgroup pairs some lines of one buffer with some of another's, as in a matrix product.
    Product {
        /// The positions of the two buffers.
        operands: [u32; 2],
        /// If workgroups share a line, the positions of two arguments: its length, and how much of it each takes.
        spans: Option<[u32; 2]>,
    },
    /// As a user wrote its loops.
    Unknown,
}

/// A whole kernel, ready for an emitter.
#[derive(Clone, Debug, Default)]
pub struct Kernel {
    /// ASCII letters, digits and underscores. Not unique, and possibly a keyword: emitters add a prefix.
    pub name: String,
    /// Invocations in a workgroup.
    pub workgroup_size: u32,
    /// Set if the kernel has subgroup operations: the width that it must run at, from 4 to 64.
    pub subgroup_size: Option<u32>,
    /// If unset, `workgroup_size` is a multiple of `subgroup_size` and all of a subgroup's lanes reach each subgroup
    /// operation together. If set, neither need hold, and the lanes that took the same path are the active ones.
    pub partial_subgroups: bool,
    /// If set, `F32` division and square root need be no better than without `Target::exact_division` and
    /// `Target::subnormals`.
    pub rough_division: bool,
    /// A hint: leave room in registers for this many workgroups on each compute unit.
    pub resident_groups: Option<u32>,
    /// A hint, by which a driver keeps its submissions short.
    pub work: Work,
    /// The buffer parameters, in launch order. Some may be unused.
    pub buffers: Vec<BufferParameter>,
    /// The scalar arguments, in launch order: numbers only, at most [`MAX_ARGUMENTS`]. Some may be unused.
    pub arguments: Vec<Type>,
    /// Arrays that a workgroup shares.
    pub workgroup_arrays: Vec<Array>,
    /// Arrays that each invocation has to itself.
    pub private_arrays: Vec<Array>,
    /// The type of each register.
    pub registers: Vec<Type>,
    /// The type of each variable.
    pub variables: Vec<Type>,
    /// The unit of its opaque fragments, of which it has one at most.
    pub opaque_unit: Option<MatrixUnit>,
    /// The role of each opaque fragment.
    pub slots: Vec<Role>,
    /// The matrices that its bulk copies move.
    pub maps: Vec<BoxMap>,
    /// If set, so many neighbouring workgroups run at the same time, and can reach each other's signals and arrays.
    pub cluster_size: Option<u32>,
    /// The code.
    pub body: Vec<Instruction>,
}

/// The most scalar arguments of a kernel: at 8 bytes each, with 32 pointers, they fit the 2 KiB of Intel's GPUs.
pub const MAX_ARGUMENTS: usize = 192;

impl Kernel {
    /// The type of an operand.
    pub fn type_of(&self, operand: Operand) -> Type {
        match operand {
            Operand::Register(register) => self.registers[register.0 as usize],
            Operand::Constant(ty, _) => ty,
        }
    }

    /// The total size of the workgroup arrays.
    pub fn workgroup_bytes(&self) -> u64 {
        self.workgroup_arrays.iter().map(|array| u64::from(array.len) * u64::from(array.ty.bytes())).sum()
    }

    /// Calls `visit` on every instruction, nested ones included, in the order of the text.
    pub fn for_each_instruction(&self, mut visit: impl FnMut(&Instruction)) {
        fn walk(block: &[Instruction], visit: &mut dyn FnMut(&Instruction)) {
            for instruction in block {
                visit(instruction);
                match instruction {
                    Instruction::If { then, otherwise, .. } => {
                        walk(then, visit);
                        walk(otherwise, visit);
                    }
                    Instruction::Loop(body) => walk(body, visit),
                    _ => {}
                }
            }
        }
        walk(&self.body, &mut visit);
    }
}
