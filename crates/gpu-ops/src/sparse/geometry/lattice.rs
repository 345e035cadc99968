//! How each periodic cell is cut into bins: a plan from its nine numbers, made on the host in f64.

use std::array::from_fn;
use std::f64::consts::PI;

use gpu_core::DType::F64;
use gpu_core::internal::{RawTensor, common_dtype};
use gpu_core::{Error, ErrorKind, Result, require};

use super::points::Points;
use crate::sparse::ids;

type Vector = [f64; 3];
type Matrix = [Vector; 3];

const IDENTITY: Matrix = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
/// The most copies of a cell that one node's search goes through.
const MAX_IMAGES: f64 = (1 << 21) as f64;
/// Along one lattice vector.
const MAX_BINS: f64 = (1 << 30) as f64;
const REDUCTION_ROUNDS: usize = 64;

/// The floats of a cell: the matrix from a position to bins, the cell, and the search's reach in bins along each axis.
pub(super) const FLOATS_EACH: usize = 21;
/// Its integers: the lattice vectors that are cut into bins, as shifts, and the number of bins along each.
pub(super) const INTEGERS_EACH: usize = 12;

/// One cell for all graphs, or one for each.
pub(super) struct Lattices {
    pub floats: RawTensor,
    pub integers: RawTensor,
    /// Bounds on the number of edges.
    pub least_edges: f64,
    pub most_edges: f64,
    /// Whether some cell is cut along other vectors than its own, so that a search meets shifts in another order.
    pub is_rebased: bool,
}

impl Lattices {
    pub fn new(points: &Points, cell: &RawTensor, radius: f64) -> Result<Self> {
        let cells = checked_cells(points, cell)?;
        let dtype = cell.dtype().accumulator();
        let epsilon = if dtype == F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let plan = |(number, &cell)| Plan::new(number, cell, radius, epsilon * (points.extent + radius));
        let plans: Vec<_> = cells.iter().enumerate().map(plan).collect::<Result<_>>()?;

        let floats: Vec<_> = plans.iter().flat_map(Plan::floats).collect();
        let integers: Vec<_> = plans.iter().flat_map(Plan::integers).collect();
        let (runtime, shape, nodes) = (cell.runtime(), [plans.len(), FLOATS_EACH], points.nodes() as f64);
        let floats = match dtype {
            F64 => RawTensor::from_slice(runtime, &shape, &floats)?,
            _ => RawTensor::from_slice(runtime, &shape, &Vec::from_iter(floats.iter().map(|&number| number as f32)))?,
        };
        // Graphs of equal size have the fewest pairs.
        let most_graphs = if points.batch.is_some() && cell.rank() == 2 { nodes } else { plans.len() as f64 };
        let least_images = plans.iter().map(|plan| plan.least_images(radius)).reduce(f64::min).unwrap_or(0.0);
        Ok(Self {
            floats,
            integers: RawTensor::from_slice(runtime, &[plans.len(), INTEGERS_EACH], &integers)?,
            least_edges: nodes * nodes / most_graphs.max(1.0) * least_images - nodes,
            most_edges: nodes * nodes * plans.iter().map(Plan::images).fold(0.0, f64::max),
            is_rebased: plans.iter().any(|plan| plan.basis != IDENTITY),
        })
    }
}

fn checked_cells(points: &Points, cell: &RawTensor) -> Result<Vec<Matrix>> {
    let (positions, shape) = (&points.positions, cell.shape());
    common_dtype(positions, &[cell])?;
    cell.require_on(positions.runtime())?;
    require!(points.dims() == 3, "`positions` has shape {:?}, and with a `cell` must be [nodes, 3]", positions.shape());
    require!(
        matches!(shape[..], [3, 3] | [_, 3, 3]),
        "`cell` has shape {shape:?}, and must be [3, 3] or [graphs, 3, 3]"
    );
    if let [count, _, _] = shape[..] {
        require!(points.batch.is_some() || count == 1, "`cell` has {count} cells, and there is no `batch`");
        if let (Some(batch), Some(last)) = (&points.batch, points.nodes().checked_sub(1)) {
            let graph = ids::read_at(batch, last)?;
            require!(graph < count as i64, "`batch` goes up to graph {graph}, and `cell` has only {count} cells");
        }
    }
    let numbers: Vec<f64> = match cell.dtype() {
        F64 => cell.detach().to_vec()?,
        other => cell.detach().to_dtype(other.accumulator())?.to_vec::<f32>()?.into_iter().map(f64::from).collect(),
    };
    Ok(numbers.chunks(9).map(|cell| from_fn(|row| from_fn(|column| cell[row * 3 + column]))).collect())
}

struct Plan {
    cell: Matrix,
    /// The lattice vectors that are cut into bins, as shifts.
    basis: Matrix,
    /// A position's product with each of these is its coordinate along that vector.
    duals: Matrix,
    /// How far a search goes in those coordinates.
    reach: Vector,
}

impl Plan {
    /// `rounding` is the spacing of floats as large as any position.
    fn new(number: usize, cell: Matrix, radius: f64, rounding: f64) -> Result<Self> {
        let least_volume = 8.0 * f64::EPSILON * cell.map(norm).iter().product::<f64>();
        let is_solid = volume(cell).is_finite() && volume(cell).abs() > least_volume;
        require!(is_solid, "cell {number} is {cell:?}, and must be three finite vectors that span a volume");
        let [own, short] = [IDENTITY, short_basis(cell)].map(|basis| Self::along(cell, basis, radius, rounding));
        let plan = if 2.0 * short.searched_volume() < own.searched_volume() { short } else { own };
        if plan.images() <= MAX_IMAGES {
            return Ok(plan);
        }
        let cause = if Self::along(cell, plan.basis, radius, 0.0).images() <= MAX_IMAGES {
            format!("positions this far from the origin are rounded by {rounding:.1e}, so a search")
        } else {
            format!("a radius of {radius}")
        };
        let message =
            format!("{cause} reaches {:.1e} images of cell {number}, and the limit is {MAX_IMAGES}", plan.images());
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    fn along(cell: Matrix, basis: Matrix, radius: f64, rounding: f64) -> Self {
        let vectors = basis.map(|shift| shifted(shift, cell));
        let dual = |axis: usize| cross(vectors[(axis + 1) % 3], vectors[(axis + 2) % 3]).map(|x| x / volume(vectors));
        let duals: Matrix = from_fn(dual);
        // Coordinates and distances are sums that cancel by this much, and the search allows for what that loses.
        let cancelling: f64 =
            (0..3).map(|axis| norm(duals[axis]) * dot(basis[axis].map(f64::abs), cell.map(norm))).sum();
        Self { cell, basis, duals, reach: duals.map(|dual| (radius + 6.0 * cancelling * rounding) * norm(dual)) }
    }

    fn bins(&self) -> Vector {
        self.reach.map(|reach| reach.recip().floor().clamp(1.0, MAX_BINS))
    }

    /// In cells.
    fn searched_volume(&self) -> f64 {
        self.reach.iter().zip(self.bins()).map(|(reach, bins)| 2.0 * reach + bins.recip()).product()
    }

    /// The most images of a node that another's search meets.
    fn images(&self) -> f64 {
        self.reach.iter().map(|reach| 2.0 * reach + 2.0).product()
    }

    /// The fewest images of a node within `radius` of any point: their cells cover a ball that is smaller by a cell.
    fn least_images(&self, radius: f64) -> f64 {
        let diameter: f64 = self.basis.iter().map(|&shift| norm(shifted(shift, self.cell))).sum();
        4.0 / 3.0 * PI * (radius - diameter / 2.0).max(0.0).powi(3) / volume(self.cell).abs()
    }

    fn floats(&self) -> Vec<f64> {
        let bins = self.bins();
        let to_bins: Matrix = from_fn(|axis| self.duals[axis].map(|x| x * bins[axis]));
        [to_bins.as_flattened(), self.cell.as_flattened(), &from_fn::<_, 3, _>(|axis| self.reach[axis] * bins[axis])]
            .concat()
    }

    fn integers(&self) -> Vec<i64> {
        self.basis.as_flattened().iter().chain(&self.bins()).map(|&number| number as i64).collect()
    }
}

/// Shifts that span the same lattice with vectors that are short, and so nearly at right angles.
fn short_basis(cell: Matrix) -> Matrix {
    let mut basis = IDENTITY;
    for _ in 0..REDUCTION_ROUNDS {
        let before = basis;
        for axis in 0..3 {
            let others = [1, 2].map(|step| basis[(axis + step) % 3]);
            let (own, [a, b]) = (shifted(basis[axis], cell), others.map(|shift| shifted(shift, cell)));
            // The steps that bring it nearest along each of the others, and within their plane.
            let normal = cross(a, b);
            let in_plane = [cross(own, b), cross(a, own)].map(|side| dot(side, normal) / dot(normal, normal));
            let steps = [[0.0, 0.0], [dot(own, a) / dot(a, a), 0.0], [0.0, dot(own, b) / dot(b, b)], in_plane];
            let moved = steps
                .map(|[m, n]| from_fn(|at| basis[axis][at] - m.round() * others[0][at] - n.round() * others[1][at]));
            let shorter = |best, next| if norm(shifted(next, cell)) < norm(shifted(best, cell)) { next } else { best };
            basis[axis] = moved.into_iter().fold(basis[axis], shorter);
        }
        if basis == before {
            break;
        }
    }
    basis
}

fn shifted(shift: Vector, cell: Matrix) -> Vector {
    from_fn(|column| dot(shift, cell.map(|row| row[column])))
}

fn dot(a: Vector, b: Vector) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

fn norm(a: Vector) -> f64 {
    dot(a, a).sqrt()
}

fn cross(a: Vector, b: Vector) -> Vector {
    from_fn(|at| a[(at + 1) % 3] * b[(at + 2) % 3] - a[(at + 2) % 3] * b[(at + 1) % 3])
}

fn volume([a, b, c]: Matrix) -> f64 {
    dot(a, cross(b, c))
}
