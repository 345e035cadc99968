//! A batch of matrix products, which the CPU backend takes over: a library does them faster than a kernel's lanes can.

use gpu_ir::matrix::Accuracy;

use crate::Result;
use crate::epilogue::Epilogue;
use crate::map::map_raw_into;
use crate::raw::RawTensor;

/// How a device multiplies `f32` matrices. See [`Device::set_matmul_precision`](crate::Device::set_matmul_precision).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// The fastest way that has the accuracy and range of `f32`, on tensor cores where they win.
    #[default]
    Full,
    /// Plain `f32` multiply-adds, and no tensor cores.
    Fma,
    /// Lets tensor cores cut the operands to TF32, which keeps about three decimal digits.
    Tf32,
}

impl Precision {
    /// What a matrix engine may then give up.
    #[doc(hidden)]
    pub fn accuracy(self) -> Accuracy {
        match self {
            Self::Full => Accuracy::Full,
            Self::Fma => Accuracy::Fma,
            Self::Tf32 => Accuracy::Tf32,
        }
    }
}

/// `out = epilogue(a * b)` for each matrix of a batch, none of them empty.
///
/// The tensors lead to their runtime, so a driver can take scratch memory from the pool and launch IR kernels.
#[derive(Clone, Copy, Debug)]
pub struct Product<'a> {
    /// `[batch, m, k]` floats, with any strides.
    pub a: &'a RawTensor,
    /// `[batch, k, n]` of the same type, with any strides.
    pub b: &'a RawTensor,
    /// `[batch, m, n]`, contiguous and apart from the rest. Without an epilogue it has the operands' type, or their sums'.
    pub out: &'a RawTensor,
    /// It has a closure, and inputs of the shape of `out`. A driver that cannot fuse it has [`Self::in_two_passes`].
    pub epilogue: Option<&'a Epilogue>,
    /// What applies to `f32` operands.
    pub precision: Precision,
}

impl Product<'_> {
    /// Offers the product to the driver, and tells whether it was taken.
    ///
    /// # Safety
    /// The fields are as their docs say, and on one device.
    pub unsafe fn offer(&self) -> Result<bool> {
        // SAFETY: the caller's conditions are the same.
        unsafe { self.out.runtime().driver().matmul(self) }
    }

    /// Hands `multiply` the product without its epilogue, which then takes a pass of its own if that was taken.
    pub fn in_two_passes(&self, multiply: impl FnOnce(&Product<'_>) -> Result<bool>) -> Result<bool> {
        if self.epilogue.is_none() {
            return multiply(self);
        }
        let sums = self.out.new_uninitialized(self.a.dtype().accumulator(), self.out.shape())?;
        if !multiply(&Product { out: &sums, epilogue: None, ..*self })? {
            return Ok(false);
        }
        self.finish(&sums).map(|()| true)
    }

    /// Fills `out` from sums that are already in memory.
    pub fn finish(&self, sums: &RawTensor) -> Result<()> {
        let Some((closure, inputs)) = self.epilogue.and_then(|it| Some((it.closure()?, it.inputs()))) else {
            return self.out.copy_from(sums);
        };
        map_raw_into(&[self.out], &std::iter::once(sums).chain(inputs).collect::<Vec<_>>(), |x| closure.call(x))
    }

    /// Whether tensor cores are likely to beat plain multiply-adds, given which operands they can read with no copy.
    pub fn suits_tensor_cores(&self, aligned: [bool; 2]) -> bool {
        let [batch, m, k, n] = self.sizes();
        let fills_tiles = m * n >= 32 * 32 && k >= 16 && (batch * m * n).saturating_mul(k) >= 1 << 18;
        // A copy of an operand takes as long as multiplying it by a thin one.
        fills_tiles && (self.a.dtype().size() == 2 || (n > 48 || aligned[0]) && (m > 48 || aligned[1]))
    }

    /// The batch size, `m`, `k` and `n`.
    pub fn sizes(&self) -> [usize; 4] {
        [self.a.shape()[0], self.a.shape()[1], self.a.shape()[2], self.b.shape()[2]]
    }
}
