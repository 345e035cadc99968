//! The last rank misbehaves, and the others must hear of it.

use std::time::{Duration, Instant};

use gpu_dist::{GraphPart, Partition};
use gpu_ops::ErrorKind;
use gpu_ops::prelude::*;

use crate::{Comm, Floats, assert_fails};

const TIMEOUT: Duration = Duration::from_millis(500);

unsafe extern "C" {
    /// Ends the process without a word to the other ranks. After a signal, the launcher would stop them too.
    safe fn _exit(status: std::ffi::c_int) -> !;
}

fn is_last(comm: &Comm) -> bool {
    comm.rank() == comm.ranks() - 1
}

fn sum(comm: &Comm, shape: &[usize]) -> Result<Floats> {
    comm.all_reduce(&Floats::ones(&comm.device(), shape)?, Reduce::Sum)
}

pub fn disagreements(comm: &Comm) -> Result<()> {
    let (device, ranks, is_last) = (comm.device(), comm.ranks(), is_last(comm));
    if ranks == 1 {
        return Ok(());
    }
    let (last, x, odd) = (&format!("rank {}", ranks - 1), Floats::ones(&device, &[2, 3])?, usize::from(is_last));
    assert_fails(sum(comm, if is_last { &[3, 2] } else { &[2, 3] }), &["disagree", "f32[2, 3]", last, "f32[3, 2]"]);
    assert_fails(comm.all_gather(&Floats::ones(&device, &[1, 1 + odd])?), &["f32[_, 1]", "f32[_, 2]"]);
    let other_type =
        if is_last { comm.broadcast(&x.cast::<i32>()?, 0).map(drop) } else { comm.broadcast(&x, 0).map(drop) };
    assert_fails(other_type, &["f32[2, 3]", "i32[2, 3]"]);
    assert_fails(comm.broadcast(&x, odd), &["disagree"]);
    assert_fails(if is_last { comm.barrier() } else { sum(comm, &[1]).map(drop) }, &["all_reduce", "barrier"]);
    assert_fails(comm.average_gradients(&[x.clone(), Floats::ones(&device, &[odd])?]), &["6 elements", "7 elements"]);
    let partition = Partition::new(&[0, odd as u32], ranks)?;
    assert_fails(GraphPart::<_, f32>::new(comm, &partition, &[0], &[1]), &["disagree", "partition"]);

    let own_or_told = |cause| if is_last { vec![cause] } else { vec![last.as_str(), "failed", cause] };
    assert_fails(comm.all_to_all(&x, &[vec![2 + odd], vec![0; ranks - 1]].concat()), &own_or_told("add up to 3"));
    let picked = x.index_select(0, &Tensor::new(&device, &[7 * odd as i64])?)?;
    assert_fails(comm.all_reduce(&picked, Reduce::Sum), &own_or_told("out of range"));

    assert_eq!(sum(comm, &[1])?.item()?, ranks as f32);
    Ok(())
}

/// It returns, and so drops its communicator.
pub fn leaves(comm: &Comm) -> Result<()> {
    if !is_last(comm) {
        assert_fails(sum(comm, &[1]), &[&format!("rank {} has left", comm.ranks() - 1)]);
        assert_fails(comm.barrier(), &["closed", "has left"]);
    }
    Ok(())
}

/// It ends without running any destructor.
pub fn exits(comm: &Comm) -> Result<()> {
    if is_last(comm) { std::process::exit(0) } else { leaves(comm) }
}

pub fn stalls(comm: &Comm) -> Result<()> {
    comm.barrier()?;
    comm.set_timeout(TIMEOUT);
    if is_last(comm) {
        std::thread::sleep(TIMEOUT * 4);
        _exit(1);
    }
    hears_nothing(comm)
}

pub fn dies(comm: &Comm) -> Result<()> {
    comm.barrier()?;
    comm.set_timeout(TIMEOUT);
    if is_last(comm) {
        // The others' barrier may still need this rank.
        std::thread::sleep(TIMEOUT / 5);
        _exit(1);
    }
    hears_nothing(comm)
}

fn hears_nothing(comm: &Comm) -> Result<()> {
    let (start, kept) = (Instant::now(), Floats::ones(&comm.device(), &[1])?);
    let error = sum(comm, &[1]).unwrap_err();
    println!("after {:.1?}: {error}", start.elapsed());
    assert!(error.kind() == ErrorKind::Collective && start.elapsed() < TIMEOUT * 16);
    assert_fails(comm.barrier(), &["closed"]);
    assert_eq!(kept.item()?, 1.0, "the device can still save a checkpoint");
    Ok(())
}

/// The mock of NCCL ends it after the ranks have agreed, so the others' kernels wait for it.
pub fn dies_in_sum(comm: &Comm) -> Result<()> {
    comm.barrier()?;
    comm.set_timeout(TIMEOUT * 4);
    let queued = sum(comm, &[4])?;
    let error = queued.to_vec().unwrap_err();
    assert!(error.kind() == ErrorKind::DeviceLost && error.to_string().contains("timeout"), "{error}");
    assert_fails(comm.all_reduce(&queued, Reduce::Sum), &["timeout"]);
    Ok(())
}
