//! The product on any vendor's tensor cores. A workgroup copies a step of each operand to workgroup memory as it
//! lies, while it multiplies an earlier one, and each subgroup keeps a block of the tile's sums.

use gpu_core::internal::{AnyArray, Const, Divisor, Finisher, Grid, Launch, Out, Product, RawTensor};
use gpu_core::{DType, Result};
use gpu_ir::internal::{Dyn, hint_product, hint_resident_groups};
use gpu_ir::matrix::{FactorsVar, Fetch, Left, Right, Sums, Tile, await_fetches};
use gpu_ir::{Value, Var, barrier, break_if, group_id, repeat, subgroup, when};

use super::cores_plan::{Cut, Tiling, engine_for};
use super::operand::Operand;
use super::overflow::{Line, Suspects, pick};
use super::parts::Parts;
use super::{Epilogue, sum_type};

/// Tiles are taken column by column in bands of so many rows of them, so that those in flight share operands in cache.
const BAND: u32 = 16;

/// Queues the product, if the device has tensor cores for it that are likely to win.
pub(super) fn multiply(product: &Product<'_>) -> Result<bool> {
    let operands = Operand::of(product, true);
    let Some(engine) = engine_for(product, operands.each_ref().map(Operand::is_in_chunks)) else { return Ok(false) };
    let along_terms = operands.each_ref().map(|operand| operand.along_terms);
    let Some(cut) = Cut::best(product, engine, along_terms) else { return Ok(false) };
    let operands = [operands[0].in_chunks()?, operands[1].in_chunks()?];
    let (out, plain) = (product.out, Epilogue::store(product.out.dtype()));
    if cut.parts == 1 {
        return launch(product, &operands, cut, out, product.epilogue.unwrap_or(&plain)).map(|()| true);
    }
    let parts = out.new_uninitialized(sum_type(product.a.dtype()), &[&[cut.parts], &**out.shape()].concat())?;
    launch(product, &operands, cut, &parts, &plain)?;
    let parts = Parts { factors: [product.a, product.b], span: cut.span, sums: &parts };
    parts.add_into(out, product.epilogue.unwrap_or(&plain), parts.sums.dtype()).map(|()| true)
}

fn launch(
    product: &Product<'_>,
    operands: &[Operand; 2],
    cut: Cut,
    out: &RawTensor,
    epilogue: &Epilogue,
) -> Result<()> {
    let ([batch, m, k, n], Cut { tiling, span, parts, tiles: [down, across] }) = (product.sizes(), cut);
    let grid = Grid { groups: parts * batch * down * across, size: tiling.workgroup_size() };
    let width = out.vector_width(&[n]).min(tiling.engine.run()).min(if out.dtype() == DType::Bool { 1 } else { 8 });
    let operands = operands.iter().map(|Operand { rows, .. }| (rows, rows.strides()[0], rows.strides()[1]));
    let counts = (Divisor(down * across), Divisor(batch), Divisor(across * BAND as usize), down);
    let output = (Out(out), epilogue.fused(&[batch], width));
    let arguments = (operands.collect::<Vec<_>>(), (m, n, k, span), counts, output, Const((tiling, width)));
    let launch = Launch::new(out.runtime(), "matmul_cores", grid, arguments, |arguments| {
        let (operands, (m, n, k, span), (tiles, batch, band, down), (out, epilogue), (tiling, width)) = arguments;
        tiling.engine.enter();
        hint_product(operands[0].0, operands[1].0, k, span);
        hint_resident_groups(tiling.resident_groups());
        let (layer, tile) = tiles.div_rem(group_id());
        let ((part, matrix), (band, tile)) = (batch.div_rem(layer), band.div_rem(tile));
        let (top, first_term) = (band * BAND, part * span);
        let height = (down - top).min(BAND);
        let corner = [(top + tile % height) * tiling.extent(0), tile / height * tiling.extent(1)];
        let (id, across) = (subgroup::id(), tiling.subgroups[1]);
        let own = [id / across * tiling.each[0], id % across * tiling.each[1]];

        let sides = [0, 1].map(|side| {
            let (array, spacing, pitch) = operands[side];
            let strides = if tiling.along_terms[side] { [pitch, 1.into()] } else { [1.into(), pitch] };
            let source = array.skip(matrix * spacing + corner[side] * strides[0] + first_term * strides[1]);
            let ([rows, columns], lines) = (tiling.stages_size(side), [m, n][side] - corner[side]);
            Side { stages: tiling.engine.tile(rows, columns), source, strides, lines, own: own[side] }
        });
        let sums = tiling.engine.zeros(tiling.each[0], tiling.each[1]);
        let pipeline = Pipeline { tiling, sides, terms: (k - first_term).min(span) };
        if tiling.stages > 1 {
            pipeline.add_up_in_stages(&sums)
        } else {
            pipeline.add_up(&sums)
        }

        let output =
            Output { matrix: out.skip(layer * m * n), size: [m, n], epilogue: epilogue.for_matrix(matrix), width };
        output.store(&pipeline, &sums, [corner[0] + own[0], corner[1] + own[1]]);
    });
    // SAFETY: the operands' rows are whole, aligned chunks, and only those within their sizes are read. Runs are
    // aligned, and within the result, whose shape the epilogue's inputs have.
    unsafe { launch.run_unchecked() }
}

/// One operand's way through workgroup memory.
struct Side {
    /// One below the other.
    stages: Tile<Dyn>,
    /// At the tile's first line and term.
    source: AnyArray,
    /// From line to line, and from term to term.
    strides: [Value<usize>; 2],
    /// How many there are from there on.
    lines: Value<usize>,
    /// The first of the tile's that this subgroup multiplies.
    own: Value<u32>,
}

struct Pipeline {
    tiling: Tiling,
    sides: [Side; 2],
    /// At least one.
    terms: Value<usize>,
}

impl Pipeline {
    /// A stage, as lines by terms.
    fn stage(&self, side: usize, stage: Value<u32>) -> Tile<Dyn> {
        let [rows, columns] = self.tiling.stage_size(side);
        let stage =
            self.sides[side].stages.part(if self.tiling.stages > 1 { stage * rows } else { stage }, 0, rows, columns);
        if self.tiling.along_terms[side] { stage } else { stage.transposed() }
    }

    /// Of the step that starts at a term, which may be past the last.
    fn fetch(&self, term: Value<usize>, stage: Value<u32>) -> [Fetch; 2] {
        [0, 1].map(|side| {
            let Side { source, strides, lines, .. } = self.sides[side];
            let size = [lines, self.terms - term.min(self.terms)];
            self.stage(side, stage).fetch(source.skip(term * strides[1]), strides, size, true)
        })
    }

    fn slice(&self, stage: Value<u32>, number: u32) -> (Left<Dyn>, Right<Dyn>) {
        let (terms, each) = (self.tiling.slice_terms(), self.tiling.each);
        let [a, b] =
            [0, 1].map(|side| self.stage(side, stage).part(self.sides[side].own, number * terms, each[side], terms));
        (a.left(), b.transposed().right())
    }

    /// The lines of the subgroup's sum at a row and a column, or past the matrix's edges the last ones.
    fn lines(&self, place: [Value<u32>; 2]) -> [Line; 2] {
        [0, 1].map(|side| {
            let Side { source, strides, lines, own, .. } = self.sides[side];
            Line { start: source.skip((lines - 1).min(own + place[side]) * strides[0]), stride: strides[1] }
        })
    }

    /// With one stage, and the next step on its way in registers.
    fn add_up(&self, sums: &Sums<Dyn>) {
        let (ahead, stage) = (Var::<usize>::new(0usize), Value::from(0u32));
        self.fetch(ahead.get(), stage).into_iter().for_each(Fetch::finish);
        repeat(|| {
            barrier();
            ahead.update(|ahead| ahead + self.tiling.depth);
            let next = self.fetch(ahead.get(), stage);
            for number in 0..self.tiling.slices() {
                let (left, right) = self.slice(stage, number);
                sums.add_product(&left, &right);
            }
            break_if(ahead.get().ge(self.terms));
            barrier();
            next.into_iter().for_each(Fetch::finish);
        });
    }

    /// With all stages in flight. The next slice is read while this one is multiplied, from step to step too.
    fn add_up_in_stages(&self, sums: &Sums<Dyn>) {
        let Tiling { stages, depth, .. } = self.tiling;
        let start = |term: Value<usize>, stage: Value<u32>| self.fetch(term, stage).into_iter().for_each(Fetch::finish);
        (0..stages).for_each(|stage| start(Value::from((stage * depth) as usize), stage.into()));
        await_fetches(2 * (stages - 1));
        barrier();
        let (term, stage) = (Var::<usize>::new(0usize), Var::new(0u32));
        let first = FactorsVar::new(self.slice(stage.get(), 0));
        repeat(|| {
            let spent = stage.get();
            let last = (1..self.tiling.slices()).fold(first.get(), |(left, right), number| {
                let next = self.slice(spent, number);
                sums.add_product(&left, &right);
                next
            });
            await_fetches(2 * (stages - 2));
            barrier();
            stage.set(spent.eq(stages - 1).select(0u32, spent + 1));
            let next = self.slice(stage.get(), 0);
            start(term.get() + stages * depth, spent);
            sums.add_product(&last.0, &last.1);
            first.set(next);
            term.update(|term| term + depth);
            break_if(term.get().ge(self.terms));
        });
        await_fetches(0);
    }
}

struct Output {
    matrix: AnyArray,
    size: [Value<usize>; 2],
    epilogue: Finisher,
    /// The neighbouring columns that are stored together, which divides the matrix's.
    width: u32,
}

impl Output {
    /// Past the edges the epilogue takes the last elements again, so that its loads need not wait for a branch.
    fn store(&self, pipeline: &Pipeline, sums: &Sums<Dyn>, corner: [Value<usize>; 2]) {
        let (tiling, mut strips) = (pipeline.tiling, Vec::new());
        let ([m, n], width, height) = (self.size, self.width, tiling.engine.shape()[0]);
        for top in (0..tiling.each[0]).step_by(height as usize) {
            let (elements, mut runs) = (sums.part(top, 0, height, tiling.each[1]).elements(), Vec::new());
            let columns: Vec<_> = elements.columns().into_iter().step_by(width as usize).collect();
            let suspects = Suspects::among(&elements.values().concat(), pipeline.sides[0].source);
            strips.push((suspects, top, [elements.rows(), elements.columns()]));
            for (row, values) in elements.rows().into_iter().zip(elements.values()) {
                let row = corner[0] + row + top;
                for (&column, run) in columns.iter().zip(values.chunks(width as usize)) {
                    let column = corner[1] + column;
                    runs.push((row, column, run, self.epilogue.read(row.min(m - 1), column.min(n - width), width)));
                }
            }
            for (row, column, sums, inputs) in runs {
                let run = self.epilogue.finish(sums, &inputs);
                when(row.lt(m) & column.lt(n), || self.matrix.store_many(row * n + column, &run));
            }
        }
        for (suspects, top, [rows, columns]) in strips {
            let count = columns.len() as u32;
            let place = |at: Value<u32>| [pick(&rows, at / count) + top, pick(&columns, at % count)];
            suspects.mend(
                pipeline.terms,
                |at| pipeline.lines(place(at)),
                |at, sum| {
                    let [row, column] = [0, 1].map(|side| corner[side] + place(at)[side]);
                    when(row.lt(m) & column.lt(n), || {
                        self.matrix.store(
                            row * n + column,
                            self.epilogue.finish(&[sum], &self.epilogue.read(row, column, 1))[0],
                        );
                    });
                },
            );
        }
    }
}
