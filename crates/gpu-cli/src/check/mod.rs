//! `gpuops check`: a sample of every family of ops against plain arithmetic on the host, and the device's speed.

mod arrays;
mod graphs;
mod host;
mod programs;
mod speed;

use std::env::consts::{ARCH, OS};
use std::io::Write;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use gpu_core::DType::{self, Bf16, F16, F32, F64, I32, I64};

use self::host::{Device, Trial};
use crate::backend::BackendFlags;

#[derive(clap::Args)]
pub struct Arguments {
    /// Check only these families
    #[arg(value_name = "FAMILY", value_parser = PossibleValuesParser::new(families()))]
    families: Vec<String>,

    #[command(flatten)]
    backend: BackendFlags,
}

/// A family, one of its ops, the types to try, and the trial, which fails if a result is wrong.
type Sample = (&'static str, &'static str, &'static [DType], fn(&mut Trial<'_>) -> Result<()>);

const SAMPLES: &[Sample] = &[
    ("elementwise", "add", &[F32, F16, Bf16, F64, I64], arrays::add),
    ("elementwise", "exp, log, sin", &[F32], arrays::functions),
    ("elementwise", "NaN, infinity", &[F32], arrays::special_values),
    ("elementwise", "div", &[I32, I64], arrays::integer_division),
    ("layout", "transpose", &[F32, F16], arrays::transpose),
    ("reduce", "sum", &[F32, F64, I32], arrays::sum),
    ("reduce", "argmax", &[F32], arrays::argmax),
    ("reduce", "softmax", &[F32, Bf16], arrays::softmax),
    ("scan", "cumsum", &[F32, I32], arrays::cumsum),
    ("dense", "matmul", &[F32, F16, Bf16, F64], arrays::matmul),
    ("dense", "pairwise_sq_distance", &[F32], arrays::distances),
    ("attention", "attention", &[F32, F16], arrays::attention),
    ("norm", "layer_norm", &[F32, F16], arrays::layer_norm),
    ("index", "index_select", &[F32], arrays::index_select),
    ("index", "index_add", &[F32, I32], arrays::index_add),
    ("sort", "sort", &[F32, I64], arrays::sort),
    ("select", "nonzero", &[I32], arrays::nonzero),
    ("select", "bincount", &[I32], arrays::bincount),
    ("sparse", "spmm", &[F32, F16], graphs::spmm),
    ("sparse", "sddmm", &[F32], graphs::sddmm),
    ("sparse", "edge_softmax", &[F32], graphs::edge_softmax),
    ("graphs", "csr_transpose", &[F32], graphs::transpose),
    ("graphs", "radius_graph", &[F32], graphs::radius_graph),
    ("random", "uniform", &[F32], programs::uniform),
    ("train", "cross_entropy", &[F32], arrays::cross_entropy),
    ("train", "recorded descent", &[F32], programs::recorded_descent),
    ("wgsl", "a loop", &[F32], programs::wgsl_loop),
];

const SPEED: &str = "speed";

fn families() -> Vec<&'static str> {
    let mut names: Vec<_> = SAMPLES.iter().map(|sample| sample.0).chain([SPEED]).collect();
    names.dedup();
    names
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let (start, device) = (Instant::now(), arguments.backend.open()?);
    writeln!(out, "gpuops {} on {OS} {ARCH}", env!("CARGO_PKG_VERSION"))?;
    crate::devices::describe(device.info().backend, device.info(), out)?;
    writeln!(out)?;

    let is_wanted =
        |family: &str| arguments.families.is_empty() || arguments.families.iter().any(|name| name == family);
    let mut report = Report { device: &device, out, passed: 0, failed: 0, skipped: 0 };
    for &(family, name, dtypes, body) in SAMPLES.iter().filter(|sample| is_wanted(sample.0)) {
        for &dtype in dtypes {
            report
                .line(family, name, dtype, |trial| body(trial).map(|()| format!("error {:.1e}", trial.worst_error)))?;
        }
    }
    if is_wanted(SPEED) {
        report.line(SPEED, "memory", F32, speed::bandwidth)?;
        [F32, F16].into_iter().try_for_each(|dtype| report.line(SPEED, "matmul", dtype, speed::matmul))?;
    }
    let Report { passed, failed, skipped, .. } = report;
    writeln!(out, "\n{passed} passed, {failed} failed, {skipped} skipped in {:.0} s", start.elapsed().as_secs_f64())?;
    ensure!(failed == 0, "{failed} checks failed on {}: please report this with the text above", device.info().name);
    Ok(())
}

struct Report<'a, W> {
    device: &'a Device,
    out: &'a mut W,
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl<W: Write> Report<'_, W> {
    fn line(
        &mut self,
        family: &str,
        name: &str,
        dtype: DType,
        body: impl Fn(&mut Trial<'_>) -> Result<String>,
    ) -> Result<()> {
        // Written first, so that a driver that crashes or hangs shows where.
        write!(self.out, "{family:12} {name:21} {:5}", dtype.to_string())?;
        self.out.flush()?;
        let (count, verdict) = if dtype == F64 && !self.device.info().target.f64 {
            (&mut self.skipped, "skipped  the device has no f64".into())
        } else {
            // The wait takes a bad index that the trial left unread.
            match (body(&mut Trial::new(self.device, dtype)), self.device.wait()) {
                (Ok(note), Ok(())) => (&mut self.passed, format!("ok       {note}")),
                (Err(error), _) => (&mut self.failed, format!("FAILED   {error:#}")),
                (_, Err(error)) => (&mut self.failed, format!("FAILED   {error}")),
            }
        };
        *count += 1;
        Ok(writeln!(self.out, "{verdict}")?)
    }
}
