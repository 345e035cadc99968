//! Operations within a lane.
//!
//! They compute whole blocks, inactive lanes included, so none may panic whatever its operands hold.

use bytemuck::Pod;
use gpu_ir::code::{Binary, Compare, Type, Unary};
use half::{bf16, f16};

use crate::POISON;
use crate::machine::{Machine, Operation, infallible, vectorised};
use crate::mask::BLOCK;
use crate::registers::{Slot, truth};

/// Evaluates `$body` with `$T` as the Rust type for `$ty`, which the builder has checked to be of the given class.
macro_rules! typed {
    (bits $($rest:tt)+) => { typed!([Bool | I32 | U32 | F32 => u32, _ => u64] $($rest)+) };
    (float $($rest:tt)+) => { typed!([F32 => f32, _ => f64] $($rest)+) };
    (integer $($rest:tt)+) => { typed!([I32 => i32, U32 => u32, I64 => i64, _ => u64] $($rest)+) };
    (number $($rest:tt)+) => {
        typed!([F32 => f32, F64 => f64, I32 => i32, U32 => u32, I64 => i64, _ => u64] $($rest)+)
    };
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

vectorised! {
    fn apply<A: Pod, B: Pod, C: Pod, R: Pod, F: Fn(A, B, C) -> R>(machine: &Machine<'_>, slots: &[Slot; 4], f: &F) {
        let (registers, [out, a, b, c]) = (machine.registers, *slots);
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
}

pub fn map3<A: Pod, B: Pod, C: Pod, R: Pod>(
    out: Slot,
    [a, b, c]: [Slot; 3],
    f: impl Fn(A, B, C) -> R + Send + Sync + 'static,
) -> Operation {
    let slots = [out, a, b, c];
    infallible(move |machine| apply(machine, &slots, &f))
}

pub fn map2<A: Pod, B: Pod, R: Pod>(
    out: Slot,
    a: Slot,
    b: Slot,
    f: impl Fn(A, B) -> R + Send + Sync + 'static,
) -> Operation {
    map3(out, [a, b, b], move |a, b, (): ()| f(a, b))
}

pub fn map1<A: Pod, R: Pod>(out: Slot, a: Slot, f: impl Fn(A) -> R + Send + Sync + 'static) -> Operation {
    map2(out, a, a, move |a, (): ()| f(a))
}

/// Copies a value, with no regard for what inactive lanes held.
pub fn copy(ty: Type, to: Slot, from: Slot) -> Option<Operation> {
    (to != from).then(|| typed!(bits T in ty => map1(to, from, |x: T| x)))
}

/// Copies a value in the active lanes alone.
pub fn copy_active(ty: Type, to: Slot, from: Slot) -> Operation {
    typed!(bits T in ty => infallible(move |machine| blend::<T>(machine, to, from)))
}

vectorised! {
    fn blend<T: Pod>(machine: &Machine<'_>, to: Slot, from: Slot) {
        let registers = machine.registers;
        for (block, lanes) in machine.active.blocks() {
            let (mut values, new) = (registers.block::<T>(to, block), registers.block::<T>(from, block));
            for lane in 0..BLOCK {
                values[lane] = std::hint::select_unpredictable(u32::from(lanes) & 1 << lane != 0, new[lane], values[lane]);
            }
            registers.set_block(to, block, values);
        }
    }
}

pub fn unary(op: Unary, ty: Type, out: Slot, a: Slot) -> Operation {
    match op {
        Unary::Neg => typed!(float T in ty => map1(out, a, |x: T| -x)),
        Unary::Abs => typed!(float T in ty => map1(out, a, T::abs)),
        Unary::Not => typed!(bits T in ty => map1(out, a, |x: T| !x)),
        Unary::Sqrt => typed!(float T in ty => map1(out, a, T::sqrt)),
        Unary::RoughRsqrt => map1(out, a, |x: f32| x.sqrt().recip()),
        Unary::RoughExp2 => map1(out, a, f32::exp2),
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

pub fn binary(op: Binary, ty: Type, out: Slot, a: Slot, b: Slot) -> Operation {
    match op {
        Binary::Add if ty.is_float() => typed!(float T in ty => map2(out, a, b, |x: T, y: T| x + y)),
        Binary::Sub if ty.is_float() => typed!(float T in ty => map2(out, a, b, |x: T, y: T| x - y)),
        Binary::Mul if ty.is_float() => typed!(float T in ty => map2(out, a, b, |x: T, y: T| x * y)),
        Binary::Div if ty.is_float() => typed!(float T in ty => map2(out, a, b, |x: T, y: T| x / y)),
        Binary::Add => typed!(bits T in ty => map2(out, a, b, T::wrapping_add)),
        Binary::Sub => typed!(bits T in ty => map2(out, a, b, T::wrapping_sub)),
        Binary::Mul => typed!(bits T in ty => map2(out, a, b, T::wrapping_mul)),
        Binary::Div if ty == Type::U32 => map2(out, a, b, quotient),
        Binary::Rem if ty == Type::U32 => map2(out, a, b, |x: u32, y| x.wrapping_sub(quotient(x, y).wrapping_mul(y))),
        Binary::Div => typed!(integer T in ty => map2(out, a, b, |x: T, y| x.checked_div(y).unwrap_or(POISON as T))),
        Binary::Rem => map2(out, a, b, |x: u64, y| x.checked_rem(y).unwrap_or(POISON)),
        Binary::Min => typed!(number T in ty => map2(out, a, b, T::min)),
        Binary::Max => typed!(number T in ty => map2(out, a, b, T::max)),
        Binary::And => typed!(bits T in ty => map2(out, a, b, |x: T, y: T| x & y)),
        Binary::Or => typed!(bits T in ty => map2(out, a, b, |x: T, y: T| x | y)),
        Binary::Xor => typed!(bits T in ty => map2(out, a, b, |x: T, y: T| x ^ y)),
        Binary::Shl => typed!(bits T in ty => map2(out, a, b, |x: T, by| x.checked_shl(by).unwrap_or(POISON as T))),
        Binary::Shr => typed!(integer T in ty => map2(out, a, b, |x: T, by| x.checked_shr(by).unwrap_or(POISON as T))),
    }
}

/// Divides in f64, which is exact for 32 bits and has a vector instruction. Adding 2^52 leaves the integer in the
/// low bits.
#[inline(always)]
fn quotient(x: u32, y: u32) -> u32 {
    ((f64::from(x) / f64::from(y)).floor() + (1u64 << 52) as f64).to_bits() as u32
}

pub fn compare(op: Compare, ty: Type, out: Slot, a: Slot, b: Slot) -> Operation {
    typed!(number T in ty => match op {
        Compare::Eq => map2(out, a, b, |x: T, y: T| truth(x == y)),
        Compare::Ne => map2(out, a, b, |x: T, y: T| truth(x != y)),
        Compare::Lt => map2(out, a, b, |x: T, y: T| truth(x < y)),
        Compare::Le => map2(out, a, b, |x: T, y: T| truth(x <= y)),
    })
}

pub fn fma(fused: bool, ty: Type, out: Slot, operands: [Slot; 3]) -> Operation {
    typed!(float T in ty => match fused {
        true => map3(out, operands, T::mul_add),
        false => map3(out, operands, |a: T, b: T, c: T| a * b + c),
    })
}

pub fn select(ty: Type, out: Slot, operands: [Slot; 3]) -> Operation {
    typed!(bits T in ty => map3(out, operands, |condition: i32, a: T, b: T| a & condition as T | b & !condition as T))
}

pub fn convert(from: Type, to: Type, out: Slot, a: Slot) -> Operation {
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
