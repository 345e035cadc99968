use std::f64::consts::E;

use super::graph::*;
use crate::support::*;

cases![
    softmax_and_its_gradient,
    softmax_is_of_powers_of_e,
    softmax_of_extreme_scores,
    gat_and_its_gradients,
    gat_of_huge_features_does_not_overflow,
    the_reference_gradient_is_the_slope_of_gat,
    views_give_what_copies_do,
    scores_edges_and_nodes,
];

const SLOPE: f64 = 0.2;

fn leaky(x: f64) -> f64 {
    if x > 0.0 { x } else { x * SLOPE }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Of `[entries, heads]`, in row-major order.
pub fn softmax(graph: &Graph, heads: usize, scores: &[f64]) -> Vec<f64> {
    let rows = graph.row_ids();
    let maxima = graph.fold(F64, heads, "max", |entry, head| scores[entry * heads + head]).data;
    let power = |entry: usize, head: usize| (scores[entry * heads + head] - maxima[rows[entry] * heads + head]).exp();
    let sums = graph.fold(F64, heads, "sum", power).data;
    (0..scores.len()).map(|at| power(at / heads, at % heads) / sums[rows[at / heads] * heads + at % heads]).collect()
}

fn softmax_backward(graph: &Graph, heads: usize, grad: &[f64], y: &[f64]) -> Vec<f64> {
    let rows = graph.row_ids();
    let sums = graph.fold(F64, heads, "sum", |entry, head| grad[entry * heads + head] * y[entry * heads + head]).data;
    (0..y.len()).map(|at| y[at] * (grad[at] - sums[rows[at / heads] * heads + at % heads])).collect()
}

fn softmax_and_its_gradient(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    let graph = Graph::skewed(rng, 30, 1);
    for dtype in supported(device, FLOATS) {
        for &heads in if dtype == F32 { &[1, 3, 4, 8][..] } else { &[4] } {
            let shape = &[graph.entries(), heads][..heads.min(2)];
            let (scores, grad) =
                (Host::from_fn(dtype, shape, |_| rng.f64() * 12.0 - 20.0), Host::random(rng, dtype, shape));
            let y = with_short_pieces(|| graph.run(device, "edge_softmax", &[("scores", &scores)], &[]))?.remove(0);
            expect_close(&y, &Host::reference(dtype, shape, softmax(&graph, heads, &scores.data)))?;
            let got = graph.run(device, "edge_softmax_backward", &[("grad", &grad), ("y", &y)], &[])?;
            expect_close(
                &got[0],
                &Host::reference(dtype, shape, softmax_backward(&graph, heads, &grad.data, &y.data)),
            )?;
        }
    }
    Ok(())
}

/// By powers of 2 the rows would still sum to 1, as thirds.
fn softmax_is_of_powers_of_e(device: &Device) -> Result<()> {
    let graph = Graph { indptr: vec![0, 2, 2], indices: vec![0, 1], cols: 2 };
    let weights = [1.0 / (1.0 + E), E / (1.0 + E)];
    let got = graph.run(device, "edge_softmax", &[("scores", &Host::new(F32, &[2], [0.0, 1.0]))], &[])?;
    expect_close(&got[0], &Host::reference(F32, &[2], weights))?;
    let (h, one) = (Host::new(F32, &[2, 1, 1], [0.0, 1.0]), Host::new(F32, &[1, 1], [1.0]));
    let got = graph.run(device, "gat", &[("h", &h), ("a_src", &one), ("a_dst", &one)], &[("slope", &SLOPE)])?;
    expect_close(&got[0], &Host::reference(F32, &[2, 1, 1], [weights[1], 0.0]))
}

fn softmax_of_extreme_scores(device: &Device) -> Result<()> {
    let (infinity, nan) = (f64::INFINITY, f64::NAN);
    let rows: [&[f64]; 6] = [
        &[1000.0, 1001.0, -infinity],
        &[-1e30, -1e30],
        &[-infinity, -infinity, -infinity, -infinity, -infinity, 3.0],
        &[-infinity, -infinity],
        &[1.0, infinity],
        &[1.0, nan, 2.0],
    ];
    let graph = Graph::with_degrees(&mut Rng::with_seed(2), &rows.map(<[f64]>::len), 1);
    let scores = Host::new(F32, &[graph.entries()], rows.concat());
    let got = graph.run(device, "edge_softmax", &[("scores", &scores)], &[])?;
    expect_close(&got[0], &Host::reference(F32, &scores.shape, softmax(&graph, 1, &scores.data)))
}

/// `h`, `a_src` and `a_dst`.
struct Layer<'a>(&'a Graph, [Host; 3]);

impl Layer<'_> {
    fn heads(&self) -> usize {
        self.1[0].shape[1]
    }

    /// Where the features of a node's head lie; those of node 0 also place a head in the attention vectors.
    fn features(&self, node: usize, head: usize) -> std::ops::Range<usize> {
        let width = self.1[0].shape[2];
        (node * self.heads() + head) * width..(node * self.heads() + head + 1) * width
    }

    /// For each edge and head, the features of its sender, of its receiver, and of the attention vectors.
    fn edges(&self) -> Vec<[std::ops::Range<usize>; 3]> {
        let ends = self.0.row_ids().into_iter().zip(&self.0.indices);
        ends.flat_map(|(dst, &src)| {
            (0..self.heads()).map(move |head| [src, dst, 0].map(|node| self.features(node, head)))
        })
        .collect()
    }

    /// The sums before `leaky_relu`, and the weights.
    fn attention(&self) -> (Vec<f64>, Vec<f64>) {
        let [h, a_src, a_dst] = self.1.each_ref().map(|input| &input.data);
        let sum =
            |[src, dst, a]: [std::ops::Range<usize>; 3]| dot(&h[src], &a_src[a.clone()]) + dot(&h[dst], &a_dst[a]);
        let sums: Vec<_> = self.edges().into_iter().map(sum).collect();
        let weights = softmax(self.0, self.heads(), &sums.iter().copied().map(leaky).collect::<Vec<_>>());
        (sums, weights)
    }

    fn forward(&self) -> Host {
        let (h, mut out) = (&self.1[0], vec![0.0; self.1[0].data.len()]);
        for ([src, dst, _], weight) in self.edges().into_iter().zip(self.attention().1) {
            src.zip(dst).for_each(|(src, dst)| out[dst] += weight * h.data[src]);
        }
        Host::reference(h.dtype, &h.shape, out)
    }

    fn backward(&self, grad: &Host) -> [Host; 3] {
        let ([h, a_src, a_dst], (sums, weights)) = (self.1.each_ref().map(|input| &input.data), self.attention());
        let by_weight: Vec<_> = self.edges().into_iter().map(|[src, dst, _]| dot(&h[src], &grad.data[dst])).collect();
        let by_score = softmax_backward(self.0, self.heads(), &by_weight, &weights);
        let mut gradients = self.1.clone().map(|input| Host { data: vec![0.0; input.data.len()], ..input });
        let [by_h, by_src, by_dst] = gradients.each_mut().map(|gradient| &mut gradient.data);
        for (edge, [src, dst, a]) in self.edges().into_iter().enumerate() {
            let by_sum = by_score[edge] * if sums[edge] > 0.0 { 1.0 } else { SLOPE };
            for ((src, dst), a) in src.zip(dst).zip(a) {
                by_h[src] += weights[edge] * grad.data[dst] + by_sum * a_src[a];
                by_h[dst] += by_sum * a_dst[a];
                by_src[a] += by_sum * h[src];
                by_dst[a] += by_sum * h[dst];
            }
        }
        gradients
    }
}

fn gat_and_its_gradients(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(3);
    let graph = Graph::skewed(rng, 25, 25);
    for dtype in supported(device, &[F32, F64, Bf16]) {
        for &(heads, width) in if dtype == F32 { &[(1, 7), (4, 32), (4, 1), (1, 1)][..] } else { &[(4, 32)] } {
            // Quarters make every score exact, and some of them 0.
            let mut quarters = |shape: &[usize]| Host::from_fn(dtype, shape, |_| f64::from(rng.i32(-2..3)) / 4.0);
            let layer = Layer(&graph, [&[25, heads, width][..], &[heads, width], &[heads, width]].map(&mut quarters));
            let grad = Host::random(rng, dtype, &[25, heads, width]);
            let inputs = [("h", &layer.1[0]), ("a_src", &layer.1[1]), ("a_dst", &layer.1[2]), ("grad", &grad)];
            let mut got = with_short_pieces(|| graph.run(device, "gat", &inputs[..3], &[("slope", &SLOPE)]))?;
            got.extend(graph.run(device, "gat_backward", &inputs, &[("slope", &SLOPE)])?);
            for (output, want) in std::iter::once(layer.forward()).chain(layer.backward(&grad)).enumerate() {
                expect_close(&got[output], &want)
                    .with_context(|| format!("output {output} of {heads} heads of {width}"))?;
            }
        }
    }
    Ok(())
}

fn gat_of_huge_features_does_not_overflow(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(7);
    let graph = Graph::skewed(rng, 9, 9);
    for (heads, width) in [(4, 32), (1, 1)] {
        let h = Host::from_fn(F32, &[9, heads, width], |_| 2e38 + rng.f64() * 1e38);
        let a = Host::from_fn(F32, &[heads, width], |_| 0.0);
        let inputs = [("h", &h), ("a_src", &a), ("a_dst", &a)];
        let got = with_short_pieces(|| graph.run(device, "gat", &inputs, &[("slope", &SLOPE)]))?;
        expect_close(&got[0], &Layer(&graph, [h, a.clone(), a]).forward())?;
    }
    Ok(())
}

/// The reference follows the same derivation as the op, so it is held to finite differences.
fn the_reference_gradient_is_the_slope_of_gat(_: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(4);
    let graph = Graph::with_degrees(rng, &[3, 0, 4, 1], 4);
    let layer = Layer(&graph, [&[4, 2, 3][..], &[2, 3], &[2, 3]].map(|shape| Host::random(rng, F64, shape)));
    let grad = Host::random(rng, F64, &[4, 2, 3]);
    for (input, gradient) in layer.backward(&grad).iter().enumerate() {
        let loss = |at: usize, step: f64| {
            let mut inputs = layer.1.clone();
            inputs[input].data[at] += step;
            dot(&Layer(&graph, inputs).forward().data, &grad.data)
        };
        for (at, want) in gradient.data.iter().enumerate() {
            ensure!(((loss(at, 1e-6) - loss(at, -1e-6)) / 2e-6 - want).abs() < 1e-7, "input {input} at {at}");
        }
    }
    Ok(())
}

fn views_give_what_copies_do(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(6);
    let graph = Graph::skewed(rng, 12, 12);
    let matrix = graph.upload::<f32>(device, None)?;
    let shapes = [&[graph.entries(), 4][..], &[12, 8], &[12, 2, 4], &[2, 4]];
    let hosts = shapes.map(|shape| Host::random(rng, F32, shape));
    let results = |upload: &mut dyn FnMut(&Host) -> Result<AnyTensor>| -> Result<Vec<Host>> {
        let inputs: Vec<Tensor<f32>> = hosts.iter().map(|host| Ok(upload(host)?.typed()?)).collect::<Result<_>>()?;
        let [scores, x, h, a] = std::array::from_fn(|input| &inputs[input]);
        let outputs = [matrix.edge_softmax(scores)?, matrix.sddmm(x, x)?, matrix.gat(h, a, a, SLOPE)?];
        outputs.iter().map(|output| Host::read(output.raw())).collect()
    };
    let want = results(&mut |host| host.upload(device))?;
    for _ in 0..3 {
        let got = results(&mut |host| host.upload_as_view(device, rng))?;
        got.iter().zip(&want).try_for_each(|(got, want)| expect_close(got, want))?;
    }
    Ok(())
}

fn scores_edges_and_nodes(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(5);
    for dtype in supported(device, &[F32, F64, F16]) {
        let [x, y, a, p] = [&[33, 19][..], &[33, 19], &[38], &[19]].map(|shape| Host::random(rng, dtype, shape));
        let rows = || x.data.chunks(19).zip(y.data.chunks(19));

        let got = run_on_copies(device, "gat_score", &[("src", &x), ("dst", &y), ("a", &a)], &[("slope", &SLOPE)])?;
        let want = rows().map(|(src, dst)| leaky(dot(&[src, dst].concat(), &a.data)));
        expect_close(&got[0], &Host::reference(dtype, &[33], want))?;

        let got = run_on_copies(device, "gin_combine", &[("x", &x), ("aggregated", &y)], &[("eps", &0.1)])?;
        expect_close(&got[0], &Host::reference(dtype, &x.shape, x.data.iter().zip(&y.data).map(|(x, y)| 1.1 * x + y)))?;

        let got = run_on_copies(device, "topk_score", &[("x", &x), ("p", &p)], &[])?;
        let want = rows().map(|(row, _)| (dot(row, &p.data) / dot(&p.data, &p.data).sqrt()).tanh());
        expect_close(&got[0], &Host::reference(dtype, &[33], want))?;

        let got = run_on_copies(device, "topk_score", &[("x", &x), ("p", &Host::new(dtype, &[19], [0.0; 19]))], &[])?;
        expect_equal(&got[0], &Host::new(dtype, &[33], [0.0; 33]))?;
    }
    for scale in [1e-30, 1e30] {
        let (x, p) = (Host::new(F32, &[1, 2], [1.0, 0.0]), Host::new(F32, &[2], [-3.0 * scale, 4.0 * scale]));
        let got = run_on_copies(device, "topk_score", &[("x", &x), ("p", &p)], &[])?;
        expect_close(&got[0], &Host::reference(F32, &[1], [(-0.6f64).tanh()]))?;
    }
    Ok(())
}
