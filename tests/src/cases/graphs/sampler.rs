use std::collections::HashSet;

use gpu_ops::Generator;

use super::*;

cases![blocks_hold_the_edges_that_they_name, draws_uniformly_and_afresh_in_each_hop, refuses_a_bad_seed];

fn blocks_hold_the_edges_that_they_name(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    let mut all = random_edges(rng, 390, 1200);
    all.extend((0..100).map(|from| (from, 7)));
    let (graph, generator) = (numbered(device, &all, 400)?, Generator::new(device, 1)?);
    let samples: [(&[usize], &[usize]); 6] = [
        (&[7, 399, 3, 7, 250], &[4, 3, 2]),
        (&[7, 1], &[70, usize::MAX]),
        (&[5], &[0, 2]),
        (&[399], &[3, 3]),
        (&[], &[3]),
        (&[2, 1], &[]),
    ];
    for (seeds, fanouts) in samples {
        let sample = graph.sample_blocks(&ids(device, seeds)?, fanouts, &generator)?;
        ensure!(sample.blocks.len() == fanouts.len());
        let mut reached = seeds.to_vec();
        for ((block, positions), &fanout) in sample.blocks.iter().zip(&sample.edges).rev().zip(fanouts) {
            let (positions, mut edges, receivers) = (read_ids(positions)?, vec![], reached.clone());
            for (row, &node) in receivers.iter().enumerate() {
                let count = all.iter().filter(|edge| edge.1 == node).count().min(fanout);
                let own = positions.get(edges.len()..edges.len() + count).context("too few edges")?;
                ensure!(HashSet::<&usize>::from_iter(own).len() == count, "an edge is drawn twice");
                for (from, to) in own.iter().map(|&position| all[position]) {
                    ensure!(to == node);
                    let place = reached.iter().position(|&known| known == from).unwrap_or(reached.len());
                    reached.extend((place == reached.len()).then_some(from));
                    edges.push((place, row));
                }
            }
            ensure!((block.rows(), block.cols()) == (receivers.len(), reached.len()));
            expect_edges(block, &edges)?;
            ensure!(values_of(block)? == Vec::from_iter(positions.iter().map(|&position| position as f32)));
        }
        ensure!(read_ids(&sample.nodes)? == reached);
    }
    Ok(())
}

fn draws_uniformly_and_afresh_in_each_hop(device: &Device) -> Result<()> {
    let graph = numbered(device, &[(0, 0); 5], 1)?;
    let sample =
        |seed| anyhow::Ok(graph.sample_blocks(&ids(device, &[0; 1000])?, &[1, 1], &Generator::new(device, seed)?)?);
    let hops = |seed| sample(seed)?.edges.iter().map(read_ids).collect::<Result<Vec<_>>>();
    let (drawn, mut counts) = (hops(3)?, [0.0f64; 25]);
    ensure!(drawn == hops(3)? && drawn != hops(4)?);
    drawn[0].iter().zip(&drawn[1]).for_each(|(a, b)| counts[a * 5 + b] += 1.0);
    // With 24 degrees of freedom, one sample in a thousand is above 51.
    let chi_squared: f64 = counts.iter().map(|count| (count - 40.0).powi(2) / 40.0).sum();
    ensure!(chi_squared < 51.0, "the pairs of draws are uneven: {counts:?}");
    Ok(())
}

fn refuses_a_bad_seed(device: &Device) -> Result<()> {
    let (graph, generator) = (numbered(device, &[(0, 1)], 2)?, Generator::new(device, 1)?);
    expect_refusal(graph.sample_blocks(&ids(device, &[0, 2])?, &[2], &generator), &["sample_blocks", "index 2"])?;
    let wide = graph.select_rows(&ids(device, &[0])?)?.0;
    expect_refusal(wide.sample_blocks(&ids(device, &[0])?, &[2], &generator), &["square"])
}
