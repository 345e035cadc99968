//! A matrix whose elements the lanes of a subgroup hold as values.

use std::ops::Range;

use super::engine::Engine;
use super::factors::{Left, Lines};
use super::instruction::Role;
use super::layout::Axis;
use super::tile::Tile;
use super::{Any, turned};
use crate::builder::fail;
use crate::kind::FloatKind;
use crate::{Value, subgroup};

/// A matrix of values. Each lane of the subgroup holds those where some [rows](Self::rows) cross some
/// [columns](Self::columns), and which those are depends on the device. `f16` and `bf16` values are not yet rounded.
#[derive(Clone, Debug)]
pub struct Elements<T> {
    pub(super) engine: Engine<T>,
    size: [u32; 2],
    values: Vec<Vec<Value<T>>>,
}

impl<T: FloatKind> Elements<T> {
    pub(super) fn new(engine: Engine<T>, size: [u32; 2], values: Vec<Vec<Any>>) -> Self {
        Self { engine, size, values: values.iter().map(|row| row.iter().map(|x| x.assume()).collect()).collect() }
    }

    pub(super) fn erased(&self) -> Vec<Vec<Any>> {
        self.values.iter().map(|row| row.iter().map(|x| x.erase()).collect()).collect()
    }

    /// The whole matrix's rows and columns.
    pub fn size(&self) -> [u32; 2] {
        self.size
    }

    /// The lane's values, row by row.
    pub fn values(&self) -> &[Vec<Value<T>>] {
        &self.values
    }

    /// Where in the matrix the lane's rows are.
    pub fn rows(&self) -> Vec<Value<u32>> {
        self.engine.own_rows(self.size[0])
    }

    /// Where in the matrix the lane's columns are.
    pub fn columns(&self) -> Vec<Value<u32>> {
        self.engine.own_columns(self.size[1])
    }

    /// The lane's columns come in aligned runs of so many neighbours.
    pub fn run(&self) -> u32 {
        self.engine.run()
    }

    /// Visits the row, column and value of each of the lane's elements. No other lane has them.
    pub fn for_each(&self, mut visit: impl FnMut(Value<u32>, Value<u32>, Value<T>)) {
        let columns = self.columns();
        for (row, values) in self.rows().into_iter().zip(&self.values) {
            columns.iter().zip(values).for_each(|(&column, &value)| visit(row, column, value));
        }
    }

    /// A function of each value and its positions in the lists of the lane's rows and columns.
    #[must_use]
    pub fn map(&self, mut change: impl FnMut(Value<T>, usize, usize) -> Value<T>) -> Self {
        let mut row = |(i, row): (usize, &Vec<_>)| row.iter().enumerate().map(|(j, &x)| change(x, i, j)).collect();
        Self { values: self.values.iter().enumerate().map(&mut row).collect(), ..*self }
    }

    /// For each of the lane's rows, the whole row's values combined, as by [`Value::max`] or addition.
    pub fn reduce_rows(&self, combine: impl Fn(Value<T>, Value<T>) -> Value<T>) -> Vec<Value<T>> {
        let own = |row: &Vec<Value<T>>| row[1..].iter().copied().fold(row[0], &combine);
        self.values.iter().map(|row| self.engine.across_row(own(row), &combine)).collect()
    }

    /// Some of the columns, from and to multiples of the engine's shape.
    #[must_use]
    pub fn slice_columns(&self, columns: Range<u32>) -> Self {
        let (step, count) = (self.engine.shape()[1], self.size[1]);
        if columns.is_empty() || columns.end > count || !(columns.start | columns.end).is_multiple_of(step) {
            fail(format!("the columns {columns:?} are not whole steps of {step} among {count}"));
            return self.clone();
        }
        self.slice(0..self.size[0], columns)
    }

    pub(super) fn slice(&self, rows: Range<u32>, columns: Range<u32>) -> Self {
        let (layout, size) = (self.engine.layout(), [rows.len() as u32, columns.len() as u32]);
        let own =
            |range: Range<u32>, axis: Axis| (range.start / axis.lanes) as usize..(range.end / axis.lanes) as usize;
        let columns = own(columns, layout.columns);
        let values = self.values[own(rows, layout.rows)].iter().map(|row| row[columns.clone()].to_vec()).collect();
        Self { engine: self.engine, size, values }
    }

    /// The matrix, rounded to `T`, as the left factor of another product.
    pub fn to_left(&self) -> Left<T> {
        let (engine, layout) = (self.engine, self.engine.layout());
        let [m, n, k] = layout.shape;
        if engine.whole("a left factor", self.size, [m, k]) != self.size {
            return engine.tile(m, 16).left();
        }
        if engine.is_opaque() {
            let (scratch, width) = (engine.scratch(Role::Left), k.max(n));
            let load = |row: u32, column: u32| {
                let values = self.slice(row..row + m, column..column + width).erased();
                scratch.write([layout.rows, layout.columns], &values, |low, high| engine.pack(low, high));
                subgroup::barrier();
                let slots = scratch.load_slots(Role::Left, [m, k], false).remove(0);
                subgroup::barrier();
                slots
            };
            let row = |row| (0..self.size[1]).step_by(width as usize).flat_map(|column| load(row, column)).collect();
            return Left(Lines::opaque(engine, self.size, (0..self.size[0]).step_by(m as usize).map(row).collect()));
        }
        let line = |row: Vec<Any>| {
            let row: Vec<_> = row.iter().map(|&x| if engine.packs() { x } else { x.round_to(engine.format) }).collect();
            let terms = deal_again(&row, self.size[1], layout.columns, layout.left_terms);
            match (engine.packs(), layout.left_terms.run) {
                (false, _) => terms,
                (true, 1) => terms.iter().map(|term| term.encode(engine.format)).collect(),
                (true, _) => terms.chunks(2).map(|pair| engine.pack(pair[0], pair[1])).collect(),
            }
        };
        Left(Lines::held(engine, self.size, self.erased().into_iter().map(line).collect()))
    }

    /// [`to_left`](Self::to_left) of some columns. Without a matrix unit they need only be whole steps of terms.
    #[doc(hidden)]
    pub fn columns_to_left(&self, columns: Range<u32>) -> Left<T> {
        if self.engine.is_native() {
            return self.slice_columns(columns).to_left();
        }
        let axis = self.engine.layout().columns;
        let term = |row: &[Any], (rank, own): (u32, usize)| {
            let term = row[own].round_to(self.engine.format);
            if axis.lanes == 1 { term } else { subgroup::shuffle(term, axis.lane_with(rank.into())) }
        };
        let line = |row: Vec<Any>| columns.clone().map(|column| term(&row, axis.holder(column))).collect();
        Left(Lines::held(
            self.engine,
            [self.size[0], columns.len() as u32],
            self.erased().into_iter().map(line).collect(),
        ))
    }
}

impl<T: FloatKind> Tile<T> {
    /// Writes a subgroup's elements, rounded to `T`. A barrier must come before they are read.
    pub fn store(self, elements: &Elements<T>) {
        let (engine, layout) = (self.engine, self.engine.layout());
        if elements.size != self.size() || elements.engine != engine {
            return fail(format!("a tile of {:?} cannot take elements of {:?}", self.size(), elements.size));
        }
        let values =
            elements.map(|x, _, _| if engine.packs() { x } else { x.round_to(engine.format).assume() }).erased();
        let values = if self.is_transposed { turned(&values) } else { values };
        let cells = self.blocks("a tile that takes elements", [layout.shape[0], layout.shape[1]]);
        cells.write(self.as_stored([layout.rows, layout.columns]), &values, |low, high| engine.pack(low, high));
    }
}

/// The lane's part of a line of `len` that is dealt out one way, when it is dealt out another way among the same lanes.
fn deal_again(own: &[Any], len: u32, from: Axis, to: Axis) -> Vec<Any> {
    if from == to || from.lanes == 1 {
        return own.to_vec();
    }
    let (first, rank) = (to.first(), to.rank());
    let fetch = |offset: u32| {
        let lane = from.lane_with((first + offset) / from.run % from.lanes);
        // Lanes of different ranks may want different registers of their sources.
        let wanted = |rank: u32| from.holder(rank * to.run + offset).1;
        let changes = (1..to.lanes).filter(|&rank| wanted(rank) != wanted(rank - 1));
        changes.fold(subgroup::shuffle(own[wanted(0)], lane), |value, from_rank| {
            rank.ge(from_rank).select(subgroup::shuffle(own[wanted(from_rank)], lane), value)
        })
    };
    to.offsets(len).map(fetch).collect()
}
