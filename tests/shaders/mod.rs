//! WGSL shaders of the kinds that people write, each with inputs of any size and a reference in plain Rust. The
//! conformance suite runs them small, and the scoreboard times them large.
//!
//! Both have it as a module, the scoreboard through a link: `cargo package --workspace` fails if an unpublished crate
//! depends on another.

mod samples;

use anyhow::{Result, ensure};
use gpu_core::{AnyTensor, Backend, DType, Device};
use gpu_wgsl::Shader;

pub use self::samples::ALL;

/// Calls a macro with the names of all the samples.
macro_rules! with_names {
    ($callback:ident) => {
        $callback!(
            particles,
            life,
            matmul_tiled,
            matmul_coarse,
            histogram,
            prefix_sum,
            bitonic_sort,
            n_body,
            blur,
            softmax,
            collatz,
            random_median
        );
    };
}
pub(crate) use with_names;

/// Makes a sample whose work grows with a number of elements, for workgroups of up to so many invocations.
pub type Make = fn(usize, u32) -> Sample;

/// A shader with its inputs and what it must give.
pub struct Sample {
    /// The WGSL.
    pub source: &'static str,
    /// Each buffer's name, type and words. The last is the result.
    buffers: Vec<(&'static str, DType, Vec<u32>)>,
    passes: Vec<Pass>,
    /// The result's element at a position.
    expected: Box<dyn Fn(usize) -> f64>,
}

/// One dispatch.
struct Pass {
    entry: &'static str,
    groups: [usize; 2],
    values: Vec<(&'static str, String)>,
}

/// The sample of this name.
pub fn find(name: &str) -> Result<Make> {
    let found = ALL.iter().find(|(known, _)| *known == name);
    found.map(|&(_, make)| make).ok_or_else(|| anyhow::anyhow!("there is no sample {name}"))
}

impl Sample {
    /// The buffers as they are before a run.
    pub fn upload<B: Backend>(&self, device: &Device<B>) -> gpu_core::Result<Vec<AnyTensor<B>>> {
        let buffers = self.buffers.iter();
        buffers
            .map(|(_, dtype, words)| AnyTensor::from_bytes(device, *dtype, &[words.len()], bytemuck::cast_slice(words)))
            .collect()
    }

    /// Queues every pass.
    pub fn run<B: Backend>(
        &self,
        shader: &Shader,
        device: &Device<B>,
        tensors: &[AnyTensor<B>],
    ) -> gpu_core::Result<()> {
        self.passes.iter().try_for_each(|Pass { entry, groups: [x, y], values }| {
            let dispatch = shader.dispatch(device, [*x as u32, *y as u32, 1]).entry(entry);
            let dispatch = values.iter().fold(dispatch, |dispatch, (name, value)| dispatch.set(name, value));
            let buffers = self.buffers.iter().zip(tensors);
            buffers.fold(dispatch, |dispatch, ((name, ..), tensor)| dispatch.bind_any(name, tensor)).run()
        })
    }

    /// Runs on fresh buffers, and compares at least `count` elements of the result with the reference: integers
    /// exactly, and floats within the library's tolerance.
    pub fn check<B: Backend>(&self, shader: &Shader, device: &Device<B>, count: usize) -> Result<()> {
        let tensors = self.upload(device)?;
        self.run(shader, device, &tensors)?;
        let result = &tensors[tensors.len() - 1];
        let words = bytemuck::pod_collect_to_vec::<u8, u32>(&result.to_bytes()?);
        let positions = (0..words.len()).rev().step_by((words.len() / count).saturating_sub(1) | 1);
        let wanted: Vec<_> = positions.map(|at| (at, (self.expected)(at))).collect();
        let rms = (wanted.iter().map(|(_, want)| want * want).sum::<f64>() / wanted.len() as f64).sqrt();
        for (at, want) in wanted {
            let (got, slack) = match result.dtype() {
                DType::F32 => (f64::from(f32::from_bits(words[at])), 2e-5 * (want.abs() + rms)),
                _ => (f64::from(words[at]), 0.0),
            };
            ensure!((got - want).abs() <= slack, "at {at}: got {got}, want {want}");
        }
        Ok(())
    }
}
