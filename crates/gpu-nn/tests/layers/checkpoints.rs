use gpu_nn::*;
use gpu_ops::f16;

use super::*;

#[test]
fn a_saved_model_loads_into_another() -> Result<()> {
    let (random, folder) = (random(), tempfile::tempdir()?);
    let (path, x) = (folder.path().join("model.safetensors"), random.normal::<f64>(&[4, 3])?);
    let new = || Result::<_>::Ok((Linear::new(&random, 3, 2)?, BatchNorm::new(&x.device(), 2)?));
    let (trained, fresh) = (new()?, new()?);
    let forward = |(linear, norm): &(Linear<_, f64>, BatchNorm<_, f64>), mode| norm.forward(&linear.forward(&x)?, mode);
    drop(forward(&trained, Mode::Train)?);
    save(&trained, &path)?;
    load(&fresh, &path)?;
    assert_close(&forward(&fresh, Mode::Eval)?, &forward(&trained, Mode::Eval)?);
    assert_eq!(fresh.1.running.batches.item()?, 1);
    Ok(())
}

#[test]
fn a_file_that_does_not_fit_changes_nothing() -> Result<()> {
    let (random, folder) = (random(), tempfile::tempdir()?);
    let (path, layer) = (folder.path().join("model.safetensors"), Linear::<_, f16>::new(&random, 3, 2)?);
    let before = layer.weight.to_vec()?;
    let refused = |other: Linear<_>, words| save(&other, &path).map(|()| assert_refused(load(&layer, &path), words));
    refused(Linear::new(&random, 3, 2)?.without_bias(), &["the file lacks `bias`"])?;
    refused(Linear::new(&random, 2, 2)?, &["`weight`", "[2, 2]", "[2, 3]"])?;
    let huge = Some(Tensor::full(&layer.weight.device(), &[2], 1e6)?);
    refused(Linear { bias: huge, ..Linear::new(&random, 3, 2)? }, &["`bias`", "f16"])?;
    assert_refused(load(&layer.clone().without_bias(), &path), &["the model lacks `bias`"]);
    assert_eq!(layer.weight.to_vec()?, before);
    Ok(())
}

#[test]
fn a_tied_weight_needs_one_of_its_names() -> Result<()> {
    let (random, folder) = (random(), tempfile::tempdir()?);
    let (path, saved, tied) =
        (folder.path().join("a.safetensors"), random.normal::<f64>(&[2])?, random.normal::<f64>(&[2])?);
    save(&[&saved], &path)?;
    load(&[&tied, &tied], &path)?;
    assert_close(&tied, &saved);
    Ok(())
}
