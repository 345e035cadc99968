//! Variables, pointers into them, and indexing.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use gpu_ir::internal::{Type, hoisted};

use super::memory::Memory;
use super::number::Number;
use super::plan::{Choice, Site};
use super::{Lowering, Numbers, Result};
use crate::layout::{Layout, Parts};

/// An index that is not constant picks among this many registers by selects. Past that, memory is faster.
const MOST_SELECTED: u32 = 16;
/// No device has more registers than this for one invocation.
const MOST_IN_REGISTERS: u32 = 256;

#[derive(Clone)]
pub enum Root {
    Registers(Site, Range<usize>),
    Memory(Rc<Memory>),
}

/// A part of a variable. Its offset and strides count bytes of memory, or registers.
#[derive(Clone)]
pub struct Pointer {
    pub root: Root,
    pub layout: Arc<Layout>,
    pub offset: u32,
    pub terms: Vec<Term>,
    /// Whether every index on the way was within bounds.
    pub valid: Number,
}

/// An index that is known only on the device.
#[derive(Clone, Copy)]
pub struct Term {
    pub index: Number,
    pub stride: u32,
    /// How many of the places it can pick.
    count: u32,
}

impl Pointer {
    fn new(root: Root, layout: Arc<Layout>) -> Rc<Self> {
        Rc::new(Self { root, layout, offset: 0, terms: Vec::new(), valid: Number::flag(true) })
    }

    pub fn to(memory: Rc<Memory>, layout: Arc<Layout>) -> Rc<Self> {
        Self::new(Root::Memory(memory), layout)
    }

    /// A pointer with offsets and conditions, but nothing behind them.
    pub fn dangling(site: Site, layout: Arc<Layout>) -> Rc<Self> {
        Self::new(Root::Registers(site, 0..0), layout)
    }

    pub fn runtime_length(&self) -> Number {
        if let Root::Memory(memory) = &self.root { memory.runtime_length } else { Number::index(0) }
    }

    /// A member, element, column or component.
    pub fn part(&self, index: Number) -> Self {
        let in_memory = matches!(self.root, Root::Memory(_));
        let mut part = self.clone();
        match &self.layout.parts {
            Parts::Scalar(_) => {}
            Parts::Struct(members) => {
                let member = &members[index.known().unwrap_or(0) as usize];
                part.layout = member.layout.clone();
                part.offset += if in_memory { member.offset } else { member.first };
            }
            &Parts::Sequence { ref item, count, stride } => {
                let stride = if in_memory { stride } else { item.scalars };
                let index = index.cast(index.ty().unsigned());
                let within = index.less(count.map_or_else(|| self.runtime_length(), Number::index).cast(index.ty()));
                (part.layout, part.valid) = (item.clone(), self.valid.and(within));
                match index.known().zip(count) {
                    Some((index, count)) => {
                        part.offset = part.offset.saturating_add(index.min(count - 1).saturating_mul(stride))
                    }
                    None => {
                        let count = count.unwrap_or(0).min(index.bound().saturating_add(1));
                        part.terms.push(Term { index: index.cast(Type::U32), stride, count });
                    }
                }
            }
        }
        part
    }

    /// For a pointer into registers: each offset that it may have, and the condition that it does.
    fn candidates(&self) -> Vec<(Number, usize)> {
        self.terms.iter().fold(vec![(self.valid, self.offset as usize)], |candidates, term| {
            let each = candidates.into_iter().flat_map(|(holds, offset)| {
                (0..term.count)
                    .map(move |n| (holds.and(term.index.equals(Number::index(n))), offset + (n * term.stride) as usize))
            });
            each.collect()
        })
    }

    fn candidate_count(&self) -> u32 {
        self.terms.iter().fold(1, |count, term| count.saturating_mul(term.count))
    }
}

impl Lowering<'_> {
    /// A private or function variable, which holds zeros unless it is given something else.
    pub(super) fn declare(&mut self, site: Site, layout: Arc<Layout>, initial: Option<Numbers>) -> Result<Rc<Pointer>> {
        self.spend_on(layout.scalars)?;
        let is_spilled = layout.scalars > MOST_SELECTED && self.plan.has(Choice::Spill(site));
        if !is_spilled && layout.scalars <= MOST_IN_REGISTERS {
            let initial = initial.map_or_else(|| self.zeros(&layout), Ok)?;
            return Ok(Pointer::new(Root::Registers(site, self.registers.allocate(&initial)), layout));
        }
        if let Some(initial) = initial.as_ref().filter(|_| !self.plan.has(Choice::Copy(site)))
            && let Some(table) = self.tables.find(site, &layout, initial)
        {
            return Ok(Pointer::to(table.into(), layout));
        }
        let memory = self.private.entry(site).or_insert_with(|| Memory::private(&layout)).clone();
        let pointer = Pointer::to(memory.clone(), layout);
        match initial {
            Some(initial) => self.store(&pointer, &initial)?,
            None => memory.clear(&pointer.layout, 0.into(), 1),
        }
        Ok(pointer)
    }

    /// The registers that a pointer may lead to. If they are too many, the next pass has the variable in memory.
    fn reachable(&mut self, pointer: &Pointer, site: Site) -> Result<Vec<(Number, usize)>> {
        let count = pointer.candidate_count();
        if count > MOST_SELECTED {
            self.plan.choose(Choice::Spill(site));
            return Ok(vec![(Number::opaque(Number::flag(false).get()), 0)]);
        }
        let selects = (count as usize - 1) * pointer.layout.scalars as usize;
        self.tally.size += selects;
        self.spend(selects)?;
        Ok(pointer.candidates())
    }

    pub(super) fn load(&mut self, pointer: &Pointer) -> Result<Numbers> {
        match &pointer.root {
            Root::Memory(memory) => {
                self.spend_on(pointer.layout.scalars)?;
                self.tally.size += pointer.layout.scalars as usize;
                Ok(memory.load(pointer).into())
            }
            Root::Registers(site, cells) => {
                let mut loaded = self.zeros(&pointer.layout)?.to_vec();
                for (holds, offset) in self.reachable(pointer, *site)? {
                    for (cell, number) in (cells.start + offset..).zip(&mut loaded) {
                        *number = holds.select(self.registers.get(cell), *number);
                    }
                }
                Ok(loaded.into())
            }
        }
    }

    pub(super) fn store(&mut self, pointer: &Pointer, numbers: &[Number]) -> Result<()> {
        self.spend(numbers.len())?;
        match &pointer.root {
            Root::Memory(memory) => {
                self.tally.size += numbers.len();
                match memory.table_of {
                    Some(site) => self.plan.choose(Choice::Copy(site)),
                    None => memory.store(pointer, numbers),
                }
            }
            Root::Registers(site, cells) => {
                for (holds, offset) in self.reachable(pointer, *site)? {
                    for (cell, &number) in (cells.start + offset..).zip(numbers) {
                        let kept = if holds.known() == Some(1) { number } else { self.registers.get(cell) };
                        self.registers.set(cell, holds.select(number, kept));
                    }
                }
            }
        }
        Ok(())
    }

    /// A member, element, column or component of a value. `site` is the expression that asks for it.
    pub(super) fn part_of_value(
        &mut self,
        site: Site,
        whole: &[Number],
        layout: Arc<Layout>,
        index: Number,
    ) -> Result<Numbers> {
        let part = Pointer::dangling(site, layout.clone()).part(index);
        if part.candidate_count() <= MOST_SELECTED {
            let zeros = self.zeros(&part.layout)?;
            let pick = |picked: Numbers, (holds, offset): (Number, usize)| {
                whole[offset..].iter().zip(&*picked).map(|(&number, &other)| holds.select(number, other)).collect()
            };
            return Ok(self.reachable(&part, site)?.into_iter().fold(zeros, pick));
        }
        self.spend(whole.len())?;
        if let Some(table) = self.tables.find(site, &layout, whole) {
            return self.load(&Pointer::to(table.into(), layout).part(index));
        }
        let fill = |memory: Rc<Memory>| {
            memory.store(&Pointer::to(memory.clone(), layout.clone()), whole);
            memory
        };
        let memory = match whole.iter().map(|number| number.known_bits()).collect() {
            Some(bits) => {
                let table = self.short_tables.entry((Site::of(&*layout), bits));
                table.or_insert_with(|| hoisted(|| fill(Memory::private(&layout)))).clone()
            }
            None => {
                self.tally.size += whole.len();
                fill(self.private.entry(site).or_insert_with(|| Memory::private(&layout)).clone())
            }
        };
        self.load(&Pointer::to(memory, layout).part(index))
    }
}
