//! Data-parallel training: a copy of the model on each rank.

use gpu_core::internal::RawTensor;
use gpu_core::{AnyTensor, Backend, Result, require};
use gpu_ops::{Parameters, Reduce};

use crate::Communicator;
use crate::routes::{Call, fingerprint, in_a_row};

/// Small tensors are sent together, up to this size, since each collective takes some time whatever it holds.
const BUCKET_BYTES: usize = 25 << 20;

/// # Data-parallel training
///
/// Both change tensors in place, and do nothing on a rank that is alone. The [crate's example](crate) uses them.
impl<B: Backend> Communicator<B> {
    /// Overwrites a model's [`state_dict`](Parameters::state_dict) with rank 0's, so that all ranks start alike.
    pub fn replicate<T>(&self, model: &(impl Parameters<B, T> + ?Sized)) -> Result<()> {
        self.in_buckets("replicate", &model.state_dict(), |call, bucket| call.broadcast(bucket, 0))
    }

    /// Overwrites gradients with their mean over the ranks. They are then those of the mean of the ranks' losses, which
    /// for a loss from [`mean`](Self::mean) is that loss.
    pub fn average_gradients<T>(&self, gradients: &(impl Parameters<B, T> + ?Sized)) -> Result<()> {
        let average = |call: &Call, bucket: &RawTensor| call.all_reduce(bucket, Reduce::Mean);
        self.in_buckets("average_gradients", &gradients.named_parameters(), average)
    }

    fn in_buckets(
        &self,
        name: &'static str,
        named: &[(String, AnyTensor<B>)],
        collective: impl Fn(&Call, &RawTensor) -> Result<RawTensor>,
    ) -> Result<()> {
        self.group.run(name, || {
            let tensors: Vec<_> = named.iter().map(|(_, tensor)| tensor.raw()).collect();
            for (name, tensor) in named {
                require!(!tensor.raw().is_tracked(), "`{name}` is being differentiated; call this outside the closure");
                tensor.raw().require_on(&self.group.runtime)?;
                tensor.raw().require_writable()?;
            }
            if self.ranks() == 1 {
                return Ok(());
            }
            let kind = |x: &&RawTensor| [x.dtype() as usize, x.rank()].into_iter().chain(x.shape().to_vec());
            let (count, elements) = (tensors.len(), tensors.iter().map(|tensor| tensor.len()).sum::<usize>());
            let kinds = fingerprint(tensors.iter().flat_map(kind));
            let call =
                self.call(format!("{name}({count} tensors of {elements} elements, with the shapes and types {kinds})"));
            if tensors.is_empty() {
                self.group.agree(&call.text, 0)?;
            }
            for bucket in buckets(&tensors) {
                let flat: Vec<_> = bucket.iter().map(|tensor| tensor.flatten()).collect::<Result<_>>()?;
                let result = match &flat[..] {
                    [only] => collective(&call, only)?,
                    _ => collective(&call, &RawTensor::concat(&Vec::from_iter(&flat), 0)?)?,
                };
                let places = in_a_row(&Vec::from_iter(flat.iter().map(RawTensor::len)));
                for (tensor, place) in bucket.iter().zip(places) {
                    tensor.copy_from(&result.slice(0, place.start, place.end, 1)?.reshape(tensor.shape())?)?;
                }
            }
            Ok(())
        })
    }
}

/// Each bucket has one type, and is within [`BUCKET_BYTES`] unless it is one tensor.
fn buckets<'a>(tensors: &[&'a RawTensor]) -> Vec<Vec<&'a RawTensor>> {
    let mut buckets: Vec<(usize, Vec<&RawTensor>)> = Vec::new();
    for &tensor in tensors {
        let bytes = tensor.len() * tensor.dtype().size();
        let mut open = buckets.iter_mut();
        match open.find(|(used, bucket)| bucket[0].dtype() == tensor.dtype() && used + bytes <= BUCKET_BYTES) {
            Some((used, bucket)) => {
                *used += bytes;
                bucket.push(tensor);
            }
            None => buckets.push((bytes, vec![tensor])),
        }
    }
    buckets.into_iter().map(|(_, bucket)| bucket).collect()
}
