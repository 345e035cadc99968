//! Reverse-mode differentiation: the graph that tracked tensors leave behind them, and the pass back through it.
//!
//! A [`Tape`] makes tracked copies of some tensors. An op with a tracked input runs on the detached inputs, and hands
//! its results and its rule to [`Tracked`]. Rules are written in such ops themselves, so a backward pass that runs
//! while another tape is open is differentiated in turn. No kernel takes a tracked tensor, so an op without a rule is
//! an error, and cannot lose a gradient.

mod graph;
mod repeat;
mod rule;
mod tape;

pub(crate) use self::graph::Origin;
pub(crate) use self::repeat::is_recomputed;
pub use self::repeat::{Draws, is_repeated, once};
pub use self::rule::{Back, Gradients, Saved, Tracked, any_tracked};
pub use self::tape::{SumTo, Tape};
