//! What some launches compute, noted beside them so that a recording can launch them in another form.

use std::collections::HashMap;
use std::sync::Arc;

use gpu_ir::internal::Fragment;

use super::chain::Chain;
use super::product::Product;
use super::view::View;
use crate::raw::RawTensor;
use crate::runtime::{Block, Buffer, Capture, Captured, Noted, Runtime, describe, rehearse};
use crate::{ErrorKind, Result};

/// Launches an op again from other inputs, another closure and stand-ins for its outputs, with every sum in the same
/// order. It gives `false` if it cannot. The tensors have no memory, and nothing runs.
pub type Again = dyn Fn(&[&RawTensor], &Fragment, &[&RawTensor]) -> Result<bool>;

pub(crate) enum Recipe {
    Map(Chain),
    Reduction(Box<Reduction>),
    Product(Box<Product>),
}

pub(crate) struct Reduction {
    /// A chain that stores nothing.
    pub elements: Chain,
    pub outputs: Vec<View>,
    pub again: Box<Again>,
}

/// Runs the `launch` of an elementwise closure, whose inputs broadcast to its outputs.
#[inline]
pub(crate) fn fusible_map(
    outputs: &[&RawTensor],
    inputs: &[&RawTensor],
    closure: &Fragment,
    launch: impl FnOnce() -> Result<()>,
) -> Result<()> {
    describe(launch, |(), launches| Some(Recipe::Map(Chain::new(outputs, inputs, closure.clone(), launches)?)))
}

/// Runs the `launch` of a reduction over its one input's elements, or over a closure's results for inputs of one shape.
pub fn fusible_reduction(
    outputs: &[&RawTensor],
    inputs: &[&RawTensor],
    closure: Option<&Fragment>,
    again: impl FnOnce() -> Box<Again>,
    launch: impl FnOnce() -> Result<()>,
) -> Result<()> {
    describe(launch, |(), launches| {
        let closure = closure.cloned().or_else(|| crate::map::trace(inputs, |x| [x[0]]).ok())?;
        let outputs = outputs.iter().map(|output| View::of(output)).collect::<Option<_>>()?;
        let elements = Chain::new(&[], inputs, closure, launches)?;
        Some(Recipe::Reduction(Box::new(Reduction { elements, outputs, again: again() })))
    })
}

/// Where ops are planned again, on tensors without memory.
pub(super) struct Stage<'a> {
    pub runtime: &'a Arc<Runtime>,
    /// The recording's, to which the ops' own temporaries are added.
    pub blocks: &'a mut Vec<Captured>,
}

impl Stage<'_> {
    /// The launches of an op that takes a chain's loads and closure.
    pub fn launch(&mut self, chain: &Chain, outputs: &[View], again: &Again) -> Result<Option<Vec<Noted>>> {
        let closure = chain.closure()?;
        self.rehearse(&chain.loads, outputs, |inputs, outputs| Ok(again(inputs, &closure, outputs)?.then(Vec::new)))
    }

    /// The launches that `op` would queue, or `None` if it declines or they are past a limit of the device. It is given
    /// the inputs and outputs, and gives any tensors that it made in place of the outputs.
    pub fn rehearse(
        &mut self,
        inputs: &[View],
        outputs: &[View],
        op: impl FnOnce(&[&RawTensor], &[&RawTensor]) -> Result<Option<Vec<RawTensor>>>,
    ) -> Result<Option<Vec<Noted>>> {
        let (views, mut buffers) = (inputs.iter().chain(outputs), HashMap::new());
        let stand_in = |view: &View| {
            let (bytes, runtime) = (self.blocks[view.block].bytes, self.runtime.clone());
            view.over(
                buffers
                    .entry(view.block)
                    .or_insert_with(|| Arc::new(Buffer { block: Block::stand_in(), bytes, runtime })),
            )
        };
        let tensors: Vec<_> = views.clone().map(stand_in).collect();
        let (given, written) = tensors.split_at(inputs.len());
        let (Capture { mut launches, blocks: used, .. }, outcome) =
            rehearse(self.runtime, || op(&Vec::from_iter(given), &Vec::from_iter(written)));
        let made = match outcome {
            Ok(Some(made)) => made,
            Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
            _ => return Ok(None),
        };
        let known: Vec<_> = views.zip(&tensors).chain(outputs.iter().zip(&made)).collect();
        let place = |used: Captured| {
            let is_its =
                |tensor: &RawTensor| used.block.as_ref().is_some_and(|it| Arc::ptr_eq(it, &tensor.buffer().block));
            known.iter().find(|(_, tensor)| is_its(tensor)).map(|(view, _)| view.block).unwrap_or_else(|| {
                self.blocks.push(used);
                self.blocks.len() - 1
            })
        };
        let positions: Vec<_> = used.into_iter().map(place).collect();
        launches.iter_mut().flat_map(|launch| &mut launch.buffers).for_each(|used| used.block = positions[used.block]);
        Ok(Some(launches))
    }
}
