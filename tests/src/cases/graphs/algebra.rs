use gpu_ops::Reductions;

use super::*;

cases![
    adds_and_drops_edges,
    sums_and_scales_matrices,
    keeps_a_normalised_graph_to_itself,
    gives_a_bipartite_graph_unit_loops,
    propagates_without_a_wait
];

/// The positions of the edges that are the first of their kind.
fn firsts(edges: &[Edge]) -> Vec<usize> {
    (0..edges.len()).filter(|&at| !edges[..at].contains(&edges[at])).collect()
}

fn take(edges: &[Edge], positions: &[usize]) -> Vec<Edge> {
    positions.iter().map(|&position| edges[position]).collect()
}

fn adds_and_drops_edges(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    for (nodes, count) in [(9, 60), (1, 3), (2, 0)] {
        let edges = random_edges(rng, nodes, count);
        let graph = numbered(device, &edges, nodes)?;
        let others: Vec<_> = (0..count).filter(|&at| edges[at].0 != edges[at].1).collect();
        for ((part, positions), want) in
            [(graph.remove_self_loops()?, &others), (graph.remove_repeats()?, &firsts(&edges))]
        {
            expect_edges(&part, &take(&edges, want))?;
            ensure!(&read_ids(&positions)? == want);
            ensure!(values_of(&part)? == Vec::from_iter(want.iter().map(|&position| position as f32)));
        }
        let loops: Vec<_> = (0..nodes).map(|node| (node, node)).collect();
        expect_edges(&graph.with_unit_loops()?, &[take(&edges, &others), loops].concat())?;

        let both: Vec<_> = edges.iter().copied().chain(edges.iter().map(|&(from, to)| (to, from))).collect();
        expect_edges(&graph.add_reverse_edges()?, &both)?;
        ensure!(values_of(&graph.add_reverse_edges()?)? == values_of(&graph)?.repeat(2));
        expect_edges(&graph.to_undirected()?, &take(&both, &firsts(&both)))?;
        ensure!(graph.to_undirected()?.values().is_none() && graph.with_unit_loops()?.values().is_none());
    }
    Ok(())
}

fn sums_and_scales_matrices(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(2);
    let all = random_edges(rng, 7, 50);
    let (a, b) = (numbered(device, &all[..30], 7)?, numbered(device, &all[30..], 7)?.without_values());
    let values: Vec<_> = (0..30).chain([1; 20]).map(|value| value as f32).collect();
    for (sum, count) in [(a.add(&b)?, 50), (a.sum_repeats()?, 30)] {
        let distinct = take(&all, &firsts(&all[..count]));
        let total = |edge: &Edge| (0..count).filter(|&at| all[at] == *edge).map(|at| values[at]).sum::<f32>();
        expect_edges(&sum, &distinct)?;
        ensure!(values_of(&sum)? == Vec::from_iter(distinct.iter().map(total)));
    }
    let factors = Tensor::<f32>::arange(device, 7)?;
    let times = |factor: &dyn Fn(Edge) -> usize| Vec::from_iter((0..30).map(|at| (at * factor(all[at])) as f32));
    ensure!(values_of(&a.scale(3.0)?)? == times(&|_| 3) && values_of(&b.scale(-0.5)?)? == [-0.5; 20]);
    ensure!(values_of(&a.scale_rows(&factors)?)? == times(&|edge| edge.1));
    ensure!(values_of(&a.scale_columns(&factors)?)? == times(&|edge| edge.0));

    let diagonal = Csr::from_diagonal(&factors)?;
    expect_edges(&diagonal, &Vec::from_iter((0..7).map(|node| (node, node))))?;
    ensure!(diagonal.spmv(&factors)?.to_vec()? == [0.0, 1.0, 4.0, 9.0, 16.0, 25.0, 36.0]);
    expect_refusal(a.add(&numbered(device, &[], 8)?), &["(7, 7)", "(8, 8)"])?;
    expect_refusal(a.scale_rows(&Tensor::arange(device, 8)?), &["`factors`", "[7]"])
}

fn keeps_a_normalised_graph_to_itself(device: &Device) -> Result<()> {
    let weighted = numbered(device, &[(0, 1), (1, 0)], 2)?;
    let (graph, x) = (weighted.without_values(), Tensor::<f32>::zeros(device, &[2, 1])?);
    let (recording, y) = device.record(|| graph.gcn_propagate(&x))?;
    graph.gcn_normalize()?.values().context("it has values")?.fill(9.0)?;
    x.copy_from_slice(&[2.0, 4.0])?;
    recording.replay()?;
    let expect =
        |y: Tensor<f32>, want: [f64; 2]| expect_close(&Host::read(y.raw())?, &Host::reference(F32, &[2, 1], want));
    expect(y, [3.0, 3.0])?;
    expect(graph.gcn_propagate(&x)?, [3.0, 3.0])?;
    expect(weighted.gcn_propagate(&x)?, [1.0 + 8f64.sqrt(), 4.0])
}

fn gives_a_bipartite_graph_unit_loops(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(3);
    for (senders, receivers, count) in [(9, 4, 40), (4, 9, 40), (0, 3, 0), (3, 0, 0)] {
        let mut edges: Vec<_> = (0..count).map(|_| (rng.usize(..senders), rng.usize(..receivers))).collect();
        let (src, dst) = ends(device, &edges)?;
        edges.retain(|(from, to)| from != to);
        edges.extend((0..senders.min(receivers)).map(|node| (node, node)));
        for build in [Csr::from_bipartite_edges, Csr::from_bipartite_edges_async] {
            let looped = build(&src, &dst, senders, receivers)?.with_unit_loops()?;
            ensure!((looped.cols(), looped.rows()) == (senders, receivers));
            expect_edges(&looped, &edges)?;
        }
    }
    Ok(())
}

fn propagates_without_a_wait(device: &Device) -> Result<()> {
    type Propagate = dyn Fn(&Csr<f32>, &Tensor<f32>) -> gpu_ops::Result<Tensor<f32>>;
    // The nodes have two loops, one, and none.
    let (src, dst) = ends(device, &[(0, 0), (1, 0), (1, 1), (0, 2), (0, 0), (2, 1), (1, 2)])?;
    let (lasting, quick) = (Csr::<f32>::from_edges(&src, &dst, 4)?, Csr::from_edges_async(&src, &dst, 4)?);
    let x = Tensor::new(device, &[[1.0f32], [2.0], [4.0], [8.0]])?;
    let values = Tensor::new(device, &[3.0f32, 1.0, 2.0, 5.0, 0.5, 4.0, 7.0])?;
    let results = |graph: &Csr<f32>, propagate: &Propagate| {
        let weighted = |values: &Tensor<f32>, x: &Tensor<f32>| propagate(&graph.with_values(values)?, x);
        let (by_values, by_x) = gpu_ops::grad((&values, &x), |(values, x)| weighted(values, x)?.sum(..))?;
        let all = [propagate(graph, &x)?, weighted(&values, &x)?, by_values, by_x];
        all.iter().map(|tensor| Host::read(tensor.raw())).collect::<Result<Vec<_>>>()
    };
    let want = results(&lasting, &|graph, x| graph.gcn_normalize()?.spmm(x))?;
    results(&quick, &Csr::gcn_propagate)?.iter().zip(&want).try_for_each(|(got, want)| expect_close(got, want))?;
    let infinite = Tensor::new(device, &[[1.0f32], [f32::INFINITY], [4.0], [8.0]])?;
    ensure!(quick.gcn_propagate(&infinite)?.to_vec()?[1] == f32::INFINITY);

    // Had it waited, it would have met the bad index.
    let y = Csr::from_edges_async(&ids(device, &[0, 9])?, &ids(device, &[1, 2])?, 4)?.gcn_propagate(&x)?;
    expect_refusal(y.to_vec(), &["index 9"])
}
