//! The workloads that the scoreboard and `cargo bench` time, each with a check of its result.

mod check;
mod inputs;
mod sample_shaders;
mod workloads;

use anyhow::Result;
use gpu_auto::Auto;

pub use crate::inputs::Bench;
pub use crate::workloads::{ProductShape, SweepCase, all, minilm};

type Tensor<T> = gpu_core::Tensor<Auto, T>;

/// One row of the scoreboard.
pub struct Workload {
    /// The row's name.
    pub name: &'static str,
    /// Puts the inputs on the device.
    pub prepare: fn(&Bench) -> Result<Job>,
}

/// A workload whose inputs are ready.
pub struct Job {
    call: Box<dyn Fn(bool) -> Result<()>>,
    /// What its recording holds, which a call uses though it allocates nothing.
    pub recorded_bytes: u64,
}

impl Job {
    /// `call` is what is timed. `check` holds its result against f64 on the host.
    fn new<R>(call: impl Fn() -> gpu_core::Result<R> + 'static, check: impl Fn(R) -> Result<()> + 'static) -> Self {
        Self::stateful(call, move |call| check(call()?))
    }

    /// For a call that changes its own inputs. `check` looks at them, makes the call that it is given, and looks again.
    fn stateful<R>(
        call: impl Fn() -> gpu_core::Result<R> + 'static,
        check: impl Fn(&dyn Fn() -> gpu_core::Result<R>) -> Result<()> + 'static,
    ) -> Self {
        let call = Box::new(move |checked| if checked { check(&call) } else { Ok(call().map(drop)?) });
        Self { call, recorded_bytes: 0 }
    }

    /// Queues one call.
    pub fn run(&self) -> Result<()> {
        (self.call)(false)
    }

    /// Makes one call, and checks its result.
    pub fn check(&self) -> Result<()> {
        (self.call)(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_workload_passes_its_check_when_scaled_down() -> Result<()> {
        let bench = Bench::new(Auto::open_backend("cpu", 0)?, 1 << 14);
        all().try_for_each(|workload| anyhow::Context::context((workload.prepare)(&bench)?.check(), workload.name))
    }
}
