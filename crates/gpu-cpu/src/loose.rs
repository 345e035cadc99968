//! Float arithmetic as loose as a simulated target allows, so that a kernel that counts on more fails its tests.

use bytemuck::Pod;
use gpu_ir::Target;
use gpu_ir::code::{Binary, Compare, Expression, Type, Unary};

use crate::arithmetic::{Output, map1, map2, map3, typed};
use crate::machine::Operation;
use crate::registers::{Slot, truth};

trait Float: Pod {
    /// Zero in place of a subnormal.
    fn flushed(self) -> Self;
    /// A normal number moved by up to `reach` last places, as `seed` has it, and still normal.
    fn nudged(self, reach: u32, seed: Self) -> Self;
}

macro_rules! floats {
    ($($float:ty: $bits:ty),*) => {$(
        impl Float for $float {
            #[inline(always)]
            fn flushed(self) -> Self {
                if self.abs() < Self::MIN_POSITIVE { Self::copysign(0.0, self) } else { self }
            }

            #[inline(always)]
            fn nudged(self, reach: u32, seed: Self) -> Self {
                let mixed = self.to_bits() ^ seed.to_bits() >> 3;
                let random = ((mixed ^ mixed >> (<$bits>::BITS / 2)) as u32).wrapping_mul(0x9E37_79B9) >> 16;
                let steps = (random * (2 * reach + 1)) >> 16;
                let moved = Self::from_bits(self.to_bits().wrapping_add(steps.into()).wrapping_sub(reach.into()));
                if self.is_normal() && moved.is_normal() { moved } else { self }
            }
        }
    )*};
}
floats!(f32: u32, f64: u64);

/// The operation on operands of type `ty`, if the target lets it differ from IEEE 754's.
pub fn operation(target: &Target, expression: &Expression, ty: Type, out: Output, x: &[Slot]) -> Option<Operation> {
    let (exact, fused, subnormals) = (target.exact_division, target.fused_fma, target.subnormals);
    if !ty.is_float() || (exact && subnormals) {
        return None;
    }
    typed!(float T in ty => {
        let flush = move |x: T| if subnormals { x } else { x.flushed() };
        macro_rules! flushing {
            ($function:expr) => {
                map2(out, x[0], x[1], move |a: T, b: T| flush($function(flush(a), flush(b))))
            };
        }
        Some(match *expression {
            Expression::Binary(Binary::Add, ..) => flushing!(|a, b| a + b),
            Expression::Binary(Binary::Sub, ..) => flushing!(|a, b| a - b),
            Expression::Binary(Binary::Mul, ..) => flushing!(|a, b| a * b),
            Expression::Binary(Binary::Min, ..) => flushing!(T::min),
            Expression::Binary(Binary::Max, ..) => flushing!(T::max),
            // GPUs multiply by a reciprocal, which underflows for the largest divisors and is exact for powers of two.
            Expression::Binary(Binary::Div, ..) => flushing!(|a: T, b: T| match b.abs() {
                _ if exact => a / b,
                size if size > 1.0 / T::MIN_POSITIVE => a * T::copysign(0.0, b),
                size if size.to_bits().trailing_zeros() >= T::MANTISSA_DIGITS - 1 => a / b,
                _ => (a / b).nudged(2, b),
            }),
            Expression::Unary(Unary::Sqrt, _) => {
                map1(out, x[0], move |a: T| flush(a).sqrt().nudged(if exact { 0 } else { 4 }, a))
            }
            Expression::Fma(..) => map3(out, [x[0], x[1], x[2]], move |a: T, b: T, c: T| {
                let (a, b, c) = (flush(a), flush(b), flush(c));
                flush(if fused { a.mul_add(b, c) } else { flush(a * b) + c })
            }),
            Expression::Compare(op, ..) => map2(out, x[0], x[1], move |a: T, b: T| {
                let (a, b) = (flush(a), flush(b));
                truth(match op {
                    Compare::Eq => a == b,
                    Compare::Ne => a != b,
                    Compare::Lt => a < b,
                    Compare::Le => a <= b,
                })
            }),
            _ => return None,
        })
    })
}
