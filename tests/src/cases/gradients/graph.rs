//! What holds for differentiation, whatever the ops.

use gpu_ops::kernel::{Output, Workgroups, global_id, launch};
use gpu_ops::prelude::*;

use super::*;
use crate::support::{Device, Result, Tensor};

cases![
    derivatives_go_to_any_order,
    nested_tapes_keep_their_inputs_apart,
    nothing_is_a_silent_zero,
    a_saved_tensor_may_not_change,
    gradients_are_tensors_of_their_own,
    a_kernel_takes_the_rule_that_it_is_given,
    a_recomputed_part_draws_the_same_numbers,
    assignment_leaves_inputs_alone,
    a_matrix_counts_as_its_values;
    alone: saved_tensors_are_freed_on_the_way, what_leaves_a_closure_keeps_no_history
];

fn scalar(device: &Device, value: f32) -> Result<Tensor<f32>> {
    Ok(Tensor::full(device, &[], value)?)
}

fn derivatives_go_to_any_order(device: &Device) -> Result<()> {
    fn derivative(order: u32, x: &Tensor<f32>) -> gpu_ops::Result<Tensor<f32>> {
        if order == 0 { (x * x)?.square()? * x } else { grad(x, |x| derivative(order - 1, x)) }
    }
    let x = scalar(device, 2.0)?;
    let got: Vec<_> = (0..=6).map(|order| derivative(order, &x)?.item()).collect::<Result<_, _>>()?;
    ensure!(got == [32.0, 80.0, 160.0, 240.0, 240.0, 120.0, 0.0], "the derivatives of x⁵ at 2 are {got:?}");
    Ok(())
}

fn nested_tapes_keep_their_inputs_apart(device: &Device) -> Result<()> {
    // The inner gradient is by its own handle alone, so it is `x`, and the outer function is `x²`.
    let x = scalar(device, 3.0)?;
    ensure!(grad(&x, |x| grad(x, |y| x * y)? * x)?.item()? == 6.0);

    // A backward pass that is put off until after an outer one still finds what it saved.
    let mut later = None;
    let outer = grad(&x, |x| {
        let (y, pullback) = vjp(x, |x| x * x)?;
        later = Some(pullback);
        Ok(y)
    })?;
    ensure!((outer.item()?, later.context("the closure ran")?.apply(&x)?.item()?) == (6.0, 18.0));
    Ok(())
}

fn double(x: &Tensor<f32>) -> gpu_ops::Result<Tensor<f32>> {
    let y = x.zeros_like()?;
    launch(&x.device(), "double", Workgroups::covering(x.len(), 32), (x, Output(&y)), |(x, y)| {
        y.store(global_id(), x.load(global_id()) * 2.0);
    })?;
    Ok(y)
}

fn nothing_is_a_silent_zero(device: &Device) -> Result<()> {
    let (x, other) = (scalar(device, 3.0)?, scalar(device, 1.0)?);
    expect_refusal(grad(&x, double), &["double", "no gradient rule"])?;
    expect_refusal(grad(&x, |x| other.copy_from(x).and(other.copy())), &["copy_from", "no gradient rule"])?;
    expect_refusal(grad(&x, |x| x.fill(1.0).and(x.copy())), &["fill", "no gradient rule"])?;
    expect_refusal(grad(&x, |x| x.copy_from_slice(&[1.0]).and(x.copy())), &["copy_from_slice", "no gradient rule"])?;
    expect_refusal(grad(&x, |_| &x * &x), &["no float from its inputs"])?;
    expect_refusal(grad(&x, |x| x.expand(&[2])), &["[2]", "one number"])?;
    let captures = |x: &Tensor<f32>| {
        let captured = x.clone();
        recompute(&other, move |other| other * &captured)
    };
    expect_refusal(grad(&x, captures), &["recompute", "captures"])?;
    ensure!((x.item()?, other.item()?) == (3.0, 1.0), "a refusal changed a tensor");

    let mut kept = None;
    let (by_x, by_other) = grad((&x, &other), |(x, _)| kept.insert((x * x.detach())?).copy())?;
    ensure!((by_x.item()?, by_other.item()?) == (3.0, 0.0));
    ensure!(double(&kept.context("the closure ran")?)?.item()? == 18.0, "what leaves the closure is a plain tensor");
    Ok(())
}

fn a_saved_tensor_may_not_change(device: &Device) -> Result<()> {
    let (x, factor) = (scalar(device, 3.0)?, scalar(device, 2.0)?);
    let then_changed = |y: gpu_ops::Result<Tensor<f32>>| factor.fill(5.0).and(y);
    expect_refusal(grad(&x, |x| then_changed(x * &factor)), &["mul", "changed in place"])?;
    expect_refusal(
        grad(&x, |x| then_changed(recompute((x, &factor), |(x, f)| x + f))),
        &["recompute", "changed in place"],
    )?;
    ensure!(grad(&x, |x| then_changed(x + &factor))?.item()? == 1.0, "a sum saves nothing");

    let (y, pullback) = vjp(&x, |x| x.exp())?;
    y.copy_from_slice(&[0.0])?;
    expect_refusal(pullback.apply(&x), &["exp", "changed in place"])
}

fn gradients_are_tensors_of_their_own(device: &Device) -> Result<()> {
    let [a, b, seed] = [(); 3].map(|()| Tensor::<f32>::ones(device, &[2]));
    let seed = seed?;
    let (by_a, by_b) = vjp((a?, b?), |(a, b)| a + b)?.1.apply(&seed)?;
    by_a.fill(0.0)?;
    ensure!((by_b.to_vec()?, seed.to_vec()?) == (vec![1.0; 2], vec![1.0; 2]));
    Ok(())
}

fn a_kernel_takes_the_rule_that_it_is_given(device: &Device) -> Result<()> {
    fn doubled(x: &Tensor<f32>) -> gpu_ops::Result<Tensor<f32>> {
        with_rule("double", x, double, |_, _, grad| doubled(&grad.contiguous()?))
    }
    let x = scalar(device, 3.0)?;
    let (slope, curvature) = value_and_grad(&x, |x| grad(x, |x| doubled(x)?.square()))?;
    ensure!((slope.item()?, curvature.item()?) == (24.0, 8.0));
    let misshapen = |x: &Tensor<f32>| with_rule("double", x, double, |x, _, _| Tensor::zeros(&x.device(), &[3]));
    expect_refusal(
        vjp(Tensor::<f32>::ones(device, &[2])?, misshapen)?.1.apply(Tensor::<f32>::ones(device, &[2])?),
        &["double", "[3]"],
    )
}

fn a_recomputed_part_draws_the_same_numbers(device: &Device) -> Result<()> {
    let x = Tensor::<f32>::arange(device, 64)?;
    let run = |recomputes: bool| -> Result<_> {
        let generator = Generator::new(device, 7)?;
        let own = generator.clone();
        let part = move |x: &Tensor<f32>| x.dropout(0.5, &own)?.0.square()?.dropout(0.25, &own).map(|(y, _)| y);
        let nested = |x: &Tensor<f32>| {
            recompute(x, {
                let part = part.clone();
                move |x| part(&recompute(x, part.clone())?)
            })
        };
        let (y, pullback) = vjp(&x, |x| if recomputes { nested(x) } else { part(&part(x)?) })?;
        Ok((y.to_vec()?, pullback.apply(&x)?.to_vec()?, generator.state().to_vec()?))
    };
    let (plain, recomputed) = (run(false)?, run(true)?);
    ensure!(plain == recomputed && plain.1.iter().any(|&slope| slope != 0.0), "{plain:?} became {recomputed:?}");
    Ok(())
}

fn assignment_leaves_inputs_alone(device: &Device) -> Result<()> {
    let (x, w) = (scalar(device, 3.0)?, scalar(device, 2.0)?);
    let residual = |(x, w): &(Tensor<f32>, Tensor<f32>)| {
        let mut h = x.clone();
        h += x * w;
        h.square()
    };
    let (y, by_w) = value_and_grad(&w, |w| recompute((&x, w), residual))?;
    ensure!((x.item()?, y.item()?, by_w.item()?) == (3.0, 81.0, 54.0));
    let overwrites = |(x, w): &(Tensor<f32>, Tensor<f32>)| x.copy_from(w).and(x * w);
    expect_refusal(grad(&w, |w| recompute((&x, w), overwrites)), &["recompute", "changed in place"])?;

    // However many rows the tensor has, a row of it cannot take a gradient.
    for rows in [1, 2] {
        let out = Tensor::<f32>::zeros(device, &[rows, 2])?;
        let through_a_row = |w: &Tensor<f32>| {
            let mut row = out.select(0, 0)?;
            row += w;
            row.sum(..)
        };
        expect_refusal(grad(&w, through_a_row), &["through a view"])?;
        _ = device.wait();
    }
    Ok(())
}

fn a_matrix_counts_as_its_values(device: &Device) -> Result<()> {
    model! {
        struct Diffusion {
            graph: Csr<Chosen, f32>,
            x: Tensor<f32>,
        }
    }
    let plain = Csr::<_, f32>::from_edges(&Tensor::new(device, &[0, 1])?, &Tensor::new(device, &[1, 0])?, 2)?;
    let (graph, x) = (plain.with_values(&Tensor::new(device, &[2.0f32, 3.0])?)?, Tensor::new(device, &[5.0, 7.0])?);
    let by_graph = grad(&graph, |graph| recompute((graph, &x), |(graph, x)| graph.spmv(x)?.sum(..)))?;
    ensure!(by_graph.values().context("it has values")?.to_vec()? == [5.0, 7.0]);
    expect_refusal(grad(&plain, |graph| graph.spmv(&x)?.sum(..)), &["no float tensor"])?;
    ensure!(Diffusion { graph, x }.state_dict().len() == 1, "a model's graph is no part of its state");
    Ok(())
}

fn what_leaves_a_closure_keeps_no_history(device: &Device) -> Result<()> {
    let (w, mut state) = (scalar(device, 1.0)?, scalar(device, 1.0)?);
    let held = device.memory_usage().used;
    for _ in 0..5 {
        // The state is no part of the loss, so no backward pass goes through it.
        drop(grad(&w, |w| {
            state = (&state * w)?.sin()?;
            w.square()
        })?);
    }
    ensure!(device.memory_usage().used == held, "{held} bytes became {}", device.memory_usage().used);
    Ok(())
}

fn saved_tensors_are_freed_on_the_way(device: &Device) -> Result<()> {
    const BYTES: u64 = 4096;
    let x = Tensor::<f32>::ones(device, &[BYTES as usize / 4])?;
    let held = |device: &Device| device.memory_usage().used / BYTES;
    let chain = |x: &Tensor<f32>| (0..20).try_fold(x.clone(), |x, _| x.sin());
    let (seen, mut escaped) = (std::sync::Arc::new(std::sync::OnceLock::new()), None);
    let probe = seen.clone();
    let (y, pullback) = vjp(&x, |x| {
        let note = move |x: &Tensor<f32>, _: &Tensor<f32>, grad: &Tensor<f32>| {
            _ = probe.set(held(&x.device()));
            Ok(grad.clone())
        };
        Ok(escaped.insert(chain(&with_rule("probe", x, |x| Ok(x.clone()), note)?)?).clone())
    })?;
    ensure!(held(device) == 21, "the chain holds {} tensors", held(device));
    drop(pullback.apply(&y)?);
    ensure!(seen.get() == Some(&3) && held(device) == 2, "{:?} were left at its start", seen.get());

    drop((y, escaped));
    let _recomputed = vjp(&x, |x| recompute(x, chain))?;
    ensure!(held(device) == 2, "a recomputed chain holds {} tensors", held(device));
    Ok(())
}
