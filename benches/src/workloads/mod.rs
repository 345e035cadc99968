//! The workloads, a family to a file.

/// Declares a file's `WORKLOADS`, each named after its function.
macro_rules! workloads {
    ($($name:ident),* $(,)?) => {
        pub const WORKLOADS: &[$crate::Workload] = &[$($crate::Workload { name: stringify!($name), prepare: $name }),*];
    };
}

mod dense;
mod elementwise;
mod gcn;
mod index;
mod models;
mod reduce;
mod shaders;
mod shapes;
mod small_ops;
mod sort;
mod sparse;
mod sweep;

pub use self::models::minilm;
pub use self::shapes::ProductShape;
pub use self::sweep::SweepCase;
use crate::Workload;

/// Every workload.
pub fn all() -> impl Iterator<Item = &'static Workload> {
    let families: &[&[Workload]] = &[
        // One family a line.
        elementwise::WORKLOADS,
        dense::WORKLOADS,
        index::WORKLOADS,
        reduce::WORKLOADS,
        sort::WORKLOADS,
        sparse::WORKLOADS,
        small_ops::WORKLOADS,
        gcn::WORKLOADS,
        models::WORKLOADS,
        shaders::WORKLOADS,
    ];
    families.iter().copied().flatten()
}
