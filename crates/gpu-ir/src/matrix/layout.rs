//! Which lane holds which elements. A lane always holds all the crossings of some rows and some columns.

use super::instruction::{Factor, Holding, MatrixUnit};
use crate::{Value, subgroup};

/// How the positions along one side of a matrix are dealt out: in runs of neighbours, to each of some lanes in turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Axis {
    /// The distance between the numbers of those lanes.
    pub spacing: u32,
    pub lanes: u32,
    pub run: u32,
}

impl Axis {
    const fn new(spacing: u32, lanes: u32, run: u32) -> Self {
        Self { spacing, lanes, run }
    }

    /// Every lane holds every position.
    pub const fn whole(run: u32) -> Self {
        Self::new(1, 1, run)
    }

    /// This lane's turn.
    pub fn rank(self) -> Value<u32> {
        if self.lanes == 1 { 0.into() } else { subgroup::lane() / self.spacing % self.lanes }
    }

    /// This lane's first position.
    pub fn first(self) -> Value<u32> {
        if self.lanes == 1 { 0.into() } else { self.rank() * self.run }
    }

    /// How far each of a lane's positions below `len` is from its first.
    pub fn offsets(self, len: u32) -> impl Iterator<Item = u32> + Clone {
        (0..len / self.lanes).map(move |own| own / self.run * self.run * self.lanes + own % self.run)
    }

    pub fn positions(self, len: u32) -> Vec<Value<u32>> {
        let first = self.first();
        self.offsets(len).map(|offset| first + offset).collect()
    }

    /// The rank of the lanes that hold a position, and which of their own it is.
    pub fn holder(self, position: u32) -> (u32, usize) {
        let turn = position / self.run;
        (turn % self.lanes, (turn / self.lanes * self.run + position % self.run) as usize)
    }

    /// The lane that has this rank, and is otherwise like this one.
    pub fn lane_with(self, rank: Value<u32>) -> Value<u32> {
        (subgroup::lane() & !((self.lanes - 1) * self.spacing)) + rank * self.spacing
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    /// `[m, n, k]`.
    pub shape: [u32; 3],
    /// Of sums, and of a left factor.
    pub rows: Axis,
    /// Of sums.
    pub columns: Axis,
    pub left_terms: Axis,
    pub right_terms: Axis,
    pub right_columns: Axis,
}

impl Layout {
    /// For an opaque unit, this is how its sums are dealt out after they have passed through workgroup memory.
    pub fn of(unit: MatrixUnit) -> Self {
        let shape @ [m, n, k] = unit.shape;
        match unit.holding {
            Holding::Nvidia => {
                let (lines, pairs) = (Axis::new(4, 8, 1), Axis::new(1, 4, 2));
                // The instruction calls a lane's TF32 terms `i` and `i + 4`. Any order will do if both factors agree,
                // and in this one sums become a left factor where they are.
                let terms = if unit.factor == Factor::F64 { Axis::new(1, 4, 1) } else { pairs };
                Self { shape, rows: lines, columns: pairs, left_terms: terms, right_terms: terms, right_columns: lines }
            }
            Holding::Intel => {
                let (columns, left_terms) = (Axis::new(1, n, 1), Axis::new(1, n, k / n));
                let (rows, right_terms) = (Axis::whole(m), Axis::whole(k));
                Self { shape, rows, columns, left_terms, right_terms, right_columns: columns }
            }
            Holding::Opaque => {
                let down = m.min(unit.lanes);
                let across = unit.lanes / down;
                Self::with_all_terms(shape, Axis::new(1, down, 1), Axis::new(down, across, n / across))
            }
        }
    }

    /// For plain multiply-adds.
    pub fn plain(lanes: u32) -> Self {
        let across = (1 << lanes.ilog2().div_ceil(2)).min(4);
        let down = lanes / across;
        Self::with_all_terms([(2 * down).min(16), 4 * across, 4], Axis::new(across, down, 1), Axis::new(1, across, 4))
    }

    /// Each lane holds all the terms of its rows and columns, and so multiplies by itself.
    pub fn with_all_terms(shape: [u32; 3], rows: Axis, columns: Axis) -> Self {
        let terms = Axis::whole(shape[2]);
        Self { shape, rows, columns, left_terms: terms, right_terms: terms, right_columns: columns }
    }
}
