//! The flags that pick a device, for every subcommand that computes.

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use gpu_auto::{Auto, Reason};
use gpu_core::{Backend, Device};

#[derive(clap::Args)]
pub struct BackendFlags {
    /// The backend to run on; auto takes the best device present
    #[arg(long, default_value = Auto::NAME, ignore_case = true, value_parser = backend_names())]
    backend: String,

    /// Which of the backend's devices, as `gpuops devices` numbers them
    #[arg(long, default_value_t = 0, value_name = "N")]
    device: usize,

    /// Give the same bits on every run, at some cost in speed
    #[arg(long)]
    deterministic: bool,

    #[cfg(feature = "dump")]
    #[command(flatten)]
    dump: crate::dump::DumpFlags,
}

fn backend_names() -> PossibleValuesParser {
    PossibleValuesParser::new([Auto::NAME].iter().chain(Auto::BACKENDS))
}

impl BackendFlags {
    pub fn open(&self) -> Result<Device<Auto>> {
        self.open_numbered(self.device)
    }

    /// The device of this process's local rank.
    pub fn open_for_rank(&self) -> Result<Device<Auto>> {
        // Without devices, opening the first says why.
        self.open_numbered(gpu_dist::local_device(&Auto::backend_devices(&self.backend).unwrap_or_default())?)
    }

    fn open_numbered(&self, device: usize) -> Result<Device<Auto>> {
        let Self { backend, deterministic, .. } = self;
        #[cfg(feature = "dump")]
        if let Some(simulated) = self.dump.open() {
            simulated.set_deterministic(*deterministic);
            return Ok(simulated);
        }
        let opened = if backend.eq_ignore_ascii_case(Auto::NAME) && device == 0 {
            open_best()?
        } else {
            Auto::open_backend(backend, device).with_context(|| format!("cannot open {backend} device {device}"))?
        };
        opened.set_deterministic(*deterministic);
        Ok(opened)
    }
}

/// Warns of a better device that is present but did not open, since the run will be slower than its user expects.
fn open_best() -> Result<Device<Auto>> {
    let (device, others) = Auto::choose()?;
    for other in others.iter().filter(|other| matches!(other.reason, Reason::FailedToOpen(..))) {
        crate::report(format_args!("warning: {other}; using {}", device.info().name));
    }
    Ok(device)
}
