//! Functions that are short formulas of the library's own, and are differentiated as those.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use crate::Value;
use crate::kind::{FloatKind, IntoValue};

impl<T: FloatKind> Value<T> {
    /// [`log`](Self::log), by Rust's name.
    pub fn ln(self) -> Self {
        self.log()
    }

    /// This value to a whole power. Those from 0 to 4 are multiplied out, so each is another kernel.
    pub fn powi(self, exponent: i32) -> Self {
        match exponent {
            0 => self.like(1),
            1 => self,
            2 => self.square(),
            3 => self.square() * self,
            4 => self.square().square(),
            // An f32 of this size is even.
            _ if exponent.unsigned_abs() > 1 << 24 && exponent % 2 != 0 => {
                self.pow(exponent - exponent % 2) * self.pow(exponent % 2)
            }
            _ => self.pow(exponent),
        }
    }

    /// `self` where it is positive, and `alpha * (exp(self) - 1)` elsewhere.
    pub fn elu(self, alpha: impl IntoValue<T>) -> Self {
        self.gt(0).select(self, self.expm1() * alpha)
    }

    /// PyTorch's `tanh` form of [`gelu`](Self::gelu): `self * (1 + tanh(√(2/π) * (self + 0.044715 * self³))) / 2`.
    pub fn gelu_tanh(self) -> Self {
        // Past these limits the gate is 0 or 1, and its derivative must not be 0 times infinity.
        let x = self.clamp(-100, 100);
        self * (x * x.square().fma(0.044_715, 1) * (FRAC_2_SQRT_PI * SQRT_2)).sigmoid()
    }
}
