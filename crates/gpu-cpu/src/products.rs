//! Finds the halves of products of 32-bit numbers. The IR says them in 64 bits, which no chain has, and every index
//! that is divided and every random number takes some.

use std::collections::HashMap;

use gpu_ir::code::{Binary, Expression, Instruction, Kernel, Operand, Register, Type};

#[derive(Clone, Copy)]
pub struct Half {
    pub is_high: bool,
    /// Each a `U32`.
    pub factors: [Operand; 2],
}

/// The `U32` registers that hold one.
pub fn halves(kernel: &Kernel) -> HashMap<Register, Half> {
    // Of `U64` registers: those that are a `U32`, and those that have a half in their low bits.
    let (mut widened, mut in_low_bits) = (HashMap::new(), HashMap::<Register, Half>::new());
    let mut halves = HashMap::new();
    kernel.for_each_instruction(|instruction| {
        let Instruction::Let(result, ref expression) = *instruction else { return };
        let narrow = |operand| match operand {
            Operand::Register(register) => widened.get(&register).copied(),
            Operand::Constant(_, bits) => (bits >> 32 == 0).then_some(Operand::Constant(Type::U32, bits)),
        };
        match (kernel.type_of(Operand::Register(result)), expression) {
            (Type::U64, &Expression::Convert(from)) if kernel.type_of(from) == Type::U32 => {
                _ = widened.insert(result, from)
            }
            (Type::U64, &Expression::Binary(Binary::Mul, a, b)) => {
                let factors = narrow(a).zip(narrow(b));
                in_low_bits.extend(factors.map(|factors| (result, Half { is_high: false, factors: factors.into() })));
            }
            (Type::U64, Expression::Binary(Binary::Shr, Operand::Register(from), Operand::Constant(_, 32))) => {
                let product = in_low_bits.get(from).copied().filter(|half| !half.is_high);
                in_low_bits.extend(product.map(|half| (result, Half { is_high: true, ..half })));
            }
            (Type::U32, Expression::Convert(Operand::Register(from))) => {
                halves.extend(in_low_bits.get(from).map(|&half| (result, half)));
            }
            _ => {}
        }
    });
    halves
}
