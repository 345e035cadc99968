//! Passes that hold floats to IEEE 754.

use rspirv::dr::{Builder, Operand};
use rspirv::spirv::{Capability, Decoration, ExecutionMode, GlslStd450Op, Op};

use super::edit::{change_opcode, code, declarations};

/// Drivers otherwise contract and reassociate, take `x != x` for false, and may let a NaN win `min` and `max`.
pub fn keep_float_semantics(builder: &mut Builder) {
    const FMIN: u32 = GlslStd450Op::FMin as u32;
    const FMAX: u32 = GlslStd450Op::FMax as u32;
    const FMA: u32 = GlslStd450Op::Fma as u32;
    let mut exact = Vec::new();
    for instruction in code(builder.module_mut()) {
        match (instruction.class.opcode, instruction.operands.get_mut(1)) {
            (Op::FAdd | Op::FSub | Op::FMul | Op::FDiv | Op::FConvert, _)
            | (Op::ExtInst, Some(Operand::LiteralExtInstInteger(FMA))) => exact.extend(instruction.result_id),
            (Op::ExtInst, Some(Operand::LiteralExtInstInteger(op @ FMIN))) => *op = GlslStd450Op::NMin as u32,
            (Op::ExtInst, Some(Operand::LiteralExtInstInteger(op @ FMAX))) => *op = GlslStd450Op::NMax as u32,
            (Op::FOrdNotEqual, _) => change_opcode(instruction, Op::FUnordNotEqual),
            _ => {}
        }
    }
    for result in exact {
        builder.decorate(result, Decoration::NoContraction, []);
    }
}

/// Unless a shader asks, Vulkan lets a driver drop signed zeros, infinities and NaN, and round to f16 either way.
pub fn set_float_modes(builder: &mut Builder) {
    let converts = code(builder.module_mut()).any(|instruction| instruction.class.opcode == Op::FConvert);
    let module = builder.module_ref();
    // A second operand makes it bf16, which has no modes.
    let ieee_types = declarations(module, Op::TypeFloat).filter(|ty| ty.operands.len() == 1);
    let widths: Vec<u32> = ieee_types.map(|ty| ty.operands[0].unwrap_literal_bit32()).collect();
    let main = module.entry_points[0].operands[1].unwrap_id_ref();
    if !widths.is_empty() {
        builder.extension("SPV_KHR_float_controls");
        builder.capability(Capability::SignedZeroInfNanPreserve);
    }
    for width in widths {
        builder.execution_mode(main, ExecutionMode::SignedZeroInfNanPreserve, [width]);
        if width == 16 && converts {
            builder.capability(Capability::DenormPreserve);
            builder.execution_mode(main, ExecutionMode::DenormPreserve, [width]);
            builder.capability(Capability::RoundingModeRTE);
            builder.execution_mode(main, ExecutionMode::RoundingModeRTE, [width]);
        }
    }
}
