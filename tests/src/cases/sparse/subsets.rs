use std::collections::{BTreeMap, BTreeSet};

use gpu_ops::Generator;

use super::graph::{Csr, Graph, ids};
use crate::support::*;

cases![rows_and_subgraphs, samples_are_distinct_entries_of_their_rows, every_sample_is_as_likely, refusals];

type Part = (Csr<f32>, Tensor<i64>);

fn read(list: &Tensor<i64>) -> Result<Vec<usize>> {
    Ok(list.to_vec()?.into_iter().map(|id| id as usize).collect())
}

/// A graph whose values are the positions of their entries.
fn numbered(device: &Device, graph: &Graph) -> Result<Csr<f32>> {
    graph.upload(device, Some(&Host::from_fn(F32, &[graph.entries()], |at| at[0] as f64)))
}

/// For each row of a part, the old position and the new column of each entry.
fn rows_of((matrix, entries): &Part) -> Result<Vec<Vec<(usize, usize)>>> {
    let (entries, values) = (read(entries)?, matrix.values().context("the values are lost")?.to_vec()?);
    ensure!(
        values.iter().map(|&value| value as usize).eq(entries.iter().copied()),
        "the values do not follow their entries"
    );
    let pairs: Vec<_> = entries.into_iter().zip(read(&matrix.col_indices()?)?).collect();
    Ok(read(&matrix.compressed()?.indptr)?.windows(2).map(|ends| pairs[ends[0]..ends[1]].to_vec()).collect())
}

fn rows_and_subgraphs(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(5);
    let graph = Graph::skewed(&mut rng, 300, 300);
    let (matrix, mut shuffled) = (numbered(device, &graph)?, (0..300).collect::<Vec<_>>());
    rng.shuffle(&mut shuffled);
    let want = |rows: &[usize], column: &dyn Fn(usize) -> Option<usize>| -> Vec<Vec<_>> {
        rows.iter()
            .map(|&row| graph.row(row).filter_map(|entry| Some((entry, column(graph.indices[entry])?))).collect())
            .collect()
    };
    for nodes in [&shuffled[..], &shuffled[..130], &[0], &[]] {
        let repeated = nodes.repeat(2);
        let selected = matrix.select_rows(&ids(device, &repeated)?)?;
        ensure!(
            selected.0.cols() == 300 && rows_of(&selected)? == want(&repeated, &Some),
            "{} rows differ",
            nodes.len()
        );
        let (compact, columns) = selected.0.compact_columns()?;
        let columns = read(&columns)?;
        let used: BTreeSet<_> =
            nodes.iter().flat_map(|&row| graph.row(row)).map(|entry| graph.indices[entry]).collect();
        ensure!(compact.cols() == used.len() && columns.iter().eq(&used), "the columns of {} rows differ", nodes.len());
        ensure!(rows_of(&(compact, selected.1))? == want(&repeated, &|old| columns.binary_search(&old).ok()));
        let induced = matrix.subgraph(&ids(device, nodes)?.cast::<i32>()?)?;
        let renumbered = want(nodes, &|old| nodes.iter().position(|&node| node == old));
        ensure!(induced.0.cols() == nodes.len() && rows_of(&induced)? == renumbered, "{} nodes differ", nodes.len());
    }
    Ok(())
}

fn samples_are_distinct_entries_of_their_rows(device: &Device) -> Result<()> {
    let graph = Graph::with_degrees(&mut Rng::with_seed(6), &[0, 1, 9, 10, 11, 3000, 0], 50);
    let (matrix, generator, rows) = (numbered(device, &graph)?, Generator::new(device, 6)?, [5, 0, 1, 2, 3, 4, 5, 6]);
    for fanout in [0, 1, 10, 700, usize::MAX] {
        let sample = rows_of(&matrix.sample_neighbors(&ids(device, &rows)?, fanout, &generator)?)?;
        ensure!(sample.len() == rows.len());
        for (row, entries) in rows.map(|row| graph.row(row)).into_iter().zip(&sample) {
            let distinct: BTreeMap<_, _> = entries.iter().copied().collect();
            ensure!(
                [entries.len(), distinct.len()] == [row.len().min(fanout); 2],
                "{fanout} of {row:?} gives {entries:?}"
            );
            ensure!(distinct.iter().all(|(entry, &column)| row.contains(entry) && graph.indices[*entry] == column));
        }
    }
    Ok(())
}

/// Pearson's test over the ordered samples of a row that is picked many times.
fn every_sample_is_as_likely(device: &Device) -> Result<()> {
    const TRIALS: usize = 3000;
    let generator = Generator::new(device, 7)?;
    for (degree, fanout, outcomes) in [(2, 1, 2), (5, 3, 60), (12, 2, 132)] {
        let matrix = numbered(device, &Graph::with_degrees(&mut Rng::with_seed(7), &[degree], 4))?;
        let mut counts = BTreeMap::new();
        for sample in rows_of(&matrix.sample_neighbors(&ids(device, &[0; TRIALS])?, fanout, &generator)?)? {
            *counts.entry(sample).or_insert(0.0) += 1.0;
        }
        let (expected, freedom) = ((TRIALS as f64) / outcomes as f64, (outcomes - 1) as f64);
        let spread: f64 = counts.values().map(|count: &f64| (count - expected).powi(2) / expected).sum();
        ensure!(
            counts.len() == outcomes && spread < freedom + 4.0 * (2.0 * freedom).sqrt(),
            "{fanout} of {degree}: {spread}"
        );
    }
    Ok(())
}

fn refusals(device: &Device) -> Result<()> {
    let with_cols = |cols| Graph::with_degrees(&mut Rng::with_seed(8), &[1, 2, 3], cols).upload::<f32>(device, None);
    let (matrix, negative) = (with_cols(3)?, Tensor::from_slice(device, &[1], &[-1])?);
    expect_refusal(matrix.select_rows(&ids(device, &[0, 1 << 32])?), &["select_rows", "4294967296"])?;
    expect_refusal(matrix.sample_neighbors(&negative, 1, &Generator::new(device, 0)?), &["sample_neighbors", "-1"])?;
    expect_refusal(matrix.subgraph(&ids(device, &[3])?), &["subgraph", "3 nodes"])?;
    expect_refusal(matrix.subgraph(&ids(device, &[2, 0, 2])?), &["subgraph", "repeats node 2"])?;
    expect_refusal(with_cols(4)?.subgraph(&ids(device, &[0])?), &["subgraph", "square"])?;
    // A few short lists can ask for more entries than a matrix holds.
    let wide = Graph::with_degrees(&mut Rng::with_seed(8), &[1 << 15], 1).upload::<f32>(device, None)?;
    expect_refusal(wide.select_rows(&Tensor::<u32>::zeros(device, &[1 << 17])?), &["select_rows", "4294967296"])
}
