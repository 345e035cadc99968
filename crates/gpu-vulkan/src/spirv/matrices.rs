//! What naga cannot say of cooperative matrices.

use std::collections::HashSet;

use gpu_ir::code::{Factor, MatrixUnit, Role};
use rspirv::dr::{Builder, Operand};
use rspirv::spirv::{Capability, Decoration, FPEncoding, MemoryAccess, Op, Scope, StorageClass, Word};

use super::edit::{change_opcode, code, declarations, decorated};

/// naga has only squares of 8 or 16, in `f16` and `f32`, and no elementwise product. So the types get the unit's shape
/// and factor here, and a difference, which the IR does not have, stands for that product.
pub fn shape_matrices(builder: &mut Builder, unit: MatrixUnit) {
    // In the order of `CooperativeMatrixUse`.
    const ROLES: [Role; 3] = [Role::Left, Role::Right, Role::Sums];
    let (word, declared) = (builder.type_int(32, 0), builder.module_ref().types_global_values.len());
    let sizes = ROLES.map(|role| unit.size_of(role).map(|size| Operand::IdRef(builder.constant_bit32(word, size))));
    let factor = if unit.factor == Factor::Bf16 {
        builder.extension("SPV_KHR_bfloat16");
        builder.capability(Capability::BFloat16TypeKHR);
        builder.capability(Capability::BFloat16CooperativeMatrixKHR);
        builder.type_float(16, Some(FPEncoding::BFloat16KHR))
    } else {
        builder.capability(Capability::Float16);
        builder.type_float(16, None)
    };
    let module = builder.module_mut();
    let values: Vec<_> = declarations(module, Op::Constant).map(|it| (it.result_id, it.operands[0].clone())).collect();
    let mut matrices = HashSet::new();
    for ty in module.types_global_values.iter_mut().filter(|ty| ty.class.opcode == Op::TypeCooperativeMatrixKHR) {
        let usage = values.iter().find(|(id, _)| *id == ty.operands[4].id_ref_any()).map(|(_, usage)| usage);
        let usage = usage.map_or(0, Operand::unwrap_literal_bit32) as usize;
        ty.operands[2..4].clone_from_slice(&sizes[usage]);
        if ROLES[usage] != Role::Sums {
            ty.operands[0] = Operand::IdRef(factor);
        }
        matrices.insert(ty.result_id);
    }
    // What is new goes ahead of its uses, and the scalar types ahead of that.
    let added = module.types_global_values.len() - declared;
    module.types_global_values.rotate_right(added);
    module.types_global_values.sort_by_key(|declaration| ![Some(word), Some(factor)].contains(&declaration.result_id));
    code(module)
        .filter(|instruction| instruction.class.opcode == Op::FSub && matrices.contains(&instruction.result_type))
        .for_each(|difference| change_opcode(difference, Op::FMul));
}

/// Cooperative matrices bring Vulkan's memory model, in which barriers order only the accesses that ask for it, and
/// `Coherent` is forbidden. naga changes neither.
pub fn publish_accesses(builder: &mut Builder) {
    if declarations(builder.module_ref(), Op::TypeCooperativeMatrixKHR).next().is_none() {
        return;
    }
    let word = builder.type_int(32, 0);
    let scope = Operand::IdScope(builder.constant_bit32(word, Scope::Workgroup as u32));
    let module = builder.module_mut();
    let mut pointers: HashSet<Word> = declarations(module, Op::Variable)
        .filter(|variable| variable.operands[0] == Operand::StorageClass(StorageClass::Workgroup))
        .filter_map(|variable| variable.result_id)
        .chain(module.annotations.iter().filter_map(|note| decorated(note, Decoration::Coherent)))
        .collect();
    module.annotations.retain(|note| decorated(note, Decoration::Coherent).is_none());
    for instruction in code(module) {
        if matches!(instruction.operands.first(), Some(Operand::IdRef(pointer)) if pointers.contains(pointer)) {
            let mut access = match instruction.class.opcode {
                Op::Load | Op::CooperativeMatrixLoadKHR => MemoryAccess::MAKE_POINTER_VISIBLE,
                Op::Store | Op::CooperativeMatrixStoreKHR => MemoryAccess::MAKE_POINTER_AVAILABLE,
                _ => {
                    pointers.extend(instruction.result_id);
                    continue;
                }
            };
            if let Some(&Operand::MemoryAccess(hint)) = instruction.operands.last() {
                access |= hint;
                instruction.operands.pop();
            }
            let access = Operand::MemoryAccess(access | MemoryAccess::NON_PRIVATE_POINTER);
            instruction.operands.extend([access, scope.clone()]);
        }
    }
}
