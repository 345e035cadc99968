//! What the passes share.

use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::{Decoration, Op, Word};

pub fn code(module: &mut Module) -> impl Iterator<Item = &mut Instruction> {
    module.functions.iter_mut().flat_map(|function| &mut function.blocks).flat_map(|block| &mut block.instructions)
}

pub fn declarations(module: &Module, op: Op) -> impl Iterator<Item = &Instruction> {
    module.types_global_values.iter().filter(move |declaration| declaration.class.opcode == op)
}

/// What an annotation decorates, if it is of this kind.
pub fn decorated(annotation: &Instruction, kind: Decoration) -> Option<Word> {
    match annotation.operands[..] {
        [Operand::IdRef(target), Operand::Decoration(decoration), ..] if decoration == kind => Some(target),
        _ => None,
    }
}

pub fn change_opcode(instruction: &mut Instruction, op: Op) {
    instruction.class = Instruction::new(op, None, None, vec![]).class;
}
