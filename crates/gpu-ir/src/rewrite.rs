//! Turns each step into instructions that the target has, closing the gaps that hardware leaves undefined.

use crate::builder::{Opener, emit, with_builder};
use crate::code::{Binary, Compare, Expression, Instruction, Type, Unary};
use crate::kind::Dyn;
use crate::node::{Node, Source};
use crate::op::Op;
use crate::{Value, halves, math, target};

type Any = Value<Dyn>;

pub(crate) fn rewrite(op: Op, inputs: &[Node], ty: Type) -> Node {
    let input = |position: usize| Any::new(inputs[position]);
    let result = match op {
        Op::Unary(op) => unary(op, input(0), ty),
        Op::Binary(op) => binary(op, input(0), input(1)),
        Op::Compare(op) => compare(op, input(0), input(1)),
        Op::Fma => Any::new(emit(ty, [inputs[0], inputs[1], inputs[2]], |[a, b, c]| Expression::Fma(a, b, c))),
        Op::Select => Any::new(emit(ty, [inputs[0], inputs[1], inputs[2]], |[c, a, b]| Expression::Select(c, a, b))),
        Op::Cast(_) if inputs[0].ty.is_float() && ty.is_integer() => saturate(input(0), ty),
        Op::Cast(_) | Op::CastInRange(_) => convert(input(0), ty),
        Op::Bitcast(_) => bitcast(input(0), ty),
        Op::Call(function, _) => function(&(0..inputs.len()).map(input).collect::<Vec<_>>()),
        Op::Get => match with_builder(|builder| builder.variable(inputs[0])) {
            Some(variable) => Any::new(emit(ty, [], |[]| Expression::Get(variable))),
            None => Any::new(Node::nothing(ty)),
        },
        Op::NewVariable | Op::Set | Op::If | Op::Loop | Op::End | Op::Break => Any::new(statement(op, inputs, ty)),
    };
    result.node
}

fn statement(op: Op, inputs: &[Node], ty: Type) -> Node {
    let variable = with_builder(|builder| {
        let mut variable = Node::nothing(ty);
        match (op, inputs) {
            (Op::NewVariable | Op::Set, [.., value]) => {
                variable = if let Op::Set = op { inputs[0] } else { builder.new_variable(ty) };
                let set = Instruction::Set(builder.variable(variable), builder.operand(*value));
                builder.push(set);
            }
            (Op::If, [condition]) => {
                let condition = builder.operand(*condition);
                builder.open(Opener::Then(condition));
            }
            (Op::Loop, _) => builder.open(Opener::Loop),
            (Op::Break, _) if builder.in_loop() => builder.push(Instruction::Break),
            (Op::Break, _) => builder.fail("`break_if` is outside any loop"),
            _ => builder.close(),
        }
        variable
    });
    variable.unwrap_or(Node::nothing(ty))
}

fn unary(op: Unary, x: Any, ty: Type) -> Any {
    let from = x.ty();
    let native = || Any::new(emit(ty, [x.node], |[x]| Expression::Unary(op, x)));
    match op {
        Unary::Neg if from.is_integer() => x.like(0) - x,
        Unary::Abs if from.is_signed() => x.max(-x),
        Unary::Abs | Unary::Floor | Unary::Ceil | Unary::Trunc | Unary::Round if from.is_integer() => x,
        Unary::CountOnes | Unary::LeadingZeros | Unary::ReverseBits if from != Type::U32 => bit_operation(op, x),
        // Mesa's software driver gets these two wrong in f64.
        Unary::Trunc if from == Type::F64 => x.abs().floor().copysign(x),
        Unary::Round if from == Type::F64 || target().loose_rounding => round_by_addition(x.abs()).copysign(x),
        Unary::Floor | Unary::Ceil | Unary::Trunc if target().loose_rounding => native().copysign(x),
        Unary::Sqrt => math::roots::sqrt(x),
        Unary::FromF16 if !target().f16_conversion => halves::widen_f16(x.cast()).erase(),
        Unary::ToF16 if !target().f16_conversion => halves::round_to_f16(x.cast()).erase(),
        Unary::ToBf16 if !target().bf16_conversion => halves::round_to_bf16(x.cast()).erase(),
        _ => native(),
    }
}

/// From 2⁵² on an f64 is whole, and an f32 from 2²³, so adding that rounds a smaller one.
fn round_by_addition(magnitude: Any) -> Any {
    let whole = 1u64 << if magnitude.ty() == Type::F64 { 52 } else { 23 };
    magnitude.lt(whole).select(magnitude + whole - whole, magnitude)
}

/// Bit counts and reversal of any integer, from those of `u32`.
fn bit_operation(op: Unary, x: Any) -> Any {
    let low = x.cast::<u32>();
    if x.ty().bytes() == 4 {
        let result = unary(op, low.erase(), Type::U32);
        return if op == Unary::ReverseBits { result.cast_to(x.ty()) } else { result };
    }
    let high = (x >> 32).cast::<u32>();
    match op {
        Unary::CountOnes => (low.count_ones() + high.count_ones()).erase(),
        Unary::LeadingZeros => high.eq(0).select(low.leading_zeros() + 32, high.leading_zeros()).erase(),
        _ => (low.reverse_bits().cast::<u64>() << 32 | high.reverse_bits().cast::<u64>()).cast_to(x.ty()),
    }
}

pub(crate) fn plain(op: Binary, a: Any, b: Any) -> Any {
    Any::new(emit(a.ty(), [a.node, b.node], |[a, b]| Expression::Binary(op, a, b)))
}

fn binary(op: Binary, a: Any, b: Any) -> Any {
    let ty = a.ty();
    match (op, a.node.known_bits(), b.node.known_bits()) {
        (Binary::Min, ..) if ty == Type::Bool => a & b,
        (Binary::Max, ..) if ty == Type::Bool => a | b,
        (Binary::Div, ..) if ty.is_float() => math::division::divide(a, b),
        (Binary::Rem, ..) if ty.is_float() => math::division::fmod(a, b),
        _ if !ty.is_integer() => plain(op, a, b),
        (Binary::Add | Binary::Sub | Binary::Shl | Binary::Shr, _, Some(0)) => a,
        (Binary::Mul | Binary::Div, _, Some(1)) => a,
        (Binary::Add, Some(0), _) => b,
        (Binary::Div | Binary::Rem, ..) => divide(op, a, b),
        (Binary::Shl | Binary::Shr, _, Some(amount)) => plain(op, a, b.like(amount % u64::from(ty.bytes() * 8))),
        (Binary::Shl | Binary::Shr, ..) => plain(op, a, b & (ty.bytes() * 8 - 1)),
        _ => plain(op, a, b),
    }
}

/// Integer division and remainder, where a zero divisor gives 0 and `MIN / -1` wraps.
fn divide(op: Binary, a: Any, b: Any) -> Any {
    let signed = a.ty().is_signed();
    let unguarded = |b: Any| match op {
        // Drivers disagree on the sign of a remainder.
        Binary::Rem if signed => a - plain(Binary::Div, a, b) * b,
        _ => plain(op, a, b),
    };
    match b.node.known_bits() {
        Some(bits) if bits.is_power_of_two() && !signed => {
            return if op == Binary::Div { a >> bits.trailing_zeros() } else { a & (bits - 1) };
        }
        Some(1..0x8000_0000) => return unguarded(b),
        _ => {}
    }
    let by_zero = b.eq(0);
    let traps = if signed { by_zero | b.eq(-1) } else { by_zero };
    let result = unguarded(traps.select(b.like(1), b));
    // A trapping divisor is 0 or -1, so the product is the quotient wanted.
    if op == Binary::Div { traps.select(a * b, result) } else { result }
}

fn compare(op: Compare, a: Any, b: Any) -> Any {
    match (a.ty(), op) {
        (Type::Bool, Compare::Eq) => !(a ^ b),
        (Type::Bool, Compare::Ne) => a ^ b,
        (Type::Bool, Compare::Lt) => !a & b,
        (Type::Bool, Compare::Le) => !a | b,
        _ => Any::new(emit(Type::Bool, [a.node, b.node], |[a, b]| Expression::Compare(op, a, b))),
    }
}

fn bitcast(x: Any, to: Type) -> Any {
    match x.node.known_bits() {
        _ if x.ty() == to => x,
        Some(bits) => Any::new(Node { ty: to, source: Source::Constant(bits) }),
        None => Any::new(emit(to, [x.node], |[x]| Expression::Bitcast(x))),
    }
}

fn convert(x: Any, to: Type) -> Any {
    let from = x.ty();
    match (from, to) {
        _ if from == to => x,
        (Type::Bool, _) => x.cast::<bool>().select(Any::number(to, 1), 0),
        (_, Type::Bool) => x.ne(0).erase(),
        _ if from.is_integer() && to.is_integer() && from.bytes() == to.bytes() => bitcast(x, to),
        _ => Any::new(emit(to, [x.node], |[x]| Expression::Convert(x))),
    }
}

/// Float to integer as Rust's `as`.
fn saturate(x: Any, to: Type) -> Any {
    let value_bits = to.bytes() * 8 - u32::from(to.is_signed());
    let (low, high) = (if to.is_signed() { -1i128 << value_bits } else { 0 }, 1i128 << value_bits);
    let bound = |number| Any::new(Node::integer(to, number));
    let below_high = x.ge(high as f64).select(bound(high - 1), convert(x, to));
    let in_range = x.le(low as f64).select(bound(low), below_high);
    x.is_nan().select(bound(0), in_range)
}
