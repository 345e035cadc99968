//! The norm of all gradients together.

use gpu_core::Result;
use gpu_core::internal::{Any, Launch, Out, RawTensor};
use gpu_ir::{group_id, local_id, when};

use super::pieces::{Pieces, most_in_a_launch};
use crate::collective::Team;
use crate::reduce::{Reducer, Source, Unit};

const ELEMENTS: u32 = 8;

/// Overwrites `norm`, whose type is at least as wide as that which any gradient computes in.
pub(super) fn write_norm(gradients: &[RawTensor], norm: &RawTensor) -> Result<()> {
    let (runtime, with_elements) = (norm.runtime(), gradients.iter().filter(|gradient| !gradient.is_empty()));
    let mut gradients: Vec<_> =
        with_elements.map(|gradient| Ok(vec![gradient.contiguous()?])).collect::<Result<_>>()?;
    gradients.sort_by_key(|gradient| gradient[0].dtype() as usize);
    let of_one_type = gradients.chunk_by(|a, b| a[0].dtype() == b[0].dtype());
    let batches: Vec<_> = (of_one_type.flat_map(|gradients| gradients.chunks(most_in_a_launch(runtime, 1))))
        .map(|batch| (batch, Pieces::new(runtime, batch.iter().map(|gradient| gradient[0].len()), ELEMENTS)))
        .collect();
    let norms = norm.new_uninitialized(norm.dtype(), &[batches.iter().map(|(_, pieces)| pieces.grid.groups).sum()])?;
    let mut done = 0;
    for (batch, pieces) in &batches {
        let own = norms.slice(0, done, done + pieces.grid.groups, 1)?;
        done += pieces.grid.groups;
        let launch =
            Launch::new(runtime, "norms", pieces.grid, (pieces, *batch, Out(&own)), |(piece, gradients, out)| {
                let (values, team) = (piece.load(&gradients).remove(0), Team::workgroup());
                let zero = values[0].like(0);
                let unit = Unit::of(team.reduce(values.iter().fold(zero, |largest, x| largest.max(x.abs())), Any::max));
                let squares = values.iter().map(|&x| x * unit.inverse()).fold(zero, |sum, x| x.fma(x, sum));
                let norm = team.reduce(squares, |a, b| a + b).sqrt().cast_to(out.ty()) * unit.0.cast_to(out.ty());
                when(local_id().eq(0), || out.store(group_id(), norm));
            });
        // SAFETY: a piece stays within its contiguous gradient, and `own` has an element for each workgroup.
        unsafe { launch.run_unchecked()? };
    }
    norm.copy_from(&Source::from(&norms).reduce(Reducer::Norm, ..)?)
}
