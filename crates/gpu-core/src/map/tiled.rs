//! The elementwise kernel for inputs that lie across the output, as a transposed one does. It turns them in
//! workgroup memory, so that loads and stores both follow their memory.

use gpu_ir::internal::Fragment;
use gpu_ir::{Value, barrier, for_range, group_id, local_id, workgroup_size};

use super::run::{Runs, Start};
use crate::Result;
use crate::internal::AnyArray;
use crate::launch::{Closure, Const, Divisor, Grid, Launch, Overwritten, Walk};
use crate::raw::{Dims, RawTensor};

/// In a thinner matrix, the cache already gathers what neighbouring invocations read.
const SHORTEST_SIDE: usize = 16;
/// The side of the largest square tile. A thin matrix gets as many elements in another shape.
const SIDE: u32 = 64;

/// The compiled-in layout. A tile's columns are the walk's innermost dim, and its rows the dim that the turned inputs
/// are contiguous in.
#[derive(Clone, Debug, Hash)]
struct Tile {
    rows: u32,
    columns: u32,
    /// For each input that passes through workgroup memory, the rows that one load takes.
    turned: Vec<Option<u32>>,
    runs: Runs,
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
        let turned = || (0..inputs.len()).filter(|&input| lies_along(input, row_dim));
        let bytes: u32 = turned().map(|input| inputs[input].dtype().register().unsigned().bytes()).sum();
        let (memory, size) = (outputs[0].runtime().target().workgroup_memory, outputs[0].runtime().workgroup_size());
        let takes = |elements: u32| (elements + elements / SHORTEST_SIDE as u32) * bytes;
        // Five workgroups or more should share a compute unit, to hide each other's barrier.
        let elements = [SIDE * SIDE, SIDE * SIDE / 2].into_iter().find(|&elements| takes(elements) <= memory / 5);
        let elements = elements.or(Some(SIDE * SIDE / 4).filter(|&least| takes(least) <= memory))?;
        let covering = |dim: usize, most: u32| shape[dim].min(most as usize).next_power_of_two() as u32;
        let rows = covering(row_dim, elements / covering(inner, (elements / SIDE).max(32)));
        let columns = elements / rows;
        let width = |input: usize| {
            let mut steps = walk.strides(outputs.len() + input).to_vec();
            steps[row_dim] = shape[row_dim];
            inputs[input].vector_width(&steps).min(elements / size)
        };
        let turned = (0..inputs.len()).map(|input| lies_along(input, row_dim).then(|| width(input))).collect();
        Some(Self { row_dim, tile: Tile { rows, columns, turned, runs: Runs::new(outputs, inputs, walk) } })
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
        let (down, across) = (rows.div_ceil(tile.rows as usize), columns.div_ceil(tile.columns as usize));
        let grid = Grid { groups: batches.count() * down * across, size: runtime.workgroup_size() };
        let arrays = (outputs.iter().map(|output| Overwritten(output)).collect::<Vec<_>>(), inputs);
        let layout = (batches, strides, Divisor(down), Divisor(across), rows, columns);
        let arguments = (arrays, layout, closure, Const(tile));
        let launch =
            Launch::new(runtime, "map_tiled", grid, arguments, |((outputs, inputs), layout, closure, tile)| {
                let (batches, strides, down, across, rows, columns) = layout;
                let (rest, tile_column) = across.div_rem(group_id());
                let (batch, tile_row) = down.div_rem(rest);
                let (row, column) = (tile_row * tile.rows, tile_column * tile.columns);
                let corner = |((array, start), (row_stride, column_stride))| {
                    Matrix { array, row_stride, column_stride }.moved_to(start, row, column)
                };
                let mut operands =
                    outputs.iter().chain(&inputs).copied().zip(batches.at(batch)).zip(strides).map(corner);
                let outputs = operands.by_ref().take(outputs.len()).collect();
                let (rows, columns) = ((rows - row).min(tile.rows).cast(), (columns - column).min(tile.columns).cast());
                Kernel { outputs, inputs: operands.collect(), rows, columns, tile }.run(&closure);
            });
        // SAFETY: each workgroup has one tile of one batch, and touches only the tile's rows and columns that exist.
        // The widths of its accesses divide the matrix's sides, and keep them aligned.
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

    fn at(self, row: Value<u32>, column: Value<u32>) -> Start {
        (self.array.skip(self.row_stride * row + self.column_stride * column), self.column_stride)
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
        let Tile { columns, runs, turned, .. } = &self.tile;
        let stage = |(&input, width): (&Matrix, &Option<u32>)| width.map(|width| self.stage(input, width));
        let staged: Vec<_> = self.inputs.iter().zip(turned).map(stage).collect();
        barrier();
        let (width, per_row) = (runs.width, columns / runs.width);
        // An invocation keeps its column, so that little arithmetic is left for each element.
        let across = per_row.min(workgroup_size());
        for first in (0..per_row).step_by(across as usize) {
            let column = (local_id() % across + first) * width;
            let rows = column.lt(self.columns).select(self.rows, 0);
            for_range(local_id() / across, rows, workgroup_size() / across, |row: Value<u32>| {
                let load = |(operand, (input, staged)): (usize, (&Matrix, &Option<AnyArray>))| match staged {
                    Some(staged) => {
                        (0..width).map(|step| staged.load(self.slot(row, column) + step * self.pitch())).collect()
                    }
                    None => runs.load(operand, input.at(row, column), width),
                };
                let inputs: Vec<_> = (self.outputs.len()..).zip(self.inputs.iter().zip(&staged)).map(load).collect();
                runs.store(self.outputs.iter().map(|output| output.at(row, column)), closure, &inputs, width);
            });
        }
    }

    /// Copies a tile into workgroup memory, with neighbouring invocations going down its columns. Past the matrix's
    /// edge it repeats the last elements, so that no branch keeps the loads from being in flight together.
    fn stage(&self, input: Matrix, width: u32) -> AnyArray {
        let staged = AnyArray::workgroup_of(input.array.ty(), self.pitch() * self.tile.columns);
        let per_column = self.tile.rows / width;
        let load = |first: u32| {
            let (row, column) = ((local_id() + first) % per_column * width, (local_id() + first) / per_column);
            let start = input.column_stride * column.min(self.columns - 1) + row.min(self.rows - width);
            (self.slot(row, column), input.array.load_many(start, width))
        };
        let firsts = (0..per_column * self.tile.columns).step_by(workgroup_size() as usize);
        for (slot, run) in firsts.map(load).collect::<Vec<_>>() {
            (0u32..).zip(run).for_each(|(step, value)| staged.store(slot + step, value));
        }
        staged
    }

    /// A spare element in each column keeps a row's elements in different banks.
    fn pitch(&self) -> u32 {
        self.tile.rows + 1
    }

    fn slot(&self, row: Value<u32>, column: Value<u32>) -> Value<u32> {
        column * self.pitch() + row
    }
}
