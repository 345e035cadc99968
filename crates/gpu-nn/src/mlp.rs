//! A stack of dense layers.

use gpu_core::require;
use gpu_ops::Visitor;
use gpu_ops::prelude::*;

use crate::Linear;

/// What stands between two dense layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Activation {
    Relu,
    Gelu,
    Silu,
    Tanh,
    Sigmoid,
}

impl Activation {
    /// The function, for use in a closure.
    pub fn apply<T: Float>(self, x: Value<T>) -> Value<T> {
        match self {
            Self::Relu => x.relu(),
            Self::Gelu => x.gelu(),
            Self::Silu => x.silu(),
            Self::Tanh => x.tanh(),
            Self::Sigmoid => x.sigmoid(),
        }
    }
}

/// Dense layers with an activation after each but the last. It is PyTorch's `Sequential(Linear, activation, Linear,
/// ..)`, so its weights are named `0.weight`, `2.weight` and so on.
#[derive(Clone, Debug)]
pub struct Mlp<B: Backend, T: Float = f32> {
    /// In order.
    pub layers: Vec<Linear<B, T>>,
    /// It is fused with each bias.
    pub activation: Activation,
}

impl<B: Backend, T: Float> Mlp<B, T> {
    /// `widths` are those of the input, of each hidden layer, and of the output.
    pub fn new(random: &Generator<B>, widths: &[usize], activation: Activation) -> Result<Self> {
        require!(
            widths.len() >= 2,
            "the widths of an `Mlp` are {widths:?}, and must include the input's and the output's"
        );
        let layers = widths.windows(2).map(|pair| Linear::new(random, pair[0], pair[1])).collect::<Result<_>>()?;
        Ok(Self { layers, activation })
    }

    /// Over the last dim.
    pub fn forward(&self, x: &Tensor<B, T>) -> Result<Tensor<B, T>> {
        let Some((last, hidden)) = self.layers.split_last() else { return Ok(x.clone()) };
        let activated = |x, layer: &Linear<B, T>| layer.forward_map(&x, |sum| self.activation.apply(sum));
        last.forward(&hidden.iter().try_fold(x.clone(), activated)?)
    }
}

impl<B: Backend, T: Float> Parameters<B, T> for Mlp<B, T> {
    type Owned = Self;
    type Element = T;

    fn visit(&self, visitor: &mut Visitor<'_, B>) -> Self {
        let layers = self.layers.iter().enumerate().map(|(position, layer)| visitor.field::<T, _>(2 * position, layer));
        Self { layers: layers.collect(), activation: self.activation }
    }
}
