use super::*;

cases![
    finds_the_pairs_of_each_graph,
    takes_any_spread_of_points,
    finds_periodic_images,
    a_skewed_cell_has_the_images_of_its_lattice,
    refuses_too_many_edges_quickly,
    refuses_bad_inputs,
];

const CELL: [f64; 9] = [2.0, 0.0, 0.0, 0.75, 2.5, 0.0, -0.5, 0.25, 3.0];

type Shift = [i64; 3];

fn search(
    device: &Device,
    positions: &Host,
    batch: Option<&[usize]>,
    cell: Option<&Host>,
    radius: f64,
) -> Result<Vec<Host>> {
    let batch = batch.map(|batch| list(I64, batch));
    let given = [("positions", Some(positions)), ("batch", batch.as_ref()), ("cell", cell)];
    let inputs: Vec<_> = given.into_iter().filter_map(|(name, input)| Some((name, input?))).collect();
    run_on_copies(device, "radius_graph", &inputs, &[("radius", &radius)])
}

/// Each node's senders and shifts, by trying those of up to `reach` cells.
fn pairs(
    positions: &Host,
    batch: Option<&[usize]>,
    cell: Option<&Host>,
    radius: f64,
    reach: i64,
) -> Vec<Vec<(usize, Shift)>> {
    let (nodes, dims, graph) =
        (positions.shape[0], positions.shape[1], |node: usize| batch.map_or(0, |batch| batch[node]));
    let shifts: Vec<Shift> =
        coordinates(&[2 * reach as usize + 1; 3]).map(|at| [0, 1, 2].map(|axis| at[axis] as i64 - reach)).collect();
    let is_edge = |to: usize, from: usize, shift: Shift| {
        let vector = |row: usize, dim: usize| {
            cell.map_or(0.0, |cell| cell.data[(graph(to) * 9 + row * 3 + dim) % cell.data.len()])
        };
        let apart = |dim| {
            let moved: f64 = (0..3).map(|row| shift[row] as f64 * vector(row, dim)).sum();
            positions.data[from * dims + dim] - positions.data[to * dims + dim] + moved
        };
        (to != from || shift != [0; 3]) && (0..dims).map(|dim| apart(dim).powi(2)).sum::<f64>().sqrt() < radius
    };
    let row = |to| {
        let senders = (0..nodes).filter(|&from| graph(from) == graph(to));
        let all = senders.flat_map(|from| shifts.iter().map(move |&shift| (from, shift)));
        all.filter(|&(from, shift)| is_edge(to, from, shift)).collect()
    };
    (0..nodes).map(row).collect()
}

fn expect_pairs(got: &[Host], rows: &[Vec<(usize, Shift)>], is_periodic: bool) -> Result<()> {
    expect_rows(got, &Vec::from_iter(rows.iter().map(|row| row.iter().map(|edge| edge.0).collect())))?;
    ensure!(got.len() == 2 + usize::from(is_periodic));
    let shifts: Vec<_> = rows.iter().flatten().flat_map(|edge| edge.1.map(|step| step as f64)).collect();
    got.get(2).map_or(Ok(()), |got| expect_equal(got, &Host::new(I64, &[shifts.len() / 3, 3], shifts)))
}

fn check(device: &Device, positions: &Host, batch: Option<&[usize]>, cell: Option<&Host>, radius: f64) -> Result<()> {
    let want = pairs(positions, batch, cell, radius, if cell.is_some() { 5 } else { 0 });
    expect_pairs(&search(device, positions, batch, cell, radius)?, &want, cell.is_some())
        .with_context(|| format!("{}{:?} within {radius}", positions.dtype, positions.shape))
}

fn moved(positions: &Host, change: impl Fn(usize, f64) -> f64) -> Host {
    let data = positions.data.iter().enumerate().map(|(at, &x)| change(at / positions.shape[1], x));
    Host::new(positions.dtype, &positions.shape, data)
}

fn finds_the_pairs_of_each_graph(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    for dtype in supported(device, &[F32, F64, Bf16]) {
        // Some distances are exactly the radius.
        check(device, &on_grid(rng, dtype, &[200, 3], 2), None, None, 0.625)?;
    }
    for (nodes, dims, radius) in
        [(60, 2, 0.75), (60, 5, 1.5), (9, 3, 0.0), (9, 3, f64::INFINITY), (1, 3, 1.0), (0, 3, 1.0)]
    {
        check(device, &on_grid(rng, F32, &[nodes, dims], 1), None, None, radius)?;
    }
    check(device, &on_grid(rng, F32, &[150, 3], 1), Some(&sorted_batch(rng, 150, 20)), None, 1.0)
}

fn takes_any_spread_of_points(device: &Device) -> Result<()> {
    let near = on_grid(&mut Rng::with_seed(2), F32, &[120, 3], 1);
    let offsets = [0.0, 1e6, -2f64.powi(23), 2f64.powi(24), -1e30, 3e38];
    check(device, &moved(&near, |node, x| 4.0 * x + offsets[node % 6]), None, None, 3.0)?;
    check(device, &moved(&near, |_, x| x.round()), None, None, 2f64.powi(-100))?;
    for scale in [2f64.powi(-90), 2f64.powi(100)] {
        check(device, &moved(&near, |_, x| x * scale), None, None, 0.5 * scale)?;
    }
    Ok(())
}

fn finds_periodic_images(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(3);
    for dtype in supported(device, &[F32, F64]) {
        check(device, &on_grid(rng, dtype, &[7, 3], 2), None, Some(&Host::new(dtype, &[3, 3], CELL)), 2.5)?;
    }
    let (cell, positions) = (Host::new(F32, &[3, 3], CELL), on_grid(rng, F32, &[30, 3], 2));
    check(device, &positions, None, Some(&cell), 0.625)?;
    check(device, &moved(&positions, |_, x| x - 1e6), None, Some(&cell), 0.75)?;
    check(device, &on_grid(rng, F32, &[1, 3], 2), None, Some(&cell), 7.0)?;
    check(device, &on_grid(rng, F32, &[0, 3], 2), None, Some(&cell), 1.0)?;
    let cells = Host::new(F32, &[3, 3, 3], [1.0, -2.0, 1024.0].into_iter().flat_map(|scale| CELL.map(|x| x * scale)));
    let batch = sorted_batch(rng, 30, 3);
    check(device, &positions, Some(&batch), Some(&cells), 1.5)?;
    check(device, &positions, Some(&batch), Some(&cell), 1.5)
}

fn a_skewed_cell_has_the_images_of_its_lattice(device: &Device) -> Result<()> {
    let (positions, cell) = (on_grid(&mut Rng::with_seed(4), F32, &[6, 3], 2), Host::new(F32, &[3, 3], CELL));
    // The vectors a + 300 b, b and c - 70 b.
    let skewed = Host::from_fn(F32, &[3, 3], |at| cell.at(at) + [300.0, 0.0, -70.0][at[0]] * cell.at(&[1, at[1]]));
    let mut want = pairs(&positions, None, Some(&cell), 2.5, 5);
    for row in &mut want {
        row.iter_mut().for_each(|(_, shift)| shift[1] += 70 * shift[2] - 300 * shift[0]);
        row.sort_unstable();
    }
    expect_pairs(&search(device, &positions, None, Some(&skewed), 2.5)?, &want, true)
}

fn refuses_too_many_edges_quickly(device: &Device) -> Result<()> {
    let line = Host::from_fn(F32, &[50_000, 1], |at| at[0] as f64);
    expect_refusal(search(device, &line, None, None, 1e5), &["about 2.5e9 edges", "2147483647"])?;
    ensure!(search(device, &line, None, None, 1.5)?[1].shape == [99_998]);

    let (cell, positions) = (Host::new(F32, &[3, 3], CELL), on_grid(&mut Rng::with_seed(5), F32, &[400, 3], 2));
    expect_refusal(search(device, &positions, None, Some(&cell), 50.0), &["at least", "edges"])?;
    expect_refusal(search(device, &positions, None, Some(&cell), 1e9), &["radius of 1000000000", "images"])?;
    expect_refusal(
        search(device, &moved(&positions, |_, x| x + 1e12), None, Some(&cell), 1.0),
        &["far from the origin"],
    )
}

fn refuses_bad_inputs(device: &Device) -> Result<()> {
    let (two, cell) = (Host::new(F32, &[2, 3], [0.0; 6]), Host::new(F32, &[3, 3], CELL));
    for bad in [f64::NAN, f64::INFINITY] {
        expect_refusal(search(device, &moved(&two, |node, _| [0.0, bad][node]), None, None, 1.0), &["`positions[1]`"])?;
        expect_refusal(search(device, &two, None, Some(&moved(&cell, |_, x| x + bad)), 1.0), &["cell 0", "finite"])?;
        expect_refusal(search(device, &two, None, None, -bad), &["`radius`"])?;
    }
    let flat = Host::new(F32, &[3, 3], (1..10).map(f64::from));
    expect_refusal(search(device, &two, None, Some(&flat), 1.0), &["span a volume"])?;
    expect_refusal(search(device, &two, Some(&[1, 0]), None, 1.0), &["`batch[1]`", "sorted"])?;
    expect_refusal(search(device, &two, Some(&[0]), None, 1.0), &["`batch`", "[2]"])?;
    expect_refusal(
        search(device, &two, Some(&[0, 1]), Some(&Host::new(F32, &[1, 3, 3], CELL)), 1.0),
        &["only 1 cells"],
    )?;
    expect_refusal(search(device, &two, None, Some(&two), 1.0), &["`cell`", "[3, 3]"])?;
    expect_refusal(search(device, &Host::new(F32, &[3, 2], [0.0; 6]), None, Some(&cell), 1.0), &["[nodes, 3]"])
}
