//! The sums of products.

use std::ops::Range;

use super::elements::Elements;
use super::engine::{Engine, new_slot};
use super::factors::{Left, Lines, Right};
use super::instruction::{MatrixStep, MatrixUnit, Role, Slot};
use super::{Any, compute, take_step};
use crate::builder::{fail, with_builder};
use crate::kind::{Dyn, FloatKind};
use crate::{Value, Var, subgroup};

/// Tensor cores cut their sums towards zero, which would bias a long one. So they add at most so many terms of split
/// `f32`s, and ordinary additions do the rest.
const SPLIT_TERMS: u32 = 16;

/// More than any subgroup's registers hold, even if it has only one lane and keeps them in memory.
const MOST_SUMS: u32 = 1 << 16;

/// A matrix that a subgroup adds products to. Like a [`Var`], it keeps its changes past a branch or around a loop.
#[derive(Clone, Debug)]
pub struct Sums<T> {
    engine: Engine<T>,
    owner: Option<u32>,
    pub(super) size: [u32; 2],
    /// The lane's own, row by row, unless the unit is opaque.
    pub(super) own: Vec<Vec<Var<Dyn>>>,
    /// An opaque unit's fragments, row by row.
    slots: Vec<Vec<Slot>>,
}

fn grid<T>([rows, columns]: [u32; 2], make: impl Fn() -> T) -> Vec<Vec<T>> {
    (0..rows).map(|_| (0..columns).map(|_| make()).collect()).collect()
}

impl<T: FloatKind> Engine<T> {
    /// New sums, all zero.
    pub fn zeros(self, rows: u32, columns: u32) -> Sums<T> {
        let (layout, owner) = (self.layout(), with_builder(|builder| builder.owner));
        let [m, n, _] = layout.shape;
        let mut size = self.whole("sums", [rows, columns], [m, n]);
        if size[0] * size[1] > MOST_SUMS {
            fail(format!("sums of {size:?} have more than {MOST_SUMS} elements"));
            size = [m, n];
        }
        let mut sums = Sums { engine: self, owner, size, own: Vec::new(), slots: Vec::new() };
        if self.is_opaque() {
            sums.slots = grid([size[0] / m, size[1] / n], || new_slot(Role::Sums));
            sums.slots.iter().flatten().for_each(|&slot| take_step(|_| MatrixStep::Clear(slot)));
        } else {
            let own = [size[0] / layout.rows.lanes, size[1] / layout.columns.lanes];
            sums.own = grid(own, || Var::new(Any::number(self.ty(), 0)));
        }
        sums
    }
}

impl<T: FloatKind> Sums<T> {
    /// Adds `left * right`.
    pub fn add_product(&self, Left(left): &Left<T>, Right(right): &Right<T>) {
        if [left.count, right.count] != self.size || left.terms != right.terms {
            let (left, right) = ([left.count, left.terms], [right.terms, right.count]);
            return fail(format!("the product of {left:?} and {right:?} cannot be added to sums of {:?}", self.size));
        }
        with_builder(|builder| [left, right].map(|lines| builder.operand(lines.witness.node)));
        if !self.belongs() || left.engine != self.engine || right.engine != self.engine {
            return fail("the factors and the sums of a product are of different engines");
        }
        if self.engine.is_opaque() {
            for slice in 0..left.slots[0].len() {
                for (sums, left) in self.slots.iter().zip(&left.slots) {
                    for (&sums, right) in sums.iter().zip(&right.slots) {
                        take_step(|_| MatrixStep::AddProduct { sums, left: left[slice], right: right[slice] });
                    }
                }
            }
            return;
        }
        let mut sums = self.get();
        match self.engine.unit {
            Some(unit) => add_on_unit(unit, &mut sums, left, right),
            None => add_plainly(&mut sums, &left.own, &right.own),
        }
        self.own.iter().flatten().zip(sums.iter().flatten()).for_each(|(sum, &value)| sum.set(value));
    }

    /// The sums as they are now.
    pub fn elements(&self) -> Elements<T> {
        let (engine, layout) = (self.engine, self.engine.layout());
        if !engine.is_opaque() {
            return Elements::new(engine, self.size, self.get());
        }
        let (scratch, mut values) = (engine.scratch(Role::Sums), Vec::new());
        for slots in &self.slots {
            let mut rows = vec![Vec::new(); (layout.shape[0] / layout.rows.lanes) as usize];
            for &slot in slots {
                if self.belongs() {
                    scratch.store_slot(slot);
                }
                subgroup::barrier();
                let own = scratch.read([layout.rows, layout.columns]);
                rows.iter_mut().zip(own).for_each(|(row, own)| row.extend(own));
                subgroup::barrier();
            }
            values.extend(rows);
        }
        Elements::new(engine, self.size, values)
    }

    /// Replaces the sums.
    pub fn set(&self, elements: &Elements<T>) {
        if elements.size() != self.size || elements.engine != self.engine || !self.belongs() {
            return fail(format!("sums of {:?} cannot take elements of {:?}", self.size, elements.size()));
        }
        let ([m, n, _], values) = (self.engine.shape(), elements.erased());
        self.own.iter().flatten().zip(values.iter().flatten()).for_each(|(sum, &value)| sum.set(value));
        for (down, slots) in (0..).zip(&self.slots) {
            for (across, &slot) in (0..).zip(slots) {
                self.load(slot, &elements.slice(down * m..(down + 1) * m, across * n..(across + 1) * n).erased());
            }
        }
    }

    /// Multiplies each of the lane's [rows](Elements::rows) by a factor, on which the lanes that share it agree.
    pub fn scale_rows(&self, factors: &[Value<T>]) {
        let layout = self.engine.layout();
        let count = self.size[0] / layout.rows.lanes;
        if factors.len() != count as usize || !self.belongs() {
            return fail(format!("{} factors cannot scale a lane's {count} rows", factors.len()));
        }
        for (row, factor) in self.own.iter().zip(factors) {
            row.iter().for_each(|sum| sum.update(|sum| sum * factor.erase()));
        }
        for (slots, factors) in self.slots.iter().zip(factors.chunks((layout.shape[0] / layout.rows.lanes) as usize)) {
            let (by, run) = (new_slot(Role::Sums), layout.columns.run as usize);
            self.load(by, &factors.iter().map(|factor| vec![factor.erase(); run]).collect::<Vec<_>>());
            slots.iter().for_each(|&sums| take_step(|_| MatrixStep::Scale { sums, by }));
        }
    }

    /// The sums of so many rows and columns from a row and column on, which these go on sharing.
    #[doc(hidden)]
    pub fn part(&self, row: u32, column: u32, rows: u32, columns: u32) -> Self {
        fn cut<T: Copy>(all: &[Vec<T>], ranges: [Range<u32>; 2], steps: [u32; 2]) -> Vec<Vec<T>> {
            let [rows, columns] =
                [0, 1].map(|i| (ranges[i].start / steps[i]) as usize..(ranges[i].end / steps[i]) as usize);
            all.get(rows).unwrap_or_default().iter().map(|row| row[columns.clone()].to_vec()).collect()
        }
        let (layout, ranges) = (self.engine.layout(), [row..row + rows, column..column + columns]);
        let own = cut(&self.own, ranges.clone(), [layout.rows.lanes, layout.columns.lanes]);
        let slots = cut(&self.slots, ranges, [layout.shape[0], layout.shape[1]]);
        Self { size: [rows, columns], own, slots, ..*self }
    }

    /// Whether they are of the kernel being built, which fails if not.
    fn belongs(&self) -> bool {
        let belongs = self.owner == with_builder(|builder| builder.owner);
        if !belongs {
            fail("sums are used outside the kernel that made them");
        }
        belongs
    }

    fn get(&self) -> Vec<Vec<Any>> {
        self.own.iter().map(|row| row.iter().map(|sum| sum.get()).collect()).collect()
    }

    /// Fills an opaque fragment with the lanes' elements.
    fn load(&self, to: Slot, values: &[Vec<Any>]) {
        let (scratch, layout) = (self.engine.scratch(Role::Sums), self.engine.layout());
        scratch.write([layout.rows, layout.columns], values, |value, _| value);
        subgroup::barrier();
        scratch.load_slot(to, scratch.start(), false);
        subgroup::barrier();
    }
}

/// For a lane that holds all the terms of its rows and columns.
pub(super) fn add_plainly(sums: &mut [Vec<Any>], left: &[Vec<Any>], right: &[Vec<Any>]) {
    for term in 0..left[0].len() {
        for (sums, left) in sums.iter_mut().zip(left) {
            sums.iter_mut().zip(right).for_each(|(sum, right)| *sum = left[term].fma(right[term], *sum));
        }
    }
}

fn add_on_unit<T: FloatKind>(unit: MatrixUnit, sums: &mut [Vec<Any>], left: &Lines<T>, right: &Lines<T>) {
    let (engine, layout, [m, n, k]) = (left.engine, left.engine.layout(), unit.shape);
    let [height, width] = [m / layout.rows.lanes, n / layout.columns.lanes].map(|own| own as usize);
    let slices = (left.terms / k) as usize;
    let at_a_time = if engine.splits() { (SPLIT_TERMS / k) as usize } else { 1 };
    let registers = |lines: &[Vec<Any>], slice: usize| -> Vec<Any> {
        let each = lines[0].len() / slices;
        (slice * each..(slice + 1) * each).flat_map(|term| lines.iter().map(move |line| line[term])).collect()
    };
    for first in (0..slices).step_by(at_a_time) {
        for (down, sums) in sums.chunks_mut(height).enumerate() {
            for across in 0..(right.count / n) as usize {
                let multiply_add = |sums: Vec<Any>, (left, right): (&[Vec<Any>], &[Vec<Any>]), slice| {
                    let left = registers(&left[down * height..][..height], slice);
                    let right = registers(&right[across..=across], slice);
                    compute(engine.ty(), sums.len(), |builder, results| {
                        let [left, right, sums] = [left, right, sums]
                            .map(|values| values.iter().map(|value| builder.operand(value.node)).collect());
                        MatrixStep::MultiplyAdd { unit, left, right, sums, results }
                    })
                };
                let own: Vec<_> = sums.iter_mut().flat_map(|row| &mut row[across * width..][..width]).collect();
                let (before, whole): (Vec<_>, _) = (own.iter().map(|sum| **sum).collect(), (&*left.own, &*right.own));
                let after = if engine.splits() {
                    // The small products go first.
                    let mut part = vec![Any::number(engine.ty(), 0); own.len()];
                    for factors in [(&*left.low, &*right.own), (&*left.own, &*right.low), whole] {
                        let slices = first..slices.min(first + at_a_time);
                        part = slices.fold(part, |part, slice| multiply_add(part, factors, slice));
                    }
                    before.into_iter().zip(part).map(|(total, part)| total + part).collect()
                } else {
                    multiply_add(before, whole, first)
                };
                own.into_iter().zip(after).for_each(|(sum, value)| *sum = value);
            }
        }
    }
}
