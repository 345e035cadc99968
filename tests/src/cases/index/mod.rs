//! Gathering and scattering.

mod edges;
mod gather;
mod refusals;
mod scatter;
mod slices;

use gpu_ops::Reduce;

use crate::support::*;

pub const FILES: &[&[Case]] = &[gather::CASES, scatter::CASES, slices::CASES, edges::CASES, refusals::CASES];

const INDICES: [DType; 3] = [I64, I32, U32];
const REDUCES: [Reduce; 5] = [Reduce::Sum, Reduce::Mean, Reduce::Prod, Reduce::Min, Reduce::Max];

/// The knobs that lead small inputs down each path.
type Path = &'static [(&'static str, usize)];
const DIRECT: Path = &[("index_stage", 0), ("index_sorted", 0)];
const STAGED: Path = &[("index_stage", 1), ("index_sorted", 0)];
const BANDED: Path = &[("index_stage", 0), ("index_sorted", 0), ("index_band", 2)];
const SORTED: Path = &[("index_sorted", 1), ("index_chunk", 10)];
const PATHS: [Path; 4] = [DIRECT, STAGED, SORTED, BANDED];

/// Runs `body` on each path.
fn on_paths(paths: &[Path], body: impl Fn() -> Result<()>) -> Result<()> {
    paths.iter().try_for_each(|path| with_knobs(path, &body).with_context(|| format!("with {path:?}")))
}

/// Each position of `index`, and the position in `x` that it names.
fn addressed<'a>(x: &'a Host, dim: usize, index: &'a Host) -> impl Iterator<Item = (Vec<usize>, usize)> {
    coordinates(&index.shape).map(move |at| {
        let mut place = at.clone();
        place[dim] = index.at(&at) as usize;
        (at, x.position(&place))
    })
}

/// A list of indices laid along `dim`, and repeated over the other dims of `shape`.
fn spread(list: &Host, shape: &[usize], dim: usize) -> Host {
    let mut shape = shape.to_vec();
    shape[dim] = list.data.len();
    Host::from_fn(list.dtype, &shape, |at| list.data[at[dim]])
}

/// `scatter_reduce` by its definition.
fn reduced(x: &Host, dim: usize, index: &Host, src: &Host, reduce: Reduce, include_self: bool) -> Host {
    let mut arrivals = vec![Vec::new(); x.data.len()];
    addressed(x, dim, index).for_each(|(at, place)| arrivals[place].push(src.at(&at)));
    let result = |(&own, mut values): (&f64, Vec<f64>)| {
        if include_self || values.is_empty() {
            values.push(own);
        }
        let (sum, count) = (values.iter().sum::<f64>(), values.len() as f64);
        match reduce {
            _ if values.iter().any(|value| value.is_nan()) => f64::NAN,
            Reduce::Sum => sum,
            Reduce::Mean if x.dtype.is_float() => sum / count,
            Reduce::Mean => (sum / count).floor(),
            Reduce::Prod => values.iter().product(),
            Reduce::Min => values.into_iter().fold(f64::INFINITY, f64::min),
            _ => values.into_iter().fold(f64::NEG_INFINITY, f64::max),
        }
    };
    Host::reference(x.dtype, &x.shape, x.data.iter().zip(arrivals).map(result))
}

/// A shape that is at most this one in each dim, but any size along `dim`.
fn index_shape(rng: &mut Rng, shape: &[usize], dim: usize) -> Vec<usize> {
    let whole = rng.bool();
    let mut smaller: Vec<_> = shape.iter().map(|&size| if whole { size } else { rng.usize(1..=size) }).collect();
    smaller[dim] = rng.usize(1..=2 * shape[dim]);
    smaller
}

fn list<T: gpu_core::Element>(device: &Device, values: &[T]) -> Result<Tensor<T>> {
    Ok(Tensor::from_slice(device, &[values.len()], values)?)
}
