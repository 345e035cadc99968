//! Rewrites of a finished kernel, for what a device lacks and the builder cannot make up one step at a time.

mod integers;
mod padding;
mod steady;

use std::borrow::Cow;

use crate::code::{Binary, Compare, Expression, Instruction, Kernel, Operand, Register, Type, Variable};

pub use self::integers::without_int64;
pub(crate) use self::steady::with_steady_bits;

/// The kernel with a whole number of subgroups in its workgroup, if it has subgroup operations.
pub fn with_full_subgroups(kernel: &Kernel) -> Cow<'_, Kernel> {
    match kernel.subgroup_size {
        Some(size) if !kernel.workgroup_size.is_multiple_of(size) => Cow::Owned(padding::pad(kernel, size)),
        _ => Cow::Borrowed(kernel),
    }
}

fn word(number: u32) -> Operand {
    Operand::Constant(Type::U32, number.into())
}

/// Gives a kernel a new body. The old registers and variables keep their numbers.
struct Writer {
    kernel: Kernel,
    /// The blocks that are being written, outermost first.
    blocks: Vec<Vec<Instruction>>,
}

impl Writer {
    fn new(kernel: &Kernel) -> Self {
        Self { kernel: kernel.clone(), blocks: vec![Vec::new()] }
    }

    fn finish(mut self) -> Kernel {
        self.kernel.body = self.close();
        self.kernel
    }

    fn open(&mut self) {
        self.blocks.push(Vec::new());
    }

    fn close(&mut self) -> Vec<Instruction> {
        self.blocks.pop().expect("each block is closed once")
    }

    fn push(&mut self, instruction: Instruction) {
        self.blocks.last_mut().expect("the body is open").push(instruction);
    }

    fn register(&mut self, ty: Type) -> Register {
        self.kernel.registers.push(ty);
        Register(self.kernel.registers.len() as u32 - 1)
    }

    fn variable(&mut self, ty: Type) -> Variable {
        self.kernel.variables.push(ty);
        Variable(self.kernel.variables.len() as u32 - 1)
    }

    fn define(&mut self, ty: Type, expression: Expression) -> Operand {
        let register = self.register(ty);
        self.push(Instruction::Let(register, expression));
        Operand::Register(register)
    }

    fn binary(&mut self, op: Binary, a: Operand, b: Operand) -> Operand {
        self.define(self.kernel.type_of(a), Expression::Binary(op, a, b))
    }

    fn compare(&mut self, op: Compare, a: Operand, b: Operand) -> Operand {
        self.define(Type::Bool, Expression::Compare(op, a, b))
    }

    fn select(&mut self, condition: Operand, then: Operand, otherwise: Operand) -> Operand {
        self.define(self.kernel.type_of(then), Expression::Select(condition, then, otherwise))
    }
}
