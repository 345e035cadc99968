//! Devices, strided tensors and fused elementwise kernels over any GPU backend.
//!
//! Open a [`Device`] of some [`Backend`], put [`Tensor`]s on it, and compute with [`map`] and the arithmetic
//! operators. Work is asynchronous and runs in order; reading a tensor waits for it.
//!
//! Most programs depend on `gpu-ops` in place of this crate: it re-exports all that is here, and adds the other ops.
//! The backends are crates of their own: `gpu-cuda`, `gpu-vulkan`, `gpu-levelzero`, `gpu-cpu` and `gpu-auto`.

// First, so that a tensor's own methods lead its page in the docs.
mod tensor;

mod autodiff;
mod backend;
mod device;
mod dlpack;
mod dtype;
mod effort;
mod element;
mod epilogue;
mod error;
pub mod kernel;
mod knob;
mod launch;
mod map;
mod print;
mod product;
mod raw;
mod recording;
mod runtime;
mod span;
mod staging;
mod streamed;

pub use backend::{Backend, DeviceInfo, DeviceKind};
pub use device::{Device, Timestamp};
pub use dlpack::DlPack;
pub use dtype::DType;
pub use element::{Element, Float, Index, Number, TotalsIn};
pub use error::{Error, ErrorKind, Result};
pub use gpu_ir::{Target, Value};
#[doc(no_inline)]
pub use half::{bf16, f16};
pub use map::{MapInputs, MapOutputs, map, map_into};
pub use product::Precision;
pub use raw::MAX_RANK;
pub use recording::Recording;
pub use runtime::MemoryUsage;
pub use tensor::{AnyTensor, AsTensor, Int, Ints, Operand, Positions, Row, Tensor};

/// A list of an op's operands, or of something for each, which seldom needs the heap.
type Few<T> = smallvec::SmallVec<[T; 4]>;

/// What this workspace's backends and ops need of this crate. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::autodiff::{Back, Draws, Gradients, Saved, SumTo, Tape, Tracked, any_tracked, is_repeated, once};
    pub use crate::backend::{Binding, Dispatch, Driver};
    pub use crate::dlpack::{AddressSpace, Addressed};
    pub use crate::effort::{effort, most_effort, work_of};
    pub use crate::element::Beside;
    pub use crate::epilogue::{Epilogue, Finisher};
    pub use crate::error::op;
    pub use crate::knob::knob;
    pub use crate::launch::{
        Argument, Binder, CheckIndices, Closure, Const, Divider, Divisor, Grid, IndexChecker, Launch, Offsets, Out,
        Tracer, Walk,
    };
    pub use crate::map::{MapRule, RawOperand, map_one, map_raw, map_raw_into, map_traced, trace};
    pub use crate::product::Product;
    pub use crate::raw::{Dims, Placement, RawTensor, broadcast_shapes, common_dtype, resolve_dim};
    pub use crate::recording::{Again, fusible_product, fusible_reduction};
    pub use crate::runtime::{Runtime, forbid, lock, unrecorded};
    pub use crate::staging::{STAGE_BYTES, in_parallel, share_of};
    pub use crate::streamed::{Mark, Streamed};
    #[cfg(feature = "testing")]
    pub use crate::{knob::with_knob, runtime::testing::Testing};

    /// A value whose type is chosen at run time.
    pub type Any = gpu_ir::Value<gpu_ir::internal::Dyn>;
    /// An array whose type is chosen at run time.
    pub type AnyArray = gpu_ir::Array<gpu_ir::internal::Dyn>;
}
