//! Passes for the types, layouts and ordering of memory.

use std::collections::{HashMap, HashSet};

use rspirv::dr::{Builder, Instruction, Module, Operand};
use rspirv::spirv::{Capability, Decoration, MemoryAccess, MemorySemantics, Op, Scope, StorageClass, Word};

use super::edit::{change_opcode, code, declarations, decorated};

/// The descriptor set that marks a variable's accesses as streaming, until they are mended. All are then in set 0.
pub const STREAMING_SET: u32 = 1;

/// WGSL has no bytes, so `i16` stands in for them. Narrow integers are only loaded, stored and converted, which
/// needs fewer capabilities than naga asks for.
pub fn narrow_bytes(builder: &mut Builder) {
    let module = builder.module_mut();
    let integer = |bits, signed| vec![Operand::LiteralBit32(bits), Operand::LiteralBit32(signed)];
    let find = |operands| declarations(module, Op::TypeInt).find(|ty| ty.operands == operands)?.result_id;
    let (byte, half) = (find(integer(16, 1)), find(integer(16, 0)));
    let excess =
        [Capability::Int16, Capability::StorageBuffer16BitAccess, Capability::UniformAndStorageBuffer16BitAccess];
    module.capabilities.retain(|capability| !excess.contains(&capability.operands[0].unwrap_capability()));

    if let Some(byte) = byte {
        let arrays: Vec<Word> = declarations(module, Op::TypeRuntimeArray)
            .filter(|array| array.operands == [Operand::IdRef(byte)])
            .filter_map(|array| array.result_id)
            .collect();
        for ty in module.types_global_values.iter_mut().filter(|ty| ty.result_id == Some(byte)) {
            ty.operands = integer(8, 0);
        }
        for annotation in &mut module.annotations {
            if decorated(annotation, Decoration::ArrayStride).is_some_and(|array| arrays.contains(&array)) {
                annotation.operands[2] = Operand::LiteralBit32(1);
            }
        }
        builder.extension("SPV_KHR_8bit_storage");
        builder.capability(Capability::StorageBuffer8BitAccess);
    }
    if half.is_some() {
        builder.capability(Capability::StorageBuffer16BitAccess);
    }
}

/// naga gives every array a stride. Vulkan forbids one for workgroup and private arrays, the only ones with a length.
pub fn loosen_arrays(builder: &mut Builder) {
    let module = builder.module_mut();
    let arrays: HashSet<Word> = declarations(module, Op::TypeArray).filter_map(|array| array.result_id).collect();
    module.annotations.retain(|annotation| {
        !decorated(annotation, Decoration::ArrayStride).is_some_and(|target| arrays.contains(&target))
    });
}

/// WGSL clears each variable, which for a private array is a loop of stores. The IR sets what it reads.
pub fn forget_initializers(builder: &mut Builder) {
    let module = builder.module_mut();
    for variable in code(module).filter(|instruction| instruction.class.opcode == Op::Variable) {
        variable.operands = vec![Operand::StorageClass(StorageClass::Function)];
    }
}

/// The views of a written buffer alias each other. Nothing else that is written overlaps, which lets drivers move
/// loads ahead of stores.
pub fn declare_aliasing(builder: &mut Builder) {
    let module = builder.module_ref();
    let annotations = || module.annotations.iter();
    let bindings: HashMap<Word, &Operand> =
        annotations().filter_map(|note| Some((decorated(note, Decoration::Binding)?, &note.operands[2]))).collect();
    let read_only: HashSet<Word> = annotations().filter_map(|note| decorated(note, Decoration::NonWritable)).collect();
    let decorations: Vec<_> = declarations(module, Op::Variable)
        .filter(|variable| variable.operands[0] == Operand::StorageClass(StorageClass::StorageBuffer))
        .filter_map(|variable| variable.result_id)
        .map(|view| {
            let views = bindings.values().filter(|&binding| Some(binding) == bindings.get(&view)).count();
            (view, if views > 1 && !read_only.contains(&view) { Decoration::Aliased } else { Decoration::Restrict })
        })
        .collect();
    for (view, decoration) in decorations {
        builder.decorate(view, decoration, []);
    }
}

/// WGSL cannot say that data need not stay in cache, so such views arrive in a descriptor set of their own.
pub fn mark_streaming(builder: &mut Builder) {
    let module = builder.module_mut();
    let mut pointers = HashSet::new();
    for annotation in &mut module.annotations {
        if let Some(variable) = decorated(annotation, Decoration::DescriptorSet)
            && annotation.operands[2] == Operand::LiteralBit32(STREAMING_SET)
        {
            annotation.operands[2] = Operand::LiteralBit32(0);
            pointers.insert(variable);
        }
    }
    for instruction in code(module) {
        if matches!(instruction.operands.first(), Some(Operand::IdRef(pointer)) if pointers.contains(pointer)) {
            match instruction.class.opcode {
                Op::AccessChain => pointers.extend(instruction.result_id),
                Op::Load | Op::Store => instruction.operands.push(Operand::MemoryAccess(MemoryAccess::NONTEMPORAL)),
                _ => {}
            }
        }
    }
}

fn subgroup_barriers(module: &mut Module) -> impl Iterator<Item = &mut Instruction> {
    let subgroup = [Operand::LiteralBit32(Scope::Subgroup as u32)];
    let scopes: Vec<_> = declarations(module, Op::Constant)
        .filter(|constant| constant.operands == subgroup)
        .filter_map(|constant| constant.result_id.map(Operand::IdScope))
        .collect();
    code(module).filter(move |each| each.class.opcode == Op::ControlBarrier && scopes.contains(&each.operands[0]))
}

/// naga's subgroup barrier orders only "subgroup memory", which Vulkan does not have. Ours orders workgroup arrays.
pub fn widen_subgroup_barriers(builder: &mut Builder) {
    if subgroup_barriers(builder.module_mut()).next().is_none() {
        return;
    }
    let word = builder.type_int(32, 0);
    let semantics = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
    let semantics = builder.constant_bit32(word, semantics.bits());
    for barrier in subgroup_barriers(builder.module_mut()) {
        barrier.operands[2] = Operand::IdMemorySemantics(semantics);
    }
}

/// Lavapipe takes a subgroup's barrier for the workgroup's, so a subgroup that skips one passes the others at the next.
/// Its lanes run in step, and need only their accesses ordered.
pub fn drop_subgroup_waits(builder: &mut Builder) {
    for barrier in subgroup_barriers(builder.module_mut()) {
        change_opcode(barrier, Op::MemoryBarrier);
        barrier.operands.remove(0);
    }
}
