//! Whole models and their layers, written as a user would. A training step is forward, backward and Adam.

mod attention;
mod layer_norm;
mod minilm;
mod molecules;
mod nodes;
mod training;

use self::attention::{attention_both, attention_f32, attention_long, attention_short};
use self::layer_norm::layer_norm_both;
pub use self::minilm::minilm;
use self::minilm::{minilm_bf16, minilm_f32, minilm_query};
use self::molecules::{forces, gine_molecules};
use self::nodes::{gated_arxiv, gatv2_arxiv, gcn_cora, sage_arxiv, sage_sampled, transformer_conv_arxiv};

workloads![
    gcn_cora,
    sage_arxiv,
    forces,
    layer_norm_both,
    gatv2_arxiv,
    transformer_conv_arxiv,
    gated_arxiv,
    gine_molecules,
    sage_sampled,
    attention_long,
    attention_short,
    attention_f32,
    attention_both,
    minilm_f32,
    minilm_bf16,
    minilm_query
];
