//! Filling a tile from a tensor, while the workgroup goes on with other work.

use super::engine::Engine;
use super::instruction::MatrixStep;
use super::tile::{Cells, Tile, is_checked};
use super::{Any, take_step};
use crate::builder::{fail, index_type};
use crate::code::{Type, Unit};
use crate::kind::{Dyn, FloatKind, IntoValue};
use crate::{Array, Value, Var, choose, for_range, local_id, target, when, workgroup_size};

/// The most that one access moves.
const CHUNK_BYTES: u32 = 16;

/// A copy into a tile that has begun. Without `Target::async_copies`, only [`finish`](Self::finish) writes the tile.
#[must_use]
pub struct Fetch {
    engine: Engine<Dyn>,
    source: Source,
    to: Cells,
    way: Way,
}

enum Way {
    Asynchronous,
    /// Each of the invocation's chunks, with the cells that it fills.
    Registers(Vec<(Chunk, Vec<Var<Dyn>>)>),
    OneByOne,
}

/// Each pair is for the rows, then the columns of the tile's memory.
#[derive(Clone, Copy)]
struct Source {
    array: Array<Dyn>,
    strides: [Value<usize>; 2],
    present: [Value<usize>; 2],
}

#[derive(Clone, Copy)]
struct Chunk {
    /// Where it is in the source, and whether it is.
    index: Value<usize>,
    is_present: Value<bool>,
    cell: Value<u32>,
    /// Whether it lies in the tile, if that is in doubt.
    is_needed: Option<Value<bool>>,
}

impl Chunk {
    fn if_needed(self, action: impl FnOnce()) {
        match self.is_needed {
            Some(is_needed) => when(is_needed, action),
            None => action(),
        }
    }
}

/// Waits until all but so many of this invocation's latest fetches have landed. A barrier then shows them to all.
pub fn await_fetches(in_flight: u32) {
    if target().async_copies {
        take_step(|_| MatrixStep::AwaitCopies(in_flight));
    }
}

impl<T: FloatKind> Tile<T> {
    /// Copies a matrix of `size` rows and columns, which lie `strides` apart in `source`, and makes the rest of the
    /// tile zero. The whole workgroup does this together, and passes a [`barrier`](crate::barrier) before reading.
    pub fn fill(self, source: Array<T>, strides: [impl IntoValue<usize>; 2], size: [impl IntoValue<usize>; 2]) {
        let strides = strides.map(|stride| Value::new(stride.into_node(index_type())));
        self.fetch(source, strides, size.map(|size| Value::new(size.into_node(index_type()))), false).finish();
    }

    /// Begins a [`fill`](Self::fill). It is fast if `aligned`: the source is a tensor that is contiguous along the rows
    /// of the tile's memory, and its start, its other stride and its size along those rows are whole 16 bytes.
    #[doc(hidden)]
    pub fn fetch(self, source: Array<T>, strides: [Value<usize>; 2], size: [Value<usize>; 2], aligned: bool) -> Fetch {
        let format = self.engine.format;
        if source.ty() != format.register() || aligned && source.format() != format {
            fail(format!("a tile of {format:?} is filled from an array of {:?}", source.format()));
        }
        let is_vector = aligned && !is_checked();
        let width = if is_vector { CHUNK_BYTES / format.bytes() } else { self.cells.padding.per_cell };
        let to = self.blocks("a tile that is filled", self.as_stored([1, width]));
        let source = Source { array: source.assume(), strides: self.as_stored(strides), present: self.as_stored(size) };
        let is_verbatim = self.engine.packs() || format.bytes() >= 4;
        let way = match is_vector {
            true if is_verbatim && target().async_copies => source.start_copies(to, width),
            true => source.load(to, width),
            false => Way::OneByOne,
        };
        if target().async_copies {
            take_step(|_| MatrixStep::GroupCopies);
        }
        Fetch { engine: self.engine.assume(), source, to, way }
    }
}

impl Source {
    /// The invocation's chunks of `width` elements. Neighbouring invocations follow the source's memory.
    fn chunks(self, to: Cells, width: u32) -> Vec<Chunk> {
        let (per_row, size, id) = (to.size[1] / width, workgroup_size(), local_id());
        let (count, mut chunks) = (to.size[0] * per_row, Vec::new());
        // After so many turns an invocation is in the same column again.
        let period = (1..=per_row).find(|turns| (turns * size).is_multiple_of(per_row)).unwrap_or(1);
        for first in (0..count.min(period * size)).step_by(size as usize) {
            let (row, column) = ((id + first) / per_row, (id + first) % per_row * width);
            let (start, mut cell) = (row.cast::<usize>() * self.strides[0] + column, to.cursor(row, column));
            let rows = column.cast::<usize>().lt(self.present[1]).select(self.present[0], 0);
            for number in (first..count).step_by((period * size) as usize) {
                let down = (number - first) / per_row;
                chunks.push(Chunk {
                    index: start + self.strides[0] * down,
                    is_present: (row + down).cast::<usize>().lt(rows),
                    cell: cell(down, 0),
                    is_needed: (number + size > count).then(|| id.lt(count - number)),
                });
            }
        }
        chunks
    }

    fn start_copies(self, to: Cells, width: u32) -> Way {
        let unit = if self.array.is_packed() { Unit::U16 } else { Unit::Word(self.array.ty().unsigned()) };
        for chunk in self.chunks(to, width) {
            let position = self.array.position(chunk.index);
            chunk.if_needed(|| {
                take_step(|builder| MatrixStep::StartCopy {
                    from: self.array.place(builder, unit, position, false),
                    to: to.place(builder, chunk.cell.erase()),
                    present: builder.operand(chunk.is_present.node),
                });
            });
        }
        Way::Asynchronous
    }

    /// A chunk that is not present reads the first instead, so that no load needs a branch of its own. The one around
    /// them all keeps a compiler from moving them down to their use, which costs an H100 a third of its speed.
    fn load(self, to: Cells, width: u32) -> Way {
        let (chunks, zero) = (self.chunks(to, width), Any::number(to.array.ty(), 0));
        let registers = || (0..width / to.padding.per_cell).map(|_| Var::new(zero)).collect::<Vec<_>>();
        let chunks: Vec<_> = chunks.into_iter().map(|chunk| (chunk, registers())).collect();
        when(self.present[0].gt(0) & self.present[1].gt(0), || {
            for (chunk, registers) in &chunks {
                let index = chunk.is_present.select(chunk.index, 0);
                let cells = match to.padding.per_cell {
                    1 => self.array.load_many(index, width),
                    _ => self.array.emit_load(Unit::Word(Type::U32), self.array.position(index) / 2u32, width / 2),
                };
                registers.iter().zip(cells).for_each(|(register, cell)| register.set(cell));
            }
        });
        Way::Registers(chunks)
    }

    fn element(self, row: Value<u32>, column: Value<u32>) -> Any {
        let [row, column] = [row, column].map(Value::cast::<usize>);
        let load = || self.array.load(row * self.strides[0] + column * self.strides[1]);
        choose(row.lt(self.present[0]) & column.lt(self.present[1]), load, Any::number(self.array.ty(), 0))
    }
}

impl Fetch {
    /// Does what is left for the invocation to do. [`await_fetches`] must follow, unless the source was not aligned.
    pub fn finish(self) {
        let Self { engine, source, to, way } = self;
        match way {
            Way::Asynchronous => {}
            Way::Registers(chunks) => {
                for (chunk, registers) in chunks {
                    let cells: Vec<Any> = registers.iter().map(|cell| chunk.is_present.select(cell.get(), 0)).collect();
                    chunk.if_needed(|| to.array.store_many(chunk.cell, &cells));
                }
            }
            Way::OneByOne => {
                let per_row = to.size[1] / to.padding.per_cell;
                for_range(local_id(), to.size[0] * per_row, workgroup_size(), |number: Value<u32>| {
                    let (row, column) = (number / per_row, number % per_row * to.padding.per_cell);
                    let first = source.element(row, column);
                    let cell = if engine.packs() { engine.pack(first, source.element(row, column + 1)) } else { first };
                    to.array.store(to.cursor(row, column)(0, 0), cell);
                });
            }
        }
    }
}
