//! The collectives once their sizes are known, with their gradients.
//!
//! All are made of one exchange of rows and of the device's own reductions. So every type and every library gives the
//! same results, and each gradient is such a collective again.

use std::ops::Range;
use std::sync::Arc;

use gpu_core::Result;
use gpu_core::internal::{RawTensor, map_one};
use gpu_ops::Reduce;

use crate::group::Group;
use crate::link::Transfers;

const BACKWARD: &str = "the gradient of a collective";

/// One collective on one group. Its text says all that the ranks must agree on.
#[derive(Clone)]
pub(crate) struct Call {
    pub group: Arc<Group>,
    pub text: String,
}

/// How many of some items each rank gets, the first ranks one more.
pub(crate) fn shares(items: usize, ranks: usize) -> Vec<usize> {
    (0..ranks).map(|rank| items / ranks + usize::from(rank < items % ranks)).collect()
}

/// Ranges of these lengths, one after the other.
pub(crate) fn in_a_row(lengths: &[usize]) -> Vec<Range<usize>> {
    lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length)..*end)).collect()
}

fn row_length(x: &RawTensor) -> usize {
    x.shape()[1..].iter().product()
}

/// Stands for a list that is too long for a call's text. It is the same in every build.
pub(crate) fn fingerprint(numbers: impl IntoIterator<Item = usize>) -> String {
    let mix = |hash: u64, number: usize| (hash.rotate_left(23) ^ number as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    format!("#{:08x}", numbers.into_iter().fold(1, mix) >> 32)
}

impl Call {
    /// The same call with the sizes that the ranks have told each other. They are not told again for a gradient or a
    /// replay, where ranks could otherwise mix up two calls.
    pub fn sized(self, sizes: &[usize]) -> Self {
        Self { text: format!("{} with the sizes {}", self.text, fingerprint(sizes.iter().copied())), ..self }
    }

    /// Sends each rank so many rows in turn, and gives those received. The ranks' counts must match.
    pub fn all_to_all(&self, x: &RawTensor, sends: &[usize], receives: &[usize]) -> Result<RawTensor> {
        let (out, counts) = (self.exchange(x, &in_a_row(sends), receives)?, [receives.to_vec(), sends.to_vec()]);
        Ok(self.linear(x, out, move |call, grad| call.all_to_all(grad, &counts[0], &counts[1])))
    }

    /// The rows of all ranks, which have so many each.
    pub fn all_gather(&self, x: &RawTensor, rows: &[usize]) -> Result<RawTensor> {
        let (out, rows) = (self.exchange(x, &vec![0..x.shape()[0]; rows.len()], rows)?, rows.to_vec());
        Ok(self.linear(x, out, move |call, grad| call.reduce_scatter(grad, &rows, Reduce::Sum)))
    }

    /// Each rank gets so many rows of the result.
    pub fn reduce_scatter(&self, x: &RawTensor, rows: &[usize], reduce: Reduce) -> Result<RawTensor> {
        let (own, ranks) = (rows[self.group.place.rank], rows.len());
        let parts = self.all_to_all(x, rows, &vec![own; ranks])?.reshape(&[ranks, own * row_length(x)])?;
        (self.group.fold)(&parts, reduce)?.reshape(&x.shape().with(0, own))
    }

    pub fn all_reduce(&self, x: &RawTensor, reduce: Reduce) -> Result<RawTensor> {
        let group = &self.group;
        // The library's own order of adding may change from run to run.
        if matches!(reduce, Reduce::Sum | Reduce::Mean) && group.sums(x.dtype()) && !group.runtime.is_deterministic() {
            let (sum, ranks) = (self.library_sum(x)?, group.place.ranks as f64);
            return if reduce == Reduce::Sum { Ok(sum) } else { map_one(&[&sum], x.dtype(), |v| v[0] / ranks) };
        }
        let shares = shares(x.len(), group.place.ranks);
        self.all_gather(&self.reduce_scatter(&x.flatten()?, &shares, reduce)?, &shares)?.reshape(x.shape())
    }

    /// The root deals its elements out, and all pass theirs on, so that no rank sends them more than twice.
    pub fn broadcast(&self, x: &RawTensor, root: usize) -> Result<RawTensor> {
        let (rank, ranks) = (self.group.place.rank, self.group.place.ranks);
        let (shares, given) = (shares(x.len(), ranks), if rank == root { x.len() } else { 0 });
        let receives: Vec<_> = (0..ranks).map(|from| if from == root { shares[rank] } else { 0 }).collect();
        let own = self.all_to_all(&x.flatten()?.slice(0, 0, given, 1)?, &self::shares(given, ranks), &receives)?;
        self.all_gather(&own, &shares)?.reshape(x.shape())
    }

    fn library_sum(&self, x: &RawTensor) -> Result<RawTensor> {
        let (from, to) = (self.detached(x)?, x.new_uninitialized(x.dtype(), x.shape())?);
        // What a ring sends.
        let (rank, ranks) = (self.group.place.rank, self.group.place.ranks);
        let bytes = 2 * (x.len() - shares(x.len(), ranks)[rank]) * x.dtype().size();
        let text = format!("{} in any order", self.text);
        self.group.transfer(&text, [&from, &to], bytes, |link, from, to, timeout| {
            // SAFETY: both are contiguous and on the device, and the text has the shape and the type.
            unsafe { link.sum(from, to, timeout) }
        })?;
        Ok(self.linear(x, to, Self::library_sum))
    }

    fn exchange(&self, x: &RawTensor, sends: &[Range<usize>], receives: &[usize]) -> Result<RawTensor> {
        let (from, rank) = (self.detached(x)?, self.group.place.rank);
        assert!(sends.iter().all(|rows| rows.end <= x.shape()[0]) && sends[rank].len() == receives[rank]);
        if self.group.place.ranks == 1 {
            return from.slice(0, sends[0].start, sends[0].end, 1)?.copy();
        }
        let to = x.new_uninitialized(x.dtype(), &x.shape().with(0, receives.iter().sum()))?;
        let row_bytes = row_length(x) * x.dtype().size();
        let bytes =
            |rows: &[Range<usize>]| rows.iter().map(|rows| rows.start * row_bytes..rows.end * row_bytes).collect();
        let transfers = Transfers { sends: bytes(sends), receives: bytes(&in_a_row(receives)) };
        let sent = transfers.sends.iter().map(Range::len).sum::<usize>() - transfers.sends[rank].len();
        self.group.transfer(&self.text, [&from, &to], sent, move |link, from, to, timeout| {
            // SAFETY: the ranges lie within the tensors, and ranks that agree on the call have matching counts.
            unsafe { link.exchange(from, to, &transfers, timeout) }
        })?;
        Ok(to)
    }

    fn detached(&self, x: &RawTensor) -> Result<RawTensor> {
        x.require_on(&self.group.runtime)?;
        // A recording keeps what it sends, and the halo's gradient is the small end of a large tensor.
        if x.offset() == 0 { x.detach().contiguous() } else { x.detach().copy() }
    }

    fn linear(
        &self,
        x: &RawTensor,
        result: RawTensor,
        transposed: impl Fn(&Self, &RawTensor) -> Result<RawTensor> + Send + Sync + 'static,
    ) -> RawTensor {
        if !x.is_tracked() {
            return result;
        }
        let call = Self { group: self.group.clone(), text: format!("the gradient of {}", self.text) };
        x.linear_op(BACKWARD, result, move |grad| call.group.run(BACKWARD, || transposed(&call, grad)))
    }
}
