//! The elementwise ops, by name and for every type. The math cases hold the functions to their last bits.

mod formulas;
mod layout;
mod names;
mod shaping;

pub const FILES: &[&[crate::support::Case]] = &[formulas::CASES, layout::CASES, names::CASES, shaping::CASES];
