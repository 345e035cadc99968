//! Branches, loops and calls.
//!
//! The IR can leave only its innermost loop. So what is left from within a branch on the device (an iteration, a
//! `switch`, a long chain of `else if`s, a function, an unrolled loop) becomes a loop that runs once, and a jump across several sets a flag that
//! each of them passes on.

use std::cell::RefCell;

use gpu_ir::internal::{exit, leave_loop};
use gpu_ir::{Var, branch, group_count, group_id, repeat, when};
use naga::{Block, Expression, Function, Handle, Statement, SwitchCase, SwitchValue};

use super::access::Root;
use super::number::Number;
use super::plan::{Choice, Exit, Site};
use super::registers::Knowledge;
use super::{Frame, Item, Lowering, Result};
use crate::limits::CONTROL_NESTING;
use crate::source::{is_passed, passed_pointer};
use crate::statements::{for_each_statement, inner_blocks};

/// The most iterations that are unrolled, and the most where that keeps an array in registers.
const SHORT_LOOP: usize = 128;
const LONGEST_LOOP: usize = 256;
/// The most instructions that a loop is unrolled to: room for an 8 by 8 tile of a product, 32 deep.
const UNROLLED_SIZE: usize = 8192;
/// The most work spent on trying.
const UNROLLING_STEPS: usize = 200_000;

/// The most `else if`s that nest as they are written.
const SHORT_CHAIN: usize = 8;

/// The most jumps out of one scope that a driver may turn into nested branches. Mesa's software driver does so with
/// `return`s, and with the `break`s of a loop that plainly runs once, and then skips what lies more than 80 deep.
const FEW_JUMPS: usize = 24;

/// How some code ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// It leaves the scope at this level, and the jump is not built yet: none is needed if no branch lies between.
    Leave(usize),
    /// Every path has jumped away.
    Gone,
}

pub struct Scope {
    exit: Exit,
    site: Site,
    /// Present if the scope is a loop of the IR, and set by a jump out of it from within another.
    leaving: Option<Var<bool>>,
    /// The outer scopes that jumps from within this one are bound for.
    passing: Vec<usize>,
    /// How many jumps leave it, not counting those from within the loops of the IR that it holds.
    jumps: usize,
    /// What holds at the jumps to its end.
    arrivals: Option<Knowledge>,
}

/// The parts of a `loop` statement.
#[derive(Clone, Copy)]
pub struct Loop<'a> {
    pub site: Site,
    pub body: &'a Block,
    pub continuing: &'a Block,
    pub break_if: Option<Handle<Expression>>,
}

/// The parts of an `if` statement.
#[derive(Clone, Copy)]
pub struct Link<'a> {
    pub condition: Handle<Expression>,
    pub accept: &'a Block,
    pub reject: &'a Block,
}

impl Link<'_> {
    /// The `if` that the `else` ends in.
    fn next(&self) -> Option<Self> {
        let Statement::If { condition, accept, reject } = self.reject.last()? else { return None };
        Some(Self { condition: *condition, accept, reject })
    }
}

impl<'a> Lowering<'a> {
    /// A jump out of the innermost scope of one of these kinds.
    pub(super) fn leave(&self, kinds: &[Exit]) -> Flow {
        Flow::Leave(self.scopes.iter().rposition(|scope| kinds.contains(&scope.exit)).unwrap_or(0))
    }

    /// Lowers a block of the IR, and builds the jump that it ends in. Gives what holds if it runs to its end.
    fn on_device(&mut self, body: impl FnOnce(&mut Self) -> Result<Flow>) -> Result<Option<Knowledge>> {
        if self.control_depth == CONTROL_NESTING {
            return self.mistake(format!(
                "with calls inlined, branches and loops are nested more than {CONTROL_NESTING} deep"
            ));
        }
        self.spend(1 + self.registers.count() / 1024)?;
        self.control_depth += 1;
        let flow = body(self)?;
        self.control_depth -= 1;
        if let Flow::Leave(level) = flow {
            self.jump(level);
        }
        Ok((flow == Flow::Next).then(|| self.registers.knowledge()))
    }

    fn jump(&mut self, level: usize) {
        let target = &mut self.scopes[level];
        target.arrivals = Knowledge::join(target.arrivals.take(), Some(self.registers.knowledge()));
        match (target.exit, target.leaving) {
            (Exit::Kernel, None) => {
                target.jumps += 1;
                if target.jumps > FEW_JUMPS {
                    self.plan.choose(Choice::Enclose(Exit::Kernel, target.site));
                }
                exit();
            }
            (exit, None) => self.plan.choose(Choice::Enclose(exit, target.site)),
            (_, Some(leaving)) => {
                if self.scopes[level + 1..].iter().any(|inner| inner.leaving.is_some()) {
                    leaving.set(true);
                }
                self.break_toward(level);
            }
        }
    }

    fn break_toward(&mut self, level: usize) {
        if let Some(inner) = self.scopes[level + 1..].iter_mut().rfind(|inner| inner.leaving.is_some())
            && !inner.passing.contains(&level)
        {
            inner.passing.push(level);
        }
        self.scopes.iter_mut().rfind(|scope| scope.leaving.is_some()).into_iter().for_each(|scope| scope.jumps += 1);
        leave_loop();
    }

    /// Goes on where paths meet.
    fn resume(&mut self, knowledge: Option<Knowledge>) -> Flow {
        knowledge.map_or(Flow::Gone, |knowledge| {
            self.registers.assume(knowledge);
            Flow::Next
        })
    }

    /// Lowers code that a jump can leave.
    fn scope(&mut self, exit: Exit, site: Site, body: impl FnOnce(&mut Self) -> Result<Flow>) -> Result<Flow> {
        let level = self.scopes.len();
        if self.plan.has(Choice::Enclose(exit, site)) {
            return self.device_loop(exit, site, |this| {
                let end = body(this).map(|end| if end == Flow::Next { Flow::Leave(level) } else { end })?;
                if this.scopes[level].jumps <= FEW_JUMPS || end == Flow::Gone {
                    return Ok(end);
                }
                let always = group_id().lt(group_count());
                this.branch(always.into(), |_| Ok(end), |_| Ok(Flow::Next))
            });
        }
        self.scopes.push(Scope { exit, site, leaving: None, passing: Vec::new(), jumps: 0, arrivals: None });
        let flow = body(self)?;
        let flow = if flow == Flow::Leave(level) { Flow::Next } else { flow };
        let Some(arrivals) = self.scopes.remove(level).arrivals else { return Ok(flow) };
        let at_end = (flow == Flow::Next).then(|| self.registers.knowledge());
        Ok(self.resume(Knowledge::join(Some(arrivals), at_end)))
    }

    fn device_loop(&mut self, exit: Exit, site: Site, body: impl FnOnce(&mut Self) -> Result<Flow>) -> Result<Flow> {
        let level = self.scopes.len();
        self.scopes.push(Scope {
            exit,
            site,
            leaving: Some(Var::new(false)),
            passing: Vec::new(),
            jumps: 0,
            arrivals: None,
        });
        let mut outcome = Ok(None);
        repeat(|| outcome = self.on_device(body));
        outcome?;
        let Scope { passing, arrivals, .. } = self.scopes.remove(level);
        for outer in passing {
            if let Some(leaving) = self.scopes[outer].leaving {
                when(leaving.get(), || self.break_toward(outer));
            }
        }
        Ok(self.resume(arrivals))
    }

    pub(super) fn branch(
        &mut self,
        condition: Number,
        then: impl FnOnce(&mut Self) -> Result<Flow>,
        otherwise: impl FnOnce(&mut Self) -> Result<Flow>,
    ) -> Result<Flow> {
        if let Some(holds) = condition.known() {
            self.tally.settled_conditions += 1;
            return if holds == 0 { otherwise(self) } else { then(self) };
        }
        self.tally.size += 1;
        let before = self.registers.knowledge();
        let shared = RefCell::new((&mut *self, Ok(None)));
        branch(
            condition.condition(),
            || {
                let (this, after) = &mut *shared.borrow_mut();
                *after = this.on_device(then);
            },
            || {
                let (this, after) = &mut *shared.borrow_mut();
                if let Ok(first) = after {
                    let first = first.take();
                    this.registers.assume(before);
                    *after = this.on_device(otherwise).map(|second| Knowledge::join(first, second));
                }
            },
        );
        let after = shared.into_inner().1?;
        Ok(self.resume(after))
    }

    /// An `if` with its `else if`s. In a long chain they follow one another, and each arm jumps to the end.
    pub(super) fn chain(&mut self, site: Site, first: Link<'a>) -> Result<Flow> {
        let links = || std::iter::successors(Some(first), Link::next);
        if links().nth(SHORT_CHAIN).is_none() {
            let condition = self.number(first.condition)?;
            return self.branch(condition, |this| this.block(first.accept), |this| this.block(first.reject));
        }
        self.scope(Exit::Chain, site, |this| {
            let mut flow = Flow::Next;
            for link in links() {
                let condition = this.number(link.condition)?;
                let arm = |this: &mut Self| {
                    this.block(link.accept).map(|end| if end == Flow::Next { this.leave(&[Exit::Chain]) } else { end })
                };
                flow = this.branch(condition, arm, |_| Ok(Flow::Next))?;
                if flow == Flow::Next {
                    flow = this.statements(link.reject, 0..link.reject.len() - usize::from(link.next().is_some()))?;
                }
                if flow != Flow::Next {
                    break;
                }
            }
            Ok(flow)
        })
    }

    /// WGSL falls through only from one selector of an arm to the next.
    pub(super) fn switch(&mut self, site: Site, selector: Number, cases: &'a [SwitchCase]) -> Result<Flow> {
        self.spend(cases.len())?;
        let (mut arms, mut labels, mut default) = (Vec::new(), Vec::new(), Number::index(0));
        for case in cases {
            let arm = Number::index(arms.len() as u32);
            match case.value {
                SwitchValue::I32(value) => labels.push((value as u32, arm)),
                SwitchValue::U32(value) => labels.push((value, arm)),
                SwitchValue::Default => default = arm,
            }
            arms.extend((!case.fall_through).then_some(&case.body));
        }
        let matches = |label| selector.equals(Number::whole(selector.ty(), label));
        let chosen = labels.into_iter().fold(default, |other, (label, arm)| matches(label).select(arm, other));
        self.scope(Exit::Switch, site, |this| this.bisect(chosen, 0, &arms))
    }

    /// Runs the chosen one of the arms that are numbered from `first`. A chain of tests would nest deeper than Mesa's
    /// software driver follows.
    fn bisect(&mut self, chosen: Number, first: usize, arms: &[&'a Block]) -> Result<Flow> {
        if let [arm] = arms {
            return self.block(arm);
        }
        let (low, high) = arms.split_at(arms.len() / 2);
        let middle = first + low.len();
        let is_low = chosen.less(Number::index(middle as u32));
        self.branch(is_low, |this| this.bisect(chosen, first, low), |this| this.bisect(chosen, middle, high))
    }

    pub(super) fn repeat(&mut self, parts: Loop<'a>) -> Result<Flow> {
        if self.plan.has(Choice::Roll(parts.site)) {
            self.forget_assigned(parts)?;
            return self.device_loop(Exit::Loop, parts.site, |this| this.iteration(parts));
        }
        self.scope(Exit::Loop, parts.site, |this| this.unroll(parts))
    }

    fn unroll(&mut self, parts: Loop<'a>) -> Result<Flow> {
        let start = self.tally;
        for count in 1.. {
            let settled = self.tally.settled_conditions;
            let flow = self.iteration(parts)?;
            if flow != Flow::Next {
                return Ok(flow);
            }
            let now = self.tally;
            let longest = if now.register_indices > start.register_indices { LONGEST_LOOP } else { SHORT_LOOP };
            let is_large = now.size - start.size > UNROLLED_SIZE || now.steps - start.steps > UNROLLING_STEPS;
            if !self.plan.is_final && (count > longest || is_large || now.settled_conditions == settled) {
                break;
            }
        }
        self.plan.choose(Choice::Roll(parts.site));
        // The rest of this pass should see what the next one will.
        self.tally.size = start.size;
        self.repeat(parts)
    }

    fn iteration(&mut self, parts: Loop<'a>) -> Result<Flow> {
        // `continuing` may use the values from before the first `continue`, so those stay outside its scope.
        let (body, end) = (parts.body, parts.body.len());
        let first_skip = body.iter().position(continues).unwrap_or(end);
        let mut flow = self.statements(body, 0..first_skip)?;
        if flow == Flow::Next && first_skip < end {
            flow = self.scope(Exit::Iteration, parts.site, |this| this.statements(body, first_skip..end))?;
        }
        if flow == Flow::Next {
            flow = self.block(parts.continuing)?;
        }
        let (Flow::Next, Some(condition)) = (flow, parts.break_if) else { return Ok(flow) };
        let condition = self.number(condition)?;
        self.branch(condition, |this| Ok(this.leave(&[Exit::Loop])), |_| Ok(Flow::Next))
    }

    /// Drops what is known of each variable that a loop may change.
    fn forget_assigned(&mut self, parts: Loop<'a>) -> Result<()> {
        let (mut pointers, mut has_calls, mut count) = (Vec::new(), false, 0);
        for block in [parts.body, parts.continuing] {
            for_each_statement(block, &mut |statement, _| {
                count += 1;
                match statement {
                    Statement::Store { pointer, .. } => pointers.push(*pointer),
                    Statement::Call { arguments, .. } => {
                        has_calls = true;
                        pointers.extend(arguments);
                    }
                    _ => {}
                }
            });
        }
        let mut variables = if has_calls { self.globals.clone() } else { Vec::new() };
        for mut pointer in pointers {
            let expressions = &self.frame.function.expressions;
            while let Expression::Access { base, .. } | Expression::AccessIndex { base, .. } = expressions[pointer] {
                pointer = base;
            }
            if let Some(Item::Pointer(variable)) = self.named(&expressions[pointer]) {
                variables.push(variable);
            }
        }
        for variable in &variables {
            if let Root::Registers(_, cells) = &variable.root {
                self.registers.forget(cells.clone());
            }
        }
        self.spend(count / 8 + variables.len())
    }

    /// Points the variables that stand for a function's parameters at what a call passes.
    pub(super) fn pass_pointers(&mut self, callee: &Function, arguments: &[Handle<Expression>]) -> Result<()> {
        let (caller, variables) = (self.frame.function, &self.program.module.global_variables);
        for (parameter, &argument) in callee.arguments.iter().zip(arguments) {
            if parameter.name.as_deref().is_some_and(is_passed)
                && let Some(stand_in) = variables.fetch_if(|variable| variable.name == parameter.name)
                && let Some(pointer) = passed_pointer(caller, argument)
            {
                self.spend((variables.len() + caller.named_expressions.len()) / 16)?;
                self.globals[stand_in.index()] = self.pointer(pointer)?;
            }
        }
        Ok(())
    }

    /// Inlines a call, and gives its result.
    pub(super) fn call(&mut self, handle: Handle<Function>, arguments: Vec<Item>) -> Result<(Flow, Option<Item>)> {
        let function = &self.program.module.functions[handle];
        self.spend(function.expressions.len() / 8)?;
        let caller = std::mem::replace(&mut self.frame, Frame::new(function, &self.program.info[handle], arguments));
        let registers = self.registers.count();
        if let Some(result) = &function.result {
            self.frame.result = Some(self.declare(Site::of(result), self.layout(result.ty)?, None)?);
        }
        let flow = self.function_body(Exit::Function)?;
        let result = self.frame.result.take().map(|result| self.load(&result)).transpose()?;
        self.registers.truncate(registers);
        self.frame = caller;
        Ok((flow, result.map(Item::Numbers)))
    }

    pub(super) fn function_body(&mut self, exit: Exit) -> Result<Flow> {
        let function = self.frame.function;
        for (handle, local) in function.local_variables.iter() {
            self.span = function.local_variables.get_span(handle);
            let initial = local.init.map(|init| self.numbers(init)).transpose()?;
            let variable = self.declare(Site::of(local), self.layout(local.ty)?, initial)?;
            self.frame.locals.push(variable);
        }
        self.scope(exit, Site::of(function), |this| this.block(&function.body))
    }
}

/// Whether a statement holds a `continue` of the loop around it.
fn continues(statement: &Statement) -> bool {
    match statement {
        Statement::Continue => true,
        Statement::Loop { .. } => false,
        _ => inner_blocks(statement).into_iter().flatten().any(continues),
    }
}
