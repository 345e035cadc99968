//! Data of edges goes in and comes out in the order in which the edges were given.

use gpu_ops::{Generator, Reduce};

use super::graph::*;
use crate::support::*;

cases![
    values_belong_to_the_edges_as_given,
    ops_take_and_give_data_in_the_order_of_the_edges,
    a_transpose_has_the_same_edges_reversed,
    loops_come_after_the_edges,
    only_missing_loops_are_added_for_a_gcn,
    parts_keep_the_order_of_the_edges,
    summed_repeats_stand_where_the_first_did,
    a_product_sees_values_that_changed_in_place,
];

const NODES: usize = 14;

/// The sender, the receiver and the value of each.
#[derive(Clone)]
struct Edges(Vec<(usize, usize, f64)>);

impl Edges {
    /// In no order, with loops, repeats and a long row.
    fn random(rng: &mut Rng) -> Self {
        let graph = Graph::skewed(rng, NODES, NODES);
        let ends = graph.indices.iter().zip(graph.row_ids());
        let mut edges: Vec<_> = ends.map(|(&src, dst)| (src, dst, f64::from(rng.u8(1..64)) / 8.0)).collect();
        rng.shuffle(&mut edges);
        Self(edges)
    }

    /// The same sorted, which takes another path.
    fn both(seed: u64) -> [Self; 2] {
        let shuffled = Self::random(&mut Rng::with_seed(seed));
        let mut sorted = shuffled.clone();
        sorted.0.sort_by_key(|&(src, dst, _)| (dst, src));
        [shuffled, sorted]
    }

    fn lists(&self, device: &Device) -> Result<(Tensor<i64>, Tensor<i64>, Tensor<f32>)> {
        let (src, dst): (Vec<_>, Vec<_>) = self.0.iter().map(|&(src, dst, _)| (src, dst)).unzip();
        Ok((ids(device, &src)?, ids(device, &dst)?, self.values().upload(device)?.typed()?))
    }

    fn values(&self) -> Host {
        Host::reference(F32, &[self.0.len()], self.0.iter().map(|edge| edge.2))
    }

    fn upload(&self, device: &Device) -> Result<Csr<f32>> {
        let (src, dst, values) = self.lists(device)?;
        Ok(Csr::<f32>::from_edges(&src, &dst, NODES)?.with_values(&values)?)
    }

    fn map(&self, change: impl FnMut((usize, usize, f64)) -> (usize, usize, f64)) -> Self {
        Self(self.0.iter().copied().map(change).collect())
    }

    fn row_sum(&self, row: usize, term: impl Fn(usize, f64) -> f64) -> f64 {
        self.0.iter().filter(|edge| edge.1 == row).map(|&(src, _, value)| term(src, value)).sum()
    }

    /// The matrix lists these edges, multiplies as they do, and takes new values in their order.
    fn expect(&self, matrix: &Csr<f32>) -> Result<()> {
        let device = &matrix.device();
        let (src, dst, values) = self.lists(device)?;
        ensure!(matrix.col_indices()?.to_vec()? == src.to_vec()? && matrix.row_indices()?.to_vec()? == dst.to_vec()?);
        expect_close(&Host::read(matrix.values().context("the values are lost")?.raw())?, &self.values())?;
        let x = Host::from_fn(F32, &[matrix.cols()], |at| (at[0] + 1) as f64);
        let want = (0..matrix.rows()).map(|row| self.row_sum(row, |src, value| value * x.data[src]));
        let (want, x) = (Host::reference(F32, &[matrix.rows()], want), x.upload(device)?.typed()?);
        expect_close(&Host::read(matrix.spmv(&x)?.raw())?, &want)?;
        expect_close(&Host::read(matrix.with_values(&values)?.spmv(&x)?.raw())?, &want)
    }
}

fn values_belong_to_the_edges_as_given(device: &Device) -> Result<()> {
    let graph = Csr::<f32>::from_edges(&ids(device, &[0, 1])?, &ids(device, &[1, 0])?, 2)?;
    let product = graph.with_values(&Tensor::new(device, &[2.0f32, 3.0])?)?.spmv(&Tensor::ones(device, &[2])?)?;
    ensure!(product.to_vec()? == [3.0, 2.0]);
    for edges in Edges::both(1) {
        edges.expect(&edges.upload(device)?)?;
        let (src, dst, values) = edges.lists(device)?;
        let wide = Csr::<f32>::from_bipartite_edges(&src, &dst, NODES + 5, NODES + 2)?.with_values(&values)?;
        ensure!((wide.rows(), wide.cols()) == (NODES + 2, NODES + 5));
        edges.expect(&wide)?;
    }
    Ok(())
}

/// Against the same matrix given row by row, which the other cases hold to their references.
fn ops_take_and_give_data_in_the_order_of_the_edges(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(2);
    let listed = Edges::random(rng).upload(device)?;
    let mut random = |shape: &[usize]| anyhow::Ok(Host::random(rng, F32, shape).upload(device)?.typed::<f32>()?);
    let (x, grad, scores) = (random(&[NODES, 8])?, random(&[NODES, 8])?, random(&[listed.entries(), 4])?);
    let (h, a) = (x.reshape(&[NODES, 2, 4])?, random(&[2, 4])?);
    let results = |matrix: &Csr<f32>, scores: &Tensor<f32>| -> Result<_> {
        let of_nodes = [
            matrix.spmm(&x)?,
            matrix.spmm_backward(&x, &grad, Reduce::Max)?,
            matrix.diagonal()?,
            matrix.gat_backward(&h, &a, &a, &h, 0.2)?.h,
        ];
        let of_edges = [
            matrix.sddmm(&x, &grad)?,
            matrix.spmm_backward_values(&x, &grad, Reduce::Max)?,
            matrix.edge_softmax(scores)?,
            matrix.edge_softmax_backward(scores, scores)?,
        ];
        Ok((of_nodes, of_edges))
    };
    for matrix in [listed.clone(), listed.transpose()?] {
        let rows = matrix.compressed()?;
        let sort = |data: &Tensor<f32>| gpu_ops::Indexing::index_select(data, 0, &rows.edges);
        let by_rows = Csr::new(&rows.indptr, &rows.indices, rows.values.as_ref(), NODES)?;
        let (got, want) = (results(&matrix, &scores)?, results(&by_rows, &sort(&scores)?)?);
        let sorted: Vec<_> = got.1.iter().map(sort).collect::<Result<_, _>>()?;
        for (number, (got, want)) in got.0.iter().chain(&sorted).zip(want.0.iter().chain(&want.1)).enumerate() {
            expect_close(&Host::read(got.raw())?, &Host::read(want.raw())?).with_context(|| format!("op {number}"))?;
        }
    }
    Ok(())
}

fn a_transpose_has_the_same_edges_reversed(device: &Device) -> Result<()> {
    for edges in Edges::both(3) {
        let matrix = edges.upload(device)?;
        let transposed = matrix.transpose()?;
        edges.map(|(src, dst, value)| (dst, src, value)).expect(&transposed)?;
        edges.expect(&transposed.transpose()?)?;
        transposed.values().context("the values are lost")?.fill(0.0)?;
        edges.expect(&matrix)?;
    }
    Ok(())
}

fn loops_come_after_the_edges(device: &Device) -> Result<()> {
    for edges in Edges::both(4) {
        let looped = Edges(edges.0.iter().copied().chain((0..NODES).map(|node| (node, node, 1.0))).collect());
        looped.expect(&edges.upload(device)?.add_self_loops()?)?;
    }
    Ok(())
}

fn only_missing_loops_are_added_for_a_gcn(device: &Device) -> Result<()> {
    let pair = Csr::<f32>::from_edges(&ids(device, &[0, 0, 1])?, &ids(device, &[0, 1, 0])?, 2)?;
    Edges(vec![(0, 0, 0.5), (0, 1, 0.5), (1, 0, 0.5), (1, 1, 0.5)]).expect(&pair.gcn_normalize()?)?;
    let huge = pair.with_values(&Tensor::full(device, &[3], 3e38f32)?)?.gcn_normalize()?;
    Edges(vec![(0, 0, 0.5), (0, 1, 0.5f64.sqrt()), (1, 0, 0.5f64.sqrt()), (1, 1, 0.0)]).expect(&huge)?;

    let normalized = |edges: &Edges| {
        let last_loop = |node: usize| edges.0.iter().rposition(|&(src, dst, _)| (src, dst) == (node, node));
        let counted = edges.0.iter().enumerate().map(|(edge, &(src, dst, value))| {
            (src, dst, if src != dst || last_loop(src) == Some(edge) { value } else { 0.0 })
        });
        let missing = (0..NODES).filter(|&node| last_loop(node).is_none()).map(|node| (node, node, 1.0));
        let looped = Edges(counted.chain(missing).collect());
        let degree = |node| looped.row_sum(node, |_, value| value);
        looped.map(|(src, dst, value)| (src, dst, value / (degree(src) * degree(dst)).sqrt()))
    };
    for edges in Edges::both(5) {
        let (matrix, (src, dst, _)) = (edges.upload(device)?, edges.lists(device)?);
        normalized(&edges).expect(&matrix.gcn_normalize()?)?;
        normalized(&edges.map(|(src, dst, value)| (dst, src, value))).expect(&matrix.transpose()?.gcn_normalize()?)?;
        let plain = Csr::from_edges(&src, &dst, NODES)?.gcn_normalize()?;
        normalized(&edges.map(|(src, dst, _)| (src, dst, 1.0))).expect(&plain)?;
    }
    Ok(())
}

fn parts_keep_the_order_of_the_edges(device: &Device) -> Result<()> {
    let nodes = [6, 2, 9, 3, 11];
    let (list, number) = (ids(device, &nodes)?, |node: usize| nodes.iter().position(|&own| own == node));
    for edges in Edges::both(6) {
        let matrix = edges.upload(device)?;
        let expect = |(part, positions): &(Csr<f32>, Tensor<i64>), column: &dyn Fn(usize) -> Option<usize>| {
            let renumber = |(src, dst, value)| Some((column(src)?, number(dst)?, value));
            let kept = (0i64..).zip(&edges.0).filter_map(|(position, &edge)| Some((position, renumber(edge)?)));
            let (want, kept): (Vec<_>, Vec<_>) = kept.unzip();
            ensure!(positions.to_vec()? == want);
            Edges(kept).expect(part)
        };
        expect(&matrix.subgraph(&list)?, &number)?;
        let selected = matrix.select_rows(&list)?;
        expect(&selected, &Some)?;
        let (compact, columns) = selected.0.compact_columns()?;
        let columns = columns.to_vec()?;
        expect(&(compact, selected.1), &|old| columns.binary_search(&(old as i64)).ok())?;

        let (sample, positions) = matrix.sample_neighbors(&list, 3, &Generator::new(device, 6)?)?;
        let positions = positions.to_vec()?;
        ensure!(positions.len() >= 9 && positions.is_sorted());
        let drawn = Edges(positions.iter().map(|&position| edges.0[position as usize]).collect());
        drawn.map(|(src, dst, value)| (src, number(dst).unwrap_or(NODES), value)).expect(&sample)?;
    }
    Ok(())
}

fn summed_repeats_stand_where_the_first_did(device: &Device) -> Result<()> {
    for edges in Edges::both(7) {
        let mut sums: Vec<(usize, usize, f64)> = Vec::new();
        for &(src, dst, value) in &edges.0 {
            match sums.iter_mut().find(|sum| (sum.0, sum.1) == (src, dst)) {
                Some(sum) => sum.2 += value,
                None => sums.push((src, dst, value)),
            }
        }
        let (src, dst, values) = edges.lists(device)?;
        Edges(sums).expect(&Csr::from_coo(&dst, &src, &values, NODES, NODES)?)?;
    }
    Ok(())
}

fn a_product_sees_values_that_changed_in_place(device: &Device) -> Result<()> {
    let (values, x) = (Tensor::new(device, &[2.0f32, 3.0])?, Tensor::ones(device, &[2])?);
    let matrix = Csr::<f32>::from_edges(&ids(device, &[0, 1])?, &ids(device, &[1, 0])?, 2)?.with_values(&values)?;
    let double = || values.copy_from(&(&values * 2.0)?);
    ensure!(matrix.spmv(&x)?.to_vec()? == [3.0, 2.0]);
    double()?;
    ensure!(matrix.spmv(&x)?.to_vec()? == [6.0, 4.0]);

    let (reading, product) = device.record(|| matrix.spmv(&x))?;
    values.copy_from_slice(&[1.0, 5.0])?;
    reading.replay()?;
    ensure!(product.to_vec()? == [5.0, 1.0]);

    let (writing, products) = device.record(|| Ok([matrix.spmv(&x)?, double().and_then(|()| matrix.spmv(&x))?]))?;
    writing.replay()?;
    writing.replay()?;
    ensure!(products[0].to_vec()? == [20.0, 4.0] && products[1].to_vec()? == [40.0, 8.0]);
    ensure!(matrix.spmv(&x)?.to_vec()? == [40.0, 8.0]);
    Ok(())
}
