//! How a kernel's scalar arguments lie in memory.

use gpu_ir::code::{Expression, Instruction, Kernel, Type};

/// The room for push constants on every device.
pub const GUARANTEED_PUSH_BYTES: u32 = 128;

/// The arguments that a kernel reads, as one struct without padding.
pub struct ArgumentLayout {
    /// Each member's position among the kernel's arguments and its type, widest first.
    pub members: Vec<(usize, Type)>,
    pub bytes: u32,
    /// Whether the struct is too large for push constants, and goes in a uniform buffer after the kernel's own.
    pub spilled: bool,
    /// Whether the positions count words, two for each of a launch's arguments.
    pub in_words: bool,
}

impl ArgumentLayout {
    pub fn new(kernel: &Kernel, push_bytes: u32) -> Self {
        let mut used = vec![false; kernel.arguments.len()];
        kernel.for_each_instruction(|instruction| {
            if let Instruction::Let(_, Expression::Argument(position)) = instruction {
                used[*position as usize] = true;
            }
        });
        let mut members: Vec<_> = kernel.arguments.iter().copied().enumerate().filter(|&(at, _)| used[at]).collect();
        members.sort_by_key(|(_, ty)| std::cmp::Reverse(ty.bytes()));
        let bytes = members.iter().map(|(_, ty)| ty.bytes()).sum();
        Self { members, bytes, spilled: bytes > push_bytes, in_words: false }
    }

    /// Appends a launch's arguments to `space`.
    pub fn pack(&self, arguments: &[u64], space: &mut Vec<u8>) {
        for &(position, ty) in &self.members {
            match ty.bytes() {
                8 => space.extend_from_slice(&arguments[position].to_le_bytes()),
                _ if self.in_words => {
                    space.extend_from_slice(&((arguments[position / 2] >> (position % 2 * 32)) as u32).to_le_bytes());
                }
                _ => space.extend_from_slice(&(arguments[position] as u32).to_le_bytes()),
            }
        }
    }
}
