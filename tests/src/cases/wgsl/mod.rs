//! Users' own ops: kernels in Rust, loop bodies and whole shaders in WGSL.

mod bindings;
mod bodies;
mod builtins;
mod constants;
mod control;
mod dialects;
mod kernels;
mod lanes;
mod memory;
mod refusals;
mod samples;

use gpu_wgsl::Shader;

use crate::support::*;

pub const FILES: &[&[Case]] = &[
    samples::CASES,
    control::CASES,
    builtins::CASES,
    constants::CASES,
    lanes::CASES,
    memory::CASES,
    dialects::CASES,
    bindings::CASES,
    bodies::CASES,
    kernels::CASES,
    refusals::CASES,
];

/// The lanes of one workgroup.
const LANES: u32 = 64;

/// Runs `fn each(i: u32) -> u32` in each lane, and compares it with the same function in Rust.
fn expect_lanes(device: &Device, source: &str, reference: impl Fn(u32) -> u32) -> Result<()> {
    let shader = Shader::new(&format!(
        "{source}
        @group(0) @binding(0) var<storage, read_write> out: array<u32>;
        @compute @workgroup_size({LANES}) fn main(@builtin(local_invocation_index) i: u32) {{ out[i] = each(i); }}"
    ))?;
    let out = Tensor::<u32>::zeros(device, &[LANES as usize])?;
    shader.dispatch(device, [1, 1, 1]).bind("out", &out).run()?;
    let (got, want) = (out.to_vec()?, (0..LANES).map(reference).collect::<Vec<_>>());
    ensure!(got == want, "got {got:?}, want {want:?}");
    Ok(())
}
