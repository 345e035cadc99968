//! Adding up a tile from workgroup memory. Two stages take turns: while one is multiplied, the next step's loads are
//! in flight to the other, so a step costs one barrier.

use gpu_core::internal::{Any, AnyArray};
use gpu_ir::internal::Type;
use gpu_ir::{Value, Var, barrier, break_if, for_range, local_id, repeat, subgroup, target, when, workgroup_size};

use super::block::{Block, Sums};
use super::panel::{Panel, Reader, Step};
use super::tile::{PADDING, Tile};
use crate::collective::StateVar;

/// For each operand, two stages of `[term][line]`.
pub(super) fn declare(tile: Tile, ty: Type) -> [AnyArray; 2] {
    tile.extents().map(|extent| AnyArray::workgroup_of(ty, 2 * tile.depth * (extent + PADDING)))
}

pub(super) fn add_up(block: &Block, stages: [AnyArray; 2], sums: &Sums) {
    let depth = block.tile.depth;
    let sides = [0, 1].map(|side| Side::new(block.panels[side], stages[side], block.tile.extents()[side], depth));
    let load = |step| (sides[0].load(step), sides[1].load(step));
    let (next, stage) = (Var::new(block.odd_terms()), Var::<u32>::new(0u32));
    let loaded = StateVar::new(load(Step::First { count: next.get() }));
    repeat(|| {
        let (start, first_term, (a, b)) = (next.get(), stage.get(), loaded.get());
        sides[0].store(first_term, &a);
        sides[1].store(first_term, &b);
        barrier();
        let more = start.lt(block.terms);
        when(more, || loaded.set(load(Step::Whole { start })));
        multiply(block, &sides, first_term, sums);
        break_if(!more);
        next.set(start + depth);
        stage.set(first_term ^ depth);
    });
}

fn multiply(block: &Block, sides: &[Side; 2], first_term: Value<u32>, sums: &Sums) {
    let own = [0, 1].map(|side| sides[side].stages.skip(first_term * sides[side].pitch + block.places(side)[0]));
    let add_term = |term: Value<u32>| {
        let [a, b] = [0, 1].map(|side| {
            let (run, line) = (block.runs[side], own[side].skip(term * sides[side].pitch));
            let starts = (0..block.tile.each[side] / run).map(|number| number * run * block.tile.invocations[side]);
            starts.flat_map(|start| line.load_many(start, run)).collect::<Vec<_>>()
        });
        sums.add(&a, &b);
    };
    // Unrolled, the loads run ahead of the arithmetic, which takes registers.
    if !target().has_few_registers() {
        (0..block.tile.depth).for_each(|term| add_term(term.into()));
    } else {
        subgroup::pin_size();
        for_range(0u32, block.tile.depth, 1, add_term);
    }
}

/// An invocation's share in staging one operand.
struct Side {
    stages: AnyArray,
    pitch: u32,
    along_lines: bool,
    /// Each access, and where in a stage its first element goes.
    accesses: Vec<(Reader, Value<u32>)>,
}

impl Side {
    fn new(panel: Panel, stages: AnyArray, extent: u32, depth: u32) -> Self {
        let (pitch, along_lines, width) = (extent + PADDING, panel.access.along_lines, panel.access.width);
        // Neighbouring invocations follow the operand's memory.
        let (near_extent, far_extent) = if along_lines { (depth, extent) } else { (extent, depth) };
        let abreast = (near_extent / width).min(workgroup_size());
        let (first_near, first_far) = (local_id() % abreast * width, local_id() / abreast);
        let mut accesses = Vec::new();
        for far in (0..far_extent).step_by((workgroup_size() / abreast) as usize) {
            for near in (0..near_extent).step_by((abreast * width) as usize) {
                let arrange = |near, far| if along_lines { (far, near) } else { (near, far) };
                let ((line, term), (line_step, term_step)) =
                    (arrange(first_near, first_far), arrange(near.into(), far.into()));
                let slot = term * pitch + line + (term_step * pitch + line_step);
                accesses.push((panel.reader(line + line_step, term + term_step), slot));
            }
        }
        Self { stages, pitch, along_lines, accesses }
    }

    fn load(&self, step: Step) -> Vec<Vec<Any>> {
        self.accesses.iter().map(|(reader, _)| reader.read(step)).collect()
    }

    fn store(&self, first_term: Value<u32>, loaded: &[Vec<Any>]) {
        for (&(_, slot), values) in self.accesses.iter().zip(loaded) {
            let place = self.stages.skip(first_term * self.pitch + slot);
            if self.along_lines {
                (0u32..).zip(values).for_each(|(term, &value)| place.store(term * self.pitch, value));
            } else {
                place.store_many(0, values);
            }
        }
    }
}
