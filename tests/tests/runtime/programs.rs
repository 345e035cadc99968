//! The programs that [`fail_each_call`] runs: every family of ops, and all that keeps state between calls.

use gpu_core::ErrorKind;
use gpu_ops::prelude::*;

use crate::failures::{Run, fail_each_call};
use crate::flaky::Call;
use crate::{Csr, Tensor};

macro_rules! programs {
    ($($name:ident),* $(,)?) => {$(
        #[test]
        fn $name() {
            for calls in in_a_thread_and_as_it_ends(|| fail_each_call(super::$name)) {
                assert!(calls.is_superset(&[Call::Allocate, Call::Compile, Call::Launch].into()));
            }
        }
    )*};
}

mod survive_each_failure {
    use super::{Call, fail_each_call};
    use crate::threads::in_a_thread_and_as_it_ends;

    programs![
        elementwise,
        reductions_and_scans,
        products,
        scatters,
        sorted_scatters,
        bad_indices,
        sorting_and_selection,
        draws,
        optimizers,
        a_matrix_and_its_caches,
        attention,
        sampling,
    ];

    #[test]
    fn recordings() {
        let kinds = in_a_thread_and_as_it_ends(|| fail_each_call(super::recordings).len());
        assert_eq!(kinds, [9; 2], "it makes every kind of call");
    }
}

/// Small whole numbers, whose sums do not depend on their order.
fn floats(run: &Run<'_>, shape: &[usize]) -> Result<Tensor<f32>> {
    run.tensor(shape, |at| (at * 7 % 11) as f32 - 4.0)
}

fn indices(run: &Run<'_>, len: usize, end: usize) -> Result<Tensor<i64>> {
    run.tensor(&[len], |at| ((at * at + len) % end) as i64)
}

fn elementwise(run: &Run<'_>) -> Result<()> {
    let x = floats(run, &[12])?;
    let (head, tail, middle) = (x.slice(0, ..8)?, x.slice(0, 4..)?, x.slice(0, 2..10)?);
    run.call(|| head.copy_from(&tail))?;
    run.call(|| map_into((&head, &tail), &middle, |x| (x + 1.0, x * 2.0)))?;
    run.call(|| x.slice_step(0, .., 6)?.copy_from_slice(&[5.0, 6.0]))?;
    run.check(|| Tensor::concat(&[&x, &head], 0))?;
    let other = Device::open(0)?;
    run.check(|| x.to_device::<gpu_cpu::Cpu>(&other)?.to_device(run.device))
}

fn reductions_and_scans(run: &Run<'_>) -> Result<()> {
    let (x, labels) = (floats(run, &[3, 5])?, indices(run, 3, 5)?);
    run.check(|| x.select(0, 0)?.expand(&[1 << 14, 5])?.argmax(..))?;
    run.check(|| x.cumsum(1)?.softmax(0))?;
    let (loss, gradient) = run.call(|| gpu_ops::value_and_grad(&x, |x| x.cross_entropy(&labels)))?;
    run.read(&loss).and(run.read(&gradient))
}

fn products(run: &Run<'_>) -> Result<()> {
    let x = floats(run, &[8, 8])?;
    run.check(|| x.gemm(&x, &x, 2.0, 3.0))?;
    run.check(|| Ok(x.knn(&x, 2)?.1))
}

fn scatters(run: &Run<'_>) -> Result<()> {
    let (x, index, source) = (floats(run, &[5])?, indices(run, 9, 5)?, floats(run, &[9])?);
    run.call(|| x.scatter_add_in_place(0, &index, &source))?;
    run.call(|| x.scatter_reduce_in_place(0, &index.slice(0, ..2)?, &x, Reduce::Mean, false))?;
    run.check(|| x.gather(0, &index))
}

fn sorted_scatters(run: &Run<'_>) -> Result<()> {
    run.device.set_deterministic(true);
    let (x, index, source) = (floats(run, &[17])?, indices(run, 70, 17)?, floats(run, &[70])?);
    run.call(|| x.scatter_add_in_place(0, &index, &source))?;
    run.read(&x)
}

fn bad_indices(run: &Run<'_>) -> Result<()> {
    let (x, index) = (floats(run, &[3])?, indices(run, 4, 9)?);
    let picked = run.call(|| x.gather(0, &index))?;
    match run.call(|| picked.to_vec()) {
        Err(error) if error.kind() == ErrorKind::IndexOutOfRange => run.note(error.op()),
        other => panic!("the bad index is not reported, and the elements are {:?}", other?),
    }
    run.call(|| picked.fill(1.0))?;
    run.read(&picked)
}

fn sorting_and_selection(run: &Run<'_>) -> Result<()> {
    let x = indices(run, 20, 7)?;
    run.check(|| Ok(x.topk(3, 0)?.1))?;
    run.check(|| x.bincount(7))?;
    run.check(|| Ok(x.unique()?.counts))
}

fn draws(run: &Run<'_>) -> Result<()> {
    let generator = run.call(|| Generator::new(run.device, 5))?;
    let x = run.call(|| generator.uniform::<f32>(&[6]))?;
    run.check(|| Ok(x.dropout(0.5, &generator)?.0))?;
    run.read(generator.state())
}

fn optimizers(run: &Run<'_>) -> Result<()> {
    let (a, b) = (floats(run, &[4])?, floats(run, &[8])?);
    let adam = run.call(|| Optimizer::adam(&[&a, &b], 0.1, Adam::default()))?;
    let sgd = run.call(|| Optimizer::sgd(&[&a, &b], 0.1, Sgd::default().momentum(0.5)))?;
    // The second gradient overlaps its parameter, so the step copies it.
    let gradients = [&a, &b.slice(0, ..1)?.expand(&[8])?];
    run.call(|| adam.step(&gradients))?;
    run.call(|| sgd.step(&gradients))?;
    for optimizer in [adam, sgd] {
        optimizer.state().iter().try_for_each(|(_, tensor)| run.call(|| tensor.to_bytes()).map(|it| run.note(it)))?;
    }
    run.read(&a).and(run.read(&b))
}

fn graph(run: &Run<'_>) -> Result<Csr> {
    let (indptr, columns) = (run.tensor(&[5], |row| (row * row / 2) as i64)?, indices(run, 8, 4)?);
    run.call(|| Csr::new(&indptr, &columns, None, 4))
}

fn a_matrix_and_its_caches(run: &Run<'_>) -> Result<()> {
    let (graph, x) = (graph(run)?, floats(run, &[4, 2])?);
    let turned = run.call(|| graph.transpose())?;
    run.check(|| turned.spmm(&x))?;
    run.check(|| graph.row_indices())
}

fn attention(run: &Run<'_>) -> Result<()> {
    // Larger than the blocks that building the graph left in the pool.
    let (graph, h, a) = (run.prepared(graph)?, floats(run, &[4, 1, 36])?, floats(run, &[1, 36])?);
    run.check(|| graph.gat(&h, &a, &a, 0.2))
}

fn sampling(run: &Run<'_>) -> Result<()> {
    let (graph, rows) = (run.prepared(graph)?, indices(run, 3, 4)?);
    let generator = run.call(|| Generator::new(run.device, 5))?;
    run.check(|| Ok(graph.sample_neighbors(&rows, 2, &generator)?.1))?;
    run.read(generator.state())
}

fn recordings(run: &Run<'_>) -> Result<()> {
    let (x, index) = (floats(run, &[4])?, indices(run, 4, 4)?);
    let step = || x.copy_from(&(&x.gather(0, &index)? + &Tensor::from_slice(run.device, &[1], &[1.0])?)?);
    let (recording, ()) = run.call(|| run.device.record(step))?;
    // A recording that fails has still run its body.
    run.call(|| x.copy_from_slice(&[1.0, 2.0, 3.0, 4.0]))?;
    for _ in 0..2 {
        run.call(|| recording.replay())?;
        run.read(&x)?;
    }
    run.call(|| recording.replay())?;
    drop(recording);
    run.call(|| run.device.release_cached_memory())?;
    run.call(|| run.device.timestamp())?;
    run.read(&x)
}
