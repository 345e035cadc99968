//! Layers that own their parameters, for models written with `gpu-ops`. They have PyTorch's and PyG's meaning, first
//! values, parameter names and layouts, so weights [`load`] from either and [`save`] for either.
//!
//! ```
//! use gpu_nn as nn;
//! use gpu_ops::prelude::*;
//!
//! model! {
//!     struct Classifier<B: Backend> {
//!         hidden: nn::Linear<B>,
//!         norm: nn::LayerNorm<B>,
//!         head: nn::Linear<B>,
//!     }
//! }
//!
//! impl<B: Backend> Classifier<B> {
//!     fn forward(&self, x: &Tensor<B, f32>) -> Result<Tensor<B, f32>> {
//!         self.head.forward(&self.norm.forward(&self.hidden.forward(x)?)?.gelu()?)
//!     }
//! }
//!
//! let device = Device::<gpu_cpu::Cpu>::open(0)?;
//! let random = Generator::new(&device, 0)?;
//! let model = Classifier {
//!     hidden: nn::Linear::new(&random, 2, 8)?,
//!     norm: nn::LayerNorm::new(&device, 8)?,
//!     head: nn::Linear::new(&random, 8, 2)?,
//! };
//! let x = Tensor::new(&device, &[[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])?;
//! let labels = Tensor::new(&device, &[0i64, 1, 1, 0])?;
//!
//! let adam = Optimizer::adam(&model, 0.05, Adam::default())?;
//! for _ in 0..50 {
//!     adam.step(&grad(&model, |model| model.forward(&x)?.cross_entropy(&labels))?)?;
//! }
//! assert_eq!(model.forward(&x)?.argmax(1)?.to_vec()?, [0, 1, 1, 0]);
//! # Ok::<(), gpu_ops::Error>(())
//! ```
//!
//! Layers are handles, as tensors are: a clone shares its weights. Their float type is `f32` unless another is named.

mod attention;
mod checkpoint;
mod dropout;
mod embedding;
mod graph;
mod linear;
mod mlp;
mod norm;

pub use self::attention::MultiheadAttention;
pub use self::checkpoint::{load, load_state_dict, save};
pub use self::dropout::Dropout;
pub use self::embedding::Embedding;
pub use self::graph::{
    GatConv, Gatv2Conv, GcnConv, GinConv, GineConv, Nodes, ResGatedGraphConv, SageConv, TransformerConv, global_pool,
};
pub use self::linear::Linear;
pub use self::mlp::{Activation, Mlp};
pub use self::norm::{BatchNorm, LayerNorm, RmsNorm};

/// What a forward pass is for. The layers that care take it as an argument, so that it cannot be forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Dropout drops, and batch norm uses and remembers the batch's own statistics.
    Train,
    /// Dropout does nothing, and batch norm uses what it remembers.
    Eval,
}
