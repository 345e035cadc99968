//! Tensors, their views, `map`, and the runtime under them.

mod faults;
mod map;
mod programs;
mod queue;
mod recording;
mod runtime;
mod views;

pub const FILES: &[&[crate::support::Case]] =
    &[faults::CASES, map::CASES, programs::CASES, queue::CASES, recording::CASES, runtime::CASES, views::CASES];
