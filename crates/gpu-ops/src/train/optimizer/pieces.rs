//! Several contiguous tensors in one launch, each cut into pieces for workgroups of its own.

use gpu_core::internal::{Any, AnyArray, Argument, Binder, Const, Grid, Runtime, Tracer};
use gpu_ir::code::MAX_ARGUMENTS;
use gpu_ir::{Value, group_id, local_id, when, workgroup_size};

use crate::collective::StateVar;

/// What a kernel may have besides its tensors' own.
const OTHER_BUFFERS: usize = 5;
const OTHER_ARGUMENTS: usize = 48;

/// How many items fit in one launch, if each has this many tensors.
pub(super) fn most_in_a_launch(runtime: &Runtime, tensors: usize) -> usize {
    let by_buffers = (runtime.target().max_buffers as usize).saturating_sub(OTHER_BUFFERS) / tensors;
    by_buffers.min((MAX_ARGUMENTS - OTHER_ARGUMENTS) / (tensors + 2)).max(1)
}

/// Items with elements. A kernel sees it as a [`Piece`].
pub(super) struct Pieces {
    /// Each item's first workgroup, and its number of elements.
    items: Vec<(usize, usize)>,
    /// What an invocation takes.
    elements: u32,
    pub grid: Grid,
}

impl Pieces {
    pub fn new(runtime: &Runtime, lengths: impl Iterator<Item = usize>, elements: u32) -> Self {
        let (mut items, mut grid) = (Vec::new(), Grid { groups: 0, size: runtime.workgroup_size() });
        for length in lengths {
            items.push((grid.groups, length));
            grid.groups += length.div_ceil((grid.size * elements) as usize);
        }
        Self { items, elements, grid }
    }
}

impl Argument for Pieces {
    type Traced = Piece;

    fn bind(&self, binder: &mut Binder<'_>) {
        (&self.items, Const(self.elements)).bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Piece {
        let (items, elements) = (&self.items, Const(self.elements)).trace(tracer);
        Piece { items, elements }
    }
}

/// An invocation's elements of the item that its workgroup has.
pub(super) struct Piece {
    items: Vec<(Value<usize>, Value<usize>)>,
    elements: u32,
}

impl Piece {
    /// For each of the arrays that every item has, the elements, or 0 past the end.
    pub fn load(&self, arrays: &[Vec<AnyArray>]) -> Vec<Vec<Any>> {
        let zeros = |array: &AnyArray| vec![Any::number(array.ty(), 0); self.elements as usize];
        let loaded = StateVar::new(arrays[0].iter().map(zeros).collect::<Vec<_>>());
        self.in_own_item(|item, positions, length| {
            let load = |array: &AnyArray| {
                positions.iter().map(|at| at.lt(length).select(array.load(at.min(length - 1)), 0)).collect()
            };
            loaded.set(arrays[item].iter().map(load).collect());
        });
        loaded.get()
    }

    pub fn store(&self, arrays: &[Vec<AnyArray>], values: &[Vec<Any>]) {
        self.in_own_item(|item, positions, length| {
            for (element, &at) in positions.iter().enumerate() {
                let pairs = arrays[item].iter().zip(values);
                when(at.lt(length), || pairs.for_each(|(array, values)| array.store(at, values[element])));
            }
        });
    }

    /// A kernel cannot choose among buffers, so it has a branch for each item.
    fn in_own_item(&self, body: impl Fn(usize, &[Value<usize>], Value<usize>)) {
        for (item, &(first_group, length)) in self.items.iter().enumerate() {
            let is_before_next = self.items.get(item + 1).map_or(true.into(), |next| group_id().lt(next.0));
            when(group_id().ge(first_group) & is_before_next, || {
                let first = (group_id() - first_group) * (workgroup_size() * self.elements) + local_id();
                let positions: Vec<_> = (0..self.elements).map(|element| first + element * workgroup_size()).collect();
                body(item, &positions, length);
            });
        }
    }
}
