use gpu_nn::*;

use super::*;

#[test]
fn names_and_layouts_are_pytorchs() -> Result<()> {
    let (random, device) = (random(), Device::open(0)?);
    assert_eq!(described(&Linear::<_>::new(&random, 3, 2)?), "bias[2] weight[2, 3]");
    assert_eq!(described(&Embedding::<_>::new(&random, 5, 2)?), "weight[5, 2]");
    assert_eq!(
        described(&(LayerNorm::<_>::new(&device, 2)?, RmsNorm::<_>::new(&device, 3)?)),
        "0.bias[2] 0.weight[2] 1.weight[3]"
    );
    let (batch_norm, mlp) = (BatchNorm::<_>::new(&device, 2)?, Mlp::<_>::new(&random, &[3, 4, 2], Activation::Relu)?);
    assert_eq!(described(&batch_norm), "bias[2] num_batches_tracked[] running_mean[2] running_var[2] weight[2]");
    assert_eq!(batch_norm.named_parameters().len(), 2);
    assert_eq!(described(&mlp), "0.bias[4] 0.weight[4, 3] 2.bias[2] 2.weight[2, 4]");
    assert_refused(Mlp::<_>::new(&random, &[3], Activation::Relu), &["[3]"]);
    Ok(())
}

#[test]
fn first_weights_fill_their_range() -> Result<()> {
    let (plain, glorot) = (Linear::<_, f64>::new(&random(), 100, 50)?, Linear::<_, f64>::glorot(&random(), 100, 50)?);
    for (weight, bound) in [(plain.weight, 0.1), (glorot.weight, 0.2)] {
        let (least, most) = (weight.min(..)?.item()? / bound, weight.max(..)?.item()? / bound);
        assert!((-1.0001..-0.99).contains(&least) && (0.99..1.0001).contains(&most), "from {least} to {most}");
    }
    Ok(())
}

#[test]
fn an_mlp_activates_all_but_its_last_layer() -> Result<()> {
    let random = random();
    let (mlp, x) = (Mlp::new(&random, &[3, 4, 2], Activation::Silu)?, random.normal::<f64>(&[2, 5, 3])?);
    let dense = |x: &Floats, layer: &Linear<Cpu, f64>| x.matmul(layer.weight.t()?)? + layer.bias.as_ref().unwrap();
    assert_close(&mlp.forward(&x)?, &dense(&dense(&x, &mlp.layers[0])?.silu()?, &mlp.layers[1])?);
    Ok(())
}

#[test]
fn attention_is_each_head_by_itself() -> Result<()> {
    let random = random();
    let layer =
        MultiheadAttention { in_proj_bias: Some(random.normal(&[18])?), ..MultiheadAttention::new(&random, 6, 2)? };
    assert_eq!(described(&layer), "in_proj_bias[18] in_proj_weight[18, 6] out_proj.bias[6] out_proj.weight[6, 6]");
    let by_hand = |inputs: [&Floats; 3]| {
        let project = |part: usize, head: usize| {
            inputs[part]
                .linear(&layer.in_proj_weight, layer.in_proj_bias.as_ref())?
                .chunk(6, -1)
                .map(|mut all| all.remove(2 * part + head))
        };
        let head = |head| {
            (project(0, head)?.matmul(project(1, head)?.transpose(-1, -2)?)? / 3f64.sqrt())?
                .softmax(-1)?
                .matmul(project(2, head)?)
        };
        layer.out_proj.forward(&Tensor::concat(&[head(0)?, head(1)?], -1)?)
    };
    let (x, keys, values) = (random.normal(&[2, 5, 6])?, random.normal(&[2, 3, 6])?, random.normal(&[2, 3, 6])?);
    assert_close(&layer.forward(&x, Attend::all())?, &by_hand([&x; 3])?);
    assert_close(&layer.forward_add(&x, Attend::all(), &x)?, &(by_hand([&x; 3])? + &x)?);
    assert_close(&layer.forward_cross(&x, &keys, &values, Attend::all())?, &by_hand([&x, &keys, &values])?);
    let fused = grad(&x, |x| layer.forward(x, Attend::all())?.square()?.sum(..))?;
    assert_close(&fused, &grad(&x, |x| by_hand([x; 3])?.square()?.sum(..))?);
    assert_refused(MultiheadAttention::<_>::new(&random, 6, 4), &["4 heads", "6"]);
    assert_refused(layer.forward(&random.normal(&[6])?, Attend::all()), &["[.., length, width]"]);
    Ok(())
}

#[test]
fn only_training_drops_and_remembers() -> Result<()> {
    let random = random();
    let (x, device) = (random.normal::<f64>(&[64, 2])?, random.state().device());
    let (dropout, norm) = (gpu_nn::Dropout::new(&random, 0.5), BatchNorm::new(&device, 2)?);
    assert_close(&dropout.forward(&x, Mode::Eval)?, &x);
    assert!((32..96).contains(&dropout.forward(&x, Mode::Train)?.eq(0.0)?.sum(..)?.item()?));
    assert_close(&norm.forward(&x, Mode::Eval)?, &(&x / (1.0 + norm.eps).sqrt())?);

    // Though the part runs twice, the batch counts once.
    grad(&norm, |norm| recompute((norm, &x), |(norm, x)| norm.forward(x, Mode::Train))?.square()?.sum(..))?;
    assert_close(&norm.running.mean, &(x.mean(0)? * 0.1)?);
    assert_eq!(norm.running.batches.item()?, 1);
    Ok(())
}
