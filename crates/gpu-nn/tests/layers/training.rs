//! What must hold over long runs.

use gpu_nn::*;

use super::*;

#[test]
fn a_chain_of_100_000_ops_is_differentiated_and_dropped() -> Result<()> {
    let x = Floats::full(&Device::open(0)?, &[], 1.0)?;
    let chain = |x: &Floats| (0..100_000).try_fold(x.clone(), |y, _| y * x);
    assert_eq!(grad(&x, chain)?.item()?, 100_001.0);
    drop(vjp(&x, chain)?);
    assert_eq!(x.device().memory_usage().used, 256);
    Ok(())
}

#[test]
fn a_thousand_steps_do_not_grow_memory() -> Result<()> {
    let random = random();
    let (x, device) = (random.normal::<f64>(&[8, 2])?, random.state().device());
    let (model, wanted) = (Mlp::new(&random, &[2, 8, 1], Activation::Tanh)?, x.sum(Keep(1))?);
    let adam = Optimizer::adam(&model, 0.01, Adam::default())?;
    // What a step leaves outside its closure must not keep its graph.
    let mut kept = Vec::new();
    let mut step = || {
        let (loss, grads) = value_and_grad(&model, |model| {
            kept = vec![model.forward(&x)?];
            kept[0].mse_loss(&wanted)
        })?;
        adam.step(&grads).and(loss.item())
    };
    let first = step().and(step())?;
    let held = device.memory_usage();
    let last = (0..1000).try_fold(first, |_, _| step())?;
    assert_eq!(device.memory_usage(), held);
    assert!(last < first / 100.0, "the loss went from {first} to {last}");
    Ok(())
}

#[test]
fn a_replayed_step_is_the_same_step() -> Result<()> {
    let train = |replays: bool| {
        let random = random();
        let (x, device) = (random.normal::<f64>(&[8, 2])?, random.state().device());
        let model = (Linear::new(&random, 2, 3)?, BatchNorm::new(&device, 3)?, gpu_nn::Dropout::new(&random, 0.5));
        let (adam, labels) = (Optimizer::adam(&model, 0.1, Adam::default())?, random.randint(&[8], 0..3i64)?);
        let step = || {
            adam.step(&grad(&model, |(linear, norm, dropout)| {
                dropout.forward(&norm.forward(&linear.forward(&x)?, Mode::Train)?, Mode::Train)?.cross_entropy(&labels)
            })?)
        };
        let (recording, ()) = device.record(step)?;
        (0..5).try_for_each(|_| if replays { recording.replay() } else { step() })?;
        model.state_dict().iter().map(|(_, tensor)| tensor.to_bytes()).collect::<Result<Vec<_>>>()
    };
    assert_eq!(train(true)?, train(false)?);
    Ok(())
}
