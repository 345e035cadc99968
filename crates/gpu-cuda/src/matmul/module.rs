//! A variant's whole PTX module, and what launching it takes.

use gpu_core::DType;

use super::code::Code;
use super::schedule::SIZES;
use super::tile::SLICES;
use super::variant::{Arithmetic, Engine, Major, Variant};
use super::{warp, warpgroup};
use crate::program::{Signature, Source};

impl Variant {
    /// Its parameters are the operands, as tensor maps or as addresses, then the output's address and the sizes.
    pub fn source(&self) -> Source {
        let code = Code::default();
        let (operands, threads, shared_bytes) = if self.engine == Engine::Warpgroup {
            warpgroup::write(&code, self);
            let maps = warpgroup::MAPS.map(|name| format!(".param .align 64 .b8 {name}[128]"));
            (maps.to_vec(), warpgroup::threads(self), warpgroup::SHARED_BYTES)
        } else {
            warp::write(&code, self);
            let numbers = warp::OPERANDS.as_flattened().iter().map(|name| format!(".param .u64 {name}"));
            (numbers.collect(), warp::THREADS, warp::shared_bytes(self))
        };
        let sizes = SIZES.map(|name| format!(".param .u32 {name}"));
        let parameters = [&operands[..], &[".param .u64 out".into()], &sizes].concat().join(",\n    ");
        let (version, target) = match self.engine {
            Engine::Warp80 => ("7.0", "sm_80"),
            Engine::Warp90 => ("7.8", "sm_90"),
            Engine::Warpgroup => ("8.0", "sm_90a"),
        };
        let cluster = match self.cluster {
            1 => String::new(),
            size => format!(".explicitcluster\n.reqnctapercluster {size}, 1, 1\n"),
        };
        let (entry, body) = (self.name(), code.finish());
        let ptx = format!(
            ".version {version}\n.target {target}\n.address_size 64\n\n.extern .shared .align 1024 .b8 tiles[];\n\n\
             .visible .entry {entry}(\n    {parameters}\n)\n.reqntid {threads}, 1, 1\n.minnctapersm {}\n{cluster}{body}",
            self.resident_groups(),
        );
        let maps = if self.engine == Engine::Warpgroup { operands.len() } else { 0 };
        let signature = Signature::TensorCores { maps };
        Source { ptx, entry, signature, workgroup_size: threads, dynamic_shared_bytes: shared_bytes }
    }

    /// Two workgroups hide each other's barriers, where their registers allow.
    fn resident_groups(&self) -> u32 {
        let light = self.columns < 128 && self.arithmetic.size() == 2;
        if self.engine != Engine::Warpgroup && light { 2 } else { 1 }
    }

    fn name(&self) -> String {
        let Self { engine, arithmetic, majors: [a, b], columns, cluster, output, .. } = self;
        let rows = if self.aligned_output { "aligned" } else { "ragged" };
        let tile = format!("{columns}x{cluster}x{}", self.summed_slices);
        format!("matmul_{engine:?}_{arithmetic:?}_{a:?}_{b:?}_{tile}_{output}_{rows}").to_lowercase()
    }
}

/// The name and PTX of enough tensor-core kernels to have each tile of each engine and type, with the layouts and
/// outputs taken in turn. They are for an assembler to check.
pub fn tensor_core_modules() -> Vec<(String, String)> {
    use Arithmetic::{Bf16, F16, F64, SplitF32, Tf32};
    let mut variants = Vec::new();
    for engine in [Engine::Warp80, Engine::Warp90, Engine::Warpgroup] {
        for arithmetic in [F16, Bf16, Tf32, SplitF32, F64].into_iter().filter(|&arithmetic| engine.does(arithmetic)) {
            for (&columns, layout) in engine.columns(arithmetic).iter().flat_map(|c| [c, c]).zip((0..4).cycle()) {
                let major = |bit| if layout & bit != 0 && engine.turns(arithmetic) { Major::Side } else { Major::K };
                let clustered = engine.clusters(arithmetic, columns) && layout % 2 == 1;
                let output: DType = if layout == 2 { arithmetic.accumulator() } else { arithmetic.operand() };
                let (majors, cluster) = ([major(2), major(1)], 1 + u32::from(clustered));
                let aligned_output = layout % 3 != 0;
                variants.push(Variant {
                    engine,
                    arithmetic,
                    majors,
                    columns,
                    cluster,
                    output,
                    aligned_output,
                    summed_slices: SLICES >> (layout % 2),
                });
            }
        }
    }
    variants.iter().map(Variant::source).map(|source| (source.entry, source.ptx)).collect()
}
