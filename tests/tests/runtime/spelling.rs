//! The forms in which a program may write shapes, dims, ranges and operators. Half of each test is that it compiles.

use std::ops::{Bound, RangeBounds};

use anyhow::{Result, ensure};
use gpu_core::ErrorKind;
use gpu_ops::prelude::{
    Backend, Comparisons, DType, Float, Indexing, Logic, Reductions, Scans, Softmax, Sorting, grad, map,
};

use crate::{Device, Tensor};

fn counting(count: usize) -> gpu_core::Result<Tensor<f32>> {
    Tensor::arange(&Device::open(0)?, count)
}

fn is_refused<R>(result: gpu_core::Result<R>, words: &str) -> bool {
    result.is_err_and(|error| error.kind() == ErrorKind::InvalidInput && error.to_string().contains(words))
}

#[test]
fn shapes() -> Result<()> {
    let (x, rows, list) = (counting(6)?, 2usize, vec![2usize, 3]);
    let (slice, boxed): (&[usize], Box<[usize]>) = (&list, list.clone().into());
    let like = x.reshape(&[2, 3])?;
    let old = [x.reshape(&[rows, 3]), x.reshape(slice), x.reshape(&slice), x.reshape(&list), x.reshape(&boxed)];
    let new = [x.reshape(like.shape()), x.reshape(&[2, -1]), x.reshape(&[-1, 3]), x.reshape(&(rows, -1))];
    for reshaped in old.into_iter().chain(new) {
        ensure!(reshaped?.shape() == [2, 3]);
    }
    ensure!(x.slice(0, 1..2)?.reshape(&[])?.permute(&[])?.item()? == 1.0);
    ensure!(like.expand(&[4, 2, 3])?.permute(&[-1, 0, 1])?.permute(&[rows, 0, 1])?.shape() == [2, 3, 4]);
    ensure!(x.slice(0, ..0)?.reshape(&[3, -1])?.shape() == [3, 0]);
    for (shape, cause) in
        [([-1, -1], "several"), ([4, -1], "do not fill"), ([0, -1], "any size"), ([-2, 3], "negative")]
    {
        ensure!(is_refused(x.reshape(&shape), cause), "{shape:?}");
    }
    ensure!(is_refused(x.reshape(&(usize::MAX, usize::MAX, -1)), "do not fill"));
    Ok(())
}

#[test]
#[allow(clippy::reversed_empty_ranges)]
fn ranges() -> Result<()> {
    let (x, end) = (counting(5)?, 4usize);
    fn generic(x: &Tensor<f32>, range: impl RangeBounds<usize>) -> gpu_core::Result<Tensor<f32>> {
        x.slice(0, range)
    }
    let bounds = (Bound::Excluded(0), Bound::Included(3));
    let old = [x.slice(0, 1..4), x.slice(0, 1..end), x.slice(0, 1..=3), x.slice(0, bounds), generic(&x, 1..4)];
    let new = [x.slice(0, 1..-1), x.slice(-1, -4..=-2), x.slice(0, -4..)?.slice(0, ..-1), x.slice(0, 1..-1isize)];
    for part in old.into_iter().chain(new) {
        ensure!(part?.slice(0, ..)?.to_vec()? == [1.0, 2.0, 3.0]);
    }
    ensure!(x.slice(0, ..=-1)?.len() == 5 && x.slice_step(0, -3.., 2)?.to_vec()? == [2.0, 4.0]);
    ensure!(x.select(0, -1)?.item()? == 4.0 && x.select(0, end)?.item()? == 4.0);
    ensure!(
        is_refused(x.slice(0, -6..), "-6")
            && is_refused(x.select(0, -6), "-6")
            && is_refused(x.slice(0, -1..2), "4..2")
    );
    Ok(())
}

#[test]
fn an_untyped_position_that_may_have_wrapped_is_refused() -> Result<()> {
    let of_size = |size: usize| counting(1)?.expand(&[size]);
    let (huge, large) = (of_size(6 << 30)?, of_size(3 << 30)?);
    ensure!(is_refused(huge.slice(0, ..5 << 30), "i32") && is_refused(huge.select(0, 4 << 30), "i32"));
    ensure!(is_refused(large.slice(0, 2 << 30..), "i32"));
    let (start, end) = (10, -10);
    ensure!(huge.slice(0, ..5usize << 30)?.len() == 5 << 30 && large.slice(0, start..end)?.len() == (3 << 30) - 20);
    Ok(())
}

#[test]
fn dims() -> Result<()> {
    let x = counting(6)?.reshape(&[2, 3])?;
    let (last, signed) = (x.rank() - 1, -1isize);
    ensure!((x.size(-1)?, x.size(last)?, x.size(signed)?, x.size(0)?) == (3, 3, 3, 2) && x.dtype() == DType::F32);
    ensure!(is_refused(x.size(2), "dim 2") && is_refused(x.unsqueeze(usize::MAX), "out of range"));
    let (sorted, order) = x.transpose(last, -1)?.softmax(last)?.cumsum(last)?.sort(last)?;
    ensure!(Tensor::concat(&[x.gather(last, &order)?, sorted], last)?.shape() == [2, 6]);
    Ok(())
}

#[test]
fn parts() -> Result<()> {
    let x = counting(6)?;
    let lens = |parts: Vec<Tensor<f32>>| parts.iter().map(Tensor::len).collect::<Vec<_>>();
    ensure!(
        lens(x.chunk(4, 0)?) == [2, 2, 2] && lens(x.split(4, -1)?) == [4, 2] && lens(x.split(usize::MAX, 0)?) == [6]
    );
    ensure!(lens(x.split_with_sizes(&[1, 0, 5], 0)?) == [1, 0, 5] && x.split(4, 0)?[1].to_vec()? == [4.0, 5.0]);
    ensure!(is_refused(x.chunk(0, 0), "is 0") && is_refused(x.split_with_sizes(&[usize::MAX, 7], 0), "add up"));
    ensure!(is_refused(x.slice(0, ..1)?.expand(&[1 << 40])?.split(1, 0), "limit"));
    Ok(())
}

#[test]
fn numbers_in_generic_code() -> Result<()> {
    fn formulas<B: Backend, T: Float>(x: &gpu_core::Tensor<B, T>) -> gpu_core::Result<[gpu_core::Tensor<B, T>; 4]> {
        let fused = map(x, |x| (1 - x) * 2.0 + x.powi(2) + x.powi(0).ln())?;
        Ok([((x * 2.0)? + 1.0)?, (1 - x)?, ((x * 2)? + 1)?, fused])
    }
    let x = counting(2)?;
    for (got, want) in formulas(&x)?.iter().zip([[1.0, 3.0], [1.0, 0.0], [1.0, 3.0], [2.0, 1.0]]) {
        ensure!(got.to_vec()? == want);
    }
    ensure!((&x * 2.0 + Tensor::ones(&x.device(), &[2])?)?.to_vec()? == [1.0, 3.0], "the sum gives `ones` its type");
    let rate = 0.5f32;
    ensure!((1.0 - &x)?.to_vec()? == [1.0, 0.0] && (rate * &x + &x)?.to_vec()? == [0.0, 1.5]);
    Ok(())
}

#[test]
#[allow(clippy::needless_borrows_for_generic_args)]
fn truths() -> Result<()> {
    let x = &counting(3)?;
    let (low, high) = (x.le(1.0)?, x.ge(1.0)?);
    ensure!((&low & &high)?.to_vec()? == [false, true, false] && (!&low | &low)?.to_vec()? == [true; 3]);
    ensure!((x.le(1.0) ^ &high)?.to_vec()? == [true, false, true]);
    let mut mask = low.copy()?;
    mask &= !&high;
    mask |= x.gt(1.5);
    ensure!(mask.to_vec()? == [true, false, true]);
    ensure!(
        low.where_cond(9.0, x)?.to_vec()? == [9.0, 9.0, 2.0] && low.where_cond(&x, 9.0)?.to_vec()? == [0.0, 1.0, 9.0]
    );
    ensure!(low.where_cond::<i64>(1, 2)?.to_vec()? == [1, 1, 2]);
    Ok(())
}

#[test]
fn assignment_is_in_place() -> Result<()> {
    let (mut x, ones) = counting(4).and_then(|x| Ok((x.clone(), x.ones_like()?)))?;
    let (alias, mut tail) = (x.clone(), x.slice(0, 1..)?);
    x += &ones;
    x *= 2.0;
    x -= 0.5 * &ones + &ones;
    x /= 0.5;
    tail += x.slice(0, ..-1)?;
    ensure!(alias.to_vec()? == [1.0, 6.0, 14.0, 22.0]);
    let (recording, ()) = ones.device().record(|| {
        x += 1.0;
        Ok(())
    })?;
    recording.replay()?;
    ensure!(alias.to_vec()? == [3.0, 8.0, 16.0, 24.0]);
    Ok(())
}

#[test]
fn a_failed_assignment_follows_the_data() -> Result<()> {
    let mut x = counting(2)?;
    let (device, wide) = (x.device(), x.expand(&[2, 2])?.copy()?);
    x += &wide;
    ensure!(is_refused(device.wait(), "`+=` failed") && device.wait().is_ok());
    ensure!(is_refused(x.to_vec(), "does not broadcast") && is_refused(x.sum(..)?.item(), "`+=` failed"));
    x.fill(1.0)?;
    ensure!(x.to_vec()? == [1.0; 2]);
    let failed = device.record(|| {
        x -= wide.reshape(&[3]);
        Ok(())
    });
    ensure!(is_refused(failed, "`-=` failed: reshape"));
    Ok(())
}

#[test]
fn assignment_is_differentiated() -> Result<()> {
    let x = (counting(2)? + 1.0)?;
    let gradient = grad(&x, |x| {
        let (mut h, mut loss) = (x.clone(), Tensor::zeros(&x.device(), &[])?);
        h += (&h * &h)?;
        h *= x;
        loss += h.sum(..)?;
        loss -= x.sum(..);
        Ok(loss)
    })?;
    ensure!(gradient.to_vec()? == [4.0, 15.0] && x.to_vec()? == [1.0, 2.0]);

    let with = |update: fn(&mut Tensor<f32>, &Tensor<f32>)| {
        grad(&x, |x| {
            let mut h = x.clone();
            update(&mut h, x);
            (h + x)?.sum(..)
        })
    };
    ensure!(is_refused(with(|h, x| *h += x.expand(&[2, 2])), "does not broadcast"));
    let through_a_view = |h: &mut Tensor<f32>, x: &Tensor<f32>| {
        *h = x.slice(0, ..1).unwrap();
        *h += 1.0;
    };
    ensure!(is_refused(with(through_a_view), "through a view") && x.to_vec()? == [1.0, 2.0]);
    Ok(())
}

#[test]
fn errors_of_files_pass() {
    let read = || -> gpu_core::Result<Vec<u8>> { Ok(std::fs::read("")?) };
    assert_eq!(read().unwrap_err().kind(), ErrorKind::Io);
}
