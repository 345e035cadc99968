//! Whether a product goes to the tensor cores, and how it is cut into tiles for them.

use gpu_core::internal::{Product, knob};
use gpu_core::{DType, DeviceKind, Target};
use gpu_ir::internal::Dyn;
use gpu_ir::matrix::Engine;

/// Tensor cores may cut their sums towards zero, which over more terms would show in `f16`.
const LONGEST_SPAN: usize = 1 << 16;

/// The engine, if it has tensor cores that are likely to win. The knob `matmul_cores` forces them at any size.
pub(super) fn engine_for(product: &Product<'_>, aligned: [bool; 2]) -> Option<Engine<Dyn>> {
    let info = product.out.runtime().info();
    let engine = Engine::of(&info.target, product.a.dtype().format(), product.precision.accuracy());
    let wins = info.kind != DeviceKind::Software && product.suits_tensor_cores(aligned);
    (engine.is_native() && (wins || knob("matmul_cores").is_some())).then_some(engine)
}

/// All that the kernel's code depends on, but for its output. Each pair is for `a` and the rows, then `b` and the columns.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Tiling {
    pub engine: Engine<Dyn>,
    /// Whether an operand is contiguous along the inner dim.
    pub along_terms: [bool; 2],
    pub subgroups: [u32; 2],
    /// A subgroup's sums.
    pub each: [u32; 2],
    /// The terms of a step.
    pub depth: u32,
    /// The steps that workgroup memory holds.
    pub stages: u32,
}

impl Tiling {
    /// Those that the device has room for, largest first.
    fn family(target: &Target, engine: Engine<Dyn>, along_terms: [bool; 2]) -> Vec<Self> {
        let is_roomy = engine.is_opaque() && target.registers > 128;
        let blocks: &[_] = match engine.lanes() {
            // Split factors take twice the registers.
            32.. if engine.splits() => &[([4, 2], [32, 32]), ([2, 2], [32, 32])],
            // These are read from workgroup memory slowly, so each read serves as many sums as the registers hold.
            32.. if is_roomy => &[([2, 2], [64, 64]), ([4, 2], [32, 32]), ([2, 2], [32, 32])],
            32.. => &[([2, 4], [64, 32]), ([4, 2], [32, 32]), ([2, 2], [32, 32])],
            // Level Zero doubles the registers of a kernel that uses XMX, and Vulkan does not.
            16 if !engine.is_opaque() => &[([4, 4], [32, 32]), ([2, 4], [32, 16])],
            16 => &[([4, 4], [32, 16]), ([4, 4], [16, 16])],
            _ if !engine.is_opaque() => &[([8, 4], [16, 32]), ([4, 4], [16, 16])],
            _ => &[([4, 4], [16, 16])],
        };
        // Each is the slices of a step, and the stages.
        let pipelines: &[_] = match target.async_copies {
            true => &[(4, 3), (2, 4), (2, 2)],
            // Intel's compiler reads all of a step's slices ahead, and would spill.
            false if engine.lanes() < 32 => &[(2, 1)],
            // Little workgroup memory lets three workgroups share a compute unit.
            false if is_roomy => &[(2, 1)],
            false => &[(4, 1), (2, 1)],
        };
        let fitting = blocks.iter().filter_map(|&(subgroups, each)| {
            let tiling = |&(slices, stages)| Self {
                engine,
                along_terms,
                subgroups,
                each,
                depth: slices * engine.shape()[2],
                stages,
            };
            pipelines.iter().map(tiling).find(|tiling| tiling.fits(target))
        });
        fitting.collect()
    }

    fn fits(self, target: &Target) -> bool {
        let staged =
            [0, 1].map(|side| self.stages_size(side)).map(|[rows, columns]| self.engine.tile_bytes(rows, columns));
        let scratch = self.subgroups[0] * self.subgroups[1] * self.engine.sums_scratch_bytes();
        self.workgroup_size() <= target.max_workgroup_size && staged[0] + staged[1] + scratch <= target.workgroup_memory
    }

    pub fn workgroup_size(self) -> u32 {
        self.subgroups[0] * self.subgroups[1] * self.engine.lanes()
    }

    /// The tile's rows or columns.
    pub fn extent(self, side: usize) -> u32 {
        self.subgroups[side] * self.each[side]
    }

    /// Of an operand's step, as it lies in memory.
    pub fn stage_size(self, side: usize) -> [u32; 2] {
        if self.along_terms[side] { [self.extent(side), self.depth] } else { [self.depth, self.extent(side)] }
    }

    pub fn stages_size(self, side: usize) -> [u32; 2] {
        let [rows, columns] = self.stage_size(side);
        [self.stages * rows, columns]
    }

    /// The terms that a subgroup holds at a time. Split factors are added to the sums once for each slice.
    pub fn slice_terms(self) -> u32 {
        self.engine.shape()[2] * if self.engine.splits() { 2 } else { 1 }
    }

    pub fn slices(self) -> u32 {
        self.depth / self.slice_terms()
    }

    /// Two workgroups hide each other's barriers, where their registers allow.
    pub fn resident_groups(self) -> u32 {
        if self.each[0] <= 32 && self.engine.shape()[2] == 16 { 2 } else { 1 }
    }
}

/// A tiling, and a cut of the inner dim into spans that separate workgroups add up.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    pub tiling: Tiling,
    /// Down and across.
    pub tiles: [usize; 2],
    pub span: usize,
    pub parts: usize,
}

impl Cut {
    /// The cut with the least estimated time. The knobs `matmul_cores` and `matmul_cores_parts` choose another.
    pub fn best(product: &Product<'_>, engine: Engine<Dyn>, along_terms: [bool; 2]) -> Option<Self> {
        let (info, dtype, [batch, m, k, n]) = (product.out.runtime().info(), product.a.dtype(), product.sizes());
        let (mut family, units) = (Tiling::family(&info.target, engine, along_terms), info.compute_units as usize);
        if let Some(forced) = knob("matmul_cores").filter(|_| !family.is_empty()) {
            family = vec![family[forced % family.len()]];
        }
        let fewest = if dtype == DType::F64 { 1 } else { k.div_ceil(LONGEST_SPAN) };
        let cuts = family.into_iter().flat_map(|tiling| {
            let tiles = [m.div_ceil(tiling.extent(0) as usize), n.div_ceil(tiling.extent(1) as usize)];
            [0, 1, 2, 3].map(|waves| {
                let parts = knob("matmul_cores_parts").unwrap_or(waves * units / (batch * tiles[0] * tiles[1]));
                let span = k.div_ceil(parts.max(fewest)).next_multiple_of(tiling.depth as usize);
                Self { tiling, tiles, span, parts: k.div_ceil(span) }
            })
        });
        cuts.min_by_key(|cut| cut.cycles(dtype, batch, m * n, units))
    }

    /// A rough time, with an H100's figures.
    fn cycles(&self, dtype: DType, batch: usize, outputs: usize, units: usize) -> usize {
        const LAUNCH: usize = 5000;
        let [rows, columns] = [0, 1].map(|side| self.tiling.extent(side) as usize);
        let slowness = if self.tiling.engine.splits() { 3 } else { 1 + usize::from(dtype == DType::F64) };
        // For each 128 bytes of the inner dim: the tensor cores' time, and that of staging.
        let step = rows * columns * slowness / 16 + 2 * (rows + columns);
        let per_tile = (self.span * dtype.size()).div_ceil(128).saturating_mul(step) + 500 + rows * columns / 16;
        let waves = (self.parts * batch * self.tiles[0] * self.tiles[1]).div_ceil(units);
        let adding_parts = if self.parts > 1 { LAUNCH + self.parts * batch * outputs / (3 * units / 2) } else { 0 };
        waves.saturating_mul(per_tile).saturating_add(adding_parts)
    }
}
