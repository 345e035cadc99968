//! Times ops on the CPU backend, for `cpu.py`, which says what each one's sizes are.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Parser;
use cpu_time::ProcessTime;
use gpu_auto::Auto;
use gpu_benches::{Bench, minilm};
use gpu_ops::prelude::*;

/// As in `cpu.py`.
const LEAST_CALLS: usize = 3;
const LEAST_TIME: Duration = Duration::from_millis(100);

/// Prints the seconds of each case's quickest call: of CPU time on one thread, and otherwise of the wall clock.
#[derive(Parser)]
struct Options {
    /// An op and its sizes, such as `softmax:1024x1000`.
    cases: Vec<String>,
}

type Call = Box<dyn Fn() -> Result<()>>;

fn main() -> Result<()> {
    let device = Auto::open_backend("cpu", 0)?;
    for case in Options::parse().cases {
        let call = prepare(&device, &case).with_context(|| case.clone())?;
        call()?;
        let (mut calls, mut total, mut quickest) = (0, Duration::ZERO, Duration::MAX);
        while calls < LEAST_CALLS || total < LEAST_TIME {
            let (wall, process) = (Instant::now(), ProcessTime::now());
            call()?;
            let time = if device.info().compute_units == 1 { process.elapsed() } else { wall.elapsed() };
            (calls, total, quickest) = (calls + 1, total + time, quickest.min(time));
        }
        println!("{}", quickest.as_secs_f64());
    }
    Ok(())
}

fn timed<R>(call: impl Fn() -> gpu_ops::Result<R> + 'static) -> Call {
    Box::new(move || Ok(call().map(drop)?))
}

fn prepare(device: &Device<Auto>, case: &str) -> Result<Call> {
    let (op, sizes) = case.split_once(':').context("there is no colon before the sizes")?;
    let sizes: Vec<usize> = sizes.split('x').map(str::parse).collect::<Result<_, _>>()?;
    let generator = Generator::new(device, 0)?;
    let normal = |shape: &[usize]| generator.normal::<f32>(shape);
    let below = |end: usize, count: usize| generator.randint::<i64>(&[count], 0..end as i64);
    let graph = |nodes: usize, edges: usize| {
        let pattern = Csr::<Auto, f32>::from_edges(&below(nodes, edges)?, &below(nodes, edges)?, nodes)?;
        pattern.with_values(&generator.uniform::<f32>(&[edges])?)
    };
    macro_rules! given {
        ($($name:ident = $value:expr),+ => $call:expr) => {{
            $(let $name = $value?;)+
            timed(move || $call)
        }};
    }
    Ok(match (op, &sizes[..]) {
        ("add", shape) => given!(x = normal(shape), y = normal(shape) => &x + &y),
        ("add_row", shape @ &[.., width]) => given!(x = normal(shape), y = normal(&[width]) => &x + &y),
        ("gelu", shape) => given!(x = normal(shape) => x.gelu()),
        ("sum", shape) => given!(x = normal(shape) => x.sum::<f32>(-1)),
        ("sum_columns", shape) => given!(x = normal(shape) => x.sum::<f32>(0)),
        ("softmax", shape) => given!(x = normal(shape) => x.softmax(-1)),
        ("layer_norm", shape @ &[.., width]) => {
            given!(x = normal(shape), weight = normal(&[width]), bias = normal(&[width]) => x.layer_norm(&weight, &bias, 1e-5))
        }
        ("matvec", &[m, k]) => given!(a = normal(&[m, k]), b = normal(&[k]) => a.matmul(&b)),
        ("vecmat", &[k, n]) => given!(a = normal(&[k]), b = normal(&[k, n]) => a.matmul(&b)),
        ("matmul", &[m, k, n]) => given!(a = normal(&[m, k]), b = normal(&[k, n]) => a.matmul(&b)),
        ("spmm", &[nodes, edges, width]) => given!(a = graph(nodes, edges), x = normal(&[nodes, width]) => a.spmm(&x)),
        ("sort", shape) => given!(x = normal(shape) => x.sort(-1)),
        ("knn", &[queries, points, dims, k]) => {
            given!(queries = normal(&[queries, dims]), points = normal(&[points, dims]) => queries.knn(&points, k))
        }
        ("gcn_step", &[nodes, edges, inputs, hidden, classes]) => {
            let (adjacency, x, labels) = (graph(nodes, edges)?, normal(&[nodes, inputs])?, below(classes, nodes)?);
            let weights = |rows, columns| normal(&[rows, columns])?.scale_offset(0.01, 0.0);
            let model =
                vec![weights(inputs, hidden)?, weights(1, hidden)?, weights(hidden, classes)?, weights(1, classes)?];
            let adam = Optimizer::adam(&model, 0.01, Adam::default())?;
            timed(move || {
                adam.step(&grad(&model, |model| {
                    let layer =
                        |x: &Tensor<Auto, f32>, at: usize| adjacency.spmm(&x.matmul(&model[at])?)? + &model[at + 1];
                    layer(&layer(&x, 0)?.relu()?.dropout(0.5, &generator)?.0, 2)?.cross_entropy(&labels)
                })?)
            })
        }
        ("minilm", &[sentences, tokens]) => {
            let job = minilm::<f32>(&Bench::new(device.clone(), 1), sentences, tokens)?;
            Box::new(move || job.run())
        }
        _ => bail!("no op has that name and so many sizes"),
    })
}
