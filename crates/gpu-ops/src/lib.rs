//! Dense, indexing, sparse and graph ops, written once for every backend.
//!
//! The ops are methods of [`Tensor`], in traits that the [`prelude`] brings into scope. The [`registry`] runs them by
//! name.

mod collective;
mod dense;
mod elementwise;
mod index;
mod lines;
mod random;
mod reduce;
mod reduce_kind;
pub mod registry;
mod scan;
mod select;
mod sort;
mod sparse;
mod train;
mod types;

pub use gpu_core::{
    AnyTensor, Backend, DType, Device, DeviceInfo, DeviceKind, DlPack, Element, Error, ErrorKind, Float, Index,
    MAX_RANK, MapInputs, MapOutputs, MemoryUsage, Number, Operand, Precision, Recording, Result, Row, Target, Tensor,
    Timestamp, Value, bf16, f16, kernel, map, map_into,
};

pub use crate::dense::{Distances, Matmul, ProductInputs};
pub use crate::elementwise::{Arithmetic, Comparisons, FloatFunctions, Logic};
pub use crate::index::Indexing;
pub use crate::random::{Dropout, DropoutMask, Generator};
pub use crate::reduce::{BoolReductions, LazyMap, Over, Reductions, Softmax, lazy_map};
pub use crate::reduce_kind::Reduce;
pub use crate::scan::Scans;
pub use crate::select::{Selection, Unique};
pub use crate::sort::Sorting;
pub use crate::sparse::{Csr, GatGradients, GraphFeatures};
pub use crate::train::{Adam, Losses, Optimizer, Sgd};

/// What most programs need: `use gpu_ops::prelude::*;`.
pub mod prelude {
    pub use gpu_core::{Backend, Device, Element, Float, Number, Result, Tensor, Value, map, map_into};

    pub use crate::Reduce;
    pub use crate::dense::{Distances, Matmul};
    pub use crate::elementwise::{Arithmetic, Comparisons, FloatFunctions, Logic};
    pub use crate::index::Indexing;
    pub use crate::random::{Dropout, Generator};
    pub use crate::reduce::{BoolReductions, Over, Reductions, Softmax, lazy_map};
    pub use crate::scan::Scans;
    pub use crate::select::Selection;
    pub use crate::sort::Sorting;
    pub use crate::sparse::{Csr, GraphFeatures};
    pub use crate::train::{Adam, Losses, Optimizer, Sgd};
}

/// Only this crate implements its op traits, so they can gain methods.
mod sealed {
    pub trait Sealed {}

    impl<B, T> Sealed for gpu_core::Tensor<B, T> {}
}
