//! The sample shaders, at a size that leaves every kind of tile partly empty.

use gpu_wgsl::Shader;

use crate::sample_shaders;
use crate::support::*;

macro_rules! samples {
    ($($name:ident),*) => {
        cases![$($name),*];
        $(fn $name(device: &Device) -> Result<()> {
            check(device, stringify!($name))
        })*
    };
}
sample_shaders::with_names!(samples);

fn check(device: &Device, name: &str) -> Result<()> {
    let elements = if matches!(name, "prefix_sum" | "matmul_coarse") { 17_000 } else { 2500 };
    let sample = sample_shaders::find(name)?(elements, device.info().target.max_workgroup_size);
    sample.check(&Shader::new(sample.source)?, device, usize::MAX)
}
