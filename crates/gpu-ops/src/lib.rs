//! Dense, indexing, sparse and graph ops, written once for CUDA, Vulkan, Level Zero and the CPU, and their gradients.
//!
//! Depend on this crate and on a backend: `gpu-cuda`, `gpu-vulkan`, `gpu-levelzero`, `gpu-cpu`, or `gpu-auto` to choose
//! at run time. Open a [`Device`] of it, and put [`Tensor`]s there.
//!
//! ```
//! use gpu_ops::prelude::*;
//!
//! /// One layer of a network, on any backend.
//! fn layer<B: Backend>(x: &Tensor<B, f32>, weights: &Tensor<B, f32>) -> Result<Tensor<B, f32>> {
//!     map(&x.matmul(weights)?, |sum| (sum - 4.0).relu()) // any closure is one fused kernel
//! }
//!
//! let device = Device::<gpu_cpu::Cpu>::open(0)?; // or gpu_auto::Auto, gpu_cuda::Cuda, ...
//! let x = Tensor::new(&device, &[[1.0, 2.0], [3.0, 4.0]])?;
//! let y = layer(&x, &Tensor::ones(&device, &[2, 1])?)?;
//! assert_eq!((y * 2.0)?.to_vec()?, [0.0, 6.0]);
//! # Ok::<(), gpu_ops::Error>(())
//! ```
//!
//! # Where things are
//!
//! Most ops are methods of [`Tensor`], in sealed traits that the [`prelude`] brings into scope. Their names and
//! meanings are PyTorch's.
//!
//! | to | see |
//! |---|---|
//! | make, view, convert and read tensors | [`Tensor`], and [`AnyTensor`] for a type known only at run time |
//! | compute each element | `+ - * /`, [`Arithmetic`], [`FloatFunctions`], [`Comparisons`], [`Logic`] |
//! | flip, roll, pad, repeat and mask | [`Shaping`] |
//! | fuse a formula into one kernel | [`map`], [`map_into`], [`lazy_map`], [`Matmul::matmul_map`] |
//! | reduce and scan | [`Reductions`], [`BoolReductions`], [`Softmax`], [`Scans`] |
//! | multiply matrices, attend, and find neighbours | [`Matmul`], [`Attention`], [`Distances`] |
//! | gather, scatter, sort and count | [`Indexing`], [`Sorting`], [`Selection`] |
//! | use sparse matrices and graphs | [`Csr`], [`GraphBatch`], [`GraphFeatures`] |
//! | write a graph layer as a closure | [`Csr::aggregate`], [`Csr::attend`], [`Csr::score_edges`] |
//! | differentiate | [`value_and_grad`], [`vjp`], [`Parameters`], [`model!`], [`with_rule`], [`recompute`] |
//! | train | [`Norms`], [`Losses`], [`Optimizer`], [`Dropout`], [`Generator`] |
//! | run the same ops many times, at the cost of one call | [`Device::record`] |
//! | write a kernel of your own | [`kernel`], or the crate `gpu-wgsl` |
//! | run ops by name | [`registry`] |
//! | share memory with other libraries | [`DlPack`], and the functions of each backend's type |
//! | read and write files | the crate `gpu-io` |
//!
//! # What holds for all ops
//!
//! - **Work is asynchronous.** An op returns at once, and runs in order on its device. Reading or printing a tensor
//!   waits.
//! - **Tensors are handles.** Clones and views share elements. An op gives a new tensor, unless it returns `()`.
//! - **Shapes** are `&[usize]`, and broadcast as in NumPy. A `dim` is any [`Int`], and counts from the end if negative.
//! - **Types** do not mix: convert with [`Tensor::cast`]. `f16` and `bf16` compute in `f32`, and round once. Indices
//!   are taken as any [`Index`], and given as `i64`.
//! - **Mistakes are [`Error`]s.** A bad shape is one at the call. A bad index is found on the device, touches no
//!   memory, and is an error for whoever reads what comes of it.
//! - **Threads** can share devices, tensors and matrices.
//!
//! The repository has whole programs in `crates/gpu-cli/examples`: a perceptron, k-means, conjugate gradient, GraphSAGE
//! and others.
//!
//! # Features
//!
//! Both are off by default. `ndarray` adds `Tensor::from_ndarray` and `Tensor::to_ndarray`. `tracing` opens a span for
//! each op, compilation, transfer, wait and replay.

mod attention;
mod autodiff;
mod collective;
mod dense;
mod elementwise;
mod index;
mod lines;
mod norm;
mod random;
mod reduce;
mod reduce_kind;
pub mod registry;
mod scan;
mod select;
mod shaping;
mod sort;
mod sparse;
mod train;
mod types;

pub use gpu_core::{
    AnyTensor, AsTensor, Backend, DType, Device, DeviceInfo, DeviceKind, DlPack, Element, Error, ErrorKind, Float,
    Index, Int, Ints, MAX_RANK, MapInputs, MapOutputs, MemoryUsage, Number, Operand, Positions, Precision, Recording,
    Result, Row, Target, Tensor, Timestamp, TotalsIn, Value, kernel, map, map_into,
};
#[doc(no_inline)]
pub use gpu_core::{bf16, f16};

pub use crate::attention::{Attend, Attention};
pub use crate::autodiff::{Frozen, Parameters, Pullback, Visitor, grad, recompute, value_and_grad, vjp, with_rule};
pub use crate::dense::{Distances, Matmul, ProductInputs};
pub use crate::elementwise::{Arithmetic, Comparisons, FloatFunctions, Logic};
pub use crate::index::{Indexing, Repeats};
pub use crate::norm::{Norms, RunningStatistics};
pub use crate::random::{Dropout, DropoutMask, Generator};
pub use crate::reduce::{BoolReductions, Keep, LazyMap, Over, Reductions, Softmax, lazy_map};
pub use crate::reduce_kind::Reduce;
pub use crate::scan::Scans;
pub use crate::select::{Selection, Unique};
pub use crate::shaping::Shaping;
pub use crate::sort::Sorting;
pub use crate::sparse::{
    Compressed, Csr, Edge, GatGradients, GraphBatch, GraphFeatures, MessageInputs, MiniBatch, Receiver, SampledBlocks,
    Sender, Shared,
};
pub use crate::train::{Adam, CrossEntropy, Losses, Optimizer, Schedule, Sgd};

/// What most programs need: `use gpu_ops::prelude::*;`.
///
/// Its [`Result`] defaults to this library's error, and still takes any other.
pub mod prelude {
    // Their methods stay in scope where a layer takes the name.
    #[doc(no_inline)]
    pub use crate::{
        Adam, Arithmetic, Attend, Attention, Backend, BoolReductions, Comparisons, CrossEntropy, Csr, DType, Device,
        Distances, Dropout, Edge, Element, Float, FloatFunctions, Frozen, Generator, GraphBatch, GraphFeatures,
        Indexing, Keep, Logic, Losses, Matmul, Norms, Number, Optimizer, Over, Parameters, Receiver, Reduce,
        Reductions, Result, Scans, Schedule, Selection, Sender, Sgd, Shaping, Shared, Softmax, Sorting, Tensor, Value,
        grad, lazy_map, map, map_into, model, recompute, value_and_grad, vjp, with_rule,
    };
    #[doc(hidden)]
    pub use crate::{Attention as _, Dropout as _};
}

/// Only this crate implements its op traits, so they can gain methods.
mod sealed {
    pub trait Sealed {}

    impl<B, T> Sealed for gpu_core::Tensor<B, T> {}
}

/// What the types promise beyond their methods.
///
/// ```
/// use gpu_cpu::Cpu;
/// use gpu_ops::*;
///
/// fn shared<T: Send + Sync + std::fmt::Debug + 'static>() {}
/// fn handle<T: Send + Sync + std::fmt::Debug + Clone + 'static>() {}
/// fn generic<B: Backend, T: Float>(x: &Tensor<B, T>, factor: T) -> Result<Tensor<B, T>> {
///     shared::<(Optimizer<B, T>, Recording, Timestamp, registry::Op)>();
///     handle::<(Device<B>, Tensor<B, T>, AnyTensor<B>, Csr<B, T>, Generator<B>, DropoutMask<B>, LazyMap<B, T>)>();
///     handle::<(Unique<B, T>, GatGradients<B, T>, DeviceInfo, MemoryUsage, Over, Adam, Sgd, Error)>();
///     (x * factor)? + 0.5
/// }
///
/// let x = Tensor::new(&Device::<Cpu>::open(0)?, &[bf16::ONE])?;
/// assert_eq!((1.0 / generic(&x, bf16::from_f32(1.5))?)?.item()?.to_f32(), 0.5);
/// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
/// ```
#[cfg(doctest)]
struct Promises;
