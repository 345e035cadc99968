//! Samples of the ops on dense arrays. Their sizes take several workgroups, and fill none of them evenly.

use anyhow::Result;

use super::host::{self, Host, Trial, dot};

const ROWS: usize = 131;
const COLUMNS: usize = 1031;
const MATRIX: &[usize] = &[ROWS, COLUMNS];
const VECTOR: &[usize] = &[ROWS * COLUMNS];
const ALONG_ROWS: &[(&str, &str)] = &[("dim", "1")];
const DOWN: &[(&str, &str)] = &[("dim", "0")];

pub fn add(trial: &mut Trial<'_>) -> Result<()> {
    let (a, b) = (trial.random(MATRIX), trial.random(&[COLUMNS]));
    let sums = a.values.iter().zip(b.values.iter().cycle()).map(|(a, b)| a + b);
    trial.expect_of("add", &[("a", &a), ("b", &b)], &[], sums)
}

pub fn functions(trial: &mut Trial<'_>) -> Result<()> {
    let x = Host::new(trial.dtype, &[5000], (1..=5000).map(|step| f64::from(step) / 1024.0));
    for (op, function) in [("exp", f64::exp as fn(f64) -> f64), ("log", f64::ln), ("sin", f64::sin)] {
        trial.expect_of(op, &[("x", &x)], &[], x.values.iter().copied().map(function))?;
    }
    Ok(())
}

/// A compiler in a fast mode gets these wrong.
pub fn special_values(trial: &mut Trial<'_>) -> Result<()> {
    let (nan, infinity) = (f64::NAN, f64::INFINITY);
    let [a, b] =
        [[nan, 1.0, infinity, 0.0, 1.0], [1.0, nan, infinity, 0.0, -0.0]].map(|x| Host::new(trial.dtype, &[5], x));
    trial.expect_of("maximum", &[("a", &a), ("b", &b)], &[], [nan, nan, infinity, 0.0, 1.0])?;
    trial.expect_of("div", &[("a", &a), ("b", &b)], &[], [nan, nan, nan, nan, -infinity])
}

pub fn integer_division(trial: &mut Trial<'_>) -> Result<()> {
    let (a, mut b) = (trial.random(&[1000]), trial.random(&[1000]));
    b.values.iter_mut().for_each(|b| *b = (*b as i64 >> trial.rng.u32(..20) | 1) as f64);
    let quotients = a.values.iter().zip(&b.values).map(|(&a, &b)| (a as i64 / b as i64) as f64);
    trial.expect_of("div", &[("a", &a), ("b", &b)], &[], quotients)
}

fn columns(x: &Host) -> impl Iterator<Item = Vec<f64>> {
    (0..x.shape[1]).map(|column| x.rows().map(|row| row[column]).collect())
}

pub fn transpose(trial: &mut Trial<'_>) -> Result<()> {
    let x = trial.random(MATRIX);
    trial.expect_of("transpose", &[("x", &x)], &[("dim0", "0"), ("dim1", "1")], columns(&x).flatten())
}

pub fn sum(trial: &mut Trial<'_>) -> Result<()> {
    let x = trial.random(MATRIX);
    trial.expect_of("sum", &[("x", &x)], &[], [x.values.iter().sum()])?;
    trial.expect_of("sum", &[("x", &x)], DOWN, columns(&x).map(|column| column.iter().sum()))
}

pub fn argmax(trial: &mut Trial<'_>) -> Result<()> {
    let x = trial.random(MATRIX);
    let first = |row: &[f64]| (0..COLUMNS).fold(0, |best, at| if row[at] > row[best] { at } else { best }) as f64;
    trial.expect_of("argmax", &[("x", &x)], ALONG_ROWS, x.rows().map(first))
}

pub fn softmax(trial: &mut Trial<'_>) -> Result<()> {
    let x = trial.random(MATRIX);
    trial.expect_of("softmax", &[("x", &x)], ALONG_ROWS, x.rows().flat_map(host::softmax))
}

pub fn cumsum(trial: &mut Trial<'_>) -> Result<()> {
    let (x, mut total) = (trial.random(VECTOR), 0.0);
    let sums = x.values.iter().map(|x| {
        total += x;
        total
    });
    trial.expect_of("cumsum", &[("x", &x)], DOWN, sums)
}

/// Large and aligned enough for tensor cores.
pub fn matmul(trial: &mut Trial<'_>) -> Result<()> {
    let (a, b) = (trial.random(&[200, 104]), trial.random(&[104, 136]));
    let columns: Vec<_> = columns(&b).collect();
    let products = a.rows().flat_map(|row| columns.iter().map(|column| dot(row, column)));
    trial.expect_of("matmul", &[("a", &a), ("b", &b)], &[], products)
}

pub fn distances(trial: &mut Trial<'_>) -> Result<()> {
    let (a, b) = (trial.random(&[150, 19]), trial.random(&[77, 19]));
    let squares = a.rows().flat_map(|a| b.rows().map(|b| dot(a, a) - 2.0 * dot(a, b) + dot(b, b)));
    trial.expect_of("pairwise_sq_distance", &[("a", &a), ("b", &b)], &[], squares)
}

pub fn attention(trial: &mut Trial<'_>) -> Result<()> {
    let [q, k, v] = [70, 90, 90].map(|length| trial.random(&[1, 1, length, 16]));
    let columns: Vec<_> = (0..16).map(|column| Vec::from_iter(v.rows().map(|row| row[column]))).collect();
    let means = q.rows().flat_map(|query| {
        let weights = host::softmax(&Vec::from_iter(k.rows().map(|key| dot(query, key) / 4.0)));
        columns.iter().map(move |column| dot(&weights, column))
    });
    trial.expect_of("attention", &[("q", &q), ("k", &k), ("v", &v)], &[], means)
}

pub fn layer_norm(trial: &mut Trial<'_>) -> Result<()> {
    let x = trial.random(MATRIX);
    let normalized = x.rows().flat_map(|row| {
        let mean = row.iter().sum::<f64>() / COLUMNS as f64;
        let deviation = (dot(row, row) / COLUMNS as f64 - mean * mean + 1e-5).sqrt();
        row.iter().map(move |x| (x - mean) / deviation)
    });
    trial.expect_of("layer_norm", &[("x", &x)], &[], normalized)
}

pub fn cross_entropy(trial: &mut Trial<'_>) -> Result<()> {
    let (logits, labels) = (trial.random(MATRIX), trial.random_indices(ROWS, COLUMNS));
    let total: f64 = logits.rows().zip(&labels).map(|(row, &label)| -host::softmax(row)[label].ln()).sum();
    let inputs = [("logits", &logits), ("labels", &Host::indices(&labels))];
    trial.expect_of("cross_entropy", &inputs, &[], [total / ROWS as f64])
}

pub fn index_select(trial: &mut Trial<'_>) -> Result<()> {
    let (x, index) = (trial.random(MATRIX), trial.random_indices(100, ROWS));
    let picked = index.iter().flat_map(|&row| x.row(row)).copied();
    trial.expect_of("index_select", &[("x", &x), ("index", &Host::indices(&index))], DOWN, picked)
}

pub fn index_add(trial: &mut Trial<'_>) -> Result<()> {
    let (x, src, index) = (trial.random(&[50, 33]), trial.random(&[3000, 33]), trial.random_indices(3000, 50));
    let mut sums = x.values.clone();
    for (row, &to) in src.rows().zip(&index) {
        sums[to * row.len()..].iter_mut().zip(row).for_each(|(sum, term)| *sum += term);
    }
    trial.expect_of("index_add", &[("x", &x), ("index", &Host::indices(&index)), ("src", &src)], DOWN, sums)
}

pub fn sort(trial: &mut Trial<'_>) -> Result<()> {
    let mut x = trial.random(&[50_021]);
    // Equal elements keep their order.
    x.values.copy_within(..1000, 30_000);
    let mut order: Vec<_> = (0..x.values.len()).collect();
    order.sort_by(|&a, &b| x.values[a].total_cmp(&x.values[b]));
    let sorted = trial.run("sort", &[("x", &x)], DOWN)?;
    trial.expect(&sorted[0], order.iter().map(|&at| x.values[at]))?;
    trial.expect(&sorted[1], Host::indices(&order).values)
}

pub fn nonzero(trial: &mut Trial<'_>) -> Result<()> {
    let x = Host { dtype: trial.dtype, ..Host::indices(&trial.random_indices(VECTOR[0], 2)) };
    let places = (0..x.values.len()).filter(|&at| x.values[at] != 0.0).map(|at| at as f64);
    trial.expect_of("nonzero", &[("x", &x)], &[], places)
}

pub fn bincount(trial: &mut Trial<'_>) -> Result<()> {
    let (numbers, mut counts) = (trial.random_indices(VECTOR[0], 100), [0.0; 100]);
    numbers.iter().for_each(|&number| counts[number] += 1.0);
    let x = Host { dtype: trial.dtype, ..Host::indices(&numbers) };
    trial.expect_of("bincount", &[("x", &x)], &[("bins", "100")], counts)
}
