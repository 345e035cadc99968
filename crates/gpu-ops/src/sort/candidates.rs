//! The elements of each row that compete for the first places: all of them, or those of some groups.

use gpu_core::internal::{Any, AnyArray, Argument, Binder, RawTensor, Tracer};
use gpu_ir::Value;

use super::order::{Coder, Order};

/// Elements of a contiguous matrix that is not empty. A kernel sees them through a [`Reader`].
pub(super) struct Candidates<'a> {
    pub x: &'a RawTensor,
    pub order: Order,
    pub groups: Option<Groups<'a>>,
}

/// Some of each row's runs of `1 << bits` neighbours.
#[derive(Clone, Copy)]
pub(super) struct Groups<'a> {
    /// A contiguous matrix of the runs' numbers.
    pub numbers: &'a RawTensor,
    pub bits: u32,
}

impl Candidates<'_> {
    /// In each row, counting what a group has past the row's end.
    pub fn len(&self) -> usize {
        self.groups.map_or(self.x.shape()[1], |groups| groups.numbers.shape()[1] << groups.bits)
    }

    fn arguments(&self) -> (&RawTensor, Order, u32, u32, Option<(&RawTensor, u32)>) {
        let groups = self.groups.map(|groups| (groups.numbers, groups.bits));
        (self.x, self.order, self.x.shape()[1] as u32, self.len() as u32, groups)
    }
}

impl Argument for Candidates<'_> {
    type Traced = Reader;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.arguments().bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Reader {
        let (x, coder, row_len, len, groups) = self.arguments().trace(tracer);
        Reader { x, coder, row_len, len, groups }
    }
}

/// [`Candidates`] inside a kernel. Any number or position stays within its row.
pub(super) struct Reader {
    x: AnyArray,
    pub coder: Coder,
    row_len: Value<u32>,
    len: Value<u32>,
    groups: Option<(AnyArray, Value<u32>)>,
}

impl Reader {
    /// A row's candidates with these numbers. Where there is none, the entry follows all that there are.
    pub fn load(&self, row: Value<usize>, numbers: &[Value<u32>]) -> Vec<Entry> {
        let positions: Vec<_> = numbers.iter().map(|&number| self.position(row, number)).collect();
        let entry = |position: Value<u32>| {
            let key = self.coder.key(self.element(row, position));
            (position.lt(self.row_len).select(key, self.coder.last_key()), position)
        };
        positions.into_iter().map(entry).collect()
    }

    pub fn element(&self, row: Value<usize>, position: Value<u32>) -> Any {
        self.x.load(row * self.row_len + position.min(self.row_len - 1))
    }

    fn position(&self, row: Value<usize>, number: Value<u32>) -> Value<u32> {
        let Some((groups, bits)) = self.groups else { return number };
        let within = number - (number >> bits << bits);
        let group = groups.load(row * (self.len >> bits) + (number.min(self.len - 1) >> bits)).cast::<u32>();
        number.lt(self.len).select((group << bits) + within, u32::MAX)
    }
}

/// A key, and the position of its element.
pub(super) type Entry = (Any, Value<u32>);
