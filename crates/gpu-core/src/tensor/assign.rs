//! `+=` and its kin, which cannot return an error, and so leave it in the tensor.

use std::ops;

use crate::autodiff::is_recomputed;
use crate::internal::Any;
use crate::map::{RawOperand, map_raw_into};
use crate::raw::RawTensor;
use crate::{Backend, Error, Number, Operand, Result, Tensor, require};

impl RawTensor {
    /// Updates the elements in place. A differentiation needs the old ones, so there it becomes a new tensor.
    fn assign(&mut self, sign: &str, other: Result<RawOperand<'_>>, formula: fn(&[Any]) -> Any) {
        let is_tracked = self.is_tracked() || matches!(other, Ok(RawOperand::Tensor(other)) if other.is_tracked());
        let is_part_of_another = self.is_part_of_another();
        // A part of a model that is computed again has its inputs detached, and must do the same both times.
        let is_tracked = is_tracked || (is_recomputed() && !is_part_of_another);
        let outcome = other.and_then(|other| {
            if !is_tracked {
                return self.update(other, formula);
            }
            require!(
                !is_part_of_another,
                "a differentiation cannot write through a view into another tensor; make a new one with `{sign}`"
            );
            if let RawOperand::Tensor(other) = other {
                other.expanded_strides(self.shape())?;
            }
            self.combine(&[other], self.dtype(), formula).map(|result| *self = result)
        });
        let Err(error) = outcome else { return };
        // What is being differentiated may be a caller's parameter, which must stay as it is.
        if is_tracked && let Ok(stand_in) = self.new_uninitialized(self.dtype(), self.shape()) {
            *self = stand_in;
        }
        self.spoil(Error::new(error.kind(), format!("`{sign}=` failed: {error}")));
    }

    fn update(&self, other: RawOperand<'_>, formula: fn(&[Any]) -> Any) -> Result<()> {
        match other {
            RawOperand::Tensor(other) => map_raw_into(&[self], &[self, other], |x| vec![formula(x)]),
            RawOperand::Number(number) => map_raw_into(&[self], &[self], |x| vec![formula(&[x[0], number])]),
        }
    }
}

macro_rules! assignments {
    ($($name:ident $method:ident $sign:tt),* for $generics:tt $element:ty) => {
        $(assignments!(@one $name $method $sign $generics $element);)*
    };
    (@one $name:ident $method:ident $sign:tt [$($generics:tt)*] $element:ty) => {
        /// See [`Tensor`](Tensor#assignment).
        impl<B: Backend, R: Operand<B, $element>, $($generics)*> ops::$name<R> for Tensor<B, $element> {
            fn $method(&mut self, other: R) {
                self.raw.assign(stringify!($sign), other.raw_operand(), |x| x[0] $sign x[1]);
            }
        }
    };
}
assignments!(AddAssign add_assign +, SubAssign sub_assign -, MulAssign mul_assign *, DivAssign div_assign / for [T: Number] T);
assignments!(BitAndAssign bitand_assign &, BitOrAssign bitor_assign |, BitXorAssign bitxor_assign ^ for [] bool);
