//! `ranks BACKEND [CASE]...`: one rank of gpu-dist's tests, for a launcher to start any number of.
//!
//! Without a CASE it runs all those after which the ranks can go on. BACKEND `mock` is the CPU with a stream, for the mock
//! of NCCL. Each rank prints a line for each case that it has passed.

mod collectives;
mod failures;
mod graphs;
mod mock_device;
mod training;

use std::process::ExitCode;

use gpu_auto::Auto;
use gpu_dist::{Communicator, local_device};
use gpu_ops::prelude::*;

type Comm = Communicator<Auto>;
type Floats = Tensor<Auto, f32>;
type Case = (&'static str, fn(&Comm) -> Result<()>);

const CASES: &[Case] = &[
    ("values", collectives::values),
    ("edges", collectives::edges),
    ("gradients", collectives::gradients),
    ("disagreements", failures::disagreements),
    ("replicas", training::replicas),
    ("replays", training::replays),
    ("bytes", training::bytes),
    ("ops", graphs::ops),
    ("layers", graphs::layers),
];

/// After each, the communicator is closed.
const LAST_CASES: &[Case] = &[
    ("leaves", failures::leaves),
    ("exits", failures::exits),
    ("stalls", failures::stalls),
    ("dies", failures::dies),
    ("dies-in-sum", failures::dies_in_sum),
    ("memory", training::memory),
];

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let find = |name: &String| CASES.iter().chain(LAST_CASES).find(|case| case.0 == name).copied();
    let Some((backend, Some(cases))) =
        words.split_first().map(|(first, rest)| (first, rest.iter().map(find).collect::<Option<Vec<_>>>()))
    else {
        eprintln!("usage: ranks BACKEND [CASE]...");
        return ExitCode::from(2);
    };
    match run(backend, if cases.is_empty() { CASES } else { &cases }) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // Standard output is written by lines, so those of the ranks don't mix.
            println!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(backend: &str, cases: &[Case]) -> Result<()> {
    let device = match backend {
        "mock" => Device::from_runtime(mock_device::open()),
        _ => Auto::open_backend(backend, local_device(&Auto::backend_devices(backend)?)?)?,
    };
    let comm = Communicator::new(&device, None)?;
    for (name, case) in cases {
        case(&comm)?;
        println!("rank {} of {} over {} passed {name}", comm.rank(), comm.ranks(), comm.library().unwrap_or("nothing"));
    }
    Ok(())
}

#[track_caller]
fn assert_close(what: &str, given: &[f32], expected: &[f32]) {
    let scale = expected.iter().fold(1e-3, |largest: f32, x| largest.max(x.abs()));
    let is_close =
        given.len() == expected.len() && given.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 2e-5 * scale);
    assert!(is_close, "{what}: {given:?} is not {expected:?}");
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, causes: &[&str]) {
    let message = result.err().expect("an error").to_string();
    assert!(causes.iter().all(|cause| message.contains(cause)), "{message:?} lacks one of {causes:?}");
}
