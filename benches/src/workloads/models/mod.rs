//! Whole training steps, written as a user would: forward, backward and Adam.

mod layer_norm;
mod molecules;
mod nodes;
mod training;

use self::layer_norm::layer_norm_both;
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
    sage_sampled
];
