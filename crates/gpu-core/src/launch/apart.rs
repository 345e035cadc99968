//! Keeping the inputs of a user's kernel from being written while it reads them.

use super::{Argument, Binder, Tracer};
use crate::raw::RawTensor;
use crate::{Few, Result};

/// Arguments with a copy in place of each input that an output overlaps.
pub(crate) struct Apart<A> {
    arguments: A,
    /// By the address of the input.
    copies: Vec<(usize, RawTensor)>,
}

/// The contiguous tensors among some arguments.
#[derive(Default)]
pub struct Tensors<'a> {
    pub inputs: Few<&'a RawTensor>,
    pub outputs: Few<&'a RawTensor>,
}

impl<'a, A> Apart<&'a A> {
    pub fn new(arguments: &'a A, Tensors { inputs, outputs }: Tensors<'a>) -> Result<Self> {
        let at_risk = inputs.into_iter().filter(|input| outputs.iter().any(|output| output.may_overlap(input)));
        let copies = at_risk.map(|input| Ok((std::ptr::from_ref(input).addr(), copy_aligned_alike(input)?)));
        Ok(Self { arguments, copies: copies.collect::<Result<_>>()? })
    }
}

/// An unchecked kernel may rely on where its tensor starts within 16 bytes.
fn copy_aligned_alike(tensor: &RawTensor) -> Result<RawTensor> {
    let skipped = tensor.offset() % (16 / tensor.dtype().size());
    let end = skipped + tensor.len();
    let copy = tensor.new_uninitialized(tensor.dtype(), &[end])?.slice(0, skipped, end, 1)?.reshape(tensor.shape())?;
    copy.copy_from(tensor).map(|()| copy)
}

impl<A: Argument> Argument for Apart<A> {
    type Traced = A::Traced;

    fn bind(&self, binder: &mut Binder<'_>) {
        binder.copies.clone_from(&self.copies);
        self.arguments.bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> A::Traced {
        self.arguments.trace(tracer)
    }
}

impl Binder<'_> {
    /// Binds an input of a user's kernel, or its copy.
    pub(crate) fn input_apart(&mut self, input: &RawTensor) {
        let copy = self.copies.iter().find(|(address, _)| *address == std::ptr::from_ref(input).addr());
        copy.map(|(_, copy)| copy.clone()).as_ref().unwrap_or(input).bind(self);
    }
}
