//! The elementwise kernel for inputs that lie across the output, as a transposed one does. It turns them in
//! workgroup memory, so that loads and stores both follow their memory.

use gpu_ir::internal::Fragment;
use gpu_ir::{Value, barrier, for_range, group_id, local_id, when, workgroup_size};

use crate::Result;
use crate::internal::{Any, AnyArray};
use crate::launch::{Closure, Const, Divisor, Grid, Launch, Overwritten, Walk};
use crate::raw::{Dims, RawTensor};

/// In a thinner matrix, the cache already gathers what neighbouring invocations read.
const SHORTEST_SIDE: usize = 16;

/// The compiled-in layout. A tile's columns are the walk's innermost dim, and its rows the dim that the turned inputs
/// are contiguous in.
#[derive(Clone, Debug, Hash)]
struct Tile {
    side: u32,
    /// For each input, whether it passes through workgroup memory.
    turned: Vec<bool>,
}

/// A launch for which tiles pay.
pub(super) struct Plan {
    row_dim: usize,
    tile: Tile,
}

impl Plan {
    pub fn new(outputs: &[&RawTensor], inputs: &[&RawTensor], walk: &Walk) -> Option<Self> {
        let (shape, inner) = (walk.shape(), walk.shape().len() - 1);
        let lies_along = |input: usize, dim: usize| {
            let strides = walk.strides(outputs.len() + input);
            strides[dim] == 1 && strides[inner] > 1
        };
        let suits = |dim: usize| {
            shape[dim].min(shape[inner]) >= SHORTEST_SIDE && (0..inputs.len()).any(|input| lies_along(input, dim))
        };
        let row_dim = (0..inner).find(|&dim| suits(dim))?;
        let turned: Vec<_> = (0..inputs.len()).map(|input| lies_along(input, row_dim)).collect();
        let staged = inputs.iter().zip(&turned).filter(|&(_, &turned)| turned);
        let bytes: u32 = staged.map(|(input, _)| input.dtype().register().unsigned().bytes()).sum();
        let room = outputs[0].runtime().target().workgroup_memory.min(32 << 10);
        let fits = |side: u32| {
            (side + 1) * side * bytes <= room && (side == 32 || shape[row_dim].min(shape[inner]) >= side as usize)
        };
        let side = [64, 32].into_iter().find(|&side| fits(side))?;
        Some(Self { row_dim, tile: Tile { side, turned } })
    }

    pub fn run(self, outputs: &[&RawTensor], inputs: &[&RawTensor], walk: &Walk, closure: &Fragment) -> Result<()> {
        let (Self { row_dim, tile }, inner) = (self, walk.shape().len() - 1);
        let runtime = outputs[0].runtime();
        let (rows, columns) = (walk.shape()[row_dim], walk.shape()[inner]);
        let operands = 0..outputs.len() + inputs.len();
        let outer = |dims: &[usize]| dims[..inner].iter().copied().collect::<Dims>().without(row_dim);
        let outer_strides: Vec<_> = operands.clone().map(|operand| outer(walk.strides(operand))).collect();
        let batches = Walk::new(&outer(walk.shape()), outer_strides.iter().map(|strides| &**strides));
        let strides: Vec<_> =
            operands.map(|operand| (walk.strides(operand)[row_dim], walk.strides(operand)[inner])).collect();
        let (down, across) = (rows.div_ceil(tile.side as usize), columns.div_ceil(tile.side as usize));
        let size = (8 * tile.side).min(1 << runtime.target().max_workgroup_size.ilog2());
        let grid = Grid { groups: batches.count() * down * across, size };
        let arrays = (outputs.iter().map(|output| Overwritten(output)).collect::<Vec<_>>(), inputs);
        let layout = (batches, strides, Divisor(down), Divisor(across), rows, columns);
        let arguments = (arrays, layout, closure, Const(tile));
        let launch =
            Launch::new(runtime, "map_tiled", grid, arguments, |((outputs, inputs), layout, closure, tile)| {
                let (batches, strides, down, across, rows, columns) = layout;
                let (rest, tile_column) = across.div_rem(group_id());
                let (batch, tile_row) = down.div_rem(rest);
                let (row, column) = (tile_row * tile.side, tile_column * tile.side);
                let corner = |((array, start), (row_stride, column_stride))| {
                    Matrix { array, row_stride, column_stride }.moved_to(start, row, column)
                };
                let mut operands =
                    outputs.iter().chain(&inputs).copied().zip(batches.at(batch)).zip(strides).map(corner);
                let outputs = operands.by_ref().take(outputs.len()).collect();
                let (rows, columns) = ((rows - row).min(tile.side).cast(), (columns - column).min(tile.side).cast());
                Kernel { outputs, inputs: operands.collect(), rows, columns, tile }.run(&closure);
            });
        // SAFETY: each workgroup has one tile of one batch, and touches only the tile's rows and columns that exist.
        unsafe { launch.run_unchecked() }
    }
}

#[derive(Clone, Copy)]
struct Matrix {
    array: AnyArray,
    row_stride: Value<usize>,
    column_stride: Value<usize>,
}

impl Matrix {
    fn moved_to(self, start: Value<usize>, row: Value<usize>, column: Value<usize>) -> Self {
        Self { array: self.array.skip(start + row * self.row_stride + column * self.column_stride), ..self }
    }

    fn at(self, row: Value<u32>, column: Value<u32>) -> AnyArray {
        self.array.skip(self.row_stride * row + self.column_stride * column)
    }
}

/// One tile of each operand, of which `rows` by `columns` exist.
struct Kernel {
    outputs: Vec<Matrix>,
    inputs: Vec<Matrix>,
    rows: Value<u32>,
    columns: Value<u32>,
    tile: Tile,
}

impl Kernel {
    fn run(&self, closure: &Closure) {
        let staged: Vec<_> = self
            .inputs
            .iter()
            .zip(&self.tile.turned)
            .map(|(&input, turned)| turned.then(|| self.stage(input)))
            .collect();
        barrier();
        let (first_row, column) = (local_id() / self.tile.side, local_id() % self.tile.side);
        when(column.lt(self.columns), || {
            for_range(first_row, self.rows, workgroup_size() / self.tile.side, |row: Value<u32>| {
                let load = |(input, staged): (&Matrix, &Option<AnyArray>)| match staged {
                    Some(staged) => staged.load(self.slot(row, column)),
                    None => input.at(row, column).load(0),
                };
                let elements: Vec<Any> = self.inputs.iter().zip(&staged).map(load).collect();
                for (output, result) in self.outputs.iter().zip(closure.call(&elements)) {
                    output.at(row, column).store(0, result.cast_to(output.array.ty()));
                }
            });
        });
    }

    /// Copies a tile into workgroup memory, with neighbouring invocations going down its columns. Past the matrix's
    /// edge it repeats the last element, so that no branch keeps the loads from being in flight together.
    fn stage(&self, input: Matrix) -> AnyArray {
        let staged = AnyArray::workgroup_of(input.array.ty(), (self.tile.side + 1) * self.tile.side);
        let (row, first_column) = (local_id() % self.tile.side, local_id() / self.tile.side);
        let steps = (0..self.tile.side).step_by((workgroup_size() / self.tile.side) as usize);
        let columns: Vec<_> = steps.map(|step| first_column + step).collect();
        let (top, last_column) = (input.array.skip(row.min(self.rows - 1)), self.columns - 1);
        let loaded: Vec<_> =
            columns.iter().map(|column| top.load(input.column_stride * column.min(last_column))).collect();
        for (&column, value) in columns.iter().zip(loaded) {
            staged.store(self.slot(row, column), value);
        }
        staged
    }

    /// A spare element in each column keeps a row's elements in different banks.
    fn slot(&self, row: Value<u32>, column: Value<u32>) -> Value<u32> {
        column * (self.tile.side + 1) + row
    }
}
