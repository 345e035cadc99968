//! Finishing a product whose inner dim was cut into spans.

use gpu_core::internal::{Any, Const, Divisor, Grid, Launch, Out, RawTensor, Walk};
use gpu_core::{DType, Result};
use gpu_ir::internal::Dyn;
use gpu_ir::{Value, Var, for_range, group_id, local_id, when, workgroup_size};

use super::overflow::{Line, scaled_sum};
use super::{Epilogue, split_matrix};
use crate::collective::{Team, tree};
use crate::reduce::{HEADROOM, unless_overflowed};

/// The parts that an invocation loads together, where there are more than a few.
const IN_FLIGHT: u32 = 8;
/// The workgroups that keep a compute unit busy.
const GROUPS_PER_UNIT: usize = 4;

/// The sums of `[.., m, k]` by `[.., k, n]` over each span of terms.
pub(super) struct Parts<'a> {
    pub factors: [&'a RawTensor; 2],
    pub span: usize,
    /// Contiguous: for each span, as many as the product has elements.
    pub sums: &'a RawTensor,
}

impl Parts<'_> {
    /// Fills a contiguous `out`, in the same order on every run. Totals are kept as `total_type`.
    pub fn add_into(&self, out: &RawTensor, epilogue: &Epilogue, total_type: DType) -> Result<()> {
        let (runtime, [a, b]) = (out.runtime(), self.factors);
        let ((batch, [m, k]), (_, [_, n])) = (split_matrix(a.shape()), split_matrix(b.shape()));
        let (count, size) = (self.sums.len() / out.len(), runtime.workgroup_size());
        let room = GROUPS_PER_UNIT * runtime.info().compute_units as usize * size as usize / out.len();
        let ways = [size, 32, 8].into_iter().find(|&ways| ways <= size && ways as usize <= room.min(count / 2));
        let (ways, in_flight) = (ways.unwrap_or(1), if count > 4 { IN_FLIGHT } else { 4 });
        let grid = Grid { groups: out.len().div_ceil((size / ways) as usize), size };

        let [(a_batch, [a_line, a_term]), (b_batch, [b_term, b_line])] = [a, b].map(|it| split_matrix(it.strides()));
        let factors =
            (vec![(a, a_line, a_term), (b, b_line, b_term)], Walk::new(batch, [a_batch, b_batch]), k, self.span);
        let output = (Out(out), epilogue.fused(batch, 1), Divisor(m), Divisor(n));
        let arguments =
            ((self.sums, out.len(), count), factors, output, Const((ways, in_flight, total_type.register())));
        let launch = Launch::new(runtime, "matmul_add_parts", grid, arguments, |arguments| {
            let ((parts, len, count), (factors, batches, k, span), output, (ways, in_flight, ty)) = arguments;
            let (out, epilogue, m, n) = output;
            let abreast = workgroup_size() / ways;
            let (team, position) = (Team::interleaved(ways, abreast), group_id() * abreast + local_id() % abreast);
            let (own, first) = (parts.skip(position.min(len - 1)), team.rank().cast::<usize>());
            let total = Var::<Dyn>::new(Any::number(ty, 0));
            for_range(first, count, ways * in_flight, |first: Value<usize>| {
                let load = |step: u32| {
                    let part = first + step * ways;
                    part.lt(count).select(own.load(part.min(count - 1) * len), 0).cast_to(ty)
                };
                total.update(|total| total + tree(&Vec::from_iter((0..in_flight).map(load)), &|a, b| a + b));
            });

            let (line, column) = n.div_rem(position.min(len - 1));
            let (matrix, row) = m.div_rem(line);
            let scaled = Var::<Dyn>::new((total.get() * HEADROOM.recip()).cast_to(parts.ty()));
            when(!total.get().is_finite(), || {
                let starts = batches.at(matrix);
                scaled.set(Any::number(parts.ty(), 0));
                for_range(first, count, ways, |part: Value<usize>| {
                    let (sum, first_term) = (own.load(part * len), part * span);
                    let lines = [0, 1].map(|side| {
                        let (array, spacing, stride) = factors[side];
                        Line {
                            start: array.skip(starts[side] + [row, column][side] * spacing + first_term * stride),
                            stride,
                        }
                    });
                    let again = scaled_sum(lines, sum.is_finite().select(0, (k - first_term).min(span)));
                    scaled.update(|scaled| scaled + sum.is_finite().select(sum * HEADROOM.recip(), again));
                });
            });
            let (total, scaled) = team.reduce((total.get(), scaled.get()), |a, b| (a.0 + b.0, a.1 + b.1));
            when(position.lt(len) & team.rank().eq(0), || {
                let (sum, epilogue) =
                    (unless_overflowed(total.cast_to(parts.ty()), scaled), epilogue.for_matrix(matrix));
                out.store(position, epilogue.finish(&[sum], &epilogue.read(row, column, 1))[0]);
            });
        });
        // SAFETY: the sums are `count` times as long as `out`, whose shape the epilogue's inputs have. Each span starts
        // within the factors, and is cut at their end.
        unsafe { launch.run_unchecked() }
    }
}
