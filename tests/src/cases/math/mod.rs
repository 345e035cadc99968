//! The math library, against independent references, over each function's whole domain.
//!
//! With `MATH_SAMPLES` set, the cases take that many samples, and print each function's worst error.

mod accuracy;
mod functions;
mod halves;
mod samples;
mod wide;

pub const FILES: &[&[crate::support::Case]] = &[functions::CASES, halves::CASES];
