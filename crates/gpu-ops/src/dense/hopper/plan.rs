//! Whether a product takes a pipeline, and how it is cut into jobs.

use gpu_core::internal::{Product, knob};
use gpu_core::{DType, Precision};

use super::is_copyable;
use super::variant::{Arithmetic, SLICES, TILE_ROWS};
use crate::dense::operand::Operand;

/// Coordinates and job numbers have 32 bits, with room for a tile past the edge.
const LARGEST_SIZE: usize = 1 << 30;

/// The kernel's arithmetic, if the device has a pipeline for it and that is likely to win.
///
/// The knob `matmul_pipeline` forces it at any size.
pub(super) fn choose(product: &Product<'_>) -> Option<Arithmetic> {
    if !product.out.runtime().target().pipelines {
        return None;
    }
    let arithmetic = match (product.a.dtype(), product.precision) {
        (DType::F16, _) => Arithmetic::F16,
        (DType::Bf16, _) => Arithmetic::Bf16,
        (DType::F32, Precision::Full) => Arithmetic::SplitF32,
        (DType::F32, Precision::Tf32) => Arithmetic::Tf32,
        _ => return None,
    };
    let [batches, m, k, n] = product.sizes();
    let most_tiles = batches * m.div_ceil(TILE_ROWS as usize) * n.div_ceil(32);
    let fits = m.max(k).max(n).max(most_tiles) <= LARGEST_SIZE;
    let wins = product.suits_tensor_cores(Operand::of(product, true).each_ref().map(is_copyable));
    (fits && (wins || knob("matmul_pipeline").is_some())).then_some(arithmetic)
}

/// How a product is cut into jobs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Cut {
    pub columns: u32,
    pub cluster: u32,
    pub down: usize,
    pub across: usize,
    pub steps: usize,
    pub part_steps: usize,
    pub parts: usize,
    pub jobs: usize,
}

impl Cut {
    /// The cut with the least estimated time. The knobs `matmul_pipeline_columns`, `_parts` and `_cluster` override it.
    pub fn best(arithmetic: Arithmetic, sizes: [usize; 4], units: usize, whole_sectors: bool) -> Self {
        let [batches, m, k, n] = sizes;
        let (rows_of_tiles, steps) = (m.div_ceil(TILE_ROWS as usize), k.div_ceil(arithmetic.line() as usize));
        let cut = |columns: u32, parts: usize| {
            let across = n.div_ceil(columns as usize);
            // A cluster saves reads of L2, which matter once the GPU is full, but an odd row of tiles wastes its twin.
            let pays = batches * rows_of_tiles * across >= units && (rows_of_tiles % 2 == 0 || rows_of_tiles > 40);
            let wanted = knob("matmul_pipeline_cluster").map_or(pays, |size| size > 1);
            let cluster = if wanted && arithmetic.clusters(columns) { 2 } else { 1 };
            let part_steps = steps.div_ceil(knob("matmul_pipeline_parts").unwrap_or(parts).max(1));
            let (down, parts) = (rows_of_tiles.div_ceil(cluster as usize), steps.div_ceil(part_steps));
            Self { columns, cluster, down, across, steps, part_steps, parts, jobs: parts * batches * down * across }
        };
        let widths = arithmetic.columns();
        let forced = knob("matmul_pipeline_columns").and_then(|wanted| widths.iter().find(|&&c| c as usize == wanted));
        let cuts = forced.map_or(widths, std::slice::from_ref).iter().flat_map(|&columns| {
            let whole = cut(columns, 1);
            let tiles = whole.jobs * whole.cluster as usize;
            [whole].into_iter().chain([1, 2, 3].map(|waves| cut(columns, waves * units / tiles)))
        });
        cuts.min_by_key(|cut| cut.cycles(arithmetic, batches * m * n, units, whole_sectors))
            .expect("every arithmetic has a tile")
    }

    /// Many short parts have so little rounding error that the tensor cores' bias would be most of it, so they sum less.
    pub fn summed_slices(&self, arithmetic: Arithmetic) -> u32 {
        if arithmetic == Arithmetic::SplitF32 && self.parts >= 6 { SLICES / 2 } else { SLICES }
    }

    /// A rough time, with an H100's figures.
    fn cycles(&self, arithmetic: Arithmetic, outputs: usize, units: usize, whole_sectors: bool) -> usize {
        const LAUNCH: usize = 5000;
        let sums_per_cycle = units * 200 / 132;
        let columns = self.columns as usize;
        let lines = TILE_ROWS as usize + columns / self.cluster as usize;
        let step = match arithmetic {
            Arithmetic::SplitF32 => 400 + 10 * columns,
            // The tensor cores' time, or else that of reading the tiles from L2.
            _ => (256 + 3 * columns).max(if whole_sectors { 80 + 5 * lines / 2 } else { 5 * lines }),
        };
        let waves = (self.jobs * self.cluster as usize).div_ceil(units);
        let adding_parts = if self.parts > 1 { LAUNCH + self.parts * outputs / sums_per_cycle } else { 0 };
        waves * (self.part_steps * step + 500 + 8 * columns) + adding_parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const H100_UNITS: usize = 132;

    #[test]
    fn a_cut_covers_the_product_and_leaves_no_job_empty() {
        let sides = [1, 17, 128, 129, 1000, 4097, 1 << 20];
        let shapes = sides.iter().flat_map(|&m| sides.iter().flat_map(move |&k| sides.map(|n| [3, m, k, n])));
        for sizes @ [_, m, k, n] in shapes {
            for arithmetic in [Arithmetic::Bf16, Arithmetic::SplitF32] {
                let cut = Cut::best(arithmetic, sizes, H100_UNITS, true);
                let just_covers = |count: usize, each: usize, size| (count - 1) * each < size && size <= count * each;
                assert!(just_covers(cut.down, (TILE_ROWS * cut.cluster) as usize, m), "{sizes:?}: {cut:?}");
                assert!(just_covers(cut.across, cut.columns as usize, n), "{sizes:?}: {cut:?}");
                assert!(just_covers(cut.parts, cut.part_steps * arithmetic.line() as usize, k), "{sizes:?}: {cut:?}");
            }
        }
    }

    #[test]
    fn only_a_product_with_few_tiles_is_cut_along_k() {
        let parts = |sizes| Cut::best(Arithmetic::SplitF32, sizes, H100_UNITS, true).parts;
        assert_eq!(parts([1, 4096, 4096, 4096]), 1);
        assert_eq!(parts([1, 128, 1 << 20, 128]), H100_UNITS);
    }
}
