//! Storing a warp's sums: 16 rows, as four registers for every 8 columns. A lane holds two neighbouring columns of
//! the rows `lane / 4` and 8 below.

use gpu_core::DType;

use super::code::{Class, Reg, put, vector};
use super::schedule::size;
use super::variant::{LINE, Variant};

/// The shared memory through which one warp stores: two pieces of 16 lines, so that one fills while the other drains.
pub(super) const STAGING_BYTES: u32 = 2 * PIECE_BYTES;
const PIECE_BYTES: u32 = 16 * LINE;

/// Where a warp's sums go.
pub(super) struct Destination<'c> {
    pub matrix: Reg<'c>,
    pub row: Reg<'c>,
    pub column: Reg<'c>,
    pub lane: Reg<'c>,
}

impl<'c> Destination<'c> {
    /// Stores from registers what lies within the output.
    pub fn store(&self, variant: &Variant, sums: &[Reg<'c>]) {
        let (code, bytes) = (self.lane.code, variant.output.size());
        let (m, n, column) = (size(code, "m"), size(code, "n"), self.column + (self.lane & 3) * 2);
        let width = if variant.aligned_output { 2 } else { 1 };
        for half in 0..2 {
            let row = self.row + (self.lane >> 2) + 8 * half;
            let element = (self.matrix.widen() * m.widen() + row.widen()) * n.widen() + column.widen();
            let address = element * bytes + code.parameter(Class::Long, "out");
            let room = row.lt(m).select(n.saturating_sub(column), 0);
            for (block, sums) in sums.chunks(4).enumerate() {
                for first in (0..2).step_by(width) {
                    let (ty, value) = encode(variant.output, &sums[2 * half + first..][..width]);
                    let across = 8 * block + first;
                    put!(code, "@{} st.global.{ty} [{address} + {}], {value}", room.gt(across), across * bytes);
                }
            }
        }
    }

    /// Stores through shared memory and the bulk copy engine, which clips to the output and lets the warp go on.
    pub fn store_in_bulk(
        &self,
        variant: &Variant,
        mut sums: impl Iterator<Item = Reg<'c>>,
        staging: Reg<'c>,
        map: Reg<'c>,
    ) {
        let Self { matrix, row, column, lane } = *self;
        let (code, bytes, leader) = (lane.code, variant.output.size() as u32, lane.eq(0));
        let own = staging + (lane >> 2) * LINE + (((lane & 3) * (2 * bytes)) ^ ((lane >> 2) << 4));
        let piece_columns = LINE / bytes;
        for piece in 0..variant.columns.div_ceil(piece_columns) {
            let sums: Vec<_> = sums.by_ref().take(piece_columns as usize / 2).collect();
            let start = piece % 2 * PIECE_BYTES;
            // After an odd number of pieces, the next tile starts in the half that this one ends in.
            let may_be_draining = u32::from(piece > 0 || variant.columns.is_multiple_of(2 * piece_columns));
            put!(code, "@{leader} cp.async.bulk.wait_group.read {may_be_draining}");
            put!(code, "bar.warp.sync -1");
            for (index, pair) in (0..).zip(sums.chunks(2)) {
                let (ty, value) = encode(variant.output, pair);
                let (address, below) = (own ^ (index / 2 * 8 * bytes), index % 2 * 8 * LINE);
                put!(code, "st.shared.{ty} [{address} + {}], {value}", start + below);
            }
            put!(code, "fence.proxy.async.shared::cta");
            put!(code, "bar.warp.sync -1");
            code.when(leader, || {
                let to = format!("[{map}, {}]", vector(&[column + piece * piece_columns, row, matrix]));
                put!(code, "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group {to}, [{staging} + {start}]");
                put!(code, "cp.async.bulk.commit_group");
            });
        }
    }
}

/// The type and operand of a store of one sum or two.
fn encode(dtype: DType, sums: &[Reg<'_>]) -> (String, String) {
    let bits = 8 * dtype.size();
    if bits > 16 {
        return (format!("{}b{bits}", if sums.len() == 2 { "v2." } else { "" }), vector(sums));
    }
    let (low, high) = (sums[0], sums[sums.len() - 1]);
    let packed = low.code.compute(Class::Word, &format!("cvt.rn.{dtype}x2.f32"), format_args!("{high}, {low}"));
    (format!("b{}", bits * sums.len()), packed.to_string())
}
