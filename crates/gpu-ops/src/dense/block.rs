//! A workgroup's tile of sums: finding it, adding it up, and visiting what each invocation holds of it.

use gpu_core::Result;
use gpu_core::internal::{Any, AnyArray, Argument, Binder, Const, Divisor, Grid, RawTensor, Tracer, Walk};
use gpu_ir::internal::{Dyn, hint_product, hint_resident_groups};
use gpu_ir::{Value, Var, group_id, local_id, when};

use super::overflow::Suspects;
use super::panel::{Access, Panel};
use super::tile::{Plan, Sharing, Tile};
use super::{shuffled, split_matrix, staged};

/// The registers of a compute unit, on the GPUs whose compilers take a hint.
const REGISTER_FILE: u32 = 1 << 16;

/// A matrix's lines, line stride and term stride.
type Layout = (usize, usize, usize, Const<Access>);
/// Tiles across and down, and matrices.
type Counts = (Divisor, Divisor, Divisor);

/// Two operands and a plan, as a kernel argument that becomes the workgroup's [`Block`].
pub(super) struct Factors {
    operands: ((RawTensor, Layout), (RawTensor, Layout)),
    /// With the inner dim's size and span.
    work: (Walk, Counts, usize, usize, Const<Tile>),
    pub grid: Grid,
}

impl Factors {
    /// For `[.., m, k]` by `[.., k, n]`, with the same batch dims and none empty.
    pub fn new(a: &RawTensor, b: &RawTensor, Plan { tile, span, splits }: Plan) -> Result<Self> {
        let ((batch, [m, k]), (_, [_, n])) = (split_matrix(a.shape()), split_matrix(b.shape()));
        let operand = |lines: RawTensor, extent: u32| {
            let share = if tile.sharing == Sharing::Shuffles { 1 } else { extent * tile.depth / tile.workgroup_size() };
            let ((_, [count, _]), (_, strides)) = (split_matrix(lines.shape()), split_matrix(lines.strides()));
            let layout = (count, strides[0], strides[1], Const(Access::of(&lines, share)));
            (lines, layout)
        };
        let ([rows, columns], [down, across]) = (tile.extents(), tile.counts(m, n));
        let batches = Walk::new(batch, [a, b].map(|operand| split_matrix(operand.strides()).0));
        let grid = Grid { groups: splits * batches.count() * down * across, size: tile.workgroup_size() };
        let counts = (Divisor(across), Divisor(down), Divisor(batches.count()));
        let operands = (operand(a.clone(), rows), operand(b.transpose(-1, -2)?, columns));
        Ok(Self { operands, work: (batches, counts, k, span, Const(tile)), grid })
    }
}

impl Argument for Factors {
    type Traced = Block;

    fn bind(&self, binder: &mut Binder<'_>) {
        (&self.operands, &self.work).bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Block {
        let ((a, b), (batches, (across, down, matrices), k, span, tile)) = (&self.operands, &self.work).trace(tracer);
        let (rest, tile_column) = across.div_rem(group_id());
        let (layer, tile_row) = down.div_rem(rest);
        let (split, matrix) = matrices.div_rem(layer);
        let (starts, first_term, [rows, columns]) = (batches.at(matrix), split * span, tile.extents());
        let panels = [
            Panel::new(a.0.skip(starts[0]), a.1, tile_row * rows, first_term),
            Panel::new(b.0.skip(starts[1]), b.1, tile_column * columns, first_term),
        ];
        let bytes = a.0.ty().bytes();
        hint_resident_groups(REGISTER_FILE / (tile.workgroup_size() * tile.registers(bytes).next_power_of_two()));
        hint_product(a.0, b.0, k, span);
        let (id, across, spacing) = (local_id(), tile.invocations[1], tile.column_spacing());
        let place = [id / (spacing * across) * spacing + id % spacing, id / spacing % across];
        let stages = (tile.sharing == Sharing::WorkgroupMemory).then(|| staged::declare(tile, a.0.ty()));
        let runs = tile.runs(bytes);
        Block { tile, panels, terms: (k - first_term).min(span), matrix, layer, place, runs, stages }
    }
}

/// What is added up, of an element of each operand.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) enum Term {
    Product,
    SquaredDifference,
}

impl Term {
    fn add(self, a: Any, b: Any, sum: Any) -> Any {
        match self {
            Self::Product => a.fma(b, sum),
            Self::SquaredDifference => {
                let difference = a - b;
                difference.fma(difference, sum)
            }
        }
    }
}

/// One workgroup's work. Each pair is for rows, then columns.
pub(super) struct Block {
    pub tile: Tile,
    pub panels: [Panel; 2],
    /// How many terms each sum has: at least one.
    pub terms: Value<usize>,
    /// Which matrix of the batch this is.
    pub matrix: Value<usize>,
    /// The same, counting on through the batches of the earlier spans.
    pub layer: Value<usize>,
    /// Where the invocation stands among the tile's.
    pub place: [Value<u32>; 2],
    /// An invocation's lines come in runs of so many neighbours.
    pub runs: [u32; 2],
    stages: Option<[AnyArray; 2]>,
}

/// An invocation's sums, row by row.
pub(super) struct Sums {
    variables: Vec<Vec<Var<Dyn>>>,
    term: Term,
}

impl Sums {
    /// Adds one term to each, from an element for each row and one for each column.
    pub fn add(&self, a: &[Any], b: &[Any]) {
        for (row, &a) in self.variables.iter().zip(a) {
            row.iter().zip(b).for_each(|(sum, &b)| sum.update(|sum| self.term.add(a, b, sum)));
        }
    }
}

impl Block {
    /// The invocation's sums, row by row. The whole workgroup must reach it, and pass a barrier before a second call.
    pub fn add_up(&self, term: Term) -> Vec<Vec<Any>> {
        let row = |_| (0..self.tile.each[1]).map(|_| Var::new(self.panels[0].zero())).collect();
        let sums = Sums { variables: (0..self.tile.each[0]).map(row).collect(), term };
        match self.stages {
            Some(stages) => staged::add_up(self, stages, &sums),
            None => shuffled::add_up(self, &sums),
        }
        sums.variables.iter().map(|row| row.iter().map(|sum| sum.get()).collect()).collect()
    }

    /// Hands `replace` the row, column and right value of each of the sums that is in the matrix and may have overflowed.
    pub fn mend(&self, suspects: &Suspects, replace: impl FnOnce(Value<usize>, Value<usize>, Any)) {
        let (columns, panels) = (self.tile.each[1], self.panels);
        let line =
            |side: usize, at: Value<u32>| panels[side].first + self.place_of(side, [at / columns, at % columns][side]);
        let lines = |at| [0, 1].map(|side| panels[side].line(line(side, at)));
        suspects.mend(self.terms, lines, |at, sum| {
            let [row, column] = [0, 1].map(|side| line(side, at));
            when(row.lt(panels[0].lines) & column.lt(panels[1].lines), || replace(row, column, sum));
        });
    }

    /// The terms of the first step, after which whole steps remain.
    pub fn odd_terms(&self) -> Value<usize> {
        (self.terms - 1) % self.tile.depth + 1
    }

    /// The places in the tile of the invocation's rows (side 0) or columns (side 1).
    pub fn places(&self, side: usize) -> Vec<Value<u32>> {
        (0..self.tile.each[side]).map(|line| self.place_of(side, line.into())).collect()
    }

    fn place_of(&self, side: usize, line: Value<u32>) -> Value<u32> {
        let (run, invocations) = (self.runs[side], self.tile.invocations[side]);
        self.place[side] * run + (line / run * (run * invocations) + line % run)
    }

    /// The same in the matrix, which some may lie beyond.
    pub fn lines(&self, side: usize) -> Vec<Value<usize>> {
        self.places(side).into_iter().map(|place| self.panels[side].first + place).collect()
    }

    /// The lines that vectors of `width` neighbours read: past the matrix's edge, its last ones again.
    pub fn clamped_lines(&self, side: usize, width: u32) -> Vec<Value<usize>> {
        let (lines, last_vector) = (self.lines(side), self.panels[side].lines - width);
        lines.into_iter().map(|line| (line / width * width).min(last_vector) + line % width).collect()
    }

    /// Calls `visit` with the row, first column and values of each run of `width` that lies in the matrix. The width
    /// divides the matrix's columns, and is cut to the invocation's runs.
    pub fn for_each_run(&self, values: &[Vec<Any>], width: u32, visit: impl Fn(Value<usize>, Value<usize>, &[Any])) {
        let (width, columns) = (width.min(self.runs[1]) as usize, self.lines(1));
        for (row, values) in self.lines(0).into_iter().zip(values) {
            for (&column, run) in columns.iter().step_by(width).zip(values.chunks(width)) {
                when(row.lt(self.panels[0].lines) & column.lt(self.panels[1].lines), || visit(row, column, run));
            }
        }
    }
}

/// The neighbouring columns of a contiguous result that are stored as one vector.
pub(super) fn store_width(out: &RawTensor) -> u32 {
    let widest = (16 / out.dtype().size() as u32).min(4);
    if out.vector_width(&[out.shape()[out.rank() - 1]]) >= widest { widest } else { 1 }
}
