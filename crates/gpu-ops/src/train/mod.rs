//! The losses and the optimizers of a training step.

mod cross_entropy;
mod losses;
mod optimizer;

use gpu_core::{Result, require};

pub use self::cross_entropy::CrossEntropy;
pub use self::losses::Losses;
pub(crate) use self::losses::OPS;
pub use self::optimizer::{Adam, Optimizer, Schedule, Sgd};

pub(crate) fn require_amount(name: &str, value: f64) -> Result<()> {
    require!(value.is_finite() && value >= 0.0, "`{name}` is {value}, and must be finite and at least 0");
    Ok(())
}
