//! A two-layer perceptron learns which of three rings a point lies in. One training step is recorded, and replayed.
//!
//! `cargo run --release --example mlp`

use gpu_auto::Auto;
use gpu_nn::{Activation, Mlp};
use gpu_ops::prelude::*;

const RINGS: usize = 3;
const HIDDEN: usize = 32;
const BATCH: usize = 128;

/// New points around the origin, and the ring of each.
fn sample<B: Backend>(generator: &Generator<B>, count: usize) -> Result<(Tensor<B, f32>, Tensor<B, i64>)> {
    let rings = generator.randint(&[count], 0..RINGS as i64)?;
    let (turn, noise) = (generator.uniform::<f32>(&[count])?, generator.normal::<f32>(&[count])?);
    let (x, y) = map((&rings, &turn, &noise), |ring, turn, noise| {
        let (radius, angle) = (ring.cast::<f32>() + noise * 0.1, turn * std::f32::consts::TAU);
        (radius * angle.cos(), radius * angle.sin())
    })?;
    Ok((Tensor::stack(&[x, y], 1)?, rings))
}

/// Trains for some rounds of 50 steps, and gives the accuracy on points that it has never seen.
fn train<B: Backend>(device: &Device<B>, rounds: usize) -> Result<f32> {
    let generator = Generator::new(device, 0)?;
    let model = Mlp::new(&generator, &[2, HIDDEN, RINGS], Activation::Relu)?;
    let adam = Optimizer::adam(&model, 0.03, Adam::default())?;

    // The generator's and Adam's state are on the device, so each replay draws a new batch and takes the next step.
    let (step, loss) = device.record(|| {
        let (x, labels) = sample(&generator, BATCH)?;
        let (loss, grads) = value_and_grad(&model, |model| model.forward(&x)?.cross_entropy(&labels))?;
        adam.step(&grads)?;
        Ok(loss)
    })?;
    for _ in 0..rounds {
        println!("loss {:.4}", loss.item()?);
        (0..50).try_for_each(|_| step.replay())?;
    }

    let (x, labels) = sample(&generator, 1000)?;
    model.forward(&x)?.argmax(1)?.eq(&labels)?.cast::<f32>()?.mean(..)?.item()
}

fn main() -> Result<()> {
    println!("test accuracy {:.3}", train(&Device::<Auto>::open(0)?, 10)?);
    Ok(())
}

#[test]
fn it_tells_the_rings_apart() -> Result<()> {
    let accuracy = train(&Auto::open_backend("cpu", 0)?, 2)?;
    assert!(accuracy > 0.97, "the accuracy is {accuracy}");
    Ok(())
}
