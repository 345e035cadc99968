//! All pairs within a radius. Each sender counts and then lists its edges, and a stable sort by receiver makes the rows.

use gpu_core::DType::{I64, U32};
use gpu_core::internal::{AnyArray, Const, Grid, Launch, Out, RawTensor};
use gpu_core::{Error, ErrorKind, Result, require};
use gpu_ir::{Value, Var, exit_if, for_range, global_id, when};

use super::bins::{Index, Space, SpaceView, mix};
use super::lattice::Lattices;
use super::points::Points;
use crate::scan::cumsum;
use crate::sort::sort;
use crate::sparse::Pattern;
use crate::sparse::ids::{self, Groups, MAX_SIZE};
use crate::sparse::pattern::Order;
use crate::sparse::schedule::Planning;
use crate::types::nearest_in;

/// An estimate above this is refused without counting. Near the limit, its standard error is about 1% at worst.
const SURELY_TOO_MANY: f64 = 1.1 * MAX_SIZE as f64;

/// The pattern, and with a cell its edges' shifts.
pub(super) fn graph(points: &Points, cell: Option<&RawTensor>, radius: f64) -> Result<(Pattern, Option<RawTensor>)> {
    require!(radius >= 0.0, "`radius` is {radius}, and must be at least 0");
    let (positions, nodes, radius) = (&points.positions, points.nodes(), nearest_in(points.positions.dtype(), radius));
    let lattices = cell.map(|cell| Lattices::new(points, cell, radius)).transpose()?;
    let (least, most) =
        lattices.as_ref().map_or((0.0, (nodes as f64).powi(2)), |own| (own.least_edges, own.most_edges));
    require_room(least, "at least", radius)?;

    let space = Space { points, lattices: lattices.as_ref(), radius };
    let search = Search { index: space.index()?, space };
    if most > SURELY_TOO_MANY {
        require_room(ids::read_at(&cumsum(&search.count(true)?, 0, false)?, nodes - 1)? as f64, "about", radius)?;
    }
    let (starts, entries) = ids::boundaries(&search.count(false)?)?;
    let new = |dtype, shape: &[usize]| positions.new_uninitialized(dtype, shape);
    let mut lists = vec![new(U32, &[entries])?, new(U32, &[entries])?];
    lists.extend(cell.map(|_| new(I64, &[entries, 3])).transpose()?);
    search.run(Some(&starts), &lists, false)?;
    if lattices.as_ref().is_some_and(|lattices| lattices.is_rebased) {
        lists = by_sender_and_shift(&lists)?;
    }

    let Groups { starts, sorted, order, mut carried } = ids::group(&lists[0], nodes, &[&lists[1]])?;
    // SAFETY: the receivers and senders are nodes' numbers, and the second search found what the first one counted.
    let pattern = unsafe {
        Pattern::planned(starts, carried.remove(0), nodes, Order::ByRows, Planning::QUICK)?.knowing_rows(sorted)
    };
    Ok((pattern, lists.get(2).map(|shifts| ids::take(shifts, &order)).transpose()?))
}

fn require_room(edges: f64, roughly: &str, radius: f64) -> Result<()> {
    if edges > SURELY_TOO_MANY {
        let limit = format!("a sparse matrix has at most {MAX_SIZE} entries");
        let message = format!("a radius of {radius} gives {roughly} {edges:.1e} edges, and {limit}");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(())
}

/// Reorders the receivers, senders and shifts.
fn by_sender_and_shift(lists: &[RawTensor]) -> Result<Vec<RawTensor>> {
    let mut order = RawTensor::arange(lists[0].runtime(), U32, lists[0].len())?;
    for key in [lists[2].select(1, 2)?, lists[2].select(1, 1)?, lists[2].select(1, 0)?, lists[1].clone()] {
        order = ids::take(&order, &sort(&ids::take(&key, &order)?, 0, false)?.1)?;
    }
    lists.iter().map(|list| ids::take(list, &order)).collect()
}

struct Search<'a> {
    space: Space<'a>,
    index: Index,
}

impl Search<'_> {
    /// The edges from each node. An estimate tries one node of each bucket for all of them.
    fn count(&self, estimates: bool) -> Result<RawTensor> {
        let counts = RawTensor::zeros(self.index.order.runtime(), I64, &[self.space.points.nodes()])?;
        self.run(None, std::slice::from_ref(&counts), estimates).map(|()| counts)
    }

    /// Lists each node's edges from its place in `starts`, as receivers, senders and shifts, or else counts them.
    fn run(&self, starts: Option<&RawTensor>, outputs: &[RawTensor], estimates: bool) -> Result<()> {
        let Index { starts: buckets, order, places, mask } = &self.index;
        // Nothing is nearer than 0, and bins of no width would all be one.
        let (runtime, nodes) = (order.runtime(), if self.space.radius > 0.0 { order.len() } else { 0 });
        let outputs = Vec::from_iter(outputs.iter().map(Out));
        let arguments = (&self.space, (buckets, order, places, *mask), starts, outputs, Const(estimates));
        Launch::new(runtime, "search_radius", Grid::covering(runtime, nodes), arguments, search).run()
    }
}

type IndexView = (AnyArray, AnyArray, AnyArray, Value<u32>);

fn search((space, index, starts, outputs, estimates): (SpaceView, IndexView, Option<AnyArray>, Vec<AnyArray>, bool)) {
    let (buckets, order, places, mask) = (index.0.assume::<u32>(), index.1.assume::<u32>(), index.2.assume(), index.3);
    exit_if(global_id().ge(space.nodes));
    // Invocations that run together then search the same buckets.
    let sender = space.node(order.load(global_id()).cast());
    let found = Var::<i64>::new(starts.map_or(0i64.into(), |starts| starts.load(sender.number).cast()));
    let random = Var::<u64>::new(sender.number.cast::<u64>());
    sender.for_each_place(&|place| {
        let bucket = place.bucket(mask);
        let (first, end) = (buckets.load(bucket), buckets.load(bucket + 1));
        let try_one = |candidate: Value<u32>, weight: Value<u32>| {
            let receiver = order.load(candidate).cast::<usize>();
            let shift = place.shift_to(places, receiver);
            let is_other = shift.iter().fold(receiver.ne(sender.number), |is_other, step| is_other | step.ne(0));
            when(is_other & space.is_near(&sender, &shift, receiver), || {
                when(place.holds(places, receiver), || {
                    if starts.is_some() {
                        store_edge(&outputs, found.get().cast(), [receiver, sender.number], &shift);
                    }
                    found.update(|found| found + weight.cast::<i64>());
                });
            });
        };
        if estimates {
            random.update(mix);
            when(first.lt(end), || try_one(first + random.get().cast::<u32>() % (end - first), end - first));
        } else {
            for_range(first, end, 1, |candidate: Value<u32>| try_one(candidate, 1.into()));
        }
    });
    if starts.is_none() {
        outputs[0].store(sender.number, found.get().erase());
    }
}

fn store_edge(lists: &[AnyArray], edge: Value<usize>, ends: [Value<usize>; 2], shift: &[Value<i64>]) {
    lists.iter().zip(ends).for_each(|(list, node)| list.store(edge, node.cast::<u32>().erase()));
    shift.iter().enumerate().for_each(|(axis, step)| lists[2].store(edge * 3 + axis, step.erase()));
}
