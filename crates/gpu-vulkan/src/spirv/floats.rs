//! Passes that hold floats to IEEE 754, and give them their atomics.

use std::collections::HashMap;

use rspirv::dr::{Builder, Operand};
use rspirv::spirv::{Capability, Decoration, ExecutionMode, GlslStd450Op, MemoryModel, Op, Scope};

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

/// naga has no atomics of f64. So `step` of an element and a value, which the IR does not have, stands for adding one.
pub fn add_f64_atomically(builder: &mut Builder) {
    let is_step = |instruction: &&mut rspirv::dr::Instruction| {
        instruction.operands.get(1) == Some(&Operand::LiteralExtInstInteger(GlslStd450Op::Step as u32))
    };
    let mut pointers: HashMap<_, _> =
        code(builder.module_mut()).filter(is_step).map(|step| (step.operands[2].id_ref_any(), None)).collect();
    if pointers.is_empty() {
        return;
    }
    builder.extension("SPV_EXT_shader_atomic_float_add");
    builder.capability(Capability::AtomicFloat64AddEXT);
    let model = builder.module_ref().memory_model.as_ref().map(|model| model.operands[1].unwrap_memory_model());
    let scope = if model == Some(MemoryModel::Vulkan) { Scope::QueueFamily } else { Scope::Device };
    let word = builder.type_int(32, 0);
    let [scope, relaxed] = [scope as u32, 0].map(|value| builder.constant_bit32(word, value));
    let module = builder.module_mut();
    for block in module.functions.iter_mut().flat_map(|function| &mut function.blocks) {
        block.instructions.retain(|load| {
            pointers.get_mut(&load.result_id).map(|pointer| *pointer = Some(load.operands[0].clone())).is_none()
        });
    }
    for step in code(module).filter(is_step) {
        let pointer = pointers[&step.operands[2].id_ref_any()].clone().expect("the element is loaded");
        change_opcode(step, Op::AtomicFAddEXT);
        step.operands =
            vec![pointer, Operand::IdScope(scope), Operand::IdMemorySemantics(relaxed), step.operands[3].clone()];
    }
}
