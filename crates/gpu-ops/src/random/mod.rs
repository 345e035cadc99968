//! Random numbers, each a function of a seed, a count of draws and its own position.

mod distributions;
mod draw;
mod dropout;
mod philox;

use std::fmt;
use std::ops::Range;

use gpu_core::internal::RawTensor;
use gpu_core::{Backend, Device, Element, Float, Index, Result, Tensor};

pub(crate) use self::draw::Draw;
pub use self::dropout::{Dropout, DropoutMask};

/// A source of random tensors, whose seed and counter live on the device.
///
/// One seed and one sequence of calls give the same uniform numbers, integers, permutations and dropout masks on every
/// backend. Each call that succeeds advances the counter by one, whatever its size, and clones share the counter. It
/// is not for cryptography.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let generator = Generator::new(&device, 42)?;
/// assert!(generator.uniform::<f32>(&[100])?.lt(1.0)?.all(..)?.item()?);
/// assert!(generator.normal::<f32>(&[100, 100])?.mean(..)?.item()?.abs() < 0.05);
/// assert_eq!(generator.randperm(4)?.sort(0)?.0.to_vec()?, [0, 1, 2, 3]);
///
/// let saved = generator.state().copy()?;
/// let dice = generator.randint(&[10], 1..7)?.to_vec()?;
/// generator.state().copy_from(&saved)?;
/// assert_eq!(generator.randint(&[10], 1..7)?.to_vec()?, dice);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub struct Generator<B> {
    state: Tensor<B, i64>,
}

impl<B: Backend> Generator<B> {
    /// A generator that has drawn nothing yet. [Example](Self#example)
    pub fn new(device: &Device<B>, seed: u64) -> Result<Self> {
        Ok(Self { state: Tensor::from_slice(device, &[2], &[seed.cast_signed(), 0])? })
    }

    /// The seed and the number of draws so far. Copy it to save the generator, and copy into it to restore one.
    /// [Example](Self#example)
    pub fn state(&self) -> &Tensor<B, i64> {
        &self.state
    }

    /// Uniform numbers from 0 up to and without 1. [Example](Self#example)
    pub fn uniform<T: Float>(&self, shape: &[usize]) -> Result<Tensor<B, T>> {
        self.sample("uniform", |draw| draw.uniform(T::DTYPE, shape))
    }

    /// Normal numbers with mean 0 and variance 1. Backends agree on them within rounding. [Example](Self#example)
    pub fn normal<T: Float>(&self, shape: &[usize]) -> Result<Tensor<B, T>> {
        self.sample("normal", |draw| draw.normal(T::DTYPE, shape))
    }

    /// Uniform integers from a range that is not empty. [Example](Self#example)
    pub fn randint<T: Index>(&self, shape: &[usize], range: Range<T>) -> Result<Tensor<B, T>> {
        self.sample("randint", |draw| draw.randint(T::DTYPE, shape, range.start.into()..range.end.into()))
    }

    /// The numbers below `count`, in a uniformly random order. There are at most 2³¹ − 1. [Example](Self#example)
    pub fn randperm(&self, count: usize) -> Result<Tensor<B, i64>> {
        self.sample("randperm", |draw| draw.randperm(count))
    }

    pub(crate) fn draw<R>(&self, make: impl FnOnce(&Draw) -> Result<R>) -> Result<R> {
        Draw::with_next(self.state.raw(), make)
    }

    fn sample<T: Element>(
        &self,
        name: &'static str,
        make: impl FnOnce(&Draw) -> Result<RawTensor>,
    ) -> Result<Tensor<B, T>> {
        Tensor::from_op(name, || self.draw(make))
    }
}

impl<B> Clone for Generator<B> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone() }
    }
}

impl<B> fmt::Debug for Generator<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generator").field("state", &self.state).finish()
    }
}
