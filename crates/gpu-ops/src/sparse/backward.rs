//! The gradients of a sparse product.

use gpu_core::internal::{RawTensor, common_dtype};
use gpu_core::{Backend, Float, Result, Tensor, require};

use super::rule::FoldRule;
use super::{Csr, RawCsr};
use crate::Reduce;

/// # Gradients of a product
///
/// Those of [`spmm_reduce`](Self::spmm_reduce), from the gradient by its result. Entries that tie for a min or a max
/// share its gradient equally.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let graph = Csr::new(&Tensor::new(&device, &[0, 2])?, &Tensor::new(&device, &[0, 1])?, None, 2)?;
/// let (x, grad) = (Tensor::new(&device, &[[3.0f32], [5.0]])?, Tensor::new(&device, &[[2.0]])?);
/// assert_eq!(graph.spmm_backward(&x, &grad, Reduce::Max)?.to_vec()?, [0.0, 2.0]);
/// assert_eq!(graph.spmm_backward_values(&x, &grad, Reduce::Mean)?.to_vec()?, [3.0, 5.0]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
impl<B: Backend, T: Float> Csr<B, T> {
    /// The gradient by `x`. [Example](Self#gradients-of-a-product)
    pub fn spmm_backward(&self, x: &Tensor<B, T>, grad: &Tensor<B, T>, reduce: Reduce) -> Result<Tensor<B, T>> {
        Tensor::from_op("spmm_backward", || self.raw.product_gradient(0, x.raw(), grad.raw(), reduce))
    }

    /// The gradient by each edge's value. [Example](Self#gradients-of-a-product)
    pub fn spmm_backward_values(&self, x: &Tensor<B, T>, grad: &Tensor<B, T>, reduce: Reduce) -> Result<Tensor<B, T>> {
        Tensor::from_op("spmm_backward_values", || {
            let weighted = RawCsr::new(self.raw.pattern.clone(), Some(&self.raw.values_or_ones(T::DTYPE)?))?;
            weighted.product_gradient(1, x.raw(), grad.raw(), reduce)
        })
    }
}

impl RawCsr {
    /// By one of the operands of its [`products`](Self::products).
    fn product_gradient(&self, operand: usize, x: &RawTensor, grad: &RawTensor, reduce: Reduce) -> Result<RawTensor> {
        let (fold, shape, wanted) = (reduce.try_into()?, self.product_shape(x)?, [operand == 0, operand == 1]);
        require!(*grad.shape() == shape, "`grad` has shape {:?}, and the product has {shape:?}", grad.shape());
        common_dtype(x, &[grad])?;
        let mut gradients = FoldRule::new(&self.products(x)?, fold, &wanted)?.gradients(&wanted, grad)?;
        Ok(gradients.remove(operand).expect("a product depends on each factor"))
    }
}
