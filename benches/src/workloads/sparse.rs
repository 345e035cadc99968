use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use gpu_auto::Auto;
use gpu_ops::prelude::*;

use crate::check::{expect_close, read, row, samples};
use crate::inputs::Graph;
use crate::{Bench, Job, Tensor};

workloads![spmv, spmm, spmm_16, spmm_40, spmm_256, spmv_lopsided, spmm_lopsided, sddmm, edge_softmax, gat];

const HEADS: usize = 4;
const SLOPE: f64 = 0.2;

/// The graph on the device and on the host.
struct Matrix {
    csr: Csr<Auto, f32>,
    graph: Rc<Graph>,
}

/// One of its rows.
struct Row<'a> {
    number: usize,
    entries: Range<usize>,
    columns: &'a [i64],
}

/// Whether a result's first dim counts rows or entries.
enum Per {
    Row,
    Entry,
}

impl Matrix {
    fn new(bench: &Bench, graph: Rc<Graph>) -> Result<Self> {
        Ok(Self { csr: graph.upload(&bench.device)?, graph })
    }

    fn row(&self, number: usize) -> Row<'_> {
        let entries = self.graph.indptr[number] as usize..self.graph.indptr[number + 1] as usize;
        Row { number, columns: &self.graph.indices[entries.clone()], entries }
    }

    /// A job that is checked on the longest row and on others at random. Their references are pooled, so that a row
    /// of one value is held to the output's usual size.
    fn job(
        &self,
        call: impl Fn(&Csr<Auto, f32>) -> gpu_ops::Result<Tensor<f32>> + 'static,
        per: Per,
        reference: impl Fn(&Row<'_>) -> Result<Vec<f64>>,
    ) -> Result<Job> {
        let longest = (0..self.csr.rows()).max_by_key(|&number| self.row(number).entries.len());
        let rows: Vec<_> =
            samples(self.csr.rows(), 24).into_iter().chain(longest).map(|number| self.row(number)).collect();
        let want: Vec<_> = rows.iter().map(reference).collect::<Result<_>>()?;
        let place = |row: Row<'_>| match per {
            Per::Row => row.number..row.number + 1,
            Per::Entry => row.entries,
        };
        let places: Vec<_> = rows.into_iter().map(place).collect();
        let check = move |out: Tensor<f32>| {
            let parts: Vec<_> = places.iter().map(|place| out.slice(0, place.clone())).collect::<Result<_, _>>()?;
            // The longest row's values are of another size than the rest.
            [0..parts.len() - 1, parts.len() - 1..parts.len()].into_iter().try_for_each(|pool| {
                let got = Tensor::concat(&parts[pool.clone()], 0)?;
                expect_close(&got, &want[pool].concat())
            })
        };
        let csr = self.csr.clone();
        Ok(Job::new(move || call(&csr), check))
    }
}

/// A tensor on the host, as runs of features.
struct Features {
    data: Vec<f32>,
    width: usize,
}

impl Features {
    fn read(tensor: &Tensor<f32>, width: usize) -> Result<Self> {
        Ok(Self { data: tensor.to_vec()?, width })
    }

    fn run(&self, number: usize) -> impl Iterator<Item = f64> {
        self.data[number * self.width..][..self.width].iter().map(|&value| f64::from(value))
    }

    fn dot(&self, number: usize, other: &[f64]) -> f64 {
        self.run(number).zip(other).map(|(a, b)| a * b).sum()
    }

    fn weighted_sum(&self, runs: impl Iterator<Item = (usize, f64)>) -> Vec<f64> {
        let mut sums = vec![0.0; self.width];
        runs.for_each(|(number, weight)| sums.iter_mut().zip(self.run(number)).for_each(|(sum, x)| *sum += weight * x));
        sums
    }
}

impl Row<'_> {
    fn columns(&self) -> impl Iterator<Item = usize> {
        self.columns.iter().map(|&column| column as usize)
    }
}

fn softmax(scores: impl Iterator<Item = f64>) -> Vec<f64> {
    let powers: Vec<_> = scores.map(f64::exp).collect();
    let sum: f64 = powers.iter().sum();
    powers.iter().map(|power| power / sum).collect()
}

/// Without `features`, the product with a vector.
fn product(bench: &Bench, graph: Rc<Graph>, features: Option<usize>) -> Result<Job> {
    let mut matrix = Matrix::new(bench, graph)?;
    let values = bench.uniform(&[matrix.csr.entries()])?;
    matrix.csr = matrix.csr.with_values(&values)?;
    let x = bench.normal(&[&[matrix.csr.cols()], features.as_slice()].concat())?;
    let host = Features::read(&x, features.unwrap_or(1))?;
    let call = move |csr: &Csr<Auto, f32>| if features.is_some() { csr.spmm(&x) } else { csr.spmv(&x) };
    matrix.job(call, Per::Row, |row| {
        Ok(host.weighted_sum(row.columns().zip(read(&values.slice(0, row.entries.clone())?)?)))
    })
}

fn spmv(bench: &Bench) -> Result<Job> {
    product(bench, bench.graph(), None)
}

fn spmm(bench: &Bench) -> Result<Job> {
    product(bench, bench.graph(), Some(128))
}

fn spmm_16(bench: &Bench) -> Result<Job> {
    product(bench, bench.graph(), Some(16))
}

fn spmm_40(bench: &Bench) -> Result<Job> {
    product(bench, bench.graph(), Some(40))
}

fn spmm_256(bench: &Bench) -> Result<Job> {
    product(bench, bench.graph(), Some(256))
}

/// The graph's entries in other rows: the first has a sixteenth of them, and three rows in four are empty.
fn lopsided(bench: &Bench) -> Rc<Graph> {
    let Graph { indptr, indices } = &*bench.graph();
    let rows = indptr.len() - 1;
    let end = |row: usize| indptr[(row + 1).next_multiple_of(4).max(rows / 16).min(rows)];
    Rc::new(Graph { indptr: std::iter::once(0).chain((0..rows).map(end)).collect(), indices: indices.clone() })
}

fn spmv_lopsided(bench: &Bench) -> Result<Job> {
    product(bench, lopsided(bench), None)
}

fn spmm_lopsided(bench: &Bench) -> Result<Job> {
    product(bench, lopsided(bench), Some(128))
}

fn sddmm(bench: &Bench) -> Result<Job> {
    let matrix = Matrix::new(bench, bench.graph())?;
    let shape = [matrix.csr.rows(), 128];
    let (a, b) = (bench.normal(&shape)?, bench.normal(&shape)?);
    let (of_rows, host) = (a.clone(), Features::read(&b, shape[1])?);
    matrix.job(
        move |csr| csr.sddmm(&a, &b),
        Per::Entry,
        |own| {
            let features = row(&of_rows, own.number)?;
            Ok(own.columns().map(|column| host.dot(column, &features)).collect())
        },
    )
}

fn edge_softmax(bench: &Bench) -> Result<Job> {
    let matrix = Matrix::new(bench, bench.graph())?;
    let scores = bench.normal(&[matrix.csr.entries(), HEADS])?;
    let input = scores.clone();
    matrix.job(
        move |csr| csr.edge_softmax(&input),
        Per::Entry,
        |row| {
            let scores = read(&scores.slice(0, row.entries.clone())?)?;
            let heads: Vec<_> =
                (0..HEADS).map(|head| softmax(scores.iter().copied().skip(head).step_by(HEADS))).collect();
            Ok((0..scores.len()).map(|at| heads[at % HEADS][at / HEADS]).collect())
        },
    )
}

fn gat(bench: &Bench) -> Result<Job> {
    const WIDTH: usize = 32;
    let matrix = Matrix::new(bench, bench.graph())?;
    let h = bench.normal(&[matrix.csr.rows(), HEADS, WIDTH])?;
    let (a_src, a_dst) = (bench.normal(&[HEADS, WIDTH])?, bench.normal(&[HEADS, WIDTH])?);
    let (host, vectors) = (Features::read(&h, WIDTH)?, [read(&a_src)?, read(&a_dst)?]);
    let attend = |row: &Row<'_>, head: usize| {
        let [a_src, a_dst] = vectors.each_ref().map(|vector| &vector[head * WIDTH..][..WIDTH]);
        let senders = || row.columns().map(|column| column * HEADS + head);
        let sums = senders().map(|sender| host.dot(sender, a_src) + host.dot(row.number * HEADS + head, a_dst));
        host.weighted_sum(senders().zip(softmax(sums.map(|sum| sum.max(sum * SLOPE)))))
    };
    let call = move |csr: &Csr<Auto, f32>| csr.gat(&h, &a_src, &a_dst, SLOPE);
    matrix.job(call, Per::Row, |row| Ok((0..HEADS).flat_map(|head| attend(row, head)).collect()))
}
