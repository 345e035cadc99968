//! Sparse matrices and graphs. References work on lists of entries, in f64.

mod attention;
mod backward;
mod building;
pub mod graph;
mod heads;
mod order;
mod products;
mod refusals;
mod repeatability;
mod subsets;

pub const FILES: &[&[crate::support::Case]] = &[
    building::CASES,
    order::CASES,
    products::CASES,
    attention::CASES,
    heads::CASES,
    refusals::CASES,
    repeatability::CASES,
    backward::CASES,
    subsets::CASES,
];
