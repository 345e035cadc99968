//! Threads that come and go, and threads of the user's rayon pool.

use std::cell::Cell;
use std::sync::{Barrier, mpsc};
use std::time::Duration;
use std::{panic, thread};

use anyhow::{Result, ensure};
use gpu_ops::prelude::{Generator, Indexing, Matmul, Reductions};
use rayon::prelude::*;

use crate::{Device, Tensor};

/// Runs `work` twice: the second time in a thread-local's destructor, after those of the library's own.
pub fn in_a_thread_and_as_it_ends<R: Send + 'static>(work: fn() -> R) -> [R; 2] {
    struct OnDrop(Box<dyn Fn()>);
    impl Drop for OnDrop {
        fn drop(&mut self) {
            (self.0)();
        }
    }
    thread_local!(static AT_END: Cell<Option<OnDrop>> = const { Cell::new(None) });

    let (sender, results) = mpsc::channel();
    let run = move || _ = sender.send(panic::catch_unwind(work));
    thread::spawn(move || {
        // The first to be used is the last to be dropped.
        AT_END.set(Some(OnDrop(Box::new(run.clone()))));
        run();
    });
    [(); 2].map(|()| results.recv().unwrap().unwrap_or_else(|cause| panic::resume_unwind(cause)))
}

fn pick(x: &Tensor<i32>, index: i64) -> gpu_core::Result<Tensor<i32>> {
    x.gather(0, &Tensor::from_slice(&x.device(), &[1], &[index])?)
}

#[test]
fn each_thread_gets_its_own_bad_index() -> Result<()> {
    let (x, all_queued) = (Tensor::full(&Device::open(0)?, &[3], 7)?, Barrier::new(6));
    let read = |index: i64| {
        let picked = pick(&x, index).unwrap();
        all_queued.wait();
        let expected = if index < 3 { Ok(7) } else { Err(format!("gather: index {index} is out of range for size 3")) };
        assert_eq!(picked.item().map_err(|error| error.to_string()), expected);
        x.device().wait().unwrap();
    };
    thread::scope(|scope| (0..6).for_each(|index| _ = scope.spawn(move || read(index))));
    Ok(())
}

#[test]
fn a_thread_that_ends_without_reading_leaves_nothing() -> Result<()> {
    let x = Tensor::full(&Device::open(0)?, &[3], 7)?;
    for request in 0..100 {
        let x = x.clone();
        let serve = move || match request % 4 {
            3 => assert_eq!(pick(&x, 0).and_then(|picked| picked.item()).unwrap(), 7),
            _ => drop(pick(&x, 3).unwrap()),
        };
        thread::spawn(serve).join().unwrap();
    }
    let usage = x.device().memory_usage();
    ensure!(usage.peak <= 5 * 256, "{usage:?}");
    Ok(())
}

#[test]
fn threads_never_get_the_same_draw() -> Result<()> {
    let generator = Generator::new(&Device::open(0)?, 1)?;
    let draw = |number: usize| {
        // A refused draw goes back to the generator.
        assert!(generator.randint::<i64>(&[1], 0..0).is_err(), "draw {number}");
        generator.randint::<i64>(&[1], 0..i64::MAX)?.item()
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build()?;
    let draws: gpu_core::Result<std::collections::HashSet<_>> =
        pool.install(|| (0..200).into_par_iter().map(draw).collect());
    assert_eq!(draws?.len(), 200);
    Ok(())
}

#[test]
fn tasks_of_a_rayon_pool_share_the_device() -> Result<()> {
    // The product is cut into blocks, and the sum has enough workgroups to share.
    let task = |a: &Tensor<f32>, number: usize| {
        let work = || a.matmul(&a.transpose(0, 1)?)?.sum(..);
        let total = if number.is_multiple_of(2) { work()? } else { a.device().record(work)?.1 };
        total.item()
    };
    let a = Tensor::full(&Device::open(0)?, &[300, 4], 0.5)?;
    let (done, finished) = mpsc::channel();
    thread::spawn(move || {
        let all = || (0..24).into_par_iter().map(|number| task(&a, number)).collect::<gpu_core::Result<Vec<_>>>();
        let in_own_pool = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(all);
        done.send([in_own_pool(1), in_own_pool(5), all()]).is_ok()
    });
    for totals in finished.recv_timeout(Duration::from_secs(120))? {
        assert_eq!(totals?, [90_000.0; 24]);
    }
    Ok(())
}

const _: () = {
    const fn is_shareable<T: Send + Sync>() {}
    type Cpu = gpu_cpu::Cpu;
    is_shareable::<(Device, Tensor<f32>, crate::Csr, Generator<Cpu>, gpu_ops::Optimizer<Cpu, f32>, gpu_core::Recording)>(
    );
};
