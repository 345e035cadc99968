//! The family of tiles, and the choice among them.

use gpu_core::internal::{Runtime, knob};
use gpu_core::{DType, Target};

/// How the invocations of a workgroup pass the operands to each other.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub(super) enum Sharing {
    WorkgroupMemory,
    Shuffles,
}

/// A workgroup's part of the result. Each pair is for rows, then columns.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Tile {
    pub invocations: [u32; 2],
    /// The sums that one invocation keeps in registers.
    pub each: [u32; 2],
    /// The terms of each sum that are loaded together.
    pub depth: u32,
    pub sharing: Sharing,
}

const fn staged(invocations: [u32; 2], each: [u32; 2], depth: u32) -> Tile {
    Tile { invocations, each, depth, sharing: Sharing::WorkgroupMemory }
}

/// The first serves every device.
const STAGED: &[Tile] = &[
    staged([16, 8], [2, 4], 8),
    staged([16, 16], [4, 4], 16),
    staged([32, 4], [4, 4], 8),
    staged([4, 32], [4, 4], 8),
    staged([16, 8], [8, 8], 8),
    staged([16, 16], [8, 8], 8),
    staged([8, 16], [16, 8], 8),
];
/// For a thin product that is over so soon that its time is that of its steps' waits for memory.
const DEEP: Tile = staged([32, 4], [2, 4], 32);
/// Its workgroups on each compute unit.
const DEEP_GROUPS: u32 = 4;
/// The most elements of such a product's left factor.
const FEW_ELEMENTS: usize = 1 << 23;

/// Spare elements in each line of workgroup memory, so that a transposing store spreads over the banks.
pub(super) const PADDING: u32 = 4;
/// Registers for addresses and counters.
const OTHER_REGISTERS: u32 = 24;
/// The fewest terms that are worth a workgroup of their own.
const SHORTEST_SPAN: usize = 64;

// The cost model counts in multiply-adds of one compute unit.
/// Starting and storing a tile, in terms of its sums.
const TILE_OVERHEAD_TERMS: usize = 24;
const COST_PER_STAGED_ELEMENT: usize = 12;
/// Of one more launch.
const LAUNCH_COST: usize = 700_000;
/// Of writing a partial sum and reading it again.
const COST_PER_PARTIAL_SUM: usize = 80;

impl Tile {
    pub fn workgroup_size(self) -> u32 {
        self.invocations[0] * self.invocations[1]
    }

    /// Rows and columns.
    pub fn extents(self) -> [u32; 2] {
        [0, 1].map(|side| self.invocations[side] * self.each[side])
    }

    /// An invocation's rows and columns come in runs of so many neighbours, for sums of so many bytes.
    pub fn runs(self, bytes: u32) -> [u32; 2] {
        match self.sharing {
            Sharing::WorkgroupMemory => self.each.map(|each| each.min(16 / bytes)),
            Sharing::Shuffles => [self.each[0], 1],
        }
    }

    /// The distance between the local ids that have neighbouring runs of columns. NVIDIA's workgroup memory serves
    /// vectors twice as fast if pairs of neighbouring lanes want the same one, which 2 gives for both operands.
    pub fn column_spacing(self) -> u32 {
        if self.sharing == Sharing::WorkgroupMemory { 2 } else { 1 }
    }

    /// The tiles that cover a result, down and across.
    pub fn counts(self, m: usize, n: usize) -> [usize; 2] {
        let [rows, columns] = self.extents();
        [m.div_ceil(rows as usize), n.div_ceil(columns as usize)]
    }

    /// What an invocation needs for sums of so many bytes.
    pub fn registers(self, bytes: u32) -> u32 {
        let ([rows, columns], [down, across]) = (self.each, self.extents());
        let in_flight = match self.sharing {
            Sharing::WorkgroupMemory => (down + across) * self.depth / self.workgroup_size(),
            Sharing::Shuffles => 0,
        };
        (rows * columns + rows + columns + in_flight) * bytes / 4 + OTHER_REGISTERS
    }

    /// Whether so many workgroups of it fit what one may have.
    fn fits(self, target: &Target, bytes: u32, groups: u32) -> bool {
        let [rows, columns] = self.extents();
        let memory = 2 * self.depth * (rows + columns + 2 * PADDING) * bytes;
        self.workgroup_size() <= target.max_workgroup_size
            && self.registers(bytes) <= target.registers
            && (self.sharing == Sharing::Shuffles || groups * memory <= target.workgroup_memory)
    }

    /// The tiles that a device can run for sums of `dtype`, of which there is at least one.
    pub fn family(target: &Target, dtype: DType) -> Vec<Self> {
        let bytes = dtype.size() as u32;
        let lanes = target.subgroup_size;
        let shuffled =
            Self { invocations: [128 / lanes, lanes], each: [8, 8 / bytes], depth: 4, sharing: Sharing::Shuffles };
        let larger = STAGED[1..].iter().copied().chain([shuffled]).filter(|tile| tile.fits(target, bytes, 1));
        let tiles: Vec<_> = std::iter::once(STAGED[0]).chain(larger).collect();
        if let Some(forced) = knob("matmul_tile") {
            return vec![tiles[forced % tiles.len()]];
        }
        tiles
    }

    /// The same extents with at most 64 sums to an invocation, for a kernel that does more than store them.
    pub fn lightened(self, target: &Target) -> Self {
        let spread =
            staged([2 * self.invocations[0], self.invocations[1]], [self.each[0] / 2, self.each[1]], self.depth);
        let is_heavy = self.each[0] * self.each[1] > 64;
        if is_heavy && spread.workgroup_size() <= target.max_workgroup_size { spread } else { self }
    }

    /// Of one term of all the tile's sums.
    fn cost_per_term(self, target: &Target) -> usize {
        let ([rows, columns], [down, across]) = (self.each, self.extents());
        let per_invocation = rows * columns
            + match self.sharing {
                Sharing::WorkgroupMemory => 2 * (rows + columns),
                // Intel's GPUs, which have the few registers, read another lane's as part of the multiply-add.
                Sharing::Shuffles if target.has_few_registers() && target.subgroup_size >= 8 => 6 * columns,
                Sharing::Shuffles => 8 * (rows + columns),
            };
        (per_invocation * self.workgroup_size()) as usize + COST_PER_STAGED_ELEMENT * (down + across) as usize
    }
}

/// A tile, and a cut of the inner dim into spans that separate workgroups add up.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub tile: Tile,
    pub span: usize,
    pub splits: usize,
}

impl Plan {
    /// The cheapest plan for `batch` products of `[m, k]` by `[k, n]` with at least so many splits, or the nearest
    /// number that whole steps allow.
    pub fn choose(runtime: &Runtime, dtype: DType, [batch, m, k, n]: [usize; 4], least_splits: usize) -> Self {
        let units = runtime.info().compute_units as usize;
        let tiles = |tile: Tile| batch * tile.counts(m, n).iter().product::<usize>();
        let plans = Tile::family(runtime.target(), dtype).into_iter().flat_map(|tile| {
            // Whole waves of workgroups, two to a compute unit.
            let waves = (least_splits * tiles(tile)).div_ceil(2 * units);
            let filling = (waves * 2 * units / tiles(tile)).min(k / SHORTEST_SPAN).max(least_splits);
            [least_splits, filling].map(|splits| Self::new(tile, k, knob("matmul_splits").unwrap_or(splits)))
        });
        let cost = |plan: &Self| {
            // A workgroup that is alone on its compute unit cannot hide its waits.
            let half_turns = (2 * (tiles(plan.tile) * plan.splits).div_ceil(units)).max(3);
            let per_tile = (plan.span + TILE_OVERHEAD_TERMS) * plan.tile.cost_per_term(runtime.target());
            let merging = LAUNCH_COST + (batch * m * n).saturating_mul(plan.splits * COST_PER_PARTIAL_SUM) / units;
            half_turns.saturating_mul(per_tile) / 2 + if plan.splits > 1 { merging } else { 0 }
        };
        let best = plans.min_by_key(cost).expect("the first tile serves every device");
        let is_brief = n <= DEEP.extents()[1] as usize && batch * m * k <= FEW_ELEMENTS && best.splits > least_splits;
        let is_free = knob("matmul_tile").or(knob("matmul_splits")).is_none() && !runtime.target().lockstep;
        if is_brief && is_free && DEEP.fits(runtime.target(), dtype.size() as u32, DEEP_GROUPS) {
            return Self::new(
                DEEP,
                k,
                (DEEP_GROUPS as usize * units / tiles(DEEP)).min(k / SHORTEST_SPAN).max(least_splits),
            );
        }
        best
    }

    pub fn new(tile: Tile, k: usize, splits: usize) -> Self {
        let span = k.div_ceil(splits).next_multiple_of(tile.depth as usize);
        Self { tile, span, splits: k.div_ceil(span) }
    }
}
