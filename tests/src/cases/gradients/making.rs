use gpu_ops::{Csr, Float, Generator, GraphBatch};

use super::*;

cases![graphs_of_points_take_tracked_positions, values_pass_through_sums_and_batches];

pub fn samples() -> Vec<Sample> {
    let cell = Host::from_fn(F64, &[3, 3], |at| if at[0] == at[1] { 2.0 } else { 0.25 });
    vec![
        sample("radius_graph").floats("positions", &[4, 3]).with("cell", cell).set("radius", 1),
        sample("knn_graph").floats("positions", &[4, 3]).set("k", 2),
    ]
}

fn graphs_of_points_take_tracked_positions(device: &Device) -> Result<()> {
    check_samples(device, samples())
}

fn values_pass_through_sums_and_batches(device: &Device) -> Result<()> {
    fn derived<T: Float>(inputs: &[AnyTensor]) -> gpu_ops::Result<Vec<AnyTensor>> {
        let (values, x) = (inputs[0].typed::<T>()?, inputs[1].typed::<T>()?);
        let list = |ids: &[i64]| Tensor::new(&x.device(), ids);
        let a = Csr::<_, T>::from_edges_async(&list(&[2, 0, 1, 0, 1])?, &list(&[1, 2, 1, 2, 0])?, 3)?
            .with_values(&values)?;
        let diagonal = Csr::from_diagonal(&x)?;
        let matrices = [
            a.add(&diagonal)?.scale(1.5)?,
            a.scale_rows(&x)?.scale_columns(&x)?,
            a.add_reverse_edges()?.remove_self_loops()?.0.remove_repeats()?.0,
            GraphBatch::join(&[diagonal, a.clone()])?.select(&[1])?.batch.graph().clone(),
            a.sample_blocks(&list(&[2, 0, 1])?, &[1], &Generator::new(&x.device(), 1)?)?.blocks.remove(0),
        ];
        matrices.iter().map(|matrix| matrix.spmv(&x).map(AnyTensor::from)).collect()
    }
    let rng = &mut Rng::with_seed(1);
    check(device, &[Host::random(rng, F64, &[5]), Host::random(rng, F64, &[3])], &|inputs| {
        if inputs[0].dtype() == F64 { derived::<f64>(inputs) } else { derived::<f32>(inputs) }
    })
}
