//! Downloading only the elements that are shown.

use crate::Result;
use crate::raw::{Dims, RawTensor};
use crate::runtime::forbid;

/// A tensor with more elements is summarised.
const MOST_IN_FULL: usize = 1000;
/// How many positions a summary shows at each end of a dim.
pub const EDGE: usize = 3;

/// A tensor without the middle of its long dims, in row-major order.
pub struct Edges {
    pub shape: Dims,
    pub bytes: Vec<u8>,
}

impl Edges {
    /// Waits for the device. The thread's next wait still reports a bad index that this does.
    pub fn read(tensor: &RawTensor) -> Result<Self> {
        forbid("printing a tensor")?;
        let shown = if tensor.len() > MOST_IN_FULL {
            let shape: Dims = tensor.shape().iter().map(|&size| size.min(2 * EDGE)).collect();
            let corners = tensor.new_uninitialized(tensor.dtype(), &shape)?;
            copy_corners(tensor, &corners)?;
            corners
        } else {
            tensor.contiguous()?
        };
        let size = tensor.dtype().size();
        let mut bytes = vec![0; shown.len() * size];
        shown.buffer().peek(shown.byte_offset(), &mut bytes)?;
        Ok(Self { shape: *shown.shape(), bytes })
    }
}

/// One view of all the corners would need two dims for each, which can pass the limit on the rank.
fn copy_corners(from: &RawTensor, to: &RawTensor) -> Result<()> {
    let Some(dim) = (0..from.rank()).find(|&dim| from.shape()[dim] > to.shape()[dim]) else {
        return to.copy_from(from);
    };
    let edge = |tensor: &RawTensor, start: usize| tensor.slice(dim as isize, start, start + EDGE, 1);
    copy_corners(&edge(from, 0)?, &edge(to, 0)?)?;
    copy_corners(&edge(from, from.shape()[dim] - EDGE)?, &edge(to, EDGE)?)
}
