//! How a kernel finds its work: a job is one tile of one batch's output, over one part of K.

use gpu_ir::{Value, Var, break_if, group_count, group_id, repeat};

use super::variant::{TILE_ROWS, Variant};

/// Tiles are taken column by column in bands of this many rows of them, so that those in flight share operands in cache.
const BAND: u32 = 16;

type Word = Value<u32>;

/// The figures of a [`Cut`](super::plan::Cut). They have 32 bits, since a longer division is a call, across which
/// products cannot stay in flight.
pub(super) struct Schedule {
    variant: Variant,
    batches: Word,
    down: Word,
    across: Word,
    steps: Word,
    part_steps: Word,
    jobs: Word,
    /// The distinct matrices of A and of B.
    matrices: [Word; 2],
}

pub(super) struct Job {
    /// The tile's first row and column.
    pub corner: [Word; 2],
    pub batch: Word,
    /// The matrix of A and of B.
    pub operands: [Word; 2],
    /// The output's matrix: parts of K come one after the other, each with all the batches.
    pub matrix: Word,
    pub first_step: Word,
    pub end_step: Word,
}

impl Schedule {
    pub fn new(variant: Variant, counts: [Value<usize>; 6], matrices: [Value<usize>; 2]) -> Self {
        let [batches, down, across, steps, part_steps, jobs] = counts.map(Value::cast);
        Self { variant, batches, down, across, steps, part_steps, jobs, matrices: matrices.map(Value::cast) }
    }

    /// The workgroup's place in its cluster.
    pub fn rank(&self) -> Word {
        group_id().cast::<u32>() % self.variant.cluster
    }

    /// Runs `body` for each of this workgroup's jobs.
    pub fn for_each(&self, body: impl FnOnce(&Job)) {
        let [first, stride] = [group_id(), group_count()].map(|groups| groups.cast::<u32>() / self.variant.cluster);
        at_least_once(first, self.jobs, stride, |index| body(&self.job(index)));
    }

    fn job(&self, index: Word) -> Job {
        let (matrix, tile) = div_rem(index, self.down * self.across);
        let (part, batch) = div_rem(matrix, self.batches);
        let height = BAND / self.variant.cluster;
        let (band, in_band) = div_rem(tile, self.across * height);
        let (column, below_top) = div_rem(in_band, (self.down - band * height).min(height));
        let (row, first_step) =
            ((band * height + below_top) * self.variant.cluster + self.rank(), part * self.part_steps);
        Job {
            corner: [row * TILE_ROWS, column * self.variant.columns],
            batch,
            operands: self.matrices.map(|matrices| batch.min(matrices - 1)),
            matrix,
            first_step,
            end_step: (first_step + self.part_steps).min(self.steps),
        }
    }
}

impl Job {
    pub fn for_each_step(&self, body: impl FnOnce(Word)) {
        at_least_once(self.first_step, self.end_step, 1.into(), body);
    }
}

/// A loop over a range that is not empty.
fn at_least_once(start: Word, end: Word, step: Word, body: impl FnOnce(Word)) {
    let next = Var::<u32>::new(start);
    repeat(|| {
        body(next.get());
        next.update(|next| next + step);
        break_if(next.get().ge(end));
    });
}

fn div_rem(dividend: Word, divisor: Word) -> (Word, Word) {
    let quotient = dividend / divisor;
    (quotient, dividend - quotient * divisor)
}
