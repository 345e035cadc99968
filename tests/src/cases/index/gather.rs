use super::*;

cases![every_type_and_dim_of_views, long_lines, slices_of_every_type, rows_of_any_width];

fn gathered(x: &Host, dim: usize, index: &Host) -> Host {
    Host::reference(x.dtype, &index.shape, addressed(x, dim, index).map(|(_, place)| x.data[place]))
}

fn every_type_and_dim_of_views(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for (turn, dtype) in supported(device, DType::ALL).into_iter().enumerate() {
        let shape = random_shape(&mut rng, turn + 1, 1500);
        let dim = if turn % 2 == 0 { turn } else { rng.usize(..=turn) };
        let (x, picks) = (Host::random(&mut rng, dtype, &shape), index_shape(&mut rng, &shape, dim));
        let index = Host::random_indices(&mut rng, INDICES[turn % 3], &picks, shape[dim]);
        let inputs = [("x", &x.upload_as_view(device, &mut rng)?), ("index", &index.upload_as_view(device, &mut rng)?)];
        on_paths(&[DIRECT, STAGED, BANDED], || {
            expect_equal(&run_one(device, "gather", &inputs, &[("dim", &dim)])?, &gathered(&x, dim, &index))
        })?;
    }
    Ok(())
}

fn long_lines(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for (dtype, size, picks) in [(F32, 4096, 4100), (F32, 1023, 2501), (Bool, 40, 64), (F16, 5000, 600)] {
        let x = Host::random(&mut rng, dtype, &[3, size]);
        let index = Host::random_indices(&mut rng, I64, &[2, picks], size);
        let inputs = [("x", &x.upload(device)?), ("index", &index.upload(device)?)];
        on_paths(&[DIRECT, STAGED], || {
            expect_equal(&run_one(device, "gather", &inputs, &[("dim", &-1)])?, &gathered(&x, 1, &index))
        })?;
    }
    Ok(())
}

fn check_select(device: &Device, rng: &mut Rng, (x, tensor): (&Host, &AnyTensor), dim: usize) -> Result<()> {
    let (dtype, count) = (INDICES[rng.usize(..3)], rng.usize(1..90));
    let index = Host::random_indices(rng, dtype, &[count], x.shape[dim]);
    let inputs = [("x", tensor), ("index", &index.upload_as_view(device, rng)?)];
    let got = run_one(device, "index_select", &inputs, &[("dim", &dim)])?;
    expect_equal(&got, &gathered(x, dim, &spread(&index, &x.shape, dim)))
}

fn slices_of_every_type(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for (turn, dtype) in supported(device, DType::ALL).into_iter().enumerate() {
        let (shape, dim) = (random_shape(&mut rng, 8 - turn, 200), rng.usize(..8 - turn));
        let x = Host::random(&mut rng, dtype, &shape);
        let view = x.upload_as_view(device, &mut rng)?;
        check_select(device, &mut rng, (&x, &view), dim)?;
    }
    Ok(())
}

fn rows_of_any_width(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(4);
    for (dtype, width) in [(F32, 64), (F32, 6), (F32, 65), (Bf16, 24), (Bool, 48), (I64, 10)] {
        let x = Host::random(&mut rng, dtype, &[30, width]);
        check_select(device, &mut rng, (&x, &x.upload(device)?), 0)?;
    }
    // Rows that are whole vectors, but start between two.
    let wide = Host::random(&mut rng, F32, &[30, 10]);
    let view = AnyTensor::from_raw(wide.upload(device)?.raw().slice(1, 0, 8, 1)?);
    check_select(device, &mut rng, (&Host::from_fn(F32, &[30, 8], |at| wide.at(at)), &view), 0)
}
