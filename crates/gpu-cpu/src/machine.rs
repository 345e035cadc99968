//! Runs one workgroup, with all its lanes in lockstep.

use std::cell::Cell;
use std::{array, mem};

use fearless_simd::prelude::*;
use gpu_core::Result;

use crate::POISON;
use crate::access::Region;
use crate::allocation::no_room;
use crate::compile::{Input, Program};
use crate::mask::{BLOCK, MAX_BLOCKS, Mask};
use crate::races::Races;
use crate::registers::{Line, Registers, Slot};
use crate::streams::{Backlog, Stream};
use crate::vectors::{Vector, pack, with_simd};

/// What a kernel did wrong. It is boxed so that an [`Outcome`] fits a register.
pub struct Fault(#[allow(clippy::box_collection)] Box<String>);

impl Fault {
    #[cold]
    pub fn new(what: std::fmt::Arguments<'_>) -> Self {
        Self(Box::new(what.to_string()))
    }
}

pub type Outcome = Result<(), Fault>;

/// An instruction, bound to its slots. It runs only while some lane is active.
pub type Operation = Box<dyn Fn(&mut Machine<'_>) -> Outcome + Send + Sync>;

/// An operation that cannot fail.
pub fn infallible(run: impl Fn(&mut Machine<'_>) + Send + Sync + 'static) -> Operation {
    Box::new(move |machine| {
        run(machine);
        Ok(())
    })
}

pub enum Step {
    Run(Operation),
    /// One of the program's chains.
    Chain {
        number: usize,
        is_uniform: bool,
    },
    If {
        condition: Slot,
        then: Box<[Step]>,
        otherwise: Box<[Step]>,
    },
    Loop(Box<[Step]>),
    Break,
    Return,
}

/// The storage that a thread keeps from one launch to the next.
#[derive(Default)]
pub struct Scratch {
    lines: Vec<Line>,
    races: Races,
    streams: Vec<Cell<Stream>>,
}

pub struct Machine<'a> {
    pub registers: Registers<'a>,
    pub active: Mask,
    /// Of the whole workgroup.
    pub blocks: usize,
    pub buffers: &'a [Region],
    /// One for each buffer.
    pub streams: &'a [Cell<Stream>],
    pub backlog: Backlog,
    pub group: u32,
    /// The workgroup and private arrays.
    pub arrays: Region,
    pub races: &'a mut Races,
    program: &'a Program,
    /// The lanes that have left the innermost loop.
    broken: Mask,
}

impl<'a> Machine<'a> {
    pub fn new(
        program: &'a Program,
        scratch: &'a mut Scratch,
        buffers: &'a [Region],
        arguments: &[u64],
    ) -> Result<Self> {
        let Scratch { lines, races, streams } = scratch;
        streams.resize(buffers.len(), Cell::default());
        let needed = program.register_lines + program.array_bytes.div_ceil(size_of::<Line>());
        if lines.len() < needed {
            lines.try_reserve_exact(needed - lines.len()).map_err(|_| no_room(needed * size_of::<Line>()))?;
            lines.resize(needed, Line([0; 8]));
        }
        if program.strict {
            races.prepare(program.workgroup_bytes, program.subgroup_size);
        }
        let (registers, arrays) = lines.split_at_mut(program.register_lines);
        // SAFETY: both are borrowed for as long as the machine lives, and it runs only this program's steps, on
        // masks within `program.everyone`.
        let (registers, arrays) =
            unsafe { (Registers::new(registers), Region::new(arrays.as_mut_ptr().cast(), program.array_bytes)) };
        let (active, broken, blocks) = (Mask::EMPTY, Mask::EMPTY, program.everyone.end() / BLOCK);
        let backlog = Backlog::default();
        let machine =
            Self { registers, active, blocks, buffers, streams, backlog, group: 0, arrays, races, program, broken };
        machine.set_inputs(arguments);
        Ok(machine)
    }

    fn set_inputs(&self, arguments: &[u64]) {
        let Self { registers, program, .. } = *self;
        for &(input, slot) in &program.inputs {
            let (ty, bits) = match input {
                Input::Constant(ty, bits) => (ty, bits),
                Input::Argument(ty, position) => (ty, arguments[position as usize]),
            };
            if ty.bytes() == 8 { registers.set_uniform(slot, bits) } else { registers.set_uniform(slot, bits as u32) }
        }
        for (block, _) in program.everyone.blocks() {
            registers.set_block(program.local_id, block, array::from_fn(|lane| (block * BLOCK + lane) as u32));
        }
    }

    pub fn run_workgroup(&mut self, group: u32) -> Result<()> {
        let program = self.program;
        if program.strict {
            self.arrays.fill(POISON);
            self.races.workgroup_barrier();
        }
        self.registers.set_uniform(program.group_id, group);
        self.backlog.begin_workgroup();
        (self.group, self.active) = (group, program.everyone);
        with_simd!(program.level, simd => run(simd, self, &program.body))
            .map_err(|Fault(what)| program.failure(format!("in workgroup {group}, {what}")))
    }

    /// Whether a condition holds, if it is quick to tell that the active lanes agree on it.
    #[inline(always)]
    fn verdict<S: Simd>(&self, simd: S, condition: Slot) -> Option<bool> {
        if condition.is_uniform() {
            return Some(self.registers.lane::<u32>(condition, 0) != 0);
        }
        let (conditions, mut all, mut any) =
            (self.registers.strip(condition, 0), !Vector::splat(simd, 0), Vector::splat(simd, 0));
        for block in 0..self.active.end() / BLOCK {
            (all, any) = (all & conditions.get(simd, block), any | conditions.get(simd, block));
        }
        (pack(all) == u16::MAX || pack(any) == 0).then_some(pack(any) != 0)
    }

    /// The active lanes where a condition holds, and those where it does not.
    #[inline(always)]
    pub fn split<S: Simd>(&self, simd: S, condition: Slot) -> (Mask, Mask) {
        let mut bits = [0; MAX_BLOCKS];
        for (block, bits) in bits.iter_mut().enumerate().take(self.active.end() / BLOCK) {
            *bits = pack(self.registers.vector(simd, condition, block));
        }
        self.active.split(simd, &bits)
    }
}

/// Runs steps until they end or no lane is left.
#[inline(always)]
fn run<S: Simd>(simd: S, machine: &mut Machine<'_>, steps: &[Step]) -> Outcome {
    if steps.is_empty() || machine.active.is_empty() { Ok(()) } else { run_some(simd, machine, steps) }
}

#[inline(never)]
fn run_some<S: Simd>(simd: S, machine: &mut Machine<'_>, steps: &[Step]) -> Outcome {
    simd.vectorize(
        #[inline(always)]
        || {
            for step in steps {
                run_step(simd, machine, step)?;
                if machine.active.is_empty() {
                    break;
                }
            }
            Ok(())
        },
    )
}

#[inline(always)]
fn run_step<S: Simd>(simd: S, machine: &mut Machine<'_>, step: &Step) -> Outcome {
    // Without optimisation these are calls, which keeps their large frames out of the recursion.
    let verdict = |machine: &Machine<'_>, condition| {
        simd.vectorize(
            #[inline(always)]
            || machine.verdict(simd, condition),
        )
    };
    let split = |machine: &Machine<'_>, condition| {
        simd.vectorize(
            #[inline(always)]
            || machine.split(simd, condition),
        )
    };
    match step {
        Step::Run(operation) => operation(machine)?,
        &Step::Chain { number, is_uniform } => machine.program.chains.run(number, is_uniform, machine),
        Step::If { condition, then, otherwise } => match verdict(machine, *condition) {
            Some(holds) => run(simd, machine, if holds { then } else { otherwise })?,
            None => {
                let (holds, fails) = split(machine, *condition);
                machine.active = holds;
                run(simd, machine, then)?;
                let survivors = mem::replace(&mut machine.active, fails);
                run(simd, machine, otherwise)?;
                machine.active.add(&survivors);
            }
        },
        Step::Loop(body) => {
            let outer = mem::replace(&mut machine.broken, Mask::EMPTY);
            while !machine.active.is_empty() {
                run(simd, machine, body)?;
            }
            machine.active = mem::replace(&mut machine.broken, outer);
        }
        Step::Break => machine.broken.add(&mem::replace(&mut machine.active, Mask::EMPTY)),
        Step::Return => machine.active = Mask::EMPTY,
    }
    Ok(())
}
