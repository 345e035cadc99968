//! The collectives that users call: checking their inputs, and finding their sizes.

use std::ops::Range;

use gpu_core::internal::{Any, RawTensor, forbid, map_one};
use gpu_core::{Backend, Element, Float, Result, Tensor, require};
use gpu_ops::Reduce;

use crate::Communicator;
use crate::fold::require_foldable;
use crate::routes::{in_a_row, shares};

/// A tensor's type and shape, such as `f32[3, 4]`.
pub(crate) fn whole(x: &RawTensor) -> String {
    format!("{}{:?}", x.dtype(), x.shape())
}

/// The same without the number of rows: `f32[_, 4]`.
pub(crate) fn rows_of(x: &RawTensor) -> String {
    let sizes: String = x.shape().iter().skip(1).map(|size| format!(", {size}")).collect();
    format!("{}[_{sizes}]", x.dtype())
}

/// # Collectives
///
/// Every rank makes the same calls, in the same order. Each gives a new tensor, and has a gradient, to any order: that of
/// the sum of all ranks' losses. So every rank must also run the backward pass.
///
/// ```
/// # use gpu_ops::prelude::*;
/// let comm = gpu_dist::Communicator::<gpu_cpu::Cpu>::open()?;
/// let (ranks, ones) = (comm.ranks(), Tensor::<_, f32>::ones(&comm.device(), &[comm.ranks()])?);
///
/// assert_eq!(comm.all_reduce(&ones, Reduce::Sum)?.to_vec()?, vec![ranks as f32; ranks]);
/// assert_eq!(comm.reduce_scatter(&ones, Reduce::Sum)?.to_vec()?, [ranks as f32]);
/// assert_eq!(comm.all_gather(&ones)?.len(), ranks * ranks);
/// assert_eq!(comm.broadcast(&(&ones * comm.rank() as f32)?, 0)?.to_vec()?, vec![0.0; ranks]);
/// assert_eq!(comm.all_to_all(&ones, &vec![1; ranks])?.1, vec![1; ranks]);
/// assert_eq!(comm.mean(&ones.mean(..)?, comm.share(10).len())?.item()?.round(), 1.0);
/// comm.barrier()?;
/// # Ok::<(), gpu_ops::Error>(())
/// ```
impl<B: Backend> Communicator<B> {
    /// Combines the ranks' tensors, which have one shape, element by element. All get the same bits.
    /// [Example](Self#collectives)
    ///
    /// The result has the tensors' type. So sums of integers wrap, and a mean of them is refused. Of `bool`, a sum or max
    /// is *any*, and a product or min is *all*.
    pub fn all_reduce<T: Element>(&self, x: &Tensor<B, T>, reduce: Reduce) -> Result<Tensor<B, T>> {
        self.collective("all_reduce", || {
            require_foldable(T::DTYPE, reduce)?;
            self.call(format!("all_reduce({}, {reduce:?})", whole(x.raw()))).all_reduce(x.raw(), reduce)
        })
    }

    /// This rank's [`share`](Self::share) of the rows of what [`all_reduce`](Self::all_reduce) would give.
    /// [Example](Self#collectives)
    pub fn reduce_scatter<T: Element>(&self, x: &Tensor<B, T>, reduce: Reduce) -> Result<Tensor<B, T>> {
        self.collective("reduce_scatter", || {
            require_foldable(T::DTYPE, reduce)?;
            let call = self.call(format!("reduce_scatter({}, {reduce:?})", whole(x.raw())));
            call.reduce_scatter(x.raw(), &shares(rows(x.raw())?, self.ranks()), reduce)
        })
    }

    /// The rows of all ranks, in their order. Each may have any number, and a tensor without dims is one.
    /// [Example](Self#collectives)
    pub fn all_gather<T: Element>(&self, x: &Tensor<B, T>) -> Result<Tensor<B, T>> {
        self.collective("all_gather", || {
            let x = if x.raw().rank() == 0 { &x.raw().flatten()? } else { x.raw() };
            let call = self.call(format!("all_gather({})", rows_of(x)));
            let rows = self.group.agree(&call.text, x.shape()[0])?;
            call.sized(&rows).all_gather(x, &rows)
        })
    }

    /// The tensor of the rank `root`. The others pass one of its shape, whose elements play no part.
    /// [Example](Self#collectives)
    pub fn broadcast<T: Element>(&self, x: &Tensor<B, T>, root: usize) -> Result<Tensor<B, T>> {
        self.collective("broadcast", || {
            require!(root < self.ranks(), "`root` is {root}, and there are {} ranks", self.ranks());
            self.call(format!("broadcast({}, {root})", whole(x.raw()))).broadcast(x.raw(), root)
        })
    }

    /// Sends the first `counts[0]` rows to rank 0, the next `counts[1]` to rank 1, and so on. Gives the rows that were
    /// sent here, in the order of the ranks, and how many came from each. [Example](Self#collectives)
    pub fn all_to_all<T: Element>(&self, x: &Tensor<B, T>, counts: &[usize]) -> Result<(Tensor<B, T>, Vec<usize>)> {
        let (received, counts) = self.group.run("all_to_all", || self.all_to_all_raw(x.raw(), counts))?;
        Ok((Tensor::from_raw(received), counts))
    }

    /// The mean over all ranks' items, from each rank's mean `x` over its own `count` of them, such as a loss. The `x` of
    /// a rank without items plays no part, though it is NaN. [Example](Self#collectives)
    pub fn mean<T: Float>(&self, x: &Tensor<B, T>, count: usize) -> Result<Tensor<B, T>> {
        self.collective("mean", || {
            let (x, exact) = (x.raw(), T::DTYPE.accumulator());
            if self.ranks() == 1 && count > 0 {
                return x.copy();
            }
            let call = self.call(format!("mean({})", whole(x)));
            let total: f64 = self.group.agree(&call.text, count)?.iter().map(|&count| count as f64).sum();
            // As a tensor, so that a rank whose weight is 0 has the same backward pass as the others.
            let weight = RawTensor::full(x.runtime(), exact, &[], Any::number(exact.register(), count as f64 / total))?;
            let weighted = map_one(&[x, &weight], exact, |v| v[1].ne(0).select(v[0] * v[1], 0))?;
            call.all_reduce(&weighted, Reduce::Sum)?.to_dtype(T::DTYPE)
        })
    }

    /// Waits until every rank has called it, and their devices have finished all earlier work.
    /// [Example](Self#collectives)
    pub fn barrier(&self) -> Result<()> {
        self.group.run("barrier", || {
            forbid("a barrier")?;
            self.group.runtime.wait()?;
            self.group.agree("barrier", 0).map(drop)
        })
    }

    /// This rank's part of so many items, such as the rows of a batch. The first ranks get one more than the others,
    /// where they do not divide. [Example](Self#collectives)
    pub fn share(&self, items: usize) -> Range<usize> {
        in_a_row(&shares(items, self.ranks())).swap_remove(self.rank())
    }

    pub(crate) fn all_to_all_raw(&self, x: &RawTensor, counts: &[usize]) -> Result<(RawTensor, Vec<usize>)> {
        let (rows, ranks) = (rows(x)?, self.ranks());
        require!(counts.len() == ranks, "there are {} counts for {ranks} ranks", counts.len());
        let total = counts.iter().fold(0usize, |total, &count| total.saturating_add(count));
        require!(total == rows, "the counts add up to {total}, and the tensor has {rows} rows");

        let call = self.call(format!("all_to_all({})", rows_of(x)));
        let own: Vec<_> = counts.iter().flat_map(|&count| (count as u64).to_le_bytes()).collect();
        let all = self.group.gather(&call.text, &own)?;
        let all: Vec<_> = all.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes) as usize).collect();
        let receives: Vec<_> = all.iter().copied().skip(self.rank()).step_by(ranks).collect();
        Ok((call.sized(&all).all_to_all(x, counts, &receives)?, receives))
    }

    fn collective<T: Element>(
        &self,
        name: &'static str,
        body: impl FnOnce() -> Result<RawTensor>,
    ) -> Result<Tensor<B, T>> {
        Tensor::from_op(name, || self.group.run(name, body))
    }
}

fn rows(x: &RawTensor) -> Result<usize> {
    require!(x.rank() > 0, "the tensor has no dims, and must have rows to share out");
    Ok(x.shape()[0])
}
