//! Statements.

use std::ops::Range;

use gpu_ir::{barrier, storage_barrier, subgroup};
use naga::{AtomicFunction, Barrier, Block, Expression, Handle, Statement};

use super::access::Root;
use super::flow::{Flow, Link, Loop};
use super::number::Number;
use super::plan::{Exit, Site};
use super::{Item, Lowering, Numbers, Result, builtins};
use crate::limits::BLOCK_NESTING;
use crate::source::SUBGROUP_SIZE;

impl<'a> Lowering<'a> {
    pub(super) fn block(&mut self, block: &'a Block) -> Result<Flow> {
        self.statements(block, 0..block.len())
    }

    pub(super) fn statements(&mut self, block: &'a Block, range: Range<usize>) -> Result<Flow> {
        if self.block_depth == BLOCK_NESTING {
            return self.mistake(format!("blocks and calls are nested more than {BLOCK_NESTING} deep"));
        }
        self.block_depth += 1;
        let mut flow = Flow::Next;
        for (statement, &span) in block.span_iter().take(range.end).skip(range.start) {
            if span.is_defined() {
                self.span = span;
            }
            self.spend(1)?;
            flow = self.statement(statement)?;
            if flow != Flow::Next {
                break;
            }
        }
        self.block_depth -= 1;
        Ok(flow)
    }

    fn statement(&mut self, statement: &'a Statement) -> Result<Flow> {
        let site = Site::of(statement);
        match *statement {
            Statement::Block(ref block) => self.block(block),
            Statement::If { condition, ref accept, ref reject } => self.chain(site, Link { condition, accept, reject }),
            Statement::Switch { selector, ref cases } => {
                let selector = self.number(selector)?;
                self.switch(site, selector, cases)
            }
            Statement::Loop { ref body, ref continuing, break_if } => {
                self.repeat(Loop { site, body, continuing, break_if })
            }
            Statement::Break => Ok(self.leave(&[Exit::Loop, Exit::Switch])),
            Statement::Continue => Ok(self.leave(&[Exit::Iteration])),
            Statement::Return { value } => {
                if let Some((value, result)) = value.zip(self.frame.result.clone()) {
                    let value = self.numbers(value)?;
                    self.store(&result, &value)?;
                }
                Ok(self.leave(&[Exit::Function, Exit::Kernel]))
            }
            Statement::Call { function, ref arguments, result: Some(result) }
                if let Some(built_in) = builtins::stood_for(&self.program.module.functions[function]) =>
            {
                let numbers = self.built_in(built_in, arguments)?;
                self.define(result, numbers.into());
                Ok(Flow::Next)
            }
            Statement::Call { function, ref arguments, .. }
                if self.program.module.functions[function].name.as_deref() == Some(SUBGROUP_SIZE) =>
            {
                self.fix_subgroup_size(arguments[0]).map(|()| Flow::Next)
            }
            Statement::Call { function, ref arguments, result } => {
                self.pass_pointers(&self.program.module.functions[function], arguments)?;
                let arguments = arguments.iter().map(|&argument| self.item(argument).map(Item::rounded));
                let arguments = arguments.collect::<Result<_>>()?;
                let (flow, returned) = self.call(function, arguments)?;
                if let Some(result) = result {
                    self.frame.items[result.index()] = returned;
                }
                Ok(flow)
            }
            _ => self.effect(statement).map(|()| Flow::Next),
        }
    }

    /// A statement that does not jump.
    fn effect(&mut self, statement: &Statement) -> Result<()> {
        match *statement {
            Statement::Emit(ref range) => {
                for handle in range.clone() {
                    let item = self.evaluate(handle)?;
                    let is_named = self.frame.function.named_expressions.contains_key(&handle);
                    self.frame.items[handle.index()] = Some(if is_named { item.rounded() } else { item });
                }
            }
            Statement::Store { pointer, value } => {
                let (pointer, value) = (self.pointer(pointer)?, self.numbers(value)?);
                self.store(&pointer, &value)?;
            }
            Statement::ControlBarrier(kind) | Statement::MemoryBarrier(kind) => match kind {
                _ if kind.contains(Barrier::STORAGE) => storage_barrier(),
                Barrier::SUB_GROUP => subgroup::barrier(),
                _ => barrier(),
            },
            Statement::WorkGroupUniformLoad { pointer, result } => {
                let pointer = self.pointer(pointer)?;
                barrier();
                let loaded = self.load(&pointer)?;
                barrier();
                self.define(result, loaded);
            }
            Statement::Atomic { pointer, fun, value, result } => {
                let before = self.atomic(pointer, fun, value)?;
                result.into_iter().for_each(|result| self.define(result, before.clone()));
            }
            _ => {
                let (result, numbers) = self.subgroup_operation(statement)?;
                self.define(result, numbers);
            }
        }
        Ok(())
    }

    fn define(&mut self, result: Handle<Expression>, numbers: Numbers) {
        self.frame.items[result.index()] = Some(Item::Numbers(numbers));
    }

    fn atomic(
        &mut self,
        pointer: Handle<Expression>,
        function: AtomicFunction,
        value: Handle<Expression>,
    ) -> Result<Numbers> {
        let (pointer, value) = (self.pointer(pointer)?, self.number(value)?.get());
        let Root::Memory(memory) = &pointer.root else {
            return self.mistake("an atomic must be in storage or workgroup memory");
        };
        self.tally.size += 1;
        if let AtomicFunction::Exchange { compare: Some(expected) } = function {
            let expected = self.number(expected)?;
            let old = memory.atomic(&pointer, |array, at| array.atomic_compare_exchange(at, expected.get(), value))[0];
            // Out of bounds it succeeds, so that a loop around it ends.
            return Ok([old, pointer.valid.select(old.equals(expected), Number::flag(true))].into());
        }
        let before = memory.atomic(&pointer, |array, at| match function {
            AtomicFunction::Add => array.atomic_add(at, value),
            AtomicFunction::Subtract => array.atomic_add(at, -value),
            AtomicFunction::And => array.atomic_and(at, value),
            AtomicFunction::InclusiveOr => array.atomic_or(at, value),
            AtomicFunction::ExclusiveOr => array.atomic_xor(at, value),
            AtomicFunction::Min => array.atomic_min(at, value),
            AtomicFunction::Max => array.atomic_max(at, value),
            AtomicFunction::Exchange { .. } => array.atomic_exchange(at, value),
        });
        Ok(before.into())
    }
}
