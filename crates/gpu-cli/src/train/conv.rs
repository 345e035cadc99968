//! The graph layer that a command names.

use gpu_nn::{GatConv, Gatv2Conv, GcnConv, Mode, Nodes, SageConv, TransformerConv};
use gpu_ops::Visitor;
use gpu_ops::prelude::*;

use super::dataset::Features;
use super::recipe::Recipe;
use super::{Floats, Kind};

pub enum Conv<B: Backend> {
    Gcn(Box<GcnConv<B>>),
    Sage(Box<SageConv<B>>),
    Gat(Box<GatConv<B>>),
    Gatv2(Box<Gatv2Conv<B>>),
    /// With the numbers of its heads. No weight's shape shows them, and a checkpoint with other heads must not load.
    Transformer(Box<TransformerConv<B>>, Box<Tensor<B, i64>>),
}

impl<B: Backend> Conv<B> {
    /// `outputs` counts all the heads.
    pub fn new(recipe: &Recipe, random: &Generator<B>, inputs: usize, outputs: usize, heads: usize) -> Result<Self> {
        let width = outputs / heads;
        Ok(match recipe.kind {
            Kind::Gcn => Self::Gcn(GcnConv { normalize: false, ..GcnConv::new(random, inputs, outputs)? }.into()),
            Kind::Sage => Self::Sage(SageConv::new(random, inputs, outputs)?.into()),
            Kind::Gat => {
                let conv = GatConv { add_self_loops: false, ..GatConv::new(random, inputs, width, heads)? };
                if recipe.restrains_attention() {
                    conv.att_src.fill(0.0)?;
                    conv.att_dst.fill(0.0)?;
                }
                Self::Gat(conv.into())
            }
            Kind::Gatv2 => {
                Self::Gatv2(Gatv2Conv { add_self_loops: false, ..Gatv2Conv::new(random, inputs, width, heads)? }.into())
            }
            Kind::Transformer => {
                let numbers = Tensor::arange(&random.state().device(), heads)?;
                Self::Transformer(TransformerConv::new(random, inputs, width, heads)?.into(), numbers.into())
            }
        })
    }

    /// No layer drops attention weights, so it is the same in training.
    pub fn forward(&self, graph: &Csr<B, f32>, x: &Features<B>) -> Result<Floats<B>> {
        let x = match x {
            Features::Dense(x) => Nodes::from(x),
            Features::Sparse(x) => Nodes::from(x),
        };
        match self {
            Self::Gcn(conv) => conv.forward(graph, x),
            Self::Sage(conv) => conv.forward(graph, x),
            Self::Gat(conv) => conv.forward(graph, x, Mode::Eval),
            Self::Gatv2(conv) => conv.forward(graph, x, Mode::Eval),
            Self::Transformer(conv, _) => conv.forward(graph, x, None, Mode::Eval),
        }
    }
}

impl<B: Backend> Parameters<B> for Conv<B> {
    type Owned = Self;
    type Element = f32;

    fn visit(&self, visitor: &mut Visitor<'_, B>) -> Self {
        match self {
            Self::Gcn(conv) => Self::Gcn(conv.visit(visitor)),
            Self::Sage(conv) => Self::Sage(conv.visit(visitor)),
            Self::Gat(conv) => Self::Gat(conv.visit(visitor)),
            Self::Gatv2(conv) => Self::Gatv2(conv.visit(visitor)),
            Self::Transformer(conv, heads) => {
                Self::Transformer(conv.visit(visitor), visitor.field::<f32, _>("heads", heads))
            }
        }
    }
}
