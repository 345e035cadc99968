//! The sizes of a kernel's blocks, from what a device's registers and workgroup memory hold.

use std::iter::successors;

use gpu_core::internal::{RawTensor, knob};
use gpu_core::{DeviceKind, Error, ErrorKind, Result};
use gpu_ir::internal::Dyn;
use gpu_ir::matrix::Engine;

use super::problem::Problem;

/// Every engine's shape divides it.
pub(super) const GRAIN: u32 = 16;
/// Each slice computes all the scores again, so below this width spilling costs less than slicing.
const NARROWEST_SLICE: usize = 32;
/// Rows that are wider than this fit no device's workgroup memory in useful numbers.
const WIDEST_WHOLE_ROW: usize = 1024;

/// A workgroup has some rows of its own, of the queries or of the keys, and goes through the other side in blocks.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(super) enum Pass {
    /// It has rows of `q`, and goes through `k` and `v`.
    Forward,
    /// It has rows of `q` and of the result's gradient, and goes through `k` and `v`.
    ByQueries,
    /// It has rows of `k` and `v`, and goes through `q` and the result's gradient.
    ByKeys,
}

impl Pass {
    /// How many of its own operands are multiplied by the other side's, each by the one in the same position.
    pub fn products(self) -> usize {
        if self == Self::Forward { 1 } else { 2 }
    }

    /// The positions of the other side's operands whose rows it weighs and sums.
    pub fn summed(self) -> &'static [usize] {
        match self {
            Self::Forward => &[1],
            Self::ByQueries => &[0],
            Self::ByKeys => &[0, 1],
        }
    }
}

/// How rows pass through workgroup memory.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(super) enum Staging {
    /// The next block is copied during the work on this one.
    Ahead,
    InTurn,
    /// Whole rows do not fit, so both sides come [`GRAIN`] columns at a time.
    InPieces,
}

#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Plan {
    pub engine: Engine<Dyn>,
    pub pass: Pass,
    pub subgroups: u32,
    /// The own rows of one subgroup.
    pub rows: u32,
    /// The other side's rows in one block.
    pub block: u32,
    /// The widths of `k` and of `v`, in whole grains. Rows that come in pieces have 0.
    pub terms: [u32; 2],
    /// The columns of each that one workgroup sums, or 0.
    pub slice: [u32; 2],
    /// The widths of the other side's tiles.
    pub staged: [u32; 2],
    pub staging: Staging,
}

impl Plan {
    /// The best that fits, and into how many slices it cuts the result's columns.
    pub fn new(problem: &Problem, pass: Pass) -> Result<(Self, usize)> {
        let (q, target) = (&problem.q, problem.q.runtime().target());
        let engine = engine_for(q);
        let packs = engine.is_native() && !engine.is_opaque() && q.dtype().size() == 2 && problem.masks.is_empty();
        // The rest is for factors, which take more room unless they are packed, and for addresses.
        let registers = (target.registers * if packs { 76 } else { 51 } / 100).max(48);
        let memory = knob("attention_memory").map_or(target.workgroup_memory, |bytes| bytes as u32);
        let widths = [&problem.k, &problem.v].map(|x| x.shape()[3]);
        let widest = pass.summed().iter().map(|&position| widths[position]).max().unwrap_or(0);
        let choices = choices(problem, pass, engine, memory);

        let doubled = |&slices: &usize| (slices < widest).then_some(2 * slices);
        let best = successors(Some(widest.div_ceil(WIDEST_WHOLE_ROW)), doubled).find_map(|slices| {
            let fits = |(plan, bytes): &(Self, u32)| {
                let is_least = (plan.rows, plan.block) == (engine.shape()[0], GRAIN);
                let may_spill = is_least && widest.div_ceil(slices) <= NARROWEST_SLICE;
                (may_spill || plan.registers(q) <= registers) && plan.bytes(q) <= *bytes
            };
            let mut sized = choices.iter().map(|&(plan, bytes)| (plan.for_widths(widths, slices), bytes));
            sized.find(fits).map(|(plan, _)| (plan, slices))
        });
        best.ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, format!("no block fits {memory} bytes of workgroup memory"))
        })
    }

    fn for_widths(self, widths: [usize; 2], slices: usize) -> Self {
        let in_grains = |width: usize| width.next_multiple_of(GRAIN as usize) as u32;
        let slice =
            [0, 1].map(|i| if self.pass.summed().contains(&i) { in_grains(widths[i].div_ceil(slices)) } else { 0 });
        if self.staging == Staging::InPieces {
            return Self { slice, staged: slice, ..self };
        }
        let terms = widths.map(in_grains);
        Self { terms, slice, staged: [0, 1].map(|i| terms[i].max(slice[i] * slices as u32)), ..self }
    }

    pub fn workgroup_size(&self) -> u32 {
        self.subgroups * self.engine.lanes()
    }

    /// The own rows of a workgroup.
    pub fn all_rows(&self) -> u32 {
        self.subgroups * self.rows
    }

    /// The other side's rows that workgroup memory holds.
    pub fn staged_rows(&self) -> u32 {
        if self.staging == Staging::Ahead { 2 * self.block } else { self.block }
    }

    /// Those of a lane's sums and scores.
    fn registers(&self, like: &RawTensor) -> u32 {
        let columns = self.slice[0] + self.slice[1] + self.pass.products() as u32 * self.block;
        self.rows * columns / self.engine.lanes() * (like.dtype().register().bytes() / 4)
    }

    fn bytes(&self, like: &RawTensor) -> u32 {
        let tile = |rows, columns| if columns == 0 { 0 } else { self.engine.tile_bytes(rows, columns) };
        let own = match self.staging {
            Staging::InPieces => tile(self.all_rows(), GRAIN) + tile(self.block, GRAIN),
            _ => self.terms[..self.pass.products()].iter().map(|&terms| tile(self.all_rows(), terms)).sum(),
        };
        let others: u32 = self.staged.iter().map(|&columns| tile(self.staged_rows(), columns)).sum();
        let notes =
            if self.pass == Pass::ByKeys { 3 * self.staged_rows() * like.dtype().register().bytes() } else { 0 };
        own + others + notes + self.subgroups * self.engine.scratch_bytes()
    }
}

/// A software driver's matrices are slower than its multiply-adds. The knob `matmul_cores` forces them.
fn engine_for(x: &RawTensor) -> Engine<Dyn> {
    let (info, accuracy) = (x.runtime().info(), x.runtime().matmul_precision().accuracy());
    let mut target = info.target.clone();
    if info.kind == DeviceKind::Software && knob("matmul_cores").is_none() {
        target.matrix_units.clear();
    }
    Engine::of(&target, x.dtype().format(), accuracy)
}

/// Plans without their widths, the best first, each with the workgroup memory that it may take.
fn choices(problem: &Problem, pass: Pass, engine: Engine<Dyn>, memory: u32) -> Vec<(Plan, u32)> {
    let target = problem.q.runtime().target();
    let most = (128 / engine.lanes()).clamp(4, 64).min(target.max_workgroup_size / engine.lanes());
    let shapes = block_shapes(problem, pass, engine, most);
    let mut choices = Vec::new();
    let mut offer = |bytes, fewest_subgroups: u32, least_block, stagings: &[Staging]| {
        for subgroups in successors(Some(most), |&count| (count > fewest_subgroups.max(1)).then_some(count / 2)) {
            for &(rows, block) in shapes.iter().filter(|&&(_, block)| block >= least_block) {
                let [terms, slice, staged] = [[0; 2]; 3];
                let plan = |staging| Plan { engine, pass, subgroups, rows, block, terms, slice, staged, staging };
                choices.extend(stagings.iter().map(|&staging| (plan(staging), bytes)));
            }
        }
    };
    if problem.k.shape()[3].max(problem.v.shape()[3]) <= WIDEST_WHOLE_ROW {
        let whole: &[_] = if target.async_copies { &[Staging::Ahead, Staging::InTurn] } else { &[Staging::InTurn] };
        // Where a workgroup could have all of a compute unit's memory, two should fit.
        if memory > 64 << 10 {
            offer(memory / 2 - 1024, most, 2 * GRAIN, whole);
        }
        offer(memory, most / 2, GRAIN, whole);
    }
    offer(memory, 1, GRAIN, &[Staging::InPieces]);
    choices
}

/// A subgroup's rows and a block's, the best first. More rows use each factor more often once it is in registers.
fn block_shapes(problem: &Problem, pass: Pass, engine: Engine<Dyn>, subgroups: u32) -> Vec<(u32, u32)> {
    let (own, other) = if pass == Pass::ByKeys { (&problem.k, &problem.q) } else { (&problem.q, &problem.k) };
    let (heads, length, others) = (own.shape()[0] * own.shape()[1], own.shape()[2], other.shape()[2]);
    let (least, units) = (engine.shape()[0], own.runtime().info().compute_units as usize);
    let few_rows = (subgroups * least) as usize;
    let is_large = length > few_rows && heads * length.div_ceil(2 * few_rows) >= units;
    let is_tall = knob("attention_tall").map_or(is_large, |wanted| wanted != 0);
    let longest = match others {
        // Without a matrix unit, each term is instructions of its own.
        _ if !engine.is_native() && own.runtime().target().registers <= 64 => GRAIN,
        _ if !engine.is_native() => 32,
        ..=32 => 32,
        _ if problem.causal || others.next_multiple_of(128) > others + others / 16 => 64,
        _ => 128,
    };
    let blocks = [128, 64, 32, GRAIN].into_iter().filter(|&block| (longest.min(32)..=longest).contains(&block));
    let rows = [2 * least, least].into_iter().skip(usize::from(!is_tall));
    rows.flat_map(|rows| blocks.clone().map(move |block| (rows, block))).chain([(least, GRAIN)]).collect()
}
