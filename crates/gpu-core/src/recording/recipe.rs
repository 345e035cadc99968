//! What some launches compute, noted beside them so that a recording can launch them in another form.

use std::collections::HashMap;
use std::sync::Arc;

use gpu_ir::internal::Fragment;

use super::chain::Chain;
use super::view::View;
use crate::raw::RawTensor;
use crate::runtime::{Block, Buffer, Capture, Captured, Noted, Runtime, describe, rehearse};
use crate::{ErrorKind, Result};

/// Launches an op again from other inputs, another closure and stand-ins for its outputs, with every sum in the same
/// order. It gives `false` if it cannot. The tensors have no memory, and nothing runs.
pub type Again = dyn Fn(&[&RawTensor], &Fragment, &[&RawTensor]) -> Result<bool>;

pub(crate) enum Recipe {
    Map(Chain),
    /// A chain that stores nothing, and the op that takes its results.
    Reduction {
        elements: Chain,
        outputs: Vec<View>,
        again: Box<Again>,
    },
}

/// Runs the `launch` of an elementwise closure, whose inputs broadcast to its outputs.
#[inline]
pub(crate) fn fusible_map(
    outputs: &[&RawTensor],
    inputs: &[&RawTensor],
    closure: &Fragment,
    launch: impl FnOnce() -> Result<()>,
) -> Result<()> {
    describe(launch, |launches| Some(Recipe::Map(Chain::new(outputs, inputs, closure.clone(), launches)?)))
}

/// Runs the `launch` of a reduction over its one input's elements, or over a closure's results for inputs of one shape.
pub fn fusible_reduction(
    outputs: &[&RawTensor],
    inputs: &[&RawTensor],
    closure: Option<&Fragment>,
    again: impl FnOnce() -> Box<Again>,
    launch: impl FnOnce() -> Result<()>,
) -> Result<()> {
    describe(launch, |launches| {
        let closure = closure.cloned().or_else(|| crate::map::trace(inputs, |x| [x[0]]).ok())?;
        let outputs = outputs.iter().map(|output| View::of(output)).collect::<Option<_>>()?;
        Some(Recipe::Reduction { elements: Chain::new(&[], inputs, closure, launches)?, outputs, again: again() })
    })
}

/// The launches that `again` would queue, or `None` if it declines or they are past a limit of the device. Their own
/// temporaries are added to `blocks`.
pub(super) fn launches_of(
    runtime: &Arc<Runtime>,
    blocks: &mut Vec<Captured>,
    (inputs, closure, outputs): (&[View], &Fragment, &[View]),
    again: &Again,
) -> Result<Option<Vec<Noted>>> {
    let mut buffers = HashMap::new();
    let mut stand_in = |view: &View| {
        let bytes = blocks[view.block].bytes;
        let new = || Arc::new(Buffer { block: Block::stand_in(), bytes, runtime: runtime.clone() });
        view.over(buffers.entry(view.block).or_insert_with(new))
    };
    let [inputs, outputs] = [inputs, outputs].map(|views| views.iter().map(&mut stand_in).collect::<Vec<_>>());
    let (Capture { mut launches, blocks: used, .. }, outcome) =
        rehearse(runtime, || again(&Vec::from_iter(&inputs), closure, &Vec::from_iter(&outputs)));
    match outcome {
        Ok(true) => {}
        Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
        _ => return Ok(None),
    }
    let place = |used: Captured| {
        let is_its = |buffer: &Buffer| used.block.as_ref().is_some_and(|block| Arc::ptr_eq(block, &buffer.block));
        buffers.iter().find(|(_, buffer)| is_its(buffer)).map(|(&position, _)| position).unwrap_or_else(|| {
            blocks.push(used);
            blocks.len() - 1
        })
    };
    let positions: Vec<_> = used.into_iter().map(place).collect();
    launches.iter_mut().flat_map(|launch| &mut launch.buffers).for_each(|used| used.block = positions[used.block]);
    Ok(Some(launches))
}
