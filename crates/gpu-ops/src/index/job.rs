//! One scatter, as its two kinds of kernel take it.

use gpu_core::Result;
use gpu_core::internal::{Any, RawOperand, RawTensor};

use super::update::Update;

/// The most values that may meet in one element, one after another, before rounding and contention matter.
const LONGEST_CHAIN: usize = 1 << 13;

/// A checked scatter with at least one index. `src` has the shape of `index`, and so has a destination but along `dim`.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub op: &'static str,
    pub dim: usize,
    pub index: &'a RawTensor,
    pub src: RawOperand<'a>,
    pub update: Update,
    /// Whether the destination is known to hold zeros.
    pub onto_zeros: bool,
}

impl Job<'_> {
    /// Whether very many values could meet in one element.
    pub fn has_long_chains(self) -> bool {
        self.index.shape()[self.dim] > LONGEST_CHAIN
    }

    /// The same indices, with one number in place of `src`.
    pub fn with_number(self, number: Any, update: Update) -> Self {
        Self { src: RawOperand::Number(number), update, ..self }
    }
}

pub(super) fn copy_if_given(from: Option<&RawTensor>, into: &RawTensor) -> Result<()> {
    from.map_or(Ok(()), |from| into.copy_from(from))
}

pub(super) fn tensor_of(operand: RawOperand<'_>) -> Option<&RawTensor> {
    match operand {
        RawOperand::Tensor(tensor) => Some(tensor),
        RawOperand::Number(_) => None,
    }
}
