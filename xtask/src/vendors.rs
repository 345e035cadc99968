//! `cargo xtask vendors`: the suite within each vendor's limits, and its kernels through that vendor's compiler.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::report::Report;
use crate::share::{Share, conformance};
use crate::tools::{Tools, Variables};
use crate::workspace::Workspace;

#[derive(Args)]
pub struct Options {
    /// The GPUs to compile for; all of them if none is named
    gpus: Vec<Gpu>,
    /// Compile only so many of each kernel family, the largest first
    #[arg(long, value_name = "N")]
    largest: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Gpu {
    /// AMD's RX 7900, through RADV
    Navi31,
    /// AMD's integrated Vega, through RADV
    Renoir,
    /// Intel's Arc A770, through Level Zero
    Dg2,
    /// Intel's Iris Xe, through Level Zero
    Tgllp,
    /// Apple's M1, through SPIRV-Cross
    Apple,
}

impl Gpu {
    /// The suite's profile, and the settings that start the compiler.
    fn set_up(self, tools: &Tools) -> Result<(&'static str, Variables)> {
        Ok(match self {
            Self::Navi31 => ("vulkan-compiler", tools.radv("navi31")?),
            Self::Renoir => ("vulkan-compiler", tools.radv("renoir")?),
            Self::Dg2 => ("levelzero-compiler", tools.compute_runtime("dg2", "8x4x16")?),
            Self::Tgllp => ("levelzero-compiler", tools.compute_runtime("tgllp", "1x6x16")?),
            Self::Apple => ("metal", tools.spirv_cross()?),
        })
    }

    pub fn step(self, workspace: &Workspace, tools: &Tools, report: &mut Report, share: Share, largest: Option<usize>) {
        let name = self.to_possible_value().expect("none is hidden");
        report.step(&format!("vendors: {}", name.get_name()), || {
            let ((profile, variables), largest) =
                (self.set_up(tools)?, largest.map(|count| format!("--largest={count}")));
            let flags = Vec::from_iter(largest.as_ref().map(Path::new));
            share.run(|part| conformance(workspace, profile, &variables, &[part, &flags].concat()))
        });
    }
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<ExitCode> {
    let (tools, mut report) = (Tools::new(workspace)?, Report::new(false));
    workspace.build("--package gpu-conformance --bin conformance")?;
    for gpu in if options.gpus.is_empty() { Gpu::value_variants() } else { &options.gpus } {
        gpu.step(workspace, &tools, &mut report, Share::Whole, options.largest);
    }
    Ok(report.finish())
}
