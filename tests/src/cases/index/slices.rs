//! The ops that move whole slices by a list.

use gpu_ops::prelude::Indexing;

use super::*;

cases![embeds_indices_of_any_shape, repeats_slices, adds_slices];

fn embeds_indices_of_any_shape(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let (weight, index) = (Host::random(&mut rng, F32, &[9, 8]), Host::random_indices(&mut rng, I64, &[3, 5], 9));
    let inputs = [("weight", &weight.upload(device)?), ("index", &index.upload_as_view(device, &mut rng)?)];
    let want = Host::from_fn(F32, &[3, 5, 8], |at| weight.at(&[index.at(&at[..2]) as usize, at[2]]));
    expect_equal(&run_one(device, "embedding", &inputs, &[])?, &want)?;
    let weight = inputs[0].1.typed::<f32>()?;
    ensure!(weight.embedding(&Tensor::<i64>::zeros(device, &[])?)?.shape() == [8]);
    expect_refusal(weight.flatten()?.embedding(&list(device, &[0i64])?), &["embedding", "[count, width]"])?;
    expect_refusal(weight.embedding(&list(device, &[9i64])?)?.to_vec(), &["embedding", "9"])
}

fn repeats_slices(device: &Device) -> Result<()> {
    let (x, repeats) = (Tensor::new(device, &[[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]])?, list(device, &[2, 0, 1])?);
    let inputs = [("x", &x.clone().into()), ("repeats", &repeats.clone().into())];
    let got = run_one(device, "repeat_interleave", &inputs, &[("dim", &-1)])?;
    expect_equal(&got, &Host::new(F32, &[2, 3], [1.0, 1.0, 3.0, 4.0, 4.0, 6.0]))?;
    let twice = [1.0, 2.0, 3.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 4.0, 5.0, 6.0];
    ensure!(x.repeat_interleave(2, 0)?.to_vec()? == twice);
    ensure!(x.repeat_interleave(&list(device, &[2])?, 0)?.to_vec()? == twice);
    ensure!(x.repeat_interleave(0, 1)?.shape() == [2, 0]);
    ensure!(x.repeat_interleave(&list(device, &[0, 0])?, 0)?.shape() == [0, 3]);
    expect_refusal(x.repeat_interleave(&repeats, 0), &["repeat_interleave", "one element or 2"])?;
    expect_refusal(x.repeat_interleave(usize::MAX, 0), &["repeat_interleave", "too many"])?;
    for bad in [[2, -1, 0], [i64::MAX, i64::MAX, 3]] {
        expect_refusal(x.repeat_interleave(&list(device, &bad)?, 1), &["repeat_interleave", "negative"])?;
    }
    Ok(())
}

fn adds_slices(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(2);
    let (x, src) = (Host::random(&mut rng, F32, &[3, 5, 4]), Host::random(&mut rng, F32, &[3, 40, 4]));
    let index = Host::random_indices(&mut rng, I64, &[40], 5);
    let inputs = [("x", &x.upload(device)?), ("index", &index.upload(device)?), ("src", &src.upload(device)?)];
    let want = reduced(&x, 1, &spread(&index, &x.shape, 1), &src, Reduce::Sum, true);
    expect_close(&run_one(device, "index_add", &inputs, &[("dim", &1)])?, &want)?;
    expect_refusal(run(device, "index_add", &inputs, &[("dim", &0)]), &["index_add", "[40, 5, 4]"])?;
    let one = list(device, &[1.0f32])?;
    expect_refusal(one.index_add(0, &list(device, &[3i64])?, &one)?.to_vec(), &["index_add", "3"])
}
