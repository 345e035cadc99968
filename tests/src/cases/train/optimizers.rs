use gpu_ops::bf16;
use gpu_ops::prelude::{Adam, Float, Sgd};

use crate::support::*;

cases![
    adam_follows_its_formula,
    sgd_follows_its_formula,
    a_restored_optimizer_goes_on_alike,
    inputs_are_read_before_anything_changes,
    refusals_change_nothing;
    alone: steps_and_rates_compile_nothing_new
];

type Optimizer<T> = gpu_ops::Optimizer<Chosen, T>;

const RATES: [f64; 5] = [0.1, 0.1, 0.1, 0.03, 0.5];

/// One element in a reference's step.
struct Element {
    value: f64,
    averages: [f64; 2],
}

/// `step` takes an element, its gradient, the learning rate and the number of the step, from 1.
fn check<T: Float>(
    device: &Device,
    new: impl Fn(&[&Tensor<T>]) -> gpu_ops::Result<Optimizer<T>>,
    step: impl Fn(&mut Element, f64, f64, i32),
) -> Result<()> {
    let mut rng = Rng::with_seed(5);
    let starts = [&[9, 13][..], &[], &[0]].map(|shape| Host::random(&mut rng, T::DTYPE, shape));
    let parameters: Vec<_> =
        starts.iter().map(|start| Ok(start.upload_as_view(device, &mut rng)?.typed()?)).collect::<Result<_>>()?;
    let optimizer = new(&parameters.iter().collect::<Vec<_>>())?;
    let mut elements: Vec<_> =
        starts.iter().flat_map(|start| &start.data).map(|&value| Element { value, averages: [0.0; 2] }).collect();
    for (number, rate) in (1..).zip(RATES) {
        let gradients = starts.each_ref().map(|start| Host::random(&mut rng, T::DTYPE, &start.shape));
        let uploaded: Vec<_> =
            gradients.iter().map(|gradient| Ok(gradient.upload(device)?.typed()?)).collect::<Result<_>>()?;
        optimizer.set_learning_rate(rate)?;
        optimizer.step(&uploaded.iter().collect::<Vec<_>>())?;
        for (element, &gradient) in elements.iter_mut().zip(gradients.iter().flat_map(|gradient| &gradient.data)) {
            step(element, gradient, rate, number);
            element.value = T::from_f64(element.value).to_f64();
        }
    }
    let got: Vec<_> =
        parameters.iter().map(|parameter| Ok(Host::read(parameter.raw())?.data)).collect::<Result<_>>()?;
    let all = |values: Vec<f64>| Host::reference(T::DTYPE, &[elements.len()], values);
    expect_close(&all(got.concat()), &all(elements.iter().map(|element| element.value).collect()))
}

fn adam_follows_its_formula(device: &Device) -> Result<()> {
    fn with<T: Float>(device: &Device, options: Adam, [beta1, beta2, eps, coupled, decoupled]: [f64; 5]) -> Result<()> {
        let step = |Element { value, averages: [mean, square] }: &mut Element, gradient: f64, rate: f64, number| {
            let gradient = gradient + coupled * *value;
            *mean = beta1 * *mean + (1.0 - beta1) * gradient;
            *square = beta2 * *square + (1.0 - beta2) * gradient * gradient;
            let (mean, square) = (*mean / (1.0 - beta1.powi(number)), *square / (1.0 - beta2.powi(number)));
            *value -= rate * (decoupled * *value + mean / (square.sqrt() + eps));
        };
        check::<T>(device, |parameters| Optimizer::adam(parameters, 1.0, options), step)
            .with_context(|| format!("{options:?}"))
    }
    let (adam, defaults) = (Adam::default(), [0.9, 0.999, 1e-8, 0.0, 0.0]);
    with::<f32>(device, adam, defaults)?;
    with::<f32>(device, adam.betas(0.0, 0.9).eps(0.1).weight_decay(0.3), [0.0, 0.9, 0.1, 0.3, 0.0])?;
    with::<f32>(device, adam.decoupled_weight_decay(0.3), [0.9, 0.999, 1e-8, 0.0, 0.3])?;
    with::<bf16>(device, adam, defaults)?;
    if device.info().target.f64 { with::<f64>(device, adam, defaults) } else { Ok(()) }
}

fn sgd_follows_its_formula(device: &Device) -> Result<()> {
    [(0.0, false, 0.0), (0.9, false, 0.2), (0.8, true, 0.2)].into_iter().try_for_each(|(momentum, nesterov, decay)| {
        let options = Sgd::default().momentum(momentum).nesterov(nesterov).weight_decay(decay);
        let step = |Element { value, averages: [velocity, _] }: &mut Element, gradient: f64, rate: f64, _| {
            let gradient = gradient + decay * *value;
            *velocity = momentum * *velocity + gradient;
            *value -= rate * if nesterov { gradient + momentum * *velocity } else { *velocity };
        };
        check::<f32>(device, |parameters| Optimizer::sgd(parameters, 1.0, options), step)
            .with_context(|| format!("{options:?}"))
    })
}

fn started(device: &Device) -> Result<(Tensor<f32>, Optimizer<f32>)> {
    let x = Tensor::from_slice(device, &[3], &[1.0, -2.0, 3.0])?;
    let adam = Optimizer::adam(&[&x], 0.1, Adam::default())?;
    adam.step(&[&x])?;
    Ok((x, adam))
}

fn a_restored_optimizer_goes_on_alike(device: &Device) -> Result<()> {
    let (x, adam) = started(device)?;
    let (y, mut state) = (x.copy()?, adam.state());
    let restored = Optimizer::adam(&[&y], 7.0, Adam::default())?;
    state.reverse();
    restored.load_state(&state)?;
    adam.step(&[&x])?;
    restored.step(&[&y])?;
    expect_equal(&Host::read(y.raw())?, &Host::read(x.raw())?)
}

fn inputs_are_read_before_anything_changes(device: &Device) -> Result<()> {
    // In the loss `a * b`, each is the other's gradient.
    let (a, b) = (Tensor::full(device, &[3], 2.0)?, Tensor::full(device, &[3], 3.0)?);
    let sgd = Optimizer::<f32>::sgd(&[&a, &b], 0.5, Sgd::default().momentum(0.9))?;
    sgd.step(&[&b, &a])?;
    ensure!((a.to_vec()?, b.to_vec()?) == (vec![0.5; 3], vec![2.0; 3]), "the parameters are {a} and {b}");

    let state = sgd.state();
    let [rate, step, (first, of_a), (second, of_b)] = &state[..] else { anyhow::bail!("the state is {state:?}") };
    sgd.load_state(&[rate.clone(), step.clone(), (first.clone(), of_b.clone()), (second.clone(), of_a.clone())])?;
    ensure!(of_a.typed::<f32>()?.to_vec()? == [2.0; 3] && of_b.typed::<f32>()?.to_vec()? == [3.0; 3]);
    Ok(())
}

fn refusals_change_nothing(device: &Device) -> Result<()> {
    let ((x, other), y) = (started(device)?, Tensor::<f32>::zeros(device, &[3])?);
    let (adam, short) = (Optimizer::adam(&[&y, &x], 0.5, Adam::default())?, x.slice(0, ..1)?);
    expect_refusal(adam.step(&[&x]), &["adam", "1 gradients for 2"])?;
    expect_refusal(adam.step(&[&x, &short]), &["gradient 1", "f32[1]", "f32[3]"])?;
    expect_refusal(adam.load_state(&other.state()), &["`exp_avg.1` is missing"])?;
    expect_refusal(other.load_state(&adam.state()), &["`exp_avg.1`", "not of this optimizer"])?;
    expect_refusal(adam.set_learning_rate(f64::NAN), &["learning_rate"])?;
    ensure!(y.to_vec()? == [0.0; 3] && adam.state()[1].1.typed::<i64>()?.item()? == 0, "a refused call left a trace");

    expect_refusal(Optimizer::sgd(&Vec::<Tensor<f32>>::new(), 0.1, Sgd::default()), &["sgd", "no parameters"])?;
    expect_refusal(Optimizer::sgd(&[&short.expand(&[3])?], 0.1, Sgd::default()), &["overlaps itself"])?;
    expect_refusal(Optimizer::sgd(&[&x], 0.1, Sgd::default().nesterov(true)), &["nesterov", "momentum"])?;
    expect_refusal(Optimizer::adam(&[&x], 0.1, Adam::default().betas(0.9, 1.0)), &["betas"])
}

fn steps_and_rates_compile_nothing_new(device: &Device) -> Result<()> {
    let (x, adam) = started(device)?;
    let before = device.compiled_kernels();
    for rate in RATES {
        adam.set_learning_rate(rate)?;
        adam.step(&[&x])?;
    }
    ensure!(device.compiled_kernels() == before, "{} more kernels", device.compiled_kernels() - before);
    Ok(())
}
