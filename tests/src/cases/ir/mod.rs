//! The kernel IR: each thing that the builder can say, against plain Rust.

mod atomics;
mod barriers;
mod control;
mod launches;
mod matrices;
mod memory;
mod misuse;
mod numbers;
mod probe;
mod subgroups;
mod table;

pub const FILES: &[&[crate::support::Case]] = &[
    atomics::CASES,
    barriers::CASES,
    control::CASES,
    launches::CASES,
    matrices::CASES,
    memory::CASES,
    misuse::CASES,
    numbers::CASES,
    subgroups::CASES,
];
