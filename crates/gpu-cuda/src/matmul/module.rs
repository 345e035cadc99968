//! A variant's whole PTX module, and what launching it takes.

use gpu_core::Result;

use super::code::Code;
use super::epilogue::{Finishing, Piece};
use super::schedule::SIZES;
use super::variant::Variant;
use super::warpgroup;
use crate::program::{Signature, Source};

impl Variant {
    /// Its parameters are three tensor maps, the output's address, the sizes, and those of the epilogue.
    pub fn source(&self, finishing: Option<&Finishing>) -> Result<Source> {
        let (code, epilogue) = (Code::default(), finishing.map(|it| it.piece(self.columns)).transpose()?);
        warpgroup::write(&code, self, epilogue.as_ref());
        let parameters = [
            &warpgroup::MAPS.map(|name| format!(".param .align 64 .b8 {name}[128]"))[..],
            &[".param .u64 out".into()],
            &SIZES.map(|name| format!(".param .u32 {name}")),
            &epilogue.as_ref().map(Piece::parameters).unwrap_or_default(),
        ];
        let cluster = match self.cluster {
            1 => String::new(),
            size => format!(".explicitcluster\n.reqnctapercluster {size}, 1, 1\n"),
        };
        let (entry, threads, body) = (self.name(), warpgroup::threads(self), code.finish());
        let ptx = format!(
            ".version 8.0\n.target sm_90a\n.address_size 64\n\n.extern .shared .align 1024 .b8 tiles[];\n\n\
             .visible .entry {entry}(\n    {}\n)\n.reqntid {threads}, 1, 1\n.minnctapersm 1\n{cluster}{body}",
            parameters.concat().join(",\n    "),
        );
        let signature = Signature::TensorCores;
        Ok(Source { ptx, entry, signature, workgroup_size: threads, dynamic_shared_bytes: warpgroup::SHARED_BYTES })
    }

    fn name(&self) -> String {
        let Self { arithmetic, majors: [a, b], columns, cluster, output, .. } = self;
        let rows = if self.aligned_output { "aligned" } else { "ragged" };
        let tile = format!("{columns}x{cluster}x{}", self.summed_slices);
        format!("matmul_warpgroup_{arithmetic:?}_{a:?}_{b:?}_{tile}_{output}_{rows}").to_lowercase()
    }
}

/// The name and PTX of enough of Hopper's kernels to have each tile of each type, with the layouts, outputs and
/// epilogues taken in turn. They are for an assembler to check.
///
/// # Errors
/// If an epilogue cannot be built.
#[cfg(feature = "testing")]
pub fn tensor_core_modules() -> Result<Vec<(String, String)>> {
    use super::variant::{Arithmetic, Major};
    let mut modules = Vec::new();
    for arithmetic in [Arithmetic::F16, Arithmetic::Bf16, Arithmetic::Tf32, Arithmetic::SplitF32] {
        for (&columns, layout) in arithmetic.columns().iter().flat_map(|c| [c, c]).zip((0..4).cycle()) {
            let major = |bit| if layout & bit != 0 && arithmetic.turns() { Major::Side } else { Major::K };
            let variant = Variant {
                arithmetic,
                majors: [major(2), major(1)],
                columns,
                cluster: 1 + u32::from(arithmetic.clusters(columns) && layout % 2 == 1),
                output: if layout == 2 { gpu_core::DType::F32 } else { arithmetic.operand() },
                aligned_output: layout % 3 != 0,
                summed_slices: super::tile::SLICES >> (layout % 2),
            };
            modules.push((variant.name(), variant.source(None)?.ptx));
            if layout == 1 && arithmetic != Arithmetic::F16 {
                let source = variant.source(Some(&Finishing::sample(arithmetic.operand())?))?;
                modules.push((source.entry + "_epilogue", source.ptx));
            }
        }
    }
    Ok(modules)
}
