//! Arithmetic, comparisons and conversions, at the edges of each type.

use gpu_core::{bf16, f16};
use gpu_ir::Value;

use super::table::{Check, Want, checks, expect_table, pairs, within};
use crate::support::*;

cases![
    i32_operations,
    u32_operations,
    i64_operations,
    u64_operations,
    bool_operations,
    f32_operations,
    f64_operations,
    floats_are_not_contracted_or_reassociated,
    conversions_of_32_bits_and_less,
    conversions_of_64_bit_integers,
    conversions_with_f64,
    rounding_to_16_bit_floats,
];

macro_rules! integer_edges {
    ($ty:ty) => {{
        let small = [0i64, 1, 2, 3, 7, 31, 32, 33, 63, 64, 1000, -1, -2, -7, (1 << 24) + 1, (1 << 24) + 3];
        let large = [1 << 31, (1 << 32) - 1, 1 << 32, (1 << 53) + 1, (1 << 60) + (1 << 36) + 1, -0x1234_5678_9abc_def1];
        let cut = small.into_iter().chain(large).map(|x| x as $ty);
        cut.chain([<$ty>::MIN, <$ty>::MAX, <$ty>::MAX / 2 + 1]).collect::<Vec<_>>()
    }};
}

macro_rules! float_edges {
    ($ty:ident) => {{
        let whole_from = 1.0 / $ty::EPSILON;
        let magnitudes = [0.0, 0.5, (0.5 as $ty).next_down(), 1.0, 1.5, 2.5, 3.0, 0.1, 1e10, whole_from - 0.5];
        let extremes = [whole_from + 1.0, $ty::MAX, $ty::MIN_POSITIVE, $ty::from_bits(3), $ty::INFINITY];
        magnitudes.into_iter().chain(extremes).flat_map(|x| [x, -x]).chain([$ty::NAN]).collect::<Vec<$ty>>()
    }};
}

/// Around the ends of every integer type.
macro_rules! integer_limits {
    ($ty:ty) => {{
        let limits = [31, 32, 63, 64].map(|bits| (1u128 << bits) as $ty).into_iter();
        limits.flat_map(|x| [x.next_down(), x, x.next_up(), x - 0.5, x + 0.5]).flat_map(|x| [x, -x])
    }};
}

fn singles<T: Copy>(values: impl IntoIterator<Item = T>) -> Vec<[T; 3]> {
    values.into_iter().map(|value| [value; 3]).collect()
}

macro_rules! integer_operations {
    ($($name:ident: $ty:ty),*) => {$(
        fn $name(device: &Device) -> Result<()> {
            let minus_one = !(0 as $ty);
            let constants = [[<$ty>::MIN, minus_one, 0], [<$ty>::MAX, 0, 1], [1, 64, 2], [0, 7, 3]];
            let checks: &[Check<$ty>] = &checks![[a, b, c]
                a + b => a.wrapping_add(b),
                a - b => a.wrapping_sub(b),
                a * b => a.wrapping_mul(b),
                a / b => if b == 0 { 0 } else { a.wrapping_div(b) },
                a % b => if b == 0 { 0 } else { a.wrapping_rem(b) },
                a & b => a & b,
                a | b => a | b,
                a ^ b => a ^ b,
                a << b.cast::<u32>() => a.wrapping_shl(b as u32),
                a >> b.cast::<u32>() => a.wrapping_shr(b as u32),
                a.min(b) => a.min(b),
                a.max(b) => a.max(b),
                a.lt(b) => a < b,
                a.ge(b) => a >= b,
                a.eq(b).select(c, a) => if a == b { c } else { a },
                // Wrong where a compiler takes overflow to be impossible.
                (a + b).gt(a) => a.wrapping_add(b) > a,
            ];
            expect_table(device, stringify!($name), &pairs(&integer_edges!($ty)), &constants, checks)?;
            let checks: &[Check<$ty>] = &checks![[a, b, c]
                -a => a.wrapping_neg(),
                !a => !a,
                a.abs() => i128::from(a).unsigned_abs() as $ty,
                a.sign() => i128::from(a).signum() as $ty,
                a.relu() => i128::from(a).max(0) as $ty,
                a.square() => a.wrapping_mul(a),
                a.floor().ceil().trunc().round() => a,
                a.clamp(b, c) => a.max(b).min(c),
                a.ne(b) => a != b,
                a.le(b) => a <= b,
                a.count_ones() => a.count_ones(),
                a.leading_zeros() => a.leading_zeros(),
                a.trailing_zeros() => a.trailing_zeros(),
                a.reverse_bits() => a.reverse_bits(),
            ];
            expect_table(device, concat!("more_", stringify!($name)), &pairs(&integer_edges!($ty)), &constants[..1], checks)
        }
    )*};
}
integer_operations!(i32_operations: i32, u32_operations: u32, i64_operations: i64, u64_operations: u64);

#[expect(clippy::eq_op, reason = "Intel's compiler crashes on a plain `or` of a value with itself")]
fn bool_operations(device: &Device) -> Result<()> {
    let rows: Vec<_> = (0..8).map(|bits| [1, 2, 4].map(|bit| bits & bit != 0)).collect();
    let checks: &[Check<bool>] = &checks![[a, b, c]
        (a | a).select(b, c) => if a { b } else { c },
        !a => !a,
        a & b => a & b,
        a | b => a | b,
        a ^ b => a ^ b,
        a.eq(b) => a == b,
        a.ne(b) => a != b,
        a.lt(b) => !a & b,
        a.le(b) => a <= b,
        a.select(b, c) => if a { b } else { c },
        a.cast::<i32>() => i32::from(a),
        a.cast::<u64>() => u64::from(a),
        a.cast::<f32>() => f32::from(a),
    ];
    expect_table(device, "bool_operations", &rows, &[[true, false, true], [false, true, false]], checks)
}

macro_rules! float_operations {
    ($($name:ident: $ty:ident),*) => {$(
        fn $name(device: &Device) -> Result<()> {
            let (target, mut rng) = (&device.info().target, Rng::with_seed(1));
            let mut rows = pairs(&float_edges!($ty));
            rows.extend((0..256).map(|_| [(); 3].map(|()| ((rng.f64() - 0.5) * 2f64.powi(rng.i32(-20..20))) as $ty)));
            let constants = [[$ty::MAX, $ty::INFINITY, 1.0], [-0.0, 0.0, -0.0], [$ty::NAN, 3.0, 0.1], [1.0, $ty::NAN, 0.0]];
            let rounded = |exact: $ty| within(if target.exact_division || !exact.is_normal() { 0 } else { 3 }, exact);
            let unless_zeros = |a: $ty, b: $ty, result: $ty| (a != 0.0 || b != 0.0).then_some(result);
            let or_nan = |a: $ty, b: $ty, result| unless_zeros(a, b, if a.is_nan() || b.is_nan() { $ty::NAN } else { result });
            let checks: &[Check<$ty>] = &checks![[a, b, c]
                a + b => a + b,
                a - b => a - b,
                a * b => a * b,
                a / b => rounded(a / b),
                a.fma(b, c) => {
                    let fused = a.mul_add(b, c);
                    let same_unfused = Want::from(fused).accepts((a * b + c).to_bits().into()) && !(a * b).is_subnormal();
                    (target.fused_fma || same_unfused).then_some(fused)
                },
                a.min(b) => unless_zeros(a, b, a.min(b)),
                a.max(b) => unless_zeros(a, b, a.max(b)),
                a.eq(b) => a == b,
                a.ne(b) => a != b,
                a.lt(b) => a < b,
                !a.le(b) => a.partial_cmp(&b).is_none_or(|order| order.is_gt()),
                a.gt(b).select(a, b) => if a > b { a } else { b },
            ];
            let more: &[Check<$ty>] = &checks![[a, b, c]
                -a => -a,
                a.abs() => a.abs(),
                a.sqrt() => rounded(a.sqrt()),
                a.reciprocal() => rounded(1.0 / a),
                a.floor() => a.floor(),
                a.ceil() => a.ceil(),
                a.trunc() => a.trunc(),
                a.round() => a.round_ties_even(),
                a.minimum(b) => or_nan(a, b, a.min(b)),
                a.maximum(b) => or_nan(a, b, a.max(b)),
                a.relu() => if a < 0.0 { 0.0 } else { a },
                a.sign() => $ty::from(a > 0.0) - $ty::from(a < 0.0),
                a.copysign(b) => (!b.is_nan()).then_some(a.copysign(b)),
                a.ge(b) => a >= b,
                a.is_nan() => a.is_nan(),
                a.is_finite() => a.is_finite(),
            ];
            let outcome = expect_table(device, stringify!($name), &rows, &constants, checks);
            if size_of::<$ty>() == 8 && !target.f64 {
                return expect_refusal(outcome, &["f64"]);
            }
            outcome.and(expect_table(device, concat!("more_", stringify!($name)), &rows, &constants[..2], more))
        }
    )*};
}
float_operations!(f32_operations: f32, f64_operations: f64);

/// Each of these is a rewrite that fast-math compilers make.
fn floats_are_not_contracted_or_reassociated(device: &Device) -> Result<()> {
    macro_rules! expect_literal {
        ($ty:ident) => {{
            let mut rng = Rng::with_seed(2);
            let mut rows = pairs(&[0.0, -0.0, 1.0, 1e-9, 1e20, -1e20, $ty::INFINITY, $ty::NAN]);
            rows.extend((0..192).map(|_| [rng.f64() as $ty, rng.f64() as $ty]).map(|[a, b]| [a, b, -(a * b)]));
            let checks: &[Check<$ty>] = &checks![[a, b, c]
                a * b + c => a * b + c,
                -c - b * a => -c - b * a,
                (a + b) - a => (a + b) - a,
                (a + b) + c => (a + b) + c,
                a * c + a * b => a * c + a * b,
                (a + 1e17) - 1e17 => (a + 1e17) - 1e17,
                a * 0.1 * 10.0 => a * 0.1 * 10.0,
                a + 0.0 => a + 0.0,
                a * 0.0 => a * 0.0,
                a.like(0.0) - a => 0.0 - a,
                a - a.like(a) => a + -a,
            ];
            expect_table(device, concat!("literal_", stringify!($ty)), &rows, &[], checks)
        }};
    }
    expect_literal!(f32)?;
    if device.info().target.f64 { expect_literal!(f64) } else { Ok(()) }
}

/// Casts from one type to each of some others, as `as` does.
macro_rules! expect_casts {
    ($device:ident, $from:ty => $($to:ty),+; $values:expr) => {{
        let checks: &[Check<$from>] =
            &checks![[a, _, _] $(a.cast::<$to>() => a as $to,)+ a.cast::<bool>() => a != 0 as $from,];
        let (rows, constants) = (singles($values), singles([<$from>::MIN, <$from>::MAX]));
        expect_table($device, stringify!($from to $($to)+), &rows, &constants, checks)
    }};
}

fn conversions_of_32_bits_and_less(device: &Device) -> Result<()> {
    expect_casts!(device, i32 => u32, i64, u64, f32; integer_edges!(i32))?;
    expect_casts!(device, u32 => i32, i64, u64, f32; integer_edges!(u32))?;
    expect_casts!(device, f32 => i32, u32, i64, u64; integer_limits!(f32).chain(float_edges!(f32)))?;
    let checks: &[Check<u32>] = &checks![[a, _, _]
        a.bitcast::<i32>() >> 1 => a.cast_signed() >> 1,
        a.bitcast::<f32>() * 2.0 => f32::from_bits(a) * 2.0,
        (-a.bitcast::<f32>()).bitcast::<u32>() => a ^ 1 << 31,
    ];
    let bits = singles([1.5, -0.0, f32::MAX, f32::NEG_INFINITY].map(f32::to_bits));
    expect_table(device, "bitcasts", &bits, &bits, checks)
}

fn conversions_of_64_bit_integers(device: &Device) -> Result<()> {
    expect_casts!(device, i64 => i32, u32, u64, f32; integer_edges!(i64))?;
    expect_casts!(device, u64 => i32, u32, i64, f32; integer_edges!(u64))
}

fn conversions_with_f64(device: &Device) -> Result<()> {
    let widened = expect_casts!(device, f32 => f64; float_edges!(f32));
    if !device.info().target.f64 {
        return expect_refusal(widened, &["f64"]);
    }
    widened?;
    expect_casts!(device, i32 => f64; integer_edges!(i32))?;
    expect_casts!(device, u32 => f64; integer_edges!(u32))?;
    expect_casts!(device, i64 => f64; integer_edges!(i64))?;
    expect_casts!(device, u64 => f64; integer_edges!(u64))?;
    let halfway = |x: f32| f64::from(x).midpoint(x.next_up().into());
    let ties = [halfway(1.0), halfway(1f32.next_up()), halfway(1.0).next_up(), f64::from(f32::MAX) * (1.0 + 1e-8)];
    expect_casts!(device, f64 => i32, u32, i64, u64, f32; integer_limits!(f64).chain(float_edges!(f64)).chain(ties))
}

/// At, just below and just above the ties between neighbours, over the whole range of both types.
fn rounding_to_16_bit_floats(device: &Device) -> Result<()> {
    let f16_ties = (0..0x7bff).step_by(61).chain([1, 2, 0x3ff, 0x400]).map(|bits| {
        let [low, high] = [bits, bits + 1].map(|bits| f16::from_bits(bits).to_f32());
        low.midpoint(high)
    });
    let bf16_ties = (0..0x7f80).step_by(61).chain([0x7f7f]).map(|bits| f32::from_bits(bits << 16 | 0x8000));
    let near = f16_ties.chain([65520.0]).chain(bf16_ties).flat_map(|x| [x.next_down(), x, x.next_up(), -x]);
    let nans = [0x7f80_0001, 0xffff_ffff].map(f32::from_bits);
    let checks: &[Check<f32>] = &checks![[a, _, _]
        a.cast::<f16>() => f16::from_f32(a).to_f32(),
        a.cast::<bf16>() => bf16::from_f32(a).to_f32(),
        Value::from(f16::MAX).cast::<f32>() => 65504f32,
    ];
    let rows = singles(near.chain(float_edges!(f32)).chain(nans));
    expect_table(device, "rounding_to_16_bits", &rows, &singles([65520.0, 1e-7, f32::NAN]), checks)
}
