//! The losses and the optimizers of a training step.

mod adam;
mod cross_entropy;
mod losses;
mod optimizer;
mod sgd;

pub use self::adam::Adam;
pub use self::cross_entropy::CrossEntropy;
pub use self::losses::Losses;
pub(crate) use self::losses::OPS;
pub use self::optimizer::Optimizer;
pub(crate) use self::optimizer::require_amount;
pub use self::sgd::Sgd;
