//! 64-bit integers as pairs of words, for a device without `shaderInt64`. Its target has no `f64` or 64-bit atomics.

mod arithmetic;

use std::collections::HashMap;

use crate::code::{
    Binary, Expression, Instruction, Kernel, Memory, Operand, Place, Register, Type, Unary, Unit, Variable,
};

use super::{Writer, word};

/// The low and the high word, both `U32`.
type Pair = [Operand; 2];

fn is_wide(ty: Type) -> bool {
    matches!(ty, Type::I64 | Type::U64)
}

/// Each argument becomes two: its low word or its whole self, and its high word.
pub fn without_int64(kernel: &Kernel) -> Kernel {
    let mut out = Writer::new(kernel);
    let narrow = |ty| if is_wide(ty) { Type::U32 } else { ty };
    out.kernel.arguments = kernel.arguments.iter().flat_map(|&ty| [narrow(ty), Type::U32]).collect();
    for array in out.kernel.workgroup_arrays.iter_mut().chain(&mut out.kernel.private_arrays) {
        if is_wide(array.ty) {
            (array.ty, array.len) = (Type::U32, 2 * array.len);
        }
    }
    let mut high_variables = HashMap::new();
    for (number, _) in (0..).zip(&kernel.variables).filter(|(_, ty)| is_wide(**ty)) {
        out.kernel.variables[number as usize] = Type::U32;
        high_variables.insert(Variable(number), out.variable(Type::U32));
    }
    let mut splitter = Splitter { out, pairs: HashMap::new(), high_variables };
    kernel.body.iter().for_each(|instruction| splitter.instruction(instruction));
    splitter.out.finish()
}

struct Splitter {
    out: Writer,
    pairs: HashMap<Register, Pair>,
    /// A wide variable itself keeps the low word.
    high_variables: HashMap<Variable, Variable>,
}

impl Splitter {
    fn ty(&self, operand: Operand) -> Type {
        self.out.kernel.type_of(operand)
    }

    fn pair(&self, operand: Operand) -> Pair {
        match operand {
            Operand::Register(register) => self.pairs[&register],
            Operand::Constant(_, bits) => [word(bits as u32), word((bits >> 32) as u32)],
        }
    }

    fn block(&mut self, instructions: &[Instruction]) -> Vec<Instruction> {
        self.out.open();
        instructions.iter().for_each(|instruction| self.instruction(instruction));
        self.out.close()
    }

    fn instruction(&mut self, instruction: &Instruction) {
        let mut copy = instruction.clone();
        match &mut copy {
            Instruction::Let(result, expression) => {
                let ty = self.ty(Operand::Register(*result));
                if is_wide(ty) {
                    let pair = self.wide(expression, ty);
                    self.pairs.insert(*result, pair);
                    return;
                }
                self.narrow(expression, ty);
            }
            Instruction::Set(variable, value) if is_wide(self.ty(*value)) => {
                let [low, high] = self.pair(*value);
                self.out.push(Instruction::Set(self.high_variables[variable], high));
                *value = low;
            }
            Instruction::Load { results, from, streaming } if is_wide(from.unit.register()) => {
                let words: Vec<_> = results.iter().flat_map(|&result| self.new_pair(result)).collect();
                for (from, results) in self.accesses(*from, &words) {
                    self.out.push(Instruction::Load { results, from, streaming: *streaming });
                }
                return;
            }
            Instruction::Store { values, to, streaming } if is_wide(to.unit.register()) => {
                let words: Vec<_> = values.iter().flat_map(|&value| self.pair(value)).collect();
                for (to, values) in self.accesses(*to, &words) {
                    self.out.push(Instruction::Store { values, to, streaming: *streaming });
                }
                return;
            }
            Instruction::Load { from: at, .. } | Instruction::Store { to: at, .. } | Instruction::Atomic { at, .. } => {
                at.index = self.index(at.index);
            }
            Instruction::If { then, otherwise, .. } => (*then, *otherwise) = (self.block(then), self.block(otherwise)),
            Instruction::Loop(body) => *body = self.block(body),
            _ => {}
        }
        self.out.push(copy);
    }

    fn new_pair(&mut self, wide: Register) -> [Register; 2] {
        let words = [(); 2].map(|()| self.out.register(Type::U32));
        self.pairs.insert(wide, words.map(Operand::Register));
        words
    }

    /// A binding is smaller than 4 GiB, so a word can index it.
    fn index(&self, index: Operand) -> Operand {
        if is_wide(self.ty(index)) { self.pair(index)[0] } else { index }
    }

    /// The accesses of words that stand for a wide one. Private arrays take one word at a time.
    fn accesses<T: Copy>(&mut self, wide: Place, words: &[T]) -> Vec<(Place, Vec<T>)> {
        let index = self.out.binary(Binary::Mul, self.index(wide.index), word(2));
        let place = Place { unit: Unit::Word(Type::U32), index, ..wide };
        let (Memory::Private(_), &[low, high]) = (place.memory, words) else { return vec![(place, words.to_vec())] };
        let index = self.out.binary(Binary::Add, place.index, word(1));
        vec![(place, vec![low]), (Place { index, ..place }, vec![high])]
    }

    /// Rewrites an expression whose result is not wide.
    fn narrow(&mut self, expression: &mut Expression, ty: Type) {
        let value = match *expression {
            Expression::Argument(position) => return *expression = Expression::Argument(2 * position),
            Expression::Compare(op, a, b) if is_wide(self.ty(a)) => {
                self.out.compare_pairs(op, self.pair(a), self.pair(b), self.ty(a).is_signed())
            }
            Expression::Convert(x) if is_wide(self.ty(x)) && ty.is_float() => {
                self.out.pair_to_float(self.pair(x), self.ty(x).is_signed())
            }
            Expression::Convert(x) if is_wide(self.ty(x)) => self.out.bitcast(self.pair(x)[0], ty),
            _ => return,
        };
        // The IR has no plain copy.
        *expression = Expression::Select(Operand::Constant(Type::Bool, 1), value, value);
    }

    fn wide(&mut self, expression: &Expression, ty: Type) -> Pair {
        match *expression {
            Expression::Argument(position) => {
                [0, 1].map(|half| self.out.define(Type::U32, Expression::Argument(2 * position + half)))
            }
            Expression::Get(low) => {
                [low, self.high_variables[&low]].map(|variable| self.out.define(Type::U32, Expression::Get(variable)))
            }
            Expression::Unary(Unary::Not, x) => self.pair(x).map(|half| self.out.binary(Binary::Xor, half, word(!0))),
            Expression::Binary(Binary::Shl, x, amount) => self.out.shift_left(self.pair(x), amount),
            Expression::Binary(Binary::Shr, x, amount) => self.out.shift_right(self.pair(x), amount, ty.is_signed()),
            Expression::Binary(op, a, b) => self.out.combine(op, self.pair(a), self.pair(b), ty.is_signed()),
            Expression::Select(condition, a, b) => self.out.select_pair(condition, self.pair(a), self.pair(b)),
            Expression::Bitcast(x) => self.pair(x),
            Expression::Convert(x) => match self.ty(x) {
                Type::F32 => self.out.float_to_pair(x),
                Type::U32 => [x, word(0)],
                _ => {
                    let low = self.out.bitcast(x, Type::U32);
                    [low, self.out.shift_word(low, word(31), true)]
                }
            },
            _ => unreachable!("the builder gives {expression:?} no 64-bit result"),
        }
    }
}
