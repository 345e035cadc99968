//! A queue that a library of collectives can add its own work to.

use std::ffi::c_void;

use crate::Result;
use crate::raw::RawTensor;
use crate::runtime::Runtime;

/// Tells, without waiting, whether the device has reached a point in its queue.
pub type Mark = Box<dyn Fn() -> Result<bool> + Send>;

/// What NCCL needs of a driver whose queue is a CUDA stream.
pub trait Streamed {
    /// Where the first element of one of this driver's tensors is, for work on the stream.
    fn address(&self, tensor: &RawTensor) -> *mut c_void;

    /// Calls `work` with the stream, which has all the work queued so far, and with its context current.
    fn with_stream(&self, work: &mut dyn FnMut(*mut c_void) -> Result<()>) -> Result<()>;

    /// Marks the end of all that is on the stream.
    fn mark(&self) -> Result<Mark>;

    /// Another device in the same context, whose stream does not wait for this one.
    fn second_queue(&self) -> Result<Runtime>;
}
