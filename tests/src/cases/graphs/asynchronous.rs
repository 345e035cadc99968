use gpu_ops::{ErrorKind, Reduce};

use super::*;

cases![
    folds_rows_of_every_length,
    takes_edges_in_any_order,
    a_bad_index_is_an_error_for_its_readers,
    a_bad_indptr_is_an_error_for_its_readers,
    is_refused_in_a_recording,
];

fn folds_rows_of_every_length(device: &Device) -> Result<()> {
    let check = |rng: &mut Rng, degrees: &[usize], reduce: Reduce, name| {
        let graph = Graph::with_degrees(rng, degrees, 11);
        let matrix = Csr::<f32>::new_async(&ids(device, &graph.indptr)?, &ids(device, &graph.indices)?, None, 11)?;
        let x = Host::random(rng, F32, &[11, 4]);
        let got = matrix.spmm_reduce(&x.upload(device)?.typed()?, reduce)?;
        expect_close(&Host::read(got.raw())?, &graph.spmm(None, &x, name))?;
        expect_edges(&matrix, &Vec::from_iter(graph.indices.iter().copied().zip(graph.row_ids())))
    };
    let rng = &mut Rng::with_seed(1);
    for degrees in [&[][..], &[0, 0], &[32], &[33], &[64, 0], &[1, 33_000, 0, 65]] {
        check(rng, degrees, Reduce::Sum, "sum")?;
    }
    for round in 0..12 {
        let degrees: Vec<_> = (0..14).map(|_| [0, 1, 7, 8, 9, 15, 16, 17, 64, 65, 129, 513][rng.usize(..12)]).collect();
        let (reduce, name) = [(Reduce::Sum, "sum"), (Reduce::Mean, "mean"), (Reduce::Max, "max")][round % 3];
        with_short_pieces(|| check(rng, &degrees, reduce, name))?;
    }
    Ok(())
}

fn takes_edges_in_any_order(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(2);
    for (nodes, count) in [(300, 700), (3, 200), (5, 0), (0, 0)] {
        let mut edges = random_edges(rng, nodes, count);
        let (src, dst) = ends(device, &edges)?;
        let pairs = Tensor::stack(&[&src, &dst], 1)?;
        let graph = Csr::from_edges_async(&pairs.select(1, 0)?, &pairs.select(1, 1)?, nodes)?;
        pairs.fill(1 << 40)?;
        expect_edges(&graph, &edges)?;
        expect_edges(&Csr::from_bipartite_edges_async(&src, &dst, nodes + 2, nodes + 9)?, &edges)?;
        edges.extend((0..nodes).map(|node| (node, node)));
        expect_edges(&graph.add_self_loops()?, &edges)?;
    }
    Ok(())
}

fn expect_fault(graph: &Csr<f32>, words: &[&str]) -> Result<()> {
    let ones = |count| Tensor::<f32>::ones(&graph.device(), &[count]);
    let (x, y) = (ones(graph.cols())?, ones(graph.rows())?);
    // Had any of these waited, it would have failed.
    for product in [graph.spmv(&x)?, graph.transpose()?.spmv(&y)?] {
        ensure!(product.to_vec().is_err_and(|error| error.kind() == ErrorKind::IndexOutOfRange));
        expect_refusal(product.to_vec(), words)?;
        product.raw().forget_faults();
        ensure!(product.to_vec()?.iter().sum::<f32>() == graph.entries() as f32, "the pattern is not whole");
    }
    ensure!(x.to_vec()? == vec![1.0; graph.cols()]);
    Ok(())
}

fn a_bad_index_is_an_error_for_its_readers(device: &Device) -> Result<()> {
    let good = Tensor::new(device, &[0i64, 1, 2])?;
    for bad in [3, -1, 1 << 32] {
        let (list, index) = (Tensor::new(device, &[0i64, bad, 2])?, format!("index {bad}"));
        expect_fault(&Csr::from_edges_async(&list, &good, 3)?, &["from_edges_async", &index])?;
        expect_fault(&Csr::from_edges_async(&good, &list, 3)?, &["from_edges_async", &index])?;
        expect_fault(&Csr::new_async(&ids(device, &[0, 1, 3])?, &list, None, 3)?, &["new_async", &index])?;
    }
    expect_refusal(Csr::<f32>::from_edges_async(&good, &good, 0), &["`src[0]`", "0 nodes"])?;
    expect_refusal(Csr::<f32>::from_edges_async(&good, &ids(device, &[0])?, 3), &["`dst`", "[3]"])
}

fn a_bad_indptr_is_an_error_for_its_readers(device: &Device) -> Result<()> {
    let indices = ids(device, &[1; 90])?;
    for indptr in [[1i64, 2, 3, 90], [0, 80, 3, 90], [0, 2, 3, 89], [0, 2, 3, 91], [0, -5, 1 << 40, 90]] {
        expect_fault(&Csr::new_async(&Tensor::new(device, &indptr)?, &indices, None, 2)?, &["`indptr`"])?;
    }
    expect_refusal(Csr::<f32>::new_async(&ids(device, &[0])?, &indices, None, 2), &["no rows"])
}

fn is_refused_in_a_recording(device: &Device) -> Result<()> {
    let (src, dst) = ends(device, &[(0, 1), (1, 1)])?;
    expect_refusal(device.record(|| Csr::<f32>::from_edges_async(&src, &dst, 2)), &["`Csr`", "recording"])?;

    let (graph, x) = (Csr::from_edges_async(&src, &dst, 2)?, Tensor::<f32>::zeros(device, &[2])?);
    let (recording, sums) = device.record(|| graph.with_unit_loops()?.transpose()?.spmv(&x))?;
    x.copy_from_slice(&[1.0, 10.0])?;
    recording.replay()?;
    ensure!(sums.to_vec()? == [11.0, 10.0]);
    Ok(())
}
