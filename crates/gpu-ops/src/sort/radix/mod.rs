//! A stable radix sort of long rows, from the lowest digit up.
//!
//! Each pass counts the digits of every tile, turns the counts into places by a running sum, and scatters. That reads
//! the keys twice, but no workgroup ever waits for another. In a few short rows, launches take longer than counting, so
//! each workgroup counts its whole row as it scatters.

mod count;
mod scatter;
mod shape;

use gpu_core::internal::{Any, AnyArray, Argument, Binder, Const, Divider, Divisor, RawTensor, Tracer, knob};
use gpu_core::{DType, Result};
use gpu_ir::{Value, branch, local_id, subgroup, when};

use self::shape::TileShape;
use super::order::{Coder, Order};
use crate::collective::StateVar;

/// Tiles that are counted together, at most. Only their total goes through the running sum.
const MAX_BLOCK_TILES: usize = 8;

/// The most keys of a row that each of its workgroups counts.
const SHORT_ROW: usize = 1 << 14;

/// What travels with the keys.
#[derive(Clone, Copy)]
pub(super) enum Payload<'a> {
    /// Each element's position in its row, in this type.
    Positions(DType),
    /// A contiguous tensor of the keys' shape.
    Tensor(&'a RawTensor),
}

/// Sorts each row of a contiguous matrix that is not empty, and gives it with its payload. Floats must have their
/// positions as that.
pub(super) fn sort_rows(x: &RawTensor, order: Order, payload: Payload<'_>) -> Result<(RawTensor, RawTensor)> {
    let (mut carried, carried_dtype, final_dtype) = match payload {
        Payload::Positions(dtype) => (None, DType::U32, dtype),
        Payload::Tensor(tensor) => (Some(tensor.clone()), tensor.dtype(), tensor.dtype()),
    };
    let (runtime, entry_bytes) = (x.runtime(), (order.key_dtype().size() + carried_dtype.size().max(4)) as u32);
    let (small, [rows, len]) = (TileShape::new(runtime, entry_bytes, false), [0, 1].map(|dim| x.shape()[dim]));
    let is_one_wave = rows * len.div_ceil(small.len() as usize) <= runtime.info().compute_units as usize;
    let is_short = len <= SHORT_ROW && is_one_wave && knob("sort_block_tiles").is_none();
    let tile = if is_short { small } else { TileShape::new(runtime, entry_bytes, true) };
    let mut keys = x.clone();
    for shift in (0..order.bits).step_by(tile.digit_bits as usize) {
        let is_last = shift + tile.digit_bits >= order.bits;
        let pass = Pass { tile, keys: &keys, order: (shift == 0).then_some(order), shift };
        let dtypes = if is_last { (x.dtype(), final_dtype) } else { (order.key_dtype(), carried_dtype) };
        let outputs = (x.new_uninitialized(dtypes.0, x.shape())?, x.new_uninitialized(dtypes.1, x.shape())?);
        let places = (!is_short).then(|| pass.count()).transpose()?;
        pass.scatter(places.as_ref(), carried.as_ref(), &outputs, is_last.then_some((order, x)))?;
        (keys, carried) = (outputs.0, Some(outputs.1));
    }
    Ok((keys, carried.expect("an order has at least one bit")))
}

/// The sorting of rows by one digit. A kernel sees it as [`Tiles`].
struct Pass<'a> {
    tile: TileShape,
    /// Keys, or elements that `order` turns into keys.
    keys: &'a RawTensor,
    order: Option<Order>,
    shift: u32,
}

impl Pass<'_> {
    fn rows(&self) -> usize {
        self.keys.shape()[0]
    }

    /// In each row.
    fn tiles(&self) -> usize {
        self.keys.shape()[1].div_ceil(self.tile.len() as usize)
    }

    fn block_tiles(&self) -> usize {
        let to_fill_device = 8 * self.keys.runtime().info().compute_units as usize;
        knob("sort_block_tiles").unwrap_or((self.rows() * self.tiles() / to_fill_device).clamp(1, MAX_BLOCK_TILES))
    }

    /// In each row.
    fn blocks(&self) -> usize {
        self.tiles().div_ceil(self.block_tiles())
    }

    fn arguments(&self) -> (Const<TileShape>, &RawTensor, Option<Order>, u32, u32, Vec<Divisor>) {
        let counts = [self.tiles(), self.blocks(), self.block_tiles()].map(Divisor).to_vec();
        (Const(self.tile), self.keys, self.order, self.shift, self.keys.shape()[1] as u32, counts)
    }
}

impl Argument for Pass<'_> {
    type Traced = Tiles;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.arguments().bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Tiles {
        let (shape, keys, coder, shift, row_len, counts) = self.arguments().trace(tracer);
        Tiles {
            shape,
            keys,
            coder,
            shift,
            row_len,
            per_row: counts[0],
            blocks_per_row: counts[1],
            per_block: counts[2],
        }
    }
}

/// A [`Pass`] inside a kernel.
struct Tiles {
    shape: TileShape,
    keys: AnyArray,
    coder: Option<Coder>,
    shift: Value<u32>,
    row_len: Value<u32>,
    per_row: Divider,
    blocks_per_row: Divider,
    per_block: Divider,
}

impl Tiles {
    fn row(&self, array: AnyArray, row: Value<usize>) -> AnyArray {
        array.skip(row * self.row_len)
    }

    /// This invocation's positions in a row. Each subgroup takes a stretch of the tile, an item of all lanes at a time.
    fn positions(&self, tile: Value<usize>) -> Vec<Value<u32>> {
        let stretch = subgroup::size() * self.shape.items;
        let first = tile.cast::<u32>() * self.shape.len() + subgroup::id() * stretch + subgroup::lane();
        (0..self.shape.items).map(|item| first + item * subgroup::size()).collect()
    }

    /// The elements at an invocation's [`positions`](Self::positions). Past the row's end, the last is repeated.
    fn load(&self, array: AnyArray, row: Value<usize>, positions: &[Value<u32>]) -> Vec<Any> {
        let (row, last) = (self.row(array, row), self.row_len - 1);
        let loaded = StateVar::new(vec![Any::number(row.ty(), 0); positions.len()]);
        let first = row.skip(positions[0]);
        branch(
            positions[positions.len() - 1].le(last),
            || loaded.set((0..self.shape.items).map(|item| first.load(item * subgroup::size())).collect::<Vec<_>>()),
            || loaded.set(positions.iter().map(|position| row.load(position.min(last))).collect::<Vec<_>>()),
        );
        loaded.get()
    }

    /// Past the row's end come keys of all ones, which therefore stay last.
    fn load_keys(&self, row: Value<usize>, positions: &[Value<u32>]) -> Vec<Any> {
        let key = |(loaded, position): (Any, &Value<u32>)| {
            let key = self.coder.map_or_else(|| loaded.bitcast_to(loaded.ty().unsigned()), |coder| coder.key(loaded));
            position.lt(self.row_len).select(key, !key.like(0))
        };
        self.load(self.keys, row, positions).into_iter().zip(positions).map(key).collect()
    }

    fn digit(&self, key: Any) -> Value<u32> {
        (key >> self.shift).cast::<u32>() & (self.shape.digits() - 1)
    }

    /// Runs `body` in one invocation for each digit.
    fn for_own_digit(&self, body: impl FnOnce(Value<u32>)) {
        let digit = local_id();
        if self.shape.digits() == self.shape.workgroup {
            return body(digit);
        }
        when(digit.lt(self.shape.digits()), || body(digit));
    }

    /// Where a tile's digit lies in [`Places::in_block`](count::Places).
    fn tile_slot(&self, row: Value<usize>, tile: Value<usize>, digit: Value<u32>) -> Value<usize> {
        (row * self.per_row.size + tile) * self.shape.digits() + digit
    }

    /// Where a block's digit lies in [`Places::of_block`](count::Places).
    fn block_slot(&self, row: Value<usize>, block: Value<usize>, digit: Value<u32>) -> Value<usize> {
        (row * self.shape.digits() + digit) * self.blocks_per_row.size + block
    }
}
