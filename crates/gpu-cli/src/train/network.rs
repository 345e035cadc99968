//! The two ways to stack graph layers.

use gpu_nn::{Dropout, LayerNorm, Linear, Mode};
use gpu_ops::prelude::*;

use super::Floats;
use super::conv::Conv;
use super::dataset::{Dataset, Features};
use super::recipe::Recipe;

/// Scores each class for each node.
pub trait Network<B: Backend>: Parameters<B, Owned = Self> {
    /// `[nodes, classes]`.
    fn logits(&self, data: &Dataset<B>, mode: Mode) -> Result<Floats<B>>;
}

model! {
    /// The GCN of Kipf and Welling (2017), the GAT of Veličković and others (2018), and their like.
    pub struct Plain<B: Backend> {
        convs: Vec<Conv<B>>,
        dropout: Dropout<B>,
    }
}

impl<B: Backend> Plain<B> {
    pub fn new(recipe: &Recipe, data: &Dataset<B>, random: &Generator<B>) -> Result<Self> {
        let conv = |layer| {
            let inputs = if layer == 1 { data.features.width() } else { recipe.hidden };
            let (outputs, heads) =
                if layer == recipe.layers { (data.classes, 1) } else { (recipe.hidden, recipe.heads) };
            Conv::new(recipe, random, inputs, outputs, heads)
        };
        Ok(Self {
            convs: (1..=recipe.layers).map(conv).collect::<Result<_>>()?,
            dropout: Dropout::new(random, recipe.dropout),
        })
    }
}

impl<B: Backend> Network<B> for Plain<B> {
    fn logits(&self, data: &Dataset<B>, mode: Mode) -> Result<Floats<B>> {
        let mut h = self.convs[0].forward(&data.graph, &data.features.dropout(&self.dropout, mode)?)?;
        for conv in &self.convs[1..] {
            let active = if matches!(conv, Conv::Gat(_) | Conv::Gatv2(_)) { h.elu(1.0)? } else { h.relu()? };
            h = conv.forward(&data.graph, &Features::Dense(self.dropout.forward(&active, mode)?))?;
        }
        Ok(h)
    }
}

model! {
    /// Blocks of `h + dropout(relu(conv(layer_norm(h))))`, between two dense layers.
    pub struct Residual<B: Backend> {
        first: Linear<B>,
        norms: Vec<LayerNorm<B>>,
        convs: Vec<Conv<B>>,
        last_norm: LayerNorm<B>,
        last: Linear<B>,
        dropout: Dropout<B>,
    }
}

impl<B: Backend> Residual<B> {
    pub fn new(recipe: &Recipe, data: &Dataset<B>, random: &Generator<B>) -> Result<Self> {
        let &Recipe { layers, hidden, heads, .. } = recipe;
        let norm = || LayerNorm::new(&data.graph.device(), hidden);
        Ok(Self {
            first: Linear::new(random, data.features.width(), hidden)?,
            norms: (0..layers).map(|_| norm()).collect::<Result<_>>()?,
            convs: (0..layers).map(|_| Conv::new(recipe, random, hidden, hidden, heads)).collect::<Result<_>>()?,
            last_norm: norm()?,
            last: Linear::new(random, hidden, data.classes)?,
            dropout: Dropout::new(random, recipe.dropout),
        })
    }
}

impl<B: Backend> Network<B> for Residual<B> {
    fn logits(&self, data: &Dataset<B>, mode: Mode) -> Result<Floats<B>> {
        let mut h = match &data.features {
            Features::Dense(x) => self.first.forward(x)?,
            Features::Sparse(x) => self.first.forward_sparse(x)?,
        };
        for (norm, conv) in self.norms.iter().zip(&self.convs) {
            let change = conv.forward(&data.graph, &Features::Dense(norm.forward(&h)?))?.relu()?;
            h = (h + self.dropout.forward(&change, mode)?)?;
        }
        self.last.forward(&self.last_norm.forward(&h)?)
    }
}
