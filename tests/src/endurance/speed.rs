//! How long a process takes to its first result, and how fast ordinary memory goes to the device and back.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use gpu_ops::prelude::{Reductions, map};

use crate::{Device, Setting, Tensor};

const RUNS: usize = 5;

/// The median of several measurements, after one that warms the caches.
fn median(mut measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    measure()?;
    let mut figures = (0..RUNS).map(|_| measure()).collect::<Result<Vec<_>>>()?;
    figures.sort_by(f64::total_cmp);
    Ok(figures[RUNS / 2])
}

pub fn first_result(device: &Device) -> Result<()> {
    let x = Tensor::from_slice(device, &[3], &[1.0f32, 2.0, 3.0])?;
    println!("{}", map(&x, |x| x * x + 1.0)?.sum(..)?.item()?);
    Ok(())
}

pub fn start(setting: &Setting) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--first-result", "--backend", &setting.backend]).stdout(Stdio::piped());
    let seconds = median(|| {
        let (start, mut line) = (Instant::now(), String::new());
        let mut child = command.spawn()?;
        BufReader::new(child.stdout.take().context("the child has no output")?).read_line(&mut line)?;
        let elapsed = start.elapsed();
        ensure!(child.wait()?.success() && line.trim() == "17", "the child printed {line:?}");
        Ok(elapsed.as_secs_f64())
    })?;
    println!("process start to first result: {seconds:.3} s");
    Ok(())
}

pub fn transfers(setting: &Setting) -> Result<()> {
    let (device, len) = (setting.open()?, setting.scaled(1 << 28));
    let values: Vec<u32> = (0..len as u32).collect();
    let rate = |start: Instant| size_of_val(&*values) as f64 / start.elapsed().as_secs_f64() / 1e9;
    let upload = median(|| {
        let start = Instant::now();
        let _tensor = Tensor::from_slice(&device, &[len], &values)?;
        device.wait()?;
        Ok(rate(start))
    })?;
    let tensor = Tensor::from_slice(&device, &[len], &values)?;
    let download = median(|| {
        let start = Instant::now();
        let (read, rate) = (tensor.to_vec()?, rate(start));
        ensure!(read == values, "the elements changed on their way");
        Ok(rate)
    })?;
    println!("{} bytes: upload {upload:.2} GB/s, download {download:.2} GB/s", size_of_val(&*values));
    Ok(())
}
