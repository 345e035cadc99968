//! Times the workloads on each GPU backend, and writes the medians as JSON.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use gpu_auto::Auto;
use gpu_benches::{Bench, Job, ProductShape, SweepCase};
use gpu_core::internal::with_knob;
use gpu_core::{DeviceKind, ErrorKind, Tensor};
use serde_json::json;

const UNTIMED_CALLS: usize = 3;
const TIMED_CALLS: usize = 15;
/// For a moment after gigabytes are given back to the driver, a copy takes longer. The peers get the same pause.
const SETTLING: Duration = Duration::from_millis(300);
const UNSETTLING_BYTES: u64 = 2 << 30;

/// Times the workloads, each after a check of its result.
#[derive(Parser)]
struct Options {
    /// Where the figures go, as {"device": name, "ms": {workload: {backend: median}}, "peak_mb": the same in MiB}.
    out: PathBuf,
    /// The workloads to time; all if none is named, nor a product or a sweep.
    workloads: Vec<String>,
    /// Times a matrix product, such as `bf16:4x512x64x1000:nt`: the type, the batch, M, K and N, and which operands are
    /// transposed. May be repeated.
    #[arg(long, value_name = "TYPE:BxMxKxN:LAYOUT")]
    product: Vec<ProductShape>,
    /// Times the cases in a file that `sweep.py` wrote.
    #[arg(long, value_name = "FILE")]
    sweep: Option<PathBuf>,
    /// The backends to time. An absent one is skipped.
    #[arg(long, value_delimiter = ',', default_value = "cuda,vulkan,levelzero")]
    backend: Vec<String>,
    /// Milliseconds of copies before each timing, but under CUDA, for an idle GPU to raise its clocks.
    #[arg(long, default_value_t = 600)]
    warm_up: u64,
    /// Divides the size of each workload.
    #[arg(long, default_value_t = 1)]
    shrink: usize,
    /// Also checks and times a kernel variant, on the same inputs, and prints it only. May be repeated.
    #[arg(long, value_name = "KNOB=N[,KNOB=N]", value_parser = Variant::parse)]
    variant: Vec<Variant>,
}

#[derive(Clone, Default)]
struct Variant {
    text: String,
    knobs: Vec<(String, usize)>,
}

impl Variant {
    fn parse(text: &str) -> Result<Self> {
        let knob = |setting: &str| {
            let (name, value) = setting.split_once('=').context("a setting is KNOB=N")?;
            Ok((name.to_owned(), value.parse()?))
        };
        Ok(Self { text: text.into(), knobs: text.split(',').map(knob).collect::<Result<_>>()? })
    }
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    for name in &options.workloads {
        ensure!(gpu_benches::all().any(|workload| workload.name == name), "there is no workload named {name:?}");
    }
    let all = options.workloads.is_empty() && options.product.is_empty() && options.sweep.is_none();
    let sweep = options.sweep.as_deref().map(SweepCase::read).transpose()?.unwrap_or_default();
    let chosen = |name: &str| all || options.workloads.iter().any(|given| given == name);
    let warm_up = Duration::from_millis(options.warm_up);
    let (mut report, mut failed) = (json!({ "device": null, "ms": {}, "peak_mb": {} }), false);
    for backend in &options.backend {
        let bench = match Auto::open_backend(backend, 0) {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                println!("{backend} skipped: {error}");
                continue;
            }
            device => Bench::new(device?, options.shrink),
        };
        report["device"] = json!(bench.device.info().name);
        let rows = gpu_benches::all().filter(|workload| chosen(workload.name));
        let rows = rows.map(|workload| (workload.name, (workload.prepare)(&bench)));
        let rows = rows.chain(sweep.iter().map(|case| (case.name(), case.prepare(&bench))));
        for (name, job) in rows.chain(options.product.iter().map(|shape| (shape.name(), shape.prepare(&bench)))) {
            for variant in [&Variant::default()].into_iter().chain(&options.variant) {
                let job = job.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"));
                match job.and_then(|job| measure(&bench, job, &variant.knobs, warm_up)) {
                    Ok((ms, peak_mb)) => {
                        println!("{name:26} {backend:9} {ms:9.4} ms {peak_mb:6} MiB {}", variant.text);
                        if variant.knobs.is_empty() {
                            report["ms"][name][backend] = json!(ms);
                            report["peak_mb"][name][backend] = json!(peak_mb);
                        }
                    }
                    Err(error) => {
                        println!("{name:26} {backend:9} FAILED {}: {error:#}", variant.text);
                        failed = true;
                    }
                }
            }
            drop(job);
            let cached = bench.device.memory_usage().cached;
            bench.device.release_cached_memory()?;
            if cached >= UNSETTLING_BYTES {
                std::thread::sleep(SETTLING);
            }
        }
    }
    ensure!(!report["device"].is_null(), "none of the backends is present");
    std::fs::write(&options.out, format!("{report:#}\n")).with_context(|| options.out.display().to_string())?;
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Keeps the device busy with copies, which do not bring it to its power limit. Under Vulkan, a GPU that has idled
/// through a compilation or a check runs up to four times slower until then. A CUDA context keeps the clocks up.
fn raise_clocks(bench: &Bench, warm_up: Duration) -> Result<()> {
    let info = bench.device.info();
    if info.backend == "cuda" || info.kind >= DeviceKind::Cpu {
        return Ok(());
    }
    let (ballast, started) = (Tensor::<_, f32>::zeros(&bench.device, &[1 << 25])?, Instant::now());
    while started.elapsed() < warm_up {
        (0..100).try_for_each(|_| ballast.copy().map(drop))?;
        bench.device.wait()?;
    }
    Ok(())
}

/// Calls are queued back to back between timestamps, so the host's time counts only where it is the bottleneck. It
/// gives their median time, and their peak of memory above what was held before, in MiB.
fn measure(bench: &Bench, job: &Job, knobs: &[(String, usize)], warm_up: Duration) -> Result<(f64, u64)> {
    if let [(name, value), rest @ ..] = knobs {
        return with_knob(name, *value, || measure(bench, job, rest, warm_up));
    }
    job.check()?;
    raise_clocks(bench, warm_up)?;
    bench.device.reset_peak_memory();
    let held = bench.device.memory_usage().used;
    let timed_call = |_| Ok(job.run().map(|()| bench.device.timestamp())??);
    let marks: Vec<_> = (0..UNTIMED_CALLS + TIMED_CALLS).map(timed_call).collect::<Result<_>>()?;
    let mut times: Vec<_> =
        marks[UNTIMED_CALLS - 1..].windows(2).map(|pair| pair[1].since(&pair[0])).collect::<Result<_, _>>()?;
    bench.device.wait()?;
    times.sort();
    let peak = bench.device.memory_usage().peak - held + job.recorded_bytes;
    Ok((times[TIMED_CALLS / 2].as_secs_f64() * 1e3, peak >> 20))
}
