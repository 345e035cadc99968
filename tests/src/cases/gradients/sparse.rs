use gpu_ops::{Csr, Float, Generator, Reduce, Reductions, grad, vjp};

use super::*;

cases![
    rules_match_finite_differences,
    values_pass_through_derived_graphs,
    a_step_with_learned_weights_can_be_replayed,
    a_product_saves_only_what_its_gradients_read,
];

const SRC: [i64; 9] = [2, 0, 3, 1, 1, 0, 2, 1, 3];
const DST: [i64; 9] = [1, 3, 0, 1, 0, 1, 1, 1, 3];

fn list(ids: &[i64]) -> Host {
    Host::new(I64, &[ids.len()], ids.iter().map(|&id| id as f64))
}

/// Four rows of seven entries, one of them empty.
fn rows(op: &'static str) -> Sample {
    sample(op).with("indptr", list(&[0, 3, 3, 4, 7]))
}

fn graph(op: &'static str) -> Sample {
    rows(op).with("indices", list(&[2, 0, 3, 1, 3, 0, 0]))
}

pub fn samples() -> Vec<Sample> {
    let spmm = |reduce| graph("spmm").floats("values", &[7]).floats("x", &[5, 4]).set("reduce", reduce);
    let (heads, vector) = (&[4, 2, 2], &[2, 2]);
    let gat = |op| graph(op).floats("h", heads).floats("a_src", vector).floats("a_dst", vector).set("slope", 0.2);
    let attention = || graph("edge_attention").floats("q", heads).floats("k", heads);
    let coo = sample("coo_to_csr").with("row", list(&DST)).with("col", list(&SRC)).floats("values", &[9]);
    vec![
        graph("spmv").floats("values", &[7]).floats("x", &[5]),
        spmm("sum"),
        spmm("mean"),
        spmm("min"),
        graph("spmm").floats("x", &[5, 4]).set("reduce", "max"),
        graph("spmm").floats("values", &[7, 2]).floats("x", heads),
        graph("sddmm").floats("a", &[4, 4]).floats("b", &[5, 4]),
        graph("sddmm").floats("a", heads).floats("b", heads),
        rows("edge_softmax").floats("scores", &[7, 2]),
        rows("edge_softmax_backward").floats("grad", &[7, 2]).fractions("y", &[7, 2]),
        gat("gat"),
        gat("gat_backward").floats("grad", heads),
        graph("gatv2").floats("src", heads).floats("dst", heads).floats("a", vector).set("slope", 0.2),
        attention().floats("v", heads).floats("edge", &[7, 2, 2]),
        sample("gat_score").floats("src", &[3, 2]).floats("dst", &[3, 2]).floats("a", &[4]).set("slope", 0.2),
        sample("gin_combine").floats("x", &[3, 2]).floats("aggregated", &[3, 2]).set("eps", 0.1),
        sample("topk_score").floats("x", &[3, 2]).floats("p", &[2]),
        coo.set("rows", 4).set("cols", 4),
        graph("csr_transpose").floats("values", &[7]).set("cols", 5),
    ]
}

fn rules_match_finite_differences(device: &Device) -> Result<()> {
    check_samples(device, samples())
}

/// Not sorted, with repeats and loops.
fn unsorted<T: Float>(device: &Device) -> gpu_ops::Result<Csr<Chosen, T>> {
    Csr::from_edges(&Tensor::new(device, &SRC)?, &Tensor::new(device, &DST)?, 4)
}

fn values_pass_through_derived_graphs(device: &Device) -> Result<()> {
    fn derived<T: Float>(inputs: &[AnyTensor]) -> gpu_ops::Result<Vec<AnyTensor>> {
        let (values, x) = (inputs[0].typed::<T>()?, inputs[1].typed::<T>()?);
        let (device, matrix) = (&x.device(), unsorted::<T>(&x.device())?.with_values(&values)?);
        let nodes = Tensor::new(device, &[3, 1, 0, 2])?;
        let matrices = [
            matrix.transpose()?,
            matrix.add_self_loops()?,
            matrix.gcn_normalize()?,
            matrix.subgraph(&nodes)?.0,
            matrix.select_rows(&nodes)?.0.compact_columns()?.0,
            matrix.sample_neighbors(&nodes, 2, &Generator::new(device, 1)?)?.0,
            Csr::from_coo(&matrix.row_indices()?, &matrix.col_indices()?, &values, 4, 4)?,
        ];
        let mut results: Vec<_> = matrices.iter().map(|matrix| matrix.spmm(&x)).collect::<Result<_, _>>()?;
        results
            .extend([matrix.diagonal()?, matrix.edge_softmax(&values)?].into_iter().chain(matrix.compressed()?.values));
        results
            .extend([matrix.spmm_backward(&x, &x, Reduce::Mean)?, matrix.spmm_backward_values(&x, &x, Reduce::Sum)?]);
        Ok(results.into_iter().map(AnyTensor::from).collect())
    }
    let rng = &mut Rng::with_seed(1);
    let inputs = [Host::from_fn(F64, &[9], |_| rng.f64() + 0.5), Host::random(rng, F64, &[4, 4])];
    check(device, &inputs, &|inputs| {
        if inputs[0].dtype() == F64 { derived::<f64>(inputs) } else { derived::<f32>(inputs) }
    })
}

fn a_step_with_learned_weights_can_be_replayed(device: &Device) -> Result<()> {
    let step = |graph: &Csr<Chosen, f32>, weights: &Tensor<f32>, x: &Tensor<f32>| {
        let (by_weights, by_x) = grad((weights, x), |(weights, x)| {
            let matrix = graph.with_values(weights)?;
            matrix.spmm_reduce(&matrix.gcn_normalize()?.spmm(x)?, Reduce::Mean)?.sum(..)
        })?;
        weights.copy_from(&(weights + (by_weights * 0.125)?)?)?;
        x.copy_from(&(x - by_x)?)
    };
    let start = || anyhow::Ok((unsorted(device)?, Tensor::full(device, &[9], 2.0)?, Tensor::eye(device, 4)?));
    let (eager, recorded) = (start()?, start()?);
    let (recording, ()) = device.record(|| step(&recorded.0, &recorded.1, &recorded.2))?;
    (0..2).try_for_each(|_| recording.replay())?;
    (0..3).try_for_each(|_| step(&eager.0, &eager.1, &eager.2))?;
    ensure!(eager.1.to_vec()? != [2.0; 9]);
    expect_close(&Host::read(recorded.1.raw())?, &Host::read(eager.1.raw())?)?;
    expect_close(&Host::read(recorded.2.raw())?, &Host::read(eager.2.raw())?)
}

fn a_product_saves_only_what_its_gradients_read(device: &Device) -> Result<()> {
    let (values, x) = (Tensor::<f32>::ones(device, &[9])?, Tensor::<f32>::ones(device, &[4, 4])?);
    let (matrix, ones) = (unsorted::<f32>(device)?.with_values(&values)?, x.copy()?);
    let (_, pullback) = vjp(&x, |x| matrix.spmm_reduce(x, Reduce::Mean))?;
    x.fill(f32::NAN)?;
    let want = Host::reference(F32, &[4, 4], [0.7, 0.9, 0.4, 1.0].map(|share| [share; 4]).concat());
    expect_close(&Host::read(pullback.apply(&ones)?.raw())?, &want)?;
    let (_, pullback) = vjp(&x, |x| matrix.spmm(x))?;
    values.fill(2.0)?;
    expect_refusal(pullback.apply(&ones), &["spmm", "changed in place"])
}
