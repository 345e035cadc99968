//! Dropout, whose mask is never stored: the backward pass computes it again from the same draw.

use std::fmt;
use std::marker::PhantomData;

use gpu_core::internal::{Dims, RawTensor, op};
use gpu_core::{Backend, Float, Result, Tensor, require};

use super::{Draw, Generator};
use crate::sealed::Sealed;

/// Which elements a call of [`dropout`](Dropout::dropout) kept. It takes 16 bytes of the device, whatever the shape.
#[derive(Clone)]
pub struct DropoutMask<B> {
    raw: Mask,
    backend: PhantomData<B>,
}

#[derive(Clone)]
struct Mask {
    draw: Draw,
    p: f64,
    shape: Dims,
}

impl Mask {
    /// A new mask, and what it makes of `x`.
    fn draw(state: &RawTensor, p: f64, x: &RawTensor) -> Result<(Self, RawTensor)> {
        require!((0.0..=1.0).contains(&p), "`p` is {p}, and must be from 0 to 1");
        Draw::with_next(state, |draw| {
            let mask = Self { draw: draw.clone(), p, shape: *x.shape() };
            mask.apply(x).map(|kept| (mask, kept))
        })
    }

    fn apply(&self, x: &RawTensor) -> Result<RawTensor> {
        require!(*x.shape() == self.shape, "the tensor has shape {:?}, and the mask {:?}", x.shape(), self.shape);
        let threshold = (self.p * 2f64.powi(32)).round() as u32;
        let scale = if self.p == 1.0 { 0.0 } else { 1.0 / (1.0 - self.p) };
        // A dropped NaN or infinity gives NaN, as in PyTorch.
        let kept = self.draw.map(&x.detach(), |x, word| x * word.ge(threshold).select(x.like(scale), 0))?;
        let mask = self.clone();
        Ok(x.linear_op("dropout", kept, move |grad| mask.apply(grad)))
    }
}

/// Dropout and its gradient.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let generator = Generator::new(&device, 7)?;
/// let ones = Tensor::<_, f32>::ones(&device, &[100])?;
/// let (y, mask) = ones.dropout(0.5, &generator)?;
/// assert!(y.to_vec()?.iter().all(|&y| y == 0.0 || y == 2.0));
/// assert_eq!(ones.dropout_backward(&mask)?.to_vec()?, y.to_vec()?);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Dropout<B: Backend, T: Float>: Sealed + Sized {
    /// Multiplies each element by 0 with probability `p`, and otherwise by `1 / (1 - p)`. [Example](Self#example)
    fn dropout(&self, p: f64, generator: &Generator<B>) -> Result<(Self, DropoutMask<B>)>;

    /// The gradient by the input of the call that gave `mask`, from this gradient by its result.
    /// [Example](Self#example)
    fn dropout_backward(&self, mask: &DropoutMask<B>) -> Result<Self>;
}

impl<B: Backend, T: Float> Dropout<B, T> for Tensor<B, T> {
    fn dropout(&self, p: f64, generator: &Generator<B>) -> Result<(Self, DropoutMask<B>)> {
        let (raw, kept) = op("dropout", || Mask::draw(generator.state.raw(), p, self.raw()))?;
        Ok((Self::from_raw(kept), DropoutMask { raw, backend: PhantomData }))
    }

    fn dropout_backward(&self, mask: &DropoutMask<B>) -> Result<Self> {
        Self::from_op("dropout_backward", || mask.raw.apply(self.raw()))
    }
}

impl<B> fmt::Debug for DropoutMask<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DropoutMask").field("p", &self.raw.p).field("shape", &self.raw.shape).finish_non_exhaustive()
    }
}
