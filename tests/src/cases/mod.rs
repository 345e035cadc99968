//! The cases. Each is a function of a device, named by its module and itself.

mod attention;
mod cuda;
mod dense;
mod elementwise;
mod gradients;
mod graphs;
mod index;
mod ir;
mod math;
mod random;
mod reduce;
mod scan;
mod select;
mod sort;
mod sparse;
mod tensor;
mod tensor_cores;
mod train;
mod vulkan;
mod wgsl;

pub use self::tensor_cores::build_pipelines;
use crate::support::Case;

pub fn all() -> impl Iterator<Item = &'static Case> {
    let families: &[&[&[Case]]] = &[
        // One family a line, with the cases of each of its files.
        math::FILES,
        ir::FILES,
        tensor::FILES,
        elementwise::FILES,
        sparse::FILES,
        graphs::FILES,
        reduce::FILES,
        scan::FILES,
        index::FILES,
        sort::FILES,
        tensor_cores::FILES,
        dense::FILES,
        attention::FILES,
        select::FILES,
        random::FILES,
        train::FILES,
        gradients::FILES,
        wgsl::FILES,
        cuda::FILES,
        vulkan::FILES,
    ];
    families.iter().copied().flatten().copied().flatten()
}
