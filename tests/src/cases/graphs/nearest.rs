use super::*;

cases![ranks_the_others_of_each_graph, ranks_distances_whose_squares_are_out_of_range];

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

fn ranks_distances_whose_squares_are_out_of_range(device: &Device) -> Result<()> {
    let check = |dtype, line: &[f64], k: usize| {
        let positions = Host::from_fn(dtype, &[line.len(), 1], |at| line[at[0]]);
        let nearest = |node: usize| {
            let distance = |other: usize| (positions.data[node] - positions.data[other]).abs();
            let mut others: Vec<_> = (0..line.len()).filter(|&other| other != node).collect();
            others.sort_by(|&a, &b| distance(a).total_cmp(&distance(b)));
            others[..k].to_vec()
        };
        let run = || run_on_copies(device, "knn_graph", &[("positions", &positions)], &[("k", &k)]);
        [&[][..], &[("small_graph", 2)]].into_iter().try_for_each(|knobs| {
            expect_rows(&with_knobs(knobs, &run)?, &Vec::from_iter((0..line.len()).map(nearest)))
                .with_context(|| format!("{line:?}"))
        })
    };
    check(F32, &[0.0, 3e20, 4e20], 1)?;
    check(F32, &[0.0, 3e-30, 4e-30], 1)?;
    // Far points must not cost the near ones their order.
    check(F32, &[4e-3, 3e-3, 0.0, 3e38, 2e38, -3e38], 4)?;
    check(F32, &Vec::from_iter((0..600).map(|node| f64::from(node * 7 % 600) * 2f64.powi(70))), 2)?;
    if device.info().target.f64 {
        check(F64, &[0.0, 3e200, 4e200], 1)?;
        check(F64, &[0.0, 3e-200, 4e-200], 1)?;
    }
    Ok(())
}
