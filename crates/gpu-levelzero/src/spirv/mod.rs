//! Translates the IR to SPIR-V 1.3 in the Kernel execution model.

mod expression;
mod matrix;
mod memory;
mod module;
mod subgroup;

use gpu_core::{Error, ErrorKind, Result};
use gpu_ir::code::{Array, Instruction, Kernel, Operand, Register, Type};
use rspirv::dr;
use rspirv::spirv::{Capability, Decoration, ExecutionMode, FunctionParameterAttribute, Op, StorageClass, Word};

use self::module::{Module, Scalar};

/// A kernel's SPIR-V module. Its parameters are the buffers, then the scalars as integers of their width.
///
/// # Errors
/// If the kernel was built for a target that no Level Zero device has.
pub fn emit(kernel: &Kernel) -> Result<Vec<u32>> {
    let mut emitter = Emitter::new(kernel);
    if emitter.block(&kernel.body)? == Flow::Continues {
        emitter.module.effect(Op::Return, []);
    }
    let mut modes = vec![(ExecutionMode::LocalSize, vec![kernel.workgroup_size, 1, 1])];
    // Without this, a multiplication and an addition may become one `fma`.
    modes.push((ExecutionMode::ContractionOff, vec![]));
    if let Some(size) = kernel.subgroup_size {
        emitter.module.require(Capability::SubgroupDispatch);
        modes.push((ExecutionMode::SubgroupSize, vec![size]));
    }
    Ok(emitter.module.finish(&entry_point(kernel), modes))
}

pub(crate) fn entry_point(kernel: &Kernel) -> String {
    format!("kernel_{}", kernel.name)
}

fn unsupported(what: impl std::fmt::Debug, ty: Type) -> Error {
    Error::new(ErrorKind::Compile, format!("Level Zero has no instruction for {what:?} of {ty:?}"))
}

/// Whether execution can reach the end of a block.
#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Continues,
    Ends,
}

struct Loop {
    exit: Word,
    after: Flow,
}

struct Emitter<'a> {
    kernel: &'a Kernel,
    module: Module,
    buffers: Vec<Word>,
    arguments: Vec<Word>,
    workgroup_arrays: Vec<Word>,
    private_arrays: Vec<Word>,
    variables: Vec<Word>,
    registers: Vec<Word>,
    /// The loops around the current instruction, innermost last.
    loops: Vec<Loop>,
}

impl<'a> Emitter<'a> {
    /// Declares the parameters and variables, and starts the first block.
    fn new(kernel: &'a Kernel) -> Self {
        let mut module = Module::new();
        let byte = module.scalar(Scalar::Int(8));
        let buffer = module.pointer(StorageClass::CrossWorkgroup, byte);
        let buffers: Vec<_> = kernel.buffers.iter().map(|_| module.parameter(buffer)).collect();
        // Not the written ones: for those, `NoAlias` would let the compiler move an access across a barrier.
        for (&id, _) in buffers.iter().zip(&kernel.buffers).filter(|(_, buffer)| !buffer.written) {
            for attribute in [FunctionParameterAttribute::NoAlias, FunctionParameterAttribute::NoWrite] {
                module.decorate(id, Decoration::FuncParamAttr, attribute.into());
            }
        }
        // A parameter may not be an f64.
        let mut argument = |ty: &Type| {
            let bits = module.scalar(ty.unsigned());
            module.parameter(bits)
        };
        let arguments = kernel.arguments.iter().map(&mut argument).collect();

        let entry = module.id();
        module.label(entry);
        let mut arrays = |class, arrays: &[Array]| arrays.iter().map(|&array| module.array(class, array)).collect();
        let workgroup_arrays = arrays(StorageClass::Workgroup, &kernel.workgroup_arrays);
        let private_arrays = arrays(StorageClass::Function, &kernel.private_arrays);
        let mut variable = |&ty: &Type| {
            let ty = module.scalar(ty);
            module.variable(StorageClass::Function, ty)
        };
        let variables = kernel.variables.iter().map(&mut variable).collect();
        let registers = vec![0; kernel.registers.len()];
        Self {
            kernel,
            module,
            buffers,
            arguments,
            workgroup_arrays,
            private_arrays,
            variables,
            registers,
            loops: vec![],
        }
    }

    fn operand(&mut self, operand: Operand) -> Word {
        match operand {
            Operand::Register(register) => self.registers[register.0 as usize],
            Operand::Constant(ty, bits) => self.module.constant(ty, bits),
        }
    }

    fn define(&mut self, register: Register, value: Word) {
        self.registers[register.0 as usize] = value;
    }

    /// Leaves out what cannot be reached.
    fn block(&mut self, instructions: &[Instruction]) -> Result<Flow> {
        for instruction in instructions {
            if self.instruction(instruction)? == Flow::Ends {
                return Ok(Flow::Ends);
            }
        }
        Ok(Flow::Continues)
    }

    fn instruction(&mut self, instruction: &Instruction) -> Result<Flow> {
        match instruction {
            Instruction::Let(register, expression) => {
                let value = self.expression(self.kernel.registers[register.0 as usize], expression)?;
                self.define(*register, value);
            }
            Instruction::Set(variable, value) => {
                let operands = [self.variables[variable.0 as usize], self.operand(*value)];
                self.module.effect(Op::Store, operands.map(dr::Operand::IdRef));
            }
            Instruction::Load { results, from, .. } => self.load(results, from),
            Instruction::Store { values, to, .. } => self.store(values, to),
            Instruction::Atomic { result, op, at, value } => {
                let before = self.atomic(*op, at, *value)?;
                self.define(*result, before);
            }
            Instruction::Barrier(barrier) => self.barrier(*barrier),
            Instruction::Matrix(step) => self.matrix_step(step)?,
            Instruction::If { condition, then, otherwise } => return self.branch(*condition, then, otherwise),
            Instruction::Loop(body) => return self.repeat(body),
            Instruction::Break => return self.leave_loop(),
            Instruction::Return => {
                self.module.effect(Op::Return, []);
                return Ok(Flow::Ends);
            }
        }
        Ok(Flow::Continues)
    }

    fn branch(&mut self, condition: Operand, then: &[Instruction], otherwise: &[Instruction]) -> Result<Flow> {
        let [then_label, otherwise_label, merge] = [(); 3].map(|()| self.module.id());
        let operands = [self.operand(condition), then_label, otherwise_label];
        self.module.effect(Op::BranchConditional, operands.map(dr::Operand::IdRef));
        let arms =
            [self.labelled_block(then_label, then, merge)?, self.labelled_block(otherwise_label, otherwise, merge)?];
        if !arms.contains(&Flow::Continues) {
            return Ok(Flow::Ends);
        }
        self.module.label(merge);
        Ok(Flow::Continues)
    }

    fn repeat(&mut self, body: &[Instruction]) -> Result<Flow> {
        let (start, exit) = (self.module.id(), self.module.id());
        self.module.jump(start);
        self.loops.push(Loop { exit, after: Flow::Ends });
        self.labelled_block(start, body, start)?;
        let after = self.loops.pop().map_or(Flow::Ends, |ended| ended.after);
        if after == Flow::Continues {
            self.module.label(exit);
        }
        Ok(after)
    }

    fn leave_loop(&mut self) -> Result<Flow> {
        let innermost = self.loops.last_mut().ok_or_else(|| Error::new(ErrorKind::Compile, "break outside a loop"))?;
        innermost.after = Flow::Continues;
        self.module.jump(innermost.exit);
        Ok(Flow::Ends)
    }

    fn labelled_block(&mut self, label: Word, instructions: &[Instruction], next: Word) -> Result<Flow> {
        self.module.label(label);
        let flow = self.block(instructions)?;
        if flow == Flow::Continues {
            self.module.jump(next);
        }
        Ok(flow)
    }
}
