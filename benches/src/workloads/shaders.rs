//! Users' WGSL, which has no peer: each shader is held against its own time on the other backends.

use std::rc::Rc;

use anyhow::Result;
use gpu_wgsl::Shader;

use crate::{Bench, Job, Workload, sample_shaders};

macro_rules! shaders {
    ($($name:ident),*) => {
        pub const WORKLOADS: &[Workload] = &[$(Workload {
            name: concat!("shader_", stringify!($name)),
            prepare: |bench| job(bench, stringify!($name)),
        }),*];
    };
}
sample_shaders::with_names!(shaders);

fn job(bench: &Bench, name: &str) -> Result<Job> {
    let device = bench.device.clone();
    let sample = sample_shaders::find(name)?(bench.scaled(1 << 24).max(256), device.info().target.max_workgroup_size);
    let (shader, tensors) = (Shader::new(sample.source)?, sample.upload(&device)?);
    let timed = Rc::new((sample, shader, device));
    let checked = timed.clone();
    // Some shaders work in place, so the check starts from fresh buffers.
    Ok(Job::new(
        move || timed.0.run(&timed.1, &timed.2, &tensors),
        move |()| checked.0.check(&checked.1, &checked.2, 256),
    ))
}
