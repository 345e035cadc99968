//! The part of Intel's [Level Zero](https://oneapi-src.github.io/level-zero-spec/) API that a compute library needs,
//! under its C names. Nothing is linked: [`Api::load`] finds the loader at run time.
//!
//! All but `zeInitDrivers` is in version 1.2 of the API. The specification says what each name means.

#![allow(non_camel_case_types, non_snake_case)]

mod constants;
mod functions;
#[cfg(test)]
mod header_test;
mod types;

pub use constants::*;
pub use functions::{Api, LoadError};
pub use types::*;

#[cfg(test)]
use header_test::main;
