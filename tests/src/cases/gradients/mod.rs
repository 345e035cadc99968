//! Gradients: every rule against finite differences, and what differentiation promises besides.

mod check;
mod closures;
mod dense;
mod elementwise;
mod everyday;
mod graph;
mod index;
mod layers;
mod making;
mod messages;
mod reduce;
mod sparse;

use self::check::*;
use crate::support::*;

pub const FILES: &[&[Case]] = &[
    // One file a line.
    closures::CASES,
    dense::CASES,
    elementwise::CASES,
    everyday::CASES,
    graph::CASES,
    index::CASES,
    layers::CASES,
    making::CASES,
    messages::CASES,
    reduce::CASES,
    sparse::CASES,
    CASES,
];

cases![every_float_op_has_a_sample];

/// So no op can be added without a rule that is checked, or a reason why it has none.
fn every_float_op_has_a_sample(_: &Device) -> Result<()> {
    let families = [
        dense::samples,
        elementwise::samples,
        everyday::samples,
        index::samples,
        layers::samples,
        making::samples,
        reduce::samples,
        sparse::samples,
    ];
    let sampled: Vec<_> = families.iter().flat_map(|samples| samples()).map(|sample| sample.op).collect();
    let on_floats =
        gpu_ops::registry::built_in().filter(|op| op.types().contains(&F64) && op.inputs().next().is_some());
    let missing: Vec<_> = on_floats.map(|op| op.name()).filter(|name| !sampled.contains(name)).collect();
    ensure!(missing.is_empty(), "these ops have neither a checked rule nor a stated reason: {missing:?}");
    Ok(())
}
