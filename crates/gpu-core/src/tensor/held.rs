//! Taking a tensor by value or by reference alike.

use std::ops::Deref;

use crate::Tensor;

/// A `Tensor<B, T>`, or a reference or a smart pointer that leads to one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tensor of `{T}` on `{B}`",
    note = "element types do not mix: convert one operand with `cast`"
)]
pub trait AsTensor<B, T>: sealed::Sealed {
    /// The tensor.
    fn as_tensor(&self) -> &Tensor<B, T>;
}

mod sealed {
    pub trait Sealed {}

    impl<B, T> Sealed for crate::Tensor<B, T> {}
    impl<D: super::Deref<Target: Sealed>> Sealed for D {}
}

impl<B, T> AsTensor<B, T> for Tensor<B, T> {
    fn as_tensor(&self) -> &Self {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<B, T, D: Deref<Target: AsTensor<B, T>>> AsTensor<B, T> for D {
    fn as_tensor(&self) -> &Tensor<B, T> {
        (**self).as_tensor()
    }
}
