use gpu_ops::GraphBatch;

use super::*;

cases![joins_graphs, selects_graphs_of_a_data_set, refuses_what_is_no_batch];

const SIZES: [(usize, usize); 6] = [(4, 9), (0, 0), (1, 40), (3, 0), (30, 70), (0, 0)];

/// Each graph's edges, those of all as one graph, and each node's graph.
fn data_set(rng: &mut Rng) -> (Vec<Vec<Edge>>, Vec<Edge>, Vec<usize>) {
    let (parts, mut all, mut node_graphs) =
        (SIZES.map(|(nodes, count)| random_edges(rng, nodes, count)), vec![], vec![]);
    for (graph, edges) in parts.iter().enumerate() {
        all.extend(edges.iter().map(|(from, to)| (from + node_graphs.len(), to + node_graphs.len())));
        node_graphs.extend(vec![graph; SIZES[graph].0]);
    }
    (parts.into(), all, node_graphs)
}

fn joins_graphs(device: &Device) -> Result<()> {
    let (parts, all, node_graphs) = data_set(&mut Rng::with_seed(1));
    let mut graphs: Vec<_> =
        parts.iter().zip(SIZES).map(|(edges, (nodes, _))| numbered(device, edges, nodes)).collect::<Result<_>>()?;
    graphs[2] = graphs[2].without_values();
    let batch = GraphBatch::join(&graphs)?;
    expect_edges(batch.graph(), &all)?;
    ensure!(batch.graphs() == SIZES.len() && read_ids(batch.node_graphs())? == node_graphs);
    ensure!(values_of(batch.graph())? == Vec::from_iter((0..9).chain([1; 40]).chain(0..70).map(|value| value as f32)));
    ensure!(read_ids(&batch.select(&[3, 0])?.nodes)? == [5, 6, 7, 0, 1, 2, 3]);
    Ok(())
}

fn selects_graphs_of_a_data_set(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(2);
    let (_, mut all, node_graphs) = data_set(rng);
    rng.shuffle(&mut all);
    let data = GraphBatch::new(&numbered(device, &all, node_graphs.len())?, &ids(device, &node_graphs)?, SIZES.len())?;
    for chosen in [&[4, 1, 1, 2, 3, 0, 4, 5][..], &[1, 0], &[3], &[5], &[]] {
        let (mut nodes, mut graphs, mut positions, mut edges) = (vec![], vec![], vec![], vec![]);
        for (number, &graph) in chosen.iter().enumerate() {
            let (old, new) = (node_graphs.partition_point(|&own| own < graph), nodes.len());
            for node in old..old + SIZES[graph].0 {
                for (position, &(from, to)) in all.iter().enumerate().filter(|(_, edge)| edge.1 == node) {
                    positions.push(position);
                    edges.push((from - old + new, to - old + new));
                }
                nodes.push(node);
                graphs.push(number);
            }
        }
        let got = data.select(chosen)?;
        expect_edges(got.batch.graph(), &edges)?;
        ensure!(
            read_ids(&got.graphs)? == chosen && read_ids(&got.nodes)? == nodes && read_ids(&got.edges)? == positions
        );
        ensure!(read_ids(got.batch.node_graphs())? == graphs && got.batch.graphs() == chosen.len());
        ensure!(values_of(got.batch.graph())? == Vec::from_iter(positions.iter().map(|&position| position as f32)));
    }
    expect_refusal(data.select(&[0, 6]), &["`graphs[1]` is 6", "6 graphs"])
}

fn refuses_what_is_no_batch(device: &Device) -> Result<()> {
    let graph = numbered(device, &[(2, 2), (0, 1)], 3)?;
    let batch = |node_graphs: &[usize]| anyhow::Ok(GraphBatch::new(&graph, &ids(device, node_graphs)?, 2)?);
    expect_refusal(batch(&[0, 1, 1]), &["edge 1", "graph 0 to graph 1"])?;
    expect_refusal(batch(&[1, 1, 0]), &["`node_graphs`", "sorted"])?;
    expect_refusal(batch(&[0, 0, 2]), &["`node_graphs[2]`", "2 graphs"])?;
    expect_refusal(batch(&[0, 0]), &["`node_graphs`", "[3]"])?;
    expect_refusal(GraphBatch::join(&[graph.select_rows(&ids(device, &[0])?)?.0]), &["square"])?;
    expect_refusal(GraphBatch::<_, f32>::join(&[] as &[Csr<f32>]), &["no graphs"])
}
