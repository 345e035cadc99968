//! Results whose bits do not depend on the order in which a compiler takes an operation's operands.
//!
//! That order decides which of two NaNs comes out, and which of two zeros is the least. So a NaN that arithmetic made
//! becomes the plain one before its bits can show, and of equal operands the first is taken. A NaN that is only moved
//! keeps its bits.

use crate::code::{Binary, Compare, Expression, Instruction, Kernel, Operand, Register, Type, Unary};

use super::Writer;

/// `steady_f32` is the target's.
pub fn with_steady_bits(kernel: &Kernel, steady_f32: bool) -> Kernel {
    let mut steadier = Steadier { out: Writer::new(kernel), nans: Nans::of(kernel, steady_f32) };
    kernel.body.iter().for_each(|instruction| steadier.instruction(instruction));
    steadier.out.finish()
}

/// Which NaN a value may be. A choice between values has the last of their kinds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Nan {
    Never,
    Arbitrary,
    Definite,
}

struct Nans {
    steady_f32: bool,
    registers: Vec<Nan>,
    variables: Vec<Nan>,
}

impl Nans {
    fn of(kernel: &Kernel, steady_f32: bool) -> Self {
        let (registers, variables) = (kernel.registers.len(), kernel.variables.len());
        let mut nans =
            Self { steady_f32, registers: vec![Nan::Definite; registers], variables: vec![Nan::Never; variables] };
        // A loop reads a variable above where it sets it.
        loop {
            let before = nans.variables.clone();
            kernel.for_each_instruction(|instruction| match *instruction {
                Instruction::Let(Register(id), ref expression) => {
                    nans.registers[id as usize] = nans.result(kernel.registers[id as usize], expression);
                }
                Instruction::Set(variable, value) => {
                    let id = variable.0 as usize;
                    nans.variables[id] = nans.variables[id].max(nans.operand(value));
                }
                _ => {}
            });
            if nans.variables == before {
                return nans;
            }
        }
    }

    fn is_unsteady(&self, ty: Type) -> bool {
        ty == Type::F64 || (ty == Type::F32 && !self.steady_f32)
    }

    fn result(&self, ty: Type, expression: &Expression) -> Nan {
        use Expression as E;
        match *expression {
            _ if !ty.is_float() => Nan::Never,
            E::Binary(..) | E::Fma(..) | E::SubgroupReduce(..) | E::SubgroupScan(_) if self.is_unsteady(ty) => {
                Nan::Arbitrary
            }
            E::Binary(_, a, b) if [a, b].iter().any(|&x| self.operand(x) == Nan::Arbitrary) => Nan::Arbitrary,
            E::Fma(a, b, c) if [a, b, c].iter().any(|&x| self.operand(x) == Nan::Arbitrary) => Nan::Arbitrary,
            E::Unary(Unary::FromF16, _) => Nan::Definite,
            E::Unary(_, x) | E::Convert(x) => self.operand(x),
            E::Select(_, a, b) => self.operand(a).max(self.operand(b)),
            E::Get(variable) => self.variables[variable.0 as usize],
            _ => Nan::Definite,
        }
    }

    fn operand(&self, operand: Operand) -> Nan {
        match operand {
            Operand::Register(register) => self.registers[register.0 as usize],
            Operand::Constant(..) if constant(operand).is_some_and(f64::is_nan) => Nan::Definite,
            Operand::Constant(..) => Nan::Never,
        }
    }
}

fn constant(operand: Operand) -> Option<f64> {
    match operand {
        Operand::Constant(Type::F32, bits) => Some(f32::from_bits(bits as u32).into()),
        Operand::Constant(Type::F64, bits) => Some(f64::from_bits(bits)),
        _ => None,
    }
}

struct Steadier {
    out: Writer,
    nans: Nans,
}

impl Steadier {
    fn block(&mut self, instructions: &[Instruction]) -> Vec<Instruction> {
        self.out.open();
        instructions.iter().for_each(|instruction| self.instruction(instruction));
        self.out.close()
    }

    fn instruction(&mut self, instruction: &Instruction) {
        let mut copy = instruction.clone();
        match &mut copy {
            Instruction::Let(result, expression) => self.expression(*result, expression),
            Instruction::Set(variable, value) if self.nans.variables[variable.0 as usize] == Nan::Definite => {
                self.settle(value);
            }
            Instruction::Store { values, .. } => values.iter_mut().for_each(|value| self.settle(value)),
            Instruction::If { then, otherwise, .. } => (*then, *otherwise) = (self.block(then), self.block(otherwise)),
            Instruction::Loop(body) => *body = self.block(body),
            _ => {}
        }
        self.out.push(copy);
    }

    fn expression(&mut self, result: Register, expression: &mut Expression) {
        let ty = self.out.kernel.type_of(Operand::Register(result));
        let may_be_zero = |operand| constant(operand).is_none_or(|number| number == 0.0);
        match expression {
            Expression::Bitcast(x) | Expression::Unary(Unary::ToF16 | Unary::ToBf16, x) => self.settle(x),
            Expression::Select(_, a, b) if self.nans.registers[result.0 as usize] == Nan::Definite => {
                self.settle(a);
                self.settle(b);
            }
            &mut Expression::Binary(op @ (Binary::Min | Binary::Max), a, b)
                if self.nans.is_unsteady(ty) && may_be_zero(a) && may_be_zero(b) =>
            {
                *expression = Expression::Select(self.out.compare(Compare::Eq, a, b), a, self.out.binary(op, a, b));
            }
            _ => {}
        }
    }

    fn settle(&mut self, value: &mut Operand) {
        if self.nans.operand(*value) == Nan::Arbitrary {
            let ty = self.out.kernel.type_of(*value);
            let plain = Operand::Constant(ty, if ty == Type::F32 { 0x7fc0 << 16 } else { 0x7ff8 << 48 });
            let is_nan = self.out.compare(Compare::Ne, *value, *value);
            *value = self.out.select(is_nan, plain, *value);
        }
    }
}
