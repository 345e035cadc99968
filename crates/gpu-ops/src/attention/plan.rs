//! The sizes of a kernel's blocks, from what a device's registers and workgroup memory hold.

use std::iter::successors;

use gpu_core::internal::{RawTensor, knob};
use gpu_core::{DType, Error, ErrorKind, Result, Target};
use gpu_ir::internal::Dyn;
use gpu_ir::matrix::{Engine, SHARERS};

use super::choices::{choices, engine_for, is_cramped};
use super::problem::Problem;

/// Every engine's shape divides it.
pub(super) const GRAIN: u32 = 16;
/// Each slice computes all the scores again, so below this width spilling costs less than slicing.
const NARROWEST_SLICE: usize = 32;
/// Rows that are wider than this fit no device's workgroup memory in useful numbers.
pub(super) const WIDEST_WHOLE_ROW: usize = 1024;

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
    /// Whether the own rows stay in registers, and only pass through the other side's tiles.
    pub holds_own: bool,
    /// Whether the subgroups multiply in groups of [`SHARERS`]. Never with `holds_own`: `ptxas` lets other values
    /// overwrite a left factor that stays in registers from one turn of a loop to the next.
    pub shares: bool,
    /// Whether plain multiply-adds come a few at a time, in loops and branches. Intel's compiler reads all the factors of
    /// a run of code ahead, and spills them.
    pub is_cramped: bool,
    /// The workgroups that a compute unit's registers must hold.
    pub resident_groups: u32,
    /// Whether a forward pass can meet values whose sums leave the range.
    pub may_overflow: bool,
}

impl Plan {
    /// The best that fits, and into how many slices it cuts the result's columns.
    pub fn new(problem: &Problem, pass: Pass) -> Result<(Self, usize)> {
        let (q, target) = (&problem.q, problem.q.runtime().target());
        let engine = engine_for(q);
        let packs = engine.is_native() && !engine.is_opaque() && q.dtype().size() == 2 && problem.masks.is_empty();
        // The rest is for factors, which take more room unless they are packed, and for addresses.
        let is_cramped = is_cramped(engine, target);
        let least = if is_cramped { 40 } else { 48 };
        let registers = |plan: &Self| (plan.all_registers(target) * if packs { 76 } else { 51 } / 100).max(least);
        let memory = knob("attention_memory").map_or(target.workgroup_memory, |bytes| bytes as u32);
        let widths = [&problem.k, &problem.v].map(|x| x.shape()[3]);
        let widest = pass.summed().iter().map(|&position| widths[position]).max().unwrap_or(0);
        let may_overflow = pass == Pass::Forward && q.dtype() != DType::F16;
        let choices = choices(problem, pass, engine, memory);
        let doubled = |&slices: &usize| (slices < widest).then_some(2 * slices);
        let best = successors(Some(widest.div_ceil(WIDEST_WHOLE_ROW)), doubled).find_map(|slices| {
            let fits = |(plan, bytes): &(Self, u32)| {
                let is_least = (plan.rows, plan.block) == (engine.shape()[0], GRAIN);
                // Pieces take more addresses.
                let narrowest = NARROWEST_SLICE >> u32::from(is_cramped && plan.staging == Staging::InPieces);
                let may_spill = is_least && widest.div_ceil(slices) <= narrowest;
                let may_slice = !plan.shares && !plan.holds_own;
                (may_spill || plan.registers(q) <= registers(plan))
                    && plan.bytes(q) <= *bytes
                    && (slices == 1 || may_slice)
            };
            let mut sized = choices.iter().map(|&(plan, bytes)| (plan.for_widths(widths, slices), bytes));
            sized.find(fits).map(|(plan, _)| (Self { is_cramped, may_overflow, ..plan }, slices))
        });
        best.ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, format!("no block fits {memory} bytes of workgroup memory"))
        })
    }

    /// Without its widths.
    pub fn plain(engine: Engine<Dyn>, pass: Pass, subgroups: u32, (rows, block): (u32, u32), staging: Staging) -> Self {
        let ([terms, slice, staged], holds_own, shares, resident_groups) = ([[0; 2]; 3], false, false, 1);
        Self {
            engine,
            pass,
            subgroups,
            rows,
            block,
            terms,
            slice,
            staged,
            staging,
            holds_own,
            shares,
            is_cramped: false,
            resident_groups,
            may_overflow: false,
        }
    }

    fn for_widths(self, widths: [usize; 2], slices: usize) -> Self {
        let in_grains = |width: usize| width.next_multiple_of(GRAIN as usize) as u32;
        let slice =
            [0, 1].map(|i| if self.pass.summed().contains(&i) { in_grains(widths[i].div_ceil(slices)) } else { 0 });
        if self.staging == Staging::InPieces {
            return Self { slice, staged: slice, ..self };
        }
        let terms = widths.map(in_grains);
        let staged = [0, 1].map(|i| terms[i].max(slice[i] * slices as u32));
        Self { terms, slice, staged, ..self }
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

    /// The rows and columns of one tile for both of the other side's operands, and for the own rows before them.
    pub fn common_tile(&self) -> [u32; 2] {
        [self.all_rows().max(2 * self.staged_rows()), self.staged[0].max(self.staged[1])]
    }

    /// The own rows of the subgroups that skip a block only together.
    pub fn rows_in_step(&self) -> u32 {
        if self.shares { SHARERS * self.rows } else { self.rows }
    }

    /// What a lane can have. A compute unit holds 256 lanes that have the most.
    fn all_registers(&self, target: &Target) -> u32 {
        target.registers.min((target.registers + 1) * 256 / (self.workgroup_size() * self.resident_groups))
    }

    /// Those of a lane's sums and scores, and of the own rows that it holds.
    fn registers(&self, like: &RawTensor) -> u32 {
        let held: u32 = self.terms[..self.pass.products()].iter().filter(|_| self.holds_own).sum();
        let columns = self.slice[0] + self.slice[1] + self.pass.products() as u32 * self.block + held / 2;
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
        let [rows, columns] = self.common_tile();
        (if self.holds_own { tile(rows, columns) } else { own + others })
            + notes
            + self.subgroups * self.engine.scratch_bytes()
    }
}
