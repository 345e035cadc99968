//! Graph layers. Each is a few lines on [`Csr`](gpu_ops::Csr)'s message passing, and stores no message.

mod attention;
mod gated;
mod gcn;
mod gin;
mod nodes;
mod pooling;
mod sage;
mod transformer;

pub use self::attention::{GatConv, Gatv2Conv};
pub use self::gated::ResGatedGraphConv;
pub use self::gcn::GcnConv;
pub use self::gin::{GinConv, GineConv};
pub use self::nodes::Nodes;
pub use self::pooling::global_pool;
pub use self::sage::SageConv;
pub use self::transformer::TransformerConv;
