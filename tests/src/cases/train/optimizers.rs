use gpu_ops::bf16;
use gpu_ops::prelude::{Adam, Float, Frozen, Indexing, Schedule, Sgd, model};

use crate::support::*;

cases![
    adam_follows_its_formula,
    sgd_follows_its_formula,
    a_restored_optimizer_goes_on_alike,
    inputs_are_read_before_anything_changes,
    a_model_with_tied_and_overlapping_weights,
    many_parameters_of_any_size,
    master_weights_gather_small_updates_and_give_way,
    a_state_without_master_weights_loads,
    gradients_are_clipped,
    schedules_advance_in_a_recording,
    a_loaded_state_ends_a_bad_index,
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

fn expect_values<T: Float>(tensor: &Tensor<T>, want: impl IntoIterator<Item = f64>) -> Result<()> {
    expect_close(&Host::read(tensor.raw())?, &Host::reference(T::DTYPE, tensor.shape(), want))
}

fn a_model_with_tied_and_overlapping_weights(device: &Device) -> Result<()> {
    model! {
        struct Tied {
            encoder: Tensor<f32>,
            fixed: Frozen<Tensor<f32>>,
            decoder: Tensor<f32>,
            windows: Vec<Tensor<f32>>,
        }
    }
    let (weight, line) = (Tensor::zeros(device, &[2, 3])?, Tensor::zeros(device, &[3])?);
    let (fixed, windows) = (Frozen(Tensor::zeros(device, &[1])?), vec![line.slice(0, ..2)?, line.slice(0, 1..)?]);
    let model = Tied { encoder: weight.clone(), fixed, decoder: weight.transpose(0, 1)?, windows };
    let mut grads = Tied {
        encoder: Tensor::new(device, &[[1.0, 1.0, 1.0], [-1.0, -1.0, -1.0]])?,
        fixed: Frozen(Tensor::ones(device, &[1])?),
        decoder: Tensor::new(device, &[[1.0, 0.5], [-3.0, 3.0], [-3.0, -1.0]])?,
        windows: vec![Tensor::ones(device, &[2])?; 2],
    };
    // Adam's first step is the learning rate against the gradient's sign.
    let adam = Optimizer::adam(&model, 0.5, Adam::default())?;
    adam.step(&grads)?;
    expect_values(&weight, [-0.5, 0.5, 0.5, 0.5, -0.5, 0.5])?;
    expect_values(&line, [-0.5, -1.0, -0.5])?;
    expect_values(&model.fixed, [0.0])?;
    grads.decoder = grads.encoder.clone();
    expect_refusal(adam.step(&grads), &["gradient decoder is f32[2, 3]"])
}

fn many_parameters_of_any_size(device: &Device) -> Result<()> {
    // They take several launches, each of several workgroups, and one is too large to share any.
    let lengths = (0..40).map(|number| number * 67).chain([(1 << 20) + 1]);
    let filled = |(number, length)| Tensor::<f32>::full(device, &[length], number as f32);
    let gradients: Vec<_> = lengths.enumerate().map(filled).collect::<Result<_, _>>()?;
    let parameters: Vec<_> = gradients.iter().map(Tensor::copy).collect::<Result<_, _>>()?;
    let sgd = Optimizer::sgd(&parameters, 0.25, Sgd::default())?.schedule(Schedule::exponential(0.5))?;
    (0..2).try_for_each(|_| sgd.step(&gradients))?;
    let is_stepped = |(number, x): (usize, &Tensor<f32>)| expect_values(x, vec![number as f64 * 0.625; x.len()]);
    parameters.iter().enumerate().try_for_each(is_stepped)
}

fn master_weights_gather_small_updates_and_give_way(device: &Device) -> Result<()> {
    let (x, gradient) = (Tensor::<bf16>::ones(device, &[2])?, Tensor::<bf16>::ones(device, &[2])?);
    let new = || Optimizer::sgd(&x, 1.0 / 1024.0, Sgd::default());
    let after_steps = |sgd: &Optimizer<bf16>, steps: usize, want: [f64; 2]| {
        (0..steps).try_for_each(|_| sgd.step(&gradient))?;
        expect_equal(&Host::read(x.raw())?, &Host::reference(Bf16, &[2], want))
    };
    after_steps(&new()?.without_master_weights(), 16, [1.0; 2])?;
    let sgd = new()?;
    after_steps(&sgd, 16, [1.0 - 1.0 / 64.0; 2])?;
    x.slice(0, 1..)?.fill(bf16::from_f32(-1.0))?;
    after_steps(&sgd, 16, [1.0 - 2.0 / 64.0, -1.0 - 1.0 / 64.0])?;
    // Three more steps move the second weight only together with the two that were saved.
    (0..2).try_for_each(|_| sgd.step(&gradient))?;
    let restored = new()?;
    restored.load_state(&sgd.state())?;
    after_steps(&restored, 3, [1.0 - 37.0 / 1024.0, -1.0 - 21.0 / 1024.0])
}

fn a_state_without_master_weights_loads(device: &Device) -> Result<()> {
    let stored = [
        ("learning_rate", Host::new(F32, &[], [0.25])),
        ("step", Host::new(I64, &[], [1e6])),
        ("exp_avg.0", Host::new(F32, &[2], [1.0, 1.0])),
        ("exp_avg_sq.0", Host::new(F32, &[2], [1.0, 1.0])),
    ];
    let state: Vec<_> =
        stored.iter().map(|(name, host)| Ok((name.to_string(), host.upload(device)?))).collect::<Result<_>>()?;
    let x = Tensor::<bf16>::ones(device, &[2])?;
    let adam = Optimizer::adam(&x, 7.0, Adam::default())?;
    let names: Vec<_> = adam.state().into_iter().map(|(name, _)| name).collect();
    ensure!(
        names == ["learning_rate", "step", "exp_avg.0", "exp_avg_sq.0", "master_weight.0"],
        "the names are {names:?}"
    );
    adam.load_state(&state)?;
    x.slice(0, 1..)?.fill(bf16::from_f32(3.0))?;
    adam.step(&Tensor::<bf16>::ones(device, &[2])?)?;
    expect_equal(&Host::read(x.raw())?, &Host::reference(Bf16, &[2], [0.75, 2.75]))
}

fn gradients_are_clipped(device: &Device) -> Result<()> {
    // The tied weight's gradient is 12, and the other's norm is 5.
    for (scale, max_norm, limit, want) in [
        (1.0, 6.5, f64::INFINITY, [6.0, -0.05]),
        (1e30, 6.5, f64::INFINITY, [6.0, -0.05]),
        (1.0, 20.0, f64::INFINITY, [12.0, -0.1]),
        (1.0, 6.5, 2.0, [2.0, -0.05]),
        (1.0, f64::INFINITY, 0.01, [0.01, -0.01]),
    ] {
        let (tied, long) = (Tensor::<f32>::zeros(device, &[1])?, Tensor::zeros(device, &[2500])?);
        let gradients =
            [(1, 15.0), (2500, -0.1), (1, -3.0)].map(|(length, value)| Tensor::full(device, &[length], value * scale));
        let sgd = Optimizer::sgd(&[&tied, &long, &tied], 1.0, Sgd::default())?;
        let sgd = sgd.clip_grad_norm(max_norm)?.clip_grad_value(limit)?;
        sgd.step(&gradients.into_iter().collect::<Result<Vec<_>, _>>()?)?;
        expect_values(&sgd.grad_norm()?, [13.0 * f64::from(scale)])?;
        expect_values(&tied, [-want[0]])?;
        expect_values(&long, [-want[1]; 2500])?;
    }
    Ok(())
}

fn schedules_advance_in_a_recording(device: &Device) -> Result<()> {
    for (schedule, factors) in [
        (Schedule::default().warm_up(4), [0.25, 0.5, 0.75, 1.0, 1.0, 1.0]),
        (Schedule::linear(4, 0.2), [1.0, 0.8, 0.6, 0.4, 0.2, 0.2]),
        (Schedule::cosine(3, 0.0).warm_up(2), [0.5, 1.0, 1.0, 0.75, 0.25, 0.0]),
        (Schedule::step(2, 0.5), [1.0, 1.0, 0.5, 0.5, 0.25, 0.25]),
        (Schedule::exponential(0.0), [1.0, 0.0, 0.0, 0.0, 0.0, 0.0]),
    ] {
        let (x, gradient) = (Tensor::<f32>::zeros(device, &[])?, Tensor::full(device, &[], -1.0)?);
        let sgd = Optimizer::sgd(&x, 2.0, Sgd::default())?.schedule(schedule)?;
        let (step, ()) = device.record(|| sgd.step(&gradient))?;
        for taken in 1..factors.len() {
            expect_values(&x, [2.0 * factors[..taken].iter().sum::<f64>()]).with_context(|| format!("{schedule:?}"))?;
            expect_values(&sgd.learning_rate()?, [2.0 * factors[taken]]).with_context(|| format!("{schedule:?}"))?;
            step.replay()?;
        }
    }
    Ok(())
}

fn a_loaded_state_ends_a_bad_index(device: &Device) -> Result<()> {
    let ((x, adam), (y, saved)) = (started(device)?, started(device)?);
    adam.step(&x.index_select(0, &Tensor::new(device, &[0i64, 1, 9])?)?)?;
    expect_refusal(x.to_vec(), &["index_select", "9"])?;
    x.copy_from(&y)?;
    adam.load_state(&saved.state())?;
    adam.step(&x)?;
    saved.step(&y)?;
    expect_equal(&Host::read(x.raw())?, &Host::read(y.raw())?)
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
    let sgd = || Optimizer::sgd(&x, 0.1, Sgd::default());
    expect_refusal(sgd()?.schedule(Schedule::cosine(0, 0.0)), &["0 `steps`"])?;
    expect_refusal(sgd()?.schedule(Schedule::exponential(-1.0)), &["`gamma` is -1"])?;
    expect_refusal(sgd()?.clip_grad_norm(f64::NAN), &["`max_norm` is NaN"])?;
    expect_refusal(sgd()?.clip_grad_value(-1.0), &["`limit` is -1"])?;
    expect_refusal(sgd()?.grad_norm(), &["clip_grad_norm"])?;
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
