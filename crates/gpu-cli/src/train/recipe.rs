//! The options of a training, and each model's defaults.

use anyhow::{Result, ensure};
use clap::value_parser;

use super::Kind;

#[derive(clap::Args)]
pub struct Flags {
    /// The number of graph layers
    #[arg(long, default_value_t = 2, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    layers: u16,

    /// The width of a hidden layer, over all its heads [default: 16 for gcn, else 64]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 16))]
    hidden: Option<u32>,

    /// The number of attention heads [default: 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    heads: Option<u32>,

    /// The share of features dropped [default: 0.6 with attention, else 0.5]
    #[arg(long, value_name = "P")]
    dropout: Option<f64>,

    /// Adam's learning rate
    #[arg(long, default_value_t = 0.01, value_name = "RATE")]
    lr: f64,

    /// The number of passes over the whole graph
    #[arg(long, default_value_t = 200, value_name = "N")]
    epochs: u32,

    /// Use blocks of h + dropout(relu(conv(layer_norm(h)))) between two dense layers, on the features as they are and
    /// with no weight decay
    #[arg(long)]
    residual: bool,
}

pub struct Recipe {
    pub kind: Kind,
    pub layers: usize,
    pub hidden: usize,
    pub heads: usize,
    pub dropout: f64,
    pub learning_rate: f64,
    pub epochs: u32,
    pub residual: bool,
}

impl Recipe {
    pub fn new(kind: Kind, flags: &Flags) -> Result<Self> {
        let &Flags { layers, hidden, heads, dropout, lr, epochs, residual } = flags;
        ensure!(kind.attends() || heads.is_none(), "this model has no attention, so it takes no --heads");
        let hidden = hidden.unwrap_or(if kind == Kind::Gcn { 16 } else { 64 }) as usize;
        let heads = heads.unwrap_or(if kind.attends() { 8 } else { 1 }) as usize;
        ensure!(
            hidden.is_multiple_of(heads),
            "--hidden {hidden} is the width of all heads, and must be a multiple of --heads {heads}"
        );
        let dropout = dropout.unwrap_or(if kind.attends() { 0.6 } else { 0.5 });
        ensure!((0.0..1.0).contains(&dropout), "--dropout is {dropout}, and must be at least 0 and below 1");
        ensure!(lr.is_finite() && lr >= 0.0, "--lr is {lr}, and must be finite and at least 0");
        Ok(Self { kind, layers: layers.into(), hidden, heads, dropout, learning_rate: lr, epochs, residual })
    }

    pub fn weight_decay(&self) -> f64 {
        if self.residual { 0.0 } else { 5e-4 }
    }

    /// Plain `gat` keeps its attention from overfitting by starting it uniform and letting it learn slowly. Its rates
    /// also fall to 0, so that the result does not depend on the noise of the last steps.
    pub fn restrains_attention(&self) -> bool {
        self.kind == Kind::Gat && !self.residual
    }
}
