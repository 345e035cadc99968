//! `rust-peers OUT.json [WORKLOAD]...`: times the scoreboard's workloads that Burn or candle can run, on CUDA.

#[cfg(feature = "burn")]
mod in_burn;
#[cfg(feature = "candle")]
mod in_candle;

use std::any::Any;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;

const LONG: usize = 1 << 28;
const TABLE: [usize; 2] = [65536, 4096];
const NODES: usize = 1 << 20;
const MESSAGES: usize = 16_000_000;
/// Nodes, edges, features, hidden units and classes.
const CORA: [usize; 5] = [2708, 13264, 1433, 16, 7];
/// Sentences, tokens, width, heads, hidden units and layers.
const MINILM: [usize; 6] = [128, 256, 384, 12, 1536, 6];

const TIMED_CALLS: usize = 15;
/// Some calls take seconds, and are then timed once.
const PATIENCE: Duration = Duration::from_millis(500);

/// Queues a workload. Its result is held until the device has finished, lest a lazy library skip the work.
type Call = Box<dyn FnMut() -> Result<Box<dyn Any>>>;

struct Library {
    name: &'static str,
    workloads: &'static [&'static str],
    prepare: fn(&str) -> Result<Call>,
    wait: fn() -> Result<()>,
}

const LIBRARIES: &[Library] = &[
    #[cfg(feature = "burn")]
    in_burn::LIBRARY,
    #[cfg(feature = "candle")]
    in_candle::LIBRARY,
];

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let (out, chosen) = words.split_first().context("usage: rust-peers OUT.json [WORKLOAD]...")?;
    let mut report = json!({ "ms": {} });
    for library in LIBRARIES {
        for &name in library.workloads.iter().filter(|&name| chosen.is_empty() || chosen.iter().any(|x| x == name)) {
            match std::panic::catch_unwind(|| median_ms(library, name)) {
                Ok(Ok(ms)) => {
                    println!("{name:26} {:9} {ms:9.4} ms", library.name);
                    report["ms"][name][library.name] = json!(ms);
                }
                Ok(Err(error)) => println!("{name:26} {:9} FAILED: {error:#}", library.name),
                Err(_) => println!("{name:26} {:9} FAILED: it panicked", library.name),
            }
            // After each workload, so that an interrupted run keeps what it has.
            std::fs::write(out, format!("{report:#}\n")).with_context(|| out.clone())?;
        }
    }
    Ok(())
}

/// Each call is waited for, since Burn would otherwise fuse one with the next.
fn median_ms(library: &Library, workload: &str) -> Result<f64> {
    let mut call = (library.prepare)(workload)?;
    let mut times = |most: usize| {
        let mut times = Vec::new();
        while times.len() < most && times.iter().sum::<Duration>() < PATIENCE {
            let started = Instant::now();
            let _held = call()?;
            (library.wait)()?;
            times.push(started.elapsed());
        }
        anyhow::Ok(times)
    };
    // Burn compiles and tunes during the first calls.
    times(1)?;
    times(3)?;
    let mut times = times(TIMED_CALLS)?;
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64() * 1e3)
}

/// `floor(nodes * u²)`, with the ids shuffled.
fn skewed_ids(count: usize, nodes: usize) -> Vec<u32> {
    let mut ids: Vec<_> = (0..nodes as u32).collect();
    fastrand::shuffle(&mut ids);
    (0..count).map(|_| ids[(fastrand::f64().powi(2) * nodes as f64) as usize]).collect()
}
