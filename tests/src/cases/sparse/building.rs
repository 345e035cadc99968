use std::collections::BTreeMap;

use super::graph::*;
use crate::support::*;

cases![
    sorts_entries_and_sums_repeats,
    transposes_stably,
    groups_edges_by_receiver,
    keeps_its_indices_to_itself,
    gives_degrees_and_the_diagonal,
];

fn indptr_of(sorted_rows: &[usize], rows: usize) -> Vec<usize> {
    (0..=rows).map(|row| sorted_rows.partition_point(|&own| own < row)).collect()
}

fn expect_ids(got: &Tensor<i64>, want: &[usize]) -> Result<()> {
    expect_equal(&Host::read(got.raw())?, &list(I64, want))
}

fn stable_order(keys: &[usize]) -> Vec<usize> {
    let mut order: Vec<_> = (0..keys.len()).collect();
    order.sort_by_key(|&position| keys[position]);
    order
}

fn take<T: Copy>(from: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&position| from[position]).collect()
}

fn sorts_entries_and_sums_repeats(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    for (count, rows, cols, dtype) in
        [(3000, 300, 7, F32), (500, 3, 100_000, F32), (99, 3, 3, I64), (300, 1, 1, F16), (1, 5, 5, F32), (0, 4, 0, F32)]
    {
        let (row, col) =
            (Host::random_indices(rng, I32, &[count], rows), Host::random_indices(rng, I64, &[count], cols));
        let (values, mut sums) = (Host::random(rng, dtype, &[count]), BTreeMap::new());
        (0..count).for_each(|at| {
            *sums.entry((row.data[at] as usize, col.data[at] as usize)).or_insert(0.0) += values.data[at]
        });
        let inputs = [("row", &row), ("col", &col), ("values", &values)];
        let got = run_on_copies(device, "coo_to_csr", &inputs, &[("rows", &rows), ("cols", &cols)])?;
        let (row_ids, indices): (Vec<_>, Vec<_>) = sums.keys().copied().unzip();
        expect_equal(&got[0], &list(I64, &indptr_of(&row_ids, rows)))?;
        expect_equal(&got[1], &list(I64, &indices))?;
        expect_close(&got[2], &Host::reference(dtype, &[sums.len()], sums.into_values()))?;
    }
    Ok(())
}

fn transposes_stably(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(2);
    for (rows, cols, dtype) in [(400, 9, F32), (20, 700, I64), (10, 1, Bool)] {
        let graph = Graph::skewed(rng, rows, cols);
        let (values, order) = (Host::random(rng, dtype, &[graph.entries()]), stable_order(&graph.indices));
        let got = graph.run(device, "csr_transpose", &[("values", &values)], &[("cols", &cols)])?;
        expect_equal(&got[0], &list(I64, &indptr_of(&take(&graph.indices, &order), cols)))?;
        expect_equal(&got[1], &list(I64, &take(&graph.row_ids(), &order)))?;
        expect_equal(&got[2], &Host::new(dtype, &values.shape, take(&values.data, &order)))?;

        // The second transpose is the kept one, and must not bring the first one's values.
        let matrix = graph.upload::<f32>(device, Some(&Host { dtype: F32, ..values }))?;
        expect_ids(&matrix.transpose()?.compressed()?.edges, &order)?;
        let numbered = matrix.with_values(&Tensor::<f32>::arange(device, graph.entries())?)?.transpose()?;
        expect_ids(&numbered.compressed()?.values.context("the values are kept")?.cast()?, &order)?;
    }
    Ok(())
}

fn groups_edges_by_receiver(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(3);
    let [src, dst] = [(); 2].map(|()| (0..500).map(|_| rng.usize(..20)).collect::<Vec<_>>());
    let (graph, order) = (Csr::<f32>::from_edges(&ids(device, &src)?, &ids(device, &dst)?, 22)?, stable_order(&dst));
    ensure!((graph.rows(), graph.cols(), graph.entries()) == (22, 22, 500) && graph.values().is_none());
    let rows = graph.compressed()?;
    expect_ids(&rows.indptr, &indptr_of(&take(&dst, &order), 22))?;
    expect_ids(&rows.indices, &take(&src, &order))?;
    expect_ids(&rows.edges, &order)
}

fn keeps_its_indices_to_itself(device: &Device) -> Result<()> {
    let (indptr, indices) =
        (Tensor::from_slice(device, &[2], &[0u32, 2])?, Tensor::from_slice(device, &[2], &[1u32, 0])?);
    let matrix = Csr::new(&indptr, &indices, None, 2)?;
    indptr.fill(1 << 30)?;
    indices.fill(1 << 30)?;
    matrix.compressed()?.indices.fill(-1)?;
    ensure!(matrix.spmv(&Tensor::from_slice(device, &[2], &[1.0f32, 2.0])?)?.to_vec()? == [3.0]);
    Ok(())
}

fn gives_degrees_and_the_diagonal(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(4);
    for (rows, cols) in [(30, 8), (9, 12)] {
        let graph = Graph::skewed(rng, rows, cols);
        let (values, row_ids) = (Host::random(rng, F32, &[graph.entries()]), graph.row_ids());
        for values in [Some(&values), None] {
            let matrix = graph.upload::<f32>(device, values)?;
            expect_ids(&matrix.degrees()?, &(0..rows).map(|row| graph.row(row).len()).collect::<Vec<_>>())?;
            let on_diagonal = |entry: usize| f64::from(row_ids[entry] == graph.indices[entry]);
            let sums = graph
                .fold(F32, 1, "sum", |entry, _| on_diagonal(entry) * values.map_or(1.0, |values| values.data[entry]));
            let want = Host::reference(F32, &[rows.min(cols)], sums.data.into_iter().take(cols));
            expect_close(&Host::read(matrix.diagonal()?.raw())?, &want)?;
        }
    }
    Ok(())
}
