//! Ops over `[n, heads, d]`.

use gpu_core::internal::with_knob;

use super::graph::*;
use crate::support::*;

cases![products_have_heads, attention_layers_follow_their_formulas];

const ROWS: usize = 12;
const COLS: usize = 9;

fn shapes(device: &Device) -> Vec<(DType, usize, usize)> {
    let others = supported(device, &[F64, Bf16]).into_iter().map(|dtype| (dtype, 2, 8));
    [(F32, 2, 8), (F32, 3, 5), (F32, 4, 1), (F32, 2, 0), (F32, 0, 8)].into_iter().chain(others).collect()
}

/// `[entries, heads]`, from the entry, its row, its column, and the head and the feature.
fn per_head(graph: &Graph, (heads, d): (usize, usize), term: impl Fn([usize; 5]) -> f64) -> Host {
    let rows = graph.row_ids();
    let sum = |entry: usize, head| (0..d).map(|at| term([entry, rows[entry], graph.indices[entry], head, at])).sum();
    Host::from_fn(F64, &[graph.entries(), heads], |at| sum(at[0], at[1]))
}

/// `[rows, heads, d]`, from messages of the entry, its column, and the head and the feature.
fn weighted(graph: &Graph, dtype: DType, weights: &Host, d: usize, message: impl Fn([usize; 4]) -> f64) -> Host {
    let heads = weights.shape[1];
    let term = |entry, at| weights.at(&[entry, at / d]) * message([entry, graph.indices[entry], at / d, at % d]);
    Host { shape: vec![ROWS, heads, d], ..graph.fold(dtype, heads * d, "sum", term) }
}

fn products_have_heads(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    let graph = Graph::skewed(rng, ROWS, COLS);
    for (dtype, heads, d) in shapes(device) {
        let [a, x] = [ROWS, COLS].map(|count| Host::random(rng, dtype, &[count, heads, d]));
        let values = Host::random(rng, dtype, &[graph.entries(), heads]);
        let got = graph.run(device, "spmm", &[("values", &values), ("x", &x)], &[])?;
        expect_close(&got[0], &weighted(&graph, dtype, &values, d, |[_, col, head, at]| x.at(&[col, head, at])))?;
        let dots =
            per_head(&graph, (heads, d), |[_, row, col, head, at]| a.at(&[row, head, at]) * x.at(&[col, head, at]));
        expect_close(&graph.run(device, "sddmm", &[("a", &a), ("b", &x)], &[])?[0], &Host { dtype, ..dots })?;
    }
    Ok(())
}

/// A head may fill a subgroup, fall short of one, or be too wide for it.
fn attention_layers_follow_their_formulas(device: &Device) -> Result<()> {
    check_attention(device, shapes(device))?;
    with_short_pieces(|| {
        with_knob("sparse_band", 8, || check_attention(device, vec![(F32, 3, 128), (F32, 4, 12), (F32, 1, 260)]))
    })
}

fn check_attention(device: &Device, shapes: Vec<(DType, usize, usize)>) -> Result<()> {
    let rng = &mut Rng::with_seed(2);
    let graph = Graph::skewed(rng, ROWS, COLS);
    let softmax =
        |scores: Host| Host { data: super::attention::softmax(&graph, scores.shape[1], &scores.data), ..scores };
    for (dtype, heads, d) in shapes {
        let [q, k, v, edge] =
            [ROWS, COLS, COLS, graph.entries()].map(|count| Host::random(rng, dtype, &[count, heads, d]));
        let a = Host::random(rng, dtype, &[heads, d]);
        let weights = softmax(per_head(&graph, (heads, d), |[_, row, col, head, at]| {
            let sum = k.at(&[col, head, at]) + q.at(&[row, head, at]);
            a.at(&[head, at]) * sum.max(sum * 0.25)
        }));
        let got = graph.run(device, "gatv2", &[("src", &k), ("dst", &q), ("a", &a)], &[("slope", &0.25)])?;
        expect_close(&got[0], &weighted(&graph, dtype, &weights, d, |[_, col, head, at]| k.at(&[col, head, at])))?;

        let inputs = [("q", &q), ("k", &k), ("v", &v), ("edge", &edge)];
        let plain = graph.run(device, "edge_attention", &inputs[..3], &[])?;
        let with_edges = graph.run(device, "edge_attention", &inputs, &[("scale", &0.125)])?;
        for (got, share, scale) in [(plain, 0.0, (d as f64).sqrt().recip()), (with_edges, 1.0, 0.125)] {
            let sent = |x: &Host, [entry, col, head, at]: [usize; 4]| {
                x.at(&[col, head, at]) + share * edge.at(&[entry, head, at])
            };
            let weights = softmax(per_head(&graph, (heads, d), |[entry, row, col, head, at]| {
                scale * q.at(&[row, head, at]) * sent(&k, [entry, col, head, at])
            }));
            expect_close(&got[0], &weighted(&graph, dtype, &weights, d, |place| sent(&v, place)))?;
        }
    }
    Ok(())
}
