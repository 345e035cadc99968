use super::*;

cases![ranks_the_others_of_each_graph];

fn ranks_the_others_of_each_graph(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    // In one dim, many nodes have the same position.
    for (nodes, dims, graphs, k) in
        [(90, 3, 1, 5), (70, 1, 1, 2), (80, 5, 12, 7), (9, 2, 2, usize::MAX), (4, 2, 1, 0), (0, 2, 1, 3)]
    {
        let (positions, batch) = (on_grid(rng, F32, &[nodes, dims], 1), sorted_batch(rng, nodes, graphs));
        let nearest = |node: usize| {
            let distance = |other| {
                (0..dims).map(|dim| (positions.at(&[node, dim]) - positions.at(&[other, dim])).powi(2)).sum::<f64>()
            };
            let mut others: Vec<_> = (0..nodes).filter(|&other| other != node && batch[other] == batch[node]).collect();
            others.sort_by(|&a, &b| distance(a).total_cmp(&distance(b)));
            others.truncate(k);
            others
        };
        let inputs = [("positions", &positions), ("batch", &list(I32, &batch))];
        for knobs in [&[][..], &[("small_graph", 6)]] {
            let got =
                with_knobs(knobs, &|| run_on_copies(device, "knn_graph", &inputs[..graphs.min(2)], &[("k", &k)]))?;
            expect_rows(&got, &Vec::from_iter((0..nodes).map(nearest)))?;
        }
    }
    Ok(())
}
