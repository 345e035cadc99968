use std::thread;

use gpu_core::{Backend, ErrorKind, Float, bf16, f16, map_into};
use gpu_ops::prelude::{Arithmetic, Csr, Generator, Matmul, Optimizer, Sgd};

use crate::support::*;

cases![
    a_replay_sees_new_inputs,
    replays_run_in_order_with_other_work,
    an_upload_is_repeated,
    random_state_and_step_counts_advance,
    products_are_recorded,
    a_product_takes_the_chain_after_it,
    a_matrix_fills_its_caches_outside_the_recording,
    only_its_own_thread_is_recorded,
    refuses_what_a_replay_cannot_repeat;
    alone: a_recording_owns_its_memory
];

fn a_replay_sees_new_inputs(device: &Device) -> Result<()> {
    let input = Tensor::from_slice(device, &[3], &[1, 2, 3])?;
    let (recording, output) = device.record(|| (0..700).try_fold(input.clone(), |x, _| &x + &input))?;
    ensure!(output.to_vec()? == [701, 1402, 2103]);
    input.copy_from_slice(&[0, -1, 10])?;
    recording.replay()?;
    ensure!(output.to_vec()? == [0, -701, 7010]);
    Ok(())
}

fn replays_run_in_order_with_other_work(device: &Device) -> Result<()> {
    let x = Tensor::full(device, &[1000], 1)?;
    let (doubling, ()) = device.record(|| x.copy_from(&(&x * 2)?))?;
    let mut expected = 2;
    for step in 0..12 {
        doubling.replay()?;
        doubling.replay()?;
        x.copy_from(&(&x + step)?)?;
        expected = expected * 4 + step;
    }
    drop(doubling);
    ensure!(x.to_vec()? == [expected; 1000]);
    Ok(())
}

fn an_upload_is_repeated(device: &Device) -> Result<()> {
    let outside = Tensor::<i32>::zeros(device, &[2])?;
    let (recording, inside) = device.record(|| {
        let inside = Tensor::from_slice(device, &[2], &[5, 6])?;
        outside.copy_from_slice(&[1, 2])?;
        map_into(&inside, (&inside, &outside), |a, b| a + b).map(|()| inside)
    })?;
    outside.fill(100)?;
    recording.replay()?;
    ensure!(inside.to_vec()? == [6, 8]);
    Ok(())
}

fn random_state_and_step_counts_advance(device: &Device) -> Result<()> {
    let train = |replayed: bool| {
        let (generator, x) = (Generator::new(device, 7)?, Tensor::<f32>::zeros(device, &[50])?);
        let optimizer = Optimizer::sgd(&[&x], 0.5, Sgd::default().momentum(0.9))?;
        let step = || optimizer.step(&[&generator.uniform(&[50])?]);
        let recording = if replayed { Some(device.record(step)?.0) } else { step().map(|()| None)? };
        for rate in [0.25, 0.125, 1.0] {
            optimizer.set_learning_rate(rate)?;
            recording.as_ref().map_or_else(step, |recording| recording.replay())?;
        }
        anyhow::Ok((x.to_vec()?, generator.state().to_vec()?))
    };
    ensure!(train(true)? == train(false)?);
    Ok(())
}

/// Backends take products of these sizes out of the portable kernels' hands.
fn products_are_recorded(device: &Device) -> Result<()> {
    let side = if is_fast(device) { 512 } else { 16 };
    let (a, b) = (Tensor::<f32>::zeros(device, &[side, side])?, Tensor::full(device, &[side, side], 0.5)?);
    let halves = || a.cast::<f16>()?.matmul(&b.cast()?)?.cast::<f32>();
    let (recording, products) = device.record(|| Ok([a.matmul(&b)?, halves()?]))?;
    a.fill(2.0)?;
    recording.replay()?;
    for product in products {
        ensure!(product.to_vec()?.iter().all(|&sum| sum == side as f32));
    }
    Ok(())
}

/// Two layers, so that the second product reads a temporary that the replay has moved.
fn layers_keep_their_bits<T: Float>(device: &Device, fuses: bool) -> Result<()> {
    let (rows, width) = if is_fast(device) { (4096, 256) } else { (36, 64) };
    let mut rng = Rng::with_seed(1);
    let mut random =
        |shape: &[usize]| anyhow::Ok(Host::random(&mut rng, T::DTYPE, shape).upload(device)?.typed::<T>()?);
    let (x, weight, bias) = (random(&[2, rows, width])?, random(&[width, width])?, random(&[width])?);
    let layers = || {
        let mut out = (x.linear(&weight, Some(&bias))?.relu()? * &bias)?.matmul(&weight)?;
        out += &x;
        Ok(out)
    };
    let bare = device.record(|| x.linear(&weight, Some(&bias))?.matmul(&weight)).map(|(bare, _)| bare.launches())?;
    let (recording, out) = device.record(layers)?;
    x.copy_from(&random(x.shape())?)?;
    let want = layers()?;
    recording.replay()?;
    ensure!(out.raw().to_bytes()? == want.raw().to_bytes()?, "the bits of {} differ", T::DTYPE);
    ensure!(!fuses || recording.launches() == bare, "{recording:?}, and the products alone take {bare}");
    Ok(())
}

fn a_product_takes_the_chain_after_it(device: &Device) -> Result<()> {
    with_knobs(&[("matmul_tile", 0)], &|| layers_keep_their_bits::<f32>(device, true))?;
    // The host's own product takes no epilogue.
    layers_keep_their_bits::<bf16>(device, device.info().backend != "cpu")
}

fn a_matrix_fills_its_caches_outside_the_recording(device: &Device) -> Result<()> {
    let list = |ids: &[i64]| Tensor::from_slice(device, &[ids.len()], ids);
    let graph = Csr::<_, f32>::from_edges(&list(&[0, 0, 2])?, &list(&[1, 2, 1])?, 3)?;
    let x = Tensor::from_slice(device, &[3], &[1.0, 10.0, 100.0])?;
    let (recording, sums) = device.record(|| graph.transpose()?.spmv(&x))?;
    x.copy_from_slice(&[2.0, 20.0, 200.0])?;
    recording.replay()?;
    ensure!(sums.to_vec()? == [220.0, 0.0, 20.0]);
    drop(recording);
    ensure!(graph.transpose()?.spmv(&x)?.to_vec()? == [220.0, 0.0, 20.0]);
    Ok(())
}

fn only_its_own_thread_is_recorded(device: &Device) -> Result<()> {
    let own = Tensor::<i32>::zeros(device, &[1])?;
    let count = |x: &Tensor<i32>| map_into(x, x, |x| x + 1);
    let beside = || Tensor::zeros(device, &[1]).and_then(|other| count(&other).and(device.wait()).map(|()| other));
    let (recording, other) = device.record(|| {
        let other = thread::scope(|scope| scope.spawn(beside).join().expect("no thread panics"))?;
        count(&own).map(|()| other)
    })?;
    recording.replay()?;
    ensure!((own.item()?, other.item()?) == (2, 1));
    Ok(())
}

fn refuses_what_a_replay_cannot_repeat(device: &Device) -> Result<()> {
    let x = Tensor::full(device, &[1], 1)?;
    let elsewhere = Tensor::full(&Device::from_runtime(gpu_cpu::Cpu::open_runtime(0)?), &[1], 1)?;
    let (earlier, _) = device.record(|| &x + 1)?;
    expect_refusal(device.record(|| x.item()), &["reading", "recording"])?;
    expect_refusal(device.record(|| device.wait()), &["waiting", "recording"])?;
    expect_refusal(device.record(|| device.timestamp()), &["timestamp", "recording"])?;
    let (start, end) = (device.timestamp()?, device.timestamp()?);
    expect_refusal(device.record(|| end.since(&start)), &["timestamp", "recording"])?;
    expect_refusal(device.record(|| earlier.replay()), &["replay", "recording"])?;
    expect_refusal(device.record(|| device.record(|| Ok(()))), &["another recording"])?;
    expect_refusal(device.record(|| elsewhere.fill(2)), &["another device"])?;
    ensure!((x.item()?, elsewhere.item()?) == (1, 1));
    Ok(())
}

fn a_recording_owns_its_memory(device: &Device) -> Result<()> {
    const LEN: usize = 1 << 10;
    device.record(|| Ok(()))?.0.replay()?;
    let input = Tensor::full(device, &[LEN], 3)?;
    let (recording, output) = device.record(|| (0..20).try_fold(input.clone(), |x, _| &x + &input))?;
    drop(input);
    let tensors = device.memory_usage().used / (4 * LEN as u64);
    ensure!(tensors == 2, "the input and the output would do, not {tensors} tensors");

    device.release_cached_memory()?;
    let bystanders: Vec<_> = (0..4).map(|_| Tensor::full(device, &[LEN], -1)).collect::<Result<_, _>>()?;
    output.fill(0)?;
    recording.replay()?;
    ensure!(output.to_vec()? == [63; LEN]);
    for bystander in bystanders {
        ensure!(bystander.to_vec()? == [-1; LEN]);
    }

    device.set_memory_limit(Some(0))?;
    ensure!(device.record(|| &output + 1).is_err_and(|error| error.kind() == ErrorKind::OutOfMemory));
    drop((recording, output));
    ensure!(device.memory_usage().used == 0);
    Ok(())
}
