//! Runs WGSL on every backend: a whole compute [`Shader`], unchanged, or the body of a [`Loop`] over tensors.
//!
//! naga parses and validates the text, and this crate lowers it to the kernel IR that the library's own ops are
//! written in. WGSL's guarantees hold on each device: variables start at zero, a read out of bounds gives zero, a write
//! there does nothing, and division by zero is harmless. Textures are refused.
//!
//! [`Shader`] and [`Loop`] each have an example. Their devices and tensors come from the crate `gpu-ops` and a backend.

mod body;
mod dispatch;
mod elementwise;
mod layout;
mod limits;
mod lower;
mod program;
mod shader;
mod source;
mod spelling;
mod statements;
mod values;

pub use body::{Loop, LoopOp};
pub use dispatch::Dispatch;
pub use shader::Shader;
