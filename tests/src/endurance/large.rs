//! Tensors of 2³² + 5 elements, made on the device, with answers that are known in closed form.

use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use gpu_core::{Element, ErrorKind};
use gpu_ops::prelude::{
    BoolReductions, Comparisons, Generator, Indexing, Matmul, Reductions, Scans, Selection, Softmax, Sorting, lazy_map,
    map, map_into,
};

use crate::{Device, Setting, Tensor};

/// The pattern's period. It is odd, so a position that wraps at a power of two finds another value.
const PERIOD: usize = 8191;
const TAIL: usize = 5;

fn pattern(position: usize) -> u32 {
    (position % PERIOD) as u32
}

/// The sum of the pattern's first elements.
fn pattern_sum(count: usize) -> usize {
    let triangle = |side: usize| side * side.saturating_sub(1) / 2;
    count / PERIOD * triangle(PERIOD) + triangle(count % PERIOD)
}

struct Large {
    device: Device,
    /// 2³², unless it is shrunk.
    edge: usize,
    len: usize,
}

impl Large {
    fn new(setting: &Setting) -> Result<Self> {
        let edge = setting.scaled(1 << 32);
        Ok(Self { device: setting.open()?, edge, len: edge + TAIL })
    }

    fn positions(&self) -> Result<Tensor<i64>> {
        Ok(Tensor::arange(&self.device, self.len)?)
    }

    fn pattern(&self) -> Result<Tensor<u32>> {
        Ok(map(&self.positions()?, |position| (position % PERIOD as i64).cast::<u32>())?)
    }

    /// Compares the elements at both ends, and on both sides of each eighth of the way to the edge.
    fn expect<T: Element>(&self, what: &str, got: &Tensor<T>, want: impl Fn(usize) -> T) -> Result<()> {
        let (got, len) = (got.reshape(&[got.len()])?, got.len());
        for middle in (0..len).step_by(self.edge / 8).chain([len]) {
            let places = middle.saturating_sub(600)..len.min(middle + 600);
            for (place, got) in places.clone().zip(got.slice(0, places)?.to_vec()?) {
                ensure!(got == want(place), "{what}: element {place} is {got:?}, and should be {:?}", want(place));
            }
        }
        Ok(())
    }

    fn list(&self, positions: &[usize]) -> Result<Tensor<i64>> {
        let positions: Vec<_> = positions.iter().map(|&position| position as i64).collect();
        Ok(Tensor::from_slice(&self.device, &[positions.len()], &positions)?)
    }

    fn landmarks(&self) -> [usize; 6] {
        [3, self.edge / 2 - 1, self.edge / 2, self.edge - 1, self.edge, self.len - 1]
    }
}

fn same<T: PartialEq + Debug>(what: &str, got: T, want: T) -> Result<()> {
    ensure!(got == want, "{what} is {got:?}, and should be {want:?}");
    Ok(())
}

fn refused<T>(what: &str, result: gpu_core::Result<T>, limit: u64) -> Result<()> {
    let error = result.err().with_context(|| format!("{what} is not refused"))?;
    ensure!(error.to_string().contains(&limit.to_string()), "{what}: \"{error}\" does not name the limit of {limit}");
    println!("{error}");
    Ok(())
}

/// These allocate nothing, so they keep their true sizes.
pub fn refusals(setting: &Setting) -> Result<()> {
    let (device, len) = (setting.open()?, (1 << 32) + TAIL);
    let (largest, one) = (device.info().max_allocation & !15, Tensor::full(&device, &[1], 1u32)?);
    let too_long = len.max(largest as usize + 1);
    refused("a new tensor", Tensor::<bool>::zeros(&device, &[too_long]), largest)?;
    refused("a result", one.expand(&[too_long])?.cumsum(0), largest)?;
    refused("sort", one.expand(&[len])?.sort(0), 1 << 31)?;
    refused("topk", one.expand(&[len])?.topk(1, 0), 1 << 31)?;
    refused("randperm", Generator::new(&device, 0)?.randperm(len), i32::MAX as u64)?;
    refused("a sparse matrix", gpu_ops::Csr::<_, f32>::from_edges(&one, &one, len), i32::MAX as u64)
}

/// What a device can do past 2³¹ elements even if no tensor of its own can pass 4 GiB.
pub fn flags_and_repeats(setting: &Setting) -> Result<()> {
    let large = Large::new(setting)?;
    let (device, len) = (&large.device, large.len.min(large.device.info().max_allocation as usize & !15));
    let (flags, set) = (Tensor::<bool>::zeros(device, &[len])?, [3, large.edge / 2 - 1, large.edge / 2, len - 1]);
    flags.scatter_value_in_place(0, &large.list(&set)?, true)?;
    large.expect("scatter_value", &flags, |place| set.contains(&place))?;
    same("nonzero", flags.nonzero()?.to_vec()?, set.map(|place| place as i64).into())?;
    same("a count", lazy_map(&flags, |flag| (!flag).cast::<i64>())?.sum(..)?.item()?, len as i64 - 4)?;
    let threes = Tensor::full(device, &[1], 3i64)?.expand(&[large.len])?;
    same("the sum of a repeated element", threes.sum(..)?.item()?, 3 * large.len as i64)?;
    println!("right on {len} flags, and on an element repeated {} times", large.len);
    Ok(())
}

pub fn reductions_and_scans(setting: &Setting) -> Result<()> {
    let large = Large::new(setting)?;
    let (x, len) = (large.pattern()?, large.len);
    large.expect("map", &x, pattern)?;
    same("sum", x.sum(..)?.item()?, pattern_sum(len) as i64)?;

    let sums = x.cumsum(0)?;
    large.expect("cumsum", &sums, |place| pattern_sum(place + 1) as i64)?;
    let neighbours = (&sums.slice(0, 1..)?, &sums.slice(0, ..len - 1)?, &x.slice(0, 1..)?);
    ensure!(
        lazy_map(neighbours, |sum, before, x| (sum - before).eq(x.cast::<i64>()))?.all(..)?.item()?,
        "a step of cumsum is wrong"
    );
    drop(sums);

    let ones = x.cast::<f32>()?;
    ones.fill(1.0)?;
    let (total, share) = (ones.sum(..)?.item()?, ones.softmax(0)?.select(0, len - 1)?.item()?);
    ensure!((total / len as f32 - 1.0).abs() < 1e-5, "the sum of {len} ones is {total}");
    ensure!((share * len as f32 - 1.0).abs() < 1e-4, "the softmax of {len} ones ends in {share}");

    for (place, value) in large.landmarks().into_iter().zip(PERIOD as u32..) {
        x.select(0, place)?.fill(value)?;
        same("argmax", x.argmax(..)?.item()?, place as i64)?;
    }
    println!("right on {len} elements");
    Ok(())
}

pub fn indexing(setting: &Setting) -> Result<()> {
    let large = Large::new(setting)?;
    let (x, len, landmarks) = (large.pattern()?, large.len, large.landmarks());
    same("a few gathered", x.gather(0, &large.list(&landmarks)?)?.to_vec()?, landmarks.map(pattern).into())?;
    let error = x.gather(0, &large.list(&[len])?)?.to_vec().err().context("an index past the end is not reported")?;
    ensure!(error.kind() == ErrorKind::IndexOutOfRange && error.to_string().contains(&len.to_string()), "{error}");

    let backwards = large.positions()?;
    map_into(&backwards, &backwards, |position| (len as i64 - 1) - position)?;
    let mirrored = |place: usize| pattern(len - 1 - place);
    large.expect("index_select", &x.index_select(0, &backwards)?, mirrored)?;
    let out = x.gather(0, &backwards)?;
    large.expect("gather", &out, mirrored)?;
    same("the sum of all that is gathered", out.sum(..)?.item()?, pattern_sum(len) as i64)?;
    out.scatter_add_in_place(0, &backwards, &x)?;
    large.expect("scatter_add", &out, |place| 2 * mirrored(place))?;
    out.scatter_in_place(0, &backwards, &x)?;
    large.expect("scatter", &out, mirrored)?;

    large.device.set_deterministic(true);
    out.scatter_in_place(0, &large.list(&landmarks)?, &x.slice(0, ..landmarks.len())?)?;
    let sorted = |place| landmarks.iter().position(|&landmark| landmark == place).map_or(mirrored(place), pattern);
    large.expect("a sorted scatter", &out, sorted)?;
    println!("right on {len} elements");
    Ok(())
}

pub fn views_and_products(setting: &Setting) -> Result<()> {
    const COLUMNS: usize = 64;
    let mut large = Large::new(setting)?;
    large.len += COLUMNS * TAIL;
    let (x, rows) = (large.pattern()?, large.len / COLUMNS);
    large.expect("a strided copy", &x.slice_step(0, 1.., 3)?.copy()?, |place| pattern(1 + 3 * place))?;
    let matrix = x.slice(0, ..rows * COLUMNS)?.reshape(&[rows, COLUMNS])?;
    let turned = matrix.transpose(0, 1)?.copy()?;
    large.expect("a transpose", &turned, |place| pattern(place % rows * COLUMNS + place / rows))?;
    drop(turned);
    let along_row = |row: usize, count: usize| (pattern_sum(row * COLUMNS + count) - pattern_sum(row * COLUMNS)) as i64;
    large.expect("sums of rows", &matrix.sum(1)?, |row| along_row(row, COLUMNS))?;
    large.expect("cumsum of rows", &matrix.cumsum(1)?, |place| along_row(place / COLUMNS, place % COLUMNS + 1))?;
    let greatest = |row: usize| (0..COLUMNS).map(|column| pattern(row * COLUMNS + column)).max().unwrap_or(0);
    large.expect("topk of rows", &matrix.topk(1, 1)?.0, greatest)?;
    let last_row = matrix.index_select(0, &large.list(&[rows - 1])?)?;
    large.expect("a selected row", &last_row, |column| pattern((rows - 1) * COLUMNS + column))?;

    let floats = matrix.cast::<f32>()?;
    drop((x, matrix));
    let products = floats.matmul(&Tensor::full(&large.device, &[COLUMNS, COLUMNS], 1.0)?)?;
    large.expect("matmul", &products, |place| along_row(place / COLUMNS, COLUMNS) as f32)?;
    println!("right on {} elements", floats.len());
    Ok(())
}

pub fn selection_and_draws(setting: &Setting) -> Result<()> {
    let large = Large::new(setting)?;
    let (x, len, landmarks) = (large.pattern()?, large.len, large.landmarks());
    let counts = (0..PERIOD).map(|value| (len - value).div_ceil(PERIOD) as i64).collect();
    same("bincount", x.bincount(PERIOD)?.to_vec()?, counts)?;
    same("histogram", x.histogram(1, 0.0, PERIOD as f64)?.item()?, len as i64)?;

    let all_but_the_first = x.ge(0u32)?;
    all_but_the_first.select(0, 0)?.fill(false)?;
    large.expect("masked_select", &x.masked_select(&all_but_the_first)?, |place| pattern(place + 1))?;
    drop(x);
    let rising = all_but_the_first.nonzero()?.reshape(&[len - 1])?;
    large.expect("nonzero", &rising, |place| place as i64 + 1)?;
    let found = rising.searchsorted(&large.list(&landmarks)?)?.to_vec()?;
    same("searchsorted", found, landmarks.map(|value| value as i64 - 1).into())?;
    drop((rising, all_but_the_first));

    // A draw's numbers depend on their positions alone, so a position that wrapped would repeat the first ones.
    let draws = Generator::new(&large.device, 7)?.uniform::<f32>(&[len])?;
    let from = |start: usize| draws.slice(0, start..start + TAIL)?.to_vec();
    ensure!(from(large.edge)? != from(0)? && from(large.edge / 2)? != from(0)?, "the random numbers repeat");
    ensure!(from(large.edge)?.iter().all(|&draw| 0.0 < draw && draw < 1.0), "the last random numbers are missing");
    let mean = draws.mean(..)?.item()?;
    ensure!((mean - 0.5).abs() < 1.5 / (len as f32).sqrt(), "the mean of the random numbers is {mean}");
    println!("right on {len} elements");
    Ok(())
}
