//! Matrices in workgroup memory.

use std::collections::HashMap;

use super::engine::{Engine, new_slot};
use super::instruction::{MatrixStep, Role, Slot};
use super::layout::Axis;
use super::{Any, take_step, turned};
use crate::builder::{Builder, fail, with_builder};
use crate::code::{Place, Type, Unit};
use crate::kind::{Dyn, FloatKind, IntoValue};
use crate::{Array, Value, subgroup, when, workgroup_size};

/// A matrix in workgroup memory, or a part of one, laid out as its [`Engine`] reads it fastest.
///
/// It takes a little more than 4 bytes an element, and 8 for `f64`. Tensor cores keep `f16` and `bf16` in 2.
#[derive(Clone, Copy, Debug)]
pub struct Tile<T> {
    pub(super) engine: Engine<T>,
    pub(super) cells: Cells,
    /// Whether its rows are the memory's columns.
    pub(super) is_transposed: bool,
}

/// A position that is partly known while building, so that accesses can have constant displacements.
#[derive(Clone, Copy, Debug)]
struct Start {
    varying: Value<u32>,
    constant: u32,
}

/// A tile as it lies. A cell of the array holds one element, or two if they are packed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cells {
    pub array: Array<Dyn>,
    pub padding: Padding,
    /// Each pair is for rows, then columns.
    origin: [Start; 2],
    pub size: [u32; 2],
    /// If they lie as a [`SwizzledFactor`](super::instruction::SwizzledFactor) does, the cells of a block.
    pub swizzled_block: Option<u32>,
}

/// What keeps the lanes of an access in different banks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Padding {
    pub per_cell: u32,
    /// The cells from one row to the next.
    pub pitch: u32,
    /// More cells after every four rows.
    pub skew: u32,
}

impl Padding {
    fn cells(self, rows: u32) -> u32 {
        rows * self.pitch + rows / 4 * self.skew
    }
}

impl<T: FloatKind> Engine<T> {
    /// A new tile, with unspecified contents.
    pub fn tile(self, rows: u32, columns: u32) -> Tile<T> {
        let least = if self.packs() { 8 } else { 4 };
        let size = self.whole("a tile", [rows, columns], [1, least]);
        let (ty, padding) = (if self.packs() { Type::U32 } else { self.ty() }, self.padding(size[1]));
        let cells = Cells::new(Array::workgroup_of(ty, padding.cells(size[0])), padding, size);
        Tile { engine: self, cells, is_transposed: false }
    }

    /// The workgroup memory of a tile.
    #[doc(hidden)]
    pub fn tile_bytes(self, rows: u32, columns: u32) -> u32 {
        self.padding(columns).cells(rows) * self.ty().bytes()
    }

    /// The workgroup memory that each subgroup needs to take the elements of sums.
    #[doc(hidden)]
    pub fn sums_scratch_bytes(self) -> u32 {
        self.scratch_layout(Role::Sums).map_or(0, |([rows, _], padding)| 4 * padding.cells(rows))
    }

    /// The same, if it also makes left factors of elements.
    #[doc(hidden)]
    pub fn scratch_bytes(self) -> u32 {
        self.sums_scratch_bytes() + self.scratch_layout(Role::Left).map_or(0, |([m, _], padding)| 4 * padding.cells(m))
    }

    /// A row is an odd number of the pieces that neighbouring lanes read of it together.
    fn padding(self, columns: u32) -> Padding {
        let (piece_bytes, skew) = match (self.is_nvidia() && !self.packs(), self.ty()) {
            (true, Type::F32) => (32, 8),
            (true, _) => (32, 0),
            (false, Type::F32) if !self.is_native() && self.lanes() >= 16 => (16, 4),
            (false, _) => (16, 0),
        };
        let (per_cell, piece) = (1 + u32::from(self.packs()), piece_bytes / self.ty().bytes());
        Padding { per_cell, pitch: ((columns / per_cell).div_ceil(piece) | 1) * piece, skew }
    }

    fn scratch_layout(self, role: Role) -> Option<([u32; 2], Padding)> {
        let unit = self.opaque()?;
        let [m, n, k] = unit.shape;
        Some(match role {
            Role::Sums => ([m, n], Padding { per_cell: 1, pitch: n + 4, skew: 0 }),
            _ => ([m, k.max(n)], Padding { per_cell: 2, pitch: k.max(n) / 2, skew: 0 }),
        })
    }

    /// The subgroup's own room for a fragment on its way into or out of an opaque unit.
    pub(super) fn scratch(self, role: Role) -> Cells {
        let (size, padding) = self.scratch_layout(role).expect("only an opaque unit has scratch");
        let (which, ty) = if role == Role::Sums { (0, Type::F32) } else { (1, Type::U32) };
        let array = with_builder(|builder| builder.matrix_scratch[which]).flatten().unwrap_or_else(|| {
            let array = Array::workgroup_of(ty, workgroup_size().div_ceil(self.lanes()) * padding.cells(size[0]));
            with_builder(|builder| builder.matrix_scratch[which] = Some(array));
            array
        });
        let mut cells = Cells::new(array, padding, size);
        cells.origin[0].varying = subgroup::id() * size[0];
        cells
    }
}

impl<T: FloatKind> Tile<T> {
    /// Its rows and columns.
    pub fn size(self) -> [u32; 2] {
        self.as_stored(self.cells.size)
    }

    /// The whole array that it lies in, for other uses while no tile of it is needed.
    #[doc(hidden)]
    pub fn memory(self) -> Array<Dyn> {
        self.cells.array
    }

    /// The same memory, with rows as columns.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }

    /// So many rows and columns, from a row and column on. In a checked kernel, a part that would pass the tile's end
    /// is moved back, as is one that does not start at a multiple of the engine's shape.
    #[must_use]
    pub fn part(self, row: impl IntoValue<u32>, column: impl IntoValue<u32>, rows: u32, columns: u32) -> Self {
        let starts = self.as_stored([row.into_node(Type::U32), column.into_node(Type::U32)]).map(Value::<u32>::new);
        let (size, mut cells) = (self.as_stored([rows, columns]), self.cells);
        for (dim, start) in starts.into_iter().enumerate() {
            let (origin, constant) = (&mut cells.origin[dim], start.known_bits().map(|bits| bits as u32));
            let Some(room) = cells.size[dim].checked_sub(size[dim]).filter(|&room| constant.unwrap_or(0) <= room)
            else {
                fail(format!("a part of {:?} passes the end of its tile of {:?}", [rows, columns], self.size()));
                return self;
            };
            match constant {
                Some(constant) => origin.constant += constant,
                None => origin.varying += if is_checked() { start.min(room) } else { start },
            }
        }
        Self { cells: Cells { size, ..cells }, ..self }
    }

    /// A pair for rows and columns, as one for those of the memory, or back.
    pub(super) fn as_stored<U>(self, [rows, columns]: [U; 2]) -> [U; 2] {
        if self.is_transposed { [columns, rows] } else { [rows, columns] }
    }

    /// Its cells, for a use that takes whole blocks of `steps`.
    pub(super) fn blocks(self, what: &str, steps: [u32; 2]) -> Cells {
        let size = self.as_stored(self.engine.whole(what, self.size(), steps));
        let (mut cells, step) = (Cells { size, ..self.cells }, self.as_stored(steps)[1]);
        let column = &mut cells.origin[1];
        if !column.constant.is_multiple_of(step) {
            fail(format!("{what} starts at {}, which is not a multiple of {step}", column.constant));
        }
        if is_checked() && column.varying.known_bits().is_none() {
            column.varying &= !(step - 1);
        }
        cells
    }
}

pub(super) fn is_checked() -> bool {
    with_builder(|builder| builder.checked).unwrap_or(false)
}

impl Cells {
    pub fn new(array: Array<Dyn>, padding: Padding, size: [u32; 2]) -> Self {
        Self { array, padding, origin: [Start { varying: 0.into(), constant: 0 }; 2], size, swizzled_block: None }
    }

    /// Gives the cell at a constant distance from a row and column, sharing the arithmetic between calls.
    pub fn cursor(self, row: Value<u32>, column: Value<u32>) -> impl FnMut(u32, u32) -> Value<u32> {
        let ([top, left], Padding { per_cell, pitch, skew }) = (self.origin, self.padding);
        let (row, column) = (top.varying + row, (left.varying + column) / per_cell);
        let (mut bases, mut swizzled) = ([None; 4], HashMap::new());
        move |down, across| {
            let (down, across) = (top.constant + down, (left.constant + across) / per_cell);
            if let Some(block) = self.swizzled_block {
                let base = *swizzled.entry((down % 8, across)).or_insert_with(|| {
                    let (row, column) = (row + down % 8, column + across);
                    column / pitch * block + row * pitch + ((column % pitch) ^ (row % 8 * 4))
                });
                return base + down / 8 * 8 * pitch;
            }
            let odd = if skew == 0 { 0 } else { down % 4 };
            let base = *bases[odd as usize].get_or_insert_with(|| {
                let start = (row + odd) * pitch + column;
                if skew == 0 { start } else { start + (row + odd) / 4 * skew }
            });
            base + (self.padding.cells(down - odd) + across)
        }
    }

    pub fn place(self, builder: &mut Builder, cell: Any) -> Place {
        self.array.place(builder, Unit::Word(self.array.ty().unsigned()), cell, false)
    }

    /// The lane's elements, row by row. Packed ones come as their bits, in pairs if their runs allow.
    pub fn read(self, [rows, columns]: [Axis; 2]) -> Vec<Vec<Any>> {
        let (first, per_cell) = (columns.first(), self.padding.per_cell);
        let mut cell = self.cursor(rows.first(), first);
        let mut read_run = |down, across: u32| {
            let cells = self.array.load_many(cell(down, across), columns.run.div_ceil(per_cell));
            if columns.run < per_cell { vec![cells[0] >> (first % 2 * 16) & 0xffffu32] } else { cells }
        };
        let runs = columns.offsets(self.size[1]).step_by(columns.run as usize);
        rows.offsets(self.size[0])
            .map(|down| runs.clone().flat_map(|across| read_run(down, across)).collect())
            .collect()
    }

    /// Writes the lane's elements, row by row, with `pack` to make a cell of two.
    pub fn write(self, [rows, columns]: [Axis; 2], values: &[Vec<Any>], pack: impl Fn(Any, Any) -> Any) {
        let (per_cell, run) = (self.padding.per_cell as usize, columns.run as usize);
        let mut stores = Vec::new();
        for (down, values) in rows.offsets(self.size[0]).zip(values) {
            for (across, values) in columns.offsets(self.size[1]).step_by(run).zip(values.chunks(run)) {
                let cells = values.chunks(per_cell).map(|values| match *values {
                    [low, high] => pack(low, high),
                    [low] if per_cell == 2 => pack(low, subgroup::shuffle_xor(low, columns.spacing)),
                    _ => values[0],
                });
                stores.push((down, across, cells.collect::<Vec<_>>()));
            }
        }
        let store = || {
            let mut cell = self.cursor(rows.first(), columns.first());
            stores.iter().for_each(|(down, across, cells)| self.array.store_many(cell(*down, *across), cells));
        };
        if run < per_cell { when((columns.rank() % 2).eq(0), store) } else { store() }
    }

    /// Opaque fragments that cover the cells, by the rows and columns of the matrix.
    pub fn load_slots(self, role: Role, fragment: [u32; 2], by_columns: bool) -> Vec<Vec<Slot>> {
        let [height, width] = if by_columns { [fragment[1], fragment[0]] } else { fragment };
        let mut cell = self.cursor(0.into(), 0.into());
        let mut load = |down, across| {
            let slot = new_slot(role);
            self.load_slot(slot, cell(down, across), by_columns);
            slot
        };
        let starts = |dim: usize, step: u32| (0..self.size[dim]).step_by(step as usize);
        let slots: Vec<_> =
            starts(0, height).map(|down| starts(1, width).map(|across| load(down, across)).collect()).collect();
        if by_columns { turned(&slots) } else { slots }
    }

    pub fn start(self) -> Value<u32> {
        self.cursor(0.into(), 0.into())(0, 0)
    }

    pub fn load_slot(self, to: Slot, cell: Value<u32>, by_columns: bool) {
        // A driver may do anything if the lanes disagree.
        let (cell, pitch) = (if is_checked() { subgroup::shuffle(cell, 0) } else { cell }, self.padding.pitch);
        take_step(|builder| MatrixStep::Load { to, from: self.place(builder, cell.erase()), pitch, by_columns });
    }

    pub fn store_slot(self, from: Slot) {
        let cell = self.start().erase();
        take_step(|builder| MatrixStep::Store { from, to: self.place(builder, cell), pitch: self.padding.pitch });
    }
}
