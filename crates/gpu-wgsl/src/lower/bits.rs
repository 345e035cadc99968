//! The built-in functions on bits, and those that pack numbers into words.

use gpu_core::internal::Any;
use gpu_ir::Value;
use gpu_ir::internal::{Dyn, Format, Type};
use naga::{MathFunction as F, Scalar};

use super::builtins::saturate;
use super::number::{Number, zip};
use crate::layout::{format, register};

pub fn call(function: F, operands: &[&[Number]]) -> Option<Vec<Number>> {
    let (first, word) = (operands[0], operands[0][0]);
    let each = |function: &dyn Fn(Any) -> Any| zip([first], |[x]| function(x.get()).cast_to(x.ty()).into());
    let packed = |field: &dyn Fn(Any) -> Any| {
        vec![pack(first.iter().map(|x| field(x.get())), 32 / first.len() as u32, Type::U32)]
    };
    let unpacked = |bits, ty, number: &dyn Fn(Any) -> Any| fields(word, bits, ty).map(|x| number(x).into()).collect();
    let signed_norm = |x: Any, scale: f64| (x.max(-1).min(1).fma(scale, 0.5)).floor().cast_to(Type::I32);
    let unsigned_norm = |x: Any, scale: f64| saturate(x).fma(scale, 0.5).cast_to(Type::U32);
    Some(match (function, operands) {
        (F::CountOneBits, _) => each(&|x| x.count_ones().erase()),
        (F::CountLeadingZeros, _) => each(&|x| x.leading_zeros().erase()),
        (F::CountTrailingZeros, _) => each(&|x| x.trailing_zeros().erase()),
        (F::ReverseBits, _) => each(&Any::reverse_bits),
        (F::FirstTrailingBit, _) => each(&|x| x.eq(0).select(x.like(-1), x.trailing_zeros().cast_to(x.ty()))),
        (F::FirstLeadingBit, _) => each(&|x| {
            let unlike_sign = if x.ty().is_signed() { x ^ x >> (width(x) - 1) } else { x };
            x.like(width(x) - 1) - unlike_sign.leading_zeros().cast_to(x.ty())
        }),
        (F::ExtractBits, &[_, &[offset], &[count]]) => each(&|x| {
            let (offset, count) = clamp_field(x, offset, count);
            count.eq(0).select(x.like(0), x << (width(x) - offset - count) >> (width(x) - count))
        }),
        (F::InsertBits, &[x, new, &[offset], &[count]]) => zip([x, new], |[x, new]| {
            let (x, new) = (x.get(), new.get());
            let (offset, count) = clamp_field(x, offset, count);
            let ones = (Any::number(x.ty().unsigned(), -1) >> (width(x) - count)).cast_to(x.ty());
            let mask = count.eq(0).select::<Dyn>(x.like(0), ones << offset);
            (x & !mask | new << offset & mask).into()
        }),
        (F::Dot4I8Packed | F::Dot4U8Packed, &[_, &[other]]) => {
            let ty = if function == F::Dot4I8Packed { Type::I32 } else { Type::U32 };
            vec![
                fields(word, 8, ty)
                    .zip(fields(other, 8, ty))
                    .fold(Any::number(ty, 0), |sum, (a, b)| sum + a * b)
                    .into(),
            ]
        }
        (F::Pack4x8snorm, _) => packed(&|x| signed_norm(x, 127.0)),
        (F::Pack4x8unorm, _) => packed(&|x| unsigned_norm(x, 255.0)),
        (F::Pack2x16snorm, _) => packed(&|x| signed_norm(x, 32767.0)),
        (F::Pack2x16unorm, _) => packed(&|x| unsigned_norm(x, 65535.0)),
        (F::Pack2x16float, _) => packed(&|x| x.encode(Format::F16)),
        (F::Pack4xI8 | F::Pack4xU8, _) => packed(&|x| x),
        (F::Pack4xI8Clamp, _) => packed(&|x| x.max(-128).min(127)),
        (F::Pack4xU8Clamp, _) => packed(&|x| x.min(255)),
        (F::Unpack4x8snorm, _) => unpacked(8, Type::I32, &|x| (x.cast_to(Type::F32) * (1.0 / 127.0)).max(-1)),
        (F::Unpack4x8unorm, _) => unsigned_norms(word, 8),
        (F::Unpack2x16snorm, _) => unpacked(16, Type::I32, &|x| (x.cast_to(Type::F32) * (1.0 / 32767.0)).max(-1)),
        (F::Unpack2x16unorm, _) => unsigned_norms(word, 16),
        (F::Unpack2x16float, _) => unpacked(16, Type::U32, &|x| x.decode(Format::F16)),
        (F::Unpack4xI8, _) => unpacked(8, Type::I32, &|x| x),
        (F::Unpack4xU8, _) => unpacked(8, Type::U32, &|x| x),
        _ => return None,
    })
}

fn width(x: Any) -> u32 {
    x.ty().bytes() * 8
}

/// A field's offset and count, cut to lie within an integer.
fn clamp_field(x: Any, offset: Number, count: Number) -> (Value<u32>, Value<u32>) {
    let all = Number::index(width(x));
    let offset = offset.min(all);
    (offset.get().assume(), count.min(all - offset).get().assume())
}

/// The fields of an integer from the lowest up, extended to `ty`, which has the integer's width.
fn fields(word: Number, bits: u32, ty: Type) -> impl Iterator<Item = Any> {
    let word = word.get().bitcast_to(ty);
    (1..=width(word) / bits).map(move |count| word << (width(word) - count * bits) >> (width(word) - bits))
}

/// The fields of a word, each as a fraction of the most that it can be. They are converted where they lie, since
/// NVIDIA's GPUs convert a whole word several times as fast as a byte.
fn unsigned_norms(word: Number, bits: u32) -> Vec<Number> {
    let most = (1u32 << bits) - 1;
    let masks = (0..32).step_by(bits as usize).map(|start| most << start);
    masks.map(|mask| ((word.get() & mask).cast_to(Type::F32) * (1.0 / f64::from(mask))).into()).collect()
}

/// The low bits of each integer, from the lowest field up.
fn pack(integers: impl Iterator<Item = Any>, bits: u32, ty: Type) -> Number {
    let placed = (0u32..).zip(integers).map(|(at, x)| (x.cast_to(ty) & ((1u64 << bits) - 1)) << (at * bits));
    placed.fold(Any::number(ty, 0), |word, field| word + field).into()
}

/// `bitcast`, also between scalars of different widths.
pub fn reinterpret(numbers: &[Number], from: Scalar, to: Scalar) -> Vec<Number> {
    if register(from).is_integer() && register(to).is_integer() && from.width == to.width {
        return zip([numbers], |[x]| x.cast(register(to)));
    }
    let encoded: Vec<_> = numbers.iter().map(|x| x.get().encode(format(from))).collect();
    let (narrow_bits, wide) = (u32::from(from.width.min(to.width)) * 8, register(to).unsigned());
    let regrouped: Vec<_> = match from.width.cmp(&to.width) {
        std::cmp::Ordering::Equal => encoded,
        std::cmp::Ordering::Less => {
            let groups = encoded.chunks((to.width / from.width).into());
            groups.map(|group| pack(group.iter().copied(), narrow_bits, wide).get()).collect()
        }
        std::cmp::Ordering::Greater => encoded.iter().flat_map(|&x| fields(x.into(), narrow_bits, x.ty())).collect(),
    };
    regrouped.into_iter().map(|bits| bits.cast_to(wide).decode(format(to)).into()).collect()
}
