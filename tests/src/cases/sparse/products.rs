use gpu_core::f16;
use gpu_core::internal::with_knob;
use gpu_ops::Reduce;

use super::graph::*;
use crate::support::*;

cases![
    multiplies_in_every_type,
    multiplies_integers,
    multiplies_at_any_width,
    multiplies_views,
    multiplies_in_bands,
    multiplies_across_tiles,
    extremes_do_not_start_from_zero,
    extremes_keep_nan_and_infinity,
    a_graph_without_edges_gives_zeros,
    a_long_row_among_empty_ones_sums_accurately,
    means_of_huge_and_of_tiny_terms_are_right,
    sums_do_not_overflow_on_the_way,
    row_times_width_does_not_wrap,
    samples_dot_products,
    long_dot_products_stay_accurate,
    dot_products_do_not_overflow_on_the_way,
];

fn multiplies_in_every_type(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    let graph = Graph::skewed(rng, 40, 23);
    for dtype in supported(device, FLOATS) {
        let [values, vector, x] =
            [&[graph.entries()][..], &[23], &[23, 8]].map(|shape| Host::random(rng, dtype, shape));
        let got = graph.run(device, "spmv", &[("values", &values), ("x", &vector)], &[])?;
        expect_close(&got[0], &graph.spmm(Some(&values), &vector, "sum"))
            .with_context(|| format!("spmv of {dtype}"))?;
        for reduce in if dtype == F32 { &["sum", "mean", "min", "max"][..] } else { &["mean"] } {
            let got = graph.run(device, "spmm", &[("values", &values), ("x", &x)], &[("reduce", reduce)])?;
            expect_close(&got[0], &graph.spmm(Some(&values), &x, reduce))
                .with_context(|| format!("{reduce} of {dtype}"))?;
        }
    }
    Ok(())
}

fn multiplies_integers(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    let graph = Graph::skewed(rng, 40, 23);
    for (dtype, reduce) in [(I32, "max"), (I64, "sum"), (U32, "min")] {
        let [values, vector, x] =
            [&[graph.entries()][..], &[23], &[23, 8]].map(|shape| Host::random(rng, dtype, shape));
        let got = graph.run(device, "spmv", &[("x", &vector)], &[])?;
        expect_equal(&got[0], &graph.spmm(None, &vector, "sum"))?;
        let spmm = |reduce: &str| graph.run(device, "spmm", &[("values", &values), ("x", &x)], &[("reduce", &reduce)]);
        expect_equal(&spmm(reduce)?[0], &graph.spmm(Some(&values), &x, reduce))?;
        expect_refusal(spmm("mean"), &["spmm", "cast"])?;
    }
    Ok(())
}

fn expect_product(device: &Device, graph: &Graph, matrix: &Csr<f32>, values: Option<&Host>, x: &Host) -> Result<()> {
    let got = matrix.spmm(&x.upload(device)?.typed()?)?;
    expect_close(&Host::read(got.raw())?, &graph.spmm(values, x, "sum")).with_context(|| format!("x of {:?}", x.shape))
}

fn multiplies_at_any_width(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(2);
    let graph = Graph::skewed(rng, 30, 19);
    let values = Host::random(rng, F32, &[graph.entries()]);
    let matrix = with_short_pieces(|| graph.upload(device, Some(&values)))?;
    for width in [0, 1, 2, 7, 16, 40, 128, 256, 301] {
        expect_product(device, &graph, &matrix, Some(&values), &Host::random(rng, F32, &[19, width]))?;
    }
    Ok(())
}

fn multiplies_views(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(3);
    for round in 0..8 {
        let (rows, cols, width) = (rng.usize(8..300), rng.usize(1..50), [1, 12, 24][round % 3]);
        let graph = Graph::skewed(rng, rows, cols);
        let (values, x) = (Host::random(rng, F32, &[graph.entries()]), Host::random(rng, F32, &[cols, width]));
        let index = [I32, I64, U32][round % 3];
        let hosts = [
            ("indptr", &list(index, &graph.indptr)),
            ("indices", &list(index, &graph.indices)),
            ("values", &values),
            ("x", &x),
        ];
        let views: Vec<_> = hosts.iter().map(|(_, host)| host.upload_as_view(device, rng)).collect::<Result<_>>()?;
        let got = run_one(device, "spmm", &hosts.iter().map(|&(name, _)| name).zip(&views).collect::<Vec<_>>(), &[])?;
        expect_close(&got, &graph.spmm(Some(&values), &x, "sum")).with_context(|| format!("round {round}"))?;
    }
    Ok(())
}

fn multiplies_in_bands(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(4);
    let graph = Graph::skewed(rng, 50, 9);
    let matrix = graph.upload(device, None)?;
    [40, 96].into_iter().try_for_each(|width| {
        with_knob("sparse_band", 8, || {
            expect_product(device, &graph, &matrix, None, &Host::random(rng, F32, &[9, width]))
        })
    })
}

/// Pieces of the greatest length, and runs of empty rows, fall on the edges of tiles in every way.
fn multiplies_across_tiles(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(8);
    for lengths in [[0, 0, 0, 1], [0, 1, 7, 300], [127, 128, 128, 129]] {
        let rows = 40_000 / (lengths.iter().sum::<usize>() + 10);
        let degrees: Vec<_> = (0..rows).map(|_| lengths[rng.usize(..4)]).collect();
        let graph = Graph::with_degrees(rng, &degrees, 50);
        let values = Host::random(rng, F32, &[graph.entries()]);
        let matrix = with_knob("sparse_piece", 128, || graph.upload(device, Some(&values)))?;
        expect_product(device, &graph, &matrix, Some(&values), &Host::random(rng, F32, &[50, 1]))?;
    }
    Ok(())
}

fn extremes_do_not_start_from_zero(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(5);
    let graph = Graph::skewed(rng, 20, 11);
    for (reduce, shift) in [("max", -5.0), ("min", 5.0)] {
        let x = Host::from_fn(F32, &[11, 3], |_| rng.f64() + shift);
        let got = with_short_pieces(|| graph.run(device, "spmm", &[("x", &x)], &[("reduce", &reduce)]))?;
        expect_equal(&got[0], &graph.spmm(None, &x, reduce))?;
    }
    Ok(())
}

fn extremes_keep_nan_and_infinity(device: &Device) -> Result<()> {
    let graph = Graph { indptr: vec![0, 3, 4, 5, 7, 7], indices: vec![0, 1, 0, 2, 3, 3, 0], cols: 4 };
    let column = [1.0, f64::NAN, f64::NEG_INFINITY, f64::INFINITY];
    let x = Host::from_fn(F32, &[4, 3], |at| column[at[0]]);
    for reduce in ["sum", "min", "max"] {
        expect_equal(
            &graph.run(device, "spmm", &[("x", &x)], &[("reduce", &reduce)])?[0],
            &graph.spmm(None, &x, reduce),
        )?;
    }
    Ok(())
}

/// New tensors are poisoned here, so output that is never written shows.
fn a_graph_without_edges_gives_zeros(device: &Device) -> Result<()> {
    let zeros = |shape: &[usize]| Host::from_fn(F32, shape, |_| 0.0);
    for (rows, cols) in [(300, 300), (3, 0), (0, 3), (0, 0)] {
        let graph = Graph { indptr: vec![0; rows + 1], indices: Vec::new(), cols };
        let matrix = graph.upload::<f32>(device, None)?;
        let ones = |shape: &[usize]| Tensor::full(device, shape, 1.0);
        for reduce in [Reduce::Sum, Reduce::Min, Reduce::Max] {
            expect_equal(&Host::read(matrix.spmm_reduce(&ones(&[cols, 3])?, reduce)?.raw())?, &zeros(&[rows, 3]))?;
        }
        expect_equal(&Host::read(matrix.spmv(&ones(&[cols])?)?.raw())?, &zeros(&[rows]))?;
        ensure!(matrix.sddmm(&ones(&[rows, 4])?, &ones(&[cols, 4])?)?.shape() == [0]);
        ensure!(matrix.edge_softmax(&ones(&[0, 4])?)?.shape() == [0, 4]);
        ensure!(matrix.transpose()?.compressed()?.indptr.to_vec()? == vec![0; cols + 1]);
        if rows == cols {
            let (h, a) = (ones(&[rows, 2, 4])?, ones(&[2, 4])?);
            let gradients = matrix.gat_backward(&h, &a, &a, &h, 0.2)?;
            for result in [matrix.gat(&h, &a, &a, 0.2)?, gradients.h, gradients.a_src, gradients.a_dst] {
                expect_equal(&Host::read(result.raw())?, &zeros(result.shape()))?;
            }
        }
    }
    Ok(())
}

/// Added one by one in f32, this many tenths would be off in the third digit.
fn a_long_row_among_empty_ones_sums_accurately(device: &Device) -> Result<()> {
    let mut degrees = vec![0; 3000];
    degrees[1234] = if is_fast(device) { 3_000_000 } else { 100_000 };
    let graph = Graph::with_degrees(&mut Rng::with_seed(6), &degrees, 5);
    let (matrix, x) = (graph.upload::<f32>(device, None)?, Host::from_fn(F32, &[5], |_| 0.1));
    expect_close(&Host::read(matrix.spmv(&x.upload(device)?.typed()?)?.raw())?, &graph.spmm(None, &x, "sum"))
}

/// Each row is checked alone, since a huge one would hide the others.
fn means_of_huge_and_of_tiny_terms_are_right(device: &Device) -> Result<()> {
    let column = [3e38, -3e38, f32::MAX.into(), 2e-38, f64::INFINITY];
    let rows = [vec![0, 0], vec![0, 0, 0, 1], vec![2; 77], vec![3; 77], vec![0, 4], vec![1, 1, 4]];
    let degrees = rows.each_ref().map(Vec::len);
    let graph = Graph { indices: rows.concat(), ..Graph::with_degrees(&mut Rng::with_seed(9), &degrees, 5) };
    for width in [1, 8] {
        let x = Host::from_fn(F32, &[5, width], |at| column[at[0]]);
        let got = with_short_pieces(|| graph.run(device, "spmm", &[("x", &x)], &[("reduce", &"mean")]))?;
        for (got, want) in got[0].data.iter().zip(&graph.spmm(None, &x, "mean").data) {
            ensure!(got == want || (got / want - 1.0).abs() < 2e-5, "got {got:e}, want {want:e}");
        }
    }
    Ok(())
}

fn sums_do_not_overflow_on_the_way(device: &Device) -> Result<()> {
    let column = [2f64.powi(127), -(2f64.powi(127)), 2f64.powi(-120), f64::INFINITY];
    let long = [vec![0; 40], vec![1; 39]].concat();
    let rows = [vec![0, 0, 1], long, vec![2; 77], vec![1, 1, 3], vec![0, 0], vec![0, 0, 0, 0, 1, 1, 1, 1]];
    let degrees = rows.each_ref().map(Vec::len);
    let graph = Graph { indices: rows.concat(), ..Graph::with_degrees(&mut Rng::with_seed(9), &degrees, 4) };
    for (op, shape) in [("spmv", &[4][..]), ("spmm", &[4, 3]), ("spmm", &[4, 32])] {
        let x = Host::from_fn(F32, shape, |at| column[at[0]]);
        let want = graph.spmm(None, &x, "sum");
        let want = Host::new(F32, &want.shape, want.data);
        let check = || expect_equal(&graph.run(device, op, &[("x", &x)], &[])?[0], &want);
        check().and_then(|()| with_short_pieces(check)).with_context(|| format!("x of {shape:?}"))?;
    }
    Ok(())
}

/// The last row of `x` lies past element 2³². Where the device has no room for that, all its rows are one.
fn row_times_width_does_not_wrap(device: &Device) -> Result<()> {
    let (cols, width, number) = ((1 << 25) + 2, 128, f16::from_f32);
    let has_room = is_fast(device) && device.info().max_allocation > 16 << 30;
    let x = Tensor::<f16>::zeros(device, &[if has_room { cols } else { 1 }, width])?;
    x.slice(0, x.shape()[0] - 1..)?.fill(number(3.0))?;
    let x = x.expand(&[cols, width])?;
    let matrix = Graph { indptr: vec![0, 2], indices: vec![cols - 1; 2], cols }.upload(device, None)?;
    ensure!(matrix.spmm(&x)?.to_vec()? == vec![number(6.0); width]);
    ensure!(matrix.sddmm(&Tensor::full(device, &[1, width], number(1.0))?, &x)?.to_vec()? == [number(384.0); 2]);
    Ok(())
}

fn expect_dots(device: &Device, graph: &Graph, a: &Host, b: &Host) -> Result<()> {
    let width = a.shape[1];
    let dot =
        |(row, &col): (usize, &usize)| (0..width).map(|at| a.data[row * width + at] * b.data[col * width + at]).sum();
    let want = Host::reference(a.dtype, &[graph.entries()], graph.row_ids().into_iter().zip(&graph.indices).map(dot));
    expect_close(&graph.run(device, "sddmm", &[("a", a), ("b", b)], &[])?[0], &want)
        .with_context(|| format!("width {width}"))
}

fn samples_dot_products(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(7);
    let graph = Graph::skewed(rng, 21, 17);
    for dtype in supported(device, FLOATS) {
        for &width in if dtype == F32 { &[0, 1, 12, 33, 128, 300][..] } else { &[40] } {
            expect_dots(
                device,
                &graph,
                &Host::random(rng, dtype, &[21, width]),
                &Host::random(rng, dtype, &[17, width]),
            )?;
        }
    }
    Ok(())
}

fn dot_products_do_not_overflow_on_the_way(device: &Device) -> Result<()> {
    let edge = Graph { indptr: vec![0, 1], indices: vec![0], cols: 1 };
    [3, 4, 301].into_iter().try_for_each(|width| {
        let sign = |at: usize| if at <= width / 2 { 1.0 } else { -1.0 };
        let a = Host::from_fn(F32, &[1, width], |at| sign(at[1]) * 2f64.powi(if width == 4 { 126 } else { 127 }));
        expect_dots(device, &edge, &a, &Host::from_fn(F32, &[1, width], |_| 1.5))
    })
}

fn long_dot_products_stay_accurate(device: &Device) -> Result<()> {
    let tenths = Host::new(F32, &[1, 200_001], vec![0.1; 200_001]);
    expect_dots(device, &Graph { indptr: vec![0, 1], indices: vec![0], cols: 1 }, &tenths, &tenths)
}
