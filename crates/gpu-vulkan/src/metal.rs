//! SPIR-V for MoltenVK, which translates it to Metal's language.
//!
//! There each operation with `NoContraction` becomes a call of a function that is never optimised. Without the
//! decoration, `SignedZeroInfNanPreserve` selects Metal's safe mode, which reorders nothing but may still fuse a product
//! with a sum. So each product becomes `fma(a, b, -0)`, which has the same value and cost, and cannot be fused again.

use rspirv::binary::Assemble;
use rspirv::dr::{Builder, Instruction, Module, Operand};
use rspirv::spirv::{BuiltIn, Decoration, GlslStd450Op, Op, Word};

pub fn adapt(code: &[u32]) -> Result<Vec<u32>, String> {
    let mut module = rspirv::dr::load_words(code).map_err(|error| error.to_string())?;
    module.annotations.retain(|note| note.operands.get(1) != Some(&Operand::Decoration(Decoration::NoContraction)));
    let is_f32 = |ty: &&Instruction| ty.class.opcode == Op::TypeFloat && ty.operands[0] == Operand::LiteralBit32(32);
    let Some(float) = module.types_global_values.iter().find(is_f32).and_then(|ty| ty.result_id) else {
        return Ok(module.assemble());
    };
    let library = module.ext_inst_imports.first().and_then(|import| import.result_id).ok_or("no GLSL.std.450")?;
    let group = workgroup_id(&module).ok_or("no workgroup id")?;
    let mut builder = Builder::new_from_module(module);
    let (zero, prelude) = negative_zero(&mut builder, float, group);

    let mut module = builder.module();
    for function in &mut module.functions {
        let start = &mut function.blocks[0].instructions;
        let variables = start.iter().take_while(|instruction| instruction.class.opcode == Op::Variable).count();
        start.splice(variables..variables, prelude.clone());
        for product in function.blocks.iter_mut().flat_map(|block| &mut block.instructions) {
            if product.class.opcode == Op::FMul && product.result_type == Some(float) {
                let fma = [Operand::IdRef(library), Operand::LiteralExtInstInteger(GlslStd450Op::Fma as u32)];
                let operands = [&fma[..], &product.operands, &[Operand::IdRef(zero)]].concat();
                *product = Instruction::new(Op::ExtInst, Some(float), product.result_id, operands);
            }
        }
    }
    Ok(module.assemble())
}

fn workgroup_id(module: &Module) -> Option<Word> {
    let note =
        module.annotations.iter().find(|note| note.operands.contains(&Operand::BuiltIn(BuiltIn::WorkgroupId)))?;
    note.operands[0].id_ref_any()
}

/// A -0 and its instructions. It is made from the workgroup's `y`, which no compiler knows to be 0.
fn negative_zero(builder: &mut Builder, float: Word, group: Word) -> (Word, Vec<Instruction>) {
    let word = builder.type_int(32, 0);
    let (vector, sign) = (builder.type_vector(word, 3), builder.constant_bit32(word, 1 << 31));
    let [id, y, bits, zero] = [(); 4].map(|()| builder.id());
    let steps = [
        (Op::Load, vector, id, vec![Operand::IdRef(group)]),
        (Op::CompositeExtract, word, y, vec![Operand::IdRef(id), Operand::LiteralBit32(1)]),
        (Op::BitwiseOr, word, bits, vec![Operand::IdRef(y), Operand::IdRef(sign)]),
        (Op::Bitcast, float, zero, vec![Operand::IdRef(bits)]),
    ];
    (zero, steps.map(|(op, ty, result, operands)| Instruction::new(op, Some(ty), Some(result), operands)).into())
}
