//! The kinds of graph layer that can be trained.

use gpu_ops::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Gcn,
    Sage,
    Gat,
    Gatv2,
    Transformer,
}

impl Kind {
    pub fn attends(self) -> bool {
        !matches!(self, Self::Gcn | Self::Sage)
    }

    /// The graph that its layers take, derived once for all of them.
    pub fn prepare<B: Backend>(self, graph: &Csr<B, f32>) -> Result<Csr<B, f32>> {
        match self {
            Self::Gcn => graph.gcn_normalize(),
            Self::Gat | Self::Gatv2 => graph.with_unit_loops(),
            Self::Sage | Self::Transformer => Ok(graph.clone()),
        }
    }
}
