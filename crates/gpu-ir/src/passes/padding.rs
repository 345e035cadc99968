//! Filling up a workgroup's last subgroup.
//!
//! Vulkan says which lanes are in use only for full subgroups, and `LocalId` is made from that. The added lanes must
//! reach every barrier, so they branch as their subgroup's first lane does. They touch no memory, and are inactive in
//! subgroup operations.

use crate::code::{Binary, Compare, Expression, Instruction, Kernel, Operand, Register, Type};

use super::{Writer, word};

pub fn pad(kernel: &Kernel, lanes: u32) -> Kernel {
    let mut out = Writer::new(kernel);
    out.kernel.workgroup_size = kernel.workgroup_size.next_multiple_of(lanes);
    let id = out.define(Type::U32, Expression::LocalId);
    let is_real = out.compare(Compare::Lt, id, word(kernel.workgroup_size));
    let mut padder = Padder { out, is_real };
    kernel.body.iter().for_each(|instruction| padder.instruction(instruction));
    padder.out.finish()
}

struct Padder {
    out: Writer,
    is_real: Operand,
}

impl Padder {
    fn block(&mut self, instructions: &[Instruction]) -> Vec<Instruction> {
        self.out.open();
        instructions.iter().for_each(|instruction| self.instruction(instruction));
        self.out.close()
    }

    fn instruction(&mut self, instruction: &Instruction) {
        use Expression::{Ballot, Shuffle, SubgroupReduce, SubgroupScan};
        let mut copy = instruction.clone();
        let results: Vec<&mut Register> = match &mut copy {
            Instruction::Let(result, Shuffle(..) | Ballot { .. } | SubgroupReduce(..) | SubgroupScan(_))
            | Instruction::Atomic { result, .. } => vec![result],
            Instruction::Load { results, .. } => results.iter_mut().collect(),
            Instruction::Store { .. } => Vec::new(),
            Instruction::If { condition, then, otherwise } => {
                *condition = self.as_in_first_lane(*condition);
                (*then, *otherwise) = (self.block(then), self.block(otherwise));
                return self.out.push(copy);
            }
            Instruction::Loop(body) => {
                *body = self.block(body);
                return self.out.push(copy);
            }
            _ => return self.out.push(copy),
        };
        // The results leave the branch through variables.
        let (mut kept, mut skipped, mut after) = (Vec::new(), Vec::new(), Vec::new());
        for result in results {
            let ty = self.out.kernel.type_of(Operand::Register(*result));
            let (inner, variable) = (self.out.register(ty), self.out.variable(ty));
            kept.push(Instruction::Set(variable, Operand::Register(inner)));
            skipped.push(Instruction::Set(variable, Operand::Constant(ty, 0)));
            after.push(Instruction::Let(std::mem::replace(result, inner), Expression::Get(variable)));
        }
        kept.insert(0, copy);
        self.out.push(Instruction::If { condition: self.is_real, then: kept, otherwise: skipped });
        after.into_iter().for_each(|instruction| self.out.push(instruction));
    }

    /// A real lane's own condition, and the first lane's for an added one.
    fn as_in_first_lane(&mut self, condition: Operand) -> Operand {
        let lanes = self.out.define(Type::U32, Expression::Ballot { condition, word: 0 });
        let first = self.out.binary(Binary::And, lanes, word(1));
        let first = self.out.compare(Compare::Ne, first, word(0));
        self.out.select(self.is_real, condition, first)
    }
}
