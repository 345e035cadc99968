//! The operations within a lane that no [chain](crate::chain) has: those on 64 bits, and rare ones.
//!
//! They compute whole blocks, inactive lanes included, so none may panic whatever its operands hold.

use bytemuck::Pod;
use fearless_simd::prelude::*;
use fearless_simd::{Level, mask32x16};
use gpu_ir::code::{Binary, Compare, Type, Unary};
use half::{bf16, f16};

use crate::POISON;
use crate::machine::{Machine, Operation};
use crate::mask::BLOCK;
use crate::registers::{Slot, truth};
use crate::vectors::{Vector, vectorised};

/// Evaluates `$body` with `$T` as the Rust type for `$ty`, which the builder has checked to be of the given class.
macro_rules! typed {
    (bits $($rest:tt)+) => { typed!([Bool | I32 | U32 | F32 => u32, _ => u64] $($rest)+) };
    (float $($rest:tt)+) => { typed!([F32 => f32, _ => f64] $($rest)+) };
    (integer $($rest:tt)+) => { typed!([I32 => i32, U32 => u32, I64 => i64, _ => u64] $($rest)+) };
    (number $($rest:tt)+) => {
        typed!([F32 => f32, F64 => f64, I32 => i32, U32 => u32, I64 => i64, _ => u64] $($rest)+)
    };
    (wide_integer $($rest:tt)+) => { typed!([I64 => i64, _ => u64] $($rest)+) };
    (wide_number $($rest:tt)+) => { typed!([F64 => f64, I64 => i64, _ => u64] $($rest)+) };
    ([$($case:pat => $rust:ty),+] $T:ident in $ty:expr => $body:expr) => {{
        use gpu_ir::code::Type::*;
        match $ty {
            $($case => {
                type $T = $rust;
                $body
            })+
        }
    }};
}
pub(crate) use typed;

/// Where a result goes, and the instructions to compute it with.
#[derive(Clone, Copy)]
pub struct Output {
    pub slot: Slot,
    pub level: Level,
}

#[inline(always)]
fn apply<A: Pod, B: Pod, C: Pod, R: Pod>(machine: &Machine<'_>, [out, a, b, c]: [Slot; 4], f: &impl Fn(A, B, C) -> R) {
    let registers = machine.registers;
    if out.is_uniform() {
        return registers.set_uniform(out, f(registers.lane(a, 0), registers.lane(b, 0), registers.lane(c, 0)));
    }
    for (block, _) in machine.active.blocks() {
        let (a, b, c) = (registers.block(a, block), registers.block(b, block), registers.block(c, block));
        let mut results = [R::zeroed(); BLOCK];
        for lane in 0..BLOCK {
            results[lane] = f(a[lane], b[lane], c[lane]);
        }
        registers.set_block(out, block, results);
    }
}

pub fn map3<A: Pod, B: Pod, C: Pod, R: Pod>(
    out: Output,
    [a, b, c]: [Slot; 3],
    f: impl Fn(A, B, C) -> R + Send + Sync + 'static,
) -> Operation {
    let slots = [out.slot, a, b, c];
    vectorised!(out.level, |simd, machine| {
        apply(machine, slots, &f);
        Ok(())
    })
}

pub fn map2<A: Pod, B: Pod, R: Pod>(
    out: Output,
    a: Slot,
    b: Slot,
    f: impl Fn(A, B) -> R + Send + Sync + 'static,
) -> Operation {
    map3(out, [a, b, b], move |a, b, (): ()| f(a, b))
}

pub fn map1<A: Pod, R: Pod>(out: Output, a: Slot, f: impl Fn(A) -> R + Send + Sync + 'static) -> Operation {
    map2(out, a, a, move |a, (): ()| f(a))
}

/// A `Bool` for each lane: whether it is active.
pub fn activity(out: Output) -> Operation {
    let to = out.slot;
    vectorised!(out.level, |simd, machine| {
        for block in 0..machine.blocks {
            let is_active = mask32x16::from_bitmask(simd, machine.active.lanes_of(block).into());
            machine.registers.strip(to, block).set(0, is_active.to_vector().bitcast::<Vector<_>>());
        }
        Ok(())
    })
}

/// Copies a 64-bit value, with no regard for what inactive lanes held.
pub fn copy(out: Output, from: Slot) -> Operation {
    map1(out, from, |x: u64| x)
}

pub fn unary(op: Unary, ty: Type, out: Output, a: Slot) -> Operation {
    match op {
        Unary::Neg => map1(out, a, |x: f64| -x),
        Unary::Abs => map1(out, a, f64::abs),
        Unary::Not => map1(out, a, |x: u64| !x),
        Unary::Sqrt => typed!(float T in ty => map1(out, a, T::sqrt)),
        Unary::RoughRsqrt => map1(out, a, |x: f32| x.sqrt().recip()),
        Unary::RoughInverse => map1(out, a, f32::recip),
        Unary::RoughExp2 => map1(out, a, exp2),
        Unary::Floor => typed!(float T in ty => map1(out, a, T::floor)),
        Unary::Ceil => typed!(float T in ty => map1(out, a, T::ceil)),
        Unary::Trunc => typed!(float T in ty => map1(out, a, T::trunc)),
        Unary::Round => typed!(float T in ty => map1(out, a, T::round_ties_even)),
        Unary::CountOnes => map1(out, a, u32::count_ones),
        Unary::LeadingZeros => map1(out, a, u32::leading_zeros),
        Unary::ReverseBits => map1(out, a, u32::reverse_bits),
        Unary::FromF16 => map1(out, a, |x: u32| f16::from_bits(x as u16).to_f32()),
        Unary::ToF16 => map1(out, a, |x| u32::from(f16::from_f32(x).to_bits())),
        Unary::ToBf16 => map1(out, a, |x| u32::from(bf16::from_f32(x).to_bits())),
    }
}

pub fn binary(op: Binary, ty: Type, out: Output, a: Slot, b: Slot) -> Operation {
    match op {
        Binary::Add if ty.is_float() => map2(out, a, b, |x: f64, y: f64| x + y),
        Binary::Sub if ty.is_float() => map2(out, a, b, |x: f64, y: f64| x - y),
        Binary::Mul if ty.is_float() => map2(out, a, b, |x: f64, y: f64| x * y),
        Binary::Div if ty.is_float() => map2(out, a, b, |x: f64, y: f64| x / y),
        Binary::Add => map2(out, a, b, u64::wrapping_add),
        Binary::Sub => map2(out, a, b, u64::wrapping_sub),
        Binary::Mul => map2(out, a, b, u64::wrapping_mul),
        Binary::Div if ty == Type::U32 => map2(out, a, b, quotient),
        Binary::Rem if ty == Type::U32 => map2(out, a, b, |x: u32, y| x.wrapping_sub(quotient(x, y).wrapping_mul(y))),
        Binary::Div => typed!(integer T in ty => map2(out, a, b, |x: T, y| x.checked_div(y).unwrap_or(POISON as T))),
        Binary::Rem => map2(out, a, b, |x: u64, y| x.checked_rem(y).unwrap_or(POISON)),
        Binary::Min => typed!(wide_number T in ty => map2(out, a, b, T::min)),
        Binary::Max => typed!(wide_number T in ty => map2(out, a, b, T::max)),
        Binary::And => map2(out, a, b, |x: u64, y: u64| x & y),
        Binary::Or => map2(out, a, b, |x: u64, y: u64| x | y),
        Binary::Xor => map2(out, a, b, |x: u64, y: u64| x ^ y),
        Binary::Shl => map2(out, a, b, u64::wrapping_shl),
        Binary::Shr => typed!(wide_integer T in ty => map2(out, a, b, T::wrapping_shr)),
    }
}

/// Within 2 ULP, in instructions that have vector forms. What would be subnormal is 0.
#[inline(always)]
fn exp2(x: f32) -> f32 {
    // Taylor's series of `2^rest`, from the highest power.
    const SERIES: [f32; 8] = [
        1.525_273_4e-5,
        1.540_353e-4,
        1.333_355_8e-3,
        9.618_129e-3,
        5.550_411e-2,
        0.240_226_5,
        std::f32::consts::LN_2,
        1.0,
    ];
    // Next to this number, the last bit of a float counts ones.
    const SHIFT: f32 = (3 << 22) as f32;
    let limited = x.clamp(-126.0, 128.0);
    let shifted = limited + SHIFT;
    let (rest, exponent) = (limited - (shifted - SHIFT), shifted.to_bits().wrapping_sub(SHIFT.to_bits()) as i32);
    let power = |exponent: i32| f32::from_bits((exponent.wrapping_add(127) as u32) << 23);
    let mantissa = SERIES[1..].iter().fold(SERIES[0], |sum, &coefficient| sum.mul_add(rest, coefficient));
    if x < -126.0 { 0.0 } else { mantissa * power(exponent >> 1) * power(exponent.wrapping_sub(exponent >> 1)) }
}

/// Divides in f64, which is exact for 32 bits and has a vector instruction. Adding 2^52 leaves the integer in the
/// low bits.
#[inline(always)]
fn quotient(x: u32, y: u32) -> u32 {
    ((f64::from(x) / f64::from(y)).floor() + (1u64 << 52) as f64).to_bits() as u32
}

pub fn compare(op: Compare, ty: Type, out: Output, a: Slot, b: Slot) -> Operation {
    typed!(wide_number T in ty => match op {
        Compare::Eq => map2(out, a, b, |x: T, y: T| truth(x == y)),
        Compare::Ne => map2(out, a, b, |x: T, y: T| truth(x != y)),
        Compare::Lt => map2(out, a, b, |x: T, y: T| truth(x < y)),
        Compare::Le => map2(out, a, b, |x: T, y: T| truth(x <= y)),
    })
}

pub fn fma(fused: bool, ty: Type, out: Output, operands: [Slot; 3]) -> Operation {
    match fused {
        true => map3(out, operands, f64::mul_add),
        false => typed!(float T in ty => map3(out, operands, |a: T, b: T, c: T| a * b + c)),
    }
}

pub fn select(out: Output, operands: [Slot; 3]) -> Operation {
    map3(out, operands, |condition: i32, a: u64, b: u64| a & condition as u64 | b & !condition as u64)
}

pub fn convert(from: Type, to: Type, out: Output, a: Slot) -> Operation {
    if from.is_float() && to.is_integer() {
        return typed!(float F in from => typed!(integer I in to => map1(out, a, |x: F| {
            let fits = (I::MIN as F..(I::MAX / 2 + 1) as F * 2.0).contains(&x.trunc());
            // SAFETY: the value is finite, and in range once truncated.
            let whole: I = unsafe { (if fits { x } else { 0.0 }).to_int_unchecked() };
            if fits { whole } else { POISON as I }
        })));
    }
    typed!(number A in from => typed!(number R in to => map1(out, a, |x: A| x as R)))
}
