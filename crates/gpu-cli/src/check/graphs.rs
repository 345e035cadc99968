//! Samples of the ops on sparse matrices and graphs.

use std::ops::Range;

use anyhow::Result;

use super::host::{Host, Trial, dot, softmax};

const NODES: usize = 1500;
const FEATURES: usize = 24;

/// Compressed rows. Some are empty, and the first is longer than a workgroup takes.
struct Graph {
    starts: Vec<usize>,
    columns: Vec<usize>,
}

impl Graph {
    fn new(trial: &mut Trial<'_>) -> Self {
        let mut starts = vec![0, 3000];
        for row in 1..NODES {
            starts.push(starts[row] + trial.rng.usize(..12));
        }
        Self { columns: trial.random_indices(starts[NODES], NODES), starts }
    }

    fn rows(&self) -> impl Iterator<Item = Range<usize>> {
        self.starts.windows(2).map(|ends| ends[0]..ends[1])
    }

    /// Each entry's row and column.
    fn entries(&self) -> impl Iterator<Item = (usize, usize)> {
        self.rows()
            .enumerate()
            .flat_map(|(row, entries)| self.columns[entries].iter().map(move |&column| (row, column)))
    }

    fn lists(&self) -> [Host; 2] {
        [Host::indices(&self.starts), Host::indices(&self.columns)]
    }
}

pub fn spmm(trial: &mut Trial<'_>) -> Result<()> {
    let graph = Graph::new(trial);
    let ([indptr, indices], values) = (graph.lists(), trial.random(&[graph.columns.len()]));
    let (x, mut sums) = (trial.random(&[NODES, FEATURES]), vec![0.0; NODES * FEATURES]);
    for ((row, column), value) in graph.entries().zip(&values.values) {
        sums[row * FEATURES..].iter_mut().zip(x.row(column)).for_each(|(sum, x)| *sum += value * x);
    }
    trial.expect_of("spmm", &[("indptr", &indptr), ("indices", &indices), ("values", &values), ("x", &x)], &[], sums)
}

pub fn sddmm(trial: &mut Trial<'_>) -> Result<()> {
    let graph = Graph::new(trial);
    let ([indptr, indices], [a, b]) = (graph.lists(), [(); 2].map(|()| trial.random(&[NODES, FEATURES])));
    let dots = graph.entries().map(|(row, column)| dot(a.row(row), b.row(column)));
    trial.expect_of("sddmm", &[("indptr", &indptr), ("indices", &indices), ("a", &a), ("b", &b)], &[], dots)
}

pub fn edge_softmax(trial: &mut Trial<'_>) -> Result<()> {
    let graph = Graph::new(trial);
    let ([indptr, _], scores) = (graph.lists(), trial.random(&[graph.columns.len()]));
    let weights = graph.rows().flat_map(|entries| softmax(&scores.values[entries]));
    trial.expect_of("edge_softmax", &[("indptr", &indptr), ("scores", &scores)], &[], weights)
}

pub fn transpose(trial: &mut Trial<'_>) -> Result<()> {
    let graph = Graph::new(trial);
    let ([indptr, indices], mut entries) = (graph.lists(), Vec::from_iter(graph.entries()));
    entries.sort_by_key(|&(_, column)| column);
    let lists =
        trial.run("csr_transpose", &[("indptr", &indptr), ("indices", &indices)], &[("cols", &NODES.to_string())])?;
    trial.expect(&lists[0], (0..=NODES).map(|row| entries.partition_point(|&(_, column)| column < row) as f64))?;
    trial.expect(&lists[1], entries.iter().map(|&(row, _)| row as f64))
}

/// The points lie on a grid, on which no distance is within rounding of the radius.
pub fn radius_graph(trial: &mut Trial<'_>) -> Result<()> {
    let (mut points, radius) = (trial.random(&[400, 3]), 0.6_f64);
    points.values.iter_mut().for_each(|x| *x = (*x * 64.0).round() / 64.0);
    let is_near = |a: &[f64], b: &[f64]| dot(a, a) - 2.0 * dot(a, b) + dot(b, b) < radius * radius;
    let (mut starts, mut neighbours) = (vec![0.0], Vec::new());
    for (node, own) in points.rows().enumerate() {
        let near = points.rows().enumerate().filter(|&(other, point)| other != node && is_near(own, point));
        neighbours.extend(near.map(|(other, _)| other as f64));
        starts.push(neighbours.len() as f64);
    }
    let lists = trial.run("radius_graph", &[("positions", &points)], &[("radius", &radius.to_string())])?;
    trial.expect(&lists[0], starts)?;
    trial.expect(&lists[1], neighbours)
}
