//! Dropout as a layer.

use gpu_ops::Visitor;
use gpu_ops::prelude::*;

use crate::Mode;

/// Zeroes each element with probability `p` in training, and scales up the rest: PyTorch's `Dropout`.
#[derive(Clone, Debug)]
pub struct Dropout<B> {
    /// From 0 to 1.
    pub p: f64,
    /// Where its masks come from.
    pub random: Generator<B>,
}

impl<B: Backend> Dropout<B> {
    /// It shares the generator's state, so each call and each replay draws another mask.
    pub fn new(random: &Generator<B>, p: f64) -> Self {
        Self { p, random: random.clone() }
    }

    /// Where nothing is dropped, it gives `x` itself.
    pub fn forward<T: Float>(&self, x: &Tensor<B, T>, mode: Mode) -> Result<Tensor<B, T>> {
        if self.drops(mode) { Ok(x.dropout(self.p, &self.random)?.0) } else { Ok(x.clone()) }
    }

    pub(crate) fn drops(&self, mode: Mode) -> bool {
        mode == Mode::Train && self.p != 0.0
    }
}

impl<B: Backend, T> Parameters<B, T> for Dropout<B> {
    type Owned = Self;
    type Element = T;

    fn visit(&self, _: &mut Visitor<'_, B>) -> Self {
        Self::new(&self.random, self.p)
    }
}
