//! A two-layer perceptron learns which of three rings a point lies in. One training step is recorded, and replayed.
//!
//! `cargo run --release --example mlp`

use gpu_auto::Auto;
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
    let weights = |rows: usize, cols: usize| generator.normal::<f32>(&[rows, cols])? / (rows as f32).sqrt();
    let (w1, b1) = (weights(2, HIDDEN)?, Tensor::<_, f32>::zeros(device, &[HIDDEN])?);
    let (w2, b2) = (weights(HIDDEN, RINGS)?, Tensor::<_, f32>::zeros(device, &[RINGS])?);
    let adam = Optimizer::adam(&[&w1, &b1, &w2, &b2], 0.03, Adam::default())?;
    let forward = |x: &Tensor<B, f32>| -> Result<_> {
        let hidden = x.matmul_map(&w1, &b1, |sum, bias| (sum + bias).relu())?;
        Ok(((hidden.matmul(&w2) + &b2)?, hidden))
    };

    // The generator's and Adam's state are on the device, so each replay draws a new batch and takes the next step.
    let (step, loss) = device.record(|| {
        let (x, labels) = sample(&generator, BATCH)?;
        let (logits, hidden) = forward(&x)?;
        let (loss, by_logits) = value_and_grad(&logits, |logits| logits.cross_entropy(&labels))?;
        let by_sums = by_logits.matmul(&w2.t()?)?.relu_backward(&hidden)?;
        adam.step(&[x.t()?.matmul(&by_sums)?, by_sums.sum(0)?, hidden.t()?.matmul(&by_logits)?, by_logits.sum(0)?])?;
        Ok(loss)
    })?;
    for _ in 0..rounds {
        println!("loss {:.4}", loss.item()?);
        (0..50).try_for_each(|_| step.replay())?;
    }

    let (x, labels) = sample(&generator, 1000)?;
    let (logits, _) = forward(&x)?;
    logits.argmax(1)?.eq(&labels)?.cast::<f32>()?.mean(..)?.item()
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
