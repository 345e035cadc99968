use gpu_ops::prelude::Indexing;

use super::*;

cases![
    assigns_every_type,
    reduces_by_atomics,
    reduces_in_bands,
    reduces_in_workgroup_memory,
    reduces_by_sorting,
    adds_along_long_lines,
    segments_of_any_width,
    sorts_rows_that_are_not_the_last_dims,
    updates_views_in_place,
    reads_overlapping_operands_first,
];

/// Random operands of a scatter, with an index that may be smaller than the others.
struct Operands {
    x: Host,
    index: Host,
    src: Host,
    dim: usize,
}

impl Operands {
    fn random(rng: &mut Rng, dtype: DType, rank: usize, along_last: bool) -> Self {
        let (shape, dim) = (random_shape(rng, rank, 600), if along_last { rank - 1 } else { rng.usize(..rank) });
        let (picks, index_type) = (index_shape(rng, &shape, dim), INDICES[rng.usize(..3)]);
        let mut larger = picks.clone();
        larger[rng.usize(..rank)] += 1;
        let index = Host::random_indices(rng, index_type, &picks, shape[dim]);
        Self { x: Host::random(rng, dtype, &shape), index, src: Host::random(rng, dtype, &larger), dim }
    }

    /// `x`, `index` and `src`.
    fn upload(&self, device: &Device, rng: &mut Rng) -> Result<Vec<AnyTensor>> {
        [&self.x, &self.index, &self.src].into_iter().map(|host| host.upload_as_view(device, rng)).collect()
    }
}

fn named(tensors: &[AnyTensor]) -> Vec<(&str, &AnyTensor)> {
    ["x", "index", "src"].into_iter().zip(tensors).collect()
}

fn assigns_every_type(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for (turn, dtype) in supported(device, DType::ALL).into_iter().enumerate() {
        let (path, operands) = (PATHS[turn % 3], Operands::random(&mut rng, dtype, turn + 1, turn % 3 == 1));
        let (tensors, Operands { x, index, src, dim }) = (operands.upload(device, &mut rng)?, operands);
        let (mut last, mut ones) = (x.clone(), x.clone());
        addressed(&x, dim, &index).for_each(|(at, place)| (last.data[place], ones.data[place]) = (src.at(&at), 1.0));
        on_paths(&[path], || {
            let got = run_one(device, "scatter", &named(&tensors), &[("dim", &dim)])?;
            let mut want = last.clone();
            if path != SORTED {
                let winners = addressed(&x, dim, &index).filter(|(at, place)| src.at(at) == got.data[*place]);
                winners.for_each(|(at, place)| want.data[place] = src.at(&at));
            }
            expect_equal(&got, &want)?;
            let parameters: [(_, &dyn std::fmt::Display); 2] = [("dim", &dim), ("value", &1)];
            expect_equal(&run_one(device, "scatter_value", &named(&tensors[..2]), &parameters)?, &ones)
        })?;
    }
    Ok(())
}

/// Each reduction with and without the element, while the types take turns.
fn check_reductions(device: &Device, path: Path, seed: u64) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let dtypes = supported(device, DType::ALL).into_iter().cycle().skip(seed as usize);
    let updates = [true, false].into_iter().flat_map(|include_self| REDUCES.map(|reduce| (reduce, include_self)));
    for (dtype, (reduce, include_self)) in dtypes.zip(updates) {
        let (dtype, rank) = (if (dtype, reduce) == (Bool, Reduce::Mean) { I32 } else { dtype }, rng.usize(1..5));
        let mut operands = Operands::random(&mut rng, dtype, rank, path == STAGED);
        if reduce == Reduce::Prod && dtype.is_integer() {
            // Keeps the products from wrapping.
            operands.src.data.iter_mut().for_each(|value| *value %= 3.0);
        }
        let (tensors, Operands { x, index, src, dim }) = (operands.upload(device, &mut rng)?, operands);
        let (name, want) = (format!("{reduce:?}"), reduced(&x, dim, &index, &src, reduce, include_self));
        let parameters: [(_, &dyn std::fmt::Display); 3] =
            [("dim", &dim), ("reduce", &name), ("include_self", &include_self)];
        on_paths(&[path], || expect_close(&run_one(device, "scatter_reduce", &named(&tensors), &parameters)?, &want))
            .with_context(|| format!("{name} along {dim}, include_self: {include_self}"))?;
    }
    Ok(())
}

fn reduces_by_atomics(device: &Device) -> Result<()> {
    check_reductions(device, DIRECT, 0)
}

fn reduces_in_bands(device: &Device) -> Result<()> {
    check_reductions(device, BANDED, 3)
}

fn reduces_in_workgroup_memory(device: &Device) -> Result<()> {
    check_reductions(device, STAGED, 2)
}

fn reduces_by_sorting(device: &Device) -> Result<()> {
    check_reductions(device, SORTED, 3)
}

fn adds_along_long_lines(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(5);
    for (size, picks) in [(4096, 4100), (1023, 2501)] {
        let (x, src) = (Host::random(&mut rng, F32, &[2, size]), Host::random(&mut rng, F32, &[2, picks]));
        let index = Host::random_indices(&mut rng, I64, &[2, picks], size);
        let tensors = [x.upload(device)?, index.upload(device)?, src.upload(device)?];
        let want = reduced(&x, 1, &index, &src, Reduce::Sum, true);
        on_paths(&PATHS, || expect_close(&run_one(device, "scatter_add", &named(&tensors), &[("dim", &1)])?, &want))?;
    }
    Ok(())
}

/// The values are negative, which a maximum that starts from 0 would miss.
fn segments_of_any_width(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(6);
    let trials: [(_, &[usize], _); 5] = [
        (F32, &[500, 64], Reduce::Sum),
        (F32, &[900], Reduce::Max),
        (F16, &[300, 2, 8], Reduce::Mean),
        (I64, &[200, 6], Reduce::Mean),
        (I32, &[400, 7], Reduce::Min),
    ];
    for (dtype, shape, reduce) in trials {
        let src = Host::from_fn(dtype, shape, |_| rng.f64() * -9.0 - 1.0);
        let index = Host::from_fn(I64, &shape[..1], |_| rng.f64().powi(4) * 100.0);
        let zeros = Host::from_fn(dtype, &[&[103], &shape[1..]].concat(), |_| 0.0);
        let want = reduced(&zeros, 0, &spread(&index, shape, 0), &src, reduce, false);
        let (inputs, name) =
            ([("src", &src.upload(device)?), ("index", &index.upload(device)?)], format!("{reduce:?}"));
        on_paths(&[DIRECT, SORTED], || {
            expect_close(&run_one(device, "segment_reduce", &inputs, &[("segments", &103), ("reduce", &name)])?, &want)
        })?;
    }
    Ok(())
}

fn sorts_rows_that_are_not_the_last_dims(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(7);
    let (x, src) = (Host::random(&mut rng, F32, &[3, 5, 2, 4]), Host::random(&mut rng, F32, &[3, 40, 2, 4]));
    let distinct = Host::random_indices(&mut rng, I32, &[1, 40, 2, 1], 5);
    let index = AnyTensor::from_raw(distinct.upload(device)?.raw().expand(&src.shape)?);
    let want = reduced(&x, 1, &Host::read(index.raw())?, &src, Reduce::Sum, true);
    let tensors = [x.upload(device)?, index, src.upload(device)?];
    on_paths(&PATHS, || expect_close(&run_one(device, "scatter_add", &named(&tensors), &[("dim", &1)])?, &want))
}

fn updates_views_in_place(device: &Device) -> Result<()> {
    on_paths(&PATHS, || {
        let whole = list(device, &[1.0f32, -1.0, 2.0, -1.0, 3.0, -1.0])?;
        let view = whole.reshape(&[3, 2])?.select(1, 0)?;
        let (index, src) = (list(device, &[2i64, 0, 2])?, list(device, &[10.0, 20.0, 30.0])?);
        view.scatter_add_in_place(0, &index, &src)?;
        ensure!(whole.to_vec()? == [21.0, -1.0, 2.0, -1.0, 43.0, -1.0]);
        view.scatter_reduce_in_place(0, &index, &src, Reduce::Min, false)?;
        ensure!(whole.to_vec()? == [20.0, -1.0, 2.0, -1.0, 10.0, -1.0]);
        view.scatter_in_place(0, &list(device, &[1i64])?, &src)?;
        view.scatter_value_in_place(0, &index, 7.0)?;
        ensure!(whole.to_vec()? == [7.0, -1.0, 10.0, -1.0, 7.0, -1.0]);
        Ok(())
    })
}

fn reads_overlapping_operands_first(device: &Device) -> Result<()> {
    on_paths(&PATHS, || {
        let x = list(device, &Vec::from_iter((0..3000i32).rev()))?;
        x.scatter_add_in_place(0, &x, &x)?;
        ensure!(x.to_vec()? == [2999; 3000]);
        Ok(())
    })
}
