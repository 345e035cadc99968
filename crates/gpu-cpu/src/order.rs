//! Puts off each computation until its result is needed. A GPU wants all its loads first and holds many values; here
//! each value that waits takes a register's worth of every lane, and pushes others out of the cache.

use std::collections::HashMap;

use gpu_ir::code::{Expression, Instruction, Kernel, Memory, Register};

use crate::analysis::{crosses_lanes, registers_read};

/// The most instructions that one is moved past. Its operands live that much longer.
const FURTHEST: usize = 1024;

/// What can be put off.
#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub kernel: &'a Kernel,
    /// Loads from constant buffers too, which an invocation then skips if it ends before it needs them.
    pub moves_loads: bool,
}

impl<'a> Order<'a> {
    /// A block's own instructions, in the order to run them in. What nothing needs may be left out.
    pub fn of(self, block: &'a [Instruction]) -> Vec<&'a Instruction> {
        let mut queue = Queue { block, sources: HashMap::new(), waits: vec![false; block.len()], order: Vec::new() };
        for (position, instruction) in block.iter().enumerate() {
            if let Some(overdue) = position.checked_sub(FURTHEST) {
                queue.demand(overdue);
            }
            queue.waits[position] = true;
            match self.results_if_movable(instruction) {
                Some(results) => queue.sources.extend(results.iter().map(|&result| (result, position))),
                None => queue.demand(position),
            }
        }
        queue.order
    }

    fn results_if_movable(self, instruction: &Instruction) -> Option<&[Register]> {
        match instruction {
            Instruction::Let(_, Expression::Get(_)) => None,
            Instruction::Let(result, expression) => {
                (!crosses_lanes(expression)).then_some(std::slice::from_ref(result))
            }
            Instruction::Load { results, from, .. } => {
                let is_constant =
                    matches!(from.memory, Memory::Buffer(buffer) if !self.kernel.buffers[buffer as usize].written);
                (self.moves_loads && is_constant).then_some(results)
            }
            _ => None,
        }
    }
}

struct Queue<'a> {
    block: &'a [Instruction],
    /// The position of the instruction that gives a register, if that can be put off.
    sources: HashMap<Register, usize>,
    waits: Vec<bool>,
    order: Vec<&'a Instruction>,
}

impl Queue<'_> {
    /// Runs an instruction if it is waiting, after those that it needs.
    fn demand(&mut self, position: usize) {
        let mut stack = vec![(position, false)];
        while let Some((position, is_ready)) = stack.pop() {
            if is_ready {
                self.order.push(&self.block[position]);
            } else if std::mem::take(&mut self.waits[position]) {
                stack.push((position, true));
                let mut reads = Vec::new();
                read_within(&self.block[position], &mut reads);
                stack.extend(reads.iter().rev().filter_map(|read| Some((*self.sources.get(read)?, false))));
            }
        }
    }
}

/// Lists what an instruction reads, with all that is nested in it.
fn read_within(instruction: &Instruction, reads: &mut Vec<Register>) {
    reads.extend(registers_read(instruction));
    match instruction {
        Instruction::If { then, otherwise, .. } => {
            then.iter().chain(otherwise).for_each(|inner| read_within(inner, reads))
        }
        Instruction::Loop(body) => body.iter().for_each(|inner| read_within(inner, reads)),
        _ => {}
    }
}
