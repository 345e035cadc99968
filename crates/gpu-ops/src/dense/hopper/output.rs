//! Storing a subgroup's sums: 16 rows, as four values for every 8 columns. A lane holds two neighbouring columns of the
//! rows `lane / 4` and 8 below. They leave through workgroup memory, in pieces of one line for each row.

use gpu_core::internal::{Any, AnyArray, Finisher};
use gpu_ir::code::Factor;
use gpu_ir::internal::Format;
use gpu_ir::pipeline::{Map, await_stores, pack, show_writes};
use gpu_ir::{Array, Value, subgroup, when};

use super::schedule::Job;
use super::variant::{LINE, LINE_WORDS, MULTIPLIERS, Variant};

pub(super) const ROWS: u32 = 16;
const PIECE_WORDS: u32 = ROWS * LINE_WORDS;

type Word = Value<u32>;

pub(super) struct Output {
    variant: Variant,
    tensor: AnyArray,
    /// If its rows are aligned.
    map: Option<Map>,
    size: [Value<usize>; 2],
    epilogue: Finisher,
    /// Two pieces for each subgroup, so that one fills while the other drains.
    staging: Array<u32>,
}

impl Output {
    pub fn new(
        variant: Variant,
        tensor: AnyArray,
        map: Option<Map>,
        size: [Value<usize>; 2],
        epilogue: Finisher,
    ) -> Self {
        Self { variant, tensor, map, size, epilogue, staging: Array::workgroup(MULTIPLIERS * 2 * PIECE_WORDS) }
    }

    pub fn store(&self, job: &Job, [subgroup, lane]: [Word; 2], sums: &[Any]) {
        let (row, staging) = (job.corner[0] + subgroup * ROWS, self.staging.skip(subgroup * (2 * PIECE_WORDS)));
        let (epilogue, columns) = (self.epilogue.for_matrix(job.batch.cast()), LINE / self.tensor.format().bytes());
        // A part is finished only as it is stored, which frees its registers for the next.
        let part = if epilogue.inputs() <= 2 { 64 } else { 32 };
        let parts = (0u32..).step_by(part).zip(sums.chunks(part / 2));
        let mut results = parts.flat_map(|(across, sums)| {
            self.finish(&epilogue, [row + lane / 4, job.corner[1] + across + lane % 4 * 2], sums)
        });
        for number in 0..self.variant.columns.div_ceil(columns) {
            let results: Vec<_> = results.by_ref().take(columns as usize / 2).collect();
            let (piece, column) = (staging.skip(number % 2 * PIECE_WORDS), job.corner[1] + number * columns);
            let Some(map) = self.map else {
                self.fill(piece, lane, &results);
                subgroup::barrier();
                self.drain(piece, lane, [column, row, job.matrix]);
                subgroup::barrier();
                continue;
            };
            // After an odd number of pieces, the next tile starts in the half that this one ends in.
            let may_be_draining = u32::from(number > 0 || self.variant.columns.is_multiple_of(2 * columns));
            await_stores(may_be_draining);
            subgroup::barrier();
            self.fill(piece, lane, &results);
            show_writes();
            subgroup::barrier();
            when(lane.eq(0), || map.store([column, row, job.matrix], piece));
        }
    }

    /// All inputs are read before any is used, so that it waits for memory once. Past the matrix's edges it reads the
    /// last elements again.
    fn finish(&self, epilogue: &Finisher, first: [Word; 2], sums: &[Any]) -> Vec<Any> {
        let ([m, n], width, [row, column]) = (self.size, self.variant.input_width, first.map(Value::cast::<usize>));
        let read = |own: u32| {
            let (below, across) = (own / 2 % 2 * 8, own / 4 * 8 + own % 2);
            epilogue.read((row + below).min(m - 1), (column + across).min(n - width), width)
        };
        let inputs: Vec<_> = (0..sums.len() as u32).step_by(width as usize).map(read).collect();
        sums.chunks(width as usize).zip(inputs).flat_map(|(sums, inputs)| epilogue.finish(sums, &inputs)).collect()
    }

    fn fill(&self, piece: Array<u32>, lane: Word, results: &[Any]) {
        let format = self.tensor.format();
        let pair_words = format.bytes() / 2;
        let own = lane / 4 * LINE_WORDS + ((lane % 4 * pair_words) ^ (lane / 4 * 4));
        for (number, &pair) in (0u32..).zip(results.as_chunks::<2>().0) {
            let words = match format {
                Format::F16 => vec![pack(Factor::F16, pair)],
                Format::Bf16 => vec![pack(Factor::Bf16, pair)],
                _ => pair.map(Value::bitcast).into(),
            };
            piece.skip(own ^ (number / 2 * 4 * pair_words)).store_many(number % 2 * 8 * LINE_WORDS, &words);
        }
    }

    /// Stores what lies within the output, with neighbouring lanes on neighbouring elements.
    fn drain(&self, piece: Array<u32>, lane: Word, corner: [Word; 3]) {
        let ([m, n], format, [left, top, matrix]) = (self.size, self.tensor.format(), corner.map(Value::cast::<usize>));
        let (per_word, rows) = (4 / format.bytes(), m - top.min(m));
        for element in (0..per_word).map(|turn| lane + turn * LINE_WORDS) {
            let words: Vec<_> =
                (0..ROWS).map(|row| piece.skip((element / per_word) ^ (row % 8 * 4)).load(row * LINE_WORDS)).collect();
            let (line, rows) =
                (self.tensor.skip((matrix * m + top) * n + left + element), (left + element).lt(n).select(rows, 0));
            for (row, word) in (0u32..).zip(words) {
                let bits = if per_word == 1 { word } else { word >> (element % 2 * 16) & 0xffff };
                when(rows.gt(row), || line.store(n * row, bits.erase().decode(format)));
            }
        }
    }
}
