//! A small kernel IR for GPUs, built by running ordinary Rust.
//!
//! A kernel is a Rust function over [`Value`]s. Calling it computes nothing: each operator and method adds an
//! instruction to the kernel being built. So a Rust loop unrolls, a `Vec` of values is a set of registers, a Rust
//! `if` chooses at build time, and a generic function is a template. What happens on the device is written with
//! [`when`], [`for_range`] and their relatives, and state that changes there lives in a [`Var`] or an [`Array`].
//!
//! Floats follow IEEE 754 and are never contracted or reassociated: write [`Value::fma`] where you want one. What a
//! [`Target`] lacks is rewritten here as the kernel is built, so a kernel is written once for all devices.
//!
//! A mistake, such as using a value outside the block that made it, never panics: the launch returns it as an error.
//!
//! Programs need not depend on this crate. The module `kernel` of `gpu-ops` re-exports it, and launches kernels.
//! [`Value`], [`Var`] and [`Array`] each have an example.

mod array;
mod atomic;
mod builder;
#[doc(hidden)]
pub mod code;
mod control;
mod fragment;
mod grid;
mod halves;
mod key;
mod kind;
mod math;
pub mod matrix;
mod node;
mod op;
mod operators;
mod passes;
#[doc(hidden)]
pub mod pipeline;
mod rewrite;
mod slope;
pub mod subgroup;
mod target;
mod value;

pub use array::Array;
pub use control::{Var, branch, break_if, choose, exit_if, for_range, repeat, repeat_while, when};
pub use grid::{barrier, global_id, group_count, group_id, local_id, storage_barrier, target, workgroup_size};
pub use kind::{BitsKind, FloatKind, IntegerKind, IntoValue, Kind, NumberKind, Scalar};
pub use target::Target;
pub use value::Value;

/// What this workspace's other crates need of this one. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::array::buffer;
    pub use crate::builder::{BuildError, Options, build, fail};
    pub use crate::code::Type;
    pub use crate::control::{exit, hoisted, in_loop, leave_loop};
    pub use crate::fragment::{Backward, Fragment, Gradient, Read};
    pub use crate::grid::{
        allow_rough_division, argument, hint_product, hint_resident_groups, keep_bits_steady, reuse_results,
    };
    pub use crate::key::KeyWriter;
    pub use crate::kind::{Dyn, Format};
    pub use crate::math::coarse::rounded_to;
    pub use crate::math::exponential::rough_exp2;
    pub use crate::math::pair::Pair;
    pub use crate::math::roots::rough_rsqrt;
    pub use crate::matrix::expand::expand_matrices;
    pub use crate::passes::{with_full_subgroups, without_int64};
    pub use crate::slope::{Slope, relu as relu_slope, sigmoid as sigmoid_slope, tanh as tanh_slope};
    pub use crate::value::{call, call_with_slopes};
}
