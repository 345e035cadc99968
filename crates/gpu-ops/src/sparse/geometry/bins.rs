//! Space cut into bins about as wide as the radius, and the nodes grouped by a hash of their graph and bin.
//!
//! Empty space costs nothing, so neither does the spread of the points. Bins only propose pairs: what decides is the
//! distance, from the positions as they were given.

use gpu_core::DType::{F64, I64, U32};
use gpu_core::Result;
use gpu_core::internal::{Any, AnyArray, Argument, Binder, Const, Grid, Launch, Out, RawTensor, Tracer};
use gpu_ir::internal::Type;
use gpu_ir::{Array, Value, Var, exit_if, for_range, global_id};

use super::lattice::{FLOATS_EACH, INTEGERS_EACH, Lattices};
use super::points::Points;
use crate::collective::tree;
use crate::sparse::ids::{self, Groups};

/// The dims that are cut into bins.
const MAX_AXES: usize = 3;
/// For the rounding of distances.
const SLACK: f64 = 1.001;
/// In bins. With the smallest scale, that is across all floats.
const MAX_REACH: f64 = 8.0;

/// The nodes, and how to find their bins. A kernel sees it as a [`SpaceView`].
pub(super) struct Space<'a> {
    pub points: &'a Points,
    pub lattices: Option<&'a Lattices>,
    pub radius: f64,
}

/// The points and their graphs, some sizes, the axes that are binned, some lengths, and the lattices.
type Parts<'a> =
    ((&'a RawTensor, Option<&'a RawTensor>), Vec<usize>, Const<usize>, Vec<Any>, Option<Vec<&'a RawTensor>>);

impl Space<'_> {
    fn parts(&self) -> Parts<'_> {
        let Self { points, lattices, radius } = *self;
        let dtype = points.positions.dtype();
        // A power of two near 1 / radius, so that products with it are exact, and squares of those stay in range.
        let most = if dtype == F64 { 1022.0 } else { 126.0 };
        let scale = 2f64.powi(-radius.log2().round().clamp(-most, most) as i32);
        let numbers = [scale, (radius * scale * SLACK).min(MAX_REACH), (radius * scale).powi(2)];
        let last_cell = lattices.map_or(0, |lattices| lattices.floats.shape()[0].saturating_sub(1));
        (
            (&points.positions, points.batch.as_ref()),
            vec![points.nodes(), points.dims(), last_cell],
            Const(points.dims().min(MAX_AXES)),
            numbers.map(|number| Any::number(dtype.register(), number)).to_vec(),
            lattices.map(|lattices| vec![&lattices.floats, &lattices.integers]),
        )
    }

    /// Groups the nodes into buckets.
    pub fn index(&self) -> Result<Index> {
        let (positions, nodes) = (&self.points.positions, self.points.nodes());
        let (runtime, buckets) = (positions.runtime(), nodes.next_power_of_two());
        let fields = 1 + self.points.dims().min(MAX_AXES) + self.lattices.map_or(0, |_| MAX_AXES);
        let (keys, places) =
            (positions.new_uninitialized(U32, &[nodes])?, positions.new_uninitialized(I64, &[nodes, fields])?);
        let mask = (buckets - 1) as u32;
        let arguments = (self, mask, Out(&keys), Out(&places));
        Launch::new(runtime, "bin_points", Grid::covering(runtime, nodes), arguments, |(space, mask, keys, places)| {
            let own = global_id();
            exit_if(own.ge(space.nodes));
            let node = space.node(own);
            let wrapped = |(axis, &coordinate)| node.wrap(axis, node.bin(coordinate));
            let place = node.place(&Vec::from_iter(node.coordinates.iter().enumerate().map(wrapped)));
            keys.assume::<u32>().store(own, place.bucket(mask));
            for (field, &value) in place.key.iter().chain(&place.image).enumerate() {
                places.assume::<i64>().store(own * place.fields() + field, value);
            }
        })
        .run()?;
        let Groups { starts, order, .. } = ids::group(&keys, buckets, &[])?;
        Ok(Index { starts, order, places, mask })
    }
}

pub(super) struct Index {
    /// Where each bucket starts in `order`.
    pub starts: RawTensor,
    pub order: RawTensor,
    /// The fields of each node's [`Place`].
    pub places: RawTensor,
    pub mask: u32,
}

impl Argument for Space<'_> {
    type Traced = SpaceView;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.parts().bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> SpaceView {
        let ((positions, batch), sizes, axes, numbers, lattices) = self.parts().trace(tracer);
        let ([nodes, dims, last_cell], [scale, reach, limit]) =
            (std::array::from_fn(|at| sizes[at]), std::array::from_fn(|at| numbers[at]));
        SpaceView { positions, batch, lattices, nodes, dims, last_cell, axes, scale, reach, limit }
    }
}

pub(super) struct SpaceView {
    positions: AnyArray,
    batch: Option<AnyArray>,
    lattices: Option<Vec<AnyArray>>,
    pub nodes: Value<usize>,
    dims: Value<usize>,
    last_cell: Value<usize>,
    axes: usize,
    scale: Any,
    reach: Any,
    /// The square of the radius, scaled.
    limit: Any,
}

impl SpaceView {
    pub fn node(&self, number: Value<usize>) -> Node {
        let graph = self.batch.map_or(0i64.into(), |batch| batch.assume().load(number));
        let position = self.position(number);
        let Some(tables) = &self.lattices else {
            let coordinates = position.iter().map(|&x| x * self.scale).collect();
            return Node { number, graph, position, coordinates, reach: vec![self.reach; self.axes], cell: None };
        };
        let own = graph.cast::<usize>().min(self.last_cell);
        let floats = Vec::from_iter((0..FLOATS_EACH).map(|at| tables[0].load(own * FLOATS_EACH + at)));
        let integers = Vec::from_iter((0..INTEGERS_EACH).map(|at| tables[1].assume().load(own * INTEGERS_EACH + at)));
        let along = |dual: &[Any]| sum(dual.iter().zip(&position).map(|(&a, &b)| a * b));
        let coordinates = floats[..9].chunks(3).map(along).collect();
        let cell =
            Cell { vectors: floats[9..18].to_vec(), basis: integers[..9].to_vec(), bins: integers[9..].to_vec() };
        Node { number, graph, position, coordinates, reach: floats[18..].to_vec(), cell: Some(cell) }
    }

    fn position(&self, node: Value<usize>) -> Vec<Any> {
        (0..self.axes).map(|axis| self.positions.load(node * self.dims + axis)).collect()
    }

    /// Whether a sender, moved by a shift that is empty without a cell, is within the radius of a receiver.
    pub fn is_near(&self, sender: &Node, shift: &[Value<i64>], receiver: Value<usize>) -> Value<bool> {
        let square = |(axis, (&from, to)): (usize, (&Any, Any))| {
            let steps = |cell: &Cell| sum((0..3).map(|row| shift[row].cast_to(to.ty()) * cell.vectors[row * 3 + axis]));
            (sender.cell.iter().fold(from - to, |apart, cell| apart + steps(cell)) * self.scale).square()
        };
        let total = Var::new(sum(sender.position.iter().zip(self.position(receiver)).enumerate().map(square)));
        if self.axes == MAX_AXES && sender.cell.is_none() {
            for_range(MAX_AXES, self.dims, 1, |dim: Value<usize>| {
                let [from, to] = [sender.number, receiver].map(|node| self.positions.load(node * self.dims + dim));
                total.update(|total: Any| total + ((from - to) * self.scale).square());
            });
        }
        total.get().lt(self.limit)
    }
}

struct Cell {
    vectors: Vec<Any>,
    basis: Vec<Value<i64>>,
    bins: Vec<Value<i64>>,
}

pub(super) struct Node {
    pub number: Value<usize>,
    graph: Value<i64>,
    position: Vec<Any>,
    /// In bins, as is the reach of its search.
    coordinates: Vec<Any>,
    reach: Vec<Any>,
    cell: Option<Cell>,
}

/// Along one axis, a bin within its cell, and which image of the cell that is.
type Wrapped = (Value<i64>, Value<i64>);

impl Node {
    /// Visits all the places within its reach, from the last to the first.
    pub fn for_each_place(&self, visit: &dyn Fn(&Place)) {
        self.for_later_axes(&[], visit);
    }

    fn for_later_axes(&self, earlier: &[Wrapped], visit: &dyn Fn(&Place)) {
        let axis = earlier.len();
        let Some(&own) = self.coordinates.get(axis) else { return visit(&self.place(earlier)) };
        let (first, last) = (self.bin(own - self.reach[axis]), self.bin(own + self.reach[axis]));
        for_range(0u32, (last - first + 1).cast::<u32>(), 1, |step: Value<u32>| {
            self.for_later_axes(&[earlier, &[self.wrap(axis, last - step.cast::<i64>())]].concat(), visit);
        });
    }

    /// Without a cell, each float has the next bin from where floats are whole numbers, so no coordinate is too large.
    fn bin(&self, coordinate: Any) -> Value<i64> {
        let plain = coordinate.floor().cast::<i64>();
        if self.cell.is_some() {
            return plain;
        }
        let (ty, size) = (coordinate.ty(), coordinate.abs());
        let (whole, its_bits) = match ty {
            Type::F64 => (1i64 << 53, ((1i64 << 53) as f64).to_bits() as i64),
            _ => (1 << 24, ((1 << 24) as f32).to_bits().into()),
        };
        let far = size.bitcast_to(ty.unsigned()).cast::<i64>() - its_bits + whole;
        size.lt(whole as f64).select(plain, coordinate.lt(0).select(-far, far))
    }

    fn wrap(&self, axis: usize, bin: Value<i64>) -> Wrapped {
        let Some(cell) = &self.cell else { return (bin, 0i64.into()) };
        let count = cell.bins[axis];
        let image = bin.lt(0).select(bin - count + 1, bin) / count;
        (bin - image * count, image)
    }

    fn place(&self, axes: &[Wrapped]) -> Place {
        let image = |cell: &Cell| {
            Vec::from_iter((0..3).map(|at| sum((0..3).map(|axis| axes[axis].1 * cell.basis[axis * 3 + at]))))
        };
        Place {
            key: std::iter::once(self.graph).chain(axes.iter().map(|&(bin, _)| bin)).collect(),
            image: self.cell.as_ref().map_or(Vec::new(), image),
        }
    }
}

pub(super) struct Place {
    /// The graph and the bin.
    key: Vec<Value<i64>>,
    /// The image of the cell, as a shift. Without a cell it is empty.
    image: Vec<Value<i64>>,
}

impl Place {
    fn fields(&self) -> usize {
        self.key.len() + self.image.len()
    }

    pub fn bucket(&self, mask: Value<u32>) -> Value<u32> {
        self.key.iter().fold(Value::from(0u64), |hash, part| mix(hash ^ part.cast::<u64>())).cast::<u32>() & mask
    }

    /// Whether a node of its bucket is in its graph and bin.
    pub fn holds(&self, places: Array<i64>, node: Value<usize>) -> Value<bool> {
        let agrees = |(field, &own): (usize, &Value<i64>)| places.load(node * self.fields() + field).eq(own);
        tree(&Vec::from_iter(self.key.iter().enumerate().map(agrees)), &|a, b| a & b)
    }

    /// The shift from this image of the cell to a node's.
    pub fn shift_to(&self, places: Array<i64>, node: Value<usize>) -> Vec<Value<i64>> {
        (self.key.len()..)
            .zip(&self.image)
            .map(|(field, &own)| places.load(node * self.fields() + field) - own)
            .collect()
    }
}

/// A hash whose low bits depend on all of a number's.
pub(super) fn mix(number: Value<u64>) -> Value<u64> {
    (0..2).fold(number, |number, _| {
        let product = (number + 1) * 0x9e37_79b9_7f4a_7c15u64;
        product ^ product >> 32
    })
}

fn sum<V: Clone + std::ops::Add<Output = V>>(terms: impl Iterator<Item = V>) -> V {
    tree(&Vec::from_iter(terms), &|a, b| a + b)
}
