//! What a library of collectives has to do. The rest is made of these, and of kernels.

use std::ops::Range;
use std::time::Duration;

use gpu_core::internal::RawTensor;
use gpu_core::{DType, Error, ErrorKind, Result};

/// For each rank, this one too: the bytes of a contiguous tensor that go to it, and those of another that come from it.
pub(crate) struct Transfers {
    pub sends: Vec<Range<usize>>,
    pub receives: Vec<Range<usize>>,
}

/// Every rank makes the same calls. After an error, a link is only dropped.
pub(crate) trait Link: Send {
    /// The library.
    fn name(&self) -> &'static str;

    /// The few bytes of each rank, all as many, one after the other. It waits for the ranks, and not for the device.
    fn gather(&mut self, own: &[u8], timeout: Duration) -> Result<Vec<u8>>;

    /// # Safety
    /// The ranges lie within the tensors, which are contiguous and on the link's device. Each rank receives as many
    /// bytes from another as that one sends it.
    unsafe fn exchange(
        &mut self,
        from: &RawTensor,
        to: &RawTensor,
        transfers: &Transfers,
        timeout: Duration,
    ) -> Result<()>;

    /// Whether it has a [`sum`](Self::sum) of this type.
    fn sums(&self, _dtype: DType) -> bool {
        false
    }

    /// # Safety
    /// The tensors are contiguous and on the link's device. Those of all ranks have one length and type.
    unsafe fn sum(&mut self, _from: &RawTensor, _to: &RawTensor, _timeout: Duration) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, format!("{} does not sum on the device", self.name())))
    }

    /// Ends it in good order, as the other ranks do meanwhile.
    fn close(self: Box<Self>, timeout: Duration);
}
