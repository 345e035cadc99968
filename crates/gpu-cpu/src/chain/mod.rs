//! Runs of 32-bit arithmetic, whose values stay in the host's vector registers from one instruction to the next.
//!
//! A chain takes a strip of blocks through all its links before the next strip, inactive lanes included. It touches
//! nothing but the workgroup's slots: loads, stores and branches come between chains.

#[cfg(target_arch = "x86_64")]
mod assembled;
mod interpreted;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::collections::HashMap;

use fearless_simd::Level;
use gpu_ir::code::{Binary, Compare, Expression, Operand, Shuffle, Type};

use crate::machine::Machine;
use crate::mask::stretches;
use crate::registers::{STRIP, Slot};

/// How a link reads its operands' bits.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Op {
    Copy,
    /// Any but the division and remainder of integers.
    Binary(Binary, Kind),
    Compare(Compare, Kind),
    /// The high half of an unsigned product.
    MulHigh,
    /// Rounded once.
    Fma,
    Select,
    /// The value of the lane whose number differs in this bit, which is one of the lowest five.
    Swap(u8),
}

impl Op {
    /// The link for an expression, if there is one. `ty` is the operands', conditions and shift counts aside.
    pub fn of(expression: &Expression, ty: Type, fused_fma: bool) -> Option<Self> {
        let kind = match ty {
            Type::Bool | Type::U32 => Kind::Unsigned,
            Type::I32 => Kind::Signed,
            Type::F32 => Kind::Float,
            _ => return None,
        };
        Some(match *expression {
            Expression::Bitcast(_) => Self::Copy,
            Expression::Binary(Binary::Div | Binary::Rem, ..) if kind != Kind::Float => return None,
            Expression::Binary(op, ..) => Self::Binary(op, kind),
            Expression::Compare(op, ..) => Self::Compare(op, kind),
            Expression::Fma(..) if fused_fma => Self::Fma,
            Expression::Select(..) => Self::Select,
            _ => return None,
        })
    }

    /// The link for a shuffle in subgroups of this width, if there is one.
    pub fn swap(mode: Shuffle, selector: Operand, width: usize) -> Option<Self> {
        match (mode, selector) {
            (Shuffle::Xor, Operand::Constant(_, bit @ (1 | 2 | 4 | 8 | 16))) if bit < width as u64 => {
                Some(Self::Swap(bit as u8))
            }
            _ => None,
        }
    }

    /// Whether the first two operands can change places. Floats cannot: their order decides which NaN or zero comes
    /// out, and a result's bits must not depend on the code around it.
    fn commutes(self) -> bool {
        match self {
            Self::Binary(op, kind) => kind != Kind::Float && !matches!(op, Binary::Sub | Binary::Shl | Binary::Shr),
            Self::Compare(op, _) => matches!(op, Compare::Eq | Compare::Ne),
            Self::MulHigh => true,
            Self::Copy | Self::Fma | Self::Select | Self::Swap(_) => false,
        }
    }
}

/// What a slot holds at a link, and what becomes of that afterwards.
#[derive(Clone, Copy)]
pub struct Use {
    pub slot: Slot,
    /// The position of the next link that reads it.
    next_read: Option<usize>,
    /// Whether something may read it after the chain.
    outlives: bool,
}

impl Use {
    /// `is_last` says that nothing reads the value after this link.
    pub fn new(slot: Slot, is_last: bool) -> Self {
        Self { slot, next_read: None, outlives: !is_last }
    }
}

pub struct Link {
    pub op: Op,
    pub sources: Vec<Use>,
    pub out: Use,
}

/// Links whose results are all uniform, or all not. There is at least one.
pub struct Chain {
    links: Vec<Link>,
}

impl Chain {
    pub fn new(mut links: Vec<Link>) -> Self {
        let mut later = HashMap::<Slot, Use>::new();
        for (position, Link { sources, out, .. }) in links.iter_mut().enumerate().rev() {
            *out = later.insert(out.slot, Use::new(out.slot, true)).unwrap_or(*out);
            for source in sources.iter_mut().filter(|source| source.outlives) {
                *source = later.get(&source.slot).copied().unwrap_or(*source);
            }
            later.extend(sources.iter().map(|&source| (source.slot, Use { next_read: Some(position), ..source })));
        }
        Self { links }
    }
}

/// A kernel's chains, ready to run.
pub enum Chains {
    #[cfg(target_arch = "x86_64")]
    Assembled(assembled::Code),
    Interpreted(Vec<interpreted::Code>),
}

impl Chains {
    /// `level` is the host's, or a lesser one.
    pub fn new(chains: &[Chain], level: Level) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(code) = assembled::Code::new(chains, level) {
            return Self::Assembled(code);
        }
        _ = level;
        Self::Interpreted(chains.iter().map(interpreted::Code::new).collect())
    }

    /// Runs the chain with this number on a machine that runs its kernel.
    #[inline(always)]
    pub fn run(&self, number: usize, is_uniform: bool, machine: &Machine<'_>) {
        const { assert!(STRIP == 4) };
        let pairs = machine.active.occupied() | machine.active.occupied() >> 1;
        let strips = ((pairs | pairs >> 2) & 0x1111_1111_1111_1111) * 0xF;
        for blocks in stretches(if is_uniform { 1 } else { strips }) {
            match self {
                #[cfg(target_arch = "x86_64")]
                Self::Assembled(code) => code.run(number, machine.registers, blocks, &machine.backlog),
                Self::Interpreted(chains) => chains[number].run(machine.registers, blocks),
            }
        }
    }
}
